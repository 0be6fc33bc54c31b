"""Second derivatives: products with the Hessian, the Jacobian, and the Gauss-Newton matrix.

Equation numbers are those of PRML, and the memoryviews are those that _core.pyx describes.
"""

import numpy as np

cimport cython
cimport numpy as cnp

from fastnn._core cimport (
    affine, backward, forward, load_inputs, load_targets, loss_and_output_errors, update,
    weight_gradient,
)
from fastnn._native.arena cimport Arena, allocate, take_matrix
from fastnn._native.batch_scheduler cimport (
    ERRORS, GRADIENT, UPDATE, BatchScheduler, WorkItem, evaluate_full_batch,
)
from fastnn._native.dispatch cimport kernels_for
from fastnn._native.kernels cimport (
    ACCUMULATE, ADD_TO_OUT, NO_EPILOGUE, SQUARED_ERROR, Matrix, Selection, Step, Targets,
)
from fastnn._native.layers cimport LayerOptions
from fastnn._native.net cimport WEIGHTS, Layer, Net, targets_of
from fastnn._native.rows cimport Rows, aligned, copy, real_source, select
from fastnn._native.shape cimport Parameter, Shape
from fastnn._native.thread_pool cimport Job, begin_step, check_signals, parallel_for
from fastnn._native.views cimport (
    CACHE_LINE, RowRange, ceil_div, columns_of, matrix, real, rows_of, view,
)
from fastnn._native.workspace cimport Workspace, WorkspaceSpec, new_workspace, pack

cnp.import_array()


# Exact Hessian-vector products, by Pearlmutter's R-operator (PRML 5.4.6)
#
# The tangent R{x} is the rate at which x changes as the weights move along a `direction` v, whose
# matrices are V. Computing it is a Jacobian-vector product (JVP). `tangents` holds R{x} wherever
# `buffers` holds x, and R{gradient} = H v.

cdef inline void forward_jvp(
    Net *net, const real[::1] weights, const real[::1] direction, real[:, ::1] buffers,
    real[:, ::1] tangents, RowRange rows,
) noexcept nogil:
    """R{a} = z V + R{z} W and R{z} = h'(a) R{a} (5.101 to 5.103)."""
    cdef Matrix units, R_units, R_inputs, W
    cdef Layer *layer
    cdef int i
    for i in range(net.depth):
        layer = &net.layers[i]
        units, R_units = view(buffers, layer.units, rows), view(tangents, layer.units, rows)
        affine(net, i, weights, buffers, rows, &units, False)
        affine(net, i, direction, buffers, rows, &R_units, False)
        if i > 0:
            R_inputs, W = view(tangents, layer.inputs, rows), matrix(weights, layer.weights)
            net.kernels.forward(&R_inputs, &W, NULL, &R_units, False)
        if i < net.depth - 1:
            net.kernels.activate_jvp(
                layer.activation, &units, view(buffers, layer.slopes, rows).data, R_units.data,
                view(tangents, layer.slopes, rows).data,
            )


cdef inline void errors_jvp(
    Net *net, real[:, ::1] buffers, real[:, ::1] tangents, RowRange rows
) noexcept nogil:
    """Compute the tangents of the output errors from those of the logits (5.106)."""
    cdef Matrix logits = view(buffers, net.logits, rows)
    cdef Matrix R_logits = view(tangents, net.logits, rows)
    cdef Matrix R_errors = view(tangents, net.layers[net.depth - 1].errors, rows)
    cdef Targets targets = targets_of(net, buffers, rows)
    net.kernels.errors_jvp(&net.loss, &logits, &targets, &R_logits, &R_errors)


cdef inline void backward_jvp(
    Net *net, const real[::1] weights, const real[::1] direction, real[:, ::1] buffers,
    real[:, ::1] tangents, RowRange rows, char *panel,
) noexcept nogil:
    """R{errors} = R{h'(a)} (errors W') + h'(a) (R{errors} W' + errors V') (5.107)."""
    cdef Matrix W, V, above, R_above, errors, R_errors
    cdef Layer *layer
    cdef Layer *upper
    cdef int i
    for i in range(net.depth - 2, -1, -1):
        layer, upper = &net.layers[i], &net.layers[i + 1]
        W, V = matrix(weights, upper.weights), matrix(direction, upper.weights)
        above, R_above = view(buffers, upper.errors, rows), view(tangents, upper.errors, rows)
        errors, R_errors = view(buffers, layer.errors, rows), view(tangents, layer.errors, rows)
        net.kernels.backward(&above, &W, &errors, NO_EPILOGUE, NULL, panel)
        net.kernels.backward(&R_above, &W, &R_errors, NO_EPILOGUE, NULL, panel)
        net.kernels.backward(&above, &V, &R_errors, ADD_TO_OUT, NULL, panel)
        net.kernels.slopes_jvp(
            &errors, view(buffers, layer.slopes, rows).data, R_errors.data,
            view(tangents, layer.slopes, rows).data,
        )


cdef inline void backpropagate_jvp(
    Net *net, Step *step, const real[::1] weights, const real[::1] direction,
    real[:, ::1] vectors, real[:, ::1] buffers, real[:, ::1] tangents, WorkItem *item,
) noexcept nogil:
    """Do one stage of a Hessian-vector product."""
    if item.stage == ERRORS:
        load_inputs(net, buffers, item.rows)
        forward_jvp(net, weights, direction, buffers, tangents, item.rows)
        load_targets(net, buffers, item.rows)
        loss_and_output_errors(net, buffers, item.rows)
        errors_jvp(net, buffers, tangents, item.rows)
        backward_jvp(net, weights, direction, buffers, tangents, item.rows, item.panel)
    elif item.stage == GRADIENT:  # R{gradient} = z' R{errors} + R{z}' errors (5.110, 5.111)
        weight_gradient(net, buffers, tangents, vectors, item)
        if item.block.layer > 0 and not item.block.is_bias:
            item.write_mode = ACCUMULATE
            weight_gradient(net, tangents, buffers, vectors, item)
    elif item.stage == UPDATE:  # The rule is KEEP_GRADIENT, so this only adds up the chunks.
        update(net, step, vectors, item.block)


@cython.final
@cython.auto_pickle(False)
cdef class Hessian(BatchScheduler):
    """Multiplies vectors by the Hessian of the loss over fixed rows, without the penalty."""

    cdef Workspace tangent  # holds the direction as its weights, and the tangents in its buffers

    def __cinit__(self, Shape shape not None, cnp.dtype dtype not None, data, int n_threads):
        self.stores_slopes = self.always_packs = True
        self.prepare_full_batch(shape, dtype, data, n_threads)
        self.step.penalty = 0
        cdef WorkspaceSpec spec = self.workspace.spec
        spec.n_vectors = 1
        self.tangent = new_workspace(shape, self.workspace.net.kernels, spec)

    def multiply(
        self, const real[::1] weights not None, const real[::1] v not None, real[::1] out not None
    ):
        """Write the product of the Hessian at `weights` with `v`."""
        self.check_idle()
        pack(self.tangent, v, WEIGHTS)
        evaluate_full_batch(self, weights, out)

    cdef void perform(self, WorkItem *item) noexcept nogil:
        if self.workspace.is_float32:
            backpropagate_jvp(
                &self.workspace.net, &self.step, self.workspace.weights32, self.tangent.weights32,
                self.workspace.vectors32, self.workspace.buffers32, self.tangent.buffers32, item,
            )
        else:
            backpropagate_jvp(
                &self.workspace.net, &self.step, self.workspace.weights64, self.tangent.weights64,
                self.workspace.vectors64, self.workspace.buffers64, self.tangent.buffers64, item,
            )


# The derivatives of each row's logits by the weights (PRML 5.3.4), and the Gauss-Newton matrix
# made of them (5.4.2). Both are in float64, and only a few rows of the Jacobian exist at a time.

cdef enum:
    JACOBIAN_ROWS = 128
    STRIP_ROWS = 24  # a strip of the Gauss-Newton matrix is whole register tiles and SIMD vectors


cdef void backpropagate_root(
    Net *net, const double[::1] weights, double[:, ::1] buffers, RowRange rows, Py_ssize_t output,
    char *panel,
) noexcept nogil:
    """Backpropagate one column of L, where L L' is the loss's second derivative by the logits."""
    cdef Matrix logits = view(buffers, net.logits, rows)
    cdef Matrix errors = view(buffers, net.layers[net.depth - 1].errors, rows)
    cdef Targets targets = targets_of(net, buffers, rows)
    net.kernels.curvature_root(&net.loss, &logits, &targets, output, &errors)
    backward(net, weights, buffers, rows, panel)


cdef void write_jacobian(
    Net *net, Parameter *parameters, double[:, ::1] buffers, RowRange rows, Matrix out
) noexcept nogil:
    """Write each row's own gradient, from left to right, because the kernel writes past its end."""
    cdef double one = 1  # A bias is a weight on a constant input.
    cdef Matrix inputs, errors, rest
    cdef Layer *layer
    cdef int i
    for i in range(2 * net.depth):
        layer = &net.layers[parameters[i].layer]
        inputs, errors = view(buffers, layer.inputs, rows), view(buffers, layer.errors, rows)
        if parameters[i].is_bias:
            inputs = Matrix(<char *>&one, rows.count, 1, 0, 0)
        rest = columns_of(out, parameters[i].slot.start, inputs.columns * errors.columns)
        net.kernels.outer_products(&inputs, &errors, &rest)


cdef Workspace jacobian_workspace(Shape shape, Py_ssize_t rows, int n_threads, bint sparse):
    cdef WorkspaceSpec spec = WorkspaceSpec(
        buffer_rows=rows, n_buffers=n_threads, n_vectors=1, n_backward_threads=n_threads,
        stores_slopes=False, layers=LayerOptions(sparse, False, False, 0, 0),
    )
    return new_workspace(shape, kernels_for(np.dtype(np.float64)), spec)


cdef object new_matrix(Matrix *out, Py_ssize_t rows, Py_ssize_t columns):
    """Return a float64 matrix of zeros, with room for a SIMD vector after each row."""
    cdef Arena arena = Arena(NULL, 0)
    take_matrix(&arena, rows, columns + CACHE_LINE // sizeof(double), sizeof(double))
    cdef cnp.ndarray memory = allocate(&arena)
    out[0] = take_matrix(&arena, rows, columns + CACHE_LINE // sizeof(double), sizeof(double))
    out.columns = columns
    return np.ndarray(
        (rows, columns), np.float64, memory, out.data - memory.data,
        (out.row_step, out.column_step),
    )


def jacobian(
    Shape shape not None, const real[::1] weights not None, Rows inputs not None,
    const Py_ssize_t[::1] order, output, bint by_preactivations=False,
):
    """Return one logit's derivatives by the weights, for each of the few rows in `order`.

    With `by_preactivations`, they are by the first layer's pre-activations instead.
    """
    order = aligned(order)
    cdef RowRange rows = RowRange(select(order, inputs.n_rows), len(order), 0, 0)
    cdef Py_ssize_t column = range(shape.n_outputs)[output]
    cdef Workspace work = jacobian_workspace(
        shape, rows.count, 1, inputs.is_sparse and by_preactivations
    )
    cdef Net *net = &work.net
    cdef Matrix out, errors
    work.read_inputs(inputs)
    pack(work, weights, WEIGHTS)
    net.loss.kind = SQUARED_ERROR  # Its second derivative is 1, so L is the identity.
    result = new_matrix(&out, rows.count, shape.sizes[1] if by_preactivations else shape.n_weights)
    with nogil:
        load_inputs(net, work.buffers64, rows)
        forward(net, work.weights64, work.buffers64, rows)
        backpropagate_root(net, work.weights64, work.buffers64, rows, column, work.panels.data)
        if by_preactivations:
            errors = view(work.buffers64, net.layers[0].errors, rows)
            copy(net.kernels, real_source(net.kernels, errors), out)
        else:
            write_jacobian(net, shape.parameters, work.buffers64, rows, out)
    return result


@cython.final
@cython.auto_pickle(False)
cdef class GaussNewton(Job):
    """Adds up J'J over all the rows and outputs."""

    cdef Workspace work
    cdef Matrix jacobians, products  # `jacobians` has JACOBIAN_ROWS rows for each thread
    cdef RowRange task_rows
    cdef Py_ssize_t output
    cdef bint has_units  # whether an earlier output has done the forward pass of these rows

    cdef int add_up(self, Selection rows, Py_ssize_t first, Py_ssize_t end) except -1 nogil:
        cdef Py_ssize_t output, size = self.products.rows
        while rows.first < rows.end:
            self.task_rows = RowRange(rows, min(JACOBIAN_ROWS, rows.end - rows.first), 0, 0)
            for output in range(first, end):
                self.output, self.has_units = output, output > first
                begin_step(self, self.task_rows.count)
                parallel_for(self, products_task)
                check_signals(&self.signals, <double>size * size * self.task_rows.count)
            rows.first += JACOBIAN_ROWS
        return 0

    cdef void add_products(self, int thread) noexcept nogil:
        """Add J'J to this thread's strips of the upper triangle.

        The strips get shorter, so they go to the threads in zigzag order, to balance the work.
        Every thread computes all of J for itself, which is faster than sharing it.
        """
        cdef Net *net = &self.work.net
        cdef RowRange rows = RowRange(self.task_rows.selection, self.task_rows.count, thread, 0)
        cdef Matrix J = rows_of(self.jacobians, thread * JACOBIAN_ROWS, rows.count)
        cdef Matrix left, right, out
        cdef Py_ssize_t strip, turn, first, size = J.columns
        if not self.has_units:
            load_inputs(net, self.work.buffers64, rows)
            forward(net, self.work.weights64, self.work.buffers64, rows)
            load_targets(net, self.work.buffers64, rows)
        backpropagate_root(
            net, self.work.weights64, self.work.buffers64, rows, self.output,
            rows_of(self.work.panels, thread, 1).data,
        )
        write_jacobian(net, self.work.shape.parameters, self.work.buffers64, rows, J)
        for strip in range(ceil_div(size, STRIP_ROWS)):
            turn, first = strip % (2 * self.n_threads), strip * STRIP_ROWS
            if thread == min(turn, 2 * self.n_threads - 1 - turn):
                left = columns_of(J, first, min(STRIP_ROWS, size - first))
                right = columns_of(J, first, size - first)
                out = columns_of(rows_of(self.products, first, left.columns), first, size - first)
                net.kernels.gradient(&left, &right, &out, ACCUMULATE)


cdef void products_task(void *job, int thread) noexcept nogil:
    (<GaussNewton>job).add_products(thread)


cdef void mirror_upper_triangle(double[:, :] square) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(square.shape[0]):
        for j in range(i):
            square[i, j] = square[j, i]


def gauss_newton(
    Shape shape not None, const real[::1] weights not None, data, int n_threads, output=None
):
    """Return the weighted sum over rows of J' L L' J, or only the term of one output."""
    cdef const Py_ssize_t[::1] order = data.order
    order = aligned(order)
    cdef Selection rows = select(order, (<Rows?>data.inputs).n_rows)
    cdef Py_ssize_t first = 0, end = shape.n_outputs
    if output is not None:
        first = range(shape.n_outputs)[output]
        end = first + 1
    cdef GaussNewton job = GaussNewton()
    job.n_threads = max(1, min(n_threads, shape.n_weights // (2 * STRIP_ROWS)))
    job.work = jacobian_workspace(shape, JACOBIAN_ROWS, job.n_threads, False)
    job.work.read_examples(data)
    pack(job.work, weights, WEIGHTS)
    _jacobians = new_matrix(&job.jacobians, job.n_threads * JACOBIAN_ROWS, shape.n_weights)
    products = new_matrix(&job.products, shape.n_weights, shape.n_weights)
    cdef double[:, :] square = products
    job.start_threads()
    job.begin()
    try:
        with nogil:
            job.add_up(rows, first, end)
            mirror_upper_triangle(square)
    finally:
        job.end()
        job.stop_threads()
    return products
