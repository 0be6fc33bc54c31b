"""What happens at import, seen from a fresh interpreter."""

import inspect
from importlib import import_module

import numpy as np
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
print(sorted({"scipy", "sklearn", "pandas", "narwhals"} & set(sys.modules)))
"""
    result = run_python("-c", script)
    assert result.stdout == "[]\n", result.stderr


def test_every_public_name_is_listed_and_loads():
    for name in fastnn.__all__:
        assert name in dir(fastnn) and getattr(fastnn, name).__name__.endswith(name)
    assert not hasattr(fastnn, "Transformer")


def test_dir_shows_nothing_else():
    names = {name for name in dir(fastnn) if not (name.startswith("__") and name.endswith("__"))}
    assert names - {"dask", "onnx", "plot", "threshold"} == set(fastnn.__all__)
    assert "__version__" in dir(fastnn)
    script = "import fastnn.threshold; print({'threshold', 'plot'} & set(dir(fastnn)))"
    assert run_python("-c", script).stdout == "{'threshold'}\n"


def functions_of(value):
    """Yield a function, or those of a class that `help` shows."""
    if inspect.isclass(value):
        for name, member in inspect.getmembers(value, inspect.isroutine):
            if name.startswith("__") or not name.startswith("_"):
                yield inspect.unwrap(member)
    elif inspect.isfunction(value):
        yield inspect.unwrap(value)


@pytest.mark.parametrize("name", ["", ".threshold", ".plot", ".onnx", ".dask"])
def test_help_shows_annotations_as_they_are_written(name):
    needs = {".plot": "matplotlib", ".onnx": "skl2onnx", ".dask": "distributed"}
    pytest.importorskip(needs.get(name, "numpy"))
    module = import_module(f"fastnn{name}")
    values = [getattr(module, name) for name in module.__all__]
    functions = [function for value in values for function in functions_of(value)]
    ours = [f for f in functions if (getattr(f, "__module__", None) or "").startswith("fastnn")]
    expanded = {
        function.__module__
        for function in ours
        for annotation in inspect.get_annotations(function).values()
        if len(inspect.formatannotation(annotation)) > 60
    }
    assert ours and not expanded, f"{sorted(expanded)} need `from __future__ import annotations`"


def test_the_instruction_sets_are_those_that_numpy_finds():
    core = "core" if np.__version__.startswith("1.") else "_core"
    found = import_module(f"numpy.{core}._multiarray_umath").__cpu_features__
    needs = {
        "avx512": ["AVX512F", "AVX512DQ", "AVX512BW", "AVX512VL"],
        "avx2": ["AVX2", "FMA3"],
        "neon": ["ASIMD"],
        "portable": [],
    }
    assert [name for name in needs if all(map(found.get, needs[name]))] == AVAILABLE


@pytest.mark.parametrize("name", ["", *AVAILABLE])
def test_the_best_instruction_set_is_used_unless_one_is_forced(name):
    assert run_python("-c", PRINT_ISA, FASTNN_ISA=name).stdout.strip() == (name or AVAILABLE[0])


@pytest.mark.parametrize("name", ["mmx", "avx2" if "neon" in AVAILABLE else "neon"])
def test_a_set_that_the_cpu_lacks_is_refused(name):
    error = run_python("-c", PRINT_ISA, FASTNN_ISA=name).stderr
    assert "ImportError: FASTNN_ISA" in error and "portable" in error
