"""Telling minima from saddles by the Hessian's eigenvalues (PRML 5.2.2)."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from fastnn._basics.arrays import Floats
from fastnn._model.architecture import Architecture


@dataclass(frozen=True)
class Diagnosis:
    """The result of `ErrorSurface.diagnose`, which classifies a point of the error surface.

    Attributes
    ----------
    verdict : {"minimum", "saddle", "maximum", "degenerate", "not stationary"}
        The kind of point. "degenerate" means that the second derivative test is inconclusive,
        because some direction is flat.
    gradient_norm : float
        The Euclidean length of the gradient.
    largest_eigenvalue : float
        The largest eigenvalue of the Hessian.
    smallest_eigenvalue : float
        The smallest eigenvalue of the Hessian.
    condition_number : float
        The ratio of the largest eigenvalue to the smallest, in absolute value. It is infinite
        if a direction is flat.
    n_flat : int
        The number of flat directions.
    n_softmax_flat : int
        The number of flat directions that only add a constant to all the logits of a softmax. They
        are left out of the verdict, the two eigenvalues and the condition number.
    gradient_tol : float
        The tolerance that was used for the gradient.
    flat_tol : float
        The tolerance that was used for flat directions.
    """

    __module__ = "fastnn._diagnosis"  # Pickles look for the class there.

    verdict: str
    gradient_norm: float
    largest_eigenvalue: float
    smallest_eigenvalue: float
    condition_number: float
    n_flat: int
    n_softmax_flat: int
    gradient_tol: float
    flat_tol: float

    def __str__(self) -> str:
        softmax_note = (
            f", {self.n_softmax_flat} of them the softmax's" if self.n_softmax_flat else ""
        )
        return (
            f"verdict           {self.verdict}\n"
            f"gradient norm     {self.gradient_norm:.3g}\n"
            f"eigenvalues       {self.smallest_eigenvalue:.3g} to {self.largest_eigenvalue:.3g}\n"
            f"condition number  {self.condition_number:.3g}\n"
            f"flat directions   {self.n_flat}{softmax_note}\n"
            f"tolerances        {self.gradient_tol:g} for each gradient component, "
            f"{self.flat_tol:g} of the largest eigenvalue"
        )


def softmax_symmetries(architecture: Architecture) -> Floats:
    """Return orthonormal rows: the directions that add the same to all logits of a softmax.

    There is one for the outgoing weights of each input of the last layer, and one for its biases.
    Each is an eigenvector of the Hessian, whose eigenvalue comes from the L2 penalty alone.
    """
    layout = architecture.layout
    fan_in, n_classes = layout.coef_shapes[-1]
    directions = np.zeros((fan_in + 1 if architecture.output == "softmax" else 0, layout.n_weights))
    for unit, direction in enumerate(directions):
        moved = (
            layout.coefs(direction)[-1][unit] if unit < fan_in else layout.intercepts(direction)[-1]
        )
        moved[:] = n_classes**-0.5
    return directions


def diagnose(
    gradient: Floats, hessian: Floats, symmetries: Floats, gradient_tol: float, flat_tol: float
) -> Diagnosis:
    """Classify a point by its gradient and Hessian, ignoring the `symmetries` that are flat."""
    if not np.isfinite(hessian).all():
        raise ValueError("The loss or its curvature overflows at this point.")
    values = linalg.eigvalsh(hessian)
    flat_below = flat_tol * np.abs(values).max()
    n_softmax_flat = 0
    for curvature in np.einsum("ij,ij->i", symmetries @ hessian, symmetries):
        if abs(curvature) <= flat_below and len(values) > 1:
            values = np.delete(values, np.abs(values - curvature).argmin())
            n_softmax_flat += 1

    magnitudes = np.abs(values)
    n_flat = int((magnitudes <= flat_below).sum())
    has_positive, has_negative = values[-1] > flat_below, values[0] < -flat_below
    if np.abs(gradient).max() > gradient_tol:
        verdict = "not stationary"
    elif has_positive and has_negative:
        verdict = "saddle"
    elif n_flat:
        verdict = "degenerate"
    else:
        verdict = "minimum" if has_positive else "maximum"
    return Diagnosis(
        verdict=verdict,
        gradient_norm=float(np.linalg.norm(gradient)),
        largest_eigenvalue=float(values[-1]),
        smallest_eigenvalue=float(values[0]),
        condition_number=np.inf if n_flat else float(magnitudes.max() / magnitudes.min()),
        n_flat=n_flat + n_softmax_flat,
        n_softmax_flat=n_softmax_flat,
        gradient_tol=gradient_tol,
        flat_tol=flat_tol,
    )
