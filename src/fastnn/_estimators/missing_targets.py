"""Targets with gaps, which become targets of weight zero."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnn._basics.arrays import as_dense, mask_of


class NoTargetsError(ValueError):
    """There is nothing but gaps."""


def mask_missing_targets(y: Any) -> tuple[Any, NDArray[np.bool_] | None]:
    """Return y with one of its own values in every gap, and where it was known, if not everywhere.

    A gap is NaN, None, pandas' NA or NaT, or a masked entry.
    """
    values = np.asarray(as_dense(y))
    if values.dtype.kind in "UT" and not (type(y) is np.ndarray and y.dtype.kind == "U"):
        values = np.asarray(y, object)  # among text, NumPy would spell a gap as "nan"
    if values.ndim == 0:
        return y, None
    with np.errstate(invalid="ignore"):  # which comparing Python's own NaN may signal
        known = _are_known(values).astype(bool) if values.dtype == object else values == values
    if (mask := mask_of(y)) is not None:
        known &= ~mask
    if known.all():
        return y, None
    if not known.any():
        raise NoTargetsError("y has no values: all are missing.")
    values = np.where(known, values, values[known][:1])
    if values.dtype == object and not any(isinstance(value, str) for value in values.flat):
        values = np.array(values.tolist())  # only the gaps kept it from being numbers
    return values, known


def _is_known(value: Any) -> bool:
    is_itself = value == value
    return value is not None and (is_itself is True or is_itself is np.True_)


_are_known = np.frompyfunc(_is_known, 1, 1)
