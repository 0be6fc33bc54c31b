"""Skewed targets, other losses, multiple labels, and error bars."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.special import expit
from support import TESTS
from tabular import flats, small_members  # noqa: F401

import fastnn
from fastnn import AutoMLPClassifier, AutoMLPRegressor
from fastnn._auto import error_bars
from fastnn._auto.snapshots import Limits

pytestmark = pytest.mark.no_new_native_code


def regressor(n_members=5, **options):
    return AutoMLPRegressor(n_members, random_state=0, **options)


def prices(rng, n):
    """Return rows, a log-normal target, and its median."""
    X = rng.normal(size=(n, 3))
    median = np.exp(8 + X[:, 0] + 0.5 * X[:, 1])
    return X, median * np.exp(rng.normal(0, 0.5, n)), median


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma", "tweedie"])
def test_a_skewed_target_gets_its_mean_and_stays_positive(rng, loss):
    (X, y, _), (new, _, median) = prices(rng, 3000), prices(rng, 2000)
    ratios = regressor(loss=loss).fit(X, y).predict(new) / (median * np.exp(0.5**2 / 2))
    assert ratios.min() > 0 and np.median(ratios) == pytest.approx(1, abs=0.05)  # a median: 0.88
    assert np.median(np.abs(np.log(ratios))) < 0.1


def test_only_a_target_that_was_never_negative_is_kept_so(rng):
    X = rng.uniform(-1, 1, size=(600, 1))
    model = regressor(1).fit(X, np.hstack([X.clip(0), X]))
    assert_allclose(model.predict(X).min(axis=0), [0, -1], atol=0.1)
    assert model.predict(X)[:, 0].min() == model.predict_interval(X)[:, 0].min() == 0


@pytest.mark.parametrize("quantile", [0.8, [0.1, 0.5, 0.9]], ids=str)
def test_quantiles_have_the_right_fraction_below_them(rng, quantile):
    X = rng.uniform(size=(6000, 2))
    y = 3 * X[:, 0] + X[:, 1] * rng.normal(size=6000)
    model = regressor(2, loss="quantile", quantile=quantile).fit(X[:3000], y[:3000])
    found = model.predict(X[3000:])
    assert found.shape == (3000, *np.shape(quantile))
    assert_allclose(np.mean(y[3000:] < found.T, axis=-1), quantile, atol=0.04)
    assert model.held_out_score_ == pytest.approx(model.score(X[3000:], y[3000:]), abs=0.05)
    if found.ndim == 2:
        assert (np.diff(found) >= 0).all()
        with pytest.raises(ValueError, match="several quantiles"):
            model.predict_interval(X)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"loss": "poisson"}, [-1, 2], "not negative"),
        ({"loss": "gamma"}, [0, 2], "above zero"),
        ({"loss": "quantile", "quantile": [0.9, 0.1]}, [1, 2], "increasing"),
        ({"loss": "quantile", "quantile": [0.1, 0.9]}, [[1, 2], [3, 4]], "one target"),
        ({"loss": "gaussian"}, [1, 2], "'loss' parameter"),
    ],
)
def test_targets_that_do_not_suit_the_loss(options, y, message):
    with pytest.raises(ValueError, match=message):
        regressor(**options).fit([[0], [1]], y)


@pytest.mark.parametrize("value", [0, 7])
def test_a_constant_count_is_predicted_exactly(rng, value):
    X = rng.normal(size=(200, 2))
    assert_allclose(regressor(1, loss="poisson").fit(X, [value] * 200).predict_interval(X), value)


def test_error_bars_follow_a_column_that_only_sets_the_noise(rng):
    X = rng.uniform(size=(12_000, 3))
    noise = np.where(X[:, 1] > 0.5, 1, 0.25)
    y = 5 * X[:, 0] + noise * (rng.exponential(size=12_000) - 1)
    model, (X, y, noise) = regressor().fit(X[:6000], y[:6000]), (a[6000:] for a in (X, y, noise))
    std = model.predict(X, return_std=True)[1]
    for level in 0.5, 0.9:
        low, high = model.predict_interval(X, level).T
        for size in 0.25, 1:
            rows = noise == size
            assert np.median(std[rows]) == pytest.approx(size, rel=0.15)
            assert np.mean(((low < y) & (y < high))[rows]) == pytest.approx(level, abs=0.04)
        # The errors are lopsided, and so is the interval.
        assert_allclose([np.mean(y < low), np.mean(y > high)], (1 - level) / 2, atol=0.025)


def test_error_bars_grow_far_from_the_data(rng):
    X, y = flats(600)
    model = regressor(2).fit(X, y + rng.normal(size=600))
    usual = {"town": "Elm", "area": 90, "rooms": 3, "lift": True}
    changes = [
        {},
        {"area": 300},
        {"area": 3000},
        {"area": -1e300},
        {"town": "Fir"},
        {"rooms": None},
    ]
    rows = [usual | change for change in changes]
    plain, far, further, furthest, *unknown = std = model.predict(rows, return_std=True)[1]
    assert 0.7 < plain < 1.6 and 5 * plain < far < further / 10 < furthest < np.inf
    assert (np.array(unknown) > 1.3 * plain).all()
    assert_allclose([model.predict(row, return_std=True)[1][0] for row in rows], std, rtol=1e-5)


def test_an_empty_column_widens_no_error_bar(rng):
    X = rng.uniform(size=(2000, 2)) * [1, np.nan]
    model = regressor(2).fit(X, X[:, 0] + rng.normal(0, 0.005, 2000))
    assert np.median(model.predict(X, return_std=True)[1]) < 1.3 * model.residual_std_


def test_a_column_that_only_moves_a_quantile_has_importance(rng):
    X = rng.uniform(size=(4000, 3))
    model = regressor(1, loss="quantile", quantile=0.9)
    model.fit(X, X[:, 0] + X[:, 1] * rng.normal(size=4000))
    assert model.feature_importances_[1] > 0.3 > 10 * model.feature_importances_[2]


def test_a_column_that_is_constant_in_the_validation_set_has_importance(rng):
    X = np.column_stack([rng.normal(size=900), np.arange(900) // 300 % 2])
    y = X[:, 0] + 2 * X[:, 1]
    model = regressor(1).fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:])
    assert model.feature_importances_[1] > 0.3


def test_ctrl_c_ends_a_fit_while_the_error_bars_are_fitted(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(error_bars, "Limits", lambda *limits: Limits(*limits, interrupt))
    with pytest.raises(KeyboardInterrupt):
        regressor(1).fit(*flats())


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "squared_error"])
def test_intervals_include_zero_where_it_is_likely(rng, loss):
    X = rng.uniform(0, 1, (6000, 1))
    rates = np.column_stack([0.1 + X[:, 0], 40 * X[:, 0] ** 4])
    y = rng.poisson(rates) * [100, 1]
    model = regressor(2, loss=loss).fit(X[:3000], y[:3000])
    low, high = np.moveaxis(model.predict_interval(X[3000:]), -1, 0)
    is_inside, is_risky = (low <= y[3000:]) & (y[3000:] <= high), X[3000:, 0] > 0.9
    assert is_inside[is_risky].mean(axis=0).min() > 0.8
    assert (low[:, 0] == 0).all() and (low[is_risky, 1] > 10).all()


def test_intervals_nest_for_any_number_of_rows_and_targets(rng):
    for n_rows in 2, 9, 200:
        X = sparse.random(n_rows, 400, density=0.05, format="csr", random_state=0)
        model = regressor(1).fit(X, rng.normal(-5, 1, (n_rows, 2)), rng.uniform(1, 2, n_rows))
        ends = np.array([model.predict_interval(X, level) for level in (0.5, 0.99, 1 - 1e-12)])
        assert ends.shape == (3, n_rows, 2, 2) and (np.diff(ends[0]) > 0).all()
        assert (np.diff(ends, axis=0) * [-1, 1] > 0).all()
    for level in 0, 1, 90, np.nan, "0.9":
        with pytest.raises(ValueError, match="confidence_level"):
            model.predict_interval(X, level)


def test_a_model_of_format_1_gets_normal_intervals():
    model = fastnn.load(TESTS / "fixtures" / "format1" / "auto_regressor.fastnn")
    X = pd.DataFrame([["klein", 0.5, -1.0]], columns=model.feature_names_in_)
    expected = np.stack(stats.norm.interval(0.8, *model.predict(X, return_std=True)), axis=-1)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_interval(X, 0.8), expected)


def test_multiple_labels(rng):
    X = rng.normal(size=(6000, 3))
    chances = expit(2 * X @ rng.normal(size=(3, 4)) - 1)
    Y = rng.random(chances.shape) < chances
    model = AutoMLPClassifier(3, random_state=0).fit(X[:3000], sparse.csr_array(Y[:3000]))
    found = model.predict_proba(X[3000:])
    assert np.abs(found - chances[3000:]).mean() < 0.04
    assert_array_equal(model.predict(X[3000:]), found > 0.5)
    assert_allclose(model.predict_proba(dict(enumerate(X[3000]))), found[:1], atol=1e-5)
    assert model.held_out_score_ == pytest.approx(model.score(X[3000:], Y[3000:]), abs=0.04)
    with pytest.raises(ValueError, match="only 0 and 1"):
        model.fit(X, 2 * Y)
    with pytest.raises(ValueError, match="class_weight"):
        model.set_params(class_weight="balanced").fit(X, Y)


def test_columns_of_noise_cost_little_as_shipped(rng):
    X = rng.normal(size=(3000, 23))
    truth = X[:, 0] * (X[:, 1] > 0) + np.abs(X[:, 2])
    y = truth[:1500] + rng.normal(0, 0.5, 1500)
    errors = [
        np.hypot(
            0.5, np.std(regressor(1).fit(X[:1500, :n], y).predict(X[1500:, :n]) - truth[1500:])
        )
        for n in (3, 23)
    ]
    assert errors[1] < 1.05 * errors[0]
