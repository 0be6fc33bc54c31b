"""The error surface around some weights."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from fastnn._analysis.surface import ErrorSurface
from fastnn._basics.arrays import FLOAT64, as_numbers
from fastnn.plot._common import axes_or_new, legend

_SURFACE_STEPS = 41


def error_contours(
    surface: ErrorSurface,
    directions: tuple[int, int] = (0, 1),
    *,
    radius: ArrayLike = 0.5,
    ax: Axes | None = None,
) -> Axes:
    """Draw contours of the loss and its quadratic approximation, along two Hessian eigenvectors.

    Both sets of contours have the same levels. At a minimum, those of the approximation are
    ellipses.

    Parameters
    ----------
    surface : ErrorSurface
        The error surface. The plot is centred on its ``weights``.
    directions : (int, int), default=(0, 1)
        Indices of the two eigenvectors. 0 has the largest eigenvalue, and -1 the smallest. A
        negative index requires computing the full Hessian.
    radius : float or (float, float), default=0.5
        Distance from the centre to the edge of the plot, for both directions or for each.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a new figure.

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
    # A contour's area grows as its radius squared, so squared quantiles give even spacing.
    levels = np.unique(np.quantile(loss[np.isfinite(loss)], np.linspace(0.15, 0.8, 5) ** 2))

    ax = axes_or_new(ax)
    for heights, label, color, dashes in (
        (loss, "loss", "C0", "solid"),
        (quadratic, "quadratic model", "C1", "dashed"),
    ):
        ax.contour(*sides, heights, levels, colors=color, linestyles=dashes, linewidths=1.2)
        ax.plot([], [], color=color, linestyle=dashes, label=label)
    ax.plot(0, 0, "k+")
    names = [f"eigenvector {i}, λ = {v:.3g}" for i, v in zip(chosen, values, strict=True)]
    ax.set(xlabel=names[0], ylabel=names[1])
    legend(ax)
    return ax


def hessian_spectrum(
    surface: ErrorSurface, k: int | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the absolute eigenvalues of the Hessian on a logarithmic scale, marked by sign.

    Parameters
    ----------
    surface : ErrorSurface
        The error surface. The Hessian is evaluated at its ``weights``.
    k : int, default=None
        Number of largest eigenvalues to draw. None draws all of them, and supports at most 10,000
        weights.
    ax : matplotlib.axes.Axes, default=None
        Axes to draw on. None creates a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    _check_surface(surface)
    values, ax = surface.eigen(k)[0], axes_or_new(ax)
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
    legend(ax)
    return ax


def _check_surface(surface: object) -> None:
    if not isinstance(surface, ErrorSurface):
        raise TypeError(f"Expected an ErrorSurface(model, X, y), got {type(surface).__name__}.")
