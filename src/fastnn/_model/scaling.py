"""Standardising columns."""

from typing import Any, NamedTuple, Self

import numpy as np

from fastnn._basics.arrays import FLOAT64, Floats, MatrixLike, Rows, is_sparse
from fastnn._model.zero_weights import replace_zero_weight_rows

_BLOCK_ENTRIES = 2**18


class Scaling(NamedTuple):
    """The map (x - shift) / scale, for each column."""

    shift: Floats
    scale: Floats

    @classmethod
    def of(
        cls, values: MatrixLike, name: str, weights: Floats | None = None, if_constant: float = 1.0
    ) -> Self:
        """Find the map to zero mean and unit variance. A constant column gets the given scale."""
        scaler = fitted_scaler(values, weights)
        check_variance(scaler.var_, name)
        # The scaler replaces a deviation that is within the rounding of the mean.
        is_constant = scaler.scale_ != np.sqrt(scaler.var_.clip(0))
        return cls(scaler.mean_, np.where(is_constant, if_constant, scaler.scale_))

    @classmethod
    def of_each(cls, values: Floats, name: str, weights: Floats, if_constant: float) -> Self:
        """Do the same with a weight for each value. A column that weighs nothing is constant."""
        shift, scale = np.zeros(values.shape[1]), np.full(values.shape[1], if_constant)
        for k in np.flatnonzero(weights.any(axis=0)):
            (shift[k],), (scale[k],) = cls.of(values[:, [k]], name, weights[:, k], if_constant)
        return cls(shift, scale)

    def reading(self, rows: Rows) -> Rows:
        """Return rows that the loops standardise as they read them."""
        return rows.scaled(self.shift, 1 / self.scale)

    def undo(self, values: Floats) -> Floats:
        """Return standardised values to their own units, in place."""
        values *= self.scale
        values += self.shift
        return values


def fitted_scaler(values: MatrixLike, weights: Floats | None) -> Any:
    """Return a StandardScaler that has seen the values, a block at a time."""
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler(with_mean=False)  # it finds the means all the same
    step = max(1, _BLOCK_ENTRIES * values.shape[0] // max(values.size, 1))
    heaviest = 1.0 if weights is None else weights.max()
    for first in range(0, values.shape[0], step):
        block = _as_float64(values[first : first + step])
        share = None if weights is None else weights[first : first + step] / heaviest
        if share is None or share.any():
            rows = replace_zero_weight_rows(share)
            with np.errstate(all="ignore"):
                scaler.partial_fit(block if rows is None else block[rows], sample_weight=share)
    return scaler


def check_variance(variance: Floats, name: str) -> None:
    """Refuse columns whose variance has overflowed."""
    if not np.isfinite(variance).all():
        raise ValueError(f"{name} is too large to standardise: its variance overflows.")


def _as_float64(block: MatrixLike) -> Any:
    if not is_sparse(block):
        return np.ascontiguousarray(block, FLOAT64)
    block = block.astype(FLOAT64)
    block.sum_duplicates()
    return block
