"""Bringing the stored state of earlier formats up to date. No other module knows those formats.

Each step takes the state of one format, as plain values, and changes it into that of the next.
Parameters that a format lacks need no step, since they take their defaults.
"""

import numpy as np

from fastnn._files.state import FORMAT, State, stamp, unstamp


def migrated(stamped: State) -> State:
    """Return the stored state of any model in the current format."""
    state = unstamp(stamped)
    for version in range(stamped["fastnn_format"], FORMAT):
        _STEPS[version](state)
    return stamp(state)


def _from_format_1(state: State) -> None:
    # An MLPRegressor had only the noise precision of all its outputs together.
    if "_network" in state and "noise_precision_" in state and state["n_outputs_"] == 1:
        state["residual_std_"] = np.array([state["noise_precision_"] ** -0.5])


def _from_format_2(state: State) -> None:
    # An MLPRegressor gave the deviation of its training residuals, and keeps that answer.
    if "_network" in state and "residual_std_" in state:
        variances = state["residual_std_"] ** 2
        state["_error_estimate"] = {"factor": np.zeros_like(variances), "constant": variances}


_STEPS = {1: _from_format_1, 2: _from_format_2}
