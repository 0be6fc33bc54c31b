"""Which thread predicts which rows. Each takes one buffer of rows at a time through all layers."""

cimport cython
cimport numpy as cnp

from fastnn._native.dispatch cimport kernels_for
from fastnn._native.kernels cimport (
    BOTH_CLASSES, DECISIONS, LOGISTIC_OUTPUT, LOGITS, OUTPUTS, SOFTMAX_OUTPUT, STEP_OUTPUT,
    Kernels, Selection,
)
from fastnn._native.layers cimport options_for
from fastnn._native.net cimport WEIGHTS, can_read_in_place
from fastnn._native.partition cimport ROW_ALIGNMENT, SMALL_NETWORK, TASK_COST
from fastnn._native.rows cimport aligned, select
from fastnn._native.thread_pool cimport begin_step, check_signals, parallel_for
from fastnn._native.views cimport CACHE_LINE, ceil_div, skip
from fastnn._native.workspace cimport WorkspaceSpec, new_workspace, pack

cnp.import_array()

cdef dict OUTPUT_KINDS = {
    "logits": LOGITS, "outputs": OUTPUTS, "both_classes": BOTH_CLASSES, "decisions": DECISIONS
}

cdef enum:
    PACKING_ROWS = 16  # for up to this many rows, packing the weights costs more than it saves
    CACHED_BYTES = 131_072  # a workspace of up to this size is kept for the next call
    ROW_OVERHEAD = 1000  # the cost of copying a row in and out, in multiplications


@cython.auto_pickle(False)
cdef class PredictionScheduler(Job):
    """Takes any number of rows through a forward pass, which is `perform`."""

    def __cinit__(self, Shape shape not None, cnp.ndarray weights not None):
        self.shape, self.is_float32 = shape, cnp.PyArray_TYPE(weights) == cnp.NPY_FLOAT32
        if self.is_float32:
            self.weights32 = weights
        else:
            self.weights64 = weights
        shape.check_length(weights.shape[0])
        owner = cnp.get_array_base(weights)
        self.weights_are_padded = (
            cnp.PyArray_ISCARRAY_RO(weights)
            and cnp.PyArray_CheckExact(owner) and cnp.PyArray_ISCARRAY_RO(owner)
            and weights.data + cnp.PyArray_NBYTES(weights) + CACHE_LINE
            <= (<cnp.ndarray>owner).data + cnp.PyArray_NBYTES(owner)
        )

    cdef bint perform(self, RowRange rows) noexcept nogil:
        """Write `self.output` for some rows, and return whether their inputs were finite."""
        return False

    cdef object predict(self, Rows inputs, cnp.dtype dtype, kind, int n_threads, order):
        cdef const Py_ssize_t[::1] chosen_rows
        cdef Selection selection = Selection(NULL, 0, inputs.n_rows)
        if order is not None:
            chosen_rows = order
            chosen_rows = aligned(chosen_rows)
            selection = select(chosen_rows, inputs.n_rows)
        if inputs.is_sparse and not inputs.is_finite(dtype):
            return None

        cdef cnp.npy_intp[2] size = [selection.end, choose_output(&self.output, self.shape, kind)]
        cdef double row_cost = self.shape.row_cost(inputs)
        cdef const Kernels *kernels = kernels_for(dtype)
        cdef cnp.ndarray out
        try:
            prepare(self, kernels, inputs, selection.end, row_cost, n_threads)
            self.workspace.net.reads_in_place = (
                order is None and can_read_in_place(&self.workspace.net)
            )
            out = cnp.PyArray_EMPTY(2, size, dtype.type_num, False)
            self.output.out = Matrix(
                out.data, size[0], size[1], size[1] * kernels.itemsize, kernels.itemsize
            )
            self.start_threads()
            self.begin()
            try:
                with nogil:
                    predict_all(self, selection, row_cost + ROW_OVERHEAD)
            finally:
                self.end()
        finally:
            self.stop_threads()
            if self.workspace is not None and self.workspace.memory.shape[0] > CACHED_BYTES:
                self.workspace = None
        return None if self.saw_non_finite else out


cdef Py_ssize_t choose_output(OutputSpec *output, Shape shape, kind) except -1:
    """Set the kind of output, or the hidden layer, and return the number of its columns."""
    if not isinstance(kind, str):
        output.hidden_layer = range(shape.depth - 1)[kind]
        return shape.sizes[output.hidden_layer + 1]
    output.kind, output.hidden_layer = <OutputKind><int>OUTPUT_KINDS[kind], -1
    if output.kind == BOTH_CLASSES:
        if shape.n_outputs == 1 and shape.output in (LOGISTIC_OUTPUT, STEP_OUTPUT):
            return 2
        output.kind = OUTPUTS
    return 1 if output.kind == DECISIONS and shape.output == SOFTMAX_OUTPUT else shape.n_outputs


cdef int prepare(
    PredictionScheduler job, const Kernels *kernels, Rows inputs, Py_ssize_t n_rows,
    double row_cost, int n_threads,
) except -1:
    """Choose the number of threads, and have a workspace ready with the current weights."""
    cdef bint packs = inputs.lookup.n_table_rows > 0 or not (
        n_rows * row_cost <= PACKING_ROWS * job.shape.n_weights
        and job.weights_are_padded and job.is_float32 == (kernels.itemsize == sizeof(float))
    )
    # A small network's buffer fits the L1 cache. A large network gains more from using each
    # weight that it loads for more rows.
    job.buffer_rows = 48 if job.shape.n_weights <= SMALL_NETWORK else 192
    job.n_threads = max(1, min(n_threads, n_rows // ROW_ALIGNMENT, 256))
    job.buffer_rows = max(1, min(job.buffer_rows, ceil_div(n_rows, job.n_threads)))
    cdef WorkspaceSpec spec
    spec.buffer_rows, spec.n_buffers, spec.n_vectors = job.buffer_rows, job.n_threads, packs
    spec.n_backward_threads, spec.stores_slopes = 0, False
    spec.layers = options_for(inputs, False, False)
    if not can_reuse(job.workspace, kernels, spec):
        job.workspace = new_workspace(job.shape, kernels, spec)
        if not packs and job.is_float32:
            job.workspace.weights32 = job.weights32
        elif not packs:
            job.workspace.weights64 = job.weights64
    job.workspace.read_inputs(inputs)
    if packs and job.is_float32:
        pack(job.workspace, job.weights32, WEIGHTS)
    elif packs:
        pack(job.workspace, job.weights64, WEIGHTS)
    return 0


cdef inline bint can_reuse(Workspace work, const Kernels *kernels, WorkspaceSpec spec) noexcept:
    return (
        work is not None and work.net.kernels == kernels
        and work.spec.buffer_rows >= spec.buffer_rows and work.spec.n_buffers >= spec.n_buffers
        and work.spec.n_vectors == spec.n_vectors and work.spec.layers.sparse == spec.layers.sparse
        # Other segments would leave other rows of the table as zeros.
        and not (work.spec.layers.n_table_rows or spec.layers.n_table_rows)
    )


cdef int predict_all(PredictionScheduler job, Selection selection, double row_cost) except -1 nogil:
    cdef Py_ssize_t count, buffers_each = 1 + <Py_ssize_t>(TASK_COST / row_cost / job.buffer_rows)
    job.saw_non_finite = False
    while selection.first < selection.end and not job.saw_non_finite:
        count = min(job.n_threads * buffers_each * job.buffer_rows, selection.end - selection.first)
        job.task_rows, job.rows_claimed = RowRange(selection, count, 0, 0), 0
        begin_step(job, count)
        parallel_for(job, rows_task)
        selection.first += count
        check_signals(&job.signals, row_cost * count)
    return 0


cdef inline void process_rows(PredictionScheduler job, int thread) noexcept nogil:
    """Claim ever smaller parts of the rows that are left, so that the threads finish together."""
    cdef Py_ssize_t first, end, count, size = job.buffer_rows, n_rows = job.task_rows.count
    while True:
        count = size * max(1, (n_rows - job.rows_claimed) // (2 * job.n_threads * size))
        first = atomic_fetch_add(&job.rows_claimed, count)
        end = min(first + count, n_rows)
        if first >= end:
            return
        while first < end:
            count = min(size, end - first)
            if not job.perform(RowRange(skip(job.task_rows.selection, first), count, thread, 0)):
                job.saw_non_finite = True
            first += count


cdef void rows_task(void *job, int thread) noexcept nogil:
    process_rows(<PredictionScheduler>job, thread)
