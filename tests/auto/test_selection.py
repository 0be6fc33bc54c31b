"""How long networks train, which snapshots are kept, and that the scores stay honest."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance
from support import small_recipe

from fastnn import AutoMLPClassifier, AutoMLPRegressor, Network
from fastnn._auto import member, recipe
from fastnn._auto.error_bars import ErrorBars, HeldOutErrors
from fastnn._auto.preparation import LabeledTable, PreparationOptions, prepare
from fastnn._auto.reading.tables import as_table
from fastnn._auto.recipe import Stage
from fastnn._auto.selection import Selection
from fastnn._auto.targets import TargetSpec
from fastnn._model.functions import Loss

pytestmark = pytest.mark.no_new_native_code


def task_of(X, y, groups=None):
    targets = TargetSpec("identity", 1, np.asarray, np.asarray)
    data, options = LabeledTable(as_table(X), y, None, groups), PreparationOptions({}, None, 5)
    return prepare(data, targets, options, np.random.RandomState(0)).task


def selection_among(constants, y, groups=None):
    """Return a selection among networks that each predict one constant."""
    X, y = np.arange(len(y))[:, np.newaxis] + 0.5, np.array(y, float)[:, np.newaxis]
    task = task_of(X, y, groups)
    selection = Selection(task, task.features, np.arange(len(y)), 1)
    for constant in constants:
        coefs = [np.zeros((task.encoder.width, 1)), [[0]]]
        selection.add(Network.from_weights(coefs, [[0], [constant]]))
    return selection


def test_greedy_selection_mixes_candidates_whose_errors_cancel():
    assert_allclose(selection_among([-1, 2, 9], [0] * 10).weights(), [[2 / 3, 1 / 3, 0]] * 2)


def test_each_half_gets_the_weights_that_the_other_chose():
    assert_allclose(selection_among([0, 1], [0, 1] * 5).weights(), [[0, 1], [1, 0]])
    groups = np.repeat([0, 1], 5)
    assert_allclose(selection_among([0, 1], groups, groups).weights(), [[0, 1], [1, 0]])


def test_a_few_extreme_rows_do_not_decide_the_selection():
    assert selection_among([0, 3], [700, 700] + [0] * 400).weights()[:, 0].min() > 0.6


def test_a_network_that_overflows_is_no_candidate():
    assert len(selection_among([np.inf, 1], [0] * 10).networks) == 1


def test_only_the_best_networks_that_still_improve_go_on():
    plan = recipe.RECIPE._replace(stages=(Stage(), Stage(2, 0.1)))
    assert plan.survivors({"a": [2], "b": [1], "c": [3]}) == ["b", "a", "c"]
    errors = {"stalled": [1, 0.95], "third": [9, 4], "best": [9, 2], "second": [9, 3]}
    assert plan.survivors(errors) == ["best", "second"]
    assert plan.survivors({"worse than at first": [1, 9, 2]}) == []


@pytest.mark.parametrize("power", [1, 1.3, 2])
def test_errors_are_half_the_deviance(rng, power):
    y, means = rng.exponential(size=(2, 50, 1))
    loss = Loss({1: "poisson", 2: "gamma"}.get(power, "tweedie"), power)
    errors = TargetSpec("exp", 1, None, None, validation_loss=loss).errors(y, means)
    assert 2 * errors.mean() == pytest.approx(mean_tweedie_deviance(y, means, power=power))


def test_errors_of_a_quantile_are_its_pinball_loss(rng):
    y, outputs = rng.normal(size=(2, 50, 1))
    spec = TargetSpec("identity", 1, None, None, validation_loss=Loss("quantile", 0.2))
    assert spec.errors(y, outputs).mean() == pytest.approx(mean_pinball_loss(y, outputs, alpha=0.2))


def test_a_clean_table_trains_for_longer_than_a_noisy_one(monkeypatch, rng):
    def counted(*arguments):
        steps[noise] = (trained := member.train_member(*arguments)).n_steps
        return trained

    steps, X = {}, rng.uniform(-1, 1, (1500, 3))
    monkeypatch.setattr("fastnn._auto.ensemble.train_member", counted)
    for noise in 0, 3:
        y = np.sin(4 * X[:, 0] * X[:, 1]) + X[:, 2] + noise * rng.normal(size=1500)
        AutoMLPRegressor(1, loss="quantile", quantile=[0.5], random_state=0).fit(X, y)
    assert steps[0] >= 4 * steps[3]


@pytest.mark.parametrize("has_validation_set", [False, True])
def test_noise_scores_no_better_than_chance(rng, has_validation_set):
    scores = []
    for seed in range(6):
        X, y = rng.normal(size=(120, 10)), rng.permutation(120) % 2
        more = {"X_val": X[90:], "y_val": y[90:]} if has_validation_set else {}
        rows = slice(90 if has_validation_set else None)
        model = AutoMLPClassifier(2, random_state=seed).fit(X[rows], y[rows], **more)
        scores.append(model.held_out_score_)
    assert np.mean(scores) < 0.57  # The standard error is about 0.035.


@pytest.mark.parametrize("kind", ["dense", "sparse", "X_val"])
def test_no_held_out_target_scales_the_features_of_a_wide_table(monkeypatch, rng, kind):
    def recorded(task, split, variants, importance, *rest):
        if len(variants) > 1:
            seen.append((split.held_out, importance.increases))
        return member.train_member(task, split, variants, importance, *rest)

    def first_member(y):
        seen.clear()
        more = {"X_val": X[60:], "y_val": y[60:]} if kind == "X_val" else {}
        AutoMLPClassifier(2, n_threads=1, random_state=0).fit(X[:60], y[:60], **more)
        return seen[0]

    monkeypatch.setattr(recipe, "RECIPE", small_recipe((8,), 1))
    monkeypatch.setattr("fastnn._auto.ensemble.train_member", recorded)
    monkeypatch.setattr("fastnn._auto.preparation.assign_folds", lambda *_: np.arange(60) % 5)
    seen, X, y = [], rng.normal(size=(80, 40)), np.arange(80) % 2
    X = sparse.csr_array(X * (X > 1)) if kind == "sparse" else X
    held_out, before = first_member(y)
    y[held_out] = 1 - y[held_out]
    assert_allclose(first_member(y)[1], before)


def test_error_bars_do_not_memorise_noise(rng):
    X, y = rng.normal(size=(250, 20)), rng.normal(size=(250, 1))
    task = task_of(X, y)
    features, rows, n_varying = task.features, np.arange(250), 0
    for seed in range(20):
        network = Network((task.encoder.width, 32, 1), dtype="float32", random_state=seed)
        errors = HeldOutErrors(features, rows, rng.normal(size=(250, 1)), None, rows, rows >= 0)
        bars = ErrorBars.fit(errors, network, np.ones(20) / 20, np.ones(1), np.inf, 1)
        n_varying += np.ptp(bars.variances(features, 1)) > 0
    assert n_varying <= 2


def test_error_bars_are_not_judged_on_rows_that_their_member_remembers(rng):
    rows, y = np.arange(300), rng.normal(size=(300, 1))
    is_unseen = rows % 6 == 0
    # The column stands for a hidden unit that has memorised the training targets.
    task = task_of(abs(np.where(is_unseen[:, np.newaxis], rng.normal(size=(300, 1)), y)), y)
    network = Network((task.encoder.width, 32, 1), dtype="float32", random_state=0)
    errors = HeldOutErrors(task.features, rows, y, None, rows, is_unseen)
    bars = ErrorBars.fit(errors, network, np.ones(1), np.ones(1), np.inf, 1)
    assert np.ptp(bars.variances(task.features, 1)) == 0


def test_large_categories_share_a_limited_number_of_features(rng):
    X = {name: rng.permutation(np.arange(4000) % 1000).astype(str) for name in "abc"}
    X |= {"common": (np.arange(4000) % 200).astype(str), "small": rng.choice(list("xyz"), 4000)}
    X = {name: np.char.add("k", column) for name, column in X.items()}
    counts = [column.n_one_hot for column in task_of(X, rng.normal(size=(4000, 1))).encoder.columns]
    assert counts[3:] == [200, 3] and min(counts[:3]) >= 48 and sum(counts) < 1200


def test_a_few_extreme_rows_do_not_wreck_a_fit(rng):
    def houses(n):
        X = rng.lognormal(0, 0.3, (n, 6))
        return X, 100 * X[:, 0] * X[:, 1] ** 0.5 + 30 * X[:, 2] + rng.normal(0, 8, n)

    (X, y), (X_test, y_test) = houses(1000), houses(1000)

    def error():
        predictions = AutoMLPRegressor(2, random_state=0).fit(X, y).predict(X_test)
        return np.sqrt(np.mean((predictions - y_test) ** 2))

    usual = error()
    X[:3, :3], y[:3] = [[5], [20], [1000]], 100  # These are huge, but sold for a usual price.
    assert error() < 1.2 * usual
