"""Inferring the type of each column."""

import re
from collections import Counter
from collections.abc import Mapping
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from fastnn._auto.reading.amounts import Numbers
from fastnn._auto.reading.categories import Categories
from fastnn._auto.reading.columns import AmbiguityError, Column, is_missing, is_number, tidy
from fastnn._auto.reading.tables import Table, plain_name
from fastnn._auto.reading.times import ORDERS, Dates, Durations
from fastnn._basics.arrays import is_sparse

ColumnReader: TypeAlias = Numbers | Dates | Durations | Categories | None  # None ignores its column

TYPES: dict[type, str] = {Numbers: "number", Categories: "category", type(None): "ignore"}
TYPES |= {Dates: "date", Durations: "date"}
# The values of `column_types`, each with its reader and the convention that it declares.
KINDS: dict[str, Any] = {kind: (cls, "") for cls, kind in TYPES.items() if cls is not Durations}
KINDS |= {"decimal_point": (Numbers, "."), "decimal_comma": (Numbers, ",")}
KINDS |= {kind: (Dates, order) for order, kind in ORDERS.items()}
_SAMPLE, _FIRST_SAMPLE, _FEW_CODES, _LONGEST = 1000, 20, 32, 80
_MIN_DATE = 18_000_100  # in eight digits, as year, month and day
_EIGHT_DIGITS = re.compile(r"\d{8}(\.0)?")
_PREFIXED = re.compile(r"(?i)(?!jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]+-?\d+")
# digits in several parts, with few letters
_DIGIT_GROUPS = re.compile(r"\W*\d+\W(?:[\W\d]*[^\W\d]){0,9}[\W\d]*")


def declared_types(column_types: Mapping[Any, str] | None, names: list[Any]) -> dict[Any, str]:
    """Check the parameter against a table's names."""
    declared = {plain_name(name): kind for name, kind in (column_types or {}).items()}
    if unknown := declared.keys() - set(names):
        raise ValueError(
            f"column_types names {sorted(unknown, key=str)}, but the columns of X are "
            f"{names[:20]}{' and more' * (len(names) > 20)}."
        )
    for name, kind in declared.items():
        if not (isinstance(kind, str) and kind in KINDS):
            raise ValueError(f"column_types[{name!r}] must be one of {[*KINDS]}, got {kind!r}.")
    return declared


def choose_readers(table: Table, declared: dict[Any, str]) -> list[ColumnReader]:
    """Return a reader for each column."""
    matrix, readers = table.matrix, list[ColumnReader]()
    if is_sparse(matrix):
        matrix = abs(matrix.copy()).max(axis=0).toarray().reshape(1, -1)
    largest = None if matrix is None else _largest(matrix)
    for j, name in enumerate(table.keys):
        if (kind := declared.get(name)) or not largest or largest[j] > _MIN_DATE:
            readers.append(None if kind == "ignore" else _choose(table.column(j), kind))
        else:
            readers.append(Numbers(largest=largest[j]))
    return readers


def _largest(values: Any) -> Any:
    """Return the greatest magnitude in a vector, or in each column of a matrix."""
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)], float)
    return abs(ends).max(axis=0).tolist()


def _choose(column: Column, kind: str | None) -> ColumnReader:
    if kind == "category" or (kind is None and column.is_categorical):
        return Categories.of(column)
    is_plain = column.holds("biuf") and kind in (None, "number")
    if is_plain and (kind or not ((column.values > _MIN_DATE) & (column.values < 1e8)).any()):
        return Numbers(is_boolean=column.holds("b"), largest=_largest(column.values))
    column = column.factorized()
    cells = _sample(column.values, _SAMPLE)
    if kind:
        cls, convention = KINDS[kind]
        best, rate = _best([cls.infer(cells, convention), Durations.infer(cells)], cells)
        if rate or not cells:
            return best
        raise column.error(
            f"has no value that is a {TYPES[cls]}. For example, it contains {cells[0]!r:.60}."
        )
    # A sample of the distinct cells that has them all also shows whether any row has eight digits.
    tries_rows = len(cells) > 3 and (len(column.values) > _SAMPLE or any(map(_is_compact, cells)))
    if _are_compact_dates(cells) or (tries_rows and _are_compact_dates(_sample_rows(column))):
        return Dates.infer(cells)._replace(skips_numbers=True)
    if all(map(is_number, cells)):
        return Numbers.infer(cells)._replace(largest=float(max(map(abs, cells), default=np.inf)))
    # Trying a few short cells first rules most types out, which saves time on a column of words.
    few = [cell for cell in _sample(cells, _FIRST_SAMPLE) if len(tidy(cell)) < _LONGEST]
    are_words = all(re.fullmatch(r"\D+", tidy(cell)) for cell in few)
    types: list[Any] = [Numbers] if are_words else [Durations, Numbers, Dates]
    candidates = [c for c in types if _parse_rate(c.infer(few), few)]
    texts = [text for text in map(tidy, cells if candidates else few) if text]
    if _are_codes(texts, len(cells if candidates else few)):
        return Categories.of(column)
    if len(ends := {text.lstrip("0123456789. ") for text in texts}) == 1 and len(ends.pop()) == 1:
        candidates = [Numbers]  # "5 m" and "3D" are not durations.
    best, rate = _best([candidate.infer(cells) for candidate in candidates], cells)
    if rate >= 0.9 or (rate * len(cells) > 2.5 and _parse_rate(best, _sample_rows(column)) >= 0.9):
        return best
    n_digit_groups = sum(bool(_DIGIT_GROUPS.fullmatch(tidy(cell))) for cell in few)
    if len(cells) > _FEW_CODES and (rate > 1 / 3 or n_digit_groups > 0.9 * _FIRST_SAMPLE):
        example = next(cell for cell in cells if not best or not _parse_rate(best, [cell]))
        column.add_warning(
            f"is read as categories, because {example!r:.60} is not a number or date like the "
            f"rest. Convert the column, or pass {column.override('category')} to confirm that it "
            "is categorical."
        )
    return Categories.of(column)


def _best(readers: list[ColumnReader], cells: list[Any]) -> tuple[ColumnReader, float]:
    """Return the first of the readers that recognise the most cells, and the fraction of those."""
    return max(((r, _parse_rate(r, cells)) for r in readers), key=itemgetter(1), default=(None, 0))


def _parse_rate(reader: Any, cells: list[Any]) -> float:
    """Return the fraction of the cells that are of a reader's type, counting ambiguous ones."""
    count = 0
    for cell, repeats in Counter(cells).items():
        try:
            count += repeats * (reader.value(cell) is not None)
        except (TypeError, OverflowError) as error:
            count += repeats * isinstance(error, AmbiguityError)
    return count / max(len(cells), 1)


def _drawn(size: int, count: int) -> list[int]:
    """Return about `count` positions, including the first and the last."""
    if size <= count:
        return list(range(size))
    return [0, -1, *np.random.default_rng(0).choice(size, count, replace=False).tolist()]


def _sample(cells: list[Any], count: int) -> list[Any]:
    """Return about `count` cells, without missing values."""
    return [cells[i] for i in _drawn(len(cells), count) if not is_missing(cells[i])]


def _sample_rows(column: Column) -> list[Any]:
    """Return the cells of some rows of a factorized column, without missing values."""
    indices = column.indices[_drawn(len(column.indices), _SAMPLE)].tolist()
    given = {i for i in set(indices) if not is_missing(column.values[i])}
    return [column.values[i] for i in indices if i in given]


def _is_compact(cell: Any) -> bool:
    return bool(_EIGHT_DIGITS.fullmatch(tidy(cell) or str(cell)))


def _are_compact_dates(cells: list[Any]) -> bool:
    """Say whether nine in ten are like 20210304, apart from the usual codes for no date."""
    given = [cell for cell in cells if str(cell).removesuffix(".0") not in ("0", "99999999")]
    if not any(map(_is_compact, given[: len(given) // 10 + 1])):
        return False
    compact = list(filter(_is_compact, given))
    return _parse_rate(Dates(), compact) * len(compact) >= 0.9 * len(given)


def _are_codes(texts: list[str], n_cells: int) -> bool:
    """Say whether texts are codes: prefixed, zero-padded, very long, or few and of equal width."""
    digits = [text for text in texts if text.isdigit()]
    if len(digits) >= 0.9 * n_cells and len(sizes := set(map(len, digits))) == 1:
        is_padded = any(len(text) > 1 and text[0] == "0" for text in digits)
        return is_padded or min(sizes) > 15 or (min(sizes) > 2 and n_cells <= _FEW_CODES)
    # Zero-padded decimals are codes only if their widths differ, as in 01.2 and 01.25.
    code = re.compile(r"0\d+" + r"(\.\d+)?" * (len(set(map(len, texts))) > 1))
    n_prefixed = sum(bool(_PREFIXED.fullmatch(text)) for text in texts)
    return n_prefixed > n_cells / 2 or sum(bool(code.fullmatch(t)) for t in texts) > 0.02 * n_cells
