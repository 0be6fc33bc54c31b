"""What has one meaning is read, and what has two is refused with advice that works."""

import datetime as dt
import enum
import json
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from support import TESTS
from tabular import small_members  # noqa: F401

import fastnn
from fastnn._auto.reading.readers import TYPES, choose_readers
from fastnn._auto.reading.tables import as_table
from fastnn._auto.stored import _check_column, _restore_column
from fastnn._files.migrations import migrated

pytestmark = [pytest.mark.no_new_native_code, pytest.mark.filterwarnings("error::UserWarning")]

DAYS = pd.Series(pd.date_range("2021-01-01", periods=200, freq="3D"))
HOURS = pd.Series(pd.date_range("2021-01-01", periods=200, freq="41h"))
PARIS = HOURS.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")


def seconds(stamps):
    return (stamps.dt.tz_localize(None) - pd.Timestamp(0)).dt.total_seconds()


def values(reader, cells):
    table = as_table({"x": cells})
    result = np.array(reader.read(table.column(0)), float)
    assert not table.warnings
    return result


def read(fitted, later=None, kind=None):
    (reader,) = choose_readers(as_table({"x": fitted}), {"x": kind} if kind else {})
    return values(reader, fitted if later is None else later)


def types(X, **declared):
    return [TYPES[type(reader)] for reader in choose_readers(as_table(X), declared)]


@pytest.mark.parametrize(
    ("fitted", "later", "kind", "expected"),
    [
        (["1.200", "3.400"], None, "decimal_point", 1.2),
        (["1.200", "950"], None, "decimal_comma", 1200),
        (["1,200", "3,400"], None, "decimal_comma", 1.2),
        (["1,200", "2"], None, "decimal_point", 1200),
        (["1,200", "1.5", "2,5"], None, "decimal_point", 1200),
        (np.array([500.0, 3000]), ["1.200"], "decimal_comma", 1200),
        ([5, 3000], ["1,200"], "decimal_point", 1200),
        (["03/04/1970", "05/06/1970"], None, "month_first", 62 * 86_400),
        (["03.04.1970", "05.06.1970"], None, "day_first", 92 * 86_400),
        (["21-03-04", "21-04-28"], None, "year_first", 1_614_816_000),
        (DAYS, ["02/01/1970"], "day_first", 86_400),
        (DAYS.astype(str), ["01/02/1970"], "month_first", 86_400),
    ],
)
def test_the_advice_in_an_error_message_works(fitted, later, kind, expected):
    value, advice = (later or fitted)[0], re.escape(f"column_types={{'x': '{kind}'}}")
    with pytest.raises(ValueError, match=f"Column 'x' cannot take '{value}'.*{advice}"):
        read(fitted, later)
    assert read(fitted, later, kind)[0] == expected


@pytest.mark.parametrize(
    ("fitted", "bad"),
    [
        (["1 EUR", "2 EUR"], "1000 JPY"),
        (["$1", "$2"], "R$ 5"),
        ([1.5, 2], "$5"),
        ([1.5, 2], "12%"),
        (["1%", "2%"], 0.12),
        (["1M", "2M"], "1500000"),
        (["1 kg", "2 kg"], "3 lb"),
        (["1 MW", "2 MW"], "3 mW"),
        (["1 GB", "2 GB"], "3 Gb"),
        (["5k", "10k"], "400m"),
        (["25/03/2021"], "03/25/2021"),
        (["P7D", "P30D"], "P1M"),
        (["2 days", "1 week"], "3m"),
        (["1h 30m", "45m"], "3M"),
        (["1h 30m", "45m"], 90),
        (["1:02:00", "1:30:00"], "19:30"),
        (DAYS, "2021-03-04T00:00+09:00"),
        (DAYS, 123),
        (pd.Series(pd.date_range("1950", "2000", 50)), 500_000_000_000),
        (PARIS[:20].astype(str), "2021-07-01 12:00+02:00"),
        (PARIS.astype(str), "2021-07-01T12:00Z"),
    ],
)
def test_a_value_in_another_convention_is_refused(fitted, bad):
    with pytest.raises(ValueError, match=f"Column 'x' cannot take {re.escape(repr(bad))}"):
        read(fitted, [bad])


@pytest.mark.parametrize(
    "cells", [["$1", "€2"], ["1%", "2%", "0.5"], ["25/03/2021", "03/25/2021", "03/04/2021"]]
)
def test_mixed_conventions_are_refused_in_fit(cells):
    with pytest.raises(ValueError, match=f"Column 'x' cannot take '{cells[-1]}'"):
        read(cells)


def test_what_has_one_meaning_needs_no_declaration():
    assert read(["1 EUR", "2 EUR"], ["€3", "4", 5, "6 eur"]).tolist() == [3, 4, 5, 6]
    assert read([1.5, 2, "300"]).tolist() == [1.5, 2, 300]
    assert read(["1 kg", "2 kg"], ["3 KG", 4]).tolist() == [3, 4]
    assert read(np.array([0.5, 9]), ["1.234", "2,5", "1,234.5"]).tolist() == [1.234, 2.5, 1234.5]
    assert read(["70-Jan-02", "21-Mar-04"], kind="year_first").tolist() == [86_400, 1_614_816_000]
    later = ["13/01/1970", "01/13/1970", "01/01/1970", "2 Jan 1970"]
    assert (read(DAYS, later) / 86_400).tolist() == [12, 12, 0, 1]


@pytest.mark.parametrize(
    "cells",
    [
        ["P1W", "P1M", "P3M", "P6M"],
        ["1d", "1w", "1m", "3m"],
        ["FR-75", "FR-13", "FR-69"],
        ["FR 75", "FR 13", "RS 232"],
        ["chf-1", "chf-2"],
        ["CAD101", "CAD205"],
        ["12_345", "12_346"],
        ["3:75", "2:90"],
    ],
)
def test_codes_that_resemble_amounts_are_categories(cells):
    assert types({"x": cells * 5}) == ["category"]


@pytest.mark.parametrize("base", [str, int, None])
def test_an_enum_member_is_its_value(base):
    plain = [7, 9] if base is int else ["Ash", "Elm"]
    members = list(enum.Enum("Town", dict(zip("ab", plain, strict=True)), type=base))
    for fitted, later in (plain, members), (members, plain):
        assert read(fitted * 3, later[::-1], "category").tolist() == [1, 0]
    assert read(["Town.a", "Town.b"], members).tolist() == [0, 1]


def test_series_must_share_their_index():
    a = pd.Series([1.0, 2, 3], [5, 3, 4])
    assert as_table({"a": a, "b": 2 * a}).column(1).cells() == [2, 4, 6]
    with pytest.raises(ValueError, match="Column 'b' has a different index from 'a'"):
        as_table({"a": a, "b": a.sort_index()})


def test_offsets_of_daylight_saving_time_keep_the_local_clock():
    for later in None, PARIS, PARIS.dt.tz_localize(None):
        assert_array_equal(read(PARIS.astype(str), later), seconds(PARIS))
    world = [f"1970-01-02T00:00{offset}" for offset in ("+01:00", "+02:00", "-05:00")]
    assert (read(world) / 3600).tolist() == [23, 22, 29]


def test_the_first_and_last_days_do_not_overflow():
    last = (dt.datetime(9999, 12, 31) - dt.datetime(1970, 1, 1)).total_seconds()
    ends = ["9999-12-31", 99991231, dt.date.max, "31/12/9999", np.datetime64("9999-12-31")]
    assert_array_equal(read(PARIS, ends), last)
    assert read(PARIS, ["9999-12-31T23:30:00Z"]) == last + 24.5 * 3600
    assert read(PARIS, ["0001-01-01T00:00+09:00"]) < -62e9


def test_compact_dates():
    compact = DAYS.dt.strftime("%Y%m%d").astype(int)
    for cells in (
        compact,
        compact.astype(float),
        compact.astype(str),
        [*compact],
        compact.astype("Int64"),
    ):
        assert_array_equal(read(cells), seconds(DAYS))
    matrix = np.column_stack([compact.mask(DAYS.index == 3), 20_210_000 + DAYS.index])
    for X in matrix, pd.DataFrame(matrix), sparse.csr_array(np.nan_to_num(matrix)):
        assert types(X) == ["date", "number"]


@pytest.mark.parametrize("stamps", [DAYS, HOURS, PARIS], ids=["days", "hours", "zoned"])
def test_dates_come_back_as_numbers(stamps):
    unix = np.array([stamp.timestamp() for stamp in stamps], int)
    serials = (stamps.dt.tz_localize(None) - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    for counts in serials, *(unix * 1000**power for power in range(4)):
        for later in counts, counts.astype(float), counts.astype(str), counts.tolist():
            assert_allclose(read(stamps[:150], later), seconds(stamps), rtol=0, atol=1e-3)


@pytest.mark.parametrize("bad", [-1, 20210230, 2021023, 999_999_999])
@pytest.mark.parametrize("n_days", [5, 200])
@pytest.mark.parametrize("dtype", [int, float, str])
def test_a_bad_cell_among_compact_dates_is_missing(bad, n_days, dtype):
    days = DAYS[DAYS.index % n_days]
    cells = np.append(days.dt.strftime("%Y%m%d").astype(int), bad).astype(dtype)
    table = as_table(cells[:, np.newaxis])
    (reader,) = choose_readers(table, {})
    found = np.array(reader.read(table.column(0)), float)
    assert_array_equal(found, [*seconds(days), np.nan])
    assert [str(bad) in message for message in table.warnings.values()] == [True]


def test_a_stored_model_keeps_its_conventions(tmp_path):
    X = pd.DataFrame({"day": DAYS, "paid": [f"{i}.{i:03d} EUR" for i in range(1, 201)]})
    declared = {"day": "day_first", "paid": "decimal_comma"}
    model = fastnn.AutoMLPRegressor(1, column_types=declared, random_state=0)
    model.fit(X, np.arange(200.0)).save(tmp_path / "model")
    loaded, expected = fastnn.load(tmp_path / "model"), model.predict(X)
    assert loaded.column_types_ == {"day": "date", "paid": "number"}
    rows = X.assign(day=seconds(DAYS) * 1000).to_json(orient="records")
    assert_allclose(loaded.predict(json.loads(rows)), expected, atol=1e-3)
    assert_allclose(loaded.predict({"day": "04/01/2021", "paid": 2002}), expected[1], atol=1e-2)
    with pytest.raises(ValueError, match="Column 'paid' cannot take '5 JPY'"):
        loaded.predict({"day": "04/01/2021", "paid": "5 JPY"})


@pytest.mark.parametrize(
    ("stored", "cells", "expected"),
    [
        ({"holds": "numbers", "unit": ""}, ["$1,200", "3 EUR"], [1200, 3]),
        ({"holds": "numbers", "unit": "mw"}, ["5 MW"], [5]),
        ({"holds": "dates", "zone": 3600}, ["02/01/1970 01:00 +02:00"], [86_400]),
        ({"holds": "durations", "omits_hours": False}, ["2m", "1:30"], [120, 5400]),
        ({"holds": "numbers", "unit": ""}, ["FR-15", "RS 232", "1_000"], [-15, 232, 1000]),
        ({"holds": "numbers", "unit": ""}, ["$US 5", "6 $ CA"], [5, 6]),
        ({"holds": "numbers", "unit": "%"}, ["5%", "6", 7], [5, 6, 7]),
        ({"holds": "dates", "zone": None}, ["1970-01-02T01:00+01:00"], [86_400]),
        ({"holds": "dates", "zone": None}, [21000101, "19700101 01:00"], [4_102_444_800, 3600]),
        ({"holds": "dates", "zone": None, "order": "ymd"}, ["02-Jan-70"], [86_400]),
        ({"holds": "durations", "omits_hours": False}, ["P1M", "3M", "0:75"], [60, 180, 4500]),
    ],
)
def test_columns_of_format_2_accept_the_same_spellings(stored, cells, expected):
    scale = {"has_gaps": False, "median": 0.0, "scale": 1.0}
    scale |= {"edges": np.empty(0), "ramp_means": np.empty(0)}
    column = {"decimal": ".", "is_boolean": False, "order": "dmy", "first_year": 1969} | stored
    state = {"fastnn_format": 2, "_columns": [column | {"scales": [scale], "cycles": []}]}
    (column,) = migrated(state)["_columns"]
    assert _check_column(column) == 1
    assert values(_restore_column(column).reader, cells).tolist() == expected


def test_dates_of_format_2_come_back_as_numbers():
    model = fastnn.load(TESTS / "fixtures/format2/auto_text.fastnn")
    reader = model._fitted_state.encoder.columns[3].reader
    assert values(reader, [1_609_459_200_000]) == values(reader, ["2021-01-01T00:00Z"])
