"""Validation sets, scorers, time limits, callbacks and warnings."""

import inspect

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, get_config
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer, log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import scoring_monitor, snapshot

from fastnn import MLPClassifier, MLPRegressor

X, y = make_classification(300, 8, flip_y=0.3, random_state=0)
X, y = pd.DataFrame(X).add_prefix("x"), np.array(["no", "yes"])[y]
TRAIN, VALIDATION = (X[:100], y[:100]), {"X_val": X[100:], "y_val": y[100:]}


def classifier(**options):
    return MLPClassifier(**{"hidden_layer_sizes": 20, "random_state": 0} | options)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs", "bfgs", "gd", "cg", "newton-cg", "lm"])
def test_a_validation_set_restores_the_best_weights(rng, solver):
    s = rng.uniform(0, 2, 200)
    rate = {"learning_rate_init": 0.05} if solver in ("adam", "sgd") else {}
    model = classifier(solver=solver, scoring="loss", **rate)
    curve = model.fit(*TRAIN, **VALIDATION, sample_weight_val=s).validation_loss_curve_
    assert model.stop_reason_ == "no_improvement"
    assert log_loss(y[100:], model.predict_proba(X[100:]), sample_weight=s) == pytest.approx(
        min(curve)
    )
    assert model.validation_scores_ == [-loss for loss in curve]
    assert len(curve) == model.n_iter_ > np.argmin(curve) + 1
    unwatched = classifier(solver=solver, max_iter=model.n_iter_, **rate).fit(*TRAIN)
    assert unwatched.loss_curve_ == model.loss_curve_  # no row of X was held out
    assert unwatched.validation_loss_curve_ is None


def auc(estimator, X, y):
    return roc_auc_score(y, estimator.predict_proba(X)[:, 1])


@pytest.mark.filterwarnings("error:X does not have valid feature names")
@pytest.mark.parametrize("scoring", ["roc_auc", auc])
def test_any_scorer(scoring):
    model = classifier(scoring=scoring, max_iter=20).fit(*TRAIN, **VALIDATION)
    assert model.best_validation_score_ == pytest.approx(auc(model, X[100:], y[100:]))


def test_scorers_see_the_held_out_rows_in_the_users_units(rng):
    t, s = 500 * X["x0"] + 40, rng.uniform(1, 2, 300)
    options = {"early_stopping": True, "standardize": True, "max_iter": 5, "random_state": 0}
    usual, named = (MLPRegressor(scoring=name, **options).fit(X, t, s) for name in (None, "r2"))
    assert_allclose(usual.validation_scores_, named.validation_scores_)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"X_val": X}, "both X_val and y_val"),
        ({}, {"X_val": X, "y_val": np.full(300, "maybe")}, "classes not in"),
        ({}, {"X_val": X.iloc[:, :3], "y_val": y}, "feature names"),
        ({"scoring": "nonsense"}, VALIDATION, "nonsense"),
        ({"scoring": lambda *_: np.nan}, VALIDATION, "gave NaN"),
        ({"solver": "lbfgs", "dropout": 0.1}, {}, "same loss at every evaluation"),
        ({"solver": "lm", "weight_decay": 0.1}, {}, "not of the loss"),
        ({"activation": ["relu", "tanh"]}, {}, "2 activations for 1 hidden"),
        ({"activation": "step"}, {}, "derivative is zero"),
        ({"class_weight": {"Yes": 2}}, {}, "not in class_weight"),
    ],
)
def test_refusals_leave_the_model(options, arguments, message):
    model = classifier(max_iter=2).fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(*TRAIN, **arguments)
    assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("solver", ["lm", "newton-cg"])
def test_curvature_solvers_refuse_straight_losses(solver):
    with pytest.raises(ValueError, match="curvature"):
        MLPRegressor("quantile", solver=solver).fit(X, X["x0"])


@pytest.mark.parametrize(
    "options",
    [
        {"momentum": 0.5},
        {"learning_rate": "adaptive"},
        {"beta_1": 0.5, "solver": "sgd"},
        {"learning_rate": "cosine", "solver": "lbfgs"},
        {"scoring": "loss"},
        {"quantile": 0.9},
    ],
)
def test_an_unused_option_is_pointed_out(options):
    with pytest.warns(UserWarning, match=f"{next(iter(options))}=.* has no effect") as caught:
        MLPRegressor(max_iter=1, **options).fit(X, X["x0"])
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.parametrize("options", [{"batch_size": 10}, {"solver": "lbfgs"}, {"n_init": 3}])
def test_max_time_stops_after_one_step(options):
    model = classifier(max_time=1e-9, **options).fit(X, y)
    assert (model.stop_reason_, model.n_iter_, len(model.restart_losses_)) == ("max_time", 1, 1)
    assert model.t_ == {"batch_size": 10, "solver": 0, "n_init": 200}[next(iter(options))]


def test_stop_reasons():
    assert classifier(max_iter=2, max_time=1e3).fit(X, y).stop_reason_ == "max_iter"
    assert classifier(solver="lbfgs", tol=0.1).fit(X, y).stop_reason_ == "converged"
    assert classifier(solver="cg", max_fun=3).fit(X, y).stop_reason_ == "max_fun"
    assert classifier().partial_fit(X, y, classes=y).stop_reason_ == "partial_fit"


@pytest.mark.parametrize(
    ("scale_x", "scale_y", "options", "cause"),
    [
        (1e4, 1, {}, "inputs are far from unit scale"),
        (1, 1e6, {}, "targets are far from unit scale"),
        (1, 1, {"alpha": 1e6, "solver": "lbfgs"}, "penalty"),
        (1, 1, {"learning_rate_init": 1e-9}, "too short"),
        (1, 1, {"learning_rate_init": 1e3, "activation": "logistic"}, "dead or saturated"),
    ],
)
def test_no_better_than_a_constant_names_the_cause(scale_x, scale_y, options, cause):
    inputs, targets = (X + 4 * ("activation" in options)) * scale_x, (X["x0"] + 3) * scale_y
    with pytest.warns(ConvergenceWarning, match=f"no better than a constant.*{cause}"):
        MLPRegressor(max_iter=8, random_state=0, **options).fit(inputs, targets)


@pytest.mark.filterwarnings("error:.*no better than a constant")
def test_a_fit_that_learns_or_has_nothing_to_learn_is_not_warned_about():
    assert classifier(max_iter=60, dropout=0.5).fit(X, y).score(X, y) > 0.6
    MLPRegressor(max_iter=1).fit(X, np.ones(300))


class StopAfterThree:
    def __init__(self):
        self.events = []

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_begin(self, estimator, context):
        self.events.append("begin")

    def on_fit_task_end(self, estimator, context):
        self.events.append("end")
        return context.task_id == 2

    def teardown(self, estimator, context):
        self.events.append("teardown")


@pytest.mark.parametrize("weights", [None, np.linspace(0, 2, len(y))], ids=["even", "weighted"])
@pytest.mark.parametrize("solver", ["adam", "lbfgs", "bfgs", "lm"])
def test_callbacks_observe_and_stop(solver, weights):
    base = pytest.importorskip("sklearn.callback").FitCallback
    stopper = type("Stopper", (StopAfterThree, base), {})()
    monitor = scoring_monitor("neg_log_loss")
    model = classifier(solver=solver).set_callbacks(stopper, monitor).fit(X, y, weights)
    assert (model.stop_reason_, model.n_iter_) == ("callback", 3)
    assert stopper.events == ["setup", "begin", *["begin", "end"] * 3, "end", "teardown"]
    short = [classifier(solver=solver, max_iter=n).fit(X, y, weights) for n in (1, 2, 3, 3)]
    expected = [
        -log_loss(y, modified_copy.predict_proba(X), sample_weight=weights)
        for modified_copy in short
    ]
    log = monitor.get_logs()
    rows = log.train_scores if hasattr(log, "train_scores") else log.data  # renamed in 1.10
    assert_allclose(sorted(row["neg_log_loss"] for row in rows), sorted(expected))


def test_weights_reach_only_the_callbacks_that_ask_under_metadata_routing():
    callback = pytest.importorskip("sklearn.callback")
    pytest.importorskip("rich")
    weights = np.linspace(0, 2, len(y))
    with config_context(enable_metadata_routing=True):
        model = classifier(max_iter=2).set_callbacks(callback.ProgressBar()).fit(X, y, weights)
    assert model.loss_curve_ == classifier(max_iter=2).fit(X, y, weights).loss_curve_


def test_progress_bar_in_a_pipeline(capsys):
    callback = pytest.importorskip("sklearn.callback")
    pytest.importorskip("rich")
    pipeline = make_pipeline(StandardScaler(), classifier(max_iter=3))
    pipeline.set_callbacks(callback.ProgressBar(max_propagation_depth=None)).fit(X, y)
    assert "MLPClassifier" in capsys.readouterr().out


OPTIONS = {"standardize": True, "weight_decay": 0.01, "max_iter": 40, "learning_rate_init": 0.02}


@pytest.mark.no_new_native_code
@parametrize_with_checks(
    [
        MLPClassifier(12, "gelu", label_smoothing=0.1, **OPTIONS),
        MLPRegressor("huber", 12, "silu", **OPTIONS),
    ]
)
def test_estimator_checks_with_the_options_on(estimator, check):
    check(estimator)


def test_early_stopping_finds_a_quantile_and_not_the_mean(rng):
    inputs = rng.normal(size=(3000, 2))
    values = inputs[:, 0] + rng.normal(size=3000)
    model = MLPRegressor(
        hidden_layer_sizes=20, loss="quantile", quantile=0.9, early_stopping=True, random_state=0
    ).fit(inputs, values)
    assert np.mean(values < model.predict(inputs)) == pytest.approx(0.9, abs=0.03)


def test_a_warm_fit_holds_out_the_same_rows_and_a_cold_one_draws_its_own():
    seen = []

    def note_rows(estimator, inputs, labels):
        seen.append(inputs.tobytes())
        return 0.0

    model = classifier(early_stopping=True, warm_start=True, scoring=note_rows)
    model.fit(X, y).fit(X, y).fit(X, y)
    assert len(set(seen)) == 1
    model.set_params(warm_start=False, random_state=1).fit(X, y)
    assert len(set(seen)) == 2


def test_a_scorer_gets_no_class_weights():
    model = classifier(scoring="neg_log_loss", class_weight={"no": 1, "yes": 9})
    model.fit(*TRAIN, **VALIDATION)
    expected = -log_loss(y[100:], model.predict_proba(X[100:]))
    assert model.best_validation_score_ == pytest.approx(expected)


def test_a_model_from_weights_learns_the_first_column_names():
    model = MLPRegressor.from_weights([np.ones((8, 1))], [np.zeros(1)], tol=1e9)
    model.fit(X, X.x0)
    for call in model.predict, lambda table: model.fit(table, X.x0):
        with pytest.raises(ValueError, match="feature names"):
            call(X[X.columns[::-1]])


def routing_callbacks():
    callback = pytest.importorskip("sklearn.callback")
    if "scoring_val" not in inspect.signature(callback.ScoringMonitor).parameters:
        pytest.skip("Callbacks ask for metadata from scikit-learn 1.10.")
    return callback


@pytest.mark.parametrize("weights", [None, np.linspace(0, 2, 30)], ids=["plain", "weighted"])
def test_a_monitor_scores_the_validation_set(weights):
    callback, requested = routing_callbacks(), None if weights is None else "sample_weight_val"
    with config_context(enable_metadata_routing=True):
        scorer = get_scorer("accuracy").set_score_request(sample_weight=requested)
        monitor = callback.ScoringMonitor(scoring_val={"accuracy": scorer})
        if weights is not None or not get_config().get("enable_metadata_auto_requests", True):
            monitor.set_on_fit_task_end_request(X_val=True, y_val=True)
        model = classifier(max_iter=3).set_callbacks(monitor)
        model.fit(X, y, X_val=X[:30], y_val=y[:30], sample_weight_val=weights)
    rows = [row for row in monitor.get_logs().val_scores if row["task_name"] == "iteration"]
    assert_allclose([row["accuracy"] for row in rows], model.validation_scores_)


def test_a_callback_gets_metadata_of_its_own():
    seen = []

    class Listener(routing_callbacks().FitCallback):
        def on_fit_task_end(self, estimator, context, *, note=None):
            seen.append(note)

    with config_context(enable_metadata_routing=True):
        model = classifier(max_iter=2).set_callbacks(
            Listener().set_on_fit_task_end_request(note=True)
        )
        model.fit(X, y, note="mine")
        with pytest.raises(TypeError, match="nose"):
            model.fit(X, y, nose="mine")
    assert seen == ["mine"] * 3


def test_a_misspelt_argument_is_refused():
    with pytest.raises(TypeError, match="sample_weights"):
        classifier().fit(X, y, sample_weights=np.ones(len(y)))


def test_callbacks_see_and_steer_the_fit_and_a_failure_undoes_it():
    class Meddler(pytest.importorskip("sklearn.callback").FitCallback):
        def __init__(self, failure=None):
            self.failure, self.seen = failure, []

        def setup(self, estimator, context):
            estimator.set_params(max_iter=2)

        def on_fit_task_begin(self, estimator, context):
            pass

        def on_fit_task_end(self, estimator, context):
            self.seen.append(estimator.classes_[0])
            if self.failure:
                raise self.failure

        def teardown(self, estimator, context):
            pass

    numbers = np.unique(y, return_inverse=True)[1]
    model, meddler = classifier(max_iter=4).fit(X, y), Meddler()
    assert model.set_callbacks(meddler).fit(X, numbers).n_iter_ == 2
    assert meddler.seen == [0] * 3
    before = snapshot(model.set_callbacks())
    with pytest.raises(OSError, match="full"):
        model.set_callbacks(Meddler(OSError("full"))).fit(X.iloc[:, 1:], y)
    assert snapshot(model.set_callbacks()) == before


@pytest.mark.parametrize("options", [{}, {"solver": "lbfgs"}, {"lazy_updates": True}], ids=str)
def test_a_callback_sees_the_model_as_it_stands(options):
    class Watcher(pytest.importorskip("sklearn.callback").FitCallback):
        def setup(self, estimator, context):
            self.seen = []

        def on_fit_task_begin(self, estimator, context):
            pass

        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            self.seen.append(fitted_estimator)

        def teardown(self, estimator, context):
            pass

    model, watcher = classifier(max_iter=3, warm_start=True, **options), Watcher()
    model.fit(*TRAIN, **VALIDATION).set_callbacks(watcher).fit(*TRAIN, **VALIDATION)
    for n, seen in enumerate(watcher.seen[:3], 1):
        assert (seen.n_iter_, seen.loss_) == (n, model.loss_curve_[2 + n])
        assert seen.t_ == (0 if "solver" in options else 100 * (3 + n))
        assert seen.loss_curve_ == model.loss_curve_[: 3 + n]
        assert seen.validation_scores_ == model.validation_scores_[: 3 + n]
        assert seen.validation_loss_curve_ == model.validation_loss_curve_[: 3 + n]
        assert seen.score(X[100:], y[100:]) == seen.validation_scores_[-1]
