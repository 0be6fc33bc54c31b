"""A learnt scale for each column, from how much a trained network needs it."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastnn._auto.encoding import Features
from fastnn._basics.arrays import FLOAT64, Floats, Indices, Rows
from fastnn._model.network import Network, answer

_FORWARD_ROWS = 200_000  # over all the columns
_POWER, _LEAST_SHARE = 0.25, 1e-5


def feature_gains(
    network: Network, features: Features, targets: NDArray[Any], rows: Indices, n_threads: int
) -> Floats:
    """Return a factor for each feature. Those of one column share theirs.

    A column's worth is the rise of the squared error on `rows` when its values change places.
    """
    widths = np.diff(features.bounds)
    n_rows = int(np.clip(_FORWARD_ROWS // len(widths), 64, 2000))
    # Tables often come sorted, so neither the sample nor the swaps may follow their order.
    rows = np.random.RandomState(0).permutation(rows)[:n_rows]
    sample, wanted = features.values[rows], targets[rows]
    if network.output == "softmax":
        wanted = wanted[:, np.newaxis] == np.arange(network.layer_sizes[-1])

    def errors() -> Floats:
        outputs = answer(network, Rows(sample), "outputs", FLOAT64, n_threads)
        return np.sum((outputs - wanted) ** 2, axis=1)

    usual, worths = errors(), []
    for start, end in pairwise(features.bounds):
        own = sample[:, start:end].copy()
        sample[:, start:end] = np.roll(own, 1, axis=0)
        rises = errors() - usual
        sample[:, start:end] = own
        # One standard error more gives the benefit of the doubt where there are few rows.
        worths.append(max(rises.mean(), 0) + rises.std() / len(rows) ** 0.5)
    shares = np.divide(worths, max(worths) or 1.0)
    gains = np.repeat(np.maximum(shares, _LEAST_SHARE) ** _POWER, widths)
    return gains / np.sqrt(np.mean(gains**2))
