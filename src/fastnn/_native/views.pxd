# From typed memoryviews to the matrices that the kernels take.
#
# These functions index a memoryview and never slice it. Slicing updates a reference count
# atomically, on a cache line that all the threads would share.

from fastnn._native.kernels cimport Matrix, Selection

ctypedef fused real:
    float
    double


cdef extern from *:
    # A function with this return type has all its calls inlined, so they copy no memoryviews.
    ctypedef void flat_void "__attribute__((flatten)) void"

cdef enum:
    CACHE_LINE = 64


cdef struct Slot:
    # Where a matrix is stored within a vector or a buffer, counted in elements.
    Py_ssize_t start, rows, columns, row_step, column_step


cdef struct RowRange:
    # The first `count` rows of a selection. They are stored in one buffer, from row `offset` on.
    Selection selection
    Py_ssize_t count, buffer, offset


cdef inline Matrix matrix_at(const void *data, Slot slot, Py_ssize_t itemsize) noexcept nogil:
    return Matrix(
        <char *>data, slot.rows, slot.columns, slot.row_step * itemsize, slot.column_step * itemsize
    )


cdef inline Matrix matrix(const real[::1] vector, Slot slot) noexcept nogil:
    """Return the matrix in a slot of a vector."""
    return matrix_at(&vector[slot.start], slot, sizeof(real))


cdef inline Matrix matrix_in(real[:, ::1] vectors, Py_ssize_t i, Slot slot) noexcept nogil:
    """Return the matrix in a slot of vector `i`."""
    return matrix_at(&vectors[i, slot.start], slot, sizeof(real))


cdef inline Matrix view(real[:, ::1] buffers, Slot slot, RowRange rows) noexcept nogil:
    """Return some rows of the matrix in a slot of their buffer."""
    slot.start += rows.offset * slot.row_step
    slot.rows = rows.count
    return matrix_at(&buffers[rows.buffer, slot.start], slot, sizeof(real))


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


cdef inline Selection skip(Selection selection, Py_ssize_t count) noexcept nogil:
    return Selection(selection.order, selection.first + count, selection.end)


cdef extern from * nogil:
    """
    /* Without the empty assembly, gcc finds that a loop of these does nothing, and drops it. */
    static inline void prefetch_line(const void *p) { __builtin_prefetch(p, 0, 2); __asm__(""); }
    """
    void prefetch "prefetch_line" (const void *)


cdef inline void prefetch_bytes(const char *data, Py_ssize_t size) noexcept nogil:
    """Prefetch all of a range at once, so that its cache misses overlap."""
    cdef Py_ssize_t line
    for line in range(ceil_div(size, CACHE_LINE)):
        prefetch(data + line * CACHE_LINE)
