"""`coefs_` and `intercepts_` are the model, whatever a user does to them."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import flat, mlp, problem

X, Y = problem("regression")


def write_into(model):
    model.coefs_[0][:] = 0.25


def replace_item(model):
    model.coefs_[0] = np.full((7, 5), 0.25, np.float32).T


def replace_list(model):
    model.coefs_ = [np.full((5, 7), 0.25).tolist(), model.coefs_[1]]


def write_into_network(model):
    model.network_.weights[:35] = 0.25


@pytest.mark.parametrize("edit", [replace_item, replace_list, write_into_network, write_into])
def test_an_edit_is_used_by_everything(edit):
    model, written = (mlp("regression").fit(X, Y) for _ in range(2))
    edit(model)
    write_into(written)
    hidden = np.maximum(X @ np.full((5, 7), 0.25) + model.intercepts_[0], 0)
    expected = (hidden @ model.coefs_[1] + model.intercepts_[1])[:, 0]
    assert_allclose(model.predict(X), expected)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), expected)
    assert_array_equal(flat(model.partial_fit(X, Y)), flat(written.partial_fit(X, Y)))
    assert_allclose(model.coefs_[0], 0.25, atol=0.01)
    assert np.shares_memory(model.coefs_[0], model.network_.weights)


def test_training_updates_the_arrays_in_place():
    model = mlp("regression").fit(X, Y)
    coef, before = model.coefs_[0], model.coefs_[0].copy()
    assert model.partial_fit(X, Y).coefs_[0] is coef
    assert not np.array_equal(coef, before)


def test_a_pruned_network_predicts_and_trains():
    model = mlp("regression").fit(X, Y)
    model.coefs_[1][3:] = 0
    expected = model.predict(X)
    model.coefs_ = [model.coefs_[0][:, :3], model.coefs_[1][:3]]
    model.intercepts_[0] = model.intercepts_[0][:3]
    assert_allclose(model.predict(X), expected)
    assert model.set_params(hidden_layer_sizes=3).partial_fit(X, Y).coefs_[0].shape == (5, 3)


@pytest.mark.parametrize("method", ["predict", "partial_fit", "fit"])
@pytest.mark.parametrize("name", ["coefs_", "intercepts_"])
@pytest.mark.parametrize(
    "bad", [np.ones((4, 7)), np.ones((5, 8)), np.ones(35), np.ones((5, 7, 1)), [], None, "text"]
)
def test_wrong_shapes_are_refused(method, name, bad):
    model = mlp("regression", warm_start=True).fit(X, Y)
    getattr(model, name)[0] = bad
    with pytest.raises(ValueError, match=name.rstrip("_")):
        getattr(model, method)(*((X,) if method == "predict" else (X, Y)))
