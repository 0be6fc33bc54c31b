"""Splits the rows of a call into a training set and a validation set."""

from copy import deepcopy
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnn._basics.arrays import Indices
from fastnn._estimators.data import Dataset
from fastnn._estimators.options import MLPParameters
from fastnn._estimators.output_encoding import CLASSIFIER_OUTPUTS
from fastnn._estimators.strata import stratified_rows
from fastnn._model.examples import Examples
from fastnn._model.network import Network
from fastnn._train.local import Local
from fastnn._train.problem import Backend
from fastnn._train.subnetwork import Subnetwork


class Split(NamedTuple):
    """The part of the network that a call trains, and the rows that it trains and validates on."""

    subnetwork: Subnetwork
    datasets: list[Dataset]  # X and y, and then X_val and y_val if they were given
    training: Backend
    held_out: Backend | None
    holdout_rng: np.random.RandomState | None  # as it was before the model's first split

    @property
    def all_rows(self) -> Backend:
        """All the rows of X, including any that are held out."""
        return self.subnetwork.backends[0]


def split_data(
    params: MLPParameters,
    subnetwork: Subnetwork,
    datasets: list[Dataset],
    holdout_rng: np.random.RandomState | None,
    rng: np.random.RandomState,
) -> Split:
    """Use the given validation set or, under `early_stopping`, hold out a fraction of the rows."""
    rows, *given = subnetwork.backends
    if given or not params.early_stopping:
        return Split(subnetwork, datasets, rows, given[0] if given else None, holdout_rng)
    # A warm fit repeats the first split, or it would validate on rows that it was trained on.
    rng = deepcopy(holdout_rng) or rng
    holdout_rng, fraction, network = deepcopy(rng), params.validation_fraction, subnetwork.network
    if isinstance(rows, Local):
        indices = _split_rows(rows.examples, network, fraction, rng)
        training, held_out = (rows._replace(rows=chosen) for chosen in indices)
    else:
        stratify = network.output in CLASSIFIER_OUTPUTS and datasets[0].y.ndim == 1
        training, held_out = rows.split(fraction, stratify, rng)
    return Split(subnetwork, datasets, training, held_out, holdout_rng)


def _split_rows(
    examples: Examples, network: Network, fraction: float, rng: np.random.RandomState
) -> tuple[Indices, Indices]:
    """Return the training rows and the validation rows, as scikit-learn would draw them."""
    from sklearn.model_selection import train_test_split  # slow to import

    n_rows = examples.inputs.n_rows
    strata = _strata(examples.targets, network, ceil(fraction * n_rows))
    drawn = None if strata is None else stratified_rows(strata, fraction, rng)
    training, validation = drawn or train_test_split(
        np.arange(n_rows), test_size=fraction, random_state=rng, stratify=strata
    )
    if len(validation) < 2:
        raise ValueError(
            "The validation set is too small. Increase 'validation_fraction' or the size of "
            "your dataset."
        )
    for name, rows in ("training", training), ("validation", validation):
        if examples.weights is not None and not examples.weights[rows].any():
            raise ValueError(
                f"After the split for early stopping, all sample weights in the {name} set are "
                "zero."
            )
    return training, validation


def _strata(targets: NDArray[Any], network: Network, n_held_out: int) -> NDArray[Any] | None:
    """Return the labels to stratify by, or None if the split cannot be stratified."""
    if network.output == "logistic" and network.layer_sizes[-1] == 1:
        positive = targets.astype(bool)
        # A column is much slower to split, but gives scikit-learn's error for a class of one row.
        return positive if positive.sum() in (1, len(positive) - 1) else positive.ravel()
    if network.output == "softmax":
        counts = np.unique(targets, return_counts=True)[1]
        if counts.min() >= 2 and len(counts) <= min(n_held_out, len(targets) - n_held_out):
            return targets
    return None
