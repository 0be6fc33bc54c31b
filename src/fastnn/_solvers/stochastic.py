"""Online and mini-batch descent: SGD with momentum, and Adam."""

from dataclasses import dataclass, field
from math import nan
from typing import Any, NamedTuple

import numpy as np

from fastnn import _core
from fastnn._arrays import Floats
from fastnn._network import Network
from fastnn._problem import Problem
from fastnn._solvers.schedules import Schedule
from fastnn._solvers.stopping import Monitor, Stop
from fastnn._storage import State
from fastnn._threads import thread_count

STOCHASTIC_SOLVERS = ("sgd", "adam")


class Rule(NamedTuple):
    """How a gradient becomes a step."""

    name: str  # "momentum", "nesterov" or "adam"
    first_decay: float  # the momentum, or Adam's beta_1
    second_decay: float = 0.0
    epsilon: float = 0.0


class Epochs(NamedTuple):
    """How to go through the data, and what to do at each step besides descending."""

    limit: int
    batch_size: int
    stream: np.random.RandomState
    shuffle: bool
    weight_decay: float = 0.0
    dropout: float = 0.0


@dataclass(slots=True)
class Optimizer:
    """What stochastic descent carries from one call to the next."""

    rule: Rule
    schedule: Schedule
    learning_rate: float
    rows_seen: int = 0
    steps: int = 0
    moments: list[Floats] = field(default_factory=list)

    def fits(self, network: Network) -> bool:
        """Say whether the moments can belong to this network's weights."""
        return not self.moments or self.moments[0].shape == network.weights.shape

    def continued(self, rule: Rule, schedule: Schedule) -> "Optimizer":
        """Return the optimiser that goes on from here under settings that may have changed."""
        rate = self.learning_rate
        if schedule != self.schedule:
            rate = schedule.rate_after(self.rows_seen)
        if (rule.name == "adam") != (self.rule.name == "adam"):
            return Optimizer(rule, schedule, rate, self.rows_seen)
        return Optimizer(rule, schedule, rate, self.rows_seen, self.steps, self.moments)

    def to_plain(self) -> State:
        """Return the state as built-in values and arrays."""
        return {
            "rule": self.rule._asdict(),
            "schedule": self.schedule._asdict(),
            "learning_rate": self.learning_rate,
            "rows_seen": self.rows_seen,
            "steps": self.steps,
            "moments": self.moments,
        }

    @classmethod
    def from_plain(cls, state: State) -> "Optimizer":
        """Undo `to_plain`, with moments of its own."""
        rule, schedule = Rule(**state["rule"]), Schedule(**state["schedule"])
        moments = [np.array(moment) for moment in state["moments"]]
        fields: State = {**state, "rule": rule, "schedule": schedule, "moments": moments}
        return cls(**fields)


def new_trainer(problem: Problem, rule: Rule, epochs: Epochs) -> _core.Trainer:
    """Make the compiled loop's workspace, which has no weights yet."""
    network, weights = problem.network, problem.network.weights
    work = 3 * problem.n_rows * len(weights) * min(epochs.limit, 10)
    return _core.Trainer(
        problem.architecture(),
        weights.dtype,
        *network._for_loops(problem.examples, problem.alpha),
        epochs.batch_size,
        *rule,
        thread_count(problem.n_threads, work),
        epochs.weight_decay,
        epochs.dropout,
    )


def descend(
    problem: Problem, optimizer: Optimizer, epochs: Epochs, monitor: Monitor, trainer: Any = None
) -> Stop:
    """Train the network. A run that diverges leaves its weights and the moments alone.

    A `trainer` takes the place of the compiled one, and has its methods.
    """
    weights = problem.network.weights
    trainer = trainer or new_trainer(problem, optimizer.rule, epochs)
    trainer.load(weights, *optimizer.moments)
    trainer.steps = optimizer.steps
    try:
        with trainer:
            stop = _run_epochs(trainer, problem, optimizer, epochs, monitor)
    except KeyboardInterrupt:
        if not trainer.is_finite():
            raise
        stop = Stop.INTERRUPTED

    if stop is not Stop.DIVERGED:
        if not optimizer.moments:
            n_moments = 2 if optimizer.rule.name == "adam" else 1
            optimizer.moments = [np.empty_like(weights) for _ in range(n_moments)]
        trainer.store(weights, *optimizer.moments)
        optimizer.steps = trainer.steps
    return stop


def _run_epochs(
    trainer: _core.Trainer, problem: Problem, optimizer: Optimizer, epochs: Epochs, monitor: Monitor
) -> Stop:
    def copy_weights() -> Floats:
        weights = np.empty_like(problem.network.weights)
        trainer.store(weights)
        return weights

    n_rows, schedule = problem.n_rows, optimizer.schedule
    order = None if problem.rows is None else problem.rows.copy()
    for epoch in range(epochs.limit):
        seconds = monitor.begin()
        if epochs.shuffle and n_rows > 1:
            if order is None:
                order = np.arange(n_rows)
            _core.shuffle(order, epochs.stream)  # the draws and the result of order[permutation(n)]
        factors = schedule.factors(epoch, epochs.limit, -(-n_rows // epochs.batch_size))
        dropout_key = int.from_bytes(epochs.stream.bytes(8)) if epochs.dropout else 0
        loss = trainer.epoch(order, optimizer.learning_rate, factors, dropout_key, seconds)
        optimizer.rows_seen += trainer.rows_done
        stop = monitor.record(loss if trainer.is_finite() else nan, copy_weights)

        if schedule.name == "invscaling":
            optimizer.learning_rate = schedule.rate_after(optimizer.rows_seen)
        if stop is Stop.STALLED:
            if schedule.name == "adaptive" and optimizer.learning_rate > 1e-6:
                optimizer.learning_rate /= 5
                monitor.report_stall(f"Setting learning rate to {optimizer.learning_rate:f}")
                monitor.stalled = 0
                continue
            monitor.report_stall("Stopping.")
        if stop is not None:
            return stop
    return Stop.MAX_ITER
