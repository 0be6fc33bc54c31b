"""One column of a table, and functions for cells of any type."""

import re
from collections import defaultdict
from collections.abc import Callable
from decimal import Decimal
from itertools import count
from math import nan
from numbers import Real
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from fastnn._basics.arrays import FLOAT64, Floats

BOOLEANS = {"false": 0.0, "true": 1.0}
YES_NO = BOOLEANS | dict.fromkeys(("no", "n", "f"), 0.0) | dict.fromkeys(("yes", "y", "t"), 1.0)
BLANKS = {"", "?", "n/a", "#n/a", "<na>"}
# These are missing values among numbers or dates, but may be categories: NA is Namibia.
NA_WORDS = BLANKS | {"na", "n.a.", "nan", "nat", "null", "none", "missing", "\\n", "-", "--", "."}

_NUMBERS = (float, int, Real, Decimal, np.bool_)
_NULL_TYPES = ("NoneType", "NAType", "NaTType")  # Names avoid importing pandas.
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u2014\u2019\u02bc", "---''")


class ColumnError(ValueError, TypeError):
    """A column that cannot be used. Some scikit-learn checks expect ValueError, some TypeError."""


class AmbiguityError(TypeError):
    """An ambiguous value. The arguments are the reason, then any column types that resolve it."""


class Column(NamedTuple):
    """A column's values: a list, or an array of numbers, dates or durations.

    A factorized column lists each distinct cell once, in order of appearance, and has each row's
    position in that list.
    """

    name: Any
    values: Any
    warnings: dict[Any, str]  # the whole table's warnings, with one of each kind for a column
    is_categorical: bool = False
    indices: Any = None  # those positions

    def holds(self, kinds: str) -> bool:
        """Say whether the values are an array of one of these kinds of dtype."""
        return type(self.values) is not list and self.values.dtype.kind in kinds

    def cells(self) -> list[Any]:
        """Return the values as a list. Times and narrow floats stay exact, as NumPy scalars."""
        if self.indices is not None:
            return [self.values[i] for i in self.indices.tolist()]
        is_exact = self.holds("biu") or (self.holds("f") and self.values.dtype == np.float64)
        return self.values.tolist() if is_exact else list(self.values)

    def factorized(self) -> "Column":
        """Return the column in the form that lets each distinct cell be converted only once."""
        if self.indices is not None:
            return self
        cells = self.cells()
        positions: dict[Any, int] = defaultdict(count().__next__)
        try:
            indices = np.fromiter(map(positions.__getitem__, cells), np.intp, len(cells))
        except TypeError as error:
            raise self.error(
                f"holds an {error}, but an argument must be a string, a date or a number. "
                f"Convert it, or pass {self.override('ignore')}."
            ) from None
        return Column(self.name, list(positions), self.warnings, self.is_categorical, indices)

    def map(self, convert: Callable[[Any], Any]) -> list[Any]:
        """Convert each distinct cell of a factorized column."""
        results = []
        try:
            for cell in self.values:
                results.append(convert(cell))
        except (TypeError, OverflowError) as error:
            reason, *kinds = error.args
            advice = f", or fit with {' or '.join(map(self.override, kinds))}" * bool(kinds)
            raise self.error(f"cannot take {cell!r:.80}: {reason}{advice}.") from None
        return results

    def numbers(self, convert: Callable[[Any], float | None], what: str) -> Floats:
        """Convert every cell that is not missing to a number, and warn where that gives None."""
        column = self.factorized()
        numbers = column.map(lambda cell: nan if is_missing(cell) else convert(cell))
        if None in numbers:
            self.add_warning(
                f"holds {column.values[numbers.index(None)]!r:.60}, which is not {what}. Such "
                "values are treated as missing. Correct them, or fit with "
                f"{self.override('category')}."
            )
        return np.array(numbers, FLOAT64)[column.indices]

    def add_warning(self, text: str) -> None:
        """Record a warning for the user."""
        self.warnings.setdefault((self.name, text.split()[0]), f"Column {self.name!r} {text}")

    def error(self, text: str) -> ColumnError:
        """Make an error that names the column."""
        return ColumnError(f"Column {self.name!r} {text}")

    def override(self, kind: str) -> str:
        """Return the text of a `column_types` argument that gives this column a type."""
        return f"column_types={{{self.name!r}: {kind!r}}}"


def as_text(cell: Any) -> str | None:
    """Return a cell that is text as a str, and None for any other."""
    if isinstance(cell, str):
        return str.__str__(cell)  # str() would give the name of an enum's member.
    return cell.decode("latin-1") if isinstance(cell, bytes) else None


def tidy(cell: Any) -> str:
    """Return a cell's text, if any, without padding and with plain spaces and minus signs."""
    if not (text := as_text(cell) or "").isascii():
        text = _INVISIBLE.sub("", normalize("NFKC", text)).translate(_TYPOGRAPHY)
    return " ".join(text.split())


def is_number(cell: Any) -> bool:
    """Say whether a cell is a number or a boolean. NumPy counts its durations as integers."""
    return not isinstance(cell, (str, np.timedelta64)) and isinstance(cell, _NUMBERS)


def is_missing(cell: Any) -> bool:
    """Say whether a cell is None, some library's NaN, NaT or NA, or a word for those."""
    if isinstance(cell, (str, bytes)):
        return tidy(cell).lower() in NA_WORDS
    can_be_nan = isinstance(cell, (*_NUMBERS, np.datetime64))
    return bool(cell != cell) if can_be_nan else type(cell).__name__ in _NULL_TYPES
