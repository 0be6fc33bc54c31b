"""From an MLP's parameters to the problem and the settings that `train` takes."""

from functools import partial
from math import inf
from typing import Any

import numpy as np

from fastnn._basics.arrays import Floats, is_sparse
from fastnn._basics.memory import check_fits
from fastnn._estimators import options
from fastnn._estimators.caller import warn
from fastnn._estimators.data import Dataset
from fastnn._estimators.output_encoding import OutputEncoding
from fastnn._estimators.parameters import hidden_sizes
from fastnn._estimators.standardization import RowsVaried, standardized, zero_constant_columns
from fastnn._model.layout import Layout
from fastnn._model.network import Network, architecture_of, with_weights
from fastnn._train.batch import BATCH_SOLVERS, BatchSolver
from fastnn._train.constant import best_constant_logits
from fastnn._train.objective import check_dense
from fastnn._train.problem import Backend, EpochOptions, Problem
from fastnn._train.stochastic import Optimizer, StochasticSolver
from fastnn._train.stopping import StoppingCriteria
from fastnn._train.train import Settings

# The vectors of weights, in float64, that each batch solver was measured to hold at its peak.
_VECTORS = {"lbfgs": 47, "newton-cg": 28, "cg": 21, "gd": 15}


def layer_sizes(mlp: Any, data: Dataset, encoding: OutputEncoding) -> tuple[int, ...]:
    """Return the sizes that the parameters and the data ask for."""
    sizes = (data.X.shape[1], *hidden_sizes(mlp.hidden_layer_sizes), encoding.n_outputs)
    if mlp.solver == "lm":
        check_dense(Layout(sizes).n_weights, 'solver="lm"', '"lbfgs" or "newton-cg"')
    return sizes


def new_network(
    mlp: Any, data: Dataset, encoding: OutputEncoding, dtype: np.dtype, backend: Backend, rng: Any
) -> tuple[Network, RowsVaried | None]:
    """Return a network with initial weights, and any scaling that the rows call for."""
    sizes = layer_sizes(mlp, data, encoding)
    _check_memory(mlp, sizes, dtype, backend.n_rows, is_sparse(data.X))
    network = Network(sizes, mlp.activation, encoding.output, dtype=dtype, random_state=rng)
    if not data.call.one_epoch:
        _warn_of_empty_outputs(data)
    counts = None
    if mlp.standardize:
        network, counts = standardized(network, mlp.loss, data, backend)
    is_validated = mlp.early_stopping or data.call.validation is not None
    return _initialized(mlp, network, counts, backend, is_validated), counts


def _initialized(
    mlp: Any, network: Network, counts: RowsVaried | None, backend: Backend, is_validated: bool
) -> Network:
    """Adjust random weights to the data, unless they must be those that scikit-learn starts from.

    The output starts at the best constant, or training would spend its first epochs on getting
    there, and distort the hidden layers to do so.
    """
    is_as_in_sklearn = mlp.loss in ("log_loss", "squared_error") or (
        mlp.loss == "poisson" and not (mlp.standardize or is_validated)
    )
    if not is_as_in_sklearn:
        logits = backend.on_sample(
            partial(best_constant_logits, Problem(network, options.loss(mlp)))
        )
        if logits is not None:
            network.intercepts[-1][:] += np.where(np.isfinite(logits), logits, 0)
    if counts is not None:
        zero_constant_columns(network, counts)
    return network


def _warn_of_empty_outputs(data: Dataset) -> None:
    if data.weights is not None and not (has_weight := data.weights.any(axis=0)).all():
        warn(
            f"Column {has_weight.argmin()} of y has no value of any weight, so this call learns "
            "nothing about it."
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


def check_unchanged(
    mlp: Any, data: Dataset, encoding: OutputEncoding, dtype: np.dtype, network: Network
) -> None:
    """Refuse to go on training a network that the parameters no longer describe."""
    sizes, names, old = layer_sizes(mlp, data, encoding), mlp.activation, architecture_of(network)
    old.check_differentiable()
    names = (names,) * (len(sizes) - 2) if isinstance(names, str) else tuple(names)
    if sizes != old.layout.sizes:
        change = f"hidden_layer_sizes or the data: {old.layout.sizes} would become {sizes}"
    elif names != old.activations:
        change = "activation"
    elif encoding.output != old.output:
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
    rng: Any,
    criteria: StoppingCriteria,
    n_starts: int,
    one_epoch: bool,
) -> Settings:
    """Return the solver that the parameters ask for. One epoch goes on from the last call's."""
    draw = partial(_draw_weights, mlp, network, backend, rng, criteria.validation is not None)
    if mlp.solver in BATCH_SOLVERS:
        return Settings(
            BatchSolver(mlp.solver, mlp.max_iter, mlp.max_fun, mlp.tol), criteria, n_starts, draw
        )

    rule, schedule = options.rule(mlp), options.schedule(mlp)
    earlier = (
        mlp._fitted_state.optimizer.whole() if one_epoch and mlp._fitted_state.optimizer else None
    )
    if earlier is not None and earlier.fits(network.weights):
        optimizer = earlier.continued(rule, schedule)
        best_loss = inf if mlp.best_loss_ is None else mlp.best_loss_
        criteria = criteria._replace(
            best_loss=best_loss, no_improvement_count=mlp._fitted_state.no_improvement_count
        )
    else:
        optimizer = Optimizer(rule, schedule, schedule.initial_rate, mlp.t_)
    n_epochs = 1 if one_epoch else int(mlp.max_iter)  # a NumPy integer could overflow later
    batch_size, bfloat16 = options.batch_rows(mlp, backend.n_rows), mlp.precision is not None
    epochs = EpochOptions(n_epochs, batch_size, rng, mlp.shuffle, mlp.dropout, bfloat16=bfloat16)
    return Settings(StochasticSolver(optimizer, epochs), criteria, n_starts, draw)


def _draw_weights(
    mlp: Any, like: Network, backend: Backend, rng: Any, is_validated: bool
) -> Floats:
    drawn = Network(
        like.layer_sizes, mlp.activation, like.output, dtype=like.dtype, random_state=rng
    )
    network = with_weights(like, drawn.weights)
    return _initialized(mlp, network, mlp._fitted_state.rows_varied, backend, is_validated).weights
