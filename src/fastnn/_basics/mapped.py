"""Arrays that are mapped from a file, and may be too large to copy into memory."""

import mmap

import numpy as np

from fastnn._basics.arrays import Indices, MatrixLike

_BLOCK_BYTES = 2**20


def is_mapped(X: MatrixLike) -> bool:
    """Return whether X is a view of a memory map, even if its type is not `numpy.memmap`."""
    while isinstance(X, np.ndarray | memoryview):
        X = X.base if isinstance(X, np.ndarray) else X.obj
    return isinstance(X, mmap.mmap)


def take_rows(X: MatrixLike, rows: Indices) -> MatrixLike:
    """Return ``X[rows]``. If X is a memory map, the result is a map of a temporary file."""
    if X.ndim != 2 or not is_mapped(X):
        return X[rows]
    from tempfile import TemporaryFile

    with TemporaryFile() as file:
        step = max(1, _BLOCK_BYTES // X[0].nbytes)
        for first in range(0, len(rows), step):
            # On a full disk `write` raises OSError, while writing to a map would raise SIGBUS.
            file.write(X[rows[first : first + step]].tobytes())
        file.flush()
        return np.memmap(file, X.dtype, "c", shape=(len(rows), X.shape[1]))
