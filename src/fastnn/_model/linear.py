"""The scores of a linear classifier."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats, working_dtype
from fastnn._model.network import Network, forward_pass


def linear_scorer(coef: Floats, intercept: Floats, inputs: np.dtype) -> Callable[..., Floats]:
    """Return a function that computes X @ coef.T + intercept, for rows of the dtype `inputs`.

    It takes a `Rows`, and optionally the indices of the rows to score as `order`.
    """
    dtype = working_dtype(coef.dtype) if inputs == FLOAT32 else FLOAT64
    network = Network.from_weights([coef.T], [intercept], dtype=dtype)
    return partial(forward_pass, network, kind="logits", dtype=dtype, n_threads=None)
