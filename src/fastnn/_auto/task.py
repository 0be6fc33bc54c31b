"""The encoded rows that an ensemble learns from."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnn._auto.encoding import Encoder
from fastnn._auto.features import Features
from fastnn._auto.target_encoding import TargetEncoders
from fastnn._auto.targets import Targets
from fastnn._auto.timeline import Timeline
from fastnn._basics.arrays import Floats, Indices
from fastnn._model.examples import Examples

VALIDATION = -1  # the fold of the rows of X_val, which come last


class Split(NamedTuple):
    """The rows that one network trains on, and those that choose its best epoch."""

    training: Indices
    held_out: Indices


class Task(NamedTuple):
    """The rows of X and of any X_val, and what is to be learnt from them."""

    encoder: Encoder
    features: Features  # as `predict` would make them
    target_encoders: TargetEncoders
    targets: Targets
    y: NDArray[Any]  # encoded
    weights: Floats | None  # without those of the classes
    folds: Indices
    groups: Indices | None = None
    timeline: Timeline | None = None
    times: Any = None  # of each row, if there is a timeline
    stops_on_validation: bool = False  # or else the folds are held out, even if there is X_val

    @property
    def training_rows(self) -> Indices:
        """The rows of X."""
        return np.flatnonzero(self.folds != VALIDATION)

    @property
    def validation_rows(self) -> Indices:
        """The rows of X_val."""
        return np.flatnonzero(self.folds == VALIDATION)

    def split(self, i: int, most_folds: float = np.inf) -> Split:
        """Return the rows of network i, which holds out the validation set or its own fold."""
        rows = self.training_rows
        if self.stops_on_validation:
            return Split(rows, self.validation_rows)
        n_folds = int(min(self.folds.max() + 1, most_folds))
        is_held_out = self.folds[rows] % n_folds == i % n_folds
        return Split(rows[~is_held_out], rows[is_held_out])

    def features_for(self, training: Indices) -> Features:
        """Return features that depend on the targets of no rows but these."""
        return self.target_encoders.cross_fitted(self.features, self.folds, training)

    def examples(self, features: Features) -> Examples:
        """Return what a network trains on."""
        weights = self.targets.loss_weights(self.y, self.weights)
        return Examples.of(features.values, self.targets.for_networks(self.y), weights)

    def weights_of(self, rows: Indices) -> Floats:
        """Return the sample weights of some rows."""
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]
