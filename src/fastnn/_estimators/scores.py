"""The usual scores, without scikit-learn's checks, and with a weight for each row or target."""

from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnn._basics.arrays import Floats
from fastnn._model.weightless import weighted_mean


def r_squared(targets: Floats, predictions: Floats, weights: Floats | None) -> float:
    """Average R² over the outputs that have any weight. `weights` has one column, or one each."""
    with np.errstate(all="ignore"):
        mean = weighted_mean(targets, weights)
        residual = weighted_mean((targets - predictions) ** 2, weights)
        spread = weighted_mean((targets - mean) ** 2, weights)
    return explained(residual, spread)


def explained(residual: Floats, spread: Floats) -> float:
    """Do the same from each output's mean squares, which are NaN where it has no weight."""
    counted = ~np.isnan(spread)
    if not (counted.any() and np.isfinite(residual[counted]).all()):
        return nan
    with np.errstate(all="ignore"):
        return float(np.where(spread > 0, 1 - residual / spread, residual == 0)[counted].mean())


def accuracy(labels: NDArray[Any], predictions: NDArray[Any], weights: Floats | None) -> float:
    """Return the share of rows whose labels of any weight are all right."""
    right = labels == predictions
    if weights is None:
        return float(right.all(axis=1).mean())
    return float(np.average((right | (weights == 0)).all(axis=1), weights=weights.mean(axis=1)))
