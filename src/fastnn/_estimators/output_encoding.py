"""Encodes validated labels or values as the targets and weights of a network's output layer."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastnn._basics.arrays import Floats, as_numbers
from fastnn._estimators.labels import class_numbers
from fastnn._estimators.transaction import Attributes
from fastnn._model.examples import as_targets, for_each_output

CLASSIFIER_OUTPUTS = ("logistic", "softmax")

# Multilabel predictions are returned in the same kind of container as the training labels.
LABEL_CONTAINERS: dict[str | None, Any] = {
    None: np.asarray,
    "matrix": sparse.csr_matrix,
    "array": sparse.csr_array,
}


def sparse_kind(labels: Any) -> str | None:
    """Return the key in `LABEL_CONTAINERS` of the container that the labels are in."""
    if type(labels) is np.ndarray or not sparse.issparse(labels):
        return None
    return "matrix" if sparse.isspmatrix(labels) else "array"


def is_multilabel(output: str, n_outputs: int) -> bool:
    """Say whether a classifier's output layer decides on several labels at once."""
    return output != "softmax" and n_outputs > 1


class LabelEncoding(NamedTuple):
    """Encodes classes for a softmax or one logistic output, or multiple labels for one each."""

    output: str
    n_outputs: int
    classes: NDArray[Any]
    # the class weights; with multiple labels, those of each label's 0 and 1
    factors: Floats | None = None

    def encode(self, labels: NDArray[Any], weights: Any, dtype: np.dtype) -> tuple[Any, Any]:
        """Return the targets and the row weights."""
        if (labels.ndim == 2) != is_multilabel(self.output, self.n_outputs):
            raise ValueError(
                "y cannot change between multilabel and single-label after the first call."
            )
        if labels.ndim == 2:
            targets = indicators(labels, len(self.classes))
            if self.factors is not None:
                given = 1 if weights is None else weights.reshape(len(labels), -1)
                weights = given * np.where(targets, self.factors[:, 1], self.factors[:, 0])
            return targets, weights
        numbers = class_numbers(self.classes, labels)
        if self.factors is not None:
            weights = self.factors[numbers] * (1 if weights is None else weights)
        return numbers if self.output == "softmax" else numbers[:, np.newaxis], weights

    def attributes(self) -> Attributes:
        """Return the fitted attributes that describe this encoding."""
        return {"classes_": self.classes, "class_weight_": self.factors}


class TargetTransform(NamedTuple):
    """Encodes real targets. Each has one output, or several, such as a mean and a deviation."""

    output: str
    n_outputs: int
    positive: bool = False

    def encode(self, values: NDArray[Any], weights: Any, dtype: np.dtype) -> tuple[Any, Any]:
        """Return the targets and the row weights."""
        targets = as_targets(values, self.output, self.n_outputs, dtype)
        if self.positive and targets.min() < np.finfo(dtype).tiny:
            raise ValueError(
                'y contains zeros, but loss="gamma" and a tweedie_power of 2 or more need '
                'targets above zero. To allow zeros, use loss="tweedie" with a power between 1 '
                "and 2."
            )
        return targets, for_each_output(weights, self.n_outputs)

    def attributes(self) -> Attributes:
        """Return the fitted attributes that describe this encoding."""
        return {}


OutputEncoding: TypeAlias = LabelEncoding | TargetTransform


def indicators(labels: NDArray[Any], n_classes: int) -> NDArray[Any]:
    """Check multiple labels, and return them as numbers."""
    if labels.dtype.kind in "US" or not ((labels == 0) | (labels == 1)).all():
        raise ValueError(
            "Multioutput target data is not supported with label binarization: a y of several "
            "columns must be a multilabel indicator, which holds only 0 and 1."
        )
    if labels.shape[1] != n_classes:
        raise ValueError(f"y has {labels.shape[1]} columns, but there are {n_classes} classes.")
    return as_numbers(labels, "y")
