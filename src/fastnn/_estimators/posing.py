"""From an MLP's parameters to the problem and the settings that `train` takes."""

from functools import partial
from math import inf
from typing import Any

import numpy as np

from fastnn._basics.arrays import FLOAT32, Floats, is_sparse
from fastnn._basics.memory import check_fits
from fastnn._estimators import options
from fastnn._estimators.caller import warn
from fastnn._estimators.coding import Coding
from fastnn._estimators.data import Data
from fastnn._estimators.parameters import hidden_sizes
from fastnn._model.functions import SCALABLE_OUTPUTS
from fastnn._model.layout import Layout
from fastnn._model.network import Network, architecture_of, with_scaling
from fastnn._model.scaling import Scaling
from fastnn._train.batch import BATCH_SOLVERS, Limits
from fastnn._train.objective import check_dense
from fastnn._train.problem import Backend, Epochs
from fastnn._train.stochastic import Descent, Optimizer
from fastnn._train.stopping import Watch
from fastnn._train.train import Settings

_MOST_MEAN_PER_DEVIATION = 1e5
_LEAST_ROWS_TO_SCALE = 50
_FOR_COSTS = ("gamma", "tweedie")
# The vectors of weights, in float64, that each batch solver was measured to hold at its peak.
_VECTORS = {"lbfgs": 47, "newton-cg": 28, "cg": 21, "gd": 15}


def layer_sizes(mlp: Any, data: Data, coding: Coding) -> tuple[int, ...]:
    """Return the sizes that the parameters and the data ask for."""
    sizes = (data.X.shape[1], *hidden_sizes(mlp.hidden_layer_sizes), coding.n_outputs)
    if mlp.solver == "lm":
        check_dense(Layout(sizes).n_weights, 'solver="lm"', '"lbfgs" or "newton-cg"')
    return sizes


def new_network(
    mlp: Any, data: Data, coding: Coding, dtype: np.dtype, backend: Backend, stream: Any
) -> Network:
    """Return a network with random weights, and any scaling that the rows call for."""
    sizes = layer_sizes(mlp, data, coding)
    _check_memory(mlp, sizes, dtype, backend.n_rows, is_sparse(data.X))
    network = _random_network(mlp, sizes, coding.output, dtype, backend, stream)
    if mlp.standardize or not data.call.one_epoch:
        _warn_of_empty_outputs(data)
    if not mlp.standardize:
        return network
    if data.call.one_epoch and backend.n_rows < _LEAST_ROWS_TO_SCALE:
        warn(
            f"The first call fixes the scaling of standardize=True for good, and {backend.n_rows} "
            "row(s) are too few to tell it. Give the first partial_fit some hundreds of rows, or "
            "scale the stream yourself with StandardScaler.partial_fit."
        )
    inputs = backend.scaling("X")
    if dtype == FLOAT32 and is_sparse(data.X):
        _check_centring(inputs)
    if mlp.loss in _FOR_COSTS:
        return with_scaling(network, inputs, Scaling(np.zeros(sizes[-1]), _typical_costs(backend)))
    if coding.output not in SCALABLE_OUTPUTS:
        return with_scaling(network, inputs, None)
    outputs = backend.scaling("y")
    if coding.output == "gaussian":
        outputs.shift[coding.n_outputs // 2 :] = 0  # of the deviations
    return with_scaling(network, inputs, outputs)


def _random_network(
    mlp: Any, sizes: tuple[int, ...], output: str, dtype: np.dtype, backend: Backend, stream: Any
) -> Network:
    network = Network(sizes, mlp.activation, output, dtype=dtype, random_state=stream)
    if mlp.loss in _FOR_COSTS and not mlp.standardize:
        network.intercepts[-1][:] += np.log(_typical_costs(backend))
    return network


def _typical_costs(backend: Backend) -> Floats:
    """Return where training should start: costs are far from 1, and the loss is steep below."""
    means = backend.scaling("y").shift
    return np.where(means > 0, means, 1.0)


def _warn_of_empty_outputs(data: Data) -> None:
    if data.weights is not None and not (has_weight := data.weights.any(axis=0)).all():
        warn(
            f"Column {has_weight.argmin()} of y has no value of any weight, so this call learns "
            "nothing about it, not even its scale."
        )


def _check_memory(
    mlp: Any, sizes: tuple[int, ...], dtype: np.dtype, n_rows: int, sparse: bool
) -> None:
    """Refuse a network whose training would not fit, by the measure of docs/limits.md."""
    n_weights, batch = Layout(sizes).n_weights, n_rows
    if mlp.solver in BATCH_SOLVERS:
        itemsize, n_vectors = 8, _VECTORS.get(mlp.solver, max(_VECTORS.values()))
    else:
        itemsize, n_vectors = dtype.itemsize, 4 if mlp.lazy_updates else 9
        batch = min(n_rows, 200 if mlp.batch_size == "auto" else int(mlp.batch_size))
    lanes = 64 // itemsize
    padded = [-(-size // lanes) * lanes for size in sizes]
    padding = Layout([sizes[0], *padded[1:-1], sizes[-1]]).n_weights - n_weights
    # A row has its inputs, and at each layer its units, errors and slopes or targets.
    block = min(batch, 512) * ((0 if sparse else padded[0]) + 3 * sum(padded[1:]))
    n_values = n_vectors * n_weights + 4 * padding + block
    check_fits(itemsize * n_values, f"A network of {n_weights:,} weights")


def _check_centring(scaling: Scaling) -> None:
    """Refuse to standardise a sparse column whose spread float32 would lose beside its mean.

    Sparse rows stay sparse, so their means are taken off after the first layer's product.
    """
    ratios = np.abs(scaling.shift) / scaling.scale
    if ratios.max() > _MOST_MEAN_PER_DEVIATION:
        raise ValueError(
            f"Column {ratios.argmax()} of X varies too little beside its mean for float32 to "
            'standardise it while X is sparse. Drop it, or set dtype="float64".'
        )


def check_unchanged(
    mlp: Any, data: Data, coding: Coding, dtype: np.dtype, network: Network
) -> None:
    """Refuse to go on training a network that the parameters no longer describe."""
    sizes, names, old = layer_sizes(mlp, data, coding), mlp.activation, architecture_of(network)
    old.check_differentiable()
    names = (names,) * (len(sizes) - 2) if isinstance(names, str) else tuple(names)
    if sizes != old.layout.sizes:
        change = f"hidden_layer_sizes or the data: {old.layout.sizes} would become {sizes}"
    elif names != old.activations:
        change = "activation"
    elif coding.output != old.output:
        change = "loss"
    elif dtype != network.dtype:
        change = "dtype"
    elif mlp.standardize != (old.inputs is not None):
        change = "standardize"
    else:
        return
    raise ValueError(
        f"Training cannot go on from the fitted weights after a change of {change}. Undo "
        "it, or call fit with warm_start=False."
    )


def settings(
    mlp: Any,
    network: Network,
    backend: Backend,
    stream: Any,
    watch: Watch,
    n_starts: int,
    one_epoch: bool,
) -> Settings:
    """Return the solver that the parameters ask for. One epoch goes on from the last call's."""
    draw = partial(_draw_weights, mlp, network, backend, stream)
    if mlp.solver in BATCH_SOLVERS:
        return Settings(
            Limits(mlp.solver, mlp.max_iter, mlp.max_fun, mlp.tol), watch, n_starts, draw
        )

    rule, schedule = options.rule(mlp), options.schedule(mlp)
    earlier = mlp._learnt.optimizer.whole() if one_epoch and mlp._learnt.optimizer else None
    if earlier is not None and earlier.fits(network.weights):
        optimizer = earlier.continued(rule, schedule)
        best_loss = inf if mlp.best_loss_ is None else mlp.best_loss_
        watch = watch._replace(best_loss=best_loss, stalled=mlp._learnt.stalled)
    else:
        optimizer = Optimizer(rule, schedule, schedule.initial_rate, mlp.t_)
    n_epochs = 1 if one_epoch else int(mlp.max_iter)  # a NumPy integer could overflow later
    batch_size, bfloat16 = options.batch_rows(mlp, backend.n_rows), mlp.precision is not None
    epochs = Epochs(n_epochs, batch_size, stream, mlp.shuffle, mlp.dropout, bfloat16=bfloat16)
    return Settings(Descent(optimizer, epochs), watch, n_starts, draw)


def _draw_weights(mlp: Any, like: Network, backend: Backend, stream: Any) -> Floats:
    return _random_network(mlp, like.layer_sizes, like.output, like.dtype, backend, stream).weights
