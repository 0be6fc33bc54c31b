"""Combining trained members into a model: correcting its totals, and fitting its error bars."""

from dataclasses import replace

import numpy as np

from fastnn._auto.error_bars import ErrorBars, HeldOutErrors
from fastnn._auto.fitted_ensemble import FittedEnsemble
from fastnn._auto.member import Member
from fastnn._auto.task import Task
from fastnn._basics.arrays import Floats, Indices
from fastnn._model.network import with_weights


def assemble(
    task: Task, members: list[Member], importances: Floats, deadline: float, n_threads: int | None
) -> tuple[FittedEnsemble, Indices, Floats]:
    """Combine the members into a model. A regressor of the mean or one quantile gets error bars.

    Return the model, the rows that any member held out, and their out-of-fold predictions.
    """
    networks = [with_weights(each, each.weights) for member in members for each in member.networks]
    weights = np.concatenate([member.weights for member in members]) / len(members)
    model = FittedEnsemble(task.encoder, networks, weights, task.targets.y_scaling)
    rows, predictions = _held_out_predictions(members)
    if model.output == "exp":
        factors = _total_correction(model, task, n_threads)
        predictions *= factors
        for network in networks:
            network.intercepts[-1][:] += np.log(factors)
        model = replace(model)  # This drops what it has cached of the uncorrected networks.
    if model.output in ("identity", "exp"):
        residuals = HeldOutErrors(
            task.features_for(task.training_rows),
            rows,
            task.y[rows] - predictions,
            None if task.weights is None else task.weights[rows],
            rows if task.groups is None else task.groups[rows],
            np.isin(rows, members[0].held_out),
        )
        variances = task.y[rows].var(axis=0)
        bars = ErrorBars.fit(residuals, networks[0], importances, variances, deadline, n_threads)
        y_scaling = task.targets.y_scaling
        are_zeros = (task.y[rows] == y_scaling.zero()) & ~y_scaling.is_signed
        fractions = np.average(are_zeros, axis=0, weights=residuals.weights)
        model.error_bars = bars._replace(zero_fractions=fractions)
    return model, rows, predictions


def _held_out_predictions(members: list[Member]) -> tuple[Indices, Floats]:
    counts = np.bincount(np.concatenate([member.held_out for member in members]))
    rows = np.flatnonzero(counts)
    totals = np.zeros((len(rows), members[0].predictions.shape[1]))
    for member in members:
        totals[rows.searchsorted(member.held_out)] += member.predictions
    return rows, totals / counts[rows, np.newaxis]


def _total_correction(model: FittedEnsemble, task: Task, n_threads: int | None) -> Floats:
    """Return the ratio of each target's total to its predicted total, on the training rows.

    Only the Poisson loss makes them equal at its minimum, and early stopping does not reach that.
    """
    rows, predictions = task.training_rows, model.mean(task.features, n_threads)
    true, predicted = (task.weights_of(rows) @ values[rows] for values in (task.y, predictions))
    return np.where(true > 0, true / predicted, 1)
