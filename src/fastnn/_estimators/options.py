"""The MLPs' parameters: their ranges, what they ask of the solvers, and which go together."""

from math import inf
from numbers import Real
from typing import Any

import numpy as np

from fastnn import _core
from fastnn._estimators.base import Estimator, defaults
from fastnn._estimators.caller import warn
from fastnn._estimators.parameters import (
    COUNT,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Interval,
    Options,
    StrOptions,
)
from fastnn._solvers.batch import BATCH_SOLVERS
from fastnn._solvers.schedules import SCHEDULES, SPANNING_SCHEDULES, Schedule
from fastnn._solvers.stochastic import STOCHASTIC_SOLVERS, Rule

# The options that only some solvers use.
_USERS = {
    "batch_size": STOCHASTIC_SOLVERS,
    "shuffle": STOCHASTIC_SOLVERS,
    "learning_rate": STOCHASTIC_SOLVERS,
    "learning_rate_init": STOCHASTIC_SOLVERS,
    "power_t": ("sgd",),
    "momentum": ("sgd",),
    "nesterovs_momentum": ("sgd",),
    "beta_1": ("adam",),
    "beta_2": ("adam",),
    "epsilon": ("adam",),
    "max_fun": tuple(BATCH_SOLVERS),
}


class MLPOptions(Estimator):
    """The parameters that both MLPs have."""

    _parameter_constraints = {
        "hidden_layer_sizes": ["array-like", COUNT],
        "activation": [StrOptions(set(_core.ACTIVATIONS)), "array-like"],
        "solver": [StrOptions({*STOCHASTIC_SOLVERS, *BATCH_SOLVERS})],
        "alpha": [NOT_NEGATIVE],
        "batch_size": [StrOptions({"auto"}), COUNT],
        "learning_rate": [StrOptions(set(SCHEDULES))],
        "learning_rate_init": [POSITIVE],
        "power_t": [NOT_NEGATIVE],
        "max_iter": [COUNT],
        "shuffle": ["boolean"],
        "random_state": ["random_state"],
        "tol": [NOT_NEGATIVE],
        "verbose": ["verbose"],
        "warm_start": ["boolean"],
        "momentum": [Interval(Real, 0, 1, closed="both")],
        "nesterovs_momentum": ["boolean"],
        "early_stopping": ["boolean"],
        "validation_fraction": [FRACTION],
        "beta_1": [FRACTION],
        "beta_2": [FRACTION],
        "epsilon": [POSITIVE],
        "n_iter_no_change": [COUNT, Options(Real, {inf})],
        "max_fun": [COUNT],
        "dtype": [
            StrOptions({"float32", "float64"}),
            Options(type, {np.float32, np.float64}),
            np.dtype,
            None,
        ],
        "n_threads": [COUNT, None],
        "n_init": [COUNT],
        "standardize": ["boolean"],
        "dropout": [FRACTION],
        "weight_decay": [NOT_NEGATIVE],
        "scoring": [str, callable, None],
        "max_time": [POSITIVE, None],
    }

    loss: str
    hidden_layer_sizes: Any
    activation: Any
    solver: str
    alpha: float
    batch_size: Any
    learning_rate: str
    learning_rate_init: float
    power_t: float
    max_iter: int
    shuffle: bool
    tol: float
    verbose: int
    warm_start: bool
    momentum: float
    nesterovs_momentum: bool
    early_stopping: bool
    validation_fraction: float
    beta_1: float
    beta_2: float
    epsilon: float
    n_iter_no_change: float
    max_fun: int
    dtype: Any
    n_threads: int | None
    n_init: int
    standardize: bool
    dropout: float
    weight_decay: float
    scoring: Any
    max_time: float | None

    def _rule(self) -> Rule:
        if self.solver == "adam":
            return Rule("adam", self.beta_1, self.beta_2, self.epsilon)
        return Rule("nesterov" if self.nesterovs_momentum else "momentum", self.momentum)

    def _schedule(self) -> Schedule:
        if self.solver == "sgd":
            return Schedule(self.learning_rate, self.learning_rate_init, self.power_t)
        name = self.learning_rate if self.learning_rate in SPANNING_SCHEDULES else "constant"
        return Schedule(name, self.learning_rate_init, 0.0)

    def _batch_rows(self, n_rows: int) -> int:
        if self.batch_size == "auto":
            return min(200, n_rows)
        if self.batch_size > n_rows:
            warn(
                "Got `batch_size` less than 1 or larger than sample size. It is going to be clipped"
            )
        return min(int(self.batch_size), n_rows)

    def _check_combination(self) -> None:
        if self.dtype is not None and np.dtype(self.dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32, float64 or None, got {self.dtype}.")
        if self.solver in BATCH_SOLVERS and self.dropout:
            raise ValueError(
                f'solver="{self.solver}" cannot use dropout: a batch solver needs the same loss '
                'at every evaluation, and dropout makes it random. Use "adam" or "sgd".'
            )
        if self.solver in BATCH_SOLVERS and self.weight_decay:
            raise ValueError(
                f'solver="{self.solver}" cannot use weight_decay, which is part of a stochastic '
                'step and not of the loss. Use alpha, or "adam" or "sgd".'
            )
        if self.solver in ("lm", "newton-cg") and self.loss in ("absolute_error", "quantile"):
            raise ValueError(
                f'solver="{self.solver}" steps by the curvature of the loss, and '
                f'loss="{self.loss}" has none. Use loss="huber", or "adam" or "lbfgs".'
            )

    def _unused_options(self, validated: bool) -> dict[str, str]:
        """Return the options that can have no effect, and what makes it so."""
        solver = f'solver="{self.solver}"'
        unused = {name: solver for name, users in _USERS.items() if self.solver not in users}
        if self.solver == "adam" and self.learning_rate not in SPANNING_SCHEDULES:
            unused["learning_rate"] = solver
        if not validated:
            unused["scoring"] = "no early_stopping or X_val"
            if self.solver in BATCH_SOLVERS:
                unused["n_iter_no_change"] = f"{solver} and no early_stopping or X_val"
        return unused

    def _warn_of_unused_options(self, validated: bool, one_epoch: bool) -> None:
        cls: type = type(self)
        unused, usual = self._unused_options(validated), defaults(cls)
        if one_epoch:
            unused["n_init"] = "partial_fit"
        for name, cause in unused.items():
            value = getattr(self, name)
            if value != usual.get(name, value):
                warn(f"{name}={value!r} has no effect with {cause}.")
