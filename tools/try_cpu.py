"""Check that the named instruction set is the one chosen, and that it computes correctly.

Under emulation, an instruction that the CPU lacks ends the process.
"""

import sys
from itertools import product

import numpy as np
from kernel_checks import LARGE, SMALL, check
from numpy.testing import assert_allclose
from reference import ACTIVATIONS
from scipy import sparse
from support import flat, mlp, problem

import fastnn

assert fastnn.build_info()["isa"] == sys.argv[1], fastnn.build_info()

for dtype in np.float32, np.float64:
    check(LARGE, 100, dtype, weighted=True)
    for activation, output in product(ACTIVATIONS, ["identity", "logistic", "softmax", "exp"]):
        check(SMALL, 20, dtype, activation, output)

    X, y = problem("multiclass")
    dense, compressed = X.astype(dtype), sparse.csr_array(X.astype(dtype))
    for options in {"dropout": 0.2}, {"batch_size": 1}, {"solver": "newton-cg"}, {"solver": "lm"}:
        weights = [flat(mlp("multiclass", **options).fit(data, y)) for data in (dense, compressed)]
        assert_allclose(*weights, atol=1e-2)
    for data in dense, compressed:
        assert fastnn.Perceptron(penalty="elasticnet").fit(data, y).score(data, y) > 0.8

print(f"{fastnn.__file__} is right on {sys.argv[1]}.")
