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
