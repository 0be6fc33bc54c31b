"""Finding duplicate rows, and assigning rows to folds.

Duplicates are merged into one row with their total weight before the folds are drawn, so that none
can leak into another fold or count twice in an encoding.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastnn._auto.reading.categories import spell
from fastnn._basics.arrays import Floats, Indices, MatrixLike, is_sparse
from fastnn._basics.duplicates import duplicate_groups

# Equal rows count as independent observations if a row is expected to have this many by chance.
_EQUALS_BY_CHANCE = 0.25
# A few distinct rows that each occur many times are repeated observations, and not duplicates.
_FEW_CASES, _MANY_REPEATS = 50, 10
_MIN_CASES = 10  # Merging into fewer distinct rows would leave too few for the folds.
# y counts as a function of X if at most this fraction of the rows differ from another only in y.
_MAX_CONFLICTS = 0.05


def group_numbers(groups: ArrayLike, n_rows: int) -> Indices:
    """Check the argument `groups`, and number the groups in order of appearance."""
    labels = np.asarray(groups.to_pylist() if hasattr(groups, "to_pylist") else groups, object)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups has shape {labels.shape}, but X has {n_rows} rows.")
    cells = labels.ravel().tolist()
    numbers = {label: i for i, label in enumerate(dict.fromkeys(cells))}
    if None in map(spell, numbers):
        raise ValueError("groups has missing values. Give each such row a group, or drop it.")
    return np.array([numbers[label] for label in cells])


def assign_folds(
    targets: NDArray[Any], groups: Indices | None, n_folds: int, rng: np.random.RandomState
) -> Indices:
    """Return each row's fold, stratified by target. A group stays whole and uses its mean target.

    scikit-learn's splitters stratify only by classes, and refuse classes with few rows.
    """
    keys = targets.reshape(len(targets), -1)[:, 0]
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
        if not groups.any():
            raise ValueError(
                "groups must have at least two distinct values, so that one can be held out."
            )
        keys = np.bincount(groups, keys) / np.bincount(groups)
    order = rng.permutation(len(keys))
    folds = np.empty_like(order)
    folds[order[np.argsort(keys[order], kind="stable")]] = np.arange(len(keys)) % n_folds
    return folds if groups is None else folds[groups]


def find_originals(
    matrices: list[MatrixLike], targets: NDArray[Any], by_chance: float = _EQUALS_BY_CHANCE
) -> Indices:
    """Return for each row the first row that it duplicates, or else the row itself.

    The matrices hold the table's columns. Rows are duplicates if they are equal in those and in the
    target, unless the values are so coarse that `by_chance` equal rows are expected anyway.
    """
    n_rows, inputs = len(targets), duplicate_groups(*matrices)
    if inputs.max() == n_rows - 1:
        return np.arange(n_rows)
    groups = duplicate_groups(inputs, targets)
    sizes = np.bincount(groups)  # The groups are numbered in order of appearance.
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(groups), prepend=-1))
    are_few_cases = len(firsts) < np.clip(n_rows / _MANY_REPEATS, _MIN_CASES, _FEW_CASES)
    if are_few_cases or len(firsts) == n_rows:
        return np.arange(n_rows)

    # A common divisor of the counts shows that the whole table was repeated, unless all counts are
    # equal and y is a function of X, as in a balanced design.
    n_other_targets = np.bincount(inputs[firsts])[inputs[firsts]] - 1
    if (divisor := np.gcd.reduce(sizes)) > 1 and (np.ptp(sizes) or n_other_targets.any()):
        order = np.argsort(groups, kind="stable")
        starts = (sizes.cumsum() - sizes)[groups]
        originals = order[starts + (np.argsort(order) - starts) % (sizes // divisor)[groups]]
        kept, inverse = np.unique(originals, return_inverse=True)
        return kept[find_originals([m[kept] for m in matrices], targets[kept], by_chance)][inverse]

    # The expected number of equal rows is n_rows times the probability of each of the row's values.
    same_target = duplicate_groups(targets[firsts])
    target_probabilities = (np.bincount(same_target)[same_target] - 1) / len(firsts)
    expected = np.full(len(firsts), float(n_rows))
    if np.mean(n_other_targets > 0) > _MAX_CONFLICTS:
        expected *= target_probabilities
    for probabilities in _value_frequencies(matrices, firsts):
        expected *= probabilities
        if expected[sizes > 1].max() < by_chance:
            break
    # The least likely rows seldom recur by chance, so their counts measure the duplication.
    inflation = np.median(sizes[expected <= np.quantile(expected, 0.25)])
    resolutions = _resolutions(targets[firsts], inputs[firsts])
    target_probabilities = np.where(target_probabilities > 0, target_probabilities, resolutions)
    with_other_targets = (np.bincount(inputs)[inputs[firsts]] - sizes) / inflation
    expected = np.maximum(
        expected / inflation, np.maximum(with_other_targets, n_other_targets) * target_probabilities
    )
    return np.where(expected[groups] < by_chance, firsts[groups], np.arange(n_rows))


def _resolutions(targets: NDArray[Any], inputs: Indices) -> Floats:
    """Estimate each target's probability as 1 / (possible values in its range for equal inputs)."""
    probabilities, order = np.ones(len(inputs)), np.argsort(inputs)
    starts = inputs[order].searchsorted(np.arange(inputs.max() + 1))
    for y in targets.reshape(len(targets), -1).T.astype(float):
        step = np.diff(np.unique(y)).min(initial=np.inf)
        ranges = np.maximum.reduceat(y[order], starts) - np.minimum.reduceat(y[order], starts)
        probabilities /= 1 + ranges[inputs] / step
    return probabilities


def _value_frequencies(matrices: list[MatrixLike], rows: Indices) -> Iterator[Floats]:
    """Yield, column by column, the relative frequency of each row's value among `rows`."""
    for matrix in matrices:
        if is_sparse(matrix):  # For speed, all columns are taken at once, as zero or nonzero.
            is_set = 1.0 * (matrix.tocsr()[rows] != 0)
            fractions = (is_set.sum(axis=0) + 0.5) / (len(rows) + 1)
            odds = np.log(fractions) - np.log1p(-fractions)
            yield np.exp(is_set @ odds + np.log1p(-fractions).sum())
        else:
            for column in matrix.reshape(len(matrix), -1).T:
                _, values, counts = np.unique(column[rows], return_inverse=True, return_counts=True)
                yield counts[values] / len(rows)
