"""Warnings about a fit that has not converged or has learned nothing, with advice."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning

from fastnn._basics.arrays import FLOAT64
from fastnn._estimators.caller import warn
from fastnn._estimators.options import MLPParameters
from fastnn._model.examples import Examples
from fastnn._model.functions import SCALABLE_OUTPUTS
from fastnn._model.network import Network, forward_pass
from fastnn._train.constant import best_constant_loss
from fastnn._train.local import Local
from fastnn._train.problem import Backend, Problem
from fastnn._train.schedules import SPANNING_SCHEDULES
from fastnn._train.settings import CUT_SHORT, Result
from fastnn._train.stochastic import STOCHASTIC_SOLVERS
from fastnn._train.stopping import Monitor, Stop
from fastnn._train.train import divergence_advice

_SAMPLE_ROWS = 256


def warn_of_poor_fit(
    params: MLPParameters, problem: Problem, result: Result, backend: Backend
) -> None:
    """Warn if a fit has not converged, or is no better than a constant prediction."""
    if result.stop in CUT_SHORT:
        return
    has_fixed_length = (
        params.learning_rate in SPANNING_SCHEDULES and params.solver in STOCHASTIC_SOLVERS
    )
    if not (has_fixed_length and result.stop is Stop.MAX_ITER):
        _warn_unless_converged(params, problem, result.stop, result.monitor)
    if result.stop is not Stop.DIVERGED and (
        cause := backend.on_sample(partial(_underfit_cause, problem, result.loss, result.stop))
    ):
        _warn(
            "The model fits its training data no better than a constant does. The likely cause: "
            + cause
        )


def _warn_unless_converged(
    params: MLPParameters, problem: Problem, stop: Stop, monitor: Monitor
) -> None:
    solver, n_iter = params.solver, len(monitor.losses)
    if stop is Stop.DIVERGED:
        _warn(
            f"Training diverged in iteration {n_iter}, so the best weights before that were "
            f"kept. {divergence_advice(problem)}"
        )
    elif stop is Stop.MAX_ITER and solver in STOCHASTIC_SOLVERS:
        _warn(
            f"Stochastic Optimizer: Maximum iterations ({n_iter}) reached and the optimization "
            "hasn't converged yet."
        )
    elif stop in (Stop.MAX_ITER, Stop.MAX_FUN, Stop.FAILED):
        reason = monitor.message or f"it reached {stop.value}"
        remedies = [] if params.standardize else ["scaling the data (standardize=True)"]
        remedies.append("a higher tol" if stop is Stop.FAILED else f"a higher {stop.value}")
        _warn(
            f"{solver} failed to converge after {n_iter} iteration(s): {reason}. Try "
            f"{', or '.join(remedies)}."
        )


def _underfit_cause(problem: Problem, loss: float, stop: Stop, rows: Local) -> str | None:
    """Return the likely cause if the targets vary, but the network is no better than a constant."""
    targets = _with_weight(rows.examples.targets, rows.examples)
    if (targets == targets[0]).all():
        return None
    unpenalised = problem._replace(alpha=0.0)
    baseline = 0.999 * best_constant_loss(unpenalised, rows)
    # The final training loss usually decides the question, which saves a pass over the data.
    if loss < 0.9 * baseline:
        return None
    network = problem.network
    if rows.objective(unpenalised, network.dtype).value(network.weights) >= baseline > 0:
        return _likely_cause(network, problem.loss.name, rows.examples, stop)
    return None


def _with_weight(values: NDArray[Any], examples: Examples) -> NDArray[Any]:
    """Leave out the rows of weight zero."""
    weights = examples.weights
    return values if weights is None or weights.all() else values[weights > 0]


def _warn(message: str) -> None:
    warn(message, ConvergenceWarning)


def _likely_cause(network: Network, loss: str | None, examples: Examples, stop: Stop) -> str:
    X, inputs, targets, *_ = examples
    rows = _with_weight(np.arange(inputs.n_rows), examples)
    # The compiled loops need contiguous indices.
    rows = rows[:: 1 + len(rows) // _SAMPLE_ROWS].copy()
    if network.input_scale is None and not 0.01 < abs(X[rows].astype(FLOAT64)).max() < 50:
        return "the inputs are far from unit scale. Try standardize=True."
    is_scalable = network.output in SCALABLE_OUTPUTS or loss == "tweedie"
    is_unscaled = is_scalable and network.output_scale is None
    if is_unscaled and not 0.05 < np.abs(targets[rows].astype(FLOAT64)).max() < 20:
        return "the targets are far from unit scale. Try standardize=True."
    if max(np.abs(coef).mean() * sum(coef.shape) ** 0.5 for coef in network.coefs) < 0.3:
        return "the penalty has shrunk the weights almost to zero. Lower alpha or weight_decay."
    for layer in range(len(network.activations)):
        activations = forward_pass(network, inputs, layer, FLOAT64, 1, rows)
        if np.mean(np.ptp(activations, axis=0) < 1e-3) > 0.8:
            return (
                f"the units of hidden layer {layer} are dead or saturated. Lower "
                "learning_rate_init, or widen the layer."
            )
    if stop in (Stop.MAX_ITER, Stop.MAX_FUN):
        return "training was too short. Raise max_iter or learning_rate_init."
    return (
        "training stalled early, or X has no information about y. Lower tol, raise "
        "n_iter_no_change, or try another learning_rate_init."
    )
