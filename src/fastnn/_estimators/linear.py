"""A fitted linear classifier: its weights, and predicting from them."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin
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
from fastnn._basics.mapped import is_mapped
from fastnn._estimators.base import Estimator
from fastnn._estimators.inputs import check_inputs, refuse_values
from fastnn._model.linear import linear_scores

# For a whole file, the scores of many classes could be as large as the file.
_BLOCK_ROWS = 2**14


class LinearClassifier(ClassifierMixin, Estimator):
    """Scores classes by ``X @ coef_.T + intercept_``. Users may overwrite either."""

    classes_: NDArray[Any]
    coef_: Any
    intercept_: Floats
    n_features_in_: int

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def decision_function(self, X: MatrixLike) -> Floats:
        """Score each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            With two classes, a positive score means ``classes_[1]``.
        """
        check_is_fitted(self)
        X = check_inputs(self, X)
        rows = as_rows(X)
        coef, intercept = checked_weights(
            self.coef_, self.intercept_, len(self.classes_), rows.n_columns
        )
        with suppress(NotFiniteError):
            scores = linear_scores(rows, coef, intercept)
            return scores.ravel() if len(coef) == 1 else scores
        refuse_values(type(self).__name__, X, FLOAT64)

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Predict the class with the highest score, or the first of those that tie.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        if is_mapped(X) and X.ndim == 2 and len(X) > _BLOCK_ROWS:
            starts = range(0, len(X), _BLOCK_ROWS)
            return np.concatenate([self.predict(X[i : i + _BLOCK_ROWS]) for i in starts])
        scores = self.decision_function(X)
        return np.take(self.classes_, scores > 0 if scores.ndim == 1 else scores.argmax(axis=1))

    def sparsify(self) -> Self:
        """Store ``coef_`` as a CSR matrix, which is smaller if an L1 penalty left it mostly zero.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store ``coef_`` as an array again.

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
