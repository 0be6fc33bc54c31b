"""The plain values that the compiled loops take."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fastnn._native.rows import Rows

Floats: TypeAlias = NDArray[np.floating]
Indices: TypeAlias = NDArray[np.intp]


class TrainingData(NamedTuple):
    """Examples, the strength of the L2 penalty, and the rows to use, where None means all.

    `target_weights` has a factor for each target, which multiplies the weight of its row.
    """

    inputs: Rows
    targets: Rows
    row_weights: Rows | None
    alpha: float
    order: Indices | None
    target_weights: Rows | None = None


class Bounds(NamedTuple):
    """The least and the greatest value of each weight, as flat vectors. They may be infinite."""

    lower: Floats
    upper: Floats


class UpdateRule(NamedTuple):
    """How a gradient moves the weights. `name` is a key of `shape.STATE_VECTORS`."""

    name: str
    first_decay: float
    second_decay: float
    epsilon: float
    weight_decay: float = 0
    lasso: float = 0  # a decoupled L1 penalty on the weights of a lookup layer


class PerceptronRule(NamedTuple):
    """What a row does to the weights, and which weights are kept."""

    rate: float
    fit_intercept: bool
    l1: float
    l2: float
    joint: bool
    average: bool
    pocket: bool
