"""Threads change the speed, and nothing else."""

import multiprocessing
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from support import flat, keeps_denormals, mlp, problem, run_python
from threadpoolctl import threadpool_info, threadpool_limits

from fastnn import Network, _core
from fastnn._basics.threads import thread_count
from fastnn._model.network import architecture_of
from fastnn._native.rows import Rows

pytestmark = [pytest.mark.threaded, pytest.mark.usefixtures("eight_cores")]

X, Y = problem("multiclass", n_rows=1201, n_features=40)
PARTITIONS = {
    "data-parallel": {"hidden_layer_sizes": (50, 30), "batch_size": 1030},
    "weight blocks": {"hidden_layer_sizes": (260, 130), "batch_size": 700},
}


@pytest.fixture
def pool_sizes(monkeypatch):
    """Collect the number of threads that each Trainer took."""
    sizes, make = [], _core.Trainer

    def spy(*arguments, **options):
        trainer = make(*arguments, **options)
        sizes.append(trainer.n_threads)
        return trainer

    monkeypatch.setattr(_core, "Trainer", spy)
    return sizes


def results(X, y, task="multiclass", **parameters):
    """Yield all that a fit gives, for each number of threads."""
    for n_threads in 1, 2, 3, 5, 8:
        model = mlp(task, n_threads=n_threads, max_iter=2, **parameters)
        model.fit(X, y, sample_weight=np.linspace(0, 2, len(y)))
        outputs = getattr(model, "predict_proba", model.predict)(X)
        yield flat(model).tobytes(), tuple(model.loss_curve_), outputs.tobytes()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("partition", PARTITIONS)
def test_any_number_of_threads_gives_the_same_bits(isa, dtype, partition, container, pool_sizes):
    assert len({*results(container(X.astype(dtype)), Y, **PARTITIONS[partition])}) == 1
    assert pool_sizes == [1, 2, 3, 5, 8]


@pytest.mark.parametrize("partition", PARTITIONS)
@pytest.mark.parametrize(
    "parameters",
    [
        {"solver": "lbfgs"},
        {"solver": "sgd", "activation": "tanh", "early_stopping": True},
        {"batch_size": 37, "activation": "logistic"},
    ],
    ids=str,
)
@pytest.mark.no_new_native_code
def test_other_solvers_and_batches_give_the_same_bits(partition, parameters):
    data = problem("multioutput", n_rows=1201, n_features=40)
    assert len({*results(*data, "multioutput", **PARTITIONS[partition] | parameters)}) == 1


def test_lbfgs_ignores_and_restores_the_threads_of_blas():
    weights = []
    for limit in 1, 2:
        with threadpool_limits(limit, "blas"):
            model = mlp("multiclass", solver="lbfgs", hidden_layer_sizes=500).fit(X[:99], Y[:99])
            assert {p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"} <= {
                limit
            }
        weights.append(flat(model))
    assert_array_equal(*weights)


def fitted_weights():
    return flat(mlp("multiclass", n_threads=2, **PARTITIONS["weight blocks"]).fit(X, Y))


@pytest.mark.forks
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fit_then_fork_then_fit():
    in_parent = fitted_weights()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fitted_weights).get(timeout=120), in_parent)


def test_eight_python_threads_predict_with_one_model():
    model = mlp("multiclass", n_threads=2, **PARTITIONS["data-parallel"]).fit(X, Y)
    chunks = [X[i : i + 1 + 5 * i] for i in range(200)]
    with ThreadPoolExecutor(8) as pool:
        predictions = list(pool.map(model.predict_proba, chunks))
    for chunk, prediction in zip(chunks, predictions, strict=True):
        assert_array_equal(prediction, model.predict_proba(chunk))


def test_python_threads_that_contend_for_one_workspace_get_their_own_predictions():
    network = Network((40, 8, 3), random_state=0)

    def predictions(row):
        return {network.predict(X[row : row + 1]).tobytes() for _ in range(2000)}

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(predictions, range(4)))
    assert found == [{network.predict(X[row : row + 1]).tobytes()} for row in range(4)]


def test_concurrent_fits_match_sequential_ones():
    def weights(solver):
        return flat(mlp("multiclass", solver=solver, n_threads=2).fit(X, Y)).tobytes()

    solvers = ["adam", "sgd", "lbfgs", "newton-cg"] * 2
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(weights, solvers)) == list(map(weights, solvers))


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_no_compiled_module_turns_the_gil_on():
    script = """
import importlib, pathlib, sys, sysconfig, fastnn
root = pathlib.Path(fastnn.__file__).parent
for file in root.rglob("*" + sysconfig.get_config_var("EXT_SUFFIX")):
    *folders, name = file.relative_to(root.parent).parts
    module = importlib.import_module(".".join([*folders, name.partition(".")[0]]))
    print(module.__name__, sys._is_gil_enabled())
"""
    result = run_python("-c", script)
    assert result.returncode == 0, result.stderr
    assert "fastnn._core False" in result.stdout and "True" not in result.stdout


def test_workers_flush_denormals_like_the_calling_thread():
    network = Network.from_weights([np.eye(200)], [np.zeros(200)])
    predictor = _core.Predictor(architecture_of(network).shape(), network.weights)
    rows = Rows(np.broadcast_to(1e-310, (20_000, 200)))
    assert not predictor.predict(rows, np.dtype(float), "logits", 8).any()


@pytest.mark.parametrize("n_threads", [1, 3])
def test_the_floating_point_mode_is_unchanged(n_threads):
    model = mlp("regression", n_threads=n_threads, **PARTITIONS["data-parallel"])
    for call in (
        lambda: model.fit(X, Y),
        lambda: model.predict(X),
        lambda: model.network_.loss(X, Y),
    ):
        call()
        assert keeps_denormals()
    bad = np.full_like(X, np.nan)
    for call in (
        lambda: model.fit(X, 1e200 * Y),
        lambda: model.fit(bad, Y),
        lambda: model.predict(bad),
    ):
        with pytest.raises(ValueError):
            call()
        assert keeps_denormals()


def test_the_moments_of_dead_units_do_not_become_denormal():
    model = mlp("regression", batch_size=1, alpha=0, dtype="float32").fit(X[:50], Y[:50])
    model.intercepts_[0][:] = -1e3
    first_moment = model.partial_fit(X, Y)._fitted_state.optimizer.moments[0]
    assert not first_moment[: model.coefs_[0].size].any()


@pytest.mark.parametrize(
    ("value", "expected"), [("3", 3), ("2,4", 2), ("99", 8), ("", 8), ("x", 8)]
)
def test_omp_num_threads(monkeypatch, pool_sizes, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    with threadpool_limits(64, "fastnn"):
        mlp("multiclass", max_iter=1, **PARTITIONS["data-parallel"]).fit(X, Y)
    assert pool_sizes == [expected]


def test_threadpool_limits(pool_sizes):
    model = mlp("multiclass", max_iter=1, **PARTITIONS["data-parallel"])
    with threadpool_limits(5, "fastnn"):
        with threadpool_limits(1):
            model.fit(X, Y)
        model.fit(X, Y)
    assert pool_sizes == [1, 5]


def test_no_more_threads_than_cores():
    assert thread_count(99, 1e12) == 8


def test_small_jobs_start_no_threads(pool_sizes):
    mlp("multiclass", n_threads=8).fit(X, Y)
    assert pool_sizes == [1]
