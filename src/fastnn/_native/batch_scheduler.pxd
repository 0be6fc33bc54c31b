cimport numpy as cnp

from fastnn._native.kernels cimport Selection, Step, WriteMode
from fastnn._native.net cimport WeightBlock
from fastnn._native.partition cimport MAX_CHUNKS, Partition
from fastnn._native.shape cimport Shape
from fastnn._native.thread_pool cimport Job
from fastnn._native.views cimport CACHE_LINE, RowRange, real
from fastnn._native.workspace cimport Workspace


cdef enum Stage:
    LOSSES  # the forward pass and the losses of some rows
    ERRORS  # the same, and then the backward pass
    GRADIENT  # the gradient of a block of weights, summed over some rows
    WHOLE_GRADIENT  # a change to a layer's finished gradient, if `needs_whole_gradients`
    UPDATE  # the update of a block of weights


cdef struct WorkItem:
    # One stage of a step, and the rows or weights to do it for.
    Stage stage
    RowRange rows
    char *panel  # scratch memory into which the backward pass packs weights, or NULL
    WeightBlock *block
    int gradient  # the vector that holds the gradient
    WriteMode write_mode  # how the gradient is written


cdef struct LossSum:
    double loss, weight  # both are summed over rows


cdef class BatchScheduler(Job):
    # A subclass sets these before it calls `prepare`.
    cdef bint stores_slopes, always_packs, needs_whole_gradients, lazy, bfloat16
    cdef double extra_row_cost  # the multiplications of any pass that an online step lacks

    cdef bint losses_only  # whether steps leave out the backward pass
    cdef readonly Workspace workspace
    cdef object owners  # the Python objects that own memory which the pointers here refer to
    cdef Py_ssize_t n_rows
    cdef const Py_ssize_t[::1] order  # the rows that `prepare_full_batch` was given
    cdef Selection full_batch
    cdef Partition partition
    cdef WeightBlock *blocks
    cdef int n_blocks, n_states
    cdef bint online  # whether each batch is one dense row, whose gradient is never stored
    cdef WriteMode shared_write_mode  # how to write what other threads will read

    # The padding keeps fields that change away from cache lines that other threads only read.
    cdef char[CACHE_LINE] padding
    cdef RowRange micro_batch
    cdef bint accumulates  # whether earlier micro-batches have begun the gradient
    cdef bint computes_gradients, updates  # what the present task does with each block
    cdef Step step
    cdef LossSum[MAX_CHUNKS][8] chunk_losses  # each chunk uses its first, and the rest is padding

    cdef int prepare(
        self, Shape shape, cnp.dtype dtype, data, Py_ssize_t batch_size, int n_threads
    ) except -1
    cdef int prepare_full_batch(self, Shape shape, cnp.dtype dtype, data, int n_threads) except -1
    cdef void perform(self, WorkItem *item) noexcept nogil


cdef int take_step(
    BatchScheduler job, Selection selection, Py_ssize_t count, LossSum *total
) except -1 nogil
cdef double loss_and_gradient(
    BatchScheduler job, const real[::1] weights, real[::1] gradient
) except? -1 nogil
cdef double evaluate_full_batch(
    BatchScheduler job, const real[::1] weights, real[::1] gradient
) except? -1
cdef bint has_finite_weights(BatchScheduler job) noexcept
