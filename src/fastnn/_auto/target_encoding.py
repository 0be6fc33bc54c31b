"""Encoding a category by the mean target of its rows, without letting a row see its own target."""

from typing import Any, NamedTuple

import numpy as np

from fastnn._auto.features import Features
from fastnn._basics.arrays import FLOAT32, Floats, Indices, is_sparse

# A mean is shrunk as if by this many rows of the overall mean. The more the categories differ, the
# fewer.
_MIN_PRIOR_ROWS, _MAX_PRIOR_ROWS = 1, 10
_MIN_CODES, _MAX_SCORE, _CODE_SIGNIFICANCE = 8, 9.0, 3.0
_VALUES_PER_KNOT, _MAX_KNOTS = 8, 16


class TargetEncoder(NamedTuple):
    """The target encoding of one categorical column, with the training rows that it comes from."""

    codes: Indices
    n_codes: int  # The last is that of new categories.
    targets: Floats  # a column for each class or standardised output
    weights: Floats
    has_frequency: bool  # whether a last feature says how common the category is
    prior_rows: Floats

    @classmethod
    def of(
        cls, codes: Indices, n_codes: int, targets: Floats, weights: Floats, has_frequency: bool
    ) -> "TargetEncoder":
        """Choose the shrinkage by empirical Bayes, from a one-way analysis of variance."""
        counts, _, within = _group_statistics(codes, n_codes, targets, weights)
        between = np.maximum(np.var(targets, axis=0) - within, 1e-12)
        prior_rows = (within / between).clip(_MIN_PRIOR_ROWS, _MAX_PRIOR_ROWS)
        return cls(codes, len(counts), targets, weights, has_frequency, prior_rows)

    def table(self, rows: Indices | slice = slice(None)) -> Floats:
        """Return the features of each category, estimated from the given rows."""
        codes, targets, weights = self.codes[rows], self.targets[rows], self.weights[rows]
        counts = np.bincount(codes, weights, self.n_codes)[:, np.newaxis]
        centred = targets - (np.average(targets, axis=0, weights=weights) if len(codes) else 0)
        means = _sums(codes, self.n_codes, centred, weights) / (counts + self.prior_rows)
        return np.hstack([2 * means, np.log1p(counts) / 4][: 1 + self.has_frequency], dtype=FLOAT32)

    def cross_fitted(self, folds: Indices, is_training: np.ndarray) -> Floats:
        """Return the features of each row for a network that trains on only some.

        No feature depends on the target of a row that is held out. A training row gets the
        statistics of the other training folds.
        """
        # The rows of one fold and category act as one row with their mean and their total weight.
        keys, cells = _unique_integers((folds + 1) * is_training * self.n_codes + self.codes)
        parts, codes = np.divmod(keys, self.n_codes)  # Part 0 is held out.
        weights: Any = np.bincount(cells, self.weights)
        means = _sums(cells, len(keys), self.targets, self.weights) / weights[:, np.newaxis]
        merged = self._replace(codes=codes, targets=means, weights=weights)
        features = np.empty((len(keys), means.shape[1] + self.has_frequency), FLOAT32)
        for part in np.unique(parts):
            own = parts == part
            features[own] = merged.table(np.flatnonzero((parts > 0) & ~own))[codes[own]]
        return features.take(cells, axis=0)


class TargetEncoders(NamedTuple):
    """The target encoders of all the columns, and the positions of their features."""

    encoders: list[TargetEncoder]
    positions: Indices

    def cross_fitted(self, features: Features, folds: Indices, training: Indices) -> Features:
        """Return the features with target encodings that are cross-fitted on the training rows.

        Any rows after those that the encoders were fitted to are X_val, and stay as they are.
        """
        if not self.encoders:
            return features
        n_rows = len(self.encoders[0].codes)
        is_training = np.bincount(training, minlength=n_rows)[:n_rows] > 0
        tables = (encoder.cross_fitted(folds[:n_rows], is_training) for encoder in self.encoders)
        if is_sparse(features.direct):
            columns = features.columns(self.positions)
            columns[:n_rows] = np.hstack(list(tables))
            return features.with_columns(self.positions, columns)
        direct, stored = features.direct.copy(), features.layout.direct.searchsorted(self.positions)
        for table in tables:
            direct[:n_rows, stored[0] : stored[0] + table.shape[1]] = table
            stored = stored[table.shape[1] :]
        return features._replace(direct=direct)


def integer_codes(
    x: Floats, targets: Floats, weights: Floats
) -> tuple[Floats, TargetEncoder] | None:
    """Return the distinct values and a target encoder, if x holds integers that behave as codes.

    Only the residual from a smooth function of the value is encoded. The column thus still works as
    a quantity, and a new integer gets a prediction like those of its neighbours.
    """
    is_known = x == x
    known = x[is_known]
    if len(known) < 2 * _MIN_CODES or (known != np.floor(known)).any() or abs(known).max() >= 2**63:
        return None
    values, known_codes = _unique_integers(known)
    if not _MIN_CODES <= len(values) <= 0.75 * len(known):
        return None
    rows = slice(None) if len(known) == len(x) else is_known
    counts, means, within = _group_statistics(
        known_codes, len(values), targets[rows], weights[rows]
    )
    if not _differ_from_neighbours(counts, means, within):
        return None
    codes = np.full(len(x), len(values))
    codes[rows] = known_codes
    residuals = np.zeros_like(targets)
    residuals[rows] = targets[rows] - _smoothed(counts, means)[known_codes]
    return values, TargetEncoder.of(codes, len(values) + 1, residuals, weights, False)


def _unique_integers(x: np.ndarray) -> tuple[np.ndarray, Indices]:
    """Return the sorted distinct values and the inverse, by counting if their range is narrow."""
    low = x.min()
    if x.max() - low > 4 * len(x):
        return np.unique(x, return_inverse=True)
    offsets = (x - low).astype(np.intp, copy=False)
    occurs = np.bincount(offsets) > 0
    return np.flatnonzero(occurs) + low, (occurs.cumsum() - 1)[offsets]


def _sums(codes: Indices, n_codes: int, values: Floats, weights: Floats) -> Floats:
    return np.column_stack([np.bincount(codes, weights * column, n_codes) for column in values.T])


def _group_statistics(
    codes: Indices, n_codes: int, targets: Floats, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return each category's effective number of rows and mean, and the variance within them."""
    totals = np.bincount(codes, weights, n_codes).clip(1e-150)
    means = _sums(codes, n_codes, targets, weights) / totals[:, np.newaxis]
    counts = totals**2 / np.bincount(codes, weights**2, n_codes).clip(1e-290)
    degrees_of_freedom = (totals * (1 - 1 / counts.clip(1))).sum()
    if degrees_of_freedom < 1:
        return counts, means, np.var(targets, axis=0)
    return counts, means, weights @ (targets - means.take(codes, axis=0)) ** 2 / degrees_of_freedom


def _differ_from_neighbours(counts: Floats, means: Floats, within: Floats) -> bool:
    """Test whether the means of the sorted values jump about more than their noise explains.

    For a smooth function, each second difference over its standard error has a mean square of 1.
    The squares are clipped, so that a few kinks prove nothing.
    """
    variances = 1 / counts[:-2] + 4 / counts[1:-1] + 1 / counts[2:]
    scores = np.diff(means, 2, axis=0) ** 2 / (np.outer(variances, within) + 1e-12)
    standard_error = 2 / len(scores) ** 0.5  # Neighbouring differences are correlated.
    return scores.clip(max=_MAX_SCORE).mean(axis=0).max() > 1 + _CODE_SIGNIFICANCE * standard_error


def _smoothed(counts: Floats, means: Floats) -> Floats:
    """Fit a piecewise-linear function of the values' ranks to their means."""
    n_knots = int(np.clip(len(counts) // _VALUES_PER_KNOT, 2, _MAX_KNOTS))
    ranks = np.linspace(0, n_knots - 1, len(counts))
    basis = np.maximum(1 - abs(ranks[:, np.newaxis] - np.arange(n_knots)), 0)
    roots = np.sqrt(counts)[:, np.newaxis]
    return basis @ np.linalg.lstsq(roots * basis, roots * means, rcond=None)[0]
