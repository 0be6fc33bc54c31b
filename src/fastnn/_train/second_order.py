"""The batch solvers that use second derivatives. They spend their time in products and LAPACK."""

from collections.abc import Callable
from functools import partial
from math import isfinite, nan
from typing import Any

import numpy as np
from scipy.optimize import minimize

from fastnn._basics.arrays import Floats
from fastnn._basics.blas import single_threaded_blas
from fastnn._train.marquardt import Marquardt, Point
from fastnn._train.problem import BatchSolver, Objective
from fastnn._train.stopping import NO_DESCENT, Monitor, Stop


class SecondOrderRun:
    """One run of a solver. It counts evaluations, holds the latest iterate, and applies limits."""

    def __init__(
        self, objective: Objective, start: Floats, solver: BatchSolver, monitor: Monitor
    ) -> None:
        self.objective, self.solver, self.monitor = objective, solver, monitor
        self.point = self._last = Point(start, nan, start)
        self.stop: Stop | None = None

    @property
    def value(self) -> float:
        """The loss after the last complete iteration."""
        return self.point.value

    def copy_weights(self) -> Floats:
        """Return the weights after the last complete iteration."""
        return self.point.weights.copy()

    def run(self) -> Stop:
        """Iterate until a reason to stop."""
        with single_threaded_blas, np.errstate(all="ignore"):
            start = self.point.weights
            self.point = self._last = Point(start, *self.objective.value_and_gradient(start))
            self._n_evaluations, self._overflow_value = 1, 2 * abs(self.value) + 1
            if _overflows(self.point):
                raise FloatingPointError
            if self.continues():
                SECOND_ORDER_SOLVERS[self.solver.name](self)
        assert self.stop is not None
        return self.stop

    def evaluate(self, w: Floats) -> tuple[float, Floats]:
        """Return the loss and gradient, without a second pass for the same point."""
        if not np.array_equal(w, self._last.weights):
            self._last = Point(w.copy(), *self.objective.value_and_gradient(w))
            self._n_evaluations += 1
        if _overflows(self._last):  # A high, finite loss makes the solver refuse the step.
            return self._overflow_value, np.zeros_like(w)
        return self._last.value, self._last.gradient.copy()

    def advance(self, w: Floats) -> None:
        """Record the end of an iteration."""
        if not np.array_equal(w, self.point.weights):  # A trust region may have refused its step.
            self.evaluate(w)
            if _overflows(self._last) or not np.isfinite(w).all():
                raise FloatingPointError
            self.point = self._last
        self.stop = self.monitor.record(self.value, self.copy_weights)
        if self.stop is None and self._n_evaluations > self.solver.max_fun:
            self.stop = Stop.MAX_FUN

    def fail(self, reason: str) -> None:
        """Stop without having converged."""
        self.stop, self.monitor.message = Stop.FAILED, reason

    def continues(self) -> bool:
        """Apply `tol` and `max_iter`, and return whether to iterate again."""
        if self.stop is None and np.abs(self.point.gradient).max() <= self.solver.tol:
            self.stop = Stop.CONVERGED
        if self.stop is None and len(self.monitor.losses) >= self.solver.max_iter:
            self.stop = Stop.MAX_ITER
        return self.stop is None


def _overflows(point: Point) -> bool:
    """Return whether the loss overflows, or the gradient's square, which every solver needs."""
    return not (isfinite(point.value) and isfinite(point.gradient @ point.gradient))


def _newton_cg(run: SecondOrderRun) -> None:
    def after_iteration(intermediate_result: Any) -> None:
        run.advance(intermediate_result.x)
        if not run.continues():
            raise StopIteration

    # `run` applies tol. But with a gtol of zero, the trust region could divide by zero.
    result = minimize(
        run.evaluate,
        run.point.weights,
        method="trust-ncg",
        jac=True,
        hessp=partial(_finite_product, run.objective),
        callback=after_iteration,
        options={"maxiter": run.solver.max_iter, "gtol": 1e-150},
    )
    if run.stop is None and result.success:
        run.stop = Stop.CONVERGED
    elif run.stop is None:
        run.fail(result.message.rstrip(". "))


def _finite_product(objective: Objective, w: Floats, v: Floats) -> Floats:
    product = objective.hessian_product(w, v)
    if not np.isfinite(product @ product):
        raise FloatingPointError  # SciPy's inner loop would never end.
    return product


def _levenberg_marquardt(run: SecondOrderRun) -> None:
    marquardt = Marquardt()
    while run.continues():
        matrix = run.objective.gauss_newton(run.point.weights)
        if (point := marquardt.step(run.point, matrix, run.evaluate)) is None:
            run.fail(NO_DESCENT)
        else:
            run.advance(point.weights)


SECOND_ORDER_SOLVERS: dict[str, Callable[[SecondOrderRun], None]] = {
    "newton-cg": _newton_cg,
    "lm": _levenberg_marquardt,
}
