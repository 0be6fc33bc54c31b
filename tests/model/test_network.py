"""Network's own interface, and the guards of the compiled layer beneath it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import Model

from fastnn import Network, _core
from fastnn._model.network import architecture_of
from fastnn._native.records import TrainingData, UpdateRule
from fastnn._native.rows import Rows

X, Y = np.linspace(-1, 1, 12).reshape(4, 3), np.array([0, 1, 1, 0])


def test_weights_are_one_vector_of_matrices_and_then_biases():
    network = Network((2, 2, 1))
    network.weights = np.arange(9)
    assert [coef.tolist() for coef in network.coefs] == [[[0, 1], [2, 3]], [[4], [5]]]
    assert [intercept.tolist() for intercept in network.intercepts] == [[6, 7], [8]]
    network.coefs[1][0] = -1
    assert network.weights[4] == -1


def test_from_weights_copies(dtype):
    source = Network((3, 4, 2), "tanh", "softmax", dtype=dtype, random_state=0)
    copied = Network.from_weights(source.coefs, source.intercepts, "tanh", "softmax")
    assert repr(copied) == repr(source)
    assert_array_equal(copied.predict(X), source.predict(X))
    assert not np.shares_memory(copied.weights, source.weights)


def test_predictions_are_float32_only_if_weights_and_inputs_are(dtype):
    assert Network((3, 2), dtype="float32").predict(X.astype(dtype)).dtype == dtype
    assert Network((3, 2), dtype="float64").predict(X.astype(dtype)).dtype == np.float64


def test_softmax_takes_one_hot_rows():
    network = Network((3, 2), output="softmax")
    assert network.loss(X, np.eye(2)[Y]) == network.loss(X, Y)


@pytest.mark.parametrize("alpha", [0.5, 3, 100_001, np.int8(3), np.float32(0.5)], ids=repr)
@pytest.mark.parametrize("scale", [1e-60, 1e-9, 1, 1e9, 1e60])
def test_penalty_of_any_type_with_weights_of_any_size(alpha, scale):
    network, s = Network((3, 2), output="softmax"), scale * np.arange(1.0, 5)
    expected = Model(network).loss_and_gradient(X, Y, s, float(alpha))[0]
    assert_allclose(network.loss(X, Y, s, alpha), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Network((3,)), "layer_sizes"),
        (lambda: Network((3, 0, 1)), "layer_sizes"),
        (lambda: Network((3, 2, 1), "sine"), "activation"),
        (lambda: Network((3, 2, 1), ["relu", "relu"]), "2 activations"),
        (lambda: Network((3, 1), output="relu"), "output"),
        (lambda: Network((3, 1), dtype="int32"), "dtype"),
        (lambda: Network.from_weights([], []), "do not form"),
        (lambda: Network.from_weights([np.ones((2, 3))], [np.ones(2)]), "do not form"),
        (lambda: setattr(Network((3, 1)), "weights", 0), "shape"),
        (lambda: Network((2, 1)).predict(X), "3 features"),
        (lambda: Network((3, 1)).predict(X[0]), "2D"),
        (lambda: Network((3, 1)).predict(X[:0]), "at least one row"),
        (lambda: Network((3, 1)).predict(X + 1j), "real numbers"),
        (lambda: Network((3, 1)).predict([["a"] * 3]), "real numbers"),
        (lambda: Network((3, 1)).loss(X, Y[1:]), "4 rows"),
        (lambda: Network((3, 2)).loss(X, Y), "2 output"),
        (lambda: Network((3, 1)).loss(X, Y, alpha=np.nan), "alpha"),
        (lambda: Network((3, 1), dtype="float32").loss(X * 1e60, Y), "too large"),
        (lambda: Network((3, 1), output="exp").loss(X, -Y), "negative"),
        (lambda: Network((3, 1), output="logistic").loss(X, 2 * Y), "between"),
        (lambda: Network((3, 2), output="softmax").loss(X, 2 * Y), "class numbers"),
        (lambda: Network((3, 2), output="softmax").loss(X, np.ones((4, 2))), "probabilities"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_network_beyond_memory_is_refused():
    with pytest.raises(MemoryError, match="too large"):
        Network((10**7, 10**7))


def test_the_compiled_loops_validate_indices_and_shapes():
    network = Network((3, 1))
    shape, data = architecture_of(network).shape(), TrainingData(Rows(X), Rows(Y), None, 0, None)
    rule = UpdateRule("adam", 0.9, 0.9, 1e-8)
    trainer = _core.Trainer(shape, network.dtype, data, rule, batch_size=2, dropout=0, n_threads=1)
    for order in [4], [-1], []:
        with pytest.raises(ValueError, match="row order"):
            trainer.epoch(np.array(order, np.intp), 0.1)
    with pytest.raises(ValueError, match="flat vector"):
        trainer.load(np.zeros(3))
    with pytest.raises(ValueError, match="dtype mismatch"):
        trainer.store(np.zeros(4, np.float32))
    with pytest.raises(ValueError, match="targets or weights"):
        _core.Differentiator(shape, network.dtype, data._replace(targets=Rows(Y[1:])), 1)
