"""The derivatives of a network's outputs, by its inputs (PRML 5.3.4) and by its weights."""

from collections.abc import Iterator

import numpy as np

from fastnn import _core, _curvature
from fastnn._basics.arrays import FLOAT64, Floats, Indices, Rows, check_finite, not_finite_error
from fastnn._basics.memory import check_fits
from fastnn._basics.threads import thread_count
from fastnn._model.architecture import Architecture
from fastnn._native.records import TrainingData
from fastnn._native.shape import Shape


def input_jacobian(architecture: Architecture, weights: Floats, rows: Rows) -> Floats:
    """Return the Jacobian in the user's units, with shape (n_rows, n_outputs, n_inputs)."""
    architecture.check_differentiable()
    shape, output = architecture.shape(), architecture.output
    check_fits(8 * rows.n_rows * shape.n_outputs * rows.n_columns, "The Jacobian")
    inputs = architecture.scale_inputs(check_finite(rows, "X", FLOAT64))
    first_weights = architecture.layout.coefs(weights)[0].astype(FLOAT64)
    if architecture.input_scaling is not None:
        first_weights /= architecture.input_scaling.scale[:, np.newaxis]

    result = np.empty((rows.n_rows, shape.n_outputs, rows.n_columns))
    for order in _blocks(rows, 512):
        block = result[order[0] : order[-1] + 1]
        for k in range(shape.n_outputs):
            # Backpropagation ends at the first layer's pre-activations (PRML 5.74).
            errors = _curvature.jacobian(shape, weights, inputs, order, k, True)
            block[:, k] = errors @ first_weights.T
        if output != "identity":
            kind = "logits" if output == "sorted" else "outputs"
            values = _core.Predictor(shape, weights).predict(inputs, FLOAT64, kind, 1, order)
            if values is None:
                raise not_finite_error("X", FLOAT64)
            _chain_output_function(output, values[:, :, np.newaxis], block)
    if architecture.output_scaling is not None:
        result *= architecture.output_scaling.scale[:, np.newaxis]
    return result


def _chain_output_function(output: str, y: Floats, jacobian: Floats) -> None:
    """Turn the Jacobian of the logits into that of the outputs `y`, in place.

    For the "sorted" output function, `y` must be the logits instead.
    """
    if output == "sorted":
        jacobian[:] = np.take_along_axis(jacobian, y.argsort(axis=1, kind="stable"), axis=1)
    elif output == "gaussian":
        jacobian[:, y.shape[1] // 2 :] *= y[:, y.shape[1] // 2 :]
    else:
        if output == "softmax":
            jacobian -= (y * jacobian).sum(axis=1, keepdims=True)  # PRML 5.76
        jacobian *= y * (1 - y) if output == "logistic" else y


def backpropagate(
    architecture: Architecture, weights: Floats, rows: Rows, logit_gradient: Floats
) -> Floats:
    """Backpropagate the gradient with respect to each row's logits, and sum over the rows."""
    architecture.check_differentiable()
    dtype, expected = weights.dtype, (rows.n_rows, architecture.layout.sizes[-1])
    if logit_gradient.shape != expected:
        raise ValueError(f"logit_gradient must have shape {expected}, got {logit_gradient.shape}.")
    if (scaling := architecture.logit_scaling) is not None:
        logit_gradient = logit_gradient * scaling.scale
    errors = check_finite(Rows(logit_gradient), "logit_gradient", dtype)
    data = TrainingData(
        architecture.scale_inputs(check_finite(rows, "X", dtype)), errors, None, 0.0, None
    )
    shape = Shape(architecture.layout, architecture.activations, "identity", "_given_errors")
    mean, n_threads = np.empty_like(weights), thread_count(None, 3 * rows.n_rows * len(weights))
    with _core.Differentiator(shape, dtype, data, n_threads) as differentiator:
        differentiator.evaluate(weights, mean)
    return mean * rows.n_rows


def weight_jacobians(
    architecture: Architecture, weights: Floats, rows: Rows
) -> Iterator[tuple[Indices, int, Floats]]:
    """Yield row indices, an output k, and the Jacobian of logit k with respect to the weights."""
    shape, inputs = architecture.shape(), architecture.scale_inputs(rows)
    for order in _blocks(rows, 256):
        for k in range(shape.n_outputs):
            yield order, k, _curvature.jacobian(shape, weights, inputs, order, k)


def _blocks(rows: Rows, size: int) -> Iterator[Indices]:
    for first in range(0, rows.n_rows, size):
        yield np.arange(first, min(first + size, rows.n_rows))
