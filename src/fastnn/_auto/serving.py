"""The fast path that predicts one record.

On one row, the time would go into calling NumPy. This path therefore applies the formulas of
`numeric_features.py` to Python floats, and then runs all the networks in one compiled call. As in
the lookup layer, a number reads only two rows of weights for all its bins. For a value at the
fraction f of bin j, the bins' features r_k and their weights W_k give

    sum_k r_k W_k = (1 - f) T_(j-1) + f T_j,   where T_j = W_0 + ... + W_j.
"""

from bisect import bisect_right
from math import copysign, isinf, nan, sqrt
from typing import Any

import numpy as np

from fastnn._auto.cycles import cycle_variables
from fastnn._auto.encoding import TableEncoder
from fastnn._auto.features import FeatureLayout
from fastnn._auto.numeric_features import bin_fraction, clip_limit, smooth_clip
from fastnn._auto.reading.tables import Records
from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats
from fastnn._model.network import Network, row_predictor, with_weights


class RecordPredictor:
    """Computes all the networks' logits for one record, in float32."""

    @staticmethod
    def supports(networks: list[Network]) -> bool:
        """Say whether all the hidden units are ReLUs."""
        return all(set(network.activations) == {"relu"} for network in networks)

    def __init__(self, encoder: TableEncoder, networks: list[Network]) -> None:
        self._encoder = encoder
        # These are plain tuples of Python values, which `_encode_variables` unpacks fastest.
        self._variables: list[tuple[int, bool, float, float, float, list[float]]] = []
        for stats, start in zip(encoder.statistics, encoder.starts, strict=True):
            scaling = float(stats["median"]), float(stats["scale"]), clip_limit(stats)
            edges = stats["edges"].tolist()
            self._variables.append((start, bool(stats["has_gaps"]), *scaling, edges))
        self._networks = row_predictor([with_table(encoder.layout, each) for each in networks])

    def logits(self, record: Records) -> Floats | None:
        """Return logits of shape (n_networks, n_outputs), or None if a number is infinite."""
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
            values += np.hstack([seconds, *cycle_variables(seconds, columns[j].cycles)]).tolist()
        if any(map(isinf, values)):
            return None

        features = np.zeros(encoder.width, FLOAT32)
        entries = features.data  # A memoryview is faster to write to than an array.
        self._encode_variables(values, entries)
        for j in encoder.integer_codes:
            table, end = columns[j].features, encoder.bounds[j + 1]
            row = columns[j].code_rows(values[encoder.numbers.index(j)])
            features[end - table.shape[1] : end] = table[row]
        for j in encoder.categories:
            cell, (reader, _, _, table, _, n_one_hot) = cells[j], columns[j]
            code = reader.exact.get(cell) if type(cell) is str else None
            code = reader.read(record.column(j))[0] if code is None else code
            if code < n_one_hot:
                entries[encoder.bounds[j] + code] = 1
            if table.size:
                features[encoder.bounds[j] + n_one_hot : encoder.bounds[j + 1]] = table[code]

        return self._networks.logits(features)

    def _encode_variables(self, values: list[float], features: Any) -> None:
        """Write the variables' features into a memoryview."""
        for x, variable in zip(values, self._variables, strict=True):
            position, has_missing, median, scale, limit, edges = variable
            if has_missing:
                features[position], position = x != x, position + 1
            if not scale:
                continue
            x = x / 4 if x == x else median
            centred = x - median
            clipped = centred if -limit < centred < limit else copysign(limit, centred)
            features[position] = smooth_clip(clipped / scale, sqrt)
            if edges and (i := bisect_right(edges, x, 0, len(edges) - 1)):
                fraction = bin_fraction(x, edges[i - 1], edges[i]) if x < edges[i] else 1.0
                features[position + i] = fraction
                if i > 1:
                    features[position + i - 1] = 1 - fraction


def with_table(layout: FeatureLayout, network: Network) -> Network:
    """Return a network whose first layer has T for W, and the features' centring in its bias."""
    copy = with_weights(network, network.weights, FLOAT64)
    copy.intercepts[0][:] -= (layout.shift * layout.factor) @ copy.coefs[0]
    copy.coefs[0][:] = layout.table(copy.coefs[0])
    return copy
