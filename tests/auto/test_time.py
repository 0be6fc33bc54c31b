"""Rows that are later than all the training rows."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge
from tabular import small_members  # noqa: F401

import fastnn
from fastnn import AutoMLPClassifier, AutoMLPRegressor
from fastnn._auto import trend
from fastnn._auto.timeline import Timeline

pytestmark = pytest.mark.no_new_native_code

DAYS, END = np.arange(1000), 800
X = pd.DataFrame({"day": pd.date_range("2022", periods=1000)})
WEEKEND = (X.day.dt.day_of_week > 4).to_numpy()
NOISE = np.random.default_rng(0).normal(size=1000)
RISING = 100 + 0.2 * DAYS + 15 * WEEKEND + 5 * NOISE


def regressor(n_members=5, **options):
    return AutoMLPRegressor(n_members, random_state=0, **options)


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.fixture(scope="module")
def model():
    return regressor().fit(X[:END], RISING[:END])


@pytest.mark.parametrize(
    ("mean", "std"),
    [
        (100 + 0.2 * DAYS + 15 * WEEKEND, 5),
        (-0.3 * DAYS + 15 * WEEKEND, 5),
        (np.exp(DAYS / 300) * (1 + WEEKEND / 3), np.exp(DAYS / 300) / 20),
        (100 + 15.0 * WEEKEND, 5),
        (np.minimum(DAYS, 250) + 15 * WEEKEND, 5),
    ],
    ids=["rising", "falling", "multiplying", "level", "levelling off"],
)
def test_a_trend_is_extrapolated_only_where_there_is_one(rng, mean, std):
    y, rows = mean + std * NOISE, rng.permutation(END)
    model = regressor().fit(X.iloc[rows], y[rows])
    assert np.mean(abs((model.predict(X) - mean) / std)[END:]) < 0.7
    assert 0.8 < coverage(model, X[END:], y[END:]) < 0.999


def test_error_bars_widen_with_the_horizon_as_a_random_walk_needs():
    covered = []
    for seed in range(4):
        y = np.random.default_rng(seed).normal(size=1000).cumsum()
        model = regressor().fit(X[:END], y[:END])
        std = model.predict(X, return_std=True)[1]
        assert std[-7:].mean() > 1.5 * std[END : END + 7].mean() > 1.5 * std[:END].mean()
        covered.append(coverage(model, X[END:], y[END:]))
    assert np.mean(covered) > 0.78


def test_rows_inside_the_range_are_as_without_a_time_column():
    plain, model = (regressor(time_column=c).fit(X[:END], RISING[:END]) for c in (None, "auto"))
    assert (plain.time_column_, plain.forward_score_, model.time_column_) == (None, None, "day")
    assert plain.held_out_score_ == model.held_out_score_
    assert np.mean(abs(plain.predict(X[END:]) - RISING[END:])) > 15
    assert_array_equal(model.predict_interval(X)[:END], plain.predict_interval(X[:END]))


def test_the_forward_score_is_that_of_later_rows(model):
    assert model.forward_score_ == pytest.approx(model.score(X[END:], RISING[END:]), abs=0.05)
    assert model.forward_score_ < model.held_out_score_ - 0.05


def test_a_forecast_is_stored_and_served_for_one_record(model):
    expected, file = model.predict(X, return_std=True), io.BytesIO()
    model.save(file)
    for modified_copy in (
        fastnn.load(io.BytesIO(file.getvalue())),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_array_equal(modified_copy.predict(X, return_std=True), expected)
    for row in 5, END, 999:
        assert_allclose(model.predict({"day": X.day[row]}), expected[0][row], rtol=1e-5)
    assert np.isfinite(model.predict({"day": [None, "9999-12-31"]}, return_std=True)).all()


def test_a_later_validation_set_validates_the_forecast():
    later = {"X_val": X[600:END], "y_val": RISING[600:END]}
    model = regressor().fit(X[:600], RISING[:600], **later)
    assert model.forward_score_ == model.held_out_score_
    assert model.forward_score_ == pytest.approx(model.score(*later.values()), abs=1e-4)
    assert np.mean(abs(model.predict(X[END:]) - RISING[END:])) < 6
    assert coverage(model, X[END:], RISING[END:]) > 0.8


def test_each_series_of_a_panel_has_its_own_slope(rng):
    shops, years = np.divmod(np.arange(20 * 25), 25)
    table = pd.DataFrame({"shop": pd.Categorical(shops), "year": 2000 + years})
    mean = rng.normal(0, 20, 20)[shops] + rng.normal(0, 2, 20)[shops] * years
    Y, later = np.c_[mean, -mean] + rng.normal(size=(500, 2)), years >= 20
    model = regressor(time_column="year").fit(table[~later], Y[~later])
    assert model.time_column_ == "year"
    assert np.mean(abs(model.predict(table[later]) - Y[later])) < 1.6


def test_quantiles_follow_a_trend():
    levels = [0.1, 0.5, 0.9]
    model = regressor(loss="quantile", quantile=levels).fit(X[:END], RISING[:END])
    assert_allclose(np.mean(RISING[END:] < model.predict(X[END:]).T, axis=1), levels, atol=0.15)


def test_sparse_rows_have_a_time_column_by_position(rng):
    words = rng.random((1000, 99)) < 0.02
    table, y = sparse.csr_array(np.c_[DAYS, words]), 0.1 * DAYS + 20 * words[:, 0] + NOISE
    model = regressor(2, time_column=0).fit(table[:END], y[:END])
    assert np.mean(abs(model.predict(table[END:]) - y[END:])) < 2.5


def test_a_classifier_is_scored_on_later_rows(rng):
    table = X.assign(x=rng.normal(size=1000))
    y = table.x * np.where(DAYS < END, 1, -1) > 0
    model = AutoMLPClassifier(2, random_state=0).fit(table, y)
    assert model.held_out_score_ > 0.8 and model.forward_score_ < 0.3
    assert model.predict({"day": "2025-06-01", "x": -1}) == [True]


@pytest.mark.parametrize("slope", [0.2, -0.2])
def test_error_bars_cover_a_trend_that_outlasts_the_forecast(slope):
    model, far = regressor(2).fit(X[:200], slope * DAYS[:200] + NOISE[:200]), np.r_[1200, 3000]
    mean, std = model.predict({"day": X.day[0] + pd.to_timedelta(far, "D")}, return_std=True)
    assert np.all(abs(mean - slope * far) > 50) and np.all(abs(mean - slope * far) < 1.5 * std)


@pytest.mark.parametrize(
    ("rows", "dates"),
    [
        ([300], ["2024-06-01"]),
        ([5, 300, 600], ["2012-01-06", "2025-10-28", "2032-08-24"]),
        (DAYS[3:END:6], ["9999-12-31"]),
        (DAYS[3:END:6], ["2099-12-31"]),
    ],
    ids=["a typo among the later rows", "three typos", "many placeholders", "near placeholders"],
)
def test_stray_dates_do_not_hide_the_future(rows, dates):
    days = X.day.dt.strftime("%Y-%m-%d").to_numpy(object, copy=True)[:END]
    days[rows] = dates
    model = regressor(2).fit({"day": days}, RISING[:END])
    assert np.mean(abs(model.predict(X[END:]) - RISING[END:])) < 7
    assert coverage(model, X[END:], RISING[END:]) > 0.8


@pytest.mark.parametrize(
    "times",
    [
        np.r_[:700, 900:960],
        np.repeat([2010, 2011, 2012, 2013, 2020], 50),
        np.flatnonzero(np.arange(24 * 70 + 1) // 24 % 7 < 5),
        np.random.default_rng(0).exponential(size=500).cumsum(),
    ],
    ids=["an outage", "survey waves", "one hour after a weekend", "arrivals"],
)
def test_ordinary_intervals_without_rows_do_not_end_the_timeline(times):
    timeline = Timeline.of(0, 1.0 * times)
    assert (timeline.start, timeline.end) == (times.min(), times.max())


@pytest.mark.parametrize("order", [["shop", "month"], ["month", "shop"], "noise"])
@pytest.mark.parametrize("other", ["2005", "2030"])
def test_a_date_of_each_series_is_not_the_time_of_a_panel(rng, order, other):
    shops, months = np.divmod(np.arange(12 * 30), 30)
    table = pd.DataFrame({"shop": pd.Categorical(shops), "noise": NOISE[:360]}).assign(
        other=pd.Timestamp(other) + pd.to_timedelta(100 * shops, "D"),
        month=pd.date_range("2018", periods=30, freq="MS")[months],
        y=rng.normal(0, 20, 12)[shops] + 2 * months + rng.normal(size=360),
    )
    table = table.sort_values(order)
    assert regressor(1).fit(table.drop(columns="y"), table.y).time_column_ == "month"


def test_an_unrelated_later_date_is_not_the_time_of_shuffled_rows(rng):
    table = X.assign(expires=rng.permutation(X.day) + np.timedelta64(2000, "D"))
    rows = rng.permutation(END)
    assert regressor(1).fit(table.iloc[rows], RISING[rows]).time_column_ == "day"


@pytest.mark.parametrize(("before", "after", "day"), [(0, 20, 700), (20, 5, 700), (5, 20, 600)])
def test_a_recent_change_of_level_is_no_season(rng, before, after, day):
    model = regressor(2).fit(X[:END], rng.poisson(np.where(DAYS[:END] < day, before, after)))
    assert_allclose(model.predict(X[END:]), after, atol=4)


def test_a_season_that_was_seen_twice_continues():
    mean = 100 + 0.05 * DAYS + 20 * np.sin(2 * np.pi * DAYS / 365.25)
    model = regressor().fit(X[:END], (mean + 5 * NOISE)[:END])
    assert np.mean(abs(model.predict(X[END:]) - mean[END:])) < 4


def test_intervals_allow_for_having_few_forward_errors():
    months, covered = pd.DataFrame({"month": pd.date_range("2020", periods=26, freq="MS")}), []
    for seed in range(8):
        y = 100 + 5 * np.arange(26) + np.random.default_rng(seed).normal(0, 2, 26)
        covered.append(coverage(regressor().fit(months[:20], y[:20]), months[20:], y[20:]))
    assert np.mean(covered) > 0.8


def test_the_choice_of_the_time_column(rng):
    def chosen(table, **options):
        return regressor(1, **options).fit(table, NOISE[: len(table)]).time_column_

    table = pd.DataFrame({"born": rng.permutation(X.day[:60]) - np.timedelta64(9000, "D")})
    table = table.assign(day=X.day, due=rng.permutation(X.day[-60:]), word=["a", "b"] * 30)
    assert chosen(table) == "day"
    assert chosen(table.drop(columns="due").sample(frac=1, random_state=0)) == "day"
    assert chosen(table, time_column="born") == "born"
    assert chosen(table[["word"]]) is chosen(table[:19]) is None
    for name, message in ("dya", "columns of X are"), ("word", "not read as dates or numbers"):
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            chosen(table, time_column=name)
    with pytest.raises(ValueError, match="3 different times"):
        chosen(table.assign(year=[2020, 2021] * 30), time_column="year")


def test_a_trend_is_a_ridge_regression(rng, monkeypatch):
    monkeypatch.setattr(trend, "_LEVEL_PENALTIES", (1e12,))
    time, x, weights = np.linspace(-1, 0, 50), rng.normal(size=(50, 2)), rng.uniform(1, 2, 50)
    y, ones = 3 * time + x[:, 0] + rng.normal(size=50), np.ones((50, 1))
    history = trend.TrendInputs(np.hstack([ones, x]), ones, time, 0 * y)
    trends = trend.fit_trends(history, y, weights, np.full(2, 7.0), (np.nan, np.nan), None)
    whole = np.flatnonzero(~trends.uses_base & (trends.extension == 1))
    for found, half_life in zip(trends.coefs[whole], trend._HALF_LIVES, strict=True):
        ridge = Ridge(7).fit(np.c_[x, 1e4 * time], y, weights * 0.5 ** (-time / half_life))
        assert_allclose(found, [ridge.intercept_, *ridge.coef_ * [1, 1, 1e4]], atol=1e-4)
