"""A problem's loss and its derivatives as functions of the weights: all that batch solvers see."""

from functools import cached_property

import numpy as np

from fastnn import _core
from fastnn._arrays import FLOAT64, Floats
from fastnn._problem import Problem
from fastnn._threads import thread_count

# A matrix of this many weights squared takes 0.8 GB, and its factorisation 3e11 operations.
MAX_DENSE_WEIGHTS = 10_000


def check_dense(n_weights: int, what: str, alternative: str) -> None:
    """Refuse work on a matrix of weights by weights that would be past the limit."""
    if n_weights > MAX_DENSE_WEIGHTS:
        raise ValueError(
            f"{what} needs a {n_weights:,} x {n_weights:,} matrix, which would take "
            f"{8 * n_weights**2 / 1e9:,.1f} GB of memory; the limit is {MAX_DENSE_WEIGHTS:,} "
            f"weights. For a matrix-free alternative, use {alternative}."
        )


class Objective:
    """The compiled loss, gradient and curvature. It checks nothing, and serves one caller."""

    def __init__(self, problem: Problem, dtype: np.dtype = FLOAT64) -> None:
        self._problem, self._dtype, self._shape = problem, dtype, problem.architecture()
        inputs, targets, row_weights, self._alpha = problem.network._for_loops(
            problem.examples, problem.alpha
        )
        self._data = inputs, targets, row_weights

    def value(self, w: Floats) -> float:
        """Compute the loss by a forward pass."""
        with self._differentiator as differentiator:
            return differentiator.evaluate(w, None)

    def value_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        """Compute the loss and its gradient, which is NaN where the loss overflows."""
        gradient = np.empty(len(w), self._dtype)
        with self._differentiator as differentiator:
            return differentiator.evaluate(w, gradient), gradient

    def hessian_product(self, w: Floats, v: Floats) -> Floats:
        """Multiply the Hessian at `w` by `v`."""
        product = np.empty(len(w), self._dtype)
        with self._hessian as hessian:
            hessian.multiply(w, v, product)
        product += self.penalty_curvature * v
        return product

    def gauss_newton(self, w: Floats, output: int | None = None) -> Floats:
        """Compute the outer-product approximation of the Hessian, or one output's part of it."""
        problem = self._problem
        matrix = _core.gauss_newton(
            self._shape, w, *self._data, problem.rows, self._matrix_threads, output
        )
        matrix *= problem.examples.weight_unit / problem.total_weight
        add_to_diagonal(matrix, self.penalty_curvature)
        return matrix

    @cached_property
    def penalty_curvature(self) -> Floats:
        """The penalty's second derivative by each weight. Biases have none."""
        curvature = np.zeros(self._shape.n_weights)
        curvature[: -sum(self._shape.sizes[1:])] = self._problem.alpha / self._problem.total_weight
        return curvature

    @cached_property
    def _differentiator(self) -> _core.Differentiator:
        return _core.Differentiator(
            self._shape, self._dtype, *self._data, self._alpha, self._problem.rows, self._threads(3)
        )

    @cached_property
    def _hessian(self) -> _core.Hessian:
        return _core.Hessian(
            self._shape, self._dtype, *self._data, self._problem.rows, self._threads(8)
        )

    @cached_property
    def _matrix_threads(self) -> int:  # counting the cores can take as long as a small matrix
        return self._threads(self._shape.n_weights / 2)

    def _threads(self, forward_passes: float) -> int:
        work = forward_passes * self._problem.n_rows * self._shape.n_weights
        return thread_count(self._problem.n_threads, work)


def add_to_diagonal(matrix: Floats, values: Floats | float) -> None:
    """Add to the diagonal of a square matrix, in place."""
    np.einsum("ii->i", matrix)[...] += values
