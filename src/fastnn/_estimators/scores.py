"""Scores that scikit-learn lacks: with a weight for each target, or for several quantiles."""

from math import nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnn._basics.arrays import Floats
from fastnn._model.zero_weights import weighted_mean


def r_squared(targets: Floats, predictions: Floats, weights: Floats | None) -> float:
    """Average R² over the outputs with nonzero weight. `weights` has one column, or one each."""
    with np.errstate(all="ignore"):
        mean = weighted_mean(targets, weights)
        residual = weighted_mean((targets - predictions) ** 2, weights)
        variance = weighted_mean((targets - mean) ** 2, weights)
    return r_squared_from_variances(residual, variance)


def r_squared_from_variances(residual: Floats, variance: Floats) -> float:
    """Average R² from each output's mean squared residual and variance, skipping NaN variances."""
    counted = ~np.isnan(variance)
    if not (counted.any() and np.isfinite(residual[counted]).all()):
        return nan
    with np.errstate(all="ignore"):
        return float(np.where(variance > 0, 1 - residual / variance, residual == 0)[counted].mean())


def accuracy(labels: NDArray[Any], predictions: NDArray[Any], weights: Floats | None) -> float:
    """Return the fraction of rows in which every label of nonzero weight is correct."""
    is_correct = labels == predictions
    if weights is None:
        return float(is_correct.all(axis=1).mean())
    return float(
        np.average((is_correct | (weights == 0)).all(axis=1), weights=weights.mean(axis=1))
    )


def pinball_score(y: Any, predictions: Floats, weights: Any, levels: tuple[float, ...]) -> float:
    """Average D² over the quantiles, each of which has a column of the predictions."""
    from sklearn.metrics import d2_pinball_score  # slow to import

    pairs = zip(predictions.T, levels, strict=True)
    return float(
        np.mean([d2_pinball_score(y, q, sample_weight=weights, alpha=a) for q, a in pairs])
    )
