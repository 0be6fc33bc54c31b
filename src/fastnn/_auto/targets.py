"""How y becomes the networks' targets, and how their outputs become predictions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import kl_div

from fastnn._basics.arrays import Floats
from fastnn._model.functions import Loss

_MAX_EXPONENT = 300.0


class TargetScaling(NamedTuple):
    """The scaling of a regressor's targets. A constant target has a scale of zero."""

    shift: Floats
    scale: Floats
    is_signed: Any  # whether the target was ever negative; if not, predictions are clipped at zero
    # If this is set, the networks learn (asinh(scaled target) - sinh[0]) / sinh[1].
    sinh: Floats | None = None

    def undo(self, outputs: Floats) -> Floats:
        """Convert scaled predictions to the units of y."""
        return np.maximum(outputs * self.scale + self.shift, np.where(self.is_signed, -np.inf, 0))

    def zero(self) -> Floats:
        """Return what a target of zero is scaled to."""
        with np.errstate(all="ignore"):
            return -self.shift / self.scale


def predictions_from(logits: Floats, output: str, y_scaling: TargetScaling | None) -> Floats:
    """Return what an ensemble averages: a classifier's logits, or a regressor's scaled targets."""
    if output == "exp":
        return np.exp(logits)
    outputs = np.sort(logits) if output == "sorted" else logits
    if y_scaling is None or y_scaling.sinh is None:
        return outputs
    mean, deviation = y_scaling.sinh
    return np.sinh((mean + deviation * outputs).clip(-_MAX_EXPONENT, _MAX_EXPONENT))


class TargetSpec(NamedTuple):
    """The output layer for some y, and the functions that prepare y for it."""

    output: str
    n_outputs: int
    encode: Callable[[Any], NDArray[Any]]  # from y to class numbers, labels or scaled values
    # from the networks' targets to the columns that categories are encoded by
    for_target_encoding: Callable[[Any], Floats]
    loss: Loss = Loss()
    y_scaling: Any = None
    classes: NDArray[Any] | None = None
    class_weights: Floats | None = None
    validation_loss: Loss = Loss("squared_error")  # what networks are compared by

    def for_networks(self, encoded: NDArray[Any]) -> NDArray[Any]:
        """Return the networks' targets, which differ from the encoded ones only under asinh."""
        if self.y_scaling is None or self.y_scaling.sinh is None:
            return encoded
        return (np.arcsinh(encoded) - self.y_scaling.sinh[0]) / self.y_scaling.sinh[1]

    def errors(self, encoded: NDArray[Any], outputs: Floats) -> Floats:
        """Return each row's error, for the outputs of one network or of a stack of them.

        A classifier's is the Brier score, which a few confident mistakes cannot dominate.
        """
        y, (name, parameter, _) = self.for_networks(encoded), self.validation_loss
        if self.output == "softmax":
            y = (y[:, np.newaxis] == np.arange(self.n_outputs)).astype(outputs.dtype)
        with np.errstate(all="ignore"):  # An overflow only rules that network out.
            if name == "squared_error":
                return np.einsum("...k,...k", residuals := y - outputs, residuals)
            if name == "quantile":
                return np.sum((y - outputs) * (np.array(parameter) - (y < outputs)), axis=-1)
            power = {"poisson": 1, "gamma": 2}.get(str(name), parameter)
            return _half_deviances(y, outputs.astype(float), power).sum(axis=-1)

    def loss_weights(self, encoded: NDArray[Any], weights: Floats | None) -> Floats | None:
        """Return the weights of the rows in the loss."""
        if self.class_weights is None:
            return weights
        return self.class_weights[encoded] * (1 if weights is None else weights)


def _half_deviances(y: Floats, means: Floats, power: Any) -> Floats:
    """Return half the Tweedie deviance of each mean. scikit-learn gives only their average."""
    if power == 1:
        return kl_div(y, means)
    if power == 2:
        return y / means - np.log(y / means) - 1
    p, q = 1 - power, 2 - power
    return y**q / (p * q) - y * means**p / p + means**q / q
