# Row weights in a block. A row of weight zero is blanked, since zero times an overflow is NaN.

from fastnn._native.kernels cimport Matrix
from fastnn._native.views cimport Span, part, real, round_up
from fastnn._native.workspace cimport Net


cdef inline real *row_weights(Net *net, real[:, ::1] blocks, Span span) noexcept nogil:
    """The weights of the span's rows, or NULL if they have none."""
    return <real *>part(blocks, net.row_weights, span).data if net.examples.weighted else NULL


cdef inline void load_row_weights(Net *net, real[:, ::1] blocks, Span span) noexcept nogil:
    cdef Matrix weights
    if net.examples.weighted:
        weights = part(blocks, net.row_weights, span)
        net.k.gather(&net.examples.row_weights, &span.rows, &weights)


cdef inline void blank_weightless(
    Net *net, real[:, ::1] blocks, Span span, Matrix values
) noexcept nogil:
    """Zero the values of the rows that weigh nothing, with any padding after them."""
    cdef real *weights = row_weights(net, blocks, span)
    cdef Py_ssize_t i, j
    if weights == NULL:
        return
    if values.row_step != sizeof(real):
        values.columns = round_up(values.columns, net.k.lanes)
    for i in range(span.count):
        if weights[i] == 0:
            for j in range(values.columns):
                (<real *>(values.data + i * values.row_step + j * values.column_step))[0] = 0
