"""A stratified split with the same rows and random draws as scikit-learn's.

`StratifiedShuffleSplit` makes a Python object of every index. Measured through `train_test_split`
on 200 to a million rows, it takes 3 to 4 times as long as this. On a million rows it peaks at 76
bytes a row against 16, which for a memory-mapped X would be most of a fit's memory.
"""

from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from fastnn._basics.arrays import Indices


def stratified_rows(
    labels: NDArray[Any], fraction: float, random_state: Any
) -> tuple[Indices, Indices] | None:
    """Return the training and held-out rows, or None where scikit-learn would raise an error."""
    counts = np.unique(labels, return_counts=True)[1]
    n_held_out = ceil(fraction * len(labels))
    n_training = len(labels) - n_held_out
    if counts.min() < 2 or min(n_training, n_held_out) < len(counts):
        return None
    rng = check_random_state(random_state)
    quotas = _apportion(counts, n_training, rng)
    # This takes all the rest, but its random draws must be made.
    _apportion(counts - quotas, n_held_out, rng)
    class_rows = np.split(np.argsort(labels.ravel(), kind="stable"), np.cumsum(counts)[:-1])
    for rows in class_rows:
        rng.shuffle(rows)
    parts = [np.split(rows, [quota]) for rows, quota in zip(class_rows, quotas, strict=True)]
    training, held_out = map(np.concatenate, zip(*parts, strict=True))
    rng.shuffle(training)
    rng.shuffle(held_out)
    return training, held_out


def _apportion(counts: Indices, total: int, rng: np.random.RandomState) -> Indices:
    """Divide a total in proportion to the counts, by largest remainders with random tie-breaks."""
    remainders, whole = np.modf(counts / counts.sum() * total)
    quotas = whole.astype(np.intp)
    for remainder in np.unique(remainders)[::-1]:
        if (left := total - quotas.sum()) <= 0:
            break
        tied = np.flatnonzero(remainders == remainder)
        quotas[rng.choice(tied, min(len(tied), left), replace=False)] += 1
    return quotas
