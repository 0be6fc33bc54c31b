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
from fastnn._train.objective import LocalObjective, gradient_passes, passes_for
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
        """Return a compiled trainer, which has no weights yet, and the row order of each epoch."""
        architecture, n_rows = architecture_of(problem.network), self.n_rows
        passes = gradient_passes(self.examples) * min(epochs.limit, 10)
        work, constraints = passes * n_rows * architecture.layout.n_weights, problem.constraints
        trainer = _core.Trainer(
            architecture.shape(problem.loss),
            problem.network.dtype,
            architecture.training_data(self.examples, problem.alpha),
            rule,
            batch_size=epochs.batch_size,
            dropout=epochs.dropout,
            n_threads=thread_count(self.n_threads, work),
            lazy=epochs.lazy,
            bfloat16=epochs.bfloat16,
            bounds=None if constraints is None else constraints.bounds(problem.network.dtype),
            n_tied_pairs=0 if constraints is None else constraints.n_tied_pairs,
            passes=passes_for(self.examples),
        )
        shuffles = epochs.shuffle and n_rows > 1
        return trainer, self._shuffles(epochs.rng) if shuffles else repeat(self.rows)

    def _shuffles(self, rng: np.random.RandomState) -> Iterator[Indices]:
        order = np.arange(self.n_rows) if self.rows is None else self.rows.copy()
        while True:
            shuffle(order, rng)  # This equals scikit-learn's order[permutation(n)].
            yield order

    def perceptron(self, problem: PerceptronProblem, options: PerceptronOptions) -> PerceptronRun:
        """Return the compiled rule, with the rows' orders and the split that scikit-learn draws."""
        (_, inputs, labels, weights, *_), (coef, intercept) = self.examples, problem.start
        work = 2 * inputs.n_entries * len(coef) * min(options.max_epochs, 10)
        trainer = _core.PerceptronTrainer(
            inputs,
            labels,
            None if weights is None else np.array(weights),  # The copy is contiguous.
            problem.class_weights,
            coef,
            intercept,
            problem.rule,
            thread_count(self.n_threads, work),
        )
        if len(coef) == 1:
            options.rng.randint(1, _SEEDS)  # This is unused, but scikit-learn draws it.
        held_out = None if options.hold_out is None else options.hold_out.pick(labels)
        validation_rows = self._replace(rows=held_out)
        validate = None if held_out is None else validation_rows.accuracies(problem.rule.joint)
        seed = options.rng.randint(_SEEDS)
        orders = _perceptron_orders(
            self.n_rows, seed if options.shuffle else None, held_out, reshuffle=problem.rule.pocket
        )
        return PerceptronRun(trainer, orders, validate)

    def accuracies(self, joint: bool) -> Callable[[Floats, Floats], Floats]:
        """Return a function from a perceptron's weights to each classifier's accuracy."""
        (_, inputs, labels, weights, *_), held_out = self.examples, self.rows
        y_true = labels[held_out].reshape(-1, 1)
        weights = None if weights is None else weights[held_out]
        if weights is not None and not weights.any():
            raise ValueError(
                "The sample weights for validation set are all zero. Try another random_state."
            )

        def accuracies(coef: Floats, intercept: Floats) -> Floats:
            scores = linear_scorer(coef, intercept, inputs.dtype)(inputs, order=held_out)
            if joint:
                is_right = scores.argmax(axis=1, keepdims=True) == y_true
            else:
                is_right = (scores > 0) == (
                    y_true == (np.arange(len(coef)) if len(coef) > 1 else 1)
                )
            return np.average(is_right, axis=0, weights=weights)

        return accuracies

    def scaling(self, name: str) -> Scaling:
        """Find the map that standardises "X" or "y"."""
        X, _, targets, weights, target_weights, _ = self.examples
        if name == "y" and weights is not None and target_weights is not None:
            each = target_weights * (weights / weights.max())[:, np.newaxis]
            return Scaling.fit_each_column(targets, name, each, np.inf)
        return Scaling.fit(X if name == "X" else targets, name, weights, np.inf)

    def mean(self, metric: Callable[["Local"], Any]) -> Any:
        """Return the weighted mean that `metric` finds over these rows."""
        return metric(self)

    def on_sample(self, function: Callable[["Local"], Any]) -> Any:
        """Apply a function to all the rows. Local rows need no sampling."""
        return function(self)


def _perceptron_orders(
    n_rows: int, seed: int | None, held_out: Indices | None, reshuffle: bool
) -> Iterator[Indices]:
    """Yield each epoch's training rows.

    As in scikit-learn, one permutation is applied again and again. That can trap the rule in a
    cycle, so the pocket algorithm asks to `reshuffle` for each epoch.
    """
    order = np.arange(n_rows)
    is_training = None if held_out is None else np.isin(order, held_out, invert=True)
    permutation = None if seed is None else shuffled_range(n_rows, seed)
    shuffler = np.random.default_rng(seed) if reshuffle and seed is not None else None
    while True:
        if shuffler is not None:
            order = shuffler.permutation(order)
        elif permutation is not None:
            order = order.take(permutation)
        yield order if is_training is None else order[is_training[order]]
