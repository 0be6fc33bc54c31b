"""The ranges that estimators' parameters may take."""

from numbers import Integral, Real
from typing import Any

import numpy as np

# The one private corner of scikit-learn that we use. Nothing public gives its parameter
# errors, which users' code catches and its estimator checks expect.
from sklearn.utils._param_validation import Interval as Interval
from sklearn.utils._param_validation import Options as Options
from sklearn.utils._param_validation import StrOptions as StrOptions

COUNT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
FRACTION = Interval(Real, 0, 1, closed="left")


def hidden_sizes(hidden_layer_sizes: Any) -> list[int]:
    """Read one size, or a sequence of them."""
    try:
        sizes = list(hidden_layer_sizes)
    except TypeError:
        sizes = [hidden_layer_sizes]
    for size in sizes:
        if not isinstance(size, (int, np.integer)) or size < 1:
            raise ValueError(f"hidden_layer_sizes must be > 0 and whole, got {sizes}.")
    return list(map(int, sizes))
