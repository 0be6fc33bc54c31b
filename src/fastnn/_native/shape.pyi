from collections.abc import Iterable, Sequence
from typing import Protocol

from numpy.typing import DTypeLike

from fastnn._native.records import Floats

ACTIVATIONS: tuple[str, ...]
OUTPUTS: tuple[str, ...]
LOSSES: dict[str, tuple[str, ...]]
STATE_VECTORS: dict[str, int]

class _Layout(Protocol):
    @property
    def sizes(self) -> Sequence[int]: ...
    @property
    def coef_starts(self) -> Sequence[int]: ...
    @property
    def intercept_starts(self) -> Sequence[int]: ...
    @property
    def n_weights(self) -> int: ...

class Shape:
    def __init__(
        self,
        layout: _Layout,
        activations: Iterable[str],
        output: str,
        loss: str | None = None,
        parameter: float | Sequence[float] = 0,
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
    def new_weights(self, dtype: DTypeLike) -> Floats: ...
