"""The memory of a fit, and the shortcuts of the preparation against plain NumPy."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastnn import AutoMLPRegressor
from fastnn._auto.numeric_features import Bins, _quantiles
from fastnn._auto.reading import tables
from fastnn._auto.reading.categories import Categories
from fastnn._auto.target_encoding import TargetEncoder, _unique_integers
from fastnn._basics.duplicates import duplicate_groups

seeded = settings(max_examples=30, deadline=None, derandomize=True)
generators = st.integers(0, 2**32).map(np.random.default_rng)


class Started(Exception):
    """Ends a fit where the training would begin."""


def large_table(kind, n_rows):
    rng = np.random.default_rng(0)
    X, y = rng.random((n_rows, 50)), rng.random(n_rows)
    if kind == "array":
        return X, y
    X = pd.DataFrame(X).add_prefix("x")
    if kind != "frame":
        for j in range(4):
            codes = rng.integers(100, size=n_rows)
            X[f"x{j}"] = codes if j % 2 else [f"city {code}" for code in codes]
            y += rng.random(100)[codes]
        X["x4"] = rng.integers(10**9, 2 * 10**9, size=n_rows).astype("M8[s]")
    rows = np.r_[:n_rows, : 100 * (kind == "duplicates")]
    return X.iloc[rows], y[rows]


@pytest.mark.parametrize(
    ("kind", "max_peak"), [("array", 14), ("frame", 22), ("mixed", 25), ("duplicates", 25)]
)
def test_bytes_per_cell(kind, max_peak, monkeypatch):
    """The features take 10 bytes for each cell, and a frame's numbers 8 until training begins."""

    def measure(*arguments):
        raise Started(*tracemalloc.get_traced_memory())

    monkeypatch.setattr(tables, "_MAX_COPIED_ROWS", 1000)
    monkeypatch.setattr(AutoMLPRegressor, "_train_members", measure)
    X, y = large_table(kind, 30_000)
    tracemalloc.start()
    try:
        with pytest.raises(Started) as started:
            AutoMLPRegressor(random_state=0).fit(X, y)
    finally:
        tracemalloc.stop()
    kept, peak = np.divide(started.value.args, X.size)
    assert kept < 14
    assert peak < max_peak


@pytest.mark.parametrize("dtype", [object, "category", "string[python]", "string[pyarrow]"])
@pytest.mark.parametrize("max_copied_rows", [5, 1000])
def test_rows_of_a_frame_are_read_like_a_list(dtype, max_copied_rows, monkeypatch):
    pytest.importorskip("pyarrow")
    monkeypatch.setattr(tables, "_MAX_COPIED_ROWS", max_copied_rows)
    rng = np.random.default_rng(0)
    cells = rng.choice(np.array(["oak", "Oak ", "elm", "a", "A", "?", None]), 200)
    frame = pd.DataFrame({"tree": pd.Series(cells, dtype=dtype), "row": np.arange(200)})
    table = tables.as_table(frame).take(np.arange(1, 200, 2)).take(np.arange(10, 60))
    rows = np.arange(21, 121, 2)
    assert_array_equal(table.column(1).values, rows)
    columns = table.column(0), tables.as_table({"tree": cells[rows].tolist()}).column(0)
    found, expected = map(Categories.of, columns)
    assert vars(found) == vars(expected)
    assert found.read(columns[0]).tolist() == [expected.code(cell) for cell in cells[rows]]


@seeded
@given(generators, st.integers(1, 200), st.integers(1, 50))
def test_quantiles_are_numpys(rng, n_rows, n_levels):
    x, levels = np.sort(rng.normal(size=n_rows).round(2)), np.linspace(0, 1, n_levels)
    assert_array_equal(_quantiles(x, levels), np.quantile(x, levels))


@seeded
@given(generators, st.lists(st.integers(3, 300), min_size=1, max_size=4))
def test_bins_interpolate_between_their_edges(rng, counts):
    statistics = [{"edges": np.sort(rng.normal(size=count)), "median": 0.1} for count in counts]
    x = 2 * rng.normal(size=(50, len(counts)))
    x[0], x[1] = np.nan, [stats["edges"][1] for stats in statistics]
    bins, fractions = Bins(statistics).locate(4 * x)
    assert_array_equal(bins[1], 1)
    assert (bins < np.subtract(counts, 1)).all()
    for j, stats in enumerate(statistics):
        expected = np.interp(np.nan_to_num(x[:, j], nan=0.1), stats["edges"], range(counts[j]))
        assert_allclose(bins[:, j] + fractions[:, j], expected, atol=1e-9)


@seeded
@given(generators, st.sampled_from([1, 20, 10**6]), st.sampled_from([int, float]))
def test_distinct_integers_and_rows_are_numpys(rng, span, dtype):
    x = rng.integers(-span, span, size=100).astype(dtype)
    found, expected = _unique_integers(x), np.unique(x, return_inverse=True)
    assert_array_equal(found[0], expected[0])
    assert_array_equal(found[1], expected[1])
    assert_array_equal(duplicate_groups(x), pd.factorize(x)[0])


@seeded
@given(generators, st.sampled_from([2, 30, 2000]), st.integers(1, 3), st.integers(1, 6))
def test_cross_fitting_uses_the_other_training_folds(rng, n_codes, n_targets, n_folds):
    codes, folds = rng.integers(n_codes, size=80), rng.integers(n_folds, size=80)
    targets, weights = rng.normal(size=(80, n_targets)), rng.random(80) + 0.1
    encoder, is_training = (
        TargetEncoder.of(codes, n_codes, targets, weights, True),
        targets[:, 0] < 1,
    )
    for i, found in enumerate(encoder.cross_fitted(folds, is_training)):
        seen = is_training & ~(is_training[i] & (folds == folds[i]))
        assert_allclose(found, encoder.table(np.flatnonzero(seen))[codes[i]], atol=1e-6)
