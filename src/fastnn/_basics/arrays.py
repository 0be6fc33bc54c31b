"""Turning users' data into rows that the loops can read, with NumPy alone."""

from copy import copy
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastnn._native import rows as native
from fastnn._native.records import Floats as Floats
from fastnn._native.records import Indices as Indices
from fastnn._native.rows import SEGMENT_KINDS as SEGMENT_KINDS
from fastnn._native.rows import Rows as Rows
from fastnn._native.rows import listed_numbers as listed_numbers
from fastnn._native.rows import plain_rows as plain_rows
from fastnn._native.rows import same_values as same_values

# This means an array-like or a sparse matrix. Naming the sparse type would import SciPy.
MatrixLike: TypeAlias = Any

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
READABLE_DTYPES = dict.fromkeys(native.READABLE_DTYPES)  # an ordered set, with float64 first


def is_sparse(X: MatrixLike) -> bool:
    """Return whether X is a SciPy sparse matrix or array, without importing SciPy."""
    return hasattr(type(X), "tocsr")


def working_dtype(dtype: np.dtype) -> np.dtype:
    """Return the type to compute in: float32 stays, and all else becomes float64."""
    return FLOAT32 if dtype.type is np.float32 else FLOAT64


def check_sparse_structure(X: MatrixLike) -> None:
    """Validate the index arrays, since SciPy converts a matrix without checking them."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D sparse matrix, got {X.ndim}D.")
    if X.format in ("csr", "csc", "bsr"):
        _check_compressed(X)
    elif X.format == "coo":
        type(X)((X.data, (X.row, X.col)), shape=X.shape)  # The constructor validates.
    elif X.format == "dia":
        type(X)((X.data, X.offsets), shape=X.shape)
    elif X.format == "lil":
        lengths = list(map(len, X.rows))
        if len(lengths) != X.shape[0] or lengths != list(map(len, X.data)):
            raise ValueError(
                "The sparse matrix is malformed: its rows and data attributes differ in length."
            )


def _check_compressed(X: MatrixLike) -> None:
    block = X.data.shape[1:] if X.format == "bsr" else (1, 1, *X.data.shape[1:])
    shape = X.shape[::-1] if X.format == "csc" else X.shape
    if len(block) != 2 or 0 in block or shape[0] % block[0] or shape[1] % block[1]:
        raise ValueError("The sparse matrix is malformed: its data attribute has the wrong shape.")
    indptr, indices = native.index_arrays(X)
    native.check_compressed(
        indptr, indices, len(X.data), shape[0] // block[0], shape[1] // block[1]
    )


def as_numbers(values: ArrayLike, name: str) -> NDArray[Any]:
    """Return an array of a dtype that the loops read, without a copy if it is one already."""
    array = np.asarray(values)
    if array.dtype in READABLE_DTYPES:
        return array
    if array.dtype.kind in "cmMV":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}.")
    try:
        return array.astype(working_dtype(array.dtype))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None


def as_rows(X: MatrixLike) -> Rows:
    """Wrap a matrix that has at least one row. Its values are not checked."""
    if type(X) is np.ndarray and X.dtype in READABLE_DTYPES:
        pass  # The checks below would noticeably slow the prediction of a single row.
    elif is_sparse(X):
        if X.format != "csr" or X.ndim != 2:
            check_sparse_structure(X)
            X = X.tocsr()
        if X.dtype not in (FLOAT32, FLOAT64):
            X = copy(X)
            X.data = as_numbers(X.data, "X").astype(working_dtype(X.dtype))
    else:
        X = as_numbers(X, "X")
    if X.ndim != 2 or not X.shape[0]:
        raise ValueError(f"X must be a 2D array with at least one row, but has shape {X.shape}.")
    return Rows(X)


def as_dense(values: MatrixLike) -> Any:
    """Convert a sparse matrix to an array, and return anything else unchanged."""
    if not is_sparse(values):
        return values
    as_rows(values)  # This validates the indices.
    return values.toarray()


class NotFiniteError(ValueError):
    """An input has NaN, infinity, or a value that overflows the working dtype."""


def not_finite_error(name: str, dtype: np.dtype) -> NotFiniteError:
    """Return the error to raise when the input called `name` is not finite in `dtype`."""
    return NotFiniteError(f"Input {name} contains NaN, infinity or a value too large for {dtype}.")


def check_finite(rows: Rows, name: str, dtype: np.dtype) -> Rows:
    """Return `rows`, or raise NotFiniteError unless they are all finite in `dtype`."""
    if not rows.is_finite(dtype):
        raise not_finite_error(name, dtype)
    return rows


def mask_of(y: Any) -> NDArray[np.bool_] | None:
    """Return the mask of a masked array or of a list of them, or None if nothing is masked."""
    if type(y) in (list, tuple) and any(map(_is_masked_type, set(map(type, y)))):
        return mask_of(np.ma.stack(y))
    return np.ma.getmaskarray(y) if _is_masked_type(type(y)) and np.ma.is_masked(y) else None


def _is_masked_type(cls: type) -> bool:
    # np.ma is slow to import, so it is only touched for a subclass of ndarray.
    is_subclass = issubclass(cls, np.ndarray) and cls is not np.ndarray
    return is_subclass and issubclass(cls, np.ma.MaskedArray)


def refuse_masked(y: Any) -> None:
    """Raise ValueError for masked targets, since `np.asarray` would expose the hidden values."""
    if mask_of(y) is not None:
        raise ValueError(
            "Input y contains masked entries, which are missing values. To train an MLP without "
            'them, set missing_targets="ignore".'
        )


def as_sample_weight(
    sample_weight: ArrayLike, n_rows: int, n_targets: int | None = None
) -> NDArray[np.float64]:
    """Check that the weights are finite, not negative and not all zero, and return them.

    They may be a scalar, one for each row or, if `n_targets` is given, one for each target value.
    """
    weights = as_numbers(sample_weight, "sample_weight").astype(FLOAT64, copy=False)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape not in ((n_rows,), (n_rows, n_targets)):
        also = "" if n_targets is None else f" or {(n_rows, n_targets)}"
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}{also}!")
    lowest, highest = weights.min(), weights.max()
    if not (np.isfinite(lowest) and np.isfinite(highest)):
        raise not_finite_error("sample_weight", FLOAT64)
    if lowest < 0:
        raise ValueError("Negative values in data passed to `sample_weight`.")
    if highest == 0:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights
