# Rosenblatt's rule (PRML 4.1.7), for several problems in one pass over the rows.

from libc.string cimport memcpy

from fastnn._native cimport Kernels, Matrix, Neuron, Row, Selection, Source

# Below this a unit's scale goes into its weights, or their average would lose its digits.
cdef double SMALLEST_SCALE = 1e-3
# On so few rows a run says little, and trying all weights for the pocket costs little.
cdef Py_ssize_t FEW_ROWS = 32


cdef struct Problem:
    # One class against the rest, with one unit; or all classes jointly, with a unit each.
    Neuron *units
    Py_ssize_t positive  # the one class
    double loss  # this epoch's, penalty included
    Py_ssize_t mistakes  # this epoch's
    Py_ssize_t rows_seen, run  # a run is the rows since the last mistake
    Py_ssize_t pocket_run
    double pocket_errors
    bint tried  # whether this run's weights have been compared with the pocket's


cdef struct Lesson:
    const Kernels *k
    Source source
    const Py_ssize_t *labels
    const double *row_weights  # or NULL
    const double *class_weights
    double rest_weight, rate, bias_input, l1, l2
    bint average, pocket
    Py_ssize_t width  # units in each problem
    Py_ssize_t n_active
    Problem **active
    Neuron **active_units
    Matrix buffers  # a row for each thread
    Selection rows, round  # of this epoch, and of the threads' present task
    double row_cost
    Crew crew


cdef struct Verdict:
    # The row is on the right side if margin = sign * unit's score - rival's score is positive.
    Neuron *unit
    Neuron *rival  # or NULL
    double sign, margin


cdef inline Verdict judge(Lesson *job, Problem *problem, Py_ssize_t label) noexcept nogil:
    cdef Neuron *units = problem.units
    cdef double sign = 2 * <int>(label == problem.positive) - 1
    if job.width == 1:
        return Verdict(units, NULL, sign, sign * units.score)
    cdef Py_ssize_t i, rival = label == 0
    for i in range(job.width):
        if i != label and units[i].score > units[rival].score:
            rival = i
    return Verdict(&units[label], &units[rival], 1, units[label].score - units[rival].score)


cdef inline double importance(Lesson *job, Verdict verdict, Py_ssize_t row) noexcept nogil:
    cdef double weight = job.class_weights[job.labels[row]] if verdict.sign > 0 else job.rest_weight
    return weight * job.row_weights[row] if job.row_weights else weight


cdef inline void correct(Lesson *job, Neuron *unit, Row *x, double step) noexcept nogil:
    """w += step x (4.55), where the bias is the weight of a constant input."""
    job.k.add_row(x, unit, step)
    unit.bias += step * job.bias_input


cdef inline double decay(Lesson *job, Neuron *unit) noexcept nogil:
    """Take the L2 penalty's step, and return both penalties as they were before it."""
    cdef double penalty = unit.scale * (
        0.5 * job.l2 * unit.scale * unit.squares + job.l1 * unit.absolutes
    )
    unit.scale *= max(0.0, 1 - job.rate * job.l2)
    if unit.scale < SMALLEST_SCALE:
        job.k.settle(unit, job.source.values.columns)
    return penalty


cdef inline void learn_row(Lesson *job, Problem *problem, Row *x, Py_ssize_t row) noexcept nogil:
    cdef Verdict verdict = judge(job, problem, job.labels[row])
    cdef Neuron *units = problem.units
    cdef double step
    cdef Py_ssize_t i
    if units.penalized:
        for i in range(job.width):
            problem.loss += decay(job, &units[i])

    problem.rows_seen += 1
    problem.run += 1
    if not verdict.margin > 0:  # a tie is a mistake, and a NaN must reach the loss
        problem.loss -= verdict.margin
        step = verdict.sign * job.rate * importance(job, verdict, row)
        if step != 0:
            correct(job, verdict.unit, x, step)
            if verdict.rival:
                correct(job, verdict.rival, x, -step)
            problem.mistakes += 1
            problem.run, problem.tried = 0, False

    if job.l1:
        for i in range(job.width):
            units[i].due += job.rate * job.l1
            job.k.truncate_weights(x, &units[i])
    if job.average:
        for i in range(job.width):
            units[i].dwell += units[i].scale
            units[i].kept_bias += units[i].bias


cdef void learn_rows(void *argument, int share) noexcept nogil:
    """Threads divide the problems between them, and each goes through all the rows."""
    cdef Lesson *job = <Lesson *>argument
    cdef Py_ssize_t i, first = boundary(job.n_active, share, job.crew.size, 1)
    cdef Py_ssize_t end = boundary(job.n_active, share + 1, job.crew.size, 1)
    cdef char *buffer = rows_of(job.buffers, share, 1).data
    cdef Selection rows = job.round
    cdef Row x
    while rows.first < rows.end and first < end:
        prefetch(&job.labels[rows.order[min(rows.first + 8, rows.end - 1)]])
        job.k.read_row(&job.source, &rows, buffer, &x)
        job.k.score_row(&x, &job.active_units[first], (end - first) * job.width)
        for i in range(first, end):
            learn_row(job, job.active[i], &x, rows.order[rows.first])
        rows.first += 1


cdef int try_for_pocket(Lesson *job, Py_ssize_t position) except -1 nogil:
    """Gallant's ratchet: pocket a problem's weights only if they predict fewer rows wrongly."""
    cdef Problem *problem = job.active[position]
    cdef Selection rows = job.rows
    cdef Verdict verdict
    cdef Neuron *unit
    cdef Row x
    cdef double errors = 0
    cdef Py_ssize_t i
    problem.tried = True
    while rows.first < rows.end:
        job.k.read_row(&job.source, &rows, job.buffers.data, &x)
        job.k.score_row(&x, &job.active_units[position], job.width)
        verdict = judge(job, problem, job.labels[rows.order[rows.first]])
        # A tie predicts the negative side, or the earlier class.
        if verdict.margin < 0 or (
            verdict.margin == 0 and verdict.sign > 0 and verdict.rival < verdict.unit
        ):
            errors += importance(job, verdict, rows.order[rows.first])
        if errors >= problem.pocket_errors:
            return 0
        rows.first += 1
        stay_alert(&job.crew, job.row_cost)
    problem.pocket_errors, problem.pocket_run = errors, problem.run
    for i in range(job.width):
        unit = &problem.units[i]
        job.k.settle(unit, job.source.values.columns)
        memcpy(unit.pocket, unit.weights, job.source.values.columns * job.k.itemsize)
        unit.kept_bias = unit.bias
    return 0


cdef int fill_pockets(Lesson *job, bint whatever_the_run) except -1 nogil:
    cdef Problem *problem
    cdef Py_ssize_t i
    for i in range(job.n_active if job.pocket else 0):
        problem = job.active[i]
        if not problem.tried and (whatever_the_run or problem.run > problem.pocket_run):
            try_for_pocket(job, i)
    return 0


cdef int perceptron_epoch(Lesson *job) except -1 nogil:
    cdef double cost = job.row_cost * job.n_active
    cdef Py_ssize_t count = 1 if job.pocket else 1 + <Py_ssize_t>(ROUND_COST / cost)
    cdef Py_ssize_t first = 0
    fill_pockets(job, True)
    while first < job.rows.end:
        job.round = Selection(job.rows.order, first, min(first + count, job.rows.end))
        run(&job.crew, learn_rows, job)
        fill_pockets(job, job.round.end == job.rows.end or job.rows.end <= FEW_ROWS)
        stay_alert(&job.crew, cost * (job.round.end - first))
        first += count
    return 0
