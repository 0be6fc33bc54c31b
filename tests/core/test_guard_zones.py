"""Under AddressSanitizer, every part of a workspace ends in a poisoned zone."""

import ctypes
import gc

import numpy as np
import pytest

from fastnn import _core

is_poisoned = getattr(ctypes.CDLL(None), "__asan_address_is_poisoned", None)


@pytest.mark.skipif(is_poisoned is None, reason="needs `make sanitize`")
def test_every_vector_and_matrix_has_a_zone():
    shape, rows = _core.Architecture((1, 1), (), "identity"), _core.Rows(np.ones((4, 1)))
    learner = _core.Differentiator(shape, np.dtype(float), rows, rows, None, 0, np.arange(4), 1)
    (owners,) = (item for item in gc.get_referents(learner) if isinstance(item, tuple))
    memory = owners[0][1]
    addresses = range(memory.ctypes.data, memory.ctypes.data + memory.nbytes, 64)
    poisoned = np.array([is_poisoned(ctypes.c_void_p(address)) for address in addresses])
    # The weights and the bias in each of three vectors, six matrices in the block, and a panel.
    assert (np.diff(poisoned) == 1).sum() == 2 * 3 + 6 + 1
