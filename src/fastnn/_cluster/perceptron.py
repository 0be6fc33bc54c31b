"""Iterative parameter mixing: each shard runs a perceptron epoch, and the weights are averaged."""

from functools import partial
from typing import Any, Self

import numpy as np

from fastnn import _core
from fastnn._basics.arrays import Floats, Indices, as_rows
from fastnn._cluster.shards import Shard, Shards
from fastnn._native.shuffle import shuffled_range
from fastnn._train.perceptron import PerceptronProblem, PerceptronRule

_Weights = tuple[Floats, Floats]


class MixingTrainer:
    """The cluster's counterpart of `_core.PerceptronTrainer`. It averages after every epoch."""

    def __init__(
        self, shards: Shards, problem: PerceptronProblem, shuffle_rng: np.random.RandomState | None
    ) -> None:
        rule, start, self._factors = problem.rule, problem.start, problem.class_weights
        self._shards, self._rule, self._shuffle_rng = shards, rule, shuffle_rng
        self._dtype = start[0].dtype
        self._weights = np.column_stack(start)  # a row for each unit, with its bias last
        self._mean = self._weights.copy()
        self._n_epochs = np.zeros(len(self._weights), np.intp)
        self.n_classifiers = 1 if rule.joint else len(self._weights)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def epoch(self, order: None, active: list[int]) -> tuple[list[float], list[int]]:
        """Run an epoch, and list the loss and the mistakes of each active classifier."""
        shards, rule = self._shards, self._rule
        # The compiled loop can return averaged weights only if it trained every classifier.
        trained = list(range(self.n_classifiers)) if rule.average else active
        task = partial(_epoch, rule, self._factors, self.current(), trained)
        seeds = [] if self._shuffle_rng is None else [shards.seeds(self._shuffle_rng)]
        losses, mistakes, weights, mean = shards.total(task, *seeds)

        units: Any = slice(None) if rule.joint else active
        self._weights[units] = weights[units]
        self._n_epochs[units] += 1
        if rule.average:
            with np.errstate(all="ignore"):
                self._mean[units] += (mean - self._mean)[units] / self._n_epochs[units, np.newaxis]
        positions = np.searchsorted(trained, active)
        return losses[positions].tolist(), mistakes[positions].tolist()

    def is_finite(self) -> bool:
        """Say whether all the weights are finite."""
        return bool(np.isfinite(self._weights).all() and np.isfinite(self._mean).all())

    def current(self) -> _Weights:
        """Return the latest weights and biases."""
        return self._coef_and_intercept(self._weights)

    def result(self) -> _Weights:
        """Return the weights and biases to predict with, which are averaged if `average` is on."""
        return self._coef_and_intercept(self._mean if self._rule.average else self._weights)

    def rows_seen(self) -> Indices:
        """Return how many rows each unit has been trained on."""
        return self._n_epochs * self._shards.n_rows

    def _coef_and_intercept(self, units: Floats) -> _Weights:
        return units[:, :-1].astype(self._dtype), units[:, -1].copy()


def _epoch(
    rule: PerceptronRule,
    factors: Floats,
    start: _Weights,
    active: list[int],
    shard: Shard,
    weight_fraction: float,
    seed: int | None = None,
) -> tuple[Any, ...]:
    (X, labels, weights, _), order = shard, shard.row_indices()
    if seed is not None:
        order = order[shuffled_range(len(order), seed)]
    with _core.PerceptronTrainer(as_rows(X), labels, weights, factors, *start, rule, 1) as trainer:
        losses, mistakes = trainer.epoch(order, active)
    mean = weight_fraction * np.column_stack(trainer.result()) if rule.average else 0.0
    current = weight_fraction * np.column_stack(trainer.current())
    return weight_fraction * np.array(losses), np.array(mistakes), current, mean
