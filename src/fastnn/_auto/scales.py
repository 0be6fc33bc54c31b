"""How a signal, which is one number for each row, becomes features.

A scale is a dict of plain values. It measures in quarters, so that no difference overflows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastnn._basics.arrays import FLOAT64, Floats, Indices, as_dense, is_sparse
from fastnn._files.state import State

_RAMP_GAIN = 2.0
_BLOCK_ENTRIES = 2**20
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 5e-7, 1e-14  # of a value, after some operations
_MOST_ROUNDING, _EXACT_INTEGERS = 0.8 / 4, 2**53 / 4


def fit_scales(signals: Any, n_bins: list[int]) -> list[State]:
    """Return the scale of each column of a dense or CSC matrix."""
    n_rows, n_signals = signals.shape
    summaries, rest = np.zeros((3, n_signals)), np.arange(n_signals)
    if is_sparse(signals):
        summaries = _summarise_rare(signals)
        rest = np.flatnonzero(5 * np.diff(signals.indptr) >= n_rows)
    step = max(1, _BLOCK_ENTRIES // n_rows)
    for first in range(0, len(rest), step):
        block = rest[first : first + step]
        summaries[:, block] = _summarise(as_dense(signals[:, block]).T / 4)
    scales, nothing = [], np.empty(0)
    for j, (has_gaps, median, spread) in enumerate(summaries.T.tolist()):
        scale = {"has_gaps": bool(has_gaps), "median": median, "scale": spread}
        scale |= {"edges": nothing, "ramp_means": nothing}
        if spread and n_bins[j] > 1:
            scale |= _fit_ramps(as_dense(signals[:, j : j + 1])[:, 0] / 4, n_bins[j])
        scales.append(scale)
    return scales


def _summarise(x: Floats) -> Any:
    """Say of each row whether it has gaps, and find its median and its spread."""
    x = np.sort(np.ascontiguousarray(x))  # with the gaps last
    counts = np.count_nonzero(x == x, axis=1)[:, np.newaxis]
    places = np.maximum(counts - 1, 0) * np.array([0.25, 0.5, 0.75])
    below, above = (np.take_along_axis(x, f(places).astype(int), 1) for f in (np.floor, np.ceil))
    low, median, high = np.nan_to_num(below + (above - below) * (places % 1)).T
    # For normal data either is the standard deviation. The second serves if most values are alike.
    deviation = np.nansum(np.abs(x - median[:, np.newaxis]) / np.maximum(counts, 1), axis=1)
    rounding = _rounding(median, deviation, np.minimum(deviation, 1e3))
    spread = np.where(high - low > rounding, (high - low) / 1.35, 1.25 * deviation)
    spread *= np.fmax.reduce(x, axis=1) - x[:, 0] > _rounding(median, 0, 0)
    return counts[:, 0] % x.shape[1] > 0, median, spread


def _summarise_rare(signals: Any) -> Floats:
    """Do the same for the columns of a sparse matrix, as if their quartiles were zero."""
    (n_rows, n_signals), x = signals.shape, signals.data
    owners = np.repeat(np.arange(n_signals), np.diff(signals.indptr))
    n_gaps = np.bincount(owners[x != x], minlength=n_signals)
    shares = np.nan_to_num(np.abs(x)) / 4 / np.maximum(n_rows - n_gaps, 1)[owners]
    return np.array([n_gaps > 0, 0 * n_gaps, 1.25 * np.bincount(owners, shares, n_signals)])


def _rounding(values: Floats, spread: Any, size: Any) -> Floats:
    """Return how far rounding may have moved some values of a column of this spread and size.

    They may have been computed in float32, unless that would blur the column, as it would a time.
    A value near zero may be the difference of two that have the column's usual size.
    Whole numbers may be codes, so no two of them differ only by rounding.
    """
    in_float32 = np.minimum(_SINGLE_ROUNDING * abs(values), 1e-4 * spread)
    rounding = np.maximum(in_float32, _DOUBLE_ROUNDING * np.maximum(abs(values), size))
    return np.where(abs(values) < _EXACT_INTEGERS, rounding.clip(max=_MOST_ROUNDING), rounding)


def _fit_ramps(x: Floats, n_bins: int) -> State:
    known = np.sort(x[x == x])
    distinct = np.unique(known)
    low, high = distinct[[len(distinct) // 10, -1 - len(distinct) // 10]]

    def apart(values: Floats) -> Floats:
        """Drop each value that differs from the one before it only by rounding."""
        rounding = _rounding(values[1:], high - low, max(abs(low), abs(high)))
        return values[np.append(True, np.diff(values) > rounding)]

    edges = apart(np.unique(np.quantile(known, np.linspace(0, 1, n_bins + 1))))
    spare = np.linspace(0, 1, max(n_bins + 3 - len(edges), 2))  # bins lost to repeated values
    edges = apart(np.union1d(edges, np.quantile(distinct, spare, method="nearest")))
    if len(edges) < 3:  # One ramp would only repeat the value.
        return {}
    known = known.clip(max=edges[-1])
    bins = np.minimum(edges.searchsorted(known, "right"), len(edges) - 1) - 1
    within = np.bincount(bins, (known - edges[bins]) / np.diff(edges)[bins], len(edges) - 1)
    beyond = len(known) - np.bincount(bins, minlength=len(edges) - 1).cumsum()
    return {"edges": edges, "ramp_means": (within + beyond) / len(known)}


def extremes(signals: Any) -> list[State]:
    """Return the lowest and the highest value of each column, or NaN if it has none."""
    if is_sparse(signals):
        known = signals.copy()
        known.data = np.nan_to_num(known.data)  # such a column is nearly all zeros anyway
        ends = [end.toarray().ravel() for end in (known.min(axis=0), known.max(axis=0))]
    else:
        ends = [np.fmin.reduce(signals), np.fmax.reduce(signals)]
    return [{"low": low, "high": high} for low, high in (np.transpose(ends) / 4).tolist()]


def extrapolation_distances(signals: Floats, scales: list[State]) -> Floats:
    """Measure how far values lie beyond the extremes, in quarters of their span.

    A gap where there were none counts as 1, and so does another value than a constant's.
    """
    low, high, has_gaps = (
        np.array([s[key] for s in scales]) for key in ("low", "high", "has_gaps")
    )
    beyond = np.fmax(np.fmax(low - signals / 4, signals / 4 - high), 0)
    rounding = _rounding(np.fmax(abs(low), abs(high)), 0, 0)
    with np.errstate(all="ignore"):
        varies, spans = high - low > rounding, np.minimum(beyond / (high - low) * 4, 1e9)
    distances = np.where(varies, spans, beyond > rounding)
    return np.where(signals == signals, distances, np.logical_not(has_gaps) & varies)


def width_of(scale: State) -> int:
    """Count a scale's features."""
    return bool(scale["has_gaps"]) + bool(scale["scale"]) + len(scale["ramp_means"])


def ramp_gain(scale: State) -> float:
    """Return the height of a scale's ramps, which keeps their sum from drowning its value."""
    return _RAMP_GAIN / len(scale["edges"]) ** 0.5


def flag(x: Floats) -> Any:
    """Mark the gaps."""
    return 1.0 * (x != x)


def squash(x: Floats, median: Floats, scale: Floats, reach: Floats) -> Floats:
    """Standardise, with RealMLP's smooth clip (Holzmüller et al., 2024)."""
    z = np.minimum(np.maximum(np.where(x == x, x / 4 - median, 0), -reach), reach) / scale
    return z / np.sqrt(1 + z * z / 9)


def ramp(x: Floats, median: Floats, low: Floats, high: Floats, mean: Floats, gain: Any) -> Floats:
    """Encode piecewise linearly (Gorishniy et al., 2022): each ramp rises through its bin."""
    x = np.minimum(np.maximum(np.where(x == x, x / 4, median), low), high)
    return ((x - low) / (high - low) - mean) * gain


class Curves(NamedTuple):
    """All the features of one formula, so that a row takes one call however many there are."""

    formula: Callable[..., Floats]
    sources: Indices  # the signal that each is made from
    places: Indices  # among the features
    constants: tuple[Floats, ...]


def curves_of(scales: list[State], starts: list[int]) -> list[Curves]:
    """Gather the features of some scales, each of which has its own from a start on."""
    entries: dict[Any, list[tuple[float, ...]]] = {flag: [], squash: [], ramp: []}
    for source, (scale, place) in enumerate(zip(scales, starts, strict=True)):
        median, spread, edges = scale["median"], float(scale["scale"]), scale["edges"].tolist()
        own: list[Any] = [(flag,)] if scale["has_gaps"] else []
        if spread:
            own.append((squash, median, spread, min(1e9 * spread, 1.7e308)))
        for i, mean in enumerate(scale["ramp_means"].tolist()):
            own.append((ramp, median, edges[i], edges[i + 1], mean, ramp_gain(scale)))
        for offset, (formula, *constants) in enumerate(own):
            entries[formula].append((source, place + offset, *constants))
    tables = {
        formula: np.array(rows, FLOAT64).T.copy() for formula, rows in entries.items() if rows
    }
    return [
        Curves(formula, table[0].astype(np.intp), table[1].astype(np.intp), tuple(table[2:]))
        for formula, table in tables.items()
    ]
