"""An estimate of the memory that training needs, made before anything is allocated."""

import numpy as np

from fastnn._basics.arrays import FLOAT64
from fastnn._model.architecture import Architecture
from fastnn._model.functions import SOLVER_OF_RULE, STATE_VECTORS
from fastnn._native.batch_scheduler import workspace_bytes

# The weight-sized vectors that each batch solver was measured to hold outside its workspace.
_BATCH_VECTORS = {"gd": 13, "cg": 19, "newton-cg": 26, "lbfgs": 45}
_STATES_OF_SOLVER = {solver: STATE_VECTORS[rule] for rule, solver in SOLVER_OF_RULE.items()}


def training_bytes(
    architecture: Architecture,
    dtype: np.dtype,
    solver: str,
    batch_size: int,
    sparse: bool,
    lazy: bool,
) -> int:
    """Return the size of the workspace, plus that of the vectors that the solver holds."""
    if solver in _STATES_OF_SOLVER:
        # A stochastic solver holds the initial, the best and the final weights, and its state.
        # Lazy updates copy only the active columns, so the whole network is counted just once.
        n_states = _STATES_OF_SOLVER[solver]
        n_extra = 0 if lazy else 3 + n_states
    else:  # Batch solvers work in float64. One that is not listed counts as the largest.
        dtype, n_states = FLOAT64, 0
        n_extra = _BATCH_VECTORS.get(solver, max(_BATCH_VECTORS.values()))
    workspace = workspace_bytes(architecture.shape(), dtype, batch_size, n_states, sparse)
    return workspace + n_extra * architecture.layout.n_weights * dtype.itemsize
