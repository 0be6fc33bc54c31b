"""Weights, groups, validation sets, time limits, sparse rows, and what a fit shows."""

import tracemalloc
from itertools import count

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from tabular import dense, encoded, flats, small_members  # noqa: F401

from fastnn import AutoMLPClassifier, AutoMLPRegressor
from fastnn._auto import preparation
from fastnn._auto.folds import assign_folds
from fastnn._auto.reading.tables import as_table

pytestmark = pytest.mark.no_new_native_code


def regressor(n_members=1, **options):
    return AutoMLPRegressor(n_members, random_state=0, **options)


def test_zero_weight_rows_are_as_if_absent():
    X, y = flats()
    junk = pd.concat([X, X.assign(town="Fir", area="junk")])
    model = regressor().fit(junk, np.append(y, 1e9 * y), np.repeat([3, 0], len(y)))
    assert_allclose(model.predict(X), regressor().fit(X, y).predict(X), rtol=1e-4)


def test_weights_reach_the_loss_and_the_calibration(rng):
    X, heavy = rng.normal(size=(1000, 1)), np.arange(1000) % 2 == 0
    weights = np.where(heavy, 9, 1)
    model = regressor(5).fit(X, 1.0 * heavy, weights)
    assert model.predict(X).mean() == pytest.approx(0.9, abs=0.03)
    assert model.residual_std_ == pytest.approx(0.3, abs=0.02)  # 0.64 without the weights
    model = AutoMLPClassifier(5, random_state=0).fit(X, heavy, weights)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.9, abs=0.03)
    assert model.held_out_score_ == pytest.approx(0.9)
    model.set_params(n_members=1, class_weight="balanced").fit(X, heavy, weights)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.5, abs=0.05)


def test_weights_reach_the_encodings(rng):
    codes, y, weights = np.arange(600) % 60, rng.normal(size=600), np.repeat([1.9, 0.1], 300)
    X = {"code": pd.Categorical(codes), "x": np.arange(600)}
    by_code, numbers = encoded(X, y, weights)[0].columns
    sums = np.bincount(codes, weights * (y - np.average(y, weights=weights)))
    assert_allclose(by_code.features[:-1, -2], 2 * sums / (10 + 10), atol=1e-6)
    assert 4 * numbers.statistics[0]["median"] == pytest.approx(300 / 1.9, abs=1)


@given(st.lists(st.integers(0, 9), min_size=2).filter(lambda groups: len(set(groups)) > 1))
def test_no_group_straddles_a_fold(groups):
    rng = np.random.RandomState(0)
    folds = assign_folds(rng.rand(len(groups)), np.array(groups), 5, rng)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert set(folds) == set(range(min(5, len(set(groups)))))


def test_groups_make_the_error_that_of_new_people(rng):
    people = np.array([f"p{i}" for i in range(40)]).repeat(15)
    X, y = {"person": people}, rng.normal(size=40).repeat(15)
    assert regressor(2).fit(X, y).residual_std_ < 0.3 * y.std()
    assert regressor(5).fit(X, y, groups=people).residual_std_ > 0.8 * y.std()
    for groups in people[1:], ["one"] * 600, [None, *people[1:]]:
        with pytest.raises(ValueError, match="groups"):
            regressor().fit(X, y, groups=groups)


@pytest.mark.parametrize("cls", [AutoMLPRegressor, AutoMLPClassifier])
def test_a_validation_set_is_scored_and_not_trained_on(cls):
    X, y = flats(300)
    y, later = y if cls is AutoMLPRegressor else np.where(y > 25, "dear", "cheap"), slice(200, None)
    X.loc[280:, "town"] = "Fir"
    model = cls(2, random_state=0).fit(X[:200], y[:200], X_val=X[later], y_val=y[later])
    # The model's own score is a little higher, since these rows selected its networks.
    assert model.held_out_score_ == pytest.approx(model.score(X[later], y[later]), abs=0.03)
    assert "Fir" not in model._fitted_state.encoder.columns[0].reader.categories
    with pytest.raises(ValueError, match="both X_val and y_val"):
        model.fit(X, y, X_val=X)
    with pytest.raises(ValueError, match="order"):
        model.fit(X, y, X_val=X.iloc[:, ::-1], y_val=y)


def test_a_fit_shows_its_types_importances_and_score(rng, capsys):
    X, y = flats(900)
    X = X.assign(noise=rng.normal(size=900), leak=y, day=pd.Timestamp("2020"))
    y = y + rng.normal(0, 3, 900)
    model = regressor(3, column_types={"leak": "ignore", "rooms": "category"}, verbose=True)
    selector = SelectFromModel(model, threshold=0.01).fit(X[:600], y[:600])
    model = selector.estimator_
    kinds = ["category", "number", "category", "number", "number", "ignore", "date"]
    assert model.column_types_ == dict(zip(X, kinds, strict=True))
    assert str(model.column_types_) in capsys.readouterr().out
    assert list(selector.get_feature_names_out()) == ["town", "area", "rooms", "lift"]
    # A swap costs twice the variance that a column explains.
    variances = np.array([100 * 2 / 3, 12, 2, 25 / 4, 0, 0, 0])
    assert_allclose(model.feature_importances_, variances / variances.sum(), atol=0.06)
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.held_out_score_ == pytest.approx(model.score(X[600:], y[600:]), abs=0.04)
    for types, said in ({"twon": "number"}, "twon"), ({"town": "text"}, "'town'.*got 'text'"):
        with pytest.raises(ValueError, match=said):
            regressor(column_types=types).fit(X, y)


def test_the_cycles_of_a_date_carry_into_the_future():
    days = pd.Series(pd.date_range("2018", periods=1400))
    y = 2.0 * (days.dt.day_of_week > 4) + np.sin(2 * np.pi * days.dt.day_of_year / 365)
    X = days.dt.strftime("%d.%m.%Y").to_frame("day")
    assert regressor().fit(X[:1100], y[:1100]).score(X[1100:], y[1100:]) > 0.95


def test_sparse_rows_have_the_features_of_dense_ones(rng):
    X = rng.poisson(0.1, (700, 100)) * rng.normal(size=100)
    X[:, 0], X[:, 1], X[::9, 2], X[:, 3] = rng.normal(size=700), 0, np.nan, np.arange(700) % 3
    encoder, features, _ = encoded(sparse.coo_array(X), declared={3: "category"})
    whole, *halves = (encoder.encode(encoder.read(as_table(x))) for x in (X, *np.split(X, 2)))
    assert sparse.issparse(whole.direct) and not sparse.issparse(halves[0].direct)
    assert_allclose(features, np.vstack(list(map(dense, halves))), atol=1e-6)
    for j in 0, 2, 4:
        (ours,), (theirs,) = (
            encoder.columns[j].statistics,
            encoded(X[:, [j]])[0].columns[0].statistics,
        )
        for key in "has_gaps", "median", "scale":
            assert ours[key] == pytest.approx(theirs[key])

    y, halves = X[:, 0] + X[:, 4], np.split(X, 2)
    model = regressor().fit(sparse.csr_matrix(X[99:]), y[99:], X_val=X[:99], y_val=y[:99])
    assert model.held_out_score_ == pytest.approx(model.score(X[:99], y[:99]), abs=0.02)
    assert model.held_out_score_ > 0.8
    expected = np.concatenate([model.predict(rows) for rows in halves])
    assert_allclose(model.predict(sparse.csc_array(X)), expected, atol=1e-5)


@pytest.mark.measures_process_memory
def test_sparse_input_stays_sparse(rng):
    n = 3000
    X = sparse.csr_array((np.ones(n), (np.arange(n), rng.integers(n, size=n))), (n, n))
    tracemalloc.start()
    try:
        with pytest.warns(ConvergenceWarning):
            regressor(max_time=1e-9).fit(X, rng.normal(size=n)).predict(X)
        assert tracemalloc.get_traced_memory()[1] < 2 * n * n
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("seconds", "is_whole"), [(5000, False), (100_000, True)])
def test_only_the_rows_that_time_allows_are_encoded(monkeypatch, rng, seconds, is_whole):
    def slowly(data):  # by a clock on which a row takes a second
        clock[0] += data.table.n_rows

    clock, n = [0], 8000
    monkeypatch.setattr(preparation, "monotonic", lambda: clock[0])
    monkeypatch.setattr(preparation, "_TRIAL_CELLS", 1)
    data = preparation.LabeledTable(as_table(rng.normal(size=(n, 1))), np.zeros(n))
    n_rows = preparation.within_deadline(data, slowly, seconds)[1]
    assert clock[0] <= seconds and (n_rows == n) == is_whole and n_rows > 2000


def test_a_fit_on_a_sample_says_so(monkeypatch):
    monkeypatch.setattr(preparation, "monotonic", count(1e12).__next__)
    monkeypatch.setattr(preparation, "_TRIAL_CELLS", 1)
    X, y = flats(2000)
    with pytest.warns(ConvergenceWarning, match=r"only \d+ of the 2,000 rows"):
        model = regressor(max_time=1000).fit(X, y, 1 + y)
    assert model.stop_reason_ == "max_time" and model.score(X, y) > 0.9


class Recorder:
    def __init__(self, stop_at=None):
        self.stop_at, self.events, self.scores = stop_at, [], []

    def setup(self, estimator, context):
        self.expected = context.max_subtasks

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append("(")

    def on_fit_task_end(self, estimator, context, *, X=None, y=None, fitted_estimator=None):
        self.events.append(")")
        self.scores.append(fitted_estimator.score(X, y))
        return len(self.scores) == self.stop_at


def test_callbacks_see_each_network_and_can_stop_the_fit():
    callback = type("Callback", (Recorder, pytest.importorskip("sklearn.callback").FitCallback), {})
    X, y = flats()
    model = regressor(3).set_callbacks(recorder := callback()).fit(X, y)
    assert "".join(recorder.events) == "(()()()())teardown" and recorder.expected == 4
    assert recorder.scores[-2:] == [model.score(X, y)] * 2
    assert_array_equal(model.predict(X), regressor(3).fit(X, y).predict(X))
    model.set_callbacks(callback(stop_at=2)).fit(X, y)
    assert (model.stop_reason_, model.n_members_) == ("callback", 1)
    assert model.score(X, y) == recorder.scores[1]


def test_max_time_samples_a_validation_set(rng):
    X = pd.DataFrame({"paid": [f"${x:,.2f}" for x in rng.uniform(0, 1e6, 200_000)]})
    y = rng.normal(size=len(X))
    with pytest.warns(ConvergenceWarning) as seen:
        model = regressor(max_time=0.1).fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    assert any("of the 199,700 rows of X_val" in str(each.message) for each in seen)
    assert model.stop_reason_ == "max_time"
