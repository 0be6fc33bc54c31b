"""The derivatives of a network's outputs, by its inputs (PRML 5.3.4) and by its weights."""

from collections.abc import Iterator

import numpy as np

from fastnn import _core, _curvature
from fastnn._basics.arrays import FLOAT64, Floats, Indices, Rows, check_finite, not_finite
from fastnn._basics.memory import check_fits
from fastnn._model.architecture import Architecture


def input_jacobian(architecture: Architecture, weights: Floats, rows: Rows) -> Floats:
    """Return an array of rows by outputs by inputs, in the user's units."""
    architecture.check_differentiable()
    shape, output = architecture.shape(), architecture.output
    check_fits(8 * rows.n_rows * shape.n_outputs * rows.n_columns, "The Jacobian")
    inputs = architecture.reading(check_finite(rows, "X", FLOAT64))
    first_weights = architecture.layout.coefs(weights)[0].astype(FLOAT64)
    if architecture.inputs is not None:
        first_weights /= architecture.inputs.scale[:, np.newaxis]

    result = np.empty((rows.n_rows, shape.n_outputs, rows.n_columns))
    for order in _blocks(rows, 512):
        block = result[order[0] : order[-1] + 1]
        for k in range(shape.n_outputs):  # backpropagation ends at the first layer's sums (5.74)
            by_sums = _curvature.jacobian(shape, weights, inputs, order, k, True)
            block[:, k] = by_sums @ first_weights.T
        if output != "identity":
            outputs = _core.Predictor(shape, weights).answer(inputs, FLOAT64, "outputs", 1, order)
            if outputs is None:
                raise not_finite("X", FLOAT64)
            y = outputs[:, :, np.newaxis]
            if output == "softmax":
                block -= (y * block).sum(axis=1, keepdims=True)  # PRML 5.76
            block *= y * (1 - y) if output == "logistic" else y
    if architecture.outputs is not None:
        result *= architecture.outputs.scale[:, np.newaxis]
    return result


def weight_jacobians(
    architecture: Architecture, weights: Floats, rows: Rows
) -> Iterator[tuple[Indices, int, Floats]]:
    """Yield some rows' numbers, an output's, and the slopes of its logit by the weights."""
    shape, inputs = architecture.shape(), architecture.reading(rows)
    for order in _blocks(rows, 256):
        for k in range(shape.n_outputs):
            yield order, k, _curvature.jacobian(shape, weights, inputs, order, k)


def _blocks(rows: Rows, size: int) -> Iterator[Indices]:
    for first in range(0, rows.n_rows, size):
        yield np.arange(first, min(first + size, rows.n_rows))
