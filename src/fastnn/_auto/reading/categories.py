"""Categories, and the spellings under which each is known."""

import re
from collections import Counter
from contextlib import suppress
from datetime import datetime
from typing import Any, Self

import numpy as np

from fastnn._auto.reading.columns import (
    ANSWERS,
    BLANKS,
    GAP_WORDS,
    TRUTH,
    Column,
    as_text,
    is_null,
    is_number,
    tidy,
)

_INTERVAL = re.compile(r"([(\[]) ?([^,]+), ?([^,]+)([)\]])")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_CODE = re.compile(r".{0,2}|.*\d.*")  # a and A may be different codes, but not Oak and oak


class Categories:
    """The reader of a column of categories. It gives a new one the code after the last.

    `categories` are texts, the commonest first, with None for a gap. `aliases` holds the codes of
    the other spellings that `fit` saw, and `novelty` the share of rows that are likely to be new.
    """

    def __init__(self, categories: list[Any], aliases: dict[str, int], novelty: float) -> None:
        self.categories, self.aliases, self.novelty = categories, aliases, novelty
        self._new = len(categories)
        self.exact = {text: code for code, text in enumerate(categories)} | aliases
        is_boolean = all(
            text in (None, "0", "1") or tidy(text).lower() in ANSWERS for text in categories
        )
        self._truth = ANSWERS if is_boolean else TRUTH
        self._loose: dict[Any, int] = {}
        for code, text in enumerate(categories):
            key = self._key(text)
            self._loose[key] = self._new if key in self._loose else code  # two leave it open
        if None in self.exact:
            self._loose[None] = self.exact[None]

    @classmethod
    def of(cls, column: Column) -> Self:
        """Find a column's categories."""
        spellings: dict[Any, list[Any]] = {}
        counts = Counter(column.map(spell))
        for text, _ in counts.most_common():
            spellings.setdefault(_identity(text), []).append(text)
        totals = Counter[Any]()
        for text, count in counts.items():  # ties go by first appearance, however it was spelt
            totals[_identity(text)] += count
        order = [identity for identity, _ in totals.most_common()]
        categories = [identity and spellings[identity][0] for identity in order]
        aliases = {
            text: code
            for code, identity in enumerate(order)
            for text in spellings[identity]
            if text not in (None, categories[code])
        }
        # Good and Turing's estimate: the share of the values that were seen only once.
        once = sum(count == 1 for identity, count in totals.items() if identity)
        return cls(categories, aliases, once / max(totals.total() - totals[None], 1))

    def read(self, column: Column) -> list[int]:
        """Return a code for each row."""
        codes = column.map(self.code)
        if self._new in codes and self.novelty < 0.5:
            self._check_known(column, codes)
        return codes

    def code(self, cell: Any) -> int:
        """Return a cell's code: that of its exact spelling, or else of the only one like it."""
        text = cell if type(cell) is str else spell(cell)
        code = self.exact.get(text)
        if code is None and text is not None:
            code = self.exact.get(tidy(text))
        return self._loose.get(self._key(text), self._new) if code is None else code

    def _key(self, text: str | None) -> Any:
        """Return what is left of a value whatever its case, its type and its width."""
        word = tidy(text or "").casefold()
        return None if word in GAP_WORDS else self._truth.get(word, _value(word))

    def _check_known(self, column: Column, codes: list[int]) -> None:
        is_given = column.map(lambda cell: self._key(spell(cell)) is not None)
        new = [i for i, code in enumerate(codes) if code == self._new and is_given[i]]
        if len(new) > 0.8 * sum(is_given) and self.novelty ** len(new) < 0.01:
            known = [text for text in self.categories[:4] if text is not None][:3]
            column.complain(
                f"has hardly any value that was seen in fit. Those such as "
                f"{column.cells()[new[0]]!r:.60} count as new, and the known ones are like {known}."
            )


def spell(cell: Any) -> str | None:
    """Return a cell as text, or None if it is missing."""
    if (text := as_text(cell)) is not None or is_null(cell):
        return text
    if is_number(cell):  # a column of 1 and 2 turns into 1.0 and 2.0 beside a NaN
        number = float(str(cell)) if isinstance(cell, np.floating) else float(cell)
        return str(int(cell)) if number.is_integer() else repr(number)
    if isinstance(cell, complex | np.complexfloating):
        raise TypeError("complex numbers are not supported")
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]").item()
    return str(cell)


def _identity(text: str | None) -> Any:
    """Return what the spellings of one category share. A blank or a question mark is a gap."""
    text = tidy(text or "")
    if text.lower() in BLANKS:
        return None
    if _INTERVAL.fullmatch(text):
        return _value(text)
    return text if _CODE.fullmatch(text) else text.casefold()


def _value(word: str) -> Any:
    """Return the number, the interval or the moment that a word spells, or else the word."""
    if _NUMBER.fullmatch(word):
        if len(word) < 99 and word.lstrip("+-").isdecimal():
            return int(word)  # a long code has more digits than a float
        number = float(word)
        return number if number.is_integer() or abs(number) > 1e38 else float(np.float32(number))
    if interval := _INTERVAL.fullmatch(word):
        return tuple(_value(part.strip()) for part in interval.groups())
    if word[4:5] == "-":
        with suppress(ValueError):
            return datetime.fromisoformat(word.upper())
    return word
