"""The error surface against finite differences of the NumPy oracle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import ACTIVATIONS, OUTPUTS, TARGETS, Model
from scipy import sparse
from scipy.optimize import minimize
from scipy.sparse.linalg import aslinearoperator
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import scale

from fastnn import ErrorSurface, MLPClassifier, MLPRegressor, Network
from fastnn._analysis.lanczos import largest_eigenpairs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ALPHA = 0.3


def example(rng, sizes, activation="tanh", output="softmax", n=23):
    network = Network(sizes, activation, output, random_state=0)
    X, y = rng.normal(size=(n, sizes[0])), TARGETS[output](rng, n, sizes[-1])
    return network, (X, y, rng.uniform(0, 5, n))


def directional_derivative(model, function, direction, step=1e-6):
    """Differentiate a function of the oracle's weights along a direction."""
    start, ends = model.weights.copy(), []
    for sign in 1, -1:
        model.weights[:] = start + sign * step * direction
        ends.append(function())
    model.weights[:] = start
    return (ends[0] - ends[1]) / (2 * step)


def oracle_product(network, data, v):
    model = Model(network)
    return directional_derivative(model, lambda: model.loss_and_gradient(*data, ALPHA)[1], v)


def oracle_gauss_newton(network, data):
    """Sum J' d(output)/dw. For a canonical loss, d(output)/d(logit) is its second derivative."""
    model, (X, _, s), axes = Model(network), data, np.eye(len(network.weights))
    logit_jacobian = np.array(
        [directional_derivative(model, lambda: model.logits(X), e) for e in axes]
    )
    output_jacobian = np.array(
        [directional_derivative(model, lambda: model.predict(X), e) for e in axes]
    )
    penalised = np.arange(len(axes)) < sum(coef.size for coef in network.coefs)
    return (
        np.einsum("ank,n,bnk->ab", logit_jacobian, s, output_jacobian) + ALPHA * np.diag(penalised)
    ) / sum(s)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_derivative(isa, rng, activation, output):
    network, data = example(rng, (3, 5, 4, 3), activation, output)
    surface = ErrorSurface(network, *data, alpha=ALPHA)
    value, gradient = Model(network).loss_and_gradient(*data, ALPHA)
    assert_allclose(surface.value(), value, rtol=1e-12)
    assert_allclose(surface.gradient(), gradient, atol=1e-12)
    hessian = [oracle_product(network, data, e) for e in np.eye(len(gradient))]
    assert_allclose(surface.hessian(), hessian, atol=1e-7, rtol=1e-7)
    assert_array_equal(surface.hessian(), surface.hessian().T)
    assert_allclose(
        surface.gauss_newton(), oracle_gauss_newton(network, data), atol=1e-7, rtol=1e-7
    )


@given(
    sizes=st.lists(st.integers(1, 19), min_size=2, max_size=4),
    n=st.sampled_from([1, 8, 9, 17, 129, 300]),
    output=st.sampled_from(list(OUTPUTS)),
    container=st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array]),
)
def test_any_shape(isa, sizes, n, output, container):
    rng = np.random.default_rng(0)
    network, (X, y, s) = example(rng, sizes, "logistic", output, n)
    surface = ErrorSurface(network, container(X), y, s, alpha=ALPHA)
    v = rng.normal(size=len(network.weights))
    expected = oracle_product(network, (X, y, s), v)
    assert_allclose(surface.hessian_operator() @ v, expected, atol=1e-6, rtol=1e-6)
    if len(v) < 250:
        assert_allclose(surface.gauss_newton(), oracle_gauss_newton(network, (X, y, s)), atol=1e-6)


@pytest.mark.parametrize(("sizes", "n"), [((9, 30, 20, 3), 3000), ((40, 200, 170, 3), 700)])
def test_hessian_products_with_both_partitions_of_a_batch(rng, sizes, n):
    network, data = example(rng, sizes, n=n)
    v = rng.normal(size=len(network.weights)) / 10
    product = ErrorSurface(network, *data, alpha=ALPHA).hessian_operator() @ v
    assert_allclose(product, oracle_product(network, data, v), atol=1e-7)


@pytest.mark.threaded
@pytest.mark.parametrize("hidden", [(30, 20), (200, 170)])
@pytest.mark.no_new_native_code
def test_curvature_is_the_same_for_any_thread_count(eight_cores, rng, hidden):
    X, y = rng.normal(size=(1500, 9)), rng.integers(3, size=1500)
    model = MLPClassifier(hidden, "tanh", max_iter=1, random_state=0).fit(X, y)
    results = []
    for n_threads in 1, 2, 3, 8:
        surface = ErrorSurface(model.set_params(n_threads=n_threads), X, y)
        result = [surface.hessian_operator() @ surface.weights]
        results.append([*result, surface.gauss_newton()] if hidden[0] < 100 else result)
    for result in results[1:]:
        for found, expected in zip(result, results[0], strict=True):
            assert_array_equal(found, expected)


def test_a_fitted_models_labels_and_penalty_are_used_and_it_is_not_modified():
    X, y = load_iris(return_X_y=True, as_frame=True)
    labels = np.array(["c", "a", "b"])[y]
    model = MLPClassifier(4, solver="lbfgs", alpha=2.0, max_iter=20, random_state=0).fit(X, labels)
    before, surface = model.network_.weights.copy(), ErrorSurface(model, X, labels)
    assert_allclose(surface.value(), model.loss_, rtol=1e-12)
    some = (y > 0).to_numpy()
    expected = model.network_.loss(X[some], np.array([2, 0, 1])[y[some]], alpha=2.0)
    assert_allclose(ErrorSurface(model, X[some], labels[some]).value(), expected)
    result = minimize(surface.value, surface.weights, jac=surface.gradient, options={"maxiter": 5})
    assert result.fun < model.loss_
    assert_array_equal(model.network_.weights, before)


def test_a_float32_model_is_measured_in_float64(rng):
    X, y = rng.normal(size=(30, 3)).astype("float32"), rng.normal(size=30)
    model = MLPRegressor(hidden_layer_sizes=4, max_iter=2, random_state=0).fit(X, y)
    expected = Model(model.network_).loss_and_gradient(X, y, alpha=model.alpha)[1]
    assert_allclose(ErrorSurface(model, X, y).gradient(), expected, atol=1e-14)


@pytest.mark.parametrize("k", [None, 1, 4, 40, 67])
def test_eigen(rng, k):
    network, data = example(rng, (4, 8, 3))
    surface = ErrorSurface(network, *data)
    values, vectors = surface.eigen(k)
    hessian = surface.hessian()
    assert_allclose(values, np.linalg.eigvalsh(hessian)[::-1][:k], atol=1e-10)
    assert_allclose(hessian @ vectors, vectors * values, atol=1e-9)
    assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=1e-10)


@pytest.mark.parametrize("k", [3, 10, 11, 25])
@pytest.mark.no_new_native_code
def test_repeated_eigenvalues_are_all_found(rng, k, monkeypatch):
    X = rng.normal(size=(200, 30))
    surface = ErrorSurface(Network((30, 10), random_state=0), X, X[:, :10])
    hessian = surface.hessian()  # ten equal blocks
    monkeypatch.delattr(ErrorSurface, "hessian")
    values, vectors = surface.eigen(k)
    assert_allclose(values, np.linalg.eigvalsh(hessian)[::-1][:k], rtol=1e-12)
    assert_allclose(hessian @ vectors, vectors * values, atol=1e-12)
    assert_allclose(vectors.T @ vectors, np.eye(k), atol=1e-12)


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
@pytest.mark.parametrize("k", [1, 7, 30])
@pytest.mark.parametrize("spectrum", [[1], [3, 2, 0], [0] * 5 + [-1], [2, 2, 1, 1, 1, 1e-9, -50]])
def test_lanczos_on_spectra_with_many_repeated_eigenvalues(rng, spectrum, k, scale):
    exact = np.pad(spectrum, (0, 100 - len(spectrum)), "edge")
    rotation = np.linalg.qr(rng.normal(size=(100, 100)))[0]
    matrix = rotation * exact @ rotation.T
    values, vectors = largest_eigenpairs(aslinearoperator(scale * matrix), k)
    assert_allclose(values / scale, exact[:k], atol=1e-11)
    assert_allclose(matrix @ vectors, vectors * exact[:k], atol=1e-11)
    assert_allclose(vectors.T @ vectors, np.eye(k), atol=1e-12)


@pytest.mark.no_new_native_code
def test_200_000_weights_work_without_the_matrix_and_are_refused_with_it(rng):
    network, data = example(rng, (400, 500, 3), n=20)
    surface = ErrorSurface(network, *data)
    values, vectors = surface.eigen(2)
    assert values[0] > values[1] > 0
    assert_allclose(surface.hessian_operator() @ vectors, vectors * values, atol=1e-8)
    for method in surface.hessian, surface.gauss_newton, surface.eigen, surface.diagnose:
        with pytest.raises(ValueError, match=r"326\.4 GB.*10,000 weights.*hessian_operator"):
            method()


def test_the_error_of_the_quadratic_model_is_third_order(rng):
    network, data = example(rng, (3, 5, 3))
    surface = ErrorSurface(network, *data, alpha=ALPHA)
    center, direction = rng.normal(size=(2, len(network.weights)))
    model = surface.quadratic(center)
    points = [center + step * direction for step in (2e-3, 1e-3)]
    far, near = (model(w) - surface.value(w) for w in points)
    assert far / near == pytest.approx(8, rel=0.05)


def chain(y, alpha=0.0):
    """The surface of v (w x + a) + b, on x = -1 and 1."""
    network = Network.from_weights([[[0.0]], [[0.0]]], [[0.0], [0.0]], "identity")
    return ErrorSurface(network, [[-1], [1]], y, alpha=alpha)


def test_a_known_saddle():
    # With y = x, the loss near zero is 1/2 - v w + b^2 / 2: curvatures 1, 1, 0 and -1.
    surface = chain([-1, 1])
    assert_allclose(surface.eigen()[0], [1, 1, 0, -1], atol=1e-14)
    result = surface.diagnose()
    assert (result.verdict, result.n_flat, result.gradient_norm) == ("saddle", 1, 0)
    assert (result.smallest_eigenvalue, result.condition_number) == (pytest.approx(-1), np.inf)
    assert "saddle" in str(result)


def test_diagnosis_of_other_points():
    assert chain([-1, 1]).diagnose([1, 1, 0, 0]).verdict == "degenerate"  # v w = 1 is a valley
    assert chain([-1, 1]).diagnose([1, 2, 0, 0]).verdict == "not stationary"
    line = Network.from_weights([[[0.5]]], [[0.0]])
    result = ErrorSurface(line, [[-2], [2]], [-1, 1]).diagnose()
    assert (result.verdict, result.condition_number) == ("minimum", pytest.approx(4))


@pytest.mark.parametrize(("alpha", "n_flat"), [(0.0, 3), (1.0, 1)])
def test_a_softmax_minimum_is_a_minimum_despite_its_flat_directions(rng, alpha, n_flat):
    X, y = rng.normal(size=(200, 2)), rng.integers(3, size=200)
    model = MLPClassifier((), solver="newton-cg", alpha=alpha, tol=1e-8, random_state=0).fit(X, y)
    surface = ErrorSurface(model, X, y)
    result, values = surface.diagnose(), surface.eigen()[0]
    assert (result.verdict, result.n_flat, result.n_softmax_flat) == ("minimum", n_flat, n_flat)
    assert result.condition_number == pytest.approx(values[0] / values[-1 - n_flat])


def test_a_softmax_minimum_with_hidden_units():
    X, y = load_iris(return_X_y=True)
    model = MLPClassifier(3, "tanh", solver="newton-cg", alpha=1.0, tol=1e-7, random_state=0)
    result = ErrorSurface(model.fit(scale(X), y), scale(X), y).diagnose()
    assert (result.verdict, result.n_flat) == ("minimum", 1)


def test_bad_input(rng):
    network, (X, y, _) = example(rng, (3, 4, 3))
    surface = ErrorSurface(network, X, y)
    for call, message in [
        (lambda: surface.value(np.zeros(3)), "shape"),
        (lambda: surface.gradient(surface.weights * np.nan), "NaN"),
        (lambda: surface.eigen(0), "between 1 and"),
        (lambda: surface.quadratic()(np.zeros(3)), "shape"),
        (lambda: ErrorSurface(network, X[:, :2], y), "features"),
        (lambda: ErrorSurface(network, X, y + 1), "class numbers"),
        (lambda: ErrorSurface(network, X, y, alpha=-1), "alpha"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotFittedError):
        ErrorSurface(MLPClassifier(), X, y)
    with pytest.raises(TypeError, match="MLP or Network"):
        ErrorSurface("model", X, y)


def test_the_eigenvalues_of_a_hessian_of_zeros(rng):
    X, y = rng.normal(size=(10, 30)), rng.normal(size=10)
    model = MLPRegressor.from_weights([np.ones((30, 1))], [[0]], loss="absolute_error", alpha=0)
    values, vectors = ErrorSurface(model, X, y).eigen(2)
    assert_array_equal(values, 0)
    assert_allclose(vectors.T @ vectors, np.eye(2), atol=1e-14)
