"""The derivatives of a network's outputs by its inputs (PRML 5.3.4)."""

from typing import TYPE_CHECKING

import numpy as np

from fastnn import _core
from fastnn._arrays import FLOAT64, Floats, check_finite
from fastnn._memory import check_fits

if TYPE_CHECKING:
    from fastnn._network import Network

_BLOCK_ROWS = 512


def input_jacobian(network: "Network", rows: _core.Rows) -> Floats:
    """Return an array of rows by outputs by inputs, in the user's units."""
    network._check_differentiable()
    n_outputs = network.layer_sizes[-1]
    check_fits(8 * rows.n_rows * n_outputs * rows.n_columns, "The Jacobian")
    check_finite(rows, "X", FLOAT64)
    inputs, first_weights = network._reading(rows), network.coefs[0].astype(FLOAT64)
    if network._inputs is not None:
        first_weights /= network._inputs.scale[:, np.newaxis]

    result = np.empty((rows.n_rows, n_outputs, rows.n_columns))
    for first in range(0, rows.n_rows, _BLOCK_ROWS):
        block = result[first : first + _BLOCK_ROWS]
        order = np.arange(first, first + len(block))
        for k in range(n_outputs):  # backpropagation ends at the first layer's sums (5.74)
            by_sums = _core.jacobian(network._shape, network.weights, inputs, order, k, True)
            block[:, k] = by_sums @ first_weights.T
        y = network._answer(rows, "outputs", FLOAT64, 1, order)[:, :, np.newaxis]
        if network.output == "softmax":
            block -= (y * block).sum(axis=1, keepdims=True)  # PRML 5.76
        if network.output != "identity":
            block *= y * (1 - y) if network.output == "logistic" else y
    if network._outputs is not None:
        result *= network._outputs.scale[:, np.newaxis]
    return result
