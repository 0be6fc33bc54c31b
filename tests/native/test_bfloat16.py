"""Products with bfloat16 operands, against NumPy with the same rounding."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import flat, mlp, problem, run_python

import fastnn
from fastnn import MLPRegressor, Network
from fastnn._native import dispatch

BFLOAT16 = {"precision": "bfloat16"}
PLAIN_DESCENT = {"solver": "sgd", "momentum": 0, "alpha": 0, "learning_rate_init": 1.0}
PATHS = [
    name if name == "portable" else pytest.param(name, marks=pytest.mark.simd_kernels)
    for name in dispatch.available_bfloat16()
]


@pytest.fixture(params=PATHS)
def rounding(request):
    """Run the test on every path that this CPU has."""
    dispatch.use_bfloat16(request.param)
    yield
    dispatch.use_bfloat16(None)


def rounded(values):
    """Keep 8 significant bits, and round a tie to the even side."""
    fraction, exponent = np.frexp(values.astype(np.float32).astype(np.float64))
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


def gradients(network, X, y, is_rounded):
    """Return each matrix's gradient of the summed squares, for ReLU units."""
    casts = [rounded if each else np.float64 for each in is_rounded]
    layers, found = [X], []
    for W, b, cast in zip(network.coefs, network.intercepts, casts, strict=True):
        pre_activations = cast(layers[-1]) @ cast(W) + b
        layers.append(np.maximum(pre_activations, 0))
    errors = pre_activations - y
    for W, z, cast in zip(network.coefs[::-1], layers[-2::-1], casts[::-1], strict=True):
        found.insert(0, cast(z).T @ cast(errors))
        errors = cast(errors) @ cast(W).T * (z > 0)
    return found


def check_one_step(rng, sizes, n_rows, is_rounded, kind=np.asarray):
    # Few bits in all values make the sums exact, so that both sides round the very same numbers.
    network = Network(sizes, dtype="float32")
    network.weights = rng.integers(-1, 2, len(network.weights)) / 8
    X, y = rng.integers(-600, 600, (n_rows, sizes[0])) / 512, rng.integers(9, size=(n_rows, 2))
    model = MLPRegressor.from_network(network, **PLAIN_DESCENT, batch_size=n_rows, **BFLOAT16)
    model.partial_fit(kind(X), y)
    expected, exact = (gradients(network, X, y, r) for r in (is_rounded, [False] * 3))
    for before, after, wanted in zip(network.coefs, model.coefs_, expected, strict=True):
        assert_allclose((before - after) * n_rows, wanted, atol=1e-5 * np.abs(wanted).max())
    differs = np.abs(expected[1] - exact[1]).max() > 1e-4 * np.abs(exact[1]).max()
    assert differs == any(is_rounded)


@pytest.mark.parametrize(
    ("sizes", "n_rows", "is_rounded"),
    [
        ((257, 131, 301, 2), 133, [True, True, False]),
        ((70, 600, 64, 2), 33, [True, True, False]),
        ((40, 183, 190, 2), 530, [False, True, False]),
        ((257, 131, 301, 2), 31, [False, False, False]),
    ],
)
def test_one_step_against_numpy(rng, rounding, sizes, n_rows, is_rounded):
    check_one_step(rng, sizes, n_rows, is_rounded)


def test_sparse_inputs_are_not_rounded(rng, rounding):
    check_one_step(rng, (257, 131, 301, 2), 70, [False, True, False], sparse.csr_array)


def test_the_portable_path_works_with_every_instruction_set(rng, isa, request):
    dispatch.use_bfloat16("portable")
    request.addfinalizer(lambda: dispatch.use_bfloat16(None))
    check_one_step(rng, (257, 131, 301, 2), 70, [True, True, False])


@pytest.mark.parametrize("options", [{}, {"solver": "sgd"}, {"weight_decay": 0.5}], ids=str)
def test_the_rounded_copies_follow_the_weights(rounding, options):
    """Each call rounds the weights again. Within a call, each update must refresh the copies."""
    X, y = problem("regression", 140, 150)
    options = options | {"hidden_layer_sizes": (260, 130), "shuffle": False} | BFLOAT16
    whole, parts = (mlp("regression", batch_size=70, **options) for _ in range(2))
    whole.partial_fit(X, y)
    for rows in slice(70), slice(70, 140):
        parts.partial_fit(X[rows], y[rows])
    assert_array_equal(flat(whole), flat(parts))


def test_a_short_last_batch_sees_no_rows_of_the_one_before(rounding):
    X, y = problem("regression", 100, 150)
    options = {"hidden_layer_sizes": (260, 130), "shuffle": False, "batch_size": 50} | BFLOAT16
    short, zero_weighted = (mlp("regression", **options) for _ in range(2))
    short.partial_fit(X[:59], y[:59])
    zero_weighted.partial_fit(X, y, sample_weight=np.arange(100) < 59)
    assert_allclose(flat(short), flat(zero_weighted), atol=1e-6)


@pytest.mark.threaded
def test_threads_change_no_bit(eight_cores, rounding):
    data, options = problem("multiclass", 300, 150), {"hidden_layer_sizes": (260, 130)} | BFLOAT16
    models = (mlp("multiclass", max_iter=1, n_threads=n, **options) for n in (1, 2, 5))
    one, *more = (flat(model.fit(*data)) for model in models)
    assert_array_equal(more, [one, one])


@pytest.mark.no_new_native_code
def test_the_documented_stack_size_is_enough():
    script = """
import threading
from support import mlp, problem
def fit():
    for precision in None, "bfloat16":
        mlp("binary", hidden_layer_sizes=(256, 256), precision=precision).fit(*problem("binary"))
    print("fitted")
threading.stack_size(256 * 1024)
thread = threading.Thread(target=fit)
thread.start()
thread.join()
"""
    assert run_python("-c", script, FASTNN_BFLOAT16=dispatch.available_bfloat16()[0]).stdout


def test_all_else_is_float32():
    X, y = problem("regression")
    model, single = (mlp("regression", **o).fit(X, y) for o in (BFLOAT16, {"dtype": "float32"}))
    assert_array_equal(flat(model), flat(single))  # the layers are small
    assert model.coefs_[0].dtype == model.predict(X).dtype == np.float32
    with pytest.raises(ValueError, match="float32"):
        mlp("regression", dtype="float64", **BFLOAT16).fit(X, y)
    with pytest.warns(UserWarning, match="precision='bfloat16' has no effect"):
        mlp("regression", solver="lbfgs", **BFLOAT16).fit(X, y)


@pytest.mark.no_new_native_code
def test_the_choice_of_a_path():
    info = fastnn.build_info()
    assert info["available_bfloat16"][-1] == "portable" != info["bfloat16"]
    assert (info["bfloat16"] == "amx") == ("amx" in info["available_bfloat16"])
    script = "import fastnn; print(fastnn.build_info()['bfloat16'])"
    assert run_python("-c", script, FASTNN_BFLOAT16="portable").stdout.strip() == "portable"
    assert run_python("-c", script, FASTNN_ISA="portable").stdout.strip() == "None"
    assert "FASTNN_BFLOAT16 cannot" in run_python("-c", script, FASTNN_BFLOAT16="vax").stderr
