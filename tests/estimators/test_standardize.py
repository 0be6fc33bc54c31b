"""standardize=True against scaling outside the model."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import Model
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from fastnn import ErrorSurface, MLPClassifier, MLPRegressor


@pytest.fixture
def data(rng):
    X = rng.normal(5, 3, (70, 19)) * (rng.random((70, 19)) < 0.6) * np.logspace(-3, 3, 19)
    return X, np.c_[X[:, 9] * 50 + 1000, np.sin(X[:, 10]) / 100]


def regressor(hidden=6, **options):
    defaults = {"max_iter": 4, "random_state": 0, "standardize": True}
    return MLPRegressor(hidden_layer_sizes=hidden, activation="tanh", **defaults | options)


@pytest.mark.parametrize("options", [{"batch_size": 16}, {"batch_size": 1}, {"solver": "lm"}])
@pytest.mark.parametrize("container", [np.array, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("hidden", [(), 21])
def test_it_is_a_standard_scaler_on_both_sides(isa, rng, data, hidden, container, options):
    (X, Y), s = data, rng.uniform(0, 2, 70)
    inputs, outputs = (StandardScaler().fit(A, sample_weight=s) for A in data)
    scaled = inputs.transform(X), outputs.transform(Y)
    options = options | ({} if "solver" in options else {"solver": "sgd"})
    plain = regressor(hidden, standardize=False, **options).fit(*scaled, s)
    model = regressor(hidden, **options).fit(container(X), Y, s)
    assert_allclose(model.network_.weights, plain.network_.weights, atol=1e-8)
    assert_allclose(model.loss_curve_, plain.loss_curve_, atol=1e-9)
    expected = outputs.inverse_transform(plain.predict(scaled[0]))
    for rows in X, sparse.csr_array(X), X[:1]:
        assert_allclose(model.predict(rows), expected[: rows.shape[0]], rtol=1e-6, atol=1e-9)
    assert model.noise_precision_ == pytest.approx(1 / np.average((expected - Y) ** 2, 0, s).mean())
    products = [
        ErrorSurface(m, *d).hessian_operator() @ plain.network_.weights
        for m, d in [(model, (container(X), Y)), (plain, scaled)]
    ]
    assert_allclose(*products, atol=1e-6)


def test_folded_weights_work_on_raw_data(data):
    X, Y = data
    for model in regressor().fit(X, Y), regressor(()).fit(X, Y):
        folded = model.network_.folded()
        assert folded.input_scale is folded.output_shift is None
        assert_allclose(Model(folded).predict(X), model.predict(X), rtol=1e-9)


def test_labels_and_counts_are_not_scaled(data):
    X, counts = data[0], np.arange(70) % 3
    models = regressor(loss="poisson"), MLPClassifier(max_iter=2, standardize=True)
    for model in models:
        network = model.fit(X, counts).network_
        assert network.output_scale is None
        assert_allclose(network.input_shift, X.mean(axis=0))


def test_the_first_scale_stays(data):
    X, Y = data
    model = regressor().partial_fit(X[:30], Y[:30])
    modified_copy = pickle.loads(pickle.dumps(model))
    model.coefs_[0] = model.coefs_[0].copy()
    assert_array_equal(
        model.partial_fit(X, Y).predict(X), modified_copy.partial_fit(X, Y).predict(X)
    )
    assert_allclose(model.network_.input_shift, X[:30].mean(axis=0))
    with pytest.raises(ValueError, match="change of standardize"):
        model.set_params(standardize=False).partial_fit(X, Y)


def test_a_large_offset_goes_before_rounding_to_float32(rng):
    x = rng.normal(size=(200, 1))
    model = regressor(solver="lbfgs", max_iter=50, dtype="float32").fit(x + 1e9, x[:, 0])
    assert model.score(x + 1e9, x[:, 0]) > 0.99


def test_sparse_data_stays_sparse(rng):
    X = sparse.random(4000, 20_000, 5e-4, "csr", random_state=rng)
    tracemalloc.start()
    regressor(max_iter=1).fit(X, rng.normal(size=4000)).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 25e6  # 640 MB if it were dense, and 32 MB for one dense batch


def test_a_sparse_column_that_float32_cannot_centre_is_refused(rng):
    X = sparse.csr_array(rng.normal([0, 1.7e9], [1, 1e3], (30, 2)), dtype=np.float32)
    model, y = MLPRegressor(standardize=True, random_state=0, tol=1e9), rng.normal(size=30)
    with pytest.raises(ValueError, match="Column 1 of X varies too little"):
        model.fit(X, y)
    model.set_params(dtype="float64")
    assert_allclose(model.fit(X, y).coefs_[1], model.fit(X.toarray(), y).coefs_[1], atol=1e-3)
