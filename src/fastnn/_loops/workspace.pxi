# The memory of one call: padded copies of the weights, and a block of rows at every layer.

from fastnn._native cimport (
    IDENTITY, OPEN, PANEL_VECTORS, RELU, SOFTMAX_OUTPUT, TIMES_SLOPE, WHERE_POSITIVE,
    Activation, Gating, Kernels, Loss, Matrix, Output, Selection, Source,
)

cdef enum:
    # Threads divide a block at multiples of this many rows: a cache line of each logit.
    ROW_GRAIN = 16
    # Bytes left between what different threads write. Hardware prefetchers run on past the
    # end of an array, and would pull in another thread's lines.
    GAP = 4096


cdef struct Layer:
    # The output layer is column-major throughout, so that its few units waste no lanes.
    Matrix weights, bias
    Matrix inputs, units, errors  # in the first block
    Activation activation
    Gating gating
    Py_ssize_t gate_offset  # from the units to whatever gates their errors


cdef struct Net:
    const Kernels *k
    Layer *layers
    int depth
    Output output
    Loss loss
    double dropout
    unsigned long long dropout_key  # a new one for each epoch
    Source source
    bint sparse
    char *weights  # the padded vector
    Py_ssize_t vector_step  # from each padded vector to the next
    Py_ssize_t block_step  # and from each block to the next
    Matrix logits, targets, row_weights, row_losses
    Matrix panels  # a row for each thread to transpose weights through


cdef struct Span:
    # Some rows of the data, and their place: from row `top` on, in the block at `offset`.
    Selection rows
    Py_ssize_t top, count, offset


cdef struct Needs:
    Py_ssize_t block_rows
    int blocks
    int vectors  # padded vectors, the weights first; with none the weights are read in place
    int learners  # threads that backpropagate
    bint slopes  # stored for every hidden layer, even where ReLU could do without
    bint dense_inputs  # in the block, even if the source is sparse


cdef inline Matrix part(Matrix block, Span span) noexcept nogil:
    return shifted(rows_of(block, span.top, span.count), span.offset)


cdef inline Matrix take_units(
    Arena *arena, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t itemsize, bint row_major
) noexcept nogil:
    if row_major:
        return take_matrix(arena, rows, columns, itemsize)
    return transposed(take_matrix(arena, columns, rows, itemsize))


cdef inline Matrix take_logits(
    Arena *arena, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t itemsize
) noexcept nogil:
    """With a spare column, for the second of two classes."""
    return columns_of(take_units(arena, rows, columns + 1, itemsize, False), 0, columns)


cdef int lay_out_weights(Net *net, Arena *arena, Architecture shape, Needs needs) except -1:
    cdef Py_ssize_t fan_in, fan_out, size = net.k.itemsize, start = arena.used
    cdef int i
    net.weights = take(arena, 0)
    for i in range(net.depth):
        fan_in, fan_out = shape.sizes[i], shape.sizes[i + 1]
        if i == net.depth - 1:
            net.layers[i].weights = take_units(arena, fan_in, fan_out, size, False)
        else:  # with the zero rows that the backward pass needs
            net.layers[i].weights = rows_of(
                take_matrix(arena, round_up(fan_in, net.k.lanes) if i else fan_in, fan_out, size),
                0, fan_in,
            )
        net.layers[i].bias = take_matrix(arena, 1, fan_out, size)
    net.vector_step = padded_step(arena.used - start + (GAP if needs.blocks > 1 else 0))
    repeat(arena, start, net.vector_step, needs.vectors)
    return 0


cdef int lay_out_block(Net *net, Arena *arena, Architecture shape, Needs needs) except -1:
    cdef Py_ssize_t width, widest = 0, size = net.k.itemsize, rows = needs.block_rows
    cdef Py_ssize_t start = arena.used
    cdef Matrix below = take_matrix(arena, 0 if net.sparse else rows, shape.n_inputs, size)
    cdef Layer *layer
    cdef bint hidden
    cdef int i
    for i in range(net.depth):
        layer, width, hidden = &net.layers[i], shape.sizes[i + 1], i < net.depth - 1
        layer.activation = shape.activations[i]
        layer.inputs = below
        if hidden or not needs.vectors:
            below = layer.units = take_matrix(arena, rows, width, size)
        else:
            below = layer.units = take_logits(arena, rows, width, size)
        layer.gating, layer.gate_offset = OPEN, 0
        if needs.learners:
            layer.errors = take_units(arena, rows, width, size, hidden)
            if hidden and (needs.slopes or layer.activation not in (IDENTITY, RELU)):
                layer.gating = TIMES_SLOPE
                layer.gate_offset = take_matrix(arena, rows, width, size).data - below.data
            elif layer.activation == RELU:
                layer.gating = WHERE_POSITIVE
            if hidden and i:
                widest = max(widest, width)
    net.logits = below if needs.vectors else take_logits(arena, rows, below.columns, size)

    if needs.learners:
        width = 1 if net.output == SOFTMAX_OUTPUT else shape.n_outputs
        net.targets = take_units(arena, rows, width, size, False)
        net.row_weights = take_units(arena, rows, 1, size, False)
        net.row_losses = take_units(arena, rows, 1, size, False)
    net.block_step = arena.used - start + (GAP if needs.blocks > 1 else 0)
    repeat(arena, start, net.block_step, needs.blocks)

    width = round_up(widest, net.k.lanes) * PANEL_VECTORS * net.k.lanes
    width += GAP // size if needs.learners > 1 else 0
    net.panels = take_matrix(arena, needs.learners, width, size)
    return 0


cdef tuple build(Net *net, Architecture shape, cnp.dtype dtype, Rows inputs, Needs needs):
    """Fill in `net`. Return the objects that it points into."""
    if inputs.n_columns != shape.n_inputs:
        raise ValueError(
            f"X has {inputs.n_columns} features, but the network takes {shape.n_inputs}."
        )
    net.k, net.depth = kernels_for(dtype), len(shape.activations)
    net.output, net.loss, net.dropout = shape.output, shape.loss, 0
    net.source, net.sparse = inputs.source, inputs.is_sparse and not needs.dense_inputs
    layers = bytearray(net.depth * sizeof(Layer))
    net.layers = <Layer *><char *>layers

    cdef Arena arena = Arena(NULL, 0)
    memory = None
    for placing in (False, True):
        if placing:
            memory = allocate(&arena)
        if needs.vectors:
            lay_out_weights(net, &arena, shape, needs)
        lay_out_block(net, &arena, shape, needs)
    return layers, memory, inputs


cdef inline Matrix next_in(Matrix *flat, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """Cut a row-major matrix from the front of a flat vector, held as one column."""
    cdef Matrix m = Matrix(flat.data, rows, columns, columns * flat.row_step, flat.row_step)
    flat.data += rows * m.row_step
    return m


cdef inline Matrix parameter(Net *net, int i) noexcept nogil:
    """The flat vector's order: all weight matrices, then all biases."""
    return net.layers[i].weights if i < net.depth else net.layers[i - net.depth].bias


cdef void pack(Net *net, Source flat, int vector) noexcept nogil:
    """Copy a flat vector of any type into one of the padded vectors."""
    cdef Matrix padded, rest = flat.values
    cdef int i
    for i in range(2 * net.depth):
        padded = shifted(parameter(net, i), vector * net.vector_step)
        flat.values = next_in(&rest, padded.rows, padded.columns)
        copy(net.k, flat, padded)


cdef void unpack(Net *net, int vector, Matrix flat) noexcept nogil:
    cdef Matrix padded
    cdef int i
    for i in range(2 * net.depth):
        padded = shifted(parameter(net, i), vector * net.vector_step)
        copy(net.k, real_source(net.k, padded), next_in(&flat, padded.rows, padded.columns))


cdef void point_at(Net *net, Matrix flat) noexcept nogil:
    """Read the weights where they are."""
    cdef int i
    for i in range(net.depth):
        net.layers[i].weights = next_in(
            &flat, net.layers[i].inputs.columns, net.layers[i].units.columns
        )
    for i in range(net.depth):
        net.layers[i].bias = next_in(&flat, 1, net.layers[i].units.columns)


cdef Matrix writable(cnp.ndarray array, const Kernels *k) except *:
    """The view of an array that a kernel will write its reals into."""
    cdef Source source = dense_source(array)
    if source.storage != real_source(k, source.values).storage or not cnp.PyArray_ISCARRAY(array):
        raise ValueError("The result needs a writable, contiguous array of the working dtype.")
    return source.values
