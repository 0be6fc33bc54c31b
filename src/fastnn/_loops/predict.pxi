# The forward pass over many rows, one block at a time through all the layers.

from fastnn._native cimport (
    BOTH_CLASSES, DECISIONS, EXP_OUTPUT, LINEAR_OUTPUT, LOGITS, OUTPUTS, SOFTMAX_OUTPUT,
    Answer, Kernels, Matrix, Selection, Source,
)

cdef dict ANSWERS = {
    "logits": LOGITS, "outputs": OUTPUTS, "both_classes": BOTH_CLASSES, "decisions": DECISIONS
}

cdef enum:
    PACKING_ROWS = 16  # up to this many rows' work, padding the weights costs more than it saves
    ROUND_COST = 20_000_000  # multiplications for each thread between looks at the clock


cdef extern from "<stdatomic.h>" nogil:
    ctypedef bint atomic_int  # C makes plain reads and assignments of it atomic


cdef struct Forecast:
    Net net
    Answer answer
    int hidden_layer  # whose units are the answer instead, or -1
    Matrix out
    Py_ssize_t block_rows
    Span round
    atomic_int saw_non_finite  # any thread may set it
    Crew crew


cdef void answer_block(Forecast *job, Span span) noexcept nogil:
    cdef Net *net = &job.net
    cdef Matrix logits = part(net.logits, span), inputs = part(net.layers[0].inputs, span)
    cdef Matrix last_units = part(net.layers[net.depth - 1].units, span)
    cdef Matrix out = rows_of(job.out, span.rows.first, span.count)
    if not net.sparse:
        load_inputs(net, span)
        inputs.columns = round_up(inputs.columns, net.k.lanes)
        if not net.k.all_finite(&inputs):
            job.saw_non_finite = True
    propagate(net, span)
    if job.hidden_layer >= 0:
        copy(net.k, real_source(net.k, part(net.layers[job.hidden_layer].units, span)), out)
        return
    if last_units.data != logits.data:
        copy(net.k, real_source(net.k, last_units), logits)
    net.k.answer(net.output, job.answer, &logits)
    logits.columns = job.out.columns
    copy(net.k, real_source(net.k, logits), out)


cdef void answer_rows(void *argument, int share) noexcept nogil:
    cdef Forecast *job = <Forecast *>argument
    cdef Py_ssize_t first = boundary(job.round.count, share, job.crew.size, 1)
    cdef Py_ssize_t end = boundary(job.round.count, share + 1, job.crew.size, 1)
    while first < end:
        answer_block(job, Span(
            skipping(job.round.rows, first), 0, min(job.block_rows, end - first),
            share * job.net.block_step,
        ))
        first += job.block_rows


cdef int answer_all(Forecast *job, Selection rows, double row_cost) except -1 nogil:
    cdef Py_ssize_t round_rows = job.crew.size * job.block_rows * (
        1 + <Py_ssize_t>(ROUND_COST / (row_cost + 1000) / job.block_rows)
    )
    leave_python(&job.crew)
    while rows.first < rows.end and not job.saw_non_finite:
        job.round = Span(rows, 0, min(round_rows, rows.end - rows.first), 0)
        run(&job.crew, answer_rows, job)
        rows.first += round_rows
        stay_alert(&job.crew, (row_cost + 1000) * job.round.count)
    return_to_python(&job.crew)
    return 0


cdef bint can_read_in_place(cnp.ndarray weights, cnp.dtype dtype) except -1:
    """Whether the weights are of this type, with the room after them of `new_weights`."""
    owner = cnp.get_array_base(weights)
    return (
        cnp.PyArray_ISCARRAY_RO(weights) and weights.descr.type_num == dtype.type_num
        and cnp.PyArray_CheckExact(owner) and cnp.PyArray_ISCARRAY_RO(owner)
        and weights.data + cnp.PyArray_NBYTES(weights) + CACHE_LINE
        <= (<cnp.ndarray>owner).data + cnp.PyArray_NBYTES(owner)
    )


cdef Py_ssize_t choose_answer(Forecast *job, Architecture shape, answer) except -1:
    """Return the number of columns in the answer."""
    if not isinstance(answer, str):
        job.hidden_layer = range(len(shape.sizes) - 2)[answer]
        return shape.sizes[job.hidden_layer + 1]
    job.answer, job.hidden_layer = ANSWERS[answer], -1
    if job.answer == BOTH_CLASSES:
        if shape.n_outputs == 1 and shape.output not in (LINEAR_OUTPUT, SOFTMAX_OUTPUT, EXP_OUTPUT):
            return 2
        job.answer = OUTPUTS
    return 1 if job.answer == DECISIONS and shape.output == SOFTMAX_OUTPUT else shape.n_outputs


def predict(
    Architecture shape not None, cnp.ndarray weights not None, Rows inputs not None,
    cnp.dtype dtype not None, answer, int n_threads, order=None,
):
    """Answer for all the rows, or those in `order`. None means that one was not finite.

    `answer` is a key of ANSWERS, or the number of a hidden layer.
    """
    cdef Forecast job
    cdef const Py_ssize_t[::1] chosen_rows
    cdef Selection rows = Selection(NULL, 0, inputs.n_rows)
    if order is not None:
        chosen_rows = order
        chosen_rows = aligned(chosen_rows)
        rows = select(chosen_rows, inputs.n_rows)
    shape.check(weights)
    cdef Source flat = dense_source(weights)
    if inputs.is_sparse and not inputs.is_finite(dtype):
        return None

    cdef cnp.npy_intp[2] dimensions = [rows.end, choose_answer(&job, shape, answer)]
    job.saw_non_finite = False
    cdef double row_cost = shape.row_cost(inputs)
    cdef bint in_place = (
        rows.end * row_cost <= PACKING_ROWS * shape.n_weights and can_read_in_place(weights, dtype)
    )
    # A small network keeps its block in the first cache; a large one reuses its weights more.
    job.block_rows = 48 if shape.n_weights <= SMALL_NETWORK else 192
    job.crew = crew_of(max(1, min(n_threads, rows.end // ROW_GRAIN, 256)))
    if job.crew.size == 1:
        job.block_rows = max(1, min(job.block_rows, rows.end))
    cdef Needs needs = Needs(job.block_rows, job.crew.size, not in_place, 0, False, False)
    _owners = build(&job.net, shape, dtype, inputs, needs)
    cdef cnp.ndarray out = cnp.PyArray_EMPTY(2, dimensions, dtype.type_num, False)
    cdef Py_ssize_t size = job.net.k.itemsize
    job.out = Matrix(out.data, dimensions[0], dimensions[1], dimensions[1] * size, size)

    if in_place:
        point_at(&job.net, flat.values)
    else:
        pack(&job.net, flat, WEIGHTS)
    assemble(&job.crew)
    try:
        with nogil:
            answer_all(&job, rows, row_cost)
    finally:
        dismiss(&job.crew)
    return None if job.saw_non_finite else out
