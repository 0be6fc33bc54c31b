"""Selecting rows across the shards: for each replica, for validation, or as a sample."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from distributed import Future

from fastnn._basics.arrays import Indices
from fastnn._cluster.shards import TASK_BYTES, Shard, Shards, concatenate
from fastnn._cluster.tasks import apply, fetch, submit_evenly
from fastnn._train.local import Local

_SAMPLE_ROWS, _SAMPLE_BYTES = 20_000, 2**24


class _Partitioner(NamedTuple):
    n_partitions: int
    n_blocks: int  # per partition
    n_rows: int
    shuffle: bool

    def block(self, number: int, shard: Shard, offset: int, seed: int) -> Shard:
        """Return a shard's rows for one block. Without shuffling, the rows keep their order."""
        rows, (partition, block) = shard.row_indices(), divmod(number, self.n_blocks)
        positions = offset + np.arange(len(rows))
        if self.shuffle:
            positions = np.random.default_rng(seed).permutation(positions)
            blocks = positions // self.n_partitions % self.n_blocks
        else:
            blocks = positions * self.n_blocks // self.n_rows
        return shard.take(rows[(positions % self.n_partitions == partition) & (blocks == block)])


def repartition(
    shards: Shards, n_partitions: int, rng: np.random.RandomState | None
) -> list[list[Future]]:
    """Divide the rows into equal partitions, each of which takes the same fraction of every shard.

    A partition is a list of blocks that each fit in a task. If `rng` is None, nothing is shuffled.
    """
    client = shards.client
    n_blocks = min(ceil(shards.n_bytes / n_partitions / TASK_BYTES), shards.n_rows // n_partitions)
    plan = _Partitioner(n_partitions, n_blocks, shards.n_rows, rng is not None)
    seeds = np.zeros_like(shards.sizes) if rng is None else shards.seeds(rng)
    parts = [
        shards.map(partial(plan.block, number), shards.offsets, seeds)
        for number in range(n_partitions * n_blocks)
    ]
    blocks = submit_evenly(client, _join, parts)
    return [blocks[first : first + n_blocks] for first in range(0, len(blocks), n_blocks)]


def split(
    shards: Shards, fraction: float, stratify: bool, rng: np.random.RandomState
) -> tuple[Shards, Shards]:
    """Split into training and validation rows, holding out the same fraction of every shard."""
    if not 2 <= ceil(fraction * shards.n_rows) < shards.n_rows:
        raise ValueError(
            f"validation_fraction={fraction} of {shards.n_rows} rows leaves the validation set or "
            "the training set too small."
        )
    columns = shards.offsets, shards.seeds(rng)
    training, held_out = (
        shards.subset(partial(_split_rows, fraction, stratify, side), *columns) for side in (0, 1)
    )
    return training, held_out


def on_sample(shards: Shards, function: Callable[[Local], Any]) -> Any:
    """Apply a function, on a worker, to rows that are spread evenly over the shards."""
    fraction = min(1, _SAMPLE_ROWS / shards.n_rows, _SAMPLE_BYTES / shards.n_bytes)
    parts = shards.map(partial(_sample, fraction), shards.offsets)
    sample = shards.client.submit(_join, *parts, pure=False)
    return fetch(shards.client, apply(shards.client, partial(_on_rows, function), [sample]))[0]


def _systematic_sample(fraction: float, offset: int, count: int) -> Any:
    """Return a shard's part of a mask that selects evenly spaced rows of the whole data set."""
    return np.diff(np.ceil(fraction * (offset + np.arange(count + 1)))) > 0


def _split_rows(
    fraction: float, stratify: bool, side: int, shard: Shard, offset: int, seed: int
) -> Indices:
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(shard.y))
    if stratify:  # The random roll keeps a rare class from falling on the same side in every shard.
        rows = rows[np.argsort(shard.y.ravel()[rows], kind="stable")]
        rows = np.roll(rows, rng.integers(len(rows)))
    return np.sort(rows[_systematic_sample(fraction, offset, len(rows)) == side])


def _sample(fraction: float, shard: Shard, offset: int) -> Shard:
    rows = np.random.default_rng(offset).permutation(shard.row_indices())
    return shard.take(rows[_systematic_sample(fraction, offset, len(rows))])


def _join(*groups: list[Shard]) -> Shard:
    return concatenate(*(shard for group in groups for shard in group))


def _on_rows(function: Callable[[Local], Any], shard: Shard) -> Any:
    return function(shard.local()) if shard.weights is None or shard.weights.any() else None
