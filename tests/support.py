"""Small problems, and the helpers that several test files share."""

import _thread
import inspect
import os
import pickle
import signal as signals
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import fastnn

TESTS = Path(__file__).resolve().parent
TASKS = ("binary", "multiclass", "multilabel", "regression", "multioutput", "poisson")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's users, pipes or signals")


def problem(task, n_rows=60, n_features=5):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n_rows, n_features))
    signal = X @ rng.normal(size=(n_features, 3)) / np.sqrt(n_features)
    return X, {
        "binary": (signal[:, 0] > 0).astype(int),
        "multiclass": signal.argmax(axis=1),
        "multilabel": (signal > 0).astype(int),
        "regression": signal[:, 0],
        "multioutput": signal,
        "poisson": rng.poisson(np.exp(signal[:, 0])).astype(float),
    }[task]


def mlp(task, library=fastnn, **parameters):
    """Return a small, seeded MLP for the task."""
    parameters = {"hidden_layer_sizes": (7,), "max_iter": 4, "random_state": 0} | parameters
    if task == "poisson":
        parameters["loss"] = "poisson"
    if task in ("binary", "multiclass", "multilabel"):
        return library.MLPClassifier(**parameters)
    return library.MLPRegressor(**parameters)


def flat(model):
    return np.concatenate([array.ravel() for array in [*model.coefs_, *model.intercepts_]])


def assert_monotonic(predict, signs):
    """Move each constrained column by small and large steps, near the data and far from it."""
    rng = np.random.default_rng(2)
    for scale in 1, 10, 1e6:
        X = scale * rng.normal(size=(200, len(signs)))
        before = predict(X)
        for column in np.flatnonzero(signs):
            moved = X.copy()
            moved[:, column] += signs[column] * scale * 10 ** rng.uniform(-3, 1, len(X))
            assert (predict(moved) - before).min() >= -1e-13 * max(scale, abs(before).max())


def snapshot(model):
    """Return all of a model's state, the optimiser and random state included, for `==`."""
    return {name: pickle.dumps(value) for name, value in model.__getstate__().items()}


def scoring_monitor(scoring):
    """Return scikit-learn's callback, whose first parameter was renamed in 1.10."""
    monitor = pytest.importorskip("sklearn.callback").ScoringMonitor
    return monitor(**{next(iter(inspect.signature(monitor).parameters)): scoring})


def run_python(*arguments, cwd=None, **environment):
    """Run a fresh interpreter that imports this fastnn, and can import from tests/."""
    path = os.pathsep.join([str(TESTS), str(Path(fastnn.__file__).resolve().parents[1])])
    return subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": path} | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )


@contextmanager
def ctrl_c_every(cpu_seconds, handler=signals.default_int_handler):
    """Simulate Ctrl-C repeatedly. The interval is in CPU time, so machine load has no effect."""

    def press():
        last = time.process_time()
        while not finished.wait(0.005):
            if time.process_time() - last >= cpu_seconds:
                last = time.process_time()
                _thread.interrupt_main()

    finished, thread = threading.Event(), threading.Thread(target=press)
    before = signals.signal(signals.SIGINT, handler)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
        signals.signal(signals.SIGINT, before)


def keeps_denormals():
    """Return whether this thread keeps denormals, which the kernels flush to zero."""
    return (np.array([1], np.uint64).view(np.float64) * 2).view(np.uint64)[0] == 2


def small_recipe(hidden, max_cycles, **changes):
    """Return AutoMLP's recipe with smaller networks and shorter training."""
    from fastnn._auto.recipe import RECIPE

    def shrunk(variant):
        cycles = min(max_cycles, variant.max_cycles)
        return variant._replace(hidden=hidden, max_cycles=cycles, max_epochs=min(4, max_cycles))

    return RECIPE._replace(
        variants=tuple(map(shrunk, RECIPE.variants)),
        screening=shrunk(RECIPE.screening),
        error_bars=shrunk(RECIPE.error_bars),
        **changes,
    )
