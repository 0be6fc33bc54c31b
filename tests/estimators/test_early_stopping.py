"""Early stopping where accuracy or R² would keep the wrong epoch."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import f1_score, get_scorer, make_scorer, roc_auc_score
from support import mlp, problem

from fastnn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.no_new_native_code


def rare(rng, kind):
    """Return X, y and one of its labels, which about one row in fifty has."""
    X = rng.normal(size=(12_000, 5))
    first, second = (rng.random(12_000) < expit(1.5 * X[:, k] - 4.8) for k in (0, 1))
    y = {"binary": first, "multiclass": np.where(first, 1, 2 * second)}.get(kind)
    return X, np.c_[second, first] if y is None else y, first


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *(("binary", {}), ("multiclass", {}), ("multilabel", {})),
        *(("binary", {"scoring": "accuracy"}), ("binary", {"solver": "lbfgs", "n_init": 2})),
    ],
)
def test_the_loss_decides_while_accuracy_is_that_of_the_majority(rng, kind, options):
    X, y, label = rare(rng, kind)
    model = MLPClassifier(32, early_stopping=True, random_state=0, **options)
    chances = model.fit(X[:4000], y[:4000]).predict_proba(X[4000:])[:, 1]
    assert roc_auc_score(label[4000:], chances) > 0.75
    assert chances.mean() == pytest.approx(label.mean(), rel=0.5)
    assert model.best_validation_score_ == max(model.validation_scores_) > 0.9


def test_the_weights_of_the_lowest_loss_are_kept(rng):
    X, y, _ = rare(rng, "binary")
    model = MLPClassifier(32, random_state=0, learning_rate_init=0.02)
    model.fit(X[:1000], y[:1000], X_val=X[1000:2000], y_val=y[1000:2000])
    lowest = min(model.validation_loss_curve_)
    assert model.network_.loss(X[1000:2000], y[1000:2000]) == pytest.approx(lowest)
    assert lowest < model.validation_loss_curve_[-1]


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("mean", [100, 1e6])
@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie", "quantile", "huber", "gaussian"])
def test_large_targets_are_reached(rng, loss, mean, standardize):
    X = rng.normal(size=(2000, 3))
    y = rng.poisson(mean * np.exp(0.2 * X[:, 0]))
    options = {"standardize": standardize, "early_stopping": True, "max_iter": 30}
    model = MLPRegressor(loss, 32, random_state=0, **options).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.05)
    assert model.validation_scores_ == [-loss for loss in model.validation_loss_curve_]


def test_lbfgs_with_no_tolerance_continues_while_the_loss_falls():
    X, y = problem("regression")
    options = {"solver": "lbfgs", "hidden_layer_sizes": (), "alpha": 0, "max_iter": 500}
    X, y = X * np.logspace(-3, 0, 5), y * 1e-3
    assert mlp("regression", **options, tol=0).fit(X, y).loss_ < 1e-20


def very_rare(rng):
    X = rng.normal(size=(8000, 5))
    return X, X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=8000) > 4


@pytest.mark.parametrize("scoring", ["f1", "recall", "balanced_accuracy", make_scorer(f1_score)])
def test_a_lucky_first_epoch_is_not_kept(rng, scoring):
    X, y = very_rare(rng)
    model = MLPClassifier(32, scoring=scoring, max_iter=90, random_state=0)
    model.fit(X[:3600], y[:3600], X_val=X[3600:4000], y_val=y[3600:4000])
    assert roc_auc_score(y[4000:], model.predict_proba(X[4000:])[:, 1]) > 0.9
    assert model.best_validation_score_ == get_scorer(scoring)(model, X[3600:4000], y[3600:4000])


@pytest.mark.parametrize("multilabel", [False, True])
def test_a_rare_class_is_learned_beside_common_ones(rng, multilabel):
    X, label = very_rare(rng)
    y = np.c_[X[:, 3] > 0, label] if multilabel else np.where(label, 2, X[:, 3] > 0)
    model = MLPClassifier(32, early_stopping=True, random_state=0).fit(X[:4000], y[:4000])
    assert roc_auc_score(label[4000:], model.predict_proba(X[4000:])[:, -1]) > 0.9


@pytest.mark.parametrize(
    ("loss", "scoring"),
    [("poisson", None), ("tweedie", None), ("poisson", "neg_mean_squared_error")],
)
def test_the_units_of_y_do_not_decide_when_to_stop(rng, loss, scoring):
    X = rng.normal(size=(1000, 2))
    y = np.exp(np.sin(2 * X[:, 0])) * rng.gamma(20, 1 / 20, 1000)
    options = {"scoring": scoring, "alpha": 0, "epsilon": 1e-16, "learning_rate_init": 0.01}
    usual, small = (
        MLPRegressor(loss, 16, early_stopping=True, random_state=0, **options).fit(X, unit * y)
        for unit in (1, 1e-6)
    )
    assert small.n_iter_ == usual.n_iter_
    assert small.score(X, 1e-6 * y) == pytest.approx(usual.score(X, y), abs=1e-3)
