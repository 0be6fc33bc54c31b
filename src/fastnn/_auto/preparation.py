"""From a table and its targets to the task that an ensemble learns."""

from collections.abc import Callable, Collection
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnn._auto.encoding import Values, fit_encoder
from fastnn._auto.folds import assign_folds, find_originals
from fastnn._auto.reading.amounts import Numbers
from fastnn._auto.reading.readers import Reader, choose_readers
from fastnn._auto.reading.tables import Table
from fastnn._auto.row_index import find_counters, row_indexes
from fastnn._auto.targets import Targets
from fastnn._auto.task import VALIDATION, Task
from fastnn._auto.timeline import Timeline, guess_time_column, named_time_column
from fastnn._basics.arrays import Floats, Indices, is_sparse
from fastnn._basics.duplicates import duplicate_groups

_TRIAL_CELLS, _LEAST_TRIAL_ROWS = 20_000, 500
# Leaving out the rows of X_val that equal a training row by chance would bias it.
_EQUALS_BY_CHANCE = 0.02
_MOST_SHARED = 0.1  # Leaving out more of the rows of X_val would bias it too.


class Dataset(NamedTuple):
    """A table, and for each of its rows the encoded target, the weight and the group."""

    table: Table
    y: NDArray[Any]
    weights: Floats | None = None
    groups: Indices | None = None

    def take(self, rows: Indices) -> "Dataset":
        """Return some rows, which are given in ascending order."""
        weights = None if self.weights is None else self.weights[rows]
        groups = None if self.groups is None else self.groups[rows]
        return Dataset(self.table.take(rows), self.y[rows], weights, groups)

    def without_zero_weights(self) -> "Dataset":
        """Return the rows that have any weight."""
        return self if self.weights is None else self.take(np.flatnonzero(self.weights))

    def relative_weights(self) -> Floats | None:
        """Return the weights over their mean, or None if they are all equal."""
        if self.weights is None or not np.ptp(self.weights):
            return None
        return self.weights / self.weights.mean()


class Options(NamedTuple):
    """What the estimator's parameters ask of the preparation."""

    column_types: dict[Any, str]
    time_column: Any
    n_folds: int


class Prepared(NamedTuple):
    """A task, the warnings about its columns, and what later rows are compared with."""

    task: Task
    messages: dict[Any, str]
    values: Values
    counters: list[int]  # among the columns of numbers


def prepare(
    data: Dataset, targets: Targets, options: Options, rng: np.random.RandomState
) -> Prepared:
    """Read and encode the training rows."""
    readers, values, counters = _read(data.table, options)
    # An identifier may be copied with its row, or be given to each copy anew.
    for ignores_identifiers in False, True:
        compared = _without_identifiers(values, data.y, counters) if ignores_identifiers else values
        if compared is not None and (merged := _with_copies_merged(data, compared)) is not data:
            data, (readers, values, counters) = merged, _read(merged.table, options)
    numbers, ignored = _number_positions(readers), row_indexes(values, counters, data.y)
    for i in ignored:
        readers[numbers[i]] = None
    values = values.without(ignored)
    left = [i - sum(other < i for other in ignored) for i in counters if i not in ignored]
    table, weights = data.table, data.relative_weights()

    columns, time_column = targets.for_target_encoding(targets.for_networks(data.y)), None
    if isinstance(options.time_column, str) and options.time_column == "auto":
        time_column = guess_time_column(readers, values, columns)
    elif options.time_column is not None:
        time_column = named_time_column(options.time_column, table.keys, readers)

    quantities = [] if time_column is None else [time_column]
    encoder, encoders = fit_encoder(table.names, readers, values, columns, weights, quantities)
    folds = assign_folds(data.y, data.groups, options.n_folds, rng)
    features = encoder.encode(values)
    task = Task(encoder, features, encoders, targets, data.y, weights, folds, data.groups)
    if time_column is None:
        return Prepared(task, table.complaints, values, left)
    times = encoder.signal(values, time_column)
    if (timeline := Timeline.of(time_column, times)) is None:
        raise ValueError(
            f"time_column {options.time_column!r} needs at least 20 rows with 3 different times."
        )
    return Prepared(task._replace(timeline=timeline, times=times), table.complaints, values, left)


def _read(table: Table, options: Options) -> tuple[list[Reader], Values, dict[int, bool]]:
    """Return the readers, the values, and the counters among the columns that are not declared."""
    readers = choose_readers(table, options.column_types)
    values, declared = Values.read(table, readers), [*options.column_types, options.time_column]
    names = (table.keys[j] for j in _number_positions(readers))
    candidates = {i: name for i, name in enumerate(names) if name not in declared}
    return readers, values, find_counters(values, candidates)


def _number_positions(readers: list[Reader]) -> list[int]:
    return [j for j, reader in enumerate(readers) if isinstance(reader, Numbers)]


def _without_identifiers(
    values: Values, y: NDArray[Any], counters: Collection[int], n_rows: int | None = None
) -> Values | None:
    """Leave out the counters, and the categories of which no two of the first rows share one.

    Return None if there is no such column, or if the rest are too coarse to tell rows apart.
    """
    unique = [j for j, codes in values.codes.items() if np.bincount(codes[:n_rows]).max() == 1]
    if not (unique or counters):
        return None
    rest = values.without(counters, unique)
    cells = duplicate_groups(*rest.matrices())
    return rest if 2 * cells.max() > duplicate_groups(cells, y).max() else None


def _with_copies_merged(data: Dataset, values: Values) -> Dataset:
    """Keep the first of each row's copies, with the weight of them all."""
    originals = find_originals(values.matrices(), data.y)
    kept = np.flatnonzero(originals == np.arange(len(originals)))
    if len(kept) == len(originals):
        return data
    return data.take(kept)._replace(weights=1.0 * np.bincount(originals, data.weights)[kept])


def with_validation_set(data: Dataset, prepared: Prepared) -> Prepared:
    """Add the rows of X_val that are no copies of training rows, unless many are."""
    task, n_rows = prepared.task, len(prepared.task.y)
    values = task.encoder.read(data.table)
    messages = data.table.complaints | prepared.messages
    both, y = prepared.values.followed_by(values), np.concatenate([task.y, data.y])
    is_copy = np.zeros(len(data.y), bool)
    for compared in filter(None, [both, _without_identifiers(both, y, prepared.counters, n_rows)]):
        is_copy |= find_originals(compared.matrices(), y, _EQUALS_BY_CHANCE)[n_rows:] < n_rows
    if is_copy.mean() > _MOST_SHARED:
        messages["X_val"] = (
            f"{is_copy.mean():.0%} of the rows of X_val are copies of rows of X, so it is not "
            "used, and rows of X are held out instead. Drop the copies before you split a table."
        )
        return prepared._replace(messages=messages)
    rows = np.flatnonzero(~is_copy)
    task = _with_rows_appended(task, data.take(rows), values.take(rows))
    return prepared._replace(task=task, messages=messages)


def _with_rows_appended(task: Task, data: Dataset, values: Values) -> Task:
    """Append the rows of X_val.

    If most are later than the training rows, they validate the forecast and not the networks,
    whose best epoch for a trend that they cannot follow would be a matter of chance.
    """
    weights = data.relative_weights()
    if weights is not None or task.weights is not None:
        more = np.ones(len(data.y)) if weights is None else weights
        weights = np.append(task.weights_of(task.training_rows), more)
    task = task._replace(
        features=task.features.followed_by(task.encoder.encode(values)),
        y=np.concatenate([task.y, data.y]),
        weights=weights,
        folds=np.append(task.folds, np.full(len(data.y), VALIDATION)),
    )
    if (timeline := task.timeline) is not None:
        times = task.encoder.signal(values, timeline.column)
        task = task._replace(times=np.append(task.times, times))
        if np.mean(timeline.position(times) > 1) > 0.5:
            return task
    return task._replace(groups=None, stops_on_validation=True)


def within_deadline(
    data: Dataset, prepare: Callable[[Dataset], Any], deadline: float
) -> tuple[Any, int]:
    """Prepare all the rows or, if samples show that this would pass the deadline, fewer.

    Return the result, and the number of its rows.
    """
    table, n_rows = data.table, data.table.n_rows
    size = max(_TRIAL_CELLS // len(table.keys), _LEAST_TRIAL_ROWS)
    if is_sparse(table.matrix):  # Otherwise the trial would measure only what each column costs.
        size = max(size, 20 * len(table.keys) * n_rows // max(table.matrix.nnz, 1))
    if deadline == np.inf or n_rows < 3 * size:
        size = n_rows
    while True:
        start, rows = monotonic(), _sample(data, size)
        result = prepare(data.take(rows))
        affordable = size * (deadline - monotonic()) / max(monotonic() - start, 1e-6)
        if size == n_rows or affordable < min(2 * size, n_rows):
            return result, len(rows)
        size = n_rows if affordable >= 2 * n_rows else int(min(affordable, 6 * size, n_rows))


def _sample(data: Dataset, size: int) -> Indices:
    """Draw about so many rows, from at least two groups if there are."""
    n_rows = len(data.y)
    if size == n_rows:
        return np.arange(size)
    is_drawn = np.random.default_rng(0).random(n_rows) < size / n_rows
    if data.groups is not None:
        is_drawn[[data.groups.argmin(), data.groups.argmax()]] = True
    return np.flatnonzero(is_drawn)
