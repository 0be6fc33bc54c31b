"""The short ways for single rows give the answers, and the errors, of the long ways."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.preprocessing import StandardScaler
from support import TASKS, mlp, problem, snapshot

from fastnn._estimators import inputs
from fastnn._estimators.stepper import Stepper

NAMES = list("abcde")
ODD_VALUES = [np.nan, np.inf, 1e300, None, "1.5", "x", True, 7, -1, 2**70, 1j, [1.0], np.float32(2)]
# scikit-learn 1.6 finds no names in the frames of polars 2.
READS_POLARS = hasattr(StandardScaler().fit(pl.DataFrame({"a": [1.0]})), "feature_names_in_")


def outcome(call, *arguments, **keywords):
    """Return all that a caller can see."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call(*arguments, **keywords)
        except (ValueError, TypeError) as error:
            result = type(error), str(error)
    if isinstance(result, np.ndarray):
        result = result.dtype, result.tobytes()
    return snapshot(result) if hasattr(result, "fit") else result, [str(w.message) for w in caught]


def forms(row):
    yield from ([row], row, [row[1:]], [row, row[1:]], [], [[]], [[row]], (row,))
    for names in NAMES, NAMES[::-1], range(5):
        yield pd.DataFrame([row], columns=names)
    with suppress(OverflowError):  # pandas's own, for a huge integer with NumPy 1
        yield pd.DataFrame([row], columns=NAMES).convert_dtypes()
    yield pd.DataFrame([row], columns=NAMES)[:0]
    if all(type(value) is float for value in row):
        if READS_POLARS:
            yield pl.DataFrame([row], NAMES, orient="row")
        yield pd.DataFrame([row], columns=NAMES, dtype="float32")
        yield pd.DataFrame([row], columns=NAMES, dtype="float32").astype({"a": bool})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("named", [False, True])
def test_predictions(monkeypatch, dtype, named):
    X, y = problem("multiclass")
    X = X.astype(dtype)
    model = mlp("multiclass").fit(pd.DataFrame(X, columns=NAMES) if named else X, y)
    rows = [[1, 2, 3, 4, 5], *([0.5, 1.0, value, 2.0, 3.0] for value in [0.1, *ODD_VALUES])]
    cases = [form for row in rows for form in forms(row)]
    short = [outcome(model.predict_proba, case) for case in cases]
    monkeypatch.setattr(inputs, "plain_inputs", lambda fitted, X: None)
    assert short == [outcome(model.predict_proba, case) for case in cases]


CHANGES = [
    lambda model: model.set_params(learning_rate_init=0.01),
    lambda model: model.set_params(solver="sgd"),
    lambda model: model.set_params(alpha=-1.0),
    lambda model: model.set_params(dropout=0.5),
    lambda model: model.set_params(activation="tanh"),
    lambda model: model.coefs_[0].__imul__(0.5),
    lambda model: model.coefs_.__setitem__(0, 2 * model.coefs_[0]),
]


@given(
    st.sampled_from(TASKS),
    st.sampled_from([{}, {"solver": "sgd"}, {"dtype": "float32", "standardize": True}]),
    st.lists(st.tuples(st.integers(0, 12), st.integers(0, len(ODD_VALUES) - 1)), min_size=12),
)
def test_streams(task, options, events):
    X, y = problem(task)
    short, long = (mlp(task, **options).fit(X, y) for _ in range(2))
    for i, (event, choice) in enumerate(events[:40]):
        row, target = X[i : i + 1], y[i : i + 1]
        if event == 0:
            CHANGES[choice % len(CHANGES)](short), CHANGES[choice % len(CHANGES)](long)
        elif event == 1:
            row = [[ODD_VALUES[choice], *X[i, 1:]]]
        elif event == 2:
            target = [ODD_VALUES[choice]]
        elif event == 3:
            row, target = row.tolist(), target.tolist()
        long._fitted_state = long._fitted_state._replace(stepper=None)
        assert outcome(short.partial_fit, row, target) == outcome(long.partial_fit, row, target)
        assert snapshot(short) == snapshot(long)


@pytest.mark.parametrize("task", sorted(set(TASKS) - {"multilabel"}))
def test_a_plain_stream_takes_the_short_way(monkeypatch, task):
    step, taken = Stepper.step, []
    monkeypatch.setattr(Stepper, "step", lambda *given: taken.append(step(*given)) or taken[-1])
    X, y = problem(task)
    model, whole = (mlp(task, shuffle=False).fit(X, y) for _ in range(2))
    for i in range(20):
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    assert taken == [True] * 19
    whole.set_params(batch_size=1).partial_fit(X[:20], y[:20])
    assert_array_equal(model.network_.weights, whole.network_.weights)
