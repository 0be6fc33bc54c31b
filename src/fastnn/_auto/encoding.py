"""Turning a table into features that a network learns from quickly.

A column of numbers is one signal, and a column of dates several; `scales.py` makes features of
them. A category's features are a row of a table.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._auto.cycles import cycle_signals, visible_cycles
from fastnn._auto.reading.amounts import Numbers
from fastnn._auto.reading.categories import Categories
from fastnn._auto.reading.readers import Reader, choose_readers
from fastnn._auto.reading.tables import Table
from fastnn._auto.reading.times import Dates, Durations
from fastnn._auto.scales import curves_of, extremes, fit_scales, strangeness, width_of
from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats, Indices, Rows, as_dense, is_sparse
from fastnn._basics.memory import check_fits
from fastnn._files.state import State
from fastnn._model.scaling import Scaling

_MOST_BINS, _BINS_IN_ALL, _CYCLE_BINS = 48, 400, 6
_MOST_INDICATORS, _LEAST_COUNT = 48, 3
_PRIOR_ROWS = 10  # a category's mean target is shrunk as if by this many average rows
_BLOCK_ENTRIES = 2**15
_LEAST_SPARSE = 2**16  # entries


class Features(NamedTuple):
    """Encoded rows. Sparse ones hold the difference from `origin`, which a row of zeros has."""

    values: Any
    origin: Floats | None = None

    def rows(self) -> Rows:
        """Return the features as the loops read them."""
        if self.origin is None:
            return Rows(self.values)
        return Rows(self.values).scaled(-self.origin, np.ones_like(self.origin))

    def reading(self, scaling: Scaling | None) -> Scaling | None:
        """Return a scaling to train under, which also gives sparse rows their origin back."""
        if self.origin is None:
            return scaling
        return Scaling(-self.origin, scaling.scale if scaling else np.ones_like(self.origin))

    def followed_by(self, other: "Features") -> "Features":
        """Return these rows and then some others, stored as these are."""
        if self.origin is None:
            more = other.values if other.origin is None else other.values.toarray() + other.origin
            return Features(np.vstack([self.values, more], dtype=FLOAT32, casting="same_kind"))
        more = other.values - self.origin if other.origin is None else other.values
        return Features(
            sparse.vstack([self.values, sparse.csr_array(more)], "csr", FLOAT32), self.origin
        )


class Encoding(NamedTuple):
    """All that was learnt about one column."""

    reader: Reader
    scales: Sequence[State] = ()  # one for the value, and two for each cycle
    cycles: Sequence[str] = ()
    features: Any = None  # a row for each category, and a last one for those that are new

    @property
    def width(self) -> int:
        """The number of features."""
        return sum(map(width_of, self.scales)) if self.features is None else self.features.shape[1]


class Encoder:
    """Encodes any rows. Column j becomes the features from ``bounds[j]`` to ``bounds[j + 1]``.

    A last feature is always zero, in case there is no other.
    """

    def __init__(self, names: list[Any] | None, columns: list[Encoding]) -> None:
        self.names, self.columns = names, columns
        self.keys = list(range(len(columns))) if names is None else names
        self.unused = {key for key, c in zip(self.keys, columns, strict=True) if c.reader is None}
        self.bounds: list[int] = np.cumsum([0, *(column.width for column in columns)]).tolist()
        self.width = self.bounds[-1] + 1
        self.numbers, self.times, self.categories = _by_kind([column.reader for column in columns])
        self.scales: list[State] = []  # of each signal, with the place of its first feature
        self.starts: list[int] = []
        for j in self.numbers + self.times:
            start = self.bounds[j]
            for scale in columns[j].scales:
                self.scales.append(scale)
                self.starts.append(start)
                start += width_of(scale)
        self.curves = curves_of(self.scales, self.starts)

    def encode(self, table: Table) -> Features:
        """Return the features of a table's rows."""
        columns: list[Any] = self.columns
        times = {j: _read(table, j, columns[j].reader) for j in self.times}
        blocks = (
            columns[j].features.take(columns[j].reader.read(table.column(j)), axis=0)
            for j in self.categories
        )
        return self.assemble(_signals(table, columns, self.numbers, times), blocks)

    def strangeness(self, table: Table) -> Floats:
        """Say how unlike those of `fit` each cell is. A new category counts as 1, if unexpected."""
        columns: list[Any] = self.columns
        result, measured = np.zeros((table.n_rows, len(columns))), self.numbers + self.times
        numbers = as_dense(_signals(table, columns, self.numbers, {}))
        values = np.column_stack(
            [numbers, *(_read(table, j, columns[j].reader) for j in self.times)]
        )
        result[:, measured] = strangeness(values, [columns[j].scales[0] for j in measured])
        for j in self.categories:
            reader = columns[j].reader
            is_new = np.equal(reader.read(table.column(j)), len(reader.categories))
            result[:, j] = is_new * (1 - reader.novelty)
        return result

    def assemble(self, signals: Any, blocks: Iterable[Floats]) -> Features:
        """Join the features of the signals, and a block for each column of categories."""
        if is_sparse(signals):
            return self._assemble_sparse(signals, blocks)
        check_fits(4 * len(signals) * self.width, "The encoded table")
        values = np.zeros((len(signals), self.width), FLOAT32)
        step = max(1, _BLOCK_ENTRIES // self.width)
        for first in range(0, len(signals), step):
            some, out = signals[first : first + step], values[first : first + step]
            for formula, sources, places, constants in self.curves:
                out[:, places] = formula(some.take(sources, axis=1), *constants)
        for j, block in zip(self.categories, blocks, strict=True):
            values[:, self.bounds[j] : self.bounds[j + 1]] = block
        return Features(values)

    def _assemble_sparse(self, signals: Any, blocks: Iterable[Floats]) -> Features:
        origin, empty = np.zeros(self.width), np.empty(0, np.int32)
        parts = [(empty, empty, empty)]
        for formula, sources, places, constants in self.curves:
            origin[places] = formula(np.zeros(len(places)), *constants)
            x = signals[:, sources].tocoo()
            values = formula(x.data, *(constant[x.col] for constant in constants))
            parts.append((values - origin[places[x.col]], x.row, places[x.col]))
        for j, x in zip(self.categories, map(sparse.coo_array, blocks), strict=True):
            parts.append((x.data, x.row, x.col + self.bounds[j]))
        values, *indices = map(np.concatenate, zip(*parts, strict=True))
        shape = signals.shape[0], self.width
        matrix = sparse.csr_array((values.astype(FLOAT32), tuple(indices)), shape)
        matrix.eliminate_zeros()
        return Features(matrix, origin)


def _by_kind(readers: list[Reader]) -> list[list[int]]:
    """Return the positions of the numbers, of the times and of the categories."""
    kinds = Numbers, (Dates, Durations), Categories
    return [[j for j, reader in enumerate(readers) if isinstance(reader, k)] for k in kinds]


def _read(table: Table, j: int, reader: Any) -> Floats:
    return np.asarray(reader.read(table.column(j)), FLOAT64)


def _signals(table: Table, columns: list[Any], numbers: list[int], times: dict[int, Floats]) -> Any:
    """Return a column for each signal. The matrix is sparse if it is large and mostly zeros."""
    signals: Any
    if table.matrix is None or any(columns[j].reader.unit for j in numbers):  # it may complain
        read = [columns[j].reader.read(table.column(j)) for j in numbers]
        signals = np.array(read, FLOAT64).reshape(len(numbers), table.n_rows).T
    elif is_sparse(table.matrix):
        signals = sparse.csc_array(table.matrix.astype(FLOAT64))[:, numbers]
        signals.sum_duplicates()
        signals.eliminate_zeros()
    else:
        signals = table.matrix.take(numbers, axis=1).astype(FLOAT64, copy=False)
    if np.isinf(signals.data if is_sparse(signals) else signals).any():
        first = numbers[(abs(signals) == np.inf).nonzero()[1].min()]
        raise table.column(first).error("contains infinity. Use NaN for a missing value.")
    if times:
        more = [[x, *cycle_signals(x, list(columns[j].cycles))] for j, x in times.items()]
        join = sparse.hstack if is_sparse(signals) else np.hstack
        signals = join([signals, np.vstack([np.array(part) for part in more]).T])
    size = signals.shape[0] * signals.shape[1]
    if size < _LEAST_SPARSE:
        return as_dense(signals)
    n_entries = signals.nnz if is_sparse(signals) else np.count_nonzero(signals)
    return sparse.csc_array(signals) if 5 * n_entries < size else as_dense(signals)


class Teaching(NamedTuple):
    """What the encodings learn from, besides the table. Each has an entry for every row."""

    targets: Floats  # a column for each class or standardised output
    weights: Floats | None
    folds: Indices


def fit_encoder(
    table: Table, declared: dict[Any, str], teaching: Teaching
) -> tuple[Encoder, Features]:
    """Return the encoder of a table, and the features of its rows for training."""
    readers: list[Any] = choose_readers(table, declared)
    columns, (numbers, timed, categorical) = list(map(Encoding, readers)), _by_kind(readers)
    times = {j: _read(table, j, readers[j]) for j in timed}
    for j, seconds in times.items():
        if isinstance(readers[j], Dates):
            columns[j] = Encoding(readers[j], cycles=visible_cycles(seconds))
    signals = _signals(table, columns, numbers, times)

    most = int(min(_MOST_BINS, table.n_rows**0.5 / 3, _BINS_IN_ALL / max(len(numbers + timed), 1)))
    bins = {
        j: [most] + [min(most, _CYCLE_BINS)] * 2 * len(columns[j].cycles) for j in numbers + timed
    }
    sample = signals if teaching.weights is None else signals[in_proportion(teaching.weights)]
    fitted = fit_scales(sample, [count for counts in bins.values() for count in counts])
    scales = iter([a | b for a, b in zip(fitted, extremes(signals), strict=True)])
    for j, counts in bins.items():
        own = [next(scales) for _ in counts]
        for scale in own[1:]:  # one flag serves the column
            scale["has_gaps"] = False
        columns[j] = Encoding(readers[j], own, columns[j].cycles)

    blocks = []
    for j in categorical:
        codes = np.array(readers[j].read(table.column(j)))
        features, block = _fit_categories(codes, len(readers[j].categories) + 1, teaching)
        columns[j] = Encoding(readers[j], features=features)
        blocks.append(block)
    encoder = Encoder(table.names, columns)
    return encoder, encoder.assemble(signals, (block() for block in blocks))


def in_proportion(weights: Floats) -> Indices:
    """Return as many rows as there are, each about as often as its weight says."""
    totals = np.cumsum(weights)
    return totals.searchsorted((np.arange(len(totals)) + 0.5) / len(totals) * totals[-1])


def _fit_categories(codes: Indices, n_codes: int, teaching: Teaching) -> tuple[Floats, Any]:
    """Give the common categories an indicator each, and if there are more, all a mean target.

    Return the table of features, and a function that makes those of the training rows.
    """
    targets, weights, folds = teaching
    counts = np.bincount(codes, minlength=n_codes)
    n_common = min(_MOST_INDICATORS, (counts >= _LEAST_COUNT).sum()) if n_codes > 2 else 0
    indicators = np.eye(n_codes, n_common, dtype=FLOAT32)
    if n_codes - 1 <= _MOST_INDICATORS:
        return indicators, lambda: indicators[codes]
    weights = np.ones(len(codes)) if weights is None else weights
    # A row must not see its own target, so it gets the statistics of the other folds.
    own = np.empty((len(codes), targets.shape[1] + 1), FLOAT32)
    for fold in np.unique(folds):
        others = folds != fold
        statistics = _statistics(codes[others], targets[others], weights[others], n_codes)
        own[~others] = statistics[codes[~others]]
    features = np.hstack([indicators, _statistics(codes, targets, weights, n_codes)], dtype=FLOAT32)
    return features, lambda: np.hstack([features[codes, :n_common], own])


def _statistics(codes: Indices, targets: Floats, weights: Floats, n_codes: int) -> Floats:
    """Return each category's shrunken mean targets, and a measure of its frequency."""
    counts = np.bincount(codes, weights, n_codes)
    centred = targets - np.average(targets, axis=0, weights=weights)
    sums = [np.bincount(codes, weights * column, n_codes) for column in centred.T]
    return np.column_stack([*(2 * s / (counts + _PRIOR_ROWS) for s in sums), np.log1p(counts) / 4])
