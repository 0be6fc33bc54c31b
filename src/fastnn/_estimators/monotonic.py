"""Reads the parameter `monotonic_cst`."""

import numpy as np
from sklearn.base import BaseEstimator

from fastnn._estimators.sklearn_private import check_monotonic_cst
from fastnn._model.monotonic import Signs

MONOTONIC_CST = ["array-like", dict, None]


def monotonic_signs(estimator: BaseEstimator) -> Signs | None:
    """Validate `monotonic_cst`, and return each column's sign, or None if none is constrained.

    The estimator must have ``n_features_in_`` and, for a dict, ``feature_names_in_``.
    """
    if (given := estimator.monotonic_cst) is None:
        return None
    if not isinstance(given, dict):
        given = np.array(np.asarray(given).tolist())  # This turns objects into numbers.
        if given.ndim != 1 or given.dtype.kind not in "biuf":
            raise ValueError(
                "monotonic_cst must be an array-like of -1, 0 or 1, with one entry for each "
                f"feature, got {estimator.monotonic_cst!r}."
            )
    signs = np.array(check_monotonic_cst(estimator, given))
    return signs if signs.any() else None
