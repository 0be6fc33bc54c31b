# How a training step is divided.
#
# Every sum is split by the shapes alone and added in a fixed order, so that the number of
# threads cannot change a bit of the result. There are two ways to split a batch:
#
# * A small network takes it in chunks of rows. Each chunk has a gradient of its own, and the
#   update adds them.
# * A large network has one gradient. Threads divide the rows of the forward and backward
#   passes, and then the weights for gradient and update.
#
# Either way, a batch that is larger than the block goes through in several rounds.

from fastnn._native cimport Matrix

cdef enum:
    SHARE_COST = 100_000  # the fewest forward multiplications that pay for a thread
    SMALL_NETWORK = 32_768  # weights; so few are cheaper to exchange than a batch's units
    MAX_CHUNKS = 16
    CHUNK_ROWS = 128
    BLOCK_ROWS = 512
    MAX_PIECES = 16  # in one layer
    TILE_ROWS = 6


cdef struct Plan:
    int chunks, shares
    Py_ssize_t chunk_rows  # the most that a chunk takes in one round
    double row_cost


cdef struct Piece:
    # A run of one layer's stored rows, or its bias. Only one thread ever writes to it.
    int layer, share
    bint is_bias
    Py_ssize_t first, count
    char *weights
    Py_ssize_t size
    double *squares  # where its sum of squared weights goes


cdef Plan make_plan(
    Py_ssize_t n_weights, double row_cost, Py_ssize_t batch_size, int n_threads
) noexcept:
    cdef Plan plan = Plan(1, 1, 0, row_cost)
    cdef double affordable = row_cost * batch_size / SHARE_COST
    if n_weights <= SMALL_NETWORK:
        while plan.chunks < MAX_CHUNKS and 2 * plan.chunks <= affordable and (
            batch_size >= (32 if plan.chunks == 1 else plan.chunks * CHUNK_ROWS)
        ):
            plan.chunks *= 2
        plan.chunk_rows = min(ceil_div(batch_size, plan.chunks), CHUNK_ROWS)
        plan.shares = min(n_threads, plan.chunks)
    else:
        plan.chunk_rows = min(batch_size, BLOCK_ROWS)
        affordable = row_cost * plan.chunk_rows / SHARE_COST + n_weights / <double>SHARE_COST
        plan.shares = <int>max(1, min(affordable, n_threads, MAX_PIECES))
    return plan


cdef inline Py_ssize_t boundary(
    Py_ssize_t total, Py_ssize_t i, Py_ssize_t parts, Py_ssize_t grain
) noexcept nogil:
    """Where part `i` starts when `total` is split evenly at multiples of `grain`."""
    if i == 0 or i == parts:
        return total if i else 0
    return min(total, (ceil_div(total * i, parts) + grain // 2) // grain * grain)


cdef inline Span share_of(Span round, int share, int shares) noexcept nogil:
    cdef Py_ssize_t first = boundary(round.count, share, shares, ROW_GRAIN)
    cdef Py_ssize_t end = boundary(round.count, share + 1, shares, ROW_GRAIN)
    return Span(skipping(round.rows, first), first, end - first, 0)


cdef int cut_pieces(Net *net, Plan plan, Py_ssize_t n_weights, Piece *pieces) noexcept:
    """Divide the weights among the threads, and return the number of pieces."""
    cdef bint divisible = plan.chunks > 1 or n_weights > SMALL_NETWORK
    cdef Py_ssize_t first, count, least_rows
    cdef int i, j, parts, n = 0
    cdef Matrix stored, bias
    for i in range(net.depth):
        stored, bias = net.layers[i].weights, net.layers[i].bias
        if i == net.depth - 1:
            stored = transposed(stored)
        # Each piece of a sparse layer's gradient reads all the entries of the batch.
        least_rows = 512 if net.sparse and i == 0 and plan.chunks == 1 else 4 * TILE_ROWS
        parts = 1
        while divisible and parts < MAX_PIECES and stored.rows >= 2 * parts * least_rows:
            parts *= 2
        for j in range(parts):
            first = boundary(stored.rows, j, parts, TILE_ROWS)
            count = boundary(stored.rows, j + 1, parts, TILE_ROWS) - first
            pieces[n] = Piece(
                i, (j * plan.shares // parts + i) % plan.shares, False, first, count,
                stored.data + first * stored.row_step,
                count * stored.row_step // net.k.itemsize, NULL,
            )
            n += 1
        pieces[n] = Piece(
            i, (i + 1) % plan.shares, True, 0, 1, bias.data, round_up(bias.columns, net.k.lanes),
            NULL,
        )
        n += 1
    return n
