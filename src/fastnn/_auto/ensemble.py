"""One recipe for tables: cross-validation members, trained side by side."""

from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from math import inf, isfinite
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from fastnn._auto.encoding import Features
from fastnn._auto.relevance import Worth, measure_worth
from fastnn._basics.arrays import FLOAT32, Floats, Indices
from fastnn._basics.threads import thread_count
from fastnn._model.examples import Examples
from fastnn._model.functions import Loss, UpdateRule
from fastnn._model.network import Network, answer, with_scaling, with_weights
from fastnn._model.scaling import Scaling
from fastnn._train.local import Local
from fastnn._train.problem import Epochs, Problem
from fastnn._train.schedules import Schedule
from fastnn._train.stochastic import Descent, Optimizer
from fastnn._train.stopping import Monitor, Stop, Validator, Watch
from fastnn._train.train import Settings, train

VALIDATION = -1
_GRACE = 0.2  # the seconds past the deadline in which the columns' worth may still be measured


class Recipe(NamedTuple):
    """The settings of every member. docs/auto.md says what each is worth."""

    hidden: tuple[int, ...] = (256, 128)
    activation: str = "relu"
    peak_rate: float = 0.004
    weight_decay: float = 0.0
    dropout: float = 0.0
    label_smoothing: float = 0.1
    largest_batch: int = 128
    least_epochs: int = 16
    least_steps: int = 2500
    most_epochs: int = 150
    pilot_length: float = 1 / 3  # as a share of a member's epochs

    def descent(self, n_rows: int, length: float, stream: np.random.RandomState) -> Descent:
        """Give a small table small batches and more epochs, so that it gets enough steps."""
        batch = min(int(np.clip(n_rows // 24, 16, self.largest_batch)), n_rows)
        count = np.clip(self.least_steps * batch // n_rows, self.least_epochs, self.most_epochs)
        rule = UpdateRule("adam", 0.9, 0.95, 1e-8, self.weight_decay)
        optimizer = Optimizer(rule, Schedule("one_cycle", self.peak_rate, 0.0), self.peak_rate)
        return Descent(optimizer, Epochs(int(length * count), batch, stream, True, self.dropout))


RECIPE = Recipe()


class Member(NamedTuple):
    """A network at its best epoch, the rows that it was not trained on, and its logits for them."""

    network: Network
    held_out: Indices
    logits: Floats
    is_finished: bool


class Task(NamedTuple):
    """The encoded rows, and what is to be learnt from them."""

    features: Features
    bounds: list[int]  # of each column's features
    examples: Examples
    output: str
    n_outputs: int
    folds: Indices  # with VALIDATION for the rows of a validation set

    def held_out(self, i: int) -> Any:
        """Mark the rows that network i is judged on: the validation set, or else its own fold."""
        has_validation = self.folds[-1] == VALIDATION
        return self.folds == (VALIDATION if has_validation else i % (self.folds.max() + 1))


class Ensemble:
    """One run. Each member trains on all the rows but those that it is judged on.

    A short pilot goes first. The members see the columns that mattered to it enlarged.
    """

    worth: Worth  # known once the pilot is

    def __init__(self, task: Task, seeds: Indices, deadline: float, verbose: bool) -> None:
        """Take a seed for each member, and a last one for the pilot."""
        self._task, self._examples, self._output = task, task.examples, task.output
        self._sizes = (task.examples.inputs.n_columns, *RECIPE.hidden, task.n_outputs)
        self._seeds, self._deadline, self._verbose = seeds, deadline, verbose
        self._scaling: Scaling | None = None

    def train(self, n_threads: int | None) -> Generator[Member, None, None]:
        """Yield the pilot as far as it got, and then the members that are finished in time.

        Closing the generator calls off those that are still training.
        """
        n_members, task = len(self._seeds) - 1, self._task
        work = 3 * RECIPE.least_epochs * len(task.folds) * self._sizes[0] * self._sizes[1]
        n_threads = thread_count(n_threads, work * n_members)
        n_workers = min(n_threads, n_members)

        def train_member(i: int) -> Member | None:
            if monotonic() > self._deadline:
                return None
            return self._train(f"Member {i + 1} of {n_members}", i, 1, n_threads // n_workers)

        with ThreadPoolExecutor(n_workers) as pool:
            try:
                job = pool.submit(self._train, "Pilot", n_members, RECIPE.pilot_length, n_threads)
                pilot, deadline = job.result(), self._deadline + _GRACE
                self.worth = measure_worth(
                    pilot.network, *task[:3], pilot.held_out, deadline, n_threads
                )
                yield pilot
                gains = self.worth.gains()
                self._scaling = Scaling(np.zeros_like(gains), 1 / gains)
                members = pool.map(train_member, range(n_members))
                yield from (member for member in members if member and member.is_finished)
            finally:  # after Ctrl-C, the pool would wait for them all
                self._deadline = -inf

    def begin(self) -> None:
        """Be an `Observer` of every member."""

    def end(self, monitor: Monitor, copy_weights: Callable[[], Floats]) -> bool:
        """Stop a member once the fit is called off."""
        return self._deadline == -inf

    def _smoothing(self) -> float:
        """Smooth the labels, but give no class more than a quarter of its own share that way."""
        if self._output != "softmax":
            return 0.0
        shares = np.bincount(self._examples.targets, self._examples.weights)
        return min(RECIPE.label_smoothing, float(shares.min() / shares.mean()) / 4)

    def _reading(self) -> Scaling | None:
        """Return the scaling to train under, which also gives sparse rows their origin back."""
        if (origin := self._task.features.origin) is None:
            return self._scaling
        return Scaling(-origin, self._scaling.scale if self._scaling else np.ones_like(origin))

    def _train(self, name: str, i: int, length: float, n_threads: int) -> Member:
        start, stream = monotonic(), np.random.RandomState(self._seeds[i])
        network = Network(
            self._sizes, RECIPE.activation, self._output, dtype=FLOAT32, random_state=stream
        )
        network = with_scaling(network, self._reading(), None)
        is_held_out = self._task.held_out(i)
        rows, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
        validate = _squared_error(network, Local(self._examples, n_threads, held_out))
        watch = Watch(0.0, inf, validate=validate, deadline=self._deadline, observer=self)
        weights, _, stop, monitor, *_ = train(
            Problem(network, Loss(smoothing=self._smoothing())),
            Settings(RECIPE.descent(len(rows), length, stream), watch),
            Local(self._examples, n_threads, rows),
        )
        if not isfinite(monitor.best_score):
            raise ValueError("Training diverged in its first epoch.")
        if self._verbose:
            print(
                f"{name}: held-out error {-monitor.best_score:.4f} in epoch "
                f"{np.nanargmax(monitor.scores) + 1} of {len(monitor.scores)}, "
                f"{monotonic() - start:.1f} s\n",
                end="",  # one write, so that threads do not mix their lines
                flush=True,
            )
        network = with_scaling(with_weights(network, weights), self._scaling, None).folded()
        logits = answer(network, self._task.features.rows(), "logits", FLOAT32, n_threads, held_out)
        return Member(network, held_out, logits, stop is not Stop.MAX_TIME)


def _squared_error(network: Network, held_out: Local) -> Validator:
    """Judge a classifier too by its squared error, which a few confident mistakes do not rule."""
    name = "squared_error" if network.output == "softmax" else None
    objective = held_out.objective(Problem(network, Loss(name)), FLOAT32)

    def validate(weights: Floats) -> tuple[float, float]:
        error = objective.value(weights)
        return -error, error

    return validate
