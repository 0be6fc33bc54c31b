"""The stored form of a column: a dict of plain values, which outlives any library's version."""

from numbers import Real
from typing import Any

import numpy as np

from fastnn._auto.cycles import PERIODS
from fastnn._auto.encoding import Encoding
from fastnn._auto.reading.amounts import Numbers
from fastnn._auto.reading.categories import Categories
from fastnn._auto.reading.times import Dates, Durations
from fastnn._auto.scales import width_of
from fastnn._files.archive import RefusalError
from fastnn._files.state import State, is_floats, require

# Each reader's class, and the keys of its arguments with their types.
_READERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "numbers": (
        Numbers,
        {"decimal": str, "unit": str, "currency": str | None, "is_boolean": bool, "largest": float},
    ),
    "dates": (
        Dates,
        {"order": str, "zone": str | int | None, "has_dst": bool | None, "first_year": int}
        | {"low": float, "high": float},
    ),
    "durations": (Durations, {"omits_hours": bool | None, "has_minutes": bool}),
    "categories": (Categories, {"categories": list, "aliases": dict, "novelty": float}),
    "nothing": (type(None), {}),
}
_HOLDS = {cls: name for name, (cls, _) in _READERS.items()}


def store_column(column: Encoding) -> State:
    """Return the stored form."""
    holds = _HOLDS[type(column.reader)]
    state = {"holds": holds} | {key: getattr(column.reader, key) for key in _READERS[holds][1]}
    if holds == "categories":
        return state | {"features": column.features}
    if column.codes is not None:
        state |= {"features": column.features, "codes": column.codes}
    return state | {"scales": list(column.scales), "cycles": list(column.cycles)}


def restore_column(state: State) -> Encoding:
    """Undo `store_column`."""
    cls, keys = _READERS[state["holds"]]
    reader = cls(*(state[key] for key in keys))
    if cls is Categories:
        return Encoding(reader, features=state["features"])
    return Encoding(
        reader, state["scales"], state["cycles"], state.get("features"), state.get("codes")
    )


def stored_width(state: State) -> int:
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
        return width
    require(state.get("decimal", ".") in ("", ".", ","), "a column")
    require(state.get("order", "dmy") in ("", "dmy", "mdy", "ymd"), "a column")
    require(set(state["cycles"]) <= set(PERIODS if holds == "dates" else ()), "a column")
    require(len(state["scales"]) == (holds != "nothing") + 2 * len(state["cycles"]), "a column")
    if holds == "dates":
        try:
            Dates(zone=state["zone"]).time_zone()
        except ValueError as error:
            raise RefusalError(f"needs time-zone data. {error}") from None
    for scale in state["scales"]:
        n_ramps = len(scale["ramp_means"])
        require(is_floats(scale["ramp_means"], n_ramps), "a column")
        require(is_floats(scale["edges"], n_ramps and n_ramps + 1), "a column")
        require((np.diff(scale["edges"]) > 0).all(), "a column")
        require(all(isinstance(scale.get(end, 0), Real) for end in ("low", "high")), "a column")
        require(scale["scale"] >= 0 and isinstance(scale["median"], Real), "a column")
    width = 0
    if "codes" in state or "features" in state:
        codes, width = state["codes"], np.shape(state["features"])[-1]
        require(holds == "numbers" and isinstance(codes, np.ndarray), "a column")
        require(codes.ndim == 1 and len(codes) and (np.diff(codes) > 0).all(), "a column")
        require(is_floats(state["features"], len(codes) + 1, width), "a column")
    return width + sum(map(width_of, state["scales"]))
