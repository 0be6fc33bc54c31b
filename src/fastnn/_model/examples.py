"""A set of training examples in the form that the loops read."""

from math import frexp
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastnn._basics.arrays import (
    Indices,
    MatrixLike,
    Rows,
    as_dense,
    as_numbers,
    as_rows,
    as_sample_weight,
    check_finite,
)


class Examples(NamedTuple):
    """Inputs, targets and weights, all checked.

    A softmax's targets are a vector of class numbers. All others have a column per output.
    """

    X: MatrixLike
    inputs: Rows  # the same, read in place
    targets: NDArray[Any]
    weights: NDArray[np.float64] | None

    @classmethod
    def of(cls, X: MatrixLike, targets: NDArray[Any], weights: Any = None) -> Self:
        """Wrap arrays whose values are known to be good."""
        return cls(X, as_rows(X), targets, weights)

    def n_rows(self, rows: Indices | None = None) -> int:
        """Count all the rows, or those given."""
        return self.inputs.n_rows if rows is None else len(rows)

    def total_weight(self, rows: Indices | None = None) -> float:
        """Sum the weights of all the rows, or of those given."""
        if self.weights is None:
            return self.n_rows(rows)
        return float((self.weights if rows is None else self.weights[rows]).sum())

    @property
    def weight_unit(self) -> float:
        """What the loops count as a weight of 1, so that extreme weights fit into float32.

        Scaling the weights and the penalty alike changes nothing, and scaling them by a power
        of two does not even round.
        """
        return 1.0 if self.weights is None else 2.0 ** (frexp(self.weights.max())[1] - 1)


def as_examples(
    X: MatrixLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    layer_sizes: tuple[int, ...],
    output: str,
    dtype: np.dtype,
) -> Examples:
    """Check raw data against a network's shape."""
    inputs = check_finite(as_rows(X), "X", dtype)
    if inputs.n_columns != layer_sizes[0]:
        raise ValueError(
            f"X has {inputs.n_columns} features, but the network takes {layer_sizes[0]}."
        )
    targets = as_targets(y, output, layer_sizes[-1], dtype)
    if len(targets) != inputs.n_rows:
        raise ValueError(f"X has {inputs.n_rows} rows, but y has {len(targets)}.")
    weights = None if sample_weight is None else as_sample_weight(sample_weight, inputs.n_rows)
    return Examples(X, inputs, targets, weights)


def as_targets(y: MatrixLike, output: str, n_outputs: int, dtype: np.dtype) -> NDArray[Any]:
    """Check that targets have the shape and range that an output function can match."""
    targets = as_numbers(as_dense(y), "y")
    if output == "softmax":
        return _class_numbers(targets, n_outputs)
    if targets.ndim == 1:
        targets = targets[:, np.newaxis]
    if targets.shape[1:] != (n_outputs,):
        raise ValueError(f"y has shape {targets.shape}, but the model has {n_outputs} output(s).")
    check_finite(Rows(targets), "y", dtype)
    if output == "exp" and np.any(targets < 0):
        raise ValueError("The Poisson loss needs targets that are not negative, but y has some.")
    if output == "logistic" and np.any((targets < 0) | (targets > 1)):
        raise ValueError("Logistic outputs need targets between 0 and 1.")
    return targets


def _class_numbers(targets: NDArray[Any], n_classes: int) -> NDArray[Any]:
    if targets.ndim == 2 and targets.shape[1] == n_classes:
        numbers = targets.argmax(axis=1)
        if np.array_equal(targets, numbers[:, np.newaxis] == np.arange(n_classes)):
            return numbers
    elif targets.ndim == 1 and np.isin(targets, np.arange(n_classes)).all():
        return targets
    raise ValueError(
        f"A softmax needs y as class numbers from 0 to {n_classes - 1}, or as one-hot rows."
    )
