"""The matrix of features that the networks read."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats, Indices, Rows
from fastnn._model.scaling import Scaling


class Features(NamedTuple):
    """Encoded rows.

    `origin` holds the features of a row of zeros. Sparse `values` store the difference from it,
    which keeps them sparse. Dense `values` have no origin.
    """

    values: Any
    origin: Floats | None = None

    def rows(self) -> Rows:
        """Return the features as a row source for the compiled loops."""
        if self.origin is None:
            return Rows(self.values)
        return Rows(self.values).scaled(-self.origin, np.ones_like(self.origin))

    def input_scaling(self, scaling: Scaling | None) -> Scaling | None:
        """Return `scaling`, with a shift that adds the origin back to sparse rows."""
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

    def concatenated(self, other: "Features") -> "Features":
        """Append other rows, converted to the storage (dense or sparse) of these."""
        if self.origin is None:
            more = other.values if other.origin is None else other.values.toarray() + other.origin
            return Features(np.vstack([self.values, more], dtype=FLOAT32, casting="same_kind"))
        more = other.values - self.origin if other.origin is None else other.values
        return Features(
            sparse.vstack([self.values, sparse.csr_array(more)], "csr", FLOAT32), self.origin
        )
