"""Columns are found by name, one record gets a table's answer, and stored models keep theirs."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from support import TESTS
from tabular import flats, small_members  # noqa: F401

import fastnn
from fastnn import AutoMLPClassifier, AutoMLPRegressor

pytestmark = [pytest.mark.no_new_native_code, pytest.mark.filterwarnings("error::UserWarning")]

X, y = flats()
DAYS = pd.Series(pd.date_range("2020", periods=len(y), freq="101h", tz="Europe/Zurich"))
WIDE = X.assign(
    day=DAYS,
    span=DAYS - DAYS[0],
    percent=[f"{x:.1f}%".replace(".", ",") for x in y],
    code=[f"{i % 60:03d}" for i in range(len(y))],
    same=1,
    empty=None,
    skip=[[1]] * len(y),
)


@pytest.fixture(scope="module")
def model():
    return AutoMLPRegressor(2, column_types={"skip": "ignore"}, random_state=0).fit(WIDE, y)


def test_records_are_read_by_name(model):
    rows = WIDE.drop(columns="skip").assign(extra=0).iloc[:9, ::-1]
    expected = model.predict(WIDE[:9], return_std=True)
    for some in rows.to_dict("records"), rows.to_dict("list"):
        assert_array_equal(model.predict(some, return_std=True), expected)
    for i, row in rows.iterrows():
        for one in row, row.to_dict(), [row.to_dict()]:
            assert_allclose(model.predict(one, return_std=True), np.array(expected)[:, [i]], 1e-5)


@given(st.floats(allow_infinity=False) | st.floats(0, 200) | st.none(), st.integers(-1, 7))
def test_one_record_gets_the_answer_of_a_table(model, area, rooms):
    row = WIDE.iloc[0].to_dict() | {"area": area, "rooms": Decimal(rooms), "town": " oak"}
    assert_allclose(model.predict(row), model.predict([row, row])[:1], atol=1e-4)


def test_a_bad_record_names_its_column(model):
    row = WIDE.iloc[0].to_dict()
    for bad in np.inf, "inf", 10**400, [1], DAYS[0]:
        with pytest.raises(ValueError, match="Column 'area'"):
            model.predict(row | {"area": bad})
    for name, value in ("area", "big"), ("town", "Fir"), ("day", "soon"):
        with pytest.warns(UserWarning, match=f"Column '{name}'.*'{value}'") as seen:
            model.predict(row | {name: value})
        assert [warning.filename for warning in seen] == [__file__]
    misspelt = {name.replace("area", "aera"): value for name, value in row.items()}
    with pytest.raises(ValueError, match=r"Row 1 of X lacks the columns \['area'\].*'aera'"):
        model.predict([row, misspelt])


@pytest.mark.parametrize(
    "names",
    [[3, 2, 1, 0], [0, "b", 2.5, None], pd.MultiIndex.from_product([["a", "b"], [1, 2]]), DAYS[:4]],
    ids=["integers", "mixed", "tuples", "dates"],
)
def test_any_names_are_checked_and_stored(names, tmp_path):
    table = X.set_axis(names, axis=1)
    AutoMLPClassifier(1, random_state=0).fit(table, y > 25).save(tmp_path / "model")
    model = fastnn.load(tmp_path / "model")
    assert list(map(str, model.column_types_)) == list(map(str, names))
    expected = model.predict_proba(table)
    assert_allclose(model.predict_proba(table.iloc[0, ::-1]), expected[:1], atol=1e-5)
    assert_allclose(model.predict_proba(table.iloc[0].to_dict()), expected[:1], atol=1e-5)
    with pytest.raises(ValueError, match="order"):
        model.predict(table.iloc[:, ::-1])
    with pytest.raises(ValueError, match="now missing"):
        model.predict(table.iloc[:, 1:])


@pytest.mark.parametrize("make", [pa.table, pa.RecordBatch.from_pandas, pl.from_pandas])
def test_other_frames_keep_their_names(make):
    model = AutoMLPRegressor(1).fit(make(X), y)
    assert list(model.feature_names_in_) == list(X)
    assert_array_equal(model.predict(make(X)), model.predict(X))
    with pytest.raises(ValueError, match="order"):
        model.predict(make(X.iloc[:, ::-1]))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X.to_numpy())


def test_a_column_is_not_taken_for_a_row():
    model = AutoMLPRegressor(1).fit(X[["area"]].to_numpy(), y)
    with pytest.raises(ValueError, match="2-dimensional"):
        model.predict(X.area)


def test_repeated_names_are_refused(model):
    twice = X[["area", "town", "area"]]
    for table in twice, pa.table([[1, 2]] * 2, ["area", "area"]):
        with pytest.raises(ValueError, match=r"duplicate column names: \['area'\]"):
            AutoMLPRegressor().fit(table, y)
    with pytest.raises(ValueError, match="duplicate"):
        model.predict(twice.iloc[0])


def test_every_kind_of_column_is_stored(model, tmp_path):
    model.save(tmp_path / "model")
    later = WIDE.assign(day=DAYS.dt.tz_convert("UTC"), town=X.town.str.upper())
    for modified_copy in fastnn.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(modified_copy.predict(later), model.predict(WIDE))
        assert modified_copy.column_types_ == model.column_types_


def test_a_model_of_format_1_reads_and_serves_like_a_new_one(tmp_path):
    model = fastnn.load(TESTS / "fixtures/format1/auto_regressor.fastnn")
    assert model.column_types_ == {"größe": "category", "重さ": "number", "age": "number"}
    expected = model.predict(pd.DataFrame({"größe": ["groß"], "重さ": np.nan, "age": 0.5}))
    model.save(tmp_path / "model")
    row = {"age": "0,5", "größe": " Groß", "重さ": "N/A"}
    assert_allclose(fastnn.load(tmp_path / "model").predict(row), expected, atol=1e-5)
