"""A regressor's error on new rows, which is what ``predict(return_std=True)`` reports.

The training residuals underestimate it, without limit if the network is large. So the estimate
comes from the first of these that applies:

1. The residuals of enough validation rows that the network has never been trained on.
2. The training residuals with Akaike's correction, if there are many distinct rows for each weight.
3. Cross-validation. That takes at least one more fit, so it waits until it is asked for.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from math import ceil
from typing import Any, NamedTuple, TypeAlias
from zlib import crc32

import numpy as np
from scipy import sparse

from fastnn._basics.arrays import FLOAT64, Floats, Indices, MatrixLike, as_numbers, is_sparse
from fastnn._basics.duplicates import duplicate_groups
from fastnn._basics.mapped import is_mapped, take_rows
from fastnn._estimators.data import FitArguments
from fastnn._files.state import State, is_floats, require
from fastnn._model.examples import Examples, as_examples
from fastnn._model.network import Network, forward_pass
from fastnn._model.zero_weights import weighted_mean
from fastnn._train.local import Local
from fastnn._train.problem import Backend

MIN_VALIDATION_ROWS, MIN_ROWS_PER_WEIGHT = 100, 10
_MAX_COPIED_BYTES, _MAX_KEPT_BYTES = 2**17, 2**26
_N_FOLDS, _MIN_ROWS = 5, 10
_SAMPLE_ROWS, _BLOCK_ROWS, _KEY_COLUMNS = 2000, 8000, 16
# Storing a model first runs a cross-validation whose fits take at most this many multiplications.
_MAX_WORK_TO_STORE = 5e10
_CONSTANT_FRACTIONS = np.append(0, np.geomspace(1e-3, 1, 31))


class ErrorVariance(NamedTuple):
    """For each target: `factor` times the variance that the network predicts, plus `constant`."""

    factor: Floats
    constant: Floats

    def std(self, predicted_std: Floats | None) -> Floats:
        """Return the standard deviation of the error, given any that the network predicts."""
        if predicted_std is None:
            return np.sqrt(self.constant)
        with np.errstate(invalid="ignore"):  # A factor of zero also cancels an overflow.
            scaled = np.where(self.factor > 0, np.sqrt(self.factor) * predicted_std, 0)
        return np.hypot(scaled, np.sqrt(self.constant))


class NoEstimate(NamedTuple):
    """The reason why the error on new rows is not known."""

    reason: str


class Residuals(NamedTuple):
    """The squared errors of some rows, with a column for each target."""

    squares: Floats
    predicted_variances: Floats | None
    weights: Floats

    @classmethod
    def of(cls, network: Network, rows: Local) -> "Residuals":
        """Compute the residuals of a network on the rows of a back end."""
        examples, n_threads, chosen = rows
        outputs = forward_pass(network, examples.inputs, "outputs", FLOAT64, n_threads, chosen)
        targets = examples.targets if chosen is None else examples.targets[chosen]
        weights = examples.combined_weights(chosen)
        weights = np.broadcast_to(1.0 if weights is None else weights, outputs.shape)
        with np.errstate(all="ignore"):
            if network.output != "gaussian":
                return cls((outputs - targets) ** 2, None, weights)
            means, deviations = np.hsplit(outputs, 2)
            n = means.shape[1]
            return cls((means - targets[:, :n]) ** 2, deviations**2, weights[:, :n])

    def error_variance(self) -> ErrorVariance:
        """Return the variance under which these errors are most likely.

        A network that has overfitted predicts variances that say nothing about new rows, and the
        constant then takes their place.
        """
        squares, predicted, weights = self
        with np.errstate(all="ignore"):
            mean_square = weighted_mean(squares, weights)
            if predicted is None:
                return ErrorVariance(np.zeros_like(mean_square), mean_square)
            factors, constants, losses = [], [], []
            for fraction in _CONSTANT_FRACTIONS:
                variances = (1 - fraction) * predicted + fraction * mean_square
                scale = weighted_mean(squares / variances, weights)
                factors.append(scale * (1 - fraction))
                constants.append(scale * fraction * mean_square)
                losses.append(weighted_mean(np.log(scale * variances), weights))
        candidates = np.array([factors, constants])
        choices = np.where(np.isfinite(losses), losses, np.inf).argmin(axis=0)
        best = candidates[:, choices, np.arange(len(mean_square))]
        is_found = np.isfinite(losses).any(axis=0)
        return ErrorVariance(*np.where(is_found, best, [0 * mean_square, mean_square]))


def held_out_variance(network: Network, training: Backend, rows: Backend) -> ErrorVariance | None:
    """Measure the error on the rows with no duplicate in `training`, if there are enough."""
    if rows.n_rows < MIN_VALIDATION_ROWS or not (sample := rows.on_sample(_sample)):
        return None
    if (is_duplicate := training.mean(partial(_has_duplicate, sample)) > 0).any():
        rows = Local(Examples.from_arrays(*sample[:3]), 1, np.flatnonzero(~is_duplicate))
    if effective_rows(rows, MIN_VALIDATION_ROWS) is None:
        return None
    if network.output == "gaussian":
        return rows.on_sample(lambda sample: Residuals.of(network, sample).error_variance())
    squares, weights = rows.mean(partial(_weighted_squares, network))
    with np.errstate(invalid="ignore"):
        return ErrorVariance(np.zeros_like(squares), squares / weights)


def _weighted_squares(network: Network, rows: Local) -> Floats:
    squares, _, weights = Residuals.of(network, rows)
    weighted = np.where(weights > 0, squares, 0) * weights
    return np.array([weighted.sum(axis=0), weights.sum(axis=0)]) / weights.mean(axis=1).sum()


def _rows_with_weight(rows: Local) -> Indices:
    chosen = np.arange(rows.n_rows) if rows.rows is None else rows.rows
    return chosen if rows.examples.weights is None else chosen[rows.examples.weights[chosen] > 0]


def _sample(rows: Local, size: int = _SAMPLE_ROWS) -> FitArguments:
    """Copy at most `size` of the rows that have nonzero weight."""
    examples, chosen = rows.examples, _rows_with_weight(rows)
    if len(chosen) > size:
        chosen = np.sort(np.random.default_rng(0).choice(chosen, size, replace=False))
    X, y = take_rows(examples.X, chosen), take_rows(examples.targets, chosen)
    return FitArguments(X, y, examples.combined_weights(chosen))


def _keys(X: MatrixLike, y: Floats) -> Indices:
    """Return an integer for each row that is equal for duplicates, and cheaper than a hash."""
    subset = X[:, :: ceil(X.shape[1] / _KEY_COLUMNS)]
    factors = np.exp(np.cos(np.arange(subset.shape[1])))
    with np.errstate(all="ignore"):
        sums = subset @ factors if is_sparse(X) else np.einsum("ij,j", subset, factors)
        # The last bits depend on the order of the additions, so they are rounded away.
        return (sums + y[:, 0]).astype(FLOAT64).view(np.int64) + 2**19 >> 20


def _has_duplicate(sample: FitArguments, rows: Local) -> Floats:
    """Return 1 for each row of the sample that has a duplicate among these rows, and else 0."""
    X, y, chosen = rows.examples.X, rows.examples.targets, _rows_with_weight(rows)
    n = len(sample.y)
    found, known, keys = np.zeros(n), np.sort(_keys(sample.X, sample.y)), _keys(X, y)[chosen]
    if n:
        chosen = chosen[known.take(known.searchsorted(keys), mode="clip") == keys]
    for first in range(0, len(chosen), _BLOCK_ROWS):
        block = chosen[first : first + _BLOCK_ROWS]
        groups = duplicate_groups(_stacked(sample.X, X[block]), _stacked(sample.y, y[block]))
        found[np.isin(groups[:n], groups[n:])] = 1
    return found


def _stacked(*matrices: MatrixLike) -> MatrixLike:
    if any(map(is_sparse, matrices)):
        return sparse.vstack([sparse.csr_array(matrix) for matrix in matrices])
    return np.vstack(matrices)


def _distinct_rows(n_rows: int, size: int, rows: Local) -> float:
    """Estimate the number of distinct rows from a sample of at most `size`.

    A row that occurs once in the sample is scaled up to the whole set. A repeated row counts once.
    """
    keys = _keys(rows.examples.X, rows.examples.targets)[_rows_with_weight(rows)]
    if np.count_nonzero(np.diff(np.sort(keys)) == 0) <= 0.01 * len(keys):
        return n_rows
    sample = _sample(rows, size)
    counts = np.bincount(duplicate_groups(sample.X, sample.y))
    return np.where(counts > 1, 1, len(keys) / len(sample.y) * n_rows / rows.n_rows).sum()


def effective_rows(rows: Backend, minimum: int) -> Floats | None:
    """Count the rows of each target, or return None if one has fewer than `minimum`.

    Duplicates count once, and unequal weights lower the count by Kish's effective sample size.
    """
    if rows.n_rows < minimum:
        return None

    def moments(subset: Local) -> Floats:
        examples, _, chosen = subset
        if (weights := examples.combined_weights(chosen)) is None:
            return np.ones((2, 1))
        weights = np.broadcast_to(weights, (len(weights), examples.targets.shape[1]))
        return np.array([weights.mean(axis=0), (weights**2).mean(axis=0)])

    mean, mean_square = rows.mean(moments)
    counts = rows.n_rows * mean**2 / np.maximum(mean_square, np.finfo(float).tiny)
    counts = np.minimum(
        counts, rows.on_sample(partial(_distinct_rows, rows.n_rows, 5 * minimum)) or 0
    )
    return counts if counts.min() >= minimum else None


def split_checksum(held_out: Backend | None) -> int | None:
    """Return a number that identifies the rows in memory, and which of them are held out."""
    if not isinstance(held_out, Local) or held_out.rows is None:
        return None
    X, _, targets, *_ = held_out.examples
    return crc32(_fingerprint(X) + _fingerprint(targets) + held_out.rows.tobytes())


def corrected_variance(variance: ErrorVariance, n_rows: Floats, n_weights: int) -> ErrorVariance:
    """Turn the variance on the training rows into Akaike's final prediction error."""
    correction = ((n_rows + n_weights) / (n_rows - n_weights))[: len(variance.factor)]
    return ErrorVariance(variance.factor * correction, variance.constant * correction)


class CrossValidation:
    """A deferred cross-validation, which holds the training rows until it has run.

    `refit` trains a network on a subset of the rows, with the settings of the original fit. `work`
    is roughly the number of multiplications in one fit. A large X is not copied, so a sample of its
    values is kept to detect whether it has been overwritten.
    """

    def __init__(
        self, call: FitArguments, refit: Callable[[FitArguments], Network], work: float
    ) -> None:
        X = call.X.copy() if _n_bytes(call.X) <= _MAX_COPIED_BYTES else call.X
        self._pending: Any = (
            FitArguments(X, call.y.copy(), copy(call.weights), jacobian=call.jacobian),
            refit,
            _fingerprint(X),
        )
        self._outcome: ErrorVariance | NoEstimate | None = None
        self._work = work * min(_N_FOLDS, ceil(_N_FOLDS * MIN_VALIDATION_ROWS / len(call.y)))

    @staticmethod
    def can_keep(X: MatrixLike) -> bool:
        """Say whether X is in memory, and small enough for a model to keep a reference to it."""
        return _n_bytes(X) <= _MAX_KEPT_BYTES and not is_mapped(X)

    def outcome(self) -> ErrorVariance | NoEstimate:
        """Run the cross-validation, unless that has been done."""
        if (pending := self._pending) is not None:
            call, refit, fingerprint = pending
            if _fingerprint(call.X) == fingerprint:
                self._outcome = _cross_validate(call, refit)
            else:
                self._outcome = NoEstimate("the array that it was trained on has since changed")
            self._pending = None
        assert self._outcome is not None
        return self._outcome

    def outcome_to_store(self) -> ErrorVariance | NoEstimate:
        """Return the outcome if it is known or quick to compute. The rows are never stored."""
        if self._pending is None or self._work <= _MAX_WORK_TO_STORE:
            return self.outcome()
        return NoEstimate(
            "it was saved or pickled before its first predict(return_std=True), which "
            "cross-validates it, and its training rows are never stored"
        )


def _n_bytes(X: MatrixLike) -> int:
    return X.data.nbytes + X.indices.nbytes if is_sparse(X) else X.nbytes


def _fingerprint(X: MatrixLike) -> bytes:
    """Return about a thousand values, evenly spaced through a matrix."""
    values = X.data if is_sparse(X) else X
    count = min(values.size, 997)  # A prime count spreads the values over the columns.
    return values.flat[np.arange(count) * values.size // max(count, 1)].tobytes()


def _select(call: FitArguments, rows: Indices) -> FitArguments:
    weights, jacobian = (None if v is None else v[rows] for v in (call.weights, call.jacobian))
    return FitArguments(call.X[rows], call.y[rows], weights, jacobian=jacobian)


def _cross_validate(
    call: FitArguments, refit: Callable[[FitArguments], Network]
) -> ErrorVariance | NoEstimate:
    """Hold out one fold after another, until there are enough residuals."""
    n_rows = len(call.y)
    call = call._replace(y=as_numbers(call.y, "y"))
    if call.weights is not None:
        call = _select(call, np.flatnonzero(call.weights.reshape(n_rows, -1).any(axis=1)))
    groups = duplicate_groups(call.X, call.y)
    if groups.max() + 1 < _MIN_ROWS:
        return NoEstimate(f"it was trained on fewer than {_MIN_ROWS} distinct rows")
    folds, parts = np.random.RandomState(0).permutation(groups.max() + 1)[groups] % _N_FOLDS, []
    for fold in range(_N_FOLDS):
        try:
            network = refit(_select(call, np.flatnonzero(folds != fold)))
        except ValueError as error:
            return NoEstimate(f"a fit in its cross-validation failed ({error})")
        X, y, weights, *_ = call
        examples = as_examples(X, y, weights, network.layer_sizes, network.output, FLOAT64)
        parts.append(Residuals.of(network, Local(examples, 1, np.flatnonzero(folds == fold))))
        if len(np.unique(groups[folds <= fold])) >= MIN_VALIDATION_ROWS:
            break
    joined: list[Any] = [
        None if each[0] is None else np.vstack(each) for each in zip(*parts, strict=True)
    ]
    return Residuals(*joined).error_variance()


ErrorEstimate: TypeAlias = ErrorVariance | NoEstimate | CrossValidation


def resolved(estimate: ErrorEstimate) -> ErrorVariance:
    """Return an estimate, running any deferred cross-validation. Raise ValueError if none."""
    known = estimate.outcome() if isinstance(estimate, CrossValidation) else estimate
    if isinstance(known, NoEstimate):
        raise ValueError(
            "return_std needs an estimate of the error on new rows, and so does log_likelihood "
            f'with loss="gaussian". This model has none because {known.reason}. Fit it with '
            f"{MIN_VALIDATION_ROWS} validation rows or more that it has never been trained on: "
            "pass X_val, or set early_stopping=True and warm_start=False. Or use "
            "BayesianMLPRegressor or AutoMLPRegressor."
        )
    return known


def stored(estimate: ErrorEstimate) -> State:
    """Return the stored form."""
    known = estimate.outcome_to_store() if isinstance(estimate, CrossValidation) else estimate
    if isinstance(known, NoEstimate):
        return {"reason": known.reason}
    return {"factor": known.factor, "constant": known.constant}


def restored(state: State) -> ErrorEstimate:
    """Undo `stored`."""
    if "reason" in state:
        return NoEstimate(state["reason"])
    return ErrorVariance(state["factor"], state["constant"])


def check_stored(state: State, n_targets: int) -> None:
    """Raise ValueError if a stored estimate does not match the number of targets."""
    has_variance = all(is_floats(state.get(key), n_targets) for key in ("factor", "constant"))
    require(isinstance(state["reason"], str) if "reason" in state else has_variance, "the error")
