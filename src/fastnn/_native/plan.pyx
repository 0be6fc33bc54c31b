"""How a training step is divided.

Every sum is split by the shapes alone and added in a fixed order, so that the number of threads
cannot change a bit of the result. There are two ways to split a batch:

* A small network takes it in chunks of rows. Each chunk has a gradient of its own, and the update
  adds them.
* A large network has one gradient. Threads divide the rows of the forward and backward passes,
  and then the weights for gradient and update.

Either way, a batch that is larger than the block goes through in several rounds.
"""

from fastnn._native.rounding cimport ROUNDED_GRAIN
from fastnn._native.views cimport Place, ceil_div, round_up
from fastnn._native.workspace cimport Net

cdef enum:
    SHARE_COST = 100_000  # the fewest forward multiplications that pay for a thread
    CHUNK_ROWS = 128
    BLOCK_ROWS = 512
    TILE_ROWS = 6
    LAZY_PIECES = 4

    # Handing a cache line to another core takes from tens to hundreds of nanoseconds, and on a
    # virtual machine that changes by the second. So now and then the other way gets a short trial.
    TRIAL_LAPS = 2
    FIRST_SPELL = 4
    LONGEST_SPELL = 128

cdef double LAP_SECONDS = 5e-4


cdef Plan make_plan(
    Py_ssize_t n_weights, double row_cost, Py_ssize_t batch_size, int n_threads, bint lazy
) noexcept:
    cdef Plan plan = Plan(1, 1, 0, ROW_GRAIN, row_cost, lazy)
    cdef double affordable = row_cost * batch_size / SHARE_COST
    if lazy:  # one gradient, whose visited rows cost more to update than to multiply
        plan.chunk_rows = min(batch_size, BLOCK_ROWS)
        affordable = 4 * row_cost * plan.chunk_rows / SHARE_COST
        plan.shares = <int>max(1, min(affordable, n_threads, LAZY_PIECES))
    elif n_weights <= SMALL_NETWORK:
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


cdef int cut_pieces(Net *net, Plan plan, Py_ssize_t n_weights, Piece *pieces) noexcept:
    """Divide the weights among the threads, and return the number of pieces."""
    cdef bint divisible = plan.chunks > 1 or n_weights > SMALL_NETWORK
    cdef Py_ssize_t first, count, least_rows, grain, rows, step
    cdef int i, j, parts, most, n = 0
    cdef Place weights, bias
    for i in range(net.depth):
        weights, bias = net.layers[i].weights, net.layers[i].bias
        rows, step = weights.rows, weights.row_step
        if i == net.depth - 1:  # stored transposed
            rows, step = weights.columns, weights.column_step
        grain = ROUNDED_GRAIN if net.layers[i].rounded.products else TILE_ROWS
        least_rows = max(4 * TILE_ROWS, 2 * grain)
        if net.sparse and i == 0 and plan.chunks == 1:  # each piece reads all the batch's entries
            least_rows = 512
        parts, most = 1, LAZY_PIECES if plan.lazy and i == 0 else MAX_PIECES
        while divisible and parts < most and rows >= 2 * parts * least_rows:
            parts *= 2
        for j in range(parts):
            first = boundary(rows, j, parts, grain)
            count = boundary(rows, j + 1, parts, grain) - first
            pieces[n] = Piece(
                i, (j * plan.shares // parts + i) % plan.shares, False, first, count,
                weights.start + first * step, count * step, 0, NULL, NULL,
            )
            n += 1
        pieces[n] = Piece(
            i, (i + 1) % plan.shares, True, 0, 1, bias.start, round_up(bias.columns, net.k.lanes),
            0, NULL, NULL,
        )
        n += 1
    return n


cdef void reuse_gradients(Piece *pieces, int n_pieces, Py_ssize_t itemsize) noexcept:
    """Let a thread's pieces of one matrix write their gradients over each other, in its cache.

    That needs each piece to be updated before the next is begun.
    """
    cdef int i
    for i in range(1, n_pieces):
        if pieces[i].first > 0 and pieces[i].share == pieces[i - 1].share:
            pieces[i].reuse = pieces[i - 1].reuse + pieces[i - 1].size * itemsize


cdef void keep_pace(Pace *pace, double seconds, double rows) noexcept nogil:
    """Count a step, and choose how to take the next."""
    pace.seconds += seconds
    pace.rows += rows
    if pace.seconds < LAP_SECONDS:
        return
    # The better of two laps, since one may have been spent waking a thread or filling a cache.
    cdef double best = min(pace.last_lap, pace.seconds / pace.rows)
    pace.last_lap, pace.seconds, pace.rows = pace.seconds / pace.rows, 0, 0
    pace.laps += 1
    if pace.laps < (TRIAL_LAPS if pace.on_trial else max(pace.spell, FIRST_SPELL)):
        return
    if not pace.on_trial:
        pace.alone, pace.to_beat = not pace.alone, best
    elif best < pace.to_beat:
        pace.spell = 2 * FIRST_SPELL
    else:
        pace.alone = not pace.alone
        pace.spell = min(4 * max(pace.spell, FIRST_SPELL), LONGEST_SPELL)
    pace.on_trial, pace.laps = not pace.on_trial, 0
