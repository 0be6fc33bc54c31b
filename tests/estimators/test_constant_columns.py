"""Under standardize=True, columns that never vary, or that begin to in a later call."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import mlp, problem

import fastnn
from fastnn import BayesianMLPRegressor, MLPClassifier, MLPRegressor

pytestmark = pytest.mark.no_new_native_code

CONTAINERS = [np.array, sparse.csr_array]


def with_column(X, values):
    return np.c_[X, np.broadcast_to(values, len(X))]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("constant", [0, 0.1, 1.7e9])
@pytest.mark.parametrize(
    "options",
    [{}, {"solver": "lbfgs", "n_init": 3}, {"dtype": "float32"}, {"hidden_layer_sizes": ()}],
    ids=str,
)
def test_a_column_that_never_varied_has_no_effect(container, constant, options):
    X, y = problem("regression")
    model = mlp("regression", standardize=True, **options)
    expected = model.fit(container(with_column(X, constant)), y).predict(with_column(X, constant))
    assert_array_equal(model.predict(with_column(X, -5e6)), expected)
    assert not model.coefs_[0][-1].any() and not model.input_jacobian(np.ones((1, 6)))[..., 5]
    assert_allclose(model.network_.folded().predict(with_column(X, 9))[:, 0], expected, atol=1e-5)


def test_a_column_that_varies_only_in_zero_weight_rows_has_no_effect():
    X, y = problem("regression")
    weights = np.arange(60) % 2
    model = mlp("regression", standardize=True).fit(with_column(X, 3 + 9 * weights), y, weights)
    assert_array_equal(model.predict(with_column(X, 500)), model.predict(with_column(X, 12)))


def test_a_constant_column_does_not_move_the_bayesian_mean():
    X, y = problem("regression")
    model = BayesianMLPRegressor(3, n_init=1, max_iter=3, random_state=0).fit(with_column(X, 2), y)
    assert_allclose(model.predict(with_column(X, 5e6)), model.predict(with_column(X, 2)), atol=1e-6)


@given(
    st.sampled_from(["squared_error", "gaussian", "poisson", "gamma"]),
    st.sampled_from(CONTAINERS),
    st.sets(st.integers(0, 4), min_size=1),
    st.sampled_from([(), (7,), (4, 3)]),
    st.floats(1e-3, 1e6),
)
def test_the_function_does_not_jump_when_columns_first_vary(loss, container, late, hidden, size):
    (X, y), late = problem("regression"), list(late)
    early, y = X.copy(), np.exp(y)
    early[:, late], X[:, late] = 2.5, 2.5 + size * X[:, late]
    model = mlp("regression", loss=loss, standardize=True, hidden_layer_sizes=hidden)
    before = model.partial_fit(container(early), y).predict(X)
    model.set_params(learning_rate_init=1e-12).partial_fit(container(X), y)
    assert_allclose(model.predict(X), before, atol=1e-7)
    expected = np.sqrt(np.mean((X[:, late] - 2.5) ** 2, axis=0))
    assert_allclose(model.network_.input_scale[late], expected)


@pytest.mark.parametrize("first_values", [[], [0.01]], ids=["zeros", "one small value"])
def test_partial_fit_learns_from_a_column_that_starts_late(rng, first_values):
    X = np.c_[rng.normal(size=(20_000, 2)), rng.uniform(0, 5000, 20_000)]
    X[:1500, 2] = 0
    X[600 : 600 + len(first_values), 2] = first_values
    y = X[:, 0] + (X[:, 2] - 2500) / 1000 > 0
    model = MLPClassifier(standardize=True, learning_rate_init=0.01, random_state=0)
    for first in range(0, 18_000, 500):
        model.partial_fit(X[first : first + 500], y[first : first + 500], classes=[False, True])
        model = pickle.loads(pickle.dumps(model))
    assert model.score(X[18_000:], y[18_000:]) > 0.95


@pytest.mark.parametrize("loss", ["squared_error", "gaussian", "tweedie"])
def test_partial_fit_learns_a_target_that_starts_late(rng, loss):
    X = rng.normal(size=(20_000, 2))
    y = 4000 * np.exp(X[:, 0] / 3) * (np.arange(20_000) >= 500)
    model = MLPRegressor(loss, standardize=True, learning_rate_init=0.01, random_state=0)
    for first in range(0, 18_000, 500):
        model.partial_fit(X[first : first + 500], y[first : first + 500])
    assert model.score(X[18_000:], y[18_000:]) > 0.95


def test_partial_fit_may_start_with_one_row(rng):
    Z = rng.normal(size=(2500, 3))
    X, y = Z * [1, 100, 0.01] + [0, 500, 3], 5000 + 1000 * Z.sum(axis=1)
    quick, usual = (MLPRegressor(standardize=True, random_state=0) for _ in range(2))
    for i in range(2000):
        quick.partial_fit(X[i : i + 1], y[i : i + 1])
        if i < 70:  # A weight keeps this one off the fast path for single rows.
            usual.partial_fit(X[i : i + 1], y[i : i + 1], [1.0])
    assert_allclose(quick.network_.input_scale, usual.network_.input_scale)
    assert quick.score(X[2000:], y[2000:]) > 0.95


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("constants", [[4], [0, 1, 2, 3, 4]], ids=["one", "all"])
@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_onnx_ignores_constant_columns_too(task, constants, dtype):
    onnxruntime = pytest.importorskip("onnxruntime")
    X, y = problem(task)
    model = mlp(task, standardize=True).fit(np.where(np.isin(range(5), constants), 3, X), y)
    graph = fastnn.onnx.to_onnx(model, dtype=dtype).SerializeToString()
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    found = session.run(None, {"X": X.astype(dtype)})[-1]
    assert_allclose(found, model.network_.predict(X), atol=1e-5)


@pytest.mark.parametrize("loss", ["squared_error", "gaussian", "tweedie"])
@pytest.mark.parametrize("hidden", [(), (7,)])
@pytest.mark.parametrize(("n_varied", "size"), [(3, 100), (20, 1e-3), (20, 300)])
def test_the_function_does_not_jump_when_a_late_scale_changes_again(loss, hidden, n_varied, size):
    X, y = problem("regression")
    options = {"standardize": True, "hidden_layer_sizes": hidden, "learning_rate_init": 0.02}
    model = mlp("regression", loss=loss, batch_size=10, **options)
    model.partial_fit(with_column(X, 0), 0 * y)
    varies, new = np.arange(60) < n_varied, with_column(X, y)
    model.partial_fit(with_column(X, varies), np.exp(y) * varies)
    old = model.network_
    before = old.predict(new)
    model.set_params(learning_rate_init=1e-30)
    model.partial_fit(with_column(X[:5], size), size * np.exp(y[:5]))
    assert old.coefs[0][-1].any() and model.network_.input_scale[-1] != old.input_scale[-1]
    assert model.network_.output_scale[0] != old.output_scale[0]
    assert_allclose(model.network_.predict(new), before, rtol=1e-9)


def test_single_rows_notice_when_a_constant_ends():
    X, y = problem("regression")
    model = mlp("regression", standardize=True).partial_fit(with_column(X, 0.1), y)
    for i, value in enumerate([0.1, 0.1, 0.1, 0.1, 2.1]):
        assert model.network_.input_scale[-1] == np.inf
        model.partial_fit(with_column(X[i : i + 1], value), y[i : i + 1])
    assert model.network_.input_scale[-1] == pytest.approx(2)
