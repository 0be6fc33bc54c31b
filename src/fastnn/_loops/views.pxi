# Views of matrices, and the memory behind them.

from fastnn._native cimport Matrix, Selection

cdef enum:
    CACHE_LINE = 64

ctypedef fused number_t:
    double
    Py_ssize_t


cdef inline const number_t[::1] aligned(const number_t[::1] vector):
    """The vector, or a copy if it starts at an odd address, as one read from a stream may."""
    if vector is None or vector.shape[0] == 0 or <size_t>&vector[0] % sizeof(number_t) == 0:
        return vector
    return np.array(vector)


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t round_up(Py_ssize_t a, Py_ssize_t multiple) noexcept nogil:
    return ceil_div(a, multiple) * multiple


cdef inline Matrix rows_of(Matrix m, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    return Matrix(m.data + first * m.row_step, count, m.columns, m.row_step, m.column_step)


cdef inline Matrix columns_of(Matrix m, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    return Matrix(m.data + first * m.column_step, m.rows, count, m.row_step, m.column_step)


cdef inline Matrix transposed(Matrix m) noexcept nogil:
    return Matrix(m.data, m.columns, m.rows, m.column_step, m.row_step)


cdef inline Matrix shifted(Matrix m, Py_ssize_t offset) noexcept nogil:
    """The matrix of the same layout that lies `offset` bytes further on."""
    return Matrix(m.data + offset, m.rows, m.columns, m.row_step, m.column_step)


cdef inline Selection skipping(Selection rows, Py_ssize_t count) noexcept nogil:
    return Selection(rows.order, rows.first + count, rows.end)


cdef extern from * nogil:
    """
    /* Without the empty assembly, gcc finds that a loop of these does nothing, and drops it. */
    static inline void prefetch_line(const void *p) { __builtin_prefetch(p, 0, 2); __asm__(""); }
    """
    void prefetch "prefetch_line" (const void *)


cdef inline void fetch(const char *data, Py_ssize_t size) noexcept nogil:
    """Ask for all of some memory at once, so that the misses overlap."""
    cdef Py_ssize_t line
    for line in range(ceil_div(size, CACHE_LINE)):
        prefetch(data + line * CACHE_LINE)


cdef extern from "_loops/guards.h" nogil:
    enum: GUARD_BYTES
    void guard(char *)
    void repeat_guards(char *, Py_ssize_t, Py_ssize_t)


cdef struct Arena:
    # Hands out one allocation bit by bit. A first pass with no memory finds its size.
    char *memory
    Py_ssize_t used


cdef inline char *take(Arena *arena, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t start = arena.used
    arena.used += round_up(size, CACHE_LINE)
    if GUARD_BYTES and size:
        if arena.memory:
            guard(arena.memory + arena.used)
        arena.used += GUARD_BYTES
    return <char *>(<size_t>arena.memory + start)


cdef inline void repeat(
    Arena *arena, Py_ssize_t start, Py_ssize_t step, Py_ssize_t count
) noexcept nogil:
    """Make room for `count` of all that was taken since `start`, `step` bytes apart."""
    arena.used = start + count * step
    if arena.memory:
        repeat_guards(arena.memory + start, step, count)


cdef inline Py_ssize_t padded_step(Py_ssize_t size) noexcept nogil:
    """Whole cache lines, but no multiple of 512 bytes: such rows would evict each other."""
    size = round_up(size, CACHE_LINE)
    return size + CACHE_LINE if size % 512 == 0 else size


cdef inline Matrix take_matrix(
    Arena *arena, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t itemsize
) noexcept nogil:
    cdef Py_ssize_t step = padded_step(columns * itemsize)
    return Matrix(take(arena, rows * step), rows, columns, step, itemsize)


cdef cnp.ndarray allocate(Arena *arena):
    """Back a measured arena with zeros and rewind it. The result owns the memory."""
    cdef cnp.npy_intp size = arena.used + CACHE_LINE
    cdef cnp.ndarray owner = cnp.PyArray_ZEROS(1, &size, cnp.NPY_UINT8, False)
    arena.memory = <char *>round_up(<Py_ssize_t>owner.data, CACHE_LINE)
    arena.used = 0
    return owner


def same_items(items, tuple originals not None):
    """Whether a sequence holds these very objects. In Python it is a fifth of a one-row call."""
    if len(items) != len(originals):
        return False
    for i in range(len(originals)):
        if items[i] is not originals[i]:
            return False
    return True
