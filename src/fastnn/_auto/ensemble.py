"""Training an ensemble: screening fits, the choice among variants, and one member for each fold."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle, islice, product
from math import inf, isfinite
from threading import Event
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from fastnn._auto import recipe
from fastnn._auto.importance import Importance, permutation_importance
from fastnn._auto.recipe import Variant
from fastnn._auto.targets import predictions_from
from fastnn._auto.task import Split, Task
from fastnn._basics.arrays import FLOAT32, Floats, Indices
from fastnn._basics.threads import thread_count
from fastnn._model.examples import Examples
from fastnn._model.functions import Loss
from fastnn._model.network import Network, forward_pass, with_scaling, with_weights
from fastnn._model.scaling import Scaling
from fastnn._train.local import Local
from fastnn._train.problem import Objective, Problem
from fastnn._train.stopping import Monitor, Stop, StoppingCriteria
from fastnn._train.train import Settings, train

_GRACE_SECONDS = 0.2  # The importances may still be measured for this long after the deadline.
# Screening and the choice among variants hold out one row in so many, however many folds there are.
_FEW_FOLDS = 6
_ERROR_BLOCKS = 24  # The errors on blocks of held-out rows show how sure a difference is.


class Member(NamedTuple):
    """A network at its best epoch, and its predictions for the rows that it held out."""

    network: Network
    variant: Variant
    held_out: Indices
    predictions: Floats
    block_errors: Floats  # each times the mean weight of its block
    is_finished: bool
    report: str


class _Workers(NamedTuple):
    """Trains networks side by side. As their `Observer`, it stops them once it is cancelled."""

    pool: ThreadPoolExecutor
    n_threads: int  # for each network
    deadline: float
    cancelled: Event

    def is_late(self) -> bool:
        return self.cancelled.is_set() or monotonic() > self.deadline

    def begin(self) -> None:
        pass

    def end(self, monitor: Monitor, copy_weights: Callable[[], Floats]) -> bool:
        return self.cancelled.is_set()


class Ensemble:
    """The training of one ensemble. It takes a seed for each member, and one more."""

    def __init__(self, task: Task, seeds: Indices, n_threads: int | None, verbose: bool) -> None:
        self._task, self._recipe, self._seeds, self._verbose = task, recipe.RECIPE, seeds, verbose
        self._n_members = len(seeds) - 1
        n_weights = task.encoder.width * self._recipe.hidden[0]
        work = 3 * self._recipe.least_epochs * len(task.folds) * n_weights * self._n_members
        self._n_threads = thread_count(n_threads, work)
        self._n_trial_folds = max(self._n_members // _FEW_FOLDS, 1)
        self._trials: dict[Variant, list[Any]] = {}
        self.importance: Any = None  # an `Importance`, after the first screening fit

    def train(self, deadline: float) -> Generator[Member, None, None]:
        """Yield the last screening fit, and then the members that are finished in time.

        Closing the generator stops those that are still training.
        """
        with self._workers(deadline) as workers:
            # Only the main thread sees Ctrl-C, so it must be free while a network trains.
            screening = workers.pool.submit(self._screen_columns, workers).result()
            yield self._reported("Screening fit", screening)
            variants = self._best_variants(self._candidates(workers), workers)
            for i, member in enumerate(self._train_members(variants, workers)):
                if member is not None:
                    yield self._reported(f"Member {i + 1} of {self._n_members}", member)

    def train_on(self, splits: list[Split], variant: Variant, deadline: float) -> list[Network]:
        """Train one more network on each split, as far as the deadline allows."""
        with self._workers(deadline) as workers:
            jobs = [
                workers.pool.submit(self._train, variant, i, split, workers)
                for i, split in enumerate(splits)
            ]
            return [job.result().network for job in jobs]

    @contextmanager
    def _workers(self, deadline: float) -> Iterator[_Workers]:
        n_workers, cancelled = min(self._n_threads, self._n_members), Event()
        with ThreadPoolExecutor(n_workers) as pool:
            try:
                yield _Workers(pool, self._n_threads // n_workers, deadline, cancelled)
            finally:  # After Ctrl-C, the pool would otherwise wait for every network to finish.
                cancelled.set()

    def _screen_columns(self, workers: _Workers) -> Member:
        """Measure the importances by short fits, each of which uses those found before it."""
        task, fits = self._task, list[Member]()
        workers = workers._replace(n_threads=self._n_threads)
        while not fits or (len(fits) < self._recipe.n_screening_fits and not workers.is_late()):
            i = -1 - len(fits)  # The first folds are kept for the choice among variants.
            split = task.split(i, _FEW_FOLDS)
            fit = self._train(self._recipe.screening, i, split, workers)
            if fits and not fit.is_finished:
                break
            fits.append(fit)
            deadline = -inf if workers.cancelled.is_set() else workers.deadline + _GRACE_SECONDS
            found = permutation_importance(fit.network, task, split, deadline, self._n_threads)
            if self.importance is not None:
                found = self.importance.pooled(found, len(fits), task.stops_on_validation)
            self.importance = found
        return fits[-1]

    def _candidates(self, workers: _Workers) -> list[Variant]:
        """Return the variants to try. They all leave out doubtful columns if that clearly wins."""
        variants = list(self._recipe.variants[: self._n_members])
        if not self.importance.doubtful(self._recipe.significance).any():
            return variants
        selective = [variant._replace(is_selective=True) for variant in variants]
        if self._best_variants([variants[0], selective[0]], workers) == selective[:1]:
            return selective
        return variants + selective[:1]

    def _best_variants(self, variants: list[Variant], workers: _Workers) -> list[Variant]:
        """Train the variants on the first folds, and return the best and those that tie with it."""
        new = [variant for variant in variants if variant not in self._trials]
        members = self._in_parallel(list(product(new, range(self._n_trial_folds))), workers)
        self._trials |= {variant: list(islice(members, self._n_trial_folds)) for variant in new}
        return leading_variants({each: self._trials[each] for each in variants}, self._recipe.tie)

    def _train_members(self, variants: list[Variant], workers: _Workers) -> Iterator[Member | None]:
        """Let the variants take turns at the folds. The first folds have their members already."""
        turns = list(zip(cycle(variants), range(self._n_members)))
        later = self._in_parallel(turns[self._n_trial_folds :], workers)
        yield from (self._trials[variant][i] for variant, i in turns[: self._n_trial_folds])
        yield from later

    def _in_parallel(
        self, jobs: list[tuple[Variant, int]], workers: _Workers
    ) -> Iterator[Member | None]:
        """Train each variant on its fold. A member that is not finished in time is None."""

        def run(job: tuple[Variant, int]) -> Member | None:
            if workers.is_late():
                return None
            member = self._train(*job, self._task.split(job[1]), workers)
            return member if member.is_finished else None

        return workers.pool.map(run, jobs)

    def _reported(self, name: str, member: Member) -> Member:
        if self._verbose:
            print(f"{name}: {member.report}", flush=True)
        return member

    def _train(self, variant: Variant, i: int, split: Split, workers: _Workers) -> Member:
        """Train network i, and keep its best epoch."""
        task, start, n_threads = self._task, monotonic(), workers.n_threads
        features = task.features_for(split.training)
        examples = task.examples(features)
        rng = np.random.RandomState(self._seeds[i % len(self._seeds)])
        scaling = self._feature_scaling(variant)
        network = with_scaling(
            self._new_network(variant, rng), features.input_scaling(scaling), None
        )

        held_out_error = self._error(network, Local(examples, n_threads, split.held_out))
        validation = recipe.by_lowest_loss(held_out_error)
        criteria = StoppingCriteria(
            0.0, inf, validation=validation, deadline=workers.deadline, observer=workers
        )
        weights, _, stop, monitor, *_ = train(
            Problem(network, self._loss(examples)),
            Settings(self._recipe.descent(variant, len(split.training), rng), criteria),
            Local(examples, n_threads, split.training),
        )
        if not isfinite(monitor.best_score):
            raise ValueError("Training diverged in its first epoch.")

        blocks = np.array_split(split.held_out, min(_ERROR_BLOCKS, len(split.held_out)))
        errors = [
            self._error(network, Local(examples, 1, block)).value(weights)
            * (examples.total_weight(block) / len(block))
            for block in blocks
        ]
        network = with_scaling(with_weights(network, weights), scaling, None).folded()
        logits = forward_pass(
            network, features.rows(), "logits", FLOAT32, n_threads, split.held_out
        )
        predictions = predictions_from(logits, network.output, task.targets.units)
        name = variant.name + variant.is_selective * " on significant columns"
        report = (
            f"held-out error {-monitor.best_score:.4f} in epoch {np.nanargmax(monitor.scores) + 1} "
            f"of {len(monitor.scores)}, {name}, {monotonic() - start:.1f} s"
        )
        is_finished = stop is not Stop.MAX_TIME
        return Member(
            network, variant, split.held_out, predictions, np.array(errors), is_finished, report
        )

    def _new_network(self, variant: Variant, rng: np.random.RandomState) -> Network:
        targets, hidden = self._task.targets, [variant.width * n for n in self._recipe.hidden]
        sizes = (self._task.encoder.width, *hidden, targets.n_outputs)
        network = Network(sizes, "relu", targets.output, dtype=FLOAT32, random_state=rng)
        network.coefs[0][:] *= variant.first_gain
        return network

    def _feature_scaling(self, variant: Variant) -> Scaling | None:
        """Scale the features by their importance, so that a network learns first what matters."""
        importance: Importance | None = self.importance
        if importance is None:
            return None
        muted = importance.unneeded(self._recipe.optional_significance)
        if variant.is_selective:
            muted = importance.doubtful(self._recipe.significance)
        gains = importance.gains(variant.focus, muted)
        return Scaling(np.zeros_like(gains), 1 / gains)

    def _loss(self, examples: Examples) -> Loss:
        """Smooth the labels, but add to no class more than a quarter of its own frequency."""
        if self._task.targets.output != "softmax":
            return self._task.targets.loss
        totals = np.bincount(examples.targets, examples.weights)
        smoothing = min(self._recipe.label_smoothing, float(totals.min() / totals.mean()) / 4)
        return Loss(smoothing=smoothing)

    def _error(self, network: Network, rows: Local) -> Objective:
        """Score a classifier by its squared error, which a few confident mistakes do not rule."""
        classifies = network.output in ("softmax", "logistic")
        loss = Loss("squared_error") if classifies else self._task.targets.loss
        return rows.objective(Problem(network, loss), FLOAT32)


def leading_variants(trials: dict[Variant, list[Any]], tie: float) -> list[Variant]:
    """Return the variant with the least error, and then those that a paired test ties with it.

    Only those count that finished on as many folds as the first.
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
