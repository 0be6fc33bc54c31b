"""Lazy updates: a step reaches only the first-layer rows of the columns in its batch."""

import pickle
import tracemalloc

import numpy as np
import pytest
from kernel_checks import assert_close
from numpy.testing import assert_allclose, assert_array_equal
from reference import RULES, Descent, Model
from scipy import sparse
from support import flat, mlp, snapshot

from fastnn import MLPClassifier, Network

LAZY = {"lazy_updates": True}


def sparse_problem(n_rows=60, n_columns=40, density=0.06):
    """Return sparse rows that leave every third column empty, and three classes."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)) * (rng.random((n_rows, n_columns)) < density)
    X[:, ::3] = 0
    return sparse.csr_matrix(X), rng.integers(3, size=n_rows)


def lazy_step(descent, X, y, s, rate):
    """Take the oracle's step, and undo it for the absent columns. Return the lazy loss."""
    model, absent = descent.model, ~X[s > 0].any(axis=0)
    frozen = np.flatnonzero(absent.repeat(model.coefs[0].shape[1]))
    before = [vector[frozen] for vector in (model.weights, descent.first, descent.second)]
    loss = descent.epoch(X, y, s, 0.2, np.arange(len(y)), len(y), rate)
    for vector, old in zip((model.weights, descent.first, descent.second), before, strict=True):
        vector[frozen] = old
    return loss - 0.1 * before[0] @ before[0] / s.sum()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("sizes", "n_rows", "batch"),
    [((40, 3), 60, 7), ((40, 19, 3), 20, 1), ((3500, 21, 3), 700, 600)],
    ids=["linear", "online", "weight blocks and micro-batches"],
)
def test_against_the_oracle(isa, dtype, rng, rule, sizes, n_rows, batch):
    X, y = sparse_problem(n_rows, sizes[0], 3 / sizes[0] ** 0.8)
    s = rng.uniform(0.5, 2, n_rows) * (batch == 1 or np.arange(n_rows) % 5 > 0)
    network = Network(sizes, "tanh", "softmax", dtype=dtype, random_state=0)
    options = {"solver": "sgd", "momentum": 0.8, "nesterovs_momentum": rule == "nesterov"}
    if rule == "adam":
        options = {"beta_1": 0.8, "beta_2": 0.95, "epsilon": 0.01}
    options |= {"alpha": 0.2, "batch_size": batch, "shuffle": False, "learning_rate_init": 0.02}
    model = MLPClassifier.from_network(network, **options, **LAZY)
    oracle, dense = Descent(Model(network), rule, 0.8, 0.95, 0.01), X.toarray()
    batches = np.split(np.arange(n_rows), range(batch, n_rows, batch))
    # The first call creates the moments, the second expands them to the whole network, and the
    # third updates them in place.
    for _ in range(3):
        losses = [lazy_step(oracle, dense[b], y[b], s[b], 0.02) * len(b) for b in batches]
        assert_close(model.partial_fit(X, y, s).loss_, sum(losses) / n_rows, dtype)
    assert_close(model.network_.weights, oracle.model.weights, dtype)
    assert_close(model._fitted_state.optimizer.whole().moments[0], oracle.first, dtype)


def test_it_is_the_usual_rule_where_every_column_occurs(rng):
    X, y = rng.normal(size=(50, 6)), rng.integers(3, size=50)
    options = {"batch_size": 16, "n_init": 2, "early_stopping": True, "weight_decay": 0.1}
    usual, lazy = (mlp("multiclass", **options, **more).fit(X, y) for more in ({}, LAZY))
    assert_allclose(flat(lazy), flat(usual), atol=1e-12)
    assert_allclose(lazy.validation_loss_curve_, usual.validation_loss_curve_)


def test_every_form_of_the_same_rows_gives_the_same_model():
    X, y = sparse_problem()
    X.data = np.ceil(np.abs(X.data))
    stored_zeros = sparse.csr_matrix(X.toarray() + 9)
    stored_zeros.data -= 9
    halves = sparse.csr_matrix((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), X.shape)
    expected = flat(mlp("multiclass", batch_size=8, **LAZY).fit(X, y))
    for rows in X.toarray(), X.toarray().tolist(), X.tocsc(), X.astype(int), stored_zeros, halves:
        before = pickle.dumps(rows)
        assert_array_equal(flat(mlp("multiclass", batch_size=8, **LAZY).fit(rows, y)), expected)
        assert pickle.dumps(rows) == before
    assert mlp("multiclass", **LAZY).fit(0 * X, y).n_iter_ == 4


@pytest.mark.parametrize("scoring", [None, "accuracy"])
def test_validation_rows_may_have_other_columns(scoring):
    X, y = sparse_problem()
    others = sparse.csr_matrix(np.roll(X.toarray(), 1, axis=1) * 30)
    model = mlp("multiclass", scoring=scoring, **LAZY).fit(X, y, X_val=others, y_val=y)
    assert model.best_validation_score_ == model.score(others, y)
    untrained = Network((40, 7, 3), random_state=0)
    assert_array_equal(model.coefs_[0][::3], untrained.coefs[0][::3])


def test_training_continues_identically_after_pickling_and_after_a_failure():
    X, y = sparse_problem()
    model = mlp("multiclass", **LAZY).fit(X, y)
    for rows in X[:5], X[5:6], X[6:30]:
        unpickled, before = pickle.loads(pickle.dumps(model)), snapshot(model)
        with pytest.raises(ValueError, match="non-finite"):
            model.partial_fit(sparse.csr_matrix(np.full(rows.shape, 1e308)), y[: rows.shape[0]])
        assert snapshot(model) == before
        for each in model, unpickled:
            each.partial_fit(rows, y[: rows.shape[0]])
        assert_array_equal(flat(model), flat(unpickled))
    for each in model, unpickled:
        each.set_params(lazy_updates=False).partial_fit(X, y)
    assert_array_equal(flat(model), flat(unpickled))


@pytest.mark.threaded
def test_threads_change_no_bit(eight_cores):
    X, y = sparse_problem(1200, 3500, 0.01)
    options = {"hidden_layer_sizes": 40, "batch_size": 600, "max_iter": 2} | LAZY
    one, *more = (flat(mlp("multiclass", n_threads=n, **options).fit(X, y)) for n in (1, 2, 5))
    assert_array_equal(more, [one, one])


def test_no_call_copies_the_first_layer():
    X, y = sparse_problem()
    X.resize(60, 2**17)
    model = mlp("regression", warm_start=True, early_stopping=True, **LAZY).fit(X, y)
    tracemalloc.start()
    try:
        model.fit(X, y).set_params(early_stopping=False).partial_fit(X[:1], y[:1])
        model.partial_fit(X, y).predict(X)
        assert tracemalloc.get_traced_memory()[1] < model.coefs_[0].nbytes / 20
    finally:
        tracemalloc.stop()


def test_the_model_keeps_no_rows():
    X, y = sparse_problem(20_000)
    mlp("multiclass", **LAZY).fit(X[:50], y[:50])  # imports are not counted
    tracemalloc.start()
    try:
        model = mlp("multiclass", max_iter=1, **LAZY).fit(X, y)
        assert tracemalloc.get_traced_memory()[0] < X.data.nbytes / 3 and model.t_
    finally:
        tracemalloc.stop()


def test_what_it_cannot_be_combined_with():
    with pytest.raises(ValueError, match="MaxAbsScaler"):
        mlp("multiclass", standardize=True, **LAZY).fit(*sparse_problem())
    with pytest.warns(UserWarning, match="lazy_updates=True has no effect"):
        mlp("multiclass", solver="lbfgs", **LAZY).fit(*sparse_problem())
