"""The column that orders the rows in time, and the range that the training rows cover."""

from typing import Any, NamedTuple

import numpy as np

from fastnn._auto.encoding import Encoder, Values
from fastnn._auto.reading.amounts import Numbers
from fastnn._auto.reading.tables import plain_name
from fastnn._auto.reading.times import Dates, Durations
from fastnn._basics.arrays import Floats, Indices

_LEAST_TIMES, _LEAST_ROWS = 3, 20
# Times beyond the 10th and 90th percentiles by this many times their distance are placeholders,
# such as 9999-12-31.
_FENCE = 5


class Timeline(NamedTuple):
    """The position of the time column, and its range."""

    column: int
    start: float
    end: float
    placeholder: float = np.inf  # Times from this one on stand for "never", and not for the future.

    @classmethod
    def of(cls, column: int, times: Floats) -> "Timeline | None":
        """Find the range of some times, or return None if they are too few to validate on."""
        known = times[times == times]
        if len(known) < _LEAST_ROWS:
            return None
        low, high = np.quantile(known, [0.1, 0.9])
        reach = _FENCE * (high - low)
        usual = known[(low - reach <= known) & (known <= high + reach)]
        if len(np.unique(usual)) < _LEAST_TIMES:
            return None
        placeholder = known[known > usual.max()].min(initial=np.inf)
        return cls(column, float(usual.min()), float(usual.max()), float(placeholder))

    def position(self, times: Floats) -> Floats:
        """Return 0 for the start and 1 for the end, and NaN for a time that is not on the line."""
        is_on_line = (self.start <= times) & (times < self.placeholder)
        return np.where(is_on_line, (times - self.start) / (self.end - self.start), np.nan)

    def level_positions(self, encoder: Encoder) -> Indices:
        """Return the positions of the features of the time itself, as against its cycles."""
        return encoder.bounds[self.column] + np.arange(
            encoder.columns[self.column].group_widths()[0]
        )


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


def guess_time_column(readers: list[Any], values: Values) -> int | None:
    """Return the date column that is most likely to say when each row was recorded.

    That is one by which the rows are sorted. Otherwise it is the latest, since a date of birth or
    of joining comes before the event that a row records.
    """
    candidates = {}
    for j, times in values.times.items():
        known = times[times == times]
        if isinstance(readers[j], Dates) and 2 * len(known) > len(times) and Timeline.of(j, known):
            steps = np.diff(known)
            is_sorted = (steps >= 0).all() or (steps <= 0).all()
            candidates[j] = is_sorted, len(known) / len(times) > 0.99, np.median(known)
    return max(candidates, key=candidates.__getitem__, default=None)
