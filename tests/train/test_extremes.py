"""Whatever the scale of the data, a fit gives finite weights or a clear error."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone, is_classifier
from support import mlp, problem

import fastnn
from fastnn._train.batch import BATCH_SOLVERS
from fastnn._train.stopping import Run, Stop

pytestmark = [
    pytest.mark.no_new_native_code,
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning"),
]
SCALES = [1e-300, 1e-200, 1e-30, 1e18, 1e37, 1e80, 1e150, 1e160, 1e300]
CLEAR_MESSAGES = "diverged|too large|overflow|infinity|finite|too little"


def extremes(task, count):
    """Yield data with all rows or one row scaled: in one of X, y and the weights, then in all."""
    rng = np.random.default_rng(0)
    alone = [np.where(np.arange(3) == i, scale, 1) for i, scale in product(range(3), SCALES)]
    for scales in [*alone, *rng.choice([1, *SCALES], (9, 3))][:: 36 // count]:
        X, y = problem(task, 30, 3)
        weights, rows = np.ones(30), slice(None if rng.random() < 0.7 else 1)
        for array, scale in zip((X, y, weights), scales, strict=True):
            if array.dtype.kind == "f":
                array[rows] *= scale
        yield X, y, weights


def fits(model, X, y, weights):
    try:
        model.fit(X, y, sample_weight=weights)
    except ValueError as error:
        error_is_clear = any(words in str(error) for words in CLEAR_MESSAGES.split("|"))
        assert error_is_clear and "infs or NaNs" not in str(error), error
        assert not hasattr(model, "n_features_in_")
        return False
    return True


@pytest.mark.parametrize("solver", ["adam", "sgd", *BATCH_SOLVERS])
@pytest.mark.parametrize("task", ["multiclass", "regression", "poisson"])
def test_an_mlp_is_finite_and_converges_only_where_it_is_flat(task, solver):
    options = [{}, {"dtype": "float32"}, {"standardize": True}, {"early_stopping": True}]
    rng = np.random.default_rng(0)
    for i, data in enumerate(extremes(task, 36)):
        for chosen in [{}, options[rng.integers(1, 4)] | {"n_init": 2}][: 1 + (i % 4 == 0)]:
            model = mlp(task, solver=solver, max_iter=8, **chosen)
            if not fits(model, *data):
                continue
            assert np.isfinite(model.network_.weights).all()
            if model.stop_reason_ == "converged" and not chosen:
                max_gradient = np.abs(fastnn.ErrorSurface(model, *data).gradient()).max()
                assert max_gradient <= (
                    max(model.loss_, 1) ** 0.5 if solver == "lbfgs" else model.tol
                )


@pytest.mark.parametrize("options", [{}, {"average": True}, {"pocket": True}], ids=str)
def test_a_perceptron_is_finite(options, dtype):
    for X, y, weights in extremes("multiclass", 36):
        model = fastnn.Perceptron(max_iter=3, **options)
        if fits(model, X.astype(dtype), y, weights):
            assert np.isfinite(model.coef_).all() and np.isfinite(model.intercept_).all()


@pytest.mark.parametrize(
    "template",
    [
        fastnn.BayesianMLPRegressor(hidden_layer_sizes=2, max_iter=3, n_init=1, random_state=0),
        fastnn.AutoMLPRegressor(random_state=0),
        fastnn.AutoMLPClassifier(random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_other_estimators_predict_finite_values(template):
    is_bayesian, classifies = hasattr(template, "n_init"), is_classifier(template)
    for data in extremes("binary" if classifies else "regression", 12 if is_bayesian else 3):
        if fits(model := clone(template), *data):
            predict = model.predict_proba if classifies else model.predict
            assert np.isfinite(predict(data[0])).all()


def test_no_solver_can_return_weights_that_are_not_finite(monkeypatch):
    from fastnn._train import train

    def corrupt_the_first_run(*arguments):
        runs.append(run := solve(*arguments))
        return run if runs[1:] else Run(run.weights * np.nan, 0.0, Stop.CONVERGED, run.monitor)

    solve, runs, (X, y) = train.solve, [], problem("binary")
    monkeypatch.setattr(train, "solve", corrupt_the_first_run)
    with pytest.raises(ValueError, match="non-finite"):
        mlp("binary", solver="lbfgs").fit(X, y)
    runs.clear()
    model = mlp("binary", solver="lbfgs", n_init=2).fit(X, y)
    assert_array_equal(model.network_.weights, runs[1].weights)
