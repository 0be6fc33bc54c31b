"""Training a perceptron: its epochs, when each classifier stops, and which weights are kept.

A classifier here is either one class against the rest, or all the classes jointly.
"""

from collections.abc import Callable, Iterator
from math import inf, isfinite
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastnn._basics.arrays import Floats, Indices
from fastnn._native.records import PerceptronRule as PerceptronRule
from fastnn._train.stopping import Stop

# The pocket is a random search, and a short epoch gives it few tries. So it waits for an
# improvement for at least this many rows.
_POCKET_PATIENCE = 2000


class Averaging(NamedTuple):
    """The state from which an averaged perceptron continues training."""

    coef: Floats  # the latest weights and biases, and not their means
    intercept: Floats
    counts: Indices  # how many rows each unit's mean covers


class PerceptronProblem(NamedTuple):
    """A learning rule, the class weights, and the initial weights."""

    rule: PerceptronRule
    class_weights: Floats
    coef: Floats
    intercept: Floats
    averaging: Averaging | None = None

    @property
    def start(self) -> tuple[Floats, Floats]:
        """The weights and biases that the rule starts from, which are never averaged ones."""
        source = self.averaging or self
        return source.coef, source.intercept


class HoldOut(NamedTuple):
    """The fraction of rows for validation, and a function that picks them from local labels."""

    fraction: float
    pick: Callable[[Indices], Indices]


class PerceptronOptions(NamedTuple):
    """How to go through the rows, and when to stop."""

    max_epochs: int
    tol: float | None
    patience: int
    until_converged: bool
    verbose: bool
    shuffle: bool
    rng: np.random.RandomState
    hold_out: HoldOut | None


class PerceptronRun(NamedTuple):
    """A trainer, the row order of each epoch, and any function that gives validation scores."""

    trainer: Any  # a `_core.PerceptronTrainer`, or something with its methods
    orders: Iterator[Any]
    validate: Callable[[Floats, Floats], Floats] | None = None  # one score for each classifier


class PerceptronBackend(Protocol):
    """The training rows, wherever they are."""

    @property
    def n_rows(self) -> int:
        """The number of training rows."""

    def perceptron(self, problem: PerceptronProblem, options: PerceptronOptions) -> PerceptronRun:
        """Prepare to run the epochs."""


class PerceptronResult(NamedTuple):
    """The weights to predict with, and the history of training."""

    coef: Floats
    intercept: Floats
    averaging: Averaging | None
    mistakes: list[int]  # in each epoch
    converged: bool  # whether every classifier's last epoch had no mistake
    stop: Stop


def train_perceptron(
    problem: PerceptronProblem, options: PerceptronOptions, backend: PerceptronBackend
) -> PerceptronResult:
    """Run the rule until every classifier has stopped. After Ctrl-C, return the result so far."""
    if problem.rule.pocket:
        options = options._replace(
            patience=max(options.patience, _POCKET_PATIENCE // backend.n_rows)
        )
    run = backend.perceptron(problem, options)
    trainer, mistakes = run.trainer, list[int]()
    try:
        with trainer:
            stop, converged = _run_epochs(run, options, mistakes)
    except KeyboardInterrupt:
        if not trainer.is_finite():
            raise
        stop, converged = Stop.INTERRUPTED, False

    (coef, intercept), averaging = trainer.result(), None
    if problem.rule.average:
        n_averaged = problem.averaging.counts if problem.averaging else 0
        averaging = Averaging._make([*trainer.current(), n_averaged + trainer.rows_seen()])
        old_fraction = n_averaged / averaging.counts.clip(1)
        coef += old_fraction[:, np.newaxis] * (problem.coef - coef)
        intercept += old_fraction * (problem.intercept - intercept)
    intercept = intercept.astype(problem.coef.dtype)
    return PerceptronResult(coef, intercept, averaging, mistakes, converged, stop)


def _run_epochs(
    run: PerceptronRun, options: PerceptronOptions, mistakes: list[int]
) -> tuple[Stop, bool]:
    """Return why training stopped, and whether it converged. Append to `mistakes` on the way."""
    trainer, start = run.trainer, perf_counter()
    active = list(range(trainer.n_classifiers))
    best, no_improvement_count = [-inf] * len(active), [0] * len(active)
    has_converged: dict[int, bool] = {}
    for _ in range(options.max_epochs):
        losses, counts = trainer.epoch(next(run.orders), active)
        mistakes.append(sum(counts))
        has_converged.update(zip(active, [count == 0 for count in counts], strict=True))
        if not (isfinite(sum(losses)) and trainer.is_finite()):
            raise ValueError(
                f"Floating-point under-/overflow occurred at epoch #{len(mistakes)}: training "
                "diverged. Scale the data, with StandardScaler for example, or lower eta0."
            )
        if options.verbose:
            coef = trainer.current()[0]
            print(
                f"-- Epoch {len(mistakes)}\nMistakes: {mistakes[-1]}, loss: {sum(losses):f}, "
                f"norm: {np.linalg.norm(coef):.2f}, non-zeros: {np.count_nonzero(coef)}, "
                f"seconds: {perf_counter() - start:.2f}"
            )

        if options.until_converged:
            active = [k for k in active if not has_converged[k]]
        elif options.tol is not None:
            if run.validate is None:
                scores = [-loss for loss in losses]
            else:
                scores = run.validate(*trainer.result())[active].tolist()
            for k, score in zip(active, scores, strict=True):
                improved = score >= best[k] + options.tol
                no_improvement_count[k] = 0 if improved else no_improvement_count[k] + 1
                best[k] = max(best[k], score)
            active = [k for k in active if no_improvement_count[k] < options.patience]
        if not active:
            stop = Stop.CONVERGED if options.until_converged else Stop.NO_IMPROVEMENT
            return stop, all(has_converged.values())
    return Stop.MAX_ITER, all(has_converged.values())
