"""Standardising columns."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fastnn._arrays import FLOAT64, Floats


class Scaling(NamedTuple):
    """The map (x - shift) / scale, for each column."""

    shift: Floats
    scale: Floats

    @classmethod
    def of(cls, values: NDArray[Any], name: str) -> Self:
        """Find the map to zero mean and unit variance. A constant column is only shifted."""
        from sklearn.preprocessing import StandardScaler

        with np.errstate(all="ignore"):
            scaler = StandardScaler().fit(np.ascontiguousarray(values, FLOAT64))
        if not np.isfinite(scaler.var_).all():
            raise ValueError(f"{name} is too large to standardise: its variance overflows.")
        return cls(scaler.mean_, scaler.scale_)

    def apply(self, values: NDArray[Any]) -> Floats:
        """Return standardised values, in float64 and C order."""
        return np.subtract(values, self.shift, order="C") / self.scale

    def undo(self, values: Floats) -> Floats:
        """Return standardised values to their own units."""
        return values * self.scale + self.shift
