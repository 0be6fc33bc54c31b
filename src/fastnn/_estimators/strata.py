"""A split that keeps the proportions of the classes."""

from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from fastnn._basics.arrays import Indices


def stratified_rows(
    labels: NDArray[Any], fraction: float, random_state: Any
) -> tuple[Indices, Indices] | None:
    """Draw the training and held-out rows of StratifiedShuffleSplit, or None if it would object.

    It makes a Python object of every index, which on a mapped file is most of a fit's memory.
    """
    counts = np.unique(labels, return_counts=True)[1]
    n_held_out = ceil(fraction * len(labels))
    n_training = len(labels) - n_held_out
    if counts.min() < 2 or min(n_training, n_held_out) < len(counts):
        return None
    rng = check_random_state(random_state)
    quotas = _apportion(counts, n_training, rng)
    _apportion(counts - quotas, n_held_out, rng)  # all the rest, but it may draw
    members = np.split(np.argsort(labels.ravel(), kind="stable"), np.cumsum(counts)[:-1])
    for rows in members:
        rng.shuffle(rows)
    parts = [np.split(rows, [quota]) for rows, quota in zip(members, quotas, strict=True)]
    training, held_out = map(np.concatenate, zip(*parts, strict=True))
    rng.shuffle(training)
    rng.shuffle(held_out)
    return training, held_out


def _apportion(counts: Indices, total: int, rng: np.random.RandomState) -> Indices:
    """Share out a total by largest remainders, with lots drawn among equal ones."""
    remainders, whole = np.modf(counts / counts.sum() * total)
    quotas = whole.astype(np.intp)
    for remainder in np.unique(remainders)[::-1]:
        if (left := total - quotas.sum()) <= 0:
            break
        tied = np.flatnonzero(remainders == remainder)
        quotas[rng.choice(tied, min(len(tied), left), replace=False)] += 1
    return quotas
