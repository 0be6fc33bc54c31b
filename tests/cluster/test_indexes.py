"""Which pairs of pandas indexes may be matched by position."""

from itertools import pairwise

import numpy as np
import pytest

from fastnn._cluster.indexes import check_indexes, summarize_index

pd = pytest.importorskip("pandas")

pytestmark = pytest.mark.no_new_native_code

ROWS = np.arange(3000)
SHUFFLED = np.random.default_rng(0).permutation(ROWS)
DAYS = pd.date_range("2020", periods=3000, tz="UTC")
TEXT = pd.Index([f"row {i}" for i in ROWS])
EQUAL = {
    "integers": (pd.Index(ROWS - 9), pd.Index(ROWS - 9, "int16")),
    "large integers": (pd.Index(ROWS + 2**62), pd.Index(ROWS + 2**62, "UInt64")),
    "whole floats": (pd.RangeIndex(3000), pd.Index(ROWS, "float32")),
    "fractions": (pd.Index(ROWS / 4), pd.Index(ROWS / 4, "float32")),
    "duplicates": (pd.Index(ROWS // 7), pd.Index(ROWS // 7, object)),
    "text": (TEXT.astype(object), TEXT.astype("string")),
    "categories": (TEXT, TEXT.astype("category")),
    "dates": (DAYS.as_unit("s"), DAYS.as_unit("ns")),
    "periods": (pd.period_range("2020", periods=3000),) * 2,
    "missing labels": (TEXT.where(ROWS % 5 > 0), TEXT.where(ROWS % 5 > 0).astype("string")),
    "levels": (pd.MultiIndex.from_arrays([ROWS // 9, TEXT]),) * 2,
}


def check(left, right):
    def summaries(index, *cuts):
        rows = pd.Series(0, index)
        return [summarize_index(rows.iloc[a:b], a) for a, b in pairwise([0, *cuts, len(rows)])]

    check_indexes({"X": summaries(left, 1000, 1001), "y": summaries(right, 700)})


@pytest.mark.parametrize("kind", EQUAL)
def test_only_the_labels_and_their_order_matter(kind):
    left, right = EQUAL[kind]
    check(left, right)
    swapped = np.r_[0, 2998, 2:2998, 1, 2999]
    for order in SHUFFLED, swapped, np.roll(ROWS, 700):
        with pytest.raises(ValueError, match="same index labels in different orders"):
            check(left, right[order])


@pytest.mark.parametrize("kind", EQUAL)
def test_different_samples_of_the_same_rows_are_refused(kind):
    left, right = EQUAL[kind]
    with pytest.raises(ValueError, match="indexes that share only some"):
        check(left[np.sort(SHUFFLED[:2000])], right[np.sort(SHUFFLED[1000:])])


@pytest.mark.parametrize("reset", [ROWS, ROWS % 400, np.r_[:1000, :2000]])
@pytest.mark.parametrize("other", [2 * SHUFFLED, ROWS + 1, ROWS % 700, SHUFFLED // 2, TEXT, DAYS])
def test_a_reset_index_is_accepted_beside_any_other(reset, other):
    check(reset, other)
    check(other, reset)


def test_indexes_with_no_label_in_common_are_accepted():
    check(SHUFFLED + 5000, ROWS + 9000)
    check(TEXT, DAYS)
