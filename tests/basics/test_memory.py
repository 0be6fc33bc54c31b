"""Training and prediction copy no inputs, and make no one-hot targets."""

import numpy as np
import pytest
from allocations import BUDGET, N_COLUMNS, N_ROWS, peak
from scipy import sparse
from support import mlp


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
