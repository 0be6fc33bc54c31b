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
    def fit(
        cls, values: MatrixLike, name: str, weights: Floats | None = None, if_constant: float = 1.0
    ) -> Self:
        """Find each column's mean and deviation. A constant column's scale is `if_constant`."""
        scaler = fitted_scaler(values, weights)
        check_variance(scaler.var_, name)
        # StandardScaler sets scale_ to 1 where the variance is no more than rounding error.
        is_constant = scaler.scale_ != np.sqrt(scaler.var_.clip(0))
        return cls(scaler.mean_, np.where(is_constant, if_constant, scaler.scale_))

    @classmethod
    def fit_each_column(
        cls, values: Floats, name: str, weights: Floats, if_constant: float
    ) -> Self:
        """Like `fit`, with a weight for each value. A column of zero weights counts as constant."""
        shift, scale = np.zeros(values.shape[1]), np.full(values.shape[1], if_constant)
        for k in np.flatnonzero(weights.any(axis=0)):
            (shift[k],), (scale[k],) = cls.fit(values[:, [k]], name, weights[:, k], if_constant)
        return cls(shift, scale)

    def transform(self, rows: Rows) -> Rows:
        """Return rows that the loops standardise as they read them."""
        return rows.scaled(self.shift, 1 / self.scale)

    def inverse_transform(self, values: Floats) -> Floats:
        """Convert standardised values back to their original units, in place."""
        values *= self.scale
        values += self.shift
        return values


def fitted_scaler(values: MatrixLike, weights: Floats | None) -> Any:
    """Fit a StandardScaler on blocks of rows, so that `values` is never copied whole."""
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler(with_mean=False)  # It computes mean_ even without centring.
    step = max(1, _BLOCK_ENTRIES * values.shape[0] // max(values.size, 1))
    max_weight = 1.0 if weights is None else weights.max()
    for first in range(0, values.shape[0], step):
        block = _as_float64(values[first : first + step])
        block_weights = None if weights is None else weights[first : first + step] / max_weight
        if block_weights is None or block_weights.any():
            rows = replace_zero_weight_rows(block_weights)
            with np.errstate(all="ignore"):
                scaler.partial_fit(
                    block if rows is None else block[rows], sample_weight=block_weights
                )
    return scaler


def check_variance(variance: Floats, name: str) -> None:
    """Raise ValueError if the variance of a column has overflowed."""
    if not np.isfinite(variance).all():
        raise ValueError(f"{name} is too large to standardise: its variance overflows.")


def _as_float64(block: MatrixLike) -> Any:
    if not is_sparse(block):
        return np.ascontiguousarray(block, FLOAT64)
    block = block.astype(FLOAT64)
    block.sum_duplicates()
    return block
