"""The activations, output functions, losses and update rules, as Python needs to know them.

Their names come from the records that the kernels are compiled from.
"""

from typing import NamedTuple

from fastnn._native.records import UpdateRule as UpdateRule
from fastnn._native.shape import ACTIVATIONS as ACTIVATIONS
from fastnn._native.shape import LOSSES as LOSSES  # of each output function, its own first
from fastnn._native.shape import OUTPUTS as OUTPUTS
from fastnn._native.shape import (
    STATE_VECTORS as STATE_VECTORS,  # how many vectors each rule carries
)


class LossTraits(NamedTuple):
    """What the solvers and the estimators must know of a loss."""

    setting: str | None = None  # the estimator's parameter that becomes `Loss.parameter`
    is_curved: bool = True  # whether its second derivative can guide a step
    optimum: str = "mean"  # or "near mean", "mean and spread", "median" or "quantile"


TRAITS = {
    "squared_error": LossTraits(),
    "absolute_error": LossTraits(is_curved=False, optimum="median"),
    "huber": LossTraits("huber_delta", optimum="near mean"),
    "quantile": LossTraits("quantile", is_curved=False, optimum="quantile"),
    "gaussian": LossTraits(optimum="mean and spread"),
    "poisson": LossTraits(),
    "gamma": LossTraits(),
    "tweedie": LossTraits("tweedie_power"),
    "log_loss": LossTraits(),
}

# The output functions that commute with a change of units, and so may be standardised.
SCALABLE_OUTPUTS = ("identity", "gaussian", "sorted")


def outputs_per_target(output: str, n_outputs: int) -> int:
    """Count the outputs that describe one target: a mean and a deviation, say."""
    return {"gaussian": 2, "sorted": n_outputs}.get(output, 1)


# The solver that each update rule belongs to. Its rules can take over each other's moments.
SOLVER_OF_RULE = {"momentum": "sgd", "nesterov": "sgd", "adam": "adam"}


class Loss(NamedTuple):
    """An error function. Without a name, it is the one that matches the network's output."""

    name: str | None = None
    parameter: float | tuple[float, ...] = 0.0  # a threshold, power or quantile; or one each
    smoothing: float = 0.0  # of class labels
