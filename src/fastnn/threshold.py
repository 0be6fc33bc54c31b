"""Networks of step units, built by hand.

A *gate* is an ordinary `Network` of step units with one output, which is 0 or 1. The functions
here create gates and combine them into new ones, without changing their arguments. They depend only
on NumPy.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from fastnn._basics.arrays import FLOAT64, Floats, as_numbers, not_finite_error
from fastnn._model.network import Network

__all__ = [
    "all_of",
    "any_of",
    "at_least",
    "bits",
    "half_plane",
    "negate",
    "polygon_network",
    "soften",
]

_Layer = tuple[Floats, Floats]

# Thresholds lie halfway between integers, so that when `soften` replaces a step by a sigmoid, the
# outputs are as close to 0 for false as they are to 1 for true.
_COPY: _Layer = np.array([[1.0]]), np.array([-0.5])
_INVERT: _Layer = np.array([[-1.0]]), np.array([0.5])
_ANGLE_TOL = 1e-9  # An angle of fewer radians than this counts as rounding error.


def half_plane(weights: ArrayLike, bias: float = 0.0) -> Network:
    """Create a gate of one unit, which outputs 1 where ``x @ weights + bias >= 0``.

    Parameters
    ----------
    weights : array-like of shape (n_inputs,)
        Weights of the inputs. This vector is normal to the boundary, and points to the side where
        the output is 1.
    bias : float, default=0.0
        Bias of the unit.

    Returns
    -------
    Network
    """
    normal, offset = _as_finite(weights, "weights"), _as_finite(bias, "bias")
    if normal.ndim != 1 or not normal.size or offset.ndim:
        raise ValueError(
            "weights must have one number for each input, and bias must be one number, but "
            f"their shapes are {normal.shape} and {offset.shape}."
        )
    return _gate([(normal[:, np.newaxis], offset.reshape(1))])


def bits(n_inputs: int) -> tuple[Network, ...]:
    """Create one gate for each input, which outputs 1 if that input is at least 0.5.

    Parameters
    ----------
    n_inputs : int
        The number of inputs.

    Returns
    -------
    tuple of Network

    Examples
    --------
    >>> from fastnn.threshold import all_of, any_of, bits, negate
    >>> a, b = bits(2)
    >>> xor = all_of(any_of(a, b), negate(all_of(a, b)))
    >>> xor.predict([[0, 0], [0, 1], [1, 0], [1, 1]]).ravel()
    array([0., 1., 1., 0.])
    """
    if not isinstance(n_inputs, Integral) or n_inputs < 1:
        raise ValueError(f"n_inputs must be a positive integer, got {n_inputs!r}.")
    return tuple(half_plane(row, -0.5) for row in np.eye(n_inputs))


def at_least(k: int, *gates: Network) -> Network:
    """Create a gate that outputs 1 where at least `k` of the given gates output 1.

    Parameters
    ----------
    k : int
        Number of gates that must output 1, between 1 and the number of gates.
    *gates : Network
        The gates to combine. They must have the same inputs, but may differ in depth.

    Returns
    -------
    Network
        A gate with one more layer than the deepest of `gates`.
    """
    if not gates:
        raise ValueError("Expected at least one gate.")
    stacks = [_layers(gate) for gate in gates]
    if not isinstance(k, Integral) or not 1 <= k <= len(gates):
        raise ValueError(
            f"k must be an integer from 1 to the number of gates, {len(gates)}, got {k!r}."
        )
    if len(counts := {gate.layer_sizes[0] for gate in gates}) > 1:
        raise ValueError(f"The gates must have the same number of inputs, got {sorted(counts)}.")

    depth = max(map(len, stacks))
    padded = [stack + [_COPY] * (depth - len(stack)) for stack in stacks]
    layers: list[_Layer] = []
    for parts in zip(*padded, strict=True):
        coefs, intercepts = zip(*parts, strict=True)
        # All gates read the same inputs. In later layers, each reads only its own units.
        coef = _block_diagonal(coefs) if layers else np.hstack(coefs)
        layers.append((coef, np.concatenate(intercepts)))
    return _gate([*layers, (np.ones((len(gates), 1)), np.array([0.5 - k]))])


def all_of(*gates: Network) -> Network:
    """Create the logical AND of the given gates, which must have the same inputs."""
    return at_least(len(gates), *gates)


def any_of(*gates: Network) -> Network:
    """Create the logical OR of the given gates, which must have the same inputs."""
    return at_least(1, *gates)


def negate(gate: Network) -> Network:
    """Create the logical NOT of a gate. The result has one more layer."""
    # Flipping the last unit's signs instead would still give 1 on the boundary.
    return _gate([*_layers(gate), _INVERT])


def polygon_network(polygons: Iterable[ArrayLike]) -> Network:
    """Create a gate that outputs 1 inside any of the given convex polygons.

    It has a unit for each edge, an AND for each polygon, and one OR. The pre-activation of
    an edge's unit is the signed distance from the edge. Points on an edge are inside, up to
    rounding.

    Parameters
    ----------
    polygons : iterable of array-like of shape (n_vertices, 2)
        Vertices of each polygon, in clockwise or anticlockwise order. The first vertex may be
        repeated at the end.

    Returns
    -------
    Network

    Raises
    ------
    ValueError
        If a polygon is not convex, or has no area.
    """
    gates = [_polygon_gate(polygon, f"polygons[{i}]") for i, polygon in enumerate(polygons)]
    if not gates:
        raise ValueError("Expected at least one polygon.")
    return any_of(*gates)


def soften(network: Network, sharpness: float) -> Network:
    """Make a network trainable, by replacing its step units with logistic units.

    Each step unit becomes ``logistic(sharpness * pre_activation)``.

    Parameters
    ----------
    network : Network
        A network with step units. Its other units are not changed.
    sharpness : float
        Steepness of the logistic units. Larger values approximate the steps more closely, but give
        smaller gradients away from the boundary. Logic gates need about 10 to give the same
        answers. A polygon's edges blur over a distance of about 4 / `sharpness`.

    Returns
    -------
    Network
        A copy, which can be passed to ``MLPClassifier.from_network`` for training.
    """
    _check_network(network)
    if not (isinstance(sharpness, Real) and 0 < sharpness < np.inf):
        raise ValueError(f"sharpness must be positive and finite, got {sharpness!r}.")
    names = [*network.activations, network.output]
    if "step" not in names:
        raise ValueError(f"{network} has no step units to soften.")
    *activations, output = ("logistic" if name == "step" else name for name in names)
    unscaled = network.folded()
    soft = Network.from_weights(unscaled.coefs, unscaled.intercepts, activations, output)
    for name, coef, intercept in zip(names, soft.coefs, soft.intercepts, strict=True):
        if name == "step":
            coef *= sharpness
            intercept *= sharpness
    return soft


def _polygon_gate(polygon: ArrayLike, name: str) -> Network:
    vertices = _as_finite(polygon, name)
    if vertices.ndim != 2 or vertices.shape[1] != 2:
        raise ValueError(
            f"{name} must have shape (n_vertices, 2), got {vertices.shape}. "
            "To pass a single polygon, put it in a list."
        )
    edges = np.roll(vertices, -1, axis=0) - vertices
    lengths = np.hypot(*edges.T)
    # If vertices come from sines and cosines, the last may equal the first only up to rounding.
    distinct = lengths > 1e-12 * lengths.max(initial=0)
    if distinct.sum() < 3:
        raise ValueError(f"{name} needs at least three distinct vertices.")
    directions = (edges[distinct] @ [1, 1j]) / lengths[distinct]
    turns = np.angle(np.roll(directions, -1) / directions)
    if (abs(np.sin(turns)) < _ANGLE_TOL).all():
        raise ValueError(f"{name} has no area: its vertices lie on one line.")
    # A star also turns in only one direction, but its winding number is more than 1.
    winding_number = round(turns.sum() / (2 * np.pi))
    if (
        abs(winding_number) != 1
        or (winding_number * turns < -_ANGLE_TOL).any()
        or (abs(turns) >= np.pi).any()
    ):
        raise ValueError(
            f"{name} is not convex. List its vertices in order around it, or split it into "
            "convex pieces."
        )
    normals = winding_number * np.column_stack([-directions.imag, directions.real])
    pairs = zip(normals, vertices[distinct], strict=True)
    return all_of(*(half_plane(normal, -normal @ vertex) for normal, vertex in pairs))


def _as_finite(values: ArrayLike, name: str) -> Floats:
    array = as_numbers(values, name).astype(FLOAT64)
    if not np.isfinite(array).all():
        raise not_finite_error(name, FLOAT64)
    return array


def _check_network(network: object) -> None:
    if not isinstance(network, Network):
        raise TypeError(f"Expected a Network, got {type(network).__name__}.")


def _layers(gate: Network) -> list[_Layer]:
    _check_network(gate)
    if {*gate.activations, gate.output} != {"step"} or gate.layer_sizes[-1] != 1:
        raise ValueError(f"A gate must have only step units and one output, but got {gate}.")
    return list(zip(gate.coefs, gate.intercepts, strict=True))


def _gate(layers: Sequence[_Layer]) -> Network:
    coefs, intercepts = zip(*layers, strict=True)
    return Network.from_weights(coefs, intercepts, "step", "step", dtype=FLOAT64)


def _block_diagonal(blocks: Sequence[Floats]) -> Floats:
    matrix = np.zeros(np.sum([block.shape for block in blocks], axis=0))
    row = column = 0
    for block in blocks:
        height, width = block.shape
        matrix[row : row + height, column : column + width] = block
        row, column = row + height, column + width
    return matrix
