"""The compiled solvers against SciPy and plain NumPy, on functions that are not networks."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize, rosen, rosen_der
from sklearn import neural_network
from sklearn.datasets import load_diabetes, load_iris
from sklearn.preprocessing import scale

from fastnn import MLPClassifier, MLPRegressor, _minimizers

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
CURVATURES = {
    _minimizers.GradientDescent: 0.9,
    _minimizers.ConjugateGradients: 0.4,
    _minimizers.LBFGS: 0.9,
    _minimizers.BFGS: 0.9,
}


def rosenbrock(w):
    return rosen(w), rosen_der(w)


def iterates(kind, function, start, count):
    minimizer, found = kind(function, start, 0, count, 10**6), [start]
    while minimizer.stop is None:
        minimizer.iterate(np.empty(1))
        found.append(minimizer.copy_weights())
    return np.array(found[: minimizer.n_iter + 1])


@pytest.mark.parametrize("size", [2, 7, 16, 45])
@pytest.mark.parametrize("factor", [1e-3, 1, 1e4])  # These call for longer and shorter steps.
def test_lbfgs_takes_scipys_steps(isa, rng, size, factor):
    def function(w):
        return factor * rosen(w / 30), factor * rosen_der(w / 30) / 30

    expected = [start := 30 * rng.normal(size=size)]
    options = {"maxiter": 15, "gtol": 0, "ftol": 0}
    minimize(
        function,
        start,
        jac=True,
        method="L-BFGS-B",
        callback=lambda w: expected.append(w.copy()),
        options=options,
    )
    assert_allclose(iterates(_minimizers.LBFGS, function, start, 15), expected, atol=1e-6)


@pytest.mark.parametrize("n_iter", [1, 2, 5, 10])
@pytest.mark.parametrize("load", [load_iris, load_diabetes])
def test_lbfgs_follows_scikit_learn(load, n_iter):
    X, y = load(return_X_y=True)
    ours = MLPClassifier if load is load_iris else MLPRegressor
    options = {"solver": "lbfgs", "max_iter": n_iter, "random_state": 0}
    theirs = getattr(neural_network, ours.__name__)(**options).fit(scale(X), y)
    for a, b in zip(ours(**options).fit(scale(X), y).coefs_, theirs.coefs_, strict=True):
        assert_allclose(a, b, atol=1e-6)


@pytest.mark.parametrize("size", [2, 5, 16, 17, 50])
def test_bfgs_follows_the_self_scaled_formula(isa, rng, size):
    points = iterates(
        _minimizers.BFGS, lambda w: (rosen(w) / 1e3, rosen_der(w) / 1e3), rng.normal(size=size), 12
    )
    gradients, H, scalings = np.array([rosen_der(w) for w in points]) / 1e3, np.eye(size), []
    for s, y, g in zip(
        np.diff(points, axis=0), np.diff(gradients, axis=0), gradients, strict=False
    ):
        direction = -H @ g
        assert_allclose(s / np.linalg.norm(s), direction / np.linalg.norm(direction), atol=1e-7)
        scalings.append(min(1, s @ y / (s @ np.linalg.solve(H, s))))
        V = np.eye(size) - np.outer(s, y) / (s @ y)
        H = V @ (H / scalings[-1]) @ V.T + np.outer(s, s) / (s @ y)
    assert len(scalings) == 12 and min(scalings) < 0.9


@pytest.mark.parametrize("kind", CURVATURES)
@settings(max_examples=20, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32 - 1), size=st.integers(2, 20))
def test_every_step_meets_the_strong_wolfe_conditions(kind, seed, size):
    points = iterates(kind, rosenbrock, 2 * np.random.default_rng(seed).normal(size=size), 6)
    assert len(points) == 7
    for before, after in pairwise(points):
        first, last = (rosen_der(w) @ (after - before) for w in (before, after))
        assert rosen(after) <= rosen(before) + 1e-3 * first
        assert abs(last) <= CURVATURES[kind] * -first * (1 + 1e-9)


@pytest.mark.parametrize("kind", CURVATURES)
def test_a_wrong_gradient_fails_and_leaves_the_start(kind):
    start = np.array([3.0, -2.0])
    minimizer = kind(lambda w: (rosen(w), -rosen_der(w)), start, 1e-4, 100, 1000)
    minimizer.iterate(np.empty(100))
    assert (minimizer.stop, minimizer.n_iter, minimizer.value) == ("failed", 0, rosen(start))
    assert_array_equal(minimizer.copy_weights(), start)


def test_the_default_tol_does_not_stop_bfgs_on_a_precise_fit(rng):
    X = rng.uniform(-1, 1, (400, 2))
    y = np.sin(2 * X[:, 0]) * X[:, 1]
    options = {"activation": "tanh", "alpha": 0, "max_iter": 2500, "random_state": 0}
    errors = {}
    for solver, tol in ("bfgs", 1e-4), ("lbfgs", 0):
        model = MLPRegressor(hidden_layer_sizes=(8, 8), solver=solver, tol=tol, **options)
        errors[solver] = np.std(model.fit(X[:300], y[:300]).predict(X[300:]) - y[300:])
    assert errors["bfgs"] < min(5e-5, errors["lbfgs"] / 10)


def test_bfgs_refuses_a_large_network():
    with pytest.raises(ValueError, match=r"bfgs.*GB of memory.*lbfgs"):
        MLPRegressor(hidden_layer_sizes=(100, 100), solver="bfgs").fit(np.eye(3), np.ones(3))
