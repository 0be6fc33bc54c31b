"""Iterative parameter mixing: each shard runs a perceptron epoch, and the weights are averaged."""

from functools import partial
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from fastnn import _core
from fastnn._arrays import Floats, Indices, as_rows, working_dtype
from fastnn._cluster.shards import Shard, Shards
from fastnn._estimators.inputs import check_inputs, training_rows
from fastnn._estimators.labels import class_numbers, class_weights, find_classes
from fastnn._estimators.perceptron import Perceptron
from fastnn._solvers.perceptron import Course, Rule

_Weights = tuple[Floats, Floats]


def fit_perceptron(model: Perceptron, shards: Shards) -> None:
    """Do the work of `fit`."""
    warm = model.warm_start and model.__sklearn_is_fitted__()
    coef, intercept = (model.coef_, model.intercept_) if warm else (None, None)
    with model._all_or_nothing(warm) as stream:
        dtype = working_dtype(check_inputs(model, shards.X, reset=True).dtype)
        classes = model.classes_ = find_classes(shards.y)
        model._begin_history()
        start = model._start(coef, intercept, dtype, "_init")
        if model.class_weight == "balanced":
            factors = shards.balanced_weights(classes)
        else:
            factors = class_weights(model.class_weight or {}, classes, np.arange(len(classes)))
        shards.encode(partial(_encode, clone(model), classes, dtype))

        shuffler = stream if model.shuffle else None
        trainer: Any = _MixingTrainer(shards, model._rule(), factors, start, shuffler)
        patience, verbose = model.n_iter_no_change, bool(model.verbose)
        course = Course(model.max_iter, model.tol, patience, model.until_converged, verbose)
        stop = course.run(trainer, repeat(np.arange(0)))  # each shard has its own order
        model._conclude(trainer, course, stop, start, shards.n_rows)
    model._report(stop)


class _MixingTrainer:
    """Takes the place of `_core.PerceptronTrainer`, with one round trip for each epoch."""

    def __init__(
        self,
        shards: Shards,
        rule: Rule,
        factors: Floats,
        start: _Weights,
        shuffler: np.random.RandomState | None,
    ) -> None:
        self._shards, self._rule, self._factors, self._shuffler = shards, rule, factors, shuffler
        self._dtype = start[0].dtype
        self._weights = np.column_stack(start)  # a row for each unit, with its bias last
        self._mean = self._weights.copy()
        self._rounds = np.zeros(len(self._weights), np.intp)
        self.n_problems = 1 if rule.joint else len(self._weights)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def epoch(self, order: Indices, active: list[int]) -> tuple[list[float], list[int]]:
        """Run a round, and list the loss and the mistakes of each active problem."""
        shards, rule = self._shards, self._rule
        # The compiled loop can give its averages only if every problem has taken part.
        trained = list(range(self.n_problems)) if rule.average else active
        task = partial(_epoch, rule, self._factors, self.current(), trained)
        seeds = [] if self._shuffler is None else [shards.seeds(self._shuffler)]
        losses, mistakes, weights, mean = shards.total(task, *seeds)

        units: Any = slice(None) if rule.joint else active
        self._weights[units] = weights[units]
        self._rounds[units] += 1
        if rule.average:
            with np.errstate(all="ignore"):
                self._mean[units] += (mean - self._mean)[units] / self._rounds[units, np.newaxis]
        places = np.searchsorted(trained, active)
        return losses[places].tolist(), mistakes[places].tolist()

    def is_finite(self) -> bool:
        """Say whether all the weights are."""
        return bool(np.isfinite(self._weights).all() and np.isfinite(self._mean).all())

    def current(self) -> _Weights:
        """Return the rule's own weights and biases."""
        return self._parted(self._weights)

    def result(self) -> _Weights:
        """Return those to predict with."""
        return self._parted(self._mean if self._rule.average else self._weights)

    def rows_seen(self) -> Indices:
        """Return how many rows each unit has met."""
        return self._rounds * self._shards.n_rows

    def _parted(self, units: Floats) -> _Weights:
        return units[:, :-1].astype(self._dtype), units[:, -1].copy()


def _encode(model: Perceptron, classes: NDArray[Any], dtype: np.dtype, shard: Shard) -> Shard:
    training_rows(model, shard.X, dtype)  # refuses values that are not finite
    return shard._replace(y=class_numbers(classes, shard.y))


def _epoch(
    rule: Rule,
    factors: Floats,
    start: _Weights,
    active: list[int],
    shard: Shard,
    share: float,
    seed: int | None = None,
) -> tuple[Any, ...]:
    X, labels, weights = shard
    order = np.arange(len(labels)) if seed is None else _core.shuffled_range(len(labels), seed)
    with _core.PerceptronTrainer(as_rows(X), labels, weights, factors, *start, rule, 1) as trainer:
        losses, mistakes = trainer.epoch(order, active)
    mean = share * np.column_stack(trainer.result()) if rule.average else 0.0
    current = share * np.column_stack(trainer.current())
    return share * np.array(losses), np.array(mistakes), current, mean
