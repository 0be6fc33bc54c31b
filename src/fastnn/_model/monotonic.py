"""Constraints on the weights that make a network monotonic in some of its inputs.

Each input has the sign of its constraint. Each hidden unit has a sign too: a unit of sign +1 moves
with the constrained inputs as the output must, one of sign -1 moves the other way, and one of sign
0 does not depend on them. A weight from a node of sign a to a unit of sign b

* is free if a is 0,
* is zero if only b is 0, and
* has the sign of a * b otherwise.

Under a convex activation such as ReLU, units of sign +1 give convex effects, and those of sign -1
give concave ones. Two layers of them compose into an S-shape, but no sum of them has one. So in a
single layer some units are tied in pairs, v h(a) - v h(a - c) with c >= 0, which rise and then
level off.
"""

from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastnn._basics.arrays import Floats, Indices
from fastnn._model.architecture import Architecture
from fastnn._model.layout import Layout
from fastnn._model.network import Network
from fastnn._native.records import Bounds

Signs: TypeAlias = NDArray[np.int8]

_MONOTONIC_ACTIVATIONS = ("identity", "logistic", "tanh", "relu", "leaky_relu", "selu", "softplus")
_CONVEX_ACTIVATIONS = ("relu", "leaky_relu", "softplus")
# The initial weights are calibrated on this many random rows, of at most this many inputs.
_SAMPLE_ROWS, _SAMPLE_INPUTS = 256, 512
# How many times the spread from random signs a unit may start with. A larger one slows deep
# networks, and a smaller one makes their first weights small beside Adam's steps.
_MAX_HIDDEN_GAIN, _MAX_OUTPUT_GAIN = 1.5, 3.0


class MonotonicConstraints(NamedTuple):
    """The signs of the nodes at both ends of each weight matrix, and the number of tied pairs.

    The pairs are the first units of the first hidden layer: units 0 and 1, 2 and 3, and so on.
    """

    source_signs: tuple[Signs, ...]
    target_signs: tuple[Signs, ...]
    n_tied_pairs: int

    @classmethod
    def of(cls, architecture: Architecture, input_signs: Signs) -> Self:
        """Choose the signs of the units, given -1, 0 or 1 for each input."""
        for name in architecture.activations:
            if name not in _MONOTONIC_ACTIVATIONS:
                raise ValueError(
                    f'monotonic_cst needs a monotonic activation, and "{name}" is not one. '
                    'Use "relu", "softplus" or "tanh".'
                )
        _, *widths, n_outputs = architecture.layout.sizes
        if architecture.output == "softmax" and n_outputs > 2:
            raise ValueError(
                "monotonic_cst is not supported for multiclass classification, and this model has "
                f"a softmax over {n_outputs} classes: their probabilities cannot all rise together."
            )
        n_pairs = 0
        if len(widths) == 1 and architecture.activations[0] in _CONVEX_ACTIVATIONS:
            n_pairs = widths[0] // 4  # They take half of the units.
        # Signed units can use the unconstrained inputs too, so few need the sign 0.
        free_fraction = float(np.mean(input_signs == 0)) / 3
        hidden = [_unit_signs(width, n_pairs, free_fraction) for width in widths]
        targets = [signs.copy() for signs in hidden]
        if n_pairs:  # The second unit of a pair rises like the first, but is subtracted.
            targets[0][: 2 * n_pairs] = 1
        outputs = np.ones(n_outputs, np.int8)
        if architecture.output == "gaussian":  # Only the means are constrained.
            outputs[n_outputs // 2 :] = 0
        elif architecture.output == "softmax":  # The second class is the positive one.
            outputs[0] = -1
        return cls((input_signs, *hidden), (*targets, outputs), n_pairs)

    def select_inputs(self, columns: Indices) -> Self:
        """Return the constraints of the network that has only these inputs."""
        inputs, *hidden = self.source_signs
        return self._replace(source_signs=(inputs[columns], *hidden))

    def bounds(self, dtype: np.dtype) -> Bounds:
        """Return the bounds of each weight. Biases have none."""
        layout = self._layout()
        bounds = Bounds(*(np.full(layout.n_weights, end, dtype) for end in (-np.inf, np.inf)))
        for layer, (lower, upper) in enumerate(zip(*map(layout.coefs, bounds), strict=True)):
            rows, least, greatest = self._bounded_rows(layer)
            lower[rows], upper[rows] = least, greatest
        return bounds

    def hold_for(self, network: Network) -> bool:
        """Say whether a network's weights are within their bounds, and its pairs are tied."""
        for layer, coef in enumerate(network.coefs):
            rows, least, greatest = self._bounded_rows(layer)
            if (coef[rows] < least).any() or (coef[rows] > greatest).any():
                return False
        return not self.n_tied_pairs or bool(self._is_tied(network).all())

    def enforce(self, network: Network) -> None:
        """Clip a network's weights to their bounds, and tie its pairs, in place."""
        for layer, coef in enumerate(network.coefs):
            rows, least, greatest = self._bounded_rows(layer)
            coef[rows] = coef[rows].clip(least, greatest)
        if self.n_tied_pairs:
            (incoming, outgoing), biases = network.coefs, network.intercepts[0]
            first = 2 * np.flatnonzero(~self._is_tied(network))
            incoming[:, first + 1], outgoing[first + 1] = incoming[:, first], -outgoing[first]
            # For standardised inputs, this is the standard deviation of the pre-activation.
            spread = np.sqrt(np.square(incoming[:, first]).sum(axis=0))
            biases[first + 1] = biases[first] - spread

    def tie_gradient(self, gradient: Floats) -> Floats:
        """Project a gradient, in place, onto the directions that keep the pairs tied."""
        for first, second, sign in self._pairs(gradient):
            first[:] = (first + sign * second) / 2
            second[:] = sign * first
        return gradient

    def is_tied_moment(self, moment: Floats) -> bool:
        """Say whether an optimiser's moment would move both units of each pair alike."""
        return all((abs(first) == abs(second)).all() for first, second, _ in self._pairs(moment))

    def _layout(self) -> Layout:
        return Layout([len(self.source_signs[0]), *map(len, self.target_signs)])

    def _bounded_rows(self, layer: int) -> tuple[Indices, Floats, Floats]:
        """Return the rows of a layer's matrix that have bounds, and their lower and upper ones."""
        sources, targets = self.source_signs[layer], self.target_signs[layer]
        rows = np.flatnonzero(sources)
        signs = np.outer(sources[rows], targets)
        is_free = (targets == 0) & (layer == len(self.target_signs) - 1)  # an unconstrained output
        return (
            rows,
            np.where((signs < 0) | is_free, -np.inf, 0),
            np.where((signs > 0) | is_free, np.inf, 0),
        )

    def _pairs(self, vector: Floats) -> list[tuple[Floats, Floats, int]]:
        """Return views of what belongs to the first and second units, and the sign between them."""
        if not self.n_tied_pairs:
            return []
        layout, end = self._layout(), 2 * self.n_tied_pairs
        (incoming, outgoing), biases = layout.coefs(vector), layout.intercepts(vector)[0]
        parts = (incoming, 1), (outgoing.T, -1), (biases, 1)
        return [(part[..., 0:end:2], part[..., 1:end:2], sign) for part, sign in parts]

    def _is_tied(self, network: Network) -> NDArray[np.bool_]:
        (w1, w2, _), (v1, v2, _), (b1, b2, _) = self._pairs(network.weights)
        return (w1 == w2).all(axis=0) & (v1 == -v2).all(axis=0) & (b1 >= b2)


def _unit_signs(width: int, n_pairs: int, free_fraction: float) -> Signs:
    """Alternate between +1 and -1, and leave the last units to the unconstrained inputs."""
    signs = np.resize(np.array([1, -1], np.int8), width)
    signs[width - int((width - 2 * n_pairs) * free_fraction) :] = 0
    return signs


def initialize(
    network: Network, constraints: MonotonicConstraints, rng: np.random.RandomState
) -> None:
    """Turn a new network's random weights into ones that satisfy the constraints, in place."""
    mean_squares = [float(np.square(coef).mean()) for coef in network.coefs]
    weights, first_layer, n_paired = network.weights, network.coefs[0], 2 * constraints.n_tied_pairs
    lower, upper = constraints.bounds(network.dtype)
    # A weight of the wrong sign is reflected. In the first layer's single units it is clipped
    # instead, so that they start from different subsets of the inputs.
    single_units = first_layer[:, n_paired:].copy()
    weights[(weights < lower) | (weights > upper)] *= -1
    first_layer[:, n_paired:] = single_units
    constraints.enforce(network)
    biases = network.intercepts[0][:n_paired]
    biases += np.repeat(biases[::2] - biases[1::2], 2) / 2  # This centres the rise of each pair.
    _calibrate(network, mean_squares, rng)


def _calibrate(network: Network, mean_squares: list[float], rng: np.random.RandomState) -> None:
    """Centre each later layer on standard normal inputs, and limit its spread.

    Weights of one sign add up where random ones would cancel, so each layer would otherwise shift
    and magnify the last. The limit is a multiple of the spread that random signs would give.
    """
    step = -(-network.layer_sizes[0] // _SAMPLE_INPUTS)
    coef, bias = network.coefs[0][::step], network.intercepts[0]
    units = step**0.5 * rng.standard_normal((_SAMPLE_ROWS, len(coef)))
    for layer, activation in enumerate(network.activations, 1):
        above, above_bias = network.coefs[layer], network.intercepts[layer]
        part = Network.from_weights([coef, above], [bias, 0 * above_bias], activation)
        sums, units = part.logits(units), part.hidden_activations(units)
        gain = _MAX_HIDDEN_GAIN if layer < len(network.activations) else _MAX_OUTPUT_GAIN
        limit = gain * np.sqrt(mean_squares[layer] * units.var(axis=0).sum())
        factors = limit / np.maximum(sums.std(axis=0), limit) if limit else 1.0
        above *= factors
        above_bias -= factors * sums.mean(axis=0)
        coef, bias = above, above_bias
