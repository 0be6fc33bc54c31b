# Layers that multiply in bfloat16. Each keeps rounded copies of its right operands, and whoever
# makes a value rounds it while it is in cache.

cimport numpy as cnp

from fastnn._native.arena cimport Arena, allocate, take
from fastnn._native.dispatch cimport rounding_products
from fastnn._native.kernels cimport Bfloat16, Matrix
from fastnn._native.views cimport Place, Span, columns_of, matrix, round_up, rows_of, transposed
from fastnn._native.workspace cimport Layer, Net, Rounded, Workspace

cdef enum:
    ROUNDED_GRAIN = 32  # where the copies of every path may be divided
    # Rounding costs about what it saves in anything smaller.
    ROUNDED_SIDE = 64
    ROUNDED_WEIGHTS = 32_768


cdef inline cnp.ndarray allow_rounding(Net *net, Py_ssize_t block_rows):
    """Choose the layers. The result owns their copies, and is None if there are none."""
    cdef Arena arena = Arena(NULL, 0)
    cdef const Bfloat16 *products = NULL
    cdef Place w
    cdef int i
    for i in range(net.sparse, net.depth - 1 if block_rows >= ROUNDED_GRAIN else 0):
        w = net.layers[i].weights
        if min(w.rows, w.columns) >= ROUNDED_SIDE and w.rows * w.columns >= ROUNDED_WEIGHTS:
            if products == NULL:
                products = rounding_products(net.k)
            net.layers[i].rounded.products = products
    if products == NULL:
        return None
    lay_out_copies(net, block_rows, &arena)
    memory = allocate(&arena)
    lay_out_copies(net, block_rows, &arena)
    return memory


cdef inline void lay_out_copies(Net *net, Py_ssize_t block_rows, Arena *arena) noexcept:
    cdef Place w
    cdef Rounded *rounded
    cdef int i
    for i in range(net.depth):
        w, rounded = net.layers[i].weights, &net.layers[i].rounded
        if rounded.products:
            rounded.weights = take_copy(arena, rounded.products, w.rows, w.columns)
            # No errors go back through the first layer.
            rounded.transposed = take_copy(arena, rounded.products, w.columns, w.rows if i else 0)
            rounded.errors = take_copy(arena, rounded.products, block_rows, w.columns)


cdef inline Matrix take_copy(
    Arena *arena, const Bfloat16 *products, Py_ssize_t rows, Py_ssize_t columns
) noexcept:
    cdef Py_ssize_t step = 2 * round_up(rows, ROUNDED_GRAIN)
    cdef char *data = take(arena, step * round_up(columns, ROUNDED_GRAIN))
    return Matrix(data, rows, columns, 4 * products.lanes, step)


cdef inline void round_weights(Rounded *rounded, Matrix weights, Py_ssize_t first) noexcept nogil:
    """Renew the copies of some rows of the weights, from row `first` on."""
    cdef Matrix copy = rows_of(rounded.weights, first, weights.rows)
    rounded.products.round(&weights, &copy)
    if rounded.transposed.columns:
        copy = columns_of(rounded.transposed, first, weights.rows)
        weights = transposed(weights)
        rounded.products.round(&weights, &copy)


cdef inline void round_all_weights(Workspace work) noexcept:
    cdef Layer layer
    for layer in work.net.layers[:work.net.depth]:
        if layer.rounded.products:
            round_weights(&layer.rounded, matrix(work.weights32, layer.weights), 0)


cdef inline void round_errors(Rounded *rounded, Matrix errors, Span span) noexcept nogil:
    cdef Matrix copy = rows_of(rounded.errors, span.top, span.count)
    rounded.products.round(&errors, &copy)
