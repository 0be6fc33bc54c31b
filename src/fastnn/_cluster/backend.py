"""The back end for rows on a cluster's workers."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress, repeat
from typing import Any

import numpy as np
from distributed import Future

from fastnn._basics.arrays import FLOAT64, Floats
from fastnn._cluster.objective import ShardedObjective
from fastnn._cluster.perceptron import MixingTrainer
from fastnn._cluster.repartition import deal, on_sample, split
from fastnn._cluster.shards import Shard, Shards
from fastnn._cluster.stochastic import AveragingTrainer, count_replicas
from fastnn._model.functions import UpdateRule
from fastnn._model.scaling import Scaling, check_variance, fitted_scaler
from fastnn._train.local import Local
from fastnn._train.perceptron import PerceptronOptions, PerceptronProblem, PerceptronRun
from fastnn._train.problem import EpochOptions, Problem


class Cluster:
    """A `Backend` that sums over shards."""

    def __init__(self, shards: Shards) -> None:
        self._shards, self.n_rows = shards, shards.n_rows
        self._hands: list[list[Future]] = []  # dealt once, however many starts there are

    def objective(self, problem: Problem, dtype: np.dtype = FLOAT64) -> ShardedObjective:
        """Return the sums over the shards."""
        return ShardedObjective(problem, self._shards, dtype)

    def trainer(
        self, problem: Problem, rule: UpdateRule, epochs: EpochOptions
    ) -> tuple[AveragingTrainer, Iterator[None]]:
        """Return what runs local SGD."""
        shards, shuffler = self._shards, epochs.rng if epochs.shuffle else None
        self._hands = self._hands or deal(
            shards, count_replicas(shards, epochs.batch_size), shuffler
        )
        trainer = AveragingTrainer(shards.client, self._hands, self.n_rows, problem, rule, epochs)
        return trainer, repeat(None)

    def perceptron(self, problem: PerceptronProblem, course: PerceptronOptions) -> PerceptronRun:
        """Return what runs iterative parameter mixing."""
        rows, validate = self, None
        if course.hold_out is not None:
            rows, held_out = self.split(course.hold_out.fraction, True, course.rng)
            validate = partial(_accuracies, held_out, problem.rule.joint)
        shuffler = course.rng if course.shuffle else None
        return PerceptronRun(MixingTrainer(rows._shards, problem, shuffler), repeat(None), validate)

    def split(
        self, fraction: float, stratify: bool, rng: np.random.RandomState
    ) -> tuple["Cluster", "Cluster"]:
        """Return the rows to train on, and those held out."""
        training, held_out = split(self._shards, fraction, stratify, rng)
        return Cluster(training), Cluster(held_out)

    def scaling(self, name: str) -> Scaling:
        """Find the map that standardises "X" or "y", from the moments of each shard."""
        shares = self._shards.shares
        moments = self._shards.each(partial(_moments, name), shares)
        means, variances = np.stack(list(compress(moments, shares)), axis=1)
        shares = shares[shares > 0]
        with np.errstate(all="ignore"):
            mean = np.average(means, axis=0, weights=shares)
            variance = np.average(variances + (means - mean) ** 2, axis=0, weights=shares)
        check_variance(variance, name)
        # As in StandardScaler, a spread within the rounding of the mean is that of a constant.
        deviation, rounding = np.sqrt(variance), self.n_rows * np.finfo(float).eps * np.abs(mean)
        return Scaling(mean, np.where(deviation > rounding, deviation, np.inf))

    def mean(self, measure: Callable[[Local], Any]) -> Any:
        """Take the weighted mean of the shards' means."""
        return self._shards.total(partial(_measure, measure))[0]

    def on_sample(self, function: Callable[[Local], Any]) -> Any:
        """Apply a function to some thousands of the rows, on a worker."""
        return on_sample(self._shards, function)


def _accuracies(held_out: Cluster, joint: bool, coef: Floats, intercept: Floats) -> Floats:
    return held_out.mean(lambda rows: rows.accuracies(joint)(coef, intercept))


def _moments(name: str, shard: Shard, share: float) -> Floats | None:
    if not share:
        return None
    scaler = fitted_scaler(getattr(shard, name), shard.weights)
    return np.array([scaler.mean_, scaler.var_.clip(0)])


def _measure(measure: Callable[[Local], Any], shard: Shard, share: float) -> tuple[Any]:
    return (share * measure(shard.local()),)
