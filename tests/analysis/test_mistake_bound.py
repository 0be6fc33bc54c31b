"""Novikoff's bound, against known margins and against the perceptron itself."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog, minimize
from sklearn.datasets import load_breast_cancer
from support import ctrl_c_every

from fastnn import Perceptron, mistake_bound
from fastnn._analysis import margin

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
grids = arrays(int, st.tuples(st.integers(2, 12), st.just(3)), elements=st.integers(-4, 4),
               fill=st.nothing())  # fmt: skip


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
@pytest.mark.parametrize("distance", [1, 1e-6])
def test_a_known_margin(scale, distance):
    X = scale * np.array([[distance, 3], [distance, -3], [2, 0], [-distance, 1], [-1, -2]])
    found = mistake_bound(sparse.csr_array(X), list("bbbaa"), fit_intercept=False)
    assert found.separable
    assert_allclose([found.radius, found.margin], [scale * np.hypot(3, distance), scale * distance])
    assert_allclose(found.weights, [1, 0], atol=1e-9)
    assert_allclose(found.bound, 1 + 9 / distance**2)


def signed(X, y):
    return np.column_stack([X, np.ones(len(X))]) * np.where(y, 1, -1)[:, np.newaxis]


def test_raw_breast_cancer_is_separable():
    X, y = load_breast_cancer(return_X_y=True)
    found = mistake_bound(X, y)
    assert found.separable
    margins = signed(X, y) @ found.weights
    assert_allclose(margins.min(), found.margin, rtol=1e-6)
    # By the KKT conditions, the best normal is a positive combination of the nearest rows.
    nearest = signed(X, y)[margins < found.margin * (1 + 1e-5)]
    multipliers = np.linalg.lstsq(nearest.T, found.weights, rcond=None)[0]
    assert (multipliers > 0).all()
    assert_allclose(multipliers @ nearest, found.weights, atol=1e-6)


@pytest.mark.parametrize("shape", [(60, 5), (30, 12), (8, 20)])
def test_the_margin_agrees_with_quadratic_programming(rng, shape):
    X = rng.normal(size=shape)
    y = X[:, 0] > np.median(X[:, 0])
    above = {"type": "ineq", "fun": lambda w: signed(X, y) @ w - 1}
    best = minimize(lambda w: w @ w, np.zeros(shape[1] + 1), constraints=above, tol=1e-10).x
    assert_allclose(mistake_bound(X, y).margin, 1 / np.linalg.norm(best), rtol=1e-5)


def test_separability_does_not_depend_on_units(rng):
    outcomes = set()
    for _ in range(30):
        X, y = rng.normal(size=(24, 11)), np.arange(24) % 2
        feasible = linprog(np.zeros(12), -signed(X, y), -np.ones(24), bounds=(None, None)).success
        outcomes.add(feasible)
        for moved in X, X * 10.0 ** rng.integers(-12, 12, 11), X + 1e8:
            found = mistake_bound(moved, y)
            assert found.separable == feasible
            assert not feasible or (signed(moved, y) @ found.weights > 0).all()
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    "normal", [[0, 0], [0.6, 0.8], [0.8, -0.6]], ids=["none", "wrong", "narrow"]
)
def test_an_unverified_result_raises(monkeypatch, normal):
    monkeypatch.setattr(margin, "_solve", lambda *_: (np.array(normal), np.array([0.5, 0.5])))
    with pytest.raises(np.linalg.LinAlgError, match="impossible to determine the margin"):
        mistake_bound([[0], [1]], [0, 1])


def test_ctrl_c_interrupts_the_search(rng):
    def handler(number, frame):
        while frame and frame.f_code.co_name != "_solve":
            frame = frame.f_back
        if frame and frame.f_locals.get("_", 0) > 2:
            raise KeyboardInterrupt

    X, y = rng.normal(size=(2000, 1000)), np.arange(2000) % 2
    with ctrl_c_every(0.02, handler), pytest.raises(KeyboardInterrupt):
        mistake_bound(X, y)


def test_the_bias_counts_as_a_weight():
    found = mistake_bound([[0], [1]], [0, 1])
    assert_allclose(found.weights, np.array([2, -1]) / 5**0.5)
    assert_allclose(found.bound, 10)
    assert mistake_bound([[0], [0]], [0, 1], fit_intercept=False) == (False, 0, 0, None, np.inf)


@quick
@given(grids, st.randoms(use_true_random=False))
def test_separability_agrees_with_linear_programming(X, random):
    y = np.array([-1, 1] + [random.choice([-1, 1]) for _ in X[2:]])
    points = np.column_stack([X, np.ones(len(X))]) * y[:, np.newaxis]
    feasible = linprog(np.zeros(4), -points, -np.ones(len(X)), bounds=(None, None)).success
    found = mistake_bound(X, y)
    assert found.separable == feasible == (found.bound < np.inf)


@quick
@given(grids, arrays(int, 3, elements=st.integers(-3, 3)), st.booleans(), st.integers(0, 99))
def test_mistakes_never_exceed_the_bound(X, normal, fit_intercept, seed):
    scores = X @ normal + fit_intercept / 2
    X, y = X[scores != 0], scores[scores != 0] > 0
    assume(len(set(y)) == 2)
    found = mistake_bound(X, y, fit_intercept)
    model = Perceptron(
        until_converged=True, max_iter=10**6, fit_intercept=fit_intercept, random_state=seed
    ).fit(X, y)
    assert model.converged_
    assert model.score(X, y) == 1
    assert model.n_mistakes_ <= found.bound * (1 + 1e-9)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[0], [1], [2]], [0, 1, 2], "two classes"),
        ([[0], [1]], [1, 1], "two classes"),
        ([[0, 0], [1.5e308, 1.5e308]], [0, 1], "too large"),
        ([[0], [np.nan]], [0, 1], "NaN"),
        ([[0], [1]], [0, 1, 1], "inconsistent"),
    ],
)
def test_bad_input(X, y, message):
    with pytest.raises(ValueError, match=message):
        mistake_bound(X, y)
