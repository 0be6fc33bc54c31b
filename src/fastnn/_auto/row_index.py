"""Recognising a saved row index, which would leak the target of a file that is sorted by it."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import fdtrc

from fastnn._auto.encoding import ColumnValues
from fastnn._basics.arrays import Floats, as_dense, is_sparse

# These are the names that pandas, polars, Arrow and R give to an unnamed index.
_UNNAMED = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_\d+__|level_0|\.\.\.1")
_IDENTIFIER = re.compile(
    r"(?i:(.*[_ .])?idx?|index|row.?(id|names?|nr|num(ber)?)?|s[lr]?\W*no\.?|#)|.*[a-z]I[dD]|N[or]"
)
_TIME = re.compile(r"(?i)time|date|hour|day|week|month|quarter|year|period")
_MIN_ROWS, _MAX_BINS, _SIGNIFICANCE = 20, 20, 1e-3


def find_counters(values: ColumnValues, names: dict[int, Any]) -> dict[int, bool]:
    """Find the counters: the columns of whole numbers that number the rows, and are not times.

    `names` has the candidates, by their position in `values.numbers`. A counter repeats no number,
    and either is named like an index or skips few numbers. The result says which have such a name.
    """
    numbers, counters, n_rows = values.numbers, {}, values.numbers.shape[0]
    spans: Any = numbers.max(axis=0) - numbers.min(axis=0) if names else np.empty(0)
    spans = np.ravel(spans.toarray() if is_sparse(spans) else spans)
    is_dense = (n_rows - 1 <= spans) & (spans < 2 * n_rows) & (n_rows >= _MIN_ROWS)
    for i, name in names.items():
        is_unnamed = bool(_UNNAMED.fullmatch(name := str(name)))
        is_named = is_unnamed or bool(_IDENTIFIER.fullmatch(name))
        if (is_named or is_dense[i]) and not _TIME.search(name):
            x = _column(numbers, i)
            is_count = np.array_equal(x, x.round()) and not 1800 < x.min() <= x.max() < 2100
            if is_count and (is_unnamed or len(np.unique(x)) == n_rows):
                counters[i] = is_named
    return counters


def row_indexes(values: ColumnValues, counters: dict[int, bool], targets: Any) -> list[int]:
    """Return the counters that should be ignored.

    There are two signs of a row index: its name, and a target that is sorted by it. A counter with
    only one sign is kept if it predicts the target and no other column does. All are kept if there
    is no other column.
    """
    if not counters:
        return []
    y = _ranks(targets.reshape(len(targets), -1)[:, 0])
    columns = {i: _column(values.numbers, i) for i in counters}
    signs = {i: counters[i] + _is_sorted(y[x.argsort(kind="stable")]) for i, x in columns.items()}
    candidates = [i for i in counters if signs[i]]
    n_others = values.numbers.shape[1] + len(values.times) + len(values.codes) - len(candidates)
    if not n_others:
        return []
    predictive = [i for i in candidates if signs[i] == 1 and _explains(_bins(columns[i]), y, 1)]
    if predictive and any(_explains(bins, y, n_others) for bins in _other_bins(values, candidates)):
        return candidates
    return [i for i in candidates if i not in predictive]


def _column(numbers: Any, i: int) -> Floats:
    return as_dense(numbers[:, i : i + 1])[:, 0]


def _ranks(x: Any) -> Floats:
    """Return the fraction of the values that are below each one, counting half of its ties."""
    _, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[inverse] / len(x)


def _is_sorted(y: Floats) -> bool:
    """Say whether values fall, or rise, under a tenth as often as they would in a random order."""
    steps, frequencies = np.diff(y), np.unique(y, return_counts=True)[1] / len(y)
    n_reversals = min((steps < 0).sum(), (steps > 0).sum())
    return bool(n_reversals < len(y) * (1 - frequencies @ frequencies) / 20)


def _bins(x: Floats) -> Any:
    return (_ranks(x) * min(len(x) ** 0.5 // 2 + 1, _MAX_BINS)).astype(int)


def _other_bins(values: ColumnValues, left_out: list[int]) -> Iterator[Any]:
    yield from values.codes.values()
    yield from map(_bins, values.times.values())
    for i in np.setdiff1d(np.arange(values.numbers.shape[1]), left_out):
        yield _bins(_column(values.numbers, i))


def _explains(bins: Any, y: Floats, n_tests: int) -> bool:
    """Test whether the bins' mean targets differ, by a one-way analysis of variance."""
    counts, centred = np.bincount(bins), y - y.mean()
    between = (np.bincount(bins, centred) ** 2 / counts.clip(1)).sum()
    within, n_bins = max(centred @ centred - between, 1e-12), np.count_nonzero(counts)
    ratio = between / max(n_bins - 1, 1) / within * (len(y) - n_bins)
    return bool(fdtrc(n_bins - 1, len(y) - n_bins, ratio) < _SIGNIFICANCE / n_tests)
