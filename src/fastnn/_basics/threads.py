"""How many threads a job may use."""

import os
import threading

import threadpoolctl

from fastnn._basics.version import VERSION
from fastnn._native.thread_pool import thread_limit

# With fewer multiplications than this, starting a thread costs more time than it saves.
_MIN_PARALLEL_WORK = 8_000_000
_thread_local = threading.local()


def thread_count(requested: int | None, multiplications: float) -> int:
    """Return the most threads for a job of this size. The loops may use fewer."""
    if requested == 1 or multiplications < _MIN_PARALLEL_WORK:
        return 1
    from joblib import cpu_count  # It is slow to import, and small jobs never need it.

    if requested is not None:
        return min(requested, cpu_count())
    limits = [
        cpu_count(only_physical_cores=True),
        thread_limit(),
        _thread_local_limit(),
        _openmp_limit(),
    ]
    return min(limit for limit in limits if limit > 0)


def _thread_local_limit() -> int:
    return getattr(_thread_local, "limit", 0)


def _openmp_limit() -> int:
    """Read OMP_NUM_THREADS, through which joblib's workers limit their children."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() else 0


class _Controller(threadpoolctl.LibController):
    """The plug-in through which `threadpoolctl.threadpool_limits` controls fastnn's threads.

    A limit set in the main thread applies to all Python threads, and one set in another thread only
    to that thread. Each thread thus restores a value that no other writes, so overlapping `with`
    blocks cannot leave a limit in force.
    """

    user_api = internal_api = "fastnn"
    filename_prefixes = ("thread_pool",)
    check_symbols = ("fastnn_get_thread_limit",)

    def get_num_threads(self) -> int:
        is_main = threading.current_thread() is threading.main_thread()
        return (thread_limit() if is_main else _thread_local_limit()) or os.cpu_count() or 1

    def set_num_threads(self, num_threads: int) -> None:
        if threading.current_thread() is threading.main_thread():
            self.dynlib.fastnn_set_thread_limit(num_threads)
        else:
            _thread_local.limit = num_threads

    def get_version(self) -> str:
        return VERSION


threadpoolctl.register(_Controller)
