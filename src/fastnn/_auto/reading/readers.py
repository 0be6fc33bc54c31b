"""Deciding what a column holds."""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from fastnn._auto.reading.amounts import Numbers
from fastnn._auto.reading.categories import Categories
from fastnn._auto.reading.columns import Column, as_text, is_gap, is_number
from fastnn._auto.reading.tables import Table, plain_name
from fastnn._auto.reading.times import Dates, Durations

Reader: TypeAlias = Numbers | Dates | Durations | Categories | None  # None ignores its column

TYPES: dict[type, str] = {
    Numbers: "number",
    Categories: "category",
    Dates: "date",
    Durations: "date",
    type(None): "ignore",
}
_CANDIDATES: dict[str, tuple[Any, ...]] = {
    "number": (Numbers, Durations),
    "date": (Dates, Durations),
}
_MOST_JUDGED, _GLANCE = 3000, 40  # distinct cells
_FEW_CODES, _MOST, _RARE = 32, 0.9, 0.02
_FIGURES = re.compile(r"\W*\d+\W(?:[\W\d]*[^\W\d]){0,9}[\W\d]*")  # in parts, with few letters


def declared_types(column_types: Mapping[Any, str] | None, names: list[Any]) -> dict[Any, str]:
    """Check the parameter against a table's names."""
    declared = {plain_name(name): kind for name, kind in (column_types or {}).items()}
    if unknown := declared.keys() - set(names):
        raise ValueError(
            f"column_types names {sorted(unknown, key=str)}, but the columns of X are "
            f"{names[:20]}{' and more' * (len(names) > 20)}."
        )
    for name, kind in declared.items():
        if not (isinstance(kind, str) and kind in TYPES.values()):
            raise ValueError(
                f'column_types[{name!r}] must be "number", "category", "date" or "ignore", '
                f"got {kind!r}."
            )
    return declared


def choose_readers(table: Table, declared: dict[Any, str]) -> list[Reader]:
    """Return a reader for each column."""
    readers: list[Reader] = []
    for j, name in enumerate(table.keys):
        kind = declared.get(name)
        if kind == "ignore":
            readers.append(None)
        elif table.matrix is not None and kind in (None, "number"):
            readers.append(Numbers())
        else:
            readers.append(_choose(table.column(j), kind))
    return readers


def _choose(column: Column, kind: str | None) -> Reader:
    if kind == "category" or (kind is None and column.is_categorical):
        return Categories.of(column)
    if column.holds("biuf") and kind != "date":
        return Numbers(is_boolean=column.holds("b"))
    cells = [cell for cell in _spread(list(column.distinct()), _MOST_JUDGED) if not is_gap(cell)]
    if kind is None and all(map(is_number, cells)):
        return Numbers.settle(cells)[0]
    candidates = _CANDIDATES[kind] if kind else _likely_readers(cells)
    best, doubt, n_read = None, "", -1
    for candidate in candidates:
        glance = _spread(cells, _GLANCE)  # which spares a column of words the whole trial
        if kind is None and not any(map(candidate.settle(glance)[0].reads, glance)):
            continue
        reader, its_doubt = candidate.settle(cells)
        if (count := sum(map(reader.reads, cells))) > n_read:
            best, doubt, n_read = reader, its_doubt, count
        if n_read == len(cells):
            break
    if kind is not None and cells and not n_read:
        raise column.error(
            f"has no value that is a {kind}: it holds the likes of {cells[0]!r:.60}."
        )
    if kind is not None or n_read >= _MOST * len(cells) or _has_stray_words(column, best, n_read):
        if doubt:
            column.complain(doubt)
        return best
    if candidates:
        _check_categories(column, cells, best, n_read)
    return Categories.of(column)


def _likely_readers(cells: list[Any]) -> tuple[Any, ...]:
    """Return the readers worth trying. Of two that read as much, the first is taken."""
    texts = [text.strip() for text in map(as_text, cells) if text]
    if texts and all(len(text) == 8 and text.isdigit() and Dates().reads(text) for text in texts):
        return (Dates,)
    if _are_codes(texts, len(cells)):
        return ()
    endings = {text.lstrip("0123456789. ") for text in texts}
    if len(endings) == 1 and len(endings.pop()) == 1:
        return (Numbers,)  # 5 m is no duration, nor is 3D
    return Durations, Numbers, Dates


def _spread(cells: list[Any], count: int) -> list[Any]:
    """Return at most so many cells, from all over a list."""
    if len(cells) <= count:
        return cells
    return [cells[i] for i in np.random.default_rng(0).choice(len(cells), count, replace=False)]


def _are_codes(texts: list[str], n_cells: int) -> bool:
    """Say whether digits are names: by leading zeros, by their length, or as a few of one width."""
    n_dotted = sum(bool(re.fullmatch(r"0\d+\.\d+", text)) for text in texts)
    if n_dotted > _RARE * n_cells and len(set(map(len, texts))) > 1:
        return True  # such as 01.2 and 01.25. Amounts are padded to one width.
    digits = [text for text in texts if text.isdigit()]
    if not digits or 2 * len(digits) < n_cells:
        return False
    widths = set(map(len, digits))
    n_padded = sum(len(text) > 1 and text[0] == "0" for text in digits)
    if len(widths) == 1 and len(digits) >= _MOST * n_cells:
        return n_padded > 0 or min(widths) > 15 or (min(widths) > 2 and n_cells <= _FEW_CODES)
    return n_padded > _RARE * n_cells


def _has_stray_words(column: Column, reader: Any, n_read: int) -> bool:
    """Say whether a reader takes nearly all the rows, if not nearly all the distinct values."""
    if n_read < 3:
        return False
    rows = [cell for cell in _spread(column.cells(), _MOST_JUDGED) if not is_gap(cell)]
    return sum(map(reader.reads, rows)) >= _MOST * len(rows)


def _check_categories(column: Column, cells: list[Any], reader: Any, n_read: int) -> None:
    """Complain of a column that looks like amounts or dates, yet could not be read as such."""
    if len(cells) <= _FEW_CODES:
        return
    if n_read > len(cells) / 3:
        kind, example = TYPES[type(reader)], next(c for c in cells if not reader.reads(c))
        cure = f"{column.override(kind)} makes such values missing"
    elif sum(bool(_FIGURES.fullmatch(str(cell))) for cell in cells) > _MOST * len(cells):
        kind, example, cure = "number or date", cells[0], "Convert the column if it is one"
    else:
        return
    column.complain(
        f"is read as categories, because {example!r:.60} is not a {kind}. {cure}, and "
        f"{column.override('category')} keeps the categories."
    )
