"""The activations, output functions, losses and update rules, as seen from Python.

Their names come from the records that the kernels are compiled from.
"""

from typing import NamedTuple

from fastnn._native.records import UpdateRule as UpdateRule
from fastnn._native.shape import ACTIVATIONS as ACTIVATIONS
from fastnn._native.shape import LOSSES as LOSSES  # by output function, the default first
from fastnn._native.shape import OUTPUTS as OUTPUTS
from fastnn._native.shape import STATE_VECTORS as STATE_VECTORS  # their number, by update rule


class LossTraits(NamedTuple):
    """The properties of a loss that the solvers and the estimators depend on."""

    setting: str | None = None  # the estimator's parameter that becomes `Loss.parameter`
    has_curvature: bool = True  # whether second-order solvers can use its second derivative
    # This statistic of the targets minimises the loss: "mean", "near mean", "mean and spread",
    # "median" or "quantile".
    optimum: str = "mean"


TRAITS = {
    "squared_error": LossTraits(),
    "absolute_error": LossTraits(has_curvature=False, optimum="median"),
    "huber": LossTraits("huber_delta", optimum="near mean"),
    "quantile": LossTraits("quantile", has_curvature=False, optimum="quantile"),
    "gaussian": LossTraits(optimum="mean and spread"),
    "poisson": LossTraits(),
    "gamma": LossTraits(),
    "tweedie": LossTraits("tweedie_power"),
    "log_loss": LossTraits(),
}

# These output functions commute with a change of units, so their targets may be standardised.
SCALABLE_OUTPUTS = ("identity", "gaussian", "sorted")


def outputs_per_target(output: str, n_outputs: int) -> int:
    """Count the outputs that describe one target, such as a mean and a standard deviation."""
    return {"gaussian": 2, "sorted": n_outputs}.get(output, 1)


# Update rules of the same solver have compatible state, so a warm start may switch between them.
SOLVER_OF_RULE = {"momentum": "sgd", "nesterov": "sgd", "adam": "adam"}


class Loss(NamedTuple):
    """A loss function. If `name` is None, it is the default of the network's output function."""

    name: str | None = None
    parameter: float | tuple[float, ...] = 0.0  # Huber's delta, Tweedie's power, or quantiles
    smoothing: float = 0.0  # label smoothing
