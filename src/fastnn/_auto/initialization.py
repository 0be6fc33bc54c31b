"""The initial weights of an ensemble's networks."""

import numpy as np

from fastnn._auto import recipe
from fastnn._auto.recipe import Variant
from fastnn._auto.task import Task
from fastnn._basics.arrays import FLOAT32
from fastnn._model.monotonic import MonotonicConstraints, initialize
from fastnn._model.network import Network, architecture_of

_OUTPUT_GAIN = 0.2  # A network starts from nearly constant predictions.
_LINEAR_BIAS = 2.0


def new_network(
    task: Task, variant: Variant, rng: np.random.RandomState
) -> tuple[Network, MonotonicConstraints | None]:
    """Return a network to train, and any constraints, which its weights already satisfy."""
    network = _with_linear_path(task, variant, rng)
    if task.signs is None:
        return network, None
    constraints = MonotonicConstraints.of(architecture_of(network), task.signs)
    initialize(network, constraints, rng)
    return network, constraints


def _with_linear_path(task: Task, variant: Variant, rng: np.random.RandomState) -> Network:
    """Return a ReLU network whose first few units of each layer start as a linear path.

    Their bias keeps them where ReLU is linear, and each passes its value on to the one above it.
    """
    sizes = (task.encoder.width, *variant.hidden, task.targets.n_outputs)
    network = Network(sizes, "relu", task.targets.output, dtype=FLOAT32, random_state=rng)
    (first, *hidden, last), biases = network.coefs, network.intercepts
    first *= variant.init_gain
    last *= _OUTPUT_GAIN
    n = recipe.RECIPE.n_linear_units
    biases[0][:n] = _LINEAR_BIAS
    for coef, bias in zip(hidden, biases[1:], strict=False):
        coef[:n], bias[:n] = np.eye(n, len(bias)), 0
    biases[-1][:] -= _LINEAR_BIAS * last[:n].sum(axis=0)
    return network
