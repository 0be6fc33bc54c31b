"""Backpropagation against finite differences, which are independent of the reference model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import ACTIVATIONS, OUTPUTS, TARGETS
from scipy import sparse

from fastnn import Network


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_gradient_matches_finite_differences(activation, output, container, rng):
    sizes = (4, 3) if activation is None else (4, 5, 3, 3)
    network = Network(sizes, activation or "relu", output, random_state=0)
    X = container(rng.normal(size=(12, 4)))
    arguments = (X, TARGETS[output](rng, 12, 3), rng.uniform(0, 2, 12), 0.4)
    gradient, centre = network.gradient(*arguments), network.weights.copy()

    def loss(weights):
        network.weights = weights
        return network.loss(*arguments)

    differences = [(loss(centre + h) - loss(centre - h)) / 2e-6 for h in 1e-6 * np.eye(len(centre))]
    assert_allclose(gradient, differences, rtol=1e-6, atol=1e-8)
