"""Every kernel, on every instruction set and in both types, against the oracle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernel_checks import CHUNKED, LARGE, SMALL, assert_close, check, expanded
from numpy.testing import assert_array_equal
from reference import ACTIVATIONS, OUTPUTS, RULES, TARGETS, Descent, Model
from scipy import sparse

from fastnn import Network, _core
from fastnn._model import functions
from fastnn._model.network import architecture_of
from fastnn._native.batch_scheduler import workspace_bytes
from fastnn._native.records import TrainingData, UpdateRule
from fastnn._native.rows import READABLE_DTYPES, Rows

pytestmark = pytest.mark.usefixtures("isa")


def around(*edges):
    return sorted({edge + step for edge in edges for step in (-1, 0, 1)})


# Vectors hold 2 to 16 lanes. A tile is up to 4 vectors wide and 8 rows high.
WIDTHS = [*range(1, 14), *around(16, 20, 24, 32, 40, 48, 64, 80, 96, 128)]
# Buffers hold 48 or 192 rows in prediction, and 128 or 512 in training.
HEIGHTS = [*range(1, 19), *around(24, 32, 48, 96, 128, 192, 256, 512, 1024, 2048)]


def non_canonical_csr(rng, n_rows, n_columns, dtype, index_type=np.int32):
    """Return a CSR matrix whose rows may be empty, be unsorted, or have duplicate entries."""
    indptr = np.cumsum([0, *rng.integers(0, 7, n_rows)])
    X = sparse.csr_matrix((n_rows, n_columns), dtype=dtype)
    X.data = rng.normal(size=indptr[-1]).astype(dtype)
    X.indices = rng.integers(n_columns, size=indptr[-1]).astype(index_type)
    X.indices[1::5] = X.indices[:-1:5]
    X.indptr = indptr.astype(index_type)
    return X


def test_the_oracle_knows_every_function():
    assert set(ACTIVATIONS) == set(functions.ACTIVATIONS) - {"step"}
    assert set(OUTPUTS) == set(functions.OUTPUTS) - {"step", "gaussian", "sorted"}  # test_losses.py
    assert set(RULES) == set(functions.STATE_VECTORS) == set(functions.SOLVER_OF_RULE)


def test_every_compiled_loss_has_its_traits():
    assert set(functions.TRAITS) == set().union(*functions.LOSSES.values())


@pytest.mark.parametrize("n_rows", [3, 21], ids=["dots", "panels"])
@pytest.mark.parametrize("layer", range(4))
def test_every_width_of_every_layer(dtype, layer, n_rows):
    for width in WIDTHS:
        sizes = [*SMALL[:layer], width, *SMALL[layer + 1 :]]
        check(sizes, n_rows, dtype, ["logistic", "relu"] if width % 2 else ["relu", "tanh"])


@pytest.mark.parametrize("sizes", [(5, 3), SMALL, CHUNKED, LARGE], ids=str)
def test_every_number_of_rows(dtype, sizes):
    for n_rows in HEIGHTS[: -6 if sizes == LARGE else None]:  # Its buffer holds 512 rows.
        check(sizes, n_rows, dtype, output="softmax", weighted=n_rows % 2)


def test_every_number_of_weight_blocks(dtype):
    for width in around(48, 96, 192, 384):
        check((width, 200, 200, width), 10, dtype)
    for width in around(1024, 2048):
        check((width, 40, 2), non_canonical_csr(np.random.default_rng(0), 600, width, dtype), dtype)


def mostly_zeros(rng, shape, dtype):
    return (rng.normal(size=shape) * (rng.random(shape) < 0.3)).astype(dtype)


@pytest.mark.parametrize(
    ("sizes", "n_rows"), [((1601, 141, 2), 133), ((151, 275, 160, 2), 600), ((140, 128, 2), 33)]
)
def test_large_products_that_skip_zeros(dtype, rng, sizes, n_rows):
    X = mostly_zeros(rng, (n_rows, sizes[0]), dtype)
    X[3], X[:, 5], X[7] = 0, 0, 1
    check(sizes, X, dtype, "relu")


def test_skipping_zeros_changes_no_bit(dtype, rng):
    network = Network((203, 300, 2), "tanh", dtype=dtype, random_state=0)
    X = mostly_zeros(rng, (96, 203), dtype)
    among_full_rows = rng.normal(size=(3 * 96, 203)).astype(dtype)
    among_full_rows[1::3] = X
    assert_array_equal(network.predict(X), network.predict(among_full_rows)[1::3])


@pytest.mark.parametrize("output", OUTPUTS)
def test_every_activation_with_every_output(dtype, output):
    for activation in ACTIVATIONS:
        for n_rows, n_outputs in (1, 1), (8, 2), (9, 5), (37, 1), (50, 17):
            check((6, 19, 5, n_outputs), n_rows, dtype, activation, output, n_rows % 2)


@given(
    st.lists(st.sampled_from(WIDTHS), min_size=2, max_size=5),
    st.integers(1, 300),
    st.sampled_from(sorted(ACTIVATIONS)),
    st.sampled_from(sorted(OUTPUTS)),
    st.booleans(),
)
def test_any_network(sizes, n_rows, activation, output, weighted):
    check(sizes, n_rows, np.dtype("float64"), activation, output, weighted)


def layouts(X):
    unaligned = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    unaligned[:] = X
    yield from (X, np.asfortranarray(X), X[::-1, ::-1], unaligned)
    yield from (X.repeat(2, axis=0)[::2], X.repeat(3, axis=1)[:, ::3])
    yield from (np.broadcast_to(X[:1], X.shape), np.broadcast_to(X[:, :1], X.shape))


@pytest.mark.parametrize("stored", READABLE_DTYPES, ids=str)
def test_dense_rows_of_every_type_and_stride(dtype, stored, rng):
    for width in 1, 3, 16, 37:
        X = rng.uniform(0 if stored.kind in "ub" else -3, 3, (20, width)).round(1)
        X = X > 1 if stored.kind == "b" else X.astype(stored)
        for view in layouts(X):
            check((width, 4, 2), view, dtype)


@pytest.mark.parametrize("stored", [t for t in READABLE_DTYPES if t.kind in "iu"], ids=str)
def test_extreme_integers_convert_exactly(dtype, stored):
    X = np.tile(np.array([np.iinfo(stored).min, np.iinfo(stored).max], stored), (2, 10))
    network = Network.from_weights([np.eye(20)], [np.zeros(20)], dtype=dtype)
    result = _core.Predictor(architecture_of(network).shape(), network.weights).predict(
        Rows(X), dtype, "outputs", 1
    )
    assert_array_equal(result, X.astype(dtype))


def test_every_half_converts_exactly():
    X = np.arange(2**16, dtype=np.uint16).view(np.float16)
    X = X[np.isfinite(X), np.newaxis]
    assert_array_equal(Network.from_weights([[[1]]], [[0]]).predict(X), X.astype(np.float64))


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("stored", [np.float32, np.float64])
def test_sparse_rows(dtype, stored, index_type, rng):
    for n_rows in 1, 20, 130:
        X = non_canonical_csr(rng, n_rows, 11, stored, index_type)
        for width in WIDTHS[::3]:
            check((11, width), X, dtype, output="logistic")
            check((11, width, 3), X, dtype, "relu", "softmax", weighted=True)


@pytest.mark.parametrize(("stored", "index_type"), [(np.float32, np.int64), (np.float64, np.int32)])
def test_sparse_rows_in_several_micro_batches(dtype, stored, index_type, rng):
    for sizes in (300, 100), (300, 120), (3000, 12), (60, 300, 3), (60, 600, 3):
        check(sizes, non_canonical_csr(rng, 1100, sizes[0], stored, index_type), dtype)


@pytest.mark.parametrize("stored", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("sizes", [(37, 2), (37, 3, 2)], ids=str)
def test_one_bad_value_is_found_anywhere(dtype, stored, sizes):
    network = Network(sizes, dtype=dtype)
    for i, bad in enumerate([np.nan, np.inf, -np.inf] * 25):
        X = np.ones((50, 37), stored)
        X[-i % 50, -i % 37] = bad
        for view in X, np.asfortranarray(X), X[::-1, ::-1], sparse.csr_matrix(X.astype(dtype)):
            assert not Rows(view).is_finite(dtype)
            with pytest.raises(ValueError, match="NaN, infinity"):
                network.predict(view)
    for position in around(1024, 2048):
        X = np.ones((1, 2050), stored)
        assert Rows(X).is_finite(dtype)
        X[0, position] = np.nan
        assert not Rows(X).is_finite(dtype)


@pytest.mark.parametrize("sizes", [SMALL, (203, 300, 2)], ids=str)
def test_a_prediction_reads_nothing_between_the_rows(dtype, rng, sizes):
    network = Network(sizes, dtype=dtype, random_state=0)
    X = mostly_zeros(rng, (70, sizes[0]), dtype)
    padded = np.pad(X, 1, constant_values=np.nan)[1:-1, 1:-1]
    assert_array_equal(network.predict(padded), network.predict(np.asfortranarray(X)))
    assert_array_equal(network.predict(padded[::-1]), network.predict(X)[::-1])


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
def test_update_rules(dtype, rule, is_sparse, rng):
    cases = [((5, 3), 20, 7), (SMALL, 9, 1), (CHUNKED, 2100, 2070), (CHUNKED, 301, 150)]
    for sizes, n_rows, batch_size in [*cases, (LARGE, 45, 20), (LARGE, 620, 600)]:
        X = non_canonical_csr(rng, n_rows, sizes[0], dtype)
        dense, y, s = expanded(X), rng.integers(3, size=n_rows), rng.uniform(0.5, 2, n_rows)
        network = Network(sizes, "tanh", "softmax", dtype=dtype, random_state=0)
        settings = (rule, 0.8, 0.95, 0.01)
        oracle = Descent(Model(network), *settings)
        data = TrainingData(*map(Rows, (X if is_sparse else dense, y, s)), 0.2, None)
        shape, steps = architecture_of(network).shape(), UpdateRule(*settings)
        trainer = _core.Trainer(
            shape, dtype, data, steps, batch_size=batch_size, dropout=0, n_threads=1
        )
        trainer.load(network.weights)
        for _ in range(2):
            order = rng.permutation(n_rows)
            expected = oracle.epoch(dense, y, s, 0.2, order, batch_size, 0.02)
            assert_close(trainer.epoch(order, 0.02), expected, dtype)
        first_moment = np.empty_like(network.weights)
        trainer.store(network.weights, first_moment)
        assert trainer.steps == oracle.steps
        assert_close(network.weights, oracle.model.weights, dtype)
        assert_close(first_moment, oracle.first, dtype)


@pytest.mark.threaded
@pytest.mark.parametrize("is_sparse", [False, True], ids=["dense", "sparse"])
def test_clipping_sees_each_layers_whole_gradient(dtype, is_sparse, rng):
    for sizes, n_rows in [(SMALL, 1), (SMALL, 9), (CHUNKED, 2100), (LARGE, 45), (LARGE, 620)]:
        X, y = non_canonical_csr(rng, n_rows, sizes[0], dtype), rng.integers(3, size=n_rows)
        network = Network(sizes, "tanh", "softmax", dtype=dtype, random_state=0)
        architecture = architecture_of(network)
        gradient = Model(network).loss_and_gradient(expanded(X), y, None, 0)[1]
        norms = [np.linalg.norm(matrix) for matrix in architecture.layout.coefs(gradient)]
        max_norm = (min(norms) + max(norms)) / 2  # Some layers are clipped, and some are not.
        for matrix, norm in zip(architecture.layout.coefs(gradient), norms, strict=True):
            matrix *= min(1, max_norm / norm)

        data = TrainingData(Rows(X if is_sparse else expanded(X)), Rows(y), None, 0, None)
        arguments = architecture.shape(), dtype, data, UpdateRule("momentum", 0, 0, 0)
        steps = np.empty((2, len(gradient)), dtype)
        for step, n_threads in zip(steps, (1, 3), strict=True):
            options = {"batch_size": n_rows, "dropout": 0, "n_threads": n_threads}
            with _core.Trainer(*arguments, **options, max_norm=max_norm) as trainer:
                trainer.load(network.weights)
                trainer.epoch(None, 1.0)
                trainer.store(np.empty_like(step), step)
        assert_close(steps[0], -gradient, dtype)
        assert_array_equal(steps[0], steps[1])


@pytest.mark.parametrize("sizes", [SMALL, CHUNKED, LARGE])
def test_the_size_of_a_workspace_is_known_beforehand(dtype, sizes):
    shape = architecture_of(Network(sizes, "tanh", "softmax")).shape()
    data = TrainingData(Rows(np.zeros((600, sizes[0]))), Rows(np.zeros(600)), None, 0, None)
    rule = UpdateRule("adam", 0.9, 0.99, 1e-8)
    trainer = _core.Trainer(shape, dtype, data, rule, batch_size=600, dropout=0, n_threads=1)
    expected = workspace_bytes(shape, dtype, 600, n_states=2, sparse=False)
    assert trainer.workspace.memory.nbytes == pytest.approx(expected, abs=64)


def test_decisions_and_both_classes(dtype):
    def predict(output, kind, logits):
        logits = np.array(logits, dtype)
        k = logits.shape[1]
        network = Network.from_weights([np.eye(k)], [np.zeros(k)], output=output, dtype=dtype)
        return _core.Predictor(architecture_of(network).shape(), network.weights).predict(
            Rows(logits), dtype, kind, 1
        )

    ties = [[1, 1, 0], [0, 2, 2], [-900, -800, -700]]
    assert_array_equal(predict("softmax", "decisions", ties * 20), [[0], [1], [2]] * 20)
    assert_array_equal(predict("logistic", "decisions", [[0, 0.01, -0.01]]), [[0, 1, 0]])
    both = predict("logistic", "both_classes", [[0], [np.log(3)], [-999]] * 20)
    assert_close(both, [[0.5, 0.5], [0.25, 0.75], [1, 0]] * 20, dtype)


def elementary(name, x):
    """Apply a kernel's function alone, through weights of one and biases of zero."""
    if name == "exp":
        network = Network.from_weights([[[1]]], [[0]], output=name, dtype=x.dtype)
    else:
        network = Network.from_weights([[[1]]] * 2, [[0]] * 2, name, dtype=x.dtype)
    return network.predict(x[:, np.newaxis])[:, 0]


def ulps(actual, exact, dtype):
    if np.finfo(np.longdouble).eps >= np.finfo(dtype).eps:
        pytest.skip("this platform has no wider type to compare with")
    return np.max(np.abs(actual - exact) / np.spacing(np.abs(exact).astype(dtype)))


EXACT = {"exp": np.exp, "tanh": np.tanh, "logistic": lambda x: 1 / (1 + np.exp(-x))}


@pytest.mark.parametrize("name", EXACT)
def test_elementary_functions_are_within_4_ulp(dtype, name, rng):
    info = np.finfo(dtype)
    whole_range = rng.uniform(np.log(2 * info.tiny), np.log(info.max) - 1e-4, 30_000)
    small = np.geomspace(1e-30, 20, 10_000)
    x = np.concatenate([whole_range, rng.normal(0, 2, 60_000), small, -small]).astype(dtype)
    assert ulps(elementary(name, x), EXACT[name](x.astype(np.longdouble)), dtype) <= 4


def test_logarithms_are_accurate(dtype):
    """Logarithms are visible only through losses, whose other operations add rounding error."""
    logistic = Network.from_weights([[[1]]], [[0]], output="logistic", dtype=dtype)
    a = -np.geomspace(1e-3, 80, 300).astype(dtype)
    losses = [logistic.loss([[value]], [0]) for value in a]
    assert ulps(losses, np.log1p(np.exp(a.astype(np.longdouble))), dtype) <= 5
    poisson = Network.from_weights([[[1]]], [[0]], output="exp", dtype=dtype)
    t = np.geomspace(30, 1e30, 300).astype(dtype).astype(np.longdouble)
    losses = [poisson.loss([[0]], [float(value)]) for value in t]
    assert ulps(losses, t * np.log(t) + 1 - t, dtype) <= 5


def test_elementary_functions_saturate(dtype):
    x = np.array([-np.finfo(dtype).max, -1000, 0, 1000, np.finfo(dtype).max], dtype)
    assert_array_equal(elementary("exp", x), [0, 0, 1, np.inf, np.inf])
    assert_array_equal(elementary("tanh", x), [-1, -1, 0, 1, 1])
    assert_array_equal(elementary("logistic", x), [0, 0, 0.5, 1, 1])


@pytest.mark.parametrize("output", OUTPUTS)
def test_nan_propagates(dtype, output):
    for activation in ACTIVATIONS:
        network = Network((2, 3, 2), activation, output, dtype=dtype)
        network.intercepts[0][1] = np.nan
        X, y = np.ones((4, 2), dtype), TARGETS[output](np.random.default_rng(0), 4, 2)
        assert np.isnan(network.predict(X)).all()
        loss, gradient = network.loss_and_gradient(X, y)
        assert np.isnan(loss) and np.isnan(gradient).all()
