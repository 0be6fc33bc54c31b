"""Arrays that are mapped from a file, and may be too large to copy into memory."""

import mmap

import numpy as np

from fastnn._basics.arrays import Indices, MatrixLike

_BLOCK_BYTES = 2**20


def is_mapped(X: MatrixLike) -> bool:
    """Say whether X is a view of a memory map, even one that has lost the type `numpy.memmap`."""
    while isinstance(X, np.ndarray | memoryview):
        X = X.base if isinstance(X, np.ndarray) else X.obj
    return isinstance(X, mmap.mmap)


def take_rows(X: MatrixLike, rows: Indices) -> MatrixLike:
    """Return ``X[rows]``. Those of a mapped matrix go to a file that lasts as long as they do."""
    if X.ndim != 2 or not is_mapped(X):
        return X[rows]
    from tempfile import TemporaryFile

    with TemporaryFile() as file:
        step = max(1, _BLOCK_BYTES // X[0].nbytes)
        for first in range(0, len(rows), step):
            # Through the map, a full disk would be a signal and not an OSError.
            file.write(X[rows[first : first + step]].tobytes())
        file.flush()
        return np.memmap(file, X.dtype, "c", shape=(len(rows), X.shape[1]))
