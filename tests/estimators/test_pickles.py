"""A copy of a model, however it is made, continues training exactly like the original."""

import copy
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import TASKS, flat, mlp, problem, snapshot

from fastnn import Network


@pytest.fixture(params=["pickle", "copy", "deepcopy", "mmap"])
def duplicate(request, tmp_path):
    def mapped(model):
        joblib.dump(model, tmp_path / "model")
        return joblib.load(tmp_path / "model", mmap_mode="r")

    return {
        "pickle": lambda model: pickle.loads(pickle.dumps(model)),
        "copy": copy.copy,
        "deepcopy": copy.deepcopy,
        "mmap": mapped,
    }[request.param]


@pytest.mark.parametrize("seed", [0, None])
@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("task", ["multiclass", "regression"])
def test_a_copy_continues_exactly(duplicate, task, solver, seed, dtype):
    X, y = problem(task)
    parameters = {"batch_size": 8, "learning_rate": "invscaling", "dtype": dtype.name}
    model = mlp(task, solver=solver, random_state=seed, **parameters).fit(X, y)
    copied, before = duplicate(model), snapshot(model)
    copied.partial_fit(X, y).set_params(warm_start=True).fit(X, y)
    assert snapshot(model) == before
    model.partial_fit(X, y).set_params(warm_start=True).fit(X, y)
    assert_array_equal(flat(copied), flat(model))
    assert (copied.loss_curve_, copied.t_) == (model.loss_curve_, model.t_)


def test_a_copy_s_coefs_are_its_own_weights(duplicate):
    X, y = problem("regression")
    model = mlp("regression").fit(X, y)
    copied = duplicate(model)
    copied.coefs_[1][:], copied.intercepts_[1][:] = 0, 7
    assert (copied.predict(X) == 7).all() and (model.predict(X) != 7).all()


def test_networks(duplicate, dtype):
    network = Network((3, 4, 4, 2), ["tanh", "relu"], "exp", dtype=dtype)
    copied = duplicate(network)
    assert repr(copied) == repr(network)
    assert_array_equal(copied.weights, network.weights)
    copied.coefs[0][0, 0] = 7
    assert copied.weights[0] == 7 != network.weights[0]


def test_unfitted_models(duplicate):
    assert duplicate(mlp("poisson")).get_params() == mlp("poisson").get_params()


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("task", TASKS)
def test_no_private_module_is_named(task, solver):
    model = mlp(task, solver=solver, early_stopping=True).fit(*problem(task))
    for stored in pickle.dumps(model), pickle.dumps(model.network_):
        assert b"fastnn" in stored and b"fastnn." not in stored and b"sklearn." not in stored


@pytest.mark.parametrize("original", [mlp("binary"), Network((1, 1))], ids=["mlp", "network"])
def test_formats_that_cannot_be_read_are_refused(original):
    state, blank = original.__getstate__(), object.__new__(type(original))
    with pytest.raises(ValueError, match="upgrade fastnn"):
        blank.__setstate__(state | {"fastnn_format": state["fastnn_format"] + 1})
    with pytest.raises(ValueError, match="not the stored state"):
        blank.__setstate__({"weights": np.zeros(2)})


def test_a_parameter_newer_than_the_pickle_takes_its_default():
    model = mlp("binary", n_threads=3)
    state, blank = model.__getstate__(), object.__new__(type(model))
    del state["n_threads"]
    blank.__setstate__(state)
    assert blank.n_threads is None
