import numpy as np

from fastnn._native.records import Bounds, Floats, Indices, PerceptronRule, TrainingData, UpdateRule
from fastnn._native.rows import Rows
from fastnn._native.shape import Shape
from fastnn._native.thread_pool import Job

class PerceptronTrainer(Job):
    def __init__(
        self,
        inputs: Rows,
        labels: Indices,
        row_weights: Floats | None,
        class_weights: Floats,
        coef: Floats,
        intercept: Floats,
        rule: PerceptronRule,
        n_threads: int,
    ) -> None: ...
    @property
    def n_classifiers(self) -> int: ...
    @property
    def rows_checked(self) -> int: ...
    def epoch(self, order: Indices, active: list[int]) -> tuple[list[float], list[int]]: ...
    def is_finite(self) -> bool: ...
    def current(self) -> tuple[Floats, Floats]: ...
    def rows_seen(self) -> Indices: ...
    def result(self) -> tuple[Floats, Floats]: ...

class Passes: ...

class Trainer(Job):
    steps: int
    def __init__(
        self,
        shape: Shape,
        dtype: np.dtype,
        data: TrainingData,
        rule: UpdateRule,
        *,
        batch_size: int,
        dropout: float,
        n_threads: int,
        lazy: bool = False,
        bfloat16: bool = False,
        max_norm: float = ...,
        bounds: Bounds | None = None,
        n_tied_pairs: int = 0,
        passes: Passes | None = None,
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

class Differentiator(Job):
    def __init__(
        self,
        shape: Shape,
        dtype: np.dtype,
        data: TrainingData,
        n_threads: int,
        passes: Passes | None = None,
    ) -> None: ...
    def evaluate(self, weights: Floats, gradient: Floats | None) -> float: ...

class Predictor:
    def __init__(self, shape: Shape, weights: Floats) -> None: ...
    def predict(
        self,
        inputs: Rows,
        dtype: np.dtype,
        kind: str | int,
        n_threads: int,
        order: Indices | None = None,
    ) -> Floats | None: ...
