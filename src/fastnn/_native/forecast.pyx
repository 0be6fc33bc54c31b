"""Which thread does what in a prediction: many rows, a block at a time through all the layers."""

cimport cython
cimport numpy as cnp

from fastnn._native.crew cimport run, stay_alert
from fastnn._native.dispatch cimport kernels_for
from fastnn._native.kernels cimport (
    BOTH_CLASSES, DECISIONS, LOGISTIC_OUTPUT, LOGITS, OUTPUTS, SOFTMAX_OUTPUT, STEP_OUTPUT,
    Kernels, Selection, Source,
)
from fastnn._native.plan cimport ROUND_COST, ROW_GRAIN, SMALL_NETWORK
from fastnn._native.rows cimport aligned, real_source, select
from fastnn._native.views cimport CACHE_LINE, ceil_div, skipping
from fastnn._native.workspace cimport WEIGHTS, Needs, Net, new_workspace, pack

cnp.import_array()

cdef dict ANSWERS = {
    "logits": LOGITS, "outputs": OUTPUTS, "both_classes": BOTH_CLASSES, "decisions": DECISIONS
}

cdef enum:
    PACKING_ROWS = 16  # up to this many rows' work, padding the weights costs more than it saves
    KEPT_BYTES = 131_072  # a workspace up to this size stays for the next call


@cython.auto_pickle(False)
cdef class Forecast(Job):
    """Takes blocks of rows through a forward pass, which is `perform`."""

    def __cinit__(self, Shape shape not None, cnp.ndarray weights not None):
        self.shape, self.is_float32 = shape, cnp.PyArray_TYPE(weights) == cnp.NPY_FLOAT32
        if self.is_float32:
            self.weights32 = weights
        else:
            self.weights64 = weights
        shape.check_length(weights.shape[0])
        owner = cnp.get_array_base(weights)
        self.has_room = (
            cnp.PyArray_ISCARRAY_RO(weights)
            and cnp.PyArray_CheckExact(owner) and cnp.PyArray_ISCARRAY_RO(owner)
            and weights.data + cnp.PyArray_NBYTES(weights) + CACHE_LINE
            <= (<cnp.ndarray>owner).data + cnp.PyArray_NBYTES(owner)
        )

    cdef bint perform(self, Span span) noexcept nogil:
        """Answer `self.question` for some rows, and return whether their inputs were finite."""
        return False

    cdef object answer(self, Rows inputs, cnp.dtype dtype, answer, int n_threads, order):
        cdef const Py_ssize_t[::1] chosen_rows
        cdef Selection rows = Selection(NULL, 0, inputs.n_rows)
        if order is not None:
            chosen_rows = order
            chosen_rows = aligned(chosen_rows)
            rows = select(chosen_rows, inputs.n_rows)
        if inputs.is_sparse and not inputs.is_finite(dtype):
            return None

        cdef cnp.npy_intp[2] dimensions = [rows.end, ask(&self.question, self.shape, answer)]
        cdef double row_cost = self.shape.row_cost(inputs)
        cdef const Kernels *k = kernels_for(dtype)
        cdef cnp.ndarray out
        try:
            prepare(self, k, inputs, rows.end, row_cost, n_threads)
            self.workspace.net.in_place = order is None and can_read_in_place(&self.workspace.net)
            out = cnp.PyArray_EMPTY(2, dimensions, dtype.type_num, False)
            self.question.out = Matrix(
                out.data, dimensions[0], dimensions[1], dimensions[1] * k.itemsize, k.itemsize
            )
            self.assemble()
            self.begin()
            try:
                with nogil:
                    answer_all(self, rows, row_cost)
            finally:
                self.end()
        finally:
            self.dismiss()
            if self.workspace is not None and self.workspace.memory.shape[0] > KEPT_BYTES:
                self.workspace = None
        return None if self.saw_non_finite else out


cdef Py_ssize_t ask(Question *question, Shape shape, answer) except -1:
    """Return the number of columns in the answer."""
    if not isinstance(answer, str):
        question.hidden_layer = range(shape.depth - 1)[answer]
        return shape.sizes[question.hidden_layer + 1]
    question.answer, question.hidden_layer = <Answer><int>ANSWERS[answer], -1
    if question.answer == BOTH_CLASSES:
        if shape.n_outputs == 1 and shape.output in (LOGISTIC_OUTPUT, STEP_OUTPUT):
            return 2
        question.answer = OUTPUTS
    return 1 if question.answer == DECISIONS and shape.output == SOFTMAX_OUTPUT else shape.n_outputs


cdef int prepare(
    Forecast job, const Kernels *k, Rows inputs, Py_ssize_t n_rows, double row_cost, int n_threads
) except -1:
    """Choose the crew, and have a workspace ready with the weights as they are now."""
    cdef bint in_place = (
        n_rows * row_cost <= PACKING_ROWS * job.shape.n_weights
        and job.has_room and job.is_float32 == (k.itemsize == sizeof(float))
    )
    # A small network keeps its block in the first cache; a large one reuses its weights more.
    job.block_rows = 48 if job.shape.n_weights <= SMALL_NETWORK else 192
    job.crew.size = max(1, min(n_threads, n_rows // ROW_GRAIN, 256))
    job.block_rows = max(1, min(job.block_rows, ceil_div(n_rows, job.crew.size)))
    cdef Needs needs = Needs(
        block_rows=job.block_rows, blocks=job.crew.size, vectors=not in_place, learners=0,
        slopes=False, sparse=inputs.is_sparse,
    )
    if job.workspace is None or job.workspace.net.k != k or not meets(job.workspace.needs, needs):
        job.workspace = new_workspace(job.shape, k, needs)
        if in_place and job.is_float32:
            job.workspace.weights32 = job.weights32
        elif in_place:
            job.workspace.weights64 = job.weights64
    job.workspace.read_inputs(inputs)
    if not in_place and job.is_float32:
        pack(job.workspace, job.weights32, WEIGHTS)
    elif not in_place:
        pack(job.workspace, job.weights64, WEIGHTS)
    return 0


cdef inline bint can_read_in_place(Net *net) noexcept:
    """Whether the tiles can take the user's rows, and so work while those come from memory."""
    cdef Source *rows = &net.examples.inputs
    return (
        net.depth > 1 and rows.indptr == NULL and rows.shift == NULL
        and rows.storage == real_source(net.k, rows.values).storage
        and rows.values.column_step == net.k.itemsize
        and (<size_t>rows.values.data | <size_t>rows.values.row_step) % net.k.itemsize == 0
    )


cdef inline bint meets(Needs kept, Needs needs) noexcept:
    return (
        kept.block_rows >= needs.block_rows and kept.blocks >= needs.blocks
        and kept.vectors == needs.vectors and kept.sparse == needs.sparse
    )


cdef int answer_all(Forecast job, Selection rows, double row_cost) except -1 nogil:
    cdef Py_ssize_t round_rows = job.crew.size * job.block_rows * (
        1 + <Py_ssize_t>(ROUND_COST / (row_cost + 1000) / job.block_rows)
    )
    job.saw_non_finite = False
    while rows.first < rows.end and not job.saw_non_finite:
        job.round = Span(rows, min(round_rows, rows.end - rows.first), 0, 0)
        job.rows_taken = 0
        run(&job.crew, rows_task, <void *>job)
        rows.first += round_rows
        stay_alert(&job.crew, (row_cost + 1000) * job.round.count)
    return 0


cdef inline void answer_rows(Forecast job, int share) noexcept nogil:
    """Take part of what is left until nothing is, so that no thread waits for a slower one."""
    cdef Py_ssize_t first, end, count, block = job.block_rows
    while True:
        count = block * max(1, (job.round.count - job.rows_taken) // (2 * job.crew.size * block))
        first = atomic_fetch_add(&job.rows_taken, count)
        end = min(first + count, job.round.count)
        if first >= end:
            return
        while first < end:
            count = min(block, end - first)
            if not job.perform(Span(skipping(job.round.rows, first), count, share, 0)):
                job.saw_non_finite = True
            first += count


cdef void rows_task(void *job, int share) noexcept nogil:
    answer_rows(<Forecast>job, share)
