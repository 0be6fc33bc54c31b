"""The compiled loops: backpropagation, and the steps and epochs made of it.

Equation numbers are those of Bishop, *Pattern Recognition and Machine Learning* (PRML).
The included files are parts of this module, one for each job.
"""

import operator

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, isfinite, pow, sqrt

from fastnn._native cimport (
    ACCUMULATE, ADAM, IDENTITY, OVERWRITE, RELU, STREAM, TIMES_SLOPE,
    Kernels, Matrix, Selection, Source, Step, Writing, clock,
)

cnp.import_array()

include "_loops/dispatch.pxi"
include "_loops/views.pxi"
include "_loops/pace.pxi"
include "_loops/crew.pxi"
include "_loops/rows.pxi"
include "_loops/architecture.pxi"
include "_loops/workspace.pxi"
include "_loops/plan.pxi"


cdef struct Tally:
    double loss, weight  # both summed over rows


cdef struct Job:
    # What to do with the rows and with each piece: a gradient, or its rate along `tangent`.
    void find_errors(Job *, Span, int) noexcept nogil
    void find_gradient(Job *, Span, Piece *, Py_ssize_t, Writing) noexcept nogil
    Net net
    Net *tangent
    Plan plan
    Source targets, row_weights
    bint weighted, online, paced
    Writing shared_writing  # of what other threads will read
    Piece *pieces
    int n_pieces
    # Threads wait for each cache line that another has written, so what changes stays apart.
    char[CACHE_LINE] before_changes
    Span round  # the rows now in the block
    bint accumulate  # whether earlier rounds of this batch have begun the gradient
    bint updating  # whether this round ends the batch
    Step step
    Tally[MAX_CHUNKS][8] tallies  # each chunk writes its first
    Crew crew
    Pace pace


# Backpropagation (PRML 5.3.1)

cdef inline void load_inputs(Net *net, Span span) noexcept nogil:
    cdef Matrix inputs = part(net.layers[0].inputs, span)
    if net.source.indptr == NULL:
        net.k.gather(&net.source, &span.rows, &inputs)
    elif not net.sparse:
        net.k.expand(&net.source, &span.rows, &inputs)


cdef inline void weigh_inputs(
    Net *net, int i, Span span, Layer *by, Matrix *out, bint rectify
) noexcept nogil:
    """The inputs of layer `i` times the weights of `by`, plus its bias."""
    cdef Matrix inputs = part(net.layers[i].inputs, span)
    if i == 0 and net.sparse:
        net.k.sparse_forward(&net.source, &span.rows, &by.weights, by.bias.data, out, rectify)
    else:
        net.k.forward(&inputs, &by.weights, by.bias.data, out, rectify)


cdef inline bint rectifies(Layer *layer) noexcept nogil:
    """Whether ReLU is applied while the sums are still in registers."""
    return layer.activation == RELU and layer.gating != TIMES_SLOPE


cdef inline void activate(Net *net, int i, Matrix *units, Py_ssize_t position) noexcept nogil:
    """z = h(a) (5.49) and dropout, for the rows from `position` in the epoch on."""
    cdef Layer *layer = &net.layers[i]
    cdef char *slopes = units.data + layer.gate_offset if layer.gating == TIMES_SLOPE else NULL
    if slopes or layer.activation not in (IDENTITY, RELU):
        net.k.activate(layer.activation, units, slopes)
    if slopes and net.dropout:
        position += <Py_ssize_t>i << 48
        net.k.drop(net.dropout, net.dropout_key + position, units, slopes)


cdef void propagate(Net *net, Span span) noexcept nogil:
    """a = z W + b (5.48) and z = h(a), layer by layer, as far as the logits."""
    cdef Matrix units
    cdef int i
    for i in range(net.depth):
        units = part(net.layers[i].units, span)
        weigh_inputs(net, i, span, &net.layers[i], &units, rectifies(&net.layers[i]))
        activate(net, i, &units, span.rows.first)


cdef void measure(Job *job, Span span) noexcept nogil:
    """Each row's loss, and its output errors y - t (5.54), times the row's weight."""
    cdef Net *net = &job.net
    cdef Matrix logits = part(net.logits, span), targets = part(net.targets, span)
    cdef Matrix errors = part(net.layers[net.depth - 1].errors, span)
    cdef Matrix row_weights = part(net.row_weights, span)
    net.k.gather(&job.targets, &span.rows, &targets)
    if job.weighted:
        net.k.gather(&job.row_weights, &span.rows, &row_weights)
    net.k.measure(
        &net.loss, &logits, &targets, row_weights.data if job.weighted else NULL, &errors,
        part(net.row_losses, span).data,
    )


cdef void backpropagate(Net *net, Span span, char *panel) noexcept nogil:
    """The errors of each hidden layer from those above it: h'(a) (errors W') (5.56)."""
    cdef Matrix above, errors
    cdef Layer *layer
    cdef int i
    for i in range(net.depth - 2, -1, -1):
        layer = &net.layers[i]
        above, errors = part(net.layers[i + 1].errors, span), part(layer.errors, span)
        net.k.backward(
            &above, &net.layers[i + 1].weights, &errors, layer.gating,
            part(layer.units, span).data + layer.gate_offset, panel,
        )


cdef void differentiate(
    Net *net, Span span, Piece *piece, Matrix *all_inputs, Matrix *all_errors, Py_ssize_t offset,
    Writing writing,
) noexcept nogil:
    """A piece of the gradient: inputs times errors, summed over the rows (5.53, 5.57)."""
    cdef Layer *layer = &net.layers[piece.layer]
    cdef Matrix inputs = part(all_inputs[0], span), errors = part(all_errors[0], span)
    cdef Matrix gradient = shifted(layer.weights, offset)
    cdef Py_ssize_t first_input = 0
    if piece.is_bias:
        net.k.bias_gradient(&errors, layer.bias.data + offset, writing)
        return
    if piece.layer == net.depth - 1:
        errors = columns_of(errors, piece.first, piece.count)
        gradient = columns_of(gradient, piece.first, piece.count)
    else:
        first_input = piece.first
        inputs = columns_of(inputs, piece.first, piece.count)
        gradient = rows_of(gradient, piece.first, piece.count)
    if piece.layer == 0 and net.sparse:
        net.k.sparse_gradient(&net.source, &span.rows, &errors, &gradient, first_input, writing)
    else:
        net.k.gradient(&inputs, &errors, &gradient, writing)


cdef void find_losses(Job *job, Span span, int share) noexcept nogil:
    load_inputs(&job.net, span)
    propagate(&job.net, span)
    measure(job, span)


cdef void find_errors(Job *job, Span span, int share) noexcept nogil:
    cdef Net *net = &job.net
    find_losses(job, span, share)
    # Transposing the weights pays only when several rows will use them.
    backpropagate(net, span, rows_of(net.panels, share, 1).data if job.round.count > 8 else NULL)


cdef void find_gradient(
    Job *job, Span span, Piece *piece, Py_ssize_t offset, Writing writing
) noexcept nogil:
    cdef Layer *layer = &job.net.layers[piece.layer]
    differentiate(&job.net, span, piece, &layer.inputs, &layer.errors, offset, writing)


cdef inline Tally tally(Job *job, Span span) noexcept nogil:
    cdef Net *net = &job.net
    return Tally(
        net.k.total(part(net.row_losses, span).data, span.count),
        net.k.total(part(net.row_weights, span).data, span.count) if job.weighted else span.count,
    )


# The threads' tasks; _loops/plan.pxi says who does what

cdef void learn_from_chunks(void *argument, int share) noexcept nogil:
    cdef Job *job = <Job *>argument
    cdef Plan plan = job.plan
    cdef Py_ssize_t first, size = ceil_div(job.round.count, plan.chunks)
    cdef int chunk, i, end = (share + 1) * plan.chunks // plan.shares
    cdef Writing writing
    cdef Span span
    if job.step.writing == STREAM and not job.accumulate:
        fetch(job.net.weights, job.net.vector_step)
    for chunk in range(share * plan.chunks // plan.shares, end):
        first = chunk * size
        if first >= job.round.count:
            break
        span = Span(
            skipping(job.round.rows, first), 0, min(size, job.round.count - first),
            share * job.net.block_step,
        )
        job.find_errors(job, span, share)
        job.tallies[chunk][0] = tally(job, span)
        for i in range(job.n_pieces):
            writing = OVERWRITE if job.pieces[i].share == share else job.step.writing
            job.find_gradient(
                job, span, &job.pieces[i], job.step.gradient + chunk * job.step.part_step,
                ACCUMULATE if job.accumulate else writing,
            )


cdef void find_errors_of_rows(void *argument, int share) noexcept nogil:
    cdef Job *job = <Job *>argument
    cdef Span span = share_of(job.round, share, job.plan.shares)
    if span.count:
        job.find_errors(job, span, share)


cdef inline void fetch_gradients(Job *job, int share) noexcept nogil:
    cdef Py_ssize_t i, chunk, offset
    for chunk in range(job.step.parts):
        offset = job.step.gradient + chunk * job.step.part_step
        for i in range(job.n_pieces):
            if job.pieces[i].share == share:
                fetch(job.pieces[i].weights + offset, job.pieces[i].size * job.net.k.itemsize)


cdef void learn_pieces(void *argument, int share) noexcept nogil:
    """Finish the gradient of each piece, and update it while that is in cache."""
    cdef Job *job = <Job *>argument
    cdef Piece *piece
    cdef int i
    if job.plan.chunks > 1 and job.step.writing == STREAM:
        fetch_gradients(job, share)
    for i in range(job.n_pieces):
        piece = &job.pieces[i]
        if piece.share != share:
            continue
        if job.plan.chunks == 1:
            job.find_gradient(
                job, job.round, piece, job.step.gradient,
                ACCUMULATE if job.accumulate else OVERWRITE,
            )
        if job.updating:
            piece.squares[0] = job.net.k.update(&job.step, piece.weights, piece.size, piece.is_bias)


# Steps and epochs

cdef int learn_from_batch(Job *job, Selection rows, Py_ssize_t count, Tally *total) except -1 nogil:
    """Apply `job.step` to one batch, and add up its loss, penalty included.

    The weights stay as they are, and the result is false, if the rows weigh nothing or their
    loss is not finite.
    """
    cdef Py_ssize_t done = 0
    cdef int i, parts = 1
    total[0] = Tally(0, 0)
    while done < count:
        job.round = Span(
            skipping(rows, done), 0, min(count - done, job.plan.chunks * job.plan.chunk_rows), 0
        )
        job.accumulate, job.updating = done > 0, False
        if job.plan.chunks > 1:
            run(&job.crew, learn_from_chunks, job)
            parts = ceil_div(job.round.count, ceil_div(job.round.count, job.plan.chunks))
        else:
            run(&job.crew, find_errors_of_rows, job)
            job.tallies[0][0] = tally(job, job.round)
        for i in range(parts):
            total.loss += job.tallies[i][0].loss
            total.weight += job.tallies[i][0].weight
        if done == 0:
            job.step.parts = parts
        done += job.round.count
        if job.plan.chunks == 1 and done < count:
            run(&job.crew, learn_pieces, job)
        stay_alert(&job.crew, job.plan.row_cost * job.round.count)

    if total.weight == 0 or not isfinite(total.loss):
        return False
    job.step.scale, job.updating = 1 / total.weight, True
    run(&job.crew, learn_pieces, job)
    for i in range(job.n_pieces):
        total.loss += 0.5 * job.step.penalty * job.pieces[i].squares[0]
    return True


cdef int learn_at_pace(Job *job, Selection rows, Py_ssize_t count, Tally *total) except -1 nogil:
    """Do the same with the workers or without, whichever has been faster of late."""
    cdef double start = clock()
    job.crew.alone = job.pace.alone
    job.step.writing = OVERWRITE if job.pace.alone else job.shared_writing
    cdef bint stepped = learn_from_batch(job, rows, count, total)
    keep_pace(&job.pace, clock() - start, count)
    return stepped


include "_loops/online.pxi"


cdef struct Epoch:
    Py_ssize_t batch_size
    double rate, weight_decay
    const double *rate_factors  # one for each batch, or NULL
    double deadline  # on the clock, or 0
    long long steps  # taken so far, in this epoch and before
    Py_ssize_t rows_done
    double mean_loss


cdef int run_epoch(Job *job, Selection rows, Epoch *epoch) except -1 nogil:
    """One pass of online, mini-batch or batch descent (5.41, 5.43).

    Stops at once, with a mean loss of NaN, if a batch's loss is not finite.
    """
    cdef Step *step = &job.step
    cdef double summed_loss = 0
    cdef Py_ssize_t count, counted = 0, batches = 0
    cdef Tally batch
    cdef bint stepped
    while rows.first < rows.end:
        count = min(epoch.batch_size, rows.end - rows.first)
        step.rate = epoch.rate * epoch.rate_factors[batches] if epoch.rate_factors else epoch.rate
        step.shrink = 1 - step.rate * epoch.weight_decay
        if step.rule == ADAM:
            step.rate = (
                step.rate * sqrt(1 - pow(step.second_decay, epoch.steps + 1))
                / (1 - pow(step.first_decay, epoch.steps + 1))
            )
        if job.online:
            stepped = learn_from_row(job, &rows, &batch)
        elif job.paced:
            stepped = learn_at_pace(job, rows, count, &batch)
        else:
            stepped = learn_from_batch(job, rows, count, &batch)
        if stepped:
            epoch.steps += 1
            summed_loss += batch.loss * step.scale * count
            counted += count
        rows.first += count
        batches += 1
        if not isfinite(batch.loss):
            summed_loss = NAN
            break
        if epoch.deadline and counted and clock() > epoch.deadline:
            break
        stay_alert(&job.crew, job.net.vector_step)
    epoch.rows_done, epoch.mean_loss = rows.first, summed_loss / counted
    return 0


include "_loops/shuffle.pxi"
include "_loops/trainer.pxi"
include "_loops/predict.pxi"
include "_loops/hessian.pxi"
include "_loops/jacobian.pxi"
include "_loops/perceptron.pxi"
include "_loops/perceptron_trainer.pxi"
