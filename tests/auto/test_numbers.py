"""Integers that are codes, values that differ by rounding, and targets over many decades."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tabular import encoded, small_members  # noqa: F401

from fastnn import AutoMLPClassifier, AutoMLPRegressor

pytestmark = pytest.mark.no_new_native_code


def regressor(n_members=1, **options):
    return AutoMLPRegressor(n_members, random_state=0, **options)


@pytest.mark.parametrize(("n_shops", "first"), [(30, 1), (300, 0), (600, 31_415_926)])
def test_shop_numbers_are_encoded_as_codes(rng, n_shops, first):
    shops, x = rng.integers(n_shops, size=6000), rng.normal(size=6000)
    X = pd.DataFrame({"shop": np.where(x < 2, first + shops, np.nan), "x": x})
    y = rng.normal(size=n_shops)[shops] + 0.5 * x + rng.normal(0, 0.2, 6000)
    model = pickle.loads(pickle.dumps(regressor().fit(X[:4000], y[:4000])))
    assert model.score(X[4000:], y[4000:]) > max(0.8, model.held_out_score_ - 0.1)
    assert model.column_types_["shop"] == "number" and model.feature_importances_[0] > 0.6
    rows = [X.iloc[i].to_dict() for i in range(5)] + [{"shop": first + 0.5, "x": 0}]
    assert_allclose([model.predict(row)[0] for row in rows], model.predict(rows), atol=1e-4)


def test_a_quantity_gets_no_codes(rng):
    age = rng.integers(18, 90, size=(5000, 1))
    for y in age, np.sin(age / 9), 1.0 * (age > 65), 0 * age:
        assert encoded(age, y + rng.normal(size=(5000, 1)))[0].columns[0].codes is None


def test_a_new_integer_gets_the_answer_of_its_neighbours(rng):
    weeks = np.delete(np.arange(100), [10, 90]).repeat(20)
    y = weeks + rng.normal(0, 4, 100)[weeks] + rng.normal(size=len(weeks))
    model = regressor().fit({"week": weeks}, y)
    assert model._fitted_state.encoder.integer_codes == [0]
    assert_allclose(model.predict({"week": [10, 90]}), [10, 90], atol=7)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("rates", [[0.1, 0.2, 0.3], [0.1] * 9 + [0.3], [0.1], [0.0, 0.0, 0.0, 0.7]])
def test_rounding_does_not_move_a_prediction(rng, rates, dtype):
    net, rate = rng.integers(100, 9000, 600).astype(dtype) / 100, rng.choice(rates, 600)
    if rates == [0.1]:
        net = net.astype(float)  # A column with nothing but float32's rounding could be a time.
    computed = (net * (rate + 0.1).astype(net.dtype) / net).astype(float) - 0.1
    if 0 in rates:
        computed = (net.astype(float) * (rate + 0.1) / net) - 0.1
    X = pd.DataFrame({"rate": computed, "x": rng.normal(size=600)})
    model = regressor().fit(X, 20 * rate + X.x + rng.normal(0, 0.5, 600))
    found, expected = (model.predict(table, return_std=True) for table in (X.assign(rate=rate), X))
    assert_allclose(found, expected, atol=1e-3)


def test_close_values_that_are_not_rounding_stay_apart(rng):
    seconds = 1.7e9 + rng.uniform(0, 60, (900, 1))
    assert len(encoded(seconds)[0].statistics[0]["edges"]) == 11


@pytest.mark.parametrize("quantile", [0.5, 0.9, [0.1, 0.5, 0.9]], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_quantiles_of_a_target_over_many_decades(rng, quantile, sign):
    X = rng.normal(size=(6000, 2))
    y = sign * np.exp(5 + 2.5 * X[:, 0] + rng.normal(0, 0.5, 6000))
    model = regressor(loss="quantile", quantile=quantile).fit(X[:3000], y[:3000])
    model = pickle.loads(pickle.dumps(model))
    for rows in np.array_split(3000 + X[3000:, 0].argsort(), 3):
        below = y[rows] < model.predict(X[rows]).T
        assert_allclose(below.mean(axis=-1), quantile, atol=0.1)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma", "tweedie"])
def test_predictions_have_the_weighted_total_of_the_targets(rng, loss):
    X = pd.DataFrame({"x": rng.normal(size=900), "zip": rng.integers(99, size=900).astype(str)})
    y, weights = rng.gamma(0.5, np.exp(X[["x", "x"]] * [1, -0.5])), rng.uniform(0, 2, 900)
    model = regressor(2, loss=loss, column_types={"zip": "category"}).fit(X, y, weights)
    assert_allclose(weights @ model.predict(X), weights @ y, rtol=1e-5)


def test_only_a_column_that_cannot_matter_has_no_importance(rng):
    X = np.c_[rng.normal(size=(200, 6)), np.arange(200) == 7, np.ones(200)]
    importances = regressor().fit(X, X[:, 0] + rng.normal(size=200)).feature_importances_
    assert_array_equal(importances > 0, [True] * 7 + [False])


@pytest.mark.parametrize("container", [list, np.array, pd.Series, lambda y: pd.array(y, "Float64")])
@pytest.mark.parametrize("cls", [AutoMLPClassifier, AutoMLPRegressor])
def test_a_missing_target_is_refused_by_its_row(container, cls):
    with pytest.raises(ValueError, match=r"NaN.*row 2\b"):
        cls().fit(np.eye(4), container([0, 1, np.nan, 1]))


@pytest.mark.parametrize("first", [10**7, 4 * 10**12, 10**15, -(10**9)])
@pytest.mark.parametrize("factors", [[1], [1, 2]])
def test_neighbouring_whole_numbers_stay_apart(rng, first, factors):
    last_digits = rng.integers(3, size=900)
    X = {"code": first * rng.choice(factors, 900) + last_digits}
    y = 1.0 * (last_digits == 1)
    assert regressor().fit(X, y).score(X, y) > 0.9


def test_each_target_of_the_quantile_loss_has_its_own_transform(rng):
    X = rng.normal(size=(4000, 2))
    medians = np.c_[np.exp(5 + 2.5 * X[:, 0]), 1000 + X[:, 1], np.full(4000, 7)]
    y = medians * np.c_[rng.lognormal(0, 0.5, 4000), np.ones((4000, 2))]
    y[:, 1] += rng.normal(0, 0.5, 4000)
    found, small = regressor(loss="quantile").fit(X, y).predict(X), X[:, 0] < -0.5
    assert np.median(abs(found[small, 0] / medians[small, 0] - 1)) < 0.2
    assert np.median(abs(found[:, 1] - medians[:, 1])) < 0.15
    assert_allclose(found[:, 2], 7)
