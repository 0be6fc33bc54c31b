"""The perceptron's epochs: the order of the rows, and when each problem stops."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf, isfinite
from time import perf_counter
from typing import NamedTuple

import numpy as np

from fastnn import _core
from fastnn._arrays import Floats, Indices
from fastnn._solvers.stopping import Stop


class Rule(NamedTuple):
    """What a row does to the weights, and which weights are kept."""

    rate: float
    fit_intercept: bool
    l1: float
    l2: float
    joint: bool
    average: bool
    pocket: bool


def row_orders(
    n_rows: int, seed: int | None, held_out: Indices | None, afresh: bool
) -> Iterator[Indices]:
    """Yield each epoch's training rows.

    As in scikit-learn, one permutation is applied again and again. That can hold the rule in a
    cycle, which the pocket must escape by shuffling `afresh`.
    """
    order = np.arange(n_rows)
    trains = None if held_out is None else np.isin(order, held_out, invert=True)
    permutation = None if seed is None else _core.shuffled_range(n_rows, seed)
    shuffler = np.random.default_rng(seed) if afresh and seed is not None else None
    while True:
        if shuffler is not None:
            order = shuffler.permutation(order)
        elif permutation is not None:
            order = order.take(permutation)
        yield order if trains is None else order[trains[order]]


@dataclass(slots=True)
class Course:
    """One run of epochs. A problem is one class against the rest, or all classes jointly.

    Progress is judged by `validate`, which scores every problem's weights, or else by the loss.
    """

    max_epochs: int
    tol: float | None
    patience: int
    until_converged: bool
    verbose: bool
    validate: Callable[[Floats, Floats], Floats] | None = None
    mistakes: list[int] = field(default_factory=list)  # in each epoch
    clean: dict[int, bool] = field(default_factory=dict)  # whether a problem's last epoch had none

    def run(self, trainer: _core.PerceptronTrainer, orders: Iterator[Indices]) -> Stop:
        """Train until every problem has stopped."""
        try:
            with trainer:
                return self._run_epochs(trainer, orders)
        except KeyboardInterrupt:
            if not trainer.is_finite():
                raise
            return Stop.INTERRUPTED

    def _run_epochs(self, trainer: _core.PerceptronTrainer, orders: Iterator[Indices]) -> Stop:
        active = list(range(trainer.n_problems))
        best, stalled = [-inf] * len(active), [0] * len(active)
        start = perf_counter()
        for _ in range(self.max_epochs):
            losses, mistakes = trainer.epoch(next(orders), active)
            self.mistakes.append(sum(mistakes))
            self.clean.update(zip(active, [count == 0 for count in mistakes], strict=True))
            if not (isfinite(sum(losses)) and trainer.is_finite()):
                return Stop.DIVERGED
            if self.verbose:
                self._report(trainer.current()[0], sum(losses), perf_counter() - start)

            if self.until_converged:
                active = [problem for problem in active if not self.clean[problem]]
            elif self.tol is not None:
                if self.validate is None:
                    scores = [-loss for loss in losses]
                else:
                    scores = self.validate(*trainer.result())[active].tolist()
                for problem, score in zip(active, scores, strict=True):
                    improved = score >= best[problem] + self.tol
                    stalled[problem] = 0 if improved else stalled[problem] + 1
                    best[problem] = max(best[problem], score)
                active = [problem for problem in active if stalled[problem] < self.patience]
            if not active:
                return Stop.CONVERGED if self.until_converged else Stop.STALLED
        return Stop.MAX_ITER

    def _report(self, coef: Floats, loss: float, seconds: float) -> None:
        print(
            f"-- Epoch {len(self.mistakes)}\nMistakes: {self.mistakes[-1]}, loss: {loss:f}, "
            f"norm: {np.linalg.norm(coef):.2f}, non-zeros: {np.count_nonzero(coef)}, "
            f"seconds: {seconds:.2f}"
        )
