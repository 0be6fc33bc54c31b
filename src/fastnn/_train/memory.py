"""An estimate of the memory that training needs, made before anything is allocated."""

import numpy as np

from fastnn._basics.arrays import FLOAT64
from fastnn._model.architecture import Architecture
from fastnn._model.functions import SOLVER_OF_RULE, STATE_VECTORS
from fastnn._native.batch_scheduler import workspace_bytes

# The weight-sized vectors that each batch solver was measured to hold outside its workspace.
_BATCH_VECTORS = {"gd": 12, "cg": 12, "lbfgs": 32, "bfgs": 16, "newton-cg": 26, "lm": 26}
# The same for matrices of weights by weights. BFGS stores only a triangle.
_BATCH_MATRICES = {"bfgs": 0.5, "lm": 2}
_STATES_OF_SOLVER = {solver: STATE_VECTORS[rule] for rule, solver in SOLVER_OF_RULE.items()}


def training_bytes(
    architecture: Architecture,
    dtype: np.dtype,
    solver: str,
    batch_size: int,
    sparse: bool,
    lazy: bool,
    bounded: bool = False,
) -> int:
    """Return the size of the workspace, plus that of the vectors that the solver holds."""
    n_weights = architecture.layout.n_weights
    if solver in _STATES_OF_SOLVER:
        # A stochastic solver holds the initial, the best and the final weights, and its state.
        # Lazy updates copy only the active columns, so the whole network is counted just once.
        n_states = _STATES_OF_SOLVER[solver]
        n_extra = 0 if lazy else 3 + n_states
    else:  # Batch solvers work in float64.
        dtype, n_states = FLOAT64, 0
        n_extra = _BATCH_VECTORS[solver] + int(_BATCH_MATRICES.get(solver, 0) * n_weights)
    if bounded:  # The two bounds are held outside the workspace, and inside it like state.
        n_states, n_extra = n_states + 2 * (solver in _STATES_OF_SOLVER), n_extra + 2
    workspace = workspace_bytes(architecture.shape(), dtype, batch_size, n_states, sparse)
    return workspace + n_extra * n_weights * dtype.itemsize
