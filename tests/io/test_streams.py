"""`save` and `load` with file objects, and files without training state."""

import gzip
import io
import tempfile
from contextlib import ExitStack
from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import flat, mlp, problem, snapshot

import fastnn
from fastnn import AutoMLPRegressor, BayesianMLPRegressor, MLPRegressor, Network, Perceptron

pytestmark = pytest.mark.no_new_native_code

NETWORK = Network((90, 100, 2), random_state=0)  # more than one block
both_loads = pytest.mark.parametrize("load", [fastnn.load, Network.load], ids=["any", "network"])


def saved(model, **options):
    file = io.BytesIO()
    model.save(file, **options)
    return file.getvalue()


def without_training_state(model):
    return fastnn.load(io.BytesIO(saved(model, training_state=False)))


class ShortStream(io.RawIOBase):
    """Cannot seek, and moves only `counts` bytes in each call. None means that it would block."""

    def __init__(self, counts, contents=b""):
        self.counts, self.file = cycle(counts), io.BytesIO(contents)

    def read(self, size):
        count = next(self.counts)
        return count and self.file.read(min(size, count))

    def write(self, data):
        count = next(self.counts)
        return count and self.file.write(data[:count])


@both_loads
@pytest.mark.parametrize("kind", ["memory", "disk", "raw", "wrapped", "spooled"])
@pytest.mark.parametrize("before", [b"", b"other data"])
def test_a_file_object_gets_the_bytes_of_a_file_and_stays_open(load, kind, before, tmp_path):
    NETWORK.save(tmp_path / "model")
    with {
        "memory": io.BytesIO,
        "disk": lambda: (tmp_path / "file").open("w+b"),
        "raw": lambda: (tmp_path / "file").open("w+b", 0),
        "wrapped": lambda: tempfile.NamedTemporaryFile(dir=tmp_path),
        "spooled": tempfile.SpooledTemporaryFile,
    }[kind]() as file:
        file.write(before)
        NETWORK.save(file)
        with pytest.raises(ValueError, match=r"is truncated.*seek\(0\)"):
            load(file)
        file.seek(0)
        assert file.read() == before + (tmp_path / "model").read_bytes()
        size = file.tell() - file.seek(len(before))
        assert_array_equal(load(file, max_bytes=size).weights, NETWORK.weights)
        assert file.read() == b""


@given(st.lists(st.integers(50, 100_000), min_size=1, max_size=4))
def test_short_reads_and_writes(counts):
    NETWORK.save(stream := ShortStream(counts))
    assert stream.file.getvalue() == saved(NETWORK)
    assert_array_equal(fastnn.load(ShortStream(counts, saved(NETWORK))).weights, NETWORK.weights)


def test_read_or_write_is_enough():
    X, y = problem("multiclass")
    model, blocks = mlp("multiclass").fit(X, y), []
    model.save(SimpleNamespace(write=blocks.append))
    assert {type(block) for block in blocks} == {bytes}
    loaded = fastnn.load(SimpleNamespace(read=io.BytesIO(b"".join(blocks)).read))
    assert_array_equal(flat(loaded.partial_fit(X, y)), flat(model.partial_fit(X, y)))


def test_a_compressed_file(tmp_path):
    network = Network.from_weights([np.ones((100, 100))], [np.ones(100)])
    with gzip.open(tmp_path / "model.gz", "wb") as file:
        network.save(file)
    with gzip.open(tmp_path / "model.gz") as file:
        assert_array_equal(fastnn.load(file).weights, network.weights)
        file.seek(0)
        with pytest.raises(ValueError, match=r"model\.gz' is too large"):
            fastnn.load(file, max_bytes=50_000)


def test_a_path_with_methods_is_still_a_path(tmp_path):
    class Path:
        read = write = None

        def __fspath__(self):
            return str(tmp_path / "model")

    NETWORK.save(Path())
    assert_array_equal(fastnn.load(Path()).weights, NETWORK.weights)


def test_a_stream_that_stalls_is_an_error():
    for stall in None, 0:
        with pytest.raises(BlockingIOError, match="model is incomplete"):
            NETWORK.save(ShortStream([100, stall]))
    with pytest.raises(BlockingIOError):
        fastnn.load(ShortStream([100, None], saved(NETWORK)))


def test_the_streams_own_errors_are_not_called_corruption():
    def read(size):
        raise TimeoutError("no answer")

    with pytest.raises(TimeoutError, match="no answer"):
        fastnn.load(SimpleNamespace(read=read))


def test_text_files_and_bare_bytes_are_refused(tmp_path):
    with ExitStack() as stack:
        on_disk = stack.enter_context((tmp_path / "text").open("w+"))
        wrapped = stack.enter_context(tempfile.NamedTemporaryFile("w+", dir=tmp_path))
        for file in io.StringIO(), on_disk, wrapped:
            with pytest.raises(TypeError, match='"wb"'):
                NETWORK.save(file)
            with pytest.raises(TypeError, match='"rb"'):
                fastnn.load(file)
    with pytest.raises(TypeError, match="BytesIO"):
        fastnn.load(saved(NETWORK))


def test_a_refused_model_writes_nothing():
    with pytest.raises(ValueError, match="Cannot save scoring"):
        MLPRegressor(scoring=len).save(file := io.BytesIO())
    assert file.getvalue() == b""


@both_loads
def test_reading_stops_at_the_limit(load, tmp_path):
    (tmp_path / "large").write_bytes(bytes(10**6))
    with (tmp_path / "large").open("rb") as on_disk:
        for file, most in (on_disk, 0), (io.BytesIO(bytes(10**6)), 200_000):
            with pytest.raises(ValueError, match="is too large"):
                load(file, max_bytes=100_000)
            assert file.tell() <= most


@both_loads
def test_bad_contents_are_refused_with_the_reason(load):
    whole = saved(NETWORK)
    for contents, reason in [
        (whole[:-30], "is truncated"),
        (b"a,b\n1,2\n", "is not a fastnn model file"),
        (whole + saved(Network((1, 1))), "is corrupt: more than one archive"),
    ]:
        with pytest.raises(ValueError, match=f"^The file {reason}") as caught:
            load(io.BytesIO(contents))
        assert caught.type is ValueError


@pytest.mark.parametrize(("solver", "fraction"), [("adam", 1 / 3), ("sgd", 1 / 2), ("lbfgs", 1)])
def test_without_training_state_little_but_the_weights_is_left(solver, fraction):
    X, y = problem("multiclass")
    model = mlp("multiclass", hidden_layer_sizes=(200, 200), solver=solver, max_iter=1).fit(X, y)
    before, small = snapshot(model), saved(model, training_state=False)
    assert snapshot(model) == before
    assert len(small) / len(saved(model)) == pytest.approx(fraction, abs=0.02)
    assert_array_equal(fastnn.load(io.BytesIO(small)).predict_proba(X), model.predict_proba(X))
    assert_array_equal(Network.load(io.BytesIO(small)).weights, model.network_.weights)


@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_an_mlp_resumes_training_with_a_fresh_optimiser(solver):
    X, y = problem("regression")
    model = mlp("regression", solver=solver, shuffle=False).fit(X, y)
    loaded = without_training_state(model)
    assert loaded.loss_curve_ == [] and (loaded.loss_, loaded.t_) == (
        model.loss_,
        model.t_,
    )
    fresh = MLPRegressor.from_network(model.network_, solver=solver, shuffle=False)
    for each in model, loaded, fresh:
        each.partial_fit(X, y).partial_fit(X, y)
    assert_array_equal(flat(loaded), flat(fresh))
    assert loaded.loss_curve_ == fresh.loss_curve_ != model.loss_curve_[-2:]


def test_a_warm_fit_holds_out_the_same_rows():
    X, y = problem("regression")
    model = mlp("regression", early_stopping=True, warm_start=True, random_state=None).fit(X, y)
    loaded = without_training_state(model)
    assert loaded.validation_scores_ == loaded.validation_loss_curve_ == []
    assert_array_equal(flat(loaded.fit(X, y)), flat(model.fit(X, y)))
    assert loaded.validation_scores_ == model.validation_scores_[-loaded.n_iter_ :]


def test_a_perceptron_starts_a_new_average():
    X, y = problem("multiclass")
    options = {"average": True, "shuffle": False, "max_iter": 1}
    model = Perceptron(**options).fit(X, y)
    loaded = without_training_state(model)
    assert loaded.mistake_curve_ == [] != model.mistake_curve_
    assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    fresh = Perceptron(**options).fit(X, y, model.coef_, model.intercept_)
    assert_array_equal(loaded.partial_fit(X, y).coef_, fresh.coef_)


def test_models_that_have_no_training_state_are_saved_whole():
    X, y = problem("regression")
    bayesian = BayesianMLPRegressor(2, n_init=1, max_iter=2).fit(X, y)
    auto = AutoMLPRegressor(n_members=1, max_time=0.05).fit(X, y)
    for model in NETWORK, bayesian, auto, MLPRegressor(), Perceptron():
        assert saved(model, training_state=False) == saved(model)
