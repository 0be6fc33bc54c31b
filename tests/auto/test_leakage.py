"""Held-out rows stay unseen: duplicate rows, target encodings, and a validation set's weights."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from tabular import small_members  # noqa: F401

from fastnn import AutoMLPClassifier, AutoMLPRegressor
from fastnn._auto.folds import find_originals
from fastnn._auto.target_encoding import TargetEncoder

pytestmark = pytest.mark.no_new_native_code


@pytest.mark.parametrize("times", [2, 7])
def test_a_file_that_was_appended_to_itself_gives_the_same_model(rng, times):
    X = pd.DataFrame(rng.normal(size=(300, 3)), columns=[*"abc"]).mask(rng.random((300, 3)) < 0.1)
    X["order"] = [f"R{code:x}" for code in rng.integers(16**7, size=300)]
    y, rows = X.a.fillna(0).to_numpy() + rng.normal(size=300), np.tile(np.arange(300), times)
    once = AutoMLPRegressor(2, random_state=0).fit(X, y)
    model = AutoMLPRegressor(2, random_state=0).fit(X.iloc[rows], y[rows])
    assert model.held_out_score_ == pytest.approx(once.held_out_score_)
    assert_allclose(model.predict_interval(X), once.predict_interval(X), atol=1e-6)


def test_duplicates_equal_a_sample_weight(rng):
    X, counts = rng.normal(size=(200, 3)), rng.integers(1, 5, 200)
    y = X[:, 0] + rng.normal(size=200) > 0
    weighted = AutoMLPClassifier(1, random_state=0).fit(X, y, counts)
    model = AutoMLPClassifier(1, random_state=0).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(model.predict_proba(X), weighted.predict_proba(X), atol=1e-4)


def test_an_oversampled_class_is_not_memorised(rng):
    X = rng.normal(size=(6000, 8))
    y = rng.random(6000) < expit(1.5 * X[:, 0] - 3.3)
    common, rare = np.flatnonzero(~y[:1500]), np.flatnonzero(y[:1500])
    rows = np.append(common, rng.choice(rare, len(common)))
    model = AutoMLPClassifier(2, random_state=0).fit(X[rows], y[rows])
    assert roc_auc_score(y[1500:], model.predict_proba(X[1500:])[:, 1]) > 0.78
    assert model.held_out_score_ < 0.85


def coarse_tables(rng):
    """Yield tables whose rows are equal by chance, and their targets."""
    X = rng.integers(4, size=(2000, 4))
    yield X, rng.random(2000) < expit(X[:, 0] - 3)
    yield X, rng.poisson(X[:, 0])
    yield X, X.sum(axis=1)
    yield np.c_[X, X, X], rng.random(2000) < 0.5
    products = rng.integers(200, size=(2000, 1))
    yield products, rng.normal(size=200)[products]
    towns = rng.integers(20, size=2000)
    yield rng.normal(size=(20, 5))[towns], rng.normal(size=20)[towns]
    yield towns % 3, rng.poisson(np.array([10, 100, 400])[towns % 3])


def test_rows_that_are_equal_by_chance_stay_apart(rng):
    for X, y in coarse_tables(rng):
        assert np.mean(find_originals([X], y) == np.arange(2000)) > 0.9


@pytest.mark.parametrize("container", [np.array, sparse.csc_array])
def test_duplicates_are_found_among_sparse_and_among_coarse_rows(rng, container):
    rows = np.tile(np.arange(500), 2)
    words, coarse = 1.0 * (rng.random((500, 300)) < 0.05), rng.integers(4, size=(500, 3))
    assert_array_equal(find_originals([container(words[rows])], rows % 2), rows)
    assert_array_equal(find_originals([container(coarse[rows])], rng.normal(size=500)[rows]), rows)


@given(st.integers(0, 999), st.integers(0, 4))
def test_no_encoding_depends_on_a_held_out_target_or_on_its_own(seed, held_out):
    rng = np.random.default_rng(seed)
    codes, folds, y = rng.integers(9, size=60), np.arange(60) % 5, rng.normal(size=(60, 2))
    encoder = TargetEncoder.of(codes, 10, y, rng.uniform(1, 2, 60), True)
    before = encoder.cross_fitted(folds, folds != held_out)
    for fold in range(5):
        changed = encoder._replace(targets=y + 9 * (folds == fold)[:, np.newaxis] * y)
        is_same = (changed.cross_fitted(folds, folds != held_out) == before).all(axis=1)
        assert is_same[folds == fold].all() and is_same.all() == (fold == held_out)


@pytest.mark.parametrize("n_shops", [50, 100])
def test_coin_flips_score_like_coin_flips_as_shipped(rng, n_shops):
    X = {"shop": [f"s{i}" for i in rng.integers(n_shops, size=400)]}
    assert AutoMLPClassifier(random_state=0).fit(X, rng.random(400) < 0.5).held_out_score_ < 0.6


@pytest.mark.parametrize("cls", [AutoMLPClassifier, AutoMLPRegressor])
def test_a_validation_set_has_weights(rng, cls):
    X = rng.normal(size=(20_000, 2))
    y = 1.0 * (rng.random(20_000) < expit(1.2 * X[:, 0] - 3.5))
    train, val = np.array_split(np.flatnonzero((y > 0) | (rng.random(20_000) < 0.06)), 2)
    weights = np.where(y, 1, 1 / 0.06)
    weights[val[:50]], X[val[:50]] = 0, 1e9
    validation = {"X_val": X[val], "y_val": y[val], "sample_weight_val": weights[val]}
    model = cls(1, random_state=0).fit(X[train], y[train], weights[train], **validation)
    found = model.predict_proba(X)[:, 1] if cls is AutoMLPClassifier else model.predict(X)
    assert found[: val[0]].mean() == pytest.approx(y.mean(), rel=0.3)
    assert model.held_out_score_ == pytest.approx(model.score(*validation.values()), abs=0.02)
    with pytest.raises(ValueError, match="both X_val and y_val"):
        model.fit(X, y, sample_weight_val=weights)


@pytest.mark.parametrize("times", [2, 4])
@pytest.mark.parametrize("shape", [(500, 11), (400, 8), (45, 30)])
def test_a_coarse_or_short_file_that_was_appended_to_itself(rng, shape, times):
    X, y = rng.integers(2, size=shape), rng.random(shape[0]) < 0.5
    rows = np.tile(np.arange(len(y)), times)
    assert_array_equal(find_originals([X[rows]], y[rows]), find_originals([X], y)[rows])


def test_most_duplicates_of_coarse_rows_are_found_after_a_join(rng):
    X, y = rng.integers(2, size=(500, 11)), rng.random(500) < 0.5
    rows = np.arange(500).repeat(rng.integers(1, 6, 500))
    assert len(set(find_originals([X[rows]], y[rows]))) < 650 < len(rows) / 2


def test_a_balanced_design_has_no_duplicates():
    X = np.tile(np.indices((4, 5, 6)).reshape(3, -1).T, (3, 1))
    assert_array_equal(find_originals([X], X.sum(axis=1)), np.arange(360))


@pytest.mark.parametrize("spelling", [int, "L{}".format])
def test_duplicates_that_differ_only_in_an_identifier(rng, spelling):
    X = pd.DataFrame(rng.normal(size=(200, 3)), columns=[*"abc"])
    y, counts = X.a.to_numpy() + rng.normal(size=200), rng.integers(1, 5, 200)
    rows = np.arange(200).repeat(counts)
    joined = X.iloc[rows].assign(line_id=[*map(spelling, range(len(rows)))])
    once = joined.drop_duplicates("a")
    model = AutoMLPRegressor(1, random_state=0).fit(joined, y[rows])
    weighted = AutoMLPRegressor(1, random_state=0).fit(once, y, counts)
    assert_allclose(model.predict(once), weighted.predict(once), atol=1e-3)


@pytest.mark.parametrize("has_identifier", [False, True])
def test_duplicates_of_training_rows_do_not_validate(rng, has_identifier):
    X = pd.DataFrame(rng.normal(size=(500, 3)), columns=[*"abc"])
    y = X.a.to_numpy() + rng.normal(size=500)
    X["line"] = [f"L{i}" if has_identifier else "L" for i in range(500)]

    def fit(rows):
        X_val = X.iloc[rows].assign(line=[f"M{i}" if has_identifier else "L" for i in rows])
        validation = {"X_val": X_val, "y_val": y[rows]} if len(rows) else {}
        return AutoMLPRegressor(1, random_state=0).fit(X[:300], y[:300], **validation)

    assert fit(range(290, 500)).held_out_score_ == fit(range(300, 500)).held_out_score_
    with pytest.warns(UserWarning, match="50% of the rows of X_val duplicate"):
        assert fit(range(200, 400)).held_out_score_ == fit([]).held_out_score_


def test_a_validation_set_keeps_rows_that_are_equal_by_chance(rng):
    X, y = rng.integers(2, size=(900, 11)), rng.random(900) < 0.5
    model = AutoMLPClassifier(1, random_state=0).fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:])
    # The accuracy is a count of right answers among all 300 rows.
    assert 300 * model.held_out_score_ == pytest.approx(round(300 * model.held_out_score_))
    assert model.held_out_score_ == pytest.approx(model.score(X[600:], y[600:]), abs=0.05)


@pytest.mark.parametrize("name", ["Id", "t"])
def test_equal_targets_along_a_counter_are_no_duplicates(name):
    X, y = pd.DataFrame({name: np.arange(600)}), np.arange(600) // 10
    model = AutoMLPRegressor(1, random_state=0).fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
    assert model.held_out_score_ == pytest.approx(model.score(X[1::2], y[1::2]), abs=1e-3)
    assert model._fitted_state.encoder.statistics[0]["high"] == 598 / 4
