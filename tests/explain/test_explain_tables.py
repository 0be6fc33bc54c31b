"""Explanations of AutoMLP, in terms of a table's own columns, and their plot."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from fixtures.make import raw_table
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from support import TESTS
from test_explain_networks import one_pair, totals

import fastnn
from fastnn import AutoMLPClassifier, AutoMLPRegressor, Explanation, explain, plot
from fastnn._auto.reading.tables import as_table

pytestmark = pytest.mark.no_new_native_code

STORED = sorted((TESTS / "fixtures").glob("format*/auto_*.fastnn"))
RNG, N = np.random.default_rng(0), 200
TABLE = pd.DataFrame(
    {
        "size": np.where(RNG.random(N) < 0.1, np.nan, RNG.normal(size=N)),
        "price": [f"${x:.2f}" for x in RNG.uniform(1, 9, N)],
        "town": RNG.choice(["Ely", "Hull", "Rye"], N),
        "day": pd.date_range("2020", periods=N),
        "note": RNG.choice(["a", "b"], N),
    }
)
SIGNAL = TABLE["size"].fillna(0).to_numpy() + (TABLE["town"] == "Ely").to_numpy()
SHIFTED = TABLE.assign(day=TABLE["day"] + pd.Timedelta(days=N // 2))  # Half of these are later.
TREND = np.arange(N) / N
OPTIONS = {"n_members": 1, "column_types": {"note": "ignore"}, "random_state": 0}


@pytest.fixture(scope="module")
def classifier():
    return AutoMLPClassifier(**OPTIONS).fit(TABLE, SIGNAL + RNG.normal(size=N) > 0)


def check_sums(model, X, background):
    found = explain(model, X, background)
    if isinstance(model, AutoMLPRegressor):
        expected = model.predict(X)
        assert_allclose(totals(found), expected, rtol=1e-5, atol=1e-5 * abs(expected).mean())
    elif found.values.ndim == 2:
        assert_allclose(expit(totals(found)), model.predict_proba(X)[:, 1], atol=1e-5)
    else:
        is_multilabel = model.predict(X).ndim == 2
        probabilities = expit(totals(found)) if is_multilabel else softmax(totals(found), axis=1)
        assert_allclose(probabilities, model.predict_proba(X), atol=1e-5)
    return found


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored_models_sum_to_their_outputs(path):
    model = fastnn.load(path)
    with np.load(path.with_suffix(".npz")) as stored:
        X = raw_table(stored["X"], model)
    if "date" in X:
        X["date"] += pd.Timedelta(days=len(X) // 2)
        X = X[::13]
    check_sums(model, X, X[::3])


def test_the_ensemble_matches_the_oracle_on_dense_features(classifier):
    ensemble, encoder = classifier._fitted_state, classifier._fitted_state.encoder
    features = encoder.encode(encoder.read(as_table(TABLE[:8]))).columns(np.arange(encoder.width))
    for row, values in zip(
        features, check_sums(classifier, TABLE[:3], TABLE[3:8]).values, strict=False
    ):
        parts = sum(
            weight * one_pair(network, row, other) @ [-1, 1] / (5 * classifier.temperature_)
            for network, weight in zip(ensemble.networks, ensemble.weights, strict=True)
            for other in features[3:]
        )
        expected = [part.sum() for part in np.split(parts, encoder.bounds[1:])[:-1]]
        assert_allclose(values, expected, atol=1e-5)


def test_one_row_may_be_a_dict_or_a_series(classifier):
    expected, row = explain(classifier, TABLE[:2], TABLE), TABLE.iloc[1]
    assert expected.feature_names == list(TABLE)
    assert list(expected.data[1]) == list(row) and type(expected.data[1, 3]) is datetime
    assert list(expected.display_data[1]) == [*row[:3], "2020-01-02 00:00:00", row["note"]]
    for form in row, dict(row), dict(row.drop("note")), dict(row) | {"day": "2020-01-02"}:
        assert_allclose(explain(classifier, form, TABLE).values, expected.values[1:], atol=1e-12)
    check_sums(classifier, dict(row) | {"price": None}, dict(row))
    with pytest.warns(UserWarning, match="Diss"):
        explain(classifier, row, dict(row) | {"town": "Diss"})
    with pytest.raises(ValueError, match="yet now missing"):
        explain(classifier, TABLE, TABLE.drop(columns="town"))


@pytest.mark.parametrize(
    ("options", "y"),
    [
        ({}, SIGNAL + 9 * TREND),
        ({}, np.maximum(SIGNAL + 4 - 5 * TREND, 0)),
        ({}, np.column_stack([SIGNAL - 9 * TREND, np.ones(N)])),
        ({"loss": "gamma"}, np.exp(SIGNAL / 3 + 3 * TREND)),
        ({"loss": "quantile", "quantile": [0.4, 0.5, 0.6]}, np.exp(2 * SIGNAL + 4 * TREND)),
    ],
    ids=["linear", "clipped", "two targets", "exp", "quantiles"],
)
def test_forecasts(options, y):
    model = AutoMLPRegressor(**OPTIONS, **options).fit(TABLE, y)
    rows = SHIFTED[::7]
    for background in TABLE[::9], SHIFTED[::9]:
        assert not check_sums(model, rows, background).values[:, 4].any()
    far = rows.assign(day=pd.Timestamp("2035"))
    check_sums(model, far, rows)
    # Equal columns get nothing, so one column that differs gets the whole difference.
    for column in "size", "town", "day":
        changed = rows.iloc[[-1] * len(rows)].assign(**{column: rows[column].to_numpy()})
        values = check_sums(model, changed, rows[-1:]).values
        assert not np.delete(values, list(TABLE).index(column), axis=1).any()


def test_sparse_rows_with_a_dense_background():
    X = RNG.normal(size=(700, 100)) * (RNG.random((700, 100)) < 0.03)
    X[:, 0], X[:, 1] = RNG.normal(5, size=700), np.where(np.arange(700) < 400, 3.3, TREND[1])
    model = AutoMLPRegressor(1, random_state=0).fit(X, X[:, :4].sum(axis=1))
    # With so low a limit, these blocks are encoded as those of a much wider table would be.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastnn._auto.encoding._MIN_SPARSE", 1000)
        found = check_sums(model, sparse.csr_array(X[:50]), X[50:52])
    assert_allclose(found.values, explain(model, X[:50], X[50:52]).values, atol=1e-5)
    assert_array_equal(found.data, X[:50])
    assert not found.values[(X[:50] == X[50]) & (X[:50] == X[51])].any()


def test_the_plot_shows_one_row():
    values = np.array([[[0, 0]] * 4, [[1, 0.5], [2, -3], [3, 0.25], [-9, 2]]])
    data = np.array([[0] * 4, [1.23456, "$5", None, datetime(2020, 1, 2)]], object)
    explanation = Explanation(values, np.ones((2, 2)), data, list("abcd"), ["no", "yes"])
    ax = plot.contributions(explanation, 1, n_columns=2, ax=Figure().subplots())
    assert [bar.get_width() for bar in ax.patches] == [-3, 2, 0.75]
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels == [r"b = \$5", "d = 2020-01-02", "2 other columns"]
    assert ax.get_title() == "base value 1, this row 0.75" and "yes" in ax.get_xlabel()
    ax = plot.contributions(explanation, -1, output=0, ax=Figure().subplots())
    assert [bar.get_width() for bar in ax.patches] == [-9, 3, 2, 1]
    for options in {"row": 2}, {"row": 0.5}, {"output": 2}, {"n_columns": 0}:
        with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
            plot.contributions(explanation, **options)
