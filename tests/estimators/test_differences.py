"""Where the MLPs differ from scikit-learn's on purpose."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from support import flat, mlp, problem

from fastnn._estimators import mlp as mlp_module

X, Y = problem("regression")


def test_squared_error_is_summed_over_outputs():
    X, y = problem("multioutput")
    model = mlp("multioutput", solver="lbfgs", alpha=0).fit(X, y)
    assert model.loss_ == pytest.approx(((model.predict(X) - y) ** 2).sum(axis=1).mean() / 2)


@pytest.fixture
def held_out(monkeypatch):
    """Collect the validation rows of every fit."""
    seen, split_data = [], mlp_module.split_data

    def spy(*arguments):
        split = split_data(*arguments)
        if split.held_out is not None:
            seen.append(split.held_out.rows)
        return split

    monkeypatch.setattr(mlp_module, "split_data", spy)
    return seen


def test_many_classes_are_stratified(held_out):
    y = np.repeat([0, 1, 2], [40, 10, 10])
    for seed in range(5):
        mlp("multiclass", early_stopping=True, random_state=seed).fit(X, y)
        assert np.bincount(y[held_out[-1]]).tolist() == [4, 1, 1]


@pytest.mark.parametrize("y", [np.repeat([0, 1, 2], [40, 19, 1]), np.arange(60) // 2])
def test_classes_that_cannot_be_stratified_are_split_anyway(y, held_out):
    mlp("multiclass", early_stopping=True).fit(X, y)
    assert len(held_out[0]) == 6


def test_continued_calls_reuse_the_random_generator():
    seeded, generator = mlp("regression", batch_size=8), np.random.RandomState(0)
    streaming = mlp("regression", batch_size=8, random_state=generator)
    for model in seeded, streaming:
        model.partial_fit(X, Y).partial_fit(X, Y).set_params(warm_start=True).fit(X, Y)
    assert_array_equal(flat(seeded), flat(streaming))


def test_a_cold_fit_reseeds_the_generator():
    model = mlp("regression", batch_size=8)
    assert_array_equal(flat(model.fit(X, Y)), flat(model.fit(X, Y)))


@pytest.mark.parametrize("solver", ["sgd", "adam", "lbfgs"])
def test_float32_stays_float32(solver):
    single = X.astype(np.float32)
    model = mlp("regression", solver=solver).fit(single, Y)
    assert flat(model).dtype == model.predict(single).dtype == np.float32
    assert model.predict(X).dtype == np.float64
    asked = mlp("regression", solver=solver, dtype="float32").fit(X, Y)
    assert asked.predict(X).dtype == np.float32
    assert_allclose(flat(asked), flat(model), atol=1e-5 if solver == "lbfgs" else 0, rtol=0)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_warm_fit_resets_the_no_improvement_count(early_stopping):
    model = mlp("regression", tol=99, n_iter_no_change=2, max_iter=50, warm_start=True)
    model.set_params(early_stopping=early_stopping)
    assert [model.fit(X, Y).n_iter_ for _ in range(2)] == [4, 4]
    assert len(model.loss_curve_) == 8


def test_a_warm_fit_resets_the_best_score():
    model = mlp("regression", early_stopping=True, warm_start=True).fit(X, Y)
    first = model.best_validation_score_
    model.fit(X, Y / 100)
    assert model.best_validation_score_ == max(model.validation_scores_[4:]) < first


def test_partial_fit_keeps_the_no_improvement_count_and_best_loss():
    model = mlp("regression", tol=99).partial_fit(X, Y)
    best = model.best_loss_
    model.partial_fit(X, Y + 9).partial_fit(X, Y + 9)
    assert (model._fitted_state.no_improvement_count, model.best_loss_) == (2, best)


@pytest.mark.parametrize(
    ("solver", "change"),
    [
        *(("adam", {name: 0.5}) for name in ("learning_rate_init", "beta_1", "beta_2", "epsilon")),
        *(("sgd", {name: 0.5}) for name in ("learning_rate_init", "momentum", "alpha")),
        ("adam", {"solver": "sgd"}),
        ("adam", {"batch_size": 5}),
        ("adam", {"shuffle": False}),
        ("adam", {"random_state": 1}),
        ("sgd", {"solver": "adam"}),
        ("sgd", {"nesterovs_momentum": False}),
        ("sgd", {"learning_rate": "invscaling"}),
    ],
    ids=str,
)
def test_a_changed_parameter_takes_effect(solver, change):
    model = mlp("regression", solver=solver, batch_size=8).partial_fit(X, Y)
    changed = copy.deepcopy(model).set_params(**change).partial_fit(X, Y)
    assert np.abs(flat(changed) - flat(model.partial_fit(X, Y))).max() > 1e-6


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("name", "value"),
    [("hidden_layer_sizes", 8), ("activation", "tanh"), ("loss", "poisson"), ("dtype", "float32")],
)
def test_a_changed_network_is_refused(method, name, value):
    model = mlp("regression", warm_start=True).fit(X, Y).set_params(**{name: value})
    with pytest.raises(ValueError, match=f"change of {name}"):
        getattr(model, method)(X, abs(Y))


def test_divergence_stops_at_once(dtype, capsys):
    model = mlp("regression", solver="sgd", learning_rate_init=1e6, max_iter=999, verbose=True)
    with pytest.raises(ValueError, match=r"diverged.*Scale the data.*learning_rate_init"):
        model.fit(X.astype(dtype), Y)
    assert capsys.readouterr().out.count("Iteration") < 20
    assert not hasattr(model, "coefs_")


def test_divergence_with_early_stopping_keeps_the_best_weights():
    parameters = {"solver": "sgd", "learning_rate_init": 1e3, "early_stopping": True}
    with pytest.warns(ConvergenceWarning, match="diverged"):
        model = mlp("regression", max_iter=999, **parameters).fit(X, Y)
    *before, last = model.validation_scores_
    assert np.isnan(last) and model.best_validation_score_ == max(before) == before[0]
    assert_array_equal(flat(model), flat(mlp("regression", max_iter=1, **parameters).fit(X, Y)))


def test_negative_counts_and_weights_are_refused():
    with pytest.raises(ValueError, match=r"Poisson.*negative"):
        mlp("poisson").fit(X, Y)
    with pytest.raises(ValueError, match="Negative"):
        mlp("regression").fit(X, Y, sample_weight=Y)


@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_a_batch_of_zero_weight_is_skipped(solver):
    kept = np.arange(60) // 10 % 2 == 1
    weighted, fewer = (mlp("regression", solver=solver, batch_size=10, shuffle=False) for _ in "ab")
    weighted.fit(X, Y, sample_weight=kept)
    assert_allclose(flat(weighted), flat(fewer.fit(X[kept], Y[kept])), rtol=1e-12)
    assert_allclose(weighted.loss_curve_, fewer.loss_curve_, rtol=1e-12)


def test_lbfgs_has_no_partial_fit():
    assert not hasattr(mlp("regression", solver="lbfgs"), "partial_fit")


def test_partial_fit_after_early_stopping_is_switched_off():
    model = mlp("regression", early_stopping=True).fit(X, Y)
    model.set_params(early_stopping=False).partial_fit(X, Y)
    assert model.best_loss_ == model.loss_ and model.validation_scores_ is None


def test_warm_fit_after_early_stopping_is_switched_on():
    model = mlp("regression", warm_start=True).fit(X, Y).set_params(early_stopping=True).fit(X, Y)
    assert len(model.validation_scores_) == 4 and model.best_loss_ is None


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_adam_continues_from_lbfgs(method):
    model = mlp("regression", solver="lbfgs", warm_start=True).fit(X, Y)
    loss = model.loss_
    getattr(model.set_params(solver="adam"), method)(X, Y)
    assert model.loss_curve_[-model.n_iter_] == pytest.approx(loss)


def test_a_refit_drops_the_old_loss_curve():
    refitted = mlp("regression").fit(X, Y).set_params(solver="lbfgs").fit(X, Y)
    assert refitted.loss_curve_ == mlp("regression", solver="lbfgs").fit(X, Y).loss_curve_


def test_warm_partial_fit_takes_a_chunk_that_lacks_a_class():
    model = mlp("multiclass", warm_start=True).fit(*problem("multiclass"))
    assert model.partial_fit(X[:2], [1, 1]).classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel"])
def test_log_probabilities_stay_finite(task, dtype):
    X, y = problem(task)
    model = mlp(task).fit(X.astype(dtype), y)
    X = np.vstack([X, 1e5 * X]).astype(dtype)
    p, log_p = model.predict_proba(X), model.predict_log_proba(X)
    normal = p >= np.finfo(dtype).tiny
    assert log_p.dtype == dtype and np.isfinite(log_p).all() and not normal.all()
    assert_array_equal(log_p[normal], np.log(p[normal]))

    logits = model.network_.logits(X).astype(float)
    if task == "multiclass":
        exact = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    else:
        exact = -np.logaddexp(0, -logits if task == "multilabel" else logits * [1, -1])
    assert_allclose(log_p[~normal], exact[~normal], rtol=1e-5)
