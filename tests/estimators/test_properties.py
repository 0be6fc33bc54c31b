"""Whatever the calls and however large the numbers: the right answer, or a refusal."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from numpy.testing import assert_allclose, assert_array_equal
from reference import ACTIVATIONS, Model
from scipy import sparse
from support import flat, mlp, problem, snapshot

from fastnn import Network, Perceptron

X, Y = problem("multiclass", n_rows=90, n_features=20)
CLASSES = [0, 1, 2]
CONTAINERS = st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_array, np.float32])

SETTINGS = {
    "mlp": {
        "hidden_layer_sizes": [(), (7,), (17, 3)],
        "activation": ["relu", "gelu"],
        "solver": ["adam", "sgd", "lbfgs"],
        "batch_size": [1, 9, "auto"],
        "dtype": [None, "float32", "float64"],
        "dropout": [0.0, 0.3],
        "warm_start": [False, True],
        "early_stopping": [False, True],
    },
    "perceptron": {
        "penalty": [None, "l1", "l2"],
        "average": [False, True],
        "fit_intercept": [False, True],
        "warm_start": [False, True],
        "early_stopping": [False, True],
    },
}


def new_model(kind):
    return mlp("multiclass", max_iter=2) if kind == "mlp" else Perceptron(max_iter=2)


def scores(model, X):
    return model.decision_function(X) if isinstance(model, Perceptron) else model.predict_proba(X)


class Calls(RuleBasedStateMachine):
    """`model` is pickled and given bad calls. `reference` gets neither, and must stay equal."""

    @initialize(kind=st.sampled_from(list(SETTINGS)))
    def start(self, kind):
        self.kind, self.model, self.reference = kind, new_model(kind), new_model(kind)
        self.changed = False
        self.fit(20, np.asarray)

    def train(self, method, data, *arguments, **options):
        try:
            getattr(self.model, method)(data, *arguments, **options)
        except ValueError:
            assert self.changed  # only a change of settings can excuse a refusal
            return
        getattr(self.reference, method)(data, *arguments, **options)
        self.width = data.shape[1]

    @rule(width=st.sampled_from([3, 20]), container=CONTAINERS)
    def fit(self, width, container):
        self.train("fit", container(X[:, :width]), Y)

    @precondition(lambda self: hasattr(self.model, "partial_fit"))
    @rule(rows=st.sampled_from([1, 17, 90]), container=CONTAINERS)
    def partial_fit(self, rows, container):
        self.train("partial_fit", container(X[:rows, : self.width]), Y[:rows], classes=CLASSES)

    @rule(data=st.data())
    def set_params(self, data):
        name, values = data.draw(st.sampled_from(list(SETTINGS[self.kind].items())))
        change = {name: data.draw(st.sampled_from(values))}
        self.model.set_params(**change)
        self.reference.set_params(**change)
        self.changed = True

    @rule()
    def reload(self):
        self.model = pickle.loads(pickle.dumps(self.model))

    @rule(method=st.sampled_from(["fit", "partial_fit"]), fault=st.sampled_from(["nan", "length"]))
    def fail(self, method, fault):
        data, before = X[:, : self.width].copy(), snapshot(self.model)
        data[-1, -1] = np.nan if fault == "nan" else 0
        with pytest.raises(ValueError):
            getattr(self.model, method, self.model.fit)(data, Y[:-1] if fault == "length" else Y)
        assert snapshot(self.model) == before

    @invariant()
    def answers_follow_from_the_weights_and_equal_the_twins(self):
        data, model = X[:, : self.width], self.model
        if self.kind == "mlp":
            expected = Model(model.network_).predict(data)
        else:
            expected = data @ model.coef_.T + model.intercept_
        assert_array_equal(scores(model, data), scores(self.reference, data))
        assert_allclose(scores(model, data), expected, atol=1e-4, equal_nan=False)


TestCalls = pytest.mark.filterwarnings("ignore::UserWarning")(Calls.TestCase)
TestCalls.settings = settings(max_examples=25, stateful_step_count=25)


def magnitudes(dtype):
    """Powers of two from the denormals to the brink of overflow, with both ends favoured."""
    least, most = np.finfo(dtype).minexp, np.finfo(dtype).maxexp
    ends = st.sampled_from([least - 10, least, most // 2, most - 4, most - 3])
    return (ends | st.integers(least - 10, most - 3)).map(lambda power: 2.0**power)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@given(data=st.data())
def test_predictions_at_any_magnitude(isa, dtype, activation, data):
    rows = (X[:20, :3] * data.draw(magnitudes(dtype))).astype(dtype)
    network = Network((3, 5, 2), activation, dtype=dtype, random_state=0)
    with np.errstate(all="ignore"):
        expected = Model(network).logits(rows)
    tolerance = 200 * np.finfo(dtype).eps * max(np.abs(expected).max(), 1)
    assert_allclose(network.logits(rows), expected, rtol=0, atol=tolerance, equal_nan=False)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression", "poisson"])
@given(data=st.data(), solver=st.sampled_from(["adam", "sgd", "lbfgs"]), scaled=st.booleans())
def test_training_at_any_magnitude_is_finite_or_refused(dtype, task, data, solver, scaled):
    rows, y = problem(task)
    rows = (rows * data.draw(magnitudes(dtype))).astype(dtype)
    model = mlp(task, solver=solver, standardize=scaled)
    try:
        model.fit(rows, y)
    except ValueError as error:
        assert "diverged" in str(error) or "too large" in str(error)
    else:
        assert np.isfinite(flat(model)).all() and np.isfinite(model.loss_)


@pytest.mark.parametrize("kind", SETTINGS)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("stored", ["u1", "f2", "f4", "f8", ">f8"])
@pytest.mark.parametrize("misaligned", [False, True])
def test_a_read_only_map_that_ends_with_its_last_page(tmp_path, kind, order, stored, misaligned):
    """Reading past the end of such a file is a bus error, unless another map happens to follow."""
    plain = np.abs(3 * X).astype(stored, order=order)
    offset = -plain.nbytes % 2**16 - misaligned
    (tmp_path / "X").write_bytes(bytes(offset) + plain.tobytes(order))
    mapped = np.memmap(tmp_path / "X", stored, "r", offset, plain.shape, order)
    expected, model = new_model(kind).fit(plain, Y), new_model(kind).fit(mapped, Y)
    assert_array_equal(scores(model, mapped), scores(expected, plain))


@pytest.mark.threaded
@pytest.mark.parametrize("kind", SETTINGS)
def test_predicting_while_another_thread_refits(kind):
    """Between the shapes, a call may be refused. It must not crash, or answer with garbage."""
    model = new_model(kind).fit(X, Y)
    rows = np.tile(X, (20, 1))
    problems = [(X, Y), (X[:, :3], Y), (X, Y % 2), (X, np.arange(len(Y)) % 19)]
    possible = [scores(new_model(kind).fit(*data), rows) for data in problems if data[0] is X]

    def refit():
        for data in 25 * problems:
            model.fit(*data)

    interval, answered = sys.getswitchinterval(), 0
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(1) as pool:
            refitting = pool.submit(refit)
            while not (refitting.done() and answered):
                with suppress(ValueError):
                    answer = scores(model, rows)
                    assert any(np.array_equal(answer, other) for other in possible)
                    answered += 1
                if refitting.done():
                    refitting.result()
    finally:
        sys.setswitchinterval(interval)
