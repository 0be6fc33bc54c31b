"""Cutting Dask collections into chunks that hold the same rows."""

from collections.abc import Sequence
from functools import partial
from itertools import islice, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, Future

from fastnn._basics.arrays import as_dense, mask_of
from fastnn._cluster.indexes import IndexSummary, check_indexes, has_index, summarize_index
from fastnn._cluster.tasks import fetch


def check_dask_matrix(X: Any) -> Any:
    """Check that X is a Dask matrix, and rechunk it so that every chunk holds whole rows."""
    if not (dask.is_dask_collection(X) and hasattr(X, "ndim")):
        raise TypeError(
            f"X must be a Dask array or DataFrame, got {type(X).__name__}. For data in this "
            "process, call the estimator's own methods."
        )
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, got {X.ndim}D array instead.")
    return _whole_rows(X)


def align_chunks(client: Client, arguments: dict[str, Any]) -> list[Sequence[Any]]:
    """Return futures for the non-empty chunks of X, and for the same rows of each other argument.

    X is the first of the named arguments. An argument that is None or a scalar is repeated instead.
    """
    X, *others = arguments.values()
    blocks = _computed_together(client, check_dask_matrix(X), *others)
    counts = [client.map(_count_rows, futures) for futures in blocks]
    edges = [np.cumsum([0, *fetch(client, futures)]) for futures in counts]
    sizes = [int(ends[-1]) for ends, futures in zip(edges, blocks, strict=True) if futures]
    if len(set(sizes)) > 1:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: {sizes}")
    if not sizes[0]:
        raise ValueError("Found array with 0 sample(s), while a minimum of 1 is required.")
    indexed: list[Any] = [
        (name, values, futures, ends)
        for (name, values), futures, ends in zip(arguments.items(), blocks, edges, strict=True)
        if has_index(values)
    ]
    if len(indexed) > 1:
        check_indexes({name: _index_summaries(client, *rest) for name, *rest in indexed})

    spans = {i: span for i, span in enumerate(pairwise(edges[0])) if span[0] < span[1]}
    columns: list[Sequence[Any]] = [[blocks[0][i] for i in spans]]
    for other, futures, ends in zip(others, blocks[1:], edges[1:], strict=True):
        rows = partial(_slice_rows, client, futures, ends)
        columns.append([rows(*span) if futures else other for span in spans.values()])
    return columns


def _whole_rows(collection: Any) -> Any:
    if isinstance(collection, da.Array) and collection.ndim == 2 and collection.numblocks[1] > 1:
        return collection.rechunk({1: -1})
    return collection


def _computed_together(client: Client, *collections: Any) -> list[list[Future]]:
    """Compute the blocks of all the collections in one graph, so that common tasks run once.

    Dask's optimiser would duplicate a common loader or shuffle, and drop annotations.
    """
    lazy = [_blocks(collection) for collection in collections]
    futures = iter(client.compute([b for blocks in lazy for b in blocks], optimize_graph=False))
    return [list(islice(futures, len(blocks))) for blocks in lazy]


def _blocks(collection: Any) -> list[Any]:
    if not dask.is_dask_collection(collection):
        if np.ndim(collection) == 0:
            return []
        collection = da.from_array(_as_array(collection), chunks=-1, asarray=False)
    return list(np.ravel(_whole_rows(collection).to_delayed(optimize_graph=False)))


def _count_rows(block: Any) -> int:
    return block.shape[0]


def _index_summaries(
    client: Client, values: Any, blocks: list[Future], edges: Any
) -> list[IndexSummary]:
    if not dask.is_dask_collection(values):
        return [summarize_index(values)]
    filled = np.flatnonzero(np.diff(edges))
    parts, starts = [blocks[i] for i in filled], edges[filled].tolist()
    return fetch(client, client.map(summarize_index, parts, starts, pure=False))


def _slice_rows(client: Client, blocks: list[Future], edges: Any, start: int, stop: int) -> Future:
    """Return the rows from `start` to `stop`, whichever blocks they are in."""
    first, last = edges.searchsorted(start, "right") - 1, edges.searchsorted(stop)
    offsets = int(start - edges[first]), int(stop - edges[first])
    return client.submit(_join, *offsets, *blocks[first:last], pure=False)


def _join(start: int, stop: int, *blocks: Any) -> Any:
    arrays = [_as_array(block) for block in blocks if block.shape[0]]
    join: Any = np.ma.concatenate if any(map(np.ma.is_masked, arrays)) else np.concatenate
    return join(arrays)[start:stop].copy()


def _as_array(values: Any) -> Any:
    """Convert to a dense array, keeping any mask so that validation can reject masked values."""
    array, mask = np.asarray(as_dense(values)), mask_of(values)
    return array if mask is None else np.ma.array(array, mask=mask)
