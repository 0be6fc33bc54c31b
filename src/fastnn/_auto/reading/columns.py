"""One column of a table, and what holds for a cell of any kind."""

import re
from collections.abc import Callable
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

NUMBERS = (float, int, Real, Decimal, np.bool_)
TRUTH = {"false": 0.0, "true": 1.0}
ANSWERS = TRUTH | dict.fromkeys(("no", "n", "f"), 0.0) | dict.fromkeys(("yes", "y", "t"), 1.0)
BLANKS = {"", "?", "n/a", "#n/a", "<na>"}
# These are gaps among numbers or dates, but may be categories: NA is Namibia.
GAP_WORDS = BLANKS | {"na", "n.a.", "nan", "nat", "null", "none", "missing", "\\n", "-", "--", "."}

_GAP_TYPES = ("NoneType", "NAType", "NaTType")  # by name, so that pandas need not be there
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff]")
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u2014\u2019\u02bc", "---''")


class ColumnError(ValueError, TypeError):
    """A column that cannot be used. scikit-learn's checks expect either base, by the case."""


class Column(NamedTuple):
    """A column's values: a list, or an array of numbers, dates or durations."""

    name: Any
    values: Any
    complaints: dict[Any, str]  # the whole table's: the first of each sort about each column
    is_categorical: bool = False

    def holds(self, kinds: str) -> bool:
        """Say whether the values are an array of one of these kinds of dtype."""
        return type(self.values) is not list and self.values.dtype.kind in kinds

    def cells(self) -> list[Any]:
        """Return the values as a list. Times and short floats stay NumPy's, and so stay exact."""
        if type(self.values) is list:
            return self.values
        is_exact = self.holds("biu") or self.values.dtype == np.float64
        return self.values.tolist() if is_exact else list(self.values)

    def distinct(self) -> dict[Any, Any]:
        """Return the distinct cells, as keys."""
        try:
            return dict.fromkeys(self.cells())
        except TypeError as error:
            raise self.error(
                f"holds an {error}, but an argument must be a string, a date or a number. "
                f"Convert it, or pass {self.override('ignore')}."
            ) from None

    def map(self, convert: Callable[[Any], Any]) -> list[Any]:
        """Convert every cell, at the cost of one call for each distinct one."""
        if type(self.values) is not list:
            return self._replace(values=self.cells()).map(convert)
        results = self.distinct()
        try:
            for cell in results:
                results[cell] = convert(cell)
        except (TypeError, OverflowError) as error:
            raise self.error(f"cannot take {cell!r:.60}: {error}.") from None
        return [results[cell] for cell in self.values]

    def numbers(self, convert: Callable[[Any], float | None], what: str) -> list[Any]:
        """Convert every cell to a number. Where that gives None, complain of the gap."""
        numbers = self.map(convert)
        if None in numbers:
            self.complain(
                f"holds {self.cells()[numbers.index(None)]!r:.60}, which is not {what}. Such "
                "values count as missing: correct them, or fit with "
                f"{self.override('category')}."
            )
        return numbers

    def complain(self, text: str) -> None:
        """Note something that the user must be warned of."""
        self.complaints.setdefault((self.name, text.partition(" ")[0]), self._about(text))

    def error(self, text: str) -> ColumnError:
        """Make an error that names the column."""
        return ColumnError(self._about(text))

    def override(self, kind: str) -> str:
        """Spell the parameter that gives this column a type."""
        return f"column_types={{{self.name!r}: {kind!r}}}"

    def _about(self, text: str) -> str:
        return f"Column {self.name!r} {text}"


def as_text(cell: Any) -> str | None:
    """Return a cell that is text as a str, and None for any other."""
    if isinstance(cell, str):
        return str(cell)
    return cell.decode("latin-1") if isinstance(cell, bytes) else None


def tidy(text: str) -> str:
    """Remove padding, and give look-alikes such as thin spaces and minus signs one spelling."""
    if not text.isascii():
        text = _INVISIBLE.sub("", normalize("NFKC", text)).translate(_TYPOGRAPHY)
    return " ".join(text.split())


def is_number(cell: Any) -> bool:
    """Say whether a cell is a number or a boolean. NumPy counts its durations as integers."""
    return isinstance(cell, NUMBERS) and not isinstance(cell, np.timedelta64)


def is_null(cell: Any) -> bool:
    """Say whether a cell is None, or some library's NaN, NaT or NA."""
    can_be_nan = isinstance(cell, (*NUMBERS, np.datetime64))
    return bool(cell != cell) if can_be_nan else type(cell).__name__ in _GAP_TYPES


def is_gap(cell: Any) -> bool:
    """Say whether a cell among numbers or dates is missing."""
    text = as_text(cell)
    return is_null(cell) if text is None else tidy(text).lower() in GAP_WORDS
