"""Groups of equal rows, against a dict of tuples."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse

from fastnn._basics.duplicates import duplicate_groups

VALUES = st.sampled_from([0.0, -0.0, 1.0, -1.0, 2.0, np.nan])


@given(arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=VALUES))
def test_equal_rows_are_in_the_same_group(X):
    numbers = {}
    expected = [numbers.setdefault(repr((row + 0.0).tolist()), len(numbers)) for row in X]
    for matrices in [X], [sparse.csr_array(X)], [X.astype("f4")], [X[:, 1:], X[:, 0]]:
        assert duplicate_groups(*matrices).tolist() == expected
