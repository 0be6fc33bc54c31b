"""Turning columns into features that a network learns from quickly.

The fitted state of a column is a dict of plain values, which outlives any library's version.
"""

from collections import Counter
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastnn._auto.columns import Column, as_number, columns_of
from fastnn._basics.arrays import FLOAT32, Floats, Indices
from fastnn._basics.memory import check_fits
from fastnn._files.state import State, is_floats, require

_MOST_BINS, _BINS_IN_ALL, _RAMP_GAIN = 48, 400, 2.0
_MOST_INDICATORS, _LEAST_COUNT = 48, 3
_PRIOR_ROWS = 10  # a category's mean target is shrunk as if by this many average rows


class Features(NamedTuple):
    """Encoded rows. Column j became ``values[:, bounds[j] : bounds[j + 1]]``."""

    values: Floats
    bounds: Indices


def fit_columns(table: Any, targets: Floats, folds: Indices) -> tuple[list[State], Features]:
    """Return each column's state, and the features of the training rows.

    `targets` has a column for each class or standardised output.
    """
    columns = list(columns_of(table))
    numeric = [column.holds_numbers() for column in columns]
    n_bins = int(min(_MOST_BINS, len(folds) ** 0.5 / 3, _BINS_IN_ALL / max(sum(numeric), 1)))
    states, blocks = [], []
    for column, is_numeric in zip(columns, numeric, strict=True):
        if is_numeric:
            from_text = column.holds_text()
            states.append(_fit_numbers(column.numbers(from_text), n_bins))
            # A column with no values to learn from may well hold words later.
            states[-1]["words_are_gaps"] = from_text or not len(states[-1]["edges"])
            block = _features(column, states[-1])
        else:
            state, block = _fit_categories(column.categories(), targets, folds)
            states.append(state)
        blocks.append(block.astype(FLOAT32))
        check_fits(8 * len(folds) * sum(block.shape[1] for block in blocks), "The encoded table")
    bounds = np.cumsum([0, *(block.shape[1] for block in blocks), 1])
    return states, Features(_joined(blocks), bounds)


def encode(table: Any, states: list[State]) -> Floats:
    """Return the features of any rows."""
    return _joined([_features(*pair) for pair in zip(columns_of(table), states, strict=True)])


def _joined(blocks: list[Floats]) -> Floats:
    """Join the blocks, with a column of zeros in case every one is empty."""
    return np.hstack([*blocks, np.zeros((len(blocks[0]), 1))], dtype=FLOAT32, casting="same_kind")


def _features(column: Column, state: State) -> Floats:
    if "categories" in state:
        return state["features"][_codes(column.categories(), state["categories"])]
    return _number_features(column.numbers(state["words_are_gaps"]), state)


def _fit_numbers(x: Floats, n_bins: int) -> State:
    known = x[~np.isnan(x)] / 4  # so that no difference overflows
    has_gaps, distinct = 0 < len(known) < len(x), np.unique(known)
    if len(distinct) < 2:
        return {"has_gaps": has_gaps, "edges": distinct[:0]}
    low, median, high = np.quantile(known, [0.25, 0.5, 0.75])
    # For normal data either is the standard deviation. The second serves if most values are alike.
    scale = (high - low) / 1.35 or 1.25 * np.abs(known - median).mean()
    edges = np.unique(np.quantile(known, np.linspace(0, 1, max(n_bins, 1) + 1)))
    spare = np.linspace(0, 1, max(n_bins + 3 - len(edges), 2))  # bins lost to repeated values
    edges = np.union1d(edges, np.quantile(distinct, spare, method="nearest"))
    state = {"has_gaps": has_gaps, "median": median, "scale": scale, "edges": edges}
    return state | {"ramp_means": _ramps(known, edges).mean(axis=0)}


def _ramps(x: Floats, edges: Floats) -> Floats:
    """Encode piecewise linearly (Gorishniy et al., 2022): each ramp rises through its bin."""
    if len(edges) < 3:  # one ramp would only repeat the value
        return np.empty((len(x), 0))
    return (np.clip(x[:, np.newaxis], edges[:-1], edges[1:]) - edges[:-1]) / np.diff(edges)


def _number_features(x: Floats, state: State) -> Floats:
    missing, edges = np.isnan(x), state["edges"]
    parts = [missing] if state["has_gaps"] else [np.empty((len(x), 0))]
    if len(edges):
        x = np.where(missing, state["median"], x / 4)
        with np.errstate(over="ignore"):
            z = np.clip((x - state["median"]) / state["scale"], -1e9, 1e9)
        parts.append(z / np.hypot(1, z / 3))  # RealMLP's smooth clip (Holzmüller et al., 2024)
        ramps = _ramps(x, edges) - state["ramp_means"]
        parts.append(ramps * (_RAMP_GAIN / len(edges) ** 0.5))
    return np.column_stack(parts)


def _codes(values: list[str | None], categories: list[str | None]) -> Indices:
    """Return the position of each value. One that is new gets the position after the last."""
    positions = {category: i for i, category in enumerate(categories)}
    if new := set(values) - positions.keys():
        # A file's reader may spell one code as "01" in one batch, and as 1 in the next.
        numbers = [as_number(category) for category in categories]
        counts = Counter(numbers)
        by_number = {x: i for i, x in enumerate(numbers) if x == x and counts[x] == 1}
        positions |= {value: by_number.get(as_number(value), len(categories)) for value in new}
    return np.array([positions[value] for value in values])


def _fit_categories(
    values: list[str | None], targets: Floats, folds: Indices
) -> tuple[State, Floats]:
    """Give the common categories an indicator each, and if there are more, all a mean target."""
    categories = [category for category, _ in Counter(values).most_common()]
    codes, n_codes = _codes(values, categories), len(categories) + 1
    counts = np.bincount(codes, minlength=n_codes)
    n_common = min(_MOST_INDICATORS, (counts >= _LEAST_COUNT).sum()) if n_codes > 2 else 0
    features = np.eye(n_codes, n_common, dtype=FLOAT32)
    block = features[codes]
    if len(categories) > _MOST_INDICATORS:
        # A row must not see its own target, so it gets the statistics of the other folds.
        own = np.empty((len(codes), targets.shape[1] + 1))
        for fold in np.unique(folds):
            others = folds != fold
            own[~others] = _statistics(codes[others], targets[others], n_codes)[codes[~others]]
        features = np.hstack([features, _statistics(codes, targets, n_codes)], dtype=FLOAT32)
        block = np.hstack([block, own])
    return {"categories": categories, "features": features}, block


def _statistics(codes: Indices, targets: Floats, n_codes: int) -> Floats:
    """Return each category's shrunken mean targets, and a measure of its frequency."""
    counts = np.bincount(codes, minlength=n_codes)
    sums = [np.bincount(codes, column - column.mean(), n_codes) for column in targets.T]
    return np.column_stack([*(2 * s / (counts + _PRIOR_ROWS) for s in sums), np.log1p(counts) / 4])


def stored_width(column: State) -> int:
    """Check a stored column, and return how many features it becomes."""
    if "categories" in column:
        width = np.shape(column["features"])[-1]
        require(is_floats(column["features"], len(column["categories"]) + 1, width), "a column")
        return width
    n_edges = len(column["edges"])
    n_ramps = n_edges - 1 if n_edges > 2 else 0
    require(is_floats(column["edges"], n_edges), "a column")
    require(isinstance(column["words_are_gaps"], bool), "a column")
    if n_edges:
        require(column["scale"] > 0 and isinstance(column["median"], Real), "a column")
        require(is_floats(column["ramp_means"], n_ramps), "a column")
    return bool(column["has_gaps"]) + bool(n_edges) + n_ramps
