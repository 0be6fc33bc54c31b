"""Carrying `monotonic_cst` from a table's columns to their features."""

from typing import Any

import numpy as np

from fastnn._auto.encoding import TableEncoder
from fastnn._auto.reading.categories import Categories
from fastnn._model.monotonic import Signs


def constrained_columns(
    signs: Signs | None, keys: list[Any], readers: list[Any], time_column: Any
) -> list[int]:
    """Return the positions of the constrained columns, and refuse one that cannot be monotonic."""
    positions = [] if signs is None else np.flatnonzero(signs).tolist()
    for j in positions:
        if isinstance(readers[j], Categories):
            raise ValueError(
                f"monotonic_cst cannot constrain the column {keys[j]!r}, because it is categorical "
                "and so has no order. Convert it to numbers, or declare its type in column_types."
            )
        if keys[j] == time_column != "auto":
            raise ValueError(
                f"monotonic_cst cannot constrain the time_column {keys[j]!r}, because a "
                "forecast's trend and seasons can both rise and fall. Set time_column=None."
            )
    return positions


def feature_signs(encoder: TableEncoder, signs: Signs) -> Signs:
    """Give a column's scaled value and its bins its sign. A missing value may have any effect."""
    result = np.append(np.repeat(signs, np.diff(encoder.bounds)), 0).astype(np.int8)
    for stats, start in zip(encoder.statistics, encoder.starts, strict=True):
        if stats["has_gaps"]:
            result[start] = 0
    return result
