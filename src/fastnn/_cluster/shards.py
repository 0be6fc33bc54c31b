"""The checked rows on the workers, and the little that the client knows of them."""

from collections.abc import Callable
from copy import copy
from functools import partial
from math import ceil, log2
from typing import Any, NamedTuple, Self

import numpy as np
from distributed import Client, Future
from numpy.typing import NDArray
from scipy import sparse

from fastnn._basics.arrays import Indices, MatrixLike, as_sample_weight, is_sparse
from fastnn._cluster.tasks import add, apply, fetch, halves, spread, total
from fastnn._model.examples import Examples
from fastnn._train.local import Local

# A task needs all its rows in memory at once, while a worker can spill those of other tasks.
TASK_BYTES = 2**28


class Shard(NamedTuple):
    """One chunk, as plain arrays that a worker can spill or pass on."""

    X: MatrixLike
    y: NDArray[Any]
    weights: NDArray[np.float64] | None
    rows: Indices | None = None  # those that count, or None for all

    def local(self) -> Local:
        """Return these rows' back end, for one thread: Dask runs a task on each of its own."""
        return Local(Examples.of(*self[:3]), 1, self.rows)

    def counted(self) -> Indices:
        """Return the rows that count."""
        return np.arange(len(self.y)) if self.rows is None else self.rows

    def take(self, rows: Indices) -> "Shard":
        """Copy some rows."""
        return Shard(
            self.X[rows], self.y[rows], None if self.weights is None else self.weights[rows]
        )


def joined(*shards: Shard) -> Shard:
    """Put the rows of some shards together."""
    Xs, ys, weights, _ = zip(*shards, strict=True)
    X = sparse.vstack(list(map(sparse.csr_array, Xs)), "csr") if any(map(is_sparse, Xs)) else None
    return Shard(
        np.concatenate(Xs) if X is None else X,
        np.concatenate(ys),
        None if weights[0] is None else np.concatenate(weights),
    )


class Shards:
    """The encoded chunks, in bundles. A task goes through a bundle, so a round needs few tasks.

    The bundles follow the workers. They are `halves` of the shards, so no sum depends on them.
    """

    def __init__(self, client: Client, futures: list[Future]) -> None:
        self.client = client
        self._count(fetch(client, apply(client, _measure, futures)))
        n_threads = max(sum(client.nthreads().values()), 1)
        # Unless they divide evenly, more bundles even out the load.
        wanted = n_threads if log2(n_threads).is_integer() else 4 * n_threads
        depth = ceil(log2(max(wanted, self.n_bytes / TASK_BYTES)))
        self._spans: list[range] = halves(
            range(len(futures)), depth if 2**depth <= len(futures) else len(futures)
        )
        self._bundles = spread(client, _bundle, self._bundled(futures))

    def _count(self, measures: list[Any]) -> None:
        sizes, weights, n_bytes = np.array(measures).T
        as_sample_weight(weights, len(weights))  # one shard may weigh nothing, but not all
        self.sizes, self.n_rows, self.n_bytes = sizes.astype(int), int(sizes.sum()), n_bytes.sum()
        self.offsets = self.sizes.cumsum() - self.sizes
        self.total_weight = float(weights.sum())
        self.shares = weights / self.total_weight

    def _bundled(self, items: Any) -> list[Any]:
        return [items[span.start : span.stop] for span in self._spans]

    def map(self, function: Callable[..., Any], *columns: Any) -> list[Future]:
        """Return a list for each bundle, of ``function(shard, its item of each column)``."""
        return self._apply(partial(_each, function), columns)

    def each(self, function: Callable[..., Any], *columns: Any) -> list[Any]:
        """Fetch the same, as one list."""
        return [
            item for items in fetch(self.client, self.map(function, *columns)) for item in items
        ]

    def total(self, function: Callable[..., tuple[Any, ...]], *columns: Any) -> tuple[Any, ...]:
        """Sum ``function(shard, its share of the weight, its items)`` where there is weight."""
        return total(self.client, self._apply(partial(_sum, function), (self.shares, *columns)))

    def narrowed(self, choose: Callable[..., Indices], *columns: Any) -> Self:
        """Return the same shards, in which only the rows count that a function chooses."""
        modified_copy = copy(self)
        modified_copy._bundles = self.map(partial(_narrow, choose), *columns)
        modified_copy._count(modified_copy.each(_measure))
        return modified_copy

    def seeds(self, rng: np.random.RandomState) -> NDArray[Any]:
        """Draw a seed for each shard, so that a task which is run again gives the same result."""
        return rng.randint(2**31 - 1, size=len(self.sizes))

    def _apply(self, function: Callable[..., Any], columns: Any) -> list[Future]:
        return apply(self.client, function, self._bundles, *map(self._bundled, columns))


def _bundle(*shards: Shard) -> list[Shard]:
    return list(shards)


def _measure(shard: Shard) -> tuple[int, float, float]:
    X, rows = shard.X, shard.counted()
    n_bytes = (X.data.nbytes + X.indices.nbytes if is_sparse(X) else X.nbytes) + shard.y.nbytes
    weight = len(rows) if shard.weights is None else shard.weights[rows].sum()
    return len(rows), weight, n_bytes * len(rows) / len(shard.y)


def _narrow(choose: Callable[..., Indices], shard: Shard, *items: Any) -> Shard:
    return shard._replace(rows=choose(shard, *items))


def _each(function: Callable[..., Any], *columns: Any) -> list[Any]:
    return list(map(function, *columns))


def _sum(function: Callable[..., Any], shards: Any, shares: Any, *columns: Any) -> Any:
    """Halve as `add` does, but hold only a few terms at a time."""

    def term(span: Any) -> Any:
        if len(span) > 1:
            return add(*map(term, halves(span)))
        share, *items = (column[span[0]].item() for column in (shares, *columns))
        return function(shards[span[0]], share, *items) if share else None

    return term(range(len(shards)))
