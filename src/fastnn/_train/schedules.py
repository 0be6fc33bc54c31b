"""How the learning rate changes during stochastic descent."""

from typing import NamedTuple

import numpy as np

from fastnn._basics.arrays import Floats

# These run over all the epochs of one fit, and change the rate at every step.
SPANNING_SCHEDULES = ("cosine", "one_cycle")
SCHEDULES = ("constant", "invscaling", "adaptive", *SPANNING_SCHEDULES)

# "one_cycle" warms up for this fraction of its steps, from this fraction of its peak rate.
_WARM_UP, _INITIAL_FACTOR = 0.3, 1 / 25


class Schedule(NamedTuple):
    """The name of one of SCHEDULES, and its constants."""

    name: str
    initial_rate: float
    power: float

    def rate_after(self, rows_seen: int) -> float:
        """Return the rate after this many rows, without the reductions that "adaptive" makes."""
        if self.name != "invscaling":
            return self.initial_rate
        try:
            return self.initial_rate / (rows_seen + 1) ** float(self.power)
        except OverflowError:
            return 0.0

    def factors(self, epoch: int, n_epochs: int, n_batches: int) -> Floats | None:
        """Return the factor on the rate for each step of an epoch, or None if it is constant."""
        if self.name not in SPANNING_SCHEDULES:
            return None
        progress = (epoch + np.arange(n_batches) / n_batches) / n_epochs
        if self.name == "cosine":
            return _cosine_decay(progress)
        warming_up = 1 - (1 - _INITIAL_FACTOR) * _cosine_decay(progress / _WARM_UP)
        return np.where(
            progress < _WARM_UP, warming_up, _cosine_decay((progress - _WARM_UP) / (1 - _WARM_UP))
        )


def _cosine_decay(x: Floats) -> Floats:
    """Go from 1 to 0 along half a cosine wave, as x goes from 0 to 1."""
    return (1 + np.cos(np.pi * x)) / 2
