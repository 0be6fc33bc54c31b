"""What a regressor's residuals say about the noise of its targets (PRML 5.2)."""

from copy import deepcopy
from functools import partial
from math import inf, log, tau
from typing import Any

import numpy as np

from fastnn._basics.arrays import FLOAT64, Floats
from fastnn._estimators.data import Dataset, FitArguments
from fastnn._estimators.fitted import FinishedCall
from fastnn._estimators.prediction_error import (
    LEAST_ROWS_PER_WEIGHT,
    CrossValidation,
    ErrorEstimate,
    ErrorVariance,
    NoEstimate,
    corrected_variance,
    effective_rows,
    held_out_variance,
    resolved,
)
from fastnn._estimators.transaction import ABSENT, Attributes
from fastnn._model.network import Network, forward_pass, with_weights
from fastnn._model.zero_weights import replace_zero_weight_rows
from fastnn._train.local import Local
from fastnn._train.problem import Backend
from fastnn._train.stopping import Stop
from fastnn._train.train import CUT_SHORT

NO_NOISE: Attributes = {"noise_precision_": ABSENT, "residual_std_": ABSENT}


def after_training(
    mlp: Any, call: FinishedCall, is_unseen: bool
) -> tuple[Attributes, ErrorEstimate]:
    """Return a regressor's attributes of the noise, and the estimate of its error on new rows.

    `is_unseen` says that no earlier call has trained on the held-out rows.
    """
    if call.sets[0].call.one_epoch:
        return NO_NOISE, NoEstimate("partial_fit cannot tell new rows from those that it has seen")
    if call.result.stop is Stop.INTERRUPTED:
        return NO_NOISE, NoEstimate("its fit was interrupted")
    network, held_out = with_weights(call.network, call.result.weights), call.held_out
    attributes = NO_NOISE if network.output == "gaussian" else _noise_attributes(network, call.rows)

    if held_out is not None and is_unseen:
        variance = held_out_variance(network, call.training, held_out)
        if variance is not None:
            return attributes, variance
    n_weights = len(network.weights)
    if (n_rows := effective_rows(call.rows, LEAST_ROWS_PER_WEIGHT * n_weights)) is not None:
        if network.output == "gaussian":
            ones = np.ones(network.layer_sizes[-1] // 2)
            in_training = ErrorVariance(ones, 0 * ones)
        else:
            variances = attributes["residual_std_"] ** 2
            in_training = ErrorVariance(np.zeros_like(variances), variances)
        return attributes, corrected_variance(in_training, n_rows, n_weights)
    return attributes, _cross_validation(mlp, call)


def _cross_validation(mlp: Any, call: FinishedCall) -> ErrorEstimate:
    """Prepare to repeat a fit on parts of its rows, if that can be done."""
    if call.was_warm:
        return NoEstimate("cross-validation cannot repeat a fit that had a warm start")
    is_local = isinstance(call.rows, Local) and all(type(data) is Dataset for data in call.sets)
    if not (is_local and all(CrossValidation.can_keep(data.X) for data in call.sets)):
        return NoEstimate("its training rows were in a file, on a cluster or too large to keep")
    training, *validation = (FitArguments(data.X, data.y, data.weights) for data in call.sets)
    parameters = {name: getattr(mlp, name) for name in mlp._parameter_constraints}
    parameters |= {"verbose": False, "max_time": None, "random_state": 0}
    if callable(mlp.scoring):  # The user's code must not run at a time that they cannot foresee.
        parameters["scoring"] = None
    n_iter, n_weights = len(call.result.monitor.losses), len(call.network.weights)
    if call.result.stop in CUT_SHORT:
        parameters["max_iter"] = max(n_iter, 1)
    # The cost of an iteration, in forward passes.
    passes = {"lm": n_weights / 2, "newton-cg": 100}.get(mlp.solver, 3)
    work = passes * n_iter * call.rows.n_rows * n_weights * mlp.n_init
    refit = partial(_refit, type(mlp), parameters, deepcopy(validation))
    return CrossValidation(training, refit, work)


def _refit(
    cls: Any, parameters: dict[str, Any], validation: list[FitArguments], call: FitArguments
) -> Network:
    mlp = object.__new__(cls)  # A subclass may have a constructor of its own.
    vars(mlp).update(parameters)
    if mlp.batch_size != "auto":  # A batch that is larger than the rows would draw a warning.
        mlp.batch_size = min(mlp.batch_size, int((1 - mlp.validation_fraction) * len(call.y)) or 1)
    mlp._train_on(call._replace(validation=validation[0] if validation else None))
    return mlp.network_


def _noise_attributes(network: Network, backend: Backend) -> Attributes:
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


def predicted_log_density(network: Network, rows: Local, estimate: ErrorEstimate | None) -> float:
    """Do the same under the deviations of Gaussian outputs, as `predict` gives them."""
    outputs = _outputs(network, FLOAT64, rows)
    means, deviations = np.hsplit(outputs, 2)
    if estimate is not None:
        deviations = resolved(estimate).std(deviations)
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
    if rows.examples.target_weights is None:
        return np.array([squares, np.ones_like(squares)])
    return np.array([squares, _weighted_mean(np.ones_like(residuals), rows)])


def _outputs(network: Network, dtype: np.dtype, rows: Local) -> Floats:
    read = replace_zero_weight_rows(rows.examples.weights)
    return forward_pass(network, rows.examples.inputs, "outputs", dtype, rows.n_threads, read)


def _weighted_mean(values: Floats, rows: Local) -> Floats:
    weights = rows.examples.combined_weights()
    if weights is None:
        return values.mean(axis=0)
    total, weights = weights.mean(axis=1).sum(), weights[:, : values.shape[1]]
    return np.where(weights > 0, weights * values, 0).sum(axis=0) / total
