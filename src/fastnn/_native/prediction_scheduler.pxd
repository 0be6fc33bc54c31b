cimport numpy as cnp

from fastnn._native.kernels cimport Matrix, OutputKind
from fastnn._native.rows cimport Rows
from fastnn._native.shape cimport Shape
from fastnn._native.thread_pool cimport Job
from fastnn._native.views cimport RowRange
from fastnn._native.workspace cimport Workspace


cdef extern from "<stdatomic.h>" nogil:
    ctypedef bint atomic_int  # C makes plain reads and assignments of these types atomic.
    ctypedef Py_ssize_t atomic_ptrdiff_t
    Py_ssize_t atomic_fetch_add(atomic_ptrdiff_t *, Py_ssize_t)


cdef struct OutputSpec:
    # What a prediction computes, and where it goes.
    OutputKind kind
    int hidden_layer  # the layer whose units are wanted instead, or -1
    Matrix out


cdef class PredictionScheduler(Job):
    cdef Shape shape
    cdef bint is_float32  # which of the two views of the network's own weights is set
    cdef const float[::1] weights32
    cdef const double[::1] weights64
    cdef bint weights_are_padded  # whether a kernel may read one SIMD vector past their end

    cdef Workspace workspace
    cdef OutputSpec output
    cdef Py_ssize_t buffer_rows
    cdef RowRange task_rows  # the rows that the threads are now dividing among them
    cdef atomic_ptrdiff_t rows_claimed
    cdef atomic_int saw_non_finite  # any thread may set it

    cdef bint perform(self, RowRange rows) noexcept nogil
    cdef object predict(self, Rows inputs, cnp.dtype dtype, kind, int n_threads, order)
