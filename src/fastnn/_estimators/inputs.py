"""Validates X as scikit-learn does, with a fast path for input that needs no conversion."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import validate_data

from fastnn._basics.arrays import (
    FLOAT32,
    FLOAT64,
    READABLE_DTYPES,
    MatrixLike,
    Rows,
    as_rows,
    check_sparse_structure,
    is_sparse,
    listed_numbers,
    not_finite_error,
    plain_rows,
    working_dtype,
)
from fastnn._basics.mapped import is_mapped
from fastnn._estimators.transaction import ABSENT, Attributes, modified_copy

_KEPT_DTYPES = list(READABLE_DTYPES)  # Any other dtype is converted to the first, float64.
_MAX_FRAME_ROWS = 1000


def plain_inputs(fitted: Attributes, X: MatrixLike) -> Any:
    """Return X as an array if it clearly suits a model with these attributes, and otherwise None.

    This is the fast path: for a few rows, scikit-learn's checks take far longer than the network.
    """
    kind, names = type(X), fitted.get("feature_names_in_")
    n_features = fitted.get("n_features_in_", -1)
    if names is not None:
        is_frame = (
            kind.__name__ == "DataFrame" and hasattr(X, "to_numpy") and len(X) <= _MAX_FRAME_ROWS
        )
        if not (is_frame and _as_list(X.columns) == names.tolist()):
            return None
        X = _frame_values(X)
    elif kind is list:
        return listed_numbers(X, n_features)
    return None if plain_rows(X, n_features) is None else X


def _as_list(columns: Any) -> Any:
    return columns if type(columns) is list else columns.tolist()


def _frame_values(frame: Any) -> Any:
    """Return a frame as an array. Booleans among numbers count as numbers, and not as objects."""
    values = frame.to_numpy()
    if values.dtype == object:
        dtypes = set(frame.dtypes)
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return values.astype(np.result_type(*dtypes))
    return values


def check_inputs(estimator: BaseEstimator, X: MatrixLike, *, reset: bool = False) -> MatrixLike:
    """Return X as an array of a supported dtype or a sparse matrix, copying only if necessary.

    The values are not checked here. The compiled loops find NaN and infinity faster, and their
    caller then uses `raise_not_finite`.
    """
    fitted = vars(estimator)
    if not reset and (plain := plain_inputs(fitted, X)) is not None:
        return plain
    if is_sparse(X):
        check_sparse_structure(X)
        is_plain = X.format == "csr" and X.dtype in (FLOAT32, FLOAT64) and X.shape[0]
        is_known = X.shape[1] == fitted.get("n_features_in_") and "feature_names_in_" not in fitted
        if is_plain and is_known and not reset:
            return X
        dtype: Any = None  # Converting here would sort the caller's indices in place.
    elif isinstance(X, np.ndarray) and not X.dtype.isnative:
        dtype = working_dtype(X.dtype)
    else:
        dtype = _KEPT_DTYPES
    return validate_data(
        estimator, X, reset=reset, accept_sparse="csr", dtype=dtype, ensure_all_finite=False
    )


def learn_columns(
    estimator: BaseEstimator, X: MatrixLike, check: Callable[..., MatrixLike] = check_inputs
) -> tuple[MatrixLike, Attributes]:
    """Check X for a new fit. Return it with the attributes that describe its columns."""
    is_array = check is check_inputs and type(X) is np.ndarray and X.ndim == 2 and X.size
    if is_array and plain_rows(X, X.shape[1]) is not None:  # This is the fast path.
        return X, {"n_features_in_": X.shape[1], "feature_names_in_": ABSENT}
    scratch = modified_copy(estimator, {})  # scikit-learn writes the attributes into the estimator.
    X = check(scratch, X, reset=True)
    names = "n_features_in_", "feature_names_in_"
    return X, {name: getattr(scratch, name, ABSENT) for name in names}


def training_rows(name: str, X: MatrixLike, dtype: np.dtype) -> Rows:
    """Wrap checked inputs for reading in shuffled order, refusing any that are not finite."""
    rows = as_rows(with_contiguous_rows(X))
    if not rows.is_finite(dtype):
        raise_not_finite(name, X, dtype)
    return rows


def with_contiguous_rows(X: MatrixLike) -> MatrixLike:
    """Make the rows contiguous, so that shuffled reads stay in cache. Mapped files are kept."""
    strided = isinstance(X, np.ndarray) and X.strides[1] != X.itemsize and X.shape[1] > 1
    return np.ascontiguousarray(X) if strided and not is_mapped(X) else X


def raise_not_finite(name: str, X: MatrixLike, dtype: np.dtype) -> NoReturn:
    """Raise the named estimator's error for inputs that are not finite in `dtype`."""
    assert_all_finite(X, estimator_name=name, input_name="X")
    raise not_finite_error("X", dtype)
