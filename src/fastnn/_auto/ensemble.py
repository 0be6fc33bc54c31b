"""Training an ensemble: screening fits, model selection, and one member for each fold."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, cycle, islice, product
from math import inf
from threading import Event
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from fastnn._auto import recipe
from fastnn._auto.importance import Importance, permutation_importance
from fastnn._auto.member import Member, train_member
from fastnn._auto.recipe import Variant
from fastnn._auto.task import FoldSplit, Task
from fastnn._basics.arrays import Floats
from fastnn._basics.threads import thread_count
from fastnn._model.network import Network
from fastnn._train.stopping import Monitor

_GRACE_SECONDS = 0.2  # The importances may still be measured for this long after the deadline.
# Screening and model selection hold out about one row in this many, however many folds there are.
_SELECTION_FOLDS = 6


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
        n_weights = task.encoder.width * recipe.RECIPE.hidden[0]
        work = 3 * recipe.RECIPE.min_epochs * len(task.folds) * n_weights * n_members
        self._n_threads = thread_count(n_threads, work)
        # Variants are compared on the first folds, and the networks of those trials are reused.
        self._n_trial_folds = max(n_members // _SELECTION_FOLDS, 1)
        self._trials: dict[Variant, list[Member | None]] = {}

    def train(self, deadline: float) -> Generator[Member, None, None]:
        """Yield the last screening fit, and then the members that are finished in time.

        Closing the generator stops those that are still training.
        """
        with self._workers(deadline) as workers:
            # Only the main thread sees Ctrl-C, so even this serial step runs in the pool.
            screening_fit = workers.pool.submit(self._measure_importance, workers).result()
            yield self._reported("Screening fit", screening_fit)
            candidates = self._select_columns(workers)
            variants = self._select_variants(candidates, workers)
            yield from self._train_members(variants, workers)

    def _measure_importance(self, workers: _Workers) -> Member:
        """Set `importance` from a few short screening fits, and return the last of them.

        Each fit scales its features by the importance that the earlier ones found.
        """
        task, workers = self.task, workers._replace(n_threads=self._n_threads)
        importance: Importance | None = None
        # Negative indices count from the last fold, since model selection uses the first ones.
        for count in range(1, recipe.RECIPE.n_screening_fits + 1):
            split = task.split(-count, _SELECTION_FOLDS)
            fit = self._train(recipe.RECIPE.screening, -count, split, importance, workers)
            if count > 1 and not fit.is_finished:
                break
            deadline = -inf if workers.cancelled.is_set() else workers.deadline + _GRACE_SECONDS
            found = permutation_importance(fit.network, task, split, deadline, self._n_threads)
            if importance is not None:
                found = importance.pooled(found, count, task.stops_on_validation)
            self.importance = importance = found
            last_fit = fit
            if workers.should_stop():
                break
        return last_fit

    def _select_columns(self, workers: _Workers) -> list[Variant]:
        """Return the candidate variants. All drop the insignificant columns if that clearly wins.

        Otherwise one more candidate drops them, and competes with the rest.
        """
        variants = list(recipe.RECIPE.variants[: self._n_members])
        if not self.importance.insignificant(recipe.RECIPE.significance).any():
            return variants
        dropping = [variant._replace(drops_columns=True) for variant in variants]
        if self._select_variants([variants[0], dropping[0]], workers) == dropping[:1]:
            return dropping
        return variants + dropping[:1]

    def _select_variants(self, variants: list[Variant], workers: _Workers) -> list[Variant]:
        """Train the variants on the first folds, and return the best and those that tie with it."""
        new = [variant for variant in variants if variant not in self._trials]
        members = self._train_jobs(list(product(new, range(self._n_trial_folds))), workers)
        self._trials |= {variant: list(islice(members, self._n_trial_folds)) for variant in new}
        return best_variants({each: self._trials[each] for each in variants}, recipe.RECIPE.tie)

    def _train_members(self, variants: list[Variant], workers: _Workers) -> Iterator[Member]:
        """Yield a member for each fold. The variants take the folds in rotation."""
        jobs = list(zip(cycle(variants), range(self._n_members)))
        reused = [self._trials[variant][fold] for variant, fold in jobs[: self._n_trial_folds]]
        new = self._train_jobs(jobs[self._n_trial_folds :], workers)
        for number, member in enumerate(chain(reused, new), 1):
            if member is not None:
                yield self._reported(f"Member {number} of {self._n_members}", member)

    def train_on(self, splits: list[FoldSplit], variant: Variant, deadline: float) -> list[Network]:
        """Train one more network on each split, for forward validation, until the deadline."""
        with self._workers(deadline) as workers:
            futures = [
                workers.pool.submit(self._train, variant, i, split, self.importance, workers)
                for i, split in enumerate(splits)
            ]
            return [future.result().network for future in futures]

    def _train_jobs(
        self, jobs: list[tuple[Variant, int]], workers: _Workers
    ) -> Iterator[Member | None]:
        """Train each variant on its fold, in parallel. One that misses the deadline gives None."""

        def run(job: tuple[Variant, int]) -> Member | None:
            if workers.should_stop():
                return None
            variant, fold = job
            member = self._train(variant, fold, self.task.split(fold), self.importance, workers)
            return member if member.is_finished else None

        return workers.pool.map(run, jobs)

    def _train(
        self,
        variant: Variant,
        index: int,
        split: FoldSplit,
        importance: Importance | None,
        workers: _Workers,
    ) -> Member:
        return train_member(
            self.task,
            split,
            variant,
            importance,
            seed=self._seeds[index % len(self._seeds)],
            n_threads=workers.n_threads,
            deadline=workers.deadline,
            observer=workers,
        )

    @contextmanager
    def _workers(self, deadline: float) -> Iterator[_Workers]:
        n_workers, cancelled = min(self._n_threads, self._n_members), Event()
        with ThreadPoolExecutor(n_workers) as pool:
            try:
                yield _Workers(pool, self._n_threads // n_workers, deadline, cancelled)
            finally:  # After Ctrl-C, the pool would otherwise wait for every network to finish.
                cancelled.set()

    def _reported(self, name: str, member: Member) -> Member:
        if self._verbose:
            print(f"{name}: {member.report}", flush=True)
        return member


class _Workers(NamedTuple):
    """A thread pool for training networks. As their `Observer`, it stops them once cancelled."""

    pool: ThreadPoolExecutor
    n_threads: int  # for each network
    deadline: float
    cancelled: Event

    def should_stop(self) -> bool:
        return self.cancelled.is_set() or monotonic() > self.deadline

    def begin(self) -> None:
        pass

    def end(self, monitor: Monitor, copy_weights: Callable[[], Floats]) -> bool:
        return self.cancelled.is_set()


def best_variants(trials: dict[Variant, list[Any]], tie: float) -> list[Variant]:
    """Return the variant with the least error, and then those that a paired test ties with it.

    Variants are compared on the folds that the first one finished, and must have finished those.
    """
    n_folds = [*next(iter(trials.values())), None].index(None)
    if not n_folds:
        return [variant for variant, members in trials.items() if members[0]][:1]
    errors = {
        variant: np.concatenate([member.block_errors for member in members[:n_folds]])
        for variant, members in trials.items()
        if all(members[:n_folds])
    }
    order = sorted(errors, key=lambda variant: errors[variant].mean())
    excess = {variant: errors[variant] - errors[order[0]] for variant in order}
    return [each for each, e in excess.items() if e.mean() <= tie * e.std() / len(e) ** 0.5]
