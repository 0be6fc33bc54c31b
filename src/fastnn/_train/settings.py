"""What `train` takes besides the problem and the rows, and what it returns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastnn._basics.arrays import Floats
from fastnn._train.problem import BatchSolver
from fastnn._train.stochastic import Optimizer, StochasticSolver
from fastnn._train.stopping import Monitor, Stop, StoppingCriteria

# These end the whole call, and not just one start.
CUT_SHORT = (Stop.INTERRUPTED, Stop.MAX_TIME, Stop.CALLBACK)


class Settings(NamedTuple):
    """A solver, its stopping criteria, and the number of starts from new random weights."""

    solver: StochasticSolver | BatchSolver
    criteria: StoppingCriteria
    n_starts: int = 1
    # Several starts need a function that draws initial weights, and a generator to give it.
    draw_weights: Callable[[np.random.RandomState], Floats] | None = None
    rng: np.random.RandomState | None = None


class Result(NamedTuple):
    """The best start's outcome. With a validation score, the weights are those that scored best."""

    weights: Floats
    loss: float
    stop: Stop
    monitor: Monitor
    optimizer: Optimizer | None
    restart_losses: list[float]
