"""How the learning rate changes during stochastic descent."""

from typing import NamedTuple

import numpy as np

from fastnn._basics.arrays import Floats

# These run over all the epochs of one fit, and change the rate at every step.
SPANNING_SCHEDULES = ("cosine", "one_cycle")
SCHEDULES = ("constant", "invscaling", "adaptive", *SPANNING_SCHEDULES)

# The share of "one_cycle" spent rising, and the share of the peak rate that it rises from.
_RISE, _START = 0.3, 1 / 25


class Schedule(NamedTuple):
    """One of SCHEDULES, and its constants."""

    name: str
    initial_rate: float
    power: float

    def rate_after(self, rows_seen: int) -> float:
        """Return the rate that the schedule alone gives; "adaptive" may have lowered it."""
        if self.name != "invscaling":
            return self.initial_rate
        try:
            return self.initial_rate / (rows_seen + 1) ** float(self.power)
        except OverflowError:
            return 0.0

    def factors(self, epoch: int, n_epochs: int, n_batches: int) -> Floats | None:
        """Return what to multiply the rate by in each step of an epoch, if anything."""
        if self.name not in SPANNING_SCHEDULES:
            return None
        done = (epoch + np.arange(n_batches) / n_batches) / n_epochs
        if self.name == "cosine":
            return _fall(done)
        rising = 1 - (1 - _START) * _fall(done / _RISE)
        return np.where(done < _RISE, rising, _fall((done - _RISE) / (1 - _RISE)))


def _fall(x: Floats) -> Floats:
    """Go from 1 to 0 along half a cosine wave, as x goes from 0 to 1."""
    return (1 + np.cos(np.pi * x)) / 2
