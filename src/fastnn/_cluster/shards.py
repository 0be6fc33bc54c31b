"""The checked rows on the workers, and the little that the client knows of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Future
from numpy.typing import NDArray

from fastnn._basics.arrays import MatrixLike, as_sample_weight
from fastnn._cluster.tasks import apply, fetch, total
from fastnn._model.examples import Examples
from fastnn._train.local import Local


class Shard(NamedTuple):
    """One chunk, as plain arrays that a worker can spill or pass on."""

    X: MatrixLike
    y: NDArray[Any]
    weights: NDArray[np.float64] | None

    def local(self) -> Local:
        """Return these rows' back end, for one thread: Dask runs a task on each of its own."""
        return Local(Examples.of(*self), n_threads=1)


class Shards:
    """The encoded chunks that have any weight."""

    def __init__(self, client: Client, futures: list[Future]) -> None:
        self._client, self._futures = client, futures
        sizes, weights = np.array(self.each(_measure)).T
        as_sample_weight(weights, len(weights))  # one shard may weigh nothing, but not all
        self._futures = [future for future, w in zip(futures, weights, strict=True) if w]
        self.n_rows, self.sizes = int(sizes.sum()), sizes[weights > 0].astype(int)
        self.total_weight = float(weights.sum())
        self.shares = weights[weights > 0] / self.total_weight

    def each(self, function: Callable[[Shard], Any]) -> list[Any]:
        """Return a function's result for every shard."""
        return fetch(self._client, apply(self._client, function, self._futures))

    def total(self, function: Callable[..., tuple[Any, ...]], *columns: Any) -> tuple[Any, ...]:
        """Sum ``function(shard, its share of the weight, its item of each column)``."""
        lists = [column.tolist() for column in (self.shares, *columns)]
        return total(self._client, apply(self._client, function, self._futures, *lists))

    def seeds(self, stream: np.random.RandomState) -> NDArray[Any]:
        """Draw a seed for each shard, so that a task which is run again gives the same result."""
        return stream.randint(2**31 - 1, size=len(self._futures))


def _measure(shard: Shard) -> tuple[int, float]:
    return len(shard.y), len(shard.y) if shard.weights is None else shard.weights.sum()
