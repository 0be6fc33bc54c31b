"""Novikoff's bound on the perceptron's mistakes. Pickles name this module, so it cannot move."""

from __future__ import annotations

from math import inf
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_X_y

from fastnn._analysis.margin import max_margin_normal
from fastnn._basics.arrays import Floats, MatrixLike, check_sparse_structure, is_sparse
from fastnn._basics.blas import single_threaded_blas
from fastnn._basics.memory import check_fits
from fastnn._estimators.labels import find_classes


class MistakeBound(NamedTuple):
    """The result of `mistake_bound`. Lengths include the constant input of the bias.

    Attributes
    ----------
    separable : bool
        Whether some hyperplane has the two classes strictly on either side.
    radius : float
        The length of the longest row.
    margin : float
        The distance from the best hyperplane to its nearest row, or 0 if there is none.
    weights : ndarray or None
        That hyperplane's unit normal, which points to the greater label. The bias comes last.
    bound : float
        ``(radius / margin) ** 2``, or infinity if the classes are not separable.
    """

    separable: bool
    radius: float
    margin: float
    weights: Floats | None
    bound: float


def mistake_bound(X: MatrixLike, y: ArrayLike, fit_intercept: bool = True) -> MistakeBound:
    """Find the most mistakes that a perceptron can make on two classes, in any order of rows.

    The bound holds from zero weights, with no penalty and no class or sample weights.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The inputs. A sparse matrix is made dense.
    y : array-like of shape (n_samples,)
        The labels, of exactly two classes.
    fit_intercept : bool, default=True
        Whether each row gets a constant input of 1, whose weight is the bias.

    Returns
    -------
    MistakeBound
        The fields are ``separable``, ``radius``, ``margin``, ``weights`` and ``bound``.

    Raises
    ------
    numpy.linalg.LinAlgError
        If rounding errors prevent a proof either way. A proof is a hyperplane that separates
        every row, or a point that is, within rounding, in the convex hulls of both classes.
    """
    if is_sparse(X):
        check_sparse_structure(X)
        check_fits(48 * X.shape[0] * X.shape[1], "X, once dense,")
        X = X.toarray()
    X, labels = check_X_y(X, y, dtype=np.float64)
    classes = find_classes(labels)
    if len(classes) != 2:
        raise ValueError(f"The mistake bound is for two classes, but y has {len(classes)}.")
    if fit_intercept:
        X = np.column_stack([X, np.ones(len(X))])
    with np.errstate(over="ignore"):
        radius = float(np.hypot.reduce(X, axis=1, initial=0).max())  # Squares could overflow.
    if radius == inf:
        raise ValueError("The length of a row of X is too large for float64.")
    points = X / (radius or 1) * np.where(labels == classes[1], 1, -1)[:, np.newaxis]

    with single_threaded_blas:
        weights = max_margin_normal(points)
        if weights is None:
            return MistakeBound(False, radius, 0.0, None, inf)
        margin = float((points @ weights).min())
    return MistakeBound(True, radius, margin * radius, weights, 1 / margin / margin)
