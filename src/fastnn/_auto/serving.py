"""The logits of one record, in a fraction of the time that a table of one row takes.

That time goes into calling NumPy, and into fetching first layers that are mostly multiplied by
zero or one. So here Python's own arithmetic makes the features, and of a signal's ramps only the
two around its value count, with weights that are the running totals of the members' own.
"""

from bisect import bisect_right
from math import copysign, isinf, nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from fastnn._auto.cycles import cycle_signals
from fastnn._auto.encoding import Encoder
from fastnn._auto.reading.tables import Records
from fastnn._auto.scales import ramp_gain
from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats, Rows
from fastnn._model.network import Network, forward_pass


class _Signal(NamedTuple):
    start: int
    has_gaps: bool
    median: float
    scale: float
    edges: list[float]

    def write(self, x: float, features: Floats) -> None:
        place, has_gaps, median, scale, edges = self
        if has_gaps:
            features[place], place = x != x, place + 1
        if scale:
            x = x / 4 if x == x else median
            z = (x - median) / scale
            features[place] = z / sqrt(1 + z * z / 9) if -1e9 < z < 1e9 else copysign(3, z)
        if edges and (i := bisect_right(edges, x, 0, len(edges) - 1)):
            share = (x - edges[i - 1]) / (edges[i] - edges[i - 1]) if x < edges[i] else 1.0
            features[place + i] = share
            if i > 1:
                features[place + i - 1] = 1 - share


class Server:
    """Answers for single records, in float32."""

    @staticmethod
    def suits(networks: list[Network]) -> bool:
        """Say whether every member begins with a layer of rectifiers."""
        return all(network.activations[:1] == ("relu",) for network in networks)

    def __init__(self, encoder: Encoder, networks: list[Network]) -> None:
        self._encoder, self._signals = encoder, []
        self._weights = np.hstack([network.coefs[0] for network in networks], dtype=FLOAT32)
        biases = np.hstack([network.intercepts[0] for network in networks], dtype=FLOAT64)
        for scale, start in zip(encoder.scales, encoder.starts, strict=True):
            has_gaps, means = bool(scale["has_gaps"]), scale["ramp_means"]
            middle, spread = float(scale["median"]), float(scale["scale"])
            self._signals.append(_Signal(start, has_gaps, middle, spread, scale["edges"].tolist()))
            if len(means):
                ramps = self._weights[start + has_gaps + 1 :][: len(means)]
                slopes = ramps.astype(FLOAT64) * ramp_gain(scale)
                biases -= means @ slopes
                ramps[:] = slopes.cumsum(axis=0)
        self._weights[-1] = biases  # in the place of the feature that is always zero
        self._tails, first = [], 0
        for net in networks:
            tail = Network.from_weights(net.coefs[1:], net.intercepts[1:], net.activations[1:])
            self._tails.append((tail, first, first := first + net.layer_sizes[1]))

    def logits(self, record: Records) -> Floats | None:
        """Return an array of members by one row by outputs, or None if a number is infinite."""
        encoder, cells = self._encoder, [column[0] for column in record.columns]
        columns: list[Any] = encoder.columns
        values = []
        for j in encoder.numbers:
            cell, reader = cells[j], columns[j].reader
            if reader.unit or not (type(cell) is float or (type(cell) is int and abs(cell) < 1e99)):
                (cell,) = reader.read(record.column(j))
            values.append(nan if cell is None else float(cell))
        for j in encoder.times:
            seconds = np.array(columns[j].reader.read(record.column(j)), FLOAT64)
            values += np.hstack([seconds, *cycle_signals(seconds, columns[j].cycles)]).tolist()
        if any(map(isinf, values)):
            return None

        features = np.zeros(encoder.width, FLOAT32)
        features[-1] = 1
        for signal, value in zip(self._signals, values, strict=True):
            signal.write(value, features)
        for j in encoder.integer_codes:
            table, end = columns[j].features, encoder.bounds[j + 1]
            row = columns[j].rows_of(values[encoder.numbers.index(j)])
            features[end - table.shape[1] : end] = table[row]
        for j in encoder.categories:
            cell, reader = cells[j], columns[j].reader
            code = reader.exact.get(cell) if type(cell) is str else None
            code = reader.read(record.column(j))[0] if code is None else code
            features[encoder.bounds[j] : encoder.bounds[j + 1]] = columns[j].features[code]

        (used,) = features.nonzero()
        sums = features[used].dot(self._weights.take(used, axis=0))
        units = np.maximum(sums, 0)[np.newaxis]
        parts = [
            forward_pass(t, Rows(units[:, a:b]), "logits", FLOAT32, 1) for t, a, b in self._tails
        ]
        return np.array(parts, FLOAT64)
