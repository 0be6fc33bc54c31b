"""The batch optimisers of PRML 5.2.4. They see only an `Objective`, and work in float64."""

import warnings
from collections.abc import Callable
from functools import partial
from math import inf, isfinite
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import line_search, minimize

from fastnn._basics.arrays import FLOAT64, Floats
from fastnn._basics.threads import single_threaded_blas
from fastnn._train.marquardt import Marquardt, Point
from fastnn._train.problem import Backend, Objective, Problem
from fastnn._train.stopping import Monitor, Run, Stop, Watch


class Limits(NamedTuple):
    """A batch solver, and when it must stop."""

    solver: str
    iterations: int
    evaluations: int
    gradient: float  # converged once no component is larger


class _Search:
    """One run: it counts evaluations, holds the latest iterate, and decides when to stop."""

    def __init__(
        self, objective: Objective, start: Floats, limits: Limits, monitor: Monitor
    ) -> None:
        self.objective, self.limits, self.monitor = objective, limits, monitor
        self.weights, self.value = start, np.nan
        self.stop: Stop | None = None

    def begin(self) -> None:
        """Evaluate the starting point."""
        self._last = Point(self.weights, *self.objective.value_and_gradient(self.weights))
        self.value = self._last.value
        self._evaluations, self._plateau = 1, 2 * abs(self.value) + 1
        if not isfinite(self.value):
            raise FloatingPointError

    def evaluate(self, w: Floats) -> tuple[float, Floats]:
        """Return the loss and gradient, without a second pass for the same point."""
        if not np.array_equal(w, self._last.weights):
            self._last = Point(w.copy(), *self.objective.value_and_gradient(w))
            self._evaluations += 1
        if not isfinite(self._last.value):
            # A line search cannot step back from an overflow, but it can from a plateau.
            return self._plateau, np.zeros_like(w)
        return self._last.value, self._last.gradient.copy()

    def advance(self, w: Floats, value: float) -> None:
        """Note the end of an iteration."""
        self.weights, self.value = w.copy(), float(value)
        self.stop = self.monitor.record(self.value, self.weights.copy)
        if self.stop is None and self._evaluations > self.limits.evaluations:
            self.stop = Stop.MAX_FUN

    def fail(self, reason: str) -> None:
        """Give up short of convergence."""
        self.stop, self.monitor.complaint = Stop.FAILED, reason

    def goes_on(self, gradient: Floats) -> bool:
        """Apply the stopping rules that SciPy's solvers have built in."""
        if self.stop is None and np.abs(gradient).max() <= self.limits.gradient:
            self.stop = Stop.CONVERGED
        if self.stop is None and len(self.monitor.losses) >= self.limits.iterations:
            self.stop = Stop.MAX_ITER
        return self.stop is None


def _with_scipy(method: str, search: _Search) -> None:
    def follow(intermediate_result: Any) -> None:
        search.advance(intermediate_result.x, intermediate_result.fun)
        if search.stop is not None:
            raise StopIteration

    limits = search.limits
    # At a gradient of exactly zero and no tolerance, the trust region divides by zero.
    options = {"maxiter": limits.iterations, "gtol": max(limits.gradient, 1e-150)}
    if method == "L-BFGS-B":
        options["maxfun"] = limits.evaluations
    result = minimize(
        search.evaluate,
        search.weights,
        method=method,
        jac=True,
        hessp=partial(_finite_product, search.objective) if method == "trust-ncg" else None,
        callback=follow,
        options=options,
    )
    if search.stop is None and result.success:
        search.stop = Stop.CONVERGED
    elif search.goes_on(search.evaluate(search.weights)[1]):
        search.fail(result.message.rstrip(". "))


def _finite_product(objective: Objective, w: Floats, v: Floats) -> Floats:
    product = objective.hessian_product(w, v)
    if not np.isfinite(product @ product):
        raise FloatingPointError  # SciPy's inner loop would never end
    return product


def _steepest_descent(search: _Search) -> None:
    """Step against the gradient (PRML 5.41), as far as a line search finds good."""
    value, gradient = search.evaluate(search.weights)
    rate = 1 / max(float(np.linalg.norm(gradient)), 1.0)
    while search.goes_on(gradient):
        direction = -rate * gradient
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            length = line_search(
                lambda w: search.evaluate(w)[0],
                lambda w: search.evaluate(w)[1],
                search.weights,
                direction,
                gradient,
                value,
                maxiter=40,
            )[0]
        if not length:
            search.fail("the line search found no acceptable step")
            return
        weights, rate = search.weights + length * direction, length * rate
        value, gradient = search.evaluate(weights)
        search.advance(weights, value)


def _levenberg_marquardt(search: _Search) -> None:
    marquardt = Marquardt()
    point: Point | None = Point(search.weights, *search.evaluate(search.weights))
    while point is not None and search.goes_on(point.gradient):
        point = marquardt.step(point, search.objective.gauss_newton(point.weights), search.evaluate)
        if point is None:
            search.fail("no step lowers the loss, but the gradient is still above tol")
        else:
            search.advance(point.weights, point.value)


BATCH_SOLVERS: dict[str, Callable[[_Search], None]] = {
    "gd": _steepest_descent,
    "cg": partial(_with_scipy, "CG"),
    "lbfgs": partial(_with_scipy, "L-BFGS-B"),
    "newton-cg": partial(_with_scipy, "trust-ncg"),
    "lm": _levenberg_marquardt,
}


def solve(problem: Problem, limits: Limits, watch: Watch, backend: Backend) -> Run:
    """Run a batch solver. Ctrl-C ends that early, with a result."""
    start, validated = problem.network.weights, watch.validate is not None
    # Without a validation score, they go by convergence tests of their own.
    monitor = Monitor(watch if validated else watch._replace(patience=inf))
    search = _Search(backend.objective(problem), start.astype(FLOAT64), limits, monitor)
    try:
        search.begin()
        with single_threaded_blas, np.errstate(all="ignore"):
            BATCH_SOLVERS[limits.solver](search)
        if not monitor.losses and validated:
            monitor.record(search.value, search.weights.copy)  # so that there is a score
        with np.errstate(over="raise"):
            weights = search.weights.astype(start.dtype)
    except FloatingPointError:
        monitor.record(np.nan, search.weights.copy)
        return Run(start, np.nan, Stop.DIVERGED, monitor)
    except KeyboardInterrupt:
        search.stop, weights = Stop.INTERRUPTED, search.weights.astype(start.dtype)
    assert search.stop is not None
    return Run(
        start if search.stop is Stop.DIVERGED else weights, search.value, search.stop, monitor
    )
