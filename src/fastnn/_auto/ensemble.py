"""Training an ensemble: a pilot, a race between variants, and cross-validation members."""

from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, product
from math import inf, isfinite
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from fastnn._auto import recipe
from fastnn._auto.encoding import Features
from fastnn._auto.members import as_votes
from fastnn._auto.recipe import Variant
from fastnn._auto.relevance import Worth, measure_worth
from fastnn._basics.arrays import FLOAT32, Floats, Indices
from fastnn._basics.threads import thread_count
from fastnn._model.examples import Examples
from fastnn._model.functions import Loss
from fastnn._model.network import Network, answer, with_scaling, with_weights
from fastnn._model.scaling import Scaling
from fastnn._train.local import Local
from fastnn._train.problem import Objective, Problem
from fastnn._train.stopping import Monitor, Stop, Watch
from fastnn._train.train import Settings, train

VALIDATION = -1
_GRACE = 0.2  # the seconds past the deadline in which the columns' worth may still be measured
_RACE_EVERY = 6  # one fold in so many is raced on
_BLOCKS = 24  # of held-out rows, whose errors show how sure a difference is


class Member(NamedTuple):
    """A network at its best epoch, the rows that it was not trained on, and its votes for them."""

    network: Network
    held_out: Indices
    votes: Floats
    errors: Floats  # on blocks of those rows
    is_finished: bool
    report: str


class Task(NamedTuple):
    """The encoded rows, and what is to be learnt from them."""

    features: Features
    bounds: list[int]  # of each column's features
    examples: Examples
    output: str
    n_outputs: int
    loss: Loss
    folds: Indices  # with VALIDATION for the rows of a validation set

    def held_out(self, i: int) -> Any:
        """Mark the rows that network i is judged on: the validation set, or else its own fold."""
        has_validation = self.folds[-1] == VALIDATION
        return self.folds == (VALIDATION if has_validation else i % (self.folds.max() + 1))


class Ensemble:
    """One run. Each member trains on all the rows but those that it is judged on.

    A short pilot goes first. The members see the columns that mattered to it enlarged. The first
    member is the best of several variants, and those that came close take turns at the rest.
    """

    worth: Worth  # known once the pilot is

    def __init__(self, task: Task, seeds: Indices, deadline: float, verbose: bool) -> None:
        """Take a seed for each member, and a last one for the pilot."""
        self._task, self._recipe = task, recipe.RECIPE
        self._seeds, self._deadline, self._verbose = seeds, deadline, verbose

    def train(self, n_threads: int | None) -> Generator[Member, None, None]:
        """Yield the pilot as far as it got, and then the members that are finished in time.

        Closing the generator calls off those that are still training.
        """
        n_members, task, settings = len(self._seeds) - 1, self._task, self._recipe
        n_weights = task.examples.inputs.n_columns * settings.hidden[0]
        work = 3 * settings.least_epochs * len(task.folds) * n_weights
        n_threads = thread_count(n_threads, work * n_members)
        n_workers = min(n_threads, n_members)

        def train_member(job: tuple[Variant, int]) -> Member | None:
            if monotonic() > self._deadline:
                return None
            member = self._train(*job, n_threads // n_workers)
            return member if member.is_finished else None

        with ThreadPoolExecutor(n_workers) as pool:
            try:
                pilot = pool.submit(self._train, settings.pilot, n_members, n_threads).result()
                self.worth = measure_worth(
                    pilot.network, *task[:3], pilot.held_out, self._deadline + _GRACE, n_threads
                )
                yield self._announced("Pilot", pilot)

                variants, n_raced = settings.variants[:n_members], max(n_members // _RACE_EVERY, 1)
                trials = list(pool.map(train_member, product(variants, range(n_raced))))
                race = {each: trials[i * n_raced :][:n_raced] for i, each in enumerate(variants)}
                best = _leaders(race, settings.tie)
                turns = list(zip(cycle(best), range(n_members)))
                later = pool.map(train_member, turns[n_raced:])
                for variant, i in turns:
                    if member := race[variant][i] if i < n_raced else next(later):
                        yield self._announced(f"Member {i + 1} of {n_members}", member)
            finally:  # after Ctrl-C, the pool would wait for them all
                self._deadline = -inf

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

    def _train(self, variant: Variant, i: int, n_threads: int) -> Member:
        task, start, stream = self._task, monotonic(), np.random.RandomState(self._seeds[i])
        hidden = [variant.width * size for size in self._recipe.hidden]
        sizes = (task.examples.inputs.n_columns, *hidden, task.n_outputs)
        network = Network(sizes, "relu", task.output, dtype=FLOAT32, random_state=stream)
        network.coefs[0][:] *= variant.first_gain
        gains = self.worth.gains(variant.focus) if variant.focus else None
        scaling = None if gains is None else Scaling(np.zeros_like(gains), 1 / gains)
        network = with_scaling(network, task.features.reading(scaling), None)

        is_held_out = task.held_out(i)
        rows, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
        validate = recipe.judge_by(self._judge(network, held_out, n_threads))
        watch = Watch(0.0, inf, validate=validate, deadline=self._deadline, observer=self)
        weights, _, stop, monitor, *_ = train(
            Problem(network, self._loss()),
            Settings(self._recipe.descent(variant, len(rows), stream), watch),
            Local(task.examples, n_threads, rows),
        )
        if not isfinite(monitor.best_score):
            raise ValueError("Training diverged in its first epoch.")

        blocks = np.array_split(held_out, min(_BLOCKS, len(held_out)))
        errors = np.array([self._judge(network, block, 1).value(weights) for block in blocks])
        network = with_scaling(with_weights(network, weights), scaling, None).folded()
        logits = answer(network, task.features.rows(), "logits", FLOAT32, n_threads, held_out)
        report = (
            f"held-out error {-monitor.best_score:.4f} in epoch {np.nanargmax(monitor.scores) + 1} "
            f"of {len(monitor.scores)}, {variant.name}, {monotonic() - start:.1f} s"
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
