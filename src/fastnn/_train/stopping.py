"""Recording the progress of training, and deciding when to stop."""

from collections.abc import Callable
from enum import Enum
from math import inf, isfinite, nan
from threading import Event
from time import monotonic
from typing import NamedTuple, Protocol

from fastnn._basics.arrays import Floats

NO_DESCENT = "the loss has stopped falling, but the gradient is still above tol"


class Validation(NamedTuple):
    """How weights are scored on held-out rows."""

    # This maps a vector of weights to its score, where higher is better, and its loss.
    evaluate: Callable[[Floats], tuple[float, float]]
    # Until the score exceeds this, progress is measured by the loss instead.
    uninformative_score: float = -inf
    # If this is given, the loss measures progress until it is below this, and later breaks ties.
    uninformative_loss: float | None = None
    # The score and the loss must improve by `tol` times these.
    score_unit: float = 1.0
    loss_unit: float = 1.0


class Stop(Enum):
    """Why a solver returned. The values are those of ``stop_reason_``."""

    CONVERGED = "converged"  # the solver's own convergence test passed
    NO_IMPROVEMENT = "no_improvement"
    MAX_ITER = "max_iter"
    MAX_FUN = "max_fun"
    MAX_TIME = "max_time"
    CALLBACK = "callback"
    FAILED = "failed"  # the solver cannot continue, and `Monitor.message` says why
    DIVERGED = "diverged"
    INTERRUPTED = "interrupted"


class Observer(Protocol):
    """An object that is told about each epoch or iteration, such as the callbacks."""

    def begin(self) -> None:
        """Handle the start of an epoch. The batch solvers do not call this."""

    def end(self, monitor: "Monitor", copy_weights: Callable[[], Floats]) -> bool:
        """Handle the end of an epoch or iteration, and return whether to stop."""


class StoppingCriteria(NamedTuple):
    """When to stop. Progress is measured by `validation` if there is one, and else by the loss."""

    tol: float
    patience: float
    verbose: bool = False
    validation: Validation | None = None
    deadline: float = inf  # a value of time.monotonic
    observer: Observer | None = None
    # `partial_fit` carries the next two over from its last call.
    best_loss: float = inf
    no_improvement_count: int = 0
    cancelled: Event | None = None  # how Ctrl-C reaches a start that runs on another thread

    @property
    def needs_every_iteration(self) -> bool:
        """Whether something must be scored, printed or told after each iteration."""
        return self.verbose or self.validation is not None or self.observer is not None


def track_improvement(
    loss: float, best_loss: float, no_improvement_count: int, tol: float
) -> tuple[float, int]:
    """Return the best loss, and the count of steps without improvement, after one more."""
    return min(best_loss, loss), no_improvement_count + 1 if loss > best_loss - tol else 0


class Monitor:
    """The curves of one run, its best values, and the count of steps without improvement."""

    def __init__(self, criteria: StoppingCriteria) -> None:
        self.criteria, self.best_loss = criteria, criteria.best_loss
        self.no_improvement_count = criteria.no_improvement_count
        self.best_score, self.best_validation_loss, self.message = -inf, inf, ""
        self.best_weights: Floats | None = None
        self.is_score_informative = False
        self.rows_seen: int | None = None  # a stochastic solver's count, with earlier calls
        self.losses: list[float] = []
        self.scores: list[float] = []
        self.validation_losses: list[float] = []

    def begin(self) -> float:
        """Record the start of an epoch, and return the seconds that it may take."""
        if self.criteria.observer is not None:
            self.criteria.observer.begin()
        return self.criteria.deadline - monotonic()

    def record(self, loss: float, copy_weights: Callable[[], Floats]) -> Stop | None:
        """Record the end of an epoch or iteration, and return any reason to stop."""
        self.losses.append(loss)
        if self.criteria.verbose:
            print(f"Iteration {len(self.losses)}, loss = {loss:.8f}")
        if self.criteria.validation is not None:
            loss = self._validate(self.criteria.validation, loss, copy_weights())
        elif isfinite(loss):
            self.best_loss, self.no_improvement_count = track_improvement(
                loss, self.best_loss, self.no_improvement_count, self.criteria.tol
            )
        if not isfinite(loss):
            return Stop.DIVERGED
        if self.criteria.observer is not None and self.criteria.observer.end(self, copy_weights):
            return Stop.CALLBACK
        if self.criteria.cancelled is not None and self.criteria.cancelled.is_set():
            return Stop.INTERRUPTED
        if monotonic() > self.criteria.deadline:
            return Stop.MAX_TIME
        return Stop.NO_IMPROVEMENT if self.no_improvement_count > self.criteria.patience else None

    def _validate(self, validation: Validation, loss: float, weights: Floats) -> float:
        """Score the weights, and keep them if they are the best. Return the validation loss."""
        score, loss = validation.evaluate(weights) if isfinite(loss) else (nan, nan)
        self.scores.append(score)
        self.validation_losses.append(loss)
        if self.criteria.verbose:
            print(f"Validation score: {score:f}")
        tol, baseline_loss = self.criteria.tol, validation.uninformative_loss
        has_improved = score >= self.best_score + tol * validation.score_unit
        is_best, is_tie = (
            score > self.best_score,
            baseline_loss is not None and score == self.best_score,
        )
        earlier_best, self.best_score = self.best_score, max(self.best_score, score)
        if baseline_loss is None:
            self.is_score_informative = self.best_score > validation.uninformative_score
        if is_tie or not self.is_score_informative:
            has_improved |= loss <= self.best_validation_loss - tol * validation.loss_unit
            is_best = loss < self.best_validation_loss
        self.no_improvement_count = 0 if has_improved else self.no_improvement_count + 1
        if is_best:
            self.best_weights, self.best_validation_loss = weights, loss
        if baseline_loss is not None:
            self.is_score_informative |= loss < baseline_loss
            # Later scores are compared with that of the weights kept, and not with a lucky one.
            self.best_score = score if is_best else earlier_best
        return loss

    def report_no_improvement(self, consequence: str) -> None:
        """If verbose, print that training has stopped improving, and the consequence."""
        if self.criteria.verbose:
            measure = "Training loss" if self.criteria.validation is None else "Validation score"
            print(
                f"{measure} did not improve more than tol={self.criteria.tol:f} for "
                f"{self.criteria.patience} consecutive epochs. {consequence}"
            )


class Run(NamedTuple):
    """The outcome of training from one start. After divergence, it has the initial weights."""

    weights: Floats
    loss: float
    stop: Stop
    monitor: Monitor
