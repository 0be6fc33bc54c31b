"""BayesianMLPRegressor against closed forms and known noise."""

import pickle
import tracemalloc

import numpy as np
import pytest
import reference
from allocations import peak
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import multivariate_normal, qmc
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import BayesianRidge
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import TESTS

import fastnn
from fastnn import BayesianMLPRegressor
from fastnn._basics import memory

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def wave(rng, n, noise=0.1):
    X = rng.uniform(-3, 3, (n, 1))
    return X, np.sin(X[:, 0]) + rng.normal(0, noise, n)


def surfaces(rng, n, n_outputs=2):
    """Return curved targets, in units that differ from column to column."""
    X = rng.uniform(-2, 2, (n, 2))
    Y = np.c_[np.sin(2 * X[:, 0]) + X[:, 1], X[:, 0] * X[:, 1]] + rng.normal(0, 0.1, (n, 2))
    return X * [1, 10] + 3, (Y * [1, 30] - 5)[:, :n_outputs].squeeze()


def standardised(values, weights):
    centred = values - np.average(values, axis=0, weights=weights)
    unit = np.average(centred**2, axis=0, weights=weights) ** 0.5
    return centred / unit, unit


@pytest.fixture(scope="module")
def ensemble():
    X, Y = surfaces(np.random.default_rng(0), 80)
    return BayesianMLPRegressor(4, n_init=3, max_iter=15, random_state=0).fit(X, Y)


NEAR_AND_FAR = np.array([[3, 3], [3.1, 4], [2, -8], [7, 3], [7.5, 5], [-2, 40]])


@pytest.mark.no_new_native_code
@parametrize_with_checks([BayesianMLPRegressor(4, n_init=2, max_iter=15)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_no_hidden_layer_is_bayesian_linear_regression(rng, n_outputs, weighted):
    X = rng.normal(5, 3, (40, 4))
    Y = X @ rng.normal(size=(4, n_outputs)) + rng.normal(size=(40, n_outputs)) * [2, 9][:n_outputs]
    s = rng.uniform(0.1, 5, 40) if weighted else np.ones(40)
    model = BayesianMLPRegressor((), n_init=2, random_state=0)
    model.fit(X, Y.squeeze(), s if weighted else None)
    mean, std = (a.reshape(Y.shape) for a in model.predict(X, return_std=True))
    own = model.predict(X, return_cov=True, include_noise=False)[1].reshape(40, 40, -1)

    design, alpha = np.c_[standardised(X, s)[0], np.ones(40)], model.prior_precision_
    log_evidence = gamma = squared_weights = 0
    for k, y in enumerate(Y.T):
        t, unit = standardised(y, s)
        beta = model.noise_precision_[k] * unit**2
        covariance = np.linalg.inv(alpha * np.eye(5) + beta * design.T * s @ design)  # PRML 3.54
        w = beta * covariance @ design.T @ (s * t)  # 3.53
        between_rows = design @ covariance @ design.T  # 3.63
        assert_allclose(mean[:, k], design @ w * unit + np.average(y, weights=s), atol=1e-6)
        assert_allclose(std[:, k], (1 / beta + np.diag(between_rows)) ** 0.5 * unit, rtol=1e-6)
        assert_allclose(own[:, :, k], between_rows * unit**2, atol=1e-6)
        determined = 5 - alpha * np.trace(covariance)
        assert beta == pytest.approx((s.sum() - determined) / (s @ (t - design @ w) ** 2))  # 3.95
        # A density to the power s is one of s times the precision, but for its normaliser.
        prior = unit**2 * (design @ design.T / alpha + np.diag(1 / (beta * s)))
        normalisers = (s - 1) * np.log(beta / (2 * np.pi * unit**2)) - np.log(s)
        log_evidence += multivariate_normal.logpdf(t * unit, cov=prior) + normalisers.sum() / 2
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


@pytest.mark.no_new_native_code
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


def test_predictions_are_in_the_users_units(rng):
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


@pytest.mark.no_new_native_code
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("n", "n_inputs", "function"),
    [
        (8, 1, lambda X: np.sin(X[:, 0])),
        (10, 1, lambda X: X[:, 0] ** 2 / 3),
        (12, 1, lambda X: np.sin(2 * X[:, 0])),
        (16, 1, lambda X: np.c_[np.sin(2 * X), np.cos(X), np.full(len(X), 7)]),
        (25, 2, lambda X: np.sin(X[:, 0]) + X[:, 1] ** 2 / 4),
        (15, 5, lambda X: X @ [0.4, -0.3, 0.2, 0, 0]),
    ],
)
def test_a_smooth_function_is_learned_from_few_rows(n, n_inputs, function, seed):
    rng = np.random.default_rng(seed)
    X = qmc.LatinHypercube(n_inputs, seed=seed).random(n) * 6 - 3
    y = rng.normal(function(X), 0.1 * (np.ptp(function(X), axis=0) > 0))
    X_new = rng.uniform(X.min(axis=0), X.max(axis=0), (300, n_inputs))
    truth = function(X_new)
    mean, std = BayesianMLPRegressor(random_state=seed).fit(X, y).predict(X_new, True)
    assert np.all(np.mean((mean - truth) ** 2, axis=0) <= 0.2 * truth.var(axis=0) + 1e-12)
    assert np.mean(np.abs(mean - truth) < 1.96 * std) > 0.85


@pytest.mark.no_new_native_code
@pytest.mark.parametrize(
    ("n", "n_inputs", "activation"), [(50, 8, "tanh"), (80, 12, "tanh"), (50, 8, "softplus")]
)
def test_a_noisy_trend_in_many_inputs_is_learned_as_well_as_by_ridge(rng, n, n_inputs, activation):
    X = rng.normal(size=(n + 1000, n_inputs))
    y = rng.normal(X.sum(axis=1), n_inputs**0.5)
    ours, ridge = (
        model.fit(X[:n], y[:n]).score(X[n:], y[n:])
        for model in (BayesianMLPRegressor(activation=activation, random_state=0), BayesianRidge())
    )
    assert ours > ridge - 0.05 > 0.2


@pytest.mark.no_new_native_code
@pytest.mark.parametrize("seed", [3, 4])
@pytest.mark.parametrize(
    ("edge", "frequency", "phase"), [(1, 2, 0), (1.5, 2, 1.6), (2, 1.5, 0), (2, 1, 1.6), (3, 1, 0)]
)
def test_the_band_covers_a_region_without_rows_and_is_tight_among_the_rows(
    edge, frequency, phase, seed
):
    rng = np.random.default_rng(seed)
    x = rng.uniform(edge, edge + 2, 100) * np.repeat([-1, 1], 50)
    y = rng.normal(np.sin(frequency * x + phase), 0.1)
    model = BayesianMLPRegressor(random_state=seed).fit(x[:, np.newaxis], y)
    between = np.linspace(-0.9 * edge, 0.9 * edge, 100)
    mean, std = model.predict(between[:, np.newaxis], return_std=True)
    assert np.mean(np.abs(mean - np.sin(frequency * between + phase)) < 1.96 * std) > 0.8
    assert model.predict(x[:, np.newaxis], return_std=True)[1].mean() < 0.13


@pytest.mark.no_new_native_code
@pytest.mark.parametrize(("n", "n_inputs"), [(10, 1), (20, 3), (40, 5), (100, 8), (200, 2)])
def test_pure_noise_is_not_learned(rng, n, n_inputs):
    X, y = rng.normal(size=(n + 2000, n_inputs)), rng.normal(size=n + 2000)
    mean, std = BayesianMLPRegressor(random_state=0).fit(X[:n], y[:n]).predict(X[n:], True)
    assert np.sqrt(np.mean((mean - y[:n].mean()) ** 2)) < 0.2
    assert np.median(std) == pytest.approx(y[:n].std(ddof=1) * (1 + 1 / n) ** 0.5, rel=0.05)
    if n >= 100:
        assert np.sqrt(np.mean((mean - y[n:]) ** 2)) < 1.08
        assert np.mean(np.abs(mean - y[n:]) < 1.96 * std) > 0.9


def test_a_column_that_never_varied_has_no_effect(rng):
    X, y = wave(rng, 30)
    model = BayesianMLPRegressor(4, n_init=2, random_state=0).fit(np.c_[X, np.full(30, 2)], y)
    assert_allclose(*(model.predict(np.c_[X, np.full(30, value)]) for value in (2, 500)))
    assert model.score(np.c_[X, np.full(30, 500)], y) > 0.9


@pytest.mark.parametrize(("n", "n_outputs"), [(14, 1), (40, 2)])
def test_a_weight_counts_as_that_many_rows(rng, n, n_outputs):
    (X, y), counts = surfaces(rng, n, n_outputs), rng.integers(0, 8, n)
    weighted, repeated = (
        BayesianMLPRegressor(3, n_init=3, max_iter=30, random_state=0).fit(*data)
        for data in [(X, y, counts), (X.repeat(counts, axis=0), y.repeat(counts, axis=0))]
    )
    for name in ["noise_precision_", "prior_precision_", "log_evidence_", "n_iter_"]:
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-5)
    assert_allclose(*(m.predict(NEAR_AND_FAR, True) for m in (weighted, repeated)), rtol=1e-5)


def test_rows_of_weight_zero_have_no_effect(rng):
    (X, y), weights = surfaces(rng, 30), rng.uniform(1, 2, 30)
    model = BayesianMLPRegressor(3, n_init=2, max_iter=3, random_state=0)
    expected = model.fit(X[5:], y[5:], weights[5:]).predict(NEAR_AND_FAR, True)
    X[:5], y[:5], weights[:5] = 1e300, -1e300, 0
    model.fit(sparse.csr_array(X), y, weights.tolist())
    assert_array_equal(model.predict(NEAR_AND_FAR, True), expected)


def test_constant_columns_stay_constant_under_weights(rng):
    X, y = wave(rng, 30)
    X, Y = np.c_[X, np.full(30, 0.1)], np.c_[y, np.full(30, 0.7)]
    model = BayesianMLPRegressor((), n_init=1).fit(X, Y, rng.lognormal(0, 3, 30))
    network = model.networks_[0]
    assert network.input_scale[1] == network.output_scale[1] == 1


def test_weights_that_cannot_be_counts(rng):
    X, y = wave(rng, 20)
    model = BayesianMLPRegressor((), n_init=1)
    with pytest.warns(UserWarning, match="sums to 1, which is too little"):
        model.fit(X, y, np.full(20, 1 / 20))
    expected = model.predict(X)
    for weight, words in (1e308, "too large"), (1e-30, "too little"), (0, "zero"), (-1, "Negative"):
        with pytest.raises(ValueError, match=words):
            model.fit(X, -y, np.full(20, weight))
    assert_array_equal(model.predict(X), expected)


def outputs_and_slopes(network, X):
    """Return plain NumPy's outputs, and their central differences by the weights."""
    modified_copy, X = reference.Model(network), (X - network.input_shift) / network.input_scale
    start = modified_copy.weights.copy()

    def outputs(step):
        modified_copy.weights[:] = start + step
        return modified_copy.predict(X) * network.output_scale + network.output_shift

    slopes = [(outputs(step) - outputs(-step)) / 2e-6 for step in 1e-6 * np.eye(len(start))]
    return outputs(0), np.stack(slopes, axis=-1)


def joint_covariance(model, X):
    """Return the mixture's covariance without noise: rows by outputs by rows by outputs."""
    state, count = model.__getstate__(), len(model.networks_)
    means, slopes = zip(*(outputs_and_slopes(net, X) for net in model.networks_), strict=True)
    kept = np.maximum(1 - state["_usual_spread"] / np.var(means, axis=0), 0)
    offsets = (means - np.mean(means, axis=0)) * (kept * (count + 1) / (count - 1)) ** 0.5
    weights = [posterior["covariance"] for posterior in state["_posteriors"]]
    within = np.einsum("mikv,mvw,mjlw->ikjl", slopes, weights, slopes, optimize=True)
    return (within + np.einsum("mik,mjl->ikjl", offsets, offsets)) / count


def test_the_covariance_is_the_mixtures(ensemble):
    X = np.r_[np.linspace([0, -20], [6, 20], 260), NEAR_AND_FAR]  # more than one block
    expected = np.einsum("ikjk->ijk", joint_covariance(ensemble, X))
    own = ensemble.predict(X, return_cov=True, include_noise=False)[1]
    assert_allclose(own, expected, rtol=1e-5, atol=1e-5)
    noise = np.eye(len(X))[:, :, np.newaxis] / ensemble.noise_precision_
    assert_allclose(ensemble.predict(X, return_cov=True)[1], own + noise)


@given(st.lists(st.tuples(st.floats(-20, 20), st.floats(-99, 99)), min_size=1), st.booleans())
def test_a_covariance_is_one_and_agrees_with_the_deviations(ensemble, X, include_noise):
    mean, std = ensemble.predict(X, return_std=True, include_noise=include_noise)
    same_mean, covariance = ensemble.predict(X, return_cov=True, include_noise=include_noise)
    assert_array_equal(same_mean, mean)
    assert_allclose(np.diagonal(covariance).T, std**2)
    for matrix in covariance.T:
        assert_array_equal(matrix, matrix.T)
        assert np.linalg.eigvalsh(matrix)[0] > -1e-12 * matrix.max()


@pytest.mark.parametrize("include_noise", [False, True])
def test_draws_have_the_mixtures_moments_across_rows_and_outputs(ensemble, include_noise):
    expected = joint_covariance(ensemble, NEAR_AND_FAR).reshape(12, 12)
    expected += include_noise * np.diag(np.tile(1 / ensemble.noise_precision_, 6))
    std = np.diag(expected) ** 0.5
    draws = ensemble.sample_y(NEAR_AND_FAR, 40_000, include_noise=include_noise).reshape(12, -1)
    assert_allclose(draws.mean(axis=1) / std, ensemble.predict(NEAR_AND_FAR).ravel() / std, 0, 0.02)
    assert_allclose(np.cov(draws) / np.outer(std, std), expected / np.outer(std, std), 0, 0.03)


def test_a_seed_draws_the_same_functions_for_any_rows(ensemble):
    X = np.linspace([0, -20], [6, 20], 300)
    draws = ensemble.sample_y(X, 5, 7, include_noise=False)
    generator = np.random.RandomState(7)
    assert_allclose(ensemble.sample_y(X[::-37], 5, generator, include_noise=False), draws[::-37])
    assert (ensemble.sample_y(X, 5, generator, include_noise=False) != draws).all()


@pytest.mark.parametrize("n_init", [1, 2])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_shapes_and_errors_are_the_gaussian_processs(rng, n_outputs, n_init):
    X, y = surfaces(rng, 20, n_outputs)
    ours = BayesianMLPRegressor(2, n_init=n_init, max_iter=1)
    for method in ours.sample_y, ours.input_jacobian:
        with pytest.raises(NotFittedError):
            method(X)
    shapes = []
    for model in ours.fit(X, y), GaussianProcessRegressor(optimizer=None, alpha=1).fit(X, y):
        for rows in X[:1], X[:4]:
            results = [*model.predict(rows, True), *model.predict(rows, False, True)]
            results += [model.sample_y(rows), model.sample_y(rows, 3), model.sample_y(rows, 0)]
            shapes.append([result.shape for result in results])
        assert_array_equal(model.sample_y(X), model.sample_y(X, 1, 0))
        with pytest.raises(RuntimeError, match="At most one of return_std or return_cov"):
            model.predict(X, return_std=True, return_cov=True)
        for bad in (X[:, :1],), (X * np.nan,), (X, -1), (X, 1, "seed"):
            with pytest.raises(ValueError):
                model.sample_y(*bad)
        with pytest.raises(TypeError):
            model.sample_y(X, 2.5)
    assert shapes[:2] == shapes[2:]


def test_draws_after_an_exact_fit(rng):
    X = rng.normal(size=(30, 1)).repeat(3, axis=1)  # leaves the posterior all but singular
    model = BayesianMLPRegressor((), n_init=1, random_state=0).fit(X, X[:, 0])
    assert_allclose(model.sample_y(X, 3), X, atol=1e-4)


def test_a_fit_that_found_only_noise_warns_of_too_little_uncertainty():
    X, y = [[0], [0], [1], [1]], [1, -1, 1, -1]
    model = BayesianMLPRegressor(2, n_init=1, random_state=0).fit(X, y)
    with pytest.warns(UserWarning, match="treats all of y as noise"):
        std = model.predict(X, return_std=True, include_noise=False)[1]
    assert_allclose(std, np.std(y, ddof=1) / 2)  # the standard error of the mean
    with pytest.warns(UserWarning, match="treats all of y as noise"):
        model.sample_y(X, include_noise=False)


def test_the_input_jacobian_is_the_slope_of_the_mean(ensemble):
    X, predict = NEAR_AND_FAR, ensemble.predict
    slopes = [(predict(X + step) - predict(X - step)) / 2e-5 for step in 1e-5 * np.eye(2)]
    for rows in X, X.tolist(), sparse.coo_array(X):
        assert_allclose(ensemble.input_jacobian(rows), np.stack(slopes, axis=-1), atol=1e-6)


def test_what_cannot_fit_is_refused_before_allocating(ensemble):
    X = sparse.csr_array((2_000_000, 2))
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match="covariance of 2,000,000 rows"):
            ensemble.predict(X, return_cov=True)
        with pytest.raises(MemoryError, match="2,000,000,000 draws"):
            ensemble.sample_y(X, np.int32(2_000_000_000))
        assert tracemalloc.get_traced_memory()[1] < 8 * X.shape[0]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("method", "n_rows", "arguments"),
    [("predict", 500, (False, True)), ("sample_y", 2000, (100,)), ("sample_y", 2, (10_000,))],
)
def test_the_memory_check_covers_what_is_taken(ensemble, monkeypatch, method, n_rows, arguments):
    call, X = getattr(ensemble, method), np.zeros((n_rows, 2))
    taken = peak(call, X, *arguments)
    monkeypatch.setattr(memory, "_PHYSICAL_BYTES", 6 * taken)
    call(X, *arguments)
    monkeypatch.setattr(memory, "_PHYSICAL_BYTES", 0.95 * taken)
    with pytest.raises(MemoryError):
        call(X, *arguments)


def test_a_model_of_format_1_has_the_new_methods():
    path = TESTS / "fixtures" / "format1" / "bayesian.fastnn"
    model = fastnn.load(path)
    with np.load(path.with_suffix(".npz")) as stored:
        X, mean, std = stored["X"], stored["predict"], stored["std"]
    assert_allclose(np.diag(model.predict(X, return_cov=True)[1]), std**2)
    draws = model.sample_y(X, 10_000)
    assert_allclose(
        [draws.mean(axis=1) / std, draws.std(axis=1) / std], [mean / std, std / std], 0, 0.04
    )
    assert model.input_jacobian(X).shape == (20, 1, 3)
