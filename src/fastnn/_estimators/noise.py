"""Estimates the noise of a regressor's targets from its residuals (PRML 5.2)."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from math import inf, log, tau
from typing import Any, cast

import numpy as np

from fastnn._basics.arrays import FLOAT64, Floats
from fastnn._estimators.data import Dataset, FitArguments
from fastnn._estimators.fitted import FinishedCall
from fastnn._estimators.prediction_error import (
    MIN_ROWS_PER_WEIGHT,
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
from fastnn._train.objective import gradient_passes
from fastnn._train.problem import Backend
from fastnn._train.settings import CUT_SHORT
from fastnn._train.stopping import Stop

NO_NOISE: Attributes = {"noise_precision_": ABSENT, "residual_std_": ABSENT}


def after_training(
    call: FinishedCall, is_unseen: bool, cross_validation: Callable[[FinishedCall], ErrorEstimate]
) -> tuple[Attributes, ErrorEstimate]:
    """Return a regressor's noise attributes, and the estimate of its error on new rows.

    `is_unseen` says that no earlier call has trained on the held-out rows.
    """
    if call.split.datasets[0].call.one_epoch:
        return NO_NOISE, NoEstimate("partial_fit cannot tell whether it has already seen a row")
    if call.result.stop is Stop.INTERRUPTED:
        return NO_NOISE, NoEstimate("its fit was interrupted")
    network, held_out = (
        with_weights(call.split.subnetwork.network, call.result.weights),
        call.split.held_out,
    )
    attributes = (
        NO_NOISE
        if network.output == "gaussian"
        else _noise_attributes(network, call.split.all_rows)
    )

    if held_out is not None and is_unseen:
        variance = held_out_variance(network, call.split.training, held_out)
        if variance is not None:
            return attributes, variance
    n_weights = len(network.weights)
    if (n_rows := effective_rows(call.split.all_rows, MIN_ROWS_PER_WEIGHT * n_weights)) is not None:
        if network.output == "gaussian":
            ones = np.ones(network.layer_sizes[-1] // 2)
            in_training = ErrorVariance(ones, 0 * ones)
        else:
            variances = attributes["residual_std_"] ** 2
            in_training = ErrorVariance(np.zeros_like(variances), variances)
        return attributes, corrected_variance(in_training, n_rows, n_weights)
    return attributes, cross_validation(call)


def prepare_cross_validation(
    refit: Callable[..., Network], parameters: dict[str, Any], call: FinishedCall
) -> ErrorEstimate:
    """Return a deferred cross-validation of a fit, or the reason why there can be none."""
    if call.was_warm:
        return NoEstimate("cross-validation cannot repeat a fit that had a warm start")
    is_local = isinstance(call.split.all_rows, Local) and all(
        type(data) is Dataset for data in call.split.datasets
    )
    if not (is_local and all(CrossValidation.can_keep(data.X) for data in call.split.datasets)):
        return NoEstimate("its training rows were in a file, on a cluster or too large to keep")
    training, *validation = (
        FitArguments(data.X, data.y, data.weights) for data in call.split.datasets
    )
    if (derivatives := call.split.datasets[0].derivatives) is not None:
        weights = 1 if training.weights is None else training.weights.reshape(len(training.y), -1)
        if not np.isnan(derivatives.values[weights != derivatives.weights]).all():
            return NoEstimate("cross-validation cannot use the jacobian of missing targets")
        if not CrossValidation.can_keep(derivatives.values):
            return NoEstimate("its jacobian was too large to keep")
        training = training._replace(jacobian=derivatives.values)
    parameters = parameters | {"verbose": False, "max_time": None, "random_state": 0}
    if callable(parameters["scoring"]):  # The deferred fits must not call the user's scorer.
        parameters["scoring"] = None
    n_iter, n_weights = len(call.result.monitor.losses), len(call.split.subnetwork.network.weights)
    if call.result.stop in CUT_SHORT:
        parameters["max_iter"] = max(n_iter, 1)
    # The cost of an iteration, in forward passes.
    gradient = gradient_passes(cast(Local, call.split.training).examples)
    passes = {"lm": n_weights / 2, "newton-cg": 100}.get(parameters["solver"], gradient)
    work = passes * n_iter * call.split.all_rows.n_rows * n_weights * parameters["n_init"]
    return CrossValidation(training, partial(refit, parameters, deepcopy(validation)), work)


def _noise_attributes(network: Network, backend: Backend) -> Attributes:
    """Return the maximum likelihood precision (5.15, 5.17), and each output's deviation."""
    squares, target_weights = backend.mean(partial(_mean_squares, network, network.dtype))
    with np.errstate(all="ignore"):
        variance, deviations = float(squares.mean()), np.sqrt(squares / target_weights)
    return {"noise_precision_": 1 / variance if variance else inf, "residual_std_": deviations}


def log_density(network: Network, rows: Local, precision: float) -> float:
    """Sum the log density of the targets under noise of one precision (5.13)."""
    variance = float(_mean_squares(network, FLOAT64, rows)[0].mean())
    if precision == inf:  # The fit was exact, so the density is a delta function.
        return -inf if variance else inf
    n_values = rows.examples.total_weight() * network.layer_sizes[-1]
    return n_values * (log(precision / tau) - precision * variance) / 2


def predicted_log_density(network: Network, rows: Local, estimate: ErrorEstimate | None) -> float:
    """Sum the log density of the targets under the deviations that `predict` returns."""
    outputs = _outputs(network, FLOAT64, rows)
    means, deviations = np.hsplit(outputs, 2)
    if estimate is not None:
        deviations = resolved(estimate).std(deviations)
    with np.errstate(all="ignore"):
        scores = (np.hsplit(rows.examples.targets, 2)[0] - means) / deviations
        densities = -(scores**2 + log(tau)) / 2 - np.log(deviations)
        return float(_weighted_mean(densities, rows).sum()) * rows.examples.total_weight()


def _mean_squares(network: Network, dtype: np.dtype, rows: Local) -> Floats:
    """Average each output's weighted squared residual, and its target weight, over all rows."""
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
