"""BayesianMLPRegressor against closed forms and known noise."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import multivariate_normal
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastnn import BayesianMLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def wave(rng, n, noise=0.1):
    X = rng.uniform(-3, 3, (n, 1))
    return X, np.sin(X[:, 0]) + rng.normal(0, noise, n)


@pytest.mark.no_new_native_code
@parametrize_with_checks([BayesianMLPRegressor(4, n_init=2, max_iter=15)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_no_hidden_layer_is_bayesian_linear_regression(rng, n_outputs):
    X = rng.normal(5, 3, (40, 4))
    Y = X @ rng.normal(size=(4, n_outputs)) + rng.normal(size=(40, n_outputs)) * [2, 9][:n_outputs]
    model = BayesianMLPRegressor((), n_init=2, random_state=0).fit(X, Y.squeeze())
    mean, std = (a.reshape(Y.shape) for a in model.predict(X, return_std=True))

    design, alpha = np.c_[scale(X), np.ones(40)], model.prior_precision_
    log_evidence = gamma = squared_weights = 0
    for k, t in enumerate(scale(Y).T):
        unit = Y[:, k].std()
        beta = model.noise_precision_[k] * unit**2
        covariance = np.linalg.inv(alpha * np.eye(5) + beta * design.T @ design)  # PRML 3.54
        w = beta * covariance @ design.T @ t  # 3.53
        variance = 1 / beta + ((design @ covariance) * design).sum(axis=1)  # 3.59
        assert_allclose(mean[:, k], design @ w * unit + Y[:, k].mean(), atol=1e-6)
        assert_allclose(std[:, k], variance**0.5 * unit, rtol=1e-6)
        determined = 5 - alpha * np.trace(covariance)
        assert beta == pytest.approx((40 - determined) / ((t - design @ w) ** 2).sum())  # 3.95
        prior = unit**2 * (design @ design.T / alpha + np.eye(40) / beta)
        log_evidence += multivariate_normal.logpdf(t * unit, cov=prior)
        gamma, squared_weights = gamma + determined, squared_weights + w @ w
    assert alpha == pytest.approx(gamma / squared_weights)  # 3.92
    assert model.effective_parameters_ == pytest.approx(gamma)
    assert model.log_evidence_ == pytest.approx(log_evidence)


def test_error_bars_cover_and_widen_away_from_the_data(rng):
    model = BayesianMLPRegressor(n_init=3, random_state=0).fit(*wave(rng, 400))
    X, y = wave(rng, 4000)
    mean, std = model.predict(X, return_std=True)
    assert model.noise_precision_[0] ** -0.5 == pytest.approx(0.1, rel=0.1)
    assert 0.92 < np.mean(np.abs(y - mean) < 1.96 * std) < 0.98
    assert model.predict([[8.0]], return_std=True)[1] > 2 * np.median(std)
    assert model.effective_parameters_ < 20


def test_misfit_that_averaging_removes_is_not_noise(rng):
    X = rng.uniform(-2, 2, (3000, 4))
    y = np.sin(2 * X).sum(axis=1) * X[:, 0]  # exact, and too much for one small network
    model = BayesianMLPRegressor(10, n_init=6, random_state=0).fit(X[:1500], y[:1500])
    mean, std = model.predict(X[1500:], return_std=True)
    alone = np.mean([(net.predict(X[1500:]).ravel() - y[1500:]) ** 2 for net in model.networks_])
    together = np.mean((mean - y[1500:]) ** 2)
    assert together < 0.7 * alone
    assert 1 / model.noise_precision_[0] == pytest.approx(together, rel=0.2)
    assert np.mean(std**2) < 2 * together


def test_answers_are_in_the_users_units(rng):
    X, y = wave(rng, 100)
    plain = BayesianMLPRegressor(4, n_init=2, random_state=0).fit(X, y)
    other = BayesianMLPRegressor(4, n_init=2, random_state=0).fit(X * 1024 + 7, y * 64 - 3)
    (mean, std), found = plain.predict(X, True), other.predict(X * 1024 + 7, True)
    assert_allclose(found, [mean * 64 - 3, std * 64], atol=1e-4)
    assert other.log_evidence_ == pytest.approx(plain.log_evidence_ - 100 * np.log(64))


@pytest.mark.parametrize("n", [1, 3, 50])
@pytest.mark.parametrize("slope", [0, 2])
def test_exact_and_constant_data(rng, n, slope):
    X = np.c_[rng.normal(size=n), np.full(n, 0.1)]
    y = 5 + slope * X[:, 0]
    mean, std = BayesianMLPRegressor(3, n_init=2, random_state=0).fit(X, y).predict(X, True)
    assert np.all(np.isfinite(std))
    assert np.all(np.abs(mean - y) <= 3 * std + 1e-9)


@pytest.mark.threaded
def test_containers_pickles_and_threads_change_nothing(eight_cores, rng):
    X, y = rng.poisson(1, (300, 12)), rng.normal(size=300)
    model = BayesianMLPRegressor(n_init=1, max_iter=3, random_state=0, n_threads=1)
    expected = model.fit(X.astype(float), y).predict(X, return_std=True)
    stored = pickle.dumps(model)
    assert b"fastnn._" not in stored
    assert_array_equal(pickle.loads(stored).predict(X, return_std=True), expected)
    for data in sparse.csc_array(X), np.asfortranarray(X), X.tolist():
        model.set_params(n_threads=3).fit(data, y)
        assert_array_equal(model.predict(data, return_std=True), expected)


def test_a_large_network_is_refused_and_the_model_kept(rng):
    X, y = wave(rng, 30)
    model = BayesianMLPRegressor(3, n_init=1).fit(X, y)
    expected = model.predict(X)
    with pytest.raises(ValueError, match=r"GB of memory.*lbfgs"):
        model.fit(np.zeros((30, 5000)), y)
    assert_array_equal(model.predict(X), expected)


def test_a_small_table_of_pure_noise_is_not_learnt(rng):
    X, y = rng.normal(size=(2100, 8)), rng.normal(size=2100)
    mean, std = BayesianMLPRegressor(random_state=0).fit(X[:100], y[:100]).predict(X[100:], True)
    assert np.sqrt(np.mean((mean - y[100:]) ** 2)) < 1.08
    assert np.mean(np.abs(mean - y[100:]) < 1.96 * std) > 0.9
