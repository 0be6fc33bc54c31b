# An arena allocator. A layout is run twice: first without memory, to measure its size, and then
# with memory, to hand out the addresses.

cimport numpy as cnp

from fastnn._native.kernels cimport Matrix
from fastnn._native.views cimport CACHE_LINE, round_up


cdef extern from "guards.h" nogil:
    enum: GUARD_BYTES
    void guard(char *)
    void repeat_guards(char *, Py_ssize_t, Py_ssize_t)


cdef struct Arena:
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


cdef inline Py_ssize_t padded_step(Py_ssize_t size) noexcept nogil:
    """Round up to cache lines, avoiding multiples of 512 bytes, whose rows share cache sets."""
    size = round_up(size, CACHE_LINE)
    return size + CACHE_LINE if size % 512 == 0 else size


cdef inline Matrix take_matrix(
    Arena *arena, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t itemsize
) noexcept nogil:
    cdef Py_ssize_t step = padded_step(columns * itemsize)
    return Matrix(take(arena, rows * step), rows, columns, step, itemsize)


cdef inline Matrix take_copies(
    Arena *arena, Py_ssize_t start, Py_ssize_t step, Py_ssize_t count, Py_ssize_t itemsize
) noexcept nogil:
    """Repeat all that was taken since `start`, so that it is `count` rows `step` bytes apart."""
    arena.used = start + count * step
    if arena.memory:
        repeat_guards(arena.memory + start, step, count)
    return Matrix(<char *>(<size_t>arena.memory + start), count, step // itemsize, step, itemsize)


cdef inline cnp.ndarray allocate(Arena *arena):
    """Give a measured arena zeroed memory, and rewind it. The result owns the memory."""
    cdef cnp.npy_intp size = arena.used + CACHE_LINE
    cdef cnp.ndarray owner = cnp.PyArray_ZEROS(1, &size, cnp.NPY_UINT8, False)
    arena.memory = <char *>round_up(<Py_ssize_t>owner.data, CACHE_LINE)
    arena.used = 0
    return owner
