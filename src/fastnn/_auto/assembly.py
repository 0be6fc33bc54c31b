"""From trained members to the model that predicts: its totals and its error bars."""

import numpy as np

from fastnn._auto.ensemble import Member
from fastnn._auto.error_bars import ErrorBars, Residuals
from fastnn._auto.members import Members
from fastnn._auto.task import Task
from fastnn._basics.arrays import Floats, Indices
from fastnn._model.network import with_weights


def assemble(
    task: Task, members: list[Member], importances: Floats, deadline: float, n_threads: int | None
) -> tuple[Members, Indices, Floats]:
    """Join the members into a model. A regressor of one quantile or the mean gets error bars.

    Return it with the rows that any member held out, and the mean prediction of those that did.
    """
    networks = [with_weights(member.network, member.network.weights) for member in members]
    model = Members(task.encoder, networks, task.targets.units)
    rows, predictions = _held_out_predictions(members)
    if model.output == "exp":
        factors = _total_ratios(model, task, n_threads)
        predictions *= factors
        for network in networks:
            network.intercepts[-1][:] += np.log(factors)
    if model.output in ("identity", "exp"):
        residuals = Residuals(
            task.features_for(task.training_rows),
            rows,
            task.y[rows] - predictions,
            None if task.weights is None else task.weights[rows],
            rows if task.groups is None else task.groups[rows],
        )
        variances = task.y[rows].var(axis=0)
        model.bars = ErrorBars.learn(
            residuals, networks[0], importances, variances, deadline, n_threads
        )
    return model, rows, predictions


def _held_out_predictions(members: list[Member]) -> tuple[Indices, Floats]:
    counts = np.bincount(np.concatenate([member.held_out for member in members]))
    rows = np.flatnonzero(counts)
    totals = np.zeros((len(rows), members[0].predictions.shape[1]))
    for member in members:
        totals[rows.searchsorted(member.held_out)] += member.predictions
    return rows, totals / counts[rows, np.newaxis]


def _total_ratios(model: Members, task: Task, n_threads: int | None) -> Floats:
    """Return the total of each target in the training rows, over that of its predictions.

    Only Poisson's loss has them equal at its minimum, and early stopping does not reach that.
    """
    rows, predictions = task.training_rows, model.predictions(task.features, n_threads).mean(axis=0)
    true, predicted = (task.weights_of(rows) @ values[rows] for values in (task.y, predictions))
    return np.where(true > 0, true / predicted, 1)
