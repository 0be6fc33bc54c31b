# NumPy's shuffle, draw for draw. Its own spends most of its time on mispredicted rejections,
# which for a small network is a fifth of an epoch.

from cpython.pycapsule cimport PyCapsule_GetPointer
from numpy.random cimport bitgen_t


def shuffle(Py_ssize_t[::1] order not None, stream):
    """Do what `stream.shuffle(order)` does, for a numpy.random.RandomState."""
    if order.shape[0] > 2**32:  # NumPy then draws 64 bits at a time
        return stream.shuffle(order.base)
    generator = stream._bit_generator
    cdef bitgen_t *bits = <bitgen_t *>PyCapsule_GetPointer(generator.capsule, "BitGenerator")
    cdef size_t j, mask = (<size_t>1 << 32) - 1, i = max(order.shape[0], 1) - 1
    cdef bint accepted
    with generator.lock, nogil:
        while i > 0:
            while mask >> 1 >= i:
                mask >>= 1
            j = bits.next_uint32(bits.state) & mask
            accepted = j <= i
            j = min(j, i)  # a rejected draw swaps a row with itself
            order[i], order[j] = order[j], order[i]
            i -= accepted
