"""A problem's loss and its derivatives, summed over rows in this process."""

from functools import cached_property

import numpy as np

from fastnn import _core, _curvature, _sobolev
from fastnn._basics.arrays import FLOAT64, Floats, Indices
from fastnn._basics.threads import thread_count
from fastnn._model.examples import Examples
from fastnn._model.network import architecture_of
from fastnn._train.problem import Problem

# A matrix of this many weights squared takes 0.8 GB, and its factorisation 3e11 operations.
MAX_DENSE_WEIGHTS = 10_000


def check_dense(n_weights: int, what: str, alternative: str) -> None:
    """Refuse work that needs a square matrix over more weights than the limit."""
    if n_weights > MAX_DENSE_WEIGHTS:
        raise ValueError(
            f"{what} needs a {n_weights:,} x {n_weights:,} matrix, which would take "
            f"{8 * n_weights**2 / 1e9:,.1f} GB of memory; the limit is {MAX_DENSE_WEIGHTS:,} "
            f"weights. For a matrix-free alternative, use {alternative}."
        )


def penalty_curvature(problem: Problem, total_weight: float) -> Floats:
    """Return the penalty's second derivative by each weight. Biases have none."""
    layout = architecture_of(problem.network).layout
    curvature = np.zeros(layout.n_weights)
    for coef in layout.coefs(curvature):
        coef[:] = problem.alpha / total_weight
    return curvature


def passes_for(examples: Examples) -> _core.Passes | None:
    """Return the passes for one job on these examples, or None if the usual ones serve."""
    return None if examples.jacobian is None else _sobolev.JacobianLoss(*examples.jacobian)


def gradient_passes(examples: Examples) -> int:
    """Return the cost of the loss and its gradient, in forward passes."""
    return 3 if examples.jacobian is None else 3 * (1 + examples.targets.shape[1])


class LocalObjective:
    """The compiled `Objective`. It does not check its arguments, and is not thread-safe."""

    def __init__(
        self,
        problem: Problem,
        examples: Examples,
        rows: Indices | None,
        n_threads: int | None,
        dtype: np.dtype = FLOAT64,
    ) -> None:
        architecture = architecture_of(problem.network)
        self._problem, self._examples, self._n_threads = problem, examples, n_threads
        self._shape, self._dtype = architecture.shape(problem.loss), dtype
        self._data = architecture.training_data(examples, problem.alpha, rows)

    def value(self, w: Floats) -> float:
        """Compute the loss by a forward pass."""
        with self.differentiator as differentiator:
            return differentiator.evaluate(w, None)

    def value_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        """Compute the loss and its gradient, which is NaN where the loss overflows."""
        gradient = np.empty(len(w), self._dtype)
        with self.differentiator as differentiator:
            return differentiator.evaluate(w, gradient), gradient

    def hessian_product(self, w: Floats, v: Floats) -> Floats:
        """Multiply the Hessian at `w` by `v`."""
        product = np.empty(len(w), self._dtype)
        with self._hessian as hessian:
            hessian.multiply(w, v, product)
        product += self._penalty_curvature * v
        return product

    def gauss_newton(self, w: Floats, output: int | None = None) -> Floats:
        """Compute the outer-product approximation of the Hessian, or one output's part of it."""
        matrix = _curvature.gauss_newton(self._shape, w, self._data, self._matrix_threads, output)
        matrix *= self._examples.weight_unit / self._total_weight
        add_to_diagonal(matrix, self._penalty_curvature)
        return matrix

    @cached_property
    def _total_weight(self) -> float:
        return self._examples.total_weight(self._data.order)

    @cached_property
    def _penalty_curvature(self) -> Floats:
        return penalty_curvature(self._problem, self._total_weight)

    @cached_property
    def differentiator(self) -> _core.Differentiator:
        """The compiled loss and gradient, which a compiled solver can call without the GIL."""
        n_threads, passes = (
            self._threads(gradient_passes(self._examples)),
            passes_for(self._examples),
        )
        return _core.Differentiator(self._shape, self._dtype, self._data, n_threads, passes)

    @cached_property
    def _hessian(self) -> _curvature.Hessian:
        return _curvature.Hessian(self._shape, self._dtype, self._data, self._threads(8))

    @cached_property
    def _matrix_threads(self) -> int:
        """Count the threads once, since that can take as long as computing a small matrix."""
        return self._threads(self._shape.n_weights / 2)

    def _threads(self, forward_passes: float) -> int:
        n_rows = self._examples.n_rows(self._data.order)
        return thread_count(self._n_threads, forward_passes * n_rows * self._shape.n_weights)


def add_to_diagonal(matrix: Floats, values: Floats | float) -> None:
    """Add to the diagonal of a square matrix, in place."""
    np.einsum("ii->i", matrix)[...] += values
