"""Plots of training curves, error bands and feature importances."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from inspect import signature
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from fastnn._basics.arrays import MatrixLike, as_numbers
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


def training_curves(models: Any, *, ax: Axes | None = None) -> Axes:
    """Draw an MLP's loss, or a perceptron's mistakes, against the epoch or iteration.

    The validation loss, if there is one, is a dashed line. The scale is logarithmic if all the
    losses are positive.

    Parameters
    ----------
    models : fitted estimator, or a list or dict of them
        The models whose curves to draw. The keys of a dict are used as labels in the legend.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if isinstance(models, list | tuple):
        models = {f"{type(model).__name__} {i}": model for i, model in enumerate(models, 1)}
    elif not isinstance(models, Mapping):
        models = {"training": models}
    if not models:
        raise ValueError("Expected at least one model.")
    kinds = {_curve_name(model) for model in models.values()}
    if len(kinds) > 1:
        raise ValueError("Mistakes and losses do not share a scale: draw them on separate axes.")
    kind, ax = kinds.pop(), axes_or_new(ax)
    for name, model in models.items():
        curve = getattr(model, kind)
        marker = "." if len(curve) < 30 else ""
        (line,) = ax.plot(range(1, len(curve) + 1), curve, marker=marker, label=escape_label(name))
        if held_out := getattr(model, "validation_loss_curve_", None):
            label = "validation" if name == "training" else escape_label(f"{name}, validation")
            steps = range(len(curve) - len(held_out) + 1, len(curve) + 1)
            ax.plot(steps, held_out, "--", color=line.get_color(), label=label)
    if kind == "mistake_curve_":
        ax.set(xlabel="epoch", ylabel="mistakes")
        ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    else:
        positive = all(np.min(line.get_ydata()) > 0 for line in ax.lines)
        ax.set(xlabel="epoch or iteration", ylabel="loss", yscale="log" if positive else "linear")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    legend(ax)
    return ax


def error_band(
    model: Any,
    X: MatrixLike,
    y: ArrayLike,
    *,
    span: tuple[float, float] | None = None,
    n_std: float = 2.0,
    ax: Axes | None = None,
) -> Axes:
    """Draw the data, the predictions and an error band, for one feature and one target.

    Parameters
    ----------
    model : fitted regressor
        The model to draw. The band comes from ``predict(X, return_std=True)``. A model that
        cannot give that is drawn without a band.
    X : array-like of shape (n_samples, 1) or (n_samples,)
        The input data.
    y : array-like of shape (n_samples,)
        The targets.
    span : (float, float), default=None
        Range of the horizontal axis. None means slightly wider than the range of `X`.
    n_std : float, default=2.0
        Half-width of the band, in standard deviations.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if np.ndim(X) == 1:
        named = hasattr(X, "to_frame") and hasattr(model, "feature_names_in_")
        X = X.to_frame() if named else np.reshape(np.asarray(X), (-1, 1))
    points, targets = as_points(X, 1), as_numbers(as_column(y, X), "y")
    ends = axis_limits(points)[0] if span is None else as_numbers(span, "span")
    if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError(f"span must be two finite numbers, the lower first, got {span!r}.")
    if not 0 < n_std < np.inf:
        raise ValueError(f"n_std must be positive and finite, got {n_std!r}.")
    grid = np.linspace(ends[0], ends[1], 400)
    inputs = with_column_names(X, grid[:, np.newaxis])
    mean, std = model.predict(inputs), None
    if "return_std" in signature(model.predict).parameters:
        with suppress(ValueError):  # Some losses have no error bars, and nor has `partial_fit`.
            std = model.predict(inputs, return_std=True)[1]
    if np.size(mean) != len(grid):
        raise ValueError("The model must have one output.")
    mean = np.ravel(mean)

    ax = axes_or_new(ax)
    ax.scatter(points[:, 0], targets, s=10, color="0.2", linewidths=0, zorder=3, label="data")
    (line,) = ax.plot(grid, mean, label="fit")
    if std is not None:
        half, color = n_std * np.ravel(std), line.get_color()
        label = f"± {n_std:g} std"
        ax.fill_between(grid, mean - half, mean + half, color=color, alpha=0.2, lw=0, label=label)
    label_axes(ax, [*getattr(X, "columns", [None]), getattr(y, "name", None)])
    ax.set_xlim(*ends)
    legend(ax)
    return ax


def importances(model: Any, n_columns: int = 20, *, ax: Axes | None = None) -> Axes:
    """Draw a bar chart of the feature importances, with the most important feature at the top.

    Parameters
    ----------
    model : fitted estimator
        An estimator with ``feature_importances_``, such as an `AutoMLPClassifier`.
    n_columns : int, default=20
        Maximum number of features to show.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_is_fitted(model)
    if not hasattr(model, "feature_importances_"):
        raise ValueError(f"This {type(model).__name__} has no feature_importances_ to draw.")
    if not isinstance(n_columns, Integral) or n_columns < 1:
        raise ValueError(f"n_columns must be a positive integer, got {n_columns!r}.")
    values = np.asarray(model.feature_importances_)
    default_names = getattr(model, "column_types_", range(len(values)))
    names = list(getattr(model, "feature_names_in_", default_names))
    shown = np.argsort(-values, kind="stable")[:n_columns]

    ax = axes_or_new(ax)
    ax.barh(range(len(shown)), values[shown])
    ax.set_yticks(range(len(shown)), [escape_label(names[j]) for j in shown])
    ax.set(xlabel="importance", ylim=(len(shown) - 0.4, -0.6))
    return ax


def _curve_name(model: Any) -> str:
    check_is_fitted(model)
    for name in "loss_curve_", "mistake_curve_":
        if getattr(model, name, None):
            return name
    raise ValueError(f"This {type(model).__name__} has no loss_curve_ or mistake_curve_ to draw.")
