"""How y becomes what the networks learn, and how their outputs become predictions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnn._basics.arrays import Floats
from fastnn._model.functions import Loss

_MOST_EXPONENT = 300.0


class Units(NamedTuple):
    """How a regressor's scaled predictions become its targets. A constant has a scale of zero."""

    shift: Floats
    scale: Floats
    is_signed: Any  # or else the target was never below zero, and no prediction will be
    # If there is one, the networks learn (asinh(scaled target) - sinh[0]) / sinh[1].
    sinh: Floats | None = None

    def undo(self, outputs: Floats) -> Floats:
        """Return the targets."""
        return np.maximum(outputs * self.scale + self.shift, np.where(self.is_signed, -np.inf, 0))

    def zero(self) -> Floats:
        """Return what a target of zero is scaled to."""
        with np.errstate(all="ignore"):
            return -self.shift / self.scale


def predictions_from(logits: Floats, output: str, units: Units | None) -> Floats:
    """Return what an ensemble averages: a classifier's logits, or a regressor's scaled targets."""
    if output == "exp":
        return np.exp(logits)
    outputs = np.sort(logits) if output == "sorted" else logits
    if units is None or units.sinh is None:
        return outputs
    return np.sinh((units.sinh[0] + units.sinh[1] * outputs).clip(-_MOST_EXPONENT, _MOST_EXPONENT))


class Targets(NamedTuple):
    """The output layer for some y, and the functions that prepare y for it."""

    output: str
    n_outputs: int
    encode: Callable[[Any], NDArray[Any]]  # from y to class numbers, labels or scaled values
    for_target_encoding: Callable[[Any], Floats]  # from what the networks learn
    loss: Loss = Loss()
    units: Any = None
    classes: NDArray[Any] | None = None
    class_weights: Floats | None = None

    def for_networks(self, encoded: NDArray[Any]) -> NDArray[Any]:
        """Return what the networks learn."""
        if self.units is None or self.units.sinh is None:
            return encoded
        return (np.arcsinh(encoded) - self.units.sinh[0]) / self.units.sinh[1]

    def loss_weights(self, encoded: NDArray[Any], weights: Floats | None) -> Floats | None:
        """Return the weights of the rows in the loss."""
        if self.class_weights is None:
            return weights
        return self.class_weights[encoded] * (1 if weights is None else weights)
