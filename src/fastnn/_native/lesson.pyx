"""The memory of threshold units in training, and which thread trains which."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, isfinite

from fastnn._native.arena cimport Arena, allocate, take, take_matrix
from fastnn._native.crew cimport run
from fastnn._native.dispatch cimport kernels_for
from fastnn._native.plan cimport ROUND_COST, boundary
from fastnn._native.rows cimport Rows, aligned, copy, dense_source, real_source, select
from fastnn._native.views cimport CACHE_LINE, round_up, rows_of

cnp.import_array()


@cython.auto_pickle(False)
cdef class Lesson(Job):
    """Threshold units on a set of examples. The rule that trains them is `perform`.

    `coef` has a row for each class or, with two classes, one row for the second.
    """

    def __cinit__(
        self, Rows inputs not None, const Py_ssize_t[::1] labels not None,
        const double[::1] row_weights, const double[::1] class_weights not None,
        cnp.ndarray coef not None, const double[::1] intercept not None, rule, int n_threads,
    ):
        cdef Py_ssize_t n_units = len(intercept), n_classes = len(class_weights)
        self.inputs, self.labels = inputs.source, aligned(labels)
        self.row_weights, self.class_weights = aligned(row_weights), aligned(class_weights)
        if (
            n_classes < 2 or n_units != (n_classes if n_classes > 2 else 1)
            or np.shape(coef) != (n_units, inputs.n_columns)
            or select(self.labels, n_classes).end != inputs.n_rows
            or (row_weights is not None and len(row_weights) != inputs.n_rows)
        ):
            raise ValueError("The rows, labels and weights do not fit together.")
        self.dtype, self.k = coef.descr, kernels_for(coef.descr)
        self.rest_weight = self.class_weights[0] if n_units == 1 else 1
        self.rate, self.bias_input = rule.rate, rule.fit_intercept
        self.l1, self.l2, self.average, self.pocket = rule.l1, rule.l2, rule.average, rule.pocket
        self.width = n_units if rule.joint else 1
        # A strong L2 penalty has to settle all the weights every few rows.
        self.row_cost = self.width * (
            50 + inputs.n_entries / inputs.n_rows + inputs.n_columns * min(1, self.rate * self.l2)
        )
        self.n_problems = n_units // self.width
        self.crew.size = 1 if self.pocket else max(1, min(n_threads, self.n_problems))

        cdef Arena arena = Arena(NULL, 0)
        lay_out(self, &arena, n_units, inputs.n_columns)
        self.owners = allocate(&arena), inputs
        lay_out(self, &arena, n_units, inputs.n_columns)
        load(self, coef, aligned(intercept))

    cdef int choose_problems(self, list active) except -1:
        """Make these the problems of the next epoch."""
        cdef Py_ssize_t i, j
        self.check_idle()
        if not 0 < len(active) == len(set(active) & set(range(self.n_problems))):
            raise ValueError("The active problems must exist, and differ.")
        self.n_active = len(active)
        for i in range(self.n_active):
            self.active[i] = problem_at(self, active[i])
            self.active[i].loss = self.active[i].mistakes = 0
            self.active[i].credit = self.active[i].passed_over = 0
            for j in range(self.width):
                self.active_units[i * self.width + j] = &self.active[i].units[j]
        return 0

    cdef Py_ssize_t round_rows(self) noexcept nogil:
        """How many rows to take between looks at the clock."""
        return 1 + <Py_ssize_t>(ROUND_COST / (self.row_cost * self.n_active))

    cdef void learn_round(self, Selection rows) noexcept nogil:
        """Threads divide the problems between them, and each goes through all the rows."""
        self.round = rows
        run(&self.crew, problems_task, <void *>self)

    cdef void perform(
        self, Selection rows, Py_ssize_t first, Py_ssize_t end, char *buffer
    ) noexcept nogil:
        """Train the active problems from `first` to `end`. `buffer` has room for a row."""

    def is_finite(self):
        """Whether all the weights and biases are."""
        cdef Py_ssize_t i
        for i in range(self.weights.rows):
            if not isfinite(unit_at(self, i).bias + unit_at(self, i).kept_bias):
                return False
        return self.k.all_finite(&self.weights) and self.k.all_finite(&self.kept)

    def current(self):
        """The rule's own weights and biases."""
        return export(self, self.weights), np.array(
            [unit_at(self, i).bias for i in range(self.weights.rows)]
        )

    def rows_seen(self):
        """How many rows each unit has met."""
        return np.array(
            [problem_at(self, i // self.width).rows_seen for i in range(self.weights.rows)]
        )

    def result(self):
        """The weights and biases to predict with: averaged, pocketed, or else the current."""
        if self.kept.rows == 0 or problem_at(self, 0).rows_seen == 0:
            return self.current()
        coef = export(self, self.kept)
        intercept = np.array([unit_at(self, i).kept_bias for i in range(self.kept.rows)])
        if self.average:
            coef /= self.rows_seen()[:, np.newaxis]
            intercept /= self.rows_seen()
        return coef, intercept


cdef inline void learn_problems(Lesson job, int share) noexcept nogil:
    cdef Py_ssize_t first = boundary(job.n_active, share, job.crew.size, 1)
    cdef Py_ssize_t end = boundary(job.n_active, share + 1, job.crew.size, 1)
    if first < end:
        job.perform(job.round, first, end, rows_of(job.buffers, share, 1).data)


cdef void problems_task(void *job, int share) noexcept nogil:
    learn_problems(<Lesson>job, share)


cdef inline Problem *problem_at(Lesson job, Py_ssize_t i) noexcept:
    return <Problem *>(job.problems + i * job.problem_step)


cdef inline Neuron *unit_at(Lesson job, Py_ssize_t i) noexcept:
    return &problem_at(job, i // job.width).units[i % job.width]


cdef void lay_out(Lesson job, Arena *arena, Py_ssize_t n_units, Py_ssize_t n_columns) noexcept:
    cdef Py_ssize_t size = job.k.itemsize
    job.weights = take_matrix(arena, n_units, n_columns, size)
    job.paid = take_matrix(arena, n_units if job.l1 else 0, n_columns, size)
    job.kept = take_matrix(arena, n_units if job.average or job.pocket else 0, n_columns, size)
    job.buffers = take_matrix(arena, job.crew.size, 0 if job.inputs.indptr else n_columns, size)
    job.active = <Problem **>take(arena, job.n_problems * sizeof(Problem *))
    job.active_units = <Neuron **>take(arena, n_units * sizeof(Neuron *))
    # A problem and its units lie together, well away from those of another thread.
    job.problem_step = round_up(sizeof(Problem) + job.width * sizeof(Neuron), 8 * CACHE_LINE)
    job.problems = take(arena, job.n_problems * job.problem_step)


cdef int load(Lesson job, cnp.ndarray coef, const double[::1] intercept) except -1:
    cdef Problem *problem
    cdef Neuron *unit
    cdef Py_ssize_t i
    copy(job.k, dense_source(coef), job.weights)
    if job.pocket:
        copy(job.k, dense_source(coef), job.kept)
    for i in range(job.n_problems):
        problem = problem_at(job, i)
        problem.units, problem.pocket_errors = <Neuron *>(problem + 1), INFINITY
        problem.positive = i if job.n_problems > 1 else 1
    for i in range(job.weights.rows):
        unit = unit_at(job, i)
        unit.weights = rows_of(job.weights, i, 1).data
        unit.scale, unit.bias, unit.penalized = 1, intercept[i], job.l1 != 0 or job.l2 != 0
        if job.l1:
            unit.paid = rows_of(job.paid, i, 1).data
        if job.average:
            unit.total = rows_of(job.kept, i, 1).data
        if job.pocket:
            unit.pocket, unit.kept_bias = rows_of(job.kept, i, 1).data, unit.bias
        job.k.settle(unit, job.weights.columns)
    return 0


cdef cnp.ndarray export(Lesson job, Matrix values):
    cdef cnp.ndarray out = np.empty((values.rows, values.columns), job.dtype)
    cdef Source matrix = dense_source(out)
    copy(job.k, real_source(job.k, values), matrix.values)
    return out
