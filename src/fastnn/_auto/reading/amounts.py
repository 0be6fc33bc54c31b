"""Numbers, and the ways in which people write them."""

import re
from collections import Counter
from math import nan
from typing import Any, NamedTuple, Self
from unicodedata import category

from fastnn._auto.reading.columns import (
    ANSWERS,
    GAP_WORDS,
    TRUTH,
    Column,
    as_text,
    is_gap,
    is_null,
    is_number,
    tidy,
)

_PARTS = re.compile(
    r"(\D*?)((?:(?<![a-z])[.,])?\d(?:[\d.,' _]*\d)?(?:e[-+]?\d+)?)(?:[.,]-?)?(\D*[23]?)", re.I
)
# For each decimal mark, the digits: plain, in threes, or grouped as in India.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}' _])(?:\d\d\2)*(?:\d{{3}}\2)*\d{{3}})"
        rf"(?:[{mark}](\d+))?(e[-+]?\d+)?",
        re.I,
    )
    for mark, other in (".,", ",.")
}
# Other letters straight after the digits make a code, such as 12A.
_UNIT = re.compile(
    r" ?[%‰]| ?°[CF]?| [^\W\d_][\w/.]*|[kKMB]|[mb]n|[kcm]?[mgl][23]?|lbs?|oz|ft|mph|km/h|[hs]|yrs?"
)
_SHARES = ("%", "‰")  # a number without one may be on another scale
_MULTIPLES = {"k": 1e3, "m": 1e6, "mn": 1e6, "million": 1e6, "b": 1e9, "bn": 1e9, "billion": 1e9}
_ANY_MULTIPLE = "k, M or bn"
_CURRENCY_NAMES = re.compile(
    r"(usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|nzd|hkd|sgd|sek|nok|dkk|pln|czk|huf|rub|brl|mxn|zar"
    r"|krw|kr|fr|rs|rp|zł|kč|円|元)\.?"
)


class _Written(NamedTuple):
    """The parts of an amount."""

    digits: str
    sign: int
    unit: str
    currency: str

    def value(self, decimal: str) -> float | None:
        if not (match := _DIGITS[decimal].fullmatch(self.digits)):
            return None
        whole, separator, fraction, exponent = match.groups("")
        return self.sign * float(f"0{whole.replace(separator, '')}.{fraction}{exponent}")


def _is_currency(text: str) -> bool:
    has_sign = len(text) < 5 and any(category(character) == "Sc" for character in text)
    return has_sign or bool(_CURRENCY_NAMES.fullmatch(text))


def _split(text: str) -> _Written | None:
    """Take tidy text apart, if it is an amount. Accountants put a negative one in brackets."""
    if not (match := _PARTS.fullmatch(text)):
        return None
    (before, digits, after), sign = match.groups(), 1
    if "(" in before and ")" in after:
        before, after, sign = before.replace("(", "", 1), after.replace(")", "", 1), -1
    if "-" in before:
        before, sign = before.replace("-", "", 1), -1
    elif after.startswith("-") or after.endswith("-"):
        after, sign = after.replace("-", "", 1), -1
    prefix, suffix = before.replace("+", "", 1).strip().lower(), after.strip().lower()
    if prefix and not _is_currency(prefix):
        return None
    if not suffix or _is_currency(suffix):
        return _Written(digits, sign, "", prefix or suffix)
    return _Written(digits, sign, suffix, prefix) if _UNIT.fullmatch(after) else None


class Numbers(NamedTuple):
    """The reader of a column of amounts or booleans."""

    decimal: str = "."  # decides only for text that either mark could explain
    unit: str = ""  # may follow a number, and is dropped unless it is a multiple
    is_boolean: bool = False

    @classmethod
    def settle(cls, cells: list[Any]) -> tuple[Self, str]:
        """Find the convention of some distinct cells. Return it with any doubt about it."""
        texts = [tidy(text) for text in map(as_text, cells) if text is not None]
        amounts = {text: parts for text in texts if (parts := _split(text))}
        decimal, doubt = _decimal_mark(amounts)
        if len(currencies := {a.currency for a in amounts.values()} - {""}) > 1:
            doubt = f"mixes the currencies {sorted(currencies)}, which count alike. Convert them."
        is_boolean = bool(cells) and all(str(cell).strip().lower() in TRUTH for cell in cells)
        return cls(decimal, _unit(list(amounts.values())), is_boolean), doubt

    def read(self, column: Column) -> Any:
        """Return a number for each row."""
        if self.unit in _SHARES:
            for cell in column.distinct():
                if self._replace(unit="").reads(cell) and self.value(cell) and not is_gap(cell):
                    column.complain(
                        f"is in {self.unit!r}, so {cell!r} is read as "
                        f"{self.value(cell):g}{self.unit}. Write the unit to be sure."
                    )
                    break
        return column.values if column.holds("biuf") else column.numbers(self.value, "a number")

    def reads(self, cell: Any) -> bool:
        """Say whether a cell is a number."""
        return (is_number(cell) or as_text(cell) is not None) and self.value(cell) is not None

    def value(self, cell: Any) -> float | None:
        """Return a cell's number, NaN for a gap, or None for other text."""
        if is_number(cell):
            return float(cell)
        if (text := as_text(cell)) is None:
            if is_null(cell):
                return nan
            raise TypeError("it is a column of numbers")
        word = (text := tidy(text)).lower()
        if word in GAP_WORDS:
            return nan
        if word in (ANSWERS if self.is_boolean else TRUTH):
            return ANSWERS[word]
        if word.lstrip("+-") in ("inf", "infinity"):
            raise TypeError("it is infinite. Use NaN for a missing value")
        if not (amount := _split(text)):
            return None
        factor = _MULTIPLES.get(amount.unit) if self.unit == _ANY_MULTIPLE else None
        if not factor and amount.unit not in ("", self.unit):
            return None
        number = amount.value(self.decimal)
        if number is None:
            number = amount.value("," if self.decimal == "." else ".")
        return number and number * (factor or 1)


def _unit(amounts: list[_Written]) -> str:
    """Return the unit that nearly all amounts have. An m beside a k or a currency is a million."""
    counts = Counter(amount.unit for amount in amounts)
    if any(a.unit == "k" or (a.currency and a.unit in _MULTIPLES) for a in amounts):
        return _ANY_MULTIPLE
    return next((unit for unit, count in counts.items() if count > 0.8 * len(amounts)), "")


def _decimal_mark(amounts: dict[str, _Written]) -> tuple[str, str]:
    """Let the amounts that only one mark explains decide for those that either does."""
    readings = {text: (a.value("."), a.value(",")) for text, a in amounts.items()}
    points = sum(comma is None and point is not None for point, comma in readings.values())
    commas = sum(point is None and comma is not None for point, comma in readings.values())
    unclear = [text for text, pair in readings.items() if None not in pair and pair[0] != pair[1]]
    decimal = "," if commas > points else "."
    if not unclear or bool(points) != bool(commas):
        return decimal, ""
    example = unclear[0]
    if not points and any(a.digits.isdigit() for a in amounts.values()):
        # Beside 950, three digits after every mark suggest thousands.
        if not any("." in amounts[text].digits for text in unclear):
            return ".", ""
        decimal = ","
    return decimal, (
        f"is ambiguous: {example!r} is read as {amounts[example].value(decimal):g}, with "
        f"{decimal!r} as the decimal mark. If that is wrong, convert the column to numbers."
    )
