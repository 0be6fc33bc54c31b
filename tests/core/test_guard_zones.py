"""Under AddressSanitizer, every slot of a workspace ends in a poisoned zone."""

import ctypes

import numpy as np
import pytest

from fastnn import Network, _core
from fastnn._model.network import architecture_of
from fastnn._native.records import TrainingData
from fastnn._native.rows import Rows

is_poisoned = getattr(ctypes.pythonapi, "__asan_address_is_poisoned", None)


@pytest.mark.skipif(is_poisoned is None, reason="needs `make sanitize`")
def test_every_vector_and_matrix_has_a_zone():
    shape, rows = architecture_of(Network((1, 1))).shape(), Rows(np.ones((4, 1)))
    differentiator = _core.Differentiator(
        shape, np.dtype(float), TrainingData(rows, rows, None, 0, np.arange(4)), 1
    )
    memory = differentiator.workspace.memory
    addresses = range(memory.ctypes.data, memory.ctypes.data + memory.nbytes, 64)
    poisoned = np.array([is_poisoned(ctypes.c_void_p(address)) for address in addresses])
    # Three vectors each have weights and a bias. The buffer has seven matrices and a panel.
    assert (np.diff(poisoned) == 1).sum() == 2 * 3 + 7 + 1
