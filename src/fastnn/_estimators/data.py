"""The arguments of a training call, their validation, and their conversion to a back end."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from fastnn._basics.arrays import MatrixLike, as_sample_weight
from fastnn._estimators.derivatives import Derivatives, read_derivatives
from fastnn._estimators.inputs import check_inputs, learn_columns, training_rows
from fastnn._estimators.labels import check_y
from fastnn._estimators.missing_targets import NoTargetsError, mask_missing_targets
from fastnn._estimators.output_encoding import OutputEncoding
from fastnn._model.examples import Examples, split_weights
from fastnn._train.local import Local


class Dataset:
    """X, y and the sample weights, after the checks that do not need a network.

    For a `new` model, `columns` holds the attributes that describe X. Otherwise X is checked
    against those of the fitted model.
    """

    # On a cluster, y is a summary, and this is the number of rows that each of its entries
    # represents.
    counts: Any = None
    derivatives: Derivatives | None = None

    def __init__(self, estimator: BaseEstimator, call: "FitArguments", new: bool) -> None:
        self.call, self.name = call, type(estimator).__name__
        if new:
            self.X, self.columns = learn_columns(estimator, call.X)
        else:
            self.X, self.columns = check_inputs(estimator, call.X), {}
        self.y, self.weights = weighted_targets(estimator, call.y, call.weights, self.X.shape[0])
        self.label_weights = self.weights  # the total weight that each entry of y represents
        if call.jacobian is not None:
            shape = len(self.y), self.y.size // len(self.y), self.X.shape[1]
            names = getattr(call.X, "columns", ())
            self.derivatives = read_derivatives(call.jacobian, call.weights, shape, names)

    def backend(self, encoding: OutputEncoding, dtype: np.dtype, n_threads: int | None) -> Any:
        """Check the values, and return the `Backend` that trains on them."""
        inputs = training_rows(self.name, self.X, dtype)
        targets, weights = encoding.encode(self.y, self.weights, dtype)
        if weights is not self.weights:
            weights = as_sample_weight(weights, len(targets), encoding.n_outputs)
        return Local(Examples(self.X, inputs, targets, *split_weights(weights)), n_threads)


def weighted_targets(
    estimator: BaseEstimator, y: Any, weights: Any, n_rows: int
) -> tuple[Any, Any]:
    """Validate y and its weights. An MLP may have one per target, which is zero if missing."""
    # Only the MLPs have this parameter.
    policy, known = getattr(estimator, "missing_targets", None), None
    if policy == "ignore":
        y, known = mask_missing_targets(y)
    checked = check_y(estimator, y, n_rows)
    if weights is None and known is None:
        return checked, None
    n_targets = checked.shape[1] if checked.ndim == 2 and policy else None
    weights = as_sample_weight(1 if weights is None else weights, n_rows, n_targets)
    if known is not None:
        weights = weights.reshape(n_rows, -1) * known.reshape(n_rows, -1)
        if not weights.any():
            raise NoTargetsError(
                "y has no values to use: every value is missing or has a sample_weight of zero."
            )
    return checked, weights.ravel() if checked.ndim == 1 else weights


class FitArguments(NamedTuple):
    """The arguments of `fit` or `partial_fit`, as they were given."""

    X: MatrixLike
    y: Any
    weights: Any
    validation: "FitArguments | None" = None
    one_epoch: bool = False
    classes: Any = None
    metadata: dict[str, Any] | None = None  # for callbacks
    # `fastnn.dask.fit` replaces this.
    read: Callable[[Any, "FitArguments", bool], Dataset] = Dataset
    jacobian: Any = None


def validation_call(X: Any, y: Any, weights: Any = None) -> FitArguments | None:
    """Return the arguments that give a validation set, if there are any."""
    if X is not None and y is not None:
        return FitArguments(X, y, weights)
    if X is not None or y is not None or weights is not None:
        raise ValueError("A validation set needs both X_val and y_val.")
    return None
