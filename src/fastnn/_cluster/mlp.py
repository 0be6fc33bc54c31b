"""An MLP's own training call, with the steps that touch rows sent to the workers."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from fastnn import _core
from fastnn._cluster.objective import ShardedObjective, shard_problem
from fastnn._cluster.scaling import pooled_scaling
from fastnn._cluster.shards import Shard, Shards
from fastnn._cluster.stochastic import AveragingTrainer
from fastnn._estimators.engine import Engine
from fastnn._estimators.inputs import training_rows
from fastnn._estimators.mlp import BaseMLP
from fastnn._estimators.posing import Data, ProblemPoser
from fastnn._examples import Examples
from fastnn._network import Network
from fastnn._objective import Objective
from fastnn._problem import Loss, Problem
from fastnn._solvers.stochastic import Epochs, Optimizer, descend
from fastnn._solvers.stopping import Monitor, Stop


def fit_mlp(mlp: BaseMLP, shards: Shards) -> None:
    """Do the work of `fit`."""
    mlp._warn_of_unused_options(False, False)
    run, _ = mlp._train(Data(shards.X, shards.y, None), None, ClusterEngine(shards))
    mlp._advise(run, None)


class ClusterEngine(Engine):
    """Its problems are outlines: they have the shape of the data, and none of its values."""

    def __init__(self, shards: Shards) -> None:
        self._shards = shards

    def pose(
        self, mlp: Any, data: Data, continuing: bool, stream: np.random.RandomState
    ) -> tuple[Problem, Data]:
        """Pose the problem on the stand-in, and then correct what depends on all the rows."""
        problem, data = mlp._pose(data, continuing, stream)
        network, shards = problem.network, self._shards
        if getattr(mlp, "class_weight", None) == "balanced":
            mlp.class_weight_ = shards.balanced_weights(mlp.classes_)
        shards.encode(partial(_encode, copy(mlp), network))
        if not continuing and network._inputs is not None:
            network._inputs = pooled_scaling(shards, "X")
        if not continuing and network._outputs is not None:
            network._outputs = pooled_scaling(shards, "y")

        sizes = network.layer_sizes
        X, y = (np.broadcast_to(np.nan, (shards.n_rows, n)) for n in (sizes[0], sizes[-1]))
        return problem._replace(examples=Examples(_core.Rows(X), y, None)), data

    def objective(self, problem: Problem) -> Objective:
        """Return the sum over the shards."""
        return ShardedObjective(problem, self._shards)

    def descend(
        self, problem: Problem, optimizer: Optimizer, epochs: Epochs, monitor: Monitor
    ) -> Stop:
        """Run local SGD."""
        trainer = AveragingTrainer(problem, self._shards, optimizer.rule, epochs)
        return descend(problem, optimizer, epochs._replace(shuffle=False), monitor, trainer)

    def average(self, measure: Callable[[Problem], float], problem: Problem) -> float:
        """Take the weighted mean of the shards' means."""
        return self._shards.total(partial(_measure, measure, problem.network, problem.loss))[0]


def _encode(mlp: ProblemPoser, network: Network, shard: Shard) -> Shard:
    X, y, weights = shard
    training_rows(mlp, X, network.dtype)  # refuses values that are not finite
    targets = mlp._read_targets(y, len(y), network)
    if targets.weights is not None:
        weights = np.asarray(targets.weights * (1 if weights is None else weights), np.float64)
    return Shard(X, targets.encoded, weights)


def _measure(
    measure: Callable[[Problem], float], network: Network, loss: Loss, shard: Shard, share: float
) -> tuple[float]:
    return (share * measure(shard_problem(network, loss, shard)),)
