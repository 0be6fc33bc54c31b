cimport numpy as cnp
from libc.string cimport memcpy

from fastnn._native.kernels cimport Kernels, Matrix, Selection, Source, ThresholdUnit
from fastnn._native.thread_pool cimport Job


cdef struct Classifier:
    # Either one class against the rest, with one unit, or all classes jointly, with a unit each.
    ThresholdUnit *units
    Py_ssize_t positive_class
    double loss  # in this epoch, with the penalty
    Py_ssize_t mistakes  # in this epoch
    Py_ssize_t rows_seen
    Py_ssize_t run  # the number of rows since the last mistake

    # The pocket holds the best weights so far. Other weights are checked against it on all rows.
    Py_ssize_t pocket_run
    double pocket_errors
    bint checked  # whether the current weights have been checked
    Py_ssize_t budget  # how many more rows this epoch's checks may score
    Py_ssize_t longest_unchecked_run  # since the last check, while the budget was overspent


cdef struct Margin:
    # `value` is sign * (the unit's score) - (the rival's score), and is positive if that is right.
    ThresholdUnit *unit
    ThresholdUnit *rival  # the best of the wrong classes, or NULL with only one unit
    double sign, value


cdef inline bint deserves_check(Classifier *classifier) noexcept nogil:
    """Whether the run is longer than the pocket's, and than any that the budget left unchecked."""
    if classifier.budget < 0:
        classifier.longest_unchecked_run = max(classifier.longest_unchecked_run, classifier.run)
    return classifier.run > max(classifier.pocket_run, classifier.longest_unchecked_run)


cdef inline void copy_to_pocket(
    const Kernels *kernels, ThresholdUnit *unit, Py_ssize_t n_columns
) noexcept nogil:
    kernels.reset_scale(unit, n_columns)
    memcpy(unit.pocket, unit.weights, n_columns * kernels.itemsize)
    unit.kept_bias = unit.bias


cdef class PerceptronWorkspace(Job):
    cdef const Kernels *kernels
    cdef Source inputs
    cdef const Py_ssize_t[::1] labels
    cdef const double[::1] row_weights  # or None
    cdef const double[::1] class_weights
    cdef double negative_weight, rate, bias_input, l1, l2
    cdef bint average, pocket
    cdef Py_ssize_t n_units  # in each classifier
    cdef double row_cost  # for one classifier

    cdef readonly Py_ssize_t n_classifiers
    cdef readonly Py_ssize_t rows_checked  # by all the checks against pockets
    cdef Py_ssize_t n_active  # the classifiers that have not yet stopped
    cdef Classifier **active
    cdef ThresholdUnit **active_units
    cdef Selection task_rows  # the rows that the threads are now going through

    cdef char *classifiers
    cdef Py_ssize_t classifier_step
    cdef Matrix weights, l1_applied
    cdef Matrix kept  # the sums for averaging, or the pockets
    cdef Matrix buffers  # room for one row of inputs for each thread
    cdef cnp.dtype dtype
    cdef object owners

    cdef int set_active(self, list active) except -1
    cdef Py_ssize_t rows_per_task(self) noexcept nogil
    cdef void train_on(self, Selection rows) noexcept nogil
    cdef void perform(
        self, Selection rows, Py_ssize_t first, Py_ssize_t end, char *buffer
    ) noexcept nogil
