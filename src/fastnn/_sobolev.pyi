from fastnn._core import Passes
from fastnn._native.records import Floats

class JacobianLoss(Passes):
    def __init__(self, targets: Floats, target_weights: Floats) -> None: ...
