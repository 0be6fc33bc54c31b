"""Converting a fitted ensemble to and from plain values, which depend on no library's version."""

from numbers import Real
from typing import Any

import numpy as np

from fastnn._auto.cycles import PERIODS
from fastnn._auto.encoding import ColumnEncoding, TableEncoder
from fastnn._auto.error_bars import ErrorBars
from fastnn._auto.fitted_ensemble import FittedEnsemble
from fastnn._auto.forecast import Forecaster
from fastnn._auto.numeric_features import n_features_of
from fastnn._auto.reading.amounts import Numbers
from fastnn._auto.reading.categories import Categories
from fastnn._auto.reading.times import Dates, Durations
from fastnn._auto.targets import TargetScaling
from fastnn._files.archive import ModelFileError
from fastnn._files.state import State, is_floats, require
from fastnn._model.network import check_stored_network, restore_network

# Each reader's class, and the keys of its arguments with their types.
_READERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "numbers": (
        Numbers,
        {"decimal": str, "unit": str, "currency": str | None, "is_boolean": bool, "largest": float},
    ),
    "dates": (
        Dates,
        {"order": str, "zone": str | int | None, "has_dst": bool | None, "first_year": int}
        | {"low": float, "high": float, "skips_numbers": bool, "day_before_name": bool},
    ),
    "durations": (Durations, {"omits_hours": bool | None, "has_minutes": bool | None}),
    "categories": (Categories, {"categories": list, "aliases": dict, "novelty": float}),
    "nothing": (type(None), {}),
}
_HOLDS = {cls: name for name, (cls, _) in _READERS.items()}
_SCALING_KEYS = ("_shift", "_scale", "_signed", "_sinh")


def store(ensemble: FittedEnsemble) -> State:
    """Return the keys of an estimator's stored state that hold its members."""
    state: State = {
        "_names": ensemble.encoder.names,
        "_columns": list(map(_store_column, ensemble.encoder.columns)),
        "_networks": [network.__getstate__() for network in ensemble.networks],
        "_network_weights": ensemble.weights,
    }
    if ensemble.y_scaling is not None:
        state |= zip(_SCALING_KEYS, ensemble.y_scaling, strict=True)
    if ensemble.error_bars is not None:
        state["_error_bars"] = ensemble.error_bars.stored()
    if ensemble.forecaster is not None:
        state["_forecaster"] = ensemble.forecaster.stored()
    return state


def restore(state: State) -> FittedEnsemble:
    """Undo `store`, and take its keys out of the state."""
    encoder = TableEncoder(state.pop("_names"), list(map(_restore_column, state.pop("_columns"))))
    networks = list(map(restore_network, state.pop("_networks")))
    ensemble = FittedEnsemble(encoder, networks, state.pop("_network_weights"))
    if "_shift" in state:
        ensemble.y_scaling = TargetScaling(*map(state.pop, _SCALING_KEYS))
    if "_error_bars" in state:
        ensemble.error_bars = ErrorBars.restored(state.pop("_error_bars"))
    if "_forecaster" in state:
        ensemble.forecaster = Forecaster.restored(state.pop("_forecaster"))
    return ensemble


def check(state: State, classifies: bool) -> None:
    """Raise an error if the parts of a fitted estimator's stored state are inconsistent."""
    n_columns, names = len(state["_columns"]), state["_names"]
    n_networks, weights = len(state["_networks"]), state["_network_weights"]
    require(n_networks >= state["n_members_"] > 0, "the list of networks")
    require(is_floats(weights, n_networks) and np.isclose(weights.sum(), 1), "their weights")
    require(n_columns == state["n_features_in_"], "the list of columns")
    require(names is None or (type(names) is list and len(names) == n_columns), "the names")
    n_inputs = 1 + sum(map(_check_column, state["_columns"]))
    n_outputs = len(state["classes_" if classifies else "residual_std_"])
    for network in state["_networks"]:
        check_stored_network(network)
        sizes = network["layer_sizes"]
        require((sizes[0], sizes[-1]) == (n_inputs, n_outputs) and len(sizes) > 2, "a network")
    if "_forecaster" in state:
        Forecaster.check_stored(state["_forecaster"], n_columns, n_inputs, n_outputs)
    if classifies:
        require(state["temperature_"] > 0, "temperature_")
        return
    require(all(is_floats(state[key], n_outputs) for key in ("_shift", "_scale")), "the scale")
    require(state["_sinh"] is None or is_floats(state["_sinh"], 2, n_outputs), "the scale")
    require(np.shape(state["_signed"]) in ((), (n_outputs,)), "the signs")
    if "_error_bars" in state:
        ErrorBars.check_stored(state["_error_bars"], n_columns, n_inputs, n_outputs)


def _store_column(column: ColumnEncoding) -> State:
    holds = _HOLDS[type(column.reader)]
    state = {"holds": holds} | {key: getattr(column.reader, key) for key in _READERS[holds][1]}
    if holds == "categories":
        return state | {"features": column.features, "n_one_hot": column.n_one_hot}
    if column.codes is not None:
        state |= {"features": column.features, "codes": column.codes}
    return state | {"scales": list(column.statistics), "cycles": list(column.cycles)}


def _restore_column(state: State) -> ColumnEncoding:
    cls, keys = _READERS[state["holds"]]
    reader = cls(*(state[key] for key in keys))
    if cls is Categories:
        return ColumnEncoding(reader, features=state["features"], n_one_hot=state["n_one_hot"])
    return ColumnEncoding(
        reader, state["scales"], state["cycles"], state.get("features"), state.get("codes")
    )


def _check_column(state: State) -> int:
    """Check a stored column, and return how many features it becomes."""
    holds = state["holds"]
    require(all(isinstance(state[k], kind) for k, kind in _READERS[holds][1].items()), "a column")
    if holds == "categories":
        count, width = len(state["categories"]), np.shape(state["features"])[-1]
        require(is_floats(state["features"], count + 1, width), "a column")
        require(all(isinstance(text, str | None) for text in state["categories"]), "a column")
        require(
            all(type(c) is int and 0 <= c < count for c in state["aliases"].values()), "a column"
        )
        n_one_hot = state["n_one_hot"]
        require(type(n_one_hot) is int and 0 <= n_one_hot <= min(count + 1, 2**16 - 1), "a column")
        return n_one_hot + width
    require(state.get("decimal", ".") in ("", ".", ","), "a column")
    require(state.get("order", "dmy") in ("", "dmy", "mdy", "ymd"), "a column")
    require(set(state["cycles"]) <= set(PERIODS if holds == "dates" else ()), "a column")
    require(len(state["scales"]) == (holds != "nothing") + 2 * len(state["cycles"]), "a column")
    if holds == "dates":
        try:
            Dates(zone=state["zone"]).time_zone()
        except ValueError as error:
            raise ModelFileError(f"needs time-zone data. {error}") from None
    for stats in state["scales"]:
        n_bins = len(stats["ramp_means"])
        require(is_floats(stats["ramp_means"], n_bins) and n_bins < 2**16, "a column")
        require(is_floats(stats["edges"], n_bins and n_bins + 1), "a column")
        require((np.diff(stats["edges"]) > 0).all(), "a column")
        require(all(isinstance(stats[end], Real) for end in ("low", "high")), "a column")
        require(stats["scale"] >= 0 and isinstance(stats["median"], Real), "a column")
    width = 0
    if "codes" in state or "features" in state:
        codes, width = state["codes"], np.shape(state["features"])[-1]
        require(holds == "numbers" and isinstance(codes, np.ndarray), "a column")
        require(codes.ndim == 1 and len(codes) and (np.diff(codes) > 0).all(), "a column")
        require(is_floats(state["features"], len(codes) + 1, width), "a column")
    return width + sum(map(n_features_of, state["scales"]))
