"""Choosing rows across the shards: to deal out, to hold out, or as a sample."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from distributed import Future

from fastnn._basics.arrays import Indices
from fastnn._cluster.shards import TASK_BYTES, Shard, Shards, joined
from fastnn._cluster.tasks import apply, fetch, spread
from fastnn._train.local import Local

_SAMPLE_ROWS, _SAMPLE_BYTES = 20_000, 2**24


class _Deal(NamedTuple):
    n_hands: int
    n_piles: int  # in each hand
    n_rows: int
    shuffle: bool

    def pile(self, number: int, shard: Shard, offset: int, seed: int) -> Shard:
        """Return a shard's rows for one pile. Unless shuffled, a hand keeps its rows in order."""
        rows, (hand, pile) = shard.counted(), divmod(number, self.n_piles)
        places = offset + np.arange(len(rows))
        if self.shuffle:
            places = np.random.default_rng(seed).permutation(places)
            piles = places // self.n_hands % self.n_piles
        else:
            piles = places * self.n_piles // self.n_rows
        return shard.take(rows[(places % self.n_hands == hand) & (piles == pile)])


def deal(shards: Shards, n_hands: int, rng: np.random.RandomState | None) -> list[list[Future]]:
    """Deal the rows into hands of equal size, so that each has its share of every chunk.

    A hand is a list of piles, each small enough for a task. Without a stream, nothing is shuffled.
    """
    client = shards.client
    n_piles = min(ceil(shards.n_bytes / n_hands / TASK_BYTES), shards.n_rows // n_hands)
    plan = _Deal(n_hands, n_piles, shards.n_rows, rng is not None)
    seeds = np.zeros_like(shards.sizes) if rng is None else shards.seeds(rng)
    parts = [
        shards.map(partial(plan.pile, number), shards.offsets, seeds)
        for number in range(n_hands * n_piles)
    ]
    piles = spread(client, _join, parts)
    return [piles[first : first + n_piles] for first in range(0, len(piles), n_piles)]


def split(
    shards: Shards, fraction: float, stratify: bool, rng: np.random.RandomState
) -> tuple[Shards, Shards]:
    """Return the rows to train on, and those held out: evenly from each shard and its classes."""
    if not 2 <= ceil(fraction * shards.n_rows) < shards.n_rows:
        raise ValueError(
            f"validation_fraction={fraction} of {shards.n_rows} rows leaves the validation set or "
            "the training set too small."
        )
    columns = shards.offsets, shards.seeds(rng)
    training, held_out = (
        shards.narrowed(partial(_side, fraction, stratify, side), *columns) for side in (0, 1)
    )
    return training, held_out


def on_sample(shards: Shards, function: Callable[[Local], Any]) -> Any:
    """Apply a function, on a worker, to rows that are spread evenly over the shards."""
    fraction = min(1, _SAMPLE_ROWS / shards.n_rows, _SAMPLE_BYTES / shards.n_bytes)
    parts = shards.map(partial(_sample, fraction), shards.offsets)
    sample = shards.client.submit(_join, *parts, pure=False)
    return fetch(shards.client, apply(shards.client, partial(_on_rows, function), [sample]))[0]


def _is_due(fraction: float, offset: int, count: int) -> Any:
    """Mark a fraction of all rows at even steps, however they are cut into shards."""
    return np.diff(np.ceil(fraction * (offset + np.arange(count + 1)))) > 0


def _side(
    fraction: float, stratify: bool, side: int, shard: Shard, offset: int, seed: int
) -> Indices:
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(shard.y))
    if stratify:  # from a random start, or a rare class would fall on the same side in every shard
        rows = rows[np.argsort(shard.y.ravel()[rows], kind="stable")]
        rows = np.roll(rows, rng.integers(len(rows)))
    return np.sort(rows[_is_due(fraction, offset, len(rows)) == side])


def _sample(fraction: float, shard: Shard, offset: int) -> Shard:
    rows = np.random.default_rng(offset).permutation(shard.counted())
    return shard.take(rows[_is_due(fraction, offset, len(rows))])


def _join(*bundles: list[Shard]) -> Shard:
    return joined(*(shard for bundle in bundles for shard in bundle))


def _on_rows(function: Callable[[Local], Any], shard: Shard) -> Any:
    return function(shard.local()) if shard.weights is None or shard.weights.any() else None
