"""The back end for rows in this process, whether in memory or mapped from a file."""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from fastnn import _core
from fastnn._basics.arrays import FLOAT64, Floats, Indices
from fastnn._basics.threads import thread_count
from fastnn._model.examples import Examples
from fastnn._model.functions import UpdateRule
from fastnn._model.linear import linear_scorer
from fastnn._model.network import architecture_of
from fastnn._model.scaling import Scaling
from fastnn._native.shuffle import shuffle, shuffled_range
from fastnn._train.objective import LocalObjective
from fastnn._train.perceptron import PerceptronOptions, PerceptronProblem, PerceptronRun
from fastnn._train.problem import EpochOptions, Problem

_SEEDS = 2**31 - 1


class Local(NamedTuple):
    """A `Backend` on the compiled loops."""

    examples: Examples
    n_threads: int | None = None
    rows: Indices | None = None  # those to train on, or None for all

    @property
    def n_rows(self) -> int:
        """The number of rows to train on."""
        return self.examples.n_rows(self.rows)

    def objective(self, problem: Problem, dtype: np.dtype = FLOAT64) -> LocalObjective:
        """Return the compiled loss and its derivatives."""
        return LocalObjective(problem, self.examples, self.rows, self.n_threads, dtype)

    def trainer(
        self, problem: Problem, rule: UpdateRule, epochs: EpochOptions
    ) -> tuple[_core.Trainer, Iterator[Indices | None]]:
        """Return the compiled loop's workspace, which has no weights yet, and the rows' orders."""
        architecture, n_rows = architecture_of(problem.network), self.n_rows
        work = 3 * n_rows * architecture.layout.n_weights * min(epochs.limit, 10)
        trainer = _core.Trainer(
            architecture.shape(problem.loss),
            problem.network.dtype,
            architecture.data(self.examples, problem.alpha),
            rule,
            batch_size=epochs.batch_size,
            dropout=epochs.dropout,
            n_threads=thread_count(self.n_threads, work),
            lazy=epochs.lazy,
            bfloat16=epochs.bfloat16,
        )
        shuffles = epochs.shuffle and n_rows > 1
        return trainer, self._shuffles(epochs.rng) if shuffles else repeat(self.rows)

    def _shuffles(self, rng: np.random.RandomState) -> Iterator[Indices]:
        order = np.arange(self.n_rows) if self.rows is None else self.rows.copy()
        while True:
            shuffle(order, rng)  # the draws and the result of order[permutation(n)]
            yield order

    def perceptron(self, problem: PerceptronProblem, course: PerceptronOptions) -> PerceptronRun:
        """Return the compiled rule, with the rows' orders and the split that scikit-learn draws."""
        (_, inputs, labels, weights, _), (coef, intercept) = self.examples, problem.start
        work = 2 * inputs.n_entries * len(coef) * min(course.max_epochs, 10)
        trainer = _core.PerceptronTrainer(
            inputs,
            labels,
            None if weights is None else np.array(weights),  # contiguous
            problem.class_factors,
            coef,
            intercept,
            problem.rule,
            thread_count(self.n_threads, work),
        )
        if len(coef) == 1:
            course.rng.randint(1, _SEEDS)  # unused, but scikit-learn draws it
        held_out = None if course.hold_out is None else course.hold_out.pick(labels)
        judge = self._replace(rows=held_out)
        validate = None if held_out is None else judge.accuracies(problem.rule.joint)
        seed = course.rng.randint(_SEEDS)
        orders = _perceptron_orders(
            self.n_rows, seed if course.shuffle else None, held_out, afresh=problem.rule.pocket
        )
        return PerceptronRun(trainer, orders, validate)

    def accuracies(self, joint: bool) -> Callable[[Floats, Floats], Floats]:
        """Return a function from a perceptron's weights to each problem's accuracy on `rows`."""
        (_, inputs, labels, weights, _), held_out = self.examples, self.rows
        truth = labels[held_out].reshape(-1, 1)
        weights = None if weights is None else weights[held_out]
        if weights is not None and not weights.any():
            raise ValueError(
                "The sample weights for validation set are all zero. Try another random_state."
            )

        def accuracies(coef: Floats, intercept: Floats) -> Floats:
            scores = linear_scorer(coef, intercept, inputs.dtype)(inputs, order=held_out)
            if joint:
                right = scores.argmax(axis=1, keepdims=True) == truth
            else:
                right = (scores > 0) == (truth == (np.arange(len(coef)) if len(coef) > 1 else 1))
            return np.average(right, axis=0, weights=weights)

        return accuracies

    def scaling(self, name: str) -> Scaling:
        """Find the map that standardises "X" or "y"."""
        X, _, targets, weights, target_weights = self.examples
        if name == "y" and weights is not None and target_weights is not None:
            each = target_weights * (weights / weights.max())[:, np.newaxis]
            return Scaling.of_each(targets, name, each, np.inf)
        return Scaling.of(X if name == "X" else targets, name, weights, np.inf)

    def mean(self, measure: Callable[["Local"], Any]) -> Any:
        """Apply a function that takes a weighted mean over examples."""
        return measure(self)

    def on_sample(self, function: Callable[["Local"], Any]) -> Any:
        """Apply a function to the rows, all of which are at hand."""
        return function(self)


def _perceptron_orders(
    n_rows: int, seed: int | None, held_out: Indices | None, afresh: bool
) -> Iterator[Indices]:
    """Yield each epoch's training rows.

    As in scikit-learn, one permutation is applied again and again. That can hold the rule in a
    cycle, which the pocket must escape by shuffling `afresh`.
    """
    order = np.arange(n_rows)
    trains = None if held_out is None else np.isin(order, held_out, invert=True)
    permutation = None if seed is None else shuffled_range(n_rows, seed)
    shuffler = np.random.default_rng(seed) if afresh and seed is not None else None
    while True:
        if shuffler is not None:
            order = shuffler.permutation(order)
        elif permutation is not None:
            order = order.take(permutation)
        yield order if trains is None else order[trains[order]]
