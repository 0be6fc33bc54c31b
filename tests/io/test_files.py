"""A saved model comes back exactly, and a bad file is refused with the reason."""

import errno
import hashlib
import io
import json
import os
import pickle
import signal
import tracemalloc
import zipfile
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.testing import assert_array_equal
from scipy import sparse
from support import TESTS, flat, mlp, posix_only, problem, run_python, scoring_monitor

import fastnn
from fastnn import BayesianMLPRegressor, MLPRegressor, Network, Perceptron

FIXTURES = TESTS / "fixtures" / "format1"
REASONS = "is truncated|is corrupt|is not a fastnn model file|is too large|newer fastnn"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def reload(path):
    def through_a_file(model):
        model.save(path)
        loaded = fastnn.load(path)
        assert type(loaded) is type(model)
        assert described(loaded.__getstate__()) == described(model.__getstate__())
        return loaded

    return through_a_file


def described(value):
    """Return a value's types and contents recursively, in a form that `==` can compare."""
    if isinstance(value, np.random.RandomState):
        return described(value.get_state(legacy=False))
    if sparse.issparse(value):
        return type(value), described(value.toarray())
    if isinstance(value, np.ndarray):
        items = described(value.tolist()) if value.dtype == object else value.tobytes()
        return value.dtype, value.shape, items
    if isinstance(value, dict):
        return {repr(key): described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [described(item) for item in value]
    return type(value), repr(value)


def rewrite(source, path, change, sign=True, compression=zipfile.ZIP_STORED):
    """Copy a model file with changes, following only the documented format."""
    with zipfile.ZipFile(source) as archive:
        header = json.loads(archive.read("fastnn.json"))
        arrays = [archive.read(f"{n}.npy") for n in range(len(archive.namelist()) - 2)]
        digest = archive.read("sha256.txt")
    change(header, arrays)
    text = json.dumps(header).encode()
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("fastnn.json", text)
        for n, content in enumerate(arrays):
            archive.writestr(f"{n}.npy", content)
        signed = hashlib.sha256(b"".join([text, *arrays])).hexdigest()
        archive.writestr("sha256.txt", signed if sign else digest)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize("task", ["multiclass", "multilabel", "multioutput", "poisson"])
def test_mlps_predict_and_resume_training_exactly(reload, task, solver, dtype):
    X, y = problem(task)
    options = {} if solver == "lbfgs" else {"batch_size": 8, "dropout": 0.1}
    model = mlp(task, solver=solver, dtype=dtype, standardize=True, random_state=None, **options)
    loaded = reload(model.fit(X, y))
    assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    for each in model, loaded:
        if options:
            each.partial_fit(X, y)
        each.set_params(warm_start=True).fit(X, y)
    assert_array_equal(flat(loaded), flat(model))


@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("options", [{}, {"average": True}, {"pocket": True}, {"penalty": "l1"}])
@pytest.mark.parametrize("multi_class", ["ovr", "joint"])
def test_perceptrons_resume_training_exactly(reload, task, options, multi_class, dtype):
    X, y = problem(task)
    model = Perceptron(max_iter=3, multi_class=multi_class, **options).fit(X.astype(dtype), y)
    loaded = reload(model.sparsify() if "penalty" in options else model)
    assert_array_equal(loaded.partial_fit(X, y).coef_, model.partial_fit(X, y).coef_)


def test_error_bars(reload):
    X, y = problem("multioutput")
    model = BayesianMLPRegressor(3, n_init=2, max_iter=3).fit(X, y)
    assert_array_equal(reload(model).predict(X, True), model.predict(X, True))


def test_models_that_were_never_trained(reload):
    network = Network((2, 3, 2), "step", "step", dtype="float32")
    for model in Perceptron(), MLPRegressor(solver="?"), BayesianMLPRegressor(), network:
        reload(model)
    reload(fastnn.MLPClassifier.from_network(network))


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-3, 7], "i1"),
        np.array([1, 2**64 - 1], "u8"),
        np.array([1, 2], "f4"),
        np.array(["1", "né 松"]),
        np.array(["1", "nan"], object),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
        np.array([1, 2], "M8[s]"),
        np.array([1, 2], "m8[s]"),
    ],
    ids=lambda classes: str(classes.dtype),
)
@pytest.mark.parametrize("make", [Perceptron, lambda **p: mlp("binary", **p)])
def test_labels_weights_and_names(reload, make, classes):
    X, y = problem("binary")
    X = pd.DataFrame(X, columns=["größe", "重さ", "1", "", "a\0"])
    model = make(class_weight={classes.tolist()[0]: 2}).fit(X, classes[y])
    assert_array_equal(reload(model).predict(X), model.predict(X), strict=True)


SCALAR_TYPES = st.sampled_from(["?", "i1", "u8", "f2", "f4", "f8", "M8[ns]", "m8[D]", "S3", "U3"])
KEYS = st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.dates()
ARRAYS = npst.arrays(SCALAR_TYPES, npst.array_shapes(min_dims=0, min_side=0, max_side=3))
VALUES = st.recursive(
    KEYS | st.floats() | ARRAYS | npst.arrays(SCALAR_TYPES, 1).map(lambda array: array[0]),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@given(VALUES)
def test_any_plain_value_keeps_its_type(reload, value):
    reload(MLPRegressor(alpha=value))


def test_awkward_values(reload):
    values = [
        *(np.inf, -np.inf, np.nan, -0.0, 2**80, np.float32("nan"), np.datetime64("NaT", "s")),
        *(np.float32, np.dtype("f8"), range(3, 9, 2), {"float": "inf"}, {(1, 2): [3]}),
        *(date(2020, 1, 2), datetime(2020, 1, 2, 3), timedelta(-1, 2, 3), np.str_(""), "\ud800"),
        *(np.bytes_(b"\xff"), np.array([b"a", b"\xff"]), np.arange(3, dtype=">i4")),
        *([0.5, np.nan] * 50, [1] * 100, [1, 0.5] * 50, [2**63, -1] * 50, [True] * 100),
    ]
    reload(MLPRegressor(alpha=values))


@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_shared_random_state_stays_shared(reload, bits):
    X, y = problem("regression")
    generator = np.random.RandomState(getattr(np.random, bits)(0))
    model = mlp("regression", random_state=generator, batch_size=8).fit(X, y)
    loaded = reload(model)
    assert_array_equal(flat(loaded.partial_fit(X, y)), flat(model.partial_fit(X, y)))
    assert loaded.random_state.rand() == generator.rand()


def test_callbacks_are_left_out(path):
    monitor = scoring_monitor("accuracy")  # skips the test where there are no callbacks
    model = mlp("binary").set_callbacks(monitor)
    model.fit(*problem("binary")).save(path)
    assert not any("callback" in name for name in vars(fastnn.load(path)))


def test_refusals_leave_the_old_file(path):
    class Mine(Perceptron):
        pass

    path.write_bytes(b"old")
    relabelled = mlp("multiclass").fit(*problem("multiclass"))
    relabelled.classes_ = np.arange(2)
    with pytest.raises(ValueError, match=r"scoring.*function"):
        MLPRegressor(scoring=lambda *_: 0).save(path)
    with pytest.raises(ValueError, match="classes_"):
        relabelled.save(path)
    for subclass in Mine, type("Perceptron", (Perceptron,), {}):
        with pytest.raises(TypeError, match=f"subclass .*{subclass.__name__}"):
            subclass().save(path)
    assert path.read_bytes() == b"old" and os.listdir(path.parent) == ["model"]


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        Network((2, 1)).save(path)
    assert path.read_bytes() == b"old" and os.listdir(path.parent) == ["model"]


@posix_only
def test_a_kill_in_mid_write_leaves_the_old_file(path):
    script = f"""
import resource, signal, fastnn
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
fastnn.Network((100, 100)).save({str(path)!r})
"""
    path.write_bytes(b"old")
    assert run_python("-c", script).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == b"old"


@posix_only
def test_paths_and_permissions(path):
    network, plain, link = Network((2, 1)), path.with_name("plain"), path.with_name("link")
    plain.touch()
    network.save(str(path))
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    Network((3, 1)).save(link)
    assert Network.load(path).layer_sizes == (3, 1) and path.stat().st_mode & 0o777 == 0o640
    with pytest.raises(FileNotFoundError, match="absent/model"):
        network.save(path.parent / "absent" / "model")
    with pytest.raises(IsADirectoryError):
        network.save(path.parent)
    with pytest.raises(FileNotFoundError):
        fastnn.load(path.with_name("absent"))


def test_a_network_loads_with_numpy_alone(path):
    X, y = problem("multioutput")
    model = mlp("multioutput", standardize=True).fit(X, y)
    model.save(path)
    script = f"""
import sys, fastnn
print(fastnn.Network.load({str(path)!r}).predict({X[:2].tolist()}).tolist())
print(sorted({{"scipy", "sklearn", "pandas", "joblib"}} & set(sys.modules)))
"""
    result = run_python("-c", script)
    assert result.stdout == f"{model.predict(X[:2]).tolist()}\n[]\n", result.stderr


@pytest.mark.parametrize("model", [Perceptron(), BayesianMLPRegressor(), MLPRegressor()])
def test_files_without_one_network(path, model):
    model.save(path)
    with pytest.raises(ValueError, match=f"holds an? {type(model).__name__}"):
        Network.load(path)


def test_numpy_reads_the_file():
    with np.load(FIXTURES / "network.fastnn", allow_pickle=False) as file:
        number = json.loads(file["fastnn.json"])["state"]["weights"]["array"]
        assert_array_equal(file[str(number)], Network.load(FIXTURES / "network.fastnn").weights)


def test_truncated_files(path):
    whole = (FIXTURES / "network.fastnn").read_bytes()
    for length in [*range(50), *range(50, len(whole), 17), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="is truncated"):
            fastnn.load(path)


def test_foreign_files(path):
    arrays = io.BytesIO()
    np.savez(arrays, weights=np.ones(3))
    for content in b"hello", pickle.dumps(Perceptron()), arrays.getvalue():
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is not a fastnn model file"):
            fastnn.load(path)


@pytest.mark.parametrize("load", [fastnn.load, Network.load])
def test_a_newer_format(path, load):
    rewrite(FIXTURES / "network.fastnn", path, lambda h, _: h.update(format=99), sign=False)
    with pytest.raises(ValueError, match="format 99 by a newer fastnn"):
        load(path)


def test_an_edit_with_valid_zip_checksums_is_detected(path):
    rewrite(FIXTURES / "scaled.fastnn", path, lambda _, arrays: arrays.reverse(), sign=False)
    with pytest.raises(ValueError, match=r"is corrupt.*checksum"):
        fastnn.load(path)


def npy(descr, shape):
    stream = io.BytesIO()
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue() + bytes(8)


def setting(*keys, to):
    def change(header, arrays):
        container = arrays if isinstance(keys[0], int) else header["state"]
        for key in keys[:-1]:
            container = container[key]
        container[keys[-1]] = to

    return change


RANDOM_STATE = ("_stream", "tuple", 1, "generator", "dict")


@pytest.mark.parametrize(
    "change",
    [
        setting(0, to=npy("<f8", (2**40,))),
        setting(0, to=npy("|O", (1,))),
        setting("_network", "dict", "layer_sizes", to={"tuple": [3, 10**7, 3]}),
        setting("_network", "dict", "activations", to={"tuple": ["sine"]}),
        setting("_network", "dict", "input_scaling", to={"tuple": [[0], [1]]}),
        setting("_optimizer", "dict", "steps", to=-1),
        setting("classes_", to=["a", "b"]),
        setting("n_features_in_", to=4),
        setting("predict", to=1),
        lambda header, _: header["state"].pop("t_"),
        setting("alpha", to={"eval": "1"}),
        setting("alpha", to={"array": 0}),
        setting("alpha", to={"scalar": ["<U400000000", "a"]}),
        setting(*RANDOM_STATE, "state", "dict", "pos", to=10**6),
        setting(*RANDOM_STATE, "bit_generator", to="seed"),
    ],
)
def test_invalid_state_with_a_good_checksum_is_refused(path, change):
    rewrite(FIXTURES / "named_adam.fastnn", path, change)
    with pytest.raises(ValueError, match="is corrupt"):
        fastnn.load(path)


def test_sizes_are_checked_before_inflating(path):
    source = FIXTURES / "network.fastnn"
    rewrite(source, path, lambda *_: None, compression=zipfile.ZIP_DEFLATED)
    assert_array_equal(fastnn.load(path).weights, fastnn.load(source).weights)
    rewrite(source, path, setting(0, to=bytes(2**23)), compression=zipfile.ZIP_DEFLATED)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"is too large.*max_bytes=1,000,000"):
            fastnn.load(path, max_bytes=10**6)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["network", "named_adam", "sparsified", "bayesian"])
def test_a_mutated_file_is_the_same_model_or_refused(path, name, rng):
    source = FIXTURES / f"{name}.fastnn"
    whole, expected = source.read_bytes(), described(fastnn.load(source).__getstate__())
    directory = whole.index(b"PK\x01\x02")
    for trial in range(250):
        content = bytearray(whole)
        for _ in range(rng.integers(1, 3)):
            at = rng.integers(directory * (trial % 2), len(content))  # no checksum covers the end
            removed, added = [(1, 1), (1, 1), (4, 4), (3, 0), (0, 3)][rng.integers(5)]
            content[at : at + removed] = rng.bytes(added)
        path.write_bytes(content)
        try:
            model = fastnn.load(path)
        except ValueError as error:
            assert any(reason in str(error) for reason in REASONS.split("|"))
        else:
            assert described(model.__getstate__()) == expected
