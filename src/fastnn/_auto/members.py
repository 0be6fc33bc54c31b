"""What a fit leaves besides the public attributes, and the forward pass through it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastnn._auto.encoding import Encoder, Values
from fastnn._auto.error_bars import ErrorBars
from fastnn._auto.features import Features
from fastnn._auto.forecast import Forecaster
from fastnn._auto.reading.tables import Records, Table
from fastnn._auto.serving import Server
from fastnn._auto.targets import Units, predictions_from
from fastnn._basics.arrays import FLOAT64, Floats, is_sparse
from fastnn._model.network import Network, forward_pass

# The most that are held at a time.
_BLOCK_ROWS, _BLOCK_PREDICTIONS, _BLOCK_FEATURES = 16_384, 2**18, 2**23


@dataclass
class Members:
    """The encoder and the networks, a regressor's units and error bars, and any forecaster."""

    encoder: Encoder
    networks: list[Network]
    units: Units | None = None
    bars: ErrorBars | None = None
    forecaster: Forecaster | None = None

    @property
    def output(self) -> str:
        """The networks' output function."""
        return self.networks[0].output

    def means(self, table: Table, n_threads: int | None) -> Iterator[Floats]:
        """Yield the mean logits or scaled predictions, for one block of rows after another."""
        if type(table) is Records and (logits := self._logits_of_record(table)) is not None:
            yield predictions_from(logits, self.output, self.units).sum(axis=0) / len(logits)
            return
        for values, features in self._blocks(table, 1):
            means = self.predictions(features, n_threads).mean(axis=0)
            if self.forecaster is not None:
                rows = self.forecaster.later_rows(self.encoder, values)
                means = self.forecaster.forecast(rows, features, means)
            yield means

    def moments(self, table: Table, n_threads: int | None) -> Iterator[Floats]:
        """Yield arrays of rows by two by outputs: the mean, and the variance of its error."""
        encoder, bars = self.encoder, self.bars
        assert bars is not None
        for values, features in self._blocks(table, len(table.keys)):
            predictions = self.predictions(features, n_threads)
            means, spread = predictions.mean(axis=0), predictions.var(axis=0)
            variances = bars.variances(features, n_threads) + bars.adds_spread * spread
            distances = encoder.extrapolation_distances(values)
            if self.forecaster is not None:
                rows = self.forecaster.later_rows(encoder, values)
                base, means = means, self.forecaster.forecast(rows, features, means)
                variances = self.forecaster.widened(rows, features, base, means, variances)
                distances[rows.numbers, self.forecaster.timeline.column] = 0  # It is counted now.
            variances += distances**2 @ bars.reach
            yield np.stack([means, np.maximum(spread, variances)], axis=1)

    def predictions(self, features: Features, n_threads: int | None) -> Floats:
        """Return an array of members by rows by outputs."""
        rows = features.rows()
        logits = [
            forward_pass(network, rows, "logits", FLOAT64, n_threads) for network in self.networks
        ]
        return predictions_from(np.array(logits), self.output, self.units)

    @cached_property
    def _server(self) -> Server | None:
        return Server(self.encoder, self.networks) if Server.suits(self.networks) else None

    def _logits_of_record(self, table: Records) -> Floats | None:
        """Take the shortcut for a single record, if that applies."""
        if table.n_rows > 1 or self._server is None:
            return None
        if self.forecaster is not None and self.forecaster.is_needed(self.encoder, table):
            return None
        return self._server.logits(table)

    def _blocks(self, table: Table, sparse_width: int) -> Iterator[tuple[Values, Features]]:
        """Encode blocks of rows. A row of a sparse table takes `sparse_width` numbers."""
        width = sparse_width if is_sparse(table.matrix) else self.encoder.width
        n_outputs = self.networks[0].layer_sizes[-1]
        step = max(min(_BLOCK_ROWS, _BLOCK_PREDICTIONS // n_outputs, _BLOCK_FEATURES // width), 1)
        for block in np.array_split(np.arange(table.n_rows), -(-table.n_rows // step)):
            part = table.take(block)
            values = self.encoder.read(part)
            table.complaints.update(part.complaints | table.complaints)
            features = self.encoder.encode(values)
            if self.forecaster is not None:
                features = self.forecaster.with_time_capped(self.encoder, values, features)
            yield values, features
