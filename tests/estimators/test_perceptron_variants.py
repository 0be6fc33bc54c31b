"""Every form of the rule against the plain-Python one, on every instruction set."""

import pickle
import re
import warnings

import numpy as np
import perceptron_oracle as oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.utils.estimator_checks import check_estimator
from support import TESTS

from fastnn import Perceptron, _core
from fastnn._native import dispatch

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
KEPT = [{}, {"average": True}, {"pocket": True}]
PROBLEMS = [(2, "ovr"), (4, "ovr"), (4, "joint")]


def problem(n_classes, n_features=19, n_rows=60):
    rng = np.random.default_rng(n_features)
    X = rng.normal(size=(n_rows, n_features)) * (rng.random((n_rows, n_features)) < 0.6)
    return X, rng.permutation(n_rows) % n_classes


def each_isa():
    before = dispatch.current_isa()
    try:
        for isa in dispatch.available_isas():
            dispatch.use_isa(isa)
            yield isa
    finally:
        dispatch.use_isa(before)


def in_order(epochs, **options):
    return Perceptron(max_iter=epochs, shuffle=False, **{"tol": None, **options})


def assert_matches(model, expected, tolerance):
    assert model.mistake_curve_ == expected.mistakes
    assert model.n_mistakes_ == sum(expected.mistakes)
    assert_allclose(model.coef_, expected.coef, rtol=0, atol=tolerance)
    assert_allclose(model.intercept_, expected.intercept, rtol=0, atol=tolerance)


@pytest.mark.parametrize("n_features", [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 128])
def test_whole_numbers_are_exact_at_every_edge(n_features):
    X, y = problem(2 + n_features % 11, n_features, 30)
    X = (2 * X).round()
    expected = oracle.train(X, y, 2)
    for _ in each_isa():
        for data in X, X.astype("f4"), X.astype("i1"), sparse.csr_array(X.astype("f4")):
            assert_matches(in_order(2).fit(data, y), expected, 0)


@pytest.mark.parametrize("kept", KEPT, ids=str)
@pytest.mark.parametrize(("n_classes", "multi_class"), PROBLEMS)
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 0.3), (0, 3), (0.01, 0), (0.01, 0.04)])
def test_matches_the_oracle(kept, n_classes, multi_class, l1, l2):
    X, y = problem(n_classes)
    weights = np.random.default_rng(0).uniform(-0.2, 2, len(y)).clip(0)
    options = {"eta0": 0.5, "multi_class": multi_class, "fit_intercept": l2 < 1, **kept}
    model = in_order(3, **options)
    if l1 or l2:
        model.set_params(penalty="elasticnet", alpha=l1 + l2, l1_ratio=l1 / (l1 + l2))
    for data in X, sparse.csr_array(X):
        lazy = sparse.issparse(data)
        expected = oracle.train(X, y, 3, l1=l1, l2=l2, sample_weight=weights, lazy=lazy, **options)
        for _ in each_isa():
            assert_matches(model.fit(data, y, sample_weight=weights), expected, 1e-9)
            assert_matches(model.fit(data.astype("f4"), y, sample_weight=weights), expected, 1e-3)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_the_loss_has_the_true_penalty(container, capsys):
    X, y = problem(2)
    in_order(4, penalty="elasticnet", alpha=0.04, l1_ratio=0.25, verbose=1).fit(container(X), y)
    losses = [float(loss) for loss in re.findall(r"loss: ([\d.]+)", capsys.readouterr().out)]
    expected = oracle.train(X, y, 4, l1=0.01, l2=0.03, lazy=container is not np.array)
    assert_allclose(losses, expected.losses[0], atol=1e-6)


@pytest.mark.parametrize(
    "options", [{"penalty": "l2"}, {"average": True}, {"multi_class": "joint"}]
)
def test_early_stopping_scores_the_model_that_predicts(options):
    X, y = load_iris(return_X_y=True)
    y = y if "multi_class" in options else y == 1
    split = StratifiedShuffleSplit(1, test_size=0.3, random_state=0)
    train, test = map(np.sort, next(split.split(X, y)))
    options = {"alpha": 0.01, **options}
    model = in_order(99, tol=1e-3, early_stopping=True, validation_fraction=0.3, **options)
    scores = [
        in_order(epochs, **options).fit(X[train], y[train]).score(X[test], y[test])
        for epochs in range(1, model.fit(X, y).n_iter_ + 1)
    ]
    assert np.argmax(scores) == len(scores) - 6


@pytest.mark.parametrize(("n_classes", "multi_class"), PROBLEMS)
def test_the_average_spans_partial_fits_and_pickles(n_classes, multi_class):
    X, y = problem(n_classes)
    model = in_order(1, average=True, multi_class=multi_class)
    for rows in np.array_split(np.arange(len(y)), 7):
        model = pickle.loads(pickle.dumps(model.partial_fit(X[rows], y[rows], classes=y)))
    expected = oracle.train(X, y, 1, average=True, multi_class=multi_class)
    assert_allclose(model.coef_, expected.coef)
    assert_allclose(model.intercept_, expected.intercept)
    assert (len(model.mistake_curve_), model.n_mistakes_) == (7, expected.mistakes[0])
    assert model.stop_reason_ == "partial_fit"


def test_until_converged_continues_where_tol_stops_short():
    X = np.random.default_rng(0).normal(size=(200, 5))
    y = X.sum(axis=1) > 0.3
    short = Perceptron(tol=1).fit(X, y)
    assert (short.converged_, short.stop_reason_) == (False, "no_improvement")
    with warnings.catch_warnings(action="error"):
        model = Perceptron(tol=1, until_converged=True).fit(X, y)
        model.set_params(max_iter=model.n_iter_).fit(X, y)
    assert (model.converged_, model.stop_reason_, model.score(X, y)) == (True, "converged", 1)
    assert model.mistake_curve_.index(0) == model.n_iter_ - 1


def test_xor_never_converges():
    with pytest.warns(ConvergenceWarning):
        model = Perceptron(until_converged=True, max_iter=50).fit(*XOR)
    assert (model.converged_, model.stop_reason_, model.n_iter_) == (False, "max_iter", 50)


def test_the_pocket_gets_three_points_of_xor():
    X, y = XOR
    for seed in range(5):
        for corners in X, 2 * X - 1:
            model = Perceptron(pocket=True, random_state=seed).fit(corners, y)
            assert model.score(corners, y) == 0.75


def noisy(n_rows, n_classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 5))
    return X, (X[:, 0] + 0.5 * rng.normal(size=n_rows)).argsort().argsort() * n_classes // n_rows


@pytest.mark.parametrize(("n_classes", "multi_class"), PROBLEMS)
def test_a_pocket_that_runs_out_of_budget_matches_the_oracle(n_classes, multi_class):
    X, y = noisy(1500, n_classes)
    options = {"pocket": True, "multi_class": multi_class}
    assert_matches(in_order(2, **options).fit(X, y), oracle.train(X, y, 2, **options), 1e-9)


@pytest.mark.parametrize("n_rows", [2_000, 20_000])
def test_the_pocket_checks_a_bounded_number_of_rows_for_each_row(n_rows, monkeypatch):
    trainers, make = [], _core.PerceptronTrainer

    def recorded(*arguments):
        trainers.append(make(*arguments))
        return trainers[-1]

    monkeypatch.setattr(_core, "PerceptronTrainer", recorded)
    Perceptron(pocket=True, max_iter=2, tol=None).fit(*noisy(n_rows, 3))
    assert 2 < trainers[0].rows_checked / (2 * 3 * n_rows) <= 34


def test_the_pocket_comes_close_to_the_true_line_on_many_noisy_rows():
    X, y = noisy(10_000, 2)
    assert Perceptron(pocket=True).fit(X, y).score(X, y) > np.mean((X[:, 0] > 0) == y) - 0.01


def test_pocket_and_average_exclude_each_other():
    with pytest.raises(ValueError, match="cannot both be True"):
        Perceptron(pocket=True, average=True).fit(*XOR)


def test_joint_is_the_plain_rule_for_two_classes():
    X, y = problem(2)
    assert_array_equal(
        Perceptron(multi_class="joint").fit(X, y).coef_, Perceptron().fit(X, y).coef_
    )


@pytest.mark.no_new_native_code
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"average": True, "tol": None},
        {"pocket": True},
        {"multi_class": "joint"},
        {"until_converged": True},
    ],
    ids=str,
)
def test_estimator_checks(options):
    reason = "A row of weight two takes one long step, not two short ones."
    expected = {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }
    check_estimator(Perceptron(max_iter=5, **options), expected_failed_checks=expected)


def test_the_manual_runs():
    page = (TESTS.parent / "docs" / "perceptron.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
