"""Local SGD: each shard runs an epoch from the same state, and the states are averaged."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from fastnn._basics.arrays import FLOAT64, Floats
from fastnn._cluster.shards import Shard, Shards
from fastnn._model.functions import MOMENTS, UpdateRule
from fastnn._model.network import with_weights
from fastnn._train.problem import Epochs, Problem


class _Round(NamedTuple):
    """What every shard starts an epoch from."""

    problem: Problem
    rule: UpdateRule
    epochs: Epochs
    moments: Floats
    steps: int
    rate: float
    factors: Floats | None  # on the rate, spread evenly over the epoch


class AveragingTrainer:
    """A `Trainer` with one round trip for each epoch."""

    def __init__(self, problem: Problem, shards: Shards, rule: UpdateRule, epochs: Epochs) -> None:
        self._problem, self._shards, self._rule, self._epochs = problem, shards, rule, epochs
        network = problem.network
        n_vectors = 1 + MOMENTS[rule.name]  # the weights, and then the moments
        self._state = np.zeros((n_vectors, len(network.weights)), network.dtype)
        self.steps, self.rows_done = 0, shards.n_rows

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
        """Run a round, and return its mean loss. Each shard draws its own order and dropout."""
        problem, shards, epochs = self._problem, self._shards, self._epochs
        start = _Round(
            problem._replace(network=with_weights(problem.network, self._state[0])),
            self._rule,
            epochs,
            self._state[1:],
            self.steps,
            rate,
            _resampled(factors, -(-shards.sizes.max() // epochs.batch_size)),
        )
        loss, state, steps = shards.total(partial(_epoch, start), shards.seeds(epochs.stream))
        self._state, self.steps = state.astype(self._state.dtype), round(steps)
        return loss


def _epoch(start: _Round, shard: Shard, share: float, seed: int) -> tuple[Any, ...]:
    n_rows, stream = len(shard.y), np.random.default_rng(seed)
    epochs = start.epochs._replace(batch_size=min(start.epochs.batch_size, n_rows))
    state = np.vstack([start.problem.network.weights, start.moments])
    trainer, _ = shard.local().trainer(start.problem, start.rule, epochs)
    trainer.load(*state)
    trainer.steps = start.steps
    order = stream.permutation(n_rows) if epochs.shuffle else None
    factors = _resampled(start.factors, -(-n_rows // epochs.batch_size))
    with trainer:
        loss = trainer.epoch(order, start.rate, factors, int.from_bytes(stream.bytes(8)))
    trainer.store(*state)
    return share * loss, share * state, share * trainer.steps


def _resampled(factors: Floats | None, n_steps: int) -> Floats | None:
    if factors is None:
        return None
    return factors[np.arange(n_steps) * len(factors) // n_steps].astype(FLOAT64)
