"""The problem that a solver minimises, and the interfaces through which it reaches the rows."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from fastnn._basics.arrays import FLOAT64, Floats
from fastnn._model.functions import Loss, UpdateRule
from fastnn._model.monotonic import MonotonicConstraints
from fastnn._model.network import Network
from fastnn._model.scaling import Scaling
from fastnn._train.perceptron import PerceptronBackend


class Problem(NamedTuple):
    """A network's penalised loss. Solvers start from its weights, and leave them as they are.

    If there are `constraints`, those weights must satisfy them, and so will every later iterate.
    """

    network: Network
    loss: Loss = Loss()
    alpha: float = 0.0
    constraints: MonotonicConstraints | None = None


class BatchSolver(NamedTuple):
    """The name of a batch solver, and the limits at which it stops."""

    name: str
    max_iter: int
    max_fun: int
    tol: float  # on the largest component of the gradient


class EpochOptions(NamedTuple):
    """How stochastic descent goes through the rows."""

    limit: int
    batch_size: int
    rng: np.random.RandomState
    shuffle: bool = True
    dropout: float = 0.0
    lazy: bool = False  # whether a step skips the weights of inputs that are zero in its batch
    bfloat16: bool = False  # whether large layers may multiply in bfloat16


class Objective(Protocol):
    """A problem's loss and its derivatives by the weights. Batch solvers see only this."""

    def value(self, w: Floats) -> float:
        """Compute the loss by a forward pass."""

    def value_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        """Compute the loss and its gradient, which is NaN where the loss overflows."""

    def hessian_product(self, w: Floats, v: Floats) -> Floats:
        """Multiply the Hessian at `w` by `v`."""

    def gauss_newton(self, w: Floats, output: int | None = None) -> Floats:
        """Compute the outer-product approximation of the Hessian, or one output's part of it."""


class Trainer(Protocol):
    """Runs epochs, and holds the weights and moments between them. See `_core.Trainer`."""

    steps: int

    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

    @property
    def rows_done(self) -> int:
        """The number of rows that the last epoch went through before it ended."""

    def load(self, *vectors: Floats) -> None:
        """Copy in the weights, and any moments that follow them."""

    def store(self, *vectors: Floats) -> None:
        """Copy the weights out into the first vector, and the moments into any others."""

    def is_finite(self) -> bool:
        """Return whether all the weights are finite."""

    def epoch(
        self, order: Any, rate: float, factors: Floats | None, key: int, seconds: float, /
    ) -> float:
        """Train on the rows once, with `key` as dropout's seed. Return the batches' mean loss."""


class Backend(PerceptronBackend, Protocol):
    """The training rows, wherever they are: in this process, or on a cluster."""

    def objective(self, problem: Problem, dtype: np.dtype = FLOAT64) -> Objective:
        """Return the problem's loss on these rows, as a function of the weights."""

    def trainer(
        self, problem: Problem, rule: UpdateRule, epochs: EpochOptions
    ) -> tuple[Trainer, Iterator[Any]]:
        """Return a trainer for stochastic descent, and the row order of each epoch."""

    def scaling(self, name: str) -> Scaling:
        """Find the map that standardises "X" or "y". A constant column has an infinite scale."""

    def mean(self, metric: Callable[[Any], Any]) -> Any:
        """Return a weighted mean over all rows, given a function that finds it for local rows."""

    def on_sample(self, function: Callable[[Any], Any]) -> Any:
        """Apply a function to a `Local` back end with the rows, or a random sample of them."""
