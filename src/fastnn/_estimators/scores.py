"""Scores that scikit-learn lacks: with a weight for each target, or of several quantiles."""

from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnn._basics.arrays import Floats
from fastnn._model.zero_weights import weighted_mean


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


def pinball_score(y: Any, predictions: Floats, weights: Any, levels: tuple[float, ...]) -> float:
    """Average D² over the quantiles, each of which has a column of the predictions."""
    from sklearn.metrics import d2_pinball_score  # slow to import

    pairs = zip(predictions.T, levels, strict=True)
    return float(
        np.mean([d2_pinball_score(y, q, sample_weight=weights, alpha=a) for q, a in pairs])
    )
