"""Which thread does what in a training step, and when. `plan` says how the step is divided."""

cimport cython
cimport numpy as cnp
from libc.math cimport NAN, isfinite

from fastnn._native.crew cimport clock, run, stay_alert
from fastnn._native.dispatch cimport kernels_for
from fastnn._native.kernels cimport (
    ACCUMULATE, KEEP_GRADIENT, OVERWRITE, RULE_RECORDS, STREAM, Matrix, Visits,
)
from fastnn._native.plan cimport (
    MAX_PIECES, ONLINE_ROWS, boundary, cut_pieces, keep_pace, make_plan, reuse_gradients,
)
from fastnn._native.rounding cimport ROUNDED_GRAIN, allow_rounding
from fastnn._native.rows cimport Rows, aligned, select
from fastnn._native.views cimport Place, ceil_div, fetch, rows_of, skipping
from fastnn._native.workspace cimport FIRST_MOMENT, SECOND_MOMENT, Needs, new_workspace, unpack

cnp.import_array()

cdef double SHORT_STEP = 4e6  # forward multiplications; longer steps always gain from threads


@cython.auto_pickle(False)
cdef class Learner(Job):
    """Takes batches of examples through the stages of an algorithm, which is `perform`."""

    cdef int prepare(
        self, Shape shape, cnp.dtype dtype, data, Py_ssize_t batch_size, int n_threads
    ) except -1:
        """Plan the steps of `self.step.rule`, and make their workspace."""
        cdef Rows inputs = <Rows?>data.inputs
        cdef Plan *plan = &self.plan
        cdef Step *step = &self.step
        if batch_size < 1 or n_threads < 1:
            raise ValueError("The batch size and the number of threads must be positive.")
        if self.lazy and not (inputs.is_sparse and inputs.source.shift == NULL):
            raise ValueError("Lazy updates need sparse rows that are not scaled.")
        plan[0] = make_plan(
            shape.n_weights, shape.row_cost(inputs), batch_size, n_threads, self.lazy
        )
        self.online = batch_size == 1 and not inputs.is_sparse and step.rule != KEEP_GRADIENT
        if self.online:  # a kernel may read a whole vector from any row's target on
            plan.shares, plan.chunk_rows = 1, 2 * ONLINE_ROWS
        self.n_rows, self.moments = inputs.n_rows, RULE_RECORDS[<int>step.rule].moments
        cdef Needs needs = Needs(
            block_rows=plan.chunk_rows, blocks=plan.shares if plan.chunks > 1 else 1,
            vectors=1 + self.moments + (0 if self.online else plan.chunks),
            learners=plan.shares, slopes=self.keeps_slopes, sparse=inputs.is_sparse,
        )
        self.workspace = new_workspace(shape, kernels_for(dtype), needs)
        self.workspace.read_examples(data)
        if self.online:
            self.workspace.prepare_online()
        elif self.bfloat16 and plan.chunks == 1:  # there is one copy of the errors
            self.copies = allow_rounding(&self.workspace.net, plan.chunk_rows)
            if self.copies is not None:
                plan.row_grain = ROUNDED_GRAIN

        pieces = bytearray(shape.depth * (MAX_PIECES + 1) * sizeof(Piece))
        self.pieces = <Piece *><char *>pieces
        self.n_pieces = cut_pieces(&self.workspace.net, self.plan, shape.n_weights, self.pieces)
        if plan.chunks == 1 and batch_size <= plan.chunk_rows and not self.lazy:
            reuse_gradients(self.pieces, self.n_pieces, dtype.itemsize)
        cdef Py_ssize_t i, room = self.n_pieces + 2 * CACHE_LINE // sizeof(double)  # for each share
        squares = bytearray(plan.shares * room * sizeof(double))
        for i in range(self.n_pieces):
            self.pieces[i].squares = <double *><char *>squares + self.pieces[i].share * room + i
        self.owners = data, pieces, squares, make_visits(self) if self.lazy else None

        # Threads read few of each other's weights when a large network has sparse inputs.
        if plan.shares > 1 and (plan.chunks > 1 or not inputs.is_sparse):
            step.writing = self.shared_writing = STREAM
        self.paced = plan.shares > 1 and plan.row_cost * batch_size < SHORT_STEP
        self.crew.size = plan.shares
        step.penalty, step.part_step = data.alpha, self.workspace.vectors.row_step
        step.first_moment = FIRST_MOMENT * step.part_step
        step.second_moment = SECOND_MOMENT * step.part_step
        step.gradient = (1 + self.moments) * step.part_step
        return 0

    cdef int prepare_batch(self, Shape shape, cnp.dtype dtype, data, int n_threads) except -1:
        """Plan for the rows in `data.order`, or all of them, as a batch that changes no weight."""
        cdef const Py_ssize_t[::1] order = data.order
        self.order, self.step.rule = aligned(order), KEEP_GRADIENT
        self.prepare(
            shape, dtype, data, select(self.order, (<Rows?>data.inputs).n_rows).end, n_threads
        )
        self.paced = False
        return 0

    cdef void perform(self, Assignment *assignment) noexcept nogil:
        """Do one stage. Any thread may call this, beside others with other spans or pieces."""

    cdef int learn_from_batch(self, Selection rows, Py_ssize_t count, Tally *total) except -1 nogil:
        """Apply `self.step` to one batch, and add up its loss, penalty included.

        The weights stay as they are, and the result is false, if the rows weigh nothing or their
        loss is not finite.
        """
        if not self.paced:
            return take_step(self, rows, count, total)
        # With the workers or without, whichever has been faster of late.
        cdef double start = clock()
        self.crew.alone = self.pace.alone
        self.step.writing = OVERWRITE if self.pace.alone else self.shared_writing
        cdef bint stepped = take_step(self, rows, count, total)
        keep_pace(&self.pace, clock() - start, count)
        return stepped


cdef list make_visits(Learner job):
    """Give each piece of the first layer's weights its `Visits`. The result owns their memory."""
    cdef list owners = []
    cdef Visits *visits
    cdef Py_ssize_t i, rows
    for i in range(job.n_pieces):
        if job.pieces[i].layer == 0 and not job.pieces[i].is_bias:
            rows = job.workspace.shape.n_inputs  # as many as any piece can have
            memory = bytearray(sizeof(Visits) + (rows + 1) * sizeof(Py_ssize_t) + rows + CACHE_LINE)
            visits = job.pieces[i].visits = <Visits *><char *>memory
            visits.rows = <Py_ssize_t *>(visits + 1)
            visits.is_listed = <unsigned char *>(visits.rows + rows + 1)
            owners.append(memory)
    return owners


cdef double go_through_batch(Learner learner, real[::1] gradient) except? -1:
    """Return the loss of `prepare_batch`'s rows, and write the gradient: NaN if there is none."""
    cdef Selection rows = select(learner.order, learner.n_rows)
    cdef Tally total
    cdef bint defined
    learner.begin()
    try:
        with nogil:
            defined = take_step(learner, rows, rows.end, &total)
    finally:
        learner.end()
    if gradient is not None:
        unpack(learner.workspace, FIRST_MOMENT, gradient)
        if not defined:
            gradient[:] = NAN
    return total.loss / total.weight


cdef bint all_finite(Learner learner) noexcept:
    """Whether the weights are. Piece by piece, since what lies between may be a guard zone."""
    cdef Py_ssize_t size = learner.workspace.net.k.itemsize
    cdef Matrix weights
    cdef Piece piece
    for piece in learner.pieces[:learner.n_pieces]:
        weights = Matrix(
            learner.workspace.vectors.data + piece.start * size, 1, piece.size, 0, size
        )
        if not learner.workspace.net.k.all_finite(&weights):
            return False
    return True


cdef int take_step(Learner job, Selection rows, Py_ssize_t count, Tally *total) except -1 nogil:
    cdef Py_ssize_t done = 0
    cdef int i, parts = 1
    total[0] = Tally(0, 0)
    while done < count:
        job.round = Span(
            skipping(rows, done), min(count - done, job.plan.chunks * job.plan.chunk_rows), 0, 0
        )
        job.accumulate, job.updating = done > 0, False
        if job.plan.chunks > 1:
            run(&job.crew, chunks_task, <void *>job)
            parts = ceil_div(job.round.count, ceil_div(job.round.count, job.plan.chunks))
        else:
            run(&job.crew, rows_task, <void *>job)
            job.tallies[0][0] = tally(job.workspace, job.round)
        for i in range(parts):
            total.loss += job.tallies[i][0].loss
            total.weight += job.tallies[i][0].weight
        if done == 0:
            job.step.parts = parts
        done += job.round.count
        if job.plan.chunks == 1 and done < count:
            run(&job.crew, pieces_task, <void *>job)
        stay_alert(&job.crew, job.plan.row_cost * job.round.count)

    if total.weight == 0 or not isfinite(total.loss):
        return False
    job.step.scale, job.updating = 1 / total.weight, True
    run(&job.crew, pieces_task, <void *>job)
    for i in range(job.n_pieces):
        total.loss += 0.5 * job.step.penalty * job.pieces[i].squares[0]
    return True


cdef inline double sum_over(Workspace work, Place column, Span span) noexcept nogil:
    cdef char *block = rows_of(work.blocks, span.block, 1).data
    return work.net.k.total(block + (column.start + span.top) * work.net.k.itemsize, span.count)


cdef inline Tally tally(Workspace work, Span span) noexcept nogil:
    return Tally(
        sum_over(work, work.net.row_losses, span),
        sum_over(work, work.net.row_weights, span) if work.net.examples.weighted else span.count,
    )


cdef inline void find_errors(Learner job, Assignment *assignment, int share) noexcept nogil:
    assignment.stage, assignment.panel = LOSSES if job.losses_only else ERRORS, NULL
    # Transposing the weights pays only when several rows will use them.
    if job.round.count > 8 or job.always_transposes:
        assignment.panel = rows_of(job.workspace.panels, share, 1).data
    job.perform(assignment)


cdef inline void find_gradient(
    Learner job, Assignment *assignment, int chunk, Writing writing
) noexcept nogil:
    if not job.losses_only:
        assignment.stage, assignment.gradient = GRADIENT, 1 + job.moments + chunk
        assignment.writing = ACCUMULATE if job.accumulate else writing
        job.perform(assignment)


# The threads' tasks

cdef inline void learn_from_chunks(Learner job, int share) noexcept nogil:
    """Find the errors and the whole gradient of each of the share's chunks."""
    cdef Plan plan = job.plan
    cdef Py_ssize_t first, size = ceil_div(job.round.count, plan.chunks)
    cdef int chunk, i, end = (share + 1) * plan.chunks // plan.shares
    cdef Assignment assignment
    if job.step.writing == STREAM and not job.accumulate:
        fetch(job.workspace.vectors.data, job.workspace.vectors.row_step)
    for chunk in range(share * plan.chunks // plan.shares, end):
        first = chunk * size
        if first >= job.round.count:
            break
        assignment.span = Span(
            skipping(job.round.rows, first), min(size, job.round.count - first), share, 0
        )
        find_errors(job, &assignment, share)
        job.tallies[chunk][0] = tally(job.workspace, assignment.span)
        for i in range(job.n_pieces):
            assignment.piece = &job.pieces[i]
            find_gradient(
                job, &assignment, chunk,
                OVERWRITE if assignment.piece.share == share else job.step.writing,
            )


cdef inline void learn_from_rows(Learner job, int share) noexcept nogil:
    """Find the errors of the share's rows in the one block."""
    cdef Py_ssize_t first = boundary(job.round.count, share, job.plan.shares, job.plan.row_grain)
    cdef Py_ssize_t end = boundary(job.round.count, share + 1, job.plan.shares, job.plan.row_grain)
    cdef Assignment assignment
    if first < end:
        assignment.span = Span(skipping(job.round.rows, first), end - first, 0, first)
        find_errors(job, &assignment, share)


cdef inline void fetch_gradients(Learner job, int share) noexcept nogil:
    cdef Py_ssize_t i, chunk, size = job.workspace.net.k.itemsize
    cdef Matrix gradient
    for chunk in range(job.step.parts):
        gradient = rows_of(job.workspace.vectors, 1 + job.moments + chunk, 1)
        for i in range(job.n_pieces):
            if job.pieces[i].share == share:
                fetch(gradient.data + job.pieces[i].start * size, job.pieces[i].size * size)


cdef inline void learn_pieces(Learner job, int share) noexcept nogil:
    """Finish the gradient of each of the share's pieces, and update it while that is in cache."""
    cdef Assignment assignment
    cdef int i
    assignment.span = job.round
    if job.plan.chunks > 1 and job.step.writing == STREAM:
        fetch_gradients(job, share)
    for i in range(job.n_pieces):
        assignment.piece = &job.pieces[i]
        if assignment.piece.share != share:
            continue
        if job.plan.chunks == 1:
            find_gradient(job, &assignment, 0, OVERWRITE)
        if job.updating:
            assignment.stage = UPDATE
            job.perform(&assignment)


cdef void chunks_task(void *job, int share) noexcept nogil:
    learn_from_chunks(<Learner>job, share)


cdef void rows_task(void *job, int share) noexcept nogil:
    learn_from_rows(<Learner>job, share)


cdef void pieces_task(void *job, int share) noexcept nogil:
    learn_pieces(<Learner>job, share)
