"""The steps of an MLP's training that touch the rows."""

from collections.abc import Callable

import numpy as np

from fastnn._estimators.posing import Data, ProblemPoser
from fastnn._objective import Objective
from fastnn._problem import Problem
from fastnn._solvers.stochastic import Epochs, Optimizer, descend
from fastnn._solvers.stopping import Monitor, Stop


class Engine:
    """Takes these steps in this process. A subclass takes them wherever its rows are."""

    def pose(
        self, mlp: ProblemPoser, data: Data, continuing: bool, stream: np.random.RandomState
    ) -> tuple[Problem, Data]:
        """Check the data, and return it with the problem to train on."""
        return mlp._pose(data, continuing, stream)

    def objective(self, problem: Problem) -> Objective:
        """Return what a batch solver minimises."""
        return Objective(problem)

    def descend(
        self, problem: Problem, optimizer: Optimizer, epochs: Epochs, monitor: Monitor
    ) -> Stop:
        """Run a stochastic solver."""
        return descend(problem, optimizer, epochs, monitor)

    def average(self, measure: Callable[[Problem], float], problem: Problem) -> float:
        """Apply a function that takes a weighted mean over a problem's rows."""
        return measure(problem)


LOCAL = Engine()
