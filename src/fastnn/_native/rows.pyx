"""The user's dense or sparse arrays, checked once and then read in place by every loop."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from fastnn._native.dispatch cimport kernels_for
from fastnn._native.kernels cimport (
    BINS, CATEGORY, DIRECT, FLOAT16, FLOAT32, FLOAT64, INT8, INT16, INT32, INT64, LAZY_CATEGORY,
    UINT8, UINT16, UINT32, UINT64, Kernels, Matrix, Segment, Selection, Source, Storage,
)
from fastnn._native.thread_pool cimport Signals, check_signals, leave_python, return_to_python
from fastnn._native.views cimport columns_of, rows_of, transposed

cnp.import_array()

ctypedef fused index_t:
    int32_t
    int64_t

cdef dict STORAGES = {
    np.dtype(name): storage
    for name, storage in [
        ("float64", FLOAT64), ("float32", FLOAT32), ("float16", FLOAT16), ("bool", UINT8),
        ("int8", INT8), ("int16", INT16), ("int32", INT32), ("int64", INT64),
        ("uint8", UINT8), ("uint16", UINT16), ("uint32", UINT32), ("uint64", UINT64),
    ]
}
READABLE_DTYPES = tuple(STORAGES)
SEGMENT_KINDS = {
    "direct": DIRECT, "bins": BINS, "category": CATEGORY, "lazy_category": LAZY_CATEGORY
}


def index_arrays(matrix):
    """Return the indptr and indices of a sparse matrix, contiguous and of the same type."""
    indptr, indices = matrix.indptr, matrix.indices
    if indptr.dtype.kind not in "iu" or indices.dtype.kind not in "iu":
        raise ValueError("The sparse matrix is malformed: its indices are not integers.")
    cdef int kind = cnp.NPY_INT32 if indptr.dtype == indices.dtype == np.int32 else cnp.NPY_INT64
    cdef int flags = cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
    return cnp.PyArray_FROM_OTF(indptr, kind, flags), cnp.PyArray_FROM_OTF(indices, kind, flags)


def check_compressed(
    const index_t[::1] indptr, const index_t[::1] indices, Py_ssize_t n_values,
    Py_ssize_t n_major, Py_ssize_t n_minor,
):
    """Refuse CSR or CSC indices that point outside the matrix or its arrays."""
    cdef Py_ssize_t i
    cdef index_t lowest = 0, highest = -1
    cdef bint broken = n_major < 0 or indptr.shape[0] != n_major + 1 or indptr[0] != 0
    if not broken:
        for i in range(n_major):
            broken |= indptr[i + 1] < indptr[i]
    if broken or indptr[n_major] > min(indices.shape[0], n_values):
        raise ValueError("The sparse matrix is malformed: its indptr does not match its entries.")
    for i in range(indptr[n_major]):
        lowest, highest = min(lowest, indices[i]), max(highest, indices[i])
    if lowest < 0 or highest >= n_minor:
        raise ValueError("The sparse matrix is malformed: it has indices outside its shape.")


cdef Source dense_source(cnp.ndarray array) except *:
    """Describe a dense array to the kernels. A vector counts as one column."""
    storage = STORAGES.get(array.descr)
    if storage is None or not 1 <= array.ndim <= 2:
        raise ValueError(f"Cannot read a {array.ndim}-D array of {array.descr} as rows.")
    cdef Matrix values = Matrix(array.data, array.shape[0], 1, array.strides[0], array.itemsize)
    if array.ndim == 2:
        values.columns, values.column_step = array.shape[1], array.strides[1]
    return source_of(values, <Storage><int>storage)


cdef const number_t[::1] aligned(const number_t[::1] vector):
    """Return the vector, or a copy if it is misaligned, as one that views raw bytes can be."""
    if vector is None or vector.shape[0] == 0 or <size_t>&vector[0] % sizeof(number_t) == 0:
        return vector
    return np.array(vector)


cdef Selection select(const Py_ssize_t[::1] order, Py_ssize_t n_rows) except *:
    """Select the rows in `order`, which must be `aligned`. None selects all of them."""
    cdef Py_ssize_t i
    cdef bint outside = False
    if order is None:
        return Selection(NULL, 0, n_rows)
    for i in range(order.shape[0]):
        outside |= <size_t>order[i] >= <size_t>n_rows
    if outside or order.shape[0] == 0:
        raise ValueError("The row order is empty or points outside the data.")
    return Selection(&order[0], 0, order.shape[0])


@cython.final
@cython.auto_pickle(False)
cdef class Rows:
    """A dense array of any of READABLE_DTYPES, or a CSR matrix of float32 or float64."""

    def __cinit__(self, data):
        cdef Rows other
        if isinstance(data, Rows):
            other = data
            self.source, self.owners, self.dtype = other.source, other, other.dtype
            self.n_entries, self.is_sparse = other.n_entries, other.is_sparse
            self.lookup, self.n_rows, self.n_columns = other.lookup, other.n_rows, other.n_columns
            return
        if cnp.PyArray_Check(data):
            self.source = dense_source(data)
            self.owners = data
            self.dtype = (<cnp.ndarray>data).descr
            self.n_entries = cnp.PyArray_SIZE(data)
        else:
            self.read_csr(data)
        self.n_rows, self.n_columns = self.source.values.rows, self.source.values.columns

    cdef read_csr(self, matrix):
        cdef cnp.ndarray indptr, indices
        cdef cnp.ndarray values = cnp.PyArray_FROM_OF(matrix.data, cnp.NPY_ARRAY_IN_ARRAY)
        indptr, indices = index_arrays(matrix)
        self.source = dense_source(values)
        if matrix.format != "csr" or self.source.storage not in (FLOAT32, FLOAT64):
            raise ValueError("Sparse rows must be CSR, of float32 or float64.")
        n_rows, n_columns = matrix.shape
        check_compressed(indptr, indices, values.size, n_rows, n_columns)
        self.source.values.rows, self.source.values.columns = n_rows, n_columns
        self.source.indptr, self.source.indices = indptr.data, indices.data
        self.source.wide_indices = indices.itemsize == 8
        self.owners = values, indptr, indices
        self.dtype, self.n_entries, self.is_sparse = values.descr, indptr[n_rows], True

    def scaled(self, const double[::1] shift not None, const double[::1] factor not None):
        """Return the same rows, to be read as (x - shift) * factor. It replaces any other map."""
        if not shift.shape[0] == factor.shape[0] == self.n_columns:
            raise ValueError(f"Got {self.n_columns} features, but a scale for {shift.shape[0]}.")
        cdef Rows rows = Rows(self)
        shift, factor = aligned(shift), aligned(factor)
        if self.lookup.segments:
            rows.lookup.shift, rows.lookup.factor = &shift[0], &factor[0]
        else:
            rows.source.shift, rows.source.factor = &shift[0], &factor[0]
        rows.owners = self, shift, factor
        return rows

    def with_lookups(
        self, const Py_ssize_t[::1] kinds not None, const Py_ssize_t[::1] counts not None,
        const unsigned short[:, ::1] indices not None, const float[:, ::1] fractions not None,
    ):
        """Return rows for a lookup layer, with these as their direct features.

        The features come in segments, each with one of SEGMENT_KINDS and a count. kernels.h
        describes the indices and the fractions under `Lookup`.
        """
        cdef Rows rows = Rows(self)
        cdef Lookup *lookup = &rows.lookup
        segments, first_rows, limits = lay_out_segments(lookup, kinds, counts)
        if (
            self.lookup.n_segments or self.source.shift != NULL
            or lookup.n_direct != self.n_columns
            or (indices.shape[0], indices.shape[1]) != (self.n_rows, lookup.n_indices)
            or (fractions.shape[0], fractions.shape[1]) != (self.n_rows, lookup.n_binned)
            or not are_below(indices, limits)
        ):
            raise ValueError("The lookups do not fit their segments.")
        with cython.boundscheck(False):  # Either may have no columns.
            lookup.indices, lookup.fractions = &indices[0, 0], &fractions[0, 0]
        rows.n_columns = np.sum(counts)
        rows.n_entries += self.n_rows * (lookup.n_indices + lookup.n_binned)
        rows.owners = self, segments, first_rows, indices, fractions
        return rows.scaled(np.zeros(rows.n_columns), np.ones(rows.n_columns))

    def is_finite(self, cnp.dtype dtype not None):
        """Return whether every value is finite once converted to `dtype`, without scaling."""
        cdef const Kernels *kernels = kernels_for(dtype)
        cdef Source source = source_of(self.source.values, self.source.storage)
        cdef Py_ssize_t itemsize = self.dtype.itemsize
        cdef Py_ssize_t n_lookups = self.n_rows * (self.lookup.n_indices + self.lookup.n_binned)
        cdef Py_ssize_t n_values = self.n_entries - n_lookups
        cdef Signals signals
        cdef bint finite
        if source.storage not in (FLOAT16, FLOAT32, FLOAT64):
            return True
        if abs(source.values.row_step) < abs(source.values.column_step):
            source.values = transposed(source.values)
        if self.is_sparse or (
            source.values.column_step == itemsize
            and source.values.row_step == source.values.columns * itemsize
        ):
            source.values = Matrix(source.values.data, 1, n_values, 0, itemsize)
        with nogil:
            leave_python(&signals)
            finite = all_finite(kernels, source, &signals)
            return_to_python(&signals)
        return finite


cdef tuple lay_out_segments(
    Lookup *lookup, const Py_ssize_t[::1] kinds, const Py_ssize_t[::1] counts
):
    """Give each segment its rows of the table: the direct ones first, and then the indexed ones.

    Return the arrays that `lookup` points to, and the limit of each column of indices.
    """
    cdef Py_ssize_t i, row, feature = 0, n = len(kinds), n_kinds = len(SEGMENT_KINDS)
    cdef Py_ssize_t[:, ::1] owner = np.zeros((n + 1, 4), np.intp)
    cdef Py_ssize_t[::1] first_rows = np.zeros(n + 1, np.intp), limits = np.zeros(n + 1, np.intp)
    cdef Segment *segments = <Segment *>&owner[0, 0]
    lookup.segments, lookup.n_segments, lookup.first_rows = segments, n, &first_rows[0]
    lookup.n_direct = lookup.n_binned = lookup.n_indices = 0
    for i in range(n):
        if len(counts) != n or not (0 <= kinds[i] < n_kinds and 0 < counts[i] < 2**31):
            raise ValueError("Each segment needs a kind and a positive count.")
        segments[i] = Segment(kinds[i], feature, counts[i], lookup.n_direct)
        feature += counts[i]
        lookup.n_direct += counts[i] * (kinds[i] == DIRECT)
        lookup.n_binned += kinds[i] == BINS
    row = lookup.n_direct
    for takes_bins in True, False:
        for i in range(n):
            if kinds[i] != DIRECT and (kinds[i] == BINS) == takes_bins:
                segments[i].row = first_rows[lookup.n_indices] = row
                limits[lookup.n_indices] = counts[i] + (kinds[i] != BINS)
                lookup.n_indices += 1
                row += counts[i] + 1
    lookup.n_table_rows = row + 1
    return owner, first_rows, limits


cdef bint are_below(const unsigned short[:, ::1] indices, const Py_ssize_t[::1] limits) noexcept:
    cdef Py_ssize_t i, j
    cdef bint outside = False
    for i in range(indices.shape[0]):
        for j in range(indices.shape[1]):
            outside |= indices[i, j] >= limits[j]
    return not outside


cdef int all_finite(const Kernels *kernels, Source source, Signals *signals) except -1 nogil:
    cdef double[1024] buffer
    cdef Matrix values = source.values, run
    cdef Storage working_type = real_source(kernels, values).storage
    cdef Py_ssize_t row, first
    for row in range(values.rows):
        for first in range(0, values.columns, 1024):
            source.values = columns_of(
                rows_of(values, row, 1), first, min(1024, values.columns - first)
            )
            run = source.values
            if source.storage != working_type or run.column_step != kernels.itemsize:
                run = Matrix(<char *>buffer, 1, run.columns, 0, kernels.itemsize)
                copy(kernels, source, run)
            if not kernels.all_finite(&run):
                return False
            check_signals(signals, 8 * run.columns)
    return True


# Checks that are compiled because, in Python, they would take much of a call on one row

def plain_rows(X, Py_ssize_t n_columns):
    """Return the `Rows` of a plain 2-D array with this many columns, and otherwise None."""
    cdef cnp.ndarray array
    if not cnp.PyArray_CheckExact(X):
        return None
    array = X
    if array.ndim != 2 or array.shape[0] == 0 or array.shape[1] != n_columns:
        return None
    return Rows.__new__(Rows, X) if array.descr in STORAGES else None


def listed_numbers(list rows not None, Py_ssize_t n_columns):
    """Convert lists of this many built-in numbers to a float64 matrix, or return None."""
    cdef cnp.npy_intp[2] dimensions = [len(rows), n_columns]
    cdef Py_ssize_t i, j
    cdef tuple row
    if not rows or type(rows[0]) is not list or len(rows[0]) != n_columns:
        return None
    cdef cnp.ndarray array = cnp.PyArray_EMPTY(2, dimensions, cnp.NPY_FLOAT64, False)
    for i, given in enumerate(rows[:dimensions[0]]):
        row = tuple(given) if type(given) is list else ()
        if len(row) != n_columns:
            return None
        for j in range(n_columns):
            value = row[j]
            if not (type(value) is float or type(value) in (int, bool) and value.bit_length() < 64):
                return None
            (<double *>array.data)[i * n_columns + j] = value
    return array


def same_values(dict attributes not None, dict names not None, tuple originals not None):
    """Compare the values under `names` with `originals` by identity. A missing one is None."""
    cdef Py_ssize_t i = 0
    if len(names) != len(originals):
        return False
    for name in names:
        if attributes.get(name) is not originals[i]:
            return False
        i += 1
    return True


def same_items(items, tuple originals not None):
    """Compare the items of a sequence with `originals` by identity."""
    if len(items) != len(originals):
        return False
    for i in range(len(originals)):
        if items[i] is not originals[i]:
            return False
    return True
