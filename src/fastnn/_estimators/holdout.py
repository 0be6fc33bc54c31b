"""The rows held out for early stopping, and their score."""

from collections.abc import Callable
from math import ceil, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnn._arrays import FLOAT64, Floats, Indices
from fastnn._examples import Examples
from fastnn._network import Network
from fastnn._problem import Problem


def hold_out(
    problem: Problem, fraction: float, stream: np.random.RandomState
) -> tuple[Problem, Callable[[Floats], float]]:
    """Return the problem without some of its rows, and the score of weights on those."""
    training, validation = _split_rows(problem.examples, problem.network, fraction, stream)
    score = _validator(problem.examples, problem.network, validation, problem.n_threads)
    return problem._replace(rows=training), score


def _split_rows(
    examples: Examples, network: Network, fraction: float, stream: np.random.RandomState
) -> tuple[Indices, Indices]:
    """Return the training rows and the validation rows, as scikit-learn would draw them."""
    from sklearn.model_selection import train_test_split  # slow to import

    n_rows = examples.inputs.n_rows
    strata = _strata(examples.targets, network, ceil(fraction * n_rows))
    training, validation = train_test_split(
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


def _validator(
    examples: Examples, network: Network, rows: Indices, n_threads: int | None
) -> Callable[[Floats], float]:
    """Return a function from weights to accuracy or R² on the given rows."""
    trial = Network.from_weights(
        network.coefs, network.intercepts, network.activations, network.output
    )
    targets = examples.targets[rows].reshape(len(rows), -1)
    row_weights = None if examples.weights is None else examples.weights[rows]
    classifies = network.output in ("logistic", "softmax")

    def score(weights: Floats) -> float:
        trial.weights = weights
        answer = "decisions" if classifies else "outputs"
        predictions = trial._answer(examples.inputs, answer, trial.dtype, n_threads, rows)
        if predictions is None:
            return nan
        if classifies:
            return float(np.average((predictions == targets).all(axis=1), weights=row_weights))
        return _r_squared(targets.astype(FLOAT64), predictions, row_weights)

    return score


def _r_squared(targets: Floats, predictions: Floats, weights: Floats | None) -> float:
    """Do what `r2_score` does, whose checks take longer than an epoch on small data."""
    with np.errstate(all="ignore"):
        residual = np.average((targets - predictions) ** 2, axis=0, weights=weights)
        mean = np.average(targets, axis=0, weights=weights)
        spread = np.average((targets - mean) ** 2, axis=0, weights=weights)
        if not np.isfinite(residual).all():
            return nan
        return float(np.where(spread > 0, 1 - residual / spread, residual == 0).mean())
