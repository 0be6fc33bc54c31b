"""Fixtures and settings for the whole suite."""

import gc
import os

import joblib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from fastnn._basics import threads
from fastnn._native import dispatch

# Importing ONNX Runtime would otherwise start threads that report to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MPLBACKEND"] = "Agg"  # no windows

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection would scan all the libraries and tests.


def pytest_runtest_setup(item):
    if item.get_closest_marker("forks") and not hasattr(os, "fork"):
        pytest.skip("this system cannot fork")


@pytest.fixture(
    params=[
        name if name == "portable" else pytest.param(name, marks=pytest.mark.simd_kernels)
        for name in dispatch.available_isas()
    ]
)
def isa(request):
    """Run the test on every instruction set that this CPU has."""
    before = dispatch.current_isa()
    dispatch.use_isa(request.param)
    yield request.param
    dispatch.use_isa(before)


@pytest.fixture(params=["float32", pytest.param("float64", marks=pytest.mark.float64)])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def eight_cores(monkeypatch):
    """Pretend to have eight cores, and offer threads to jobs of any size."""
    monkeypatch.setattr(joblib, "cpu_count", lambda only_physical_cores=False: 8)
    monkeypatch.setattr(threads, "_MIN_PARALLEL_WORK", 0)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
