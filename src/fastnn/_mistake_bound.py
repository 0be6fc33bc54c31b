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
    """The result of `mistake_bound`. Norms include the constant feature for the intercept.

    Attributes
    ----------
    separable : bool
        Whether some hyperplane has the two classes strictly on either side.
    radius : float
        The largest Euclidean norm of a row.
    margin : float
        The distance from the maximum-margin hyperplane to the nearest row, or 0 if the classes are
        not separable.
    weights : ndarray or None
        The unit normal of that hyperplane, which points to the positive class. Its last entry is
        the intercept.
    bound : float
        ``(radius / margin) ** 2``, or infinity if the classes are not separable.
    """

    separable: bool
    radius: float
    margin: float
    weights: Floats | None
    bound: float


def mistake_bound(X: MatrixLike, y: ArrayLike, fit_intercept: bool = True) -> MistakeBound:
    """Compute Novikoff's upper bound on the number of mistakes that a perceptron makes.

    It also determines whether the two classes are linearly separable. The bound holds for any order
    of the rows, if training starts from zero weights and uses no penalty, class weights or sample
    weights.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The input data. A sparse matrix is converted to a dense one.
    y : array-like of shape (n_samples,)
        The class labels. There must be exactly two classes.
    fit_intercept : bool, default=True
        Whether the perceptron has an intercept. If so, a constant feature of 1 is appended to each
        row.

    Returns
    -------
    MistakeBound
        A named tuple with the fields ``separable``, ``radius`` (the largest norm of a row),
        ``margin``, ``weights`` (those of the maximum-margin hyperplane) and ``bound``, which is
        ``(radius / margin) ** 2``, or infinity if the classes are not separable.

    Raises
    ------
    numpy.linalg.LinAlgError
        If rounding errors make it impossible to decide whether the classes are separable. That is,
        neither a separating hyperplane nor a point in the convex hulls of both classes is found.

    Examples
    --------
    >>> from fastnn import mistake_bound
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> round(mistake_bound(X, [0, 0, 0, 1]).bound)  # AND
    51
    >>> mistake_bound(X, [0, 1, 1, 0]).separable  # XOR
    False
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
        raise ValueError("The norm of a row of X is too large for float64.")
    points = X / (radius or 1) * np.where(labels == classes[1], 1, -1)[:, np.newaxis]

    with single_threaded_blas:
        weights = max_margin_normal(points)
        if weights is None:
            return MistakeBound(False, radius, 0.0, None, inf)
        margin = float((points @ weights).min())
    return MistakeBound(True, radius, margin * radius, weights, 1 / margin / margin)
