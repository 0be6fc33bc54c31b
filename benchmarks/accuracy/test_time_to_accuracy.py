"""The time that each library takes to reach a task's validation error, on one core.

Each library first tries its settings on one seed, and keeps the fastest. That is then timed on
other seeds, one for each round. Results are checked; times never are.
"""

import os
import sys
import warnings
from contextlib import suppress
from importlib.util import find_spec
from itertools import count

import numpy as np
import pytest
from test_speed import Clock
from threadpoolctl import threadpool_limits

from accuracy.libraries import LIBRARIES, FinishedError, Race
from accuracy.tasks import TASKS, load

TIME_LIMIT = 15  # seconds; a run that misses the target counts as this long


pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs sched_setaffinity")


@pytest.fixture(scope="module", autouse=True)
def one_core():
    """JAX sizes its thread pool from the affinity, when it is first used."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        yield
    os.sched_setaffinity(0, cores)


def run(train, task, data, setting, seed, limit):
    race = Race(task, data, limit)
    with suppress(FinishedError), warnings.catch_warnings(action="ignore"):
        train(race, setting, seed)
    return race


@pytest.mark.benchmark(timer=Clock.read)
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
def test_time_to_accuracy(benchmark, pytestconfig, task, library):
    package, train, settings = LIBRARIES[library]
    if not find_spec(package):
        pytest.skip(f"{library} is not installed")
    try:
        data = load(task, pytestconfig.getoption("data"))
    except FileNotFoundError as error:
        pytest.skip(f"{error.filename} is missing")

    # Full batches and dense matrices are hopeless on the images, and slow to find so.
    if task.name == "fashion-mnist":
        settings = [setting for setting in settings if setting.solver == "adam"]
    elif task.n_classes:  # The Gauss-Newton matrix takes a pass for each class.
        settings = [setting for setting in settings if setting.solver != "lm"]
    elif task.activation == "tanh":  # The likely winner goes first, to cut the others short.
        settings = settings[::-1]
    trials, limit = {}, TIME_LIMIT
    for setting in settings:
        race = run(train, task, data, setting, 0, limit)
        trials[setting] = race.seconds, min(value for _, value in race.curve)
        limit = min(limit, race.seconds)
    best, seeds, races = min(trials, key=trials.get), count(1), []

    def one_round():
        races.append(run(train, task, data, best, next(seeds), TIME_LIMIT))
        Clock.seconds += min(races[-1].seconds, TIME_LIMIT)

    benchmark.group = task.name
    benchmark.pedantic(one_round, rounds=pytestconfig.getoption("rounds"))
    median = sorted(races, key=lambda race: race.seconds)[len(races) // 2]
    assert min(value for race in races for _, value in race.curve) < 1.5 * task.target
    benchmark.extra_info.update(
        library=library,
        target=task.target,
        setting=f"{best.solver} {best.rate or ''}".strip(),
        seconds=None if np.isinf(median.seconds) else median.seconds,
        compilation=max(race.compilation for race in [*races, race]),
        curve=median.curve,
    )
