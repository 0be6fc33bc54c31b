"""A short way through `partial_fit` for a stream of single rows.

The usual way takes ten times as long to set a step up as to take it. This one keeps the set-up of
the last call, and gives the same model to the last bit. It leaves every complaint to the usual way.
"""

from functools import cached_property, partial
from math import isfinite
from typing import Any, Self

import numpy as np

from fastnn._basics.arrays import MatrixLike
from fastnn._estimators.fitted import MLPState
from fastnn._estimators.inputs import plain_inputs
from fastnn._estimators.transaction import commit
from fastnn._model.examples import Examples
from fastnn._model.network import has_views
from fastnn._train.local import Local
from fastnn._train.problem import EpochOptions, Problem
from fastnn._train.stochastic import Optimizer
from fastnn._train.stopping import track_improvement

_MOST_WEIGHTS = 200_000  # with more, the set-up is little beside a step, and the workspace large
# The options that do something in a step beyond what the compiled loop does.
_NOT_TAKEN = ("dropout", "verbose", "max_time", "lazy_updates", "class_weight")


class Stepper:
    """A workspace, and room for one example. Neither holds anything that the next call needs."""

    def __init__(self, mlp: Any, problem: Problem) -> None:
        self._parameters, self._problem = mlp._valid_parameters, problem
        self._trainer: Any = None
        self._columns: Any = None  # those whose scales are not final
        self._constants = b""  # their values in the last row

    @classmethod
    def after(cls, mlp: Any, problem: Problem) -> Self | None:
        """Return one for an MLP that has just been trained on one row, if its parameters suit."""
        is_plain = mlp.learning_rate == "constant" and not any(map(vars(mlp).get, _NOT_TAKEN))
        # A list of quantiles could be changed in place, unnoticed.
        suits = len(problem.network.weights) <= _MOST_WEIGHTS and problem.network.output != "sorted"
        return cls(mlp, problem) if is_plain and suits else None

    def step(self, mlp: Any, X: MatrixLike, y: Any, classes: Any) -> bool:
        """Train on one row, or else change nothing and return False."""
        network, learnt = self._problem.network, mlp._fitted_state
        if not (
            mlp._valid_parameters is self._parameters
            and learnt.network is network
            and has_views(network, mlp.coefs_, mlp.intercepts_)
            and (X := plain_inputs(vars(mlp), X)) is not None
            and len(X) == 1
            and (target := mlp._one_target(network, y, classes)) is not None
        ):
            return False
        example, old = self._example, learnt.optimizer
        example.X[:], example.targets[:] = X, target
        if not example.inputs.is_finite(network.dtype):
            return False
        if (counts := learnt.rows_varied) is not None:
            inputs, outputs = self._columns = self._columns or counts.unfinished_columns()
            values = example.X.take(inputs).tobytes() + example.targets.take(outputs).tobytes()
            if values != self._constants and counts.would_change(network, X, example.targets):
                return False
            self._constants = values

        if self._trainer is None:
            epochs = EpochOptions(1, 1, mlp._saved_rng.rng)
            self._trainer = Local(example, 1).trainer(self._problem, old.rule, epochs)[0]
        trainer = self._trainer
        # The user may have written into the weights. The moments are there after a good step.
        trainer.load(network.weights, *(() if trainer.steps == old.steps else old.moments))
        trainer.steps = old.steps
        loss = trainer.epoch(None, old.learning_rate)
        if not (isfinite(loss) and trainer.is_finite()):
            return False

        best_loss, no_improvement_count = track_improvement(
            loss, mlp.best_loss_, learnt.no_improvement_count, mlp.tol
        )
        t = old.rows_seen + 1
        new = Optimizer(old.rule, old.schedule, old.learning_rate, t, old.steps + 1, old.moments)
        changes = {
            "_fitted_state": MLPState(network, new, no_improvement_count, *learnt[3:]),
            "t_": t,
            "loss_": loss,
            "best_loss_": best_loss,
            "restart_losses_": [loss],
        }
        store = partial(trainer.store, network.weights, *old.moments)
        commit(mlp, changes, store, partial(mlp.loss_curve_.append, loss))
        return True

    @cached_property
    def _example(self) -> Examples:
        network = self._problem.network
        n_targets = 1 if network.output == "softmax" else network.layer_sizes[-1]
        return Examples.of(np.zeros((1, network.layer_sizes[0])), np.zeros((1, n_targets)))
