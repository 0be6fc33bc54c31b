"""The MLPs' parameters: their valid values, a typed record of them, and their combinations."""

from collections.abc import Callable, Sequence
from math import inf
from numbers import Real
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator

from fastnn._basics.arrays import FLOAT32, as_numbers
from fastnn._estimators.caller import warn
from fastnn._estimators.monotonic import MONOTONIC_CST
from fastnn._estimators.parameters import (
    ACTIVATION,
    COUNT,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Interval,
    Options,
    StrOptions,
    check_activations,
)
from fastnn._model.functions import TRAITS, Loss, UpdateRule
from fastnn._train.batch import BATCH_SOLVERS
from fastnn._train.schedules import SCHEDULES, SPANNING_SCHEDULES, Schedule
from fastnn._train.stochastic import STOCHASTIC_SOLVERS

# The parameters that only some solvers use.
_SOLVERS_OF_PARAMETER = {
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
    "precision": STOCHASTIC_SOLVERS,
    "lazy_updates": STOCHASTIC_SOLVERS,
    "max_fun": tuple(BATCH_SOLVERS),
}


CONSTRAINTS: dict[str, list[Any]] = {
    "hidden_layer_sizes": ["array-like", COUNT],
    "activation": ACTIVATION,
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
    "precision": [StrOptions({"bfloat16"}), None],
    "lazy_updates": ["boolean"],
    "missing_targets": [StrOptions({"raise", "ignore"})],
    "monotonic_cst": MONOTONIC_CST,
}


class MLPParameters(NamedTuple):
    """An MLP's validated parameters, under the names that its constructor gives them."""

    hidden_layer_sizes: ArrayLike
    activation: str | Sequence[str]
    solver: str
    alpha: float
    batch_size: int | Literal["auto"]
    learning_rate: str
    learning_rate_init: float
    power_t: float
    max_iter: int
    shuffle: bool
    tol: float
    momentum: float
    nesterovs_momentum: bool
    early_stopping: bool
    validation_fraction: float
    beta_1: float
    beta_2: float
    epsilon: float
    n_iter_no_change: float
    max_fun: int
    dtype: DTypeLike | None
    n_init: int
    standardize: bool
    dropout: float
    weight_decay: float
    scoring: str | Callable[..., float] | None
    precision: str | None
    lazy_updates: bool
    missing_targets: str
    monotonic_cst: ArrayLike | dict[str, int] | None
    loss: str
    # Each of the rest is None for the estimator that lacks it.
    label_smoothing: float | None
    quantile: float | Sequence[float] | None
    huber_delta: float | None
    tweedie_power: float | None

    @classmethod
    def of(cls, mlp: BaseEstimator) -> Self:
        """Read the parameters of an MLP."""
        return cls._make([getattr(mlp, name, None) for name in cls._fields])

    def update_rule(self) -> UpdateRule:
        """Return the update rule of a stochastic solver."""
        if self.solver == "adam":
            return UpdateRule("adam", self.beta_1, self.beta_2, self.epsilon, self.weight_decay)
        name = "nesterov" if self.nesterovs_momentum else "momentum"
        return UpdateRule(name, self.momentum, 0.0, 0.0, self.weight_decay)

    def schedule(self) -> Schedule:
        """Return the learning rate schedule of a stochastic solver."""
        if self.solver == "sgd":
            return Schedule(self.learning_rate, self.learning_rate_init, self.power_t)
        name = self.learning_rate if self.learning_rate in SPANNING_SCHEDULES else "constant"
        return Schedule(name, self.learning_rate_init, 0.0)

    def rows_per_batch(self, n_rows: int) -> int:
        """Return the number of rows in a batch, which is all of them for a batch solver."""
        if self.solver in BATCH_SOLVERS:
            return n_rows
        return min(200 if self.batch_size == "auto" else int(self.batch_size), n_rows)

    def check_combination(self) -> None:
        """Raise ValueError for parameters that are each valid, but are incompatible."""
        check_activations(self.activation)
        if self.dtype is not None and np.dtype(self.dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32, float64 or None, got {self.dtype}.")
        if self.precision and self.dtype is not None and np.dtype(self.dtype) != FLOAT32:
            raise ValueError(
                'precision="bfloat16" keeps the weights in float32, so dtype must be float32 or '
                "None."
            )
        if self.lazy_updates and self.standardize:
            raise ValueError(
                "lazy_updates cannot be combined with standardize: once it is centred, a "
                "column is nonzero in every row. Scale X with MaxAbsScaler, which keeps its zeros."
            )
        loss(self)  # This checks a list of quantiles.
        if self.solver in BATCH_SOLVERS and self.dropout:
            raise ValueError(
                f'solver="{self.solver}" cannot use dropout: a batch solver needs the same loss '
                'at every evaluation, and dropout makes it random. Use "adam" or "sgd".'
            )
        if self.solver in BATCH_SOLVERS and self.weight_decay:
            raise ValueError(
                f'solver="{self.solver}" cannot use weight_decay, which is part of a stochastic '
                'step and not of the loss. Use alpha instead, or the solver "adam" or "sgd".'
            )
        if self.solver in ("lm", "newton-cg") and not TRAITS[self.loss].has_curvature:
            raise ValueError(
                f'solver="{self.solver}" needs the curvature (second derivative) of the loss, and '
                f'loss="{self.loss}" has none. Use loss="huber", or the solver "adam" or "lbfgs".'
            )

    def warn_of_unused(self, defaults: dict[str, Any], validated: bool, one_epoch: bool) -> None:
        """Warn of each parameter that differs from its default, but can have no effect."""
        unused = self._unused(validated)
        if one_epoch:
            unused["n_init"] = "partial_fit"
        for name, cause in unused.items():
            default = defaults.get(name, value := getattr(self, name))
            if value is not default and (np.ndim(value) or value != default):
                warn(f"{name}={value!r} has no effect with {cause}.")

    def _unused(self, validated: bool) -> dict[str, str]:
        """Map each parameter that can have no effect to the setting that is the reason."""
        solver = f'solver="{self.solver}"'
        unused = {
            name: solver
            for name, solvers in _SOLVERS_OF_PARAMETER.items()
            if self.solver not in solvers
        }
        if self.solver == "adam" and self.learning_rate not in SPANNING_SCHEDULES:
            unused["learning_rate"] = solver
        if not validated:
            unused["scoring"] = "no early_stopping or X_val"
            if self.solver in BATCH_SOLVERS:
                unused["n_iter_no_change"] = f"{solver} and no early_stopping or X_val"
        for setting in (traits.setting for traits in TRAITS.values()):
            if setting and setting != TRAITS[self.loss].setting:
                unused[setting] = f'loss="{self.loss}"'
        return unused


def loss(parameters: MLPParameters | BaseEstimator) -> Loss:
    """Return the loss function that `loss` and its own parameter, such as `quantile`, describe."""
    value: Any = 0.0
    if (setting := TRAITS[parameters.loss].setting) is not None:
        value = getattr(parameters, setting)
        value = float(value) if isinstance(value, Real) else quantiles(value)
    return Loss(parameters.loss, value, getattr(parameters, "label_smoothing", None) or 0.0)


def quantiles(levels: Any) -> tuple[float, ...]:
    """Validate a sequence of quantiles, and return it as a tuple."""
    values = as_numbers(levels, "quantile")
    if values.ndim != 1 or not len(values) or not (np.diff([0, *values, 1]) > 0).all():
        raise ValueError(
            f"quantile must be a number between 0 and 1, or an increasing list, got {levels!r}."
        )
    return tuple(map(float, values))
