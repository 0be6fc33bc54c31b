"""Pictures of what networks compute and of how they learn. They need matplotlib.

Every function draws on `ax`, or on a new figure if that is None, and returns the axes. Legends
stand to the right of the axes, so make your own figures with ``layout="constrained"``.
"""

from collections.abc import Mapping
from inspect import signature
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import is_classifier
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from fastnn._analysis.surface import ErrorSurface
from fastnn._basics.arrays import FLOAT64, Floats, MatrixLike, as_dense, as_numbers
from fastnn._estimators.linear import LinearClassifier
from fastnn._model.network import Network

try:
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("fastnn.plot needs matplotlib: pip install matplotlib") from error

__all__ = [
    "decision_regions",
    "error_band",
    "error_contours",
    "hessian_spectrum",
    "perceptron_updates",
    "training_curves",
]

_MARKERS = "o^sDvPX"  # so that classes differ without colour too
_REGION_STEPS, _SURFACE_STEPS = 300, 41
_MOST_LINES, _LEGEND_ROWS = 12, 12


def decision_regions(
    model: Any, X: MatrixLike, y: ArrayLike, *, lines: bool | None = None, ax: Axes | None = None
) -> Axes:
    """Shade the plane by predicted class, under the data and the first layer's lines.

    Parameters
    ----------
    model : fitted classifier or Network
        One with two inputs and one label for each row. A `Network` predicts 0, 1, ...
    X : array-like of shape (n_samples, 2)
        The points. They set the extent of the picture.
    y : array-like of shape (n_samples,)
        Their labels.
    lines : bool, default=None
        Whether to draw where each first-layer unit's sum is zero, for a fastnn model. None draws
        the lines if there are at most 12 units.
    ax : matplotlib.axes.Axes, default=None
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    points, labels = _points(X, 2), _column(y, X)
    limits = _limits(points)
    across, up = np.meshgrid(*(np.linspace(low, high, _REGION_STEPS) for low, high in limits))
    predicted = _classify(model, _like(X, np.column_stack([across.ravel(), up.ravel()])))
    known = model.classes_ if hasattr(model, "classes_") else np.unique(predicted)
    present = np.unique(labels)
    if (known.dtype.kind in "biuf") != (np.array(present.tolist()).dtype.kind in "biuf"):
        raise ValueError(f"y holds {present}, but the model predicts labels like {known}.")
    classes = sorted({*present.tolist(), *known.tolist()})

    ax = _axes(ax)
    for i, label in enumerate(classes):
        region = (predicted == label).reshape(across.shape).astype(FLOAT64)
        if region.any():
            ax.contourf(across, up, region, [0.5, 1.5], colors=f"C{i}", alpha=0.2)
    units = _first_layer(model)
    if len(units) <= _MOST_LINES if lines is None else lines:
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
    """Run the perceptron's rule, and draw its boundary and weight vector after each update.

    The rows are taken in order, as by ``Perceptron(shuffle=False)``. Earlier boundaries fade, and
    a ring marks the row that caused the last update. Draw `n_updates` = 1, 2, ... for a film strip.

    Parameters
    ----------
    X : array-like of shape (n_samples, 2)
        The points.
    y : array-like of shape (n_samples,)
        Their labels, of two classes. The arrows point to the second, in sorted order.
    n_updates : int, default=100
        Stop after this many updates, unless the rule converges sooner.
    coef_init, intercept_init : array-like, default=zeros
        Where to start.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. It gets equal scales, so that right angles show as such.

    Returns
    -------
    matplotlib.axes.Axes
    """
    points, labels = _points(X, 2), _column(y, X)
    classes = np.unique(labels).tolist()
    if len(classes) != 2:
        raise ValueError(f"y must have two classes, got {len(classes)}.")
    if not isinstance(n_updates, Integral) or n_updates < 0:
        raise ValueError(f"n_updates must be an integer and not negative, got {n_updates!r}.")
    coef = as_numbers(coef_init, "coef_init").ravel()
    start = np.append(coef, as_numbers(intercept_init, "intercept_init")).astype(FLOAT64)
    if len(coef) != 2 or len(start) != 3 or not np.isfinite(start).all():
        raise ValueError("coef_init must be two finite numbers, and intercept_init one.")
    path, last_row = _run_rule(points, np.where(labels == classes[1], 1, -1), start, n_updates)

    ax, limits = _axes(ax), _limits(points)
    # The weights' size has no meaning in the plane, so only the arrows' ratios are kept.
    longest = max(np.hypot(*weights[:2]) for weights in path) or 1.0
    scale = 0.3 * np.ptp(limits, axis=1).min() / longest
    for count, weights in enumerate(path, 1):
        normal, last = weights[:2], count == len(path)
        style: dict[str, Any] = {
            "color": "black",
            "alpha": 1 if last else 0.1 + 0.25 * count / len(path),
            "linewidth": 1.8 if last else 0.8,
        }
        foot = _boundary(ax, normal, weights[2], limits, **style)
        if foot is not None:
            arrow = {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0} | style
            ax.annotate("", tuple(foot + scale * normal), tuple(foot), arrowprops=arrow)
    if last_row is not None:
        ax.scatter(*points[last_row], s=160, facecolors="none", edgecolors="C3", zorder=4)
    _scatter_classes(ax, X, points, labels, classes)
    ax.set(aspect="equal", title=f"After {len(path) - 1} update{'s' * (len(path) != 2)}")
    return ax


def training_curves(models: Any, *, ax: Axes | None = None) -> Axes:
    """Draw an MLP's loss, or a perceptron's mistakes, against the epoch or iteration.

    A validation loss is dashed. Losses get a logarithmic scale if they are all positive.

    Parameters
    ----------
    models : fitted estimator, or a list or dict of them
        The keys of a dict are the names in the legend.
    ax : matplotlib.axes.Axes, default=None
        Where to draw.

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
    kind, ax = kinds.pop(), _axes(ax)
    for name, model in models.items():
        curve = getattr(model, kind)
        marker = "." if len(curve) < 30 else ""
        (line,) = ax.plot(range(1, len(curve) + 1), curve, marker=marker, label=_literal(name))
        if held_out := getattr(model, "validation_loss_curve_", None):
            label = "validation" if name == "training" else _literal(f"{name}, validation")
            steps = range(len(curve) - len(held_out) + 1, len(curve) + 1)
            ax.plot(steps, held_out, "--", color=line.get_color(), label=label)
    if kind == "mistake_curve_":
        ax.set(xlabel="epoch", ylabel="mistakes")
        ax.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    else:
        positive = all(np.min(line.get_ydata()) > 0 for line in ax.lines)
        ax.set(xlabel="epoch or iteration", ylabel="loss", yscale="log" if positive else "linear")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    _legend(ax)
    return ax


def error_contours(
    surface: ErrorSurface,
    directions: tuple[int, int] = (0, 1),
    *,
    radius: ArrayLike = 0.5,
    ax: Axes | None = None,
) -> Axes:
    """Draw the loss in the plane of two Hessian eigenvectors, with its quadratic model.

    Both have the same levels. At a minimum the model's contours are ellipses (PRML figure 5.6).

    Parameters
    ----------
    surface : ErrorSurface
        The picture is centred on its ``weights``.
    directions : (int, int), default=(0, 1)
        The eigenvectors: 0 has the largest eigenvalue, and -1 the smallest. Negative numbers
        need the whole Hessian.
    radius : float or (float, float), default=0.5
        How far to go along both, or along each.
    ax : matplotlib.axes.Axes, default=None
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    _check_surface(surface)
    size, chosen, radii = len(surface.weights), np.asarray(directions), as_numbers(radius, "radius")
    valid = chosen.shape == (2,) and chosen.dtype.kind == "i"
    if not (valid and -size <= chosen.min() <= chosen.max() < size and np.ptp(chosen % size)):
        raise ValueError(
            f"directions must be two different indices of the {size} eigenvectors, "
            f"got {directions!r}."
        )
    if radii.shape not in ((), (2,)) or not ((radii > 0) & np.isfinite(radii)).all():
        raise ValueError(f"radius must be one or two positive numbers, got {radius!r}.")
    values, vectors = surface.eigen(None if chosen.min() < 0 else chosen.max() + 1)
    values, plane = values[chosen], vectors[:, chosen]

    sides = [np.linspace(-r, r, _SURFACE_STEPS) for r in np.broadcast_to(radii, 2).tolist()]
    steps = np.stack(np.meshgrid(*sides), axis=-1)
    loss = np.array([[surface.value(surface.weights + plane @ s) for s in row] for row in steps])
    value, gradient = surface.value_and_gradient()
    quadratic = value + steps @ (gradient @ plane) + steps**2 @ values / 2  # PRML 5.28, 5.36
    # Around a minimum the area inside a contour grows as its size squared.
    levels = np.unique(np.quantile(loss[np.isfinite(loss)], np.linspace(0.15, 0.8, 5) ** 2))

    ax = _axes(ax)
    for heights, label, color, dashes in (
        (loss, "loss", "C0", "solid"),
        (quadratic, "quadratic model", "C1", "dashed"),
    ):
        ax.contour(*sides, heights, levels, colors=color, linestyles=dashes, linewidths=1.2)
        ax.plot([], [], color=color, linestyle=dashes, label=label)
    ax.plot(0, 0, "k+")
    names = [f"eigenvector {i}, λ = {v:.3g}" for i, v in zip(chosen, values, strict=True)]
    ax.set(xlabel=names[0], ylabel=names[1])
    _legend(ax)
    return ax


def hessian_spectrum(
    surface: ErrorSurface, k: int | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the sizes of the Hessian's eigenvalues on a logarithmic scale, marked by sign.

    Parameters
    ----------
    surface : ErrorSurface
        The Hessian is taken at its ``weights``.
    k : int, default=None
        How many of the largest to find, as in `ErrorSurface.eigen`. None finds all.
    ax : matplotlib.axes.Axes, default=None
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    _check_surface(surface)
    values, ax = surface.eigen(k)[0], _axes(ax)
    # Below the rounding error a sign means nothing, and zero has no logarithm.
    floor = len(surface.weights) * np.finfo(FLOAT64).eps * (abs(values).max() or 1.0)
    for members, label, style in (
        (values > floor, "positive", "C0o"),
        (abs(values) <= floor, "zero, within rounding", "C7x"),
        (values < -floor, "negative", "C3v"),
    ):
        if members.any():
            sizes = np.maximum(abs(values[members]), floor)
            ax.plot(np.flatnonzero(members), sizes, style, markersize=4, label=label)
    ax.set(xlabel="eigenvector", ylabel="size of the eigenvalue", yscale="log")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    _legend(ax)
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
    """Draw a fit of one target to one input, with the data and a band for new measurements.

    Parameters
    ----------
    model : fitted regressor
        The band comes from ``predict(X, return_std=True)``, as `BayesianMLPRegressor` has it, or
        else from ``noise_precision_``, and is then of constant width. Other models get none.
    X : array-like of shape (n_samples, 1) or (n_samples,)
        The inputs.
    y : array-like of shape (n_samples,)
        The targets.
    span : (float, float), default=None
        The range of inputs to draw. None is a little more than that of `X`.
    n_std : float, default=2.0
        The standard deviations on each side of the fit.
    ax : matplotlib.axes.Axes, default=None
        Where to draw.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if np.ndim(X) == 1:
        named = hasattr(X, "to_frame") and hasattr(model, "feature_names_in_")
        X = X.to_frame() if named else np.reshape(np.asarray(X), (-1, 1))
    points, targets = _points(X, 1), as_numbers(_column(y, X), "y")
    ends = _limits(points)[0] if span is None else as_numbers(span, "span")
    if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError(f"span must be two finite numbers, the lower first, got {span!r}.")
    if not 0 < n_std < np.inf:
        raise ValueError(f"n_std must be positive and finite, got {n_std!r}.")
    grid = np.linspace(ends[0], ends[1], 400)
    inputs = _like(X, grid[:, np.newaxis])
    if "return_std" in signature(model.predict).parameters:
        mean, std = model.predict(inputs, return_std=True)
    else:
        mean, precision = model.predict(inputs), getattr(model, "noise_precision_", None)
        std = None if precision is None else precision**-0.5
    if np.size(mean) != len(grid):
        raise ValueError("The model must have one output.")
    mean = np.ravel(mean)

    ax = _axes(ax)
    ax.scatter(points[:, 0], targets, s=10, color="0.2", linewidths=0, zorder=3, label="data")
    (line,) = ax.plot(grid, mean, label="fit")
    if std is not None:
        half, color = n_std * np.ravel(std), line.get_color()
        label = f"± {n_std:g} std"
        ax.fill_between(grid, mean - half, mean + half, color=color, alpha=0.2, lw=0, label=label)
    _name_axes(ax, [*getattr(X, "columns", [None]), getattr(y, "name", None)])
    ax.set_xlim(*ends)
    _legend(ax)
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # a caller with its own axes may not want its global state

    return pyplot.subplots(layout="constrained")[1]


def _legend(ax: Axes, **style: Any) -> None:
    """Put the legend beside the axes: inside, any place may hold data."""
    columns = 1 + (len(ax.get_legend_handles_labels()[1]) - 1) // _LEGEND_ROWS
    tight = {"borderaxespad": 0.2, "handletextpad": 0.4, "handlelength": 1.5, "frameon": False}
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), ncols=columns, **tight | style)


def _literal(label: object) -> str:
    """Escape a label: matplotlib reads $...$ as mathematics, and hides one that starts with _."""
    text = str(label).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text


def _name_axes(ax: Axes, names: Any) -> None:
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=False):
        if isinstance(name, str):
            axis.set_label_text(_literal(name))


def _points(X: MatrixLike, n_columns: int) -> Floats:
    points = as_dense(check_array(X, accept_sparse="csr", dtype=FLOAT64, input_name="X"))
    if points.shape[1] != n_columns:
        raise ValueError(f"This picture needs {n_columns} feature(s), but X has {points.shape[1]}.")
    return points


def _column(y: ArrayLike, X: MatrixLike) -> NDArray[Any]:
    column = column_or_1d(y)
    check_consistent_length(X, column)
    return column


def _like(X: MatrixLike, values: Floats) -> MatrixLike:
    """Give values the column names of X, which a model fitted on a data frame expects."""
    return type(X)(dict(zip(X.columns, values.T, strict=True))) if hasattr(X, "columns") else values


def _limits(points: Floats) -> Floats:
    """Return the lowest and highest value to show, for each feature."""
    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.08 * (high - low), 0.5)
    return np.column_stack([low - margin, high + margin])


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
        plain = network.folded()
        return list(zip(plain.coefs[0].T, plain.intercepts[0], strict=True))
    if isinstance(model, LinearClassifier):
        return list(zip(as_dense(model.coef_), model.intercept_, strict=True))
    return []


def _boundary(ax: Axes, normal: Floats, bias: float, limits: Floats, **style: Any) -> Floats | None:
    """Draw the visible part of the line where a sum is zero, and return its middle, if any."""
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
        across, up = points[labels == label].T
        ax.scatter(across, up, size, lw=0, zorder=3, label=_literal(label), **style)
    across, up = _limits(points)
    ax.set(xlim=across, ylim=up)
    _name_axes(ax, getattr(X, "columns", ()))
    _legend(ax, markerscale=np.sqrt(36 / size), handlelength=1)


def _run_rule(
    points: Floats, signs: NDArray[Any], start: Floats, n_updates: int
) -> tuple[list[Floats], int | None]:
    """Return the weights at the start and after each update, and the last row that was wrong."""
    steps = signs[:, np.newaxis] * np.column_stack([points, np.ones(len(points))])
    path, row = [start], None
    while len(path) <= n_updates and len(wrong := np.flatnonzero(steps @ path[-1] <= 0)):
        later = wrong if row is None else wrong[wrong > row]
        row = int(later[0] if len(later) else wrong[0])
        path.append(path[-1] + steps[row])
    return path, row


def _curve_name(model: Any) -> str:
    check_is_fitted(model)
    for name in "loss_curve_", "mistake_curve_":
        if getattr(model, name, None):
            return name
    raise ValueError(f"This {type(model).__name__} has no loss_curve_ or mistake_curve_ to draw.")


def _check_surface(surface: object) -> None:
    if not isinstance(surface, ErrorSurface):
        raise TypeError(f"Expected an ErrorSurface(model, X, y), got {type(surface).__name__}.")
