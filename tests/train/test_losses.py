"""The losses that do not match their output layer, and label smoothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import OTHER_LOSSES, OUTPUTS, Model
from sklearn.linear_model import QuantileRegressor

from fastnn import ErrorSurface, MLPClassifier, MLPRegressor, Network

CASES = [
    ("identity", 2, {"loss": "absolute_error"}),
    ("identity", 2, {"loss": "huber", "huber_delta": 0.7}),
    ("identity", 1, {"loss": "quantile", "quantile": 0.8}),
    *(
        (output, k, {"loss": loss, "label_smoothing": smoothing})
        for output, k in [("logistic", 1), ("logistic", 3), ("softmax", 4)]
        for loss, smoothing in [("squared_error", 0.0), ("squared_error", 0.2), ("log_loss", 0.2)]
    ),
]


def slopes(function, w, step=1e-6):
    axes = step * np.eye(len(w))
    return np.array([(function(w + e) - function(w - e)) / (2 * step) for e in axes])


@pytest.mark.parametrize(("output", "k", "options"), CASES)
def test_value_and_derivatives(isa, rng, output, k, options):
    network = Network((3, 4, k), "tanh", output, random_state=0)
    X, s, twin = rng.normal(size=(21, 3)), rng.uniform(0, 2, 21), Model(network)
    if output == "identity":
        t = rng.normal(size=(21, k))
        model, y = MLPRegressor.from_network(network, alpha=0, **options), t.squeeze()
    else:
        y = rng.integers(k, size=21) if output == "softmax" else rng.integers(2, size=(21, k))
        t, n_classes = (np.eye(k)[y], k) if output == "softmax" else (y, 2)
        t = t + options["label_smoothing"] * (1 / n_classes - t)
        model, y = MLPClassifier.from_network(network, alpha=0, **options), y.squeeze()

    def outputs(w, method=twin.predict):
        twin.weights[:] = w
        return method(X)

    def loss(w):
        if options["loss"] == "log_loss":
            each = OUTPUTS[output][1](outputs(w, twin.logits), t)
        else:
            constant = options.get("huber_delta") or options.get("quantile")
            each = OTHER_LOSSES[options["loss"]](outputs(w), t, constant)
        return s @ each.sum(axis=1) / s.sum()

    surface = ErrorSurface(model, X, y, s)
    w = surface.weights
    assert_allclose(surface.value(), loss(w), rtol=1e-12)
    assert_allclose(surface.gradient(), slopes(loss, w), atol=1e-8)
    assert_allclose(surface.hessian(), slopes(surface.gradient, w), atol=1e-8)
    if options["loss"] in ("squared_error", "huber"):
        kept = np.abs(outputs(w) - t) <= options.get("huber_delta", np.inf)
        J = slopes(outputs, w)
        expected = np.einsum("ank,nk,bnk->ab", J, kept * s[:, None], J) / s.sum()
        assert_allclose(surface.gauss_newton(), expected, atol=1e-8)


@pytest.mark.parametrize("batch_size", [1, 30])
def test_stochastic_steps_use_the_loss(rng, batch_size):
    X, y = rng.normal(size=(batch_size, 3)), rng.normal(size=batch_size)
    options = {"solver": "sgd", "momentum": 0, "loss": "quantile", "quantile": 0.3}
    model = MLPRegressor.from_network(Network((3, 4, 1), random_state=0), **options)
    surface = ErrorSurface(model, X, y)
    model.partial_fit(X, y)
    assert_allclose(model.network_.weights, surface.weights - 1e-3 * surface.gradient())


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_a_linear_model_is_quantile_regression(rng, quantile):
    X = rng.uniform(0, 2, (400, 1))
    y = X[:, 0] * rng.exponential(size=400)
    model = MLPRegressor("quantile", (), solver="lbfgs", alpha=0, quantile=quantile, random_state=0)
    exact = QuantileRegressor(quantile=quantile, alpha=0).fit(X, y)
    assert_allclose(model.fit(X, y).predict(X), exact.predict(X), atol=0.02)


@pytest.mark.parametrize(("loss", "solver"), [("huber", "lm"), ("absolute_error", "lbfgs")])
def test_robust_losses_shrug_off_outliers(rng, loss, solver):
    X = rng.normal(size=(200, 1))
    y = 2 * X[:, 0] + rng.normal(0, 0.1, 200) + 100 * (np.arange(200) < 10)
    model = MLPRegressor(loss, (), solver=solver, random_state=0).fit(X, y)
    assert_allclose(model.predict([[0], [1]]), [0, 2], atol=0.1)


def test_smoothed_labels_cap_the_confidence():
    X, y = np.eye(4), np.arange(4)
    model = MLPClassifier((), solver="lm", alpha=0, label_smoothing=0.2, tol=1e-9).fit(X, y)
    assert_allclose(model.predict_proba(X), 0.8 * X + 0.05, atol=1e-7)
