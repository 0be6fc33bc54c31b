"""The widest margin between points and a hyperplane through the origin, with its proof.

A unit vector w proves that the margin is at least ``min(points @ w)``. A weighted mean of the
points proves that it is at most that mean's length. No answer is given that lacks its proof.
"""

import numpy as np
from scipy.linalg import norm, qr_delete, solve_triangular

from fastnn._basics.arrays import Floats

_EPS = np.finfo(float).eps


def widest_direction(points: Floats) -> Floats | None:
    """Return the unit normal of the widest margin, or None if no hyperplane has a margin.

    No point may be longer than 1. If only the columns' unequal scales hide a margin in rounding,
    the normal is the one that is widest for equal scales.
    """
    rounding = (points.shape[1] + 2) * _EPS
    weights, shares = _solve(points, rounding)
    lower, upper = (points @ weights).min(), norm(shares @ points)
    if lower > rounding and upper <= lower * (1 + 1e-6) + 8 * rounding:
        return weights

    if upper <= 16 * rounding:
        scales = abs(points).max(axis=0)
        scales[scales == 0] = 1
        even = points / scales
        even /= np.linalg.norm(even, axis=1).max() or 1
        if norm(shares @ even) > 16 * rounding:
            weights, shares = _solve(even, rounding)
            weights = _unit(weights * (scales.min() / scales))
            if (points @ weights > rounding * (abs(points) @ abs(weights))).all():
                return weights
        if norm(shares @ even) <= 16 * rounding:
            return None
    raise np.linalg.LinAlgError("Rounding leaves the margin of these classes unproved.")


def _solve(points: Floats, rounding: float) -> tuple[Floats, Floats]:
    """Return a unit normal, and each point's share of a mean near the origin.

    Goldfarb and Idnani's dual method (1983) finds the shortest w with ``points @ w >= 1``. It
    is a loop of short steps, so Ctrl-C can stop it.
    """
    support = _Support(points)
    weights: Floats = np.zeros(points.shape[1])
    multipliers = np.zeros(len(points))
    for _ in range(30 * sum(points.shape)):
        heights = points @ weights
        heights[support.rows] = np.inf
        worst = int(heights.argmin())
        shortfall = 1 - heights[worst]
        if shortfall <= rounding * norm(weights):
            break
        while True:
            along, across = support.split(points[worst])
            rates, distance = support.solve(along), norm(across)
            opposed = np.maximum(-rates, 0)
            if distance <= rounding * (1 + opposed.sum()):
                shares = np.zeros(len(points))
                shares[support.rows], shares[worst] = opposed, 1
                if norm(shares @ points) <= 4 * rounding * shares.sum() or not (rates > 0).any():
                    return _unit(weights), shares / shares.sum()
            # The point's multiplier grows until it is on the margin, or another's falls to zero.
            held = multipliers[support.rows]
            with np.errstate(all="ignore"):
                limits = np.where(rates > 0, held / rates, np.inf)
            needed = shortfall / distance**2 if distance > _EPS**2 else np.inf
            step = min(needed, limits.min(initial=np.inf))
            multipliers[support.rows] = np.maximum(held - step * rates, 0)
            multipliers[worst] += step
            if step == needed:
                break
            shortfall = max(shortfall - step * distance**2, 0)
            multipliers[support.remove(int(limits.argmin()))] = 0
        support.add(worst, along, across)
        weights = support.weights()
    return _unit(weights), multipliers / multipliers.sum()


def _unit(vector: Floats) -> Floats:
    return vector / (norm(vector) or 1)


class _Support:
    """Independent points on the margin, as the columns of a QR factorisation."""

    def __init__(self, points: Floats) -> None:
        self.rows: list[int] = []
        self._q = np.zeros((points.shape[1], min(points.shape)), order="F")
        # The identity pads R, because LAPACK would need a copy of a part of it.
        self._r = np.eye(min(points.shape), order="F")

    def split(self, point: Floats) -> tuple[Floats, Floats]:
        """Return a point's coordinates in the support's span, and what is left of it."""
        q = self._q[:, : len(self.rows)]
        along = point @ q
        if len(self.rows) == len(point):
            return along, np.zeros_like(point)
        across = point - q @ along
        again = across @ q
        return along + again, across - q @ again

    def solve(self, values: Floats, trans: str = "N") -> Floats:
        """Divide by R, or by its transpose."""
        padded = np.append(values, np.zeros(len(self._r) - len(values)))
        return solve_triangular(self._r, padded, trans, check_finite=False)[: len(values)]

    def weights(self) -> Floats:
        """Return the shortest w that gives 1 for every point of the support."""
        return self._q[:, : len(self.rows)] @ self.solve(np.ones(len(self.rows)), "T")

    def add(self, row: int, along: Floats, across: Floats) -> None:
        """Take in a point, as `split` gave it."""
        n = len(self.rows)
        self._q[:, n], self._r[:n, n], self._r[n, n] = _unit(across), along, norm(across)
        self.rows.append(row)

    def remove(self, position: int) -> int:
        """Let a point go, and return its row."""
        n = len(self.rows) - 1
        if position < n:
            q, r = self._q[:, : n + 1], self._r[: n + 1, : n + 1]
            q, r = qr_delete(q, r, position, which="col", overwrite_qr=True, check_finite=False)
            self._q[:, :n], self._r[:n, :n] = q[:, :n], r[:n]
        self._r[n], self._r[:, n], self._r[n, n] = 0, 0, 1
        return self.rows.pop(position)
