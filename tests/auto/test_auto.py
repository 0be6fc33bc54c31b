"""The ensembles for raw tables."""

import datetime
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks
from tabular import dense, encoded, small_members  # noqa: F401

import fastnn
from fastnn import AutoMLPClassifier, AutoMLPRegressor, Network
from fastnn._auto.features import FeatureLayout, Features
from fastnn._auto.importance import permutation_importance
from fastnn._auto.reading.tables import as_table
from fastnn._auto.target_encoding import TargetEncoders
from fastnn._auto.targets import TargetSpec
from fastnn._auto.task import FoldSplit, Task


def messy(rng, n):
    """Return a table whose columns each hide a signal in another way, and the signal."""
    x, town, kind = rng.normal(size=n), rng.integers(300, size=n), rng.integers(3, size=n)
    indicator, is_missing = rng.random(n) < 0.5, rng.random(n) < 0.2
    table = pd.DataFrame(
        {
            "outliers": np.where(rng.random(n) < 0.01, np.sign(x) * 1e300, x),
            "größe": np.array(["small", "big", None], object)[kind],
            "town": pd.Categorical(town),
            "boolean": indicator,
            "nullable": pd.array(np.where(is_missing, None, rng.integers(9, size=n)), "Int64"),
            "constant": 7,
            "empty": np.nan,
            "id": [f"row {rng.random()}" for _ in range(n)],
        }
    )
    return table, np.tanh(x) + kind + 2.0 * (town % 2) + indicator - 2.0 * is_missing


@pytest.mark.no_new_native_code
@parametrize_with_checks(
    [AutoMLPClassifier(1), AutoMLPRegressor(1)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "equal rows may be in other folds"
        for kind in ("dense", "sparse")
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.no_new_native_code
def test_every_kind_of_column_is_used_as_shipped(rng):
    (table, signal), (new, truth) = messy(rng, 5000), messy(rng, 2000)
    model = AutoMLPRegressor(2, random_state=0).fit(table, signal + rng.normal(0, 0.3, 5000))
    mean, std = model.predict(new, return_std=True)
    assert np.std(mean - truth) < 0.3  # missing any one column would leave 0.5 or more
    assert 0.92 < np.mean(np.abs(truth + rng.normal(0, 0.3, 2000) - mean) < 1.96 * std) < 0.99


@pytest.mark.no_new_native_code
def test_probabilities_are_calibrated(rng):
    X = rng.normal(size=(9000, 3))
    chances = expit(2 * X[:, 0] - 1)
    y = np.where(rng.random(9000) < chances, "yes", "no")
    model = AutoMLPClassifier(3, random_state=0).fit(X[:4000], y[:4000])
    found = model.predict_proba(X[4000:])[:, 1]
    assert np.abs(found - chances[4000:]).mean() < 0.03
    balanced = AutoMLPClassifier(3, class_weight="balanced", random_state=0).fit(X, y)
    odds = np.mean(y == "no") / np.mean(y == "yes")
    expected = expit(2 * X[:, 0] - 1 + np.log(odds))
    assert np.abs(balanced.predict_proba(X)[:, 1] - expected).mean() < 0.03


def test_a_few_rows_without_a_mistake_give_no_certainty(rng):
    X = np.repeat([[-1.0], [1.0]], 20, axis=0) + rng.normal(0, 0.01, (40, 1))
    chances = AutoMLPClassifier(5, random_state=0).fit(X, X[:, 0] > 0).predict_proba(X)
    assert chances.max(axis=1).mean() == pytest.approx(1 - 1 / 84, abs=0.005)


def test_the_piecewise_linear_encoding_interpolates(rng):
    x = rng.exponential(size=(400, 1))
    encoder, features, _ = encoded(x)
    assert_array_equal(dense(encoder.encode(encoder.read(as_table(x)))), features)
    edges, bin_features = 4 * encoder.statistics[0]["edges"], features[:, 1:-1]
    expected = np.array(
        [np.interp(x[:, 0], edges[i : i + 2], [0, 1]) for i in range(len(edges) - 1)]
    ).T
    assert_allclose(
        bin_features / np.ptp(bin_features, axis=0), expected - expected.mean(axis=0), atol=1e-6
    )


def test_gains_follow_the_importance_of_a_column(rng):
    X, coef = rng.normal(size=(2000, 5)), np.array([[4.0], [0.6], [0.8], [0.0], [0.0]])
    X[:, -1] = 0
    network = Network.from_weights([coef, [[1.0]]], [[50.0], [-50.0]])
    groups = [SimpleNamespace(reader=None, group_widths=[width].copy) for width in (1, 2, 0, 1)]
    layout = FeatureLayout([("direct", 5)], np.zeros(5), np.ones(5), np.zeros(5))
    no_lookups = np.zeros((2000, 0), np.uint16), np.zeros((2000, 0), np.float32)
    features, rows = Features(layout, X.copy(), *no_lookups), np.arange(2000)
    targets, no_encoders = TargetSpec("identity", 1, None, None), TargetEncoders([], [])
    encoder = SimpleNamespace(columns=groups)
    task = Task(encoder, features, no_encoders, targets, X @ coef, None, np.zeros(2000, int))
    importance = permutation_importance(network, task, FoldSplit(rows, rows), np.inf, 1)
    assert_allclose(importance.increases, [32, 2, 0, 0], rtol=0.1)
    gains = importance.gains(0.25)
    # A swap adds twice the variance that a column explains: 32 and 2, whose fourth roots are 2 : 1.
    assert_allclose(gains / gains[0], [1, 0.5, 0.5, 1e-5**0.25, 1e-5**0.25], rtol=0.03)
    assert np.mean(gains**2) == pytest.approx(1)
    assert_array_equal(features.direct, X)


def test_containers_agree_and_new_values_are_fine(rng):
    polars = pytest.importorskip("polars")
    table, y = messy(rng, 200)
    table = table.drop(columns="town")
    rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    frame = polars.DataFrame(rows, list(table.columns), orient="row")
    expected = AutoMLPRegressor(1, random_state=0).fit(table, y).predict(table)
    for X in rows, np.array(rows, object), frame:
        model = AutoMLPRegressor(1, random_state=0).fit(X, y)
        assert_array_equal(model.predict(X), expected)
    unusual = frame.with_columns(
        polars.lit("never seen").alias("größe"), outliers=None, constant=-1
    )
    with pytest.warns(UserWarning, match="'größe'.*'never seen'"):
        assert np.isfinite(model.predict(unusual)).all()

    counts = rng.poisson(1, (200, 3))
    fits = [
        AutoMLPRegressor(1, random_state=0).fit(X, y) for X in (counts, sparse.csr_array(counts))
    ]
    assert_array_equal(*(model.predict(counts) for model in fits))


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2020", periods=20),
        pd.date_range("2020", periods=20, tz="UTC"),
        pd.to_timedelta(range(20), "D"),
        [datetime.date(2020, 1, 1)] * 20,
        [[1]] * 20,
        [np.inf] * 20,
        [1j] * 20,
    ],
)
def test_a_column_that_cannot_be_used_is_named(values):
    table, y = pd.DataFrame({"fine": range(20), "when": range(20)}), np.arange(20) % 2
    model = AutoMLPClassifier(1).fit(table, y)
    before = model.predict_proba(table)
    is_unusable = isinstance(values[0], list | float | complex)  # and not just in this model
    for call in [model.predict, lambda X: model.fit(X, y)][: 1 + is_unusable]:
        with pytest.raises(ValueError, match="Column 'when'"):
            call(table.assign(when=values))
    assert_array_equal(model.predict_proba(table), before)


@pytest.mark.threaded
@pytest.mark.parametrize("cls", [AutoMLPClassifier, AutoMLPRegressor])
def test_files_pickles_and_threads_change_nothing(eight_cores, rng, tmp_path, cls):
    table, signal = messy(rng, 300)
    y = signal.round() if cls is AutoMLPRegressor else np.where(signal > 2, "hoch", "tief")
    model = cls(3, random_state=0, n_threads=1).fit(table, y)
    model.save(tmp_path / "model")
    stored, method = pickle.dumps(model), "predict_proba" if cls is AutoMLPClassifier else "predict"
    assert b"fastnn._" not in stored
    assert b"sklearn" not in stored
    threaded = cls(3, random_state=0, n_threads=7).fit(table, y)
    for modified_copy in fastnn.load(tmp_path / "model"), pickle.loads(stored), threaded:
        assert_array_equal(getattr(modified_copy, method)(table), getattr(model, method)(table))


def test_masked_values_are_missing(rng):
    X, y = np.ma.masked_greater(rng.normal(size=(100, 2)), 1), rng.normal(size=100)
    model = AutoMLPRegressor(1, random_state=0).fit(X, y)
    assert_array_equal(model.predict(X), model.fit(X.filled(np.nan), y).predict(X.filled(np.nan)))


def test_polars_tables_that_numpy_cannot_hold_are_named():
    polars = pytest.importorskip("polars")
    frame, y = polars.DataFrame({"x": range(9)}), np.arange(9)
    with pytest.raises(TypeError, match="collect"):
        AutoMLPRegressor().fit(frame.lazy(), y)
    for column in polars.struct("x"), polars.concat_list("x"):
        with pytest.raises(ValueError, match="Column 'odd'"):
            AutoMLPRegressor().fit(frame.with_columns(odd=column), y)


def test_a_constant_target_is_predicted_exactly(rng):
    X = rng.normal(size=(50, 2))
    assert_allclose(AutoMLPRegressor(1).fit(X, np.full(50, 1e-3)).predict(X), 1e-3)


@pytest.mark.no_new_native_code
def test_smoothing_does_not_drown_a_rare_class_as_shipped(rng):
    def error():
        X = rng.normal(size=(30_000, 3))
        chances = expit(1.5 * X[:, 0] - 5.7)
        y = rng.random(30_000) < chances
        model = AutoMLPClassifier(1, n_threads=1, random_state=0).fit(X[:10_000], y[:10_000])
        return np.abs(model.predict_proba(X)[:, 1] - chances).mean() / chances.mean()

    assert np.mean([error() for _ in range(2)]) < 0.66  # about 0.8 with the full smoothing


def test_progress_and_max_time(rng, capsys):
    table, y = messy(rng, 200)
    assert AutoMLPRegressor(3, verbose=True).fit(table, y).stop_reason_ == "max_iter"
    assert capsys.readouterr().out.count(" of 3: least held-out error") == 3
    with pytest.warns(ConvergenceWarning, match="before the first network"):
        hurried = AutoMLPRegressor(max_time=1e-9).fit(table, y)
    assert (hurried.stop_reason_, hurried.n_members_) == ("max_time", 1)
    assert np.isfinite(hurried.predict(table)).all()
