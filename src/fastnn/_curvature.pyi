import numpy as np

from fastnn._native.crew import Job
from fastnn._native.records import Data, Floats, Indices
from fastnn._native.rows import Rows
from fastnn._native.shape import Shape

class Hessian(Job):
    def __init__(self, shape: Shape, dtype: np.dtype, data: Data, n_threads: int) -> None: ...
    def multiply(self, weights: Floats, v: Floats, out: Floats) -> None: ...

def gauss_newton(
    shape: Shape, weights: Floats, data: Data, n_threads: int, output: int | None = None
) -> Floats: ...
def jacobian(
    shape: Shape,
    weights: Floats,
    inputs: Rows,
    order: Indices,
    output: int,
    by_first_sums: bool = False,
) -> Floats: ...
