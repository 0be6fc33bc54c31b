"""Adds the derivatives of the targets to the training rows, and balances them against the values.

Let s_j be the deviation of input j, s that of a target, and G_j the target's derivative. Then
s_j G_j is the change in the target across the spread of the input, so it has the target's units.
The loss gains the squared errors of those changes, weighted so that a constant prediction loses
about as much on them as on the values. All the inputs share that weight. If each had its own, an
input that hardly matters would take as much of the network as one that decides the target.
"""

import numpy as np

from fastnn._basics.arrays import Floats
from fastnn._basics.memory import check_fits
from fastnn._model.examples import Examples, JacobianTargets
from fastnn._model.functions import TRAITS, Loss
from fastnn._model.network import architecture_of
from fastnn._model.scaling import Scaling
from fastnn._native.batch_scheduler import workspace_bytes
from fastnn._train.local import Local
from fastnn._train.problem import Problem


def scalings(rows: Local, jacobian: Floats, weights: Floats) -> dict[str, Scaling]:
    """Find the maps that standardise "X" and "y".

    A constant column has no deviation, so it takes its scale from its derivatives. Only if those
    are all zero or unknown is the scale infinite.
    """
    return _scalings(rows, _root_mean_squares(jacobian, weights))


def _scalings(rows: Local, slopes: Floats) -> dict[str, Scaling]:
    X, y = rows.scaling("X"), rows.scaling("y")
    changes = np.hypot.reduce(slopes * _finite_or(X.scale, 0), axis=1)
    changes = np.where(changes > 0, changes, np.where(slopes.any(axis=1), 1, np.inf))
    y_scale = _finite_or(y.scale, changes)
    with np.errstate(divide="ignore", over="ignore"):
        x_scale = _finite_or(X.scale, (y_scale[:, np.newaxis] / slopes).min(axis=0))
    return {"X": X._replace(scale=x_scale), "y": y._replace(scale=y_scale)}


def with_jacobian(
    problem: Problem, rows: Local, jacobian: Floats, weights: Floats, batch_size: int
) -> Local:
    """Return rows whose loss includes the error of the Jacobian, where that is not NaN.

    `jacobian` is in the user's units, and `weights` has a sample weight for each row and target.
    """
    network, (n_rows, n_targets, n_inputs) = problem.network, jacobian.shape
    shape = architecture_of(network).shape()
    tangents = (1 + n_targets) * workspace_bytes(shape, jacobian.dtype, batch_size, 0, False)
    check_fits(4 * jacobian.nbytes + tangents, f"Training on a jacobian of shape {jacobian.shape}")
    x_unit = np.ones(n_inputs) if network.input_scale is None else network.input_scale
    y_unit = np.ones(n_targets) if network.output_scale is None else network.output_scale
    slopes = _root_mean_squares(jacobian, weights)
    if (is_ignored := np.isinf(x_unit) & slopes.any(axis=0)).any():
        raise ValueError(
            f"Column {is_ignored.argmax()} of X has never varied, so the fitted model ignores it "
            "and cannot learn its jacobian. Set those derivatives to NaN, or fit with "
            "warm_start=False."
        )

    # From here on, everything is in the units that the network computes in.
    spreads, x_unit = _scalings(rows, slopes), _finite_or(x_unit, 0)
    factors = x_unit / y_unit[:, np.newaxis]
    with np.errstate(divide="ignore"):
        x_spread = np.where(x_unit > 0, _finite_or(spreads["X"].scale / x_unit, 1), 0)
    y_spread = _finite_or(spreads["y"].scale / y_unit, 1)
    # Derivatives that are nearly zero would get a huge weight, so the target's spread is a floor.
    change = np.maximum(np.hypot.reduce(slopes * factors * x_spread, axis=1), y_spread)
    size = _loss_of_spread(problem.loss, y_spread, spreads["y"].shift / y_unit)
    balance = size[:, np.newaxis] * (x_spread / change[:, np.newaxis]) ** 2

    known = ~np.isnan(jacobian)
    examples = _keep_rows(rows.examples, known, weights)
    targets = JacobianTargets(
        np.where(known, jacobian * factors, 0).reshape(n_rows, -1),
        (known * balance * (weights / examples.weight_unit)[..., np.newaxis]).reshape(n_rows, -1),
    )
    return rows._replace(examples=examples._replace(jacobian=targets))


def _loss_of_spread(loss: Loss, spread: Floats, mean: Floats) -> Floats:
    """Return roughly twice the loss of missing each target's mean by its spread."""
    if not TRAITS[str(loss.name)].has_curvature:
        return spread
    # A deviance is about the squared error over the variance, which is a power of the mean.
    power = {"poisson": 1, "gamma": 2, "tweedie": loss.parameter}.get(str(loss.name), 0)
    return spread**2 / np.where(mean > 0, mean, spread) ** power


def _keep_rows(examples: Examples, known: np.ndarray, weights: Floats) -> Examples:
    """Give weight to rows that have derivatives but no targets, and mask their targets instead."""
    has_derivatives = known.any(axis=(1, 2))
    if examples.weights is None or not (kept := has_derivatives & (examples.weights == 0)).any():
        return examples
    target_weights = 1.0 if examples.target_weights is None else examples.target_weights
    return examples._replace(
        weights=np.where(kept, weights.mean(axis=1), examples.weights),
        target_weights=np.where(kept[:, np.newaxis], np.zeros(weights.shape), target_weights),
    )


def _root_mean_squares(jacobian: Floats, weights: Floats) -> Floats:
    """Return the weighted root mean square of each derivative's known values, or 0 without any."""
    sizes = np.nan_to_num(np.abs(jacobian), copy=False)
    largest = sizes.max(axis=0)
    sizes /= np.where(largest > 0, largest, 1)  # The squares could otherwise overflow.
    weights = weights / weights.max()
    squares = np.einsum("nkj,nkj,nk->kj", sizes, sizes, weights)
    totals = np.einsum("nkj,nk->kj", ~np.isnan(jacobian), weights)
    return largest * np.sqrt(squares / np.where(totals > 0, totals, 1))


def _finite_or(values: Floats, other: Floats | float) -> Floats:
    return np.where(np.isfinite(values), values, other)
