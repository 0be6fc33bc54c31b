"""The fast path of `partial_fit` for one row at a time.

The general path takes ten times as long to set up a step as to run it. This one reuses the
workspace between calls, and gives a bit-identical model. It leaves all errors and warnings to the
general path.
"""

from copy import copy
from functools import cache, cached_property, partial
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fastnn._basics.arrays import Floats
from fastnn._estimators.fitted import MLPState
from fastnn._estimators.options import MLPParameters
from fastnn._estimators.parameters import defaults
from fastnn._estimators.transaction import ABSENT, Attributes
from fastnn._model.examples import Examples
from fastnn._model.network import Network
from fastnn._train.local import Local
from fastnn._train.problem import EpochOptions, Problem
from fastnn._train.stochastic import Optimizer
from fastnn._train.stopping import track_improvement
from fastnn._train.subnetwork import Edits

# With more weights, the set-up is cheap compared with a step, and the workspace is large to keep.
_MAX_WEIGHTS = 200_000

# The fast path handles any value of these parameters. Every other must have its default.
_SUPPORTED = {
    # These are part of the problem or of the optimiser, which the general path has built.
    *("hidden_layer_sizes", "activation", "dtype", "standardize", "alpha", "weight_decay"),
    "monotonic_cst",
    *("loss", "label_smoothing", "quantile", "huber_delta", "tweedie_power"),
    *("solver", "learning_rate_init", "momentum", "nesterovs_momentum"),
    *("beta_1", "beta_2", "epsilon", "tol"),
    # These have no effect on a step with one complete row and a constant learning rate.
    *("batch_size", "shuffle", "random_state", "n_threads", "precision", "missing_targets"),
    *("max_iter", "max_fun", "n_init", "n_iter_no_change", "warm_start", "power_t"),
    *("validation_fraction", "scoring"),
}


@cache
def _required_defaults(cls: type[BaseEstimator]) -> dict[str, Any]:
    """Return the value that the fast path requires of each parameter that it does not support."""
    # A base class's default overrides a subclass's, which might turn an option on.
    bases = [base for base in cls.__mro__ if issubclass(base, BaseEstimator)]
    values = {name: value for base in bases for name, value in defaults(base).items()}
    names = cls._parameter_constraints.keys() - _SUPPORTED
    return {name: values.get(name, ABSENT) for name in names}


def supports(mlp: BaseEstimator, network: Network) -> bool:
    """Say whether the fast path can train this network under an MLP's parameters."""
    cls: type = type(mlp)
    for name, default in _required_defaults(cls).items():
        value = getattr(mlp, name)
        if value is not default and (isinstance(value, np.ndarray) or value != default):
            return False
    # Sorted outputs have a list of quantiles, which the user could change in place unnoticed.
    return len(network.weights) <= _MAX_WEIGHTS and network.output != "sorted"


def _contents(monotonic_cst: Any) -> Any:
    """Return a copy of the parameter that `==` can compare."""
    if monotonic_cst is None or isinstance(monotonic_cst, list | dict):
        return copy(monotonic_cst)
    return np.asarray(monotonic_cst).tolist()


class SingleRowTrainer:
    """Caches a workspace and a one-row buffer. Both can be rebuilt from the fitted model."""

    def __init__(self, params: MLPParameters, problem: Problem, rng: np.random.RandomState) -> None:
        self.params, self.network = params, problem.network
        self._problem, self._epochs = problem, EpochOptions(1, 1, rng)
        self._monotonic_cst = _contents(params.monotonic_cst)
        self._last_weights = self.network.weights.copy()  # They satisfy any constraints.
        self._trainer: Any = None
        self._columns: Any = None  # the inputs and outputs whose scales are not final
        self._constants = b""  # their values in the last row

    def step(
        self, X: Floats, target: ArrayLike, state: MLPState, best_loss: float, curve: list[float]
    ) -> tuple[Attributes, Edits] | None:
        """Return the changes that a step makes to the model, or None to use the general path."""
        network = self.network
        example, old = self._example, state.optimizer
        example.X[:], example.targets[:] = X, target
        assert old is not None
        if not example.inputs.is_finite(network.dtype):
            return None
        if self._monotonic_cst is not None and not self._keeps_constraints():
            return None
        if (counts := state.variation_counts) is not None:
            inputs, outputs = self._columns = self._columns or counts.unfinished_columns()
            values = example.X.take(inputs).tobytes() + example.targets.take(outputs).tobytes()
            if values != self._constants and counts.would_change(network, X, example.targets):
                return None
            self._constants = values

        if self._trainer is None:
            self._trainer = Local(example, 1).trainer(self._problem, old.rule, self._epochs)[0]
        trainer = self._trainer
        # The user may have edited the weights, so they are always loaded. The moments are still in
        # the workspace if the last step succeeded.
        trainer.load(network.weights, *(() if trainer.steps == old.steps else old.moments))
        trainer.steps = old.steps
        loss = trainer.epoch(None, old.learning_rate)
        if not (isfinite(loss) and trainer.is_finite()):
            return None

        best_loss, no_improvement_count = track_improvement(
            loss, best_loss, state.no_improvement_count, self.params.tol
        )
        t = old.rows_seen + 1
        new = Optimizer(old.rule, old.schedule, old.learning_rate, t, old.steps + 1, old.moments)
        changes = {
            "_fitted_state": MLPState(network, new, no_improvement_count, *state[3:]),
            "t_": t,
            "loss_": loss,
            "best_loss_": best_loss,
            "restart_losses_": [loss],
        }
        store = partial(trainer.store, network.weights, *old.moments)
        edits: Edits = [store, partial(curve.append, loss)]
        if self._monotonic_cst is not None:
            edits.append(partial(self._last_weights.__setitem__, ..., network.weights))
        return changes, edits

    def _keeps_constraints(self) -> bool:
        """Check `monotonic_cst` and the weights, since the user can edit both in place."""
        if _contents(self.params.monotonic_cst) != self._monotonic_cst:
            return False
        constraints, network = self._problem.constraints, self.network
        is_unedited = network.weights.tobytes() == self._last_weights.tobytes()
        return constraints is None or is_unedited or constraints.hold_for(network)

    @cached_property
    def _example(self) -> Examples:
        network = self.network
        n_targets = 1 if network.output == "softmax" else network.layer_sizes[-1]
        return Examples.from_arrays(np.zeros((1, network.layer_sizes[0])), np.zeros((1, n_targets)))
