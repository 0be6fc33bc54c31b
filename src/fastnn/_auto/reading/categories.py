"""Categories, and the spellings under which each is known."""

import re
from collections import Counter
from contextlib import suppress
from datetime import datetime
from enum import Enum
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastnn._auto.reading.columns import (
    BLANKS,
    BOOLEANS,
    YES_NO,
    Column,
    as_text,
    is_missing,
    is_number,
    tidy,
)
from fastnn._basics.arrays import Indices

_INTERVAL = re.compile(r"([(\[]) ?([^,]+), ?([^,]+)([)\]])")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_DIGIT = re.compile(r"\d")


class Categories:
    """Reads a column of categories as codes. An unseen category gets the code after the last.

    `categories` are texts, the commonest first, with None for a missing value. `aliases` has the
    codes of the other spellings in `fit`, and `novelty` is the expected fraction of unseen values.
    """

    def __init__(self, categories: list[Any], aliases: dict[str, int], novelty: float) -> None:
        self.categories, self.aliases, self.novelty = categories, aliases, novelty
        self._new = len(categories)
        self.exact = {text: code for code, text in enumerate(categories)} | aliases
        words = (tidy(text).lower() for text in categories if text not in (None, "0", "1"))
        self._booleans = YES_NO if all(word in YES_NO for word in words) else BOOLEANS

    @classmethod
    def of(cls, column: Column) -> Self:
        """Find a column's categories. Ties go by first appearance, however that was spelt."""
        column, counts, spellings = column.factorized(), Counter[Any](), dict[Any, list[Any]]()
        for text, count in zip(
            column.map(spell), np.bincount(column.indices).tolist(), strict=True
        ):
            counts[text] += count
        for text in counts:
            spellings.setdefault(_identity(text), []).append(text)
        totals = {key: sum(map(counts.__getitem__, texts)) for key, texts in spellings.items()}
        categories, aliases = [], dict[str, int]()
        for code, key in enumerate(sorted(totals, key=totals.__getitem__, reverse=True)):
            categories.append(usual := key and max(spellings[key], key=counts.__getitem__))
            aliases.update((text, code) for text in spellings[key] if text not in (None, usual))
        # The Good-Turing estimate of novelty is the fraction of the values that occur once.
        given = [count for key, count in totals.items() if key]
        return cls(categories, aliases, given.count(1) / max(sum(given), 1))

    def read(self, column: Column) -> Indices:
        """Return a code for each row."""
        column = column.factorized()
        codes = column.map(self.code)
        if self._new in codes and self.novelty < 0.5:
            counts = np.bincount(column.indices).tolist()
            given = [i for i, cell in enumerate(column.values) if not is_missing(cell)]
            new = [i for i in given if codes[i] == self._new]
            n_given, n_new = (sum(counts[i] for i in which) for which in (given, new))
            if n_new > 0.8 * n_given and self.novelty**n_new < 0.01:
                known = [text for text in self.categories[:4] if text is not None][:3]
                column.add_warning(
                    "has hardly any value that was seen in fit. Values such as "
                    f"{column.values[new[0]]!r:.60} are treated as new categories. The known "
                    f"categories include {known}."
                )
        return np.array(codes)[column.indices]

    def code(self, cell: Any) -> int:
        """Return a cell's code: that of its exact spelling, or else of the only one like it."""
        text = cell if type(cell) is str else spell(cell)
        code = self.exact.get(text)
        if code is None and isinstance(cell, Enum):  # a CSV file holds a member by its name
            code = self.exact.get(str(cell))
        if code is None and text is not None:
            code = self.exact.get(tidy(text))
        return self._loose.get(self._key(text), self._new) if code is None else code

    @cached_property
    def _loose(self) -> dict[Any, int]:
        codes: dict[Any, int] = {}
        for code, key in enumerate(map(self._key, self.categories)):
            codes[key] = self._new if key in codes else code  # An ambiguous key counts as unseen.
        return codes | ({None: self.exact[None]} if None in self.exact else {})

    def _key(self, text: str | None) -> Any:
        """Return a key for loose matching, which ignores case, type and float precision."""
        word = tidy(text).casefold()
        return None if is_missing(word) else self._booleans.get(word, _value(word))


def spell(cell: Any) -> str | None:
    """Return a cell as text, or None if it is missing."""
    if (text := as_text(cell)) is not None or is_missing(cell):
        return text
    if isinstance(cell, Enum):
        return spell(cell.value)
    if is_number(cell):  # A NaN turns a column of 1 and 2 into 1.0 and 2.0.
        number = float(str(cell)) if isinstance(cell, np.floating) else float(cell)
        return str(int(cell)) if number.is_integer() else repr(number)
    if isinstance(cell, complex | np.complexfloating):
        raise TypeError("complex numbers are not supported")
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f"{cell.dtype.kind}8[us]").item()
    return str(cell)


def _identity(text: str | None) -> Any:
    """Return a key that is equal for all spellings of one category, or None for a blank."""
    # Free text rarely repeats, so normalising it would waste time.
    if text and len(stripped := text.strip()) > 80:
        return stripped
    if (text := tidy(text)).lower() in BLANKS:
        return None
    if _INTERVAL.fullmatch(text):
        return _value(text)
    # Oak and oak are the same, but a and A may be different codes.
    return text if len(text) < 3 or _DIGIT.search(text) else text.casefold()


def _value(word: str) -> Any:
    """Return the number, the interval or the moment that a word spells, or else the word."""
    if _NUMBER.fullmatch(word):
        if len(word) < 99 and word.lstrip("+-").isdecimal():
            return int(word)  # A long code has more digits than a float holds.
        number = float(word)
        return number if number.is_integer() or abs(number) > 1e38 else float(np.float32(number))
    if interval := _INTERVAL.fullmatch(word):
        return tuple(_value(part.strip()) for part in interval.groups())
    if word[4:5] == "-":
        with suppress(ValueError):
            return datetime.fromisoformat(word.upper())
    return word
