"""Dates and durations, typed or as text. Both are read as seconds."""

import re
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from math import nan
from typing import Any, NamedTuple, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from fastnn._auto.reading.columns import Column, as_text, is_gap, is_number, tidy

_EPOCH, _SECOND = datetime(1970, 1, 1), np.timedelta64(1, "s")
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_MONTHS = {name[:n]: i for i, name in enumerate(_MONTH_NAMES, 1) for n in (3, 4, None)}
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

_CLOCK = r"(\d+):(\d\d)(?::(\d\d))?([.,]\d+)? ?(?:([ap])\.?m\.?)?"
_FIELD = r"(\d{1,4}|[a-z]{3,9}?)(?:st|nd|rd|th)?"
_GAP = r"(?:[-/., 年月]+|(?<=\d)(?=[a-z])|(?<=[a-z])(?=\d))"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* )?{_FIELD}{_GAP}{_FIELD}(?:{_GAP}{_FIELD})?"
    rf"[.月日]?(?:(?:,? |t|:| at ){_CLOCK} ?(z|utc|gmt)? ?([-+]\d\d(?::?\d\d)?)?)?"
)
_YEAR_LAST = re.compile(r"( \d\d:\d\d:\d\d.*)( \d{4})$")  # as in C's ctime
_QUARTER = re.compile(r"(\d{4})[- ]?q([1-4])|q([1-4])[-/ ]?(\d{4})")
_UNITS = {"w(?:eeks?)?": 604_800, "d(?:ays?)?": 86_400, "h(?:(?:ou)?rs?)?": 3600}
_UNITS |= {"m(?:in(?:ute)?s?)?": 60, "s(?:ec(?:ond)?s?)?": 1}
_DURATION = re.compile(
    r"(-?)p?"
    + "".join(rf"(?:t?(\d+(?:\.\d+)?) ?{unit},? ?)?" for unit in _UNITS)
    + rf"(?:\+?{_CLOCK})?"
)


class MissingTimeZoneError(ValueError):
    """A time zone that is in neither the system's database nor the tzdata package."""


class Dates(NamedTuple):
    """The reader of a column of dates. It counts from 1970 by the clock of the column's zone."""

    order: str = "mdy"  # of fields that do not tell what they are
    zone: str | int | None = None  # a name, or the seconds ahead of UTC
    first_year: int = 1969  # of the hundred that two digits can mean

    @classmethod
    def settle(cls, cells: list[Any]) -> tuple[Self, str]:
        """Find the convention of some distinct cells. Return it with any doubt about it."""
        readings = {order: [_moment(cell, cls(order)) for cell in cells] for order in _ORDERS}
        order, rival = _field_order(cells, readings)
        zones = Counter(_zone_of(moment) for moment in readings[order] if moment and moment.tzinfo)
        zone = zones.most_common(1)[0][0] if zones else None
        reader = cls(order, zone, _first_year({m.year % 100 for m in readings[order] if m}))
        doubt = next(
            (
                f"is ambiguous: {cell!r} is read with the {_ORDERS[order]}, as "
                f"{_moment(cell, reader):%Y-%m-%d}. If that is wrong, convert the column to dates."
                for cell, ours, theirs in zip(cells, readings[order], readings[rival], strict=True)
                if ours and theirs and ours != theirs
            ),
            "",
        )
        return reader, doubt

    def read(self, column: Column) -> Any:
        """Return a number for each row."""
        if column.holds("M"):
            return (column.values.astype("M8[us]") - np.datetime64(_EPOCH)) / _SECOND

        def seconds(cell: Any) -> float | None:
            if (moment := _moment(cell, self)) is None:
                return nan if is_gap(cell) else None
            if moment.tzinfo is None:
                return (moment - _EPOCH).total_seconds()
            if self.zone is None:
                column.complain(f"had no time zone when fitted, so {cell!r} is converted to UTC.")
            return (moment.astimezone(zone).replace(tzinfo=None) - _EPOCH).total_seconds()

        zone = self.time_zone()
        return column.numbers(seconds, f"a date (with the {_ORDERS[self.order]})")

    def reads(self, cell: Any) -> bool:
        """Say whether a cell is a date."""
        return _moment(cell, self) is not None

    def time_zone(self) -> tzinfo:
        """Return the zone whose clock shows the time of day."""
        if isinstance(self.zone, str):
            try:
                return ZoneInfo(self.zone)
            except ZoneInfoNotFoundError:
                raise MissingTimeZoneError(
                    f"This machine has no data for the time zone {self.zone!r}. Install it with "
                    "`pip install --upgrade tzdata` or `conda install python-tzdata`."
                ) from None
        return timezone(timedelta(seconds=self.zone or 0))


def _field_order(cells: list[Any], readings: dict[str, list[Any]]) -> tuple[str, str]:
    """Return the order that reads the most cells, and one that does as well, or else itself."""
    days = {order: [m.toordinal() for m in moments if m] for order, moments in readings.items()}
    texts = [text.strip() for text in map(as_text, cells) if text]
    # Slashes suggest the American order, unless every date would be the first of a month.
    is_american = any("/" in t for t in texts) and not all(re.match("0?1/", t) for t in texts)
    order, rival = sorted(
        ("mdy", "dmy") if is_american else ("dmy", "mdy"), key=lambda name: -len(days[name])
    )
    # With a year of two digits, 21-03-04 always has another reading, which scatters the dates.
    surplus = len(days["ymd"]) - len(days[order])
    if surplus > 0 or (
        days[order] and not surplus and 2 * np.ptp(days["ymd"]) < np.ptp(days[order])
    ):
        order, rival = "ymd", order
    return order, rival if len(days[rival]) == len(days[order]) else order


def _first_year(years: set[int]) -> int:
    """Begin the century in 1969, as POSIX does, unless that puts some years past 2049."""
    if years.isdisjoint(range(50, 69)):
        return 1969
    ordered = sorted(years)
    gap, first = max(((year - ordered[i - 1] - 1) % 100, year) for i, year in enumerate(ordered))
    return 1900 + first - gap // 2


def _zone_of(moment: Any) -> str | int:
    name = getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
    return int(moment.utcoffset().total_seconds()) if name in (None, "UTC") else str(name)


def _moment(cell: Any, style: Dates) -> datetime | None:
    """Return the moment that a cell stands for, if any."""
    if isinstance(cell, np.datetime64):
        cell = cell.astype("M8[us]").item()
    elif type(cell).__name__ == "Period":
        cell = cell.start_time
    if isinstance(cell, datetime):  # pandas' subclass is slow, and has a narrow range
        return None if cell != cell else datetime.combine(cell.date(), cell.timetz())
    if isinstance(cell, date):
        return datetime.combine(cell, time())
    text = f"{float(cell):.10g}" if is_number(cell) else as_text(cell)
    try:
        return None if text is None else _parse(tidy(text), style)
    except ValueError:
        return None


def _parse(text: str, style: Dates) -> datetime | None:
    if text.isdigit():  # 2021, 202103 or 20210304
        is_date = len(text) in (4, 6, 8) and "18" <= text < "22"
        return datetime.fromisoformat(text + "0101"[len(text) - 4 :]) if is_date else None
    if quarter := _QUARTER.fullmatch(text.lower()):
        return datetime(int(quarter[1] or quarter[4]), 3 * int(quarter[2] or quarter[3]) - 2, 1)
    if not (match := _DATE.fullmatch(_YEAR_LAST.sub(r"\2\1", text.lower()))):
        return datetime.fromisoformat(text)
    *clock, utc, offset = match.groups()[3:]
    day = _day([field for field in match.groups()[:3] if field], text, style)
    if day is None or clock[0] is None:
        return day
    zone = time.fromisoformat(f"00:00{offset}").tzinfo if offset else UTC if utc else None
    seconds = _clock_seconds(*clock)
    return day.replace(tzinfo=zone) + timedelta(seconds=seconds) if seconds <= 86_400 else None


def _day(fields: list[str], text: str, style: Dates) -> datetime | None:
    """Give each field its role. A month's name and a year of four digits speak for themselves."""
    shape = "".join("m" if f.isalpha() else "y" if len(f) == 4 else "?" for f in fields)
    order, is_version = style.order, "." in text[:6] and len("".join(fields)) < 6  # as 1.2.10 is
    roles = {
        **dict.fromkeys(("y??", "ym?"), "ymd"),
        **dict.fromkeys(("?my", "?m?"), "dmy"),
        **dict.fromkeys(("m?y", "m??"), "mdy"),
        **dict.fromkeys(("y?", "ym"), "ym"),
        **dict.fromkeys(("?y", "my"), "my"),
        "??y": "" if order == "ymd" else order,
        "???": "" if is_version else order,
        "m?": "my" if "-" in text else "",  # as spreadsheets write a month
    }.get(shape)
    if not roles:
        return None
    parts = dict(zip(roles, fields, strict=True))
    year, month = int(parts["y"]), _MONTHS.get(parts["m"]) or int(parts["m"])
    if len(parts["y"]) == 2:
        year = style.first_year + (year - style.first_year) % 100
    return datetime(year, month, int(parts.get("d", 1))) if year > 999 else None


def _clock_seconds(hours: str, minutes: str, seconds: Any, fraction: Any, half: Any) -> float:
    hour = int(hours) % 12 + 12 * (half == "p") if half else int(hours)
    rest = float((seconds or "0") + (fraction or "").replace(",", "."))
    return 3600 * hour + 60 * int(minutes) + rest


class Durations(NamedTuple):
    """The reader of a column of durations, or of times of day."""

    omits_hours: bool = False  # 12:30 is minutes and seconds

    @classmethod
    def settle(cls, cells: list[Any]) -> tuple[Self, str]:
        """Find the convention of some distinct cells. Race times run from 59:30 to 1:00:30."""
        texts = [text.strip() for text in map(as_text, cells) if text]
        has_hours = any(text.count(":") == 2 for text in texts)
        return cls(has_hours and any(re.fullmatch(r"(2[5-9]|[3-5]\d):\d\d", t) for t in texts)), ""

    def read(self, column: Column) -> Any:
        """Return a number for each row."""
        if column.holds("m"):
            return column.values / _SECOND
        return column.numbers(lambda c: nan if is_gap(c) else self._seconds(c), "a duration")

    def reads(self, cell: Any) -> bool:
        """Say whether a cell is a duration."""
        return self._seconds(cell) is not None

    def _seconds(self, cell: Any) -> float | None:
        if isinstance(cell, timedelta):
            return cell.total_seconds()
        if isinstance(cell, np.timedelta64):
            return float(cell / _SECOND)
        text = cell.replace(tzinfo=None).isoformat() if isinstance(cell, time) else as_text(cell)
        text = tidy(text or "").lower()
        if not (match := _DURATION.fullmatch(text)) or not any(match.groups()[1:]):
            return None
        (minus, *counts), clock = match.groups()[:6], match.groups()[6:]
        named = sum(float(n) * unit for n, unit in zip(counts, _UNITS.values(), strict=True) if n)
        if clock[0] and not clock[2] and (self.omits_hours or clock[3]):
            clock = ("0", *clock[:2], *clock[3:])
        rest = _clock_seconds(*clock) if clock[0] else 0.0
        if not minus:
            return named + rest
        return rest - named if named else -rest  # Python writes an hour less as -1 day, 23:00:00
