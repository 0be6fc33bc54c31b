"""The memory of one job: padded copies of the weights, and blocks of rows at every layer."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from fastnn._native.arena cimport Arena, allocate, padded_step, take_copies, take_matrix
from fastnn._native.kernels cimport (
    FLOAT32, FLOAT64, IDENTITY, OPEN, PANEL_VECTORS, RELU, SOFTMAX_OUTPUT, TIMES_SLOPE,
    WHERE_POSITIVE, Storage,
)
from fastnn._native.rows cimport copy, real_source, source_of
from fastnn._native.shape cimport Parameter
from fastnn._native.views cimport matrix, matrix_at, round_up, rows_of

cnp.import_array()

cdef enum:
    # Bytes left between what different threads write. Hardware prefetchers run on past the
    # end of an array, and would pull in another thread's lines.
    GAP = 4096


@cython.final
@cython.auto_pickle(False)
cdef class Workspace:
    """One allocation, and where each layer lies in it. It does not keep its rows alive."""

    def __dealloc__(self):
        PyMem_Free(self.net.layers)

    cdef int read_inputs(self, Rows inputs) except -1:
        if inputs.n_columns != self.shape.n_inputs:
            raise ValueError(
                f"X has {inputs.n_columns} features, but the network takes {self.shape.n_inputs}."
            )
        self.net.examples.inputs = inputs.source
        return 0

    cdef int read_examples(self, data) except -1:
        """Take the inputs, targets and weights of a `Data`."""
        cdef Examples *examples = &self.net.examples
        cdef Rows inputs = <Rows?>data.inputs, targets = <Rows?>data.targets
        cdef Rows row_weights = data.row_weights, shares = data.shares
        self.read_inputs(inputs)
        if self.net.output == SOFTMAX_OUTPUT and targets.n_columns == 1:  # class numbers
            self.net.targets.columns = 1
        examples.targets = companion(targets, inputs.n_rows, self.net.targets.columns)
        examples.weighted, examples.has_shares = row_weights is not None, shares is not None
        if examples.weighted:
            examples.row_weights = companion(row_weights, inputs.n_rows, 1)
        if examples.has_shares:
            examples.shares = companion(shares, inputs.n_rows, self.net.shares.columns)
        return 0

    cdef void prepare_online(self) noexcept:
        """Find the matrices of the first row of the one block."""
        cdef Net *net = &self.net
        cdef Layer *layer
        cdef int i
        for i in range(net.depth):
            layer = &net.layers[i]
            layer.online.weights = locate(self.vectors, WEIGHTS, layer.weights)
            layer.online.inputs = first_row(self, layer.inputs)
            layer.online.units = first_row(self, layer.units)
            layer.online.errors = first_row(self, layer.errors)
        net.online.logits = first_row(self, net.logits)
        net.online.targets.values = first_row(self, net.targets)
        if net.examples.weighted:
            net.online.targets.row_weights = first_row(self, net.row_weights).data
        if net.examples.has_shares:
            net.online.targets.shares = first_row(self, net.shares).data


cdef inline Matrix first_row(Workspace work, Place place) noexcept:
    return rows_of(locate(work.blocks, 0, place), 0, 1)


cdef inline Matrix locate(Matrix table, Py_ssize_t row, Place place) noexcept:
    cdef Py_ssize_t size = table.column_step
    return matrix_at(table.data + row * table.row_step + place.start * size, place, size)


cdef Source companion(Rows values, Py_ssize_t n_rows, Py_ssize_t n_columns) except *:
    if values.is_sparse or values.n_rows != n_rows or values.n_columns != n_columns:
        raise ValueError(
            f"Expected dense targets or weights of shape ({n_rows}, {n_columns}), "
            f"not ({values.n_rows}, {values.n_columns})."
        )
    return values.source


cdef Workspace new_workspace(Shape shape, const Kernels *k, Needs needs):
    """Without vectors, the layers' places are those of the flat vector, and the caller sets it."""
    cdef Workspace work = Workspace.__new__(Workspace)
    cdef Net *net = &work.net
    work.shape, work.needs, work.is_float32 = shape, needs, k.itemsize == sizeof(float)
    net.k, net.depth, net.sparse = k, shape.depth, needs.sparse
    net.output, net.loss = shape.output, shape.loss
    net.layers = <Layer *>PyMem_Calloc(net.depth, sizeof(Layer))
    if net.layers == NULL:
        raise MemoryError()

    cdef Arena arena = Arena(NULL, 0)
    lay_out(work, &arena)
    work.memory = allocate(&arena)
    lay_out(work, &arena)

    if work.is_float32:
        work.blocks32 = as_array(work, work.blocks)
        if needs.vectors:
            work.vectors32 = as_array(work, work.vectors)
            work.weights32 = work.vectors32[WEIGHTS]
    else:
        work.blocks64 = as_array(work, work.blocks)
        if needs.vectors:
            work.vectors64 = as_array(work, work.vectors)
            work.weights64 = work.vectors64[WEIGHTS]
    return work


cdef cnp.ndarray as_array(Workspace work, Matrix table):
    cdef cnp.npy_intp[2] dimensions = [table.rows, table.columns]
    cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(
        2, dimensions, cnp.NPY_FLOAT32 if work.is_float32 else cnp.NPY_FLOAT64, table.data
    )
    cnp.set_array_base(array, work.memory)
    return array


# Laying out

cdef struct Region:
    # A vector or a block, which begins at byte `start` of the arena.
    Arena *arena
    Py_ssize_t start, itemsize


cdef Place row_major(Region *region, Py_ssize_t rows, Py_ssize_t columns) noexcept:
    cdef Py_ssize_t start = region.arena.used - region.start, size = region.itemsize
    cdef Py_ssize_t step = take_matrix(region.arena, rows, columns, size).row_step
    return Place(start // size, rows, columns, step // size if rows else 0, 1)


cdef Place column_major(Region *region, Py_ssize_t rows, Py_ssize_t columns) noexcept:
    cdef Place stored = row_major(region, columns, rows)
    return Place(stored.start, rows, columns, 1, stored.row_step)


cdef Place place_logits(Region *region, Py_ssize_t rows, Py_ssize_t columns) noexcept:
    """With a spare column, for the second of two classes."""
    cdef Place logits = column_major(region, rows, columns + 1)
    logits.columns = columns
    return logits


cdef inline Place *place_of(Net *net, Parameter *parameter) noexcept:
    cdef Layer *layer = &net.layers[parameter.layer]
    return &layer.bias if parameter.is_bias else &layer.weights


cdef int lay_out(Workspace work, Arena *arena) except -1:
    cdef Net *net = &work.net
    cdef Py_ssize_t widest = 0, size = net.k.itemsize
    cdef int i
    if work.needs.vectors:
        lay_out_vectors(work, arena)
    else:
        for i in range(2 * net.depth):
            place_of(net, &work.shape.parameters[i])[0] = work.shape.parameters[i].place
    lay_out_blocks(work, arena)

    for i in range(1, net.depth - 1):
        widest = max(widest, net.layers[i].units.columns)
    cdef Py_ssize_t width = round_up(widest, net.k.lanes) * PANEL_VECTORS * net.k.lanes
    width += GAP // size if work.needs.learners > 1 else 0
    work.panels = take_matrix(arena, work.needs.learners, width, size)
    return 0


cdef int lay_out_vectors(Workspace work, Arena *arena) except -1:
    cdef Net *net = &work.net
    cdef Region vector = Region(arena, arena.used, net.k.itemsize)
    cdef Py_ssize_t fan_in, fan_out, step
    cdef Layer *layer
    cdef int i
    for i in range(net.depth):
        layer, fan_in, fan_out = &net.layers[i], work.shape.sizes[i], work.shape.sizes[i + 1]
        if i == net.depth - 1:
            layer.weights = column_major(&vector, fan_in, fan_out)
        else:  # with the zero rows that the backward pass needs
            layer.weights = row_major(
                &vector, round_up(fan_in, net.k.lanes) if i else fan_in, fan_out
            )
            layer.weights.rows = fan_in
        layer.bias = row_major(&vector, 1, fan_out)
    step = padded_step(arena.used - vector.start + (GAP if work.needs.blocks > 1 else 0))
    work.vectors = take_copies(arena, vector.start, step, work.needs.vectors, net.k.itemsize)
    return 0


cdef int lay_out_blocks(Workspace work, Arena *arena) except -1:
    cdef Net *net = &work.net
    cdef Needs needs = work.needs
    cdef Region block = Region(arena, arena.used, net.k.itemsize)
    cdef Py_ssize_t width, step, rows = needs.block_rows
    cdef Place below = row_major(&block, 0 if net.sparse else rows, work.shape.n_inputs)
    cdef Layer *layer
    cdef int i
    for i in range(net.depth):
        layer, width = &net.layers[i], work.shape.sizes[i + 1]
        layer.activation = <Activation><int>work.shape.activations[i]
        layer.inputs = below
        if i < net.depth - 1 or not needs.vectors:
            layer.units = row_major(&block, rows, width)
        else:
            layer.units = place_logits(&block, rows, width)
        below = layer.gate = layer.units
        layer.gating = OPEN
        if needs.learners and i == net.depth - 1:
            layer.errors = column_major(&block, rows, width)
        elif needs.learners:
            layer.errors = row_major(&block, rows, width)
            if needs.slopes or layer.activation not in (IDENTITY, RELU):
                layer.gating, layer.gate = TIMES_SLOPE, row_major(&block, rows, width)
            elif layer.activation == RELU:
                layer.gating = WHERE_POSITIVE
    net.logits = below if needs.vectors else place_logits(&block, rows, below.columns)

    if needs.learners:
        net.targets = column_major(&block, rows, work.shape.n_outputs)
        if net.output != SOFTMAX_OUTPUT:
            net.shares = column_major(&block, rows, work.shape.n_outputs)
        net.row_weights = column_major(&block, rows, 1)
        net.row_losses = column_major(&block, rows, 1)
    step = arena.used - block.start + (GAP if needs.blocks > 1 else 0)
    work.blocks = take_copies(arena, block.start, step, needs.blocks, net.k.itemsize)
    return 0


# Between flat vectors and padded ones

cdef inline Matrix padded(Workspace work, int vector, Parameter *parameter) noexcept:
    return locate(work.vectors, vector, place_of(&work.net, parameter)[0])


cdef int pack(Workspace workspace, const real[::1] flat, int vector) except -1:
    """Copy a flat vector of either type into one of the padded vectors."""
    cdef Storage storage = FLOAT32 if real is float else FLOAT64
    cdef Parameter *parameter
    cdef int i
    workspace.shape.check_length(0 if flat is None else flat.shape[0])
    for i in range(2 * workspace.net.depth):
        parameter = &workspace.shape.parameters[i]
        copy(
            workspace.net.k, source_of(matrix(flat, parameter.place), storage),
            padded(workspace, vector, parameter),
        )
    return 0


cdef int unpack(Workspace workspace, int vector, real[::1] flat) except -1:
    cdef const Kernels *k = workspace.net.k
    cdef Parameter *parameter
    cdef int i
    workspace.shape.check_length(0 if flat is None else flat.shape[0])
    if <Py_ssize_t>sizeof(real) != k.itemsize or <size_t>&flat[0] % sizeof(real):
        raise ValueError("The result needs an aligned array of the working dtype.")
    for i in range(2 * workspace.net.depth):
        parameter = &workspace.shape.parameters[i]
        copy(
            k, real_source(k, padded(workspace, vector, parameter)),
            matrix_at(&flat[parameter.place.start], parameter.place, sizeof(real)),
        )
    return 0
