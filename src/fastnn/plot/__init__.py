"""Plots of what networks compute and of how they learn. They need matplotlib.

Every function draws on `ax`, or on a new figure if that is None, and returns the axes. Legends
stand to the right of the axes, so make your own figures with ``layout="constrained"``.
"""

try:
    import matplotlib.axes  # noqa: F401
except ImportError as error:
    raise ImportError("fastnn.plot needs matplotlib: pip install matplotlib") from error

from fastnn.plot._contributions import contributions
from fastnn.plot._fits import error_band, importances, training_curves
from fastnn.plot._plane import decision_regions, perceptron_updates
from fastnn.plot._surface import error_contours, hessian_spectrum

__all__ = [
    "contributions",
    "decision_regions",
    "error_band",
    "error_contours",
    "hessian_spectrum",
    "importances",
    "perceptron_updates",
    "training_curves",
]
