"""The loss and its derivatives as sums over shards."""

from functools import partial
from typing import Any

import numpy as np

from fastnn._basics.arrays import Floats
from fastnn._cluster.shards import Shard, Shards
from fastnn._model.network import with_weights
from fastnn._train.objective import add_to_diagonal, penalty_curvature
from fastnn._train.problem import Problem


class ShardedObjective:
    """An objective whose data term is summed on the workers. The client adds the penalty."""

    def __init__(self, problem: Problem, shards: Shards, dtype: np.dtype) -> None:
        self._problem, self._shards, self._dtype = problem, shards, dtype
        alpha = problem.alpha * shards.n_rows / shards.total_weight
        self._curvature = penalty_curvature(problem._replace(alpha=alpha), shards.n_rows)

    def value(self, w: Floats) -> float:
        """Compute the loss by a forward pass."""
        return self._sum("value", w)[0] + self._penalty(w)

    def value_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        """Compute the loss and its gradient."""
        value, gradient = self._sum("value_and_gradient", w)
        return value + self._penalty(w), gradient + self._curvature * w

    def hessian_product(self, w: Floats, v: Floats) -> Floats:
        """Multiply the Hessian at `w` by `v`."""
        return self._sum("hessian_product", w, v)[0] + self._curvature * v

    def gauss_newton(self, w: Floats, output: int | None = None) -> Floats:
        """Compute the outer-product approximation of the Hessian, or one output's part of it."""
        matrix = self._sum("gauss_newton", w, output)[0].copy()  # Dask's may be read-only.
        add_to_diagonal(matrix, self._curvature)
        return matrix

    def _penalty(self, w: Floats) -> float:
        return float((self._curvature * w * w).sum()) / 2

    def _sum(self, method: str, w: Floats, *arguments: Any) -> tuple[Any, ...]:
        problem = Problem(with_weights(self._problem.network, w, self._dtype), self._problem.loss)
        return self._shards.total(partial(_evaluate, problem, method, arguments))


def _evaluate(
    problem: Problem, method: str, arguments: Any, shard: Shard, weight_fraction: float
) -> tuple[Any, ...]:
    objective = shard.local().objective(problem, problem.network.dtype)
    result = getattr(objective, method)(problem.network.weights, *arguments)
    items = result if isinstance(result, tuple) else [result]
    return tuple(weight_fraction * item for item in items)
