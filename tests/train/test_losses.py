"""The losses other than each output's default, label smoothing, and a weight for each target."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import OTHER_LOSSES, OTHER_OUTPUTS, OUTPUTS, Model
from sklearn.linear_model import QuantileRegressor, TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

from fastnn import ErrorSurface, MLPClassifier, MLPRegressor, Network
from fastnn._model.functions import TRAITS

# The output function, the number of targets, and the estimator's options.
CASES = [
    ("identity", 3, {"loss": "squared_error"}),
    ("identity", 2, {"loss": "absolute_error"}),
    ("identity", 2, {"loss": "huber", "huber_delta": 0.7}),
    ("identity", 1, {"loss": "quantile", "quantile": 0.8}),
    ("sorted", 1, {"loss": "quantile", "quantile": [0.1, 0.5, 0.8]}),
    ("gaussian", 1, {"loss": "gaussian"}),
    ("gaussian", 3, {"loss": "gaussian"}),
    ("exp", 2, {"loss": "gamma"}),
    ("exp", 2, {"loss": "tweedie", "tweedie_power": 1.3}),
    ("exp", 1, {"loss": "tweedie", "tweedie_power": 3.0}),
    *(
        (output, k, {"loss": loss, "label_smoothing": smoothing})
        for output, k in [("logistic", 1), ("logistic", 3), ("softmax", 4)]
        for loss, smoothing in [("squared_error", 0.0), ("squared_error", 0.2), ("log_loss", 0.2)]
    ),
]
# The Gauss-Newton matrix is J' D J. These give D from the outputs, targets and loss parameter.
CURVATURES = {
    "huber": lambda y, t, c: np.abs(y - t) <= c,
    "gamma": lambda y, t, c: np.ones_like(y),
    "tweedie": lambda y, t, c: y ** (2 - c),
    "gaussian": lambda y, t, c: np.hstack([1 / np.hsplit(y, 2)[1], np.hsplit(y, 2)[1]]),
}


def finite_differences(function, w, step=1e-6):
    axes = step * np.eye(len(w))
    return np.array([(function(w + e) - function(w - e)) / (2 * step) for e in axes])


def example(rng, output, k, options, **more):
    """Return a model, X, y, the targets that y stands for, and weights."""
    n_outputs = {"gaussian": 2 * k, "sorted": 3}.get(output, k)
    network = Network((3, 4, n_outputs), "tanh", output, random_state=0)
    X, s = rng.normal(size=(21, 3)), rng.uniform(0, 2, 21)
    if k > 1 and output != "softmax":
        s = rng.uniform(-0.5, 2, (21, k)).clip(0)
    if "label_smoothing" not in options:
        t = rng.exponential(size=(21, k)) + 0.1 if output == "exp" else rng.normal(size=(21, k))
        t[::3] *= options.get("tweedie_power", 2) >= 2
        return MLPRegressor.from_network(network, alpha=0, **options, **more), X, t.squeeze(), t, s
    y = rng.integers(k, size=21) if output == "softmax" else rng.integers(2, size=(21, k))
    t, n_classes = (np.eye(k)[y], k) if output == "softmax" else (y, 2)
    t = t + options["label_smoothing"] * (1 / n_classes - t)
    return MLPClassifier.from_network(network, alpha=0, **options, **more), X, y.squeeze(), t, s


@pytest.mark.parametrize(("output", "k", "options"), CASES)
def test_value_and_derivatives(isa, rng, output, k, options):
    model, X, y, t, s = example(rng, output, k, options)
    reference, name = Model(model.network_), options["loss"]
    constant = np.array(options.get(TRAITS[name].setting))
    fractions = s.reshape(21, -1) / s.reshape(21, -1).mean(axis=1).sum()

    def logits(w):
        reference.weights[:] = w
        return reference.logits(X)

    def outputs(w):
        return (OTHER_OUTPUTS.get(output) or OUTPUTS[output][0])(logits(w))

    def loss(w):
        if name == "log_loss":
            return (fractions * OUTPUTS[output][1](logits(w), t)).sum()
        return (fractions * OTHER_LOSSES[name](outputs(w), t, constant)).sum()

    surface = ErrorSurface(model, X, y, s)
    w = surface.weights
    assert_allclose(surface.value(), loss(w), rtol=1e-12)
    assert_allclose(surface.gradient(), finite_differences(loss, w), atol=1e-7)
    assert_allclose(surface.hessian(), finite_differences(surface.gradient, w), atol=1e-7)
    if name == "squared_error" or name in CURVATURES:
        J = finite_differences(outputs if name == "squared_error" else logits, w)
        diagonal = CURVATURES[name](outputs(w), t, constant) if name in CURVATURES else 1
        diagonal = diagonal * np.tile(fractions, J.shape[2] // fractions.shape[1])
        assert_allclose(
            surface.gauss_newton(), np.einsum("ank,nk,bnk->ab", J, diagonal, J), atol=1e-7
        )


@pytest.mark.parametrize(("output", "k", "options"), CASES)
def test_online_steps_follow_each_rows_gradient(isa, rng, output, k, options):
    more = {"solver": "sgd", "momentum": 0, "batch_size": 1, "shuffle": False}
    model, X, y, _, s = example(rng, output, k, options, **more)
    surfaces = [ErrorSurface(model, X[[i]], y[[i]], s[[i]]) for i in range(21) if s[i].any()]
    w = surfaces[0].weights
    for surface in surfaces:
        w = w - 1e-3 * surface.gradient(w)
    assert_allclose(model.partial_fit(X, y, s).network_.weights, w)


@pytest.mark.parametrize("power", [1, 1.5, 2, 2.5])
@pytest.mark.parametrize("solver", ["lbfgs", "bfgs", "lm", "newton-cg"])
def test_a_linear_model_is_tweedie_regression(rng, power, solver):
    X = rng.normal(size=(300, 2))
    y = 5000 * np.exp(X @ [0.5, -0.2]) * rng.gamma(2, size=300)
    y[::3] *= power >= 2
    options = {"loss": "gamma"} if power == 2 else {"loss": "tweedie", "tweedie_power": power}
    model = MLPRegressor(**options, hidden_layer_sizes=(), solver=solver, alpha=0, tol=1e-7)
    exact = TweedieRegressor(power=power, alpha=0, tol=1e-10, solver="newton-cholesky").fit(X, y)
    assert_allclose(model.set_params(random_state=0).fit(X, y).predict(X), exact.predict(X), 3e-3)
    assert 2 * model.loss_ == pytest.approx(mean_tweedie_deviance(y, model.predict(X), power=power))


@pytest.mark.parametrize("loss", ["gamma", "tweedie"])
def test_targets_far_from_one_are_fitted_by_default(rng, loss):
    X = rng.normal(size=(1000, 2))
    mean = 20_000 * np.exp(X[:, 0] / 2)
    model = MLPRegressor(loss, 16, random_state=0).fit(X, mean * rng.gamma(8, 1 / 8, 1000))
    assert np.median(np.abs(model.predict(X) / mean - 1)) < 0.1


@pytest.mark.parametrize("power", [1.5, 2, 3])
def test_standardised_tweedie_fits_do_not_depend_on_units(rng, power):
    X = rng.normal(size=(100, 2))
    y = np.exp(X[:, 0] / 2) * rng.gamma(8, 1 / 8, 100)
    options = {"tweedie_power": power, "standardize": True, "random_state": 0, "n_init": 2}
    plain, *others = (MLPRegressor("tweedie", 4, **options).fit(X, y * k) for k in (1, 1e-6, 1e6))
    for model, unit in zip(others, (1e-6, 1e6), strict=True):
        assert_allclose(model.predict(X), unit * plain.predict(X))
        assert_allclose(model.network_.folded().predict(X)[:, 0], model.predict(X))
        assert_allclose(np.exp(model.network_.logits(X)[:, 0]), model.predict(X))
        assert_allclose(model.input_jacobian(X), unit * plain.input_jacobian(X))


@pytest.mark.parametrize(
    ("options", "value", "message"),
    [
        ({"loss": "gamma"}, 0, "above zero"),
        ({"loss": "tweedie", "tweedie_power": 2}, 0, "above zero"),
        ({"loss": "tweedie"}, -1, "not negative"),
        ({"loss": "tweedie", "tweedie_power": 0.5}, 1, "tweedie_power"),
    ],
)
def test_targets_outside_a_deviances_domain(options, value, message):
    with pytest.raises(ValueError, match=message):
        MLPRegressor(**options).fit([[0], [1]], [1, value])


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
def test_robust_losses_resist_outliers(rng, loss, solver):
    X = rng.normal(size=(200, 1))
    y = 2 * X[:, 0] + rng.normal(0, 0.1, 200) + 100 * (np.arange(200) < 10)
    model = MLPRegressor(loss, (), solver=solver, random_state=0).fit(X, y)
    assert_allclose(model.predict([[0], [1]]), [0, 2], atol=0.1)


def test_smoothed_labels_cap_the_confidence():
    X, y = np.eye(4), np.arange(4)
    model = MLPClassifier((), solver="lm", alpha=0, label_smoothing=0.2, tol=1e-9).fit(X, y)
    assert_allclose(model.predict_proba(X), 0.8 * X + 0.05, atol=1e-7)
