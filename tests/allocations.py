"""The peak memory of a call, and the limit that the tests set on it."""

import tracemalloc

N_ROWS, N_COLUMNS = 10_000, 400
BUDGET = N_ROWS * N_COLUMNS  # one byte for each element, so even a boolean mask is over it


def peak(call, *arguments):
    call(*arguments)  # The first call imports modules, which must not be counted.
    tracemalloc.start()
    try:
        call(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
