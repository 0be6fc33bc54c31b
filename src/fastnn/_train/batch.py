"""The batch optimisers of PRML 5.2.4. They see only an `Objective`, and work in float64."""

from collections.abc import Callable
from functools import partial
from math import inf, isfinite, sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from fastnn._basics.arrays import FLOAT64, Floats
from fastnn._basics.blas import single_threaded_blas
from fastnn._train.line_search import line_search
from fastnn._train.marquardt import Marquardt, Point
from fastnn._train.problem import Backend, Objective, Problem
from fastnn._train.stopping import Monitor, Run, Stop, StoppingCriteria

_NO_STEP = "no step lowers the loss, but the gradient is still above tol"
# L-BFGS also stops once the loss falls by less than this fraction, as it does in scikit-learn at
# the default `tol`. A lower `tol` lowers the fraction too.
_LBFGS_FTOL, _DEFAULT_TOL = 2.220446049250313e-9, 1e-4


class BatchSolver(NamedTuple):
    """A batch solver, and when it must stop."""

    solver: str
    iterations: int
    evaluations: int
    gradient: float  # converged once no component is larger


class _Search:
    """One run: it counts evaluations, holds the latest iterate, and decides when to stop."""

    def __init__(
        self, objective: Objective, start: Floats, limits: BatchSolver, monitor: Monitor
    ) -> None:
        self.objective, self.limits, self.monitor = objective, limits, monitor
        self.weights, self.value = start, np.nan
        self.stop: Stop | None = None

    def begin(self) -> None:
        """Evaluate the starting point."""
        self._last = Point(self.weights, *self.objective.value_and_gradient(self.weights))
        self.value, self.gradient = self._last.value, self._last.gradient
        self._evaluations, self._plateau = 1, 2 * abs(self.value) + 1
        if _overflows(self._last):
            raise FloatingPointError

    def evaluate(self, w: Floats) -> tuple[float, Floats]:
        """Return the loss and gradient, without a second pass for the same point."""
        if not np.array_equal(w, self._last.weights):
            self._last = Point(w.copy(), *self.objective.value_and_gradient(w))
            self._evaluations += 1
        if _overflows(self._last):
            # A line search cannot step back from an overflow, but it can from a plateau.
            return self._plateau, np.zeros_like(w)
        return self._last.value, self._last.gradient.copy()

    def advance(self, w: Floats, value: float) -> None:
        """Note the end of an iteration."""
        if not np.isfinite(w).all():
            raise FloatingPointError
        if not np.array_equal(w, self.weights):  # a trust region may have refused its step
            self.gradient = self.evaluate(w)[1]
            if _overflows(self._last):
                raise FloatingPointError
        self.weights, self.value = w.copy(), float(value)
        self.stop = self.monitor.record(self.value, self.weights.copy)
        if self.stop is None and self._evaluations > self.limits.evaluations:
            self.stop = Stop.MAX_FUN

    def fail(self, reason: str) -> None:
        """Give up short of convergence."""
        self.stop, self.monitor.message = Stop.FAILED, reason

    @property
    def steepness(self) -> float:
        """The largest component of the latest iterate's gradient."""
        return float(np.abs(self.gradient).max())

    def goes_on(self) -> bool:
        """Apply the stopping rules that all the solvers share."""
        if self.stop is None and self.steepness <= self.limits.gradient:
            self.stop = Stop.CONVERGED
        if self.stop is None and len(self.monitor.losses) >= self.limits.iterations:
            self.stop = Stop.MAX_ITER
        return self.stop is None


def _overflows(point: Point) -> bool:
    """Say whether the loss does, or the gradient's square, which every solver needs."""
    return not (isfinite(point.value) and isfinite(point.gradient @ point.gradient))


def _with_scipy(method: str, search: _Search) -> None:
    def follow(intermediate_result: Any) -> None:
        search.advance(intermediate_result.x, intermediate_result.fun)
        if not search.goes_on():
            raise StopIteration

    if not search.goes_on():
        return
    # The search applies tol. With none at all, the trust region could divide by zero.
    options = {"maxiter": search.limits.iterations, "gtol": 1e-150}
    if method == "L-BFGS-B":
        options["maxfun"] = search.limits.evaluations
        # Near a minimum, the fall of the loss goes as the square of the gradient.
        options["ftol"] = _LBFGS_FTOL * min(search.limits.gradient / _DEFAULT_TOL, 1) ** 2
    result = minimize(
        search.evaluate,
        search.weights,
        method=method,
        jac=True,
        hessp=partial(_finite_product, search.objective) if method == "trust-ncg" else None,
        callback=follow,
        options=options,
    )
    if search.stop is not None:
        return
    if not result.success:
        search.fail(result.message.rstrip(". "))
    elif search.steepness > sqrt(max(abs(search.value), 1.0)):
        search.fail("the loss has stopped falling, but the gradient is still large")
    else:  # L-BFGS's own test, of a loss that has stopped falling
        search.stop = Stop.CONVERGED


def _finite_product(objective: Objective, w: Floats, v: Floats) -> Floats:
    product = objective.hessian_product(w, v)
    if not np.isfinite(product @ product):
        raise FloatingPointError  # SciPy's inner loop would never end
    return product


def _steepest_descent(search: _Search) -> None:
    """Step against the gradient (PRML 5.41), as far as a line search finds good."""
    point = Point(search.weights, search.value, search.gradient)
    rate = 1 / max(float(np.linalg.norm(point.gradient)), 1.0)
    while search.goes_on():
        rate, point = line_search(search.evaluate, point, -point.gradient, rate, flatness=0.9)
        if rate:
            search.advance(point.weights, point.value)
        else:
            search.fail(_NO_STEP)


def _conjugate_gradients(search: _Search) -> None:
    """Follow Polak and Ribiere's directions, and start afresh where they lead nowhere."""
    point = Point(search.weights, search.value, search.gradient)
    direction, fall = -point.gradient, float(np.linalg.norm(point.gradient)) / 2
    while search.goes_on():
        old = point.gradient
        guess = float(-2 * fall / (old @ direction))  # right for a parabola with the last fall
        guess = guess if 0 < guess < 1 else 1.0
        length, end = line_search(search.evaluate, point, direction, guess, flatness=0.4)
        if length:
            search.advance(end.weights, end.value)
            new, fall, point = end.gradient, point.value - end.value, end
            direction = max(float(new @ (new - old) / (old @ old)), 0.0) * direction - new
            if not new @ direction < -0.01 * (new @ new):
                direction = -new
        elif np.array_equal(direction, -old):
            search.fail(_NO_STEP)
        else:
            direction = -old


def _levenberg_marquardt(search: _Search) -> None:
    marquardt = Marquardt()
    point: Point | None = Point(search.weights, search.value, search.gradient)
    while point is not None and search.goes_on():
        point = marquardt.step(point, search.objective.gauss_newton(point.weights), search.evaluate)
        if point is None:
            search.fail(_NO_STEP)
        else:
            search.advance(point.weights, point.value)


BATCH_SOLVERS: dict[str, Callable[[_Search], None]] = {
    "gd": _steepest_descent,
    "cg": _conjugate_gradients,
    "lbfgs": partial(_with_scipy, "L-BFGS-B"),
    "newton-cg": partial(_with_scipy, "trust-ncg"),
    "lm": _levenberg_marquardt,
}


def solve(
    problem: Problem, limits: BatchSolver, criteria: StoppingCriteria, backend: Backend
) -> Run:
    """Run a batch solver. Ctrl-C ends that early, with a result."""
    start, validated = problem.network.weights, criteria.validation is not None
    # Without a validation score, they go by convergence tests of their own.
    monitor = Monitor(criteria if validated else criteria._replace(patience=inf))
    search = _Search(backend.objective(problem), start.astype(FLOAT64), limits, monitor)
    try:
        with single_threaded_blas, np.errstate(all="ignore"):
            search.begin()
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
