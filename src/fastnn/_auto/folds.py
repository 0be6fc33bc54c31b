"""Deciding which rows belong together, and assigning them to folds.

Everything that holds rows out goes by these folds. Copies of a row are first merged into one row
with their total weight, so no copy can be in another fold or count twice in an encoding.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastnn._auto.reading.categories import spell
from fastnn._basics.arrays import Floats, Indices, MatrixLike, is_sparse
from fastnn._basics.duplicates import duplicate_groups

# Equal rows are independent observations if chance alone would give a row this many equals.
_EQUALS_BY_CHANCE = 0.25
# A table with fewer distinct rows than this is a few cases that were each observed many times.
_LEAST_DISTINCT_ROWS = 50
_MOST_CONFLICTS = 0.05  # With fewer rows that differ only in the target, it is a function of X.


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
    """Give each row a fold, stratified by its target. A group goes whole, by its mean target.

    scikit-learn's splitters stratify only by classes, and refuse those with few rows.
    """
    keys = targets.reshape(len(targets), -1)[:, 0]
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
        if not groups.any():
            raise ValueError("groups must have at least two values, so that one can be held out.")
        keys = np.bincount(groups, keys) / np.bincount(groups)
    order = rng.permutation(len(keys))
    folds = np.argsort(order[np.argsort(keys[order], kind="stable")]) % n_folds
    return folds if groups is None else folds[groups]


def find_originals(matrices: list[MatrixLike], targets: NDArray[Any]) -> Indices:
    """Return for each row the first row that it is a copy of, or else the row itself.

    The matrices hold the table's columns. Rows are copies if they are equal in those and in the
    target, unless the values are so coarse that rows would be equal by chance.
    """
    n_rows, cells = len(targets), duplicate_groups(*matrices)
    if cells.max() == n_rows - 1:
        return np.arange(n_rows)
    groups = duplicate_groups(cells, targets)
    firsts, sizes = np.unique(groups, return_index=True, return_counts=True)[1:]
    if not _LEAST_DISTINCT_ROWS <= len(firsts) < n_rows:
        return np.arange(n_rows)

    # A row's equals by chance are the rows with its inputs, times the chance of its target.
    same_target = duplicate_groups(targets[firsts])
    target_chances = (np.bincount(same_target)[same_target] - 1) / len(firsts)
    with_other_targets = np.bincount(cells)[cells[firsts]] - sizes
    expected = np.full(len(firsts), float(n_rows))
    if np.mean(with_other_targets > 0) > _MOST_CONFLICTS:
        expected *= target_chances
    for chances in _value_frequencies(matrices, firsts):
        expected *= chances
        if expected[sizes > 1].max() < _EQUALS_BY_CHANCE:
            break
    expected = np.maximum(expected, with_other_targets * target_chances)
    return np.where(expected[groups] < _EQUALS_BY_CHANCE, firsts[groups], np.arange(n_rows))


def _value_frequencies(matrices: list[MatrixLike], rows: Indices) -> Iterator[Floats]:
    """Yield for each column the fraction of some rows that share each one's value."""
    for matrix in matrices:
        if is_sparse(matrix):  # All its columns at once, telling only zeros from other values.
            is_set = 1.0 * (matrix.tocsr()[rows] != 0)
            fractions = (is_set.sum(axis=0) + 0.5) / (len(rows) + 1)
            odds = np.log(fractions) - np.log1p(-fractions)
            yield np.exp(is_set @ odds + np.log1p(-fractions).sum())
        else:
            for column in matrix.reshape(len(matrix), -1).T:
                _, values, counts = np.unique(column[rows], return_inverse=True, return_counts=True)
                yield counts[values] / len(rows)
