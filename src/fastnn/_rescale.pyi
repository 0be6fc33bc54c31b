from collections.abc import Sequence
from typing import Any

from fastnn._native.records import Floats, Indices
from fastnn._native.shape import Shape
from fastnn._native.thread_pool import Job

class PackedNetwork:
    def __init__(
        self, shape: Shape, coefs: Sequence[Floats], intercepts: Sequence[Floats]
    ) -> None: ...

class Rescale(Job):
    def __init__(self, rows: Any, n_rows: int, columns: Indices, n_threads: int) -> None: ...
    def logits(self, network: PackedNetwork) -> Floats: ...
    def add_contributions(
        self, network: PackedNetwork, multipliers: Floats, out: Floats
    ) -> Floats: ...
