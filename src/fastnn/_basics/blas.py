"""Limiting BLAS to one thread, since its results depend on the count and idle threads spin."""

import os
import threading
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

# Each process has its own lock, since a fork may copy a lock that another thread holds.
_locks: dict[int, threading.Lock] = {}


@cache
def _blas() -> ThreadpoolController:
    """Find the libraries once, since that takes milliseconds."""
    import scipy.linalg  # noqa: F401  (This loads SciPy's own BLAS, so that it is found too.)

    return ThreadpoolController().select(user_api="blas")


class _SingleThreadedBlas(threading.local):
    """A context manager that may be nested, and used by several threads at once."""

    def __init__(self) -> None:
        self._limits: list[Any] = []

    def __enter__(self) -> None:
        blas = _blas()
        # Libraries that already have one thread are skipped. That may be another Python thread's
        # temporary limit, which would become permanent if we restored it later.
        with _locks.setdefault(os.getpid(), threading.Lock()):
            threaded = [pool["filepath"] for pool in blas.info() if pool["num_threads"] != 1]
            self._limits.append(blas.select(filepath=threaded).limit(limits=1).__enter__())

    def __exit__(self, *exception: object) -> None:
        self._limits.pop().__exit__(*exception)


single_threaded_blas = _SingleThreadedBlas()
