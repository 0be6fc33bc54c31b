from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastnn._arrays import Floats, Indices
from fastnn._solvers.perceptron import Rule

ACTIVATIONS: dict[str, int]
OUTPUT_FUNCTIONS: dict[str, int]
LOSSES: dict[str, dict[str, int]]
READABLE_DTYPES: tuple[np.dtype, ...]

def available_isas() -> list[str]: ...
def current_isa() -> str: ...
def use_isa(name: str) -> None: ...
def thread_limit() -> int: ...
def index_arrays(matrix: Any) -> tuple[NDArray[Any], NDArray[Any]]: ...
def check_compressed(
    indptr: NDArray[Any], indices: NDArray[Any], n_values: int, n_major: int, n_minor: int
) -> None: ...

class Rows:
    def __init__(self, data: Any) -> None: ...
    @property
    def dtype(self) -> np.dtype: ...
    @property
    def n_rows(self) -> int: ...
    @property
    def n_columns(self) -> int: ...
    @property
    def n_entries(self) -> int: ...
    @property
    def is_sparse(self) -> bool: ...
    def scaled(self, shift: Floats, factor: Floats) -> Rows: ...
    def is_finite(self, dtype: np.dtype) -> bool: ...

class Architecture:
    def __init__(
        self,
        sizes: Iterable[int],
        activations: Iterable[str],
        output: str,
        loss: str | None = None,
        parameter: float = 0,
        smoothing: float = 0,
    ) -> None: ...
    @property
    def sizes(self) -> tuple[int, ...]: ...
    @property
    def n_weights(self) -> int: ...
    @property
    def n_inputs(self) -> int: ...
    @property
    def n_outputs(self) -> int: ...
    def new_weights(self, dtype: DTypeLike) -> NDArray[np.floating]: ...

class Learner:
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    @property
    def n_threads(self) -> int: ...

class Trainer(Learner):
    steps: int
    def __init__(
        self,
        shape: Architecture,
        dtype: np.dtype,
        inputs: Rows,
        targets: Rows,
        row_weights: Rows | None,
        alpha: float,
        batch_size: int,
        rule: str,
        first_decay: float,
        second_decay: float,
        epsilon: float,
        n_threads: int,
        weight_decay: float = 0,
        dropout: float = 0,
    ) -> None: ...
    @property
    def rows_done(self) -> int: ...
    def load(self, *vectors: Floats) -> None: ...
    def store(self, *vectors: Floats) -> None: ...
    def is_finite(self) -> bool: ...
    def epoch(
        self,
        order: Indices | None,
        rate: float,
        rate_factors: Floats | None = None,
        dropout_key: int = 0,
        seconds: float = ...,
    ) -> float: ...

class Differentiator(Learner):
    def __init__(
        self,
        shape: Architecture,
        dtype: np.dtype,
        inputs: Rows,
        targets: Rows,
        row_weights: Rows | None,
        alpha: float,
        order: Indices | None,
        n_threads: int,
    ) -> None: ...
    def evaluate(self, weights: Floats, gradient: Floats | None) -> float: ...

class Hessian(Learner):
    def __init__(
        self,
        shape: Architecture,
        dtype: np.dtype,
        inputs: Rows,
        targets: Rows,
        row_weights: Rows | None,
        order: Indices | None,
        n_threads: int,
    ) -> None: ...
    def multiply(self, weights: Floats, v: Floats, out: Floats) -> None: ...

def predict(
    shape: Architecture,
    weights: Floats,
    inputs: Rows,
    dtype: np.dtype,
    answer: str | int,
    n_threads: int,
    order: Indices | None = None,
) -> Floats | None: ...
def gauss_newton(
    shape: Architecture,
    weights: Floats,
    inputs: Rows,
    targets: Rows,
    row_weights: Rows | None,
    order: Indices | None,
    n_threads: int,
    output: int | None = None,
) -> Floats: ...
def jacobian(
    shape: Architecture,
    weights: Floats,
    inputs: Rows,
    order: Indices,
    output: int,
    by_first_sums: bool = False,
) -> Floats: ...
def same_items(items: Any, originals: tuple[Any, ...]) -> bool: ...
def shuffle(order: Indices, stream: np.random.RandomState) -> None: ...
def shuffled_range(count: int, seed: int) -> Indices: ...

class PerceptronTrainer:
    n_problems: int
    def __init__(
        self,
        inputs: Rows,
        labels: Indices,
        row_weights: Floats | None,
        class_weights: Floats,
        coef: Floats,
        intercept: Floats,
        rule: Rule,
        n_threads: int,
    ) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def epoch(self, order: Indices, active: list[int]) -> tuple[list[float], list[int]]: ...
    def is_finite(self) -> bool: ...
    def current(self) -> tuple[Floats, Floats]: ...
    def rows_seen(self) -> Indices: ...
    def result(self) -> tuple[Floats, Floats]: ...
