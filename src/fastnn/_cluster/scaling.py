"""Standardising columns by the statistics of all the shards."""

from functools import partial

import numpy as np

from fastnn._arrays import Floats
from fastnn._cluster.shards import Shard, Shards
from fastnn._scaling import Scaling, check_variance, fitted_scaler


def pooled_scaling(shards: Shards, name: str) -> Scaling:
    """Do what `Scaling.of` does, for "X" or "y"."""
    means, variances = np.stack(shards.each(partial(_moments, name)), axis=1)
    with np.errstate(all="ignore"):
        mean = np.average(means, axis=0, weights=shards.shares)
        variance = np.average(variances + (means - mean) ** 2, axis=0, weights=shards.shares)
    check_variance(variance, name)
    # As in StandardScaler, a spread within the rounding of the mean is that of a constant.
    deviation, rounding = np.sqrt(variance), shards.n_rows * np.finfo(float).eps * np.abs(mean)
    return Scaling(mean, np.where(deviation > rounding, deviation, 1.0))


def _moments(name: str, shard: Shard) -> Floats:
    scaler = fitted_scaler(getattr(shard, name), shard.weights)
    return np.array([scaler.mean_, scaler.var_.clip(0)])
