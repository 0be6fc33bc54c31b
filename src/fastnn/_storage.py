"""The version stamp on stored state.

Stored state is a dict of built-in values and NumPy objects. It names no private module, so
moving one never breaks a pickle. To change its meaning, raise FORMAT and migrate in `unstamp`.
"""

from typing import Any, TypeAlias

State: TypeAlias = dict[str, Any]

FORMAT = 1


def stamp(state: State) -> State:
    """Mark state with the current format."""
    return {**state, "fastnn_format": FORMAT}


def unstamp(stamped: State) -> State:
    """Return stored state in the current format, without its mark."""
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
