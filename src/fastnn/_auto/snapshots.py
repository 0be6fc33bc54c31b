"""Training one network in cycles of doubling length, with a snapshot at the end of each.

The learning rate rises and then falls to zero in each cycle (Loshchilov and Hutter, 2017). Every
snapshot is thus a finished network, and the caller can stop as soon as they no longer improve.
"""

from collections.abc import Callable, Iterator
from time import monotonic
from typing import NamedTuple

import numpy as np

from fastnn._auto import recipe
from fastnn._auto.recipe import Variant
from fastnn._basics.arrays import Indices
from fastnn._model.functions import UpdateRule
from fastnn._model.network import Network, with_weights
from fastnn._train.local import Local
from fastnn._train.problem import EpochOptions, Problem
from fastnn._train.schedules import Schedule

_STEPS_AT_A_TIME = 400  # Between these, the training can be cancelled.
# These shorten the training where the batches are large, and where the table is tiny.
_MAX_ROWS, _MAX_EPOCHS = 1_000_000, 1000


class Limits(NamedTuple):
    """The threads and the time that a network may take."""

    n_threads: int | None
    deadline: float
    is_cancelled: Callable[[], bool] = bool

    def are_reached(self) -> bool:
        """Say whether the training must end now."""
        return self.is_cancelled() or monotonic() > self.deadline


class Snapshot(NamedTuple):
    """A network, and the steps that it has been trained for."""

    network: Network
    n_steps: int
    is_finished: bool  # False if the limits cut its cycle short


def train_in_cycles(
    problem: Problem, rows: Local, variant: Variant, rng: np.random.RandomState, limits: Limits
) -> Iterator[Snapshot]:
    """Yield a snapshot after each cycle, up to the variant's maximum number of steps."""
    n_rows, network = rows.n_rows, problem.network
    batch = min(int(np.clip(n_rows // 24, 16, recipe.RECIPE.max_batch_size)), n_rows)
    epoch = n_rows / batch
    max_steps = min(recipe.RECIPE.first_cycle * 2**variant.max_cycles, _MAX_ROWS / batch)
    max_steps = np.clip(max_steps, variant.max_epochs * epoch, _MAX_EPOCHS * epoch)
    # Adam divides the gradient by its deviation among batches, which is sqrt(n_rows / batch)
    # standard errors of the full gradient.
    rule = UpdateRule("adam", 0.9, 0.95, 1e-8, lasso=variant.lasso / epoch**0.5)
    trainer, epochs = rows.trainer(problem, rule, EpochOptions(variant.max_epochs, batch, rng))
    trainer.load(network.weights)
    stream, schedule = _RowStream(epochs), Schedule("one_cycle", variant.learning_rate, 0.0)
    # On a large table, a shorter cycle than an eighth of an epoch would never be the best.
    length, n_steps = max(recipe.RECIPE.first_cycle, int(epoch / 8)), 0
    while True:
        factors = schedule.factors(0, 1, length)
        assert factors is not None
        with trainer:
            for part in np.array_split(factors, -(-length // _STEPS_AT_A_TIME)):
                order, seconds = stream.take(len(part) * batch), limits.deadline - monotonic()
                trainer.epoch(order, variant.learning_rate, part, 0, seconds)
                if is_cut_short := limits.are_reached():
                    break
        if not trainer.is_finite():
            return
        snapshot = with_weights(network, network.weights)
        trainer.store(snapshot.weights)
        n_steps, length = n_steps + length, 2 * length
        yield Snapshot(snapshot, n_steps, not is_cut_short)
        if is_cut_short or n_steps + length > max_steps:
            return


class _RowStream:
    """The rows of one shuffled epoch after another, so that a cycle can have any length."""

    def __init__(self, epochs: Iterator[Indices | None]) -> None:
        self._epochs, self._left = epochs, np.empty(0, np.intp)

    def take(self, count: int) -> Indices:
        parts, n_rows = [self._left], len(self._left)
        while n_rows < count:
            parts.append(np.array(next(self._epochs)))  # The next shuffle reuses the array.
            n_rows += len(parts[-1])
        rows = np.concatenate(parts) if len(parts) > 1 else self._left
        self._left = rows[count:]
        return rows[:count]
