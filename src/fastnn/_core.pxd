# The steps of backpropagation that _curvature.pyx builds on.

from fastnn._native.kernels cimport Matrix, Step
from fastnn._native.plan cimport Piece
from fastnn._native.schedule cimport Assignment
from fastnn._native.views cimport Span, real
from fastnn._native.workspace cimport Net


cdef void load_inputs(Net *net, real[:, ::1] blocks, Span span) noexcept nogil
cdef void weigh_inputs(
    Net *net, int i, const real[::1] weights, real[:, ::1] blocks, Span span, Matrix *out,
    bint rectify,
) noexcept nogil
cdef void forward(Net *net, const real[::1] weights, real[:, ::1] blocks, Span span) noexcept nogil
cdef void load_targets(Net *net, real[:, ::1] blocks, Span span) noexcept nogil
cdef void measure(Net *net, real[:, ::1] blocks, Span span) noexcept nogil
cdef void backward(
    Net *net, const real[::1] weights, real[:, ::1] blocks, Span span, char *panel
) noexcept nogil
cdef void differentiate(
    Net *net, real[:, ::1] with_inputs, real[:, ::1] with_errors, real[:, ::1] vectors,
    Assignment *assignment,
) noexcept nogil
cdef void update(Net *net, Step *step, real[:, ::1] vectors, Piece *piece) noexcept nogil
