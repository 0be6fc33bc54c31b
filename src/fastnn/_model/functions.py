"""The activations, output functions, losses and update rules, as Python needs to know them.

Their names come from the records that the kernels are compiled from.
"""

from typing import NamedTuple

from fastnn._native.records import UpdateRule as UpdateRule
from fastnn._native.shape import ACTIVATIONS as ACTIVATIONS
from fastnn._native.shape import LOSSES as LOSSES  # of each output function, its own first
from fastnn._native.shape import MOMENTS as MOMENTS  # how many vectors each rule carries
from fastnn._native.shape import OUTPUTS as OUTPUTS


class LossTraits(NamedTuple):
    """What the solvers and the estimators must know of a loss."""

    setting: str | None = None  # the estimator's parameter that becomes `Loss.parameter`
    is_curved: bool = True  # whether its second derivative can guide a step
    optimum: str = "mean"  # of the targets: "mean", "near mean", "median" or "quantile"


TRAITS = {
    "squared_error": LossTraits(),
    "absolute_error": LossTraits(is_curved=False, optimum="median"),
    "huber": LossTraits("huber_delta", optimum="near mean"),
    "quantile": LossTraits("quantile", is_curved=False, optimum="quantile"),
    "poisson": LossTraits(),
    "log_loss": LossTraits(),
}

# The solver that each update rule belongs to. Its rules can take over each other's moments.
SOLVER_OF_RULE = {"momentum": "sgd", "nesterov": "sgd", "adam": "adam"}


class Loss(NamedTuple):
    """An error function. Without a name, it is the one that matches the network's output."""

    name: str | None = None
    parameter: float = 0.0  # Huber's threshold, or the quantile
    smoothing: float = 0.0  # of class labels
