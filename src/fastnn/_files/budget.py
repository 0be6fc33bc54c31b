"""What a header's values may cost, beyond the bytes that spell them.

A few bytes can stand for a great many, as a range or a shape does. The decoder charges such a
value what it would take written out in full, so code that checks or restores state may iterate
over anything, or make an array of it.
"""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

_POINTER = 8
_OBJECT = 32  # a Python number in a list
_LEAST_TEXT = 128  # among text, NumPy gives a number 32 characters of 4 bytes


class Budget:
    """Adds up costs in bytes, and hands each total to a function that may refuse it."""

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
        """Add the time that a dict takes over keys of equal hash, as a pointer for each probe."""
        self.charge(_POINTER * sum(n * (n - 1) for n in Counter(map(hash, keys)).values()))

    def check_as_array(self, items: list[Any] | tuple[Any, ...]) -> None:
        """Check a sequence as an array, where every item is as wide as the widest."""
        self._check(math.prod(_count_and_width(items)))


def _length(items: range) -> int:
    return max(0, -((items.start - items.stop) // items.step))  # `len` can overflow


def _count_and_width(value: Any) -> tuple[int, int]:
    if isinstance(value, list | tuple):
        count = width = 0
        for item_count, item_width in map(_count_and_width, value):
            count, width = count + item_count, max(width, item_width)
        return count, width
    if isinstance(value, str | bytes):
        return 1, max(4 * len(value), _LEAST_TEXT)
    if isinstance(value, np.ndarray):
        kind, width = value.dtype.kind, value.itemsize
        if kind in "SU":
            return value.size, max(4 * width if kind == "S" else width, _LEAST_TEXT)
        return value.size, _OBJECT if kind == "O" else width
    if isinstance(value, range):
        return _length(value), _POINTER
    return 1, _POINTER if isinstance(value, int | float) else _OBJECT
