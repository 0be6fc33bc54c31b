"""Helpers for all plots: axes, legends, labels and input validation."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from fastnn._basics.arrays import FLOAT64, Floats, MatrixLike, as_dense

_LEGEND_ROWS = 12


def axes_or_new(ax: Axes | None) -> Axes:
    """Return the axes, or those of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot  # A caller with its own axes may not want pyplot's global state.

    return pyplot.subplots(layout="constrained")[1]


def legend(ax: Axes, **style: Any) -> None:
    """Put the legend beside the axes, where it cannot hide any data."""
    columns = 1 + (len(ax.get_legend_handles_labels()[1]) - 1) // _LEGEND_ROWS
    tight = {"borderaxespad": 0.2, "handletextpad": 0.4, "handlelength": 1.5, "frameon": False}
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), ncols=columns, **tight | style)


def escape_label(label: object) -> str:
    """Escape a label: matplotlib reads $...$ as mathematics, and hides one that starts with _."""
    text = str(label).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def label_axes(ax: Axes, names: Any) -> None:
    """Label the x and y axes with `names`, skipping those that are not strings."""
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=False):
        if isinstance(name, str):
            axis.set_label_text(escape_label(name))


def as_points(X: MatrixLike, n_columns: int) -> Floats:
    """Check that X has `n_columns` features, and return it as a dense array."""
    points = as_dense(check_array(X, accept_sparse="csr", dtype=FLOAT64, input_name="X"))
    if points.shape[1] != n_columns:
        raise ValueError(f"This plot needs {n_columns} feature(s), but X has {points.shape[1]}.")
    return points


def as_column(y: ArrayLike, X: MatrixLike) -> NDArray[Any]:
    """Check that y has a value for each row of X."""
    column = column_or_1d(y)
    check_consistent_length(X, column)
    return column


def with_column_names(X: MatrixLike, values: Floats) -> MatrixLike:
    """Give values the column names of X, which a model fitted on a data frame expects."""
    return type(X)(dict(zip(X.columns, values.T, strict=True))) if hasattr(X, "columns") else values


def axis_limits(points: Floats) -> Floats:
    """Return the lowest and highest value to show, for each feature."""
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.08 * (high - low), 0.5)
    return np.column_stack([low - margin, high + margin])
