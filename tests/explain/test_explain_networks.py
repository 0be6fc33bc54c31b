"""Explanations of networks and MLPs, against the rescale rule in plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from allocations import peak
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import ACTIVATIONS
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.exceptions import NotFittedError

from fastnn import (
    BayesianMLPRegressor,
    MLPClassifier,
    MLPRegressor,
    Network,
    Perceptron,
    explain,
)
from fastnn._explain import graph

FUNCTIONS = {name: pair[0] for name, pair in ACTIVATIONS.items()} | {
    "step": lambda a: 1.0 * (a >= 0)
}
X = np.random.default_rng(0).normal(size=(60, 4)) * [1, 10, 0.1, 1] + [0, 100, 0, 0]
SIGNAL = X[:, 0] * X[:, 3] + (X[:, 1] - 100) / 10


def rescale(function, x, b, parts):
    """Apply a function to two vectors, and scale each input's part of their difference."""
    secants = np.divide(function(x) - function(b), x - b, out=np.zeros_like(x), where=x != b)
    return function(x), function(b), parts * secants


def one_pair(network, x, b):
    """Carry the inputs' parts forwards, whereas the product carries multipliers backwards."""
    parts = np.diag(x - b)
    functions = [FUNCTIONS[name] for name in network.activations]
    functions.append(np.exp if network.output == "exp" else FUNCTIONS["identity"])
    for W, bias, function in zip(network.coefs, network.intercepts, functions, strict=True):
        x, b, parts = rescale(function, x @ W + bias, b @ W + bias, parts @ W)
    return parts


def oracle(network, rows, background):
    return np.array([np.mean([one_pair(network, x, b) for b in background], axis=0) for x in rows])


def totals(explanation):
    return explanation.base_values + explanation.values.sum(axis=1)


@pytest.mark.parametrize("activation", FUNCTIONS)
def test_every_activation_matches_the_oracle(activation, isa):
    network = Network((4, 19, 7, 3), activation, random_state=0)
    rows = np.random.default_rng(1).normal(size=(12, 4))
    found = explain(network, rows[:5], rows[3:])
    assert_allclose(found.values, oracle(network, rows[:5], rows[3:]), atol=1e-10)
    assert_allclose(totals(found), network.predict(rows[:5]), atol=1e-10)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    sizes=st.lists(st.sampled_from([1, 2, 9, 16, 33, 130]), min_size=2, max_size=4),
    activation=st.sampled_from(["relu", "tanh", "softplus"]),
    output=st.sampled_from(["identity", "exp"]),
    density=st.sampled_from([0, 0.3, 1]),
    n_rows=st.integers(1, 3),
    n_background=st.integers(1, 9),
)
def test_any_shape_matches_the_oracle(sizes, activation, output, density, n_rows, n_background):
    network, rng = Network(sizes, activation, output, random_state=0), np.random.default_rng(0)
    shape = n_rows + n_background, sizes[0]
    rows, background = np.split(rng.normal(size=shape) * (rng.random(shape) < density), [n_rows])
    expected = oracle(network, rows, background)
    found = explain(network, sparse.csc_array(rows), background).values
    assert_allclose(found, expected[..., 0] if sizes[-1] == 1 else expected, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize("output", ["identity", "sorted"])
def test_sums_hold_at_any_scale(output, scale):
    network = Network((4, 9, 5), "relu", output, random_state=0)
    for intercept in network.intercepts:
        intercept[:] = 0
    rows = np.random.default_rng(1).normal(size=(20, 4)) * scale
    found = explain(network, rows, rows[:7])
    assert_allclose(totals(found), network.predict(rows), atol=1e-12 * scale)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("offset", [1.7e9, -1e13])
@pytest.mark.parametrize(
    "model",
    [
        MLPRegressor(standardize=True, max_iter=20, random_state=0),
        BayesianMLPRegressor(3, n_init=2, max_iter=5, random_state=0),
    ],
    ids=["mlp", "bayesian"],
)
def test_sums_hold_for_a_column_far_from_zero(model, offset, form):
    rows = X + np.array([0, offset, 0, 0])
    found = explain(model.fit(rows, SIGNAL), form(rows[:9]), form(rows[9:]))
    assert_allclose(totals(found), model.predict(rows[:9]), rtol=0, atol=1e-12)


def test_sorting_is_the_rule_for_a_minimum_and_a_maximum():
    sorter = Network.from_weights([np.eye(2)], [np.zeros(2)], output="sorted")
    # With r = relu(u - v), and u = relu(u) - relu(-u), the outputs are u - r and v + r.
    first = [[1, -1, 0, 0, 1], [0, 0, 1, -1, -1]]
    second = [[1, 0], [-1, 0], [0, 1], [0, -1], [-1, 1]]
    relus = Network.from_weights([first, second], [np.zeros(5), np.zeros(2)])
    assert_allclose(
        explain(sorter, X[:, ::3], X[:9, ::3]).values,
        oracle(relus, X[:, ::3], X[:9, ::3]),
        atol=1e-12,
    )


@pytest.mark.parametrize("activation", ["tanh", "logistic", "softplus"])
def test_changes_that_cancel_get_the_derivative(activation):
    network = Network.from_weights([[[1.0], [1.0]], [[1.0]]], [[0.0], [0.0]], activation)
    slope = ACTIVATIONS[activation][1](np.array(0.3))
    assert_allclose(
        explain(network, [[0.1, 0.2]], [[0.3, 0]]).values, [[-0.2 * slope, 0.2 * slope]]
    )


def test_a_gaussian_network_explains_its_deviations_too():
    network = Network((4, 5, 4), "tanh", "gaussian", random_state=0)
    assert_allclose(totals(explain(network, X, X[:9])), network.predict(X), atol=1e-10)


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({}, SIGNAL),
        ({"hidden_layer_sizes": ()}, SIGNAL),
        ({}, np.column_stack([SIGNAL, 1000 * X[:, 0]])),
        ({"loss": "poisson"}, 50 * np.exp(SIGNAL / 2)),
        ({"loss": "gaussian"}, 9 * SIGNAL),
        ({"loss": "gaussian"}, X[:, :2]),
        ({"loss": "quantile", "quantile": [0.1, 0.45, 0.5, 0.55, 0.9]}, 9 * SIGNAL),
        ({"loss": "quantile", "quantile": [0.3]}, SIGNAL),
        ({"loss": "quantile", "quantile": 0.3}, SIGNAL),
        ({"monotonic_cst": [0, 1, 0, 0]}, SIGNAL),
    ],
)
def test_a_regressor_sums_to_its_predictions(options, y):
    model = MLPRegressor(standardize=True, max_iter=3, random_state=0, **options).fit(X, y)
    found, predictions = explain(model, X, X[:20]), model.predict(X)
    assert found.base_values.shape == predictions.shape
    assert_allclose(totals(found), predictions, atol=1e-9)
    assert_allclose(found.base_values[0], predictions[:20].mean(axis=0), atol=1e-9)


@pytest.mark.parametrize("y", [SIGNAL, X[:, :2]])
def test_the_bayesian_regressor_sums_to_its_predictions(y):
    model = BayesianMLPRegressor(3, n_init=2, max_iter=5, random_state=0).fit(X, y)
    assert_allclose(totals(explain(model, X, X[:20])), model.predict(X), atol=1e-9)


def test_a_classifier_sums_to_its_logits():
    model = MLPClassifier(standardize=True, max_iter=3, random_state=0)
    binary = explain(model.fit(X, np.where(SIGNAL > 0, "yes", "no")), X, X[:9])
    assert_allclose(expit(totals(binary)), model.predict_proba(X)[:, 1])
    assert binary.values.shape == X.shape and binary.output_names is None
    classes = explain(model.fit(X, np.array(list("abc"))[np.digitize(SIGNAL, [-1, 1])]), X, X[:9])
    assert_allclose(softmax(totals(classes), axis=1), model.predict_proba(X))
    assert classes.values.shape == (*X.shape, 3) and classes.output_names == list("abc")
    labels = explain(model.fit(X, X[:, 2:] > 0), X, X[:9])
    assert_allclose(expit(totals(labels)), model.predict_proba(X))
    model = MLPClassifier.from_network(Network((4, 3, 2), "tanh", "softmax", random_state=0))
    assert_allclose(expit(totals(explain(model, X, X[:9]))), model.predict_proba(X)[:, 1])


def test_ignored_and_equal_columns_get_exactly_zero():
    training = X * [1, 1, 0, 1]
    model = MLPRegressor(standardize=True, max_iter=3, random_state=0).fit(training, SIGNAL)
    rows = np.column_stack([X[:, 0], np.full(len(X), 100.1), X[:, 2:]])
    values = explain(model, rows[:9], rows[9:]).values
    assert not values[:, 1:3].any() and values[:, ::3].all()


def test_every_container_gives_the_same_result():
    rows = np.random.default_rng(0).integers(0, 3, (20, 4))
    model = MLPRegressor(standardize=True, max_iter=3, random_state=0).fit(rows, SIGNAL[:20])
    expected, matrix = explain(model, 1.0 * rows, 1.0 * rows), sparse.csr_array(rows / 2)
    repeated = sparse.csr_array(
        (matrix.data.repeat(2), matrix.indices.repeat(2), 2 * matrix.indptr), rows.shape
    )
    forms = [rows.astype(dtype, order="F") for dtype in ("u1", "f2", "f4", ">f8", object)]
    for form in *forms, rows.tolist(), pd.DataFrame(rows), sparse.coo_matrix(rows), repeated:
        for explained in model, model.network_:
            found = explain(explained, form, form)
            assert_array_equal(found.values, expected.values)
            assert_array_equal(found.data, rows)
    assert repeated.nnz == 2 * matrix.nnz and expected.feature_names == ["x0", "x1", "x2", "x3"]


@pytest.mark.threaded
def test_blocks_and_threads_do_not_change_the_result(monkeypatch):
    network = Network((4, 20, 3), "tanh", "sorted", random_state=0)
    expected = explain(network, X, X)
    monkeypatch.setattr(graph, "thread_count", lambda *_: 3)
    assert_array_equal(explain(network, X, X).values, expected.values)
    monkeypatch.setattr(graph, "_BLOCK_ROWS", 17)
    monkeypatch.setattr(graph, "_BLOCK_BACKGROUND", 23)
    assert_allclose(explain(network, X, X).values, expected.values, atol=1e-12)
    assert_allclose(explain(network, X, X).base_values, expected.base_values)


@pytest.mark.no_new_native_code
@pytest.mark.parametrize(("n_rows", "n_background"), [(600, 600), (1, 10_000)])
def test_memory_does_not_grow_with_the_pairs(n_rows, n_background):
    network = Network((2, 64, 1), output="exp", random_state=0)
    rows = np.random.default_rng(0).normal(size=(10_000, 2))
    assert peak(explain, network, rows[:n_rows], rows[:n_background]) < 4e6


def test_bad_input_is_refused():
    frame, network = pd.DataFrame(X, columns=list("abcd")), Network((4, 1), output="exp")
    model = MLPRegressor(max_iter=1).fit(frame, SIGNAL)
    assert explain(model, frame, frame).feature_names == list("abcd")
    network.weights = np.ones(5)
    for arguments, error, message in [
        ((MLPRegressor(), X, X), NotFittedError, "not fitted"),
        ((Perceptron(), X, X), TypeError, "Perceptron"),
        ((model, frame, frame.iloc[:, ::-1]), ValueError, "same order"),
        ((network, frame, frame.iloc[:, ::-1]), ValueError, "same order"),
        ((model, frame, frame.assign(a=np.nan)), ValueError, "background contains NaN"),
        ((network, X, X[:, :3]), ValueError, "background has 3 features"),
        ((network, X, X[:0]), ValueError, "at least one row"),
        ((network, 100 * X, X), ValueError, "not finite"),
    ]:
        with pytest.raises(error, match=message):
            explain(*arguments)
