"""The features that the networks read, stored by column for their lookup layer.

Of all the piecewise-linear features of a number, only one lies strictly between 0 and 1, and a
category sets only one of its one-hot features. A row therefore stores a bin's index and a fraction
for each number, and an index for each category. All other features are stored directly.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._basics.arrays import (
    FLOAT32,
    FLOAT64,
    SEGMENT_KINDS,
    Floats,
    Indices,
    Rows,
    as_dense,
    is_sparse,
)


class FeatureLayout:
    """Which features are stored in which way.

    `segments` has a kind from SEGMENT_KINDS and a count for each run of features. Feature j is
    (its stored value - shift[j]) * factor[j]. A sparse matrix of direct features leaves out
    `origin`, which has their values for a row of zeros.
    """

    def __init__(
        self, segments: list[tuple[str, int]], shift: Floats, factor: Floats, origin: Floats
    ) -> None:
        self.kinds = np.array([SEGMENT_KINDS[kind] for kind, _ in segments], np.intp)
        self.counts = np.array([count for _, count in segments], np.intp)
        self.shift, self.factor, self.origin = shift, factor, origin
        is_direct, is_binned = (self.kinds == SEGMENT_KINDS[kind] for kind in ("direct", "bins"))
        self.direct = np.flatnonzero(np.repeat(is_direct, self.counts))
        # The segment that each column of indices belongs to. The binned numbers come first.
        indexed = np.append(np.flatnonzero(is_binned), np.flatnonzero(~is_binned & ~is_direct))
        starts, self.n_binned = (self.counts.cumsum() - self.counts)[indexed], is_binned.sum()
        self.spans = np.column_stack([starts, self.counts[indexed]]).tolist()

    def by_kind(self, direct: float, bins: float, one_hot: float) -> Floats:
        """Return one of three values for each feature."""
        is_kind = [self.kinds == SEGMENT_KINDS[kind] for kind in ("direct", "bins")]
        return np.repeat(np.select(is_kind, [direct, bins], one_hot), self.counts)

    def table(self, weights: Floats) -> Floats:
        """Return first-layer weights times the factors, as running sums over each number's bins."""
        table = weights * self.factor[:, np.newaxis].astype(weights.dtype)
        for start, count in self.spans[: self.n_binned]:
            np.cumsum(table[start : start + count], axis=0, out=table[start : start + count])
        return table


class Features(NamedTuple):
    """Encoded rows."""

    layout: FeatureLayout
    direct: Any  # a dense or CSR matrix of float32
    indices: Any  # of uint16
    fractions: Floats

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return len(self.indices)

    def rows(self, gains: Floats | float = 1.0) -> Rows:
        """Return the features, times any gains, as a row source for the compiled loops."""
        layout, shift = self.layout, self.layout.shift
        rows = Rows(self.direct).with_lookups(
            layout.kinds, layout.counts, self.indices, self.fractions
        )
        if is_sparse(self.direct):
            shift = shift - layout.origin
        return rows.scaled(shift, layout.factor * gains)

    def take(self, rows: Indices) -> "Features":
        """Return a copy of some rows."""
        return Features(self.layout, self.direct[rows], self.indices[rows], self.fractions[rows])

    def columns(self, positions: Indices) -> Floats:
        """Return some of the features as a dense matrix."""
        layout, result = self.layout, np.zeros((self.n_rows, len(positions)))
        is_direct = np.isin(positions, layout.direct)
        direct = self.direct[:, layout.direct.searchsorted(positions[is_direct])]
        result[:, is_direct] = as_dense(direct) + self._left_out[positions[is_direct]]
        for i, wanted, offsets in self._indexed_among(positions):
            beyond = self.indices[:, [i]] - offsets
            if i < layout.n_binned:
                result[:, wanted] = (beyond + self.fractions[:, [i]].astype(FLOAT64)).clip(0, 1)
            else:
                result[:, wanted] = beyond == 0
        return (result - layout.shift[positions]) * layout.factor[positions]

    def with_columns(self, positions: Indices, columns: Floats) -> "Features":
        """Return a copy in which some features have other values, or one value for all rows.

        These may be direct features, and all the bins of a number.
        """
        layout, indices, fractions = self.layout, self.indices, self.fractions
        values = np.broadcast_to(columns, (self.n_rows, len(positions)))
        values = values / layout.factor[positions] + layout.shift[positions]
        for i, wanted, _ in self._indexed_among(positions):
            indices, fractions = indices.copy(), fractions.copy()
            total = values[:, wanted].sum(axis=1).clip(0, len(wanted))
            indices[:, i] = np.minimum(total, len(wanted) - 1)
            fractions[:, i] = total - indices[:, i]

        is_direct = np.isin(positions, layout.direct)
        stored = layout.direct.searchsorted(positions[is_direct])
        values = values[:, is_direct] - self._left_out[positions[is_direct]]
        if is_sparse(self.direct):
            change = sparse.coo_array(values - self.direct[:, stored].toarray(), dtype=FLOAT32)
            where = change.row, stored[change.col]
            direct = self.direct + sparse.csr_array((change.data, where), self.direct.shape)
        else:
            direct = self.direct.copy()
            direct[:, stored] = values
        return Features(layout, direct, indices, fractions)

    def concatenated(self, other: "Features") -> "Features":
        """Append other rows, converted to the storage (dense or sparse) of these."""
        more = other.direct
        if is_sparse(more) != is_sparse(self.direct):
            more = as_dense(more) + (other._left_out - self._left_out)[self.layout.direct]
        if is_sparse(self.direct):
            direct = sparse.vstack([self.direct, sparse.csr_array(more)], "csr", FLOAT32)
        else:
            direct = np.vstack([self.direct, more], dtype=FLOAT32, casting="same_kind")
        indices = np.vstack([self.indices, other.indices])
        return Features(self.layout, direct, indices, np.vstack([self.fractions, other.fractions]))

    @property
    def _left_out(self) -> Floats:
        return self.layout.origin * is_sparse(self.direct)

    def _indexed_among(self, positions: Indices) -> list[tuple[int, Indices, Indices]]:
        """List the columns of indices that give some of these features.

        Each comes with where those are in `positions`, and where they are in their segment.
        """
        found = []
        for i, (start, count) in enumerate(self.layout.spans):
            if len(wanted := np.flatnonzero((start <= positions) & (positions < start + count))):
                found.append((i, wanted, positions[wanted] - start))
        return found

    def lookups(self, dtype: np.dtype = FLOAT32) -> Any:
        """Return a CSR matrix whose product with `layout.table(W)` stands for that with W."""
        layout, direct = self.layout, sparse.coo_array(self.direct)
        starts, counts = np.array(layout.spans, np.intp).reshape(-1, 2).T
        indices, n = self.indices.astype(np.intp), layout.n_binned
        own = np.hstack([self.fractions, indices[:, n:] < counts[n:]], dtype=dtype)
        earlier = (1 - own[:, :n]) * (indices[:, :n] > 0)
        values = np.hstack([own, earlier])
        columns = np.hstack([starts + indices, (starts + indices)[:, :n] - 1])
        row, entry = values.nonzero()
        where = (
            np.append(direct.row, row),
            np.append(layout.direct[direct.col], columns[row, entry]),
        )
        shape = self.n_rows, len(layout.shift)
        return sparse.csr_array((np.append(direct.data, values[row, entry]), where), shape)

    def constant(self, weights: Floats) -> Floats:
        """Return the row by which the product of the features with W exceeds that of `lookups`."""
        return ((self._left_out - self.layout.shift) * self.layout.factor) @ weights
