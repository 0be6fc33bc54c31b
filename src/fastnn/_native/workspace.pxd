cimport cython
cimport numpy as cnp

from fastnn._native.kernels cimport Kernels, Matrix
from fastnn._native.layers cimport LayerOptions
from fastnn._native.net cimport Net
from fastnn._native.rows cimport Rows
from fastnn._native.shape cimport Shape
from fastnn._native.views cimport real


cdef struct WorkspaceSpec:
    Py_ssize_t buffer_rows
    int n_buffers
    int n_vectors  # with none, the network's own weights are read in place
    int n_backward_threads  # with none, the buffers have no room for errors or targets
    bint stores_slopes  # whether they are stored even for ReLU, which could do without
    LayerOptions layers


@cython.final
cdef class Workspace:
    cdef Net net
    cdef Shape shape
    cdef WorkspaceSpec spec
    cdef readonly cnp.ndarray memory

    # The memory as the algorithms see it. Only the three views of the working type are set.
    cdef bint is_float32
    cdef const float[::1] weights32
    cdef float[:, ::1] vectors32, buffers32
    cdef const double[::1] weights64
    cdef double[:, ::1] vectors64, buffers64

    cdef Matrix vectors  # the same without a type, for copying and prefetching
    cdef Matrix panels  # a row for each thread, into which the backward pass packs weights

    cdef int read_inputs(self, Rows inputs) except -1
    cdef int read_examples(self, data) except -1
    cdef void prepare_online(self) noexcept


cdef Workspace new_workspace(Shape shape, const Kernels *kernels, WorkspaceSpec spec)
cdef Py_ssize_t workspace_size(Shape shape, const Kernels *kernels, WorkspaceSpec spec) except -1
cdef int pack(Workspace workspace, const real[::1] flat, int vector) except -1 nogil
cdef int unpack(Workspace workspace, int vector, real[::1] flat) except -1 nogil
