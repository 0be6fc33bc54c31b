"""`monotonic_cst` on raw tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support import small_recipe

from fastnn import AutoMLPClassifier, AutoMLPRegressor
from fastnn._auto import recipe

pytestmark = pytest.mark.no_new_native_code

GRID = np.sort(np.concatenate([np.linspace(-4, 4, 81), [-1e30, -1e6, -50, 50, 1e6, 1e30]]))


@pytest.fixture(autouse=True)
def two_small_layers(monkeypatch):
    monkeypatch.setattr(recipe, "RECIPE", small_recipe((24, 12), 4, n_screening_fits=1))


def loans(rng, n=500):
    """Return a table whose target goes up and down with both of its constrained columns."""
    X = pd.DataFrame({"income": rng.normal(size=n), "debts": rng.integers(-10, 10, n)})
    X = X.assign(town=rng.choice(["Ash", "Elm"], n), age=rng.normal(size=n))
    y = X.income + np.sin(4 * X.income) - X.debts / 9 + X.debts % 2 + X.age * (X.town == "Ash")
    return X.assign(income=X.income.mask(X.index % 20 == 0)), y


def steps_along(predict, X, column, grid=GRID):
    """Return the changes in the predictions for some rows, as one column goes through a grid."""
    rows = X.iloc[np.arange(20).repeat(len(grid))].assign(**{column: np.tile(grid, 20)})
    return np.diff(predict(rows).reshape(20, len(grid), -1), axis=1)


@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "gamma"}, {"loss": "quantile", "quantile": [0.1, 0.5, 0.9]}],
    ids=str,
)
def test_a_regressor_is_monotonic_however_far_from_the_data(rng, options):
    X, y = loans(rng)
    y = np.exp(y) if options else y
    free = AutoMLPRegressor(2, random_state=0, **options).fit(X, y)
    assert steps_along(free.predict, X, "income").min() < -1e-3
    model = AutoMLPRegressor(2, monotonic_cst={"income": 1, "debts": -1}, random_state=0, **options)
    model = pickle.loads(pickle.dumps(model.fit(X, y)))
    rises = steps_along(model.predict, X, "income")
    falls = steps_along(model.predict, X, "debts", np.arange(-15, 15, 0.5))
    assert rises.min() > -1e-12 and falls.max() < 1e-12
    assert rises.sum(axis=1).mean() > 1 and falls.sum(axis=1).mean() < -0.5


@pytest.mark.parametrize("labels", [["bad", "good"], ["good", "bad"], None])
def test_a_classifier_binds_the_second_class_or_every_label(rng, labels):
    X, y = loans(rng)
    y = np.column_stack([y > 0, y > 1]) if labels is None else np.take(labels, 1 * (y > 0))
    model = AutoMLPClassifier(2, monotonic_cst=[1, 0, 0, 0], random_state=0).fit(X, y)
    rises = steps_along(model.predict_proba, X, "income")[..., 0 if labels is None else 1 :]
    assert rises.min() > -1e-12
    assert labels == ["good", "bad"] or rises.sum(axis=1).mean() > 0.3


def test_single_records_are_monotonic_up_to_rounding(rng):
    X, y = loans(rng)
    model = AutoMLPRegressor(2, monotonic_cst={"income": 1}, random_state=0).fit(X, y)
    for record in X[:5].to_dict("records"):
        predictions = np.concatenate([model.predict(record | {"income": x}) for x in GRID])
        assert np.diff(predictions).min() > -1e-5 and np.ptp(predictions) > 1


def test_a_forecast_stays_monotonic(rng):
    X, y = loans(rng)
    X, y = X.assign(day=pd.date_range("2020", periods=500)), np.arange(500) / 20 - y
    model = AutoMLPRegressor(2, monotonic_cst={"income": 1}, random_state=0).fit(X, y)
    later = X.assign(day=X.day + pd.Timedelta(days=600))
    assert model.time_column_ == "day" and model.predict(later).min() > y.mean()
    assert steps_along(model.predict, later, "income").min() > -1e-9


def test_a_constrained_date_has_no_seasons_and_no_forecast():
    X = pd.DataFrame({"day": pd.date_range("2020", periods=900)})
    y = np.arange(900) / 300 + (X.day.dt.day_of_week > 4)
    model = AutoMLPRegressor(1, monotonic_cst={"day": 1}, random_state=0).fit(X, y)
    days = pd.DataFrame({"day": pd.date_range("2019", periods=2000)})
    assert model.time_column_ is None and np.diff(model.predict(days)).min() > -1e-12
    with pytest.raises(ValueError, match="time_column 'day'"):
        model.set_params(time_column="day").fit(X, y)


def test_no_constraint_gives_the_usual_model(rng):
    X, y = loans(rng, 100)
    models = (AutoMLPRegressor(1, monotonic_cst=c, random_state=0) for c in (None, [0] * 4, {}))
    first, *others = (model.fit(X, y).predict(X) for model in models)
    assert_array_equal(others, [first, first])


@pytest.mark.parametrize(
    ("constraints", "n_classes", "message"),
    [
        ({"town": 1}, 2, "'town', because it is categorical"),
        ({"income": 1}, 3, "multiclass"),
        ({"incme": 1}, 2, "incme"),
        ({"income": 2}, 2, "-1, 0 or 1"),
        ([1, 0], 2, "4 features"),
    ],
)
def test_what_cannot_keep_the_promise_is_refused(rng, constraints, n_classes, message):
    X, y = loans(rng, 60)[0], np.arange(60) % n_classes
    model = AutoMLPClassifier(1, random_state=0).fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(monotonic_cst=constraints).fit(X, y)
    assert_array_equal(model.predict_proba(X), before)


def test_the_onnx_export_is_monotonic_too(rng):
    runtime = pytest.importorskip("onnxruntime")
    from fastnn.onnx import to_onnx

    X, y = loans(rng)
    model = AutoMLPRegressor(1, monotonic_cst={0: 1}, random_state=0).fit(X[["income"]].values, y)
    session = runtime.InferenceSession(to_onnx(model).SerializeToString())
    (predictions,) = session.run(None, {"x0": GRID[:, np.newaxis].astype(np.float32)})
    assert np.diff(predictions[:, 0]).min() > -1e-6 and np.ptp(predictions) > 1
