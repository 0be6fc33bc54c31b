cimport numpy as cnp
from libc.string cimport memcpy

from fastnn._native.crew cimport Job
from fastnn._native.kernels cimport Kernels, Matrix, Neuron, Selection, Source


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
    Py_ssize_t credit  # how many rows this epoch's comparisons may still read
    Py_ssize_t passed_over  # the longest run since the last one, while the credit was negative


cdef struct Verdict:
    # The row is on the right side if margin = sign * unit's score - rival's score is positive.
    Neuron *unit
    Neuron *rival  # or NULL
    double sign, margin


cdef inline bint is_due(Problem *problem) noexcept nogil:
    """Whether a run has earned a comparison with the pocket. Scarce ones go to the longest runs."""
    if problem.credit < 0:
        problem.passed_over = max(problem.passed_over, problem.run)
    return problem.run > max(problem.pocket_run, problem.passed_over)


cdef inline void fill_pocket(const Kernels *k, Neuron *unit, Py_ssize_t n_columns) noexcept nogil:
    k.settle(unit, n_columns)
    memcpy(unit.pocket, unit.weights, n_columns * k.itemsize)
    unit.kept_bias = unit.bias


cdef class Lesson(Job):
    cdef const Kernels *k
    cdef Source inputs
    cdef const Py_ssize_t[::1] labels
    cdef const double[::1] row_weights  # or None
    cdef const double[::1] class_weights
    cdef double rest_weight, rate, bias_input, l1, l2
    cdef bint average, pocket
    cdef Py_ssize_t width  # units in each problem
    cdef double row_cost  # for one problem

    cdef readonly Py_ssize_t n_problems
    cdef readonly Py_ssize_t rows_checked  # in all the comparisons with pockets
    cdef Py_ssize_t n_active
    cdef Problem **active
    cdef Neuron **active_units
    cdef Selection round  # the rows of the threads' present task

    cdef char *problems
    cdef Py_ssize_t problem_step
    cdef Matrix weights, paid, kept  # `kept` holds the sums for the average, or the pockets
    cdef Matrix buffers  # a row for each thread
    cdef cnp.dtype dtype
    cdef object owners

    cdef int choose_problems(self, list active) except -1
    cdef Py_ssize_t round_rows(self) noexcept nogil
    cdef void learn_round(self, Selection rows) noexcept nogil
    cdef void perform(
        self, Selection rows, Py_ssize_t first, Py_ssize_t end, char *buffer
    ) noexcept nogil
