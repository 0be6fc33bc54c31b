"""The graph of an AutoMLP, whose networks read several features of each column."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastnn._auto.base import AutoMLP
from fastnn._auto.features import FeatureLayout
from fastnn._auto.names import checked_table
from fastnn._auto.targets import TargetScaling, predictions_from
from fastnn._basics.arrays import FLOAT64, Floats, Indices, MatrixLike, as_dense, is_sparse
from fastnn._explain.forecast import Forecast
from fastnn._explain.graph import Graph, Inputs, classifier_readout
from fastnn._explain.steps import EXP, Elementwise, Sort, Step
from fastnn._model.network import Network, architecture_of
from fastnn._rescale import PackedNetwork

# Packing takes longer than explaining a row, and an ensemble's networks never change.
_PACKED: WeakKeyDictionary[Network, PackedNetwork] = WeakKeyDictionary()


class AutoGraph(Graph):
    """The members, and all that `predict` does with their logits."""

    def __init__(self, model: AutoMLP) -> None:
        self._model, self._ensemble, self.n_threads = model, model._fitted_state, model.n_threads
        ensemble, encoder = self._ensemble, self._ensemble.encoder
        # Consecutive networks of the same sizes share their working memory.
        order = sorted(
            range(len(ensemble.networks)), key=lambda i: ensemble.networks[i].layer_sizes
        )
        self.networks = [_packed(ensemble.networks[i], encoder.layout) for i in order]
        self.weights, self.n_columns = ensemble.weights[order], len(encoder.columns)
        # The last feature is always zero, so any column may own it.
        self.columns = np.append(np.repeat(np.arange(self.n_columns), np.diff(encoder.bounds)), 0)
        self.n_weights = len(ensemble.networks[0].weights)
        self.warnings: dict[Any, str] = {}

        n_logits, scaling = ensemble.networks[0].layer_sizes[-1], ensemble.y_scaling
        self._steps: list[Step] = []
        if scaling is None:
            self.readout = classifier_readout(ensemble.output, n_logits) / model.temperature_
            return
        self.has_quantiles = ensemble.output == "sorted"
        sorting: list[Step] = [Sort()] if self.has_quantiles else []
        link = (
            [EXP] if ensemble.output == "exp" else [] if scaling.sinh is None else [_sinh(scaling)]
        )
        self.member_steps, self._steps = [*sorting, *link], [*sorting, _unscaling(scaling)]
        self.readout = np.eye(n_logits)
        if ensemble.forecaster is not None:
            self.n_pair_values = Forecast.n_pair_values(ensemble.forecaster)

    def check(self, X: MatrixLike, name: str) -> Inputs:
        """Check a table as `predict` does."""
        table = checked_table(self._model, self._ensemble.encoder, X)
        return Inputs(table, table.n_rows, self._ensemble.encoder.names or table.names)

    def cells(self, inputs: Inputs) -> NDArray[Any]:
        """Return a table of numbers as such, and any other as an array of objects."""
        table = inputs.table
        if table.matrix is not None:
            return np.array(as_dense(table.matrix))
        cells = np.empty((table.n_rows, self.n_columns), object)
        for j in range(self.n_columns):
            column = table.column(j)
            values = column.values if column.indices is None else column.cells()
            if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
                # NumPy would turn nanoseconds into integers.
                values = values.astype(f"{values.dtype.kind}8[us]").tolist()
            cells[:, j] = np.fromiter(values, object, table.n_rows)
        return cells

    def read(self, inputs: Inputs, rows: Indices) -> Any:
        """Return the values of some rows."""
        part = inputs.table.take(rows)
        values = self._ensemble.encoder.read(part)
        self.warnings = part.warnings | self.warnings
        return values

    def encode(self, rows: Any, background: Any, out: Floats) -> tuple[Any, Sequence[Step]]:
        """Encode both together, so that equal cells get features with the same rounding."""
        encoder, forecaster, steps = self._ensemble.encoder, self._ensemble.forecaster, self._steps
        values = rows.concatenated(background)
        features = encoder.encode(values)
        if forecaster is not None:
            features = forecaster.with_time_capped(encoder, values, features)
            later = forecaster.later_rows(encoder, values)
            if forecaster.forecasts and len(later.indices):
                steps = [Forecast(forecaster, later, features, self.columns, out), *steps]
        lookups = features.lookups()
        if is_sparse(features.direct):  # Sparse features leave out their values at the origin.
            origin = sparse.csr_array(encoder.layout.origin[np.newaxis])
            lookups = lookups + origin[np.zeros(features.n_rows, np.intp)]
        return lookups, steps


def _packed(network: Network, layout: FeatureLayout) -> PackedNetwork:
    """Return the network with a first layer that applies to `Features.lookups`."""
    if network not in _PACKED:
        first, *coefs = (coef.astype(FLOAT64) for coef in network.coefs)
        bias, *intercepts = (intercept.astype(FLOAT64) for intercept in network.intercepts)
        _PACKED[network] = PackedNetwork(
            architecture_of(network).shape(),
            [layout.table(first), *coefs],
            [bias - (layout.shift * layout.factor) @ first, *intercepts],
        )
    return _PACKED[network]


def _sinh(scaling: TargetScaling) -> Elementwise:
    assert scaling.sinh is not None
    deviation = scaling.sinh[1]

    def function(a: Floats) -> Floats:
        return predictions_from(a, "identity", scaling)

    return Elementwise(function, lambda a: deviation * np.hypot(1, function(a)))


def _unscaling(scaling: TargetScaling) -> Elementwise:
    """Return the change to the units of y, which clips a target that was never negative."""
    return Elementwise(
        scaling.undo, lambda a: scaling.scale * (scaling.is_signed | (scaling.undo(a) > 0))
    )
