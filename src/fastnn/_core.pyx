"""The algorithms: the perceptron's epoch, the forward and backward passes, and the update.

Equation numbers are those of Bishop, *Pattern Recognition and Machine Learning* (PRML).

A network's loops work on three typed memoryviews of `real`, which is float or double:

* `weights`: every layer's matrix and bias.
* `vectors`: rows laid out like `weights`. They are the weights themselves, the update rule's
  moments, and the gradients.
* `blocks`: each row holds the inputs, units and errors of some examples, at every layer.

A `Layer` says where its matrices lie in those, a `Span` which examples are meant, and `net.k` is
the table of vectorised kernels. Memory and threads belong to the base classes in `_native`, which
call `perform` here. docs/native.md has a glossary.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, isfinite, pow, sqrt

from fastnn._native.crew cimport clock, stay_alert
from fastnn._native.forecast cimport Forecast, Question
from fastnn._native.kernels cimport (
    ACCUMULATE, ADAM, IDENTITY, OVERWRITE, RELU, TIMES_SLOPE, Matrix, Neuron, Row, Selection, Step,
    Targets,
)
from fastnn._native.lesson cimport Lesson, Problem, Verdict, fill_pocket, is_due
from fastnn._native.plan cimport ONLINE_ROWS, Piece, weights_of
from fastnn._native.rounding cimport round_all_weights, round_errors, round_weights
from fastnn._native.rows cimport Rows, aligned, copy, fetch_row, real_source, select
from fastnn._native.schedule cimport (
    GRADIENT, LOSSES, UPDATE, Assignment, Learner, Tally, all_finite, go_through_batch,
)
from fastnn._native.shape cimport Shape, rule_named
from fastnn._native.views cimport (
    Span, ceil_div, columns_of, flat_void, matrix, part, prefetch, real, round_up,
    rows_of,
)
from fastnn._native.weighting cimport (
    blank_weightless, load_row_weights, row_weights, targets_in_turn, targets_of,
)
from fastnn._native.workspace cimport WEIGHTS, Layer, Net, Rounded, pack, unpack

cnp.import_array()


# The perceptron (PRML 4.1.7)

# Below this a unit's scale goes into its weights, or their average would lose its digits.
cdef double SMALLEST_SCALE = 1e-3
# The rows that the pocket may check for each row of training. On no more, it tries all weights.
cdef Py_ssize_t ALLOWANCE = 32


@cython.final
@cython.auto_pickle(False)
cdef class PerceptronTrainer(Lesson):
    """Rosenblatt's rule, for several problems in one pass. `Lesson` has the constructor."""

    def epoch(self, const Py_ssize_t[::1] order not None, list active not None):
        """Train the `active` problems on the rows in `order`. List their losses and mistakes."""
        cdef Py_ssize_t i
        order = aligned(order)
        cdef Selection rows = select(order, self.labels.shape[0])
        self.choose_problems(active)
        self.begin()
        try:
            with nogil:
                self.run_epoch(rows)
        finally:
            self.end()
            for i in range(self.n_active * self.width):
                self.k.settle(self.active_units[i], self.weights.columns)
        return (
            [self.active[i].loss / rows.end for i in range(self.n_active)],
            [self.active[i].mistakes for i in range(self.n_active)],
        )

    cdef int run_epoch(self, Selection rows) except -1 nogil:
        cdef Py_ssize_t end, first = 0, count = 1 if self.pocket else self.round_rows()
        self.fill_pockets(rows, 0, True)
        while first < rows.end:
            end = min(first + count, rows.end)
            self.learn_round(Selection(rows.order, first, end))
            self.fill_pockets(rows, ALLOWANCE, end == rows.end or rows.end <= ALLOWANCE)
            stay_alert(&self.crew, self.row_cost * self.n_active * (end - first))
            first = end
        return 0

    cdef void perform(
        self, Selection rows, Py_ssize_t first, Py_ssize_t end, char *buffer
    ) noexcept nogil:
        """Score each row by w . x + b (4.52), and let each problem learn from it."""
        cdef Py_ssize_t i
        cdef Row x
        while rows.first < rows.end:
            prefetch(&self.labels[rows.order[min(rows.first + 8, rows.end - 1)]])
            self.k.read_row(&self.inputs, &rows, buffer, &x)
            self.k.score_row(&x, &self.active_units[first], (end - first) * self.width)
            for i in range(first, end):
                self.learn(self.active[i], &x, rows.order[rows.first])
            rows.first += 1

    cdef inline void learn(self, Problem *problem, Row *x, Py_ssize_t row) noexcept nogil:
        cdef Verdict verdict = self.judge(problem, self.labels[row])
        cdef Neuron *units = problem.units
        cdef double step
        cdef Py_ssize_t i
        if units.penalized:
            for i in range(self.width):
                problem.loss += self.decay(&units[i])

        problem.rows_seen += 1
        problem.run += 1
        # A tie is a mistake, and a NaN must reach the loss, unless the row weighs nothing.
        if not verdict.margin > 0 and self.importance(verdict, row) != 0:
            problem.loss -= verdict.margin  # the perceptron criterion (4.54)
            step = verdict.sign * self.rate * self.importance(verdict, row)
            if step != 0:
                self.correct(verdict.unit, x, step)
                if verdict.rival:
                    self.correct(verdict.rival, x, -step)
                problem.mistakes += 1
                problem.run, problem.tried = 0, False

        if self.l1:
            for i in range(self.width):
                units[i].due += self.rate * self.l1
                # A sparse row picks the columns, so one that weighs nothing must pick none.
                if self.inputs.indptr == NULL or self.importance(verdict, row) != 0:
                    self.k.truncate_weights(x, &units[i])
        if self.average:
            for i in range(self.width):
                units[i].dwell += units[i].scale
                units[i].kept_bias += units[i].bias

    cdef inline Verdict judge(self, Problem *problem, Py_ssize_t label) noexcept nogil:
        cdef Neuron *units = problem.units
        cdef double sign = 2 * <int>(label == problem.positive) - 1
        if self.width == 1:
            return Verdict(units, NULL, sign, sign * units.score)
        cdef Py_ssize_t i, rival = label == 0
        for i in range(self.width):
            if i != label and units[i].score > units[rival].score:
                rival = i
        return Verdict(&units[label], &units[rival], 1, units[label].score - units[rival].score)

    cdef inline double importance(self, Verdict verdict, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t label = self.labels[row]
        cdef double weight = self.class_weights[label] if verdict.sign > 0 else self.rest_weight
        return weight if self.row_weights is None else weight * self.row_weights[row]

    cdef inline void correct(self, Neuron *unit, Row *x, double step) noexcept nogil:
        """w += step x (4.55), where the bias is the weight of a constant input."""
        self.k.add_row(x, unit, step)
        unit.bias += step * self.bias_input

    cdef inline double decay(self, Neuron *unit) noexcept nogil:
        """Take the L2 penalty's step, and return both penalties as they were before it."""
        cdef double penalty = unit.scale * (
            0.5 * self.l2 * unit.scale * unit.squares + self.l1 * unit.absolutes
        )
        unit.scale *= max(0.0, 1 - self.rate * self.l2)
        if unit.scale < SMALLEST_SCALE:
            self.k.settle(unit, self.weights.columns)
        return penalty

    cdef inline int fill_pockets(
        self, Selection rows, Py_ssize_t credit, bint any_run
    ) except -1 nogil:
        cdef Problem *problem
        cdef Py_ssize_t i
        for i in range(self.n_active if self.pocket else 0):
            problem = self.active[i]
            problem.credit += credit
            if not problem.tried and (any_run or is_due(problem)):
                self.try_for_pocket(problem, &self.active_units[i], rows)
        return 0

    cdef int try_for_pocket(self, Problem *problem, Neuron **units, Selection rows) except -1 nogil:
        """Gallant's ratchet: pocket a problem's weights only if they predict fewer rows wrongly."""
        cdef Verdict verdict
        cdef Row x
        cdef double errors = 0
        cdef Py_ssize_t i
        problem.tried, problem.passed_over = True, 0
        while rows.first < rows.end:
            problem.credit -= 1
            self.rows_checked += 1
            self.k.read_row(&self.inputs, &rows, self.buffers.data, &x)
            self.k.score_row(&x, units, self.width)
            verdict = self.judge(problem, self.labels[rows.order[rows.first]])
            # A tie predicts the negative side, or the earlier class.
            if verdict.margin < 0 or (
                verdict.margin == 0 and verdict.sign > 0 and verdict.rival < verdict.unit
            ):
                errors += self.importance(verdict, rows.order[rows.first])
            if errors >= problem.pocket_errors:
                return 0
            rows.first += 1
            stay_alert(&self.crew, self.row_cost)
        problem.pocket_errors, problem.pocket_run = errors, problem.run
        for i in range(self.width):
            fill_pocket(self.k, units[i], self.weights.columns)
        return 0


# The forward pass (PRML 5.1)

cdef void load_inputs(Net *net, real[:, ::1] blocks, Span span) noexcept nogil:
    cdef Matrix inputs = part(blocks, net.layers[0].inputs, span)
    if net.examples.inputs.indptr == NULL:
        net.k.gather(&net.examples.inputs, &span.rows, &inputs)
    elif not net.sparse:
        net.k.expand(&net.examples.inputs, &span.rows, &inputs)
    load_row_weights(net, blocks, span)
    if not net.sparse:
        blank_weightless(net, blocks, span, inputs)


cdef inline Matrix inputs_of(Net *net, int i, real[:, ::1] blocks, Span span) noexcept nogil:
    """The z of layer `i`. A prediction may read the user's rows where they are."""
    if i == 0 and net.in_place:
        return rows_of(net.examples.inputs.values, span.rows.first, span.count)
    return part(blocks, net.layers[i].inputs, span)


cdef void forward(Net *net, const real[::1] weights, real[:, ::1] blocks, Span span) noexcept nogil:
    """a = z W + b (5.48) and z = h(a) (5.49), layer by layer, as far as the logits."""
    cdef Matrix units
    cdef int i
    for i in range(net.depth):
        units = part(blocks, net.layers[i].units, span)
        weigh_inputs(net, i, weights, blocks, span, &units, rectifies(&net.layers[i]))
        activate(net, i, &units, part(blocks, net.layers[i].gate, span).data, span.rows.first)


cdef void weigh_inputs(
    Net *net, int i, const real[::1] weights, real[:, ::1] blocks, Span span, Matrix *out,
    bint rectify,
) noexcept nogil:
    """out = z W + b, for the inputs z of layer `i`."""
    cdef Layer *layer = &net.layers[i]
    cdef Matrix z = inputs_of(net, i, blocks, span), W = matrix(weights, layer.weights)
    cdef const real *b = &weights[layer.bias.start]
    if i == 0 and net.sparse:
        net.k.sparse_forward(&net.examples.inputs, &span.rows, &W, b, out, rectify)
        blank_weightless(net, blocks, span, out[0])
    elif layer.rounded.products:
        layer.rounded.products.forward(&z, &layer.rounded.weights, b, out, rectify)
    else:
        net.k.forward(&z, &W, b, out, rectify)


cdef inline bint rectifies(Layer *layer) noexcept nogil:
    """Whether ReLU is applied while the sums are still in registers."""
    return layer.activation == RELU and layer.gating != TIMES_SLOPE


cdef inline void activate(
    Net *net, int i, Matrix *units, void *gate, Py_ssize_t position
) noexcept nogil:
    """z = h(a) and dropout, for the rows from `position` in the epoch on."""
    cdef Layer *layer = &net.layers[i]
    cdef void *slopes = gate if layer.gating == TIMES_SLOPE else NULL
    if slopes or layer.activation not in (IDENTITY, RELU):
        net.k.activate(layer.activation, units, slopes)
    if slopes and net.dropout:
        net.k.drop(net.dropout, net.dropout_key + position + (<Py_ssize_t>i << 48), units, slopes)


# The backward pass (PRML 5.3.1)

cdef void load_targets(Net *net, real[:, ::1] blocks, Span span) noexcept nogil:
    cdef Matrix shares, targets = part(blocks, net.targets, span)
    net.k.gather(&net.examples.targets, &span.rows, &targets)
    if net.examples.has_shares:
        shares = part(blocks, net.shares, span)
        net.k.gather(&net.examples.shares, &span.rows, &shares)
    blank_weightless(net, blocks, span, targets)
    blank_weightless(net, blocks, span, part(blocks, net.logits, span))


cdef void measure(Net *net, real[:, ::1] blocks, Span span) noexcept nogil:
    """Each row's loss, and its output errors y - t (5.54), times their weights."""
    cdef Matrix logits = part(blocks, net.logits, span)
    cdef Matrix errors = part(blocks, net.layers[net.depth - 1].errors, span)
    cdef Targets targets = targets_of(net, blocks, span)
    net.k.measure(&net.loss, &logits, &targets, &errors, part(blocks, net.row_losses, span).data)


cdef void backward(
    Net *net, const real[::1] weights, real[:, ::1] blocks, Span span, char *panel
) noexcept nogil:
    """The errors of each hidden layer from those above it: h'(a) (errors W') (5.56)."""
    cdef Matrix above, W, errors, gate
    cdef Rounded *upper
    cdef int i
    for i in range(net.depth - 2, -1, -1):
        above = part(blocks, net.layers[i + 1].errors, span)
        W = matrix(weights, net.layers[i + 1].weights)
        errors = part(blocks, net.layers[i].errors, span)
        gate, gating = part(blocks, net.layers[i].gate, span), net.layers[i].gating
        upper = &net.layers[i + 1].rounded
        if upper.products:
            upper.products.backward(&above, &upper.transposed, &errors, gating, gate.data)
        else:
            net.k.backward(&above, &W, &errors, gating, gate.data, panel)
        if net.layers[i].rounded.products:
            round_errors(&net.layers[i].rounded, errors, span)


cdef void differentiate(
    Net *net, real[:, ::1] with_inputs, real[:, ::1] with_errors, real[:, ::1] vectors,
    Assignment *assignment,
) noexcept nogil:
    """A piece of the gradient: inputs times errors, summed over the rows (5.53, 5.57)."""
    cdef Piece *piece = assignment.piece
    cdef Layer *layer = &net.layers[piece.layer]
    cdef Matrix inputs = part(with_inputs, layer.inputs, assignment.span)
    cdef Matrix errors = part(with_errors, layer.errors, assignment.span)
    cdef Matrix gradient = weights_of(net, piece, vectors, assignment.gradient)
    cdef Py_ssize_t first_input = 0
    if piece.is_bias:
        net.k.bias_gradient(&errors, &vectors[assignment.gradient, piece.start], assignment.writing)
        return
    gradient.data -= piece.reuse
    if piece.layer == net.depth - 1:
        errors = columns_of(errors, piece.first, piece.count)
    else:
        first_input, inputs = piece.first, columns_of(inputs, piece.first, piece.count)
    if piece.layer == 0 and net.sparse:
        net.k.sparse_gradient(
            &net.examples.inputs, &assignment.span.rows,
            row_weights(net, with_inputs, assignment.span), &errors, &gradient, first_input,
            ACCUMULATE if piece.visits else assignment.writing, piece.visits,
        )
    elif layer.rounded.products:
        layer.rounded.products.gradient(
            &inputs, &layer.rounded.errors, &gradient, assignment.writing
        )
    else:
        net.k.gradient(&inputs, &errors, &gradient, assignment.writing)


# The update (PRML 5.2.4)

cdef void update(Net *net, Step *step, real[:, ::1] vectors, Piece *piece) noexcept nogil:
    """w -= rate * gradient (5.41), by way of the rule's moments, for a piece of the weights."""
    cdef Matrix weights
    cdef Step own = step[0]
    cdef Rounded *rounded = &net.layers[piece.layer].rounded
    cdef bint has_copies = rounded.products and not piece.is_bias
    own.gradient -= piece.reuse
    if has_copies:  # which are all that other threads read
        own.writing = OVERWRITE
    if piece.visits:
        weights = weights_of(net, piece, vectors, WEIGHTS)
        piece.squares[0] = net.k.update_visited(step, &weights, piece.visits)
    else:
        piece.squares[0] = net.k.update(
            &own, &vectors[WEIGHTS, piece.start], piece.size, piece.is_bias
        )
        if step.cut and piece.layer == 0 and not piece.is_bias:
            net.k.sparsify(&vectors[WEIGHTS, piece.start], piece.size, step.cut)
    if has_copies:
        round_weights(rounded, weights_of(net, piece, vectors, WEIGHTS), piece.first)


cdef inline flat_void backpropagate(
    Net *net, Step *step, const real[::1] weights, real[:, ::1] vectors, real[:, ::1] blocks,
    Assignment *assignment,
) noexcept nogil:
    """A stage of a step on a batch: the errors of some rows, or a piece's gradient or update."""
    if assignment.stage == GRADIENT:
        differentiate(net, blocks, blocks, vectors, assignment)
    elif assignment.stage == UPDATE:
        update(net, step, vectors, assignment.piece)
    else:
        load_inputs(net, blocks, assignment.span)
        forward(net, weights, blocks, assignment.span)
        load_targets(net, blocks, assignment.span)
        measure(net, blocks, assignment.span)
        if assignment.stage != LOSSES:
            backward(net, weights, blocks, assignment.span, assignment.panel)


cdef inline bint learn_from_row(
    Net *net, Step *step, real[:, ::1] vectors, real[:, ::1] blocks, Selection rows, Tally *total
) noexcept nogil:
    """A whole step of online descent (5.43) on one dense row, with no gradient stored."""
    cdef Py_ssize_t i, turn = <size_t>rows.first % ONLINE_ROWS
    cdef Span span = Span(rows, min(ONLINE_ROWS, rows.end - rows.first), 0, 0)
    cdef Targets targets = targets_in_turn(net, turn)
    cdef Layer *layer = net.layers
    cdef Layer *lower
    if turn == 0:
        load_inputs(net, blocks, span)
        load_targets(net, blocks, span)
    fetch_row(&net.examples.inputs, rows, 2 * ONLINE_ROWS)
    fetch_row(&net.examples.targets, rows, 2 * ONLINE_ROWS)
    total.loss, total.weight = 0, (<real *>targets.row_weights)[0] if targets.row_weights else 1
    if total.weight == 0:
        return False

    layer.online.inputs.data = <char *>&blocks[0, layer.inputs.start + turn * layer.inputs.row_step]
    for i in range(net.depth):
        layer = &net.layers[i]
        net.k.forward_row(
            layer.online.inputs.data, &layer.online.weights, &vectors[WEIGHTS, layer.bias.start],
            &layer.online.units, rectifies(layer),
        )
        activate(net, i, &layer.online.units, &blocks[0, layer.gate.start], rows.first)
    net.k.measure(
        &net.loss, &net.online.logits, &targets, &layer.online.errors,
        &blocks[0, net.row_losses.start],
    )
    total.loss = blocks[0, net.row_losses.start]
    if not isfinite(total.loss):
        return False

    step.scale = 1 / total.weight
    for i in range(net.depth - 1, -1, -1):
        layer = &net.layers[i]
        if i > 0:  # the errors below need this layer's weights before they change
            lower = &net.layers[i - 1]
            net.k.backward_row(
                &layer.online.errors, &layer.online.weights, &lower.online.errors, lower.gating,
                &blocks[0, lower.gate.start],
            )
        total.loss += 0.5 * step.penalty * net.k.learn_row(
            step, &layer.online.weights, &vectors[WEIGHTS, layer.bias.start],
            &layer.online.inputs, &layer.online.errors,
        )
    return True


cdef double run_epoch(
    Trainer trainer, real[:, ::1] vectors, real[:, ::1] blocks, Selection rows, double rate,
    const double[::1] rate_factors, double deadline,
) except? -1 nogil:
    """One pass of online, mini-batch or batch descent (5.41, 5.43). Return its mean loss.

    Stops at once, and returns NaN, if a batch's loss is not finite.
    """
    cdef Step *step = &trainer.step
    cdef double summed_loss = 0
    cdef Py_ssize_t count, counted = 0, batches = 0
    cdef Tally batch
    cdef bint stepped
    while rows.first < rows.end:
        count = min(trainer.batch_size, rows.end - rows.first)
        step.rate = rate if rate_factors is None else rate * rate_factors[batches]
        step.shrink, step.cut = 1 - step.rate * trainer.weight_decay, step.rate * trainer.lasso
        if step.rule == ADAM:  # its moments start at zero, and are too small at first
            step.rate = (
                step.rate * sqrt(1 - pow(step.second_decay, trainer.steps + 1))
                / (1 - pow(step.first_decay, trainer.steps + 1))
            )
        if trainer.online:
            stepped = learn_from_row(&trainer.workspace.net, step, vectors, blocks, rows, &batch)
        else:
            stepped = trainer.learn_from_batch(rows, count, &batch)
        if stepped:
            trainer.steps += 1
            summed_loss += batch.loss * step.scale * count
            counted += count
        rows.first += count
        batches += 1
        if not isfinite(batch.loss):
            summed_loss = NAN
            break
        if deadline and counted and clock() > deadline:
            break
        stay_alert(&trainer.crew, vectors.shape[1] * sizeof(real))
    trainer.rows_done = rows.first
    return summed_loss / counted


# The entry points of networks

@cython.auto_pickle(False)
cdef class Backpropagation(Learner):
    cdef void perform(self, Assignment *assignment) noexcept nogil:
        if self.workspace.is_float32:
            backpropagate(
                &self.workspace.net, &self.step, self.workspace.weights32,
                self.workspace.vectors32, self.workspace.blocks32, assignment,
            )
        else:
            backpropagate(
                &self.workspace.net, &self.step, self.workspace.weights64,
                self.workspace.vectors64, self.workspace.blocks64, assignment,
            )


@cython.final
@cython.auto_pickle(False)
cdef class Trainer(Backpropagation):
    """Stochastic descent. The weights and the rule's moments live here between epochs."""

    cdef Py_ssize_t batch_size
    cdef double weight_decay, lasso
    cdef public long long steps  # the updates so far, which Adam's corrections depend on
    cdef readonly Py_ssize_t rows_done  # how far the last epoch got

    def __cinit__(
        self, Shape shape not None, cnp.dtype dtype not None, data, rule, *,
        Py_ssize_t batch_size, double dropout, int n_threads, bint lazy=False, bint bfloat16=False,
    ):
        if not 0 <= dropout < 1:
            raise ValueError("The share of units to drop must be at least 0 and below 1.")
        self.step.rule, self.step.epsilon = rule_named(rule.name), rule.epsilon
        self.step.first_decay, self.step.second_decay = rule.first_decay, rule.second_decay
        self.batch_size, self.weight_decay, self.lasso = batch_size, rule.weight_decay, rule.lasso
        self.keeps_slopes, self.lazy, self.bfloat16 = dropout > 0, lazy, bfloat16
        self.prepare(shape, dtype, data, batch_size, n_threads)
        self.workspace.net.dropout = dropout

    def epoch(
        self, const Py_ssize_t[::1] order, double rate, const double[::1] rate_factors=None,
        unsigned long long dropout_key=0, double seconds=INFINITY,
    ):
        """Train on the rows in `order`, for at most `seconds`. Return the batches' mean loss."""
        order, rate_factors = aligned(order), aligned(rate_factors)
        cdef Selection rows = select(order, self.n_rows)
        if rate_factors is not None and len(rate_factors) != ceil_div(rows.end, self.batch_size):
            raise ValueError("There must be a factor for the rate of each batch.")
        cdef double loss, deadline = clock() + seconds if isfinite(seconds) else 0
        work = self.workspace
        self.begin()
        try:
            with nogil:
                work.net.dropout_key = dropout_key
                if work.is_float32:
                    loss = run_epoch(
                        self, work.vectors32, work.blocks32, rows, rate, rate_factors, deadline
                    )
                else:
                    loss = run_epoch(
                        self, work.vectors64, work.blocks64, rows, rate, rate_factors, deadline
                    )
        finally:
            self.end()
        return loss

    def load(self, *vectors):
        """Take the weights and, if given, the moments after them."""
        self.check_idle()
        for i in range(min(len(vectors), 1 + self.moments)):
            if self.workspace.is_float32:
                pack[float](self.workspace, vectors[i], i)
            else:
                pack[double](self.workspace, vectors[i], i)
        round_all_weights(self.workspace)

    def store(self, *vectors):
        """Write out the weights and, if given room, the moments after them."""
        self.check_idle()
        for i in range(min(len(vectors), 1 + self.moments)):
            if self.workspace.is_float32:
                unpack[float](self.workspace, i, vectors[i])
            else:
                unpack[double](self.workspace, i, vectors[i])

    def is_finite(self):
        """Whether all the weights are."""
        return all_finite(self)


@cython.final
@cython.auto_pickle(False)
cdef class Differentiator(Backpropagation):
    """The loss of one batch, and its gradient."""

    def __cinit__(self, Shape shape not None, cnp.dtype dtype not None, data, int n_threads):
        self.prepare_batch(shape, dtype, data, n_threads)

    def evaluate(self, const real[::1] weights not None, real[::1] gradient):
        """Return the loss at `weights`. Write the gradient too, unless that is None."""
        self.check_idle()
        pack(self.workspace, weights, WEIGHTS)
        self.losses_only = gradient is None
        return go_through_batch(self, gradient)


cdef inline bint predict(
    Net *net, const real[::1] weights, real[:, ::1] blocks, Span span, Question *question
) noexcept nogil:
    """Write the answers for some rows, and return whether their inputs are finite."""
    cdef Matrix inputs = inputs_of(net, 0, blocks, span)
    cdef Matrix logits = part(blocks, net.logits, span)
    cdef Matrix units = part(blocks, net.layers[net.depth - 1].units, span)
    if not net.in_place:
        load_inputs(net, blocks, span)
        inputs.columns = round_up(inputs.columns, net.k.lanes)
    forward(net, weights, blocks, span)
    if not net.sparse and not net.k.all_finite(&inputs):  # which are in cache by now
        return False
    if question.hidden_layer >= 0:
        units = part(blocks, net.layers[question.hidden_layer].units, span)
    else:
        if units.data != logits.data:  # weights that are read in place give row-major sums
            copy(net.k, real_source(net.k, units), logits)
        net.k.answer(net.output, question.answer, &logits)
        units = columns_of(logits, 0, question.out.columns)
    copy(net.k, real_source(net.k, units), rows_of(question.out, span.rows.first, span.count))
    return True


@cython.final
@cython.auto_pickle(False)
cdef class ForwardPass(Forecast):
    cdef bint perform(self, Span span) noexcept nogil:
        cdef Net *net = &self.workspace.net
        cdef Question *question = &self.question
        if self.workspace.is_float32:
            return predict(net, self.workspace.weights32, self.workspace.blocks32, span, question)
        return predict(net, self.workspace.weights64, self.workspace.blocks64, span, question)


@cython.final
@cython.auto_pickle(False)
cdef class Predictor:
    """The forward pass of a network whose weights may change in place. Threads may share it."""

    cdef object shape, weights
    cdef ForwardPass idle  # None while a call is using it

    def __cinit__(self, shape, weights):
        self.shape, self.weights, self.idle = shape, weights, ForwardPass(shape, weights)

    def answer(
        self, Rows inputs not None, cnp.dtype dtype not None, answer, int n_threads, order=None
    ):
        """Answer for all the rows, or those in `order`. None means that one was not finite.

        `answer` is "logits", "outputs", "both_classes", "decisions", or a hidden layer's number.
        """
        cdef ForwardPass job = None
        with cython.critical_section(self):
            job, self.idle = self.idle, job
        if job is None:
            job = ForwardPass(self.shape, self.weights)
        try:
            return job.answer(inputs, dtype, answer, n_threads, order)
        finally:
            with cython.critical_section(self):  # a swap, so that nothing is freed in here
                job, self.idle = self.idle, job
