"""The compiled loss on the Jacobian, against NumPy's forward mode and finite differences."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastnn import Network, _core, _sobolev
from fastnn._estimators.derivatives import SMOOTH_ACTIVATIONS
from fastnn._model.examples import Examples, JacobianTargets
from fastnn._model.functions import UpdateRule
from fastnn._model.monotonic import MonotonicConstraints, initialize
from fastnn._model.network import architecture_of
from fastnn._train.local import Local
from fastnn._train.problem import EpochOptions, Problem

ALPHA = 0.3


def case(sizes, activation="tanh", output="identity", n_rows=11, dtype="float64", seed=0):
    """Return a network, and examples in which some rows and some derivatives have no weight."""
    rng = np.random.default_rng(seed)
    network = Network(sizes, activation, output, dtype=dtype, random_state=seed)
    X, y = rng.normal(size=(n_rows, sizes[0])), rng.uniform(size=(n_rows, sizes[-1]))
    weights = rng.uniform(size=n_rows) * (np.arange(n_rows) % 5 != 1)
    weights[0] = 1
    G, c = rng.normal(size=(2, n_rows, sizes[-1] * sizes[0]))
    jacobian = JacobianTargets(G, c.clip(0) * weights[:, np.newaxis])
    return network, Examples.from_arrays(X, y, weights)._replace(jacobian=jacobian)


def oracle(network, examples, w):
    """Compute the loss, with a Jacobian that goes forwards from the inputs."""
    model, (X, _, y, weights, _, (G, c)) = reference.Model(network), examples
    model.weights[:] = w
    *hidden, logits = model.forward(X)[1]
    J = np.broadcast_to(model.coefs[0], (len(X), *model.coefs[0].shape))
    for a, name, coef in zip(hidden, model.activations, model.coefs[1:], strict=True):
        J = J * reference.ACTIVATIONS[name][1](a)[:, np.newaxis] @ coef
    if network.output == "exp":
        J = J * np.exp(logits)[:, np.newaxis]
    total = weights @ reference.OUTPUTS[network.output][1](logits, y).sum(axis=1)
    total += (c * (J.transpose(0, 2, 1).reshape(G.shape) - G) ** 2).sum() / 2
    return (total + ALPHA / 2 * sum((coef**2).sum() for coef in model.coefs)) / weights.sum()


def check(network, examples, compiled=None):
    w, rows = network.weights, Local(compiled or examples, 1)
    objective = rows.objective(Problem(network, alpha=ALPHA), w.dtype)
    tolerance = 1e-7 if w.dtype == np.float64 else 2e-5
    objective.value_and_gradient(-w)  # An evaluation must leave nothing behind for the next.
    loss, gradient = objective.value_and_gradient(w)
    assert loss == objective.value(w) == pytest.approx(oracle(network, examples, w), tolerance)
    rng = np.random.default_rng(0)
    directions = np.eye(len(w)) if len(w) < 60 else rng.normal(size=(3, len(w))) / len(w) ** 0.5
    differences = [
        (oracle(network, examples, w + step) - oracle(network, examples, w - step)) / 2e-5
        for step in 1e-5 * directions
    ]
    assert_allclose(directions @ gradient, differences, 0, tolerance * np.abs(gradient).max())


@pytest.mark.parametrize("output", ["identity", "exp"])
@pytest.mark.parametrize("activation", SMOOTH_ACTIVATIONS)
def test_the_gradient_of_every_activation(activation, output, dtype):
    check(*case((3, 4, 3, 2), activation, output, dtype=dtype))


@pytest.mark.parametrize(
    ("sizes", "n_rows"),
    [((3, 2), 3), ((19, 33, 17, 9, 5), 7), ((5, 40, 30, 2), 700), ((3, 250, 130, 2), 530)],
    ids=["linear", "few_rows", "chunks", "blocks"],
)
def test_the_gradient_however_the_work_is_divided(sizes, n_rows, isa):
    check(*case(sizes, n_rows=n_rows))


@given(
    st.lists(st.integers(1, 18), min_size=2, max_size=4),
    st.integers(1, 40),
    st.sampled_from(["identity", "exp"]),
    st.booleans(),
    st.integers(0, 99),
)
def test_the_gradient_of_any_network(sizes, n_rows, output, is_sparse, seed):
    names = np.random.default_rng(seed).choice(SMOOTH_ACTIVATIONS, len(sizes) - 2).tolist()
    network, examples = case(sizes, names, output, n_rows, seed=seed)
    X = sparse.csr_array(examples.X) if is_sparse else examples.X
    compiled = Examples.from_arrays(X, examples.targets, examples.weights)
    check(network, examples, compiled._replace(jacobian=examples.jacobian))


@pytest.mark.parametrize("batch_size", [1, 4, 11])
def test_a_stochastic_step_follows_the_gradient_of_its_batch(batch_size):
    network, examples = case((3, 5, 4, 2))
    order, w, problem = np.random.default_rng(0).permutation(11), network.weights, Problem(network)
    epochs = EpochOptions(1, batch_size, np.random.RandomState(0))
    trainer, _ = Local(examples, 1).trainer(problem, UpdateRule("momentum", 0, 0, 0), epochs)
    trainer.load(w)
    with trainer:
        trainer.epoch(order, 0.1)
    trainer.store(trained := np.empty_like(w))
    for batch in np.split(order, range(batch_size, 11, batch_size)):
        if examples.weights[batch].any():
            w = w - 0.1 * Local(examples, 1, batch).objective(problem).value_and_gradient(w)[1]
    assert_allclose(trained, w, 1e-12)


@pytest.mark.parametrize("output", ["identity", "exp"])
@pytest.mark.parametrize(("width", "batch_size"), [(4, 1), (22, 11), (70, 4)])
def test_tied_pairs_follow_the_projected_gradient(width, batch_size, output, isa, dtype):
    network, examples = case((3, width, 2), "softplus", output, dtype=dtype)
    constraints = MonotonicConstraints.of(architecture_of(network), np.array([1, 0, -1], np.int8))
    initialize(network, constraints, np.random.RandomState(0))
    w, problem = network.weights.copy(), Problem(network, constraints=constraints)
    epochs = EpochOptions(1, batch_size, np.random.RandomState(0))
    trainer, _ = Local(examples, 1).trainer(problem, UpdateRule("momentum", 0, 0, 0), epochs)
    trainer.load(w)
    with trainer:
        trainer.epoch(np.arange(11), 0.001)
    for batch in np.split(np.arange(11), range(batch_size, 11, batch_size)):
        if examples.weights[batch].any():
            gradient = Local(examples, 1, batch).objective(problem, dtype).value_and_gradient(w)[1]
            w = (w - 0.001 * constraints.tie_gradient(gradient)).clip(*constraints.bounds(dtype))
    trainer.store(network.weights)
    assert_allclose(network.weights, w, atol=1e-6 if dtype == np.float32 else 1e-13)
    assert constraints.n_tied_pairs and constraints.hold_for(network)


@pytest.mark.threaded
@pytest.mark.parametrize(("sizes", "n_rows"), [((5, 40, 30, 2), 2100), ((61, 200, 130, 3), 531)])
def test_threads_change_no_bit(sizes, n_rows, dtype, eight_cores):
    network, examples = case(sizes, "silu", n_rows=n_rows, dtype=dtype)
    objectives = [Local(examples, n).objective(Problem(network), dtype) for n in (1, 2, 3, 7)]
    alone, *others = (objective.value_and_gradient(network.weights) for objective in objectives)
    for loss, gradient in others:
        assert loss == alone[0]
        assert_array_equal(gradient, alone[1])


def test_the_compiled_loss_checks_its_job():
    def differentiator(network, passes):
        architecture = architecture_of(network)
        data = architecture.training_data(examples, 0)
        return _core.Differentiator(architecture.shape(), network.dtype, data, 1, passes)

    network, examples = case((3, 2))
    (G, c), used = examples.jacobian, _sobolev.JacobianLoss(*examples.jacobian)
    differentiator(network, used)
    for model, passes, why in [
        (network, used, "one job"),
        (network, _sobolev.JacobianLoss(G, c[1:]), "an entry for each"),
        (Network((3, 2), output="logistic"), _sobolev.JacobianLoss(G, c), "identity or exp"),
    ]:
        with pytest.raises(ValueError, match=why):
            differentiator(model, passes)
