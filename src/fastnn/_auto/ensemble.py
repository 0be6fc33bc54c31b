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
_MIN_ROWS_PER_GROUP = 8  # With fewer rows for each group of features, members share no importance.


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
        self._n_screening_fits = min(recipe.RECIPE.n_screening_fits, n_members)
        screening = recipe.RECIPE.screening
        n_weights = task.encoder.width * screening.hidden[0]
        self._n_threads = thread_count(n_threads, 50 * len(task.folds) * n_weights * n_members)

    def train(self, deadline: float) -> Generator[Member, None, None]:
        """Yield the last screening fit, and then the members that are finished in time.

        The first member may be unfinished, if it has trained for longer than the screening fit.
        Closing the generator stops those that are still training.
        """
        splits = [self.task.split(~i, _SCREENING_FOLDS) for i in range(self._n_screening_fits)]
        with self._workers(deadline) as (pool, limits):
            # Only the main thread sees Ctrl-C, so even this serial step runs in the pool.
            alone = limits._replace(n_threads=self._n_threads)
            self.importance, screening_fit = pool.submit(self._screen, splits, alone).result()
            yield self._reported("Screening fit", screening_fit)
            variants = recipe.RECIPE.variants_for(self._n_members)
            if self._gains_from_dropping_columns(pool, limits):
                variants = tuple(variant._replace(drops_columns=True) for variant in variants)

            def run(fold: int) -> Member | None:
                if limits.are_reached():
                    return None
                split = self.task.split(fold)
                importance = self._importance_for(fold, split, limits)
                return self._train(variants, fold, split, importance, limits)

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

    def _screen(self, splits: list[FoldSplit], limits: Limits) -> tuple[Importance, Member]:
        """Return the importance from a short screening fit on each split, and the last such fit.

        Each fit scales its features by the importance that the earlier ones found.
        """
        importance: Any = None
        for count, split in enumerate(splits, 1):
            fit = self._train([recipe.RECIPE.screening], -count, split, importance, limits)
            if count > 1 and not fit.is_finished:
                break
            deadline = -inf if limits.is_cancelled() else limits.deadline + _GRACE_SECONDS
            network, on_same_rows = fit.networks[0], split.held_out[0] == splits[0].held_out[0]
            found = permutation_importance(network, self.task, split, deadline, limits.n_threads)
            importance = found if count == 1 else importance.pooled(found, count, on_same_rows)
            last_fit = fit
            if limits.are_reached():
                break
        return importance, last_fit

    def _importance_for(self, fold: int, split: FoldSplit, limits: Limits) -> Importance:
        """Return the importance that scales a member's features.

        Among many columns, some fit the held-out rows by chance. Favouring those would make the
        score and the error bars look too good, so a member then screens its own training rows.
        """
        folds = self.task.folds[split.training]
        inner = np.unique(folds)
        n_groups = np.count_nonzero(self.importance.widths)
        if len(self.task.training_rows) >= _MIN_ROWS_PER_GROUP * n_groups or len(inner) < 2:
            return self.importance
        held_out = (folds == each for each in np.roll(inner, -fold)[: self._n_screening_fits])
        splits = [FoldSplit(split.training[~rows], split.training[rows]) for rows in held_out]
        return self._screen(splits, limits)[0]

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
