"""The fast paths for single rows give the same results and errors as the general paths."""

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

from fastnn import MLPRegressor
from fastnn._estimators import inputs
from fastnn._estimators.mlp import BaseMLP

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
    fast = [outcome(model.predict_proba, case) for case in cases]
    monkeypatch.setattr(inputs, "plain_inputs", lambda fitted, X: None)
    assert fast == [outcome(model.predict_proba, case) for case in cases]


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
def test_sequences_of_single_rows(task, options, events):
    X, y = problem(task)
    fast, general = (mlp(task, **options).fit(X, y) for _ in range(2))
    for i, (event, choice) in enumerate(events[:40]):
        row, target = X[i : i + 1], y[i : i + 1]
        if event == 0:
            CHANGES[choice % len(CHANGES)](fast), CHANGES[choice % len(CHANGES)](general)
        elif event == 1:
            row = [[ODD_VALUES[choice], *X[i, 1:]]]
        elif event == 2:
            target = [ODD_VALUES[choice]]
        elif event == 3:
            row, target = row.tolist(), target.tolist()
        general._fitted_state = general._fitted_state._replace(single_row_trainer=None)
        assert outcome(fast.partial_fit, row, target) == outcome(general.partial_fit, row, target)
        assert snapshot(fast) == snapshot(general)


@pytest.mark.parametrize("task", sorted(set(TASKS) - {"multilabel"}))
def test_plain_single_rows_take_the_fast_path(monkeypatch, task):
    step, taken = BaseMLP._fit_single_row, []
    monkeypatch.setattr(
        BaseMLP, "_fit_single_row", lambda *given: taken.append(step(*given)) or taken[-1]
    )
    X, y = problem(task)
    model, whole = (mlp(task, shuffle=False).fit(X, y) for _ in range(2))
    for i in range(20):
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    assert taken == [False] + [True] * 19
    whole.set_params(batch_size=1).partial_fit(X[:20], y[:20])
    assert_array_equal(model.network_.weights, whole.network_.weights)


def takes_the_fast_path(model, task="regression"):
    X, y = problem(task)
    model.partial_fit(X, y, **({} if task == "regression" else {"classes": np.unique(y)}))
    return model.partial_fit(X[:1], y[:1])._fitted_state.single_row_trainer is not None


class WithNewOption(MLPRegressor):
    _parameter_constraints = MLPRegressor._parameter_constraints | {"new_option": "no_validation"}

    def __init__(self, new_option=0.0, dropout=0.0):
        super().__init__(hidden_layer_sizes=3, dropout=dropout, random_state=0)
        self.new_option = new_option


class WithDropoutByDefault(MLPRegressor):
    def __init__(self, dropout=0.5):
        super().__init__(hidden_layer_sizes=3, dropout=dropout, random_state=0)


@pytest.mark.parametrize("value", [0.5, "on", None, [0.0], np.zeros(2)], ids=repr)
def test_an_unknown_parameter_disables_the_fast_path_unless_it_has_its_default(value):
    model = WithNewOption()
    assert takes_the_fast_path(model)
    assert not takes_the_fast_path(model.set_params(new_option=value))


def test_the_default_of_a_subclass_does_not_make_an_option_supported():
    assert not takes_the_fast_path(WithDropoutByDefault())
    assert takes_the_fast_path(WithDropoutByDefault(dropout=0.0))


@pytest.mark.parametrize(
    "option",
    [
        {"dropout": 0.1},
        {"verbose": True},
        {"max_time": 60},
        {"lazy_updates": True},
        {"class_weight": {0: 2.0}},
        {"solver": "sgd", "learning_rate": "invscaling"},
    ],
    ids=str,
)
def test_unsupported_options_take_the_general_path(option):
    assert takes_the_fast_path(mlp("binary"), "binary")
    assert not takes_the_fast_path(mlp("binary", **option), "binary")
