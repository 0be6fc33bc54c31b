"""Command-line options, the arena, and the table that ends a run."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from arena import Arena
from machine import usable_cores
from tables import render

# The workers inherit this. ONNX Runtime would otherwise start threads that report to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

RESULTS = pytest.StashKey[dict[str, Any]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add --data, --cores and --rounds."""
    add = parser.getgroup("fastnn benchmarks").addoption
    add("--data", type=Path, help="folder of public data sets (default: generate look-alikes)")
    add("--cores", type=int, help="physical cores for every contender (default: all)")
    add("--rounds", type=int, default=3, help="timed runs, of which the best counts (default: 3)")


@pytest.fixture(scope="session")
def arena(pytestconfig: pytest.Config) -> Iterator[Arena]:
    """Share the workers between cases, since importing a peer takes seconds."""
    cores, rounds, folder = map(pytestconfig.getoption, ("cores", "rounds", "data"))
    available = len(usable_cores())
    if cores is not None and not 1 <= cores <= available:
        pytest.exit(f"--cores must be from 1 to {available}", pytest.ExitCode.USAGE_ERROR)
    if folder and not folder.is_dir():
        pytest.exit(f"--data: {folder} is not a folder", pytest.ExitCode.USAGE_ERROR)
    arena = Arena(cores or available, rounds, folder)
    pytestconfig.stash[RESULTS] = arena.results
    yield arena
    arena.close()
    arena.measure_peak()


def pytest_benchmark_update_json(config: pytest.Config, output_json: dict[str, Any]) -> None:
    """Add what `report.py` needs to the output of --benchmark-json."""
    output_json["comparison"] = config.stash.get(RESULTS, None)


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """Print the times and ratios."""
    if results := config.stash.get(RESULTS, None):
        terminalreporter.section("fastnn and its peers")
        terminalreporter.write_line(render(results))
