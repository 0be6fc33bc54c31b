"""How many threads a job may use."""

import os
import threading
from functools import cache
from typing import Any

import threadpoolctl

from fastnn._basics.version import VERSION
from fastnn._native.crew import thread_limit

# A job of fewer multiplications is over before a thread would have paid for its start.
_LEAST_WORK = 8_000_000


def thread_count(requested: int | None, multiplications: float) -> int:
    """Return the most threads for a job of this size. The loops may use fewer."""
    if requested == 1 or multiplications < _LEAST_WORK:
        return 1
    from joblib import cpu_count  # slow to import, and small jobs never need it

    if requested is not None:
        return min(requested, cpu_count())
    limits = [cpu_count(only_physical_cores=True), thread_limit(), _openmp_limit()]
    return min(limit for limit in limits if limit > 0)


def _openmp_limit() -> int:
    """Read OMP_NUM_THREADS, through which joblib's workers limit their children."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else 0


class _Controller(threadpoolctl.LibController):
    """Lets `threadpoolctl.threadpool_limits` reach our threads."""

    user_api = internal_api = "fastnn"
    filename_prefixes = ("crew",)
    check_symbols = ("fastnn_get_thread_limit",)

    def get_num_threads(self) -> int:
        return self.dynlib.fastnn_get_thread_limit() or os.cpu_count() or 1

    def set_num_threads(self, num_threads: int) -> None:
        self.dynlib.fastnn_set_thread_limit(num_threads)

    def get_version(self) -> str:
        return VERSION


threadpoolctl.register(_Controller)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found too)

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class _SingleThreadedBlas:
    """Holds BLAS to one thread, for as long as any Python thread is inside the block.

    Its results change with its thread count, and its idle threads spin against ours.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = _blas().limit(limits=1)
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


single_threaded_blas = _SingleThreadedBlas()
# Another thread may hold the lock at a fork, and would not be there to release it.
os.register_at_fork(after_in_child=lambda: setattr(single_threaded_blas, "_lock", threading.Lock()))
