cimport numpy as cnp

from fastnn._native.crew cimport Job
from fastnn._native.kernels cimport Answer, Matrix
from fastnn._native.rows cimport Rows
from fastnn._native.shape cimport Shape
from fastnn._native.views cimport Span
from fastnn._native.workspace cimport Workspace


cdef extern from "<stdatomic.h>" nogil:
    ctypedef bint atomic_int  # C makes plain reads and assignments of it atomic
    ctypedef Py_ssize_t atomic_ptrdiff_t
    Py_ssize_t atomic_fetch_add(atomic_ptrdiff_t *, Py_ssize_t)


cdef struct Question:
    Answer answer
    int hidden_layer  # whose units are the answer instead, or -1
    Matrix out


cdef class Forecast(Job):
    cdef Shape shape
    cdef bint is_float32  # which of the two views of the network's own weights is set
    cdef const float[::1] weights32
    cdef const double[::1] weights64
    cdef bint has_room  # whether a kernel may read one vector beyond them

    cdef Workspace workspace
    cdef Question question
    cdef Py_ssize_t block_rows
    cdef Span round
    cdef atomic_ptrdiff_t rows_taken  # of the round
    cdef atomic_int saw_non_finite  # any thread may set it

    cdef bint perform(self, Span span) noexcept nogil
    cdef object answer(self, Rows inputs, cnp.dtype dtype, answer, int n_threads, order)
