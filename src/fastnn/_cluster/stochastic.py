"""Local SGD: replicas of a network descend on their own rows, and are averaged now and then.

An average of K replicas has moved only as far as one of them. Nesterov's momentum of 1 - 1/K on the
averaged step makes up for that (block-wise model-update filtering: Chen and Huo, 2016).
"""

from functools import partial
from math import isqrt
from typing import Any, NamedTuple, Self

import numpy as np
from distributed import Client, Future

from fastnn._basics.arrays import FLOAT64, Floats
from fastnn._cluster.shards import Shard, Shards
from fastnn._cluster.tasks import apply, total
from fastnn._model.functions import STATE_VECTORS, UpdateRule
from fastnn._model.network import with_weights
from fastnn._train.problem import EpochOptions, Problem

_LEAST_STEPS = 64  # of a replica in a round


def count_replicas(shards: Shards, batch_size: int) -> int:
    """Allow K replicas where an epoch has K rounds' work for each. The workers have no say."""
    return max(1, min(len(shards.sizes), isqrt(shards.n_rows // batch_size // _LEAST_STEPS)))


class _Round(NamedTuple):
    """What every replica starts a round from."""

    problem: Problem
    rule: UpdateRule
    epochs: EpochOptions
    moments: Floats
    steps: int
    rate: float
    factors: Floats  # on the rate, spread evenly over the round
    part: int  # of the pile
    n_parts: int


class AveragingTrainer:
    """A `Trainer` with a replica for each hand of rows. A round takes part of one pile."""

    def __init__(
        self,
        client: Client,
        hands: list[list[Future]],
        n_rows: int,
        problem: Problem,
        rule: UpdateRule,
        epochs: EpochOptions,
    ) -> None:
        self._client, self._piles = client, list(zip(*hands, strict=True))
        self._problem, self._rule, self._epochs = problem, rule, epochs
        network = problem.network
        n_vectors = 1 + STATE_VECTORS[rule.name]  # the weights, and then the moments
        self._state = np.zeros((n_vectors, len(network.weights)), network.dtype)
        self._last_step = np.zeros_like(network.weights)
        self._n_replicas, self._n_rounds = len(hands), 0
        self.steps, self.rows_done = 0, n_rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def load(self, *vectors: Floats) -> None:
        """Take the weights, and any moments."""
        self._state[: len(vectors)] = vectors

    def store(self, *vectors: Floats) -> None:
        """Write out the weights, and the moments if there is room for them."""
        for vector, values in zip(vectors, self._state, strict=False):
            vector[:] = values

    def is_finite(self) -> bool:
        """Say whether all the weights and moments are."""
        return bool(np.isfinite(self._state).all())

    def epoch(self, order: None, rate: float, factors: Floats | None, *unused: float) -> float:
        """Run rounds through all the piles, and return the mean loss."""
        rng, n_piles = self._epochs.rng, len(self._piles)
        n_parts = -(-self._n_replicas // n_piles)
        n_rounds, factors = n_piles * n_parts, np.ones(1) if factors is None else factors
        shares = iter(np.array_split(_resampled(factors, max(len(factors), n_rounds)), n_rounds))
        losses = []
        for piles in self._piles:
            seeds = rng.randint(2**31 - 1, size=len(piles)).tolist()
            for part in range(n_parts):
                losses.append(self._round(piles, seeds, rate, next(shares), part, n_parts))
                if not self.is_finite():
                    return np.nan
        loss, n_rows = np.sum(losses, axis=0)
        return float(loss / n_rows)

    def _round(self, piles: Any, seeds: list[int], *course: Any) -> tuple[float, int]:
        """Return the summed loss, and the number of its rows."""
        weights, n_rounds = self._state[0], self._n_rounds
        momentum = min(1 - 1 / self._n_replicas, n_rounds / (n_rounds + 3))  # gently at first
        with np.errstate(all="ignore"):
            network = with_weights(self._problem.network, weights + momentum * self._last_step)
            problem = self._problem._replace(network=network)
            start = _Round(problem, self._rule, self._epochs, self._state[1:], self.steps, *course)
            sums = total(self._client, apply(self._client, partial(_descend, start), piles, seeds))
            if sums is None:
                return 0, 0
            n_rows, loss, state, steps = sums
            self._state, self.steps = state / n_rows, round(steps / n_rows)
            self._last_step, self._n_rounds = self._state[0] - weights, n_rounds + 1
        return loss, n_rows


def _descend(start: _Round, pile: Shard, seed: int) -> tuple[Any, ...] | None:
    """Return the number of rows and, times that, the loss, the state and the count of steps."""
    rows, rng = np.arange(len(pile.y)), np.random.default_rng(seed)
    if start.epochs.shuffle:
        rng.shuffle(rows)
    rows = np.array_split(rows, start.n_parts)[start.part]
    if not (len(rows) if pile.weights is None else pile.weights[rows].any()):
        return None
    epochs = start.epochs._replace(batch_size=min(start.epochs.batch_size, len(rows)))
    state = np.vstack([start.problem.network.weights, start.moments])
    trainer, _ = pile.local().trainer(start.problem, start.rule, epochs)
    trainer.load(*state)
    trainer.steps = start.steps
    n_steps, key = -(-len(rows) // epochs.batch_size), rng.integers(2**63, size=start.n_parts)
    with trainer:
        loss = trainer.epoch(rows, start.rate, _resampled(start.factors, n_steps), key[start.part])
    trainer.store(*state)
    return len(rows), len(rows) * loss, len(rows) * state, len(rows) * trainer.steps


def _resampled(factors: Floats, n_steps: int) -> Floats:
    return factors[np.arange(n_steps) * len(factors) // n_steps].astype(FLOAT64)
