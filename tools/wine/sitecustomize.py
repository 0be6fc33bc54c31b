"""Make the clock tick 64 times a second, as it does on Windows.

Dask waits for five equal readings in a row, which Wine's finer clock never gives.
"""

import time


def coarse_time() -> float:
    """Return the seconds since 1970, at the last tick."""
    return time.time_ns() // 15_625_000 / 64


time.time = coarse_time
