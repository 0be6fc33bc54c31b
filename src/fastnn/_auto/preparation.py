"""From a table and its targets to the rows that the members learn from."""

from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastnn._auto.encoding import Encoder, Features, Teaching, fit_encoder
from fastnn._auto.reading.categories import spell
from fastnn._auto.reading.tables import Table
from fastnn._basics.arrays import Floats, Indices, is_sparse
from fastnn._model.examples import Examples
from fastnn._model.functions import Loss

VALIDATION = -1
_TRIAL_CELLS, _LEAST_TRIAL_ROWS = 20_000, 500


class Task(NamedTuple):
    """The encoded rows, and what is to be learnt from them."""

    features: Features
    bounds: list[int]  # of each column's features
    examples: Examples
    output: str
    n_outputs: int
    loss: Loss
    folds: Indices  # with VALIDATION for the rows of a validation set
    groups: Indices | None = None  # if the rows are held out by these

    @property
    def has_validation(self) -> bool:
        """Whether the last rows are a validation set."""
        return bool(self.folds[-1] == VALIDATION)

    def held_out(self, i: int, most_folds: int) -> Any:
        """Mark the rows that network i is judged on: the validation set, or else its own fold."""
        if self.has_validation:
            return self.folds == VALIDATION
        n_folds = min(self.folds.max() + 1, most_folds)
        return self.folds % n_folds == i % n_folds


def deal(
    targets: NDArray[Any], groups: Indices | None, n_folds: int, stream: np.random.RandomState
) -> Indices:
    """Deal the rows out in order of their target, so that every fold gets some of each kind.

    A group goes as one, by its mean target.
    """
    keys = targets.reshape(len(targets), -1)[:, 0]
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
        if not groups.any():
            raise ValueError("groups must have at least two values, so that one can be held out.")
        keys = np.bincount(groups, keys) / np.bincount(groups)
    order = stream.permutation(len(keys))
    folds = np.argsort(order[np.argsort(keys[order], kind="stable")]) % n_folds
    return folds if groups is None else folds[groups]


def group_numbers(groups: ArrayLike, n_rows: int) -> Indices:
    """Check the groups, and number them in order of appearance."""
    labels = np.asarray(groups.to_pylist() if hasattr(groups, "to_pylist") else groups, object)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups has shape {labels.shape}, but X has {n_rows} rows.")
    cells = labels.ravel().tolist()
    numbers = {label: i for i, label in enumerate(dict.fromkeys(cells))}
    if None in map(spell, numbers):
        raise ValueError("groups has missing values. Give each such row a group, or drop it.")
    return np.array([numbers[label] for label in cells])


class Encoded(NamedTuple):
    """Some of a table's rows, and the encoder that was fitted to them."""

    rows: Indices
    encoder: Encoder
    features: Features
    complaints: dict[Any, str]


def encode_in_time(
    table: Table, declared: dict[Any, str], teaching: Teaching, deadline: float
) -> Encoded:
    """Encode all the rows or, if samples show that this would pass the deadline, fewer."""
    n_rows, (targets, weights, folds) = table.n_rows, teaching
    size = max(_TRIAL_CELLS // len(table.keys), _LEAST_TRIAL_ROWS)
    if is_sparse(table.matrix):  # or the trial would measure only what each column costs
        size = max(size, 20 * len(table.keys) * n_rows // max(table.matrix.nnz, 1))
    if deadline == np.inf or n_rows < 3 * size:
        size = n_rows
    while True:
        part, start = table.take(rows := _sample(folds, size)), monotonic()
        some: Floats | None = None if weights is None else weights[rows]
        encoder, features = fit_encoder(part, declared, Teaching(targets[rows], some, folds[rows]))
        affordable = size * (deadline - monotonic()) / max(monotonic() - start, 1e-6)
        if size == n_rows or affordable < min(2 * size, n_rows):
            return Encoded(rows, encoder, features, part.complaints)
        size = n_rows if affordable >= 2 * n_rows else int(min(affordable, 6 * size, n_rows))


def _sample(folds: Indices, size: int) -> Indices:
    """Draw about so many rows, and at least one from each fold."""
    if size == len(folds):
        return np.arange(size)
    is_drawn = np.random.default_rng(0).random(len(folds)) < size / len(folds)
    is_drawn[[np.argmax(folds == fold) for fold in range(folds.max() + 1)]] = True
    return np.flatnonzero(is_drawn)
