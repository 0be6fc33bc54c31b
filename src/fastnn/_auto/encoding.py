"""Turning a table into features that a network learns from quickly.

A column of numbers is one signal, and a column of dates several; `scales.py` makes features of
them. A category's features are a row of a table. Integers that may be codes get both.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._auto.cycles import cycle_signals, visible_cycles
from fastnn._auto.features import Features
from fastnn._auto.reading.amounts import Numbers
from fastnn._auto.reading.categories import Categories
from fastnn._auto.reading.readers import Reader
from fastnn._auto.reading.tables import Table
from fastnn._auto.reading.times import Dates, Durations
from fastnn._auto.scales import curves_of, extrapolation_distances, extremes, fit_scales, width_of
from fastnn._auto.target_encoding import TargetEncoder, TargetEncoders, integer_codes
from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats, Indices, as_dense, is_sparse
from fastnn._basics.memory import check_fits
from fastnn._files.state import State

_MOST_BINS, _BINS_IN_ALL, _CYCLE_BINS = 48, 400, 6
_MOST_INDICATORS, _LEAST_COUNT = 48, 3
_BLOCK_ENTRIES = 2**15
_LEAST_SPARSE = 2**16  # entries


class Values(NamedTuple):
    """The values of a table, as its readers read them. The dicts go by the column's position."""

    numbers: Any  # a dense or CSC matrix of the columns of numbers
    times: dict[int, Floats]  # in seconds
    codes: dict[int, Indices]  # of categories

    @classmethod
    def read(cls, table: Table, readers: list[Any]) -> "Values":
        """Read every column that has a reader."""
        numbers, times, categories = _by_kind(readers)
        return cls(
            _read_numbers(table, readers, numbers),
            {j: np.asarray(readers[j].read(table.column(j)), FLOAT64) for j in times},
            {j: np.asarray(readers[j].read(table.column(j))) for j in categories},
        )

    def matrices(self) -> list[Any]:
        """Return all the values, in matrices and vectors that have a row for each of the table."""
        return [self.numbers, *self.times.values(), *self.codes.values()]

    def take(self, rows: Indices) -> "Values":
        """Return some rows."""
        times = {j: x[rows] for j, x in self.times.items()}
        return Values(self.numbers[rows], times, {j: x[rows] for j, x in self.codes.items()})

    def without(self, numbers: Collection[int], codes: Collection[int] = ()) -> "Values":
        """Leave out some columns: of numbers by their place among those, and of categories."""
        kept = [i for i in range(self.numbers.shape[1]) if i not in numbers]
        matrix = _by_density(self.numbers[:, kept]) if numbers else self.numbers
        return Values(matrix, self.times, {j: x for j, x in self.codes.items() if j not in codes})

    def followed_by(self, other: "Values") -> "Values":
        """Return these rows and then some others."""
        both = [self.numbers, other.numbers]
        is_any_sparse = any(map(is_sparse, both))
        return Values(
            sparse.vstack([*map(sparse.csc_array, both)], "csc")
            if is_any_sparse
            else np.vstack(both),
            {j: np.append(x, other.times[j]) for j, x in self.times.items()},
            {j: np.append(x, other.codes[j]) for j, x in self.codes.items()},
        )


class Encoding(NamedTuple):
    """All that was learnt about one column."""

    reader: Reader
    scales: Sequence[State] = ()  # one for the value, and two for each cycle
    cycles: Sequence[str] = ()
    features: Any = None  # a row for each category or code, and a last one for those that are new
    codes: Any = None  # the sorted integers that have such a row, in a column of numbers

    def group_widths(self) -> list[int]:
        """Count the features of the value, of each cycle, and of any table."""
        widths = list(map(width_of, self.scales))
        groups = widths[:1] + [a + b for a, b in zip(widths[1::2], widths[2::2], strict=True)]
        return groups + ([] if self.features is None else [self.features.shape[1]]) or [0]

    def rows_of(self, x: Any) -> Any:
        """Return the row of `features` for each number."""
        rows = self.codes.searchsorted(x)
        return np.where(self.codes.take(rows, mode="clip") == x, rows, len(self.codes))


class Encoder:
    """Encodes any rows. Column j becomes the features from ``bounds[j]`` to ``bounds[j + 1]``.

    A last feature is always zero, in case there is no other.
    """

    def __init__(self, names: list[Any] | None, columns: list[Encoding]) -> None:
        self.names, self.columns = names, columns
        self.keys = list(range(len(columns))) if names is None else names
        self.unused = {key for key, c in zip(self.keys, columns, strict=True) if c.reader is None}
        widths = [sum(column.group_widths()) for column in columns]
        self.bounds: list[int] = np.cumsum([0, *widths]).tolist()
        self.width = self.bounds[-1] + 1
        self.numbers, self.times, self.categories = _by_kind([column.reader for column in columns])
        self.integer_codes = [j for j in self.numbers if columns[j].codes is not None]
        self.scales: list[State] = []  # of each signal, with the place of its first feature
        self.starts: list[int] = []
        for j in self.numbers + self.times:
            start = self.bounds[j]
            for scale in columns[j].scales:
                self.scales.append(scale)
                self.starts.append(start)
                start += width_of(scale)
        self.curves = curves_of(self.scales, self.starts)

    def read(self, table: Table) -> Values:
        """Return the values of a table's rows."""
        return Values.read(table, [column.reader for column in self.columns])

    def signal(self, values: Values, j: int) -> Floats:
        """Return the values of a column of numbers or times."""
        if j in values.times:
            return values.times[j]
        return as_dense(values.numbers[:, [self.numbers.index(j)]])[:, 0]

    def table_positions(self, j: int) -> Indices:
        """Return the positions of the features that a column takes from its table."""
        end = self.bounds[j + 1]
        return np.arange(end - self.columns[j].features.shape[1], end)

    def encode(self, values: Values) -> Features:
        """Return the features of some rows."""
        columns, signals = self.columns, _signals(values, self.columns)
        rows = {j: columns[j].rows_of(self.signal(values, j)) for j in self.integer_codes}
        if is_sparse(signals):
            return self._encode_sparse(signals, values.codes | rows)
        check_fits(4 * len(signals) * self.width, "The encoded table")
        features = np.zeros((len(signals), self.width), FLOAT32)
        step = max(1, _BLOCK_ENTRIES // self.width)
        for first in range(0, len(signals), step):
            some, out = signals[first : first + step], features[first : first + step]
            for formula, sources, places, constants in self.curves:
                out[:, places] = formula(some.take(sources, axis=1), *constants)
        for j, codes in (values.codes | rows).items():
            table, end = columns[j].features, self.bounds[j + 1]
            features[:, end - table.shape[1] : end] = table.take(codes, axis=0)
        return Features(features)

    def _encode_sparse(self, signals: Any, table_rows: dict[int, Indices]) -> Features:
        origin, empty = np.zeros(self.width), np.empty(0, np.int32)
        parts = [(empty, empty, empty)]
        for formula, sources, places, constants in self.curves:
            origin[places] = formula(np.zeros(len(places)), *constants)
            x = signals[:, sources].tocoo()
            values = formula(x.data, *(constant[x.col] for constant in constants))
            parts.append((values - origin[places[x.col]], x.row, places[x.col]))
        for j, codes in table_rows.items():
            x = sparse.coo_array(self.columns[j].features.take(codes, axis=0))
            parts.append((x.data, x.row, self.table_positions(j)[x.col]))
        values, *indices = map(np.concatenate, zip(*parts, strict=True))
        shape = signals.shape[0], self.width
        matrix = sparse.csr_array((values.astype(FLOAT32), tuple(indices)), shape)
        matrix.eliminate_zeros()
        return Features(matrix, origin)

    def extrapolation_distances(self, values: Values) -> Floats:
        """Say how unlike those of `fit` each cell is. A new category counts as 1, if unexpected."""
        columns: list[Any] = self.columns
        measured = self.numbers + self.times
        signals = np.column_stack([as_dense(values.numbers), *values.times.values()])
        result = np.zeros((len(signals), len(columns)))
        scales = [columns[j].scales[0] for j in measured]
        result[:, measured] = extrapolation_distances(signals, scales)
        for j, codes in values.codes.items():
            reader = columns[j].reader
            result[:, j] = (codes == len(reader.categories)) * (1 - reader.novelty)
        return result


def _by_kind(readers: list[Reader]) -> list[list[int]]:
    """Return the positions of the numbers, of the times and of the categories."""
    kinds = Numbers, (Dates, Durations), Categories
    return [[j for j, reader in enumerate(readers) if isinstance(reader, k)] for k in kinds]


def _read_numbers(table: Table, readers: list[Any], positions: list[int]) -> Any:
    numbers: Any
    if table.matrix is None or any(readers[j].unit for j in positions):  # A unit needs checks.
        read = [readers[j].read(table.column(j)) for j in positions]
        numbers = np.array(read, FLOAT64).reshape(len(positions), table.n_rows).T
    elif is_sparse(table.matrix):
        numbers = sparse.csc_array(table.matrix.astype(FLOAT64))[:, positions]
        numbers.sum_duplicates()
        numbers.eliminate_zeros()
    else:
        numbers = table.matrix.take(positions, axis=1).astype(FLOAT64, copy=False)
    if np.isinf(numbers.data if is_sparse(numbers) else numbers).any():
        first = positions[(abs(numbers) == np.inf).nonzero()[1].min()]
        raise table.column(first).error("contains infinity. Use NaN for a missing value.")
    return _by_density(numbers)


def _signals(values: Values, columns: list[Encoding]) -> Any:
    """Return a column for each number, each time, and the cosine and sine of each cycle."""
    if not values.times:
        return values.numbers
    more = [[x, *cycle_signals(x, list(columns[j].cycles))] for j, x in values.times.items()]
    join = sparse.hstack if is_sparse(values.numbers) else np.hstack
    return _by_density(join([values.numbers, np.vstack([np.array(part) for part in more]).T]))


def _by_density(matrix: Any) -> Any:
    """Return a matrix as a sparse one if it is large and mostly zeros, and otherwise dense."""
    size = matrix.shape[0] * matrix.shape[1]
    if size < _LEAST_SPARSE:
        return as_dense(matrix)
    n_entries = matrix.nnz if is_sparse(matrix) else np.count_nonzero(matrix)
    return sparse.csc_array(matrix) if 5 * n_entries < size else as_dense(matrix)


def fit_encoder(
    names: list[Any] | None,
    readers: list[Any],
    values: Values,
    targets: Floats,
    weights: Floats | None,
    quantities: Sequence[int] = (),
) -> tuple[Encoder, TargetEncoders]:
    """Learn the encoding of each column. `targets` has a column for each class or output.

    The integers of the columns in `quantities` are never taken for codes.
    """
    columns = _fit_signals(readers, values, weights)
    weights = np.ones(len(targets)) if weights is None else weights
    target_encoders: dict[int, TargetEncoder] = {}
    for j, codes in values.codes.items():
        n_codes = len(readers[j].categories) + 1
        counts = np.bincount(codes, minlength=n_codes)
        n_common = min(_MOST_INDICATORS, (counts >= _LEAST_COUNT).sum()) if n_codes > 2 else 0
        table = np.eye(n_codes, n_common, dtype=FLOAT32)
        if n_codes - 1 > _MOST_INDICATORS:
            target_encoders[j] = TargetEncoder.of(codes, n_codes, targets, weights, True)
            table = np.hstack([table, target_encoders[j].table()])
        columns[j] = Encoding(readers[j], features=table)

    numbers = [] if is_sparse(values.numbers) else values.numbers.T
    for j, x in zip(_by_kind(readers)[0], numbers, strict=False):
        if j not in quantities and (found := integer_codes(x, targets, weights)):
            integers, target_encoders[j] = found
            columns[j] = columns[j]._replace(features=target_encoders[j].table(), codes=integers)

    encoder = Encoder(names, columns)
    positions = [
        encoder.table_positions(j)[-(targets.shape[1] + each.has_frequency) :]
        for j, each in target_encoders.items()
    ]
    all_positions = np.concatenate([np.empty(0, np.intp), *positions])
    return encoder, TargetEncoders(list(target_encoders.values()), all_positions)


def _fit_signals(readers: list[Any], values: Values, weights: Floats | None) -> list[Encoding]:
    """Return an encoding for each column, with the scales of those of numbers and times."""
    columns, (numbers, times, _) = list(map(Encoding, readers)), _by_kind(readers)
    for j, seconds in values.times.items():
        if isinstance(readers[j], Dates):
            columns[j] = Encoding(readers[j], cycles=visible_cycles(seconds))
    signals, measured = _signals(values, columns), numbers + times
    most = int(min(_MOST_BINS, signals.shape[0] ** 0.5 / 3, _BINS_IN_ALL / max(len(measured), 1)))
    bins = {j: [most] + [min(most, _CYCLE_BINS)] * 2 * len(columns[j].cycles) for j in measured}
    sample = signals if weights is None else signals[in_proportion(weights)]
    fitted = fit_scales(sample, [count for counts in bins.values() for count in counts])
    scales = iter([a | b for a, b in zip(fitted, extremes(signals), strict=True)])
    for j, counts in bins.items():
        own = [next(scales) for _ in counts]
        for scale in own[1:]:  # One missing indicator serves the whole column.
            scale["has_gaps"] = False
        columns[j] = columns[j]._replace(scales=own)
    return columns


def in_proportion(weights: Floats) -> Indices:
    """Return as many rows as there are, each about as often as its weight says."""
    totals = np.cumsum(weights)
    return totals.searchsorted((np.arange(len(totals)) + 0.5) / len(totals) * totals[-1])
