"""Missing targets, and a weight for each target."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import get_scorer, r2_score
from sklearn.model_selection import KFold, cross_val_score
from support import flat, mlp, problem, snapshot

from fastnn import AutoMLPClassifier, BayesianMLPRegressor, Network, Perceptron

IGNORE = {"missing_targets": "ignore"}
SOLVERS = ["adam", "sgd", "lbfgs", "lm"]


def with_missing_targets(task, fraction=0.4, n_rows=60):
    X, y = problem(task, n_rows)
    known = np.random.default_rng(2).random(y.shape) > fraction
    return X, y, known, np.where(known, y, np.nan)


@given(st.sampled_from(["multioutput", "multilabel"]), st.sampled_from(SOLVERS), st.booleans())
def test_the_value_under_a_mask_has_no_effect(task, solver, stops_early):
    X, y, known, with_nan = with_missing_targets(task)
    options = {"solver": solver, "early_stopping": stops_early, "standardize": True}
    expected = mlp(task, **options).fit(X, y, sample_weight=known)
    wrong = np.where(known, y, 1 - y if task == "multilabel" else 1e100)
    for model in (
        mlp(task, **options).fit(X, wrong, sample_weight=known),
        mlp(task, **options, **IGNORE).fit(X, with_nan),
        mlp(task, **options, **IGNORE).fit(X, np.ma.array(wrong, mask=~known)),
        mlp(task, **options, **IGNORE).fit(X, list(np.ma.array(wrong, mask=~known))),
        mlp(task, **options, **IGNORE).fit(X, np.where(known, y, None).tolist()),
        mlp(task, **options, **IGNORE).fit(X, pd.DataFrame(with_nan).convert_dtypes()),
    ):
        assert_allclose(flat(model), flat(expected), rtol=1e-9)
        assert model.validation_scores_ == pytest.approx(expected.validation_scores_)


@pytest.mark.parametrize("task", ["regression", "poisson", "binary", "multiclass"])
def test_a_row_without_its_one_target_is_as_if_dropped(task):
    X, y, known, with_nan = with_missing_targets(task)
    options = {"solver": "lbfgs", "standardize": True}
    expected = mlp(task, **options).fit(X[known], y[known])
    model = mlp(task, **options, **IGNORE).fit(X, with_nan)
    assert_allclose(flat(model), flat(expected), atol=1e-9)
    assert model.score(X, with_nan) == pytest.approx(expected.score(X[known], y[known]))


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA], ids=repr)
@pytest.mark.parametrize("container", [list, pd.Series, lambda y: np.array(y, object)])
def test_string_labels_with_missing_values(missing, container):
    X, y, known, _ = with_missing_targets("multiclass")
    labels = container(
        ["abc"[n] if is_known else missing for n, is_known in zip(y, known, strict=True)]
    )
    model = mlp("multiclass", **IGNORE).fit(X, labels)
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert_array_equal(flat(model), flat(mlp("multiclass").fit(X, y, sample_weight=known)))


def test_linear_outputs_are_each_their_own_least_squares():
    X, y, known, _ = with_missing_targets("multioutput", n_rows=200)
    y = (y + np.random.default_rng(0).normal(size=y.shape)) * [1, 10, 1000] + [0, 50, 0]
    with_nan = np.where(known, y, np.nan)
    options = {"hidden_layer_sizes": (), "solver": "lm", "alpha": 0, "tol": 1e-10, "max_iter": 50}
    model = mlp("multioutput", **options, standardize=True, **IGNORE).fit(X, with_nan)
    assert_allclose(model.network_.output_shift, np.nanmean(with_nan, axis=0))
    assert_allclose(model.network_.output_scale, np.nanstd(with_nan, axis=0))
    A, predictions, scores = np.c_[X, np.ones(200)], model.predict(X), []
    for k, rows in enumerate(known.T):
        expected = A @ np.linalg.lstsq(A[rows], y[rows, k], rcond=None)[0]
        assert_allclose(predictions[:, k], expected, atol=1e-5 * y[:, k].std())
        assert_allclose(model.residual_std_[k], np.std((expected - y[:, k])[rows]))
        scores.append(r2_score(y[rows, k], expected[rows]))
    assert model.score(X, with_nan) == pytest.approx(np.mean(scores))
    assert 1 / model.noise_precision_ == pytest.approx(np.nanmean((predictions - with_nan) ** 2))


@pytest.mark.parametrize("task", ["multioutput", "multilabel"])
def test_the_validation_score_is_that_of_the_known_targets(task):
    X, _, _, y = with_missing_targets(task)
    model = mlp(task, **IGNORE).fit(X[:30], y[:30], X_val=X[30:], y_val=y[30:])
    assert model.best_validation_score_ == pytest.approx(model.score(X[30:], y[30:]))
    assert np.isfinite(cross_val_score(mlp(task, **IGNORE), X, y, cv=KFold(2))).all()
    for scoring in "r2", get_scorer("r2"), lambda model, X, y: 0:
        with pytest.raises(ValueError, match="cannot weight or leave out"):
            mlp(task, scoring=scoring, early_stopping=True, **IGNORE).fit(X, y)


def test_a_multilabel_score_counts_the_known_labels():
    X, y, known, with_nan = with_missing_targets("multilabel")
    model = mlp("multilabel", **IGNORE).fit(X, with_nan)
    right = ((model.predict(X) == y) | ~known).all(axis=1)
    assert model.score(X, with_nan) == pytest.approx(np.average(right, weights=known.sum(axis=1)))


def test_one_output_can_be_updated_alone():
    X, y = problem("multioutput")
    model = mlp("multioutput", solver="sgd", momentum=0, alpha=0).partial_fit(X, y)
    for _ in range(3):
        before = model.coefs_[-1].copy()
        model.partial_fit(X[:1], y[:1], sample_weight=[[0, 1, 0]])
        assert (model.coefs_[-1] != before).any(axis=0).tolist() == [False, True, False]


def test_equal_weights_within_each_row_are_row_weights(rng):
    (X, y), s = problem("multioutput"), rng.uniform(size=60)
    models = (mlp("multioutput").fit(X, y, weights) for weights in (s, np.c_[s, s, s]))
    assert_array_equal(*map(flat, models))


def test_each_label_is_balanced():
    X, y, known, with_nan = with_missing_targets("multilabel")
    y[:50, 0] = with_nan[:50, 0][known[:50, 0]] = 0
    model = mlp("multilabel", class_weight="balanced", **IGNORE).fit(X, with_nan)
    weights = known * np.where(y, model.class_weight_[:, 1], model.class_weight_[:, 0])
    for total in (weights * y).sum(axis=0), (weights * (1 - y)).sum(axis=0):
        assert_allclose(total, known.sum(axis=0) / 2)
    assert_allclose(flat(model), flat(mlp("multilabel").fit(X, y, weights)))


def test_missing_targets_are_refused_unless_ignored():
    X, y, known, with_nan = with_missing_targets("binary")
    masked = np.ma.array(y, mask=~known)
    others = Perceptron(), BayesianMLPRegressor(), AutoMLPClassifier()
    for model in mlp("binary"), mlp("regression"), *others:
        for hidden in masked, list(masked[:, np.newaxis]):
            with pytest.raises(ValueError, match="masked entries"):
                model.fit(X, hidden)
        with pytest.raises(ValueError, match="NaN"):
            model.fit(X, with_nan)
    with pytest.raises(ValueError, match="masked entries"):
        Network((5, 1)).loss(X, masked)
    assert mlp("binary").fit(X, np.ma.array(y, mask=False)).n_iter_ == 4


def test_too_many_missing_targets_and_bad_weights():
    X, y = problem("multioutput")
    model = mlp("multioutput", **IGNORE).fit(X, y)
    before = snapshot(model)
    for bad, weights, message in [
        (y * np.nan, None, "all are missing"),
        (y * [1, np.nan, np.nan], np.tile([0, 1, 1], (60, 1)), "sample_weight of zero"),
        (y + np.array([0, np.nan, np.inf]), None, "infinity"),
        (y, np.ones((60, 2)), r"expected \(60,\) or \(60, 3\)"),
        (y, -np.ones((60, 3)), "Negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X, bad, weights)
    assert snapshot(model) == before
    with pytest.warns(UserWarning, match="Column 1 of y has only missing"):
        model.set_params(standardize=True).fit(X, y * [1, np.nan, 1])
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("task", ["multioutput", "multiclass"])
def test_partial_fit_skips_rows_without_targets(task):
    X, y, known, with_nan = with_missing_targets(task, 0.6)
    whole, picked = (mlp(task, **IGNORE).fit(X, y) for _ in range(2))
    for i in range(60):
        whole.partial_fit(X[[i]], with_nan[[i]])
        if known[i].any():
            picked.partial_fit(X[[i]], y[[i]], known[[i]])
    assert whole.t_ < 4 * 60 + 60
    assert_array_equal(flat(whole), flat(picked))
