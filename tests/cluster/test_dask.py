"""Training on a real cluster of two worker processes, compared with training in-process."""

import os
import pickle
import runpy
import signal
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import TESTS, assert_monotonic, flat, mlp, problem

from fastnn import AutoMLPClassifier, BayesianMLPRegressor, MLPRegressor, Perceptron
from fastnn._train.stopping import Monitor

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")
fd = pytest.importorskip("fastnn.dask")

KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # On Windows, SIGTERM cannot be caught.

pytestmark = [pytest.mark.no_new_native_code, pytest.mark.usefixtures("client")]
UNEVEN = (25, 0, 1, 34)
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}


@pytest.fixture(scope="module")
def client():
    # Even with no dashboard, a scheduler serves health checks, by default on a fixed port.
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs=quiet, **LOOPBACK
    )
    with cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture(autouse=True)
def do_not_merge_small_shards(monkeypatch):
    monkeypatch.setattr("fastnn._cluster.data._MIN_ROWS", 1)


def chunked(array, rows=UNEVEN):
    return da.from_array(array, chunks=(rows, *array.shape[1:]))


@pytest.mark.parametrize(
    ("task", "parameters"),
    [
        ("multiclass", {"solver": "lbfgs", "class_weight": "balanced", "label_smoothing": 0.1}),
        ("binary", {"solver": "newton-cg", "class_weight": {0: 0, 1: 2}}),
        ("multilabel", {"solver": "gd"}),
        ("multioutput", {"solver": "lm", "standardize": True, "n_init": 2}),
        ("regression", {"solver": "cg", "loss": "huber", "standardize": True}),
        ("binary", {"solver": "bfgs"}),
        ("poisson", {"solver": "lbfgs", "standardize": True}),
    ],
    ids=str,
)
def test_batch_solvers_take_the_same_steps(task, parameters, rng):
    X, y = problem(task)
    order = np.argsort(y.reshape(60, -1)[:, 0])  # so that each shard lacks a class
    X, y, weights = 2 * X[order] + 1, y[order], rng.uniform(0, 3, 60)
    X[:, 2], weights[25] = 0.1, 0  # a constant column, and a shard of zero weight
    local = mlp(task, alpha=0.5, max_iter=2, **parameters).fit(X, y, weights)
    model = fd.fit(clone(local), chunked(X), chunked(y, 17), weights)
    assert_allclose(flat(model), flat(local), rtol=1e-7, atol=1e-10)
    assert_allclose(fd.predict(model, chunked(X)).compute(), local.predict(X), atol=1e-8)
    assert vars(model).keys() == vars(local).keys()
    for name in "loss_curve_", "restart_losses_", "noise_precision_":
        assert_allclose(getattr(model, name, 0), getattr(local, name, 0), rtol=1e-9)
    assert b"_cluster" not in pickle.dumps(model)


@pytest.mark.parametrize("kind", ["array", "frame", "projecting frame", "shuffled frame"])
def test_a_shuffling_loader_runs_once_and_keeps_rows_whole(kind, tmp_path, rng):
    table = pd.DataFrame(rng.uniform(size=(60, 4)), columns=list("abyw"))

    def load(part, columns=None):
        with open(tmp_path / str(part), "a") as log:
            log.write("read")
        return table[part::2].sample(frac=1)[columns or list("abyw")]

    if kind == "array":
        parts = [dask.delayed(load)(part).to_numpy() for part in (0, 1)]
        rows = da.concatenate([da.from_delayed(part, (30, 4), float) for part in parts])
        rows = rows.map_blocks(lambda block: np.random.default_rng().permutation(block))
        data = rows[:, :2], rows[:, 2], rows[:, 3]
    else:
        loader = load if kind == "projecting frame" else lambda part: load(part)
        rows = dd.from_map(loader, [0, 1], meta=table[:0])
        if kind == "shuffled frame":
            rows = rows.shuffle("a", shuffle_method="disk")
        data = rows[["a", "b"]], rows["y"], rows["w"]
    local = mlp("regression", solver="lbfgs", max_iter=1).fit(table[["a", "b"]], table.y, table.w)
    assert_allclose(flat(fd.fit(clone(local), *data)), flat(local))
    assert [log.read_text() for log in tmp_path.iterdir()] == ["read", "read"]


def partitioned(rows, *cuts):
    """Cut a frame or a series into partitions, keeping its order and its index."""
    parts = [rows.iloc[start:stop] for start, stop in pairwise([0, *cuts, len(rows)])]
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed([dask.delayed(part) for part in parts], meta=rows.iloc[:0])


@pytest.fixture
def table(rng):
    return pd.DataFrame(rng.uniform(size=(60, 4)), columns=list("abyw"))


@pytest.mark.parametrize("is_distributed", [True, False])
@pytest.mark.parametrize(
    ("name", "X_val_is_distributed"),
    [
        *[(name, True) for name in ("y", "sample_weight", "y_val", "sample_weight_val")],
        *[(name, False) for name in ("y_val", "sample_weight_val")],
    ],
)
def test_an_argument_in_another_order_is_refused(table, name, is_distributed, X_val_is_distributed):
    X = partitioned(table[["a", "b"]], 30)
    arguments = {"y": table.y, "sample_weight": table.w}
    arguments |= {f"{key}_val": values for key, values in arguments.items()}
    shuffled = arguments[name].sample(frac=1, random_state=0)
    arguments[name] = partitioned(shuffled, 10, 10, 45) if is_distributed else shuffled
    model, X_val = mlp("regression"), X if X_val_is_distributed else table[["a", "b"]]
    with pytest.raises(ValueError, match=f"and {name} have the same index labels"):
        fd.fit(model, X, X_val=X_val, **arguments)
    assert not hasattr(model, "coefs_")


def test_separately_persisted_shuffles_are_refused(table):
    X, y = (
        partitioned(table, 30).sample(frac=1, random_state=seed)[columns].persist()
        for seed, columns in enumerate([["a", "b"], "y"])
    )
    with pytest.raises(ValueError, match="X and y have the same index"):
        fd.fit(mlp("regression"), X, y)
    with pytest.raises(ValueError, match="y and sample_weight have the same index"):
        fd.fit(mlp("regression"), X.values, y, table.w)


def test_equal_or_unrelated_indexes_match_by_position(table):
    table = table.sample(frac=1, random_state=0)
    X, y, weights = table[["a", "b"]], table.y, table.w
    local = mlp("regression", solver="lbfgs", max_iter=1).fit(X, y, weights)
    X, y_dask = partitioned(X, 25, 25, 26), partitioned(y, 7, 40)
    for arguments in [
        (X, y_dask, weights),
        (X, y_dask.reset_index(drop=True), weights.to_numpy()),
        (X.reset_index(drop=True), y_dask.reset_index(drop=True), weights),
        (X, partitioned(y.reset_index(drop=True), 30).values, weights),
    ]:
        assert_allclose(flat(fd.fit(clone(local), *arguments)), flat(local))


CHANGED_BY_THE_OPTIMISER = {
    "cast": lambda rows: rows[["a", "b"]].astype("float32"),
    "filtered": lambda rows: rows[rows.y > 0.5][["a", "b"]],
    "emptied": lambda rows: rows[rows.y > 2][["a", "b"]],
    "sorted": lambda rows: rows.sort_values("a", shuffle_method="tasks")[["a", "b"]],
    "sampled": lambda rows: rows[["a", "b"]].sample(frac=0.5, random_state=0),
    "stacked": lambda rows: dd.concat([rows[["a", "b"]]] * 2),
}


@pytest.mark.parametrize("change", CHANGED_BY_THE_OPTIMISER)
def test_predicting_from_parquet_files(table, tmp_path, change):
    pytest.importorskip("pyarrow")
    dd.from_pandas(table.assign(c=0.5, d=1.5, e=2.5, f=3.5), 6).to_parquet(
        tmp_path, write_index=False
    )
    model = mlp("binary").fit(table[["a", "b"]], table.y > 0.5)
    with dask.config.set(scheduler="synchronous"):
        X = CHANGED_BY_THE_OPTIMISER[change](dd.read_parquet(tmp_path))
        rows = X.compute()
        expected = model.predict_proba(rows) if len(rows) else np.empty((0, 2))
        assert X.optimize().npartitions < X.npartitions
        assert_allclose(fd.predict_proba(model, X).compute(), expected, atol=1e-6)
        assert_array_equal(fd.predict(model, X).compute(), expected[:, 1] > 0.5)


def test_small_chunks_are_merged_for_a_batch_solver(client, monkeypatch, rng):
    from fastnn._cluster.data import ClusterDataset
    from fastnn._estimators.data import FitArguments

    monkeypatch.setattr("fastnn._cluster.data._MIN_ROWS", 20)
    (X, y), weights = problem("multiclass"), rng.uniform(size=60)
    local = mlp("multiclass", solver="lbfgs", max_iter=1).fit(X, y, weights)
    X_dask = chunked(X, (5, 5, 10, 25, 5, 10))
    shards = client.gather(
        ClusterDataset(client, local, FitArguments(X_dask, y, None), True)._futures
    )
    assert [len(shard.y) for shard in shards] == [20, 25, 15]
    assert_allclose(flat(fd.fit(clone(local), X_dask, y, weights)), flat(local))


def test_annotations_are_respected(tmp_path):
    X, y = problem("binary")

    def fail_once(block):
        if not (tmp_path / "tried").exists():
            (tmp_path / "tried").touch()
            raise OSError("Try again.")
        return block

    with dask.annotate(retries=1):
        flaky = chunked(X, 60).map_blocks(fail_once, meta=X[:0])
    local = mlp("binary", solver="lbfgs", max_iter=1).fit(X + 1, y)
    assert_allclose(flat(fd.fit(clone(local), flaky + 1, y)), flat(local))


@pytest.mark.filterwarnings("error:Sending large graph")
def test_a_large_model_is_sent_quietly_and_with_no_change_of_settings(client, monkeypatch):
    from fastnn._cluster.tasks import apply, fetch

    weights, submit, settings = np.arange(2.1e6), client.submit, []

    def spy(*arguments, **options):
        settings.append(dask.config.get("distributed.admin.large-graph-warning-threshold"))
        return submit(*arguments, **options)

    spy(int)
    monkeypatch.setattr(client, "submit", spy)
    indices = [0, 1_000_000, 2_099_999]
    assert fetch(client, apply(client, partial(np.take, weights), indices)) == indices
    assert len(settings) > 1 and len(set(settings)) == 1


def test_sparse_float32_chunks_refuse_a_column_that_cannot_be_centred():
    X, y = problem("binary")
    X[:, 3] += 1e6
    X_dask = chunked(X.astype("float32"), 30).map_blocks(sparse.csr_matrix)
    with pytest.raises(ValueError, match="Column 3 of X varies too little"):
        fd.fit(mlp("binary", standardize=True), X_dask, y)


def test_the_label_summary_sums_the_sample_weights(client, rng):
    from fastnn._cluster.data import ClusterDataset
    from fastnn._estimators.data import FitArguments

    (X, y), weights = problem("multiclass"), rng.uniform(size=60)
    for given, each in (weights, weights), (None, np.ones(60)), (2.0, np.full(60, 2.0)):
        data = ClusterDataset(
            client, mlp("multiclass"), FitArguments(chunked(X), y, given), new=True
        )
        assert_allclose(np.bincount(data.y, data.label_weights), np.bincount(y, each))
        assert_allclose(np.bincount(data.y, data.counts), np.bincount(y))


def test_missing_targets_and_weights_for_each_target_are_refused():
    X, y = problem("multioutput")
    masked = np.ma.masked_greater(y, 1)
    for hidden in masked, da.from_array(masked, (7, 3), asarray=False):
        with pytest.raises(ValueError, match="masked entries"):
            fd.fit(mlp("multioutput"), chunked(X), hidden)
    with pytest.raises(ValueError, match="not for each target"):
        fd.fit(mlp("multioutput"), chunked(X), y, np.ones_like(y))
    with pytest.raises(ValueError, match="multilabel data on a cluster"):
        fd.fit(mlp("multilabel", class_weight="balanced"), chunked(X), y > 0)


def test_a_warm_fit_keeps_its_scaling():
    X, y = problem("regression")
    local = mlp("regression", solver="lbfgs", max_iter=2, standardize=True, warm_start=True)
    model = pickle.loads(pickle.dumps(local.fit(X, y)))
    with pytest.warns(ConvergenceWarning, match="lbfgs failed to converge"):
        fd.fit(model, chunked(X + 1), y)
    assert_allclose(model.predict(X), local.fit(X + 1, y).predict(X))


def test_data_frames_keep_their_names_and_labels():
    X, y = problem("multiclass")
    frame = pd.DataFrame(X, columns=list("abcde"), dtype="float32")
    frame["label"] = np.array(["x", "y", "z"])[y]
    X_dask = dd.from_pandas(frame, npartitions=3)
    frame, X_dask = frame[frame.a > -1], X_dask[X_dask.a > -1]  # of unknown lengths
    X, inputs_dask = frame.drop(columns="label"), X_dask.drop(columns="label")
    local = mlp("multiclass", solver="lbfgs", max_iter=2).fit(X, frame.label)
    model = fd.fit(clone(local), inputs_dask, X_dask.label)
    assert list(model.feature_names_in_) == list("abcde") and flat(model).dtype == np.float32
    assert_array_equal(fd.predict(model, inputs_dask).compute(), local.predict(X))
    lazy = fd.predict_proba(model, inputs_dask)
    assert lazy.dtype == np.float32
    assert_allclose(lazy.compute(), local.predict_proba(X), atol=1e-6)
    with pytest.raises(ValueError, match="feature names"):
        fd.predict(model, inputs_dask[list("edcba")])


def test_sparse_chunks_and_split_columns():
    X, y = problem("binary")
    local = mlp("binary", solver="lbfgs", max_iter=1, standardize=True).fit(X, y)
    for X_dask in da.from_array(X, (30, 2)), chunked(X, 30).map_blocks(sparse.csr_matrix):
        model = fd.fit(clone(local), X_dask, y)
        assert_allclose(fd.predict_proba(model, X_dask).compute(), local.predict_proba(X))


@pytest.mark.parametrize("options", [{"learning_rate": "cosine"}, {"solver": "sgd"}], ids=str)
def test_one_shard_trains_as_one_machine_does(options):
    X, y = problem("multiclass")
    local = mlp("multiclass", shuffle=False, batch_size=16, weight_decay=0.1, **options).fit(X, y)
    model = fd.fit(clone(local), chunked(X, 60), y)
    assert_allclose(model.loss_curve_, local.loss_curve_)
    assert_allclose(flat(model), flat(local))
    if "solver" in options:
        assert_allclose(flat(model.partial_fit(X, y)), flat(local.partial_fit(X, y)))


def test_replicas_are_averaged_with_momentum(rng):
    X, y = rng.normal(size=(512, 3)), rng.normal(size=512)
    options = {"solver": "sgd", "momentum": 0, "batch_size": 2, "shuffle": False, "max_iter": 1}
    network = mlp("regression").fit(X, y).network_

    def descend(weights, rows):
        network.weights = weights
        return MLPRegressor.from_network(network, **options).fit(X[rows], y[rows]).network_.weights

    model = MLPRegressor.from_network(network, **options | {"max_iter": 2})
    weights, step = network.weights.copy(), 0
    for first, momentum in (0, 0), (256, 1 / 4), (0, 2 / 5), (256, 1 / 2):
        partitions = (slice(first + replica, first + 256, 2) for replica in (0, 1))
        step = (
            np.mean([descend(weights + momentum * step, rows) for rows in partitions], 0) - weights
        )
        weights = weights + step
    assert_allclose(fd.fit(model, chunked(X, (100, 11, 401)), y).network_.weights, weights)


@pytest.mark.parametrize("shuffle", [False, True])
def test_every_partition_gets_an_equal_fraction_of_sorted_chunks(client, monkeypatch, shuffle):
    from fastnn._cluster import repartition
    from fastnn._cluster.shards import Shard, Shards

    monkeypatch.setattr(repartition, "TASK_BYTES", 300)
    rows = np.arange(90)
    parts = [Shard(1.0 * r[:, None], r // 30, r + 1.0) for r in np.split(rows, [30, 33, 60])]
    rng = np.random.RandomState(0) if shuffle else None
    partitions = client.gather(
        repartition.repartition(Shards(client, client.scatter(parts)), 3, rng)
    )
    assert [len(blocks) for blocks in partitions] == [2, 2, 2]
    assigned = []
    for blocks in partitions:
        X, y, weights = (np.concatenate([block[i] for block in blocks]).ravel() for i in range(3))
        assert_array_equal([X // 30, X + 1], [y, weights])
        assert list(np.bincount(y)) == [10, 10, 10] and (np.diff(X) < 0).any() in (False, shuffle)
        assigned += list(X)
    assert sorted(assigned) == list(rows)


def test_chunks_sorted_by_class_cost_no_accuracy(rng):
    centres, y = rng.normal(size=(8, 5)), np.arange(6000) // 750
    X = centres[y] + 0.7 * rng.normal(size=(6000, 5))
    local = mlp("multiclass", hidden_layer_sizes=(16,), batch_size=8, max_iter=5).fit(X, y)
    assert fd.fit(clone(local), chunked(X, 750), y).score(X, y) > local.score(X, y) - 0.01


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_the_number_of_workers_changes_no_bit(client, monkeypatch, solver):
    X, y = problem("multiclass")
    monkeypatch.setattr("fastnn._cluster.stochastic._MIN_STEPS", 1)
    model = mlp(
        "multiclass", solver=solver, batch_size=4 if solver == "adam" else "auto", max_iter=1
    )
    expected = flat(fd.fit(model, chunked(X, 5), y))
    for n_threads in 1, 9:
        monkeypatch.setattr(client, "nthreads", partial(dict.fromkeys, ["tcp://none"], n_threads))
        assert_array_equal(flat(fd.fit(model, chunked(X, 5), y)), expected)


@pytest.mark.parametrize(
    ("task", "scoring", "is_distributed"),
    [
        ("multiclass", None, True),
        ("multioutput", None, True),
        ("poisson", "loss", True),
        ("binary", "roc_auc", False),
    ],
)
def test_a_validation_set_scores_as_on_one_machine(task, scoring, is_distributed, rng):
    (X, y), weights = problem(task), rng.uniform(size=20)
    model = mlp(task, shuffle=False, batch_size=8, scoring=scoring, standardize=True)
    validation = {"X_val": X[40:], "y_val": y[40:], "sample_weight_val": weights}
    local = clone(model).fit(X[:40], y[:40], **validation)
    validation["X_val"] = chunked(X[40:], 7) if is_distributed else X[40:]
    fd.fit(model, chunked(X[:40], 15), y[:40], **validation)
    assert_allclose(model.validation_scores_, local.validation_scores_, rtol=1e-7)
    assert_allclose(flat(model), flat(local), rtol=1e-6, atol=1e-10)


@pytest.mark.parametrize("model", [mlp("binary", learning_rate_init=0.03), Perceptron()], ids=str)
def test_early_stopping_validates_on_rows_that_it_does_not_train_on(model):
    X, y = np.eye(120), np.arange(120) // 60  # A model can only memorise these rows.
    model.set_params(early_stopping=True, validation_fraction=0.5, n_iter_no_change=8, max_iter=99)
    fd.fit(model, chunked(X, 50), y)
    assert model.n_iter_ < 99 and model.score(X, y) < 0.9
    assert (model.t_ - isinstance(model, Perceptron)) % 60 == 0


def test_a_class_with_one_row_in_each_chunk_falls_on_both_sides(client):
    from fastnn._cluster import repartition
    from fastnn._cluster.shards import Shard, Shards

    shard = Shard(np.zeros((8, 1)), np.array([0, 1, 1, 1, 1, 1, 1, 2]), None)
    shards = Shards(client, client.scatter([shard]) * 24)
    held_out = repartition.split(shards, 0.25, True, np.random.RandomState(0))[1]
    counts = np.bincount(np.concatenate(held_out.gather(lambda part: part.y[part.rows])))
    assert_allclose(counts, [6, 36, 6], atol=4)


def test_callbacks_monitor_and_stop():
    base, curves = pytest.importorskip("sklearn.callback").FitCallback, []

    class Stopper(base):
        def setup(self, estimator, context): ...
        def teardown(self, estimator, context): ...
        def on_fit_task_begin(self, estimator, context): ...

        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            curves.append(list(fitted_estimator.loss_curve_))
            return len(curves) == 2

    X, y = problem("binary")
    model = fd.fit(mlp("binary").set_callbacks(Stopper()), chunked(X), y)
    assert model.stop_reason_ == "callback"
    assert curves == [model.loss_curve_[:1], model.loss_curve_, model.loss_curve_]


def test_a_model_no_better_than_a_constant_is_warned_of():
    X, y = problem("regression")
    with pytest.warns(ConvergenceWarning, match="no better than a constant.*standardize"):
        fd.fit(mlp("regression"), chunked(1e4 * X), y)


def test_any_fitted_estimator_predicts(rng):
    X, y = problem("multiclass")
    pipeline = make_pipeline(StandardScaler(), mlp("multiclass")).fit(X, y)
    bayesian = BayesianMLPRegressor((2,), max_iter=2, random_state=0).fit(X, X[:, 0])
    for model in pipeline, bayesian, linear_model.Ridge().fit(X, X[:, :2]):
        assert_allclose(fd.predict(model, chunked(X, (0, 60))).compute(), model.predict(X))

    table = pd.DataFrame(
        {
            "town": np.array(["Ash", "Elm", None])[y],
            "size": pd.Categorical(rng.choice(["S", "L"], 60)),
            "price": [f"${value:,.2f}" for value in 5000 * X[:, 0] ** 2],
            "day": pd.date_range("2020", periods=60),
            "count": rng.integers(9, size=60),
        }
    )
    model = AutoMLPClassifier(1, random_state=0).fit(table, np.array(list("xyz"))[y])
    X_dask = dd.from_pandas(table, npartitions=3)
    assert_array_equal(fd.predict(model, X_dask).compute(), model.predict(table))
    assert_allclose(fd.predict_proba(model, X_dask).compute(), model.predict_proba(table))
    with pytest.raises(ValueError, match="feature names"):
        fd.predict(model, X_dask.drop(columns="day"))


def test_the_parquet_example(tmp_path):
    example = runpy.run_path(str(TESTS.parent / "examples" / "parquet_folder.py"))
    assert example["train"](example["write_digits"](tmp_path)) > 0.93


def test_max_time_stops_after_an_epoch():
    X, y = problem("binary")
    model = fd.fit(mlp("binary", max_time=1e-9, n_init=3), chunked(X), y)
    assert (model.stop_reason_, model.n_iter_, model.t_) == ("max_time", 1, 60)


def test_the_perceptron_mixes_scikit_learns_epochs():
    X, y = problem("multiclass")
    options = {"shuffle": False, "tol": None, "penalty": "l2", "class_weight": {0: 2}}
    coef, intercept = np.zeros((3, 5)), np.zeros(3)
    for _ in range(2):
        a, b = (
            linear_model.Perceptron(max_iter=1, **options).fit(
                X[rows], y[rows], coef.copy(), intercept.copy()
            )
            for rows in (slice(20), slice(20, 60))
        )
        coef, intercept = (a.coef_ + 2 * b.coef_) / 3, (a.intercept_ + 2 * b.intercept_) / 3
    model = fd.fit(Perceptron(max_iter=2, **options), chunked(X, (20, 40)), y)
    assert_allclose(model.coef_, coef)
    assert_allclose(model.intercept_, intercept, atol=1e-12)


@pytest.mark.parametrize("multi_class", ["ovr", "joint"])
def test_one_shard_averages_as_one_machine_does(multi_class):
    X, y = problem("multiclass")
    options = {"average": True, "class_weight": "balanced", "multi_class": multi_class}
    local = Perceptron(shuffle=False, max_iter=6, n_iter_no_change=1, **options).fit(X, y)
    model = fd.fit(clone(local), chunked(X, 60), y)
    assert_allclose(model.coef_, local.coef_)
    assert (model.mistake_curve_, model.t_) == (local.mistake_curve_, local.t_)


def test_the_perceptron_converges_on_shards_of_one_class(rng):
    y = np.repeat(["no", "yes"], [26, 34])
    X = rng.normal(size=(60, 4)) + np.where(y == "yes", 2, -2)[:, np.newaxis]
    model = fd.fit(Perceptron(until_converged=True), chunked(X), y)
    assert model.converged_
    assert_array_equal(fd.predict(model, chunked(X)).compute(), y)


@pytest.mark.parametrize(
    ("model", "argument", "value", "message"),
    [
        (mlp("binary"), 0, np.nan, "Input X contains NaN"),
        (Perceptron(), 0, np.inf, "Input X contains infinity"),
        (mlp("regression"), 1, np.nan, "Input y contains NaN"),
        (mlp("binary"), 1, 0.5, "Unknown label type"),
        (mlp("poisson"), 1, -1, "not negative"),
        (mlp("binary"), 2, -1, "Negative values"),
        (mlp("regression", solver="sgd"), 1, 1e200, "diverged"),
    ],
)
def test_a_bad_value_gives_the_usual_error(model, argument, value, message):
    X, y = problem("binary")
    data = [X, y.astype(float), np.ones(60)]
    data[argument][40] = value
    with pytest.raises(ValueError, match=message):
        fd.fit(model, *(chunked(array, 30) for array in data))
    with pytest.raises(NotFittedError):
        fd.predict(model, chunked(X))


@pytest.mark.parametrize("hidden", [(12,), (5, 4)], ids=str)
@pytest.mark.parametrize(
    "options", [{"batch_size": 1, "max_iter": 3}, {"solver": "lbfgs"}], ids=str
)
def test_monotonic_constraints_survive_averaging(hidden, options):
    X, y = problem("regression", 400)
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abcde")), npartitions=4)
    model = mlp("regression", hidden_layer_sizes=hidden, monotonic_cst={"a": 1, "c": -1}, **options)
    fd.fit(model, frame, chunked(y + np.sin(3 * X[:, 0]) + X[:, 2] ** 2, 100))
    assert_monotonic(model.network_.predict, [1, 0, -1, 0, 0])


def test_unsupported_calls_are_refused():
    X, y = problem("binary")
    for error, message, *arguments in [
        (ValueError, "one place", mlp("binary", early_stopping=True, scoring="f1"), chunked(X), y),
        (ValueError, "pocket", Perceptron(pocket=True), chunked(X), y),
        (ValueError, "'alpha' parameter", mlp("binary", alpha=-1), chunked(X), y),
        (TypeError, "BayesianMLPRegressor", BayesianMLPRegressor(), chunked(X), y),
        (TypeError, "Dask array or DataFrame", mlp("binary"), X, y),
        (ValueError, r"inconsistent .* \[60, 59\]", mlp("binary"), chunked(X), y[1:]),
        (ValueError, "0 sample", mlp("binary"), chunked(X)[:0], y[:0]),
        (ValueError, "requires y", mlp("binary"), chunked(X), None),
        (ValueError, "non-zero", mlp("binary"), chunked(X), y, np.zeros(60)),
    ]:
        with pytest.raises(error, match=message):
            fd.fit(*arguments)


def test_a_dead_worker_changes_nothing_or_gives_an_error(client, monkeypatch):
    X, y = problem("multiclass")
    monkeypatch.setattr("fastnn._cluster.stochastic._MIN_STEPS", 1)  # for three replicas
    model = mlp("multiclass", dropout=0.2, batch_size=4, early_stopping=True)
    expected = flat(fd.fit(clone(model), chunked(X, 10), y))
    record, victims = Monitor.record, [min(client.nthreads())]

    def record_and_kill(monitor, *arguments):
        if len(monitor.losses) == 1:
            for process in client.run(os.getpid, workers=victims).values():
                os.kill(process, KILL)
        return record(monitor, *arguments)

    monkeypatch.setattr(Monitor, "record", record_and_kill)
    assert_array_equal(flat(fd.fit(clone(model), chunked(X, 10), y)), expected)

    victims = None  # Kill every worker, since any may have a copy.
    block = da.from_delayed(client.scatter(X), X.shape, X.dtype)
    with pytest.raises(RuntimeError, match="lost some of the data"):
        fd.fit(model, block, y)
    assert not hasattr(model, "coefs_")


def test_a_cluster_without_workers_gives_an_error(client, monkeypatch):
    monkeypatch.setattr("fastnn._cluster.tasks._SECONDS_WITHOUT_WORKERS", 0.2)
    client.cluster.scale(0)  # This test must therefore come last.
    X, y = problem("binary")
    endless = mlp("binary", max_iter=10**6, n_iter_no_change=np.inf)
    with pytest.raises(RuntimeError, match="no workers"):
        fd.fit(endless, chunked(X), y)
