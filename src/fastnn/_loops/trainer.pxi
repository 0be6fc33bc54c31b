# The Python face of the training loops.

from fastnn._native cimport (
    ADAM, KEEP_GRADIENT, MOMENTUM, NESTEROV, STREAM, Kernels, Selection, Step, Writing,
)

cdef enum:
    WEIGHTS, FIRST_MOMENT, SECOND_MOMENT  # the padded vectors; the gradients follow

cdef dict RULES = {"momentum": MOMENTUM, "nesterov": NESTEROV, "adam": ADAM}


@cython.auto_pickle(False)
cdef class Learner:
    """A network's workspace on a set of examples. `with` keeps its threads running."""

    cdef Job job
    cdef Architecture shape
    cdef Needs needs
    cdef object owners
    cdef Py_ssize_t n_rows
    cdef int moments
    cdef bint keeps_slopes, busy

    cdef int prepare(
        self, Architecture shape, cnp.dtype dtype, Rows inputs, Rows targets, Rows row_weights,
        double alpha, Py_ssize_t batch_size, int moments, int n_threads,
    ) except -1:
        cdef Job *job = &self.job
        if batch_size < 1 or n_threads < 1:
            raise ValueError("The batch size and the number of threads must be positive.")
        job.plan = make_plan(shape.n_weights, shape.row_cost(inputs), batch_size, n_threads)
        job.find_errors, job.find_gradient = find_errors, find_gradient
        job.online = batch_size == 1 and not inputs.is_sparse and job.step.rule != KEEP_GRADIENT
        if job.online:
            job.plan.shares = 1
        self.needs = Needs(
            block_rows=job.plan.chunk_rows, blocks=job.plan.shares if job.plan.chunks > 1 else 1,
            vectors=1 + moments + (0 if job.online else job.plan.chunks),
            learners=job.plan.shares, slopes=self.keeps_slopes, dense_inputs=False,
        )
        workspace = build(&job.net, shape, dtype, inputs, self.needs)

        job.targets = companion(targets, inputs.n_rows, job.net.targets.columns)
        job.weighted = row_weights is not None
        if job.weighted:
            job.row_weights = companion(row_weights, inputs.n_rows, 1)
        pieces = bytearray(job.net.depth * (MAX_PIECES + 1) * sizeof(Piece))
        job.pieces = <Piece *><char *>pieces
        job.n_pieces = cut_pieces(&job.net, job.plan, shape.n_weights, job.pieces)
        cdef Py_ssize_t i, room = job.n_pieces + 2 * CACHE_LINE // sizeof(double)  # for each share
        squares = bytearray(job.plan.shares * room * sizeof(double))
        for i in range(job.n_pieces):
            job.pieces[i].squares = <double *><char *>squares + job.pieces[i].share * room + i

        # Threads read few of each other's weights when a large network has sparse inputs.
        if job.plan.shares > 1 and (job.plan.chunks > 1 or not inputs.is_sparse):
            job.step.writing = job.shared_writing = STREAM
        job.paced = job.plan.shares > 1 and job.plan.row_cost * batch_size < SHORT_STEP
        job.step.penalty, job.crew.size = alpha, job.plan.shares
        job.step.part_step = job.net.vector_step
        job.step.first_moment = FIRST_MOMENT * job.net.vector_step
        job.step.second_moment = SECOND_MOMENT * job.net.vector_step
        job.step.gradient = (1 + moments) * job.net.vector_step
        self.shape, self.owners = shape, (workspace, pieces, squares, targets, row_weights)
        self.n_rows, self.moments = inputs.n_rows, moments
        return 0

    def __enter__(self):
        self.check_idle()
        assemble(&self.job.crew)
        return self

    def __exit__(self, *exception):
        self.check_idle()
        dismiss(&self.job.crew)

    def __dealloc__(self):
        dismiss(&self.job.crew)

    @property
    def n_threads(self):
        """How many of the threads on offer the work can use."""
        return self.job.crew.size

    cdef int check_idle(self) except -1:
        if self.busy or self.shape is None:
            raise RuntimeError("The workspace is in use, or was never prepared.")
        return 0

    cdef int load_vector(self, int vector, cnp.ndarray flat) except -1:
        self.check_idle()
        self.shape.check(flat)
        pack(&self.job.net, dense_source(flat), vector)
        return 0

    cdef int store_vector(self, int vector, cnp.ndarray flat) except -1:
        self.check_idle()
        self.shape.check(flat)
        unpack(&self.job.net, vector, writable(flat, self.job.net.k))
        return 0


cdef Source companion(Rows values, Py_ssize_t n_rows, Py_ssize_t n_columns) except *:
    if values.is_sparse or values.n_rows != n_rows or values.n_columns != n_columns:
        raise ValueError(
            f"Expected dense targets or weights of shape ({n_rows}, {n_columns}), "
            f"not ({values.n_rows}, {values.n_columns})."
        )
    return values.source


@cython.final
@cython.auto_pickle(False)
cdef class Trainer(Learner):
    """Stochastic descent. The weights and the rule's moments live here between epochs."""

    cdef Epoch progress

    def __cinit__(
        self, Architecture shape not None, cnp.dtype dtype not None, Rows inputs not None,
        Rows targets not None, Rows row_weights, double alpha, Py_ssize_t batch_size, rule,
        double first_decay, double second_decay, double epsilon, int n_threads,
        double weight_decay=0, double dropout=0,
    ):
        if not 0 <= dropout < 1:
            raise ValueError("The share of units to drop must be at least 0 and below 1.")
        self.keeps_slopes = dropout > 0
        cdef Step *step = &self.job.step
        step.rule, step.epsilon = RULES[rule], epsilon
        step.first_decay, step.second_decay = first_decay, second_decay
        self.prepare(
            shape, dtype, inputs, targets, row_weights, alpha, batch_size,
            2 if step.rule == ADAM else 1, n_threads,
        )
        self.job.net.dropout = dropout
        self.progress.batch_size, self.progress.weight_decay = batch_size, weight_decay

    @property
    def steps(self):
        """The updates so far, which Adam's corrections depend on."""
        return self.progress.steps

    @steps.setter
    def steps(self, steps):
        self.progress.steps = steps

    @property
    def rows_done(self):
        """How far the last epoch got."""
        return self.progress.rows_done

    def load(self, *vectors):
        """Take the weights and, if given, the moments after them."""
        for i in range(min(len(vectors), 1 + self.moments)):
            self.load_vector(i, <cnp.ndarray?>vectors[i])

    def store(self, *vectors):
        """Write out the weights and, if given room, the moments after them."""
        for i in range(min(len(vectors), 1 + self.moments)):
            self.store_vector(i, <cnp.ndarray?>vectors[i])

    def is_finite(self):
        """Whether all the weights are."""
        cdef const Kernels *k = self.job.net.k
        cdef Matrix weights
        cdef Piece piece
        for piece in self.job.pieces[:self.job.n_pieces]:
            weights = Matrix(piece.weights, 1, piece.size, 0, k.itemsize)
            if not k.all_finite(&weights):
                return False
        return True

    def epoch(
        self, const Py_ssize_t[::1] order, double rate, const double[::1] rate_factors=None,
        unsigned long long dropout_key=0, double seconds=INFINITY,
    ):
        """Train on the rows in `order`, for at most `seconds`. Return the batches' mean loss."""
        order, rate_factors = aligned(order), aligned(rate_factors)
        cdef Selection rows = select(order, self.n_rows)
        cdef Epoch *epoch = &self.progress
        self.check_idle()
        epoch.rate, epoch.rate_factors = rate, NULL
        if rate_factors is not None:
            if rate_factors.shape[0] != ceil_div(rows.end, epoch.batch_size):
                raise ValueError("There must be a factor for the rate of each batch.")
            epoch.rate_factors = &rate_factors[0]
        epoch.deadline = clock() + seconds if isfinite(seconds) else 0
        self.job.net.dropout_key, self.busy = dropout_key, True
        try:
            with nogil:
                leave_python(&self.job.crew)
                run_epoch(&self.job, rows, epoch)
                return_to_python(&self.job.crew)
        finally:
            self.busy = False
        return epoch.mean_loss


@cython.auto_pickle(False)
cdef class Batch(Learner):
    """The rows in `order`, or all of them, as one batch that changes no weight."""

    cdef const Py_ssize_t[::1] order

    cdef int prepare_batch(
        self, Architecture shape, cnp.dtype dtype, Rows inputs, Rows targets, Rows row_weights,
        double alpha, const Py_ssize_t[::1] order, int n_threads,
    ) except -1:
        order = aligned(order)
        self.order, self.job.step.rule = order, KEEP_GRADIENT
        return self.prepare(
            shape, dtype, inputs, targets, row_weights, alpha, select(order, inputs.n_rows).end,
            1, n_threads,
        )

    cdef double go_through(self, cnp.ndarray gradient) except? -1:
        """Return the loss, and write the gradient: NaN where there is none."""
        cdef Selection rows = select(self.order, self.n_rows)
        cdef Tally total
        cdef bint defined
        self.busy = True
        try:
            with nogil:
                leave_python(&self.job.crew)
                defined = learn_from_batch(&self.job, rows, rows.end, &total)
                return_to_python(&self.job.crew)
        finally:
            self.busy = False
        if gradient is not None:
            self.store_vector(FIRST_MOMENT, gradient)
            if not defined:
                gradient.fill(NAN)
        return total.loss / total.weight


cdef void skip_gradient(
    Job *job, Span span, Piece *piece, Py_ssize_t offset, Writing writing
) noexcept nogil:
    pass


@cython.final
@cython.auto_pickle(False)
cdef class Differentiator(Batch):
    """The loss of one batch, and its gradient."""

    def __cinit__(
        self, Architecture shape not None, cnp.dtype dtype not None, Rows inputs not None,
        Rows targets not None, Rows row_weights, double alpha, const Py_ssize_t[::1] order,
        int n_threads,
    ):
        self.prepare_batch(shape, dtype, inputs, targets, row_weights, alpha, order, n_threads)

    def evaluate(self, cnp.ndarray weights not None, cnp.ndarray gradient):
        """Return the loss at `weights`. Write the gradient too, unless that is None."""
        self.load_vector(WEIGHTS, weights)
        if gradient is None:
            self.job.find_errors, self.job.find_gradient = find_losses, skip_gradient
        else:
            self.job.find_errors, self.job.find_gradient = find_errors, find_gradient
        return self.go_through(gradient)
