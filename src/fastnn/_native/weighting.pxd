# Weights in a block. A row of weight zero is blanked, since zero times an overflow is NaN.

from fastnn._native.kernels cimport Matrix, Targets
from fastnn._native.views cimport Span, part, real, round_up
from fastnn._native.workspace cimport Net


cdef inline real *row_weights(Net *net, real[:, ::1] blocks, Span span) noexcept nogil:
    """The weights of the span's rows, or NULL if they have none."""
    return <real *>part(blocks, net.row_weights, span).data if net.examples.weighted else NULL


cdef inline Targets targets_of(Net *net, real[:, ::1] blocks, Span span) noexcept nogil:
    """The span's targets, with all their weights."""
    cdef Targets targets
    targets.values = part(blocks, net.targets, span)
    targets.row_weights = row_weights(net, blocks, span)
    targets.shares = part(blocks, net.shares, span).data if net.examples.has_shares else NULL
    return targets


cdef inline Targets targets_in_turn(Net *net, Py_ssize_t row) noexcept nogil:
    """Those of one row of an online workspace's block."""
    cdef Targets targets = net.online.targets
    cdef Py_ssize_t offset = row * targets.values.row_step
    targets.values.data += offset
    if targets.row_weights:
        targets.row_weights = <const char *>targets.row_weights + offset
    if targets.shares:
        targets.shares += offset
    return targets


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
