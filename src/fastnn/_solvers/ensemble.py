"""One recipe for tables: cross-validation members, trained side by side."""

from concurrent.futures import ThreadPoolExecutor
from math import inf, isfinite
from time import monotonic
from typing import NamedTuple

import numpy as np

from fastnn._arrays import FLOAT32, Floats, Indices
from fastnn._examples import Examples
from fastnn._network import Network
from fastnn._objective import Objective
from fastnn._problem import Problem
from fastnn._solvers.schedules import Schedule
from fastnn._solvers.stochastic import Epochs, Optimizer, Rule, descend
from fastnn._solvers.stopping import Monitor, Stop
from fastnn._threads import thread_count


class Recipe(NamedTuple):
    """The settings of every member. docs/auto.md says what each is worth."""

    hidden: tuple[int, ...] = (128, 128, 128)
    activation: str = "relu"
    peak_rate: float = 0.01
    weight_decay: float = 0.05
    dropout: float = 0.1
    largest_batch: int = 128
    least_epochs: int = 30
    least_steps: int = 2500
    most_epochs: int = 150

    def epochs(self, n_rows: int, stream: np.random.RandomState) -> Epochs:
        """Give a small table small batches and more epochs, so that it gets enough steps."""
        batch = min(int(np.clip(n_rows // 24, 16, self.largest_batch)), n_rows)
        count = int(
            np.clip(self.least_steps * batch // n_rows, self.least_epochs, self.most_epochs)
        )
        return Epochs(count, batch, stream, True, self.weight_decay, self.dropout)


RECIPE = Recipe()


class Member(NamedTuple):
    """A network at its best epoch, and the rows that it was not trained on."""

    network: Network
    held_out: Indices


class Ensemble:
    """One run. Member i trains on all the folds but the i-th, and is judged on that."""

    def __init__(
        self, examples: Examples, output: str, n_outputs: int, folds: Indices, verbose: bool
    ) -> None:
        self._examples, self._output, self._folds = examples, output, folds
        self._sizes = (examples.inputs.n_columns, *RECIPE.hidden, n_outputs)
        self._verbose = verbose

    def train(self, seeds: Indices, deadline: float, n_threads: int | None) -> list[Member]:
        """Return the members that were finished in time, or else the first as far as it got."""
        work = 3 * RECIPE.least_epochs * len(self._folds) * self._sizes[0] * self._sizes[1]
        n_threads = thread_count(n_threads, work * len(seeds))
        n_workers = min(n_threads, len(seeds))
        self._monitors = [Monitor(0.0, inf, deadline=deadline) for _ in seeds]
        self._seeds, self._threads_each = seeds, n_threads // n_workers
        with ThreadPoolExecutor(n_workers) as pool:
            try:
                members = list(pool.map(self._train_member, range(len(seeds))))
            finally:  # after Ctrl-C, the pool would wait for them all
                for monitor in self._monitors:
                    monitor.deadline = -inf
        return [member for member in members if member is not None]

    def _train_member(self, i: int) -> Member | None:
        monitor, start = self._monitors[i], monotonic()
        if i > 0 and start > monitor.deadline:
            return None
        stream = np.random.RandomState(self._seeds[i])
        network = Network(
            self._sizes, RECIPE.activation, self._output, dtype=FLOAT32, random_state=stream
        )
        is_held_out = self._folds == i % (self._folds.max() + 1)
        rows, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
        problem = Problem(network, self._examples, 0.0, rows, self._threads_each)
        validation = Objective(problem._replace(rows=held_out), FLOAT32)

        def validate(weights: Floats) -> tuple[float, float]:
            loss = validation.value(weights)
            return -loss, loss

        monitor.validate = validate
        schedule = Schedule("one_cycle", RECIPE.peak_rate, 0.0)
        optimizer = Optimizer(Rule("adam", 0.9, 0.95, 1e-8), schedule, RECIPE.peak_rate)
        stop = descend(problem, optimizer, RECIPE.epochs(len(rows), stream), monitor)
        if i > 0 and stop is Stop.MAX_TIME:
            return None
        if monitor.best_weights is None or not isfinite(monitor.best_score):
            raise ValueError("Training diverged in its first epoch.")
        network.weights = monitor.best_weights
        if self._verbose:
            print(
                f"Member {i + 1} of {len(self._seeds)}: held-out loss {-monitor.best_score:.4f} in "
                f"epoch {np.nanargmax(monitor.scores) + 1} of {len(monitor.scores)}, "
                f"{monotonic() - start:.1f} s\n",
                end="",  # one write, so that threads do not mix their lines
                flush=True,
            )
        return Member(network, held_out)
