"""The state of a fitted MLP: its attributes, its private record, and their stored form."""

from collections.abc import Collection
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastnn._estimators import prediction_error
from fastnn._estimators.holdout import Split
from fastnn._estimators.prediction_error import ErrorEstimate
from fastnn._estimators.standardization import VariationCounts
from fastnn._estimators.transaction import Attributes
from fastnn._files.state import State, require, require_count, require_with
from fastnn._model.network import Network, check_stored_network, restore_network
from fastnn._train.settings import CUT_SHORT, Result
from fastnn._train.stochastic import Optimizer
from fastnn._train.stopping import Monitor


class MLPState(NamedTuple):
    """An MLP's private state, which the next call continues from."""

    network: Network | None = None
    optimizer: Optimizer | None = None
    no_improvement_count: int = 0  # the epochs since the last improvement
    holdout_rng: np.random.RandomState | None = None  # as it was before the first validation split
    sparse_labels: str | None = None  # a key of LABEL_CONTAINERS
    single_row_trainer: Any = None  # a `SingleRowTrainer`, after a partial_fit on one row
    variation_counts: VariationCounts | None = (
        None  # while some scale of `standardize` is not final
    )
    error_estimate: ErrorEstimate | None = None  # a regressor's, for `return_std`
    split_checksum: int | None = None  # a regressor's, if all its fits held out the same rows


class History(NamedTuple):
    """The public attributes that earlier calls have set, and that the next call extends."""

    rows_seen: int
    best_loss: float | None
    losses: list[float]
    validation_scores: list[float]
    validation_losses: list[float]


class FinishedCall(NamedTuple):
    """The rows and the result of a call to `fit` or `partial_fit`."""

    split: Split
    result: Result
    was_warm: bool


def network_attributes(network: Network, state: MLPState) -> Attributes:
    """Return the attributes of an MLP that holds this network."""
    return {
        "_fitted_state": state._replace(network=network),
        "coefs_": list(network.coefs),
        "intercepts_": list(network.intercepts),
        "n_layers_": len(network.layer_sizes),
        "n_outputs_": network.layer_sizes[-1],
        "out_activation_": network.output,
    }


def untrained_attributes(
    network: Network, sparse_labels: str | None = None, counts: VariationCounts | None = None
) -> Attributes:
    """Return the attributes of an MLP that has a network but no training history."""
    record = MLPState(
        sparse_labels=sparse_labels, variation_counts=counts or VariationCounts.of(network)
    )
    return network_attributes(network, record) | {
        "t_": 0,
        "n_iter_": 0,
        "loss_curve_": [],
        "validation_scores_": None,
        "validation_loss_curve_": None,
    }


def trained_attributes(
    state: MLPState, history: History, finished: FinishedCall, single_row_trainer: Any
) -> Attributes:
    """Return what training changes in an MLP, apart from its weights and ``loss_curve_``."""
    _, loss, stop, monitor, optimizer, restart_losses = finished.result
    one_epoch = finished.split.datasets[0].call.one_epoch
    record = state._replace(
        optimizer=optimizer,
        no_improvement_count=monitor.no_improvement_count,
        holdout_rng=finished.split.holdout_rng,
        single_row_trainer=single_row_trainer,
    )
    return progress_attributes(history, monitor) | {
        "_fitted_state": record,
        "loss_": loss,
        "restart_losses_": restart_losses,
        "stop_reason_": "partial_fit" if one_epoch and stop not in CUT_SHORT else stop.value,
    }


def progress_attributes(history: History, monitor: Monitor) -> Attributes:
    """Return the counts and scores of a run so far, appended to those of earlier calls."""
    attributes = {
        "t_": history.rows_seen if monitor.rows_seen is None else monitor.rows_seen,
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
        "validation_scores_": history.validation_scores + monitor.scores,
        "validation_loss_curve_": history.validation_losses + monitor.validation_losses,
    }


def store(network: Network, record: MLPState, state: State) -> None:
    """Write an MLP's network and record into its stored state."""
    # They are views of the weight vector, and pickling would turn them into copies.
    del state["coefs_"], state["intercepts_"]
    state["_network"] = network.__getstate__()
    state["_no_improvement_count"] = record.no_improvement_count
    if "classes_" in state:
        state["_sparse_labels"] = record.sparse_labels
    if record.optimizer is not None:
        state["_optimizer"] = record.optimizer.stored()
    if record.holdout_rng is not None:
        state["_holdout_stream"] = record.holdout_rng
    if record.variation_counts is not None:
        state["_rows_varied"] = tuple(record.variation_counts)
    if record.error_estimate is not None:
        state["_error_estimate"] = prediction_error.stored(record.error_estimate)
    if record.split_checksum is not None:
        state["_split_checksum"] = record.split_checksum


def restore(state: State) -> Attributes:
    """Remove the keys that `store` wrote, and return the attributes that they represent."""
    if "_network" not in state:
        return {}
    optimizer, counts = state.pop("_optimizer", None), state.pop("_rows_varied", None)
    estimate = state.pop("_error_estimate", None)
    record = MLPState(
        optimizer=None if optimizer is None else Optimizer.restored(optimizer),
        no_improvement_count=state.pop("_no_improvement_count", 0),
        holdout_rng=state.pop("_holdout_stream", None),
        sparse_labels=state.pop("_sparse_labels", None),
        variation_counts=counts and VariationCounts(*counts),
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
    """Raise ValueError unless this is the state of an MLP with one of these output functions."""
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
