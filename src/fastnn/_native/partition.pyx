"""How the rows and the weights of a training step are divided among threads.

Every sum is split by the shapes alone and added in a fixed order, so that the number of threads
cannot change a bit of the result. There are two ways to split a batch:

* A small network is data-parallel. The batch is split into chunks of rows, each chunk has a
  gradient of its own, and the update adds those.
* A large network has one gradient and one buffer. Threads divide the rows for the forward and
  backward passes, and then divide the weights into blocks for the gradient and the update.

Either way, a batch that does not fit the buffers goes through in several micro-batches, whose
gradients are accumulated.
"""

from fastnn._native.layers cimport BFLOAT16_ALIGNMENT
from fastnn._native.net cimport Layer
from fastnn._native.views cimport Slot, round_up

cdef enum:
    THREAD_COST = 100_000  # the fewest forward multiplications that make a thread worth having
    CHUNK_ROWS = 128
    BUFFER_ROWS = 512
    TILE_ROWS = 6  # the height of the kernels' register tile
    MAX_LAZY_BLOCKS = 4
    MIN_SPARSE_BLOCK_ROWS = 512  # every block of a sparse layer reads all the batch's entries


cdef Partition partition_batch(
    Py_ssize_t n_weights, double row_cost, Py_ssize_t batch_size, int n_threads, bint lazy,
    bint has_lookups,
) noexcept:
    """Choose the chunks of a batch, and how many of `n_threads` its work can keep busy."""
    cdef Partition p = Partition(1, 1, min(batch_size, BUFFER_ROWS), ROW_ALIGNMENT, row_cost, lazy)
    cdef double useful_threads
    if lazy:  # Updating the touched rows costs more than the products do.
        useful_threads = 4 * row_cost * p.chunk_rows / THREAD_COST
        p.n_threads = <int>max(1, min(useful_threads, n_threads, MAX_LAZY_BLOCKS))
    elif n_weights <= SMALL_NETWORK and not has_lookups:  # A lookup table has only one gradient.
        useful_threads = row_cost * batch_size / THREAD_COST
        while p.n_chunks < MAX_CHUNKS and 2 * p.n_chunks <= useful_threads and (
            batch_size >= (32 if p.n_chunks == 1 else p.n_chunks * CHUNK_ROWS)
        ):
            p.n_chunks *= 2
        p.chunk_rows = min(ceil_div(batch_size, p.n_chunks), CHUNK_ROWS)
        p.n_threads = min(n_threads, p.n_chunks)
    else:
        useful_threads = row_cost * p.chunk_rows / THREAD_COST + n_weights / <double>THREAD_COST
        p.n_threads = <int>max(1, min(useful_threads, n_threads, MAX_BLOCKS))
    return p


cdef WeightBlock whole_matrix(Net *net, int layer) noexcept nogil:
    """Return a layer's whole weight matrix as one block. The output layer's is transposed."""
    cdef Slot W = net.layers[layer].weights
    cdef Py_ssize_t rows = W.columns if layer == net.depth - 1 else W.rows
    cdef Py_ssize_t step = W.column_step if layer == net.depth - 1 else W.row_step
    return WeightBlock(layer, 0, False, 0, rows, W.start, rows * step, 0, NULL, NULL)


cdef int partition_weights(
    Net *net, Partition *partition, Py_ssize_t n_weights, WeightBlock *blocks
) noexcept:
    """Write the blocks of every layer, each with its thread, and return their number."""
    cdef bint divisible = partition.n_chunks > 1 or n_weights > SMALL_NETWORK
    cdef Py_ssize_t first, count, min_rows, alignment, step
    cdef int i, j, parts, max_parts, n = 0, n_threads = partition.n_threads
    cdef WeightBlock whole
    cdef Layer *layer
    for i in range(net.depth):
        layer, whole, alignment = &net.layers[i], whole_matrix(net, i), TILE_ROWS
        if layer.bfloat16.kernels:
            alignment = partition.row_alignment = BFLOAT16_ALIGNMENT
        min_rows = max(4 * TILE_ROWS, 2 * alignment)
        if i == 0 and net.examples.inputs.indptr and partition.n_chunks == 1:
            min_rows = MIN_SPARSE_BLOCK_ROWS
        parts, max_parts = 1, MAX_LAZY_BLOCKS if partition.lazy and i == 0 else MAX_BLOCKS
        if layer.table.values.rows:  # The table's running sums would cross the blocks.
            max_parts = 1
        while divisible and parts < max_parts and whole.count >= 2 * parts * min_rows:
            parts *= 2

        step = whole.size // whole.count
        for j in range(parts):
            first = boundary(whole.count, j, parts, alignment)
            count = boundary(whole.count, j + 1, parts, alignment) - first
            blocks[n] = WeightBlock(
                i, (j * n_threads // parts + i) % n_threads, False, first, count,
                whole.start + first * step, count * step, 0, NULL, NULL,
            )
            n += 1
        blocks[n] = WeightBlock(
            i, (i + 1) % n_threads, True, 0, 1, layer.bias.start,
            round_up(layer.bias.columns, net.kernels.lanes), 0, NULL, NULL,
        )
        n += 1
    return n


cdef void reuse_gradients(WeightBlock *blocks, int n_blocks, Py_ssize_t itemsize) noexcept:
    """Let a thread's blocks of one matrix write their gradients to the same, cached, memory.

    This is valid only if each block is updated before the gradient of the next is computed.
    """
    cdef int i
    for i in range(1, n_blocks):
        if blocks[i].first > 0 and blocks[i].thread == blocks[i - 1].thread:
            blocks[i].gradient_shift = blocks[i - 1].gradient_shift + blocks[i - 1].size * itemsize
