"""The plot of one row's explanation."""

from __future__ import annotations

from datetime import datetime, time
from numbers import Integral, Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from fastnn.plot._common import axes_or_new, escape_label

_MAX_CELL_LENGTH = 30


def contributions(
    explanation: Any,
    row: int = 0,
    *,
    output: int | None = None,
    n_columns: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Draw a bar chart of the features' contributions to one prediction, the largest first.

    The bars add up to the difference between the row's output and the base value.

    Parameters
    ----------
    explanation : Explanation
        The result of `fastnn.explain`.
    row : int, default=0
        Index of the row in the explanation.
    output : int or None, default=None
        Index of the class, label, target or quantile, if there are several. None means the one with
        the largest output for this row, which for a classifier is the predicted class.
    n_columns : int, default=10
        Maximum number of features to show. An extra bar shows the sum of the remaining ones.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not hasattr(explanation, "base_values"):
        raise TypeError(f"Expected the result of fastnn.explain, got {type(explanation).__name__}.")
    if not isinstance(n_columns, Integral) or n_columns < 1:
        raise ValueError(f"n_columns must be a positive integer, got {n_columns!r}.")
    _check_position("row", row, len(explanation.values))
    names, cells = explanation.feature_names, explanation.data[row]
    values = explanation.values[row].reshape(len(names), -1)
    base = np.ravel(explanation.base_values[row])
    totals = base + values.sum(axis=0)
    output = int(totals.argmax()) if output is None else output
    _check_position("output", output, len(totals))

    order = np.argsort(-abs(values[:, output]), kind="stable")
    shown, rest = order[:n_columns], order[n_columns:]
    lengths = list(values[shown, output])
    labels = [f"{names[j]} = {_cell_text(cells[j])}" for j in shown]
    if len(rest):
        lengths.append(values[rest, output].sum())
        labels.append(f"{len(rest)} other column{'s' * (len(rest) > 1)}")

    ax = axes_or_new(ax)
    bars = ax.barh(range(len(lengths)), lengths, color=["C3" if x > 0 else "C0" for x in lengths])
    ax.bar_label(bars, [_number_text(x, 3, "+") for x in lengths], padding=3)
    ax.axvline(0, color="0.2", linewidth=0.8)
    ax.set_yticks(range(len(labels)), [escape_label(label) for label in labels])
    low, high = min(0, *lengths), max(0, *lengths)
    margin = 0.25 * (high - low) or 1  # This leaves room for the numbers.
    which = f" to output {explanation.output_names[output]}" if len(totals) > 1 else ""
    start, end = _number_text(base[output], 4), _number_text(totals[output], 4)
    ax.set(
        title=f"base value {start}, this row {end}",
        xlabel=escape_label(f"contribution{which}"),
        xlim=(low - margin, high + margin),
        ylim=(len(lengths) - 0.4, -0.6),
    )
    return ax


def _check_position(name: str, position: Any, count: int) -> None:
    if not isinstance(position, Integral) or int(position) not in range(-count, count):
        raise ValueError(f"{name} must be a position from 0 to {count - 1}, got {position!r}.")


def _number_text(x: Any, digits: int, sign: str = "") -> str:
    """Round a number to some significant digits, but write out a large one such as a price."""
    return format(x, f"{sign}.0f" if 10 ** (digits - 1) <= abs(x) < 1e12 else f"{sign}.{digits}g")


def _cell_text(cell: Any) -> str:
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        return _number_text(float(cell), 4)
    if isinstance(cell, datetime) and cell == cell and cell.time() == time():
        cell = cell.date()
    text = str(cell)
    return text if len(text) <= _MAX_CELL_LENGTH else text[: _MAX_CELL_LENGTH - 1] + "…"
