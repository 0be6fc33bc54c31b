# From typed memoryviews to the matrices that the kernels take.
#
# These index a memoryview and never slice it. A slice counts a reference atomically, on a cache
# line that all the threads would share.

from fastnn._native.kernels cimport Matrix, Selection

ctypedef fused real:
    float
    double


cdef extern from *:
    # The return type of a function that has all its calls inlined, so that they copy no views.
    ctypedef void flat_void "__attribute__((flatten)) void"

cdef enum:
    CACHE_LINE = 64


cdef struct Place:
    # Where a matrix lies in a vector or in a block, counted in elements.
    Py_ssize_t start, rows, columns, row_step, column_step


cdef struct Span:
    # `count` rows of the data, which lie in one of the blocks from its row `top` on.
    Selection rows
    Py_ssize_t count, block, top


cdef inline Matrix matrix_at(const void *data, Place place, Py_ssize_t itemsize) noexcept nogil:
    return Matrix(
        <char *>data, place.rows, place.columns, place.row_step * itemsize,
        place.column_step * itemsize,
    )


cdef inline Matrix matrix(const real[::1] vector, Place place) noexcept nogil:
    """The matrix at a place in a vector."""
    return matrix_at(&vector[place.start], place, sizeof(real))


cdef inline Matrix matrix_in(real[:, ::1] table, Py_ssize_t row, Place place) noexcept nogil:
    """The matrix at a place in one of the vectors, or in one of the blocks."""
    return matrix_at(&table[row, place.start], place, sizeof(real))


cdef inline Matrix part(real[:, ::1] blocks, Place place, Span span) noexcept nogil:
    """The span's rows of the matrix at a place in its block."""
    place.start += span.top * place.row_step
    place.rows = span.count
    return matrix_at(&blocks[span.block, place.start], place, sizeof(real))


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
