"""The column that orders the rows in time, and the range that the training rows cover."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastnn._auto.cycles import means_by_time
from fastnn._auto.encoding import ColumnValues, TableEncoder
from fastnn._auto.reading.amounts import Numbers
from fastnn._auto.reading.tables import plain_name
from fastnn._auto.reading.times import Dates, Durations
from fastnn._basics.arrays import Floats, Indices

_MIN_TIMES, _MIN_ROWS = 3, 20
# The range ends before an empty interval this many times as long as the later rows would fill.
_OUTLIER_RATIO = 20
_MAX_SPANS = 5  # Times over this many spans past the end are placeholders, such as 9999-12-31.
# Rows are in time order if the fractions of rising and falling steps differ by more than this.
_MIN_ORDER = 0.3
_MIN_T_STATISTIC = 3.3


class Timeline(NamedTuple):
    """The position of the time column, and its range."""

    column: int
    start: float
    end: float
    placeholders: Floats  # These times stand for "never", and not for the future.

    @classmethod
    def of(cls, column: int, times: Floats) -> "Timeline | None":
        """Find the range of some times, or return None if they are too few to validate on."""
        distinct, counts = np.unique(times[times == times], return_counts=True)
        if counts.sum() < _MIN_ROWS or len(distinct) < _MIN_TIMES:
            return None
        middle = (len(distinct) - 1) // 2
        start = -_last_inlier(-distinct[middle::-1], counts[middle::-1])
        end = _last_inlier(distinct[middle:], counts[middle:])
        return cls(column, start, end, distinct[distinct > end + _MAX_SPANS * (end - start)])

    def position(self, times: Floats) -> Floats:
        """Return 0 for the start, 1 for the end, and NaN for an earlier time or a placeholder."""
        is_on_line = (self.start <= times) & ~np.isin(times, self.placeholders)
        return np.where(is_on_line, (times - self.start) / (self.end - self.start), np.nan)

    def level_positions(self, encoder: TableEncoder, cycles: Sequence[str]) -> Indices:
        """Return the positions of the time column's features, except for those of `cycles`."""
        column = encoder.columns[self.column]
        is_level = [True, *(name not in cycles for name in column.cycles)]
        is_level_feature = np.repeat(is_level, column.group_widths())
        return encoder.bounds[self.column] + np.flatnonzero(is_level_feature)


def _last_inlier(distinct: Floats, counts: Indices) -> float:
    """Return the last of some ascending times, leaving out mistyped ones and placeholders.

    Those follow an empty interval that is far longer than any before it, and than the rows beyond
    it would fill at the usual density.
    """
    steps, before = np.diff(distinct), counts.cumsum()[1:-1]
    filled = (distinct[1:-1] - distinct[0]) * (counts.sum() - before) / before
    is_long = steps[1:] > np.maximum(_OUTLIER_RATIO * filled, 3 * np.maximum.accumulate(steps)[:-1])
    return float(distinct[1:-1][is_long].min(initial=distinct[-1]))


def named_time_column(name: Any, keys: list[Any], readers: list[Any]) -> int:
    """Return the position of the column that the parameter `time_column` names."""
    if (name := plain_name(name)) not in keys:
        raise ValueError(
            f"time_column is {name!r}, but the columns of X are "
            f"{keys[:20]}{' and more' * (len(keys) > 20)}."
        )
    if not isinstance(readers[keys.index(name)], Numbers | Dates | Durations):
        raise ValueError(
            f"time_column {name!r} is not read as dates or numbers. Convert it, or pass "
            f"column_types={{{name!r}: 'date'}} or {{{name!r}: 'number'}}."
        )
    return keys.index(name)


def guess_time_column(readers: list[Any], values: ColumnValues, targets: Floats) -> int | None:
    """Return the date column that is most likely to say when each row was recorded.

    The first criterion is that the rows are sorted by it, if only within each series of a panel.
    The next is that the targets have a trend along it, since missing a trend costs the most. Then
    come completeness and recency: a date of birth or of joining precedes the recorded event.
    """
    candidates = {}
    for j, times in values.times.items():
        if isinstance(readers[j], Dates) and (timeline := Timeline.of(j, times)):
            rows = np.flatnonzero((timeline.start <= times) & (times <= timeline.end))
            if 2 * len(rows) > len(times):
                steps = np.sign(np.diff(times[rows]))
                candidates[j] = (
                    abs(steps.sum()) > _MIN_ORDER * abs(steps).sum(),
                    _has_trend(times[rows], targets[rows]),
                    len(rows) / len(times) > 0.99,
                    np.median(times[rows]),
                )
    return max(candidates, key=candidates.__getitem__, default=None)


def _has_trend(times: Floats, targets: Floats) -> bool:
    """Test the slope of any target's mean on the rank of its time."""
    means = means_by_time(times, targets)[1]
    ranks = np.arange(len(means)) - (len(means) - 1) / 2
    explained = (ranks @ means) ** 2 / (ranks @ ranks)
    residual = len(means) * means.var(axis=0) - explained
    return bool(np.any(explained * (len(means) - 2) > _MIN_T_STATISTIC**2 * residual + 1e-9))
