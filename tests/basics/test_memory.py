"""Training and prediction copy no inputs, and make no one-hot targets."""

import os

import numpy as np
import pytest
from allocations import BUDGET, N_COLUMNS, N_ROWS, peak
from numpy.testing import assert_array_equal
from scipy import sparse
from support import mlp

from fastnn import (
    AutoMLPClassifier,
    BayesianMLPRegressor,
    MLPClassifier,
    MLPRegressor,
    Network,
    Perceptron,
)
from fastnn._estimators import problem_setup

pytestmark = pytest.mark.measures_process_memory


@pytest.fixture(scope="module")
def X():
    return np.random.default_rng(0).uniform(0, 2, (N_ROWS, N_COLUMNS))


@pytest.mark.parametrize("stored", ["float64", "float32", "uint8"])
@pytest.mark.parametrize(
    "parameters", [{}, {"dtype": "float32"}, {"early_stopping": True}, {"solver": "lbfgs"}], ids=str
)
def test_inputs_are_not_copied(X, stored, parameters):
    X, y = X.astype(stored, copy=False), np.arange(N_ROWS) % 3
    model = mlp("multiclass", max_iter=1, n_threads=1, **parameters)
    assert peak(model.fit, X, y) < BUDGET
    assert peak(model.predict_proba, X) < BUDGET


def test_sparse_inputs_stay_sparse(X):
    X, model = sparse.csr_array(X * (X > 1.5)), mlp("regression", max_iter=1, n_threads=1)
    assert X.data.nbytes > BUDGET
    assert peak(model.fit, X, np.ones(N_ROWS)) < BUDGET
    assert peak(model.predict, X) < BUDGET


@pytest.mark.parametrize("early_stopping", [False, True])
def test_classes_are_not_one_hot(X, early_stopping):
    model = mlp("multiclass", max_iter=1, n_threads=1, early_stopping=early_stopping)
    assert peak(model.fit, X[:, :4], np.arange(N_ROWS) % N_COLUMNS) < BUDGET
    assert peak(model.predict, X[:, :4]) < BUDGET


def test_prediction_holds_one_block(X):
    model = mlp("regression", hidden_layer_sizes=N_COLUMNS, n_threads=1).fit(X[:9, :4], X[:9, 0])
    assert peak(model.predict, X[:, :4]) < BUDGET / 4


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_perceptron_s_prediction_holds_one_block(X, container):
    X = container(X[:, :4])
    model = Perceptron(max_iter=1).fit(X[:900], np.arange(900) % N_COLUMNS)
    assert peak(model.predict, X) < BUDGET
    assert_array_equal(model.predict(X), model.decision_function(X).argmax(axis=1))


@pytest.mark.parametrize(
    ("n_features", "parameters"),
    [
        *((300, {"solver": name}) for name in ("adam", "sgd", "lbfgs", "cg", "gd", "newton-cg")),
        (6, {"solver": "bfgs"}),
        (6, {"solver": "lm", "max_iter": 1}),
        # Nearly all the memory is the batch's buffers in the first case, and padding in the second.
        (1, {"hidden_layer_sizes": 20_000, "batch_size": 600, "max_iter": 1}),
        (5000, {"hidden_layer_sizes": 1, "batch_size": 2}),
    ],
    ids=str,
)
def test_the_memory_check_is_close_to_what_a_fit_takes(monkeypatch, rng, n_features, parameters):
    X, estimates = rng.normal(size=(600 if n_features == 1 else 8, n_features)), []
    model = mlp("regression", **{"hidden_layer_sizes": 300, "max_iter": 12, "tol": 0} | parameters)
    model.fit(X, X[:, 0])  # The first fit imports modules, which must not be counted.
    monkeypatch.setattr(
        problem_setup, "check_fits", lambda n_bytes, what: estimates.append(n_bytes)
    )
    taken = peak(model.fit, X, X[:, 0])
    least = 0.9 if os.name == "nt" else 0.95  # NumPy reuses no temporary arrays on Windows
    assert least * taken < estimates[0] < 2 * taken


@pytest.mark.parametrize("cls", [MLPRegressor, BayesianMLPRegressor])
def test_too_many_layers_are_refused(cls):
    with pytest.raises(ValueError, match="at most 10,000 hidden layers"):
        cls(hidden_layer_sizes=range(1, 10**12)).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match="at most 10,000 hidden layers"):
        Network(range(1, 10**12))


@pytest.mark.parametrize(
    ("cls", "limit"), [(MLPClassifier, 100_000), (Perceptron, 100_000), (AutoMLPClassifier, 10_000)]
)
def test_too_many_classes_are_refused(cls, limit):
    with pytest.raises(ValueError, match=f"limit is {limit:,} classes"):
        cls().fit(np.ones((limit + 1, 1)), np.arange(limit + 1))


def test_an_ensemble_whose_logits_would_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr("fastnn._basics.memory._PHYSICAL_BYTES", 2**30)
    with pytest.raises(MemoryError, match="9,000 classes"):
        AutoMLPClassifier().fit(np.ones((18_000, 1)), np.arange(18_000) // 2)
