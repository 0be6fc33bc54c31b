"""Constraints and checks that several estimators' parameters have in common."""

import inspect
from functools import cache
from numbers import Integral, Real
from operator import length_hint
from typing import Any

import numpy as np

from fastnn._estimators.sklearn_private import Hidden
from fastnn._estimators.sklearn_private import Interval as Interval
from fastnn._estimators.sklearn_private import Options as Options
from fastnn._estimators.sklearn_private import StrOptions as StrOptions
from fastnn._model.architecture import check_choice
from fastnn._model.functions import ACTIVATIONS
from fastnn._model.layout import check_depth

COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
FRACTION = Interval(Real, 0, 1, closed="left")

# An MLP can be built from step units, but errors do not suggest them: they cannot be trained.
_TRAINABLE = tuple(name for name in ACTIVATIONS if name != "step")
ACTIVATION = [StrOptions(set(_TRAINABLE)), Hidden(StrOptions({"step"})), "array-like"]


@cache
def defaults(cls: Any) -> dict[str, Any]:
    """Return the default of each of a class's parameters."""
    parameters = inspect.signature(cls).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def hidden_sizes(hidden_layer_sizes: Any) -> list[int]:
    """Validate one layer size or a sequence of them, and return a list."""
    check_depth(length_hint(hidden_layer_sizes))
    try:
        sizes = list(hidden_layer_sizes)
    except TypeError:
        sizes = [hidden_layer_sizes]
    for size in sizes:
        if not isinstance(size, (int, np.integer)) or size < 1:
            raise ValueError(f"hidden_layer_sizes must be > 0 and must be integers, got {sizes}.")
    return list(map(int, sizes))


def check_activations(activation: Any) -> None:
    """Check the names in a sequence of activations, which `ACTIVATION` does not do."""
    for name in () if isinstance(activation, str) else activation:
        if not (isinstance(name, str) and name == "step"):
            check_choice("activation", name, _TRAINABLE)
