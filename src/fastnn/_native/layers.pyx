"""The kinds of layer, each with its table of operations. net.pxd says what each operation does.

To add a kind, write the operations in which it differs from a dense layer, copy the dense table
with those replaced, and select it in `choose_ops`.
"""

from libc.string cimport memset

from fastnn._native.arena cimport take, take_matrix
from fastnn._native.dispatch cimport bfloat16_kernels_for
from fastnn._native.kernels cimport (
    ACCUMULATE, OVERWRITE, Bfloat16, Epilogue, LookupTable, Matrix, Step, WriteMode,
)
from fastnn._native.net cimport (
    Bfloat16Copies, Layer, LayerOps, WeightBlock, row_weights_of, zero_unweighted_rows,
)
from fastnn._native.views cimport RowRange, Slot, columns_of, round_up, rows_of, transposed

cdef enum:
    # In a smaller layer, rounding to bfloat16 costs about as much time as it saves.
    BFLOAT16_MIN_SIDE = 64
    BFLOAT16_MIN_WEIGHTS = 32_768


cdef void choose_ops(Net *net, tuple sizes, LayerOptions options) noexcept:
    """Give each layer its table. The choice depends on shapes alone, and not on the threads."""
    cdef Py_ssize_t i, fan_in, fan_out
    cdef Layer *layer
    for i in range(net.depth):
        layer, fan_in, fan_out = &net.layers[i], sizes[i], sizes[i + 1]
        layer.ops = &DENSE
        if i == 0 and options.n_table_rows:
            layer.ops = &LOOKUP
        elif i == 0 and options.sparse:
            layer.ops = &LAZY_SPARSE if options.lazy else &SPARSE
        elif (
            options.bfloat16 and i < net.depth - 1
            and min(fan_in, fan_out) >= BFLOAT16_MIN_SIDE
            and fan_in * fan_out >= BFLOAT16_MIN_WEIGHTS
        ):
            layer.bfloat16.kernels = bfloat16_kernels_for(net.kernels)
            if layer.bfloat16.kernels:
                layer.ops = &BFLOAT16


# A dense layer

cdef void dense_load_inputs(Net *net, RowRange *rows, Matrix *z) noexcept nogil:
    if net.examples.inputs.indptr == NULL:
        net.kernels.gather(&net.examples.inputs, &rows.selection, z)
    else:  # A Jacobian needs dense inputs even if the examples are sparse.
        net.kernels.expand(&net.examples.inputs, &rows.selection, z)
    zero_unweighted_rows(net, rows, z[0])


cdef void dense_forward(
    Net *net, Layer *layer, RowRange *rows, Matrix *z, Matrix *W, const void *b, Matrix *out,
    bint relu,
) noexcept nogil:
    net.kernels.forward(z, W, b, out, relu)


cdef void dense_after_errors(Layer *layer, RowRange *rows, Matrix *errors) noexcept nogil:
    """Do nothing, since the gradients read the errors where they are."""


cdef void dense_input_gradient(
    Net *net, Layer *layer, Matrix *errors, Matrix *W, Matrix *out, Epilogue epilogue,
    void *slopes, char *panel,
) noexcept nogil:
    net.kernels.backward(errors, W, out, epilogue, slopes, panel)


cdef void dense_weight_gradient(
    Net *net, WeightBlock *block, RowRange *rows, Matrix *z, Matrix *errors, Matrix *out,
    WriteMode write_mode,
) noexcept nogil:
    net.kernels.gradient(z, errors, out, write_mode)


cdef double dense_update(Net *net, WeightBlock *block, Step *step, Matrix *W) noexcept nogil:
    return net.kernels.update(step, W.data, block.size, False)


cdef void dense_after_load(Net *net, Layer *layer, Matrix *W) noexcept nogil:
    """Do nothing, since the products read the weights where they are."""


cdef LayerOps DENSE
DENSE.load_inputs = dense_load_inputs
DENSE.forward = dense_forward
DENSE.after_errors = dense_after_errors
DENSE.input_gradient = dense_input_gradient
DENSE.weight_gradient = dense_weight_gradient
DENSE.update = dense_update
DENSE.after_load = dense_after_load


# A first layer on sparse rows

cdef void sparse_load_inputs(Net *net, RowRange *rows, Matrix *z) noexcept nogil:
    """Do nothing, since the products read the CSR rows where they are."""


cdef void sparse_forward(
    Net *net, Layer *layer, RowRange *rows, Matrix *z, Matrix *W, const void *b, Matrix *out,
    bint relu,
) noexcept nogil:
    net.kernels.sparse_forward(&net.examples.inputs, &rows.selection, W, b, out, relu)
    zero_unweighted_rows(net, rows, out[0])  # There is no copy of the inputs to zero instead.


cdef void sparse_weight_gradient(
    Net *net, WeightBlock *block, RowRange *rows, Matrix *z, Matrix *errors, Matrix *out,
    WriteMode write_mode,
) noexcept nogil:
    # An output layer is stored transposed, so each of its blocks has all the features.
    cdef Py_ssize_t first_feature = block.first if net.depth > 1 else 0
    net.kernels.sparse_gradient(
        &net.examples.inputs, &rows.selection, row_weights_of(net, rows), errors, out,
        first_feature, write_mode, block.touched,
    )


cdef LayerOps SPARSE = DENSE
SPARSE.load_inputs = sparse_load_inputs
SPARSE.forward = sparse_forward
SPARSE.weight_gradient = sparse_weight_gradient


# The same with lazy updates, whose cost does not depend on the number of features

cdef void lazy_weight_gradient(
    Net *net, WeightBlock *block, RowRange *rows, Matrix *z, Matrix *errors, Matrix *out,
    WriteMode write_mode,
) noexcept nogil:
    """Add to the gradient, which the last update left as zeros, and list the touched rows."""
    sparse_weight_gradient(net, block, rows, z, errors, out, ACCUMULATE)


cdef double lazy_update(Net *net, WeightBlock *block, Step *step, Matrix *W) noexcept nogil:
    return net.kernels.update_touched_rows(step, W, block.touched)


cdef LayerOps LAZY_SPARSE = SPARSE
LAZY_SPARSE.weight_gradient = lazy_weight_gradient
LAZY_SPARSE.update = lazy_update


# A first layer that looks up binned numbers and categories in a table (see kernels/lookup.h).
# The other features are dense or sparse inputs, whose weights are the table's first rows.

cdef inline const LayerOps *direct_ops(Net *net) noexcept nogil:
    return &SPARSE if net.examples.inputs.indptr else &DENSE


cdef void lookup_load_inputs(Net *net, RowRange *rows, Matrix *z) noexcept nogil:
    direct_ops(net).load_inputs(net, rows, z)


cdef void lookup_forward(
    Net *net, Layer *layer, RowRange *rows, Matrix *z, Matrix *W, const void *b, Matrix *out,
    bint relu,
) noexcept nogil:
    cdef Matrix direct = rows_of(layer.table.values, 0, net.examples.lookup.n_direct)
    direct_ops(net).forward(net, layer, rows, z, &direct, b, out, False)
    net.kernels.lookup_forward(&net.examples.lookup, &rows.selection, &layer.table, out, relu)


cdef void lookup_weight_gradient(
    Net *net, WeightBlock *block, RowRange *rows, Matrix *z, Matrix *errors, Matrix *out,
    WriteMode write_mode,
) noexcept nogil:
    """Add to the table's gradient, from which the update derives that of the weights."""
    cdef LookupTable *table = &net.layers[0].table
    cdef Matrix direct = rows_of(table.gradient, 0, net.examples.lookup.n_direct)
    if table.has_gradient and write_mode != ACCUMULATE:  # The last step ended before its update.
        memset(table.gradient.data, 0, table.gradient.rows * table.gradient.row_step)
    table.has_gradient = True
    direct_ops(net).weight_gradient(net, block, rows, z, errors, &direct, ACCUMULATE)
    net.kernels.lookup_gradient(&net.examples.lookup, &rows.selection, errors, table)


cdef double lookup_update(Net *net, WeightBlock *block, Step *step, Matrix *W) noexcept nogil:
    net.layers[0].table.has_gradient = False
    return net.kernels.lookup_update(step, &net.examples.lookup, W, &net.layers[0].table)


cdef void lookup_after_load(Net *net, Layer *layer, Matrix *W) noexcept nogil:
    net.kernels.fill_table(&net.examples.lookup, W, &layer.table)


cdef LayerOps LOOKUP = DENSE
LOOKUP.load_inputs = lookup_load_inputs
LOOKUP.forward = lookup_forward
LOOKUP.weight_gradient = lookup_weight_gradient
LOOKUP.update = lookup_update
LOOKUP.after_load = lookup_after_load


cdef void lay_out_table(Net *net, Py_ssize_t n_rows, bint trains, Arena *arena) noexcept:
    cdef LookupTable *table = &net.layers[0].table
    cdef Py_ssize_t n_units = net.layers[0].units.columns, itemsize = net.kernels.itemsize
    table.values = take_matrix(arena, n_rows, n_units, itemsize)
    table.gradient = take_matrix(arena, n_rows * trains, n_units, itemsize)
    table.is_touched = <unsigned char *>take(arena, n_rows * trains)


# A layer that multiplies in bfloat16, and keeps its master weights in float32. The thread that
# computes weights or errors also makes their rounded copy, while they are in its cache.

cdef void bfloat16_forward(
    Net *net, Layer *layer, RowRange *rows, Matrix *z, Matrix *W, const void *b, Matrix *out,
    bint relu,
) noexcept nogil:
    layer.bfloat16.kernels.forward(z, &layer.bfloat16.weights, b, out, relu)


cdef void bfloat16_after_errors(Layer *layer, RowRange *rows, Matrix *errors) noexcept nogil:
    cdef Matrix copy = rows_of(layer.bfloat16.errors, rows.offset, rows.count)
    layer.bfloat16.kernels.round(errors, &copy)


cdef void bfloat16_input_gradient(
    Net *net, Layer *layer, Matrix *errors, Matrix *W, Matrix *out, Epilogue epilogue,
    void *slopes, char *panel,
) noexcept nogil:
    cdef Bfloat16Copies *copies = &layer.bfloat16
    copies.kernels.backward(errors, &copies.transposed_weights, out, epilogue, slopes)


cdef void bfloat16_weight_gradient(
    Net *net, WeightBlock *block, RowRange *rows, Matrix *z, Matrix *errors, Matrix *out,
    WriteMode write_mode,
) noexcept nogil:
    cdef Bfloat16Copies *copies = &net.layers[block.layer].bfloat16
    copies.kernels.gradient(z, &copies.errors, out, write_mode)


cdef double bfloat16_update(Net *net, WeightBlock *block, Step *step, Matrix *W) noexcept nogil:
    # Other threads read only the bfloat16 copy, so the master weights can stay in cache.
    cdef Step cached = step[0]
    cached.write_mode = OVERWRITE
    cdef double squares = dense_update(net, block, &cached, W)
    round_weights(&net.layers[block.layer], W, block.first)
    return squares


cdef void bfloat16_after_load(Net *net, Layer *layer, Matrix *W) noexcept nogil:
    round_weights(layer, W, 0)


cdef void round_weights(Layer *layer, Matrix *W, Py_ssize_t first) noexcept nogil:
    """Make the rounded copies of the stored rows from `first` on."""
    cdef Bfloat16Copies *copies = &layer.bfloat16
    cdef Matrix copy = rows_of(copies.weights, first, W.rows), W_transposed = transposed(W[0])
    copies.kernels.round(W, &copy)
    if copies.transposed_weights.columns:
        copy = columns_of(copies.transposed_weights, first, W.rows)
        copies.kernels.round(&W_transposed, &copy)


cdef LayerOps BFLOAT16 = DENSE
BFLOAT16.forward = bfloat16_forward
BFLOAT16.after_errors = bfloat16_after_errors
BFLOAT16.input_gradient = bfloat16_input_gradient
BFLOAT16.weight_gradient = bfloat16_weight_gradient
BFLOAT16.update = bfloat16_update
BFLOAT16.after_load = bfloat16_after_load


cdef void lay_out_bfloat16_copies(Net *net, Py_ssize_t buffer_rows, Arena *arena) noexcept:
    cdef Bfloat16Copies *copies
    cdef Slot W
    cdef int i
    for i in range(net.depth):
        W, copies = net.layers[i].weights, &net.layers[i].bfloat16
        if copies.kernels:
            copies.weights = take_copy(arena, copies.kernels, W.rows, W.columns)
            # No errors go back through the first layer, so it needs no transpose.
            copies.transposed_weights = take_copy(
                arena, copies.kernels, W.columns, W.rows if i else 0
            )
            copies.errors = take_copy(arena, copies.kernels, buffer_rows, W.columns)


cdef inline Matrix take_copy(
    Arena *arena, const Bfloat16 *kernels, Py_ssize_t rows, Py_ssize_t columns
) noexcept:
    """Make room for a packed copy, in the layout that kernels.h describes."""
    cdef Py_ssize_t step = 2 * round_up(rows, BFLOAT16_ALIGNMENT)
    cdef char *data = take(arena, step * round_up(columns, BFLOAT16_ALIGNMENT))
    return Matrix(data, rows, columns, 4 * kernels.lanes, step)
