"""Numbers, typed or as text."""

import re
from collections import Counter
from math import inf
from statistics import mode
from typing import Any, NamedTuple, Self

from fastnn._auto.reading.columns import BOOLEANS, YES_NO, AmbiguityError, Column, is_number, tidy

# Two capitals before a digit, as in FR-75, begin a code and are not a currency.
_CURRENCY = (
    r"[A-Za-z]{0,3}[$¢£¤¥֏৳฿៛\u20a0-\u20c0]|(?![A-Z]{2}[- ]?\d)(?i:usd|eur|gbp|chf|jpy|cny|rmb|inr"
    r"|cad|aud|nzd|hkd|sgd|sek|nok|dkk|pln|czk|huf|rub|brl|mxn|zar|krw|kr|fr|rs|rp|zł|kč|円|元)\.?"
)
# Other letters straight after the digits make a code, such as 12A.
_UNIT = (
    r" ?[%‰]| ?°[CF]?| [^\W\d_][\w/.]*|[kKMB]|[mb]n|[kcm]?[mgl][23]?|lbs?|oz|ft|mph|km/h|[hs]|yrs?"
)
_AMOUNT = re.compile(
    rf"[-+(]? ?({_CURRENCY})? ?[-+(]? ?([.,]?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d+)?)(?:[.,]-?)?[-)]?"
    rf"(?: ?({_CURRENCY})|({_UNIT}))? ?[-)]?"
)
# For each decimal mark, the digits: plain, in threes, or grouped as in India.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{other}' ])(?:\d\d\2)*(?:\d{{3}}\2)*\d{{3}})"
        rf"(?:[{mark}](\d+))?([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_SYMBOLS = {"€": "EUR", "£": "GBP", "US$": "USD"}
_MULTIPLES = {"k": 1e3, "m": 1e6, "mn": 1e6, "million": 1e6, "b": 1e9, "bn": 1e9, "billion": 1e9}
_ANY_MULTIPLE = "k, M or bn"
# With these units, a bare number is ambiguous.
_SCALES = ("%", "‰", "K", "M", "B", "mn", "bn", "million", "billion")


def _parse(text: str) -> tuple[dict[str, float], str, str] | None:
    """Return an amount's value under each decimal mark that fits, its unit and its currency."""
    if not (match := _AMOUNT.fullmatch(text)) or text.count("(") != text.count(")"):
        return None
    before, digits, after, unit = match.groups("")
    sign = -1 if re.search(r"\(|(?<![\d.,][eE])(?<!\d[.,])-", text) else 1  # (5) is -5, 5,- is 5
    values = {}
    for mark, pattern in _DIGITS.items():
        if parts := pattern.fullmatch(digits):
            whole, separator, fraction, exponent = parts.groups("")
            values[mark] = sign * float(f"0{whole.replace(separator, '')}.{fraction}{exponent}")
    currency, unit = (before or after).upper().rstrip("."), unit.strip()
    # Case matters in mW and MW, or Gb and GB.
    if len(unit) > 1 and not re.search("[mpb]", unit.lower()):
        unit = unit.lower()
    return (values, unit, _SYMBOLS.get(currency, currency)) if values else None


class Numbers(NamedTuple):
    """The reader of a column of amounts or booleans."""

    decimal: str = ""  # the decimal mark, if it is known
    unit: str = ""  # may follow a number, and is dropped unless it is a multiple
    # None accepts any currency, prefix and letter case, and raises no error for another unit.
    currency: str | None = ""
    is_boolean: bool = False
    largest: float = inf  # the greatest magnitude, if fit saw no text

    @classmethod
    def infer(cls, cells: list[Any], decimal: str = "") -> Self:
        """Find the conventions of some distinct cells."""
        texts = list(map(tidy, cells))
        amounts = [amount for amount in map(_parse, texts) if amount]
        marks = {mark for values, _, _ in amounts if len(values) == 1 for mark in values}
        if not marks and any(re.fullmatch(r"\D*[1-9]\d\d\D*|-?[$£][\d,]+", t) for t in texts):
            # Beside 950 or after a dollar sign, a comma before three digits marks thousands.
            marks = set() if any(re.search(r"\.\d", text) for text in texts) else {"."}
        units = Counter(unit for _, unit, _ in amounts)
        unit = next((u for u, n in units.items() if n > 0.8 * len(amounts)), "%" * ("%" in units))
        has_thousands = any(re.search(r"\d ?k$|\dK$", text) for text in texts)
        has_millions = any(currency and u.lower() in _MULTIPLES for _, u, currency in amounts)
        if has_millions or (has_thousands and (unit != "K" or "M" in units)):
            unit = _ANY_MULTIPLE
        currency = mode([currency for _, _, currency in amounts if currency] or [""])
        is_boolean = bool(cells) and all(str(cell).strip().lower() in BOOLEANS for cell in cells)
        return cls(decimal or (marks.pop() if len(marks) == 1 else ""), unit, currency, is_boolean)

    def read(self, column: Column) -> Any:
        """Return a number for each row."""
        is_plain = column.holds("biuf") and self.unit not in _SCALES
        return column.values if is_plain else column.numbers(self.value, "a number")

    def value(self, cell: Any) -> float | None:
        """Return the number in a cell that is not missing, or None for other text."""
        if is_number(cell) and self.unit not in _SCALES:
            return float(cell)
        word = (text := tidy(cell)).lower()
        if word in (YES_NO if self.is_boolean else BOOLEANS):
            return YES_NO[word]
        if word.lstrip("+-") in ("inf", "infinity"):
            raise TypeError("it is infinite. Use NaN for a missing value")
        if not text and not is_number(cell):
            raise TypeError("this is a column of numbers")
        if self.currency is None:  # FR-75 is -75, $US 5 is 5, and 1_000 is 1000
            text = re.sub(r"^\D+", lambda prefix: prefix[0].lower(), text)
            text = re.sub(r"(?<=[$€£¥]) ?[A-Za-z]+|(?<=\d)_", "", text)
        if not (amount := _parse(text) if text else ({".": float(cell)}, "", "")):
            return None
        number, unit, currency = self._number(amount[0]), *amount[1:]
        if self.currency is not None and currency not in ("", self.currency):
            known = self.currency or "no currency"
            raise AmbiguityError(f"the column is in {known}. Convert the value to match the column")
        is_money = self.currency != ""  # Without a currency, m may be metres.
        if self.unit == _ANY_MULTIPLE and unit.lower() in _MULTIPLES and (is_money or unit != "m"):
            return number * _MULTIPLES[unit.lower()]
        if self.currency is None:
            return number if unit.lower() in ("", self.unit) else None
        if number and not unit and self.unit in _SCALES:
            raise AmbiguityError(
                f"the column is in {self.unit}. Write this unit after every number"
            )
        if unit in ("", self.unit):
            return number
        if self.unit or unit in _SCALES:
            raise TypeError(
                f"the column is in {self.unit or 'no unit'}. Convert the value to match the column"
            )
        return None

    def _number(self, values: dict[str, float]) -> float:
        if len(set(values.values())) == 1 or self.decimal:
            return values.get(self.decimal, next(iter(values.values())))
        if abs(values[","]) > max(abs(values["."]), 10 * self.largest):
            return values["."]  # 1234 would be far out of range, so 1.234 has a decimal point.
        reason = (
            f"it is ambiguous, and could be {values['.']:g} or {values[',']:g}. Convert the "
            "column to numbers"
        )
        raise AmbiguityError(reason, "decimal_point", "decimal_comma")
