"""What a solver is asked to minimise."""

from typing import NamedTuple

from fastnn._arrays import Indices
from fastnn._examples import Examples
from fastnn._network import Network


class Problem(NamedTuple):
    """A network's penalised loss on some examples. Solvers start from its weights."""

    network: Network
    examples: Examples
    alpha: float
    rows: Indices | None  # those to train on, or None for all
    n_threads: int | None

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
