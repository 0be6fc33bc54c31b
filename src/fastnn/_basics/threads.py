"""How many threads a job may use."""

import os
import threading

import threadpoolctl

from fastnn._basics.blas import single_threaded_blas as single_threaded_blas
from fastnn._basics.version import VERSION
from fastnn._native.thread_pool import thread_limit

# A job of fewer multiplications is over before a thread would have paid for its start.
_LEAST_WORK = 8_000_000
_this_thread = threading.local()


def thread_count(requested: int | None, multiplications: float) -> int:
    """Return the most threads for a job of this size. The loops may use fewer."""
    if requested == 1 or multiplications < _LEAST_WORK:
        return 1
    from joblib import cpu_count  # slow to import, and small jobs never need it

    if requested is not None:
        return min(requested, cpu_count())
    limits = [cpu_count(only_physical_cores=True), thread_limit(), _own_limit(), _openmp_limit()]
    return min(limit for limit in limits if limit > 0)


def _own_limit() -> int:
    return getattr(_this_thread, "limit", 0)


def _openmp_limit() -> int:
    """Read OMP_NUM_THREADS, through which joblib's workers limit their children."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else 0


class _Controller(threadpoolctl.LibController):
    """Lets `threadpoolctl.threadpool_limits` reach our threads.

    The main thread's limit binds every thread, and any other's binds only itself. So each reads
    and restores a value that no other writes, and overlapping blocks leave nothing behind.
    """

    user_api = internal_api = "fastnn"
    filename_prefixes = ("thread_pool",)
    check_symbols = ("fastnn_get_thread_limit",)

    def get_num_threads(self) -> int:
        is_main = threading.current_thread() is threading.main_thread()
        return (thread_limit() if is_main else _own_limit()) or os.cpu_count() or 1

    def set_num_threads(self, num_threads: int) -> None:
        if threading.current_thread() is threading.main_thread():
            self.dynlib.fastnn_set_thread_limit(num_threads)
        else:
            _this_thread.limit = num_threads

    def get_version(self) -> str:
        return VERSION


threadpoolctl.register(_Controller)
