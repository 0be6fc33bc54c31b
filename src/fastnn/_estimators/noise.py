"""What a regressor's residuals say about the noise of its targets (PRML 5.2)."""

from functools import partial
from math import inf, log, tau

import numpy as np

from fastnn._basics.arrays import FLOAT64, Floats
from fastnn._estimators.adoption import ABSENT, Attributes
from fastnn._model.network import Network, answer
from fastnn._model.weightless import with_stand_ins
from fastnn._train.local import Local
from fastnn._train.problem import Backend

NO_NOISE = {"noise_precision_": ABSENT, "residual_std_": ABSENT}


def noise_attributes(network: Network, backend: Backend) -> Attributes:
    """Return the likeliest precision of all outputs (5.15, 5.17), and the deviation of each."""
    squares, shares = backend.mean(partial(_mean_squares, network, network.dtype))
    with np.errstate(all="ignore"):
        variance, deviations = float(squares.mean()), np.sqrt(squares / shares)
    return {"noise_precision_": 1 / variance if variance else inf, "residual_std_": deviations}


def log_density(network: Network, rows: Local, precision: float) -> float:
    """Sum the log density of the targets under noise of one precision (5.13)."""
    variance = float(_mean_squares(network, FLOAT64, rows)[0].mean())
    if precision == inf:  # the fit was exact, so the density is a spike
        return -inf if variance else inf
    n_values = rows.examples.total_weight() * network.layer_sizes[-1]
    return n_values * (log(precision / tau) - precision * variance) / 2


def predicted_log_density(network: Network, rows: Local) -> float:
    """Do the same under the deviations that Gaussian outputs give."""
    outputs = _outputs(network, FLOAT64, rows)
    means, deviations = np.hsplit(outputs, 2)
    with np.errstate(all="ignore"):
        scores = (np.hsplit(rows.examples.targets, 2)[0] - means) / deviations
        densities = -(scores**2 + log(tau)) / 2 - np.log(deviations)
        return float(_weighted_mean(densities, rows).sum()) * rows.examples.total_weight()


def _mean_squares(network: Network, dtype: np.dtype, rows: Local) -> Floats:
    """Average each output's squared residual, and its share, over all rows, held out or not."""
    residuals = _outputs(network, dtype, rows)
    with np.errstate(all="ignore"):
        residuals -= rows.examples.targets
        squares = _weighted_mean(np.square(residuals, dtype=FLOAT64), rows)
    if rows.examples.shares is None:
        return np.array([squares, np.ones_like(squares)])
    return np.array([squares, _weighted_mean(np.ones_like(residuals), rows)])


def _outputs(network: Network, dtype: np.dtype, rows: Local) -> Floats:
    read = with_stand_ins(rows.examples.weights)
    return answer(network, rows.examples.inputs, "outputs", dtype, rows.n_threads, read)


def _weighted_mean(values: Floats, rows: Local) -> Floats:
    weights = rows.examples.target_weights()
    if weights is None:
        return values.mean(axis=0)
    total, weights = weights.mean(axis=1).sum(), weights[:, : values.shape[1]]
    return np.where(weights > 0, weights * values, 0).sum(axis=0) / total
