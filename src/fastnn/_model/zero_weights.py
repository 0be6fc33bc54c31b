"""Keeping rows of weight zero out of weighted sums, where zero times an overflow is NaN."""

import numpy as np

from fastnn._basics.arrays import Floats, Indices


def replace_zero_weight_rows(weights: Floats | None, rows: Indices | None = None) -> Indices | None:
    """Return `rows`, with each row of weight zero replaced by the row of the largest weight.

    `weights` has an entry for each of `rows`, and None means all rows. The length is kept, so
    `weights` still applies to the result.
    """
    if weights is None or weights.all():
        return rows
    rows = np.arange(len(weights)) if rows is None else rows
    return np.where(weights > 0, rows, rows[weights.argmax()])


def weighted_mean(values: Floats, weights: Floats | None) -> Floats:
    """Average each column. `weights` has one column or one for each, and all zeros give NaN."""
    if weights is None:
        return values.mean(axis=0, dtype=np.float64)
    return np.where(weights > 0, values * weights, 0).sum(axis=0) / weights.sum(axis=0)
