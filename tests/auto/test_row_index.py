"""A saved row index is no feature, but a counter that is the only predictor is one."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from tabular import small_members  # noqa: F401

from fastnn import AutoMLPClassifier, AutoMLPRegressor

pytestmark = pytest.mark.no_new_native_code


def types(X, y, **options):
    return [*AutoMLPRegressor(1, random_state=0, **options).fit(X, y).column_types_.values()]


def test_a_row_index_is_known_by_its_name(rng):
    X, y = pd.DataFrame({"x": np.arange(50.0) / 7}), rng.normal(size=50)
    saved = pd.read_csv(io.StringIO(X.to_csv()))
    assert types(saved, y) == types(saved.astype(str), y) == ["ignore", "number"]
    assert types(saved, y, column_types={"Unnamed: 0": "number"}) == ["number", "number"]
    assert types(saved, y, time_column="Unnamed: 0") == ["number", "number"]
    assert types(saved[["Unnamed: 0"]], y) == ["number"]
    counter = rng.permutation(50) + 1
    names = "Id", "index", "__index_level_0__", "", "PassengerId", "row_id", "rownames", "S.No"
    assert types(X.assign(**dict.fromkeys(names, counter)), y)[1:] == ["ignore"] * len(names)
    kept = {"week": counter, "week_id": counter, "paid": counter, "shop_id": counter // 5}
    kept |= {"index": counter / 3, "Unnamed: 0": counter + 1950}
    assert set(types(X.assign(**kept), y)) == {"number"}


@pytest.mark.parametrize("container", [np.array, sparse.csr_array, pd.DataFrame])
@pytest.mark.parametrize("target", ["amounts", "falling", "classes", "in parts"])
def test_a_row_index_is_known_by_a_sorted_target(rng, container, target):
    x = rng.normal(size=400)
    y = x + rng.normal(0, 2, 400)
    y = np.digitize(y, [-1, 1]) if target == "classes" else -y if target == "falling" else y
    order = np.lexsort([y, np.arange(400) % 3 * (target == "in parts")])
    rows = rng.permutation(400)[:300]  # as after train_test_split
    X = container(np.c_[x[order], np.arange(400)][rows])
    assert types(X, y[order][rows]) == ["number", "ignore"]


@pytest.mark.parametrize("name", ["Id", "index", "Unnamed: 0", "t"])
def test_a_counter_that_is_the_only_predictor_stays(rng, name):
    X = pd.DataFrame({name: np.arange(600), "x": rng.normal(size=600)})
    X["shop"], y = rng.choice([*"abc"], 600), np.sin(X[name] / 90) + rng.normal(0, 0.1, 600)
    assert AutoMLPRegressor(1, random_state=0).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    # Only a target that is sorted by it tells that a counter with such a name is a leak.
    assert types(X, np.arange(600.0))[0] == ("number" if name == "t" else "ignore")
    assert types(X, y + X.x)[0] == ("number" if name == "t" else "ignore")


def test_a_frame_may_omit_ignored_columns(rng):
    X = pd.DataFrame({"x": rng.normal(size=99), "c": rng.choice([*"ab"], 99)}, rng.permutation(99))
    model = AutoMLPClassifier(1, random_state=0).fit(pa.Table.from_pandas(X), X.x > 0)
    expected = model.predict_proba(pa.Table.from_pandas(X))
    for later in X, pa.Table.from_pandas(X, preserve_index=False):
        assert_array_equal(model.predict_proba(later), expected)
    for wrong in X[["x"]], X[["c", "x"]]:
        with pytest.raises(ValueError, match="feature names should match"):
            model.predict(wrong)
