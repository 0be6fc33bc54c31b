"""The validated rows on the workers, and their sizes and weights on the client."""

from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import chain
from math import ceil, log2
from typing import Any, NamedTuple, Self

import numpy as np
from distributed import Client, Future
from numpy.typing import NDArray
from scipy import sparse

from fastnn._basics.arrays import Indices, MatrixLike, as_sample_weight, is_sparse
from fastnn._cluster.tasks import apply, fetch, halves, pairwise_sum, submit_evenly, total
from fastnn._model.examples import Examples
from fastnn._train.local import Local

# This bounds a task's rows, which must all be in memory. A worker can spill the others to disk.
TASK_BYTES = 2**28


class Shard(NamedTuple):
    """One chunk of rows, as plain arrays that a worker can spill to disk or send to another."""

    X: MatrixLike
    y: NDArray[Any]
    weights: NDArray[np.float64] | None
    rows: Indices | None = None  # the indices of the rows in use, or None for all

    def local(self) -> Local:
        """Return a single-threaded back end, since Dask already runs a task on every thread."""
        return Local(Examples.from_arrays(*self[:3]), 1, self.rows)

    def row_indices(self) -> Indices:
        """Return the indices of the rows in use."""
        return np.arange(len(self.y)) if self.rows is None else self.rows

    def take(self, rows: Indices) -> "Shard":
        """Return a copy of the given rows."""
        weights = None if self.weights is None else self.weights[rows]
        return Shard(self.X[rows], self.y[rows], weights)


def concatenate(*shards: Shard) -> Shard:
    """Concatenate the rows of several shards."""
    Xs, ys, weights, _ = zip(*shards, strict=True)
    X = sparse.vstack(list(map(sparse.csr_array, Xs)), "csr") if any(map(is_sparse, Xs)) else None
    return Shard(
        np.concatenate(Xs) if X is None else X,
        np.concatenate(ys),
        None if weights[0] is None else np.concatenate(weights),
    )


class Shards:
    """The encoded shards, in groups. One task processes a whole group, which keeps the tasks few.

    The number of groups depends on the number of workers. Groups are made by `halves`, as the
    terms of a pairwise sum are, so the grouping does not change how a sum is rounded.
    """

    def __init__(self, client: Client, futures: list[Future]) -> None:
        self.client = client
        self._set_sizes(fetch(client, apply(client, _shard_size, futures)))
        n_threads = max(sum(client.nthreads().values()), 1)
        # A power of two of groups would load other numbers of threads unevenly, so make more.
        wanted = n_threads if log2(n_threads).is_integer() else 4 * n_threads
        depth = ceil(log2(max(wanted, self.n_bytes / TASK_BYTES)))
        depth = depth if 2**depth <= len(futures) else len(futures)  # or one group per shard
        self._spans: list[range] = halves(range(len(futures)), depth)
        self._groups = submit_evenly(client, _group, self._grouped(futures))

    def _set_sizes(self, shard_sizes: list[Any]) -> None:
        sizes, weights, n_bytes = np.array(shard_sizes).T
        as_sample_weight(weights, len(weights))  # This raises if every weight is zero.
        self.sizes, self.n_rows, self.n_bytes = sizes.astype(int), int(sizes.sum()), n_bytes.sum()
        self.offsets = self.sizes.cumsum() - self.sizes
        self.total_weight = float(weights.sum())
        self.weight_fractions = weights / self.total_weight

    def _grouped(self, items: Any) -> list[Any]:
        return [items[span.start : span.stop] for span in self._spans]

    def map(self, function: Callable[..., Any], *columns: Any) -> list[Future]:
        """Submit ``function(shard, *items)``, where each column holds one item for every shard.

        Each future holds the list of results for one group.
        """
        return self._apply(partial(_map_group, function), columns)

    def gather(self, function: Callable[..., Any], *columns: Any) -> list[Any]:
        """Run `map`, and fetch its results as one flat list."""
        return list(chain.from_iterable(fetch(self.client, self.map(function, *columns))))

    def total(self, function: Callable[..., tuple[Any, ...]], *columns: Any) -> tuple[Any, ...]:
        """Sum ``function(shard, weight_fraction, *items)`` over the shards of non-zero weight."""
        terms = self._apply(partial(_sum, function), (self.weight_fractions, *columns))
        return total(self.client, terms)

    def subset(self, choose: Callable[..., Indices], *columns: Any) -> Self:
        """Return a view of the shards that uses only the rows which `choose` selects."""
        subset = copy(self)
        subset._groups = self.map(partial(_select_rows, choose), *columns)
        subset._set_sizes(subset.gather(_shard_size))
        return subset

    def seeds(self, rng: np.random.RandomState) -> NDArray[Any]:
        """Draw a seed for each shard, so that a task which is run again gives the same result."""
        return rng.randint(2**31 - 1, size=len(self.sizes))

    def _apply(self, function: Callable[..., Any], columns: Any) -> list[Future]:
        return apply(self.client, function, self._groups, *map(self._grouped, columns))


def _group(*shards: Shard) -> list[Shard]:
    return list(shards)


def _shard_size(shard: Shard) -> tuple[int, float, float]:
    X, rows = shard.X, shard.row_indices()
    n_bytes = (X.data.nbytes + X.indices.nbytes if is_sparse(X) else X.nbytes) + shard.y.nbytes
    weight = len(rows) if shard.weights is None else shard.weights[rows].sum()
    return len(rows), weight, n_bytes * len(rows) / len(shard.y)


def _select_rows(choose: Callable[..., Indices], shard: Shard, *items: Any) -> Shard:
    return shard._replace(rows=choose(shard, *items))


def _map_group(function: Callable[..., Any], *columns: Any) -> list[Any]:
    return list(map(function, *columns))


def _sum(function: Callable[..., Any], shards: Any, weight_fractions: Any, *columns: Any) -> Any:
    """Sum in the order of `pairwise_sum`, computing each term only when needed to save memory."""

    def term(span: Any) -> Any:
        if len(span) > 1:
            return pairwise_sum(*map(term, halves(span)))
        weight, *items = (column[span[0]].item() for column in (weight_fractions, *columns))
        return function(shards[span[0]], weight, *items) if weight else None

    return term(range(len(shards)))
