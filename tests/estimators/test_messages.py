"""Warnings and errors advise only what can help."""

import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from support import mlp, problem

from fastnn import BayesianMLPRegressor, MLPRegressor

pytestmark = pytest.mark.no_new_native_code

X, Y = problem("regression")


@pytest.mark.parametrize("standardize", [False, True])
def test_scaling_is_advised_only_if_it_is_off(standardize):
    with pytest.warns(ConvergenceWarning, match="a higher max_iter") as caught:
        mlp("regression", solver="lbfgs", max_iter=3, standardize=standardize).fit(X, Y)
    assert ("standardize" in str(caught[0].message)) != standardize
    with pytest.raises(ValueError, match="ower learning_rate_init") as error:
        mlp("regression", solver="sgd", learning_rate_init=1e90, standardize=standardize).fit(X, Y)
    assert ("standardize" in str(error.value)) != standardize


@pytest.mark.parametrize("cls", [MLPRegressor, BayesianMLPRegressor])
@pytest.mark.parametrize("activation", ["sine", ["relu", "sine"]], ids=str)
def test_step_units_are_not_offered(cls, activation):
    with pytest.raises(ValueError, match="tanh") as error:
        cls(hidden_layer_sizes=(2, 2), activation=activation).fit(X, Y)
    assert "step" not in str(error.value)


def test_too_few_rows_to_fix_the_scaling():
    with pytest.warns(UserWarning, match="5 rows are too few") as caught:
        mlp("regression", standardize=True).partial_fit(X[:5], Y[:5])
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        model = mlp("regression", standardize=True).partial_fit(np.tile(X, (2, 1)), np.tile(Y, 2))
        model.partial_fit(X[:1], Y[:1])
