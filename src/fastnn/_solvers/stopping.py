"""Following a run's progress, and deciding when it is over."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from math import inf, isfinite, nan
from time import monotonic
from typing import Protocol, TypeAlias

from fastnn._arrays import Floats

# From a weight vector to its score, of which more is better, and its loss on held-out rows.
Validator: TypeAlias = Callable[[Floats], tuple[float, float]]


class Stop(Enum):
    """Why a solver returned. The values are those of ``stop_reason_``."""

    CONVERGED = "converged"  # by the solver's own test
    STALLED = "no_improvement"
    MAX_ITER = "max_iter"
    MAX_FUN = "max_fun"
    MAX_TIME = "max_time"
    CALLBACK = "callback"
    FAILED = "failed"  # short of convergence; `Monitor.complaint` says why
    DIVERGED = "diverged"
    INTERRUPTED = "interrupted"


class Observer(Protocol):
    """Someone who is told of each epoch or iteration."""

    def begin(self) -> None:
        """Note that one is about to start. Not every solver can tell."""

    def end(self, copy_weights: Callable[[], Floats]) -> bool:
        """Note that one is over, and say whether to stop."""


@dataclass(slots=True)
class Monitor:
    """The curves of one run, its best values, and the count of steps without improvement.

    Progress is judged by `validate` if there is one, and else by the loss.
    """

    tol: float
    patience: float
    verbose: bool = False
    validate: Validator | None = None
    deadline: float = inf  # on time.monotonic
    observer: Observer | None = None
    best_loss: float = inf
    stalled: int = 0
    best_score: float = -inf
    best_weights: Floats | None = None
    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    complaint: str = ""

    def begin(self) -> float:
        """Note the start of an epoch, and return the seconds that it may take."""
        if self.observer is not None:
            self.observer.begin()
        return self.deadline - monotonic()

    def record(self, loss: float, copy_weights: Callable[[], Floats]) -> Stop | None:
        """Note the end of an epoch or iteration, and say whether it is time to stop."""
        self.losses.append(loss)
        if self.verbose:
            print(f"Iteration {len(self.losses)}, loss = {loss:.8f}")
        if self.validate is not None:
            loss = self._judge_by_score(self.validate, loss, copy_weights())
        elif isfinite(loss):
            self.stalled = self.stalled + 1 if loss > self.best_loss - self.tol else 0
            self.best_loss = min(self.best_loss, loss)
        if not isfinite(loss):
            return Stop.DIVERGED
        if self.observer is not None and self.observer.end(copy_weights):
            return Stop.CALLBACK
        if monotonic() > self.deadline:
            return Stop.MAX_TIME
        return Stop.STALLED if self.stalled > self.patience else None

    def _judge_by_score(self, validate: Validator, loss: float, weights: Floats) -> float:
        """Return the validation loss, which is NaN after divergence."""
        score, loss = validate(weights) if isfinite(loss) else (nan, nan)
        self.scores.append(score)
        self.validation_losses.append(loss)
        if self.verbose:
            print(f"Validation score: {score:f}")
        self.stalled = 0 if score >= self.best_score + self.tol else self.stalled + 1
        if score > self.best_score:
            self.best_score, self.best_weights = score, weights
        return loss

    def report_stall(self, consequence: str) -> None:
        """Print what follows from too many steps without improvement."""
        if self.verbose:
            measure = "Training loss" if self.validate is None else "Validation score"
            print(
                f"{measure} did not improve more than tol={self.tol:f} for {self.patience} "
                f"consecutive epochs. {consequence}"
            )
