"""The batch solvers, restarts and the noise estimate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from fastnn import ErrorSurface, MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
solvers = pytest.mark.parametrize("solver", ["gd", "cg", "lbfgs", "bfgs", "newton-cg", "lm"])
X, y = make_friedman1(200, 5, noise=1.0, random_state=0)
X, y = (X - 0.5) * 3, (y - y.mean()) / y.std()
LINEAR = {"hidden_layer_sizes": (), "alpha": 2.0, "tol": 1e-8, "max_iter": 2000, "random_state": 0}


def small(**parameters):
    defaults = {"hidden_layer_sizes": 6, "activation": "tanh", "max_iter": 15, "random_state": 0}
    return MLPRegressor(**defaults | parameters)


@solvers
def test_no_hidden_layer_is_ridge_regression(rng, solver):
    Y, weights = np.c_[y, X[:, 0] - y], rng.uniform(0, 2, len(y))
    model = MLPRegressor(solver=solver, **LINEAR).fit(X, Y, weights)
    ridge = Ridge(alpha=2.0).fit(X, Y, weights)
    assert_allclose(model.coefs_[0].T, ridge.coef_, atol=1e-4)
    assert_allclose(model.intercepts_[0], ridge.intercept_, atol=1e-4)


@solvers
@pytest.mark.parametrize("n_classes", [2, 3])
def test_no_hidden_layer_is_logistic_regression(solver, n_classes):
    X, y = make_classification(200, 5, n_informative=3, n_classes=n_classes, random_state=0)
    model = MLPClassifier(solver=solver, **LINEAR).fit(X, y)
    logistic = LogisticRegression(C=0.5, tol=1e-10, solver="newton-cg").fit(X, y)
    assert_allclose(model.predict_proba(X), logistic.predict_proba(X), atol=2e-4)


@solvers
def test_no_hidden_layer_is_poisson_regression_even_past_an_overflow(rng, solver):
    counts = rng.poisson(1000 * np.exp(X[:, 0]))
    model = MLPRegressor("poisson", solver=solver, **LINEAR).fit(X, counts)
    glm = PoissonRegressor(alpha=2.0 / len(X), tol=1e-10, solver="newton-cholesky").fit(X, counts)
    assert_allclose(model.predict(X), glm.predict(X), rtol=1e-3)


@solvers
def test_progress_is_recorded_printed_and_warned_about(capsys, solver):
    with pytest.warns(ConvergenceWarning, match=f"{solver} failed to converge after 15"):
        model = small(solver=solver, verbose=True).fit(X, y)
    assert len(model.loss_curve_) == model.n_iter_ == capsys.readouterr().out.count("Iteration")
    assert np.all(np.diff(model.loss_curve_) <= 0)
    assert model.loss_curve_[-1] < model.loss_curve_[0]
    assert model.loss_ == model.loss_curve_[-1] == pytest.approx(ErrorSurface(model, X, y).value())
    assert not hasattr(model, "partial_fit")


@solvers
@pytest.mark.filterwarnings("error")
def test_convergence_is_quiet(solver):
    model = MLPRegressor(solver=solver, **LINEAR | {"tol": 1e-4}).fit(X, y)
    assert np.abs(ErrorSurface(model, X, y).gradient()).max() <= 1e-4


@solvers
def test_it_stops_as_soon_as_no_component_of_the_gradient_exceeds_tol(solver):
    tol = 0.2 if solver == "bfgs" else 0.02
    model = small(solver=solver, hidden_layer_sizes=30, tol=tol, max_iter=500).fit(X, y)
    earlier = clone(model).set_params(max_iter=model.n_iter_ - 1).fit(X, y)
    assert (model.stop_reason_, earlier.stop_reason_) == ("converged", "max_iter")
    last, before = (np.abs(ErrorSurface(m, X, y).gradient()).max() for m in (model, earlier))
    # BFGS scales tol by the loss, so that it does not stop early on a precise fit.
    limits = [tol * (min(m.loss_, 1) if solver == "bfgs" else 1) for m in (model, earlier)]
    assert last <= limits[0] and limits[1] < before


@solvers
def test_max_fun(solver):
    with pytest.warns(ConvergenceWarning, match="max_fun"):
        assert small(solver=solver, max_iter=500, max_fun=10).fit(X, y).n_iter_ <= 10


@solvers
def test_early_stopping_keeps_the_best_weights(solver):
    rng = np.random.RandomState(0)
    model = small(solver=solver, hidden_layer_sizes=30, max_iter=900, early_stopping=True)
    model.set_params(n_iter_no_change=4, tol=1e-5, validation_fraction=0.7).fit(X, y)
    rng.uniform(size=len(model.network_.weights))
    _, X_held, _, y_held = train_test_split(X, y, test_size=0.7, random_state=rng)
    assert len(model.validation_scores_) == model.n_iter_ < 900
    assert model.score(X_held, y_held) == pytest.approx(max(model.validation_scores_))


@solvers
def test_an_overflow_at_the_start_is_divergence(solver):
    with pytest.raises(ValueError, match="diverged"):
        small(solver=solver, activation="relu").fit(X * 1e200, y)


def test_steepest_descent_steps_against_the_gradient():
    model = small(solver="gd", max_iter=1, warm_start=True).fit(X, y)
    surface = ErrorSurface(model, X, y)
    ratios = (surface.weights - model.fit(X, y).network_.weights) / surface.gradient()
    assert ratios[0] > 0
    assert_allclose(ratios, ratios[0], rtol=1e-8)


def test_levenberg_marquardt_continues_through_singular_systems():
    duplicated = np.c_[X[:8], X[:8], np.zeros(8)]  # and far more weights than rows
    model = small(solver="lm", alpha=0.0, tol=0.0, max_iter=200).fit(duplicated, y[:8])
    assert model.loss_ < 1e-20


def test_levenberg_marquardt_refuses_a_large_network():
    with pytest.raises(ValueError, match=r"GB of memory.*lbfgs"):
        small(solver="lm", hidden_layer_sizes=(100, 100)).fit(X, y)


@pytest.mark.threaded
@solvers
def test_no_thread_count_changes_the_result(eight_cores, rng, solver):
    X, y = rng.normal(size=(1200, 20)), rng.normal(size=1200)
    fits = []
    for n_threads in 1, 3:
        with threadpool_limits(n_threads, "blas"):
            model = small(solver=solver, hidden_layer_sizes=25, max_iter=4, n_threads=n_threads)
            fits.append(model.fit(X, y).network_.weights)
    assert_array_equal(*fits)


@pytest.mark.parametrize("solver", ["lbfgs", "lm"])
def test_restarts_of_a_batch_solver_are_successive_fits_on_one_generator(solver):
    rng = np.random.RandomState(0)
    singles = [small(solver=solver, random_state=rng).fit(X, y) for _ in range(4)]
    model, best = small(solver=solver, n_init=4).fit(X, y), min(singles, key=lambda m: m.loss_)
    assert model.restart_losses_ == [single.loss_ for single in singles]
    assert len(set(model.restart_losses_)) == 4
    assert (model.loss_curve_, model.t_) == (best.loss_curve_, best.t_)
    assert_array_equal(model.predict(X), best.predict(X))


def test_restarts_share_the_first_validation_split():
    one = small(solver="lbfgs", early_stopping=True, max_iter=3).fit(X, y)
    many, rng = clone(one).set_params(n_init=8).fit(X, y), np.random.RandomState(0)
    rng.uniform(size=len(one.network_.weights))
    _, X_held, _, y_held = train_test_split(X, y, test_size=0.1, random_state=rng)
    assert many.restart_losses_[0] == one.loss_
    assert many.score(X_held, y_held) == pytest.approx(many.best_validation_score_)
    assert many.best_validation_score_ > one.best_validation_score_


@pytest.mark.parametrize("options", [{}, {"solver": "lm"}, {"early_stopping": True}])
def test_noise_precision_and_likelihood(rng, options):
    Y, weights = np.c_[y, 3 * y], rng.uniform(0, 2, len(y))
    model = small(**options).fit(X, Y, weights)
    variance = np.average(((model.predict(X) - Y) ** 2).mean(axis=1), weights=weights)
    assert model.noise_precision_ == pytest.approx(1 / variance)
    densities = norm.logpdf(Y[:50], model.predict(X[:50]), variance**0.5).sum(axis=1)
    assert model.log_likelihood(X[:50], Y[:50]) == pytest.approx(densities.sum())
    assert model.log_likelihood(X[:50], Y[:50], weights[:50]) == pytest.approx(
        weights[:50] @ densities
    )


def test_a_stale_noise_precision_is_withdrawn():
    for model in small().fit(X, y).partial_fit(X, y), small(loss="poisson").fit(X, y**2):
        assert not hasattr(model, "noise_precision_")
        with pytest.raises(ValueError, match="only set by a completed call to fit"):
            model.log_likelihood(X, y**2)
