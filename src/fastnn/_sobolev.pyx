"""Sobolev training (Czarnecki et al., 2017): a loss on the outputs' derivatives by the inputs.

With targets G and weights c, a row's loss gains the term (1/2) sum c (J - G)^2 over its Jacobian J.
Let r = c (J - G) for one output y. The term's gradient by the weights is then that of J . r with r
held fixed, which is the rate at which the gradient of y changes as the inputs move along r. That is
the tangent R{gradient} of _curvature.pyx, for a direction in the inputs and not in the weights:

    R{gradient} = z' R{errors} + R{z}' errors,   where the errors are the derivatives of y by a
    R{errors}   = h'(a) (R{errors} above) W' + h''(a) R{a} (errors above) W'

So each output costs one backward and one tangent pass, whatever the number of inputs. The second
line is ordinary backpropagation plus a second-order term. It is linear, so one backward pass
serves all the outputs, and the loss on the values too.

Equation numbers are those of PRML, and the memoryviews are those that _core.pyx describes.
"""

cimport cython
from libc.math cimport exp

from fastnn._core cimport (
    Passes, affine, load_inputs, load_targets, loss_and_output_errors, weight_gradient,
)
from fastnn._native.batch_scheduler cimport ERRORS, GRADIENT, BatchScheduler, WorkItem
from fastnn._native.kernels cimport (
    ACCUMULATE, EXP_OUTPUT, LINEAR_OUTPUT, NO_EPILOGUE, TIMES_SLOPES, Matrix,
)
from fastnn._native.layers cimport LayerOptions
from fastnn._native.net cimport Layer, Net
from fastnn._native.shape cimport Shape
from fastnn._native.views cimport RowRange, flat_void, matrix, real, view
from fastnn._native.workspace cimport Workspace, WorkspaceSpec, new_workspace


# Each of the job's buffers has 1 + n_outputs more in `tangents`, whose slots hold:
#
#                 inputs   units     slopes                      errors
#   shared        unused   scratch   h''(a)                      the sum of the second-order terms
#   each output   R{x}     R{z}      h''(a) (errors above) W'    that output's errors

cdef inline RowRange shared_rows(Net *net, RowRange rows) noexcept nogil:
    rows.buffer *= 1 + net.logits.columns
    return rows


cdef inline RowRange output_rows(Net *net, RowRange rows, Py_ssize_t output) noexcept nogil:
    rows.buffer = shared_rows(net, rows).buffer + 1 + output
    return rows


cdef inline char *at(Matrix m, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return m.data + row * m.row_step + column * m.column_step


cdef inline void fill(Matrix m, real value) noexcept nogil:
    cdef Py_ssize_t n, j
    for n in range(m.rows):
        for j in range(m.columns):
            (<real *>at(m, n, 0))[j] = value


cdef inline void forward_with_curvatures(
    Net *net, Net *tangent, const real[::1] weights, real[:, ::1] buffers, real[:, ::1] tangents,
    RowRange rows,
) noexcept nogil:
    """Do the forward pass, and keep h''(a), which is R{h'(a)} where R{a} = 1."""
    cdef RowRange shared = shared_rows(net, rows)
    cdef Matrix units, ones
    cdef int i
    for i in range(net.depth):
        units = view(buffers, net.layers[i].units, rows)
        affine(net, i, weights, buffers, rows, &units, False)
        if i < net.depth - 1:
            ones = view(tangents, tangent.layers[i].units, shared)
            fill(ones, <real>1)
            fill(view(tangents, tangent.layers[i].errors, shared), <real>0)
            net.kernels.activate_jvp(
                net.layers[i].activation, &units, view(buffers, net.layers[i].slopes, rows).data,
                ones.data, view(tangents, tangent.layers[i].slopes, shared).data,
            )


cdef inline void backward_to_inputs(
    Net *net, Net *tangent, const real[::1] weights, real[:, ::1] buffers, real[:, ::1] tangents,
    WorkItem *item, Py_ssize_t output,
) noexcept nogil:
    """Backpropagate one logit as far as the inputs (5.74), whose slot gets its derivatives."""
    cdef RowRange shared = shared_rows(net, item.rows), own = output_rows(net, item.rows, output)
    cdef Matrix W, errors, slopes, curvatures, curved
    cdef Matrix above = view(tangents, tangent.layers[net.depth - 1].errors, own)
    cdef Py_ssize_t n, j
    cdef real *error
    cdef int i
    for n in range(own.count):  # The other columns are never written, so they stay zero.
        (<real *>at(above, n, output))[0] = 1
    for i in range(net.depth - 2, -1, -1):
        W = matrix(weights, net.layers[i + 1].weights)
        errors = view(tangents, tangent.layers[i].errors, own)
        slopes = view(buffers, net.layers[i].slopes, item.rows)
        curvatures = view(tangents, tangent.layers[i].slopes, shared)
        curved = view(tangents, tangent.layers[i].slopes, own)
        net.kernels.backward(&above, &W, &errors, NO_EPILOGUE, NULL, item.panel)
        for n in range(errors.rows):
            error = <real *>at(errors, n, 0)
            for j in range(errors.columns):
                (<real *>at(curved, n, 0))[j] = (<real *>at(curvatures, n, 0))[j] * error[j]
                error[j] *= (<real *>at(slopes, n, 0))[j]
        above = errors
    # The first layer's weights lack the rows of zeros that a panel would need.
    W = matrix(weights, net.layers[0].weights)
    errors = view(tangents, tangent.layers[0].inputs, own)
    net.kernels.backward(&above, &W, &errors, NO_EPILOGUE, NULL, NULL)


cdef inline void loss_and_direction(
    JacobianLoss loss, Net *net, real[:, ::1] buffers, real[:, ::1] tangents, RowRange rows,
    Py_ssize_t output,
) noexcept nogil:
    """Add one output's term to each row's loss, and replace the logit's derivatives by R{x}.

    An exponential output has J = y da/dx. So R{x} = y r, and the logit's error gains J . r.
    """
    cdef Matrix inputs = view(
        tangents, loss.tangent.net.layers[0].inputs, output_rows(net, rows, output)
    )
    cdef Matrix logits = view(buffers, net.logits, rows)
    cdef Matrix errors = view(buffers, net.layers[net.depth - 1].errors, rows)
    cdef Matrix losses = view(buffers, net.row_losses, rows)
    cdef double J, r, squares, error, slope = 1
    cdef Py_ssize_t n, j, row
    cdef const double *G
    cdef const double *c
    cdef real *x
    for n in range(rows.count):
        row = rows.selection.first + n
        if rows.selection.order:
            row = rows.selection.order[row]
        if net.output == EXP_OUTPUT:
            slope = exp((<real *>at(logits, n, output))[0])
        G = &loss.targets[row, output * inputs.columns]
        c = &loss.target_weights[row, output * inputs.columns]
        x, squares, error = <real *>at(inputs, n, 0), 0, 0
        for j in range(inputs.columns):
            if c[j] == 0:  # Zero times an overflow would be NaN.
                x[j] = 0
                continue
            J = slope * x[j]
            r = c[j] * (J - G[j])
            squares += r * (J - G[j])
            error += r * J
            x[j] = <real>(slope * r)
        (<real *>at(losses, n, 0))[0] += <real>(squares / 2)
        if net.output == EXP_OUTPUT:
            (<real *>at(errors, n, output))[0] += <real>error


cdef inline void forward_tangents(
    Net *net, Net *tangent, const real[::1] weights, const real[::1] zeros, real[:, ::1] buffers,
    real[:, ::1] tangents, RowRange rows, Py_ssize_t output,
) noexcept nogil:
    """R{a} = R{z} W and R{z} = h'(a) R{a} (5.102). Add each layer's second-order term."""
    cdef RowRange shared = shared_rows(net, rows), own = output_rows(net, rows, output)
    cdef Matrix R_inputs, W, R_units, slopes, curved, sums
    cdef Py_ssize_t n, j
    cdef Layer *layer
    cdef real *R
    cdef int i
    for i in range(net.depth - 1):
        layer, slopes = &tangent.layers[i], view(buffers, net.layers[i].slopes, rows)
        R_inputs, R_units = view(tangents, layer.inputs, own), view(tangents, layer.units, own)
        curved, sums = view(tangents, layer.slopes, own), view(tangents, layer.errors, shared)
        W = matrix(weights, layer.weights)
        net.kernels.forward(&R_inputs, &W, &zeros[layer.bias.start], &R_units, False)
        for n in range(R_units.rows):
            R = <real *>at(R_units, n, 0)
            for j in range(R_units.columns):
                (<real *>at(sums, n, 0))[j] += (<real *>at(curved, n, 0))[j] * R[j]
                R[j] *= (<real *>at(slopes, n, 0))[j]


cdef inline void backward_with_curvatures(
    Net *net, Net *tangent, const real[::1] weights, real[:, ::1] buffers, real[:, ::1] tangents,
    WorkItem *item,
) noexcept nogil:
    """errors = h'(a) (errors above) W' + the second-order terms (5.56, 5.107)."""
    cdef Matrix above, W, errors, sums
    cdef Py_ssize_t n, j
    cdef int i
    for i in range(net.depth - 2, -1, -1):
        above = view(buffers, net.layers[i + 1].errors, item.rows)
        W = matrix(weights, net.layers[i + 1].weights)
        errors = view(buffers, net.layers[i].errors, item.rows)
        sums = view(tangents, tangent.layers[i].errors, shared_rows(net, item.rows))
        net.kernels.backward(
            &above, &W, &errors, TIMES_SLOPES, view(buffers, net.layers[i].slopes, item.rows).data,
            item.panel,
        )
        for n in range(errors.rows):
            for j in range(errors.columns):
                (<real *>at(errors, n, 0))[j] += (<real *>at(sums, n, 0))[j]


cdef inline void tie_pairs(
    Net *net, Net *tangent, real[:, ::1] buffers, real[:, ::1] tangents, RowRange rows
) noexcept nogil:
    """Keep a monotonic network's pairs tied, by projecting each term of the gradient."""
    cdef Matrix units = view(buffers, net.layers[0].units, rows)
    cdef Matrix errors = view(buffers, net.layers[0].errors, rows)
    cdef Py_ssize_t output
    net.kernels.tie_pairs(&units, &errors, net.n_tied_pairs)
    for output in range(net.logits.columns):
        units = view(tangents, tangent.layers[0].units, output_rows(net, rows, output))
        errors = view(tangents, tangent.layers[0].errors, output_rows(net, rows, output))
        net.kernels.tie_pairs(&units, &errors, net.n_tied_pairs)


cdef inline flat_void backpropagate(
    JacobianLoss loss, const real[::1] weights, const real[::1] zeros, real[:, ::1] vectors,
    real[:, ::1] buffers, real[:, ::1] tangents, WorkItem *item,
) noexcept nogil:
    """Do one stage of a step, for the loss on the values plus that on the Jacobian."""
    cdef Net *net = &loss.workspace.net
    cdef Net *tangent = &loss.tangent.net
    cdef Py_ssize_t output
    cdef WorkItem term = item[0]
    if item.stage == GRADIENT:  # gradient = z' errors, plus R{z}' errors for each output (5.110)
        weight_gradient(net, buffers, buffers, vectors, item)
        for output in range(0 if item.block.is_bias else net.logits.columns):
            term.rows, term.write_mode = output_rows(net, item.rows, output), ACCUMULATE
            weight_gradient(tangent, tangents, tangents, vectors, &term)
        return
    load_inputs(net, buffers, item.rows)
    forward_with_curvatures(net, tangent, weights, buffers, tangents, item.rows)
    load_targets(net, buffers, item.rows)
    loss_and_output_errors(net, buffers, item.rows)
    for output in range(net.logits.columns):
        backward_to_inputs(net, tangent, weights, buffers, tangents, item, output)
        loss_and_direction(loss, net, buffers, tangents, item.rows, output)
        if item.stage == ERRORS:
            forward_tangents(net, tangent, weights, zeros, buffers, tangents, item.rows, output)
    if item.stage == ERRORS:
        backward_with_curvatures(net, tangent, weights, buffers, tangents, item)
        if net.n_tied_pairs:
            tie_pairs(net, tangent, buffers, tangents, item.rows)


@cython.final
@cython.auto_pickle(False)
cdef class JacobianLoss(Passes):
    """The passes of one job whose loss includes the Jacobian's weighted squared error.

    Both arrays have the shape (n_rows, n_outputs * n_inputs), and are in the network's own units.
    """

    cdef const double[:, ::1] targets, target_weights
    cdef Workspace workspace, tangent  # The tangent's weights are zero, since they do not move.

    def __cinit__(
        self, const double[:, ::1] targets not None, const double[:, ::1] target_weights not None
    ):
        self.targets, self.target_weights = targets, target_weights

    cdef double extra_row_cost(self, Shape shape) noexcept:
        return <double>shape.n_outputs * shape.n_weights

    cdef int attach(self, BatchScheduler job) except -1:
        cdef Workspace work = job.workspace
        cdef Shape shape = work.shape
        cdef Py_ssize_t[2] expected = [job.n_rows, shape.n_outputs * shape.n_inputs]
        cdef int i
        if self.workspace is not None:
            raise ValueError("A JacobianLoss serves only one job.")
        for i in range(2):
            if not self.targets.shape[i] == self.target_weights.shape[i] == expected[i]:
                raise ValueError("The Jacobian needs an entry for each row, output and input.")
        if work.net.output not in (LINEAR_OUTPUT, EXP_OUTPUT):
            raise ValueError("A loss on the Jacobian needs identity or exp outputs.")
        if work.net.dropout or job.lazy or job.bfloat16:
            raise ValueError("A loss on the Jacobian allows no dropout, lazy updates or bfloat16.")
        cdef WorkspaceSpec spec = work.spec
        spec.n_buffers *= 1 + shape.n_outputs
        spec.n_vectors, spec.layers = 1, LayerOptions(False, False, False, 0, 0)
        self.workspace, self.tangent = work, new_workspace(shape, work.net.kernels, spec)
        return 0

    cdef void perform(self, WorkItem *item) noexcept nogil:
        if self.workspace.is_float32:
            backpropagate(
                self, self.workspace.weights32, self.tangent.weights32, self.workspace.vectors32,
                self.workspace.buffers32, self.tangent.buffers32, item,
            )
        else:
            backpropagate(
                self, self.workspace.weights64, self.tangent.weights64, self.workspace.vectors64,
                self.workspace.buffers64, self.tangent.buffers64, item,
            )
