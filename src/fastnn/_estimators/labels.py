"""Validates class labels, maps them to indices, and computes class weights."""

from __future__ import annotations

from collections.abc import Hashable
from decimal import Decimal
from numbers import Real
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from fastnn._basics.arrays import Floats, Indices, MatrixLike, as_dense, refuse_masked

# More distinct labels than this are nearly always identifiers or regression targets.
MAX_CLASSES = 100_000


class Supervised(Protocol):
    """An estimator that declares whether y may have several columns."""

    _takes_many_targets: bool


def check_y(estimator: Supervised, y: MatrixLike, n_rows: int) -> NDArray[Any]:
    """Return y as a vector or, where that is allowed, a matrix of two or more columns."""
    if type(y) is np.ndarray and y.shape == (n_rows,) and y.dtype.kind in "biuU":
        return y
    if y is None:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, but the target "
            "y is None."
        )
    if not (type(y) is np.ndarray and y.dtype.kind == "f" and y.ndim and np.isfinite(y).all()):
        y = _normalized(as_dense(y))
        if (values := np.asarray(y)).dtype.kind == "f":
            _refuse_missing(values)
        try:
            y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        except TypeError as error:  # pandas' NA cannot be compared with itself.
            raise ValueError(f"y must be an array with no missing values: {error}") from None
    if y.ndim != 1 and not (estimator._takes_many_targets and y.ndim == 2 and y.shape[1] > 1):
        y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {[n_rows, len(y)]}"
        )
    return y


def _normalized(labels: Any) -> Any:
    """Reject missing labels, and convert an object array of numbers to a numeric dtype."""
    are_numbers = getattr(getattr(labels, "dtype", None), "kind", "O") in "biuf"
    refuse_masked(labels)
    if are_numbers:
        return labels
    if hasattr(labels, "to_pylist") and not hasattr(labels, "columns"):
        labels = labels.to_pylist()  # Arrow's dictionary arrays lose their nulls in NumPy.
    array = np.asarray(labels)
    if isinstance(labels, list | tuple) and array.dtype.kind == "U":
        _refuse_missing(np.array(labels, object))  # Among strings, NumPy has turned NaN into "nan".
    if array.dtype.kind not in "OTmM":
        return labels
    if array.dtype.kind == "T":  # scikit-learn does not support NumPy's StringDType.
        array = array.astype(object)
    _refuse_missing(array)
    types = set(map(type, array.flat)) if array.dtype == object else {str}
    if not all(issubclass(kind, Real | Decimal | np.bool_) for kind in types):
        return array
    numbers = np.array(array.tolist())
    return numbers.astype(float) if Decimal in types else numbers


def _refuse_missing(labels: NDArray[Any]) -> None:
    if labels.dtype != object:
        missing = np.isnan(labels).ravel().tolist()
    else:
        missing = [type(x) is not str and _is_missing(x) for x in labels.flat]
    if any(missing):
        row = missing.index(True) // (labels.size // len(np.atleast_1d(labels)))
        raise ValueError(
            f"Input y contains NaN or another missing value, first in row {row}. Drop the rows "
            'whose label or target is missing, or set missing_targets="ignore" if the estimator '
            "is an MLP."
        )


def _is_missing(label: Any) -> bool:
    """Say whether a label is missing. pandas' NA is known by name, to avoid importing pandas."""
    return label is None or type(label).__name__ == "NAType" or bool(np.any(label != label))


def _are_objects(labels: NDArray[Any]) -> bool:
    """Say whether the labels are objects that scikit-learn rejects, such as intervals or dates."""
    return labels.dtype == object and not any(
        isinstance(label, str | bytes | Real) or not isinstance(label, Hashable)
        for label in labels.flat
    )


class Classifier(ClassifierMixin):
    """A classifier whose `score` accepts every type of label that its `fit` does."""

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of the predictions for `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The test data, in any form that `predict` accepts.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row. None gives equal weights.

        Returns
        -------
        float
        """
        from sklearn.metrics import accuracy_score  # slow to import

        predicted, y = self.predict(X), _normalized(y)
        if _are_objects(self.classes_):
            numbers = {label: i for i, label in enumerate(self.classes_)}
            y, predicted = ([numbers.get(x, -1) for x in np.ravel(a)] for a in (y, predicted))
        return accuracy_score(y, predicted, sample_weight=sample_weight)


def find_classes(labels: ArrayLike, limit: int = MAX_CLASSES) -> NDArray[Any]:
    """Return the distinct labels in order, refusing any that are not classes."""
    try:
        classes = _distinct(np.asarray(_normalized(labels)))
    except TypeError as error:
        raise ValueError(f"The labels mix types that cannot be ordered: {error}") from None
    if len(classes) > limit:
        raise ValueError(
            f"y has {len(classes):,} distinct labels, and the limit is {limit:,} classes. If y is "
            "a continuous target, use a regressor."
        )
    if classes.dtype.kind not in "biuU" and not _are_objects(classes):
        # Each class is repeated, since scikit-learn warns if all the labels are distinct.
        check_classification_targets(np.repeat(classes, 2))
    if len(classes) == 0:
        raise ValueError("There must be at least one class.")
    return classes


def _are_small_integers(labels: NDArray[Any]) -> bool:
    """Say whether these are many small integers, for which counting is faster than sorting."""
    return (
        labels.dtype.kind == "i" and labels.size > 256 and 0 <= labels.min() <= labels.max() < 4096
    )


def _distinct(labels: NDArray[Any]) -> NDArray[Any]:
    if _are_small_integers(labels):
        return np.flatnonzero(np.bincount(labels.ravel())).astype(labels.dtype)
    if labels.dtype == object and set(map(type, labels.flat)) == {str}:
        return np.array(sorted(set(labels.flat)), object)  # NumPy would sort all the rows.
    return np.unique(labels)


def declared_classes(estimator: BaseEstimator, classes: ArrayLike | None) -> NDArray[Any]:
    """Return the classes for a call to `partial_fit`."""
    known = getattr(estimator, "classes_", None)
    if known is None:
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return find_classes(classes)
    if classes is None or np.asarray(classes).tolist() == known.tolist():
        return known
    if not np.array_equal(find_classes(classes), known):
        raise ValueError(
            f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {known!r}"
        )
    return known


def class_numbers(classes: NDArray[Any], labels: NDArray[Any]) -> Indices:
    """Return the position of each label among the sorted classes."""
    if _are_small_integers(labels) and classes.dtype.kind == "i":
        count = int(labels.max()) + 1
        if np.array_equal(classes[:count], range(count)):
            return np.array(labels, np.intp)
    try:
        numbers = classes.searchsorted(labels)
        unknown = labels[classes.take(numbers, mode="clip") != labels]
    except TypeError:  # Strings cannot be compared with numbers.
        unknown = labels
    if len(unknown):
        raise ValueError(
            f"`y` has classes not in `self.classes_`. `self.classes_` has {classes}. "
            f"'y' has {list(dict.fromkeys(unknown.tolist()))[:20]}."
        )
    return numbers


def refuse_balancing(class_weight: Any) -> None:
    """Reject `class_weight="balanced"` in `partial_fit`, which sees only some of the labels."""
    if class_weight == "balanced":
        raise ValueError(
            "class_weight 'balanced' is not supported for partial_fit, which sees only some of "
            "the labels. Pass a dict, from sklearn.utils.compute_class_weight for example."
        )


def class_weights(
    class_weight: Any, classes: NDArray[Any], labels: NDArray[Any], weights: Any = None
) -> Floats:
    """Return the factor of each class: from a dict, or from the total weight of its labels."""
    if class_weight == "balanced":
        weights = None if weights is None else weights / 2.0 ** np.frexp(weights.max())[1]
        totals = np.bincount(class_numbers(classes, labels), weights, len(classes))
        # A class whose total weight is zero is not counted, so it does not affect the others.
        return totals.sum() / (
            np.count_nonzero(totals) * np.where(totals > 0, totals, totals.sum())
        )
    known = classes.tolist()
    missing = [label for label in known if label not in class_weight]
    # A class may be left out of the dict, and a key may be absent from a fold. Both at once suggest
    # a misspelt key.
    if missing and class_weight.keys() - known:
        raise ValueError(f"The classes, {missing}, are not in class_weight")
    factors = [float(class_weight.get(label, 1)) for label in known]
    if not all(0 <= factor < np.inf for factor in factors):
        raise ValueError(f"class_weight must be finite and not negative, got {class_weight}.")
    return np.array(factors)
