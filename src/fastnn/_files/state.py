"""Stored state: what a pickle or a model file holds.

It is a dict of built-in values and NumPy objects, and names no private module. Its keys are string
literals, so renaming something in the code cannot change them. To change the meaning of the state,
raise FORMAT and add a step to `migrations.py`.
"""

from numbers import Real
from typing import Any, TypeAlias

import numpy as np

State: TypeAlias = dict[str, Any]

FORMAT = 4


def stamp(state: State) -> State:
    """Return the state with the current format number added."""
    return {**state, "fastnn_format": FORMAT}


def unstamp(stamped: State) -> State:
    """Check the format number of stored state, and return the state without it."""
    state = dict(stamped)
    version = state.pop("fastnn_format", None)
    if not isinstance(version, int) or version < 1:
        raise ValueError("This is not the stored state of a fastnn model.")
    if version > FORMAT:
        raise ValueError(
            f"This model was stored in format {version} by a newer fastnn. This one reads "
            f"formats up to {FORMAT}: upgrade fastnn to open it."
        )
    return state


def require(condition: Any, what: str) -> None:
    """Reject stored state whose parts contradict each other.

    The checksum catches accidental damage. This catches a file that another program wrote wrongly
    and, on saving, a model whose attributes were overwritten.
    """
    if not condition:
        raise ValueError(f"{what} is inconsistent with the rest of the model.")


def is_floats(value: Any, *shape: int) -> bool:
    """Say whether a stored value is an array of floats of this shape."""
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.shape == shape


def require_with(state: State, key: str, *others: str) -> None:
    """Reject stored state that has `key` but lacks any of `others`."""
    for other in others if key in state else ():
        require(other in state, f"the lack of {other}")


def require_count(state: State, key: str) -> None:
    """Reject stored state in which `key` is present but is not a non-negative number."""
    require(isinstance(state.get(key, 0), Real) and state.get(key, 0) >= 0, key)
