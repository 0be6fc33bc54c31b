"""Second derivatives: products with the Hessian, the Jacobian, and the Gauss-Newton matrix.

Equation numbers are those of PRML, and the memoryviews are those that _core.pyx describes.
"""

import numpy as np

cimport cython
cimport numpy as cnp

from fastnn._core cimport (
    backward, differentiate, forward, load_inputs, load_targets, measure, update, weigh_inputs,
)
from fastnn._native.arena cimport Arena, allocate, take_matrix
from fastnn._native.crew cimport Job, run, stay_alert
from fastnn._native.dispatch cimport kernels_for
from fastnn._native.kernels cimport (
    ACCUMULATE, OPEN, PLUS, SQUARED_ERROR, Matrix, Selection, Step, Targets,
)
from fastnn._native.rows cimport Rows, aligned, copy, real_source, select
from fastnn._native.schedule cimport GRADIENT, UPDATE, Assignment, Learner, go_through_batch
from fastnn._native.shape cimport Parameter, Shape
from fastnn._native.views cimport (
    CACHE_LINE, Span, ceil_div, columns_of, matrix, part, real, rows_of,
)
from fastnn._native.weighting cimport targets_of
from fastnn._native.workspace cimport WEIGHTS, Layer, Needs, Net, Workspace, new_workspace, pack

cnp.import_array()


# Exact Hessian-vector products, by Pearlmutter's R-operator (PRML 5.4.6)
#
# R{x} is the rate at which x changes as the weights move along a `direction` v. `rates` holds R{x}
# wherever `blocks` holds x, and R{gradient} = H v.

cdef inline void forward_along(
    Net *net, const real[::1] weights, const real[::1] direction, real[:, ::1] blocks,
    real[:, ::1] rates, Span span,
) noexcept nogil:
    """R{a} = z V + R{z} W and R{z} = h'(a) R{a} (5.101 to 5.103)."""
    cdef Matrix units, unit_rates, input_rates, W
    cdef Layer *layer
    cdef int i
    for i in range(net.depth):
        layer = &net.layers[i]
        units, unit_rates = part(blocks, layer.units, span), part(rates, layer.units, span)
        weigh_inputs(net, i, weights, blocks, span, &units, False)
        weigh_inputs(net, i, direction, blocks, span, &unit_rates, False)
        if i > 0:
            input_rates, W = part(rates, layer.inputs, span), matrix(weights, layer.weights)
            net.k.forward(&input_rates, &W, NULL, &unit_rates, False)
        if i < net.depth - 1:
            net.k.activate_along(
                layer.activation, &units, part(blocks, layer.gate, span).data, unit_rates.data,
                part(rates, layer.gate, span).data,
            )


cdef inline void measure_along(
    Net *net, real[:, ::1] blocks, real[:, ::1] rates, Span span
) noexcept nogil:
    """The rates of the output errors, from those of the logits (5.106)."""
    cdef Matrix logits = part(blocks, net.logits, span), logit_rates = part(rates, net.logits, span)
    cdef Matrix error_rates = part(rates, net.layers[net.depth - 1].errors, span)
    cdef Targets targets = targets_of(net, blocks, span)
    net.k.measure_along(&net.loss, &logits, &targets, &logit_rates, &error_rates)


cdef inline void backward_along(
    Net *net, const real[::1] weights, const real[::1] direction, real[:, ::1] blocks,
    real[:, ::1] rates, Span span, char *panel,
) noexcept nogil:
    """R{errors} = R{h'(a)} (errors W') + h'(a) (R{errors} W' + errors V') (5.107)."""
    cdef Matrix W, V, above, rates_above, errors, error_rates
    cdef Layer *layer
    cdef Layer *upper
    cdef int i
    for i in range(net.depth - 2, -1, -1):
        layer, upper = &net.layers[i], &net.layers[i + 1]
        W, V = matrix(weights, upper.weights), matrix(direction, upper.weights)
        above, rates_above = part(blocks, upper.errors, span), part(rates, upper.errors, span)
        errors, error_rates = part(blocks, layer.errors, span), part(rates, layer.errors, span)
        net.k.backward(&above, &W, &errors, OPEN, NULL, panel)
        net.k.backward(&rates_above, &W, &error_rates, OPEN, NULL, panel)
        net.k.backward(&above, &V, &error_rates, PLUS, error_rates.data, panel)
        net.k.gate_along(
            &errors, part(blocks, layer.gate, span).data, error_rates.data,
            part(rates, layer.gate, span).data,
        )


cdef inline void backpropagate_along(
    Net *net, Step *step, const real[::1] weights, const real[::1] direction,
    real[:, ::1] vectors, real[:, ::1] blocks, real[:, ::1] rates, Assignment *assignment,
) noexcept nogil:
    """A stage of a product: the errors of some rows and their rates, or a piece of H v."""
    if assignment.stage == GRADIENT:  # R{gradient} = z' R{errors} + R{z}' errors (5.110, 5.111)
        differentiate(net, blocks, rates, vectors, assignment)
        if assignment.piece.layer > 0 and not assignment.piece.is_bias:
            assignment.writing = ACCUMULATE
            differentiate(net, rates, blocks, vectors, assignment)
    elif assignment.stage == UPDATE:
        update(net, step, vectors, assignment.piece)
    else:
        load_inputs(net, blocks, assignment.span)
        forward_along(net, weights, direction, blocks, rates, assignment.span)
        load_targets(net, blocks, assignment.span)
        measure(net, blocks, assignment.span)
        measure_along(net, blocks, rates, assignment.span)
        backward_along(net, weights, direction, blocks, rates, assignment.span, assignment.panel)


@cython.final
@cython.auto_pickle(False)
cdef class Hessian(Learner):
    """Products with the Hessian of one batch's loss, the penalty left out."""

    cdef Workspace tangent  # laid out like the workspace, for the direction and the rates

    def __cinit__(self, Shape shape not None, cnp.dtype dtype not None, data, int n_threads):
        self.keeps_slopes = self.always_transposes = True
        self.prepare_batch(shape, dtype, data, n_threads)
        self.step.penalty = 0
        cdef Needs needs = self.workspace.needs
        needs.vectors = 1
        self.tangent = new_workspace(shape, self.workspace.net.k, needs)

    def multiply(
        self, const real[::1] weights not None, const real[::1] v not None, real[::1] out not None
    ):
        """Write the product of the Hessian at `weights` with `v`."""
        self.check_idle()
        pack(self.workspace, weights, WEIGHTS)
        pack(self.tangent, v, WEIGHTS)
        go_through_batch(self, out)

    cdef void perform(self, Assignment *assignment) noexcept nogil:
        if self.workspace.is_float32:
            backpropagate_along(
                &self.workspace.net, &self.step, self.workspace.weights32, self.tangent.weights32,
                self.workspace.vectors32, self.workspace.blocks32, self.tangent.blocks32,
                assignment,
            )
        else:
            backpropagate_along(
                &self.workspace.net, &self.step, self.workspace.weights64, self.tangent.weights64,
                self.workspace.vectors64, self.workspace.blocks64, self.tangent.blocks64,
                assignment,
            )


# The derivatives of each row's logits by the weights (PRML 5.3.4), and the Gauss-Newton matrix
# made of them (5.4.2). Both are in float64, and only one block of the Jacobian exists at a time.

cdef enum:
    JACOBIAN_ROWS = 128
    STRIP_ROWS = 24  # of the Gauss-Newton matrix; whole tiles and whole vectors


cdef void backpropagate_root(
    Net *net, const double[::1] weights, double[:, ::1] blocks, Span span, Py_ssize_t output,
    char *panel,
) noexcept nogil:
    """Backpropagate one column of the root of the loss's curvature instead of the errors."""
    cdef Matrix logits = part(blocks, net.logits, span)
    cdef Matrix errors = part(blocks, net.layers[net.depth - 1].errors, span)
    cdef Targets targets = targets_of(net, blocks, span)
    net.k.curvature_root(&net.loss, &logits, &targets, output, &errors)
    backward(net, weights, blocks, span, panel)


cdef void write_jacobian(
    Net *net, Parameter *parameters, double[:, ::1] blocks, Span span, Matrix out
) noexcept nogil:
    """Each row's own gradient. It goes from left to right, since the kernel writes too far."""
    cdef double one = 1  # a bias is a weight on a constant input
    cdef Matrix inputs, errors, rest
    cdef Layer *layer
    cdef int i
    for i in range(2 * net.depth):
        layer = &net.layers[parameters[i].layer]
        inputs, errors = part(blocks, layer.inputs, span), part(blocks, layer.errors, span)
        if parameters[i].is_bias:
            inputs = Matrix(<char *>&one, span.count, 1, 0, 0)
        rest = columns_of(out, parameters[i].place.start, inputs.columns * errors.columns)
        net.k.outer_products(&inputs, &errors, &rest)


cdef Workspace jacobian_workspace(Shape shape, Py_ssize_t rows, int n_threads, bint sparse):
    cdef Needs needs = Needs(
        block_rows=rows, blocks=n_threads, vectors=1, learners=n_threads, slopes=False,
        sparse=sparse,
    )
    return new_workspace(shape, kernels_for(np.dtype(np.float64)), needs)


cdef object new_matrix(Matrix *view, Py_ssize_t rows, Py_ssize_t columns):
    """A float64 matrix of zeros, with room for a vector beyond the end of each row."""
    cdef Arena arena = Arena(NULL, 0)
    take_matrix(&arena, rows, columns + CACHE_LINE // sizeof(double), sizeof(double))
    cdef cnp.ndarray memory = allocate(&arena)
    view[0] = take_matrix(&arena, rows, columns + CACHE_LINE // sizeof(double), sizeof(double))
    view.columns = columns
    return np.ndarray(
        (rows, columns), np.float64, memory, view.data - memory.data,
        (view.row_step, view.column_step),
    )


def jacobian(
    Shape shape not None, const real[::1] weights not None, Rows inputs not None,
    const Py_ssize_t[::1] order, output, bint by_first_sums=False,
):
    """One logit's derivatives for the few rows in `order`: by the weights, or by the first sums."""
    order = aligned(order)
    cdef Selection rows = select(order, inputs.n_rows)
    cdef Span span = Span(rows, rows.end, 0, 0)
    cdef Py_ssize_t column = range(shape.n_outputs)[output]
    cdef Workspace work = jacobian_workspace(shape, rows.end, 1, inputs.is_sparse and by_first_sums)
    cdef Net *net = &work.net
    cdef Matrix out
    work.read_inputs(inputs)
    pack(work, weights, WEIGHTS)
    net.loss.kind = SQUARED_ERROR  # whose curvature is 1
    result = new_matrix(&out, rows.end, shape.sizes[1] if by_first_sums else shape.n_weights)
    with nogil:
        load_inputs(net, work.blocks64, span)
        forward(net, work.weights64, work.blocks64, span)
        backpropagate_root(net, work.weights64, work.blocks64, span, column, work.panels.data)
        if by_first_sums:
            copy(net.k, real_source(net.k, part(work.blocks64, net.layers[0].errors, span)), out)
        else:
            write_jacobian(net, shape.parameters, work.blocks64, span, out)
    return result


@cython.final
@cython.auto_pickle(False)
cdef class GaussNewton(Job):
    """The sum of J'J over rounds of rows and over outputs."""

    cdef Workspace work
    cdef Matrix jacobians, products  # the former has a block of rows for each thread
    cdef Span round
    cdef Py_ssize_t output
    cdef bint propagated  # whether the round's units are already there

    cdef int add_up(self, Selection rows, Py_ssize_t first, Py_ssize_t end) except -1 nogil:
        cdef Py_ssize_t output, size = self.products.rows
        while rows.first < rows.end:
            self.round = Span(rows, min(JACOBIAN_ROWS, rows.end - rows.first), 0, 0)
            for output in range(first, end):
                self.output, self.propagated = output, output > first
                run(&self.crew, products_task, <void *>self)
                stay_alert(&self.crew, <double>size * size * self.round.count)
            rows.first += JACOBIAN_ROWS
        return 0

    cdef void add_products(self, int share) noexcept nogil:
        """Add J'J to the upper triangle. Its strips shrink, so they are dealt back and forth.

        Every thread finds all of J for itself, which takes less time than passing it round.
        """
        cdef Net *net = &self.work.net
        cdef Span span = Span(self.round.rows, self.round.count, share, 0)
        cdef Matrix left, right, out, J = rows_of(self.jacobians, share * JACOBIAN_ROWS, span.count)
        cdef Py_ssize_t strip, turn, first, size = J.columns
        if not self.propagated:
            load_inputs(net, self.work.blocks64, span)
            forward(net, self.work.weights64, self.work.blocks64, span)
            load_targets(net, self.work.blocks64, span)
        backpropagate_root(
            net, self.work.weights64, self.work.blocks64, span, self.output,
            rows_of(self.work.panels, share, 1).data,
        )
        write_jacobian(net, self.work.shape.parameters, self.work.blocks64, span, J)
        for strip in range(ceil_div(size, STRIP_ROWS)):
            turn, first = strip % (2 * self.crew.size), strip * STRIP_ROWS
            if share == min(turn, 2 * self.crew.size - 1 - turn):
                left = columns_of(J, first, min(STRIP_ROWS, size - first))
                right = columns_of(J, first, size - first)
                out = columns_of(rows_of(self.products, first, left.columns), first, size - first)
                net.k.gradient(&left, &right, &out, ACCUMULATE)


cdef void products_task(void *job, int share) noexcept nogil:
    (<GaussNewton>job).add_products(share)


cdef void mirror_upper_triangle(double[:, :] square) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(square.shape[0]):
        for j in range(i):
            square[i, j] = square[j, i]


def gauss_newton(
    Shape shape not None, const real[::1] weights not None, data, int n_threads, output=None
):
    """The sum over rows of weight * J' (curvature of the loss) J, or one output's part of it."""
    cdef const Py_ssize_t[::1] order = data.order
    order = aligned(order)
    cdef Selection rows = select(order, (<Rows?>data.inputs).n_rows)
    cdef Py_ssize_t first = 0, end = shape.n_outputs
    if output is not None:
        first = range(shape.n_outputs)[output]
        end = first + 1
    cdef GaussNewton job = GaussNewton()
    job.crew.size = max(1, min(n_threads, shape.n_weights // (2 * STRIP_ROWS)))
    job.work = jacobian_workspace(shape, JACOBIAN_ROWS, job.crew.size, False)
    job.work.read_examples(data)
    pack(job.work, weights, WEIGHTS)
    _jacobians = new_matrix(&job.jacobians, job.crew.size * JACOBIAN_ROWS, shape.n_weights)
    products = new_matrix(&job.products, shape.n_weights, shape.n_weights)
    cdef double[:, :] square = products
    job.assemble()
    job.begin()
    try:
        with nogil:
            job.add_up(rows, first, end)
            mirror_upper_triangle(square)
    finally:
        job.end()
        job.dismiss()
    return products
