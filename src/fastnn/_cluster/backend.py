"""The back end for rows on a cluster's workers."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from fastnn._basics.arrays import Floats
from fastnn._cluster.objective import ShardedObjective
from fastnn._cluster.perceptron import MixingTrainer
from fastnn._cluster.shards import Shard, Shards
from fastnn._cluster.stochastic import AveragingTrainer
from fastnn._model.functions import UpdateRule
from fastnn._model.scaling import Scaling, check_variance, fitted_scaler
from fastnn._train.local import Local
from fastnn._train.perceptron import Course, PerceptronProblem, Rounds
from fastnn._train.problem import Epochs, Problem


class Cluster:
    """A `Backend` that sums over shards. Each shard draws its own order of rows."""

    def __init__(self, shards: Shards) -> None:
        self._shards, self.n_rows = shards, shards.n_rows

    def objective(self, problem: Problem) -> ShardedObjective:
        """Return the sums over the shards."""
        return ShardedObjective(problem, self._shards)

    def trainer(
        self, problem: Problem, rule: UpdateRule, epochs: Epochs
    ) -> tuple[AveragingTrainer, Iterator[None]]:
        """Return what runs local SGD."""
        return AveragingTrainer(problem, self._shards, rule, epochs), repeat(None)

    def perceptron(self, problem: PerceptronProblem, course: Course) -> Rounds:
        """Return what runs iterative parameter mixing."""
        shuffler = course.stream if course.shuffle else None
        return Rounds(MixingTrainer(self._shards, problem, shuffler), repeat(None))

    def scaling(self, name: str) -> Scaling:
        """Find the map that standardises "X" or "y", from the moments of each shard."""
        shares = self._shards.shares
        means, variances = np.stack(self._shards.each(partial(_moments, name)), axis=1)
        with np.errstate(all="ignore"):
            mean = np.average(means, axis=0, weights=shares)
            variance = np.average(variances + (means - mean) ** 2, axis=0, weights=shares)
        check_variance(variance, name)
        # As in StandardScaler, a spread within the rounding of the mean is that of a constant.
        deviation, rounding = np.sqrt(variance), self.n_rows * np.finfo(float).eps * np.abs(mean)
        return Scaling(mean, np.where(deviation > rounding, deviation, 1.0))

    def mean(self, measure: Callable[[Local], Any]) -> Any:
        """Take the weighted mean of the shards' means."""
        return self._shards.total(partial(_measure, measure))[0]


def _moments(name: str, shard: Shard) -> Floats:
    scaler = fitted_scaler(getattr(shard, name), shard.weights)
    return np.array([scaler.mean_, scaler.var_.clip(0)])


def _measure(measure: Callable[[Local], Any], shard: Shard, share: float) -> tuple[Any]:
    return (share * measure(shard.local()),)
