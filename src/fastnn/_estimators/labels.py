"""Class labels, and their numbers."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from fastnn._arrays import Indices, MatrixLike, as_numbers
from fastnn._examples import as_dense


def check_y(estimator: Any, y: MatrixLike, n_rows: int, *, many_columns: bool) -> NDArray[Any]:
    """Return y as a vector or, where that is allowed, a matrix of two or more columns."""
    if type(y) is np.ndarray and y.shape == (n_rows,) and y.dtype.kind in "biuU":
        return y
    if y is None:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, but the target "
            "y is None."
        )
    if not (type(y) is np.ndarray and y.dtype.kind == "f" and y.ndim and np.isfinite(y).all()):
        try:
            y = check_array(as_dense(y), ensure_2d=False, dtype=None, input_name="y")
        except TypeError as error:  # pandas' NA cannot even be compared with itself
            raise ValueError(f"y must be an array with no missing values: {error}") from None
    if y.ndim != 1 and not (many_columns and y.ndim == 2 and y.shape[1] > 1):
        y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {[n_rows, len(y)]}"
        )
    return y


def find_classes(labels: ArrayLike) -> NDArray[Any]:
    """Return the distinct labels in order, refusing any that are not classes."""
    try:
        classes = np.unique(np.asarray(labels))
    except TypeError as error:
        raise ValueError(f"The labels mix types that cannot be ordered: {error}") from None
    if classes.dtype.kind not in "biuU":
        check_classification_targets(np.repeat(classes, 2))  # all distinct would look suspect
    if len(classes) == 0:
        raise ValueError("There must be at least one class.")
    return classes


def declared_classes(estimator: Any, classes: ArrayLike | None) -> NDArray[Any]:
    """Return the classes for a call to `partial_fit`."""
    known = estimator.__dict__.get("classes_")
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
    try:
        numbers = classes.searchsorted(labels)
        unknown = labels[classes.take(numbers, mode="clip") != labels]
    except TypeError:  # text against numbers
        unknown = labels
    if len(unknown):
        raise ValueError(
            f"`y` has classes not in `self.classes_`. `self.classes_` has {classes}. "
            f"'y' has {list(dict.fromkeys(unknown.tolist()))[:20]}."
        )
    return numbers


def class_weights(
    class_weight: Any, classes: NDArray[Any], labels: NDArray[Any], partial: bool
) -> NDArray[np.float64] | None:
    """Return the factor of each class, or None for none."""
    if class_weight is None:
        return None
    if class_weight == "balanced":
        if partial:
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit, which never sees all "
                "of y. Pass a dict, from sklearn.utils.compute_class_weight for example."
            )
        return len(labels) / len(classes) / np.bincount(class_numbers(classes, labels))
    known = classes.tolist()
    strangers = [label for label in class_weight if label not in known]
    # A fold of a cross-validation may lack a class, so only a double mismatch is an error.
    if strangers and not all(label in class_weight for label in known):
        raise ValueError(f"class_weight names {strangers}, but the classes are {known}.")
    factors = as_numbers([class_weight.get(label, 1) for label in known], "class_weight")
    if factors.ndim != 1 or not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, got {class_weight}.")
    return factors.astype(np.float64)
