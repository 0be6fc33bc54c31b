"""How much a call allocates, and how much it may."""

import tracemalloc

N_ROWS, N_COLUMNS = 10_000, 400
BUDGET = N_ROWS * N_COLUMNS  # one byte for each element, so even a boolean mask is over it


def peak(call, *arguments):
    call(*arguments)  # imports are not counted
    tracemalloc.start()
    try:
        call(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
