"""What a fit leaves besides the public attributes, and the forward pass through it."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from fastnn._auto.encoding import Encoder
from fastnn._auto.reading.tables import Records, Table
from fastnn._auto.serving import Server
from fastnn._basics.arrays import FLOAT64, Floats, is_sparse
from fastnn._model.network import Network, answer

_BLOCK_ROWS, _BLOCK_LOGITS, _BLOCK_FEATURES = 16_384, 2**18, 2**23  # the most at a time


class Members:
    """The encoder, the networks, and the scaling of a regressor's targets.

    A constant target has a scale of zero.
    """

    def __init__(self, encoder: Encoder, networks: list[Network], scaling: Any) -> None:
        self.encoder, self.networks, self.scaling = encoder, networks, scaling

    @cached_property
    def _server(self) -> Server | None:
        return Server(self.encoder, self.networks) if Server.suits(self.networks) else None

    def logits(self, table: Table, n_threads: int | None) -> Iterator[Floats]:
        """Yield an array of members by rows by outputs, for one block of rows after another."""
        is_record = type(table) is Records and table.n_rows == 1
        if is_record and self._server and (logits := self._server.logits(table)) is not None:  # type: ignore[arg-type]
            yield logits
            return
        step = min(_BLOCK_ROWS, _BLOCK_LOGITS // self.networks[0].layer_sizes[-1])
        if not is_sparse(table.matrix):
            step = min(step, _BLOCK_FEATURES // self.encoder.width)
        for block in np.array_split(np.arange(table.n_rows), -(-table.n_rows // max(step, 1))):
            part = table.take(block)
            rows = self.encoder.encode(part).rows()
            table.complaints.update(part.complaints | table.complaints)
            yield np.array(
                [answer(net, rows, "logits", FLOAT64, n_threads) for net in self.networks]
            )
