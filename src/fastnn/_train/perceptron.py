"""Training a perceptron: its epochs, when each problem stops, and which weights are kept.

A problem here is one class against the rest, or all classes jointly.
"""

from collections.abc import Callable, Iterator
from math import inf, isfinite
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastnn._basics.arrays import Floats, Indices
from fastnn._native.records import PerceptronRule as PerceptronRule
from fastnn._train.stopping import Stop

_POCKET_PATIENCE = 2000  # rows: the pocket searches at random, and tiny epochs give few chances


class Averaging(NamedTuple):
    """What an averaged perceptron goes on from."""

    coef: Floats  # the rule's own weights and biases, not their means
    intercept: Floats
    counts: Indices  # how many rows each unit's mean covers


class PerceptronProblem(NamedTuple):
    """A rule, and where it starts."""

    rule: PerceptronRule
    class_factors: Floats
    coef: Floats
    intercept: Floats
    averaging: Averaging | None = None

    @property
    def start(self) -> tuple[Floats, Floats]:
        """The rule's own first weights and biases."""
        source = self.averaging or self
        return source.coef, source.intercept


class HoldOut(NamedTuple):
    """How many rows are for validation, and what picks them if all the labels are at hand."""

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
    """A back end's means of running epochs."""

    trainer: Any  # a `_core.PerceptronTrainer`, or something with its methods
    orders: Iterator[Any]
    validate: Callable[[Floats, Floats], Floats] | None = None  # scores each problem's weights


class PerceptronBackend(Protocol):
    """The training rows, wherever they are."""

    @property
    def n_rows(self) -> int:
        """How many there are."""

    def perceptron(self, problem: PerceptronProblem, course: PerceptronOptions) -> PerceptronRun:
        """Return what runs the epochs."""


class PerceptronResult(NamedTuple):
    """The weights to predict with, and how they came about."""

    coef: Floats
    intercept: Floats
    averaging: Averaging | None
    mistakes: list[int]  # in each epoch
    is_clean: bool  # whether every problem's last epoch had none
    stop: Stop


def train_perceptron(
    problem: PerceptronProblem, course: PerceptronOptions, backend: PerceptronBackend
) -> PerceptronResult:
    """Run the rule until every problem has stopped. Ctrl-C ends that early, with a result."""
    if problem.rule.pocket:
        course = course._replace(patience=max(course.patience, _POCKET_PATIENCE // backend.n_rows))
    rounds = backend.perceptron(problem, course)
    trainer, mistakes = rounds.trainer, list[int]()
    try:
        with trainer:
            stop, is_clean = _run_epochs(rounds, course, mistakes)
    except KeyboardInterrupt:
        if not trainer.is_finite():
            raise
        stop, is_clean = Stop.INTERRUPTED, False

    (coef, intercept), averaging = trainer.result(), None
    if problem.rule.average:
        n_averaged = problem.averaging.counts if problem.averaging else 0
        averaging = Averaging._make([*trainer.current(), n_averaged + trainer.rows_seen()])
        earlier = n_averaged / averaging.counts.clip(1)  # the share of earlier calls in each mean
        coef += earlier[:, np.newaxis] * (problem.coef - coef)
        intercept += earlier * (problem.intercept - intercept)
    intercept = intercept.astype(problem.coef.dtype)
    return PerceptronResult(coef, intercept, averaging, mistakes, is_clean, stop)


def _run_epochs(
    rounds: PerceptronRun, course: PerceptronOptions, mistakes: list[int]
) -> tuple[Stop, bool]:
    """Judge progress by the validation score, or else by the loss. Append to `mistakes`."""
    trainer, start = rounds.trainer, perf_counter()
    active = list(range(trainer.n_classifiers))
    best, no_improvement_count, clean = [-inf] * len(active), [0] * len(active), dict[int, bool]()
    for _ in range(course.max_epochs):
        losses, counts = trainer.epoch(next(rounds.orders), active)
        mistakes.append(sum(counts))
        clean.update(zip(active, [count == 0 for count in counts], strict=True))
        if not (isfinite(sum(losses)) and trainer.is_finite()):
            raise ValueError(
                f"Floating-point under-/overflow occurred at epoch #{len(mistakes)}: training "
                "diverged. Scale the data, with StandardScaler for example, or lower eta0."
            )
        if course.verbose:
            coef = trainer.current()[0]
            print(
                f"-- Epoch {len(mistakes)}\nMistakes: {mistakes[-1]}, loss: {sum(losses):f}, "
                f"norm: {np.linalg.norm(coef):.2f}, non-zeros: {np.count_nonzero(coef)}, "
                f"seconds: {perf_counter() - start:.2f}"
            )

        if course.until_converged:
            active = [problem for problem in active if not clean[problem]]
        elif course.tol is not None:
            if rounds.validate is None:
                scores = [-loss for loss in losses]
            else:
                scores = rounds.validate(*trainer.result())[active].tolist()
            for problem, score in zip(active, scores, strict=True):
                improved = score >= best[problem] + course.tol
                no_improvement_count[problem] = 0 if improved else no_improvement_count[problem] + 1
                best[problem] = max(best[problem], score)
            active = [
                problem for problem in active if no_improvement_count[problem] < course.patience
            ]
        if not active:
            return Stop.CONVERGED if course.until_converged else Stop.NO_IMPROVEMENT, all(
                clean.values()
            )
    return Stop.MAX_ITER, all(clean.values())
