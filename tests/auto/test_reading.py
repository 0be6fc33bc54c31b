"""A value means the same however it is typed, spelt or held, and whatever rows are beside it."""

import datetime as dt
import io
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from tabular import dense, encoded

from fastnn._auto.reading.readers import TYPES, choose_readers
from fastnn._auto.reading.tables import as_table

pytestmark = pytest.mark.no_new_native_code

RNG = np.random.default_rng(0)
AMOUNTS = (RNG.lognormal(7, 3, 60) * RNG.choice([1, 1, -1], 60)).round(2)
SECONDS = 1_600_000_020 + 60 * RNG.integers(0, 2_000_000, 60)
STAMPS = pd.Series(pd.to_datetime(SECONDS, unit="s"))


def read(fitted, later=None, kind=None):
    """Return a column's type, the readings of its own or of later values, and the warnings."""
    table = as_table({"x": fitted})
    (reader,) = choose_readers(table, {"x": kind} if kind else {})
    table = table if later is None else as_table({"x": later})
    values = np.array(reader.read(table.column(0)), float)
    return TYPES[type(reader)], values, " ".join(table.warnings.values())


def assert_reads(values, type_found, expected, **options):
    found, numbers, warnings = read(values, **options)
    assert (found, warnings) == (type_found, "")
    assert_allclose(numbers, expected, rtol=1e-14)


def marks(x, group, decimal="."):
    return f"{x:,.2f}".translate(str.maketrans({",": group, ".": decimal}))


SPELLINGS = {
    "plain": str,
    "exponent": "{:.12E}".format,
    "padded": " {:+015.2f}\t".format,
    "thousands": "{:,.2f}".format,
    "comma": lambda x: marks(x, "", ","),
    "german": lambda x: marks(x, ".", ",") + "\xa0€",
    "french": lambda x: marks(x, "\u202f", ",").replace("-", "\u2212"),
    "thin": lambda x: marks(x, "\u2009"),
    "swiss": lambda x: "CHF " + marks(x, "'"),
    "curly": lambda x: "Fr. " + marks(x, "\u2019"),
    "dollars": lambda x: f"{'-' * int(x < 0)}${abs(x):,.2f}",
    "inner sign": "R$ {:,.2f}".format,
    "brackets": lambda x: f"(£{-x:,.2f})" if x < 0 else f"£{x:,.2f} ",
    "accounting": lambda x: f"$ ({-x:,.2f})" if x < 0 else f"$ {x:,.2f}",
    "last sign": lambda x: f"{abs(x):.2f}{'-' * int(x < 0)}",
    "code": "{:.2f} usd".format,
    "percent": "{:.2f}%".format,
    "spaced percent": lambda x: marks(x, "", ",") + " %",
    "unit": "{:.2f} m²".format,
    "bytes": lambda x: str(x).encode(),
    "decimal": lambda x: Decimal(str(x)),
    "mixed": lambda x: [x, str(x), marks(x, "", ",")][int(x) % 3],
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_amounts(name):
    cells = [*map(SPELLINGS[name], AMOUNTS.tolist()), " ", "N/A", "?", "-", None, pd.NA]
    assert_reads(cells, "number", [*AMOUNTS, *[np.nan] * 6])
    assert_reads(cells[:5] * 9, "number", [*AMOUNTS[:5]] * 9)


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'.", " ."]))
def test_any_amount_is_read_back(cents, style):
    later = [marks(cents / 100, *style)]
    assert_reads([marks(1234.5, *style)], "number", cents / 100, later=later)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,23,456.5", "12,34,56,789"], [123456.5, 123456789]),
        (["1.200", "3,5"], [1200, 3.5]),
        (["1.200", "1.200.000"], [1200, 1200000]),
        (["1.200", "0.125"], [1.2, 0.125]),
        (["1,200", "950"], [1200, 950]),
        (["$52,000", "$61,500"], [52_000, 61_500]),
        (["12,-", ".5", "7.", "-3,-", "1e-3"], [12, 0.5, 7, -3, 0.001]),
        (["$950K", "$1.5M", "$2bn", "$70"], [950_000, 1.5e6, 2e9, 70]),
        (["1.2K", "900", "3M"], [1200, 900, 3e6]),
    ],
)
def test_the_column_settles_its_decimal_mark(cells, expected):
    assert_reads(cells, "number", expected)
    assert_reads(cells, "number", expected[:1], later=cells[:1])


@pytest.mark.parametrize(
    ("fitted", "later", "said"),
    [
        ([1.5, 2], ["3", "many"], "'many', which is not a number"),
        ([*map(str, range(50)), "<5"], None, "'<5', which is not a number"),
        ([*"123" * 9, "many"], None, "'many', which is not a number"),
        ([f"4. März {1950 + i}" for i in range(40)], None, "'4. März 1950' is not a number or"),
        ([f"{i} {['kg', 'lb'][i % 2]}" for i in range(50)], None, "is read as categories"),
        ([f"{i} {['mW', 'MW'][i % 2]}" for i in range(50)], None, "is read as categories"),
        ([f"{i}.5" if i % 3 else f"about {i}" for i in range(60)], None, "'about 0' is not a"),
        (np.array([20210304, 20210305, 0]), None, "0, which is not a date"),
        (["Ash", "Elm"] * 9, [0, 1, 0], "such as 0 are treated as new"),
    ],
)
def test_warnings_name_the_column_and_a_value(fitted, later, said):
    warnings = read(fitted, later)[2]
    assert warnings.startswith("Column 'x' ") and said in warnings


def test_a_table_of_plain_numbers_is_checked_too():
    encoder, table = encoded({"x": ["1%", "2%"]})[0], as_table(pd.DataFrame({"x": [0.01, 0.02]}))
    with pytest.raises(ValueError, match=r"Column 'x' cannot take 0\.01"):
        encoder.read(table)


def test_missing_values_and_a_few_new_categories_are_no_cause_for_a_warning():
    assert_reads([1.5, 2], "number", [np.nan] * 5, later=["", " ", "?", "N/A", "null"])
    assert_reads(["a", "b"] * 9, "category", [0, 2, 1, 2], later=["a", "c", "b", None])
    assert_reads(["a", "b"] * 9, "category", [2, 2], later=[None, ""])
    assert_reads([f"id{i}" for i in range(99)], "category", [99] * 9, later=[*"abcdefghi"])


@pytest.mark.parametrize(
    "layout",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y"),
        *("%d-%m-%y", "%m/%d/%y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%A, %B %dth, %Y", "%d%b%Y"),
        *("%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y%m%dT%H%M%S", "%m/%d/%Y %I:%M %p"),
        *("%d.%m.%Y, %H:%M", "%a, %d %b %Y %H:%M:%S GMT", "%d/%b/%Y:%H:%M:%S +0000"),
        *("%a %b %d %H:%M:%S %Y", "%Y年%m月%d日", "%Y-%m", "%B %Y", "%b-%y", "%m/%Y"),
    ],
)
def test_dates_as_text(layout):
    # Windows's strftime takes only the characters of its code page.
    escaped = layout.encode("unicode_escape").decode()
    texts = [stamp.strftime(escaped).encode().decode("unicode_escape") for stamp in STAMPS]
    expected = [dt.datetime.strptime(t, layout).replace(tzinfo=dt.UTC).timestamp() for t in texts]
    assert_reads([*texts, "", None], "date", [*expected, np.nan, np.nan])
    assert_reads([f" {text.upper()}" for text in texts], "date", expected)


def test_years_of_two_digits_stay_together():
    born = pd.Series(pd.date_range("1941-01-20", "2005", periods=60)).dt.floor("D")
    assert_reads(born.dt.strftime("%d/%m/%y"), "date", born.astype("M8[s]").astype("int64"))


def test_dates_of_every_type_agree():
    stamps, days = STAMPS.mask(STAMPS.index == 3), np.where(np.arange(60) == 3, np.nan, SECONDS)
    arrow = pa.chunked_array([pa.array(stamps)])
    for column in (
        *(stamps, stamps.astype("M8[s]").to_numpy(), list(stamps), list(stamps.to_numpy())),
        *(arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype), pl.Series(arrow)),
        stamps.dt.to_period("min"),
    ):
        assert_reads(column, "date", days)
        assert_reads(STAMPS.astype(str), "date", days, later=column)
    for column in stamps.dt.date, pl.Series(arrow).dt.date(), arrow.cast(pa.date32()):
        assert_reads(column, "date", days // 86_400 * 86_400)
    assert_reads(["2021Q1", "Q3 2021"], "date", [1_609_459_200, 1_625_097_600])
    assert_reads(
        np.array([20210101, 20210701]), "date", [1_609_459_200, 1_625_097_600], kind="date"
    )


def test_an_instant_is_read_by_the_clock_of_the_fitted_zone():
    local = STAMPS.dt.tz_localize("UTC").dt.tz_convert("Europe/Zurich")
    clock = [
        s + ZoneInfo("Europe/Zurich").utcoffset(t).seconds
        for s, t in zip(SECONDS, local, strict=True)
    ]
    tokyo = local.dt.tz_convert("Asia/Tokyo")
    for fitted in local, pl.Series(pa.array(local)), pa.chunked_array([pa.array(local)]):
        for later in None, tokyo, tokyo.astype(str), local.dt.tz_localize(None):
            assert_reads(fitted, "date", clock, later=later)
    assert_reads(tokyo.astype(str), "date", SECONDS + 9 * 3600, later=local)


def test_durations():
    seconds = np.array([0, 59, 3600, 90_061, -3600, 864_000.5])
    spans = pd.Series(pd.to_timedelta(seconds, unit="s"))
    plain = [span.to_pytimedelta() for span in spans]
    for column in spans, plain, list(spans.to_numpy()), spans.astype(str), list(map(str, plain)):
        assert_reads(column, "date", seconds)
    assert_reads(
        pl.Series(plain),
        "date",
        seconds,
        later=[span.isoformat() for span in spans[:4]] + plain[4:],
    )
    assert_reads(["1h 30m", "PT45M", "2 days", "2m"], "date", [5400, 2700, 172_800, 120])
    assert_reads([dt.time(0, 5), "12:05 am", "1:30 PM", "-0:05"], "date", [300, 300, 48_600, -300])
    assert_reads(["59:30", "1:00:30"], "date", [3570, 3630])
    assert_reads(["5 m", "7 m"], "number", [5, 7])


@pytest.mark.parametrize(
    ("step", "count", "cycles"),
    [
        ("h", 30, []),
        ("h", 100, ["day"]),
        ("D", 30, ["week"]),
        ("D", 800, ["week", "month", "year"]),
        ("MS", 40, ["year"]),
        ("YS", 40, []),
    ],
)
def test_only_cycles_that_the_span_can_show_are_used(step, count, cycles):
    encoder = encoded({"x": pd.date_range("2020", periods=count, freq=step)})[0]
    assert list(encoder.columns[0].cycles) == cycles


CODES = [7, 30, 7, None, 512, 30, 7]


@pytest.mark.parametrize(
    "column",
    [
        [code and f"{code:05d}" for code in CODES],
        [code and f"{code + 100}" for code in CODES],
        [code and f"{code}A" for code in CODES],
        [code and f"{code}D" for code in CODES],
        [code and f"{code}b" for code in CODES],
        [code and f"01.{code}" for code in CODES],
        [code and f"P{code}" for code in CODES],
        [code and f"1.2.{code}" for code in CODES],
        pd.Series(CODES, dtype="category"),
        pd.Categorical(CODES),
        pa.array(CODES).dictionary_encode(),
        pa.chunked_array([pa.array(CODES).dictionary_encode()]),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(CODES).dictionary_encode())),
        pl.Series(CODES).cast(pl.String).cast(pl.Categorical),
        pl.Series(CODES).cast(pl.String).cast(pl.Enum(["512", "30", "7"])),
    ],
    ids=lambda column: type(column).__name__,
)
def test_codes_are_categories(column):
    assert_reads(column, "category", [0, 1, 0, 2, 3, 1, 0])


def test_long_codes_keep_every_digit_beside_a_missing_value():
    ids = [2**60, 2**60 + 1, None]
    for column in pd.Series(ids, dtype="Int64"), pl.Series(ids), pa.chunked_array([ids]):
        assert_reads(column, "category", [0, 1, 2], kind="category")


@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        (
            ["New York", "x"],
            [" New York ", "NEW YORK", "new\xa0 york", b"New York", "\ufeffNew York"],
        ),
        (["Zürich", "x"], ["Zu\u0308rich", "ZÜRICH"]),
        (["01", "x"], [1, 1.0, "1", " 01", np.int8(1), Decimal("1.00")]),
        (["a", "A"], ["a "]),
        ([0.1, 0.2], [np.float32(0.1), float(np.float32(0.1)), np.float16(0.1), "0.10"]),
        (np.float32([0.1, 0.2]), [0.1, "0.1"]),
        ([True, False], ["True", "TRUE", "true", 1, "yes", np.True_]),
        (["Yes", "No"], [True, "y"]),
        ([None, "x"], ["", "?", "N/A", "nan", np.nan, pd.NA, pd.NaT]),
        (["None", "x"], [None]),
        (
            [pd.Interval(0, 60), pd.Interval(60, 90)],
            [pd.Interval(0.0, 60.0), "(0.0, 60.0]", "(0,60]"],
        ),
        (
            [dt.date(2021, 3, 4), "x"],
            [pd.Timestamp("2021-03-04"), np.datetime64("2021-03-04", "ns")],
        ),
    ],
)
def test_a_category_is_known_in_another_spelling(fitted, later):
    for cell in later:
        assert_reads([*fitted] * 5, "category", [0], later=[cell], kind="category")


def test_spellings_are_merged_only_where_they_cannot_be_different_things():
    assert_reads(["Oak", " oak", "OAK", "a", "A", "NA", None], "category", [0, 0, 0, 1, 2, 3, 4])
    assert read(["01", "001"] * 5, [1])[1] == 2
    assert read([*"NSEW"] * 5, [0])[1] == 4


def test_booleans():
    assert_reads(["TRUE", "false", None, True], "number", [1, 0, np.nan, 1])
    assert_reads(np.array([True, False]), "number", [1, 0, 0], later=[" True", "no", "F"])


def test_a_declared_type_overrides_the_guess():
    assert_reads(["007", "010"], "number", [7, 10], kind="number")
    assert_reads(pd.Categorical([5, 9]), "number", [5, 9], kind="number")
    assert_reads(pd.Categorical(["1970-01-02"]), "date", [86_400], kind="date")
    assert_reads(np.array([5.5, 9]), "category", [0, 1], kind="category")
    for kind in "number", "date":
        with pytest.raises(ValueError, match=f"Column 'x' has no value that is a {kind}.*'Ash'"):
            read(["Ash"], kind=kind)


CSV = "price,day,zip,ok,size\n" + "".join(
    f'"{marks(x, ",")}",{t:%d/%m/%Y},{i % 7:05d},{i % 3 == 0},{i % 9 or ""}\n'
    for i, (x, t) in enumerate(zip(AMOUNTS, STAMPS, strict=True))
)


def test_every_reader_of_files_gives_the_same_features():
    import pyarrow.csv

    def pandas(**options):
        return pd.read_csv(io.StringIO(CSV), **{"dtype": {"zip": str}} | options)

    text = pandas(dtype=str, keep_default_na=False)
    arrow = pyarrow.csv.read_csv(io.BytesIO(CSV.encode()))
    clean = pandas(thousands=",", parse_dates=["day"], dayfirst=True)
    encoder, expected, _ = encoded(clean, declared={"day": "day_first"})
    for X in (
        *(pandas(), pandas(dtype_backend="numpy_nullable"), pandas(dtype_backend="pyarrow"), text),
        *(text.to_numpy(), text.to_numpy().astype("U"), text.to_numpy().tolist()),
        *(text.to_dict("records"), text.to_dict("list"), dict(clean.items())),
        *(pl.read_csv(CSV.encode()), arrow, arrow.to_batches()[0], clean.to_records(index=False)),
    ):
        table = as_table(X)
        _, features, warnings = encoded(X, declared={table.keys[2]: "category"})
        assert not warnings
        assert_array_equal(features, expected)
        assert_array_equal(dense(encoder.encode(encoder.read(table))), expected)


COLUMNS = {
    "point": ["1,200.5", "3"],
    "comma": ["1.200,5", "3"],
    "date": ["25/03/2021", "2023-01-01T10:00+01:00"],
    "span": ["1:30", "2 days"],
    "code": ["01", "a", "A", "(0, 60]", None] * 3,
}
READERS = choose_readers(as_table({name: (c * 15)[:15] for name, c in COLUMNS.items()}), {})
CELLS = st.one_of(
    st.sampled_from(["1.200", "1,200", "03/04/2021", "13/04/2021", "04/13/2021", "(0.0, 60.0]"]),
    st.sampled_from([None, np.nan, True, 1, 1.0, "1", "a", " A", "1:30", "59:30", "1:00:30"]),
    st.lists(st.sampled_from([*"0123456789.,-/: $%()aT", "12", "2021"])).map("".join),
)


@given(st.lists(CELLS, min_size=2, max_size=8))
def test_a_row_does_not_depend_on_its_batch(cells):
    def values(reader, some):
        try:
            return reader.read(as_table(pd.DataFrame({"x": some}, dtype=object)).column(0))
        except ValueError:
            return ["refused"]

    for reader in READERS:
        alone = [values(reader, [cell])[0] for cell in cells]
        expected = ["refused"] if "refused" in alone else alone
        assert list(map(str, values(reader, cells))) == list(map(str, expected))


def test_a_missing_value_among_intervals_leaves_the_other_rows_alone():
    edges = [0, 60, 90]
    assert_reads(pd.cut([5, 70], edges), "category", [0, 1, 2], later=pd.cut([5, 70, 99], edges))
