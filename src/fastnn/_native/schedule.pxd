cimport numpy as cnp

from fastnn._native.crew cimport Job
from fastnn._native.kernels cimport Selection, Step, Writing
from fastnn._native.plan cimport MAX_CHUNKS, Pace, Piece, Plan
from fastnn._native.shape cimport Shape
from fastnn._native.views cimport CACHE_LINE, Span, real
from fastnn._native.workspace cimport Workspace


cdef enum Stage:
    LOSSES  # of a span's rows
    ERRORS  # their losses, and their errors at every layer
    GRADIENT  # of a piece, summed over a span's rows
    UPDATE  # of a piece


cdef struct Assignment:
    # What the schedule asks of the algorithm at one time.
    Stage stage
    Span span
    char *panel  # for the backward pass to transpose weights through, or NULL
    Piece *piece
    int gradient  # the vector that the gradient goes to, and how
    Writing writing


cdef struct Tally:
    double loss, weight  # both summed over rows


cdef class Learner(Job):
    cdef readonly Workspace workspace
    cdef object owners, copies
    cdef Py_ssize_t n_rows
    cdef const Py_ssize_t[::1] order  # of the one batch, after `prepare_batch`
    cdef Plan plan
    cdef Piece *pieces
    cdef int n_pieces, moments
    cdef bint keeps_slopes, always_transposes, losses_only, lazy, bfloat16  # a subclass sets these
    cdef bint online  # whether each batch is one dense row, with no vector for its gradient
    cdef bint paced
    cdef Writing shared_writing  # of what other threads will read

    # Threads wait for each cache line that another has written, so what changes stays apart.
    cdef char[CACHE_LINE] before_changes
    cdef Span round  # the rows now in the blocks
    cdef bint accumulate  # whether earlier rounds of this batch have begun the gradient
    cdef bint updating  # whether this round ends the batch
    cdef Step step
    cdef Tally[MAX_CHUNKS][8] tallies  # each chunk writes its first
    cdef Pace pace

    cdef int prepare(
        self, Shape shape, cnp.dtype dtype, data, Py_ssize_t batch_size, int n_threads
    ) except -1
    cdef int prepare_batch(self, Shape shape, cnp.dtype dtype, data, int n_threads) except -1
    cdef void perform(self, Assignment *assignment) noexcept nogil
    cdef int learn_from_batch(self, Selection rows, Py_ssize_t count, Tally *total) except -1 nogil


cdef double go_through_batch(Learner learner, real[::1] gradient) except? -1
cdef bint all_finite(Learner learner) noexcept
