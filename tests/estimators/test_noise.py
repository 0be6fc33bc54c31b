"""Noise that varies by row or by output: Gaussian outputs, several quantiles, and `return_std`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.metrics import d2_pinball_score
from support import mlp, problem

import fastnn
from fastnn import MLPRegressor, Network

LEVELS = [0.05, 0.5, 0.95]
KINDS = [{"loss": "gaussian"}, {"loss": "quantile", "quantile": LEVELS}]


def fan(n_rows):
    """Return X, y, and the true mean and deviation, which grows tenfold."""
    rng = np.random.default_rng(n_rows)
    x = rng.uniform(0, 1, n_rows)
    mean, std = 300 + 40 * np.sin(5 * x), 2 + 18 * x
    return x[:, np.newaxis], rng.normal(mean, std), mean, std


@pytest.mark.parametrize("solver", ["adam", "lbfgs", "lm"])
@pytest.mark.no_new_native_code
def test_the_deviation_follows_the_row_and_the_mean_stays_good(solver):
    (X, y, _, _), (X_new, _, mean, std) = fan(2000), fan(500)
    options = {"solver": solver, "standardize": True, "random_state": 0, "max_iter": 100}
    options |= {"learning_rate_init": 0.01} if solver == "adam" else {}
    plain, model = (
        MLPRegressor(loss, 12, "tanh", **options).fit(X, y)
        for loss in ("squared_error", "gaussian")
    )
    found, spread = model.predict(X_new, return_std=True)
    assert np.std(found - mean) < max(1.3 * np.std(plain.predict(X_new) - mean), 1.5)
    assert np.median(np.abs(spread / std - 1)) < 0.15
    assert model.log_likelihood(X, y) > plain.log_likelihood(X, y) + 200


def test_the_log_likelihood_is_that_of_the_predicted_normals(rng):
    (X, y), s = problem("multioutput"), rng.uniform(size=(60, 3))
    model = mlp("multioutput", loss="gaussian", standardize=True).fit(X, 5 * y + 2)
    densities = norm.logpdf(y, *model.predict(X, return_std=True))
    assert model.log_likelihood(X, y) == pytest.approx(densities.sum())
    assert model.log_likelihood(X, y, s) == pytest.approx((s * densities).sum())


def test_quantiles_cover_and_never_cross():
    (X, y, _, _), (X_new, y_new, _, _) = fan(2000), fan(3000)
    options = {"standardize": True, "random_state": 0, "learning_rate_init": 0.01}
    model = MLPRegressor("quantile", 32, quantile=np.array(LEVELS), **options).fit(X, y)
    found = model.predict(X_new)
    assert_allclose(np.mean(y_new[:, np.newaxis] < found, axis=0), LEVELS, atol=0.05)
    assert (np.diff(model.predict(np.linspace(-50, 50, 500)[:, np.newaxis])) >= 0).all()
    scores = [d2_pinball_score(y_new, q, alpha=a) for q, a in zip(found.T, LEVELS, strict=True)]
    assert model.score(X_new, y_new) == pytest.approx(np.mean(scores))


def test_the_new_outputs_are_functions_of_the_logits(isa, dtype, rng):
    for n_rows, k in (1, 2), (37, 6):
        X = rng.normal(size=(n_rows, 3)).astype(dtype)
        network = Network((3, 4, k), "tanh", "sorted", dtype=dtype, random_state=0)
        a = network.logits(X)
        assert_array_equal(network.predict(X), np.sort(a))
        network = Network((3, 4, k), "tanh", "gaussian", dtype=dtype, random_state=0)
        assert_allclose(network.predict(X), np.c_[a[:, : k // 2], np.exp(a[:, k // 2 :])], 1e-6)
    with pytest.raises(ValueError, match="pairs"):
        Network((3, 3), output="gaussian")


@pytest.mark.parametrize("options", KINDS, ids=lambda options: options["loss"])
def test_the_tools_agree_with_predict(options, tmp_path):
    X, y = problem("regression")
    X, y = 3 * X + 1, 20 * y + 100
    model = mlp("regression", activation="tanh", standardize=True, **options).fit(X, y)
    network, step = model.network_, np.array([1e-6, 0, 0, 0, 0])
    assert_allclose(network.folded().predict(X), network.predict(X))
    assert_allclose(network.folded().logits(X), network.logits(X))
    for each in model, network:
        slopes = (each.predict(X + step) - each.predict(X - step)).reshape(60, -1) / 2e-6
        assert_allclose(each.input_jacobian(X)[:, :, 0], slopes, atol=1e-6)
    model.save(tmp_path / "model")
    loaded = fastnn.load(tmp_path / "model")
    assert_array_equal(loaded.partial_fit(X, y).predict(X), model.partial_fit(X, y).predict(X))
    assert_array_equal(MLPRegressor.from_network(network, **options).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="does not support"):
        model.to_sklearn()


@pytest.mark.parametrize("options", KINDS, ids=lambda options: options["loss"])
def test_learning_nothing_is_noticed(options):
    X, y = problem("regression")
    with pytest.warns(UserWarning, match="no better than a constant"):
        mlp("regression", **options, solver="lbfgs", standardize=True).fit(0 * X, y)


@pytest.mark.parametrize("levels", [[], [0.5, 0.1], [0.3, 0.3], [0, 0.5], [0.5, 1], [[0.5]], ["a"]])
def test_bad_quantiles(levels):
    with pytest.raises(ValueError, match="quantile"):
        MLPRegressor("quantile", quantile=levels).fit(*problem("regression"))


def test_the_shape_of_several_quantiles():
    X, y = problem("regression")
    model = mlp("regression", loss="quantile", quantile=[0.5], warm_start=True).fit(X, y)
    assert model.predict(X).shape == (60, 1)
    with pytest.raises(ValueError, match="cannot continue"):
        model.set_params(quantile=LEVELS).fit(X, y)
    with pytest.raises(ValueError, match="only one target"):
        model.fit(*problem("multioutput"))


def test_squared_error_gives_each_output_its_own_deviation(rng):
    (X, y), s = problem("multioutput"), rng.uniform(size=60)
    y = y * [1, 100, 1e4]
    model = mlp("multioutput", standardize=True).fit(X, y, s)
    found, std = model.predict(X, return_std=True)
    assert_allclose(model.residual_std_, np.sqrt(np.average((found - y) ** 2, axis=0, weights=s)))
    assert_allclose(std, [model.residual_std_] * 60, rtol=0.6)
    assert mlp("regression").fit(X, y[:, 0]).predict(X, return_std=True)[1].shape == (60,)
    for other in model.partial_fit(X, y), mlp("regression", loss="huber").fit(X, y):
        with pytest.raises(ValueError, match="return_std needs"):
            other.predict(X, return_std=True)
