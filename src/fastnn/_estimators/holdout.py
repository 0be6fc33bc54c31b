"""The rows held out for early stopping, and their score."""

from collections.abc import Callable
from functools import partial
from math import ceil, isfinite, isnan, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnn._arrays import FLOAT64, Floats, Indices, as_sample_weight
from fastnn._estimators.posing import Data, ProblemPoser
from fastnn._estimators.strata import stratified_rows
from fastnn._examples import Examples
from fastnn._mapped import take_rows
from fastnn._network import Network
from fastnn._objective import Objective
from fastnn._problem import Problem
from fastnn._solvers.stopping import Validator

# R² rewards the mean, so it would restore an epoch from before these losses were minimised.
_NOT_ABOUT_THE_MEAN = ("absolute_error", "huber", "quantile")


def split(problem: Problem, fraction: float, stream: np.random.RandomState) -> list[Problem]:
    """Return the problem on the training rows, and on the validation rows."""
    parts = _split_rows(problem.examples, problem.network, fraction, stream)
    return [problem._replace(rows=rows) for rows in parts]


def _split_rows(
    examples: Examples, network: Network, fraction: float, stream: np.random.RandomState
) -> tuple[Indices, Indices]:
    """Return the training rows and the validation rows, as scikit-learn would draw them."""
    from sklearn.model_selection import train_test_split  # slow to import

    n_rows = examples.inputs.n_rows
    strata = _strata(examples.targets, network, ceil(fraction * n_rows))
    drawn = None if strata is None else stratified_rows(strata, fraction, stream)
    training, validation = drawn or train_test_split(
        np.arange(n_rows), test_size=fraction, random_state=stream, stratify=strata
    )
    if len(validation) < 2:
        raise ValueError(
            "The validation set is too small. Increase 'validation_fraction' or the size of "
            "your dataset."
        )
    for name, rows in ("training", training), ("validation", validation):
        if examples.weights is not None and not examples.weights[rows].any():
            raise ValueError(f"Early stopping left only sample weights of zero in the {name} set.")
    return training, validation


def _strata(targets: NDArray[Any], network: Network, n_held_out: int) -> NDArray[Any] | None:
    if network.output == "logistic" and network.layer_sizes[-1] == 1:
        positive = targets.astype(bool)
        # As a column it is much slower to split, but gives scikit-learn's error for a lone row.
        return positive if positive.sum() in (1, len(positive) - 1) else positive.ravel()
    if network.output == "softmax":
        counts = np.unique(targets, return_counts=True)[1]
        if counts.min() >= 2 and len(counts) <= min(n_held_out, len(targets) - n_held_out):
            return targets
    return None


def validator(mlp: ProblemPoser, problem: Problem, data: Data) -> Validator:
    """Return the function that judges weights on the problem's rows, by the MLP's `scoring`."""
    trial = problem.network._with_weights(problem.network.weights)
    objective = Objective(problem._replace(alpha=0.0), trial.dtype)
    score: Callable[[], float] | None = None
    if mlp.scoring is None and problem.loss.name not in _NOT_ABOUT_THE_MEAN:
        score = _usual_score(trial, problem)
    elif mlp.scoring not in (None, "loss"):
        score = _users_score(mlp, trial, problem.rows, data)

    def validate(weights: Floats) -> tuple[float, float]:
        trial.weights = weights
        loss = objective.value(trial.weights)
        if not isfinite(loss):
            return nan, nan
        result = -loss if score is None else float(score())
        if isnan(result) and mlp.scoring is not None:
            raise ValueError(f"scoring={mlp.scoring!r} gave NaN on the validation set.")
        return (nan, nan) if isnan(result) else (result, loss)

    return validate


def _usual_score(trial: Network, problem: Problem) -> Callable[[], float]:
    """Score by accuracy or R², without leaving the encoded targets."""
    (inputs, targets, weights), rows = problem.examples, problem.rows
    if rows is not None:
        targets, weights = targets[rows], None if weights is None else weights[rows]
    targets = targets.reshape(len(targets), -1)

    def predict(answer: str) -> Floats:
        return trial._answer(inputs, answer, trial.dtype, problem.n_threads, rows)

    if trial.output in ("logistic", "softmax"):
        return lambda: np.average((predict("decisions") == targets).all(axis=1), weights=weights)
    return lambda: _r_squared(targets.astype(FLOAT64), predict("outputs"), weights)


def _users_score(
    mlp: ProblemPoser, trial: Network, rows: Indices | None, data: Data
) -> Callable[[], float]:
    from sklearn.metrics import get_scorer  # slow to import

    # The scorer gets checked arrays, and an estimator that shares the trial's weights.
    stand_in = type(mlp).__new__(type(mlp))
    stand_in.__dict__.update(mlp.__dict__ | mlp._attributes_of(trial))
    stand_in.__dict__.pop("feature_names_in_", None)
    X, y, weights = data[:3]
    weights = None if weights is None else as_sample_weight(weights, X.shape[0])
    X, y, weights = (
        a if a is None or rows is None else take_rows(a, rows) for a in (X, y, weights)
    )
    weighting = {} if weights is None else {"sample_weight": weights}
    return partial(get_scorer(mlp.scoring), stand_in, X, y, **weighting)


def _r_squared(targets: Floats, predictions: Floats, weights: Floats | None) -> float:
    """Do what `r2_score` does, whose checks take longer than an epoch on small data."""
    with np.errstate(all="ignore"):
        residual = np.average((targets - predictions) ** 2, axis=0, weights=weights)
        mean = np.average(targets, axis=0, weights=weights)
        spread = np.average((targets - mean) ** 2, axis=0, weights=weights)
        if not np.isfinite(residual).all():
            return nan
        return float(np.where(spread > 0, 1 - residual / spread, residual == 0).mean())
