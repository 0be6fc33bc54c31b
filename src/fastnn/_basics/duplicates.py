"""Finding the rows that are copies of each other, which must stay in one fold."""

import numpy as np

from fastnn._basics.arrays import FLOAT64, Indices, MatrixLike, is_sparse

_BLOCK_ENTRIES = 2**15


def duplicate_groups(*matrices: MatrixLike) -> Indices:
    """Return a group index for each row. Rows that are equal in all matrices have the same.

    Groups are numbered in order of appearance. Rows are compared by a 64-bit hash, in which NaN
    equals NaN. Dense and sparse copies of a matrix give the same result.
    """
    hashes = np.zeros(matrices[0].shape[0], np.uint64)
    for matrix in matrices:
        hashes = _splitmix64(hashes) + _row_hashes(matrix)
    distinct, groups = np.unique(hashes, return_inverse=True)
    rows, first_rows = np.arange(len(hashes)), np.full(len(distinct), len(hashes))
    np.minimum.at(first_rows, groups, rows)
    originals = first_rows[groups]
    return (np.cumsum(originals == rows) - 1)[originals]


def _row_hashes(matrix: MatrixLike) -> np.ndarray:
    """Hash each row as sum_j m_j * hash(x_j), with a fixed odd multiplier m_j for column j."""
    matrix = matrix if matrix.ndim == 2 else matrix[:, np.newaxis]
    multipliers = _splitmix64(np.arange(1, matrix.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    hashes = np.zeros(matrix.shape[0], np.uint64)
    if is_sparse(matrix):
        entries = matrix.astype(FLOAT64).tocoo()
        entries.sum_duplicates()
        np.add.at(hashes, entries.row, _value_hashes(entries.data) * multipliers[entries.col])
        return hashes
    step = max(1, _BLOCK_ENTRIES // max(matrix.shape[1], 1))
    for first in range(0, len(matrix), step):
        hashes[first : first + step] = _value_hashes(matrix[first : first + step]) @ multipliers
    return hashes


def _value_hashes(values: np.ndarray) -> np.ndarray:
    # Equal values must have equal bits. Adding 0.0 turns -0.0 into 0.0.
    canonical = np.add(values, 0.0, dtype=FLOAT64, casting="unsafe")
    canonical[canonical != canonical] = np.nan
    return _splitmix64(canonical.view(np.uint64))


def _splitmix64(bits: np.ndarray) -> np.ndarray:
    """Apply the finaliser of SplitMix64, which maps zero to zero."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)
