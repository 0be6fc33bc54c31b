"""Turns missing targets into targets of weight zero."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnn._basics.arrays import as_dense, mask_of


class NoTargetsError(ValueError):
    """Every target is missing or has weight zero."""


def mask_missing_targets(y: Any) -> tuple[Any, NDArray[np.bool_] | None]:
    """Return y with placeholders for its missing values, and the mask of the known values.

    The mask is None if nothing is missing. A missing value is NaN, None, pandas' NA or NaT, or a
    masked entry. The placeholder is the first known value, so that y keeps its classes.
    """
    values = np.asarray(as_dense(y))
    if values.dtype.kind in "UT" and not (type(y) is np.ndarray and y.dtype.kind == "U"):
        values = np.asarray(y, object)  # Among strings, NumPy would turn NaN into "nan".
    if values.ndim == 0:
        return y, None
    with np.errstate(invalid="ignore"):  # Comparing a Python NaN may raise a NumPy warning.
        known = _are_known(values).astype(bool) if values.dtype == object else values == values
    if (mask := mask_of(y)) is not None:
        known &= ~mask
    if known.all():
        return y, None
    if not known.any():
        raise NoTargetsError("y has no values: all are missing.")
    values = np.where(known, values, values[known][:1])
    if values.dtype == object and not any(isinstance(value, str) for value in values.flat):
        values = np.array(values.tolist())  # The missing values alone made it an object array.
    return values, known


def _is_known(value: Any) -> bool:
    is_itself = value == value
    return value is not None and (is_itself is True or is_itself is np.True_)


_are_known = np.frompyfunc(_is_known, 1, 1)
