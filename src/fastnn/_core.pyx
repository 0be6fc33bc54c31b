"""The algorithms: the perceptron's epoch, the forward and backward passes, and the update.

Equation numbers are those of Bishop, *Pattern Recognition and Machine Learning* (PRML). As there,
a layer has inputs z, pre-activations a = z W + b, and units h(a). Its "errors" are the derivatives
of the loss by a, which PRML calls deltas.

A network's loops work on three typed memoryviews of `real`, which is float or double:

* `weights` holds every layer's matrix and bias.
* `vectors` has rows that are laid out like `weights`. They hold the weights themselves, then the
  update rule's state, then any lower and upper bounds, and then the gradients.
* `buffers` has rows that each hold the inputs, units and errors of some examples, at every layer.

Each `Layer` has the slots that its matrices occupy in those, and a table of operations, `ops`,
which does its products as suits its kind: dense, sparse, lookup or bfloat16. `net.kernels` is the
table of SIMD kernels for this CPU. The base classes in `_native` own the memory and the threads.
They divide the work, and call the method `perform` of the classes here for each part of it.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, isfinite, pow, sqrt

from fastnn._native.batch_scheduler cimport (
    ERRORS, GRADIENT, LOSSES, UPDATE, WHOLE_GRADIENT, BatchScheduler, LossSum, WorkItem,
    evaluate_full_batch, has_finite_weights, take_step,
)
from fastnn._native.kernels cimport (
    ADAM, IDENTITY, RELU, TIMES_SLOPES, Matrix, Row, Selection, Step, Targets, ThresholdUnit,
)
from fastnn._native.net cimport (
    WEIGHTS, Layer, Net, WeightBlock, online_targets_of, targets_of, zero_unweighted_rows,
)
from fastnn._native.partition cimport ONLINE_ROWS, block_of
from fastnn._native.perceptron_workspace cimport (
    Classifier, Margin, PerceptronWorkspace, copy_to_pocket, deserves_check,
)
from fastnn._native.prediction_scheduler cimport OutputSpec, PredictionScheduler
from fastnn._native.rows cimport Rows, aligned, copy, prefetch_row, real_source, select
from fastnn._native.shape cimport Shape, rule_named
from fastnn._native.thread_pool cimport check_signals, clock
from fastnn._native.views cimport (
    RowRange, ceil_div, columns_of, flat_void, matrix, prefetch, real, round_up, rows_of, view,
)
from fastnn._native.workspace cimport pack, unpack

cnp.import_array()


# The perceptron (PRML 4.1.7)

# A smaller scale is folded into the unit's weights, or their running sum would lose precision.
cdef double SMALLEST_SCALE = 1e-3
# This bounds the pocket's cost: its checks may score this many rows for each training row. On a
# data set with no more rows than that, it can therefore check the weights after every update.
cdef Py_ssize_t POCKET_BUDGET = 32


@cython.final
@cython.auto_pickle(False)
cdef class PerceptronTrainer(PerceptronWorkspace):
    """Rosenblatt's rule, for several classifiers in one pass over the rows."""

    def epoch(self, const Py_ssize_t[::1] order not None, list active not None):
        """Train the `active` classifiers on the rows in `order`. List their losses and mistakes."""
        cdef Py_ssize_t i
        order = aligned(order)
        cdef Selection rows = select(order, self.labels.shape[0])
        self.set_active(active)
        self.begin()
        try:
            with nogil:
                self.run_epoch(rows)
        finally:
            self.end()
            for i in range(self.n_active * self.n_units):
                self.kernels.reset_scale(self.active_units[i], self.weights.columns)
        return (
            [self.active[i].loss / rows.end for i in range(self.n_active)],
            [self.active[i].mistakes for i in range(self.n_active)],
        )

    cdef int run_epoch(self, Selection rows) except -1 nogil:
        cdef Py_ssize_t end, first = 0, count = 1 if self.pocket else self.rows_per_task()
        self.update_pockets(rows, 0, True)
        while first < rows.end:
            end = min(first + count, rows.end)
            self.train_on(Selection(rows.order, first, end))
            self.update_pockets(rows, POCKET_BUDGET, end == rows.end or rows.end <= POCKET_BUDGET)
            check_signals(&self.signals, self.row_cost * self.n_active * (end - first))
            first = end
        return 0

    cdef void perform(
        self, Selection rows, Py_ssize_t first, Py_ssize_t end, char *buffer
    ) noexcept nogil:
        """Score each row by w . x + b (4.52), and let each classifier learn from it."""
        cdef Py_ssize_t i
        cdef Row x
        while rows.first < rows.end:
            prefetch(&self.labels[rows.order[min(rows.first + 8, rows.end - 1)]])
            self.kernels.read_row(&self.inputs, &rows, buffer, &x)
            self.kernels.score_row(&x, &self.active_units[first], (end - first) * self.n_units)
            for i in range(first, end):
                self.learn(self.active[i], &x, rows.order[rows.first])
            rows.first += 1

    cdef inline void learn(self, Classifier *classifier, Row *x, Py_ssize_t row) noexcept nogil:
        """Update a classifier with one row that its units have scored."""
        cdef Margin margin = self.margin(classifier, self.labels[row])
        cdef ThresholdUnit *units = classifier.units
        cdef double step
        cdef Py_ssize_t i
        if units.penalized:
            for i in range(self.n_units):
                classifier.loss += self.decay(&units[i])

        classifier.rows_seen += 1
        classifier.run += 1
        # A tie counts as a mistake. So does a NaN, which then shows in the loss.
        if not margin.value > 0 and self.row_weight(margin, row) != 0:
            classifier.loss -= margin.value  # the perceptron criterion (4.54)
            step = margin.sign * self.rate * self.row_weight(margin, row)
            if step != 0:
                self.add_row(margin.unit, x, step)
                if margin.rival:
                    self.add_row(margin.rival, x, -step)
                classifier.mistakes += 1
                classifier.run, classifier.checked = 0, False

        if self.l1:
            for i in range(self.n_units):
                units[i].l1_total += self.rate * self.l1
                # A sparse row truncates only the weights of its own columns. If its weight is
                # zero, those columns must not matter, so it truncates none.
                if self.inputs.indptr == NULL or self.row_weight(margin, row) != 0:
                    self.kernels.truncate_weights(x, &units[i])
        if self.average:
            for i in range(self.n_units):
                units[i].pending_sum += units[i].scale
                units[i].kept_bias += units[i].bias

    cdef inline Margin margin(self, Classifier *classifier, Py_ssize_t label) noexcept nogil:
        """Return by how much the scores favour the right label."""
        cdef ThresholdUnit *units = classifier.units
        cdef double sign = 2 * <int>(label == classifier.positive_class) - 1
        if self.n_units == 1:
            return Margin(units, NULL, sign, sign * units.score)
        cdef Py_ssize_t i, rival = label == 0
        for i in range(self.n_units):
            if i != label and units[i].score > units[rival].score:
                rival = i
        return Margin(&units[label], &units[rival], 1, units[label].score - units[rival].score)

    cdef inline double row_weight(self, Margin margin, Py_ssize_t row) noexcept nogil:
        """Return the product of a row's class weight and sample weight."""
        cdef Py_ssize_t label = self.labels[row]
        cdef double weight = self.class_weights[label] if margin.sign > 0 else self.negative_weight
        return weight if self.row_weights is None else weight * self.row_weights[row]

    cdef inline void add_row(self, ThresholdUnit *unit, Row *x, double step) noexcept nogil:
        """w += step x (4.55), where the bias is the weight of a constant input."""
        self.kernels.add_row(x, unit, step)
        unit.bias += step * self.bias_input

    cdef inline double decay(self, ThresholdUnit *unit) noexcept nogil:
        """Take the L2 penalty's step, and return the sum of both penalties before it."""
        cdef double penalty = unit.scale * (
            0.5 * self.l2 * unit.scale * unit.squares + self.l1 * unit.l1_norm
        )
        unit.scale *= max(0.0, 1 - self.rate * self.l2)
        if unit.scale < SMALLEST_SCALE:
            self.kernels.reset_scale(unit, self.weights.columns)
        return penalty

    cdef inline int update_pockets(
        self, Selection rows, Py_ssize_t more_budget, bint after_any_run
    ) except -1 nogil:
        """Check new weights against the pocket, if they have had a long run without a mistake."""
        cdef Classifier *classifier
        cdef Py_ssize_t i
        for i in range(self.n_active if self.pocket else 0):
            classifier = self.active[i]
            classifier.budget += more_budget
            if not classifier.checked and (after_any_run or deserves_check(classifier)):
                self.check_against_pocket(classifier, &self.active_units[i], rows)
        return 0

    cdef int check_against_pocket(
        self, Classifier *classifier, ThresholdUnit **units, Selection rows
    ) except -1 nogil:
        """Gallant's ratchet: replace the pocket only by weights that misclassify fewer rows."""
        cdef Margin margin
        cdef Row x
        cdef double errors = 0
        cdef Py_ssize_t i
        classifier.checked, classifier.longest_unchecked_run = True, 0
        while rows.first < rows.end:
            classifier.budget -= 1
            self.rows_checked += 1
            self.kernels.read_row(&self.inputs, &rows, self.buffers.data, &x)
            self.kernels.score_row(&x, units, self.n_units)
            margin = self.margin(classifier, self.labels[rows.order[rows.first]])
            # A tie predicts the negative class, or the earlier of two classes.
            if margin.value < 0 or (
                margin.value == 0 and margin.sign > 0 and margin.rival < margin.unit
            ):
                errors += self.row_weight(margin, rows.order[rows.first])
            if errors >= classifier.pocket_errors:
                return 0
            rows.first += 1
            check_signals(&self.signals, self.row_cost)
        classifier.pocket_errors, classifier.pocket_run = errors, classifier.run
        for i in range(self.n_units):
            copy_to_pocket(self.kernels, units[i], self.weights.columns)
        return 0


# The forward pass (PRML 5.1)

cdef void load_inputs(Net *net, real[:, ::1] buffers, RowRange rows) noexcept nogil:
    """Copy the inputs and sample weights of some examples into their buffer."""
    cdef Matrix row_weights, z = view(buffers, net.layers[0].inputs, rows)
    if net.examples.has_row_weights:
        row_weights = view(buffers, net.row_weights, rows)
        net.kernels.gather(&net.examples.row_weights, &rows.selection, &row_weights)
    if not net.reads_in_place:
        net.layers[0].ops.load_inputs(net, &rows, &z)


cdef void forward(
    Net *net, const real[::1] weights, real[:, ::1] buffers, RowRange rows
) noexcept nogil:
    """a = z W + b (5.48) and z = h(a) (5.49), layer by layer, as far as the logits."""
    cdef Matrix units
    cdef Layer *layer
    cdef int i
    for i in range(net.depth):
        layer = &net.layers[i]
        units = view(buffers, layer.units, rows)
        affine(net, i, weights, buffers, rows, &units, fuses_relu(layer))
        activate(net, i, &units, view(buffers, layer.slopes, rows).data, rows.selection.first)


cdef void affine(
    Net *net, int i, const real[::1] weights, real[:, ::1] buffers, RowRange rows, Matrix *out,
    bint relu,
) noexcept nogil:
    """out = z W + b for layer `i`, followed by ReLU if `relu` is set."""
    cdef Layer *layer = &net.layers[i]
    cdef Matrix z = inputs_of(net, i, buffers, rows), W = matrix(weights, layer.weights)
    layer.ops.forward(net, layer, &rows, &z, &W, &weights[layer.bias.start], out, relu)


cdef inline Matrix inputs_of(Net *net, int i, real[:, ::1] buffers, RowRange rows) noexcept nogil:
    """Return the z of layer `i`. For rows that are not shuffled, it may be the user's own array."""
    if i == 0 and net.reads_in_place:
        return rows_of(net.examples.inputs.values, rows.selection.first, rows.count)
    return view(buffers, net.layers[i].inputs, rows)


cdef inline bint fuses_relu(Layer *layer) noexcept nogil:
    """Whether the product applies ReLU itself, which it can unless the slopes must be stored."""
    return layer.activation == RELU and layer.epilogue != TIMES_SLOPES


cdef inline void activate(
    Net *net, int i, Matrix *units, void *slopes, Py_ssize_t position
) noexcept nogil:
    """z = h(a), and then dropout, whose mask depends on the rows' `position` in the epoch."""
    cdef Layer *layer = &net.layers[i]
    cdef unsigned long long key = net.dropout_key + position + (<Py_ssize_t>i << 48)
    if layer.epilogue == TIMES_SLOPES:
        net.kernels.activate(layer.activation, units, slopes)
        if net.dropout:
            net.kernels.dropout(net.dropout, key, units, slopes)
    elif layer.activation not in (IDENTITY, RELU):
        net.kernels.activate(layer.activation, units, NULL)


# The backward pass (PRML 5.3.1)

cdef void load_targets(Net *net, real[:, ::1] buffers, RowRange rows) noexcept nogil:
    """Copy the targets of some examples into their buffer, after the forward pass."""
    cdef Matrix target_weights, targets = view(buffers, net.targets, rows)
    net.kernels.gather(&net.examples.targets, &rows.selection, &targets)
    if net.examples.has_target_weights:
        target_weights = view(buffers, net.target_weights, rows)
        net.kernels.gather(&net.examples.target_weights, &rows.selection, &target_weights)
    zero_unweighted_rows(net, &rows, targets)
    zero_unweighted_rows(net, &rows, view(buffers, net.logits, rows))


cdef void loss_and_output_errors(Net *net, real[:, ::1] buffers, RowRange rows) noexcept nogil:
    """Compute each row's loss and its output errors y - t (5.54), times the sample weight."""
    cdef Matrix logits = view(buffers, net.logits, rows)
    cdef Matrix errors = view(buffers, net.layers[net.depth - 1].errors, rows)
    cdef Targets targets = targets_of(net, buffers, rows)
    cdef void *losses = view(buffers, net.row_losses, rows).data
    net.kernels.loss_and_errors(&net.loss, &logits, &targets, &errors, losses)


cdef void backward(
    Net *net, const real[::1] weights, real[:, ::1] buffers, RowRange rows, char *panel
) noexcept nogil:
    """errors = h'(a) (errors above) W' (5.56), for each hidden layer from the top down."""
    cdef Matrix errors_above, W, errors, units
    cdef Layer *layer
    cdef Layer *above
    cdef int i
    for i in range(net.depth - 2, -1, -1):
        layer, above = &net.layers[i], &net.layers[i + 1]
        errors_above, W = view(buffers, above.errors, rows), matrix(weights, above.weights)
        errors = view(buffers, layer.errors, rows)
        above.ops.input_gradient(
            net, above, &errors_above, &W, &errors, layer.epilogue,
            view(buffers, layer.slopes, rows).data, panel,
        )
        if i == 0 and net.n_tied_pairs:
            units = view(buffers, layer.units, rows)
            net.kernels.tie_pairs(&units, &errors, net.n_tied_pairs)
        layer.ops.after_errors(layer, &rows, &errors)


cdef void weight_gradient(
    Net *net, real[:, ::1] input_buffers, real[:, ::1] error_buffers, real[:, ::1] vectors,
    WorkItem *item,
) noexcept nogil:
    """gradient = z' errors (5.53, 5.57), for one block of weights.

    The inputs and the errors are in the same buffers, except in a Hessian-vector product.
    """
    cdef WeightBlock *block = item.block
    cdef Layer *layer = &net.layers[block.layer]
    cdef Matrix z = inputs_of(net, block.layer, input_buffers, item.rows)
    cdef Matrix errors = view(error_buffers, layer.errors, item.rows)
    if block.is_bias:
        net.kernels.bias_gradient(&errors, &vectors[item.gradient, block.start], item.write_mode)
        return
    cdef Matrix gradient = block_of(net, block, vectors, item.gradient)
    gradient.data -= block.gradient_shift
    if block.layer == net.depth - 1:  # A block has some of the outputs, or else some of the inputs.
        errors = columns_of(errors, block.first, block.count)
    else:
        z = columns_of(z, block.first, block.count)
    layer.ops.weight_gradient(net, block, &item.rows, &z, &errors, &gradient, item.write_mode)


# The update (PRML 5.2.4)

cdef void clip_gradient(
    Step *step, real[:, ::1] vectors, WorkItem *item, double max_norm
) noexcept nogil:
    """Scale a layer's whole gradient down to at most `max_norm`, before the penalty is added."""
    cdef Py_ssize_t chunk, i, start = item.block.start, end = start + item.block.size
    cdef double value, squares = 0
    for i in range(start, end):
        value = 0
        for chunk in range(step.n_gradients):
            value += vectors[item.gradient + chunk, i]
        squares += value * value
    cdef double norm = step.scale * sqrt(squares)
    if norm > max_norm:
        for chunk in range(step.n_gradients):
            for i in range(start, end):
                vectors[item.gradient + chunk, i] *= max_norm / norm


cdef void update(Net *net, Step *step, real[:, ::1] vectors, WeightBlock *block) noexcept nogil:
    """w -= rate * gradient (5.41), or what the update rule does instead, for one block."""
    cdef Layer *layer = &net.layers[block.layer]
    if block.is_bias:
        net.kernels.update(step, &vectors[WEIGHTS, block.start], block.size, True)
        return
    cdef Matrix W = block_of(net, block, vectors, WEIGHTS)
    cdef Step shifted = step[0]
    shifted.gradient -= block.gradient_shift
    block.squares[0] = layer.ops.update(net, block, &shifted, &W)


cdef inline flat_void backpropagate(
    Backpropagation job, const real[::1] weights, real[:, ::1] vectors, real[:, ::1] buffers,
    WorkItem *item,
) noexcept nogil:
    """Do one stage of a step on a batch. The scheduler asks for them in this order.

    `flat_void` is `void` with all the calls below inlined, so that they copy no memoryviews.
    """
    cdef Net *net = &job.workspace.net
    if item.stage in (LOSSES, ERRORS):
        load_inputs(net, buffers, item.rows)
        forward(net, weights, buffers, item.rows)
        load_targets(net, buffers, item.rows)
        loss_and_output_errors(net, buffers, item.rows)
        if item.stage == ERRORS:
            backward(net, weights, buffers, item.rows, item.panel)
    elif item.stage == GRADIENT:
        weight_gradient(net, buffers, buffers, vectors, item)
    elif item.stage == WHOLE_GRADIENT:
        clip_gradient(&job.step, vectors, item, job.max_norm)
    elif item.stage == UPDATE:
        update(net, &job.step, vectors, item.block)


cdef inline bint take_online_step(
    Net *net, Step *step, real[:, ::1] vectors, real[:, ::1] buffers, Selection selection,
    LossSum *total,
) noexcept nogil:
    """Do what `take_step` does, for one dense row (5.43), without storing its gradient."""
    # Rows are loaded ONLINE_ROWS at a time, and this one is at `offset` among those.
    cdef Py_ssize_t i, offset = <size_t>selection.first % ONLINE_ROWS
    cdef RowRange rows = RowRange(
        selection, min(ONLINE_ROWS, selection.end - selection.first), 0, 0
    )
    cdef Targets targets = online_targets_of(net, offset)
    cdef Layer *layer = net.layers
    cdef Layer *below
    if offset == 0:
        load_inputs(net, buffers, rows)
        load_targets(net, buffers, rows)
    prefetch_row(&net.examples.inputs, selection, 2 * ONLINE_ROWS)
    prefetch_row(&net.examples.targets, selection, 2 * ONLINE_ROWS)
    total.loss, total.weight = 0, (<real *>targets.row_weights)[0] if targets.row_weights else 1
    if total.weight == 0:
        return False

    layer.online.inputs.data = <char *>&buffers[
        0, layer.inputs.start + offset * layer.inputs.row_step
    ]
    for i in range(net.depth):
        layer = &net.layers[i]
        net.kernels.forward_row(
            layer.online.inputs.data, &layer.online.weights, &vectors[WEIGHTS, layer.bias.start],
            &layer.online.units, fuses_relu(layer),
        )
        activate(net, i, &layer.online.units, &buffers[0, layer.slopes.start], selection.first)
    net.kernels.loss_and_errors(
        &net.loss, &net.online_logits, &targets, &layer.online.errors,
        &buffers[0, net.row_losses.start],
    )
    total.loss = buffers[0, net.row_losses.start]
    if not isfinite(total.loss):
        return False

    step.scale = 1 / total.weight
    for i in range(net.depth - 1, -1, -1):
        layer = &net.layers[i]
        if i > 0:  # The errors below need this layer's weights as they are before the update.
            below = &net.layers[i - 1]
            net.kernels.backward_row(
                &layer.online.errors, &layer.online.weights, &below.online.errors, below.epilogue,
                &buffers[0, below.slopes.start],
            )
            if i == 1 and net.n_tied_pairs:
                net.kernels.tie_pairs(&below.online.units, &below.online.errors, net.n_tied_pairs)
        total.loss += 0.5 * step.penalty * net.kernels.update_from_row(
            step, &layer.online.weights, &vectors[WEIGHTS, layer.bias.start],
            &layer.online.inputs, &layer.online.errors,
        )
    return True


cdef double run_epoch(
    Trainer trainer, real[:, ::1] vectors, real[:, ::1] buffers, Selection rows, double rate,
    const double[::1] rate_factors, double deadline,
) except? -1 nogil:
    """Make one pass of online, mini-batch or batch descent (5.41, 5.43), and return its mean loss.

    If a batch's loss is not finite, stop at once and return NaN.
    """
    cdef Step *step = &trainer.step
    cdef double summed_loss = 0
    cdef Py_ssize_t count, rows_learnt = 0, n_batches = 0
    cdef LossSum batch
    cdef bint stepped
    while rows.first < rows.end:
        count = min(trainer.batch_size, rows.end - rows.first)
        step.rate = rate if rate_factors is None else rate * rate_factors[n_batches]
        step.shrink = 1 - step.rate * trainer.weight_decay
        step.l1_threshold = step.rate * trainer.lasso
        if step.rule == ADAM:  # Adam's moments start at zero, so it corrects their bias.
            step.rate = (
                step.rate * sqrt(1 - pow(step.second_decay, trainer.steps + 1))
                / (1 - pow(step.first_decay, trainer.steps + 1))
            )
        if trainer.online:
            stepped = take_online_step(&trainer.workspace.net, step, vectors, buffers, rows, &batch)
        else:
            stepped = take_step(trainer, rows, count, &batch)
        if stepped:
            trainer.steps += 1
            summed_loss += batch.loss * step.scale * count
            rows_learnt += count
        rows.first += count
        n_batches += 1
        if not isfinite(batch.loss):
            summed_loss = NAN
            break
        if deadline and rows_learnt and clock() > deadline:
            break
        check_signals(&trainer.signals, vectors.shape[1] * sizeof(real))
    trainer.rows_done = rows.first
    return summed_loss / rows_learnt


# The entry points for training

@cython.auto_pickle(False)
cdef class Passes:
    """A replacement for the forward pass, the backward pass and the gradient, but not the update.

    A subclass trains on a loss that depends on more than the logits.
    """

    cdef double extra_row_cost(self, Shape shape) noexcept:
        """Return the multiplications that it adds to one row's forward pass."""
        return 0

    cdef int attach(self, BatchScheduler job) except -1:
        """Check the job, which has its workspace by now, and allocate any further memory."""
        raise NotImplementedError

    cdef void perform(self, WorkItem *item) noexcept nogil:
        """Do the stage LOSSES, ERRORS or GRADIENT."""


@cython.auto_pickle(False)
cdef class Backpropagation(BatchScheduler):
    """Gives `backpropagate` the memoryviews of the working type."""

    cdef double max_norm  # of each weight matrix's gradient
    cdef Passes passes  # None for those of this module

    cdef void use_passes(self, Passes passes, Shape shape) noexcept:
        self.passes, self.stores_slopes = passes, True
        self.extra_row_cost = passes.extra_row_cost(shape)

    cdef void perform(self, WorkItem *item) noexcept nogil:
        if self.passes is not None and item.stage in (LOSSES, ERRORS, GRADIENT):
            self.passes.perform(item)
        elif self.workspace.is_float32:
            backpropagate(
                self, self.workspace.weights32, self.workspace.vectors32, self.workspace.buffers32,
                item,
            )
        else:
            backpropagate(
                self, self.workspace.weights64, self.workspace.vectors64, self.workspace.buffers64,
                item,
            )


@cython.final
@cython.auto_pickle(False)
cdef class Trainer(Backpropagation):
    """Stochastic gradient descent. It holds the weights and the rule's state between epochs."""

    cdef Py_ssize_t batch_size
    cdef double weight_decay, lasso
    cdef public long long steps  # the updates so far, which Adam's bias correction needs
    cdef readonly Py_ssize_t rows_done  # how far the last epoch got before it ended

    def __cinit__(
        self, Shape shape not None, cnp.dtype dtype not None, data, rule, *,
        Py_ssize_t batch_size, double dropout, int n_threads, bint lazy=False, bint bfloat16=False,
        double max_norm=INFINITY, bounds=None, Py_ssize_t n_tied_pairs=0, Passes passes=None,
    ):
        if not 0 <= n_tied_pairs <= (shape.sizes[1] // 2 if shape.depth > 1 else 0):
            raise ValueError("The tied pairs must fit in the first hidden layer.")
        if not 0 <= dropout < 1:
            raise ValueError("The dropout probability must be at least 0 and below 1.")
        self.step.rule, self.step.epsilon = rule_named(rule.name), rule.epsilon
        self.step.first_decay, self.step.second_decay = rule.first_decay, rule.second_decay
        self.batch_size, self.weight_decay, self.lasso = batch_size, rule.weight_decay, rule.lasso
        self.stores_slopes, self.lazy, self.bfloat16 = dropout > 0, lazy, bfloat16
        self.max_norm, self.needs_whole_gradients = max_norm, isfinite(max_norm)
        self.step.is_bounded = bounds is not None
        if passes is not None:
            self.use_passes(passes, shape)
        self.prepare(shape, dtype, data, batch_size, n_threads)
        self.workspace.net.dropout, self.workspace.net.n_tied_pairs = dropout, n_tied_pairs
        if passes is not None:
            passes.attach(self)
        if bounds is not None:
            self.load_vector(bounds.lower, 1 + self.n_states)
            self.load_vector(bounds.upper, 2 + self.n_states)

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
                        self, work.vectors32, work.buffers32, rows, rate, rate_factors, deadline
                    )
                else:
                    loss = run_epoch(
                        self, work.vectors64, work.buffers64, rows, rate, rate_factors, deadline
                    )
        finally:
            self.end()
        return loss

    def load(self, *vectors):
        """Copy in the flat vector of weights, and any of the rule's state that follows it."""
        self.check_idle()
        for i in range(min(len(vectors), 1 + self.n_states)):
            self.load_vector(vectors[i], i)

    cdef int load_vector(self, flat, int vector) except -1:
        if self.workspace.is_float32:
            return pack[float](self.workspace, flat, vector)
        return pack[double](self.workspace, flat, vector)

    def store(self, *vectors):
        """Copy the weights out into the first vector, and the rule's state into any others."""
        self.check_idle()
        for i in range(min(len(vectors), 1 + self.n_states)):
            if self.workspace.is_float32:
                unpack[float](self.workspace, i, vectors[i])
            else:
                unpack[double](self.workspace, i, vectors[i])

    def is_finite(self):
        """Return whether all the weights are finite."""
        return has_finite_weights(self)


@cython.final
@cython.auto_pickle(False)
cdef class Differentiator(Backpropagation):
    """Computes the loss over a fixed set of rows, and its gradient."""

    def __cinit__(
        self, Shape shape not None, cnp.dtype dtype not None, data, int n_threads,
        Passes passes=None,
    ):
        if passes is not None:
            self.use_passes(passes, shape)
        self.prepare_full_batch(shape, dtype, data, n_threads)
        if passes is not None:
            passes.attach(self)

    def evaluate(self, const real[::1] weights not None, real[::1] gradient):
        """Return the loss at `weights`. Write the gradient too, unless that is None."""
        return evaluate_full_batch(self, weights, gradient)


# Prediction

cdef inline bint predict(
    Net *net, const real[::1] weights, real[:, ::1] buffers, RowRange rows, OutputSpec *output
) noexcept nogil:
    """Write the output for some rows, and return whether their inputs are finite."""
    cdef Matrix z = inputs_of(net, 0, buffers, rows)
    cdef Matrix logits = view(buffers, net.logits, rows)
    cdef Matrix result = view(buffers, net.layers[net.depth - 1].units, rows)
    if not net.reads_in_place:
        load_inputs(net, buffers, rows)
        z.columns = round_up(z.columns, net.kernels.lanes)  # Whole vectors are faster to check.
    forward(net, weights, buffers, rows)
    if not net.kernels.all_finite(&z):  # This comes second, when the inputs are in cache.
        return False
    if output.hidden_layer >= 0:
        result = view(buffers, net.layers[output.hidden_layer].units, rows)
    else:
        if result.data != logits.data:  # Unpacked weights give row-major logits: transpose them.
            copy(net.kernels, real_source(net.kernels, result), logits)
        net.kernels.apply_output(net.output, output.kind, &logits)
        result = columns_of(logits, 0, output.out.columns)
    cdef Matrix out = rows_of(output.out, rows.selection.first, rows.count)
    copy(net.kernels, real_source(net.kernels, result), out)
    return True


@cython.final
@cython.auto_pickle(False)
cdef class ForwardPass(PredictionScheduler):
    """Gives `predict` the memoryviews of the working type."""

    cdef bint perform(self, RowRange rows) noexcept nogil:
        cdef Net *net = &self.workspace.net
        cdef OutputSpec *output = &self.output
        if self.workspace.is_float32:
            return predict(net, self.workspace.weights32, self.workspace.buffers32, rows, output)
        return predict(net, self.workspace.weights64, self.workspace.buffers64, rows, output)


@cython.final
@cython.auto_pickle(False)
cdef class Predictor:
    """The forward pass of a network whose weights may change in place. It is thread-safe."""

    cdef object shape, weights
    cdef ForwardPass idle  # None while a call is using it, and another call then makes its own

    def __cinit__(self, shape, weights):
        self.shape, self.weights, self.idle = shape, weights, ForwardPass(shape, weights)

    def predict(
        self, Rows inputs not None, cnp.dtype dtype not None, kind, int n_threads, order=None
    ):
        """Predict all the rows, or those in `order`. Return None if an input is not finite.

        `kind` is "logits", "outputs", "both_classes", "decisions", or a hidden layer's number.
        """
        cdef ForwardPass job = None
        with cython.critical_section(self):
            job, self.idle = self.idle, job
        if job is None:
            job = ForwardPass(self.shape, self.weights)
        try:
            return job.predict(inputs, dtype, kind, n_threads, order)
        finally:
            with cython.critical_section(self):  # Swapping frees no object while the lock is held.
                job, self.idle = self.idle, job
