"""fastnn as a user gets it: `n_threads` and `dtype` keep their defaults."""

import numpy as np
from cases import ALPHA, Case

import fastnn
from contenders import Run
from contenders.common import starting_point
from contenders.estimators import Estimators


class Tasks(Estimators):
    """The tasks that scikit-learn has, and those that it lacks."""

    def hessian(self, case: Case, X: np.ndarray, y: np.ndarray, threads: int) -> Run:
        """Time Hessian-vector products."""
        network = fastnn.Network.from_weights(*starting_point(case)[0], case.activation)
        surface = fastnn.ErrorSurface(network, X, y, alpha=ALPHA)
        return lambda: [surface.hessian_operator() @ surface.weights for _ in range(case.epochs)]


TASKS = Tasks(fastnn, fastnn)
