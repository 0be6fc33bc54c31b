"""The constant prediction with the lowest loss. Training starts from it, and must do better."""

import numpy as np
from scipy.special import logit

from fastnn._basics.arrays import Floats, Rows
from fastnn._model.functions import SCALABLE_OUTPUTS, TRAITS
from fastnn._model.network import Network, architecture_of, with_scaling
from fastnn._model.zero_weights import weighted_mean
from fastnn._train.local import Local
from fastnn._train.problem import Problem

# This stands for the logarithm of zero. Its exponential does not yet underflow.
_LEAST_LOGIT = -690.0


def best_constant_loss(problem: Problem, rows: Local) -> float:
    """Return the loss of the best constant prediction."""
    logits = np.nan_to_num(best_constant_logits(problem, rows), neginf=_LEAST_LOGIT)
    constant = Network.from_weights(
        [np.zeros((1, len(logits)))], [logits], (), problem.network.output
    )
    constant = with_scaling(constant, None, architecture_of(problem.network).output_scaling)
    zeros = np.broadcast_to(0.0, (rows.examples.n_rows(), 1))
    no_inputs = rows.examples._replace(X=zeros, inputs=Rows(zeros))
    objective = rows._replace(examples=no_inputs).objective(problem._replace(network=constant))
    return objective.value(constant.weights)


def best_constant_logits(problem: Problem, rows: Local) -> Floats:
    """Return the logits of the best constant prediction. For Huber's loss they are approximate.

    A logit is not finite if its targets have no weight, or if it is the logarithm of zero.
    """
    (network, loss, *_), n_outputs = problem, problem.network.layer_sizes[-1]
    targets, weights = rows.examples.targets, rows.examples.combined_weights()
    optimum = TRAITS[str(loss.name)].optimum
    with np.errstate(all="ignore"):
        if network.output == "softmax":
            totals = np.bincount(targets, None if weights is None else weights[:, 0], n_outputs)
            best: Floats = totals / totals.sum()
        elif optimum in ("median", "quantile"):
            levels = np.full(n_outputs, 0.5 if optimum == "median" else loss.parameter)
            best = _quantiles(targets, weights, levels)
        else:
            best = weighted_mean(targets, weights)

        if network.output == "gaussian":
            deviations = np.sqrt(weighted_mean((targets - best) ** 2, weights))
            best[n_outputs // 2 :] = np.log(deviations[n_outputs // 2 :])
        if network.output not in SCALABLE_OUTPUTS:
            best += loss.smoothing * (1 / (n_outputs if network.output == "softmax" else 2) - best)
            is_probability = network.output == "logistic"
            best = logit(np.clip(best, 1e-15, 1 - 1e-15)) if is_probability else np.log(best)
        scaling = architecture_of(network).logit_scaling
        return best if scaling is None else (best - scaling.shift) / scaling.scale


def _quantiles(targets: Floats, weights: Floats | None, levels: Floats) -> Floats:
    """Return one weighted quantile of each column, or NaN for a column that has no weight."""
    weights = np.broadcast_to(1.0 if weights is None else weights, targets.shape)
    quantiles = np.full(len(levels), np.nan)
    for k in np.flatnonzero(weights.any(axis=0)):
        order = targets[:, k].argsort()
        totals = weights[order, k].cumsum()
        quantiles[k] = targets[order[totals.searchsorted(levels[k] * totals[-1])], k]
    return quantiles
