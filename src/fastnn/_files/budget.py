"""Bounding the memory that the values in a file's header can expand to.

A few bytes can describe a huge value, such as a range or a sparse matrix. The decoder counts each
at its expanded size, so code that checks or restores state can safely iterate over any value, or
convert it to an array.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

_POINTER = 8
_OBJECT = 32  # a Python number in a list
_MIN_STRING = 128  # In an array of strings, a number takes 32 characters of 4 bytes.


class Budget:
    """A running total of bytes. It is passed to `check`, which raises if it is too large."""

    def __init__(self, check: Callable[[int], None]) -> None:
        self._check, self._spent = check, 0

    def charge(self, n_bytes: int) -> None:
        """Add a cost."""
        self._spent += n_bytes
        self._check(self._spent)

    def charge_numbers(self, count: int) -> None:
        """Add the cost of a list of numbers."""
        self.charge(count * _OBJECT)

    def charge_range(self, items: range) -> None:
        """Add the cost of a range as a list."""
        widest = max(sys.getsizeof(items.start), sys.getsizeof(items.stop))
        self.charge(_length(items) * (_POINTER + widest))

    def charge_shape(self, shape: Iterable[int], itemsize: int) -> None:
        """Add the cost of a dense array, counting an empty axis as one item long."""
        self.charge(math.prod(max(length, 1) for length in shape) * max(itemsize, _POINTER))

    def charge_keys(self, keys: Iterable[Any]) -> None:
        """Add the cost of hash collisions among a dict's keys, counting one pointer per probe."""
        self.charge(_POINTER * sum(n * (n - 1) for n in Counter(map(hash, keys)).values()))

    def check_as_array(self, items: list[Any] | tuple[Any, ...]) -> None:
        """Check a sequence's size as an array, in which every item is as wide as the widest."""
        self._check(math.prod(_count_and_width(items)))


def _length(items: range) -> int:
    return max(0, -((items.start - items.stop) // items.step))  # `len` can overflow.


def _count_and_width(value: Any) -> tuple[int, int]:
    if isinstance(value, list | tuple):
        count = width = 0
        for item_count, item_width in map(_count_and_width, value):
            count, width = count + item_count, max(width, item_width)
        return count, width
    if isinstance(value, str | bytes):
        return 1, max(4 * len(value), _MIN_STRING)
    if isinstance(value, np.ndarray):
        kind, width = value.dtype.kind, value.itemsize
        if kind in "SU":
            return value.size, max(4 * width if kind == "S" else width, _MIN_STRING)
        return value.size, _OBJECT if kind == "O" else width
    if isinstance(value, range):
        return _length(value), _POINTER
    return 1, _POINTER if isinstance(value, int | float) else _OBJECT
