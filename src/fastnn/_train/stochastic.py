"""Online and mini-batch descent: SGD with momentum, and Adam."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import nan
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from fastnn._basics.arrays import Floats
from fastnn._files.state import State, is_floats, require
from fastnn._model.functions import SOLVER_OF_RULE, STATE_VECTORS, UpdateRule
from fastnn._train.problem import Backend, EpochOptions, Problem, Trainer
from fastnn._train.schedules import Schedule
from fastnn._train.stopping import Monitor, Run, Stop, StoppingCriteria

STOCHASTIC_SOLVERS = tuple(dict.fromkeys(SOLVER_OF_RULE.values()))


@dataclass(slots=True)
class Optimizer:
    """The state that stochastic descent keeps from one call to the next."""

    rule: UpdateRule
    schedule: Schedule
    learning_rate: float
    rows_seen: int = 0
    steps: int = 0
    moments: tuple[Floats, ...] = ()
    # After lazy updates the moments cover only some weights, and this pads them with zeros.
    expand: Callable[[Floats], Floats] | None = None

    def whole(self) -> "Optimizer":
        """Return the same optimiser with moments for all the weights."""
        if self.expand is None:
            return self
        return replace(self, moments=tuple(map(self.expand, self.moments)), expand=None)

    def fits(self, weights: Floats) -> bool:
        """Return whether the moments have the shape of these weights."""
        return not self.moments or self.moments[0].shape == weights.shape

    def continued(self, rule: UpdateRule, schedule: Schedule) -> "Optimizer":
        """Return a copy that continues from here, perhaps with another rule or schedule."""
        rate = self.learning_rate
        if schedule != self.schedule:
            rate = schedule.rate_after(self.rows_seen)
        if SOLVER_OF_RULE[rule.name] != SOLVER_OF_RULE[self.rule.name]:
            return Optimizer(rule, schedule, rate, self.rows_seen)
        return Optimizer(rule, schedule, rate, self.rows_seen, self.steps, self.moments)

    def stored(self) -> State:
        """Return the stored form."""
        return {
            "rule": dict(zip(_RULE_KEYS, self.rule, strict=False)),
            "schedule": dict(zip(_SCHEDULE_KEYS, self.schedule, strict=True)),
            "learning_rate": self.learning_rate,
            "rows_seen": self.rows_seen,
            "steps": self.steps,
            "moments": list(self.whole().moments),
        }

    @classmethod
    def restored(cls, state: State) -> "Optimizer":
        """Rebuild an optimiser from its stored form."""
        return cls(
            UpdateRule(*[state["rule"][key] for key in _RULE_KEYS]),
            Schedule(*[state["schedule"][key] for key in _SCHEDULE_KEYS]),
            state["learning_rate"],
            state["rows_seen"],
            state["steps"],
            tuple(map(np.array, state["moments"])),
        )

    @staticmethod
    def check_stored(state: State) -> None:
        """Refuse a stored form that no optimiser could have written."""
        moments, counts = state["moments"], (state["steps"], state["rows_seen"])
        require(
            len(moments) in (0, STATE_VECTORS[state["rule"]["name"]])
            and all(is_floats(moment, len(moments[0])) for moment in moments)
            and isinstance(state["learning_rate"], Real)
            and all(isinstance(count, Integral) and 0 <= int(count) < 2**63 for count in counts),
            "the optimiser's state",
        )


_RULE_KEYS = ("name", "first_decay", "second_decay", "epsilon")
_SCHEDULE_KEYS = ("name", "initial_rate", "power")


class StochasticSolver(NamedTuple):
    """A stochastic solver: its state, and how it goes through the rows."""

    optimizer: Optimizer
    epochs: EpochOptions


def descend(
    problem: Problem, solver: StochasticSolver, criteria: StoppingCriteria, backend: Backend
) -> tuple[Run, Optimizer]:
    """Run a stochastic solver. After Ctrl-C, return the result so far."""
    (earlier, epochs), weights, monitor = solver, problem.network.weights, Monitor(criteria)
    optimizer = earlier.continued(earlier.rule, earlier.schedule)  # Training changes this copy.
    trainer, orders = backend.trainer(problem, optimizer.rule, epochs)
    trainer.load(weights, *[moment.astype(weights.dtype, copy=False) for moment in earlier.moments])
    trainer.steps, monitor.rows_seen = optimizer.steps, optimizer.rows_seen
    try:
        with trainer:
            stop = _run_epochs(trainer, orders, weights, backend.n_rows, optimizer, epochs, monitor)
    except KeyboardInterrupt:
        if not trainer.is_finite():
            raise
        stop = Stop.INTERRUPTED

    if stop is not Stop.DIVERGED:
        weights = np.empty_like(weights)
        moments = tuple([np.empty_like(weights) for _ in range(STATE_VECTORS[optimizer.rule.name])])
        trainer.store(weights, *moments)
        optimizer.moments, optimizer.steps = moments, trainer.steps
    return Run(weights, monitor.losses[-1] if monitor.losses else nan, stop, monitor), optimizer


def _run_epochs(
    trainer: Trainer,
    orders: Iterator[Any],
    start: Floats,
    n_rows: int,
    optimizer: Optimizer,
    epochs: EpochOptions,
    monitor: Monitor,
) -> Stop:
    def copy_weights() -> Floats:
        weights = np.empty_like(start)
        trainer.store(weights)
        return weights

    schedule = optimizer.schedule
    for epoch in range(epochs.limit):
        seconds, order = monitor.begin(), next(orders)
        factors = schedule.factors(epoch, epochs.limit, -(-n_rows // epochs.batch_size))
        dropout_key = int.from_bytes(epochs.rng.bytes(8)) if epochs.dropout else 0
        loss = trainer.epoch(order, optimizer.learning_rate, factors, dropout_key, seconds)
        optimizer.rows_seen = monitor.rows_seen = optimizer.rows_seen + trainer.rows_done
        stop = monitor.record(loss if trainer.is_finite() else nan, copy_weights)

        if schedule.name == "invscaling":
            optimizer.learning_rate = schedule.rate_after(optimizer.rows_seen)
        if stop is Stop.NO_IMPROVEMENT:
            if schedule.name == "adaptive" and optimizer.learning_rate > 1e-6:
                optimizer.learning_rate /= 5
                monitor.report_no_improvement(
                    f"Setting learning rate to {optimizer.learning_rate:f}"
                )
                monitor.no_improvement_count = 0
                continue
            monitor.report_no_improvement("Stopping.")
        if stop is not None:
            return stop
    return Stop.MAX_ITER
