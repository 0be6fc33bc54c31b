"""The rescale rule for the functions that turn logits into predictions.

A step's values have the n rows to explain, followed by the background rows. Multipliers have the
shape (n, n_background, n_outputs, n_values), and either of the first two may be 1 if all are equal.
For every pair of rows, their product with the difference of the values is that of the outputs.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastnn._basics.arrays import Floats

_NEAR = 1e-7  # as in the kernel `secants`


class Step(Protocol):
    """A function of each row's values."""

    def forward(self, values: Floats) -> Floats:
        """Apply the function."""

    def backward(self, multipliers: Floats, values: Floats, n: int) -> Floats:
        """Turn the multipliers of the function's results into those of its arguments."""


def pairs(values: Any, n: int) -> tuple[Any, Any]:
    """Split values into those of the rows and the background, which broadcast to all pairs."""
    return values[:n, np.newaxis], values[np.newaxis, n:]


class Elementwise(NamedTuple):
    """A function of each value alone."""

    function: Callable[[Floats], Any]
    derivative: Callable[[Floats], Any]

    def forward(self, values: Floats) -> Floats:
        """Apply the function."""
        return self.function(values)

    def backward(self, multipliers: Floats, values: Floats, n: int) -> Floats:
        """Multiply by the secants."""
        return multipliers * self.secants(*pairs(values, n))[:, :, np.newaxis]

    def secants(self, a: Floats, b: Floats) -> Floats:
        """Return the slope of the line through two points, or the derivative where they meet."""
        run, rise = a - b, (h := self.function(a)) - self.function(b)
        is_near = abs(run) + abs(rise) <= _NEAR * (abs(a) + abs(h))
        return np.where(is_near, self.derivative(a), rise / np.where(is_near, 1, run))


EXP = Elementwise(np.exp, np.exp)
RELU = Elementwise(lambda a: np.maximum(a, 0), lambda a: a > 0)


class Sort:
    """Sorting, as rounds of exchanges between neighbours (an odd-even transposition sort).

    With r = relu(u - v), an exchange gives u - r and v + r, so the rule for ReLU applies.
    """

    def forward(self, values: Floats) -> Floats:
        """Sort each row."""
        return np.sort(values)

    def backward(self, multipliers: Floats, values: Floats, n: int) -> Floats:
        """Mix the multipliers of any values that cross."""
        values, rounds = values.copy(), list[tuple[slice, slice, Floats]]()
        while (values[:, :-1] > values[:, 1:]).any():
            low, high = slice(len(rounds) % 2, -1, 2), slice(len(rounds) % 2 + 1, None, 2)
            u, v = values[:, low], values[:, high]
            rounds.append((low, high, u - v))
            values[:, low], values[:, high] = np.minimum(u, v), np.maximum(u, v)
        if rounds:
            shape = n, len(values) - n, *multipliers.shape[2:]
            multipliers = np.broadcast_to(multipliers, shape).copy()
        for low, high, excess in reversed(rounds):
            moved = RELU.backward(multipliers[..., high] - multipliers[..., low], excess, n)
            multipliers[..., low] += moved
            multipliers[..., high] -= moved
        return multipliers
