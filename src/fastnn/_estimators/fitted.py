"""What a fitted MLP holds: a network, the lists of views that users may change, and one record."""

from collections.abc import Collection
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._estimators import prediction_error
from fastnn._estimators.data import Dataset
from fastnn._estimators.prediction_error import ErrorEstimate
from fastnn._estimators.standardization import RowsVaried
from fastnn._estimators.transaction import ABSENT, Attributes
from fastnn._files.state import State, require, require_count, require_with
from fastnn._model.network import (
    Network,
    architecture_of,
    check_stored_network,
    has_views,
    restore_network,
    with_scaling,
)
from fastnn._train.problem import Backend
from fastnn._train.stochastic import Optimizer
from fastnn._train.stopping import Monitor
from fastnn._train.train import CUT_SHORT, Result


class MLPState(NamedTuple):
    """What the next call goes on from, besides the public attributes."""

    network: Network | None = None
    optimizer: Optimizer | None = None
    no_improvement_count: int = 0  # the epochs since the last improvement
    holdout_rng: np.random.RandomState | None = None  # as it was before the first split
    sparse_labels: str | None = None  # a key of LABEL_CONTAINERS
    stepper: Any = None  # after a partial_fit of one row, a `Stepper` for the next
    rows_varied: RowsVaried | None = None  # while some scale of `standardize` is not final
    error_estimate: ErrorEstimate | None = None  # a regressor's, for `return_std`
    split_checksum: int | None = None  # a regressor's, if all its training has used this one split


class FinishedCall(NamedTuple):
    """What a call of `fit` or `partial_fit` has trained, and on which rows."""

    network: Network  # with the weights that it started from
    result: Result
    sets: list[Dataset]  # the training set, and any validation set that was given
    rows: Backend  # all of the training set
    training: Backend  # the part of it that was not held out
    held_out: Backend | None
    was_warm: bool


NO_OUTCOME = {"stop_reason_": ABSENT, "restart_losses_": ABSENT}  # while a call is under way


def network_attributes(network: Network, state: MLPState) -> Attributes:
    """Return the attributes that show a network."""
    return {
        "_fitted_state": state._replace(network=network),
        "coefs_": list(network.coefs),
        "intercepts_": list(network.intercepts),
        "n_layers_": len(network.layer_sizes),
        "n_outputs_": network.layer_sizes[-1],
        "out_activation_": network.output,
    }


def untrained_attributes(
    network: Network, sparse_labels: str | None = None, counts: RowsVaried | None = None
) -> Attributes:
    """Return those of an MLP that has a network, and no history."""
    record = MLPState(sparse_labels=sparse_labels, rows_varied=counts or RowsVaried.of(network))
    return network_attributes(network, record) | {
        "t_": 0,
        "n_iter_": 0,
        "loss_curve_": [],
        "validation_scores_": None,
        "validation_loss_curve_": None,
    }


def trained_attributes(
    start: Any, result: Result, holdout_rng: Any, stepper: Any, one_epoch: bool
) -> Attributes:
    """Return what training changes in an MLP, apart from its weights and ``loss_curve_``."""
    _, loss, stop, monitor, optimizer, restart_losses = result
    record = start._fitted_state._replace(
        optimizer=optimizer,
        no_improvement_count=monitor.no_improvement_count,
        holdout_rng=holdout_rng,
        stepper=stepper,
    )
    return progress_attributes(start, monitor) | {
        "_fitted_state": record,
        "loss_": loss,
        "restart_losses_": restart_losses,
        "stop_reason_": "partial_fit" if one_epoch and stop not in CUT_SHORT else stop.value,
    }


def progress_attributes(start: Any, monitor: Monitor) -> Attributes:
    """Return the counts and scores of a run so far, after those that it started with."""
    attributes = {
        "t_": getattr(start, "t_", 0) if monitor.rows_seen is None else monitor.rows_seen,
        "n_iter_": len(monitor.losses),
        "best_loss_": monitor.best_loss,
        "best_validation_score_": None,
        "validation_scores_": None,
        "validation_loss_curve_": None,
    }
    if monitor.criteria.validation is None:
        return attributes
    return attributes | {
        "best_loss_": None,
        "best_validation_score_": monitor.best_score,
        "validation_scores_": (start.validation_scores_ or []) + monitor.scores,
        "validation_loss_curve_": (start.validation_loss_curve_ or []) + monitor.validation_losses,
    }


def current_network(mlp: Any) -> Network:
    """Return the network of ``coefs_`` and ``intercepts_``.

    Writing into them changes the MLP's own. Replacing one breaks that link, which is noticed here
    and nowhere else: the result is then a new network.
    """
    if "coefs_" not in mlp.__dict__:
        check_is_fitted(mlp, "coefs_")
    coefs, intercepts, network = mlp.coefs_, mlp.intercepts_, mlp._fitted_state.network
    if network is None:  # a model put together by hand
        return Network.from_weights(coefs, intercepts, mlp.activation, mlp.out_activation_)
    if has_views(network, coefs, intercepts):
        return network

    old = architecture_of(network)
    changed = Network.from_weights(
        coefs, intercepts, old.activation or mlp.activation, old.output, dtype=network.dtype
    )
    sizes = changed.layer_sizes
    if (sizes[0], sizes[-1]) != (mlp.n_features_in_, mlp.n_outputs_):
        raise ValueError(
            f"The shapes of coefs_ give {sizes[0]} inputs and {sizes[-1]} outputs, but the "
            f"model has {mlp.n_features_in_} and {mlp.n_outputs_}."
        )
    return with_scaling(changed, old.inputs, old.outputs)


def store(mlp: Any, state: State) -> None:
    """Write an MLP's network and record into its stored state."""
    if "coefs_" not in state:
        return
    del state["coefs_"], state["intercepts_"]  # pickling would part the views from their vector
    record: MLPState = mlp._fitted_state
    state["_network"] = current_network(mlp).__getstate__()
    state["_no_improvement_count"] = record.no_improvement_count
    if "classes_" in state:
        state["_sparse_labels"] = record.sparse_labels
    if record.optimizer is not None:
        state["_optimizer"] = record.optimizer.stored()
    if record.holdout_rng is not None:
        state["_holdout_stream"] = record.holdout_rng
    if record.rows_varied is not None:
        state["_rows_varied"] = tuple(record.rows_varied)
    if record.error_estimate is not None:
        state["_error_estimate"] = prediction_error.stored(record.error_estimate)
    if record.split_checksum is not None:
        state["_split_checksum"] = record.split_checksum


def restore(state: State) -> Attributes:
    """Undo `store`."""
    if "_network" not in state:
        return {}
    optimizer, counts = state.pop("_optimizer", None), state.pop("_rows_varied", None)
    estimate = state.pop("_error_estimate", None)
    record = MLPState(
        optimizer=None if optimizer is None else Optimizer.restored(optimizer),
        no_improvement_count=state.pop("_no_improvement_count", 0),
        holdout_rng=state.pop("_holdout_stream", None),
        sparse_labels=state.pop("_sparse_labels", None),
        rows_varied=counts and RowsVaried(*counts),
        error_estimate=estimate and prediction_error.restored(estimate),
        split_checksum=state.pop("_split_checksum", None),
    )
    return network_attributes(restore_network(state.pop("_network")), record)


def drop_training_state(state: State) -> None:
    """Take the optimiser and the curves out of stored state."""
    state.pop("_optimizer", None)
    for curve in "loss_curve_", "validation_scores_", "validation_loss_curve_":
        if state.get(curve) is not None:
            state[curve] = []


def check_stored(state: State, outputs: Collection[str]) -> None:
    """Refuse stored state that cannot be that of an MLP with one of these output functions."""
    require("coefs_" not in state, "coefs_")
    require_with(
        state, "_optimizer", "_network", "t_", "loss_curve_", "best_loss_", "_no_improvement_count"
    )
    require(isinstance(state.get("best_loss_"), Real | None), "best_loss_")
    require(isinstance(state.get("loss_curve_", []), list), "loss_curve_")
    require_count(state, "_no_improvement_count")
    require_count(state, "_split_checksum")
    if "_holdout_stream" in state:
        require(isinstance(state["_holdout_stream"], np.random.RandomState), "the held-out rows")
    if "_network" in state:
        check_stored_layers(state, state["_network"])
        require(state["_network"]["output"] in outputs, "out_activation_")
    if "_optimizer" in state:
        Optimizer.check_stored(state["_optimizer"])
    if "_rows_varied" in state:
        network, shapes = state["_network"], list(map(np.shape, state["_rows_varied"]))
        sizes, is_scaled = network["layer_sizes"], network["input_scaling"] is not None
        require(is_scaled and shapes == [sizes[:1], sizes[-1:]], "the scaling")


def check_stored_layers(state: State, network: State) -> None:
    """Check a stored network, and the attributes that it implies."""
    check_stored_network(network)
    sizes = network["layer_sizes"]
    implied = {
        "n_features_in_": sizes[0],
        "n_outputs_": sizes[-1],
        "out_activation_": network["output"],
    }
    for key, value in implied.items():
        require(state.get(key, value) == value, key)
