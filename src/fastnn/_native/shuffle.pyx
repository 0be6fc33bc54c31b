"""Shuffles that give the same orders as NumPy's and scikit-learn's, from the same random draws."""

import numpy as np

from cpython.pycapsule cimport PyCapsule_GetPointer
from numpy.random cimport bitgen_t


def shuffle(Py_ssize_t[::1] order not None, rng):
    """Do what `rng.shuffle(order)` does, for a numpy.random.RandomState.

    NumPy's rejection sampling mispredicts so many branches that, for a small network, its shuffle
    takes a fifth of an epoch. This one has no such branch.
    """
    if order.shape[0] > 2**32:  # NumPy then draws 64 bits at a time.
        return rng.shuffle(order.base)
    generator = rng._bit_generator
    cdef bitgen_t *bits = <bitgen_t *>PyCapsule_GetPointer(generator.capsule, "BitGenerator")
    cdef size_t j, mask = (<size_t>1 << 32) - 1, i = max(order.shape[0], 1) - 1
    cdef bint accepted
    with generator.lock, nogil:
        while i > 0:
            while mask >> 1 >= i:
                mask >>= 1
            j = bits.next_uint32(bits.state) & mask
            accepted = j <= i
            j = min(j, i)  # A rejected draw swaps a row with itself.
            order[i], order[j] = order[j], order[i]
            i -= accepted


def shuffled_range(Py_ssize_t count, unsigned int seed):
    """Return scikit-learn's permutation: Fisher-Yates, driven by Marsaglia's 32-bit xorshift."""
    result = np.arange(count, dtype=np.intp)
    cdef Py_ssize_t[::1] order = result
    cdef Py_ssize_t i, j
    cdef unsigned int state = seed or 1
    with nogil:
        for i in range(count - 1):
            state ^= state << 13
            state ^= state >> 17
            state ^= state << 5
            j = i + <Py_ssize_t>(state & 0x7FFFFFFFU) % (count - i)
            order[i], order[j] = order[j], order[i]
    return result
