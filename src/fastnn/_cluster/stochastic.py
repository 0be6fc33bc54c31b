"""Local SGD: replicas of a network train on their own rows, and are averaged periodically.

An average of K replicas has moved only as far as one of them. Nesterov's momentum of 1 - 1/K on the
averaged step makes up for that (block-wise model-update filtering: Chen and Huo, 2016).
"""

from functools import partial
from math import isqrt
from typing import Any, NamedTuple, Self

import numpy as np
from distributed import Future

from fastnn._basics.arrays import FLOAT64, Floats
from fastnn._cluster.shards import Shard, Shards
from fastnn._cluster.tasks import apply, total
from fastnn._model.functions import STATE_VECTORS, UpdateRule
from fastnn._model.network import with_weights
from fastnn._train.problem import EpochOptions, Problem

_MIN_STEPS = 64  # the fewest steps that a replica takes between two averagings


def count_replicas(shards: Shards, batch_size: int) -> int:
    """Return the largest K for which K replicas can be averaged K times in an epoch.

    K does not depend on the number of workers, so neither does the trained model.
    """
    return max(1, min(len(shards.sizes), isqrt(shards.n_rows // batch_size // _MIN_STEPS)))


class _Period(NamedTuple):
    """The state and settings with which every replica starts the period between two averagings."""

    problem: Problem
    rule: UpdateRule
    epochs: EpochOptions
    moments: Floats
    steps: int
    rate: float
    factors: Floats  # multipliers of the learning rate, spread evenly over the period
    part: int  # which of the block's `n_parts` parts to train on
    n_parts: int


class AveragingTrainer:
    """A `Trainer` with one replica per partition. In a period, each trains on part of a block."""

    def __init__(
        self,
        shards: Shards,
        partitions: list[list[Future]],
        problem: Problem,
        rule: UpdateRule,
        epochs: EpochOptions,
    ) -> None:
        self._client, self._blocks = shards.client, list(zip(*partitions, strict=True))
        self._problem, self._rule, self._epochs = problem, rule, epochs
        network = problem.network
        n_vectors = 1 + STATE_VECTORS[rule.name]  # the weights, and then the moments
        self._state = np.zeros((n_vectors, len(network.weights)), network.dtype)
        self._last_step = np.zeros_like(network.weights)
        self._n_replicas, self._n_periods = len(partitions), 0
        self.steps, self.rows_done = 0, shards.n_rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def load(self, *vectors: Floats) -> None:
        """Set the weights, and the moments if they are given."""
        self._state[: len(vectors)] = vectors

    def store(self, *vectors: Floats) -> None:
        """Copy the weights into the first vector, and the moments into any others."""
        for vector, values in zip(vectors, self._state, strict=False):
            vector[:] = values

    def is_finite(self) -> bool:
        """Say whether all the weights and moments are finite."""
        return bool(np.isfinite(self._state).all())

    def epoch(self, order: None, rate: float, factors: Floats | None, *unused: float) -> float:
        """Train on all the blocks, and return the mean loss."""
        rng, n_blocks = self._epochs.rng, len(self._blocks)
        n_parts = -(-self._n_replicas // n_blocks)
        n_periods, factors = n_blocks * n_parts, np.ones(1) if factors is None else factors
        factors = _resampled(factors, max(len(factors), n_periods))
        schedule = iter(np.array_split(factors, n_periods))
        losses = []
        for blocks in self._blocks:
            seeds = rng.randint(2**31 - 1, size=len(blocks)).tolist()
            for part in range(n_parts):
                losses.append(self._run_period(blocks, seeds, rate, next(schedule), part, n_parts))
                if not self.is_finite():
                    return np.nan
        loss, n_rows = np.sum(losses, axis=0)
        return float(loss / n_rows)

    def _run_period(self, blocks: Any, seeds: list[int], *fields: Any) -> tuple[float, int]:
        """Train the replicas and average them. Return the summed loss and the number of rows."""
        weights, n_periods = self._state[0], self._n_periods
        # The momentum warms up by Nesterov's schedule, t / (t + 3).
        momentum = min(1 - 1 / self._n_replicas, n_periods / (n_periods + 3))
        with np.errstate(all="ignore"):
            network = with_weights(self._problem.network, weights + momentum * self._last_step)
            if self._problem.constraints is not None:  # The momentum may have crossed a bound.
                self._problem.constraints.enforce(network)
            problem = self._problem._replace(network=network)
            start = _Period(problem, self._rule, self._epochs, self._state[1:], self.steps, *fields)
            replicas = apply(self._client, partial(_train_replica, start), blocks, seeds)
            sums = total(self._client, replicas)
            if sums is None:
                return 0, 0
            n_rows, loss, state, steps = sums
            self._state, self.steps = state / n_rows, round(steps / n_rows)
            self._last_step, self._n_periods = self._state[0] - weights, n_periods + 1
        return loss, n_rows


def _train_replica(start: _Period, block: Shard, seed: int) -> tuple[Any, ...] | None:
    """Train one replica. Return its row count n, and n times its loss, state and step count."""
    rows, rng = np.arange(len(block.y)), np.random.default_rng(seed)
    if start.epochs.shuffle:
        rng.shuffle(rows)
    rows = np.array_split(rows, start.n_parts)[start.part]
    if not (len(rows) if block.weights is None else block.weights[rows].any()):
        return None
    epochs = start.epochs._replace(batch_size=min(start.epochs.batch_size, len(rows)))
    state = np.vstack([start.problem.network.weights, start.moments])
    trainer, _ = block.local().trainer(start.problem, start.rule, epochs)
    trainer.load(*state)
    trainer.steps = start.steps
    n_steps, key = -(-len(rows) // epochs.batch_size), rng.integers(2**63, size=start.n_parts)
    with trainer:
        loss = trainer.epoch(rows, start.rate, _resampled(start.factors, n_steps), key[start.part])
    trainer.store(*state)
    return len(rows), len(rows) * loss, len(rows) * state, len(rows) * trainer.steps


def _resampled(factors: Floats, n_steps: int) -> Floats:
    return factors[np.arange(n_steps) * len(factors) // n_steps].astype(FLOAT64)
