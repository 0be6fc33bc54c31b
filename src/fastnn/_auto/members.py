"""What a fit leaves besides the public attributes, and the forward pass through it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastnn._auto.encoding import Encoder
from fastnn._auto.error_bars import ErrorBars
from fastnn._auto.reading.tables import Records, Table
from fastnn._auto.serving import Server
from fastnn._basics.arrays import FLOAT64, Floats, Rows, is_sparse
from fastnn._model.network import Network, answer

_BLOCK_ROWS, _BLOCK_VOTES, _BLOCK_FEATURES = 16_384, 2**18, 2**23  # the most at a time


class Units(NamedTuple):
    """How a regressor's outputs become its targets. A constant target has a scale of zero."""

    shift: Floats
    scale: Floats
    is_signed: Any  # or else the target was never below zero, and no answer will be

    def undo(self, outputs: Floats) -> Floats:
        """Return the targets."""
        return np.maximum(outputs * self.scale + self.shift, np.where(self.is_signed, -np.inf, 0))


def as_votes(logits: Floats, output: str) -> Floats:
    """Return what the members average: a classifier's logits, or a regressor's outputs."""
    return np.exp(logits) if output == "exp" else np.sort(logits) if output == "sorted" else logits


class Members:
    """The encoder and the networks, and a regressor's units and error bars."""

    def __init__(
        self, encoder: Encoder, networks: list[Network], units: Any, bars: ErrorBars | None
    ) -> None:
        self.encoder, self.networks, self.units, self.bars = encoder, networks, units, bars
        self.output = networks[0].output

    @cached_property
    def _server(self) -> Server | None:
        return Server(self.encoder, self.networks) if Server.suits(self.networks) else None

    def votes(self, table: Table, n_threads: int | None) -> Iterator[Floats]:
        """Yield an array of members by rows by outputs, for one block of rows after another."""
        is_record = type(table) is Records and table.n_rows == 1
        if is_record and self._server and (logits := self._server.logits(table)) is not None:  # type: ignore[arg-type]
            yield as_votes(logits, self.output)
            return
        for _, rows in self._blocks(table, 1 if is_sparse(table.matrix) else self.encoder.width):
            yield self._votes(rows, n_threads)

    def moments(self, table: Table, n_threads: int | None) -> Iterator[Floats]:
        """Yield rows by two by outputs: the mean vote, and the variance of its error.

        Without error bars, that is only the variance of the votes.
        """
        width = len(table.keys) if is_sparse(table.matrix) else self.encoder.width
        for part, rows in self._blocks(table, width):
            votes = self._votes(rows, n_threads)
            variances = votes.var(axis=0)
            if self.bars is not None:
                learnt = self.bars.variances(rows, self.encoder.strangeness(part), n_threads)
                variances = np.maximum(variances, learnt)
            yield np.stack([votes.sum(axis=0) / len(votes), variances], axis=1)

    def _blocks(self, table: Table, width: int) -> Iterator[tuple[Table, Rows]]:
        n_outputs = self.networks[0].layer_sizes[-1]
        step = max(min(_BLOCK_ROWS, _BLOCK_VOTES // n_outputs, _BLOCK_FEATURES // width), 1)
        for block in np.array_split(np.arange(table.n_rows), -(-table.n_rows // step)):
            part = table.take(block)
            yield part, self.encoder.encode(part).rows()
            table.complaints.update(part.complaints | table.complaints)

    def _votes(self, rows: Rows, n_threads: int | None) -> Floats:
        logits = [answer(net, rows, "logits", FLOAT64, n_threads) for net in self.networks]
        return as_votes(np.array(logits), self.output)
