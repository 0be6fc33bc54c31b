from fastnn._native.kernels cimport Matrix
from fastnn._native.net cimport Net, WeightBlock
from fastnn._native.views cimport ceil_div, columns_of, matrix_in, real, rows_of

cdef enum:
    # With at most this many weights, threads exchange gradients faster than a batch's units.
    SMALL_NETWORK = 32_768
    MAX_CHUNKS = 16
    MAX_BLOCKS = 16  # in one weight matrix
    ROW_ALIGNMENT = 16  # rows whose float32 logits fill a cache line
    ONLINE_ROWS = 16  # the rows that online descent loads at one time
    TASK_COST = 20_000_000  # the multiplications that a thread does between checks for signals


cdef struct Partition:
    int n_chunks, n_threads
    Py_ssize_t chunk_rows  # the most rows that a chunk takes from one micro-batch
    Py_ssize_t row_alignment  # threads divide a shared buffer at multiples of this
    double row_cost  # the multiplications in one row's forward pass
    bint lazy


cdef Partition partition_batch(
    Py_ssize_t n_weights, double row_cost, Py_ssize_t batch_size, int n_threads, bint lazy,
    bint has_lookups,
) noexcept
cdef int partition_weights(
    Net *net, Partition *partition, Py_ssize_t n_weights, WeightBlock *blocks
) noexcept
cdef WeightBlock whole_matrix(Net *net, int layer) noexcept nogil
cdef void reuse_gradients(WeightBlock *blocks, int n_blocks, Py_ssize_t itemsize) noexcept


cdef inline Py_ssize_t boundary(
    Py_ssize_t total, Py_ssize_t i, Py_ssize_t parts, Py_ssize_t alignment
) noexcept nogil:
    """Return where part `i` starts when `total` is split evenly, at multiples of `alignment`."""
    if i == 0 or i == parts:
        return total if i else 0
    return min(total, (ceil_div(total * i, parts) + alignment // 2) // alignment * alignment)


cdef inline Matrix block_of(
    Net *net, WeightBlock *block, real[:, ::1] vectors, int vector
) noexcept nogil:
    """Return a block of a weight matrix: some rows, or in the output layer some columns."""
    cdef Matrix whole = matrix_in(vectors, vector, net.layers[block.layer].weights)
    if block.layer == net.depth - 1:
        return columns_of(whole, block.first, block.count)
    return rows_of(whole, block.first, block.count)
