"""The encoded data that an ensemble is trained on."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnn._auto.encoding import TableEncoder
from fastnn._auto.features import Features
from fastnn._auto.target_encoding import TargetEncoders
from fastnn._auto.targets import TargetSpec
from fastnn._auto.timeline import Timeline
from fastnn._basics.arrays import Floats, Indices
from fastnn._model.examples import Examples
from fastnn._model.monotonic import Signs

VALIDATION = -1  # The rows of X_val have this fold number, and follow those of X.


class FoldSplit(NamedTuple):
    """The rows that one network trains on, and those that choose its best epoch."""

    training: Indices
    held_out: Indices


class Task(NamedTuple):
    """The encoded rows of X and of any X_val, with their targets, weights and folds."""

    encoder: TableEncoder
    features: Features  # as `predict` would make them
    target_encoders: TargetEncoders
    targets: TargetSpec
    y: NDArray[Any]  # encoded
    weights: Floats | None  # the sample weights, without class weights
    folds: Indices
    groups: Indices | None = None
    timeline: Timeline | None = None
    times: Any = None  # each row's time, if there is a timeline
    stops_on_validation: bool = False  # whether early stopping uses X_val in place of the folds
    signs: Signs | None = None  # of each feature's monotonic constraint

    @property
    def training_rows(self) -> Indices:
        """The rows of X."""
        return np.flatnonzero(self.folds != VALIDATION)

    @property
    def validation_rows(self) -> Indices:
        """The rows of X_val."""
        return np.flatnonzero(self.folds == VALIDATION)

    def split(self, i: int, max_folds: float = np.inf) -> FoldSplit:
        """Return the rows of network i, which holds out the validation set or its own fold."""
        rows = self.training_rows
        if self.stops_on_validation:
            return FoldSplit(rows, self.validation_rows)
        n_folds = int(min(self.folds.max() + 1, max_folds))
        is_held_out = self.folds[rows] % n_folds == i % n_folds
        return FoldSplit(rows[~is_held_out], rows[is_held_out])

    def features_for(self, training: Indices) -> Features:
        """Return all rows' features, with target encodings fitted only to the training rows."""
        return self.target_encoders.cross_fitted(self.features, self.folds, training)

    def examples(self, features: Features, gains: Floats | float = 1.0) -> Examples:
        """Return the features times any gains, the networks' targets, and the rows' weights."""
        weights: Any = self.targets.loss_weights(self.y, self.weights)
        return Examples(features, features.rows(gains), self.targets.for_networks(self.y), weights)

    def weights_of(self, rows: Indices) -> Floats:
        """Return the sample weights of some rows."""
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]
