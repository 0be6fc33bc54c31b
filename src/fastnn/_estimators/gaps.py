"""Targets with gaps, which become targets of weight zero, and scores that leave them out."""

from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnn._basics.arrays import Floats, as_dense
from fastnn._model.weightless import weighted_mean


def without_gaps(y: Any) -> tuple[Any, NDArray[np.bool_] | None]:
    """Return y with one of its own values in every gap, and where it was known, if not everywhere.

    A gap is NaN, None, pandas' NA or NaT, or a masked entry.
    """
    values = np.asarray(as_dense(y))
    if values.dtype.kind in "UT" and not (type(y) is np.ndarray and y.dtype.kind == "U"):
        values = np.asarray(y, object)  # among text, NumPy would spell a gap as "nan"
    if values.ndim == 0:
        return y, None
    known = _are_known(values).astype(bool) if values.dtype == object else values == values
    if np.ma.isMaskedArray(y):
        known &= ~np.ma.getmaskarray(y)
    if known.all():
        return y, None
    if not known.any():
        raise ValueError("y has no values: all are missing.")
    values = np.where(known, values, values[known][:1])
    if values.dtype == object and not any(isinstance(value, str) for value in values.flat):
        values = np.array(values.tolist())  # only the gaps kept it from being numbers
    return values, known


def _is_known(value: Any) -> bool:
    is_itself = value == value
    return value is not None and (is_itself is True or is_itself is np.True_)


_are_known = np.frompyfunc(_is_known, 1, 1)


def r_squared(targets: Floats, predictions: Floats, weights: Floats | None) -> float:
    """Do what `r2_score` does, with a column of weights or one for each output, and no checks."""
    with np.errstate(all="ignore"):
        mean = weighted_mean(targets, weights)
        residual = weighted_mean((targets - predictions) ** 2, weights)
        spread = weighted_mean((targets - mean) ** 2, weights)
        counted = np.broadcast_to(True if weights is None else weights.any(axis=0), mean.shape)
        if not np.isfinite(residual[counted]).all():
            return nan
        return float(np.where(spread > 0, 1 - residual / spread, residual == 0)[counted].mean())


def accuracy(labels: NDArray[Any], predictions: NDArray[Any], weights: Floats | None) -> float:
    """Return the share of rows whose labels of any weight are all right."""
    right = labels == predictions
    if weights is None:
        return float(right.all(axis=1).mean())
    return float(np.average((right | (weights == 0)).all(axis=1), weights=weights.mean(axis=1)))
