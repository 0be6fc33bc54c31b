"""Gates against truth tables, and polygons against ray casting."""

import pickle
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import run_python

from fastnn import MLPClassifier, Network
from fastnn.threshold import (
    all_of,
    any_of,
    at_least,
    bits,
    half_plane,
    negate,
    polygon_network,
    soften,
)

TABLE = list(product([0, 1], repeat=4))
SQUARE = [(0, 0), (2, 0), (2, 2), (0, 2)]

# A formula is an input's number, ("not", formula), or (k, formulas).
formulas = st.recursive(
    st.integers(0, 3),
    lambda inner: (
        st.tuples(st.just("not"), inner)
        | st.lists(inner, min_size=1, max_size=4).flatmap(
            lambda parts: st.tuples(st.integers(1, len(parts)), st.just(parts))
        )
    ),
    max_leaves=12,
)


def evaluate(formula, row):
    if isinstance(formula, int):
        return bool(row[formula])
    head, rest = formula
    return not evaluate(rest, row) if head == "not" else sum(evaluate(f, row) for f in rest) >= head


def build(formula):
    if isinstance(formula, int):
        return bits(4)[formula]
    head, rest = formula
    return negate(build(rest)) if head == "not" else at_least(head, *map(build, rest))


def contains(polygon, x, y):
    """Count the edges that a ray to the right crosses."""
    edges = zip(polygon, [*polygon[1:], polygon[0]], strict=True)
    crossed = [
        (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0)
        for (x0, y0), (x1, y1) in edges
    ]
    return sum(crossed) % 2 == 1


def outputs(network, X):
    return network.predict(X)[:, 0].tolist()


@given(formulas)
def test_any_formula_has_its_truth_table_hard_or_soft(formula):
    expected, gate = [evaluate(formula, row) for row in TABLE], build(formula)
    assert outputs(gate, TABLE) == expected
    assert np.allclose(outputs(soften(gate, 20), TABLE), expected, atol=0.01)


def test_gates_compose_at_unequal_depths_and_leave_their_parts_alone():
    a, b, c, d = bits(4)
    before = a.weights.copy()
    gate = any_of(d, all_of(a, negate(any_of(b, negate(c)))))
    gate = pickle.loads(pickle.dumps(gate))
    assert outputs(gate, TABLE) == [d or (a and not (b or not c)) for a, b, c, d in TABLE]
    soften(a, 5), negate(a)
    assert (a.weights == before).all()


def test_a_half_plane_includes_its_boundary_and_its_negation_does_not():
    gate, X = half_plane([1, -2], 1), [[0, 0], [1, 1], [0, 1]]
    assert outputs(gate, X) == [1, 1, 0] and outputs(negate(gate), X) == [0, 0, 1]


@given(st.lists(st.integers(3, 9), min_size=1, max_size=3), st.integers(0, 999), st.integers(-9, 9))
def test_polygons_agree_with_ray_casting(sides, seed, exponent):
    rng, scale, polygons = np.random.default_rng(seed), 10.0**exponent, []
    for n in sides:
        angles = np.sort(rng.uniform(0, 2 * np.pi, n))
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        # A linear map keeps it convex, and reverses its direction half the time.
        polygons.append(scale * (circle @ rng.normal(size=(2, 2)) + rng.normal(size=2)))
    X = np.vstack([rng.normal(p.mean(axis=0), p.std(axis=0), (60, 2)) for p in polygons])
    network = polygon_network(polygons)
    assert network.layer_sizes == (2, sum(sides), len(sides), 1)
    assert outputs(network, X) == [any(contains(p, *row) for p in polygons) for row in X]


@pytest.mark.parametrize(
    "square", [SQUARE, SQUARE[::-1], [*SQUARE, (0, 0)], [(0, 0), (1, 0), (1, 0), *SQUARE[1:]]]
)
def test_edges_are_inside_however_the_vertices_are_listed(square):
    X = list(product(range(-1, 4), repeat=2))
    assert outputs(polygon_network([square]), X) == [0 <= x <= 2 and 0 <= y <= 2 for x, y in X]


def test_a_ring_may_close_up_to_rounding():
    angles = np.linspace(0, 2 * np.pi, 7)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    assert polygon_network([ring]).layer_sizes == (2, 6, 1, 1)


@pytest.mark.parametrize(
    ("polygon", "message"),
    [
        ([(0, 0), (2, 0), (1, 0.5), (1, 2)], "not convex"),
        ([(0, 0), (2, 2), (2, 0), (0, 2)], "not convex"),
        ([(np.cos(a), np.sin(a)) for a in np.arange(5) * 0.8 * np.pi], "not convex"),
        ([(0, 0), (3, 0), *SQUARE[1:]], "not convex"),
        ([(0, 0), (1, 1), (3, 3)], "no area"),
        ([(0, 0), (1, 1), (0, 0)], "three distinct"),
        (np.empty((0, 2)), "three distinct"),
        ([(0, 0), (1, 0), (np.nan, 1)], "NaN"),
        ((0, 0), "put it in a list"),
    ],
)
def test_a_bad_polygon_is_named(polygon, message):
    with pytest.raises(ValueError, match=rf"polygons\[1\].*{message}"):
        polygon_network([SQUARE, polygon])


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (polygon_network, [[]], "at least one polygon"),
        (half_plane, [[[1, 2]]], "one number for each input"),
        (half_plane, [[1, 2], np.inf], "infinity"),
        (bits, [0], "positive integer"),
        (all_of, [], "at least one gate"),
        (all_of, [bits(2)], "Expected a Network, got tuple"),
        (at_least, [3, *bits(2)], "from 1 to the number of gates, 2"),
        (at_least, [1.5, *bits(2)], "integer"),
        (any_of, [*bits(1), *bits(2)], "same number of inputs"),
        (negate, [Network((2, 2, 1), "tanh", "step")], "only step units"),
        (negate, [Network((2, 2), output="step")], "one output"),
        (soften, [*bits(1), 0], "positive"),
        (soften, [Network((2, 2, 1)), 1], "no step units"),
    ],
)
def test_invalid_arguments_raise(function, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function(*arguments)


def test_soften_changes_only_the_steps(rng):
    network, X = Network((2, 3, 3, 1), ["tanh", "step"], random_state=0), rng.normal(size=(9, 2))
    (w0, w1, w2), (b0, b1, b2) = network.coefs, network.intercepts
    expected = 1 / (1 + np.exp(-3 * (np.tanh(X @ w0 + b0) @ w1 + b1))) @ w2 + b2
    assert np.allclose(soften(network, 3).predict(X), expected)


@pytest.mark.parametrize("solver", ["adam", "lbfgs", "lm"])
def test_only_a_softened_network_trains(rng, solver):
    X = rng.uniform(-1, 3, (400, 2))
    y = [int(contains(SQUARE, *row)) for row in X]
    misplaced = polygon_network([np.add(SQUARE, 0.4)])
    with pytest.raises(ValueError, match="soften"):
        MLPClassifier.from_network(misplaced, solver=solver).fit(X, y)
    options = {"learning_rate_init": 0.05} if solver == "adam" else {}
    model = MLPClassifier.from_network(soften(misplaced, 5), solver=solver, random_state=0)
    assert model.score(X, y) < 0.9 and model.set_params(**options).fit(X, y).score(X, y) > 0.97


def test_it_loads_on_first_use_and_needs_only_numpy():
    script = """
import sys, fastnn
assert "fastnn.threshold" not in sys.modules
fastnn.threshold.soften(fastnn.threshold.polygon_network([[(0, 0), (1, 0), (0, 1)]]), 5)
print(sorted({"scipy", "sklearn", "matplotlib"} & set(sys.modules)))
"""
    result = run_python("-c", script)
    assert result.stdout == "[]\n", result.stderr
