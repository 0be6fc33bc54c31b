"""Training an ensemble: a few screening fits, and then one member for each fold."""

from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import inf
from threading import Event
from typing import Any

import numpy as np

from fastnn._auto import recipe
from fastnn._auto.importance import Importance, permutation_importance
from fastnn._auto.member import Member, train_member
from fastnn._auto.recipe import Variant
from fastnn._auto.snapshots import Limits
from fastnn._auto.task import FoldSplit, Task
from fastnn._basics.arrays import FLOAT32, Floats
from fastnn._basics.threads import thread_count
from fastnn._model.network import forward_pass

_GRACE_SECONDS = 0.2  # The importances may still be measured for this long after the deadline.
_SCREENING_FOLDS = 6  # A screening fit holds out about one row in this many, whatever the folds.


class EnsembleTrainer:
    """Trains the members of one ensemble. `train` lists the steps."""

    importance: Importance  # set by the screening fits

    def __init__(
        self,
        task: Task,
        n_members: int,
        rng: np.random.RandomState,
        n_threads: int | None,
        verbose: bool,
    ) -> None:
        self.task, self._n_members, self._verbose = task, n_members, verbose
        self._seeds = rng.randint(2**31 - 1, size=n_members + 1)
        screening = recipe.RECIPE.screening
        n_weights = task.encoder.width * screening.hidden[0]
        self._n_threads = thread_count(n_threads, 50 * len(task.folds) * n_weights * n_members)

    def train(self, deadline: float) -> Generator[Member, None, None]:
        """Yield the last screening fit, and then the members that are finished in time.

        The first member may be unfinished, if it has trained for longer than the screening fit.
        Closing the generator stops those that are still training.
        """
        with self._workers(deadline) as (pool, limits):
            # Only the main thread sees Ctrl-C, so even this serial step runs in the pool.
            screening_fit = pool.submit(self._measure_importance, limits).result()
            yield self._reported("Screening fit", screening_fit)
            variants = recipe.RECIPE.variants_for(self._n_members)
            if self._gains_from_dropping_columns(pool, limits):
                variants = tuple(variant._replace(drops_columns=True) for variant in variants)

            def run(fold: int) -> Member | None:
                if limits.are_reached():
                    return None
                return self._train(variants, fold, self.task.split(fold), self.importance, limits)

            for number, member in enumerate(pool.map(run, range(self._n_members)), 1):
                if member and (
                    member.is_finished or (number == 1 and member.n_steps > screening_fit.n_steps)
                ):
                    yield self._reported(f"Member {number} of {self._n_members}", member)

    def train_on(self, splits: list[FoldSplit], variant: Variant, deadline: float) -> list[Member]:
        """Train one variant on each split, for forward validation, until the deadline."""
        with self._workers(deadline) as (pool, limits):
            futures = [
                pool.submit(self._train, [variant], i, split, self.importance, limits)
                for i, split in enumerate(splits)
            ]
            return [future.result() for future in futures]

    def _measure_importance(self, limits: Limits) -> Member:
        """Set `importance` from a few short screening fits, and return the last of them.

        Each fit scales its features by the importance that the earlier ones found.
        """
        task, limits = self.task, limits._replace(n_threads=self._n_threads)
        importance: Importance | None = None
        for count in range(1, min(recipe.RECIPE.n_screening_fits, self._n_members) + 1):
            split = task.split(-count, _SCREENING_FOLDS)
            fit = self._train([recipe.RECIPE.screening], -count, split, importance, limits)
            if count > 1 and not fit.is_finished:
                break
            deadline = -inf if limits.is_cancelled() else limits.deadline + _GRACE_SECONDS
            found = permutation_importance(fit.networks[0], task, split, deadline, self._n_threads)
            if importance is not None:
                found = importance.pooled(found, count, task.stops_on_validation)
            self.importance = importance = found
            last_fit = fit
            if limits.are_reached():
                break
        return last_fit

    def _gains_from_dropping_columns(self, pool: ThreadPoolExecutor, limits: Limits) -> bool:
        """Say whether a screening fit gains a standard error without the insignificant columns.

        Many columns that are each insignificant, such as pixels, can still matter as a whole.
        """
        task, split = self.task, self.task.split(0, _SCREENING_FOLDS)
        insignificant = self.importance.insignificant(recipe.RECIPE.significance)
        if limits.are_reached() or not insignificant.any():
            return False
        y, rows = task.y[split.held_out], task.features_for(split.training).rows()
        weights: Any = task.targets.loss_weights(y, task.weights_of(split.held_out))

        def errors(drops_columns: bool) -> Floats:
            variant = recipe.RECIPE.screening._replace(drops_columns=drops_columns)
            network = self._train([variant], 0, split, self.importance, limits).networks[0]
            outputs = forward_pass(network, rows, "outputs", FLOAT32, 1, split.held_out)
            return weights * task.targets.errors(y, outputs)

        gains = np.subtract(*pool.map(errors, [False, True]))
        return bool(gains.mean() > gains.std() / len(gains) ** 0.5)

    def _train(
        self,
        variants: Sequence[Variant],
        index: int,
        split: FoldSplit,
        importance: Importance | None,
        limits: Limits,
    ) -> Member:
        seed = self._seeds[index % len(self._seeds)]
        return train_member(self.task, split, variants, importance, seed, limits)

    @contextmanager
    def _workers(self, deadline: float) -> Iterator[tuple[ThreadPoolExecutor, Limits]]:
        n_workers, cancelled = min(self._n_threads, self._n_members), Event()
        with ThreadPoolExecutor(n_workers) as pool:
            try:
                yield pool, Limits(self._n_threads // n_workers, deadline, cancelled.is_set)
            finally:  # After Ctrl-C, the pool would otherwise wait for every network to finish.
                cancelled.set()

    def _reported(self, name: str, member: Member) -> Member:
        if self._verbose:
            print(f"{name}: {member.report}", flush=True)
        return member
