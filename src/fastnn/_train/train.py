"""The entry point of training: it runs a solver from each start, and keeps the best result."""

from math import inf, isnan

import numpy as np

from fastnn._train.batch import solve
from fastnn._train.problem import Backend, Problem
from fastnn._train.restarts import Restarts
from fastnn._train.settings import Result, Settings
from fastnn._train.stochastic import StochasticSolver, descend
from fastnn._train.stopping import Stop


def train(problem: Problem, settings: Settings, backend: Backend) -> Result:
    """Minimise a problem's loss on a back end's rows.

    The weights that it returns are finite, or it raises a ValueError.
    It changes none of its arguments, except that it draws from their random generator.
    """
    run = _train_once if settings.n_starts == 1 else Restarts(_train_once, _rank).run
    best = run(problem, settings, backend)
    if not _is_usable(best):
        raise ValueError(
            "Solver produced non-finite parameter weights. The input data may contain large "
            "values and need to be preprocessed. Training diverged in iteration "
            f"{len(best.monitor.losses)}. {divergence_advice(problem)}"
        )
    return best


def divergence_advice(problem: Problem) -> str:
    """Return the advice for a run that has diverged."""
    if problem.network.input_scale is None:
        return "Scale the data (standardize=True), or lower learning_rate_init."
    return "Lower learning_rate_init."


def _train_once(problem: Problem, settings: Settings, backend: Backend) -> Result:
    solver, optimizer = settings.solver, None
    if isinstance(solver, StochasticSolver):
        run, optimizer = descend(problem, solver, settings.criteria, backend)
    else:
        run = solve(problem, solver, settings.criteria, backend)
    weights, loss, stop, monitor = run
    if monitor.best_weights is not None:
        with np.errstate(over="ignore"):
            weights = monitor.best_weights.astype(weights.dtype, copy=False)
    return Result(weights, loss, stop, monitor, optimizer, [loss])


def _is_usable(result: Result) -> bool:
    """Accept a run that diverged only under early stopping, which keeps earlier weights."""
    has_diverged = result.stop is Stop.DIVERGED and result.monitor.criteria.validation is None
    return not has_diverged and bool(np.isfinite(result.weights).all())


def _rank(result: Result) -> tuple[float, float]:
    """Rank a run by its validation score, or by its loss if it has none that is informative."""
    monitor, validation = result.monitor, result.monitor.criteria.validation
    if not _is_usable(result):
        return -inf, -inf
    if validation is None:
        return -inf if isnan(result.loss) else -result.loss, 0
    if not monitor.is_score_informative:
        return -inf, -monitor.best_validation_loss
    return monitor.best_score, 0
