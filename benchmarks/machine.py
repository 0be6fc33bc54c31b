"""The cores that a benchmark may use, and how fast they can multiply and add."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Let glibc keep freed memory, or whoever allocates in every step would pay for page faults.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**29)}
PEAK_FLAGS = {
    "avx512": ["-DBYTES=64", "-DCHAINS=24", "-mavx512f", "-mfma"],
    "avx2": ["-DBYTES=32", "-DCHAINS=12", "-mavx2", "-mfma"],
    "neon": ["-DBYTES=16", "-DCHAINS=24"],
    "portable": ["-DBYTES=16", "-DCHAINS=12"],
}


def usable_cores() -> list[int]:
    """Return one CPU number for each physical core, since hyperthreads share their FMA units."""
    if not hasattr(os, "sched_getaffinity"):
        return list(range(os.cpu_count() or 1))
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cores.values())


@contextmanager
def pinned(cores: int) -> Iterator[None]:
    """Confine processes started in this block, before any library in them sizes a thread pool."""
    with mock.patch.dict(os.environ, ALLOCATOR | dict.fromkeys(THREAD_VARIABLES, str(cores))):
        if not hasattr(os, "sched_setaffinity"):
            yield
            return
        before = os.sched_getaffinity(0)
        os.sched_setaffinity(0, usable_cores()[-cores:])
        try:
            yield
        finally:
            os.sched_setaffinity(0, before)


def fma_peak(isa: str, cores: int) -> float:
    """Measure the float32 FLOP/s of all the cores at once. In float64 it is half as much."""
    source = Path(__file__).with_name("peak.c")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "peak")
        flags = ["-O3", "-ffp-contract=fast", "-pthread", *PEAK_FLAGS[isa]]
        subprocess.run(["cc", *flags, source, "-o", program], check=True)
        with pinned(cores):
            return float(subprocess.check_output([program, str(cores)]))
