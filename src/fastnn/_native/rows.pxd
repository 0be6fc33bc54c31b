cimport cython
cimport numpy as cnp

from fastnn._native.kernels cimport (
    FLOAT32, FLOAT64, Kernels, Lookup, Matrix, Selection, Source, Storage,
)
from fastnn._native.views cimport prefetch

ctypedef fused number_t:
    double
    Py_ssize_t


@cython.final
cdef class Rows:
    cdef Source source
    cdef Lookup lookup  # all zeros, unless the rows are for a lookup layer
    cdef object owners
    cdef readonly cnp.dtype dtype
    cdef readonly Py_ssize_t n_rows, n_columns, n_entries
    cdef readonly bint is_sparse

    cdef read_csr(self, matrix)


cdef Source dense_source(cnp.ndarray array) except *
cdef const number_t[::1] aligned(const number_t[::1] vector)
cdef Selection select(const Py_ssize_t[::1] order, Py_ssize_t n_rows) except *


cdef inline Source source_of(Matrix values, Storage storage) noexcept nogil:
    # The fields are set one by one, since Source(values, ...) makes Cython emit an unused function.
    cdef Source source
    source.values, source.storage = values, storage
    source.indptr = source.indices = NULL
    source.shift = source.factor = NULL
    source.wide_indices = False
    return source


cdef inline Source real_source(const Kernels *kernels, Matrix values) noexcept nogil:
    return source_of(values, FLOAT32 if kernels.itemsize == 4 else FLOAT64)


cdef inline void copy(const Kernels *kernels, Source source, Matrix out) noexcept nogil:
    cdef Selection everything = Selection(NULL, 0, out.rows)
    kernels.gather(&source, &everything, &out)


cdef inline void prefetch_row(
    const Source *source, Selection rows, Py_ssize_t ahead
) noexcept nogil:
    """Prefetch both ends of a later dense row. Prefetching many rows at once would stall."""
    cdef const Matrix *values = &source.values
    cdef const char *row
    if rows.order and rows.first + ahead < rows.end:
        row = values.data + rows.order[rows.first + ahead] * values.row_step
        prefetch(row)
        prefetch(row + (values.columns - 1) * values.column_step)
