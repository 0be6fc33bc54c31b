"""DeepLIFT's rescale rule (Shrikumar et al., 2017), for every pair of a row and a background row.

The backward pass uses each unit's secant (h(a_x) - h(a_b)) / (a_x - a_b) in place of its slope.
That gives multipliers m_b for the first layer's pre-activations, and feature j contributes

    the sum over b of (x_j - b_j) W_j . m_b.

Everything is in float64. The rows are one CSR matrix without repeated entries, in which the
background rows come last.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy

from fastnn._native.arena cimport Arena, allocate, take, take_matrix
from fastnn._native.dispatch cimport kernels_for
from fastnn._native.kernels cimport (
    FLOAT64, OVERWRITE, TIMES_SLOPES, TRIANGLE_BLOCK, Activation, Kernels, Matrix, Selection,
    Source,
)
from fastnn._native.shape cimport Shape
from fastnn._native.thread_pool cimport Job, begin_step, parallel_for
from fastnn._native.views cimport round_up, rows_of, transposed

cnp.import_array()

cdef enum:
    # A feature is common if at least one background row in this many stores it. One matrix product
    # over all the background is then faster than a dot product for each stored entry.
    COMMON = 6


cdef struct LayerWeights:
    Matrix weights, transposed_weights, bias
    Activation activation


cdef struct LayerBuffers:
    Matrix preactivations, units  # of the rows and the background
    Matrix slopes  # of the rows
    Matrix secants, multipliers  # of one row against the background, for each thread


cdef inline double *row_at(Matrix m, Py_ssize_t i) noexcept nogil:
    return <double *>(m.data + i * m.row_step)


cdef Matrix take_padded(Arena *arena, Py_ssize_t rows, Py_ssize_t columns) noexcept:
    """Take a matrix whose rows have the padding that `dot` needs."""
    cdef Matrix m = take_matrix(arena, rows, round_up(columns, TRIANGLE_BLOCK), sizeof(double))
    m.columns = columns
    return m


cdef int fill(Matrix m, const double[:, :] values) except -1:
    cdef Py_ssize_t i, j
    if values.shape[0] != m.rows or values.shape[1] != m.columns:
        raise ValueError("The weights do not have the network's shape.")
    for i in range(m.rows):
        for j in range(m.columns):
            row_at(m, i)[j] = values[i, j]
    return 0


@cython.final
@cython.auto_pickle(False)
cdef class PackedNetwork:
    """A padded copy of a network's weights. It never changes, so threads may share it."""

    cdef Shape shape
    cdef LayerWeights *layers
    cdef object memory

    def __cinit__(self, Shape shape not None, coefs, intercepts):
        cdef Arena arena = Arena(NULL, 0)
        cdef int i
        self.shape = shape
        self.layers = <LayerWeights *>PyMem_Calloc(shape.depth, sizeof(LayerWeights))
        if self.layers == NULL:
            raise MemoryError()
        self.lay_out(&arena)
        self.memory = allocate(&arena)
        self.lay_out(&arena)
        for i in range(shape.depth):
            self.layers[i].activation = <Activation><int>shape.activations[i]
            fill(self.layers[i].weights, coefs[i])
            fill(self.layers[i].bias, intercepts[i][np.newaxis])
            if i > 0:
                fill(self.layers[i].transposed_weights, coefs[i].T)

    def __dealloc__(self):
        PyMem_Free(self.layers)

    cdef int lay_out(self, Arena *arena) except -1:
        cdef Py_ssize_t i, fan_in, fan_out
        for i in range(self.shape.depth):
            fan_in, fan_out = self.shape.sizes[i], self.shape.sizes[i + 1]
            self.layers[i].weights = take_padded(arena, fan_in, fan_out)
            self.layers[i].bias = take_padded(arena, 1, fan_out)
            if i > 0:
                self.layers[i].transposed_weights = take_padded(arena, fan_out, fan_in)
        return 0


@cython.final
@cython.auto_pickle(False)
cdef class Rescale(Job):
    """Runs networks on a block of rows and a block of the background. Threads divide the rows."""

    cdef const Kernels *kernels
    cdef const Py_ssize_t[::1] indptr, indices, columns
    cdef const double[::1] entries
    cdef const Py_ssize_t[::1] common  # the common features
    cdef double[:, ::1] common_values  # a dense matrix of them
    cdef const Py_ssize_t[::1] rare_indptr, rare_entries  # where each row's other entries are
    cdef Py_ssize_t n_rows, n_background, n_columns

    # These belong to the current call.
    cdef PackedNetwork network
    cdef LayerBuffers *buffers
    cdef Matrix differences, products, totals  # for each thread
    cdef const double[:, :] seeds  # the logits' multipliers, with a row for each pair
    cdef double[:, ::1] out
    cdef Py_ssize_t n_outputs
    cdef object memory

    def __cinit__(self, rows, Py_ssize_t n_rows, columns, int n_threads):
        """Take the CSR matrix, its rows before the background, and each feature's column."""
        self.kernels = kernels_for(np.dtype(np.float64))
        self.indptr, self.indices = rows.indptr.astype(np.intp), rows.indices.astype(np.intp)
        self.entries, self.columns = rows.data.astype(np.float64), columns
        self.n_rows, self.n_background = n_rows, rows.shape[0] - n_rows
        if min(self.n_rows, self.n_background) < 1 or len(columns) != rows.shape[1]:
            raise ValueError("Expected rows, a background, and a column for each feature.")
        self.n_columns, self.n_threads = columns.max() + 1, max(1, min(n_threads, n_rows))
        counts = np.bincount(rows.indices[rows.indptr[n_rows]:], minlength=rows.shape[1])
        is_common = COMMON * counts >= self.n_background
        self.common = common = np.flatnonzero(is_common)
        self.common_values = rows[:, common].toarray(order="C").astype(np.float64, copy=False)
        self.rare_entries = rare_entries = np.flatnonzero(~is_common[rows.indices])
        self.rare_indptr = rare_entries.searchsorted(rows.indptr)

    def logits(self, PackedNetwork network not None):
        """Return the logits of the rows, and then those of the background."""
        self.forward(network)
        return self.last_logits()

    def add_contributions(self, PackedNetwork network not None, multipliers, out):
        """Add to out[row, column, output], summing over the background. Return what `logits` does.

        `multipliers` must broadcast to [row, background row, output, logit].
        """
        n_rows, n_columns, n_outputs = out.shape
        shape = n_rows, self.n_background, n_outputs, network.shape.n_outputs
        if n_rows != self.n_rows or n_columns < self.n_columns or not out.flags.c_contiguous:
            raise ValueError("The contributions have the wrong shape or order.")
        self.forward(network)
        self.seeds = np.broadcast_to(multipliers, shape).reshape(n_rows * self.n_background, -1)
        self.out, self.n_outputs = out.reshape(n_rows, -1), n_outputs
        self.begin()
        with nogil:
            begin_step(self, <double>self.n_rows * self.network.shape.n_weights)
            parallel_for(self, contributions_task)
        self.end()
        return self.last_logits()

    cdef object last_logits(self):
        cdef Matrix m = self.buffers[self.network.shape.depth - 1].preactivations
        cdef double[:, ::1] result = np.empty((m.rows, m.columns))
        cdef Py_ssize_t i
        for i in range(m.rows):
            memcpy(&result[i, 0], row_at(m, i), m.columns * sizeof(double))
        return result.base

    cdef void lay_out(self, Arena *arena) noexcept:
        cdef int i, depth = self.network.shape.depth, n_threads = self.n_threads
        cdef Py_ssize_t width, n_all = self.n_rows + self.n_background
        cdef LayerBuffers layer
        self.buffers = <LayerBuffers *>take(arena, depth * sizeof(LayerBuffers))
        for i in range(depth):
            width = self.network.layers[i].weights.columns
            layer.preactivations = take_padded(arena, n_all, width)
            layer.units = take_padded(arena, n_all, width)
            layer.slopes = take_padded(arena, self.n_rows, width)
            layer.secants = take_padded(arena, n_threads * self.n_background, width)
            layer.multipliers = take_padded(arena, n_threads * self.n_background, width)
            if arena.memory:
                self.buffers[i] = layer
        width = self.network.layers[0].weights.columns
        self.differences = take_padded(arena, n_threads * self.n_background, self.common.shape[0])
        self.products = take_padded(arena, n_threads * self.common.shape[0], width)
        self.totals = take_padded(arena, n_threads, width)

    cdef int forward(self, PackedNetwork network) except -1:
        """Compute the pre-activations, units and slopes, and make room for backward passes."""
        cdef Arena arena = Arena(NULL, 0)
        cdef Selection rows = Selection(NULL, 0, self.n_rows + self.n_background)
        cdef Source source = Source(
            Matrix(NULL, rows.end, self.columns.shape[0], 0, sizeof(double)), FLOAT64,
            &self.indptr[0], NULL, True, NULL, NULL,
        )
        cdef LayerWeights *layer
        cdef LayerBuffers *own
        cdef Matrix units
        cdef int i
        self.check_idle()
        if network.shape.n_inputs != self.columns.shape[0]:
            raise ValueError("The rows do not have the network's features.")
        if self.entries.shape[0]:
            source.values.data, source.indices = <char *>&self.entries[0], &self.indices[0]
        if self.memory is None or self.network.shape.sizes != network.shape.sizes:
            self.network, self.memory = network, None
            self.lay_out(&arena)
            self.memory = allocate(&arena)
            self.lay_out(&arena)
        self.network = network
        with nogil:
            for i in range(network.shape.depth):
                layer, own = &network.layers[i], &self.buffers[i]
                if i == 0:
                    self.kernels.sparse_forward(
                        &source, &rows, &layer.weights, layer.bias.data, &own.preactivations, False
                    )
                else:
                    self.kernels.forward(
                        &self.buffers[i - 1].units, &layer.weights, layer.bias.data,
                        &own.preactivations, False,
                    )
                memcpy(own.units.data, own.preactivations.data, rows.end * own.units.row_step)
                units = rows_of(own.units, 0, self.n_rows)
                self.kernels.activate(layer.activation, &units, own.slopes.data)
                units = rows_of(own.units, self.n_rows, self.n_background)
                self.kernels.activate(layer.activation, &units, NULL)
        return 0

    cdef Matrix own_rows(self, Matrix m, int thread) noexcept nogil:
        return rows_of(m, thread * self.n_background, self.n_background)

    cdef void add_row(self, Py_ssize_t row, int thread) noexcept nogil:
        cdef Py_ssize_t i, b, output
        cdef LayerBuffers *layer
        cdef Matrix secants, differences = self.own_rows(self.differences, thread)
        for i in range(self.network.shape.depth - 1):
            layer = &self.buffers[i]
            secants = self.own_rows(layer.secants, thread)
            self.kernels.secants(
                &layer.preactivations, layer.units.data, layer.slopes.data, row, &secants
            )
        for b in range(self.n_background):
            for i in range(differences.columns):
                row_at(differences, b)[i] = (
                    self.common_values[row, i] - self.common_values[self.n_rows + b, i]
                )
        for output in range(self.n_outputs):
            self.backward(row, output, thread)
            self.add_features(row, output, thread)

    cdef void backward(self, Py_ssize_t row, Py_ssize_t output, int thread) noexcept nogil:
        """Backpropagate one output's multipliers to the first layer's pre-activations."""
        cdef Py_ssize_t i, b, k, last = self.network.shape.depth - 1
        cdef Matrix W, below, above = self.own_rows(self.buffers[last].multipliers, thread)
        for b in range(above.rows):
            for k in range(above.columns):
                row_at(above, b)[k] = self.seeds[row * above.rows + b, output * above.columns + k]
        for i in range(last - 1, -1, -1):
            W = transposed(self.network.layers[i + 1].transposed_weights)
            below = self.own_rows(self.buffers[i].multipliers, thread)
            self.kernels.backward(
                &above, &W, &below, TIMES_SLOPES,
                self.own_rows(self.buffers[i].secants, thread).data, NULL,
            )
            above = below

    cdef void add_features(self, Py_ssize_t row, Py_ssize_t output, int thread) noexcept nogil:
        """Add each feature's contribution to its column.

        A common feature uses x_j - b_j, which is exactly zero where they are equal. For a rare one,
        x_j meets the sum of the multipliers, and b_j counts only where it is stored.
        """
        cdef Py_ssize_t b, i, n_common = self.common.shape[0]
        cdef Matrix multipliers = self.own_rows(self.buffers[0].multipliers, thread)
        cdef Matrix differences = self.own_rows(self.differences, thread)
        cdef Matrix products = rows_of(self.products, thread * n_common, n_common)
        cdef double *total = row_at(self.totals, thread)
        cdef double *out = &self.out[row, output]
        if n_common:
            self.kernels.gradient(&differences, &multipliers, &products, OVERWRITE)
        for i in range(n_common):
            self.add_feature(self.common[i], 1, row_at(products, i), out)
        self.kernels.bias_gradient(&multipliers, total, OVERWRITE)
        self.add_rare_features(row, 1, total, out)
        for b in range(self.n_background):
            self.add_rare_features(self.n_rows + b, -1, row_at(multipliers, b), out)

    cdef inline void add_rare_features(
        self, Py_ssize_t row, double sign, double *multipliers, double *out
    ) noexcept nogil:
        cdef Py_ssize_t i, entry
        for i in range(self.rare_indptr[row], self.rare_indptr[row + 1]):
            entry = self.rare_entries[i]
            self.add_feature(self.indices[entry], sign * self.entries[entry], multipliers, out)

    cdef inline void add_feature(
        self, Py_ssize_t j, double value, double *multipliers, double *out
    ) noexcept nogil:
        cdef Matrix *W = &self.network.layers[0].weights
        out[self.columns[j] * self.n_outputs] += value * self.kernels.dot(
            row_at(W[0], j), multipliers, W.columns
        )


cdef void contributions_task(void *job, int thread) noexcept nogil:
    cdef Py_ssize_t row, n_rows = (<Rescale>job).n_rows, n_threads = (<Rescale>job).n_threads
    for row in range(thread * n_rows // n_threads, (thread + 1) * n_rows // n_threads):
        (<Rescale>job).add_row(row, thread)
