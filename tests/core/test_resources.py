"""Memory leaks, and running out of memory. Each check runs in a fresh process."""

import ctypes
import gc
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from support import mlp, problem, run_python, snapshot

from fastnn import Perceptron, _core
from fastnn._basics import threads
from fastnn._model.network import architecture_of
from fastnn._native.rows import Rows

if sys.platform != "linux":
    pytest.skip("reads /proc", allow_module_level=True)

import resource

pytestmark = pytest.mark.measures_process_memory

X, Y = problem("multiclass", n_rows=256, n_features=40)
MAPPED, RESIDENT = 0, 1
LIBC, PR_SET_THP_DISABLE = ctypes.CDLL(None), 41


def memory(field):
    return int(Path("/proc/self/statm").read_text().split()[field]) * resource.getpagesize()


def memory_in_use():
    gc.collect()
    LIBC.malloc_trim(0)  # malloc keeps a varying few megabytes of what was freed
    return memory(RESIDENT)


def growth(call, times):
    """Return the bytes that many calls add, once the caches and free lists have filled."""
    LIBC.prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)  # Huge pages would change the size in steps of 2 MB.
    levels = []
    for _ in range(6):
        for i in range(times // 5):
            call(i)
        levels.append(memory_in_use())
    # The process also jumps by megabytes now and then, up or down. The median ignores that.
    return 5 * np.median(np.diff(levels))


def predictions_leak_nothing():
    model = mlp("multiclass").fit(X, Y)
    methods = model.predict, model.predict_proba, model.network_.predict
    # Each call has an array of its own, so that a leaked reference to it shows too.
    added = growth(lambda i: methods[i % 3](X[: 1 + i % 4].copy()), 100_000)
    assert added < 2**19, added  # 5 bytes a call


def fits_leak_nothing():
    threads._MIN_PARALLEL_WORK = 0
    models = [
        mlp("multiclass", max_iter=1, hidden_layer_sizes=50, n_threads=2),
        mlp("multiclass", max_iter=1, solver="newton-cg"),
        Perceptron(max_iter=1),
    ]
    containers = np.array, sparse.csr_array
    added = growth(lambda i: models[i % 3].fit(containers[i % 2](X), Y), 600)
    assert added < 600_000, added  # less than the labels of every other call


def limit_free_memory(n_bytes):
    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (memory(MAPPED) + n_bytes, hard))


def running_out_raises_and_keeps_the_model():
    model = mlp("multiclass", n_threads=1).fit(X, Y)
    perceptron = Perceptron().fit(X, Y)
    broad = mlp("regression", hidden_layer_sizes=500_000, max_iter=1).fit(X[:2, :1], Y[:2])
    tall, wide = np.broadcast_to(X[0], (10**8, 40)), sparse.csr_array((len(Y), 10**8))
    before, expected = snapshot(model), model.predict_proba(X)
    limit_free_memory(100 * 2**20)
    # The weights fail first, then the optimiser's moments, and then only the workspace.
    for width in 10**6, 10**5, 40_000:
        with pytest.raises(MemoryError):
            model.set_params(hidden_layer_sizes=width).fit(X, Y)
    for call in (
        lambda: model.predict_proba(tall),
        lambda: broad.predict(X[:, :1]),
        lambda: perceptron.fit(wide, Y),
    ):
        with pytest.raises(MemoryError):
            call()
    assert snapshot(model.set_params(hidden_layer_sizes=(7,))) == before
    assert_array_equal(model.predict_proba(X), expected)
    assert perceptron.predict(X).shape == Y.shape


def prediction_works_when_threads_cannot_start():
    model = mlp("multiclass").fit(X, Y)
    predictor = _core.Predictor(architecture_of(model.network_).shape(), model.network_.weights)
    arguments = Rows(X), np.dtype(float), "outputs"
    expected = predictor.predict(*arguments, 1)
    limit_free_memory(2**20)  # too little for a thread's stack
    assert_array_equal(predictor.predict(*arguments, 8), expected)


@pytest.mark.parametrize(
    "check",
    [
        predictions_leak_nothing,
        fits_leak_nothing,
        running_out_raises_and_keeps_the_model,
        prediction_works_when_threads_cannot_start,
    ],
)
def test_in_a_fresh_process(check):
    result = run_python(__file__, check.__name__)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    globals()[sys.argv[1]]()
