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
# A few distinct rows that each occur many times are cases that were observed, and not copies.
_FEW_CASES, _MANY_TIMES = 50, 10
_LEAST_CASES = 10  # Fewer would not fill the folds.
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


def find_originals(
    matrices: list[MatrixLike], targets: NDArray[Any], by_chance: float = _EQUALS_BY_CHANCE
) -> Indices:
    """Return for each row the first row that it is a copy of, or else the row itself.

    The matrices hold the table's columns. Rows are copies if they are equal in those and in the
    target, unless the values are so coarse that a row would have `by_chance` equals anyway.
    """
    n_rows, cells = len(targets), duplicate_groups(*matrices)
    if cells.max() == n_rows - 1:
        return np.arange(n_rows)
    groups = duplicate_groups(cells, targets)
    firsts, sizes = np.unique(groups, return_index=True, return_counts=True)[1:]
    are_few_cases = len(firsts) < np.clip(n_rows / _MANY_TIMES, _LEAST_CASES, _FEW_CASES)
    if are_few_cases or len(firsts) == n_rows:
        return np.arange(n_rows)

    # Chance gives the counts no common divisor. Equal counts may be those of a balanced design.
    n_other_targets = np.bincount(cells[firsts])[cells[firsts]] - 1
    if (divisor := np.gcd.reduce(sizes)) > 1 and (np.ptp(sizes) or n_other_targets.any()):
        order = np.argsort(groups, kind="stable")
        starts = (sizes.cumsum() - sizes)[groups]
        originals = order[starts + (np.argsort(order) - starts) % (sizes // divisor)[groups]]
        kept, places = np.unique(originals, return_inverse=True)
        return kept[find_originals([m[kept] for m in matrices], targets[kept], by_chance)][places]

    # A row's equals by chance are the rows with its inputs, times the chance of its target.
    same_target = duplicate_groups(targets[firsts])
    target_chances = (np.bincount(same_target)[same_target] - 1) / len(firsts)
    expected = np.full(len(firsts), float(n_rows))
    if np.mean(n_other_targets > 0) > _MOST_CONFLICTS:
        expected *= target_chances
    for chances in _value_frequencies(matrices, firsts):
        expected *= chances
        if expected[sizes > 1].max() < by_chance:
            break
    # The least likely rows seldom recur by chance, so they show how far copies inflate the counts.
    inflation = np.median(sizes[expected <= np.quantile(expected, 0.25)])
    resolutions = _resolutions(targets[firsts], cells[firsts])
    target_chances = np.where(target_chances > 0, target_chances, resolutions)
    with_other_targets = (np.bincount(cells)[cells[firsts]] - sizes) / inflation
    expected = np.maximum(
        expected / inflation, np.maximum(with_other_targets, n_other_targets) * target_chances
    )
    return np.where(expected[groups] < by_chance, firsts[groups], np.arange(n_rows))


def _resolutions(targets: NDArray[Any], cells: Indices) -> Floats:
    """Return one over the number of targets that fit in the range of the rows with equal inputs."""
    chances, order = np.ones(len(cells)), np.argsort(cells)
    starts = cells[order].searchsorted(np.arange(cells.max() + 1))
    for y in targets.reshape(len(targets), -1).T.astype(float):
        step = np.diff(np.unique(y)).min(initial=np.inf)
        ranges = np.maximum.reduceat(y[order], starts) - np.minimum.reduceat(y[order], starts)
        chances /= 1 + ranges[cells] / step
    return chances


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
