"""The calendar's cycles (day, week, month and year), as numeric variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastnn._basics.arrays import Floats

_DAY = 86_400
PERIODS = {"day": _DAY, "week": 7 * _DAY, "month": 30.44 * _DAY, "year": 365.25 * _DAY}
_HARMONICS = {"day": 8, "week": 3, "month": 2, "year": 6}
_MANY_PERIODS = 10  # A level shift cannot be mistaken for a cycle that was seen this often.


def visible_cycles(seconds: Floats) -> list[str]:
    """Return the cycles that the times cover at least 1.5 times, in steps that resolve them."""
    distinct = np.unique(seconds[seconds == seconds])
    if len(distinct) < 2:
        return []
    step = np.quantile(np.diff(distinct), 0.1)
    # The span comes from quantiles, so that a mistyped date does not stretch it.
    span = np.ptp(np.quantile(distinct, [0.1, 0.9])) / 0.8
    return [name for name, period in PERIODS.items() if 1.5 * step < period <= span / 1.5]


def repeating_cycles(seconds: Floats, targets: Floats, cycles: Sequence[str]) -> list[str]:
    """Return the cycles that can be expected to continue.

    A cycle that was seen only a few times counts only if the detrended targets have a positive
    autocovariance at its period. After a recent level shift, that autocovariance is negative.
    """
    distinct, means = means_by_time(seconds, targets)
    time = distinct - distinct.mean()
    residuals = means - means.mean(axis=0) - np.outer(time, time @ means / (time @ time))

    def repeats(period: float) -> bool:
        later = time - period >= time[0]
        earlier = np.interp(time[later] - period, time, np.arange(len(time))).round().astype(int)
        return (
            np.ptp(time) > _MANY_PERIODS * period
            or np.vdot(residuals[later], residuals[earlier]) > 0
        )

    return [name for name in cycles if repeats(PERIODS[name])]


def means_by_time(times: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Return the different times in ascending order, and the mean of each target at each."""
    distinct, groups, counts = np.unique(times, return_inverse=True, return_counts=True)
    return distinct, np.column_stack([np.bincount(groups, y) / counts for y in targets.T])


def cycle_variables(seconds: Floats, cycles: list[str]) -> list[Floats]:
    """Return the cosine and the sine of each cycle's phase."""
    variables = []
    for name in cycles:
        angle = 2 * np.pi * _phase(seconds, name)
        # Without rounding, a bin could form between two values that differ only in the last bit.
        variables += [np.cos(angle).round(9), np.sin(angle).round(9)]
    return variables


def harmonics(seconds: Floats, cycles: Sequence[str]) -> tuple[Floats, Floats]:
    """Return a column for the cosine and the sine of each cycle's harmonics, and their orders."""
    pairs = [(name, order) for name in cycles for order in range(1, _HARMONICS[name] + 1)]
    phases = {name: _phase(seconds, name) for name in cycles}
    angles = np.reshape(
        [2 * np.pi * order * phases[name] for name, order in pairs], (len(pairs), len(seconds))
    )
    orders = np.array([order for _, order in pairs] * 2)
    return np.vstack([np.cos(angles), np.sin(angles)]).T, orders


def _phase(seconds: Floats, cycle: str) -> Floats:
    if cycle == "day":
        return seconds % _DAY / _DAY
    if cycle == "week":
        return seconds // _DAY % 7 / 7
    day: Any = (np.nan_to_num(seconds) // _DAY).astype(np.int64).astype("M8[D]")
    unit: Any = "M" if cycle == "month" else "Y"
    whole = day.astype(f"M8[{unit}]")
    first, after = whole.astype(day.dtype), (whole + np.timedelta64(1, unit)).astype(day.dtype)
    return np.where(seconds == seconds, (day - first) / (after - first), np.nan)
