"""Products with bfloat16 operands, against NumPy with the same rounding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import flat, mlp, problem, run_python

import fastnn
from fastnn import MLPRegressor, Network
from fastnn._native import dispatch

BFLOAT16 = {"precision": "bfloat16"}


@pytest.fixture
def rounding():
    """Use the portable path, or the one that FASTNN_BFLOAT16 has forced."""
    before = dispatch.current_bfloat16()
    dispatch.use_bfloat16(before or "portable")
    yield
    dispatch.use_bfloat16(before)


def rounded(values):
    """Keep 8 significant bits, and round a tie to the even side."""
    fraction, exponent = np.frexp(values.astype(np.float32).astype(np.float64))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


def gradients(network, X, y, is_rounded):
    """Return each matrix's gradient of the summed squares, for ReLU units."""
    cut = [rounded if each else np.float64 for each in is_rounded]
    layers, found = [X], []
    for W, b, keep in zip(network.coefs, network.intercepts, cut, strict=True):
        sums = keep(layers[-1]) @ keep(W) + b
        layers.append(np.maximum(sums, 0))
    errors = sums - y
    for W, z, keep in zip(network.coefs[::-1], layers[-2::-1], cut[::-1], strict=True):
        found.insert(0, keep(z).T @ keep(errors))
        errors = keep(errors) @ keep(W).T * (z > 0)
    return found


@pytest.mark.usefixtures("isa", "rounding")
@pytest.mark.parametrize(
    ("sizes", "n_rows", "is_rounded"),
    [
        ((257, 131, 301, 2), 133, [True, True, False]),
        ((70, 600, 64, 2), 33, [True, True, False]),
        ((40, 183, 190, 2), 530, [False, True, False]),
        ((257, 131, 301, 2), 31, [False, False, False]),
    ],
)
def test_one_step_against_numpy(rng, sizes, n_rows, is_rounded):
    # Few bits in all values make the sums exact, so that both sides round the very same numbers.
    network = Network(sizes, dtype="float32")
    network.weights = rng.integers(-1, 2, len(network.weights)) / 8
    X, y = rng.integers(-600, 600, (n_rows, sizes[0])) / 512, rng.integers(9, size=(n_rows, 2))
    options = {"solver": "sgd", "momentum": 0, "alpha": 0, "learning_rate_init": 1.0}
    model = MLPRegressor.from_network(network, **options, batch_size=n_rows, **BFLOAT16)
    model.partial_fit(X, y)
    expected, exact = (gradients(network, X, y, r) for r in (is_rounded, [False] * 3))
    for before, after, wanted in zip(network.coefs, model.coefs_, expected, strict=True):
        assert_allclose((before - after) * n_rows, wanted, atol=1e-5 * np.abs(wanted).max())
    differs = np.abs(expected[1] - exact[1]).max() > 1e-4 * np.abs(exact[1]).max()
    assert differs == any(is_rounded)


@pytest.mark.threaded
def test_threads_change_no_bit(eight_cores, rounding):
    data, options = problem("multiclass", 300, 150), {"hidden_layer_sizes": (260, 130)} | BFLOAT16
    models = (mlp("multiclass", max_iter=1, n_threads=n, **options) for n in (1, 2, 5))
    one, *more = (flat(model.fit(*data)) for model in models)
    assert_array_equal(more, [one, one])


def test_all_else_is_float32(rounding):
    X, y = problem("regression")
    model, single = (mlp("regression", **o).fit(X, y) for o in (BFLOAT16, {"dtype": "float32"}))
    assert_array_equal(flat(model), flat(single))  # the layers are small
    assert model.coefs_[0].dtype == model.predict(X).dtype == np.float32
    with pytest.raises(ValueError, match="float32"):
        mlp("regression", dtype="float64", **BFLOAT16).fit(X, y)
    with pytest.warns(UserWarning, match="precision='bfloat16' has no effect"):
        mlp("regression", solver="lbfgs", **BFLOAT16).fit(X, y)


@pytest.mark.no_new_native_code
def test_a_path_is_used_only_if_it_is_forced():
    assert "portable" in fastnn.build_info()["available_bfloat16"]
    script = "import fastnn; print(fastnn.build_info()['bfloat16'])"
    for name in "", "portable":
        assert run_python("-c", script, FASTNN_BFLOAT16=name).stdout.strip() == (name or "None")
    assert "FASTNN_BFLOAT16 cannot" in run_python("-c", script, FASTNN_BFLOAT16="amx").stderr
