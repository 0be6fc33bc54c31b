"""The widest margin between points and a hyperplane through the origin."""

import numpy as np
from scipy.optimize import nnls

from fastnn._basics.arrays import Floats


def widest_direction(points: Floats) -> Floats:
    """Return the direction of the shortest w with ``points @ w >= 1``, if there is such a w.

    The dual problem is non-negative least squares, and its solution is positive at the support
    vectors. Solving their equations for w keeps digits that their weighted sum would cancel.
    """
    system = np.vstack([points.T, np.ones(len(points))])
    target = np.append(np.zeros(points.shape[1]), 1)
    support = points[nnls(system, target, maxiter=30 * max(system.shape))[0] > 0]
    weights = np.linalg.lstsq(support, np.ones(len(support)), rcond=None)[0]
    return weights / (np.linalg.norm(weights) or 1)
