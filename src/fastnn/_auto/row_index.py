"""Recognising a saved row index. In a file that was sorted by its target, it would leak that."""

import re

import numpy as np

from fastnn._auto.reading.amounts import Numbers
from fastnn._auto.reading.tables import Table

# What pandas, polars, Arrow and R call an index that has no name.
_UNNAMED = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_\d+__|level_0|\.\.\.1")
_IDENTIFIER = re.compile(r"(?i:(.*[_ .])?id|index|row.?(id|names?|nr|number)?)|.*[a-z]I[dD]|N[or]")
_TIME = re.compile(r"(?i)time|date|hour|day|week|month|quarter|year|period")


def is_row_index(table: Table, j: int, reader: Numbers) -> bool:
    """Say whether column j is named like an index, and holds whole numbers that are not years.

    A name such as ``shop_id`` counts only if no number repeats, and one such as ``week_id`` never.
    """
    is_unnamed = _UNNAMED.fullmatch(name := str(table.keys[j]))
    if _TIME.search(name) or not (is_unnamed or _IDENTIFIER.fullmatch(name)):
        return False
    x = np.array(reader.read(table.column(j)), float)
    is_count = np.array_equal(x, x.round()) and not 1800 < x.min() <= x.max() < 2100
    return is_count and bool(is_unnamed or len(np.unique(x)) == len(x))
