"""A set of training examples in the form that the loops read."""

from math import frexp
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastnn._basics.arrays import (
    FLOAT64,
    Indices,
    MatrixLike,
    Rows,
    as_dense,
    as_numbers,
    as_rows,
    as_sample_weight,
    check_finite,
    refuse_masked,
)
from fastnn._model.functions import outputs_per_target


class JacobianTargets(NamedTuple):
    """Targets for a network's Jacobian in its own units, and the weights of their squared errors.

    Both have the shape (n_rows, n_outputs * n_inputs). The weights include those of the rows,
    divided by `Examples.weight_unit`.
    """

    values: NDArray[np.float64]
    weights: NDArray[np.float64]


class Examples(NamedTuple):
    """Validated inputs, targets and sample weights.

    `targets` has a column for each output. For a softmax it may instead be a vector of class
    indices. The weight of one target is its row's entry in `weights` times its entry in
    `target_weights`, whose rows have a mean of 1.
    """

    X: MatrixLike
    inputs: Rows  # a view of X for the compiled loops
    targets: NDArray[Any]
    weights: NDArray[np.float64] | None
    target_weights: NDArray[np.float64] | None = None
    jacobian: JacobianTargets | None = None

    @classmethod
    def from_arrays(cls, X: MatrixLike, targets: NDArray[Any], weights: Any = None) -> Self:
        """Wrap arrays that are already validated. `weights` may have a column for each output."""
        return cls(X, as_rows(X), targets, *split_weights(weights))

    def combined_weights(self, rows: Indices | None = None) -> NDArray[np.float64] | None:
        """Return weights * target_weights / weight_unit, with one column or one for each output."""
        if self.weights is None:
            return None
        chosen = slice(None) if rows is None else rows
        weights = self.weights[chosen, np.newaxis] / self.weight_unit
        return weights if self.target_weights is None else weights * self.target_weights[chosen]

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
        """The divisor of the sample weights, which brings extreme ones into the range of float32.

        Dividing the sample weights and alpha by the same number leaves the loss unchanged. The
        divisor is a power of two, so the division is exact.
        """
        return 1.0 if self.weights is None else 2.0 ** (frexp(self.weights.max())[1] - 1)


def split_weights(weights: Any) -> tuple[Any, Any]:
    """Factor weights into row weights and target weights. The latter are None if all are 1."""
    if weights is None or weights.ndim == 1:
        return weights, None
    if (weights == weights[:, :1]).all():
        return weights[:, 0], None
    means = (weights / weights.shape[1]).sum(axis=1)
    return means, weights / np.where(means > 0, means, np.inf)[:, np.newaxis]


def for_each_output(values: Any, n_outputs: int) -> Any:
    """Tile the columns of targets or weights, where several outputs describe each target."""
    if values is None or values.ndim == 1 or values.shape[1] == n_outputs:
        return values
    return np.tile(values, n_outputs // values.shape[1])


def as_examples(
    X: MatrixLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    layer_sizes: tuple[int, ...],
    output: str,
    dtype: np.dtype,
) -> Examples:
    """Validate the user's data against a network's layer sizes and output function."""
    inputs = check_finite(as_rows(X), "X", dtype)
    if inputs.n_columns != layer_sizes[0]:
        raise ValueError(
            f"X has {inputs.n_columns} features, but the network takes {layer_sizes[0]}."
        )
    targets = as_targets(y, output, layer_sizes[-1], dtype)
    if len(targets) != inputs.n_rows:
        raise ValueError(f"X has {inputs.n_rows} rows, but y has {len(targets)}.")
    if sample_weight is None:
        return Examples(X, inputs, targets, None)
    n_outputs = layer_sizes[-1]
    n_targets = None if output == "softmax" else n_outputs // outputs_per_target(output, n_outputs)
    weights = as_sample_weight(sample_weight, inputs.n_rows, n_targets)
    return Examples(X, inputs, targets, *split_weights(for_each_output(weights, n_outputs)))


def as_targets(y: MatrixLike, output: str, n_outputs: int, dtype: np.dtype) -> NDArray[Any]:
    """Check that targets have the shape and range that an output function can match."""
    refuse_masked(y)
    targets = as_numbers(as_dense(y), "y")
    if output == "softmax":
        return _softmax_targets(targets, n_outputs)
    if targets.ndim == 1:
        targets = targets[:, np.newaxis]
    if targets.shape[1:] != (n_targets := n_outputs // outputs_per_target(output, n_outputs),):
        raise ValueError(f"y has shape {targets.shape}, but the model has {n_targets} output(s).")
    check_finite(Rows(targets), "y", dtype)
    if output == "exp" and np.any(targets < 0):
        raise ValueError(
            "The Poisson, gamma and Tweedie losses need targets that are not negative, but y has "
            "some."
        )
    if output == "logistic" and np.any((targets < 0) | (targets > 1)):
        raise ValueError("Logistic outputs need targets between 0 and 1.")
    return for_each_output(targets, n_outputs)


def _softmax_targets(targets: NDArray[Any], n_classes: int) -> NDArray[Any]:
    """Return class indices if each row has one class, and otherwise class probabilities."""
    if targets.ndim == 2 and targets.shape[1] == n_classes:
        indices, sums = targets.argmax(axis=1), targets.sum(axis=1, keepdims=True, dtype=FLOAT64)
        if (targets >= 0).all() and np.allclose(sums, 1, rtol=0, atol=1e-3):
            is_one_hot = np.count_nonzero(targets) == len(targets)
            return indices if is_one_hot else targets / sums
    elif targets.ndim == 1 and np.isin(targets, np.arange(n_classes)).all():
        return targets
    raise ValueError(
        f"A softmax needs y as class numbers from 0 to {n_classes - 1}, or as rows of "
        "probabilities that sum to 1."
    )
