"""The loss and its derivatives as sums over shards."""

from functools import partial
from typing import Any

from fastnn._arrays import FLOAT64, Floats, as_rows
from fastnn._cluster.shards import Shard, Shards
from fastnn._examples import Examples
from fastnn._network import Network
from fastnn._objective import Objective, add_to_diagonal
from fastnn._problem import Loss, Problem


def shard_problem(network: Network, loss: Loss, shard: Shard, alpha: float = 0.0) -> Problem:
    """Pose a problem on one shard, for one thread: Dask runs a task on each of its own."""
    examples = Examples(as_rows(shard.X), shard.y, shard.weights)
    return Problem(network, examples, alpha, None, 1, loss)


class ShardedObjective(Objective):
    """The workers give the data's part of each answer, and the penalty is added here."""

    def __init__(self, outline: Problem, shards: Shards) -> None:
        # The penalty is divided by the total weight, which for the outline is its row count.
        alpha = outline.alpha * outline.n_rows / shards.total_weight
        super().__init__(outline._replace(alpha=alpha))
        self._shards = shards

    def value(self, w: Floats) -> float:
        """Compute the loss by a forward pass."""
        return self._sum("value", w)[0] + self._penalty(w)

    def value_and_gradient(self, w: Floats) -> tuple[float, Floats]:
        """Compute the loss and its gradient."""
        value, gradient = self._sum("value_and_gradient", w)
        return value + self._penalty(w), gradient + self.penalty_curvature * w

    def hessian_product(self, w: Floats, v: Floats) -> Floats:
        """Multiply the Hessian at `w` by `v`."""
        return self._sum("hessian_product", w, v)[0] + self.penalty_curvature * v

    def gauss_newton(self, w: Floats, output: int | None = None) -> Floats:
        """Compute the outer-product approximation of the Hessian, or one output's part of it."""
        matrix = self._sum("gauss_newton", w, output)[0].copy()  # what arrives may be read-only
        add_to_diagonal(matrix, self.penalty_curvature)
        return matrix

    def _penalty(self, w: Floats) -> float:
        return float((self.penalty_curvature * w * w).sum()) / 2

    def _sum(self, method: str, w: Floats, *arguments: Any) -> tuple[Any, ...]:
        network = self._problem.network._with_weights(w, FLOAT64)
        return self._shards.total(
            partial(_evaluate, network, self._problem.loss, method, arguments)
        )


def _evaluate(
    network: Network, loss: Loss, method: str, arguments: Any, shard: Shard, share: float
) -> tuple[Any, ...]:
    objective = Objective(shard_problem(network, loss, shard))
    result = getattr(objective, method)(network.weights, *arguments)
    return tuple(share * item for item in (result if isinstance(result, tuple) else [result]))
