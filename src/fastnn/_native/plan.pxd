from fastnn._native.kernels cimport Matrix, Visits
from fastnn._native.views cimport ceil_div, columns_of, matrix_in, real, rows_of
from fastnn._native.workspace cimport Net

cdef enum:
    SMALL_NETWORK = 32_768  # weights; so few are cheaper to exchange than a batch's units
    MAX_CHUNKS = 16
    MAX_PIECES = 16  # in one layer
    ROW_GRAIN = 16  # a cache line of each logit
    ONLINE_ROWS = 16  # are gathered at a time, when each is a batch
    ROUND_COST = 20_000_000  # multiplications for each thread between looks at the clock


cdef struct Plan:
    int chunks, shares
    Py_ssize_t chunk_rows  # the most that a chunk takes in one round
    Py_ssize_t row_grain  # threads divide the one block at multiples of this
    double row_cost
    bint lazy  # whether a step leaves out the first layer's rows that its inputs do not reach


cdef struct Piece:
    # A run of one layer's stored rows, or its bias. Only one thread ever writes to it.
    int layer, share
    bint is_bias
    Py_ssize_t first, count  # of the stored rows
    Py_ssize_t start, size  # of the elements in a padded vector
    Py_ssize_t reuse  # the bytes by which its gradient lies before its own place
    double *squares  # where its sum of squared weights goes
    Visits *visits  # if only the visited rows are updated


cdef struct Pace:
    # Whether short steps go faster together or alone. Both ways give the same bits.
    bint alone, on_trial
    int laps, spell  # since the last change, and between trials
    double seconds, rows  # in this lap
    double last_lap, to_beat  # seconds for a row


cdef Plan make_plan(
    Py_ssize_t n_weights, double row_cost, Py_ssize_t batch_size, int n_threads, bint lazy
) noexcept
cdef int cut_pieces(Net *net, Plan plan, Py_ssize_t n_weights, Piece *pieces) noexcept
cdef void reuse_gradients(Piece *pieces, int n_pieces, Py_ssize_t itemsize) noexcept
cdef void keep_pace(Pace *pace, double seconds, double rows) noexcept nogil


cdef inline Py_ssize_t boundary(
    Py_ssize_t total, Py_ssize_t i, Py_ssize_t parts, Py_ssize_t grain
) noexcept nogil:
    """Where part `i` starts when `total` is split evenly at multiples of `grain`."""
    if i == 0 or i == parts:
        return total if i else 0
    return min(total, (ceil_div(total * i, parts) + grain // 2) // grain * grain)


cdef inline Matrix weights_of(
    Net *net, Piece *piece, real[:, ::1] vectors, int vector
) noexcept nogil:
    """A piece of a weight matrix. The output layer is stored transposed, so there it is columns."""
    cdef Matrix whole = matrix_in(vectors, vector, net.layers[piece.layer].weights)
    if piece.layer == net.depth - 1:
        return columns_of(whole, piece.first, piece.count)
    return rows_of(whole, piece.first, piece.count)
