# The steps of backpropagation that _curvature.pyx and _sobolev.pyx build on.

from fastnn._native.batch_scheduler cimport BatchScheduler, WorkItem
from fastnn._native.kernels cimport Matrix, Step
from fastnn._native.net cimport Net, WeightBlock
from fastnn._native.shape cimport Shape
from fastnn._native.views cimport RowRange, real


cdef class Passes:
    cdef double extra_row_cost(self, Shape shape) noexcept
    cdef int attach(self, BatchScheduler job) except -1
    cdef void perform(self, WorkItem *item) noexcept nogil


cdef void load_inputs(Net *net, real[:, ::1] buffers, RowRange rows) noexcept nogil
cdef void affine(
    Net *net, int i, const real[::1] weights, real[:, ::1] buffers, RowRange rows, Matrix *out,
    bint relu,
) noexcept nogil
cdef void forward(
    Net *net, const real[::1] weights, real[:, ::1] buffers, RowRange rows
) noexcept nogil
cdef void load_targets(Net *net, real[:, ::1] buffers, RowRange rows) noexcept nogil
cdef void loss_and_output_errors(Net *net, real[:, ::1] buffers, RowRange rows) noexcept nogil
cdef void backward(
    Net *net, const real[::1] weights, real[:, ::1] buffers, RowRange rows, char *panel
) noexcept nogil
cdef void weight_gradient(
    Net *net, real[:, ::1] input_buffers, real[:, ::1] error_buffers, real[:, ::1] vectors,
    WorkItem *item,
) noexcept nogil
cdef void update(Net *net, Step *step, real[:, ::1] vectors, WeightBlock *block) noexcept nogil
