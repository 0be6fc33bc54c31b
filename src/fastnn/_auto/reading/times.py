"""Dates and durations, typed or as text. Both are read as seconds."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from math import nan
from statistics import mode
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from fastnn._auto.reading.columns import AmbiguityError, Column, is_number, tidy

ORDERS = {"dmy": "day_first", "mdy": "month_first", "ymd": "year_first"}

_EPOCH, _SECOND = datetime(1970, 1, 1), np.timedelta64(1, "s")
_HOUR, _DAY, _DECADE = 3600, 86_400, 315_576_000
_SERIAL_OF_EPOCH = 25_569  # Spreadsheets count days from 30 December 1899.
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: i for i, name in enumerate(_NAMES.split(), 1) for n in (3, 4, None)}

_CLOCK = r"(\d+):(\d\d)(?::(\d\d))?([.,]\d+)? ?(?:([ap])\.?m\.?)?"
_FIELD = r"(\d{1,4}|[a-z]{3,9}?)(?:st|nd|rd|th)?"
_SEP = r"(?:[-/., 年月]+|(?<=\d)(?=[a-z])|(?<=[a-z])(?=\d))"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* )?{_FIELD}{_SEP}{_FIELD}(?:{_SEP}{_FIELD})?"
    rf"[.月日]?(?:(?:,? |t|:| at )(?!\d+:[6-9]){_CLOCK} ?(z|utc|gmt)? ?([-+]\d\d(?::?\d\d)?)?)?"
)
_YEAR_LAST = re.compile(r"( \d\d:\d\d:\d\d.*)( \d{4})$")  # as in C's ctime
_COMPACT = re.compile(r"((?:18|19|20)\d\d|21\d\d(?=\d{4})|9999(?=1231))(\d\d)?(\d\d)?(?:\.0)?")
_QUARTER = re.compile(r"(\d{4})[- ]?q([1-4])|q([1-4])[-/ ]?(\d{4})")
# This maps a date's shape to the order of its fields. In a shape, m is a month's name, y is four
# digits, and ? is any other number.
_ROLES = {"y??": "ymd", "ym?": "ymd", "?my": "dmy", "?m?": "dmy", "m?y": "mdy", "m??": "mdy"}
_ROLES |= {"y?": "ym", "ym": "ym", "?y": "my", "my": "my", "m?": "my"}
_UNITS = {"w(?:eeks?)?": 7 * _DAY, "d(?:ays?)?": _DAY, "h(?:(?:ou)?rs?)?": _HOUR}
_UNITS |= {"m(?:in(?:ute)?s?)?": 60, "s(?:ec(?:ond)?s?)?": 1}
_COUNTS = "".join(rf"(?:t?(\d+(?:\.\d+)?) ?{unit},? ?)?" for unit in _UNITS)
_DURATION = re.compile(rf"(-?)p?{_COUNTS}(?:\+?{_CLOCK})?")


class Dates(NamedTuple):
    """Reads a column of dates as seconds since 1970, in the local time of the column's zone."""

    order: str = ""  # of the day, the month and the year, if it is known
    zone: str | int | None = None  # a name, or the seconds ahead of UTC
    has_dst: bool | None = False  # whether fit also saw `zone` plus an hour; None takes any offset
    first_year: int = 1969  # the earliest year that two digits can mean
    low: float = nan  # the range of the dates in fit
    high: float = nan
    skips_numbers: bool = False  # whether a number that is no date is missing, or else an error
    day_before_name: bool = False  # whether 04-Mar-21 has the day first, whatever the order

    @classmethod
    def infer(cls, cells: list[Any], order: str = "") -> Self:
        """Find the conventions of some distinct cells."""
        parses = [
            each
            for cell in cells
            if (each := _parse_date(cell, 1969, [order] if order else ORDERS))
        ]
        orders = {order} if order else set(ORDERS).intersection(*parses)
        if orders == {"dmy", "ymd"}:  # 25/03/21 could be in 2025, but days vary more than years
            days, years = (len({each[o].day for each in parses}) for o in ("dmy", "ymd"))
            orders = {"dmy"} if days > max(years, 15) else orders
        order = orders.pop() if len(orders) == 1 else ""
        moments = [each.get(order) or min(each.values()) for each in parses]
        usual = [moment for moment in moments if 1800 <= moment.year < 2200]
        seconds = list(map(_wall_clock, usual)) or [nan]
        first_year = _first_year({moment.year % 100 for moment in usual})
        return cls(order, *_zone(moments), first_year, min(seconds), max(seconds))

    def read(self, column: Column) -> Any:
        """Return a number for each row."""
        if column.holds("M"):
            return (column.values.astype("M8[us]") - np.datetime64(_EPOCH)) / _SECOND
        return column.numbers(self.value, "a date")

    def value(self, cell: Any) -> float | None:
        """Return the seconds of a cell that is not missing, or None if it is no date."""
        is_settled = self.order and not self.day_before_name
        parses = _parse_date(cell, self.first_year, [self.order]) if is_settled else {}
        if not (parses := parses or _parse_date(cell, self.first_year)):
            return self._from_count(cell)
        if self.order and self.order not in parses:
            raise AmbiguityError(
                f"the column's date format is {ORDERS[self.order]!r}. Write the date as YYYY-MM-DD"
            )
        if not self.order and len(moments := set(parses.values())) > 1:
            days = " or ".join(f"{moment:%Y-%m-%d}" for moment in sorted(moments))
            raise AmbiguityError(
                f"it is ambiguous, and could be {days}. Write the date as YYYY-MM-DD",
                *map(ORDERS.get, parses),
            )
        moment = parses.get(self.order) or next(iter(parses.values()))
        seconds, offset = _wall_clock(moment), moment.utcoffset()
        return seconds if offset is None else self._in_zone(seconds, offset.total_seconds())

    def time_zone(self) -> tzinfo:
        """Return the zone whose clock shows the time of day."""
        if not isinstance(self.zone, str):
            return timezone(timedelta(seconds=self.zone or 0))
        try:
            return ZoneInfo(self.zone)
        except ZoneInfoNotFoundError:
            raise ValueError(
                f"This machine has no data for the time zone {self.zone!r}. Install it with "
                "`pip install --upgrade tzdata` or `conda install python-tzdata`."
            ) from None

    def _in_zone(self, seconds: float, offset: float) -> float:
        """Convert a time that is `offset` seconds ahead of UTC to the column's local time."""
        if self.zone is None:
            raise AmbiguityError(
                "the column had no time zone in fit. Give the local time without a time zone"
            )
        if isinstance(self.zone, int) and self.has_dst is not None:
            if offset - self.zone in (0, _HOUR * self.has_dst):
                return seconds
            if self.has_dst or (self.zone and offset and abs(offset - self.zone) == _HOUR):
                raise AmbiguityError(
                    "its offset from UTC was not seen in fit, and daylight saving time makes the "
                    "local time ambiguous. Convert the column to a named time zone, such as "
                    "Europe/Paris, and fit again"
                )
        # Conversion overflows near the years 1 and 9999, so those take the offset of a nearer day.
        instant = _EPOCH + timedelta(seconds=min(max(seconds - offset, -6e10), 2.5e11))
        local: Any = instant.replace(tzinfo=UTC).astimezone(self.time_zone())
        return float(seconds - offset + local.utcoffset().total_seconds())

    def _from_count(self, cell: Any) -> float | None:
        """Read a Unix time or a spreadsheet's serial, in the one unit that fits the range."""
        try:
            count = float(cell if is_number(cell) else tidy(cell))
        except ValueError:
            return None
        serial = round((count - _SERIAL_OF_EPOCH) * _DAY, 3)
        parses = [serial, *(count / 1000**power for power in range(4))]
        near = {x for x in parses if self.low - _DECADE < x < self.high + _DECADE}
        # These numbers are the usual codes for a missing date.
        if count in (0, 99_999_999) or (self.skips_numbers and not near):
            return None
        if len(near) != 1:
            raise TypeError("the unit of this number is unclear. Convert the column to dates")
        seconds = near.pop()
        return seconds if self.zone is None or seconds == serial else self._in_zone(seconds, 0)


def _first_year(years: set[int]) -> int:
    """Begin the century in 1969, as POSIX does, unless that puts some years past 2049."""
    if years.isdisjoint(range(50, 69)):
        return 1969
    ordered = sorted(years)
    skip, first = max(((year - ordered[i - 1] - 1) % 100, year) for i, year in enumerate(ordered))
    return 1900 + first - skip // 2


def _wall_clock(moment: datetime) -> float:
    return (moment.replace(tzinfo=None) - _EPOCH).total_seconds()


def _zone(moments: list[Any]) -> tuple[str | int | None, bool | None]:
    """Return the zone of some moments, and whether they have two offsets an hour apart."""
    names = [getattr(m.tzinfo, "key", None) or getattr(m.tzinfo, "zone", None) for m in moments]
    if names := [name for name in names if name not in (None, "UTC")]:
        return str(mode(names)), False
    offsets = sorted({int(m.utcoffset().total_seconds()) for m in moments if m.tzinfo})
    has_dst = len(offsets) == 2 and offsets[1] - offsets[0] == _HOUR
    return (min(offsets, default=None), has_dst) if has_dst or len(offsets) < 2 else (0, None)


def _parse_date(cell: Any, first_year: int, orders: Any = ORDERS) -> dict[str, datetime]:
    """Return the moment that a cell stands for under each order of the fields that fits it."""
    if isinstance(cell, np.datetime64):
        cell = cell.astype("M8[us]").item()
    elif type(cell).__name__ == "Period":
        cell = cell.start_time
    if isinstance(cell, date):  # Convert pandas' Timestamp, which is slow and has a narrow range.
        time_of_day = cell.timetz() if isinstance(cell, datetime) else time()
        return dict.fromkeys(ORDERS, datetime.combine(cell, time_of_day))
    text = str(cell) if is_number(cell) else tidy(cell).lower()
    if compact := _COMPACT.fullmatch(text):
        text = "-".join(compact.groups("01"))
    elif quarter := _QUARTER.fullmatch(text):
        text = f"{quarter[1] or quarter[4]}-{3 * int(quarter[2] or quarter[3]) - 2}"
    if re.match(r"\d{4}[-w]|\d{8}[t ]", text):
        with suppress(ValueError):
            return dict.fromkeys(ORDERS, datetime.fromisoformat(text.upper()))
    match = _DATE.fullmatch(_YEAR_LAST.sub(r"\2\1", text))
    if not match or is_number(cell):
        return {}
    fields, (*clock, utc, offset) = list(filter(None, match.groups()[:3])), match.groups()[3:]
    shape = "".join("m" if f.isalpha() else "y" if len(f) == 4 else "?" for f in fields)
    seconds = _clock_seconds(*clock) if clock[0] else 0
    is_version = shape == "???" and "." in text[:6] and len("".join(fields)) < 6  # as 1.2.10 is
    if is_version or seconds > _DAY or (shape == "m?" and "-" not in text):  # Mar 21 has no year
        return {}
    parses: dict[str, datetime] = {}
    roles = {} if (shape, orders) == ("?m?", ["ymd"]) else _ROLES
    for order in orders:
        with suppress(ValueError, OverflowError):
            parts = dict(zip(roles.get(shape, order), fields, strict=True))
            year, month = int(parts["y"]), _MONTHS.get(parts["m"]) or int(parts["m"])
            if len(parts["y"]) == 2:
                year = first_year + (year - first_year) % 100
            zone = time.fromisoformat(f"00:00{offset or 'Z'}").tzinfo if offset or utc else None
            day = datetime(year, month, int(parts.get("d", 1)), tzinfo=zone)
            parses |= {order: day + timedelta(seconds=seconds)} if year > 999 else {}
    return parses


def _clock_seconds(hours: str, minutes: str, seconds: Any, fraction: Any, half: Any) -> float:
    hour = int(hours) % 12 + 12 * (half == "p") if half else int(hours)
    rest = float((seconds or "0") + (fraction or "").replace(",", "."))
    return _HOUR * hour + 60 * int(minutes) + rest


class Durations(NamedTuple):
    """The reader of a column of durations, or of times of day."""

    omits_hours: bool | None = False  # whether 12:30 is minutes and seconds, if that is known
    # Whether fit saw a value like 1h 30m, so that 3m is not months. None also accepts P3M and 3:75.
    has_minutes: bool | None = False

    @classmethod
    def infer(cls, cells: list[Any]) -> Self:
        """Find the conventions of some distinct cells. Race times run from 59:30 to 1:00:30."""
        text = "\n".join(map(tidy, cells)).lower()
        has_minutes = bool(re.search(r"h,? ?\d+ ?m|m,? ?[\d.]+ ?s", text))
        if re.search(r":\d\d:", text) and re.search(r"(?m)^(2[5-9]|[3-5]\d):\d\d$", text):
            return cls(True, has_minutes)
        is_typed = any(isinstance(cell, timedelta | np.timedelta64) for cell in cells)
        is_elapsed = is_typed or re.search(r"(?m)^\d:\d\d:\d\d$", text)
        return cls(None if is_elapsed else False, has_minutes)

    def read(self, column: Column) -> Any:
        """Return a number for each row."""
        is_typed = column.holds("m")
        return column.values / _SECOND if is_typed else column.numbers(self.value, "a duration")

    def value(self, cell: Any) -> float | None:
        """Return the seconds of a cell that is not missing, or None if it is no duration."""
        if isinstance(cell, timedelta | np.timedelta64):
            return cell.total_seconds() if isinstance(cell, timedelta) else float(cell / _SECOND)
        text = cell.replace(tzinfo=None).isoformat() if isinstance(cell, time) else tidy(cell)
        is_strict, match = self.has_minutes is not None, _DURATION.fullmatch(text.lower())
        if is_strict and (is_number(cell) or text.isdigit()) and str(cell) != "0":
            raise TypeError("it has no unit. Convert the column to durations")
        if not match or not any(match.groups()[1:]) or (is_strict and re.search(":[6-9]", text)):
            return None
        (minus, *counts), clock = match.groups()[:6], match.groups()[6:]
        is_bare = re.fullmatch(r"[^hHtT]*\d ?[Mm]", text) and not (self.has_minutes and "m" in text)
        if is_strict and (is_bare or re.match("(?i)-?p[^t]*m", text)):
            raise TypeError("its unit could be months. Convert the column to durations, or to days")
        named = sum(float(n) * unit for n, unit in zip(counts, _UNITS.values(), strict=True) if n)
        if clock[0] and not (clock[2] or clock[4] or named):
            if self.omits_hours is None and not clock[3]:
                raise AmbiguityError(
                    "it could mean hours and minutes, or minutes and seconds. Write it as H:MM:SS"
                )
            clock = ("0", *clock[:2], *clock[3:]) if self.omits_hours or clock[3] else clock
        rest = _clock_seconds(*clock) if clock[0] else 0.0
        # Python writes minus an hour as -1 day, 23:00:00.
        return (rest - named if named else -rest) if minus else named + rest
