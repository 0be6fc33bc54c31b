"""Levenberg-Marquardt steps: Newton's, on the Gauss-Newton matrix plus a damped diagonal."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from fastnn._basics.arrays import Floats
from fastnn._train.objective import add_to_diagonal

# A loss cannot be seen to fall by a smaller share of itself.
_RESOLUTION = 1e-15


class Point(NamedTuple):
    """Weights, and the loss and gradient there."""

    weights: Floats
    value: float
    gradient: Floats


class Marquardt:
    """The damping, which follows how well the quadratic model predicts (Nielsen, 1999)."""

    def __init__(self) -> None:
        self._damping = 0.1  # as a share of the matrix's mean diagonal

    def step(
        self, start: Point, matrix: Floats, evaluate: Callable[[Floats], tuple[float, Floats]]
    ) -> Point | None:
        """Return a lower point, or None if even a tiny step finds none."""
        scale = max(np.trace(matrix) / len(matrix), np.finfo(np.float64).tiny)
        damping, growth = self._damping, 2.0
        while np.isfinite(damping * scale):
            damped = matrix.T.copy(order="F")  # symmetric, and LAPACK's order without a shuffle
            add_to_diagonal(damped, damping * scale)
            _, step, singular = dposv(damped, -start.gradient, lower=True, overwrite_a=True)
            if not singular:
                promised = 0.5 * step @ (damping * scale * step - start.gradient)
                if promised <= _RESOLUTION * abs(start.value):
                    break
                weights = start.weights + step
                end = Point(weights, *evaluate(weights))
                if end.value < start.value:
                    gain = min((start.value - end.value) / promised, 1.0)
                    self._damping = max(damping * max(1 / 3, 1 - (2 * gain - 1) ** 3), 1e-20)
                    return end
            damping, growth = damping * growth, 2 * growth
        return None
