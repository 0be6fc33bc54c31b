"""The fitted state of an AutoMLP, and prediction with it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastnn._auto.encoding import ColumnValues, TableEncoder
from fastnn._auto.error_bars import ErrorBars
from fastnn._auto.features import Features
from fastnn._auto.forecast import Forecaster
from fastnn._auto.reading.tables import Records, Table
from fastnn._auto.serving import RecordPredictor, with_table
from fastnn._auto.targets import TargetScaling, predictions_from
from fastnn._basics.arrays import FLOAT64, Floats, Rows, is_sparse
from fastnn._model.network import Network, forward_pass

# These bound the memory that one block of rows takes during prediction.
_BLOCK_ROWS, _BLOCK_PREDICTIONS, _BLOCK_FEATURES = 16_384, 2**16, 2**23
_FEW_ROWS = 16


@dataclass
class FittedEnsemble:
    """The table's encoder, a weighted average of networks, and what post-processes it."""

    encoder: TableEncoder
    networks: list[Network]
    weights: Floats  # These sum to 1.
    y_scaling: TargetScaling | None = None
    error_bars: ErrorBars | None = None
    forecaster: Forecaster | None = None

    @property
    def output(self) -> str:
        """The networks' output function."""
        return self.networks[0].output

    def means(self, table: Table, n_threads: int | None) -> Iterator[Floats]:
        """Yield the mean logits or scaled predictions, for one block of rows after another."""
        if type(table) is Records and (logits := self._logits_of_record(table)) is not None:
            yield (self.weights @ predictions_from(logits, self.output, self.y_scaling))[np.newaxis]
            return
        for values, features in self._blocks(table, 1):
            means = self.mean(features, n_threads)
            if self.forecaster is not None:
                later = self.forecaster.later_rows(self.encoder, values)
                means = self.forecaster.forecast(later, features, means)
            yield means

    def moments(self, table: Table, n_threads: int | None) -> Iterator[Floats]:
        """Yield for each block the mean and the error variance, shaped (n_rows, 2, n_outputs)."""
        encoder, error_bars = self.encoder, self.error_bars
        assert error_bars is not None
        for values, features in self._blocks(table, len(table.keys)):
            predictions = list(self._predictions(features, n_threads))
            means = self._average(predictions)
            spread = self._average((each - means) ** 2 for each in predictions)
            variances = error_bars.variances(features, n_threads) + error_bars.adds_spread * spread
            distances = encoder.extrapolation_distances(values)
            if self.forecaster is not None:
                later = self.forecaster.later_rows(encoder, values)
                base, means = means, self.forecaster.forecast(later, features, means)
                variances = self.forecaster.widened(later, features, base, means, variances)
                # The forecast's widening already accounts for a time beyond the range.
                distances[later.indices, self.forecaster.timeline.column] = 0
            variances += distances**2 @ error_bars.explained_variances
            yield np.stack([means, np.maximum(spread, variances)], axis=1)

    def mean(self, features: Features, n_threads: int | None) -> Floats:
        """Return the weighted mean of the networks' logits or scaled predictions."""
        return self._average(self._predictions(features, n_threads))

    def _predictions(self, features: Features, n_threads: int | None) -> Iterator[Floats]:
        # For a few rows, filling each lookup layer's table would take most of the time.
        if features.n_rows <= _FEW_ROWS and not is_sparse(features.direct):
            rows, networks = Rows(features.lookups(FLOAT64)), self._networks_with_tables
        else:
            rows, networks = features.rows(), self.networks
        for network in networks:
            logits = forward_pass(network, rows, "logits", FLOAT64, n_threads)
            yield predictions_from(logits, self.output, self.y_scaling)

    def _average(self, values: Iterable[Floats]) -> Any:
        return sum(weight * each for weight, each in zip(self.weights, values, strict=True))

    @cached_property
    def _networks_with_tables(self) -> list[Network]:
        return [with_table(self.encoder.layout, network) for network in self.networks]

    @cached_property
    def _record_predictor(self) -> RecordPredictor | None:
        is_supported = RecordPredictor.supports(self.networks)
        return RecordPredictor(self.encoder, self.networks) if is_supported else None

    def _logits_of_record(self, table: Records) -> Floats | None:
        """Return the logits by the fast path for a single record, or None if it does not apply."""
        if table.n_rows > 1 or self._record_predictor is None:
            return None
        if self.forecaster is not None and self.forecaster.is_needed(self.encoder, table):
            return None
        return self._record_predictor.logits(table)

    def _blocks(self, table: Table, sparse_width: int) -> Iterator[tuple[ColumnValues, Features]]:
        """Read and encode the table in blocks. A sparse row counts as `sparse_width` numbers."""
        width = sparse_width if is_sparse(table.matrix) else len(self.encoder.layout.direct)
        n_outputs = self.networks[0].layer_sizes[-1]
        step = max(min(_BLOCK_ROWS, _BLOCK_PREDICTIONS // n_outputs, _BLOCK_FEATURES // width), 1)
        for block in np.array_split(np.arange(table.n_rows), -(-table.n_rows // step)):
            part = table.take(block)
            values = self.encoder.read(part)
            table.warnings.update(part.warnings | table.warnings)
            features = self.encoder.encode(values)
            if self.forecaster is not None:
                features = self.forecaster.with_time_capped(self.encoder, values, features)
            yield values, features
