"""The graph of a model whose networks read the columns as they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import is_classifier

from fastnn._basics.arrays import (
    FLOAT64,
    Floats,
    Indices,
    MatrixLike,
    as_numbers,
    as_rows,
    check_finite,
    is_sparse,
)
from fastnn._estimators.inputs import check_inputs
from fastnn._explain.graph import Graph, Inputs, classifier_readout
from fastnn._explain.steps import EXP, Elementwise, Sort, Step
from fastnn._model.network import Network, architecture_of, make_network
from fastnn._rescale import PackedNetwork


class MLPGraph(Graph):
    """A `Network`, an MLP, or the restarts of a `BayesianMLPRegressor`."""

    def __init__(self, model: Any, networks: list[Network]) -> None:
        self._model, self.n_threads = model, getattr(model, "n_threads", None)
        self._origin = _origin(networks[0])  # Restarts share their scaling.
        self.networks = [_packed(network, self._origin) for network in networks]
        self.weights = np.full(len(networks), 1 / len(networks))
        output, (self.n_columns, *_, n_logits) = networks[0].output, networks[0].layer_sizes
        self.columns, self.n_weights = np.arange(self.n_columns), len(networks[0].weights)
        self.readout = np.eye(n_logits)
        if output == "exp":
            self.member_steps = [EXP]
        elif output == "sorted":
            self.member_steps, self.has_quantiles = [Sort()], True
        elif output == "gaussian" and isinstance(model, Network):
            self.member_steps = [_exp_where(np.arange(n_logits) >= n_logits // 2)]
        elif output == "gaussian":
            self.readout = self.readout[: n_logits // 2]
        elif not isinstance(model, Network) and is_classifier(model):
            self.readout = classifier_readout(output, n_logits)

    def check(self, X: MatrixLike, name: str) -> Inputs:
        """Check a table as `predict` does."""
        names = getattr(self._model, "feature_names_in_", getattr(X, "columns", None))
        names = getattr(X, "column_names", names)  # Arrow's `columns` are the values.
        if not isinstance(self._model, Network):
            X = check_inputs(self._model, X)
        check_finite(as_rows(X), name, FLOAT64)
        X = X.tocsr() if is_sparse(X) else as_numbers(X, name)
        if X.shape[1] != self.n_columns:
            raise ValueError(
                f"{name} has {X.shape[1]} features, but {self.n_columns} are expected."
            )
        return Inputs(X, X.shape[0], None if names is None else list(names))

    def cells(self, inputs: Inputs) -> NDArray[Any]:
        """Return a copy of a table as an array."""
        return inputs.table.toarray() if is_sparse(inputs.table) else np.array(inputs.table)

    def read(self, inputs: Inputs, rows: Indices) -> Any:
        """Return some rows minus the origin, as a CSR matrix without repeated entries."""
        if not is_sparse(part := inputs.table[rows].astype(FLOAT64)):
            return sparse.csr_array(part - self._origin)
        matrix = sparse.csr_array(part)
        matrix.sum_duplicates()
        return matrix - sparse.csr_array(self._origin[np.newaxis])[np.zeros_like(rows)]

    def encode(self, rows: Any, background: Any, out: Floats) -> tuple[Any, Sequence[Step]]:
        """Stack the rows and the background."""
        return sparse.vstack([rows, background], "csr"), ()


def _origin(network: Network) -> Floats:
    """Return the means that are too large to fold into the biases without losing digits.

    A column whose mean exceeds its deviation has few zeros, so sparse rows stay sparse.
    """
    if (inputs := architecture_of(network).input_scaling) is None:
        return np.zeros(network.layer_sizes[0])
    return np.where(abs(inputs.shift) > inputs.scale, inputs.shift, 0)


def _packed(network: Network, origin: Floats) -> PackedNetwork:
    """Return the network for rows from which the origin has been subtracted."""
    architecture = architecture_of(network)
    if (inputs := architecture.input_scaling) is not None:
        inputs = inputs._replace(shift=inputs.shift - origin)
        architecture = architecture.scaled(inputs, architecture.output_scaling)
    plain = make_network(architecture, network.weights, FLOAT64).folded()
    return PackedNetwork(architecture_of(plain).shape(), plain.coefs, plain.intercepts)


def _exp_where(is_exp: NDArray[np.bool_]) -> Elementwise:
    return Elementwise(lambda a: np.where(is_exp, np.exp(a), a), lambda a: np.exp(a * is_exp))
