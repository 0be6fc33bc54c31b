"""Where each layer lies in a network's flat vector of weights."""

import operator
from collections.abc import Iterable
from itertools import accumulate, pairwise

from fastnn._basics.arrays import Floats

# This is far deeper than can be trained, but the offsets are still quick to compute.
MAX_HIDDEN_LAYERS = 10_000


def check_depth(n_hidden_layers: int) -> None:
    """Raise ValueError if a new network would have too many hidden layers."""
    if n_hidden_layers > MAX_HIDDEN_LAYERS:
        raise ValueError(f"A network may have at most {MAX_HIDDEN_LAYERS:,} hidden layers.")


class Layout:
    """The order of the weights: every weight matrix, row by row, and then every bias vector.

    Only this class defines the order. The compiled loops get their offsets from it too.
    """

    def __init__(self, layer_sizes: Iterable[int]) -> None:
        self.sizes = sizes = tuple(map(operator.index, layer_sizes))
        if len(sizes) < 2 or min(sizes) < 1:
            raise ValueError(f"layer_sizes must be two or more positive sizes, got {list(sizes)}.")
        self.coef_shapes = tuple(pairwise(sizes))
        *coef_starts, self.n_coefs = accumulate((a * b for a, b in self.coef_shapes), initial=0)
        *intercept_starts, self.n_weights = accumulate(sizes[1:], initial=self.n_coefs)
        self.coef_starts, self.intercept_starts = tuple(coef_starts), tuple(intercept_starts)

    def coefs(self, vector: Floats) -> tuple[Floats, ...]:
        """Return views of the matrices, of shape (fan_in, fan_out)."""
        offsets = zip(self.coef_starts, self.coef_shapes, strict=True)
        return tuple([vector[start : start + a * b].reshape(a, b) for start, (a, b) in offsets])

    def intercepts(self, vector: Floats) -> tuple[Floats, ...]:
        """Return views of the biases."""
        offsets = zip(self.intercept_starts, self.sizes[1:], strict=True)
        return tuple([vector[start : start + size] for start, size in offsets])

    def split(self, vector: Floats) -> tuple[Floats, Floats]:
        """Return views of the first weight matrix, and of the remainder of the vector."""
        fan_in, fan_out = self.coef_shapes[0]
        return vector[: fan_in * fan_out].reshape(fan_in, fan_out), vector[fan_in * fan_out :]
