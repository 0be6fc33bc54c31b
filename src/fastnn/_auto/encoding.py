"""Turning the values of a table into the features that the networks read.

A numeric column is one variable. A date column is several: the time, and the cosine and sine of
each cycle. `numeric_features.py` encodes those variables. A category has one-hot features,
and a large one a target encoding too. Integers that may be codes are encoded in both ways.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._auto.cycles import cycle_variables, visible_cycles
from fastnn._auto.features import FeatureLayout, Features
from fastnn._auto.numeric_features import (
    Bins,
    bin_gain,
    extrapolation_distances,
    extremes,
    fit_statistics,
    group_by_formula,
    n_features_of,
)
from fastnn._auto.reading.amounts import Numbers
from fastnn._auto.reading.categories import Categories
from fastnn._auto.reading.readers import ColumnReader
from fastnn._auto.reading.tables import Table
from fastnn._auto.reading.times import Dates, Durations
from fastnn._auto.target_encoding import TargetEncoder, TargetEncoders, integer_codes
from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats, Indices, as_dense, is_sparse
from fastnn._basics.memory import check_fits
from fastnn._files.state import State

_MAX_BINS, _TOTAL_BINS, _CYCLE_BINS = 48, 400, 6
_MIN_COUNT = 3  # A rarer category gets no one-hot feature.
_TOTAL_ONE_HOT = 976  # All columns share this many, beyond the first _SMALL_CATEGORY of each.
_SMALL_CATEGORY = 48  # A column with more categories gets a target encoding and lazy updates.
_BLOCK_ENTRIES = 2**15
_MIN_SPARSE = 2**16  # A matrix with fewer entries is always dense.


class ColumnValues(NamedTuple):
    """The values of a table, as its readers read them. The dicts go by the column's position."""

    numbers: Any  # a dense or CSC matrix of the columns of numbers, which may be the caller's X
    times: dict[int, Floats]  # in seconds
    codes: dict[int, Indices]  # of categories

    @classmethod
    def read(cls, table: Table, readers: list[Any]) -> "ColumnValues":
        """Read every column that has a reader."""
        numbers, times, categories = _by_kind(readers)
        return cls(
            _read_numbers(table, readers, numbers),
            {j: np.asarray(readers[j].read(table.column(j)), FLOAT64) for j in times},
            {j: readers[j].read(table.column(j)) for j in categories},
        )

    def matrices(self) -> list[Any]:
        """Return all the values, as matrices and vectors with one row for each row of the table."""
        return [self.numbers, *self.times.values(), *self.codes.values()]

    def take(self, rows: Indices) -> "ColumnValues":
        """Return some rows."""
        times = {j: x[rows] for j, x in self.times.items()}
        return ColumnValues(self.numbers[rows], times, {j: x[rows] for j, x in self.codes.items()})

    def without(self, numbers: Collection[int], codes: Collection[int] = ()) -> "ColumnValues":
        """Drop columns, given by their positions in `numbers` and by their keys in `codes`."""
        kept = [i for i in range(self.numbers.shape[1]) if i not in numbers]
        matrix = _by_density(self.numbers[:, kept]) if numbers else self.numbers
        kept_codes = {j: x for j, x in self.codes.items() if j not in codes}
        return ColumnValues(matrix, self.times, kept_codes)

    def concatenated(self, other: "ColumnValues") -> "ColumnValues":
        """Append other rows."""
        both = [self.numbers, other.numbers]
        is_any_sparse = any(map(is_sparse, both))
        return ColumnValues(
            sparse.vstack([*map(sparse.csc_array, both)], "csc")
            if is_any_sparse
            else np.vstack(both),
            {j: np.append(x, other.times[j]) for j, x in self.times.items()},
            {j: np.append(x, other.codes[j]) for j, x in self.codes.items()},
        )


class ColumnEncoding(NamedTuple):
    """The reader and the fitted encoding of one column."""

    reader: ColumnReader
    statistics: Sequence[State] = ()  # one for the value, and two for each cycle
    cycles: Sequence[str] = ()
    features: Any = None  # the target encoding of each category or code, and then of new ones
    codes: Any = None  # the sorted integers that have such a row, in a column of numbers
    n_one_hot: int = 0  # the commonest categories, which each have a feature before those

    def group_widths(self) -> list[int]:
        """Count the features of the value, of each cycle, and of the categories or codes."""
        widths = list(map(n_features_of, self.statistics))
        groups = widths[:1] + [a + b for a, b in zip(widths[1::2], widths[2::2], strict=True)]
        if self.features is not None:
            groups.append(self.n_one_hot + self.features.shape[1])
        return groups or [0]

    def code_rows(self, x: Any) -> Any:
        """Return the row of `features` for each number."""
        rows = self.codes.searchsorted(x)
        return np.where(self.codes.take(rows, mode="clip") == x, rows, len(self.codes))


class TableEncoder:
    """Turns a table into features. Column j gives those from ``bounds[j]`` to ``bounds[j + 1]``.

    One more feature is always zero, so that a network has an input even if all columns are ignored.
    """

    def __init__(self, names: list[Any] | None, columns: list[ColumnEncoding]) -> None:
        self.names, self.columns = names, columns
        self.keys = list(range(len(columns))) if names is None else names
        self.unused = {key for key, c in zip(self.keys, columns, strict=True) if c.reader is None}
        widths = [sum(column.group_widths()) for column in columns]
        self.bounds: list[int] = np.cumsum([0, *widths]).tolist()
        self.width = self.bounds[-1] + 1
        self.numbers, self.times, self.categories = _by_kind([column.reader for column in columns])
        self.integer_codes = [j for j in self.numbers if columns[j].codes is not None]
        self.statistics: list[State] = []  # of each variable
        self.starts: list[int] = []
        for j in self.numbers + self.times:
            start = self.bounds[j]
            for stats in columns[j].statistics:
                self.statistics.append(stats)
                self.starts.append(start)
                start += n_features_of(stats)
        self.formula_groups = group_by_formula(self.statistics, self.starts)
        # The variables that have bins, and the columns that have one-hot features, in their order.
        binned = [i for i, stats in enumerate(self.statistics) if len(stats["edges"])]
        self.binned = sorted(binned, key=self.starts.__getitem__)
        self._bins = Bins([self.statistics[i] for i in self.binned])
        self.one_hot = [j for j in self.categories if columns[j].n_one_hot]
        self.layout = self._layout()

    def _layout(self) -> FeatureLayout:
        """Find the segments. The features of bins are centred and scaled as they are read."""
        shift, factor, origin = np.zeros(self.width), np.ones(self.width), np.zeros(self.width)
        indexed = {}
        for i in self.binned:
            stats, bins = self.statistics[i], self.bin_positions(i)
            shift[bins], factor[bins] = stats["ramp_means"], bin_gain(stats)
            indexed[bins[0]] = "bins", len(bins)
        for j in self.one_hot:
            count = self.columns[j].n_one_hot
            indexed[self.bounds[j]] = (
                "lazy_category" if count > _SMALL_CATEGORY else "category",
                count,
            )
        for formula, _, positions, constants in self.formula_groups:
            origin[positions] = formula(np.zeros(len(positions)), *constants)
        segments, end = [], 0
        for start, (kind, count) in sorted(indexed.items()):
            segments += [("direct", start - end), (kind, count)]
            end = start + count
        segments.append(("direct", self.width - end))
        return FeatureLayout([each for each in segments if each[1]], shift, factor, origin)

    def read(self, table: Table) -> ColumnValues:
        """Return the values of a table's rows."""
        return ColumnValues.read(table, [column.reader for column in self.columns])

    def column_values(self, values: ColumnValues, j: int) -> Floats:
        """Return the values of a column of numbers or times."""
        if j in values.times:
            return values.times[j]
        return as_dense(values.numbers[:, [self.numbers.index(j)]])[:, 0]

    def bin_positions(self, variable: int) -> Indices:
        """Return the positions of the features of a variable's bins."""
        end = self.starts[variable] + n_features_of(self.statistics[variable])
        return np.arange(end - len(self.statistics[variable]["ramp_means"]), end)

    def target_encoding_positions(self, j: int) -> Indices:
        """Return the positions of the features that column j takes from its target encoding."""
        end = self.bounds[j + 1]
        return np.arange(end - self.columns[j].features.shape[1], end)

    def encode(self, values: ColumnValues) -> Features:
        """Return the features of some rows."""
        variables = _variables(values, self.columns)
        n_rows, n_binned = values.numbers.shape[0], len(self.binned)
        check_fits(6 * n_rows * (n_binned + len(self.one_hot)), "The encoded table")
        indices = np.empty((n_rows, n_binned + len(self.one_hot)), np.uint16)
        fractions = np.empty((n_rows, n_binned), FLOAT32)
        for rows, block in _blocks(variables, self.binned):
            indices[rows, :n_binned], fractions[rows] = self._bins.locate(block)
        for i, j in enumerate(self.one_hot, n_binned):
            indices[:, i] = np.minimum(values.codes[j], self.columns[j].n_one_hot)

        codes = values.codes | {
            j: self.columns[j].code_rows(self.column_values(values, j)) for j in self.integer_codes
        }
        codes = {j: rows for j, rows in codes.items() if self.columns[j].features.size}
        encode = self._sparse_direct if is_sparse(variables[0]) else self._dense_direct
        return Features(self.layout, encode(variables, codes), indices, fractions)

    def _dense_direct(self, variables: list[Floats], codes: dict[int, Indices]) -> Floats:
        """Return the features that are not looked up."""
        stored, n_rows = self.layout.direct, len(variables[0])
        check_fits(4 * n_rows * len(stored), "The encoded table")
        direct = np.zeros((n_rows, len(stored)), FLOAT32)
        for formula, sources, positions, constants in self.formula_groups:
            columns = stored.searchsorted(positions)
            for part, block in _blocks(variables, sources):
                direct[part, columns] = formula(block, *constants)
        for j, rows in codes.items():
            columns = stored.searchsorted(self.target_encoding_positions(j))
            direct[:, columns] = self.columns[j].features.take(rows, axis=0)
        return direct

    def _sparse_direct(self, variables: list[Any], codes: dict[int, Indices]) -> Any:
        """Return the same features minus those of a row of zeros, which keeps them sparse."""
        stored, origin, empty = self.layout.direct, self.layout.origin, np.empty(0, np.int32)
        parts = [(empty, empty, empty)]
        for formula, sources, positions, constants in self.formula_groups:
            x = variables[0][:, sources].tocoo()
            values = formula(x.data, *(constant[x.col] for constant in constants))
            parts.append((values - origin[positions[x.col]], x.row, positions[x.col]))
        for j, rows in codes.items():
            x = sparse.coo_array(self.columns[j].features.take(rows, axis=0))
            parts.append((x.data, x.row, self.target_encoding_positions(j)[x.col]))
        values, rows, positions = map(np.concatenate, zip(*parts, strict=True))
        shape, where = (variables[0].shape[0], len(stored)), (rows, stored.searchsorted(positions))
        matrix = sparse.csr_array((values.astype(FLOAT32), where), shape)
        matrix.eliminate_zeros()
        return matrix

    def extrapolation_distances(self, values: ColumnValues) -> Floats:
        """Return how far each cell lies outside the training data. An unexpected category is 1."""
        columns: list[Any] = self.columns
        numeric = self.numbers + self.times
        variables = np.column_stack([as_dense(values.numbers), *values.times.values()])
        result = np.zeros((len(variables), len(columns)))
        statistics = [columns[j].statistics[0] for j in numeric]
        result[:, numeric] = extrapolation_distances(variables, statistics)
        for j, codes in values.codes.items():
            reader = columns[j].reader
            result[:, j] = (codes == len(reader.categories)) * (1 - reader.novelty)
        return result


def _by_kind(readers: list[ColumnReader]) -> list[list[int]]:
    """Return the positions of the numbers, of the times and of the categories."""
    kinds = Numbers, (Dates, Durations), Categories
    return [[j for j, reader in enumerate(readers) if isinstance(reader, k)] for k in kinds]


def _read_numbers(table: Table, readers: list[Any], positions: list[int]) -> Any:
    numbers: Any
    # The reader must check each value against the column's unit.
    if table.matrix is None or any(readers[j].unit for j in positions):
        numbers = np.empty((table.n_rows, len(positions)), order="F")
        for i, j in enumerate(positions):
            numbers[:, i] = readers[j].read(table.column(j))
    elif is_sparse(table.matrix):
        numbers = sparse.csc_array(table.matrix.astype(FLOAT64))[:, positions]
        numbers.sum_duplicates()
        numbers.eliminate_zeros()
    else:
        numbers = table.matrix if len(positions) == len(readers) else table.matrix[:, positions]
        numbers = numbers.astype(FLOAT64, copy=False)
    if np.isinf(numbers.data if is_sparse(numbers) else numbers).any():
        first = positions[(abs(numbers) == np.inf).nonzero()[1].min()]
        raise table.column(first).error("contains infinity. Use NaN for a missing value.")
    return _by_density(numbers)


def _variables(values: ColumnValues, columns: list[ColumnEncoding]) -> list[Any]:
    """Return a column for each number, each time, and the cosine and sine of each cycle.

    They come as one sparse matrix, or as dense ones that are not joined, which saves a copy.
    """
    if not values.times:
        return [values.numbers]
    more = [[x, *cycle_variables(x, list(columns[j].cycles))] for j, x in values.times.items()]
    both = [values.numbers, np.array([x for part in more for x in part]).T]
    if _are_mostly_zeros(*both):
        return [sparse.hstack([*map(sparse.csc_array, both)], "csc")]
    return list(map(as_dense, both))


def _blocks(variables: list[Any], chosen: Any) -> Iterator[tuple[slice, Floats]]:
    """Yield one range of rows after another, with the chosen variables as a dense matrix."""
    if not len(chosen):
        return
    if is_sparse(variables[0]):
        variables, chosen = [variables[0][:, chosen].tocsr()], slice(None)
    step = max(1, _BLOCK_ENTRIES // sum(part.shape[1] for part in variables))
    for first in range(0, variables[0].shape[0], step):
        rows = slice(first, first + step)
        yield rows, np.concatenate([as_dense(part[rows]) for part in variables], axis=1)[:, chosen]


def _are_mostly_zeros(*matrices: Any) -> bool:
    """Say whether some matrices together are large, and so empty that they should be sparse."""
    size = sum(matrix.shape[0] * matrix.shape[1] for matrix in matrices)
    counts = (m.nnz if is_sparse(m) else np.count_nonzero(m) for m in matrices)
    return bool(size >= _MIN_SPARSE and 5 * sum(counts) < size)


def _by_density(matrix: Any) -> Any:
    return sparse.csc_array(matrix) if _are_mostly_zeros(matrix) else as_dense(matrix)


def fit_encoder(
    names: list[Any] | None,
    readers: list[Any],
    values: ColumnValues,
    targets: Floats,
    weights: Floats | None,
    quantities: Sequence[int] = (),
    monotonic: Sequence[int] = (),
) -> tuple[TableEncoder, TargetEncoders]:
    """Fit the encoding of each column. `targets` has a column for each class or output.

    Integers in the columns listed in `quantities` are never treated as codes. Nor are those in the
    `monotonic` columns, whose dates also get no cycles.
    """
    columns = _fit_variables(readers, values, weights, monotonic)
    weights = np.ones(len(targets)) if weights is None else weights
    target_encoders: dict[int, TargetEncoder] = {}
    for (j, codes), n_common in zip(values.codes.items(), _count_one_hot(values), strict=True):
        n_codes = len(readers[j].categories) + 1
        table = np.empty((n_codes, 0), FLOAT32)
        if n_codes - 1 > _SMALL_CATEGORY:
            target_encoders[j] = TargetEncoder.of(codes, n_codes, targets, weights, True)
            table = target_encoders[j].table()
        columns[j] = ColumnEncoding(readers[j], features=table, n_one_hot=n_common * (n_codes > 2))

    numbers = [] if is_sparse(values.numbers) else values.numbers.T
    for j, x in zip(_by_kind(readers)[0], numbers, strict=False):
        if j not in (*quantities, *monotonic) and (found := integer_codes(x, targets, weights)):
            integers, target_encoders[j] = found
            columns[j] = columns[j]._replace(features=target_encoders[j].table(), codes=integers)

    encoder = TableEncoder(names, columns)
    positions = map(encoder.target_encoding_positions, target_encoders)
    all_positions = np.concatenate([np.empty(0, np.intp), *positions])
    return encoder, TargetEncoders(list(target_encoders.values()), all_positions)


def _count_one_hot(values: ColumnValues) -> list[int]:
    """Count the categories of each column that get a feature, and so weights in every network."""
    counts = [each[each >= _MIN_COUNT] for each in map(np.bincount, values.codes.values())]
    rest = [each[_SMALL_CATEGORY:] for each in counts]
    owners = np.repeat(np.arange(len(rest)), list(map(len, rest)) or 0)
    commonest = np.argsort(-np.concatenate([[], *rest]), kind="stable")[:_TOTAL_ONE_HOT]
    shares = np.bincount(owners[commonest], minlength=len(rest)).tolist()
    return [min(len(each), _SMALL_CATEGORY) + n for each, n in zip(counts, shares, strict=True)]


def _fit_variables(
    readers: list[Any], values: ColumnValues, weights: Floats | None, monotonic: Sequence[int]
) -> list[ColumnEncoding]:
    """Return an encoding for each column, with the statistics of its numeric variables."""
    columns, (numbers, times, _) = list(map(ColumnEncoding, readers)), _by_kind(readers)
    for j, seconds in values.times.items():
        if isinstance(readers[j], Dates) and j not in monotonic:
            columns[j] = ColumnEncoding(readers[j], cycles=visible_cycles(seconds))
    n_rows, numeric = values.numbers.shape[0], numbers + times
    n_bins = int(min(_MAX_BINS, n_rows**0.5 / 3, _TOTAL_BINS / max(len(numeric), 1)))
    bins = {j: [n_bins] + [min(n_bins, _CYCLE_BINS)] * 2 * len(columns[j].cycles) for j in numeric}
    all_counts, fitted = [count for counts in bins.values() for count in counts], list[State]()
    for part in _variables(values, columns):
        sample = part if weights is None else part[weighted_resample(weights)]
        found = fit_statistics(sample, all_counts[len(fitted) :])
        fitted += [a | b for a, b in zip(found, extremes(part), strict=True)]
    statistics = iter(fitted)
    for j, counts in bins.items():
        own = [next(statistics) for _ in counts]
        for stats in own[1:]:  # One missing indicator serves the whole column.
            stats["has_gaps"] = False
        columns[j] = columns[j]._replace(statistics=own)
    return columns


def weighted_resample(weights: Floats) -> Indices:
    """Return n row numbers, in which each row occurs in proportion to its weight."""
    totals = np.cumsum(weights)
    return totals.searchsorted((np.arange(len(totals)) + 0.5) / len(totals) * totals[-1])
