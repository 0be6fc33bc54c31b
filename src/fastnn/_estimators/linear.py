"""A fitted linear classifier: its weights, and predicting from them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from math import inf
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fastnn._basics.arrays import (
    FLOAT64,
    Floats,
    MatrixLike,
    NotFiniteError,
    as_numbers,
    as_rows,
    check_sparse_structure,
    is_sparse,
)
from fastnn._estimators.base import Estimator
from fastnn._estimators.inputs import check_inputs, raise_not_finite
from fastnn._estimators.labels import Classifier
from fastnn._model.linear import linear_scorer

# `predict` works in blocks, because the scores of many classes could be larger than X.
_BLOCK_ENTRIES = 2**17


class LinearClassifier(Classifier, Estimator):
    """Scores classes by ``X @ coef_.T + intercept_``. Users may overwrite either."""

    classes_: NDArray[Any]
    coef_: Any
    intercept_: Floats
    n_features_in_: int

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self)

    def decision_function(self, X: MatrixLike) -> Floats:
        """Compute a confidence score for each class, ``X @ coef_.T + intercept_``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The input data.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            With two classes, a positive score means that ``classes_[1]`` is predicted.
        """
        (scores,) = self._score_blocks(X, inf)
        return scores.ravel() if scores.shape[1] == 1 else scores

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Predict the class with the highest score. A tie goes to the first of the classes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The input data.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        indices = np.concatenate(list(map(_class_indices, self._score_blocks(X))))
        return np.take(self.classes_, indices)

    def _score_blocks(self, X: MatrixLike, entries: float = _BLOCK_ENTRIES) -> Iterator[Floats]:
        """Yield the scores of the rows, in blocks of about `entries` values."""
        check_is_fitted(self)
        X, n_classes = check_inputs(self, X), len(self.classes_)
        n_rows, n_features = X.shape
        coef, intercept = checked_weights(self.coef_, self.intercept_, n_classes, n_features)
        score = linear_scorer(coef, intercept, X.dtype)
        step = int(min(max(entries / len(coef), 16), n_rows))
        with suppress(NotFiniteError):
            for first in range(0, n_rows, step):
                yield score(as_rows(X if step == n_rows else X[first : first + step]))
            return
        raise_not_finite(type(self).__name__, X, FLOAT64)

    def sparsify(self) -> Self:
        """Convert ``coef_`` to a sparse CSR matrix, which saves memory if it is mostly zero.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Convert ``coef_`` back to a dense array.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        self.coef_ = _dense(self.coef_, "coef_")
        return self


def checked_weights(
    coef: MatrixLike,
    intercept: ArrayLike | None,
    n_classes: int,
    n_features: int,
    suffix: str = "_",
) -> tuple[Floats, Floats]:
    """Return weights as arrays that fit the classes and features; None means zeros."""
    n_units = n_classes if n_classes > 2 else 1
    return (
        _shaped(coef, (n_units, n_features), f"coef{suffix}"),
        _shaped(intercept, (n_units,), f"intercept{suffix}"),
    )


def _class_indices(scores: Floats) -> NDArray[Any]:
    return scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)


def _dense(values: MatrixLike, name: str) -> NDArray[Any]:
    if is_sparse(values):
        check_sparse_structure(values)
        values = values.toarray()
    return as_numbers(values, name)


def _shaped(values: MatrixLike, shape: tuple[int, ...], name: str) -> Floats:
    array = np.zeros(shape) if values is None else _dense(values, name)
    if shape not in (array.shape, (1, *array.shape)):
        raise ValueError(
            f"Provided {name} does not match dataset: its shape is {array.shape}, not {shape}."
        )
    return array.reshape(shape)
