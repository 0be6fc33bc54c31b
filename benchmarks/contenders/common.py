"""What lets every contender start from scikit-learn's weights and visit rows in its order."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import pairwise

import numpy as np
from cases import SEED, Case

Layers = tuple[list[np.ndarray], list[np.ndarray]]  # weights, biases


def starting_point(case: Case) -> tuple[Layers, Callable[[], Iterator[np.ndarray | None]]]:
    """Return Glorot-uniform layers, and a function that draws the epochs' orders afresh."""
    rng = np.random.RandomState(SEED)
    weights, biases = [], []
    for shape in pairwise(case.units):
        bound = np.sqrt((2 if case.activation == "logistic" else 6) / sum(shape))
        weights.append(rng.uniform(-bound, bound, shape).astype(case.dtype))
        biases.append(rng.uniform(-bound, bound, shape[1]).astype(case.dtype))
    return (weights, biases), lambda: epoch_orders(case, deepcopy(rng))


def epoch_orders(case: Case, rng: np.random.RandomState) -> Iterator[np.ndarray | None]:
    """Yield each epoch's row order, or None if the rows are taken as they come."""
    order = np.arange(case.rows)
    for _ in range(case.epochs):
        if case.shuffle:
            order = order[rng.permutation(case.rows)]
        yield order if case.shuffle else None


def target_matrix(case: Case, y: np.ndarray) -> np.ndarray:
    """Return the targets with one column per output unit."""
    if case.regression or case.units[-1] == 1:
        return y.astype(case.dtype).reshape(len(y), -1)
    return np.eye(case.units[-1], dtype=case.dtype)[y]


def batches(case: Case, array: np.ndarray) -> list[np.ndarray]:
    """Cut an array into the arguments of successive calls, so that slicing is not timed."""
    return [array[i : i + case.batch] for i in range(0, case.rows, case.batch)] * case.epochs
