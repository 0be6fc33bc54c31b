"""The MLPs' parameters: their ranges, what they ask of the solvers, and which go together."""

from math import inf
from numbers import Real
from typing import Any

import numpy as np

from fastnn._basics.arrays import FLOAT32, as_numbers
from fastnn._estimators.caller import warn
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
    defaults,
)
from fastnn._model.functions import TRAITS, Loss, UpdateRule
from fastnn._train.batch import BATCH_SOLVERS
from fastnn._train.schedules import SCHEDULES, SPANNING_SCHEDULES, Schedule
from fastnn._train.stochastic import STOCHASTIC_SOLVERS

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
}


def loss(mlp: Any) -> Loss:
    """Return the error function that an MLP's parameters ask for."""
    setting = TRAITS[mlp.loss].setting
    parameter: Any = 0.0 if setting is None else getattr(mlp, setting)
    parameter = float(parameter) if isinstance(parameter, Real) else quantiles(parameter)
    return Loss(mlp.loss, parameter, getattr(mlp, "label_smoothing", 0.0))


def quantiles(levels: Any) -> tuple[float, ...]:
    """Check a sequence of quantiles."""
    values = as_numbers(levels, "quantile")
    if values.ndim != 1 or not len(values) or not (np.diff([0, *values, 1]) > 0).all():
        raise ValueError(
            f"quantile must be a number between 0 and 1, or a rising list of them, got {levels!r}."
        )
    return tuple(map(float, values))


def dtype(mlp: Any) -> np.dtype | None:
    """Return the type that the weights must have, if the parameters say."""
    if mlp.dtype is None:
        return FLOAT32 if mlp.precision and mlp.solver in STOCHASTIC_SOLVERS else None
    return np.dtype(mlp.dtype)


def rule(mlp: Any) -> UpdateRule:
    """Return a stochastic solver's update rule."""
    if mlp.solver == "adam":
        return UpdateRule("adam", mlp.beta_1, mlp.beta_2, mlp.epsilon, mlp.weight_decay)
    name = "nesterov" if mlp.nesterovs_momentum else "momentum"
    return UpdateRule(name, mlp.momentum, 0.0, 0.0, mlp.weight_decay)


def schedule(mlp: Any) -> Schedule:
    """Return its learning rate's schedule."""
    if mlp.solver == "sgd":
        return Schedule(mlp.learning_rate, mlp.learning_rate_init, mlp.power_t)
    name = mlp.learning_rate if mlp.learning_rate in SPANNING_SCHEDULES else "constant"
    return Schedule(name, mlp.learning_rate_init, 0.0)


def batch_rows(mlp: Any, n_rows: int) -> int:
    """Return the size of its batches."""
    if mlp.batch_size == "auto":
        return min(200, n_rows)
    if mlp.batch_size > n_rows:
        warn("Got `batch_size` less than 1 or larger than sample size. It is going to be clipped")
    return min(int(mlp.batch_size), n_rows)


def check_combination(mlp: Any) -> None:
    """Refuse parameters that are each valid, but make no sense together."""
    check_activations(mlp.activation)
    if mlp.dtype is not None and np.dtype(mlp.dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32, float64 or None, got {mlp.dtype}.")
    if mlp.precision and mlp.dtype is not None and dtype(mlp) != FLOAT32:
        raise ValueError('precision="bfloat16" keeps the weights in float32, so dtype must too.')
    if mlp.lazy_updates and mlp.standardize:
        raise ValueError(
            "lazy_updates cannot be combined with standardize: once its mean is taken off, a "
            "column occurs in every row. Scale X with MaxAbsScaler, which keeps its zeros."
        )
    loss(mlp)
    if mlp.solver in BATCH_SOLVERS and mlp.dropout:
        raise ValueError(
            f'solver="{mlp.solver}" cannot use dropout: a batch solver needs the same loss '
            'at every evaluation, and dropout makes it random. Use "adam" or "sgd".'
        )
    if mlp.solver in BATCH_SOLVERS and mlp.weight_decay:
        raise ValueError(
            f'solver="{mlp.solver}" cannot use weight_decay, which is part of a stochastic '
            'step and not of the loss. Use alpha, or "adam" or "sgd".'
        )
    if mlp.solver in ("lm", "newton-cg") and not TRAITS[mlp.loss].is_curved:
        raise ValueError(
            f'solver="{mlp.solver}" steps by the curvature of the loss, and '
            f'loss="{mlp.loss}" has none. Use loss="huber", or "adam" or "lbfgs".'
        )


def _unused_options(mlp: Any, validated: bool) -> dict[str, str]:
    """Return the options that can have no effect, and what makes it so."""
    solver = f'solver="{mlp.solver}"'
    unused = {name: solver for name, users in _USERS.items() if mlp.solver not in users}
    if mlp.solver == "adam" and mlp.learning_rate not in SPANNING_SCHEDULES:
        unused["learning_rate"] = solver
    if not validated:
        unused["scoring"] = "no early_stopping or X_val"
        if mlp.solver in BATCH_SOLVERS:
            unused["n_iter_no_change"] = f"{solver} and no early_stopping or X_val"
    for setting in (traits.setting for traits in TRAITS.values()):
        if setting and hasattr(mlp, setting) and setting != TRAITS[mlp.loss].setting:
            unused[setting] = f'loss="{mlp.loss}"'
    return unused


def warn_of_unused(mlp: Any, validated: bool, one_epoch: bool) -> None:
    """Warn of each option that was changed, and can have no effect."""
    cls: type = type(mlp)
    unused, usual = _unused_options(mlp, validated), defaults(cls)
    if one_epoch:
        unused["n_init"] = "partial_fit"
    for name, cause in unused.items():
        value = getattr(mlp, name)
        if np.ndim(value) or value != usual.get(name, value):
            warn(f"{name}={value!r} has no effect with {cause}.")
