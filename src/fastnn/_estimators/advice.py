"""Telling the user when a fit has gone wrong, and what to try."""

import numpy as np
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning

from fastnn import _core
from fastnn._arrays import FLOAT64, Floats, MatrixLike
from fastnn._estimators.caller import warn
from fastnn._network import Network
from fastnn._objective import Objective
from fastnn._problem import Problem
from fastnn._solvers.stochastic import STOCHASTIC_SOLVERS
from fastnn._solvers.stopping import Monitor, Stop

_AGAINST_DIVERGENCE = "Scale the data (standardize=True), or lower learning_rate_init."
_SAMPLE_ROWS = 256


def divergence_error(monitor: Monitor) -> ValueError:
    """Make the error for a run that diverged and left nothing to keep."""
    return ValueError(
        "Solver produced non-finite parameter weights. The input data may contain large values "
        f"and need to be preprocessed. Training diverged in iteration {len(monitor.losses)}. "
        f"{_AGAINST_DIVERGENCE}"
    )


def warn_unless_converged(solver: str, stop: Stop, monitor: Monitor) -> None:
    """Warn if a run was cut short by anything but the user's wish."""
    n_iter = len(monitor.losses)
    if stop is Stop.DIVERGED:
        _warn(
            f"Training diverged in iteration {n_iter}, so the best weights before that were "
            f"kept. {_AGAINST_DIVERGENCE}"
        )
    elif stop is Stop.MAX_ITER and solver in STOCHASTIC_SOLVERS:
        _warn(
            f"Stochastic Optimizer: Maximum iterations ({n_iter}) reached and the optimization "
            "hasn't converged yet."
        )
    elif stop in (Stop.MAX_ITER, Stop.MAX_FUN, Stop.FAILED):
        reason = monitor.complaint or f"it reached {stop.value}"
        _warn(
            f"{solver} failed to converge after {n_iter} iteration(s): {reason}. Scaling the "
            "data (standardize=True) may help."
        )


def warn_if_no_better_than_constant(
    problem: Problem, X: MatrixLike, last_loss: float, stop: Stop
) -> None:
    """Warn if the trained network has learnt nothing about targets that vary."""
    targets = problem.examples.targets
    if (targets == targets[0]).all():
        return
    unpenalised = problem._replace(alpha=0.0, rows=None)
    hurdle = 0.999 * _loss_of_best_constant(unpenalised)
    # The run's own figure usually settles it, and saves a pass over the data.
    if last_loss < 0.9 * hurdle:
        return
    network = problem.network
    if Objective(unpenalised, network.dtype).value(network.weights) >= hurdle > 0:
        _warn(
            "The model fits its training data no better than a constant does. The likely cause: "
            + _likely_cause(problem, X, stop)
        )


def _warn(message: str) -> None:
    warn(message, ConvergenceWarning)


def _loss_of_best_constant(problem: Problem) -> float:
    logits = _best_constant_logits(problem)
    constant = Network.from_weights(
        [np.zeros((1, len(logits)))], [logits], (), problem.network.output
    )
    constant._outputs = problem.network._outputs
    no_inputs = _core.Rows(np.broadcast_to(0.0, (problem.n_rows, 1)))
    examples = problem.examples._replace(inputs=no_inputs)
    return Objective(problem._replace(network=constant, examples=examples)).value(constant.weights)


def _best_constant_logits(problem: Problem) -> Floats:
    """Return the exact optimum, or one near it for Huber's loss and for weighted quantiles."""
    (_, targets, weights), network, loss = problem.examples, problem.network, problem.loss
    n_outputs = network.layer_sizes[-1]
    if network.output == "softmax":
        best = np.bincount(targets, weights, n_outputs) / problem.total_weight
    elif loss.name in ("absolute_error", "quantile"):
        best = np.quantile(targets.astype(FLOAT64), loss.parameter or 0.5, axis=0)
    else:
        best = np.average(targets, axis=0, weights=weights).astype(FLOAT64)
    if network.output == "identity":
        scaling = network._outputs
        return best if scaling is None else (best - scaling.shift) / scaling.scale
    best += loss.smoothing * (1 / (n_outputs if network.output == "softmax" else 2) - best)
    if network.output == "logistic":
        return logit(np.clip(best, 1e-15, 1 - 1e-15))
    return np.log(np.maximum(best, 1e-300))


def _likely_cause(problem: Problem, X: MatrixLike, stop: Stop) -> str:
    network, (inputs, targets, _) = problem.network, problem.examples
    rows = np.arange(0, inputs.n_rows, 1 + inputs.n_rows // _SAMPLE_ROWS)

    def sample(answer: str | int) -> Floats:
        return network._answer(inputs, answer, FLOAT64, 1, rows)

    if network._inputs is None and not 0.01 < abs(X[rows].astype(FLOAT64)).max() < 50:
        return "the inputs are far from unit scale. Try standardize=True."
    regresses = network.output == "identity" and network._outputs is None
    if regresses and not 0.05 < np.abs(targets[rows].astype(FLOAT64)).max() < 20:
        return "the targets are far from unit scale. Try standardize=True."
    if max(np.abs(coef).mean() * sum(coef.shape) ** 0.5 for coef in network.coefs) < 0.3:
        return "the penalty has shrunk the weights to nothing. Lower alpha or weight_decay."
    for layer in range(len(network.activations)):
        if np.mean(np.ptp(sample(layer), axis=0) < 1e-3) > 0.8:
            return (
                f"the units of hidden layer {layer} are dead or saturated. Lower "
                "learning_rate_init, or widen the layer."
            )
    if stop in (Stop.MAX_ITER, Stop.MAX_FUN):
        return "training was too short. Raise max_iter or learning_rate_init."
    return (
        "training stalled early, or X says nothing about y. Lower tol, raise n_iter_no_change, "
        "or try another learning_rate_init."
    )
