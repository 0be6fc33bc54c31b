"""Turning a raw table and its targets into the `Task` that an ensemble is trained on."""

from collections.abc import Callable, Collection
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnn._auto.constraints import constrained_columns, feature_signs
from fastnn._auto.encoding import ColumnValues, fit_encoder
from fastnn._auto.folds import assign_folds, find_originals
from fastnn._auto.reading.amounts import Numbers
from fastnn._auto.reading.readers import ColumnReader, choose_readers
from fastnn._auto.reading.tables import Table
from fastnn._auto.row_index import find_counters, row_indexes
from fastnn._auto.targets import TargetSpec
from fastnn._auto.task import VALIDATION, Task
from fastnn._auto.timeline import Timeline, guess_time_column, named_time_column
from fastnn._basics.arrays import Floats, Indices, is_sparse
from fastnn._basics.duplicates import duplicate_groups
from fastnn._model.monotonic import Signs

_TRIAL_CELLS, _MIN_TRIAL_ROWS = 20_000, 500
# This is stricter than for X, since dropping rows that are equal by chance would bias X_val.
_EQUALS_BY_CHANCE = 0.02
_MAX_DUPLICATED = 0.1  # Dropping a larger fraction of X_val would bias it too.


class LabeledTable(NamedTuple):
    """A table, and for each of its rows the target, the weight and the group."""

    table: Table
    y: NDArray[Any]
    weights: Floats | None = None
    groups: Indices | None = None

    def take(self, rows: Indices) -> "LabeledTable":
        """Return some rows, which are given in ascending order."""
        weights = None if self.weights is None else self.weights[rows]
        groups = None if self.groups is None else self.groups[rows]
        return LabeledTable(self.table.take(rows), self.y[rows], weights, groups)

    def without_zero_weights(self) -> "LabeledTable":
        """Return the rows whose weight is not zero."""
        return self if self.weights is None else self.take(np.flatnonzero(self.weights))

    def relative_weights(self) -> Floats | None:
        """Return the weights divided by their mean, or None if they are all equal."""
        if self.weights is None or not np.ptp(self.weights):
            return None
        return self.weights / self.weights.mean()


class PreparationOptions(NamedTuple):
    """The estimator's parameters that affect the preparation."""

    column_types: dict[Any, str]
    time_column: Any
    n_folds: int
    signs: Signs | None = None  # of each column's monotonic constraint


class Prepared(NamedTuple):
    """A task, the warnings about its columns, and the values that X_val is compared with."""

    task: Task
    warnings: dict[Any, str]
    values: Any  # the ColumnValues, until they are released
    counters: list[int]  # positions in `values.numbers`
    is_sample: bool = False  # whether rows were left out for lack of time


def prepare(
    data: LabeledTable, targets: TargetSpec, options: PreparationOptions, rng: np.random.RandomState
) -> Prepared:
    """Read and encode the training rows."""
    readers, values, counters = _read(table := data.table, options)
    # Duplicates may have the same identifier or each a new one, so both cases are tried.
    for ignores_identifiers in False, True:
        compared = _without_identifiers(values, data.y, counters) if ignores_identifiers else values
        originals = None if compared is None else find_originals(compared.matrices(), data.y)
        del compared
        if originals is not None and (originals != np.arange(len(originals))).any():
            del values  # Counts decide how a column is read, so the kept rows are read afresh.
            data = _with_duplicates_merged(data, originals)
            readers, values, counters = _read(data.table, options)
    # The given table has the same columns, so any copy of the kept rows can be released.
    warnings, data = data.table.warnings, data._replace(table=table)
    numbers, ignored = _number_positions(readers), row_indexes(values, counters, data.y)
    for i in ignored:
        readers[numbers[i]] = None
    values = values.without(ignored)
    kept_counters = [i - sum(other < i for other in ignored) for i in counters if i not in ignored]
    weights = data.relative_weights()

    monotonic = constrained_columns(options.signs, table.keys, readers, options.time_column)
    columns, time_column = targets.for_target_encoding(targets.for_networks(data.y)), None
    if isinstance(options.time_column, str) and options.time_column == "auto":
        time_column = guess_time_column(readers, values, columns)
        time_column = None if time_column in monotonic else time_column
    elif options.time_column is not None:
        time_column = named_time_column(options.time_column, table.keys, readers)

    quantities = [] if time_column is None else [time_column]
    encoder, encoders = fit_encoder(
        table.names, readers, values, columns, weights, quantities, monotonic
    )
    folds = assign_folds(data.y, data.groups, options.n_folds, rng)
    features = encoder.encode(values)
    task = Task(encoder, features, encoders, targets, data.y, weights, folds, data.groups)
    if options.signs is not None:
        task = task._replace(signs=feature_signs(encoder, options.signs))
    if time_column is not None:
        times = encoder.column_values(values, time_column)
        if (timeline := Timeline.of(time_column, times)) is None:
            name = options.time_column
            raise ValueError(f"time_column {name!r} needs at least 20 rows with 3 different times.")
        task = task._replace(timeline=timeline, times=times)
    return Prepared(task, warnings, values, kept_counters)


def _read(
    table: Table, options: PreparationOptions
) -> tuple[list[ColumnReader], ColumnValues, dict[int, bool]]:
    """Return the readers, the values, and the counters among the undeclared numeric columns."""
    readers = choose_readers(table, options.column_types)
    values = ColumnValues.read(table, readers)
    declared = [*options.column_types, options.time_column]
    names = (table.keys[j] for j in _number_positions(readers))
    candidates = {i: name for i, name in enumerate(names) if name not in declared}
    return readers, values, find_counters(values, candidates)


def _number_positions(readers: list[ColumnReader]) -> list[int]:
    return [j for j, reader in enumerate(readers) if isinstance(reader, Numbers)]


def _without_identifiers(
    values: ColumnValues, y: NDArray[Any], counters: Collection[int], n_rows: int | None = None
) -> ColumnValues | None:
    """Drop the counters, and the categorical columns with no repeat in the first `n_rows` rows.

    Return None if there is no such column, or if the rest are too coarse to tell rows apart.
    """
    unique = [j for j, codes in values.codes.items() if np.bincount(codes[:n_rows]).max() == 1]
    if not (unique or counters):
        return None
    rest = values.without(counters, unique)
    cells = duplicate_groups(*rest.matrices())
    return rest if 2 * cells.max() > duplicate_groups(cells, y).max() else None


def _with_duplicates_merged(data: LabeledTable, originals: Indices) -> LabeledTable:
    """Keep the first row of each set of duplicates, and give it their total weight."""
    kept = np.flatnonzero(originals == np.arange(len(originals)))
    return data.take(kept)._replace(weights=1.0 * np.bincount(originals, data.weights)[kept])


def with_validation_set(data: LabeledTable, prepared: Prepared) -> Prepared:
    """Append the rows of X_val that duplicate no training row. If many do, warn and add none."""
    task, n_rows = prepared.task, len(prepared.task.y)
    values = task.encoder.read(data.table)
    warnings = data.table.warnings | prepared.warnings
    both, y = prepared.values.concatenated(values), np.concatenate([task.y, data.y])
    is_duplicate = np.zeros(len(data.y), bool)
    for compared in filter(None, [both, _without_identifiers(both, y, prepared.counters, n_rows)]):
        is_duplicate |= find_originals(compared.matrices(), y, _EQUALS_BY_CHANCE)[n_rows:] < n_rows
    del both, compared
    if is_duplicate.mean() > _MAX_DUPLICATED:
        warnings["X_val"] = (
            f"{is_duplicate.mean():.0%} of the rows of X_val duplicate rows of X, so it is not "
            "used, and rows of X are held out instead. Drop duplicates before you split a table."
        )
        return prepared._replace(warnings=warnings)
    rows = np.flatnonzero(~is_duplicate)
    task = _with_rows_appended(task, data.take(rows), values.take(rows))
    return prepared._replace(task=task, warnings=warnings)


def _with_rows_appended(task: Task, data: LabeledTable, values: ColumnValues) -> Task:
    """Append the rows of X_val.

    If most are later than the training rows, they validate the forecast and are not used for early
    stopping. The networks cannot follow a trend, so such rows would pick an epoch at random.
    """
    weights = data.relative_weights()
    if weights is not None or task.weights is not None:
        more = np.ones(len(data.y)) if weights is None else weights
        weights = np.append(task.weights_of(task.training_rows), more)
    task = task._replace(
        features=task.features.concatenated(task.encoder.encode(values)),
        y=np.concatenate([task.y, data.y]),
        weights=weights,
        folds=np.append(task.folds, np.full(len(data.y), VALIDATION)),
    )
    if (timeline := task.timeline) is not None:
        times = task.encoder.column_values(values, timeline.column)
        task = task._replace(times=np.append(task.times, times))
        if np.mean(timeline.position(times) > 1) > 0.5:
            return task
    return task._replace(groups=None, stops_on_validation=True)


def within_deadline(
    data: LabeledTable, prepare: Callable[[LabeledTable], Any], deadline: float
) -> tuple[Any, int]:
    """Prepare as many rows as the deadline allows, by timing ever larger samples.

    Return the result, and the number of its rows.
    """
    table, n_rows = data.table, data.table.n_rows
    size = max(_TRIAL_CELLS // len(table.keys), _MIN_TRIAL_ROWS)
    if is_sparse(table.matrix):  # A smaller sample would time only the fixed cost of each column.
        size = max(size, 20 * len(table.keys) * n_rows // max(table.matrix.nnz, 1))
    if deadline == np.inf or n_rows < 3 * size:
        size = n_rows
    while True:
        start, rows = monotonic(), _sample(data, size)
        result = prepare(data.take(rows))
        affordable = size * (deadline - monotonic()) / max(monotonic() - start, 1e-6)
        if size == n_rows or affordable < min(2 * size, n_rows):
            return result, len(rows)
        del result  # It would otherwise stay in memory beside the next one.
        size = n_rows if affordable >= 2 * n_rows else int(min(affordable, 6 * size, n_rows))


def _sample(data: LabeledTable, size: int) -> Indices:
    """Draw about `size` rows, from at least two groups if there are groups."""
    n_rows = len(data.y)
    if size == n_rows:
        return np.arange(size)
    is_drawn = np.random.default_rng(0).random(n_rows) < size / n_rows
    if data.groups is not None:
        is_drawn[[data.groups.argmin(), data.groups.argmax()]] = True
    return np.flatnonzero(is_drawn)
