"""An array whose offsets do not fit in 32 bits. `make test-huge` opts in."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastnn import MLPClassifier, Perceptron

pytestmark = pytest.mark.skipif(
    not os.environ.get("FASTNN_TEST_HUGE"), reason="needs 3 GB; set FASTNN_TEST_HUGE=1"
)

N_COLUMNS, N_BEYOND = 512, 2**16
N_ROWS = 2**31 // N_COLUMNS + N_BEYOND


@pytest.fixture(scope="module")
def data():
    """Two of the three classes occur only beyond element 2**31."""
    y = np.zeros(N_ROWS, int)
    y[-N_BEYOND:] = np.random.default_rng(0).integers(1, 3, N_BEYOND)
    X = np.zeros((N_ROWS, N_COLUMNS), np.uint8)
    X[np.arange(N_ROWS), N_COLUMNS - 1 - y] = 1
    return X, y


@pytest.mark.parametrize(
    "model",
    [MLPClassifier((16,), max_iter=1, dtype="float32", random_state=0), Perceptron(max_iter=1)],
    ids=["mlp", "perceptron"],
)
def test_the_last_rows_are_fitted_and_predicted(data, model):
    X, y = data
    assert_array_equal(model.fit(X, y).predict(X), y)
