"""Novikoff's bound, against known margins and against the perceptron itself."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog

from fastnn import Perceptron, mistake_bound

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
grids = arrays(int, st.tuples(st.integers(2, 12), st.just(3)), elements=st.integers(-4, 4),
               fill=st.nothing())  # fmt: skip


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
@pytest.mark.parametrize("gap", [1, 1e-6])
def test_a_known_margin(scale, gap):
    X = scale * np.array([[gap, 3], [gap, -3], [2, 0], [-gap, 1], [-1, -2]])
    found = mistake_bound(sparse.csr_array(X), list("bbbaa"), fit_intercept=False)
    assert found.separable
    assert_allclose([found.radius, found.margin], [scale * np.hypot(3, gap), scale * gap])
    assert_allclose(found.weights, [1, 0], atol=1e-9)
    assert_allclose(found.bound, 1 + 9 / gap**2)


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
        ([[0], [np.nan]], [0, 1], "NaN"),
        ([[0], [1]], [0, 1, 1], "inconsistent"),
    ],
)
def test_bad_input(X, y, message):
    with pytest.raises(ValueError, match=message):
        mistake_bound(X, y)
