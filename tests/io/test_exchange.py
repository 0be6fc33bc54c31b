"""Models convert to and from scikit-learn, predict the same, and can continue training."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, neural_network
from sklearn.exceptions import NotFittedError
from support import TASKS, flat, mlp, problem

import fastnn
from fastnn import MLPClassifier, Network, Perceptron, from_sklearn

WORDS = np.array(["ash", "elm", "松"])


def task_data(task):
    if task == "poisson" and "loss" not in neural_network.MLPRegressor().get_params():
        pytest.skip("this scikit-learn has no Poisson loss")
    X, y = problem(task)
    return pd.DataFrame(X, columns=list("abcde")), WORDS[y] if task in TASKS[:2] else y


def assert_same_predictions(a, b, X, tolerance=1e-11):
    for method in "predict", "predict_proba", "decision_function":
        if hasattr(b, method):
            found, expected = getattr(a, method)(X), getattr(b, method)(X)
            if expected.dtype.kind == "f":
                assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
            else:
                assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("options", [{}, {"solver": "lbfgs"}, {"early_stopping": True}])
@pytest.mark.parametrize("library", [fastnn, neural_network], ids=["to", "from"])
@pytest.mark.parametrize("task", TASKS)
def test_mlps(task, library, options, tmp_path):
    X, y = task_data(task)
    if "early_stopping" in options and y.dtype.kind == "U":
        y = np.searchsorted(np.sort(WORDS), y)  # scikit-learn 1.6 cannot score text labels in fit.
    source = mlp(task, library, activation="tanh", **options).fit(X, y)
    modified_copy = source.to_sklearn() if library is fastnn else from_sklearn(source)
    ours, theirs = (source, modified_copy) if library is fastnn else (modified_copy, source)
    assert type(theirs) is getattr(neural_network, type(ours).__name__)
    assert theirs.get_params().items() <= ours.get_params().items()
    assert_same_predictions(modified_copy, source, X)
    ours.save(tmp_path / "model")

    before = flat(source)
    if not options:
        modified_copy.partial_fit(X, y)
    modified_copy.set_params(warm_start=True).fit(X, y)
    assert_array_equal(flat(source), before)
    if not options:
        assert 0 < np.abs(flat(modified_copy) - before).max() < 0.02


@pytest.mark.parametrize("task", TASKS)
def test_both_libraries_take_the_same_next_step(task):
    X, y = task_data(task)
    theirs = mlp(task, neural_network, solver="sgd", momentum=0, shuffle=False).fit(X, y)
    ours = from_sklearn(theirs)
    back = ours.to_sklearn()
    for model in ours, back:
        model.partial_fit(X, y)
    theirs.partial_fit(X, y)
    assert_allclose([flat(ours), flat(back)], [flat(theirs)] * 2, atol=1e-12)


@pytest.mark.parametrize("task", ["multiclass", "multioutput"])
def test_scaling_is_folded(task, dtype):
    X, y = problem(task)
    X = (1000 + X).astype(dtype)
    model = mlp(task, standardize=True).fit(X, y)
    modified_copy = model.to_sklearn()
    assert_same_predictions(modified_copy, model, X, 1e-4 if dtype == "float32" else 1e-10)
    modified_copy.partial_fit(X, y)


@pytest.mark.parametrize("sparsify", [False, True])
@pytest.mark.parametrize("task", TASKS[:2])
def test_perceptrons(task, sparsify):
    X, y = task_data(task)
    theirs = linear_model.Perceptron(max_iter=2, shuffle=False, eta0=0.5).fit(X, y)
    ours = from_sklearn(theirs.sparsify() if sparsify else theirs)
    back = ours.to_sklearn()
    assert back.get_params() == theirs.get_params()
    for _ in range(2):
        assert_same_predictions(ours, theirs, X)
        assert_same_predictions(back, theirs, X)
        for model in theirs, ours, back:
            model.densify().partial_fit(X, y)


def test_sparse_labels_stay_sparse():
    X, y = problem("multilabel")
    theirs = mlp("multilabel", neural_network).fit(X, y)
    model = mlp("multilabel").fit(X, sparse.csr_matrix(y))
    for modified_copy in model.to_sklearn(), from_sklearn(model.to_sklearn()):
        assert_array_equal(modified_copy.predict(X).toarray(), model.predict(X).toarray())
    assert isinstance(from_sklearn(theirs).predict(X), np.ndarray)


@pytest.mark.parametrize("sizes", [(5, 2), (5, 4, 2)])
def test_a_softmax_of_two_becomes_logistic(sizes):
    X, y = problem("binary")
    model = MLPClassifier.from_network(Network(sizes, "tanh", "softmax", random_state=0))
    assert_same_predictions(model.to_sklearn(), model, X)
    model.to_sklearn().partial_fit(X, y)


@pytest.mark.parametrize(
    ("task", "name", "value"),
    [
        ("regression", "activation", "gelu"),
        ("regression", "activation", ("relu", "tanh")),
        ("regression", "loss", "huber"),
        ("regression", "solver", "lm"),
        ("regression", "dropout", 0.1),
        ("binary", "loss", "squared_error"),
        ("binary", "learning_rate", "cosine"),
        ("binary", "class_weight", "balanced"),
    ],
)
def test_what_scikit_learn_lacks_is_refused_by_name(task, name, value):
    model = mlp(task, hidden_layer_sizes=(3, 3), **{name: value}).fit(*problem(task))
    with pytest.raises(ValueError, match=f"does not support {name}="):
        model.to_sklearn()


def test_the_advice_in_a_refusal_works():
    X, y = problem("multiclass")
    model = Perceptron(average=True).fit(X, y)
    expected = model.decision_function(X)
    with pytest.raises(ValueError, match=r"set_params\(average=False\)"):
        model.to_sklearn()
    assert_allclose(model.set_params(average=False).to_sklearn().decision_function(X), expected)


def test_other_models_are_refused():
    with pytest.raises(TypeError, match="BayesianMLPRegressor"):
        fastnn.BayesianMLPRegressor().to_sklearn()
    with pytest.raises(TypeError, match="Ridge"):
        from_sklearn(linear_model.Ridge())
    with pytest.raises(ValueError, match="step"):
        MLPClassifier.from_network(Network((2, 1), output="step")).to_sklearn()
    for model in Perceptron(), MLPClassifier():
        with pytest.raises(NotFittedError):
            model.to_sklearn()
    with pytest.raises(NotFittedError):
        from_sklearn(neural_network.MLPRegressor())
