"""What happens at import, seen from a fresh interpreter."""

import pytest
from support import run_python

import fastnn

pytestmark = pytest.mark.no_new_native_code

AVAILABLE = fastnn.build_info()["available_isas"]
PRINT_ISA = "import fastnn; print(fastnn.build_info()['isa'])"


def test_a_network_needs_neither_scipy_nor_scikit_learn():
    script = """
import pickle, sys, fastnn
network = pickle.loads(pickle.dumps(fastnn.Network((100, 100, 1))))
rows = [[0.5] * 100] * 2000
network.predict(rows), network.gradient(rows, [1] * 2000)
print(sorted({"scipy", "sklearn", "pandas"} & set(sys.modules)))
"""
    result = run_python("-c", script)
    assert result.stdout == "[]\n", result.stderr


def test_every_public_name_is_listed_and_loads():
    for name in fastnn.__all__:
        assert name in dir(fastnn) and getattr(fastnn, name).__name__.endswith(name)
    assert not hasattr(fastnn, "Transformer")


@pytest.mark.parametrize("name", ["", *AVAILABLE])
def test_the_best_instruction_set_is_used_unless_one_is_forced(name):
    assert run_python("-c", PRINT_ISA, FASTNN_ISA=name).stdout.strip() == (name or AVAILABLE[0])


@pytest.mark.parametrize("name", ["mmx", "avx2" if "neon" in AVAILABLE else "neon"])
def test_a_set_that_the_cpu_lacks_is_refused(name):
    error = run_python("-c", PRINT_ISA, FASTNN_ISA=name).stderr
    assert "ImportError: FASTNN_ISA" in error and "portable" in error
