"""Training from several starts, side by side where a network is too small to use threads itself."""

from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from copy import deepcopy
from threading import Event, Lock
from time import monotonic
from typing import Any

import numpy as np

from fastnn._basics.arrays import Floats
from fastnn._basics.blas import single_threaded_blas
from fastnn._basics.threads import thread_count
from fastnn._model.network import with_weights
from fastnn._train.batch import DENSE_SOLVERS
from fastnn._train.local import Local
from fastnn._train.problem import Backend, Problem
from fastnn._train.settings import CUT_SHORT, Result, Settings
from fastnn._train.stochastic import StochasticSolver
from fastnn._train.stopping import Stop

# A larger network uses threads well within one start. The dense solvers have a lower limit, since
# each start holds a matrix of weights by weights.
_MAX_WEIGHTS, _MAX_DENSE_WEIGHTS = 32_768, 2_000
# Other threads notice Ctrl-C only between iterations, so those must be short. In multiplications:
_MAX_ITERATION_COST = 1e10


class Restarts:
    """Runs every start and keeps the best. Unless it is cut short, threads change no result."""

    def __init__(
        self,
        train_once: Callable[[Problem, Settings, Backend], Result],
        rank: Callable[[Result], Any],
    ) -> None:
        self._train_once, self._rank = train_once, rank
        self._lock, self._cancelled = Lock(), Event()
        self._losses: dict[int, float] = {}
        self._best: tuple[Any, Result] | None = None
        self._cut_short: Stop | None = None

    def run(self, problem: Problem, settings: Settings, backend: Backend) -> Result:
        """Return the best start's result, with the final loss of every start."""
        n_threads = _useful_threads(problem, settings, backend)
        try:
            if n_threads == 1:
                self._work(enumerate(_starts(problem, settings)), backend)
            else:
                assert isinstance(backend, Local)
                n_workers = min(n_threads, settings.n_starts)
                starts = enumerate(_starts(problem, self._thread_safe(settings)))
                rows = backend._replace(n_threads=n_threads // n_workers)
                self._in_parallel(starts, rows, n_workers)
        except KeyboardInterrupt:
            if self._best is None:
                raise
            self._cut_short = Stop.INTERRUPTED
        assert self._best is not None
        best, losses = self._best[1], [loss for _, loss in sorted(self._losses.items())]
        return best._replace(stop=self._cut_short or best.stop, restart_losses=losses)

    def _in_parallel(self, starts: Iterator[Any], backend: Backend, n_workers: int) -> None:
        # If each thread set its own limit on BLAS, the first to finish would lift it for all.
        with single_threaded_blas, ThreadPoolExecutor(n_workers) as pool:
            try:
                running = {pool.submit(self._work, starts, backend) for _ in range(n_workers)}
                while running:  # On Windows, Ctrl-C cannot end a wait that has no timeout.
                    finished, running = wait(running, 0.1, FIRST_EXCEPTION)
                    for worker in finished:
                        worker.result()
            finally:
                self._cancelled.set()

    def _work(self, starts: Iterator[tuple[int, Any]], backend: Backend) -> None:
        """Train from the next start that no other thread has taken, until there is none."""
        while self._cut_short is None and not self._cancelled.is_set():
            with self._lock:
                number, start = next(starts, (0, None))
            if start is None:
                return
            problem, settings = start
            if number > 0 and monotonic() > settings.criteria.deadline:
                self._cut_short = Stop.MAX_TIME
                return
            result = self._train_once(problem, settings, backend)
            with self._lock:
                self._losses[number] = result.loss
                rank = self._rank(result), -number  # Of equal results, the earlier start wins.
                if self._best is None or rank > self._best[0]:
                    self._best = rank, result
                if result.stop in CUT_SHORT:
                    self._cut_short = result.stop

    def _thread_safe(self, settings: Settings) -> Settings:
        """Let a start be cancelled, and score one at a time, since they share a scorer."""
        criteria = settings.criteria._replace(cancelled=self._cancelled)
        if (validation := criteria.validation) is not None:

            def evaluate(weights: Floats) -> tuple[float, float]:
                with self._lock:
                    return validation.evaluate(weights)

            criteria = criteria._replace(validation=validation._replace(evaluate=evaluate))
        return settings._replace(criteria=criteria)


def _starts(problem: Problem, settings: Settings) -> Iterator[tuple[Problem, Settings]]:
    """Yield each start. The first is the fit that a single start would give."""
    solver, rng, draw_weights = settings.solver, settings.rng, settings.draw_weights
    assert rng is not None and draw_weights is not None
    # A stochastic solver draws as it goes, so each later start gets a generator of its own.
    seeds = deepcopy(rng) if isinstance(solver, StochasticSolver) else rng
    yield problem, settings
    for _ in range(1, settings.n_starts):
        if isinstance(solver, StochasticSolver):
            rng = np.random.RandomState(seeds.randint(2**32, size=4, dtype=np.uint32))
            solver = solver._replace(epochs=solver.epochs._replace(rng=rng))
        network = with_weights(problem.network, draw_weights(rng))
        yield problem._replace(network=network), settings._replace(solver=solver)


def _useful_threads(problem: Problem, settings: Settings, backend: Backend) -> int:
    """Return the number of threads to divide among the starts, or 1 to run them in turn."""
    criteria, n_weights = settings.criteria, len(problem.network.weights)
    name = "" if isinstance(settings.solver, StochasticSolver) else settings.solver.name
    # Newton's inner loop may take a Hessian product, of eight passes, for each weight.
    passes = {"lm": n_weights / 2, "newton-cg": 8 * n_weights}.get(name, 3)
    cost = backend.n_rows * n_weights * passes
    if (
        not isinstance(backend, Local)
        or criteria.verbose  # Printing and callbacks must see the starts in order.
        or criteria.observer is not None
        or n_weights > (_MAX_DENSE_WEIGHTS if name in DENSE_SOLVERS else _MAX_WEIGHTS)
        or cost > _MAX_ITERATION_COST
    ):
        return 1
    return thread_count(backend.n_threads, 100 * cost * settings.n_starts)  # for 100 iterations
