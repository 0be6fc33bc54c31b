"""What a solver is asked to minimise."""

from typing import NamedTuple

from fastnn import _core
from fastnn._arrays import Indices
from fastnn._examples import Examples
from fastnn._network import Network


class Loss(NamedTuple):
    """An error function. Without a name, it is the one that matches the network's output."""

    name: str | None = None
    parameter: float = 0.0  # Huber's threshold, or the quantile
    smoothing: float = 0.0  # of class labels


class Problem(NamedTuple):
    """A network's penalised loss on some examples. Solvers start from its weights."""

    network: Network
    examples: Examples
    alpha: float
    rows: Indices | None  # those to train on, or None for all
    n_threads: int | None
    loss: Loss = Loss()

    @property
    def n_rows(self) -> int:
        """The number of rows to train on."""
        return self.examples.inputs.n_rows if self.rows is None else len(self.rows)

    @property
    def total_weight(self) -> float:
        """The sum of their sample weights."""
        weights = self.examples.weights
        if weights is None:
            return self.n_rows
        return float((weights if self.rows is None else weights[self.rows]).sum())

    def architecture(self) -> _core.Architecture:
        """Return the network's sizes and functions, with this loss."""
        network = self.network
        if not any(self.loss):
            return network._shape
        return _core.Architecture(
            network.layer_sizes, network.activations, network.output, *self.loss
        )
