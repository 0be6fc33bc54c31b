"""The same seed gives scikit-learn's model."""

import inspect

import numpy as np
import pytest
import sklearn.neural_network as upstream
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import TASKS, flat, mlp, problem

import fastnn

SOLVERS = {
    "adam": {},
    "adam-tuned": {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3, "shuffle": False},
    "nesterov": {"solver": "sgd"},
    "momentum": {"solver": "sgd", "nesterovs_momentum": False, "momentum": 0.6},
    "online": {"solver": "sgd", "momentum": 0, "batch_size": 1},
    "full-batch": {"solver": "sgd", "batch_size": "auto"},
    "invscaling": {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
    "adaptive": {"solver": "sgd", "learning_rate": "adaptive", "tol": 9, "n_iter_no_change": 1},
    "stalling": {"tol": 9, "n_iter_no_change": 2},
}


def compare(task, weighted=False, container=np.asarray, **parameters):
    X, y = problem(task)
    X, extra = container(X), {}
    if weighted:
        if "sample_weight" not in inspect.signature(upstream.MLPClassifier.fit).parameters:
            pytest.skip("this scikit-learn has no sample weights")
        extra["sample_weight"] = np.linspace(0.1, 3, len(y))
    if task == "poisson" and "loss" not in upstream.MLPRegressor().get_params():
        pytest.skip("this scikit-learn has no Poisson loss")
    common = {"batch_size": 16, "alpha": 0.05, "learning_rate_init": 0.01, "max_iter": 8}
    ours, theirs = (
        mlp(task, library, **common | parameters).fit(X, y, **extra)
        for library in (fastnn, upstream)
    )
    assert_allclose(flat(ours), flat(theirs), rtol=0, atol=1e-8)
    for name in "n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "n_features_in_":
        assert getattr(ours, name) == getattr(theirs, name)
    for method in "predict", "predict_proba", "predict_log_proba":
        if hasattr(theirs, method):
            actual, expected = getattr(ours, method)(X), getattr(theirs, method)(X)
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            assert_allclose(actual, expected, rtol=0, atol=1e-7)
    if task != "multioutput":  # where scikit-learn averages the loss over the outputs
        assert_allclose(ours.loss_, theirs.loss_, rtol=0, atol=1e-8)
        if ours.solver != "lbfgs":
            assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=0, atol=1e-8)
            assert ours.best_loss_ == pytest.approx(theirs.best_loss_, abs=1e-8)
    return ours, theirs


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("task", TASKS)
def test_stochastic_solvers(task, solver, weighted):
    compare(task, weighted, **SOLVERS[solver])


@pytest.mark.parametrize("hidden", [(), 3, (6, 4)], ids=str)
@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
def test_architectures(isa, activation, hidden):
    compare("multiclass", activation=activation, hidden_layer_sizes=hidden)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("task", sorted({*TASKS} - {"multioutput"}))
def test_lbfgs(task, weighted):
    compare(task, weighted, solver="lbfgs", activation="tanh")


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("task", sorted({*TASKS} - {"multiclass", "poisson"}))
def test_early_stopping(task, shuffle, weighted):
    parameters = {"validation_fraction": 0.3, "n_iter_no_change": 2, "tol": 0.02, "max_iter": 15}
    if task == "binary":  # The two agree once accuracy has passed that of the majority class.
        parameters["learning_rate_init"] = 0.1
    ours, theirs = compare(task, weighted, early_stopping=True, shuffle=shuffle, **parameters)
    assert_allclose(ours.validation_scores_, theirs.validation_scores_, rtol=0, atol=1e-8)
    assert ours.best_validation_score_ == pytest.approx(theirs.best_validation_score_, abs=1e-8)


def test_sparse_input():
    compare("binary", container=sparse.csr_matrix)


def test_a_generator_is_advanced_as_far():
    ours, theirs = np.random.RandomState(3), np.random.RandomState(3)
    mlp("binary", random_state=ours).fit(*problem("binary"))
    mlp("binary", upstream, random_state=theirs).fit(*problem("binary"))
    assert_array_equal(ours.rand(3), theirs.rand(3))


def test_verbose_output(capsys):
    printed = []
    for library in fastnn, upstream:
        mlp("binary", library, verbose=True, **SOLVERS["adaptive"]).fit(*problem("binary"))
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] != ""


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_defaults(name):
    ours, theirs = (getattr(library, name)().get_params() for library in (fastnn, upstream))
    assert theirs.items() <= ours.items()
