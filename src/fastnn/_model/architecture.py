"""The structure of a network: everything about it except its weights."""

import operator
from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from fastnn._basics.arrays import Rows
from fastnn._basics.memory import check_fits
from fastnn._model.examples import Examples
from fastnn._model.functions import ACTIVATIONS, OUTPUTS, Loss
from fastnn._model.layout import Layout
from fastnn._model.scaling import Scaling
from fastnn._native.records import Indices, TrainingData
from fastnn._native.shape import Shape


class Architecture:
    """Layer sizes, activations, the output function, and the scaling of inputs and outputs.

    Several networks may use the same instance, so it must not be modified.
    """

    input_scaling: Scaling | None = None
    output_scaling: Scaling | None = None
    _last_shape: tuple[Loss | None, Any] = None, None

    def __init__(self, sizes: Sequence[int], activation: str | Sequence[str], output: str) -> None:
        self.layout = layout = Layout(sizes)
        n_hidden = len(layout.sizes) - 2
        names = (activation,) if isinstance(activation, str) else tuple(activation)
        for name in names:
            check_choice("activation", name, ACTIVATIONS)
        check_choice("output", output, OUTPUTS)
        if isinstance(activation, str):
            names *= n_hidden
        elif len(names) != n_hidden:
            raise ValueError(f"Got {len(names)} activations for {n_hidden} hidden layers.")
        check_fits(2 * layout.n_weights * 8, f"A network of {layout.n_weights:,} weights")
        self.activations, self.output = names, output

    def scaled(self, inputs: Scaling | None, outputs: Scaling | None = None) -> Self:
        """Return a copy with the same layers and the given scalings."""
        result = copy(self)
        result.input_scaling, result.output_scaling = inputs, outputs
        return result

    @property
    def activation(self) -> str | tuple[str, ...]:
        """The name of the activation if all hidden layers have the same, and otherwise a tuple."""
        return self.activations[0] if len(set(self.activations)) == 1 else self.activations

    def shape(self, loss: Loss = Loss()) -> Shape:  # noqa: B008  (a Loss is immutable)
        """Return the layers and a loss as the compiled loops take them."""
        last_loss, shape = self._last_shape
        if loss != last_loss:  # Building a Shape is slow compared with a step on one row.
            name, parameter, smoothing = loss
            if name is None and self.output == "sorted":
                parameter = tuple(np.linspace(0, 1, self.layout.sizes[-1] + 2)[1:-1])
            shape = Shape(self.layout, self.activations, self.output, name, parameter, smoothing)
            self._last_shape = loss, shape
        return shape

    @property
    def logit_scaling(self) -> Scaling | None:
        """The scaling of the logits that is equivalent to `output_scaling`."""
        if self.output_scaling is None or self.output not in ("exp", "gaussian"):
            return self.output_scaling
        shift, scale = self.output_scaling
        is_linear = np.arange(len(scale)) < (len(scale) // 2 if self.output == "gaussian" else 0)
        return Scaling(np.where(is_linear, shift, np.log(scale)), np.where(is_linear, scale, 1))

    def scale_inputs(self, rows: Rows) -> Rows:
        """Return a view of the rows that standardises them, if the inputs have a scaling."""
        return rows if self.input_scaling is None else self.input_scaling.transform(rows)

    def training_data(
        self, examples: Examples, alpha: float, order: Indices | None = None
    ) -> TrainingData:
        """Return examples and the L2 penalty as the compiled loops take them."""
        targets, weights = Rows(examples.targets), None
        if self.output_scaling is not None:
            targets = self.output_scaling.transform(targets)
        if examples.weights is not None:
            unit = examples.weight_unit
            weights, alpha = Rows(examples.weights / unit), float(alpha) / unit
        target_weights = None if examples.target_weights is None else Rows(examples.target_weights)
        return TrainingData(
            self.scale_inputs(examples.inputs), targets, weights, alpha, order, target_weights
        )

    def hidden_index(self, layer: int) -> int:
        """Check the index of a hidden layer, and convert a negative one as Python would."""
        count = len(self.activations)
        if not -count <= operator.index(layer) < count:
            raise ValueError(f"There is no layer {layer} among the {count} hidden layer(s).")
        return operator.index(layer) % count

    def check_differentiable(self) -> None:
        """Raise ValueError if the network has step units."""
        if self.output == "step" or "step" in self.activations:
            raise ValueError(
                "Step units cannot be trained by gradients: their derivative is zero wherever it "
                "exists, so gradient descent cannot move the weights. Use "
                "fastnn.threshold.soften to replace them with sigmoids."
            )


def check_choice(parameter: str, value: object, choices: Iterable[str]) -> None:
    """Raise ValueError unless `value` is one of the strings in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{parameter} must be one of {', '.join(choices)}; got {value!r}.")
