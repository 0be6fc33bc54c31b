"""Training an ensemble: a pilot, a race between variants, and cross-validation members."""

from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice, product
from math import inf, isfinite
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from fastnn._auto import recipe
from fastnn._auto.members import as_votes
from fastnn._auto.preparation import Task
from fastnn._auto.recipe import Variant
from fastnn._auto.relevance import measure_worth
from fastnn._basics.arrays import FLOAT32, Floats, Indices
from fastnn._basics.threads import thread_count
from fastnn._model.functions import Loss
from fastnn._model.network import Network, answer, with_scaling, with_weights
from fastnn._model.scaling import Scaling
from fastnn._train.local import Local
from fastnn._train.problem import Objective, Problem
from fastnn._train.stopping import Monitor, Stop, Watch
from fastnn._train.train import Settings, train

_GRACE = 0.2  # the seconds past the deadline in which the columns' worth may still be measured
_FEW_FOLDS = 6  # pilots and races are judged on one row in so many, however many members there are
_BLOCKS = 24  # of held-out rows, whose errors show how sure a difference is


class Member(NamedTuple):
    """A network at its best epoch, the rows that it was not trained on, and its votes for them."""

    network: Network
    held_out: Indices
    votes: Floats
    errors: Floats  # on blocks of those rows, times their mean weight
    is_finished: bool
    report: str


class Ensemble:
    """One run. Each member trains on all the rows but those that it is judged on.

    Short pilots go first, and find what each column is worth. The first member is the best of
    several variants, and those that came close to it take turns at the rest.
    """

    worth: Any = None  # once there is a pilot

    def __init__(self, task: Task, seeds: Indices, deadline: float, verbose: bool) -> None:
        """Take a seed for each member, and a last one for the first pilot."""
        self._task, self._recipe = task, recipe.RECIPE
        self._seeds, self._deadline, self._verbose = seeds, deadline, verbose

    def train(self, n_threads: int | None) -> Generator[Member, None, None]:
        """Yield a pilot as far as it got, and then the members that are finished in time.

        Closing the generator calls off those that are still training.
        """
        n_members, task, settings = len(self._seeds) - 1, self._task, self._recipe
        n_weights = task.examples.inputs.n_columns * settings.hidden[0]
        work = 3 * settings.least_epochs * len(task.folds) * n_weights
        n_threads = thread_count(n_threads, work * n_members)
        n_workers = min(n_threads, n_members)
        n_each = n_threads // n_workers
        n_raced = max(n_members // _FEW_FOLDS, 1)
        trials: dict[Variant, list[Any]] = {}

        def train_member(job: tuple[Variant, int]) -> Member | None:
            if monotonic() > self._deadline:
                return None
            member = self._train(*job, task.held_out(job[1], len(task.folds)), n_each)
            return member if member.is_finished else None

        def race(variants: list[Variant]) -> list[Variant]:
            new = [variant for variant in variants if variant not in trials]
            results = pool.map(train_member, product(new, range(n_raced)))
            trials.update({variant: list(islice(results, n_raced)) for variant in new})
            return _leaders({variant: trials[variant] for variant in variants}, settings.tie)

        with ThreadPoolExecutor(n_workers) as pool:
            try:
                yield self._announced("Pilot", pool.submit(self._fly_pilots, n_threads).result())
                variants = list(settings.variants[:n_members])
                if self.worth.doubtful(settings.proof).any():
                    selective = [variant._replace(is_selective=True) for variant in variants]
                    is_proved = race([variants[0], selective[0]]) == selective[:1]
                    variants = selective if is_proved else variants + selective[:1]
                turns = list(zip(cycle(race(variants)), range(n_members)))
                later = pool.map(train_member, turns[n_raced:])
                for variant, i in turns:
                    if member := trials[variant][i] if i < n_raced else next(later):
                        yield self._announced(f"Member {i + 1} of {n_members}", member)
            finally:  # after Ctrl-C, the pool would wait for them all
                self._deadline = -inf

    def _fly_pilots(self, n_threads: int) -> Member:
        """Let each pilot profit from the worth that those before it found, and return the last."""
        task, pilots = self._task, list[Member]()
        while not pilots or (len(pilots) < self._recipe.n_pilots and monotonic() < self._deadline):
            i = -1 - len(pilots)  # from the other end than the race, which should be on fresh rows
            pilot = self._train(self._recipe.pilot, i, task.held_out(i, _FEW_FOLDS), n_threads)
            if pilots and not pilot.is_finished:
                break
            pilots.append(pilot)
            deadline = self._deadline + _GRACE
            worth = measure_worth(pilot.network, task, pilot.held_out, deadline, n_threads)
            self.worth = (
                self.worth.pooled(worth, len(pilots), task.has_validation) if self.worth else worth
            )
        return pilots[-1]

    def begin(self) -> None:
        """Be an `Observer` of every member."""

    def end(self, monitor: Monitor, copy_weights: Callable[[], Floats]) -> bool:
        """Stop a member once the fit is called off."""
        return self._deadline == -inf

    def _announced(self, name: str, member: Member) -> Member:
        if self._verbose:
            print(f"{name}: {member.report}", flush=True)
        return member

    def _loss(self) -> Loss:
        """Smooth the labels, but give no class more than a quarter of its own share that way."""
        if self._task.output != "softmax":
            return self._task.loss
        shares = np.bincount(self._task.examples.targets, self._task.examples.weights)
        smoothing = min(self._recipe.label_smoothing, float(shares.min() / shares.mean()) / 4)
        return Loss(smoothing=smoothing)

    def _judge(self, network: Network, rows: Indices, n_threads: int) -> Objective:
        """Judge a classifier by its squared error, which a few confident mistakes do not rule."""
        task = self._task
        loss = Loss("squared_error") if task.output in ("softmax", "logistic") else task.loss
        return Local(task.examples, n_threads, rows).objective(Problem(network, loss), FLOAT32)

    def _train(self, variant: Variant, i: int, is_held_out: Any, n_threads: int) -> Member:
        task, start = self._task, monotonic()
        stream = np.random.RandomState(self._seeds[i % len(self._seeds)])
        hidden = [variant.width * size for size in self._recipe.hidden]
        sizes = (task.examples.inputs.n_columns, *hidden, task.n_outputs)
        network = Network(sizes, "relu", task.output, dtype=FLOAT32, random_state=stream)
        network.coefs[0][:] *= variant.first_gain
        scaling = None
        if self.worth:
            muted = variant.is_selective and self.worth.doubtful(self._recipe.proof)
            gains = self.worth.gains(variant.focus, muted)
            scaling = Scaling(np.zeros_like(gains), 1 / gains)
        network = with_scaling(network, task.features.reading(scaling), None)

        rows, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
        validation = recipe.judge_by(self._judge(network, held_out, n_threads))
        watch = Watch(0.0, inf, validation=validation, deadline=self._deadline, observer=self)
        weights, _, stop, monitor, *_ = train(
            Problem(network, self._loss()),
            Settings(self._recipe.descent(variant, len(rows), stream), watch),
            Local(task.examples, n_threads, rows),
        )
        if not isfinite(monitor.best_score):
            raise ValueError("Training diverged in its first epoch.")

        blocks = np.array_split(held_out, min(_BLOCKS, len(held_out)))
        errors = np.array([self._judge(network, block, 1).value(weights) for block in blocks])
        errors *= [task.examples.total_weight(block) / len(block) for block in blocks]
        network = with_scaling(with_weights(network, weights), scaling, None).folded()
        logits = answer(network, task.features.rows(), "logits", FLOAT32, n_threads, held_out)
        name = variant.name + variant.is_selective * " on proved columns"
        report = (
            f"held-out error {-monitor.best_score:.4f} in epoch {np.nanargmax(monitor.scores) + 1} "
            f"of {len(monitor.scores)}, {name}, {monotonic() - start:.1f} s"
        )
        votes = as_votes(logits, task.output)
        return Member(network, held_out, votes, errors, stop is not Stop.MAX_TIME, report)


def _leaders(race: dict[Variant, list[Any]], tie: float) -> list[Variant]:
    """Return the variant with the least error, and then those that a paired test ties with it.

    Only those count that finished on as many folds as the first.
    """
    n_folds = [*next(iter(race.values())), None].index(None)
    if not n_folds:
        return [variant for variant, trials in race.items() if trials[0]][:1]
    errors = {
        variant: np.concatenate([trial.errors for trial in trials[:n_folds]])
        for variant, trials in race.items()
        if all(trials[:n_folds])
    }
    order = sorted(errors, key=lambda variant: errors[variant].mean())
    gaps = {variant: errors[variant] - errors[order[0]] for variant in order}
    return [each for each, gap in gaps.items() if gap.mean() <= tie * gap.std() / len(gap) ** 0.5]
