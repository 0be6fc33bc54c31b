"""Running the batch solvers of PRML 5.2.4. They see only an `Objective`, and work in float64."""

import sys
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from math import inf
from time import monotonic

import numpy as np

from fastnn import _minimizers
from fastnn._basics.arrays import FLOAT64, Floats
from fastnn._model.monotonic import MonotonicConstraints
from fastnn._train.objective import LocalObjective
from fastnn._train.problem import Backend, BatchSolver, Objective, Problem
from fastnn._train.second_order import SECOND_ORDER_SOLVERS, SecondOrderRun
from fastnn._train.stopping import NO_DESCENT, Monitor, Run, Stop, StoppingCriteria

_MINIMIZERS = {
    "gd": _minimizers.GradientDescent,
    "cg": _minimizers.ConjugateGradients,
    "lbfgs": _minimizers.LBFGS,
    "bfgs": _minimizers.BFGS,
}
BATCH_SOLVERS = (*_MINIMIZERS, *SECOND_ORDER_SOLVERS)
DENSE_SOLVERS = ("bfgs", "lm")  # These hold a matrix of weights by weights.
BOUNDED_SOLVERS = ("lbfgs",)  # These can solve a problem that has constraints.

# Unless each iteration must be looked at, the compiled loop returns after either of these.
_ITERATIONS_AT_ONCE, _SECONDS_AT_ONCE = 1000, 0.1


class _CompiledRun:
    """One run of a solver from `_minimizers`. It has the interface of a `SecondOrderRun`."""

    def __init__(
        self,
        objective: Objective,
        start: Floats,
        solver: BatchSolver,
        monitor: Monitor,
        constraints: MonotonicConstraints | None,
    ) -> None:
        job, function = None, objective.value_and_gradient
        if constraints is not None and constraints.n_tied_pairs:
            function = partial(_value_and_tied_gradient, objective, constraints)
        elif isinstance(objective, LocalObjective):
            job = objective.differentiator
        bounds = None if constraints is None else constraints.bounds(FLOAT64)
        self._threads: AbstractContextManager[object] = job or nullcontext()
        limits = min(solver.max_iter, sys.maxsize), min(solver.max_fun, sys.maxsize)
        self._minimizer = _MINIMIZERS[solver.name](
            job or function, start, solver.tol, *limits, bounds
        )
        self._monitor, self.copy_weights = monitor, self._minimizer.copy_weights

    @property
    def value(self) -> float:
        return self._minimizer.value

    def run(self) -> Stop:
        minimizer, monitor = self._minimizer, self._monitor
        losses = np.empty(1 if monitor.criteria.needs_every_iteration else _ITERATIONS_AT_ONCE)
        with self._threads, np.errstate(all="ignore"):
            while minimizer.stop is None:
                seconds = min(monitor.criteria.deadline - monotonic(), _SECONDS_AT_ONCE)
                try:
                    minimizer.iterate(losses, seconds)
                finally:  # After Ctrl-C, the curve must still end at the weights that are kept.
                    new = losses[: minimizer.n_iter - len(monitor.losses)].tolist()
                    monitor.losses += new
                if new and (stop := monitor.record(monitor.losses.pop(), self.copy_weights)):
                    return stop
        if minimizer.stop == Stop.DIVERGED.value:
            raise FloatingPointError
        if minimizer.stop == Stop.FAILED.value:
            monitor.message = NO_DESCENT
        return Stop(minimizer.stop)


def _value_and_tied_gradient(
    objective: Objective, constraints: MonotonicConstraints, w: Floats
) -> tuple[float, Floats]:
    value, gradient = objective.value_and_gradient(w)
    return value, constraints.tie_gradient(gradient)


def solve(
    problem: Problem, solver: BatchSolver, criteria: StoppingCriteria, backend: Backend
) -> Run:
    """Run a batch solver. After Ctrl-C, return the result so far."""
    start, is_validated = problem.network.weights, criteria.validation is not None
    # Without a validation score, a solver stops by its own test of convergence.
    monitor = Monitor(criteria if is_validated else criteria._replace(patience=inf))
    assert problem.constraints is None or solver.name in BOUNDED_SOLVERS
    arguments = backend.objective(problem), start.astype(FLOAT64), solver, monitor
    is_compiled = solver.name in _MINIMIZERS
    run = (
        _CompiledRun(*arguments, problem.constraints) if is_compiled else SecondOrderRun(*arguments)
    )
    try:
        stop = run.run()
        if not monitor.losses and is_validated:  # No step was taken, so score the initial weights.
            monitor.record(run.value, run.copy_weights)
        with np.errstate(over="raise"):
            weights = run.copy_weights().astype(start.dtype, copy=False)
    except FloatingPointError:
        monitor.record(np.nan, run.copy_weights)
        return Run(start, np.nan, Stop.DIVERGED, monitor)
    except KeyboardInterrupt:
        stop, weights = Stop.INTERRUPTED, run.copy_weights().astype(start.dtype)
    return Run(start if stop is Stop.DIVERGED else weights, run.value, stop, monitor)
