"""Which thread does which stage of a training step, and when. `partition` divides the work."""

cimport cython
cimport numpy as cnp
from libc.math cimport NAN, isfinite

from fastnn._native.dispatch cimport kernels_for
from fastnn._native.kernels cimport (
    ACCUMULATE, KEEP_GRADIENT, N_BOUNDS, OVERWRITE, RULE_RECORDS, STREAM, Kernels, Matrix,
    TouchedRows,
)
from fastnn._native.layers cimport BFLOAT16_ALIGNMENT, LayerOptions, options_for
from fastnn._native.net cimport WEIGHTS, Net, can_read_in_place, column_at
from fastnn._native.partition cimport (
    MAX_BLOCKS, ONLINE_ROWS, boundary, partition_batch, partition_weights, reuse_gradients,
    whole_matrix,
)
from fastnn._native.rows cimport Rows, aligned, select
from fastnn._native.thread_pool cimport begin_step, check_signals, parallel_for
from fastnn._native.views cimport ceil_div, prefetch_bytes, rows_of, skip
from fastnn._native.workspace cimport WorkspaceSpec, new_workspace, pack, unpack, workspace_size

cnp.import_array()


@cython.auto_pickle(False)
cdef class BatchScheduler(Job):
    """Takes batches of examples through the stages of an algorithm, which is `perform`."""

    cdef int prepare(
        self, Shape shape, cnp.dtype dtype, data, Py_ssize_t batch_size, int n_threads
    ) except -1:
        """Divide the steps of `self.step.rule` among threads, and make their workspace."""
        cdef Rows inputs = <Rows?>data.inputs
        cdef Partition *partition = &self.partition
        cdef Step *step = &self.step
        if batch_size < 1 or n_threads < 1:
            raise ValueError("The batch size and the number of threads must be positive.")
        if self.lazy and not (inputs.is_sparse and inputs.source.shift == NULL):
            raise ValueError("Lazy updates need sparse rows that are not scaled.")
        cdef bint has_lookups = inputs.lookup.n_table_rows > 0
        if has_lookups and (self.lazy or self.needs_whole_gradients):
            raise ValueError("A lookup layer keeps its own gradient, and chooses its lazy updates.")
        self.n_rows, self.n_states = inputs.n_rows, RULE_RECORDS[<int>step.rule].n_states

        cdef double row_cost = shape.row_cost(inputs) + self.extra_row_cost
        partition[0] = partition_batch(
            shape.n_weights, row_cost, batch_size, n_threads, self.lazy, has_lookups
        )
        self.online = batch_size == 1 and not (
            inputs.is_sparse or has_lookups or step.rule == KEEP_GRADIENT
            or self.needs_whole_gradients or self.extra_row_cost > 0
        )
        if self.online:  # A kernel reads a whole SIMD vector from any row on, so leave room.
            partition.n_threads, partition.chunk_rows = 1, 2 * ONLINE_ROWS
        self.n_threads = partition.n_threads

        cdef LayerOptions layers = options_for(inputs, self.lazy, self.bfloat16)
        self.workspace = new_workspace(shape, kernels_for(dtype), spec_of(self, layers))
        self.workspace.read_examples(data)
        if self.online:
            self.workspace.prepare_online()
        self.owners = data, make_blocks(self, batch_size)

        # A large network on sparse rows reads few of the weights that other threads write.
        if self.n_threads > 1 and (partition.n_chunks > 1 or not inputs.is_sparse):
            self.shared_write_mode = STREAM
        step.penalty, step.vector_step = data.alpha, self.workspace.vectors.row_step
        step.gradient = gradient_vector(self, 0) * step.vector_step
        return 0

    cdef int prepare_full_batch(self, Shape shape, cnp.dtype dtype, data, int n_threads) except -1:
        """Prepare to compute the gradient over the rows in `data.order`, or over all of them."""
        cdef const Py_ssize_t[::1] order = data.order
        self.order, self.step.rule = aligned(order), KEEP_GRADIENT
        self.full_batch = select(self.order, (<Rows?>data.inputs).n_rows)
        self.prepare(shape, dtype, data, self.full_batch.end, n_threads)
        self.workspace.net.reads_in_place = order is None and can_read_in_place(&self.workspace.net)
        return 0

    cdef void perform(self, WorkItem *item) noexcept nogil:
        """Do one stage. Several threads may call this at once, for different rows or blocks."""


def workspace_bytes(
    Shape shape not None, cnp.dtype dtype not None, Py_ssize_t batch_size, int n_states, bint sparse
):
    """Return the size of the workspace for training on one thread, without allocating it."""
    cdef BatchScheduler job = BatchScheduler()
    job.partition = partition_batch(shape.n_weights, shape.n_weights, batch_size, 1, False, False)
    job.n_threads, job.n_states, job.stores_slopes = 1, n_states, True
    cdef LayerOptions layers = LayerOptions(sparse, False, False, 0, 0)
    return workspace_size(shape, kernels_for(dtype), spec_of(job, layers))


cdef WorkspaceSpec spec_of(BatchScheduler job, LayerOptions layers) noexcept:
    cdef Partition p = job.partition
    # A bfloat16 layer has one copy of its errors, so the threads must share one buffer.
    layers.bfloat16 &= p.n_chunks == 1 and p.chunk_rows >= BFLOAT16_ALIGNMENT and not job.online
    cdef WorkspaceSpec spec
    spec.buffer_rows, spec.n_buffers = p.chunk_rows, job.n_threads if p.n_chunks > 1 else 1
    spec.n_vectors = gradient_vector(job, 0 if job.online else p.n_chunks)
    spec.n_backward_threads, spec.stores_slopes = job.n_threads, job.stores_slopes
    spec.layers = layers
    return spec


cdef inline int gradient_vector(BatchScheduler job, int chunk) noexcept nogil:
    """Return the number of a chunk's gradient, which follows the rule's state and any bounds."""
    return 1 + job.n_states + (N_BOUNDS if job.step.is_bounded else 0) + chunk


cdef list make_blocks(BatchScheduler job, Py_ssize_t batch_size):
    """Divide the weights into blocks. The result owns their memory."""
    cdef Shape shape = job.workspace.shape
    cdef Net *net = &job.workspace.net
    cdef WeightBlock *block
    blocks = bytearray(shape.depth * (MAX_BLOCKS + 1) * sizeof(WeightBlock))
    job.blocks = <WeightBlock *><char *>blocks
    job.n_blocks = partition_weights(net, &job.partition, shape.n_weights, job.blocks)
    if (
        job.partition.n_chunks == 1 and batch_size <= job.partition.chunk_rows
        and not (job.lazy or job.needs_whole_gradients)
    ):
        reuse_gradients(job.blocks, job.n_blocks, net.kernels.itemsize)

    # Each thread writes its sums of squares to cache lines of its own.
    cdef Py_ssize_t i, stride = job.n_blocks + 2 * CACHE_LINE // sizeof(double)
    squares = bytearray(job.n_threads * stride * sizeof(double))
    cdef list owners = [blocks, squares]
    for i in range(job.n_blocks):
        block = &job.blocks[i]
        block.squares = <double *><char *>squares + block.thread * stride + i
        if job.lazy and block.layer == 0 and not block.is_bias:
            owners.append(make_touched_rows(block, shape.n_inputs))
    return owners


cdef bytearray make_touched_rows(WeightBlock *block, Py_ssize_t n_rows):
    """Give a block an empty list of touched rows. The result owns its memory."""
    memory = bytearray(sizeof(TouchedRows) + (n_rows + 1) * (sizeof(Py_ssize_t) + 1) + CACHE_LINE)
    block.touched = <TouchedRows *><char *>memory
    block.touched.rows = <Py_ssize_t *>(block.touched + 1)
    block.touched.is_listed = <unsigned char *>(block.touched.rows + n_rows + 1)
    return memory


cdef double loss_and_gradient(
    BatchScheduler job, const real[::1] weights, real[::1] gradient
) except? -1 nogil:
    """Return the full batch's mean loss, and write its gradient unless that is None.

    The gradient is NaN if the loss is not finite. The job must have begun.
    """
    cdef LossSum total
    pack(job.workspace, weights, WEIGHTS)
    job.losses_only = gradient is None
    cdef bint has_gradient = take_step(job, job.full_batch, job.full_batch.end, &total)
    if gradient is not None:
        unpack(job.workspace, 1, gradient)  # KEEP_GRADIENT stores it as its state.
        if not has_gradient:
            gradient[:] = NAN
    return total.loss / total.weight


cdef double evaluate_full_batch(
    BatchScheduler job, const real[::1] weights, real[::1] gradient
) except? -1:
    """Call `loss_and_gradient` on behalf of Python."""
    cdef double loss
    job.begin()
    try:
        with nogil:
            loss = loss_and_gradient(job, weights, gradient)
    finally:
        job.end()
    return loss


cdef bint has_finite_weights(BatchScheduler job) noexcept:
    """Check block by block, since AddressSanitizer may have poisoned the memory between blocks."""
    cdef const Kernels *kernels = job.workspace.net.kernels
    cdef Py_ssize_t size = kernels.itemsize
    cdef Matrix weights
    cdef WeightBlock block
    for block in job.blocks[:job.n_blocks]:
        weights = Matrix(job.workspace.vectors.data + block.start * size, 1, block.size, 0, size)
        if not kernels.all_finite(&weights):
            return False
    return True


cdef int take_step(
    BatchScheduler job, Selection selection, Py_ssize_t count, LossSum *total
) except -1 nogil:
    """Apply `job.step` to a batch of `count` rows, and add up its loss, penalty included.

    If the rows' weights are all zero or their loss is not finite, leave the network's weights as
    they are and return False.
    """
    cdef Py_ssize_t size, done = 0
    cdef bint is_data_parallel = job.partition.n_chunks > 1
    cdef int i, n_chunks = 1
    total[0] = LossSum(0, 0)
    while done < count:
        size = min(count - done, job.partition.n_chunks * job.partition.chunk_rows)
        job.micro_batch, job.accumulates = RowRange(skip(selection, done), size, 0, 0), done > 0
        job.step.write_mode = OVERWRITE if begin_step(job, size) else job.shared_write_mode
        if is_data_parallel:
            parallel_for(job, chunks_task)
            n_chunks = ceil_div(size, ceil_div(size, job.partition.n_chunks))
        else:
            parallel_for(job, rows_task)
            job.chunk_losses[0][0] = sum_losses(&job.workspace.net, &job.micro_batch)
        for i in range(n_chunks):
            total.loss += job.chunk_losses[i][0].loss
            total.weight += job.chunk_losses[i][0].weight
        if done == 0:
            job.step.n_gradients = n_chunks
        done += size
        if not is_data_parallel and done < count:
            run_blocks_task(job, computes_gradients=True, updates=False)
        check_signals(&job.signals, job.partition.row_cost * size)

    if total.weight == 0 or not isfinite(total.loss):
        return False
    job.step.scale = 1 / total.weight
    if job.needs_whole_gradients:
        run_blocks_task(job, computes_gradients=not is_data_parallel, updates=False)
        parallel_for(job, layers_task)
        run_blocks_task(job, computes_gradients=False, updates=True)
    else:  # Each block is updated while the last part of its gradient is still in cache.
        run_blocks_task(job, computes_gradients=not is_data_parallel, updates=True)
    for i in range(job.n_blocks):
        total.loss += 0.5 * job.step.penalty * job.blocks[i].squares[0]
    return True


cdef inline void run_blocks_task(
    BatchScheduler job, bint computes_gradients, bint updates
) noexcept nogil:
    job.computes_gradients, job.updates = computes_gradients, updates
    parallel_for(job, blocks_task)


cdef inline LossSum sum_losses(Net *net, RowRange *rows) noexcept nogil:
    cdef double weight = rows.count
    if net.examples.has_row_weights:
        weight = net.kernels.total(column_at(net, net.row_weights, rows), rows.count)
    return LossSum(net.kernels.total(column_at(net, net.row_losses, rows), rows.count), weight)


# What each thread does

cdef inline void compute_errors(BatchScheduler job, WorkItem *item, int thread) noexcept nogil:
    item.stage, item.panel = LOSSES if job.losses_only else ERRORS, NULL
    # Packing the transposed weights pays only when several rows will use them.
    if job.micro_batch.count > 8 or job.always_packs:
        item.panel = rows_of(job.workspace.panels, thread, 1).data
    job.perform(item)


cdef inline void compute_gradient(
    BatchScheduler job, WorkItem *item, int chunk, WriteMode write_mode
) noexcept nogil:
    if not job.losses_only:
        item.stage, item.gradient = GRADIENT, gradient_vector(job, chunk)
        item.write_mode = ACCUMULATE if job.accumulates else write_mode
        job.perform(item)


cdef inline void process_chunks(BatchScheduler job, int thread) noexcept nogil:
    """Compute the errors and the whole gradient of each of this thread's chunks."""
    cdef int chunk, i, n_chunks = job.partition.n_chunks
    cdef Py_ssize_t first, count = job.micro_batch.count, size = ceil_div(count, n_chunks)
    cdef WorkItem item
    if job.step.write_mode == STREAM and not job.accumulates:  # The weights are in no cache.
        prefetch_bytes(job.workspace.vectors.data, job.workspace.vectors.row_step)
    for chunk in range(
        thread * n_chunks // job.n_threads, (thread + 1) * n_chunks // job.n_threads
    ):
        first = chunk * size
        if first >= count:
            break
        item.rows = RowRange(
            skip(job.micro_batch.selection, first), min(size, count - first), thread, 0
        )
        compute_errors(job, &item, thread)
        job.chunk_losses[chunk][0] = sum_losses(&job.workspace.net, &item.rows)
        for i in range(job.n_blocks):
            item.block = &job.blocks[i]
            compute_gradient(
                job, &item, chunk, OVERWRITE if item.block.thread == thread else job.step.write_mode
            )


cdef inline void process_rows(BatchScheduler job, int thread) noexcept nogil:
    """Compute the errors of this thread's rows of the shared buffer."""
    cdef Py_ssize_t count = job.micro_batch.count, alignment = job.partition.row_alignment
    cdef Py_ssize_t first = boundary(count, thread, job.n_threads, alignment)
    cdef Py_ssize_t end = boundary(count, thread + 1, job.n_threads, alignment)
    cdef WorkItem item
    if first < end:
        item.rows = RowRange(skip(job.micro_batch.selection, first), end - first, 0, first)
        compute_errors(job, &item, thread)


cdef inline void prefetch_gradients(BatchScheduler job, int thread) noexcept nogil:
    cdef Py_ssize_t i, chunk, size = job.workspace.net.kernels.itemsize
    cdef char *gradient
    for chunk in range(job.step.n_gradients):
        gradient = rows_of(job.workspace.vectors, gradient_vector(job, chunk), 1).data
        for i in range(job.n_blocks):
            if job.blocks[i].thread == thread:
                prefetch_bytes(gradient + job.blocks[i].start * size, job.blocks[i].size * size)


cdef inline void process_blocks(BatchScheduler job, int thread) noexcept nogil:
    """Compute the gradient of each of this thread's blocks, or update each, or do both."""
    cdef WorkItem item
    cdef int i
    item.rows = job.micro_batch
    if job.partition.n_chunks > 1 and job.step.write_mode == STREAM:
        prefetch_gradients(job, thread)
    for i in range(job.n_blocks):
        item.block = &job.blocks[i]
        if item.block.thread != thread:
            continue
        if job.computes_gradients:
            compute_gradient(job, &item, 0, OVERWRITE)
        if job.updates:
            item.stage = UPDATE
            job.perform(&item)


cdef inline void process_layers(BatchScheduler job, int thread) noexcept nogil:
    """Show the algorithm the whole gradient of each of this thread's layers."""
    cdef WeightBlock block
    cdef WorkItem item
    cdef int layer
    item.stage, item.block, item.gradient = WHOLE_GRADIENT, &block, gradient_vector(job, 0)
    for layer in range(job.workspace.net.depth):
        if layer % job.n_threads == thread:
            block = whole_matrix(&job.workspace.net, layer)
            job.perform(&item)


# A task takes its job as a pointer. Passing that on as an argument counts no reference, and so
# needs no GIL.

cdef void chunks_task(void *job, int thread) noexcept nogil:
    process_chunks(<BatchScheduler>job, thread)


cdef void rows_task(void *job, int thread) noexcept nogil:
    process_rows(<BatchScheduler>job, thread)


cdef void blocks_task(void *job, int thread) noexcept nogil:
    process_blocks(<BatchScheduler>job, thread)


cdef void layers_task(void *job, int thread) noexcept nogil:
    process_layers(<BatchScheduler>job, thread)
