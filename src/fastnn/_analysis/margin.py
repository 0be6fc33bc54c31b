"""The maximum margin between points and a hyperplane through the origin.

A unit vector w proves that the margin is at least ``min(points @ w)``. A convex combination of the
points proves that it is at most the length of that combination. Every result is verified against
these bounds.
"""

import numpy as np
from scipy.linalg import norm, qr_delete, solve_triangular

from fastnn._basics.arrays import Floats

_EPS = np.finfo(float).eps


def max_margin_normal(points: Floats) -> Floats | None:
    """Return the unit normal of the maximum-margin hyperplane, or None if there is no margin.

    No point may be longer than 1. If the margin is lost in rounding error only because the columns
    differ in scale, the result is the normal that is best once they are scaled alike.
    """
    rounding = (points.shape[1] + 2) * _EPS
    weights, combination = _solve(points, rounding)
    lower, upper = (points @ weights).min(), norm(combination @ points)
    if lower > rounding and upper <= lower * (1 + 1e-6) + 8 * rounding:
        return weights

    if upper <= 16 * rounding:
        scales = abs(points).max(axis=0)
        scales[scales == 0] = 1
        rescaled = points / scales
        rescaled /= np.linalg.norm(rescaled, axis=1).max() or 1
        if norm(combination @ rescaled) > 16 * rounding:
            weights, combination = _solve(rescaled, rounding)
            weights = _unit(weights * (scales.min() / scales))
            if (points @ weights > rounding * (abs(points) @ abs(weights))).all():
                return weights
        if norm(combination @ rescaled) <= 16 * rounding:
            return None
    raise np.linalg.LinAlgError(
        "Rounding errors make it impossible to determine the margin between these classes."
    )


def _solve(points: Floats, rounding: float) -> tuple[Floats, Floats]:
    """Return a unit normal, and the coefficients of a convex combination near the origin.

    Goldfarb and Idnani's dual active-set method (1983) finds the shortest w with ``points @ w >=
    1``. It is a Python loop of short steps, so Ctrl-C can interrupt it.
    """
    active = _ActiveSet(points)
    weights: Floats = np.zeros(points.shape[1])
    multipliers = np.zeros(len(points))
    for _ in range(30 * sum(points.shape)):
        margins = points @ weights
        margins[active.rows] = np.inf
        worst = int(margins.argmin())
        violation = 1 - margins[worst]
        if violation <= rounding * norm(weights):
            break
        while True:
            coordinates, orthogonal = active.split(points[worst])
            rates, distance = active.solve(coordinates), norm(orthogonal)
            opposed = np.maximum(-rates, 0)
            if distance <= rounding * (1 + opposed.sum()):
                combination = np.zeros(len(points))
                combination[active.rows], combination[worst] = opposed, 1
                if (
                    norm(combination @ points) <= 4 * rounding * combination.sum()
                    or not (rates > 0).any()
                ):
                    return _unit(weights), combination / combination.sum()
            # The point's multiplier grows until it is on the margin, or another's falls to zero.
            current = multipliers[active.rows]
            with np.errstate(all="ignore"):
                limits = np.where(rates > 0, current / rates, np.inf)
            full_step = violation / distance**2 if distance > _EPS**2 else np.inf
            step = min(full_step, limits.min(initial=np.inf))
            multipliers[active.rows] = np.maximum(current - step * rates, 0)
            multipliers[worst] += step
            if step == full_step:
                break
            violation = max(violation - step * distance**2, 0)
            multipliers[active.remove(int(limits.argmin()))] = 0
        active.add(worst, coordinates, orthogonal)
        weights = active.weights()
    return _unit(weights), multipliers / multipliers.sum()


def _unit(vector: Floats) -> Floats:
    return vector / (norm(vector) or 1)


class _ActiveSet:
    """The linearly independent points on the margin, as the columns of a QR factorisation."""

    def __init__(self, points: Floats) -> None:
        self.rows: list[int] = []
        self._q = np.zeros((points.shape[1], min(points.shape)), order="F")
        # R is padded with the identity, because passing a submatrix to LAPACK would copy it.
        self._r = np.eye(min(points.shape), order="F")

    def split(self, point: Floats) -> tuple[Floats, Floats]:
        """Return a point's coordinates in the basis Q, and its component orthogonal to Q."""
        q = self._q[:, : len(self.rows)]
        coordinates = point @ q
        if len(self.rows) == len(point):
            return coordinates, np.zeros_like(point)
        orthogonal = point - q @ coordinates
        correction = orthogonal @ q
        return coordinates + correction, orthogonal - q @ correction

    def solve(self, values: Floats, trans: str = "N") -> Floats:
        """Solve R x = values, or R' x = values if `trans` is "T"."""
        padded = np.append(values, np.zeros(len(self._r) - len(values)))
        return solve_triangular(self._r, padded, trans, check_finite=False)[: len(values)]

    def weights(self) -> Floats:
        """Return the shortest w that has ``point @ w == 1`` for every active point."""
        return self._q[:, : len(self.rows)] @ self.solve(np.ones(len(self.rows)), "T")

    def add(self, row: int, coordinates: Floats, orthogonal: Floats) -> None:
        """Add a point, given the two parts that `split` returned for it."""
        n = len(self.rows)
        self._q[:, n], self._r[:n, n], self._r[n, n] = (
            _unit(orthogonal),
            coordinates,
            norm(orthogonal),
        )
        self.rows.append(row)

    def remove(self, position: int) -> int:
        """Remove the point at a position in the active set, and return its row index."""
        n = len(self.rows) - 1
        if position < n:
            q, r = self._q[:, : n + 1], self._r[: n + 1, : n + 1]
            q, r = qr_delete(q, r, position, which="col", overwrite_qr=True, check_finite=False)
            self._q[:, :n], self._r[:n, :n] = q[:, :n], r[:n]
        self._r[n], self._r[:, n], self._r[n, n] = 0, 0, 1
        return self.rows.pop(position)
