"""Following a run's progress, and deciding when it is over."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf, isfinite, nan

from fastnn._arrays import Floats


class Stop(Enum):
    """Why a solver returned."""

    CONVERGED = auto()  # by the solver's own test
    STALLED = auto()  # too long without improvement
    MAX_ITER = auto()
    FAILED = auto()  # gave up short of convergence; `Monitor.complaint` says why
    DIVERGED = auto()
    INTERRUPTED = auto()


@dataclass(slots=True)
class Monitor:
    """The curves of one run, its best values, and the count of steps without improvement.

    Progress is judged by `validate`, which scores a weight vector, or else by the loss.
    """

    tol: float
    patience: float
    verbose: bool = False
    validate: Callable[[Floats], float] | None = None
    best_loss: float = inf
    stalled: int = 0
    best_score: float = -inf
    best_weights: Floats | None = None
    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    complaint: str = ""

    def record(self, loss: float, copy_weights: Callable[[], Floats]) -> Stop | None:
        """Note the end of an epoch or iteration, and say whether it is time to stop."""
        self.losses.append(loss)
        self.say(f"Iteration {len(self.losses)}, loss = {loss:.8f}" if self.verbose else "")
        if self.validate is None:
            if not isfinite(loss):
                return Stop.DIVERGED
            self.stalled = self.stalled + 1 if loss > self.best_loss - self.tol else 0
            self.best_loss = min(self.best_loss, loss)
        else:
            weights = copy_weights()
            score = self.validate(weights) if isfinite(loss) else nan
            self.scores.append(score if isfinite(score) else nan)
            self.say(f"Validation score: {score:f}")
            if not isfinite(score):
                return Stop.DIVERGED
            self.stalled = self.stalled + 1 if score < self.best_score + self.tol else 0
            if score > self.best_score:
                self.best_score, self.best_weights = score, weights
        return Stop.STALLED if self.stalled > self.patience else None

    def say(self, line: str) -> None:
        """Print a line of a verbose run."""
        if self.verbose:
            print(line)

    def report_stall(self, consequence: str) -> None:
        """Print what follows from too many steps without improvement."""
        if self.verbose:
            measure = "Training loss" if self.validate is None else "Validation score"
            print(
                f"{measure} did not improve more than tol={self.tol:f} for {self.patience} "
                f"consecutive epochs. {consequence}"
            )
