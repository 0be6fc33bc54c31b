"""The features of a numeric variable: a missing indicator, a scaled value, and one for each bin.

A variable's fitted statistics are a dict, which is stored as it is. "has_gaps" says whether any
value was missing. "median" and "scale" standardise it, and "low" and "high" are its extremes.
"edges" bound its bins, and "ramp_means" has the mean of each bin's feature. Values are divided by 4
throughout, so that no difference overflows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastnn._basics.arrays import FLOAT64, Floats, Indices, as_dense, is_sparse
from fastnn._files.state import State

_BIN_GAIN = 2.0
_MIN_OUTLIERS = 5  # At least this many values at each end of a column may be outliers.
_BLOCK_ENTRIES = 2**16
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 5e-7, 1e-14  # relative errors after a few operations
_MAX_ROUNDING, _EXACT_INTEGERS = 0.8 / 4, 2**53 / 4


def fit_statistics(variables: Any, n_bins: list[int]) -> list[State]:
    """Return the statistics of each column of a dense or CSC matrix, except for its extremes."""
    n_rows, n_variables = variables.shape
    summaries, rest = np.zeros((3, n_variables)), np.arange(n_variables)
    if is_sparse(variables):
        summaries = _summarise_sparse(variables)
        rest = np.flatnonzero(5 * np.diff(variables.indptr) >= n_rows)
    step = max(1, _BLOCK_ENTRIES // n_rows)
    for first in range(0, len(rest), step):
        block = rest[first : first + step]
        summaries[:, block] = _summarise(as_dense(variables[:, block]).T / 4)
    statistics, empty = [], np.empty(0)
    for j, (has_missing, median, spread) in enumerate(summaries.T.tolist()):
        stats = {"has_gaps": bool(has_missing), "median": median, "scale": spread}
        stats |= {"edges": empty, "ramp_means": empty}
        if spread and n_bins[j] > 1:
            stats |= _fit_bins(as_dense(variables[:, j : j + 1])[:, 0] / 4, n_bins[j])
        statistics.append(stats)
    return statistics


def _summarise(x: Floats) -> Any:
    """Return for each row of x whether it has missing values, its median, and its spread."""
    x = np.sort(np.ascontiguousarray(x))  # NaNs sort last.
    counts = np.count_nonzero(x == x, axis=1)[:, np.newaxis]
    positions = np.maximum(counts - 1, 0) * np.array([0.25, 0.5, 0.75])
    below, above = (np.take_along_axis(x, f(positions).astype(int), 1) for f in (np.floor, np.ceil))
    low, median, high = np.nan_to_num(below + (above - below) * (positions % 1)).T
    # Both IQR / 1.35 and 1.25 times the mean absolute deviation estimate a normal standard
    # deviation. The second is used if the quartiles coincide.
    deviation = np.nansum(np.abs(x - median[:, np.newaxis]) / np.maximum(counts, 1), axis=1)
    rounding = _rounding_error(median, deviation, np.minimum(deviation, 1e3))
    spread = np.where(high - low > rounding, (high - low) / 1.35, 1.25 * deviation)
    spread *= np.fmax.reduce(x, axis=1) - x[:, 0] > _rounding_error(median, 0, 0)
    return counts[:, 0] % x.shape[1] > 0, median, spread


def _summarise_sparse(variables: Any) -> Floats:
    """Summarise the columns of a sparse matrix likewise, assuming that their quartiles are zero."""
    (n_rows, n_variables), x = variables.shape, variables.data
    owners = np.repeat(np.arange(n_variables), np.diff(variables.indptr))
    n_missing = np.bincount(owners[x != x], minlength=n_variables)
    terms = np.nan_to_num(np.abs(x)) / 4 / np.maximum(n_rows - n_missing, 1)[owners]
    return np.array([n_missing > 0, 0 * n_missing, 1.25 * np.bincount(owners, terms, n_variables)])


def _rounding_error(values: Floats, spread: Any, size: Any) -> Floats:
    """Bound the rounding error of values in a column with this spread and typical magnitude.

    The bound allows for float32 arithmetic, unless that would blur the column, as it would Unix
    times. It also allows for cancellation between values of the typical magnitude. It stays below
    1, because different whole numbers may be different codes.
    """
    in_float32 = np.minimum(_SINGLE_ROUNDING * abs(values), 1e-4 * spread)
    rounding = np.maximum(in_float32, _DOUBLE_ROUNDING * np.maximum(abs(values), size))
    return np.where(abs(values) < _EXACT_INTEGERS, rounding.clip(max=_MAX_ROUNDING), rounding)


def _fit_bins(x: Floats, n_bins: int) -> State:
    known = np.sort(x)[: np.count_nonzero(x == x)]
    first, end = _range_without_outliers(known)
    usual, outliers = known[first:end], known[[max(first - 1, 0), min(end, len(known) - 1)]]
    distinct = usual[np.append(True, usual[1:] != usual[:-1])]
    low, high = distinct[[len(distinct) // 10, -1 - len(distinct) // 10]]

    def deduplicated(values: Floats) -> Floats:
        """Drop each value that differs from the one before it only by rounding."""
        rounding = _rounding_error(values[1:], high - low, max(abs(low), abs(high)))
        return values[np.append(True, np.diff(values) > rounding)]

    edges = deduplicated(np.unique(_quantiles(usual, np.linspace(0, 1, n_bins + 1))))
    # Repeated values merge quantiles, so quantiles of the distinct values replace the lost bins.
    extra = np.linspace(0, 1, max(n_bins + 3 - len(edges), 2))
    edges = np.union1d(edges, distinct[np.rint((len(distinct) - 1) * extra).astype(int)])
    # The outliers at each end get a bin of their own, which ends at the nearest of them.
    edges = deduplicated(np.union1d(edges, outliers))
    if len(edges) < 3:  # A single bin would only repeat the scaled value.
        return {}
    known = known.clip(edges[0], edges[-1])
    ends = np.append(known.searchsorted(edges[1:-1]), len(known))
    bins = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0))
    within = np.bincount(bins, (known - edges[bins]) / np.diff(edges)[bins], len(ends))
    beyond = len(known) - ends
    return {"edges": edges, "ramp_means": (within + beyond) / len(known)}


def _range_without_outliers(ascending: Floats) -> tuple[int, int]:
    """Return the slice that leaves out a few values which lie far beyond all the others."""
    count = min(max(len(ascending) // 500, _MIN_OUTLIERS), len(ascending) // 20)
    low, high = ascending[[count, -1 - count]].tolist()
    first = ascending.searchsorted(low - (high - low))
    return int(first), int(ascending.searchsorted(high + (high - low), "right"))


def _quantiles(ascending: Floats, levels: Floats) -> Floats:
    """Return what `np.quantile` does, without its cost of partitioning the values again."""
    t, positions = np.modf((len(ascending) - 1) * levels)
    a, b = (ascending.take(positions.astype(int) + step, mode="clip") for step in (0, 1))
    return np.where(t < 0.5, a + (b - a) * t, b - (b - a) * (1 - t))


def extremes(variables: Any) -> list[State]:
    """Return the lowest and the highest value of each column, or NaN if it has none."""
    if is_sparse(variables):
        known = variables.copy()
        known.data = np.nan_to_num(known.data)  # Such a column is nearly all zeros anyway.
        ends = [end.toarray().ravel() for end in (known.min(axis=0), known.max(axis=0))]
    else:
        ends = [np.fmin.reduce(variables), np.fmax.reduce(variables)]
    return [{"low": low, "high": high} for low, high in (np.transpose(ends) / 4).tolist()]


def extrapolation_distances(variables: Floats, statistics: list[State]) -> Floats:
    """Return how far values lie beyond the training range, in quarters of that range.

    A missing value counts as 1 in a varying column that had none. So does a new value in a constant
    column.
    """
    low, high, has_missing = (
        np.array([s[key] for s in statistics]) for key in ("low", "high", "has_gaps")
    )
    beyond = np.fmax(np.fmax(low - variables / 4, variables / 4 - high), 0)
    rounding = _rounding_error(np.fmax(abs(low), abs(high)), 0, 0)
    with np.errstate(all="ignore"):
        varies, spans = high - low > rounding, np.minimum(beyond / (high - low) * 4, 1e9)
    distances = np.where(varies, spans, beyond > rounding)
    return np.where(variables == variables, distances, np.logical_not(has_missing) & varies)


def n_features_of(stats: State) -> int:
    """Count a variable's features."""
    return bool(stats["has_gaps"]) + bool(stats["scale"]) + len(stats["ramp_means"])


def bin_gain(stats: State) -> float:
    """Return the factor on the bins' features, which keeps them from outweighing the value."""
    return _BIN_GAIN / len(stats["edges"]) ** 0.5


def clip_limit(stats: State) -> float:
    """Return the distance from the median at which values are clipped to avoid overflow."""
    return min(1e9 * float(stats["scale"]), 1.7e308)


def smooth_clip(z: Any, sqrt: Callable[[Any], Any]) -> Any:
    """Map a float or an array into (-3, 3), as RealMLP does (Holzmüller et al., 2024)."""
    return z / sqrt(1 + z * z / 9)


def bin_fraction(x: Any, low: Any, high: Any) -> Any:
    """Return how far a float or an array lies through a bin, from 0 at `low` to 1 at `high`."""
    return (x - low) / (high - low)


def missing_indicator(x: Floats) -> Any:
    """Return 1 where a value is missing, and 0 elsewhere."""
    return 1.0 * (x != x)


def scaled_value(x: Floats, median: Floats, scale: Floats, limit: Floats) -> Floats:
    """Standardise and clip smoothly. A missing value counts as the median."""
    centred = np.where(x == x, x / 4 - median, 0)
    return smooth_clip(np.minimum(np.maximum(centred, -limit), limit) / scale, np.sqrt)


class Bins:
    """The bins of several variables, so that a single call locates all their values."""

    def __init__(self, statistics: list[State]) -> None:
        edges = [stats["edges"] for stats in statistics]
        self._medians = np.array([stats["median"] for stats in statistics])[:, np.newaxis]
        self._edges = np.concatenate([np.empty(0), *edges])
        counts = np.array(list(map(len, edges)), np.intp)[:, np.newaxis]
        self._firsts = counts.cumsum(axis=0) - counts
        self._ends = self._edges[self._firsts], self._edges[self._firsts + counts - 1]
        self._inner = np.full((counts.max(initial=2) - 2, len(edges), 1), np.inf)
        for i, each in enumerate(edges):
            self._inner[: len(each) - 2, i, 0] = each[1:-1]

    def locate(self, values: Floats) -> tuple[Indices, Floats]:
        """Return each value's bin, and how far through that it lies. A variable is a column.

        In the piecewise-linear encoding (Gorishniy et al., 2022), that fraction is the bin's
        feature. Those of earlier bins are 1, and those of later ones 0. A missing value counts as
        the median.
        """
        x = np.divide(values.T, 4, order="C")
        x = np.where(x == x, x, self._medians).clip(*self._ends)
        # Vectorised comparisons with all the edges are faster than a binary search.
        bins = np.add.reduce(self._inner <= x, dtype=np.uint16)
        lower = self._firsts + bins
        return bins.T, bin_fraction(x, self._edges.take(lower), self._edges[1:].take(lower)).T


class FormulaGroup(NamedTuple):
    """All the features that use one formula, so that a single call computes them."""

    formula: Callable[..., Floats]
    sources: Indices  # the variable that each is computed from
    positions: Indices  # their positions among all the features
    constants: tuple[Floats, ...]


def group_by_formula(statistics: list[State], starts: list[int]) -> list[FormulaGroup]:
    """Group the features other than bins by formula. `starts` has each variable's first one."""
    entries: dict[Any, list[Any]] = {missing_indicator: [], scaled_value: []}
    for source, (stats, position) in enumerate(zip(statistics, starts, strict=True)):
        median, spread = stats["median"], float(stats["scale"])
        own: list[Any] = [(missing_indicator,)] if stats["has_gaps"] else []
        if spread:
            own.append((scaled_value, median, spread, clip_limit(stats)))
        for offset, (formula, *constants) in enumerate(own):
            entries[formula].append((source, position + offset, *constants))
    tables = {
        formula: np.array(rows, FLOAT64).T.copy() for formula, rows in entries.items() if rows
    }
    return [
        FormulaGroup(formula, table[0].astype(np.intp), table[1].astype(np.intp), tuple(table[2:]))
        for formula, table in tables.items()
    ]
