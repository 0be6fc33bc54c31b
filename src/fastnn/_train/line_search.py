"""A line search for the strong Wolfe conditions (Nocedal and Wright, 2006, section 3.5).

SciPy's reports by warnings, which cannot be silenced without changing every thread's filters.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastnn._basics.arrays import Floats
from fastnn._train.marquardt import Point

_LEAST_FALL = 1e-4  # as a share of what the first slope promises
_MOST_TRIALS = 60


class _Trial(NamedTuple):
    length: float
    slope: float
    point: Point


def line_search(
    evaluate: Callable[[Floats], tuple[float, Floats]],
    start: Point,
    direction: Floats,
    length: float,
    flatness: float,
) -> tuple[float, Point]:
    """Return a step's length and its end, where at most `flatness` of the slope is left.

    It tries `length` first. Failing all, it returns the lowest point found, which may be `start`.
    """
    slope = float(start.gradient @ direction)
    low, high = _Trial(0.0, slope, start), None
    for _ in range(_MOST_TRIALS):
        weights = start.weights + length * direction
        if high is not None and np.array_equal(weights, low.point.weights):
            break
        point = Point(weights, *evaluate(weights))
        trial = _Trial(length, float(point.gradient @ direction), point)
        if point.value > min(start.value + _LEAST_FALL * length * slope, low.point.value):
            high = trial
        elif abs(trial.slope) <= -flatness * slope:
            return length, point
        else:
            if trial.slope * (length - low.length) > 0:  # it has passed a minimum
                high = low
            low = trial
        length = 4 * length if high is None else _between(low, high)
    return (low.length, low.point) if low.point.value < start.value else (0.0, start)


def _between(a: _Trial, b: _Trial) -> float:
    """Return the minimum of the cubic through two trials, kept away from both."""
    width = b.length - a.length
    first, last = a.slope * width, b.slope * width
    bend = first + last - 3 * (b.point.value - a.point.value)
    root = np.sqrt(bend * bend - first * last)
    share = 1 - (last + root - bend) / (last - first + 2 * root)
    return a.length + width * (min(max(share, 0.05), 0.9) if np.isfinite(share) else 0.5)
