"""Batch optimisers: SciPy's, on the compiled loss and gradient."""

from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from fastnn import _core
from fastnn._arrays import FLOAT64, Floats
from fastnn._solvers.problem import Problem
from fastnn._solvers.stopping import Monitor, Stop
from fastnn._threads import single_threaded_blas, thread_count

BATCH_SOLVERS = ("lbfgs",)


class Limits(NamedTuple):
    """When a batch solver must stop."""

    iterations: int
    evaluations: int
    gradient: float  # converged once no component is larger


def solve(problem: Problem, limits: Limits, monitor: Monitor) -> tuple[Stop, float]:
    """Train the network by L-BFGS, in float64. Return why it stopped, and the last loss."""
    network = problem.network
    weights = network.weights.astype(FLOAT64)
    n_threads = thread_count(problem.n_threads, 30 * problem.n_rows * len(weights))
    differentiator = _core.Differentiator(
        network._shape, FLOAT64, *problem.examples.for_loops(problem.alpha), problem.rows, n_threads
    )
    first_loss = loss = differentiator.evaluate(weights, np.empty_like(weights))
    if not isfinite(loss):
        monitor.record(loss, weights.copy)
        return Stop.DIVERGED, loss
    stop = None

    def evaluate(w: Floats) -> tuple[float, Floats]:
        gradient = np.empty_like(w)
        value = differentiator.evaluate(w, gradient)
        # Line searches cannot step back from an overflow, but they can from a plateau.
        return (value, gradient) if isfinite(value) else (2 * first_loss + 1, np.zeros_like(w))

    def follow(intermediate_result: Any) -> None:
        nonlocal stop, weights, loss
        weights, loss = intermediate_result.x.copy(), float(intermediate_result.fun)
        verdict = monitor.record(loss, weights.copy)
        if verdict is not None and monitor.validate is not None:
            stop = verdict
            raise StopIteration

    options = {"maxiter": limits.iterations, "maxfun": limits.evaluations, "gtol": limits.gradient}
    try:
        with differentiator, single_threaded_blas:
            result = minimize(
                evaluate, weights, method="L-BFGS-B", jac=True, callback=follow, options=options
            )
        if stop is None:
            stop = Stop.CONVERGED if result.success else Stop.FAILED
            monitor.complaint = result.message
    except KeyboardInterrupt:
        stop = Stop.INTERRUPTED
    if stop is not Stop.DIVERGED:
        network.weights = weights
    return stop, loss
