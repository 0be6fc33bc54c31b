"""The memory of perceptrons in training, and which thread trains which classifier."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, isfinite

from fastnn._native.arena cimport Arena, allocate, take, take_matrix
from fastnn._native.dispatch cimport kernels_for
from fastnn._native.partition cimport TASK_COST, boundary
from fastnn._native.rows cimport Rows, aligned, copy, dense_source, real_source, select
from fastnn._native.thread_pool cimport begin_step, parallel_for
from fastnn._native.views cimport CACHE_LINE, round_up, rows_of

cnp.import_array()


@cython.auto_pickle(False)
cdef class PerceptronWorkspace(Job):
    """The weights and counters of perceptrons in training. The learning rule is `perform`.

    `coef` has a row for each class. With two classes, it has just one row, for the second.
    """

    def __cinit__(
        self, Rows inputs not None, const Py_ssize_t[::1] labels not None,
        const double[::1] row_weights, const double[::1] class_weights not None,
        cnp.ndarray coef not None, const double[::1] intercept not None, rule, int n_threads,
    ):
        cdef Py_ssize_t n_coefs = len(intercept), n_classes = len(class_weights)
        self.inputs, self.labels = inputs.source, aligned(labels)
        self.row_weights, self.class_weights = aligned(row_weights), aligned(class_weights)
        if (
            n_classes < 2 or n_coefs != (n_classes if n_classes > 2 else 1)
            or np.shape(coef) != (n_coefs, inputs.n_columns)
            or select(self.labels, n_classes).end != inputs.n_rows
            or (row_weights is not None and len(row_weights) != inputs.n_rows)
        ):
            raise ValueError("The shapes of the rows, labels and weights do not match.")
        self.dtype, self.kernels = coef.descr, kernels_for(coef.descr)
        self.negative_weight = self.class_weights[0] if n_coefs == 1 else 1
        self.rate, self.bias_input = rule.rate, rule.fit_intercept
        self.l1, self.l2, self.average, self.pocket = rule.l1, rule.l2, rule.average, rule.pocket
        self.n_units = n_coefs if rule.joint else 1
        # Under a strong L2 penalty, the scale is folded into all the weights every few rows.
        self.row_cost = self.n_units * (
            50 + inputs.n_entries / inputs.n_rows + inputs.n_columns * min(1, self.rate * self.l2)
        )
        self.n_classifiers = n_coefs // self.n_units
        self.n_threads = 1 if self.pocket else max(1, min(n_threads, self.n_classifiers))

        cdef Arena arena = Arena(NULL, 0)
        lay_out(self, &arena, n_coefs, inputs.n_columns)
        self.owners = allocate(&arena), inputs
        lay_out(self, &arena, n_coefs, inputs.n_columns)
        load(self, coef, aligned(intercept))

    cdef int set_active(self, list active) except -1:
        """Choose the classifiers that the next epoch trains, and reset their counters."""
        cdef Py_ssize_t i, j
        self.check_idle()
        if not 0 < len(active) == len(set(active) & set(range(self.n_classifiers))):
            raise ValueError("The active classifiers must exist, and be distinct.")
        self.n_active = len(active)
        for i in range(self.n_active):
            self.active[i] = classifier_at(self, active[i])
            self.active[i].loss = self.active[i].mistakes = 0
            self.active[i].budget = self.active[i].longest_unchecked_run = 0
            for j in range(self.n_units):
                self.active_units[i * self.n_units + j] = &self.active[i].units[j]
        return 0

    cdef Py_ssize_t rows_per_task(self) noexcept nogil:
        """Return how many rows to train on between checks for signals."""
        return 1 + <Py_ssize_t>(TASK_COST / (self.row_cost * self.n_active))

    cdef void train_on(self, Selection rows) noexcept nogil:
        """Divide the classifiers among the threads, each of which goes through all the rows."""
        self.task_rows = rows
        begin_step(self, self.n_active * (rows.end - rows.first))
        parallel_for(self, classifiers_task)

    cdef void perform(
        self, Selection rows, Py_ssize_t first, Py_ssize_t end, char *buffer
    ) noexcept nogil:
        """Train the active classifiers from `first` to `end`. `buffer` has room for a row."""

    def is_finite(self):
        """Return whether all the weights and biases are finite."""
        cdef Py_ssize_t i
        for i in range(self.weights.rows):
            if not isfinite(unit_at(self, i).bias + unit_at(self, i).kept_bias):
                return False
        return self.kernels.all_finite(&self.weights) and self.kernels.all_finite(&self.kept)

    def current(self):
        """Return the latest weights and biases, which training goes on from."""
        return export(self, self.weights), np.array(
            [unit_at(self, i).bias for i in range(self.weights.rows)]
        )

    def rows_seen(self):
        """Return how many rows each unit has been trained on."""
        return np.array(
            [classifier_at(self, i // self.n_units).rows_seen for i in range(self.weights.rows)]
        )

    def result(self):
        """Return the weights and biases to predict with: the average, the pocket, or the latest."""
        if self.kept.rows == 0 or classifier_at(self, 0).rows_seen == 0:
            return self.current()
        coef = export(self, self.kept)
        intercept = np.array([unit_at(self, i).kept_bias for i in range(self.kept.rows)])
        if self.average:
            coef /= self.rows_seen()[:, np.newaxis]
            intercept /= self.rows_seen()
        return coef, intercept


cdef inline void process_classifiers(PerceptronWorkspace job, int thread) noexcept nogil:
    cdef Py_ssize_t first = boundary(job.n_active, thread, job.n_threads, 1)
    cdef Py_ssize_t end = boundary(job.n_active, thread + 1, job.n_threads, 1)
    if first < end:
        job.perform(job.task_rows, first, end, rows_of(job.buffers, thread, 1).data)


cdef void classifiers_task(void *job, int thread) noexcept nogil:
    process_classifiers(<PerceptronWorkspace>job, thread)


cdef inline Classifier *classifier_at(PerceptronWorkspace job, Py_ssize_t i) noexcept:
    return <Classifier *>(job.classifiers + i * job.classifier_step)


cdef inline ThresholdUnit *unit_at(PerceptronWorkspace job, Py_ssize_t i) noexcept:
    return &classifier_at(job, i // job.n_units).units[i % job.n_units]


cdef void lay_out(
    PerceptronWorkspace job, Arena *arena, Py_ssize_t n_coefs, Py_ssize_t n_columns
) noexcept:
    cdef Py_ssize_t size = job.kernels.itemsize
    job.weights = take_matrix(arena, n_coefs, n_columns, size)
    job.l1_applied = take_matrix(arena, n_coefs if job.l1 else 0, n_columns, size)
    job.kept = take_matrix(arena, n_coefs if job.average or job.pocket else 0, n_columns, size)
    job.buffers = take_matrix(arena, job.n_threads, 0 if job.inputs.indptr else n_columns, size)
    job.active = <Classifier **>take(arena, job.n_classifiers * sizeof(Classifier *))
    job.active_units = <ThresholdUnit **>take(arena, n_coefs * sizeof(ThresholdUnit *))
    # A classifier is stored next to its units, and shares no cache line with another thread's.
    job.classifier_step = round_up(
        sizeof(Classifier) + job.n_units * sizeof(ThresholdUnit), 8 * CACHE_LINE
    )
    job.classifiers = take(arena, job.n_classifiers * job.classifier_step)


cdef int load(PerceptronWorkspace job, cnp.ndarray coef, const double[::1] intercept) except -1:
    cdef Classifier *classifier
    cdef ThresholdUnit *unit
    cdef Py_ssize_t i
    copy(job.kernels, dense_source(coef), job.weights)
    if job.pocket:
        copy(job.kernels, dense_source(coef), job.kept)
    for i in range(job.n_classifiers):
        classifier = classifier_at(job, i)
        classifier.units, classifier.pocket_errors = <ThresholdUnit *>(classifier + 1), INFINITY
        classifier.positive_class = i if job.n_classifiers > 1 else 1
    for i in range(job.weights.rows):
        unit = unit_at(job, i)
        unit.weights = rows_of(job.weights, i, 1).data
        unit.scale, unit.bias, unit.penalized = 1, intercept[i], job.l1 != 0 or job.l2 != 0
        if job.l1:
            unit.l1_applied = rows_of(job.l1_applied, i, 1).data
        if job.average:
            unit.weight_sum = rows_of(job.kept, i, 1).data
        if job.pocket:
            unit.pocket, unit.kept_bias = rows_of(job.kept, i, 1).data, unit.bias
        job.kernels.reset_scale(unit, job.weights.columns)
    return 0


cdef cnp.ndarray export(PerceptronWorkspace job, Matrix values):
    cdef cnp.ndarray out = np.empty((values.rows, values.columns), job.dtype)
    cdef Source matrix = dense_source(out)
    copy(job.kernels, real_source(job.kernels, values), matrix.values)
    return out
