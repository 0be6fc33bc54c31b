"""The memory of one job, in one allocation: its vectors, its buffers and its panels.

A vector is a padded copy of the flat vector of weights, or holds something of the same shape: a
gradient, or state of the update rule. A buffer holds the inputs, units and errors of some rows, at
every layer.
"""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free

from fastnn._native.arena cimport Arena, allocate, padded_step, take_copies, take_matrix
from fastnn._native.kernels cimport (
    FLOAT32, FLOAT64, IDENTITY, NO_EPILOGUE, PANEL_VECTORS, RELU, RELU_MASK, SOFTMAX_OUTPUT,
    TIMES_SLOPES, Activation, Source, Storage,
)
from fastnn._native.layers cimport choose_ops, lay_out_bfloat16_copies, lay_out_table
from fastnn._native.net cimport WEIGHTS, Examples, Layer
from fastnn._native.rows cimport copy, real_source, source_of
from fastnn._native.shape cimport Parameter
from fastnn._native.views cimport Slot, matrix, matrix_at, round_up, rows_of

cnp.import_array()

cdef enum:
    # The bytes left between regions that different threads write. Hardware prefetchers read on
    # past the end of an array, and would pull in another thread's cache lines.
    THREAD_PADDING = 4096


@cython.final
@cython.auto_pickle(False)
cdef class Workspace:
    """One allocation, and each layer's slots in it. It does not keep the examples alive."""

    def __dealloc__(self):
        PyMem_Free(self.net.layers)

    cdef int read_inputs(self, Rows inputs) except -1:
        if inputs.n_columns != self.shape.n_inputs:
            raise ValueError(
                f"X has {inputs.n_columns} features, but the network takes {self.shape.n_inputs}."
            )
        if inputs.lookup.n_table_rows != self.spec.layers.n_table_rows:
            raise ValueError("Only training and prediction can read rows with lookups.")
        self.net.examples.inputs, self.net.examples.lookup = inputs.source, inputs.lookup
        return 0

    cdef int read_examples(self, data) except -1:
        """Take the inputs, targets and weights of a `TrainingData`."""
        cdef Examples *examples = &self.net.examples
        cdef Rows inputs = <Rows?>data.inputs, targets = <Rows?>data.targets
        cdef Rows row_weights = data.row_weights, target_weights = data.target_weights
        self.read_inputs(inputs)
        if self.net.output == SOFTMAX_OUTPUT and targets.n_columns == 1:  # These are class numbers.
            self.net.targets.columns = 1
        examples.targets = checked_source(targets, inputs.n_rows, self.net.targets.columns)
        examples.has_row_weights = row_weights is not None
        if examples.has_row_weights:
            examples.row_weights = checked_source(row_weights, inputs.n_rows, 1)
        examples.has_target_weights = target_weights is not None
        if examples.has_target_weights:
            examples.target_weights = checked_source(
                target_weights, inputs.n_rows, self.net.target_weights.columns
            )
        return 0

    cdef void prepare_online(self) noexcept:
        """Find the matrices that online descent uses, which are the first row of the buffer."""
        cdef Net *net = &self.net
        cdef Layer *layer
        cdef int i
        for i in range(net.depth):
            layer = &net.layers[i]
            layer.online.weights = locate(self.vectors, WEIGHTS, layer.weights)
            layer.online.inputs = first_row(net, layer.inputs)
            layer.online.units = first_row(net, layer.units)
            layer.online.errors = first_row(net, layer.errors)
        net.online_logits = first_row(net, net.logits)
        net.online_targets.values = first_row(net, net.targets)
        if net.examples.has_row_weights:
            net.online_targets.row_weights = first_row(net, net.row_weights).data
        if net.examples.has_target_weights:
            net.online_targets.target_weights = first_row(net, net.target_weights).data


cdef inline Matrix first_row(Net *net, Slot slot) noexcept:
    return rows_of(locate(net.buffers, 0, slot), 0, 1)


cdef inline Matrix locate(Matrix table, Py_ssize_t row, Slot slot) noexcept nogil:
    """Return the matrix in a slot of one of the vectors, or of one of the buffers."""
    cdef Py_ssize_t itemsize = table.column_step
    return matrix_at(table.data + row * table.row_step + slot.start * itemsize, slot, itemsize)


cdef Source checked_source(Rows values, Py_ssize_t n_rows, Py_ssize_t n_columns) except *:
    if values.is_sparse or values.n_rows != n_rows or values.n_columns != n_columns:
        raise ValueError(
            f"Expected dense targets or weights of shape ({n_rows}, {n_columns}), "
            f"not ({values.n_rows}, {values.n_columns})."
        )
    return values.source


cdef Workspace new_workspace(Shape shape, const Kernels *kernels, WorkspaceSpec spec):
    """Return a workspace of zeros. If it has no vectors, the caller must set its weights."""
    cdef Arena arena = Arena(NULL, 0)
    cdef Workspace work = measured_workspace(shape, kernels, spec, &arena)
    work.memory = allocate(&arena)
    lay_out(work, &arena)

    if work.is_float32:
        work.buffers32 = as_array(work, work.net.buffers)
        if spec.n_vectors:
            work.vectors32 = as_array(work, work.vectors)
            work.weights32 = work.vectors32[WEIGHTS]
    else:
        work.buffers64 = as_array(work, work.net.buffers)
        if spec.n_vectors:
            work.vectors64 = as_array(work, work.vectors)
            work.weights64 = work.vectors64[WEIGHTS]
    return work


cdef Py_ssize_t workspace_size(Shape shape, const Kernels *kernels, WorkspaceSpec spec) except -1:
    """Return the bytes that `new_workspace` would allocate."""
    cdef Arena arena = Arena(NULL, 0)
    measured_workspace(shape, kernels, spec, &arena)
    return arena.used


cdef Workspace measured_workspace(
    Shape shape, const Kernels *kernels, WorkspaceSpec spec, Arena *arena
):
    """Return a workspace without memory, and leave its size in the empty `arena`."""
    cdef Workspace work = Workspace.__new__(Workspace)
    cdef Net *net = &work.net
    work.shape, work.spec, work.is_float32 = shape, spec, kernels.itemsize == sizeof(float)
    net.kernels, net.depth, net.output, net.loss = kernels, shape.depth, shape.output, shape.loss
    net.layers = <Layer *>PyMem_Calloc(net.depth, sizeof(Layer))
    if net.layers == NULL:
        raise MemoryError()
    if spec.layers.n_table_rows and net.depth == 1:
        raise ValueError("A lookup layer must be a hidden layer.")
    choose_ops(net, shape.sizes, spec.layers)
    lay_out(work, arena)
    return work


cdef cnp.ndarray as_array(Workspace work, Matrix table):
    cdef cnp.npy_intp[2] dimensions = [table.rows, table.columns]
    cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(
        2, dimensions, cnp.NPY_FLOAT32 if work.is_float32 else cnp.NPY_FLOAT64, table.data
    )
    cnp.set_array_base(array, work.memory)
    return array


# The layout

cdef struct Region:
    # A vector or a buffer that is being laid out, and begins at byte `start` of the arena.
    Arena *arena
    Py_ssize_t start, itemsize


cdef Slot row_major(Region *region, Py_ssize_t rows, Py_ssize_t columns) noexcept:
    cdef Py_ssize_t start = region.arena.used - region.start, size = region.itemsize
    cdef Py_ssize_t step = take_matrix(region.arena, rows, columns, size).row_step
    return Slot(start // size, rows, columns, step // size if rows else 0, 1)


cdef Slot column_major(Region *region, Py_ssize_t rows, Py_ssize_t columns) noexcept:
    cdef Slot stored = row_major(region, columns, rows)
    return Slot(stored.start, rows, columns, 1, stored.row_step)


cdef Slot logits_slot(Region *region, Py_ssize_t rows, Py_ssize_t columns) noexcept:
    """Leave a spare column, so that one logit can become the probabilities of two classes."""
    cdef Slot logits = column_major(region, rows, columns + 1)
    logits.columns = columns
    return logits


cdef inline Slot *slot_of(Net *net, Parameter *parameter) noexcept nogil:
    cdef Layer *layer = &net.layers[parameter.layer]
    return &layer.bias if parameter.is_bias else &layer.weights


cdef int lay_out(Workspace work, Arena *arena) except -1:
    cdef Net *net = &work.net
    cdef Py_ssize_t widest = 0, itemsize = net.kernels.itemsize, lanes = net.kernels.lanes
    cdef int i
    if work.spec.n_vectors:
        lay_out_vectors(work, arena)
    else:
        for i in range(2 * net.depth):
            slot_of(net, &work.shape.parameters[i])[0] = work.shape.parameters[i].slot
    lay_out_buffers(work, arena)

    for i in range(1, net.depth - 1):
        widest = max(widest, net.layers[i].units.columns)
    cdef Py_ssize_t panel_size = round_up(widest, lanes) * PANEL_VECTORS * lanes
    panel_size += THREAD_PADDING // itemsize if work.spec.n_backward_threads > 1 else 0
    work.panels = take_matrix(arena, work.spec.n_backward_threads, panel_size, itemsize)
    lay_out_bfloat16_copies(net, work.spec.buffer_rows, arena)
    lay_out_table(net, work.spec.layers.n_table_rows, work.spec.n_backward_threads > 0, arena)
    return 0


cdef int lay_out_vectors(Workspace work, Arena *arena) except -1:
    cdef Net *net = &work.net
    cdef Region vector = Region(arena, arena.used, net.kernels.itemsize)
    cdef Py_ssize_t fan_in, fan_out, step
    cdef Layer *layer
    cdef int i
    for i in range(net.depth):
        layer, fan_in, fan_out = &net.layers[i], work.shape.sizes[i], work.shape.sizes[i + 1]
        if i == net.depth - 1:
            layer.weights = column_major(&vector, fan_in, fan_out)
        else:  # The backward pass transposes whole SIMD vectors, so it needs extra rows of zeros.
            layer.weights = row_major(
                &vector, round_up(fan_in, net.kernels.lanes) if i else fan_in, fan_out
            )
            layer.weights.rows = fan_in
        layer.bias = row_major(&vector, 1, fan_out)
    step = arena.used - vector.start + (THREAD_PADDING if work.spec.n_buffers > 1 else 0)
    work.vectors = take_copies(
        arena, vector.start, padded_step(step), work.spec.n_vectors, vector.itemsize
    )
    return 0


cdef int lay_out_buffers(Workspace work, Arena *arena) except -1:
    cdef Net *net = &work.net
    cdef WorkspaceSpec spec = work.spec
    cdef Region buffer = Region(arena, arena.used, net.kernels.itemsize)
    cdef Py_ssize_t width, step, rows = spec.buffer_rows
    cdef Slot below = Slot(0, 0, 0, 0, 1)  # Sparse inputs are not copied, so their slot is empty.
    cdef Layer *layer
    cdef int i
    if not spec.layers.sparse:
        below = row_major(&buffer, rows, spec.layers.n_direct or work.shape.n_inputs)
    for i in range(net.depth):
        layer, width = &net.layers[i], work.shape.sizes[i + 1]
        layer.activation = <Activation><int>work.shape.activations[i]
        layer.inputs = below
        if i < net.depth - 1 or not spec.n_vectors:
            layer.units = row_major(&buffer, rows, width)
        else:
            layer.units = logits_slot(&buffer, rows, width)
        below = layer.slopes = layer.units
        layer.epilogue = NO_EPILOGUE
        if spec.n_backward_threads and i == net.depth - 1:
            layer.errors = column_major(&buffer, rows, width)
        elif spec.n_backward_threads:
            layer.errors = row_major(&buffer, rows, width)
            if spec.stores_slopes or layer.activation not in (IDENTITY, RELU):
                layer.epilogue, layer.slopes = TIMES_SLOPES, row_major(&buffer, rows, width)
            elif layer.activation == RELU:
                layer.epilogue = RELU_MASK
    net.logits = below if spec.n_vectors else logits_slot(&buffer, rows, below.columns)

    if spec.n_backward_threads:
        net.targets = column_major(&buffer, rows, work.shape.n_outputs)
        if net.output != SOFTMAX_OUTPUT:
            net.target_weights = column_major(&buffer, rows, work.shape.n_outputs)
        net.row_weights = column_major(&buffer, rows, 1)
        net.row_losses = column_major(&buffer, rows, 1)
    step = arena.used - buffer.start + (THREAD_PADDING if spec.n_buffers > 1 else 0)
    net.buffers = take_copies(arena, buffer.start, step, spec.n_buffers, buffer.itemsize)
    return 0


# Copying between flat vectors and the workspace's padded ones

cdef inline Matrix padded(Workspace work, int vector, Parameter *parameter) noexcept nogil:
    return locate(work.vectors, vector, slot_of(&work.net, parameter)[0])


cdef int pack(Workspace workspace, const real[::1] flat, int vector) except -1 nogil:
    """Copy a flat vector of either type into one of the padded vectors."""
    cdef Storage storage = FLOAT32 if real is float else FLOAT64
    cdef Net *net = &workspace.net
    cdef Parameter *parameter
    cdef Matrix values
    cdef Layer *layer
    cdef int i
    workspace.shape.check_length(0 if flat is None else flat.shape[0])
    for i in range(2 * net.depth):
        parameter = &workspace.shape.parameters[i]
        layer, values = &net.layers[parameter.layer], padded(workspace, vector, parameter)
        copy(net.kernels, source_of(matrix(flat, parameter.slot), storage), values)
        if vector == WEIGHTS and not parameter.is_bias:
            layer.ops.after_load(net, layer, &values)
    return 0


cdef int unpack(Workspace workspace, int vector, real[::1] flat) except -1 nogil:
    """Copy one of the padded vectors into a flat vector of the working type."""
    cdef const Kernels *kernels = workspace.net.kernels
    cdef Parameter *parameter
    cdef int i
    workspace.shape.check_length(0 if flat is None else flat.shape[0])
    if <Py_ssize_t>sizeof(real) != kernels.itemsize or <size_t>&flat[0] % sizeof(real):
        raise ValueError("The result needs an aligned array of the working dtype.")
    for i in range(2 * workspace.net.depth):
        parameter = &workspace.shape.parameters[i]
        copy(
            kernels, real_source(kernels, padded(workspace, vector, parameter)),
            matrix_at(&flat[parameter.slot.start], parameter.slot, sizeof(real)),
        )
    return 0
