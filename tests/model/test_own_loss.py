"""`Network.backward`, and probabilities as targets."""

import numpy as np
import pytest
from kernel_checks import CHUNKED, LARGE, assert_close
from numpy.testing import assert_allclose
from reference import Model
from scipy import sparse
from scipy.special import log_softmax, softmax

from fastnn import ErrorSurface, MLPRegressor, Network
from fastnn._model.functions import OUTPUTS


@pytest.mark.parametrize("sizes", [(4, 2), CHUNKED, LARGE], ids=str)
def test_backward_is_backpropagation(isa, dtype, rng, sizes):
    network = Network(sizes, "tanh", dtype=dtype, random_state=0)
    X, errors = rng.normal(size=(300, sizes[0])), rng.normal(size=(300, sizes[-1]))
    reference = Model(network)
    expected = 300 * reference.loss_and_gradient(X, reference.logits(X) - errors)[1]
    for rows in X, sparse.csr_array(X):
        assert_close(network.backward(rows, errors), expected, dtype)


@pytest.mark.parametrize("kind", [*OUTPUTS, "scaled", "scaled gaussian"])
def test_backward_matches_finite_differences_of_the_logits(rng, kind):
    X, errors = rng.normal(3, 5, (9, 3)), rng.normal(size=(9, 2))
    if kind in OUTPUTS:
        network = Network((3, 4, 2), "tanh", kind, random_state=0)
    else:
        loss, y = ("squared_error", 7 * X[:, :2]) if kind == "scaled" else ("gaussian", X[:, 0])
        network = MLPRegressor(loss, 4, "tanh", standardize=True, max_iter=1).fit(X, y).network_
    if kind == "step":
        with pytest.raises(ValueError, match="Step units"):
            network.backward(X, errors)
        return
    gradient, v = network.backward(X, errors), 1e-6 * rng.normal(size=len(network.weights))
    network.weights += v
    above = network.logits(X)
    network.weights -= 2 * v
    assert gradient @ v == pytest.approx((errors * (above - network.logits(X))).sum() / 2)


def test_backward_refuses_bad_gradients():
    network, X = Network((2, 3, 1)), np.ones((4, 2))
    assert_allclose(network.backward(X, [1] * 4), network.backward(X, np.ones((4, 1))))
    for bad in np.ones((4, 2)), np.ones(3), 1.0, [1, 2, 3, np.nan]:
        with pytest.raises(ValueError, match="logit_gradient"):
            network.backward(X, bad)


def test_a_softmax_takes_probabilities(isa, rng):
    network, X = Network((3, 5, 4), "tanh", "softmax", random_state=0), rng.normal(size=(40, 3))
    t, s = rng.dirichlet(np.ones(4), 40), rng.uniform(size=40)
    logits, fractions = network.logits(X), s[:, np.newaxis] / s.sum()
    loss, gradient = network.loss_and_gradient(X, t, s)
    assert loss == pytest.approx(-(fractions * t * log_softmax(logits, axis=1)).sum())
    assert_allclose(gradient, network.backward(X, fractions * (softmax(logits, axis=1) - t)))
    surface, v = ErrorSurface(network, X, t, s), 1e-6 * rng.normal(size=len(gradient))
    change = (surface.gradient(surface.weights + v) - surface.gradient(surface.weights - v)) / 2
    assert_allclose(surface.hessian_operator() @ v, change, atol=1e-14)
    for bad in 2 * t, t - [0.5, 0.5, -0.5, -0.5], t * np.nan:
        with pytest.raises(ValueError, match="probabilities that sum to 1"):
            network.loss(X, bad)
