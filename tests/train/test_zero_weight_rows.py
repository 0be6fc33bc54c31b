"""A row of weight zero has no effect, even if it overflows."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import TASKS, flat, mlp, problem

from fastnn import ErrorSurface, Network, Perceptron

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]
containers = pytest.mark.parametrize("container", [np.array, sparse.csr_array])
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, 60) * (np.arange(60) % 4 > 0)
COUNTED = WEIGHTS > 0


def corrupted(values, dtype="float64", rows=~COUNTED):
    """Put the largest finite numbers into some rows, unless the values are labels."""
    if values.dtype.kind != "f":
        return values
    values = values.copy()
    values[rows] = np.finfo(dtype).max * np.where(values[rows] < 0, -1, 1)
    return values


def both_fits(task, container, dtype="float64", **options):
    X, y = problem(task)
    X = X / 10 * (abs(X) > 0.3)  # Standardising will enlarge these values, and some are zero.
    return [
        mlp(task, dtype=dtype, **options).fit(container(inputs), targets, WEIGHTS)
        for inputs, targets in [(X, y), (corrupted(X, dtype), corrupted(y, dtype))]
    ]


def assert_same(clean, dirty):
    assert_array_equal(flat(dirty), flat(clean))
    for name in "loss_curve_", "validation_scores_", "noise_precision_", "stop_reason_":
        assert getattr(dirty, name, None) == getattr(clean, name, None)


@containers
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("hidden", [(), (7, 3)])
def test_derivatives_are_those_of_the_other_rows(isa, container, task, hidden):
    X, y = problem(task)
    model = mlp(task, hidden_layer_sizes=hidden, standardize=True).fit(X / 10, y)
    dirty = ErrorSurface(model, container(corrupted(X / 10)), corrupted(y), WEIGHTS)
    clean = ErrorSurface(model, X[COUNTED] / 10, y[COUNTED], WEIGHTS[COUNTED])
    for name in "value", "gradient", "hessian", "gauss_newton":
        expected = getattr(clean, name)()
        assert_allclose(getattr(dirty, name)(), expected, atol=1e-11, equal_nan=False)


@containers
def test_a_bare_network(isa, dtype, container):
    X, y = problem("multioutput")
    network = Network((5, 7, 3), dtype=dtype, random_state=0)
    clean = network.loss_and_gradient(container(X), y, WEIGHTS)
    dirty = network.loss_and_gradient(container(corrupted(X, dtype)), corrupted(y, dtype), WEIGHTS)
    assert dirty[0] == clean[0]
    assert_array_equal(dirty[1], clean[1])


def test_a_row_whose_inputs_are_zeroed_may_still_overflow():
    network = Network.from_weights([[[-1.0]]], [[800.0]], (), "exp")
    loss, gradient = network.loss_and_gradient([[800.0], [800.0]], [1, 1], [1, 0])
    assert (loss, *gradient) == (0, 0, 0)


@containers
@pytest.mark.parametrize("task", ["multiclass", "regression"])
@pytest.mark.parametrize(
    "options",
    [
        *(
            {"solver": name}
            for name in ("adam", "sgd", "lbfgs", "bfgs", "gd", "cg", "newton-cg", "lm")
        ),
        {"batch_size": 1},
        {"batch_size": 7, "dropout": 0.2},
    ],
    ids=str,
)
def test_every_solver(dtype, container, task, options):
    assert_same(*both_fits(task, container, dtype.name, **options))


@containers
@pytest.mark.parametrize(
    ("task", "scoring"),
    [
        ("binary", None),
        ("multiclass", "neg_log_loss"),
        ("multioutput", None),
        ("regression", "loss"),
        ("regression", "r2"),
    ],
)
@pytest.mark.parametrize("standardize", [False, True])
def test_scaling_and_validation(container, task, scoring, standardize):
    options = {"early_stopping": True, "validation_fraction": 0.4, "scoring": scoring}
    assert_same(*both_fits(task, container, standardize=standardize, **options))


def test_given_validation_rows():
    X, y = problem("regression")
    assert_same(
        *(
            mlp("regression").fit(X, y, X_val=inputs, y_val=targets, sample_weight_val=WEIGHTS)
            for inputs, targets in [(X, y), (corrupted(X), corrupted(y))]
        )
    )


def test_a_class_of_weight_zero():
    X, y = problem("multiclass")
    options = {"class_weight": {0: 0, 1: 1, 2: 1}, "standardize": True, "early_stopping": True}
    assert_same(*(mlp("multiclass", **options).fit(x, y) for x in (X, corrupted(X, rows=y == 0))))


def test_the_likelihood():
    X, y = problem("regression")
    model = mlp("regression", standardize=True).fit(X / 10, y)
    expected = model.log_likelihood(X[COUNTED] / 10, y[COUNTED], WEIGHTS[COUNTED])
    assert model.log_likelihood(corrupted(X / 10), corrupted(y), WEIGHTS) == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("varies", [True, False])
def test_the_advice(loss, varies):
    X, y = problem("regression")
    y = y if varies else np.ones(60)
    model = mlp("regression", loss=loss, learning_rate_init=1e-9)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(X[COUNTED], y[COUNTED], WEIGHTS[COUNTED])
        n_clean = len(caught)
        model.fit(corrupted(X), corrupted(y), WEIGHTS)
    messages = [str(warning.message) for warning in caught]
    assert messages[n_clean:] == messages[:n_clean]
    assert ("no better than a constant" in messages[-1]) == varies


@containers
@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pocket": True, "penalty": "l2"},
        {"average": True, "penalty": "elasticnet", "alpha": 0.01},
        {"multi_class": "joint", "early_stopping": True, "validation_fraction": 0.4},
    ],
    ids=str,
)
def test_the_perceptron(dtype, container, task, options):
    X, y = problem(task)
    X = (X * (abs(X) > 0.3)).astype(dtype)
    clean, dirty = (
        Perceptron(**options).fit(container(x), y, sample_weight=WEIGHTS)
        for x in (X, corrupted(X, dtype))
    )
    assert dirty.mistake_curve_ == clean.mistake_curve_
    assert_array_equal(dirty.coef_, clean.coef_)
    assert_array_equal(dirty.intercept_, clean.intercept_)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_a_perceptron_with_a_class_of_weight_zero(task):
    X, y = problem(task)
    clean, dirty = (
        Perceptron(class_weight={0: 0}, multi_class="joint").fit(x, y)
        for x in (X, corrupted(X, rows=y == 0))
    )
    assert_array_equal(dirty.coef_, clean.coef_)
