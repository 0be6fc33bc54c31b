"""The matrix of features that the networks read."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats, Indices, Rows
from fastnn._model.scaling import Scaling


class Features(NamedTuple):
    """Encoded rows. Sparse ones hold the difference from `origin`, which a row of zeros has."""

    values: Any
    origin: Floats | None = None

    def rows(self) -> Rows:
        """Return the features as the loops read them."""
        if self.origin is None:
            return Rows(self.values)
        return Rows(self.values).scaled(-self.origin, np.ones_like(self.origin))

    def input_scaling(self, scaling: Scaling | None) -> Scaling | None:
        """Return a scaling to train under, which also gives sparse rows their origin back."""
        if self.origin is None:
            return scaling
        return Scaling(-self.origin, scaling.scale if scaling else np.ones_like(self.origin))

    def take(self, rows: Indices) -> "Features":
        """Return a copy of some rows."""
        return Features(self.values[rows], self.origin)

    def columns(self, positions: Indices) -> Floats:
        """Return some of the features as a dense matrix."""
        if self.origin is None:
            return self.values[:, positions].astype(FLOAT64)
        return self.values[:, positions].toarray() + self.origin[positions]

    def with_columns(self, positions: Indices, columns: Floats) -> "Features":
        """Return a copy in which some features have other values, or one value for all rows."""
        if self.origin is None:
            values = self.values.copy()
            values[:, positions] = columns
            return Features(values)
        change = sparse.coo_array(columns - self.columns(positions))
        change = sparse.csr_array(
            (change.data.astype(FLOAT32), (change.row, positions[change.col])), self.values.shape
        )
        return Features(self.values + change, self.origin)

    def followed_by(self, other: "Features") -> "Features":
        """Return these rows and then some others, stored as these are."""
        if self.origin is None:
            more = other.values if other.origin is None else other.values.toarray() + other.origin
            return Features(np.vstack([self.values, more], dtype=FLOAT32, casting="same_kind"))
        more = other.values - self.origin if other.origin is None else other.values
        return Features(
            sparse.vstack([self.values, sparse.csr_array(more)], "csr", FLOAT32), self.origin
        )
