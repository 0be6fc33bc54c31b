"""Builds the network and the solver's settings from an MLP's parameters."""

from functools import partial
from math import inf

import numpy as np

from fastnn._basics.arrays import Floats, is_sparse
from fastnn._basics.memory import check_fits
from fastnn._estimators import options
from fastnn._estimators.caller import warn
from fastnn._estimators.data import Dataset
from fastnn._estimators.fitted import History, MLPState
from fastnn._estimators.holdout import Split
from fastnn._estimators.options import MLPParameters
from fastnn._estimators.output_encoding import OutputEncoding
from fastnn._estimators.parameters import hidden_sizes
from fastnn._estimators.standardization import VariationCounts, standardized, zero_constant_columns
from fastnn._model.architecture import Architecture
from fastnn._model.layout import Layout
from fastnn._model.monotonic import MonotonicConstraints, Signs, initialize
from fastnn._model.network import Network, architecture_of, with_weights
from fastnn._train.batch import BATCH_SOLVERS, BOUNDED_SOLVERS, DENSE_SOLVERS
from fastnn._train.constant import best_constant_logits
from fastnn._train.memory import training_bytes
from fastnn._train.objective import check_dense
from fastnn._train.problem import Backend, BatchSolver, EpochOptions, Problem
from fastnn._train.settings import Settings
from fastnn._train.stochastic import STOCHASTIC_SOLVERS, Optimizer, StochasticSolver
from fastnn._train.stopping import StoppingCriteria


def _layer_sizes(params: MLPParameters, data: Dataset, encoding: OutputEncoding) -> tuple[int, ...]:
    """Return the sizes of all the layers, including the input and the output."""
    sizes = (data.X.shape[1], *hidden_sizes(params.hidden_layer_sizes), encoding.n_outputs)
    if params.solver in DENSE_SOLVERS:
        check_dense(Layout(sizes).n_weights, f'solver="{params.solver}"', '"lbfgs" or "newton-cg"')
    return sizes


def constraints(
    params: MLPParameters, architecture: Architecture, signs: Signs | None
) -> MonotonicConstraints | None:
    """Return the constraints on the weights that give the inputs these signs, if they have any."""
    if signs is None:
        return None
    if params.solver not in (*STOCHASTIC_SOLVERS, *BOUNDED_SOLVERS):
        raise ValueError(
            f'solver="{params.solver}" cannot keep the weights within the bounds that '
            'monotonic_cst needs. Use "adam", "sgd" or "lbfgs".'
        )
    return MonotonicConstraints.of(architecture, signs)


def new_network(
    params: MLPParameters,
    data: Dataset,
    encoding: OutputEncoding,
    dtype: np.dtype,
    backend: Backend,
    signs: Signs | None,
    rng: np.random.RandomState,
) -> tuple[Network, VariationCounts | None, MonotonicConstraints | None]:
    """Return a network with initial weights and any scaling of the data, and its constraints."""
    sizes = _layer_sizes(params, data, encoding)
    architecture = Architecture(sizes, params.activation, encoding.output)
    monotonic = constraints(params, architecture, signs)
    batch_size, sparse = params.rows_per_batch(backend.n_rows), is_sparse(data.X)
    n_bytes = training_bytes(
        architecture,
        dtype,
        params.solver,
        batch_size,
        sparse,
        params.lazy_updates,
        signs is not None,
    )
    check_fits(n_bytes, f"A network of {architecture.layout.n_weights:,} weights")
    network = Network(sizes, params.activation, encoding.output, dtype=dtype, random_state=rng)
    if monotonic is not None:
        initialize(network, monotonic, rng)
    if not data.call.one_epoch:
        _warn_of_empty_outputs(data)
    counts = None
    if params.standardize:
        network, counts = standardized(network, params.loss, data, backend)
    is_validated = params.early_stopping or data.call.validation is not None
    return _initialized(params, network, counts, backend, is_validated), counts, monotonic


def _initialized(
    params: MLPParameters,
    network: Network,
    counts: VariationCounts | None,
    backend: Backend,
    is_validated: bool,
) -> Network:
    """Adjust random weights to the data, except where they must equal scikit-learn's.

    The output bias starts at the best constant prediction. Otherwise training would spend its first
    epochs on learning that constant, and distort the hidden layers in doing so.
    """
    matches_sklearn = params.loss in ("log_loss", "squared_error") or (
        params.loss == "poisson" and not (params.standardize or is_validated)
    )
    if not matches_sklearn:
        logits = backend.on_sample(
            partial(best_constant_logits, Problem(network, options.loss(params)))
        )
        if logits is not None:
            network.intercepts[-1][:] += np.where(np.isfinite(logits), logits, 0)
    if counts is not None:
        zero_constant_columns(network, counts)
    return network


def _warn_of_empty_outputs(data: Dataset) -> None:
    if data.weights is not None and not (has_weight := data.weights.any(axis=0)).all():
        warn(
            f"Column {has_weight.argmin()} of y has only missing or zero-weight values, so this "
            "call learns nothing about it."
        )


def check_unchanged(
    params: MLPParameters,
    data: Dataset,
    encoding: OutputEncoding,
    dtype: np.dtype,
    network: Network,
) -> None:
    """Raise ValueError if the parameters or the data no longer describe the fitted network."""
    sizes, names, old = (
        _layer_sizes(params, data, encoding),
        params.activation,
        architecture_of(network),
    )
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
    elif params.standardize != (old.input_scaling is not None):
        change = "standardize"
    else:
        return
    raise ValueError(
        f"Training cannot continue from the fitted weights after a change of {change}. Undo "
        "it, or call fit with warm_start=False."
    )


def solver_settings(
    params: MLPParameters,
    criteria: StoppingCriteria,
    state: MLPState,
    history: History,
    split: Split,
    monotonic: MonotonicConstraints | None,
    n_starts: int,
    rng: np.random.RandomState,
) -> Settings:
    """Return the solver and its options. `partial_fit` continues the last call's optimiser."""
    network, n_rows = split.subnetwork.whole, split.training.n_rows
    draw = partial(_draw_weights, params, split, state.variation_counts, monotonic)
    if params.solver in BATCH_SOLVERS:
        solver = BatchSolver(params.solver, params.max_iter, params.max_fun, params.tol)
        return Settings(solver, criteria, n_starts, draw, rng)

    rule, schedule = params.update_rule(), params.schedule()
    one_epoch = split.datasets[0].call.one_epoch
    previous = state.optimizer.whole() if one_epoch and state.optimizer else None
    if (
        previous is not None
        and previous.fits(network.weights)
        and (monotonic is None or all(map(monotonic.is_tied_moment, previous.moments)))
    ):
        optimizer = previous.continued(rule, schedule)
        best_loss = inf if history.best_loss is None else history.best_loss
        criteria = criteria._replace(
            best_loss=best_loss, no_improvement_count=state.no_improvement_count
        )
    else:
        optimizer = Optimizer(rule, schedule, schedule.initial_rate, history.rows_seen)
    if params.batch_size != "auto" and params.batch_size > n_rows:
        warn("Got `batch_size` less than 1 or larger than sample size. It is going to be clipped")
    n_epochs = 1 if one_epoch else int(params.max_iter)  # A NumPy integer could overflow.
    batch_size, bfloat16 = params.rows_per_batch(n_rows), params.precision is not None
    epochs = EpochOptions(
        n_epochs, batch_size, rng, params.shuffle, params.dropout, bfloat16=bfloat16
    )
    settings = Settings(StochasticSolver(optimizer, epochs), criteria, n_starts, draw, rng)
    return split.subnetwork.restrict(settings)


def _draw_weights(
    params: MLPParameters,
    split: Split,
    counts: VariationCounts | None,
    monotonic: MonotonicConstraints | None,
    rng: np.random.RandomState,
) -> Floats:
    """Return new initial weights for a restart."""
    like = split.subnetwork.whole
    drawn = Network(
        like.layer_sizes, params.activation, like.output, dtype=like.dtype, random_state=rng
    )
    if monotonic is not None:
        initialize(drawn, monotonic, rng)
    network, is_validated = with_weights(like, drawn.weights), split.held_out is not None
    return _initialized(params, network, counts, split.training, is_validated).weights
