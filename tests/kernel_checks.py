"""A network's two passes against the oracle, for the tests and for tools/try_cpu.py."""

import numpy as np
from numpy.testing import assert_allclose
from reference import TARGETS, Model
from scipy import sparse

from fastnn import Network

SMALL, CHUNKED, LARGE = (5, 9, 7, 3), (40, 60, 30, 3), (150, 200, 17, 3)


def assert_close(actual, expected, dtype):
    tolerance = 200 * np.finfo(dtype).eps * max(np.abs(expected).max(), 0.1)
    assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def expanded(X):
    """Add up repeated entries in float64."""
    return sparse.csr_matrix((X.data.astype(float), X.indices, X.indptr), X.shape).toarray()


def check(sizes, X, dtype, activation="tanh", output="identity", weighted=False):
    """Compare both passes. X may be a number of rows."""
    rng = np.random.default_rng(0)
    if isinstance(X, int):
        X = rng.normal(size=(X, sizes[0])).astype(dtype)
    dense = expanded(X) if sparse.issparse(X) else X
    y = TARGETS[output](rng, len(dense), sizes[-1])
    s = rng.uniform(0.1, 3, len(dense)) if weighted else None
    network = Network(sizes, activation, output, dtype=dtype, random_state=0)
    model = Model(network)
    assert_close(network.logits(X), model.logits(dense), dtype)
    assert_close(network.predict(X), model.predict(dense), dtype)
    loss, gradient = network.loss_and_gradient(X, y, s, 0.3)
    expected_loss, expected_gradient = model.loss_and_gradient(dense, y, s, 0.3)
    assert gradient.dtype == dtype
    assert_close(loss, expected_loss, dtype)
    assert_close(gradient, expected_gradient, dtype)
