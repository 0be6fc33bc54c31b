"""Turning users' data into rows that the loops can read, with NumPy alone."""

from copy import copy
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastnn._native import rows as native
from fastnn._native.records import Floats as Floats
from fastnn._native.records import Indices as Indices
from fastnn._native.rows import Rows as Rows

# An array-like or a SciPy sparse matrix; naming the latter's type would import SciPy.
MatrixLike: TypeAlias = Any

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
plain_rows, listed_numbers, same_values = (
    native.plain_rows,
    native.listed_numbers,
    native.same_values,
)
READABLE_DTYPES = dict.fromkeys(native.READABLE_DTYPES)  # an ordered set, with float64 first


def is_sparse(X: MatrixLike) -> bool:
    """Tell a SciPy sparse matrix or array without importing SciPy."""
    return hasattr(type(X), "tocsr")


def working_dtype(dtype: np.dtype) -> np.dtype:
    """Return the type to compute in: float32 stays, and all else becomes float64."""
    return FLOAT32 if dtype.type is np.float32 else FLOAT64


def check_sparse_structure(X: MatrixLike) -> None:
    """Refuse broken indices before SciPy, which trusts them, converts the matrix."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D sparse matrix, got {X.ndim}D.")
    if X.format in ("csr", "csc", "bsr"):
        _check_compressed(X)
    elif X.format == "coo":
        type(X)((X.data, (X.row, X.col)), shape=X.shape)  # the constructor checks
    elif X.format == "dia":
        type(X)((X.data, X.offsets), shape=X.shape)
    elif X.format == "lil":
        lengths = list(map(len, X.rows))
        if len(lengths) != X.shape[0] or lengths != list(map(len, X.data)):
            raise ValueError("The sparse matrix is broken: its rows do not fit its entries.")


def _check_compressed(X: MatrixLike) -> None:
    block = X.data.shape[1:] if X.format == "bsr" else (1, 1, *X.data.shape[1:])
    shape = X.shape[::-1] if X.format == "csc" else X.shape
    if len(block) != 2 or 0 in block or shape[0] % block[0] or shape[1] % block[1]:
        raise ValueError("The sparse matrix is broken: its data has the wrong shape.")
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
    """Wrap a matrix that has at least one row. Its values are not looked at."""
    if type(X) is np.ndarray and X.dtype in READABLE_DTYPES:
        pass  # the usual case, and for one row the others' tests would show in its time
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
    """Expand a sparse matrix, and leave anything else as it is."""
    if not is_sparse(values):
        return values
    as_rows(values)  # checks the indices
    return values.toarray()


class NotFiniteError(ValueError):
    """Values that the loops cannot work with."""


def not_finite(name: str, dtype: np.dtype) -> NotFiniteError:
    """Make the error for such values."""
    return NotFiniteError(f"Input {name} contains NaN, infinity or a value too large for {dtype}.")


def check_finite(rows: Rows, name: str, dtype: np.dtype) -> Rows:
    """Return `rows` if they are all finite in `dtype`."""
    if not rows.is_finite(dtype):
        raise not_finite(name, dtype)
    return rows


def mask_of(y: Any) -> NDArray[np.bool_] | None:
    """Return what a masked array hides, or a list of its rows, unless that is nothing."""
    if type(y) in (list, tuple) and any(map(_is_masked_kind, set(map(type, y)))):
        return mask_of(np.ma.stack(y))
    return np.ma.getmaskarray(y) if _is_masked_kind(type(y)) and np.ma.is_masked(y) else None


def _is_masked_kind(kind: type) -> bool:
    is_special = issubclass(kind, np.ndarray) and kind is not np.ndarray  # np.ma is slow to import
    return is_special and issubclass(kind, np.ma.MaskedArray)


def refuse_masked(y: Any) -> None:
    """Refuse targets with a mask: as an array, they would show what lies beneath."""
    if mask_of(y) is not None:
        raise ValueError(
            "Input y contains masked entries, which are missing values. An MLP can train without "
            'them: missing_targets="ignore".'
        )


def as_sample_weight(
    sample_weight: ArrayLike, n_rows: int, n_targets: int | None = None
) -> NDArray[np.float64]:
    """Check weights: finite, not negative and not all zero.

    There is one in all, one for each row or, given `n_targets`, one for each target of each row.
    """
    weights = as_numbers(sample_weight, "sample_weight").astype(FLOAT64, copy=False)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape not in ((n_rows,), (n_rows, n_targets)):
        also = "" if n_targets is None else f" or {(n_rows, n_targets)}"
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}{also}!")
    lowest, highest = weights.min(), weights.max()
    if not (np.isfinite(lowest) and np.isfinite(highest)):
        raise not_finite("sample_weight", FLOAT64)
    if lowest < 0:
        raise ValueError("Negative values in data passed to `sample_weight`.")
    if highest == 0:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights
