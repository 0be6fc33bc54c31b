"""Classifiers of two features, drawn in their plane."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray
from sklearn.base import is_classifier

from fastnn._basics.arrays import FLOAT64, Floats, MatrixLike, as_dense, as_numbers
from fastnn._estimators.linear import LinearClassifier
from fastnn._model.network import Network
from fastnn.plot._common import (
    as_column,
    as_points,
    axes_or_new,
    axis_limits,
    escape_label,
    label_axes,
    legend,
    with_column_names,
)

_MARKERS = "o^sDvPX"  # Classes must be distinguishable without colour too.
_REGION_STEPS, _MAX_LINES = 300, 12


def decision_regions(
    model: Any, X: MatrixLike, y: ArrayLike, *, lines: bool | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the decision regions of a classifier of two features, together with the data.

    Parameters
    ----------
    model : fitted classifier or Network
        A model with two features that is not multilabel. The classes of a `Network` are 0, 1, 2 and
        so on.
    X : array-like of shape (n_samples, 2)
        The points to draw. They determine the limits of the axes.
    y : array-like of shape (n_samples,)
        Their labels.
    lines : bool, default=None
        Whether to draw a line for each first-layer unit of a fastnn model, where the unit's
        pre-activation is zero. None draws the lines if there are at most 12 units.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    points, labels = as_points(X, 2), as_column(y, X)
    limits = axis_limits(points)
    x1, x2 = np.meshgrid(*(np.linspace(low, high, _REGION_STEPS) for low, high in limits))
    predicted = _classify(model, with_column_names(X, np.column_stack([x1.ravel(), x2.ravel()])))
    known = model.classes_ if hasattr(model, "classes_") else np.unique(predicted)
    present = np.unique(labels)
    if (known.dtype.kind in "biuf") != (np.array(present.tolist()).dtype.kind in "biuf"):
        raise ValueError(f"y holds {present}, but the model predicts labels like {known}.")
    classes = sorted({*present.tolist(), *known.tolist()})

    ax = axes_or_new(ax)
    for i, label in enumerate(classes):
        region = (predicted == label).reshape(x1.shape).astype(FLOAT64)
        if region.any():
            ax.contourf(x1, x2, region, [0.5, 1.5], colors=f"C{i}", alpha=0.2)
    units = _first_layer(model)
    if len(units) <= _MAX_LINES if lines is None else lines:
        for normal, bias in units:
            _boundary(ax, normal, bias, limits, color="0.3", linewidth=0.7, linestyle="--")
    _scatter_classes(ax, X, points, labels, classes)
    return ax


def perceptron_updates(
    X: MatrixLike,
    y: ArrayLike,
    n_updates: int = 100,
    *,
    coef_init: ArrayLike = (0.0, 0.0),
    intercept_init: ArrayLike = 0.0,
    ax: Axes | None = None,
) -> Axes:
    """Train a perceptron, and draw its boundary and weight vector after each update.

    The rows are taken in order, as by ``Perceptron(shuffle=False)``. Earlier boundaries fade, and
    a ring marks the row that caused the last update. Use `n_updates` = 1, 2, ... to show each step.

    Parameters
    ----------
    X : array-like of shape (n_samples, 2)
        The points.
    y : array-like of shape (n_samples,)
        Their labels, of two classes. The arrows point to the second, in sorted order.
    n_updates : int, default=100
        Maximum number of updates.
    coef_init : array-like of shape (2,), default=zeros
        Initial weights.
    intercept_init : float, default=zero
        Initial intercept.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a new figure. The aspect ratio is set to equal, so that right
        angles look right.

    Returns
    -------
    matplotlib.axes.Axes
    """
    points, labels = as_points(X, 2), as_column(y, X)
    classes = np.unique(labels).tolist()
    if len(classes) != 2:
        raise ValueError(f"y must have two classes, got {len(classes)}.")
    if not isinstance(n_updates, Integral) or n_updates < 0:
        raise ValueError(f"n_updates must be an integer and not negative, got {n_updates!r}.")
    coef = as_numbers(coef_init, "coef_init").ravel()
    start = np.append(coef, as_numbers(intercept_init, "intercept_init")).astype(FLOAT64)
    if len(coef) != 2 or len(start) != 3 or not np.isfinite(start).all():
        raise ValueError("coef_init must be two finite numbers, and intercept_init one.")
    path, last_row = _run_perceptron(
        points, np.where(labels == classes[1], 1, -1), start, n_updates
    )

    ax, limits = axes_or_new(ax), axis_limits(points)
    # The norm of the weights has no meaning in the plane, so the arrows show relative lengths.
    longest = max(np.hypot(*weights[:2]) for weights in path) or 1.0
    scale = 0.3 * np.ptp(limits, axis=1).min() / longest
    for count, weights in enumerate(path, 1):
        normal, last = weights[:2], count == len(path)
        style: dict[str, Any] = {
            "color": "black",
            "alpha": 1 if last else 0.1 + 0.25 * count / len(path),
            "linewidth": 1.8 if last else 0.8,
        }
        midpoint = _boundary(ax, normal, weights[2], limits, **style)
        if midpoint is not None:
            arrow = {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0} | style
            ax.annotate("", tuple(midpoint + scale * normal), tuple(midpoint), arrowprops=arrow)
    if last_row is not None:
        ax.scatter(*points[last_row], s=160, facecolors="none", edgecolors="C3", zorder=4)
    _scatter_classes(ax, X, points, labels, classes)
    ax.set(aspect="equal", title=f"After {len(path) - 1} update{'s' * (len(path) != 2)}")
    return ax


def _classify(model: Any, X: MatrixLike) -> NDArray[Any]:
    if isinstance(model, Network):
        outputs = model.predict(X)
        if model.output == "softmax":
            return outputs.argmax(axis=1)
        if model.output in ("logistic", "step") and outputs.shape[1] == 1:
            return (outputs[:, 0] > 0.5).astype(int)
    elif is_classifier(model) and (predicted := model.predict(X)).ndim == 1:
        return predicted
    raise ValueError("The model must be a classifier that predicts one label for each row.")


def _first_layer(model: Any) -> list[tuple[Floats, float]]:
    """Return the weights and bias of each unit, in the units of the data."""
    network = getattr(model, "network_", model)
    if isinstance(network, Network):
        unscaled = network.folded()
        return list(zip(unscaled.coefs[0].T, unscaled.intercepts[0], strict=True))
    if isinstance(model, LinearClassifier):
        return list(zip(as_dense(model.coef_), model.intercept_, strict=True))
    return []


def _boundary(ax: Axes, normal: Floats, bias: float, limits: Floats, **style: Any) -> Floats | None:
    """Draw the visible part of the line x @ normal + bias = 0. Return its midpoint, or None."""
    corners = np.column_stack([limits[0, [0, 1, 1, 0]], limits[1, [0, 0, 1, 1]]])
    sums = corners @ normal + bias
    ends = [
        corners[i] + sums[i] / (sums[i] - sums[i - 1]) * (corners[i - 1] - corners[i])
        for i in range(4)
        if (sums[i] > 0) != (sums[i - 1] > 0)
    ]
    if not ends:
        return None
    ax.plot(*np.transpose(ends), **style)
    return np.mean(ends, axis=0)


def _scatter_classes(
    ax: Axes, X: MatrixLike, points: Floats, labels: NDArray[Any], classes: list[Any]
) -> None:
    size = np.clip(4000 / len(points), 5, 36)
    for i, label in enumerate(classes):
        style: dict[str, Any] = {"color": f"C{i}", "marker": _MARKERS[i % len(_MARKERS)]}
        x1, x2 = points[labels == label].T
        ax.scatter(x1, x2, size, lw=0, zorder=3, label=escape_label(label), **style)
    x1, x2 = axis_limits(points)
    ax.set(xlim=x1, ylim=x2)
    label_axes(ax, getattr(X, "columns", ()))
    legend(ax, markerscale=np.sqrt(36 / size), handlelength=1)


def _run_perceptron(
    points: Floats, signs: NDArray[Any], start: Floats, n_updates: int
) -> tuple[list[Floats], int | None]:
    """Return the weights at the start and after each update, and the last misclassified row."""
    steps = signs[:, np.newaxis] * np.column_stack([points, np.ones(len(points))])
    path, row = [start], None
    while len(path) <= n_updates and len(wrong := np.flatnonzero(steps @ path[-1] <= 0)):
        later = wrong if row is None else wrong[wrong > row]
        row = int(later[0] if len(later) else wrong[0])
        path.append(path[-1] + steps[row])
    return path, row
