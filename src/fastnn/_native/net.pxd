# A network as the compiled loops see it: its layers, their operations, and its examples.

from fastnn._native.kernels cimport (
    FLOAT32, FLOAT64, Activation, Bfloat16, Epilogue, Kernels, Lookup, LookupTable, Loss, Matrix,
    Output, Source, Step, Targets, TouchedRows, WriteMode,
)
from fastnn._native.views cimport RowRange, Slot, real, view

cdef enum:
    WEIGHTS  # the first of the vectors; the rule's state, any bounds and the gradients follow it


cdef struct WeightBlock:
    # Some stored rows of a layer's weight matrix, or its bias. Only one thread ever updates it.
    int layer, thread
    bint is_bias
    Py_ssize_t first, count  # the stored rows
    Py_ssize_t start, size  # the elements of a vector
    Py_ssize_t gradient_shift  # how many bytes early its gradient is stored: see `reuse_gradients`
    double *squares  # where the update writes its sum of squared weights
    TouchedRows *touched  # NULL unless its updates are lazy


cdef struct LayerOps:
    # All that differs between kinds of layer. layers.pyx has a table for each kind. Below, z are
    # the layer's inputs, W and b its weights and bias, and `errors` are those of its units.

    # Copy the examples' inputs into z, if this is the first layer and needs a copy.
    void (*load_inputs)(Net *net, RowRange *rows, Matrix *z) noexcept nogil
    # out = z W + b, followed by ReLU if `relu` is set.
    void (*forward)(
        Net *net, Layer *layer, RowRange *rows, Matrix *z, Matrix *W, const void *b, Matrix *out,
        bint relu,
    ) noexcept nogil
    # This is called once a hidden layer's errors are known, before either gradient.
    void (*after_errors)(Layer *layer, RowRange *rows, Matrix *errors) noexcept nogil
    # out = epilogue(errors W').
    void (*input_gradient)(
        Net *net, Layer *layer, Matrix *errors, Matrix *W, Matrix *out, Epilogue epilogue,
        void *slopes, char *panel,
    ) noexcept nogil
    # out = z' errors, for one block of W.
    void (*weight_gradient)(
        Net *net, WeightBlock *block, RowRange *rows, Matrix *z, Matrix *errors, Matrix *out,
        WriteMode write_mode,
    ) noexcept nogil
    # Apply the update rule to one block of W, and return its sum of squares before that.
    double (*update)(Net *net, WeightBlock *block, Step *step, Matrix *W) noexcept nogil
    # This is called when all of W has been copied in.
    void (*after_load)(Net *net, Layer *layer, Matrix *W) noexcept nogil


cdef struct Bfloat16Copies:
    # The right operands of a layer's three products, rounded and packed.
    Matrix weights, transposed_weights, errors
    const Bfloat16 *kernels


cdef struct OnlineLayer:
    # The matrices for a batch of one row. Finding them from slots would take a tenth of its step.
    Matrix weights, inputs, units, errors


cdef struct Layer:
    # The output layer is column-major throughout, so that its few units waste no SIMD lanes.
    const LayerOps *ops
    Slot weights, bias  # in each vector
    Slot inputs, units, errors  # in each buffer
    Slot slopes  # h'(a); a ReLU layer may use its units instead, since their sign gives the slope
    Activation activation
    Epilogue epilogue  # how the backward pass applies the slopes
    Bfloat16Copies bfloat16
    LookupTable table
    OnlineLayer online


cdef struct Examples:
    Source inputs, targets, row_weights, target_weights
    Lookup lookup  # It has no segments unless the first layer is a lookup layer.
    bint has_row_weights, has_target_weights


cdef struct Net:
    const Kernels *kernels
    Layer *layers
    int depth
    Output output
    Loss loss
    Py_ssize_t n_tied_pairs  # of units in the first hidden layer: see the kernel `tie_pairs`
    double dropout
    unsigned long long dropout_key  # the seed of the masks, which is new for each epoch
    Examples examples
    bint reads_in_place  # whether the first layer reads the user's dense rows without a copy
    Matrix buffers  # a row for each buffer, without a type
    Slot logits, targets, target_weights, row_weights, row_losses  # in each buffer
    Matrix online_logits  # these two are like an `OnlineLayer`, for the first row of the buffer
    Targets online_targets


cdef inline bint can_read_in_place(Net *net) noexcept:
    """Whether the first layer's products can read the user's rows, if those are taken in order."""
    cdef Source *rows = &net.examples.inputs
    cdef Py_ssize_t itemsize = net.kernels.itemsize
    return (
        net.depth > 1 and rows.indptr == NULL and rows.shift == NULL
        and not net.examples.has_row_weights
        and rows.storage == (FLOAT32 if itemsize == sizeof(float) else FLOAT64)
        and rows.values.column_step == itemsize
        and (<size_t>rows.values.data | <size_t>rows.values.row_step) % itemsize == 0
    )


cdef inline void *column_at(Net *net, Slot column, RowRange *rows) noexcept nogil:
    """Return the address of some rows in a slot of one column."""
    cdef char *buffer = net.buffers.data + rows.buffer * net.buffers.row_step
    return buffer + (column.start + rows.offset) * net.buffers.column_step


cdef inline void *row_weights_of(Net *net, RowRange *rows) noexcept nogil:
    """Return the loaded weights of some rows, or NULL if the examples have none."""
    return column_at(net, net.row_weights, rows) if net.examples.has_row_weights else NULL


cdef inline void zero_unweighted_rows(Net *net, RowRange *rows, Matrix values) noexcept nogil:
    """Zero the values of rows whose weight is zero, because zero times an overflow is NaN."""
    if net.examples.has_row_weights:
        net.kernels.zero_unweighted_rows(row_weights_of(net, rows), &values)


cdef inline Targets targets_of(Net *net, real[:, ::1] buffers, RowRange rows) noexcept nogil:
    """Return the loaded targets of some rows, with their weights."""
    cdef Targets targets
    targets.values = view(buffers, net.targets, rows)
    targets.row_weights = row_weights_of(net, &rows)
    targets.target_weights = NULL
    if net.examples.has_target_weights:
        targets.target_weights = view(buffers, net.target_weights, rows).data
    return targets


cdef inline Targets online_targets_of(Net *net, Py_ssize_t row) noexcept nogil:
    """Return the loaded targets of one row of the buffer, in online descent."""
    cdef Targets targets = net.online_targets
    cdef Py_ssize_t offset = row * targets.values.row_step
    targets.values.data += offset
    if targets.row_weights:
        targets.row_weights = <const char *>targets.row_weights + offset
    if targets.target_weights:
        targets.target_weights += offset
    return targets
