"""Dropout, decoupled weight decay, schedules that depend on max_iter, and class weights."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import Descent, Model
from sklearn.utils import compute_sample_weight

from fastnn import MLPClassifier, MLPRegressor, Network
from fastnn._native import dispatch


def dropout_masks(width, rate, batch_size, dtype="float64", n_rows=40):
    """Read the masks off plain SGD steps, in which row i alone moves row i of the weights."""
    coefs = [np.zeros((n_rows, width)), np.full((width, 1), 0.01)]
    options = {"solver": "sgd", "momentum": 0, "shuffle": False, "random_state": 0, "dtype": dtype}
    model = MLPRegressor.from_weights(
        coefs, [np.zeros(width), [0]], "identity", dropout=rate, batch_size=batch_size, **options
    )
    return model.partial_fit(np.eye(n_rows), np.ones(n_rows)).coefs_[0] != 0


def test_dropout_drops_the_given_fraction_of_units_independently():
    kept = dropout_masks(500, 0.3, 40, n_rows=400)
    assert kept.mean() == pytest.approx(0.7, abs=0.005)
    for correlations in np.corrcoef(kept), np.corrcoef(kept.T):
        assert np.abs(np.triu(correlations, 1)).max() < 0.28  # 5.6 standard errors


def test_masks_depend_on_neither_kernels_nor_batches(isa, dtype):
    found = [dropout_masks(37, 0.5, size, dtype) for size in (1, 7, 40)]
    dispatch.use_isa("portable")
    for mask in found:
        assert_array_equal(mask, dropout_masks(37, 0.5, 40))


@pytest.mark.parametrize("activation", ["relu", "tanh", "identity"])
def test_a_dropout_step_is_the_gradient_of_the_thinned_network(isa, rng, activation):
    network = Network((3, 20, 20, 1), activation, random_state=0)
    x, y = rng.normal(size=(1, 3)), [2.0]
    options = {"solver": "sgd", "momentum": 0, "alpha": 0, "dropout": 0.25, "random_state": 0}
    model = MLPRegressor.from_network(network, **options).partial_fit(x, y)

    thinned = Model(network)
    gains = [(model.intercepts_[i] != network.intercepts[i]) / 0.75 for i in range(2)]
    assert all(0 < np.count_nonzero(gain) < 20 for gain in gains)
    assert not np.array_equal(*gains)
    for gain, coef in zip(gains, thinned.coefs[1:], strict=True):
        coef *= gain[:, None]
    loss, gradient = thinned.loss_and_gradient(x, y)
    assert model.loss_ == pytest.approx(loss)
    assert_allclose(model.coefs_[0], network.coefs[0] - 1e-3 * gradient[:60].reshape(3, 20))
    assert_allclose(model.predict(x), Model(model.network_).predict(x)[0])  # nothing is dropped


def test_dropout_changes_from_call_to_call_and_survives_a_pickle(rng):
    X, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    model = MLPRegressor(dropout=0.5, learning_rate_init=1e-12, shuffle=False).partial_fit(X, y)
    unpickled = pickle.loads(pickle.dumps(model))
    assert model.partial_fit(X, y).loss_ == unpickled.partial_fit(X, y).loss_
    assert abs(model.loss_curve_[0] - model.loss_curve_[1]) > 1e-5


def one_cycle(done):
    if done < 0.3:
        return 1 / 25 + 24 / 25 * np.sin(np.pi / 2 * done / 0.3) ** 2
    return np.cos(np.pi / 2 * (done - 0.3) / 0.7) ** 2


SCHEDULES = {
    "constant": lambda done: 1,
    "cosine": lambda done: np.cos(np.pi / 2 * done) ** 2,
    "one_cycle": one_cycle,
}


@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("rule", [("adam", 0.9, 0.999, 1e-8), ("nesterov", 0.9)])
def test_schedules_and_weight_decay_against_the_oracle(isa, rng, rule, schedule, batch_size):
    X, y = rng.normal(size=(20, 3)), rng.normal(size=20)
    network = Network((3, 5, 1), "tanh", random_state=0)
    model = MLPRegressor.from_network(
        network, solver="adam" if rule[0] == "adam" else "sgd", learning_rate=schedule, max_iter=3,
        learning_rate_init=0.02, weight_decay=0.5, batch_size=batch_size, shuffle=False,
    ).fit(X, y)  # fmt: skip

    reference = Model(network)
    descent, batches = (
        Descent(reference, *rule),
        np.split(np.arange(20), range(batch_size, 20, batch_size)),
    )
    for step, rows in enumerate(3 * batches):
        rate = 0.02 * SCHEDULES[schedule](step / (3 * len(batches)))
        decays = [rate * 0.5 * coef for coef in reference.coefs]
        descent.epoch(X, y, None, 1e-4, rows, batch_size, rate)
        for coef, decay in zip(reference.coefs, decays, strict=True):
            coef -= decay
    assert_allclose(model.network_.weights, reference.weights, atol=1e-12)


@pytest.mark.filterwarnings("error")
def test_a_cosine_schedule_ends_without_a_warning_and_refuses_partial_fit(rng):
    X = rng.normal(size=(200, 2))
    model = MLPRegressor(
        learning_rate="cosine", learning_rate_init=0.02, max_iter=10, random_state=0
    )
    assert model.fit(X, X[:, 0]).stop_reason_ == "max_iter"
    with pytest.raises(ValueError, match="defined over the max_iter epochs"):
        model.partial_fit(X, X[:, 0])


@pytest.mark.parametrize("options", [{}, {"solver": "lbfgs"}, {"early_stopping": True}])
@pytest.mark.parametrize("class_weight", ["balanced", {"a": 3, "c": 0.5}])
def test_class_weights_are_sample_weights(rng, class_weight, options):
    X, y = rng.normal(size=(90, 3)), rng.choice(["a", "b", "c"], 90, p=[0.2, 0.6, 0.2])
    s, common = rng.uniform(1, 2, 90), {"max_iter": 5, "random_state": 0, "standardize": True}
    model = MLPClassifier(class_weight=class_weight, **common, **options).fit(X, y, s)
    if class_weight == "balanced":
        class_weight = {label: s.sum() / (3 * s[y == label].sum()) for label in "abc"}
    reference = MLPClassifier(**common, **options).fit(
        X, y, s * compute_sample_weight(class_weight, y)
    )
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-12)


@pytest.mark.threaded
@pytest.mark.parametrize("hidden", [(40, 40), (250, 150)])
def test_every_option_gives_the_same_bits_for_any_thread_count(eight_cores, rng, hidden):
    X, y = rng.normal(3, 2, (1500, 30)), rng.integers(3, size=1500)
    options = {
        "activation": ["gelu", "relu"], "dropout": 0.2, "weight_decay": 0.1, "standardize": True,
        "learning_rate": "one_cycle", "label_smoothing": 0.1, "class_weight": "balanced",
        "batch_size": 600, "max_iter": 2, "random_state": 0, "early_stopping": True,
    }  # fmt: skip
    models = [MLPClassifier(hidden, n_threads=n, **options).fit(X, y) for n in (1, 2, 3, 8)]
    assert len({(m.network_.weights.tobytes(), *m.validation_loss_curve_) for m in models}) == 1


@pytest.mark.parametrize("unit", [1, 1e-300, 1e307])
def test_balancing_counts_a_weight_as_so_many_rows(rng, unit):
    X, y, repeats = rng.normal(size=(60, 3)), np.arange(60) % 4, rng.integers(4, size=60)
    repeats[y == 3] = 0
    model = MLPClassifier(class_weight="balanced", max_iter=1)
    expected = model.fit(X.repeat(repeats, axis=0), y.repeat(repeats)).class_weight_
    assert_allclose(model.fit(X, y, unit * repeats).class_weight_[:3], expected)
