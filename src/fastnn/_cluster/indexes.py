"""Rejecting arguments whose pandas indexes show that their rows do not match by position.

Reordering them would be unsafe: a shuffled index beside 0, 1, 2, ... may mean either that one
argument was shuffled, or that both were and one index was then reset.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Two indexes that overlap are likely to share one of their smallest hashes (Broder's MinHash).
_SKETCH_SIZE = 256


class IndexSummary(NamedTuple):
    """Hashes of a partition's index. Summed over partitions, they do not depend on the cuts."""

    ordered_sum: int  # the sum of the hashes of (label, position)
    unordered_sum: int  # the sum of the hashes of the labels
    sketch: NDArray[np.uint64]  # the smallest of those hashes
    ends: tuple[int, int] | None  # the first and last label, if the labels are row numbers


def has_index(values: Any) -> bool:
    """Say whether something is a Series or a DataFrame, of pandas or of Dask."""
    return hasattr(values, "axes") and hasattr(values, "index")


def summarize_index(partition: Any, start: int = 0) -> IndexSummary:
    """Summarise a partition whose first row is at position `start` of the whole."""
    from pandas import DataFrame, unique
    from pandas.util import hash_array, hash_pandas_object

    index = partition.index
    levels = {i: _comparable(index.get_level_values(i)) for i in range(index.nlevels)}
    hashes = hash_pandas_object(DataFrame(levels), index=False).to_numpy()
    ordered = hash_array(hashes + np.arange(start, start + len(index), dtype=np.uint64))
    labels, ends = levels[0], None
    is_integer = index.nlevels == 1 and labels.dtype.kind == "i" and len(labels)
    if is_integer and ((np.diff(labels) == 1) | (labels[1:] == 0)).all():
        ends = int(labels[0]), int(labels[-1])
    sketch = unique(np.sort(hashes))[:_SKETCH_SIZE].copy()
    return IndexSummary(int(ordered.sum()), int(hashes.sum()), sketch, ends)


def check_indexes(arguments: Mapping[str, Sequence[IndexSummary]]) -> None:
    """Raise unless the indexes of every pair of arguments are equal or unrelated."""
    for (name, left), (other, right) in combinations(arguments.items(), 2):
        if _same_sum("ordered_sum", left, right):
            continue
        if _same_sum("unordered_sum", left, right):
            mismatch = "the same index labels in different orders"
        elif _is_row_numbers(left) or _is_row_numbers(right) or not _overlap(left, right):
            continue
        else:
            mismatch = "indexes that share only some of their labels"
        raise ValueError(
            f"{name} and {other} have {mismatch}, so their rows do not match. Select both from one "
            "DataFrame, after any shuffle, sample, filter or persist(). If they do match by "
            f"position, pass {other}.values, which has no index."
        )


def _comparable(level: Any) -> NDArray[Any]:
    """Convert a level so that equal labels hash alike, whatever their dtype or unit of time."""
    level = level.infer_objects()
    values = np.asarray(level.tz_convert(None) if getattr(level, "tz", None) else level)
    kind = values.dtype.kind
    if kind in "mM":
        return values.astype(f"{kind}8[ns]").view(np.int64)
    if kind == "f":
        values = values.astype(np.float64)
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int64)
        return np.where(whole == values, whole, values.view(np.int64))
    return values.astype(np.int64 if kind in "biu" else object)


def _same_sum(field: str, *indexes: Sequence[IndexSummary]) -> bool:
    return len({sum(getattr(part, field) for part in index) % 2**64 for index in indexes}) == 1


def _is_row_numbers(index: Sequence[IndexSummary]) -> bool:
    """Say whether the labels count up from 0, once or many times, as after `reset_index`."""
    ends = [part.ends for part in index if part.ends]
    continues = (first in (0, last + 1) for (_, last), (first, _) in pairwise([(0, -1), *ends]))
    return len(ends) == len(index) and all(continues)


def _overlap(*indexes: Sequence[IndexSummary]) -> bool:
    left, right = (np.concatenate([part.sketch for part in index]) for index in indexes)
    return bool(np.isin(left, right).any())
