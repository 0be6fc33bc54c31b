import numpy as np

from fastnn._native.records import Floats, Indices, TrainingData
from fastnn._native.rows import Rows
from fastnn._native.shape import Shape
from fastnn._native.thread_pool import Job

class Hessian(Job):
    def __init__(
        self, shape: Shape, dtype: np.dtype, data: TrainingData, n_threads: int
    ) -> None: ...
    def multiply(self, weights: Floats, v: Floats, out: Floats) -> None: ...

def gauss_newton(
    shape: Shape, weights: Floats, data: TrainingData, n_threads: int, output: int | None = None
) -> Floats: ...
def jacobian(
    shape: Shape,
    weights: Floats,
    inputs: Rows,
    order: Indices,
    output: int,
    by_preactivations: bool = False,
) -> Floats: ...
