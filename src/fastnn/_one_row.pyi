import numpy as np
from numpy.typing import NDArray

from fastnn._native.shape import Shape

class RowPredictor:
    def __init__(self, shapes: list[Shape], vectors: list[NDArray[np.floating]]) -> None: ...
    def logits(self, x: NDArray[np.float32]) -> NDArray[np.float64]: ...
