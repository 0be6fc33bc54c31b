"""Levenberg-Marquardt steps: Newton steps on the Gauss-Newton matrix plus a damping term."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from fastnn._basics.arrays import Floats
from fastnn._train.objective import add_to_diagonal

# A smaller relative decrease of the loss is lost in rounding.
_RESOLUTION = 1e-15


class Point(NamedTuple):
    """Weights, and the loss and gradient there."""

    weights: Floats
    value: float
    gradient: Floats


class Marquardt:
    """Takes steps, and adapts the damping to how well it predicted the last (Nielsen, 1999)."""

    def __init__(self) -> None:
        self._damping = 0.1  # relative to the mean of the matrix's diagonal

    def step(
        self, start: Point, matrix: Floats, evaluate: Callable[[Floats], tuple[float, Floats]]
    ) -> Point | None:
        """Return a point with a lower loss, or None if even a tiny step finds none."""
        scale = max(np.trace(matrix) / len(matrix), np.finfo(np.float64).tiny)
        damping, growth = self._damping, 2.0
        while np.isfinite(damping * scale):
            # The matrix is symmetric, so its transpose is the same matrix in LAPACK's order.
            damped = matrix.T.copy(order="F")
            add_to_diagonal(damped, damping * scale)
            _, step, singular = dposv(damped, -start.gradient, lower=True, overwrite_a=True)
            if not singular:
                predicted_decrease = 0.5 * step @ (damping * scale * step - start.gradient)
                if predicted_decrease <= _RESOLUTION * abs(start.value):
                    break
                weights = start.weights + step
                end = Point(weights, *evaluate(weights))
                if end.value < start.value:
                    gain_ratio = min((start.value - end.value) / predicted_decrease, 1.0)
                    self._damping = max(damping * max(1 / 3, 1 - (2 * gain_ratio - 1) ** 3), 1e-20)
                    return end
            damping, growth = damping * growth, 2 * growth
        return None
