"""The back end for training rows that stay on a cluster's workers."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress, repeat
from typing import Any

import numpy as np
from distributed import Future

from fastnn._basics.arrays import FLOAT64, Floats
from fastnn._cluster.objective import ShardedObjective
from fastnn._cluster.perceptron import MixingTrainer
from fastnn._cluster.repartition import on_sample, repartition, split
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
        self._partitions: list[list[Future]] = []  # All restarts reuse these.

    def objective(self, problem: Problem, dtype: np.dtype = FLOAT64) -> ShardedObjective:
        """Return the loss and its derivatives as sums over the shards."""
        return ShardedObjective(problem, self._shards, dtype)

    def trainer(
        self, problem: Problem, rule: UpdateRule, epochs: EpochOptions
    ) -> tuple[AveragingTrainer, Iterator[None]]:
        """Return a trainer that runs local SGD. The workers choose the order of the rows."""
        shards, shuffle_rng = self._shards, epochs.rng if epochs.shuffle else None
        self._partitions = self._partitions or repartition(
            shards, count_replicas(shards, epochs.batch_size), shuffle_rng
        )
        return AveragingTrainer(shards, self._partitions, problem, rule, epochs), repeat(None)

    def perceptron(self, problem: PerceptronProblem, options: PerceptronOptions) -> PerceptronRun:
        """Set up perceptron training by iterative parameter mixing."""
        rows, validate = self, None
        if options.hold_out is not None:
            rows, held_out = self.split(options.hold_out.fraction, True, options.rng)
            validate = partial(_accuracies, held_out, problem.rule.joint)
        trainer = MixingTrainer(rows._shards, problem, options.rng if options.shuffle else None)
        return PerceptronRun(trainer, repeat(None), validate)

    def split(
        self, fraction: float, stratify: bool, rng: np.random.RandomState
    ) -> tuple["Cluster", "Cluster"]:
        """Split the rows into a training set and a validation set."""
        training, held_out = split(self._shards, fraction, stratify, rng)
        return Cluster(training), Cluster(held_out)

    def scaling(self, name: str) -> Scaling:
        """Compute the scaling that standardises "X" or "y" from each shard's moments."""
        weight_fractions = self._shards.weight_fractions
        moments = self._shards.gather(partial(_moments, name), weight_fractions)
        means, variances = np.stack(list(compress(moments, weight_fractions)), axis=1)
        weight_fractions = weight_fractions[weight_fractions > 0]
        with np.errstate(all="ignore"):
            mean = np.average(means, axis=0, weights=weight_fractions)
            variance = np.average(variances + (means - mean) ** 2, axis=0, weights=weight_fractions)
        check_variance(variance, name)
        # As in StandardScaler, a column is constant if it varies only by the mean's rounding.
        deviation, rounding = np.sqrt(variance), self.n_rows * np.finfo(float).eps * np.abs(mean)
        return Scaling(mean, np.where(deviation > rounding, deviation, np.inf))

    def mean(self, metric: Callable[[Local], Any]) -> Any:
        """Average a metric over the shards, weighting each by its total sample weight."""
        return self._shards.total(partial(_weighted_metric, metric))[0]

    def on_sample(self, function: Callable[[Local], Any]) -> Any:
        """Apply a function to a sample of the rows, on a worker."""
        return on_sample(self._shards, function)


def _accuracies(held_out: Cluster, joint: bool, coef: Floats, intercept: Floats) -> Floats:
    return held_out.mean(lambda rows: rows.accuracies(joint)(coef, intercept))


def _moments(name: str, shard: Shard, weight_fraction: float) -> Floats | None:
    if not weight_fraction:
        return None
    scaler = fitted_scaler(getattr(shard, name), shard.weights)
    return np.array([scaler.mean_, scaler.var_.clip(0)])


def _weighted_metric(metric: Callable[[Local], Any], shard: Shard, weight: float) -> tuple[Any]:
    return (weight * metric(shard.local()),)
