"""Reads the `jacobian` argument of `fit`, and refuses the options that cannot train on it."""

from typing import Any, NamedTuple

import numpy as np

from fastnn._basics.arrays import FLOAT64, Floats, Indices, as_dense, as_numbers, as_sample_weight
from fastnn._estimators.caller import warn
from fastnn._estimators.missing_targets import NoTargetsError, mask_missing_targets
from fastnn._estimators.options import MLPParameters, loss
from fastnn._estimators.parameters import hidden_sizes
from fastnn._model.examples import Examples
from fastnn._train.batch import BATCH_SOLVERS
from fastnn._train.second_order import SECOND_ORDER_SOLVERS
from fastnn._train.stochastic import STOCHASTIC_SOLVERS

# Where a slope jumps, as SELU's does at zero, the loss jumps too, and its gradient misses that.
SMOOTH_ACTIVATIONS = ("tanh", "logistic", "gelu", "silu", "softplus", "identity")
_SAMPLE_ROWS, _SAMPLE_TARGETS = 256, 8


class Derivatives(NamedTuple):
    """The derivatives of the targets by the inputs, in the user's units."""

    values: Floats  # of shape (n_rows, n_targets, n_features), and NaN where unknown or unweighted
    weights: Floats  # of shape (n_rows, n_targets): the sample weights, even of missing targets


def read_derivatives(
    jacobian: Any, sample_weight: Any, shape: tuple[int, int, int], feature_names: Any
) -> Derivatives | None:
    """Validate and copy the derivatives. Return None if none of them is known and has weight."""
    n_rows, n_targets, n_features = shape
    columns = list(getattr(jacobian, "columns", ()))
    if columns != list(feature_names) and set(columns) == set(feature_names):
        raise ValueError("The columns of jacobian must be in the same order as those of X.")
    try:
        given = as_dense(jacobian)
        given_shape = np.shape(given)
    except ValueError as error:
        raise ValueError(f"jacobian must be an array of shape {shape}: {error}") from None
    # As with y, the axis of a single target may be left out, and then that of a single input.
    shapes = [shape, (n_rows, n_features), (n_rows,)]
    if given_shape not in shapes[: 1 if n_targets > 1 else 2 if n_features > 1 else 3]:
        raise ValueError(
            f"jacobian must have the shape (n_samples, n_targets, n_features) = {shape}, like "
            f"input_jacobian(X), but has {given_shape}."
        )
    try:
        filled, known = mask_missing_targets(given)
    except NoTargetsError:
        return None
    values = np.array(as_numbers(filled, "jacobian"), FLOAT64, order="C").reshape(shape)
    if known is not None:
        values[~known.reshape(shape)] = np.nan
    if np.isinf(values).any():
        raise ValueError("Input jacobian contains infinity. Mark an unknown derivative with NaN.")

    weights = as_sample_weight(1 if sample_weight is None else sample_weight, n_rows, n_targets)
    weights = np.broadcast_to(weights.reshape(n_rows, -1), (n_rows, n_targets))
    values[weights == 0] = np.nan
    return None if np.isnan(values).all() else Derivatives(values, weights)


def check_options(params: MLPParameters) -> None:
    """Raise ValueError for any parameter with which `fit` cannot train on derivatives."""
    names = [params.activation] if isinstance(params.activation, str) else params.activation
    for name in names if hidden_sizes(params.hidden_layer_sizes) else ():
        if name not in SMOOTH_ACTIVATIONS:
            raise ValueError(
                f'jacobian needs a smooth activation, but the slope of activation="{name}" is '
                f"not continuous. Use one of {', '.join(SMOOTH_ACTIVATIONS)}."
            )
    if params.solver in SECOND_ORDER_SOLVERS:
        others = [s for s in (*BATCH_SOLVERS, *STOCHASTIC_SOLVERS) if s not in SECOND_ORDER_SOLVERS]
        raise ValueError(
            f'solver="{params.solver}" cannot train on jacobian, because its second derivatives '
            f"do not include that part of the loss. Use one of {', '.join(others)}."
        )
    if params.loss == "gaussian" or isinstance(loss(params).parameter, tuple):
        what = 'loss="gaussian"' if params.loss == "gaussian" else "a list for quantile"
        raise ValueError(f"jacobian needs one output for each target, and {what} gives several.")
    for name in "dropout", "lazy_updates", "precision":
        if value := getattr(params, name):
            raise ValueError(f"jacobian cannot be combined with {name}={value!r}.")


def warn_of_other_units(examples: Examples, jacobian: Floats) -> None:
    """Warn if the derivatives match the changes in y only once they are rescaled.

    That happens when a pipeline has scaled X or y, and the estimator has no other way to tell.
    """
    n_features, weights = jacobian.shape[2], examples.combined_weights()
    is_usable = ~np.isnan(jacobian).any(axis=(1, 2))
    rows = np.flatnonzero(is_usable if weights is None else is_usable & weights.all(axis=1))
    rows, min_pairs = rows[:: 1 + len(rows) // _SAMPLE_ROWS], 2 * n_features + 10
    if len(rows) < min_pairs:
        return
    X, y = as_dense(examples.X[rows]).astype(FLOAT64), examples.targets[rows].astype(FLOAT64)
    first, second = pairs = _nearest_pairs(X)
    for k in range(min(y.shape[1], _SAMPLE_TARGETS) if len(first) >= min_pairs else 0):
        with np.errstate(all="ignore"):
            changes = y[second, k] - y[first, k]
            ends = jacobian[rows[pairs], k] * (X[second] - X[first])
            # Without an inflection between two rows, the change lies between those of the tangents.
            given_error = np.median(abs(changes - changes.clip(*np.sort(ends.sum(axis=2), axis=0))))
            terms = ends.mean(axis=0)  # By the trapezoidal rule, these add up to the change.
            terms = np.nan_to_num(terms / abs(terms).max(axis=0))
        rescaled = terms @ np.linalg.lstsq(terms, changes, rcond=None)[0]
        if 5 * np.median(abs(rescaled - changes)) < np.median(abs(changes)) < 2 * given_error:
            warn(
                "jacobian seems to be in different units from X and y: it matches the changes in "
                "y only if its columns are rescaled. A Pipeline or a TransformedTargetRegressor "
                "does not transform it. Pass the raw data to this estimator, with "
                "standardize=True."
            )
            return


def _nearest_pairs(X: Floats) -> Indices:
    """Pair each row with the nearest that differs from it, and list each pair once."""
    from scipy.spatial.distance import pdist, squareform  # slow to import

    ranges = np.ptp(X, axis=0)
    distances = squareform(pdist(X / np.where(ranges > 0, ranges, 1)))
    nearest = np.where(distances > 0, distances, np.inf).argmin(axis=1)
    return np.unique(np.sort([np.arange(len(X)), nearest], axis=0), axis=1)
