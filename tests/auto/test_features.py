"""Rows stored as indices and fractions, against the dense matrix that they stand for."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from tabular import dense, encoded, flats, small_members  # noqa: F401

from fastnn import AutoMLPRegressor, Network
from fastnn._auto.reading.tables import as_table
from fastnn._basics.arrays import FLOAT64
from fastnn._model.network import forward_pass

pytestmark = pytest.mark.no_new_native_code


@pytest.fixture(params=["dense", "sparse"])
def encoder_and_features(request, rng):
    X = rng.poisson(0.1, (700, 100 if request.param == "sparse" else 6)) * rng.random((700, 1))
    X[:, 0], X[:, 1], X[::9, 2] = rng.normal(size=700), rng.integers(60, size=700), np.nan
    X[:, 3] = rng.integers(3, size=700)
    encoder = encoded(X, rng.normal(size=700), declared={1: "category", 3: "category"})[0]
    X[:5, :2] = 99
    features = encoder.encode(encoder.read(as_table(X)))
    assert sparse.issparse(features.direct) == (request.param == "sparse")
    return encoder, features


def test_every_form_gives_the_product_of_the_dense_features(encoder_and_features):
    encoder, features = encoder_and_features
    network, X = Network((encoder.width, 5, 1), "tanh", random_state=0), dense(features)
    logits = forward_pass(network, features.rows(), "logits", FLOAT64, 1)
    assert_allclose(logits, network.logits(X), atol=1e-12)
    W = network.coefs[0]
    product = features.lookups() @ features.layout.table(W) + features.constant(W)
    assert_allclose(product, X @ W, atol=1e-6)


def test_a_column_can_be_replaced_and_rows_appended(encoder_and_features, rng):
    encoder, features = encoder_and_features
    X, order = dense(features), rng.permutation(700)
    positions = np.append(encoder.target_encoding_positions(1), np.arange(encoder.bounds[1]))
    expected = X.copy()
    expected[:, positions] = X[order][:, positions]
    replaced = features.with_columns(positions, expected[:, positions])
    assert_allclose(dense(replaced), expected, atol=1e-5)
    assert_allclose(dense(features), X)
    assert_allclose(dense(features.concatenated(features.take(order))), np.vstack([X, X[order]]))


def test_a_few_rows_are_predicted_as_they_are_among_many():
    X, y = flats()
    model = AutoMLPRegressor(2, random_state=0).fit(X, y)
    for count in 1, 16, 17:
        assert_allclose(model.predict(X[:count]), model.predict(X)[:count], rtol=1e-12)


def test_the_totals_of_a_few_rows_are_corrected_too():
    X, y = flats(12)
    assert AutoMLPRegressor(2, loss="gamma").fit(X, y).predict(X).sum() == pytest.approx(y.sum())


def test_hundreds_of_categories_each_learn_their_own_slope_as_shipped(rng):
    """A mean target says nothing here, so each category needs weights of its own."""
    shops, x = rng.integers(300, size=12_000), rng.normal(size=12_000)
    X, y = pd.DataFrame({"shop": pd.Categorical(shops), "x": x}), x * rng.normal(size=300)[shops]
    model = AutoMLPRegressor(1, random_state=0).fit(X[:10_000], y[:10_000])
    assert model.score(X[10_000:], y[10_000:]) > 0.9
