"""The derivatives of a network's outputs, by its inputs (PRML 5.3.4) and by its weights."""

from collections.abc import Iterator

import numpy as np

from fastnn import _core, _curvature
from fastnn._basics.arrays import FLOAT64, Floats, Indices, Rows, check_finite, not_finite
from fastnn._basics.memory import check_fits
from fastnn._basics.threads import thread_count
from fastnn._model.architecture import Architecture
from fastnn._native.records import TrainingData
from fastnn._native.shape import Shape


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
            kind = "logits" if output == "sorted" else "outputs"
            values = _core.Predictor(shape, weights).predict(inputs, FLOAT64, kind, 1, order)
            if values is None:
                raise not_finite("X", FLOAT64)
            _pass_through(output, values[:, :, np.newaxis], block)
    if architecture.outputs is not None:
        result *= architecture.outputs.scale[:, np.newaxis]
    return result


def _pass_through(output: str, y: Floats, slopes: Floats) -> None:
    """Turn the slopes of the logits into those of the outputs y. Sorting takes the logits."""
    if output == "sorted":
        slopes[:] = np.take_along_axis(slopes, y.argsort(axis=1, kind="stable"), axis=1)
    elif output == "gaussian":
        slopes[:, y.shape[1] // 2 :] *= y[:, y.shape[1] // 2 :]
    else:
        if output == "softmax":
            slopes -= (y * slopes).sum(axis=1, keepdims=True)  # PRML 5.76
        slopes *= y * (1 - y) if output == "logistic" else y


def weighted_gradient(
    architecture: Architecture, weights: Floats, rows: Rows, by_logits: Floats
) -> Floats:
    """Backpropagate a gradient by each row's logits, and sum over the rows."""
    architecture.check_differentiable()
    dtype, expected = weights.dtype, (rows.n_rows, architecture.layout.sizes[-1])
    if by_logits.shape != expected:
        raise ValueError(f"logit_gradient has shape {by_logits.shape}, but the logits {expected}.")
    if (scaling := architecture.logits) is not None:
        by_logits = by_logits * scaling.scale
    errors = check_finite(Rows(by_logits), "logit_gradient", dtype)
    data = TrainingData(
        architecture.reading(check_finite(rows, "X", dtype)), errors, None, 0.0, None
    )
    shape = Shape(architecture.layout, architecture.activations, "identity", "_given_errors")
    mean, n_threads = np.empty_like(weights), thread_count(None, 3 * rows.n_rows * len(weights))
    with _core.Differentiator(shape, dtype, data, n_threads) as differentiator:
        differentiator.evaluate(weights, mean)
    return mean * rows.n_rows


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
