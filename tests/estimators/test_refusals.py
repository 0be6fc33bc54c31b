"""Bad input gets a clear error, and leaves a fitted model exactly as it was."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from support import flat, mlp, problem, snapshot

X, LABELS = problem("multiclass")
Y = problem("regression")[1]


def with_value(array, value):
    array = array.astype(object if value is None else np.result_type(array, value, float))
    array[-1] = value
    return array


BAD_X = {
    "nan": (with_value(X, np.nan), "NaN"),
    "infinity": (with_value(X, -np.inf), "infinity"),
    "none": (with_value(X, None), "NaN"),
    "missing": (pd.DataFrame(with_value(X, np.nan)).astype("Float64"), "NaN"),
    "complex": (X + 1j, "Complex"),
    "text": (np.full(X.shape, "a"), "convert|string"),
    "vector": (X[:, 0], "2D"),
    "cube": (X[:, :, None], "dim 3"),
    "no rows": (X[:0], "0 sample"),
    "no columns": (X[:, :0], "0 feature"),
    "ragged": ([[1, 2], [3]], "inhomogeneous"),
}
BAD_Y = {
    "nan": (with_value(Y, np.nan), "NaN"),
    "infinity": (with_value(Y, np.inf), "infinity"),
    "none": (with_value(LABELS, None), "NaN|mix types"),
    "missing": (pd.Series([*LABELS[1:], None], dtype="Int64"), "NaN"),
    "missing text": (pd.Series([*map(str, LABELS[1:]), None], dtype="string"), "NaN|missing"),
    "missing category": (pd.Series([*map(str, LABELS[1:]), None], dtype="category"), "NaN"),
    "short": (LABELS[1:], "inconsistent"),
    "absent": (None, "requires y"),
    "cube": (np.zeros((60, 2, 2)), "dim 3|shape"),
    "complex": (Y + 1j, "Complex"),
}
BAD_WEIGHTS = [np.ones(59), np.ones((60, 1)), np.zeros(60), -1, np.nan, np.inf, "a"]


@pytest.fixture(params=["multiclass", "regression"])
def model(request):
    """A fitted model, which the test must not change."""
    model = mlp(request.param, batch_size=8).fit(X, LABELS)
    before = snapshot(model)
    yield model
    assert snapshot(model) == before


@pytest.mark.parametrize("case", BAD_X)
def test_bad_inputs(model, case):
    bad, message = BAD_X[case]
    for call in model.fit, model.partial_fit, lambda X, y: model.predict(X):
        with pytest.raises(ValueError, match=message):
            call(bad, LABELS)


@pytest.mark.parametrize("case", BAD_Y)
def test_bad_targets(model, case):
    bad, message = BAD_Y[case]
    with pytest.raises(ValueError, match=message):
        model.fit(pd.DataFrame(X[:, :2], columns=["new", "names"]), bad)
    with pytest.raises(ValueError):
        model.partial_fit(X, bad)


@pytest.mark.parametrize("bad", BAD_WEIGHTS, ids=range(len(BAD_WEIGHTS)))
def test_bad_sample_weights(model, bad):
    for call in model.fit, model.partial_fit:
        with pytest.raises(ValueError, match=r"(?i)sample.weight"):
            call(X, LABELS, sample_weight=bad)


def test_another_number_of_features(model):
    for call in model.partial_fit, lambda X, y: model.predict(X):
        with pytest.raises(ValueError, match="4 features"):
            call(X[:, :4], LABELS)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("hidden_layer_sizes", sizes) for sizes in (0, (3, -1), (2.5,), "a", [[3]], np.array(3))),
        *(("dtype", dtype) for dtype in ("int32", np.dtype("float16"))),
        *((name, -1) for name in ("alpha", "batch_size", "n_threads", "max_iter", "momentum")),
        ("learning_rate_init", np.nan),
        ("solver", "newton"),
    ],
    ids=str,
)
def test_bad_parameters(model, name, value):
    good = model.get_params()
    with pytest.raises(ValueError, match=name):
        model.set_params(**{name: value}).fit(X, LABELS)
    model.set_params(**good)


def test_a_network_beyond_memory(model):
    with pytest.raises(MemoryError, match="too large"):
        model.set_params(hidden_layer_sizes=(10**7, 10**7)).fit(X, LABELS)
    model.set_params(hidden_layer_sizes=(7,))


@pytest.mark.parametrize("model", ["multiclass"], indirect=True)
def test_unknown_labels(model):
    for bad in LABELS + 1, LABELS + 0.5, LABELS.astype(str), LABELS.astype(str).astype(object):
        with pytest.raises(ValueError, match="not in"):
            model.partial_fit(X, bad)
    with pytest.raises(ValueError, match="not the same"):
        model.partial_fit(X, LABELS, classes=[0, 1, 2, 3])
    with pytest.raises(ValueError, match="multilabel"):
        model.partial_fit(X, np.eye(3)[LABELS])
    with pytest.raises(ValueError, match="Unknown label type"):
        model.fit(X, Y)


@pytest.mark.parametrize("seed", [0, None, "instance"])
@pytest.mark.parametrize(
    ("method", "change", "rows"),
    [
        ("partial_fit", {}, 60),
        ("partial_fit", {}, 1),
        ("fit", {"warm_start": True}, 60),
        ("fit", {"warm_start": True, "early_stopping": True}, 10),
        ("fit", {}, 60),
        ("fit", {}, 1),
    ],
    ids=str,
)
def test_a_call_that_fails_late_does_not_advance_the_random_generator(seed, method, change, rows):
    seed = np.random.RandomState(0) if seed == "instance" else seed
    model = mlp("regression", random_state=seed).fit(X, Y).set_params(**change)
    before = snapshot(model)
    with pytest.raises(ValueError, match=r"diverged|too small"):
        getattr(model, method)(X[:rows], 1e200 * Y[:rows])
    assert snapshot(model) == before


def test_a_refused_first_fit_leaves_the_model_unfitted():
    model = mlp("multiclass")
    with pytest.raises(ValueError, match="sample_weight"):
        model.fit(X, LABELS, sample_weight=-1)
    assert not [name for name in vars(model) if name.endswith("_")]
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("power", [1000, 1000.0])
def test_a_schedule_may_underflow(power):
    parameters = {"solver": "sgd", "learning_rate": "invscaling", "power_t": power}
    stopped, once = (mlp("regression", max_iter=n, momentum=0, **parameters) for n in (3, 1))
    assert np.array_equal(flat(stopped.fit(X, Y)), flat(once.fit(X, Y)))
