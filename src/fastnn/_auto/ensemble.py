"""One recipe for tables: cross-validation members, trained side by side."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import inf, isfinite
from time import monotonic
from typing import NamedTuple

import numpy as np

from fastnn._auto.encoding import Features
from fastnn._auto.relevance import feature_gains
from fastnn._basics.arrays import FLOAT32, Floats, Indices
from fastnn._basics.threads import thread_count
from fastnn._model.examples import Examples
from fastnn._model.functions import Loss, UpdateRule
from fastnn._model.network import Network, with_scaling, with_weights
from fastnn._model.scaling import Scaling
from fastnn._train.local import Local
from fastnn._train.problem import Epochs, Problem
from fastnn._train.schedules import Schedule
from fastnn._train.stochastic import Descent, Optimizer
from fastnn._train.stopping import Stop, Validator, Watch
from fastnn._train.train import Settings, train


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
    """A network at its best epoch, and the rows that it was not trained on."""

    network: Network
    held_out: Indices
    is_finished: bool


class Ensemble:
    """One run. Member i trains on all the folds but the i-th, and is judged on that.

    A short pilot goes first. The members see the columns that mattered to it enlarged.
    """

    def __init__(
        self, examples: Examples, output: str, n_outputs: int, folds: Indices, verbose: bool
    ) -> None:
        self._examples, self._output, self._folds = examples, output, folds
        self._sizes = (examples.inputs.n_columns, *RECIPE.hidden, n_outputs)
        self._verbose = verbose
        self._scaling: Scaling | None = None

    def train(
        self, features: Features, seeds: Indices, deadline: float, n_threads: int | None
    ) -> list[Member]:
        """Return the members that were finished in time, or else the pilot as far as it got.

        The last seed is the pilot's.
        """
        n_members = len(seeds) - 1
        work = 3 * RECIPE.least_epochs * len(self._folds) * self._sizes[0] * self._sizes[1]
        n_threads = thread_count(n_threads, work * n_members)
        n_workers = min(n_threads, n_members)
        self._seeds, self._deadline = seeds, deadline

        def train_member(i: int) -> Member | None:
            if monotonic() > self._deadline:
                return None
            return self._train(f"Member {i + 1} of {n_members}", i, 1, n_threads // n_workers)

        with ThreadPoolExecutor(n_workers) as pool:
            try:
                job = pool.submit(self._train, "Pilot", n_members, RECIPE.pilot_length, n_threads)
                pilot = job.result()
                if not pilot.is_finished:
                    return [pilot]
                targets = self._examples.targets
                gains = feature_gains(pilot.network, features, targets, pilot.held_out, n_threads)
                self._scaling = Scaling(np.zeros_like(gains), 1 / gains)
                members = list(pool.map(train_member, range(n_members)))
            finally:  # after Ctrl-C, the pool would wait for them all
                self._deadline = -inf
        return [member for member in members if member and member.is_finished] or [pilot]

    def begin(self) -> None:
        """Be an `Observer` of every member."""

    def end(self, copy_weights: Callable[[], Floats]) -> bool:
        """Stop a member once the fit is called off."""
        return self._deadline == -inf

    def _smoothing(self) -> float:
        """Smooth the labels, but give no class more than a quarter of its own share that way."""
        if self._output != "softmax":
            return 0.0
        shares = np.bincount(self._examples.targets, self._examples.weights)
        return min(RECIPE.label_smoothing, float(shares.min() / shares.mean()) / 4)

    def _train(self, name: str, i: int, length: float, n_threads: int) -> Member:
        start, stream = monotonic(), np.random.RandomState(self._seeds[i])
        network = Network(
            self._sizes, RECIPE.activation, self._output, dtype=FLOAT32, random_state=stream
        )
        network = with_scaling(network, self._scaling, None)
        is_held_out = self._folds == i % (self._folds.max() + 1)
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
        return Member(with_weights(network, weights).folded(), held_out, stop is not Stop.MAX_TIME)


def _squared_error(network: Network, held_out: Local) -> Validator:
    """Judge a classifier too by its squared error, which a few confident mistakes do not rule."""
    name = "squared_error" if network.output == "softmax" else None
    objective = held_out.objective(Problem(network, Loss(name)), FLOAT32)

    def validate(weights: Floats) -> tuple[float, float]:
        error = objective.value(weights)
        return -error, error

    return validate
