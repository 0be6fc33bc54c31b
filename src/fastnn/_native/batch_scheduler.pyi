import numpy as np

from fastnn._native.shape import Shape

def workspace_bytes(
    shape: Shape, dtype: np.dtype, batch_size: int, n_states: int, sparse: bool
) -> int: ...
