"""The scores of a linear classifier."""

from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats, Indices, Rows, working_dtype
from fastnn._model.network import Network, answer


def linear_scores(
    rows: Rows, coef: Floats, intercept: Floats, order: Indices | None = None
) -> Floats:
    """Score all the rows, or those in `order`."""
    dtype = working_dtype(coef.dtype) if rows.dtype == FLOAT32 else FLOAT64
    network = Network.from_weights([coef.T], [intercept], dtype=dtype)
    return answer(network, rows, "logits", dtype, None, order)
