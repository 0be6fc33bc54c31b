# The Python face of the perceptron's loop.

from libc.math cimport INFINITY, isfinite

from fastnn._native cimport Matrix, Neuron, Source


def shuffled_range(Py_ssize_t count, unsigned int seed):
    """scikit-learn's permutation: Fisher-Yates, driven by Marsaglia's 32-bit xorshift."""
    result = np.arange(count, dtype=np.intp)
    cdef Py_ssize_t[::1] order = result
    cdef Py_ssize_t i, j
    cdef unsigned int state = seed or 1
    with nogil:
        for i in range(count - 1):
            state ^= state << 13
            state ^= state >> 17
            state ^= state << 5
            j = i + <Py_ssize_t>(state & 0x7FFFFFFFU) % (count - i)
            order[i], order[j] = order[j], order[i]
    return result


@cython.final
@cython.auto_pickle(False)
cdef class PerceptronTrainer:
    """Threshold units in training on a set of examples. `with` keeps its threads running.

    `coef` has a row for each class or, with two classes, one row for the second.
    """

    cdef Lesson job
    cdef char *problems
    cdef Py_ssize_t problem_step
    cdef Matrix weights, paid, kept  # `kept` holds the sums for the average, or the pockets
    cdef cnp.dtype dtype
    cdef object owners
    cdef bint busy
    cdef readonly Py_ssize_t n_problems

    def __cinit__(
        self, Rows inputs not None, const Py_ssize_t[::1] labels not None,
        const double[::1] row_weights, const double[::1] class_weights not None,
        cnp.ndarray coef not None, const double[::1] intercept not None, rule, int n_threads,
    ):
        cdef Lesson *job = &self.job
        cdef Py_ssize_t n_units = len(intercept), n_classes = len(class_weights)
        labels, intercept = aligned(labels), aligned(intercept)
        row_weights, class_weights = aligned(row_weights), aligned(class_weights)
        if (
            n_classes < 2 or n_units != (n_classes if n_classes > 2 else 1)
            or np.shape(coef) != (n_units, inputs.n_columns)
            or select(labels, n_classes).end != inputs.n_rows
            or (row_weights is not None and len(row_weights) != inputs.n_rows)
        ):
            raise ValueError("The rows, labels and weights do not fit together.")
        self.dtype = coef.descr
        job.k, job.source, job.labels = kernels_for(self.dtype), inputs.source, &labels[0]
        if row_weights is not None:
            job.row_weights = &row_weights[0]
        job.class_weights = &class_weights[0]
        job.rest_weight = class_weights[0] if n_units == 1 else 1
        job.rate, job.bias_input, job.l1, job.l2 = rule.rate, rule.fit_intercept, rule.l1, rule.l2
        job.average, job.pocket = rule.average, rule.pocket
        job.width = n_units if rule.joint else 1
        # A strong L2 penalty has to settle all the weights every few rows.
        job.row_cost = job.width * (
            50 + inputs.n_entries / inputs.n_rows + inputs.n_columns * min(1, job.rate * job.l2)
        )
        self.n_problems = n_units // job.width
        job.crew.size = 1 if job.pocket else max(1, min(n_threads, self.n_problems))

        cdef Arena arena = Arena(NULL, 0)
        self.lay_out(&arena, n_units, inputs.n_columns)
        self.owners = allocate(&arena), inputs, labels, row_weights, class_weights
        self.lay_out(&arena, n_units, inputs.n_columns)
        self.load(coef, intercept)

    cdef void lay_out(self, Arena *arena, Py_ssize_t n_units, Py_ssize_t n_columns) noexcept:
        cdef Lesson *job = &self.job
        cdef Py_ssize_t size = job.k.itemsize
        self.weights = take_matrix(arena, n_units, n_columns, size)
        self.paid = take_matrix(arena, n_units if job.l1 else 0, n_columns, size)
        self.kept = take_matrix(arena, n_units if job.average or job.pocket else 0, n_columns, size)
        job.buffers = take_matrix(arena, job.crew.size, 0 if job.source.indptr else n_columns, size)
        job.active = <Problem **>take(arena, self.n_problems * sizeof(Problem *))
        job.active_units = <Neuron **>take(arena, n_units * sizeof(Neuron *))
        # A problem and its units lie together, well away from those of another thread.
        self.problem_step = round_up(sizeof(Problem) + job.width * sizeof(Neuron), 8 * CACHE_LINE)
        self.problems = take(arena, self.n_problems * self.problem_step)

    cdef Problem *problem(self, Py_ssize_t i) noexcept:
        return <Problem *>(self.problems + i * self.problem_step)

    cdef Neuron *unit(self, Py_ssize_t i) noexcept:
        return &self.problem(i // self.job.width).units[i % self.job.width]

    cdef int load(self, cnp.ndarray coef, const double[::1] intercept) except -1:
        cdef Lesson *job = &self.job
        cdef Problem *problem
        cdef Neuron *unit
        cdef Py_ssize_t i
        copy(job.k, dense_source(coef), self.weights)
        if job.pocket:
            copy(job.k, dense_source(coef), self.kept)
        for i in range(self.n_problems):
            problem = self.problem(i)
            problem.units, problem.pocket_errors = <Neuron *>(problem + 1), INFINITY
            problem.positive = i if self.n_problems > 1 else 1
        for i in range(self.weights.rows):
            unit = self.unit(i)
            unit.weights = rows_of(self.weights, i, 1).data
            unit.scale, unit.bias, unit.penalized = 1, intercept[i], job.l1 != 0 or job.l2 != 0
            if job.l1:
                unit.paid = rows_of(self.paid, i, 1).data
            if job.average:
                unit.total = rows_of(self.kept, i, 1).data
            if job.pocket:
                unit.pocket, unit.kept_bias = rows_of(self.kept, i, 1).data, unit.bias
            job.k.settle(unit, self.weights.columns)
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

    cdef int check_idle(self) except -1:
        if self.busy:
            raise RuntimeError("The workspace is in use.")
        return 0

    def epoch(self, const Py_ssize_t[::1] order not None, list active not None):
        """Train the `active` problems on the rows in `order`. List their losses and mistakes."""
        cdef Lesson *job = &self.job
        cdef Py_ssize_t i, j
        self.check_idle()
        if not 0 < len(active) == len(set(active) & set(range(self.n_problems))):
            raise ValueError("The active problems must exist, and differ.")
        order = aligned(order)
        job.rows, job.n_active = select(order, job.source.values.rows), len(active)
        for i in range(job.n_active):
            job.active[i] = self.problem(active[i])
            job.active[i].loss = job.active[i].mistakes = 0
            for j in range(job.width):
                job.active_units[i * job.width + j] = &job.active[i].units[j]
        self.busy = True
        try:
            with nogil:
                leave_python(&job.crew)
                perceptron_epoch(job)
                return_to_python(&job.crew)
        finally:
            for i in range(job.n_active * job.width):
                job.k.settle(job.active_units[i], self.weights.columns)
            self.busy = False
        return (
            [job.active[i].loss / job.rows.end for i in range(job.n_active)],
            [job.active[i].mistakes for i in range(job.n_active)],
        )

    def is_finite(self):
        """Whether all the weights and biases are."""
        cdef Py_ssize_t i
        for i in range(self.weights.rows):
            if not isfinite(self.unit(i).bias + self.unit(i).kept_bias):
                return False
        return self.job.k.all_finite(&self.weights) and self.job.k.all_finite(&self.kept)

    def current(self):
        """The rule's own weights and biases."""
        return self.export(self.weights), np.array(
            [self.unit(i).bias for i in range(self.weights.rows)]
        )

    def rows_seen(self):
        """How many rows each unit has met."""
        return np.array(
            [self.problem(i // self.job.width).rows_seen for i in range(self.weights.rows)]
        )

    def result(self):
        """The weights and biases to predict with: averaged, pocketed, or else the current."""
        if self.kept.rows == 0 or self.problem(0).rows_seen == 0:
            return self.current()
        coef = self.export(self.kept)
        intercept = np.array([self.unit(i).kept_bias for i in range(self.kept.rows)])
        if self.job.average:
            coef /= self.rows_seen()[:, np.newaxis]
            intercept /= self.rows_seen()
        return coef, intercept

    cdef cnp.ndarray export(self, Matrix values):
        cdef cnp.ndarray out = np.empty((values.rows, values.columns), self.dtype)
        cdef Source matrix = dense_source(out)
        copy(self.job.k, real_source(self.job.k, values), matrix.values)
        return out
