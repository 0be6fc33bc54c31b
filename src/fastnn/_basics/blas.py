"""Holding BLAS to one thread: its results change with the count, and its idle threads spin."""

import os
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import threadpoolctl


class _Dial(NamedTuple):
    """A library's thread count. `swap` sets it, and returns what would set it back."""

    swap: Callable[[int], int]
    is_shared: bool  # by the whole process, or else each thread has its own


def _dial(library: Any) -> _Dial:
    """Call the library itself where threadpoolctl's setter depends on its version.

    From 3.8, that lets one thread own OpenBLAS's count, and ignores all the others.
    """
    native, get, put = library.dynlib, library.get_num_threads, library.set_num_threads
    if library.internal_api == "mkl":
        return _Dial(native.MKL_Set_Num_Threads_Local, False)
    if library.internal_api == "openblas":
        if library.threading_layer == "openmp" and hasattr(native, "omp_set_num_threads"):
            get, put = native.omp_get_max_threads, native.omp_set_num_threads
            return _Dial(partial(_swap, get, put), False)
        name = next(name for name in library.check_symbols if hasattr(native, name))
        get, put = getattr(native, name), getattr(native, name.replace("_get_", "_set_"))
    return _Dial(partial(_swap, get, put), True)


def _swap(get: Callable[[], int], put: Callable[[int], None], count: int) -> int:
    if (before := get()) != count:
        put(count)
    return before


@cache
def _dials() -> list[_Dial]:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found too)

    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    return [_dial(library) for library in libraries]


class SingleThreadedBlas:
    """A block that threads may nest, overlap, and leave in any order."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shared: dict[_Dial, int] = {}  # the counts that the last to leave puts back
        self._inside: dict[int, list[dict[_Dial, int]]] = {}  # each thread's own, for each block

    def __enter__(self) -> None:
        dials, own = _dials(), dict[_Dial, int]()
        with self._lock:
            for dial in dials:
                if (before := dial.swap(1)) != 1:
                    (self._shared if dial.is_shared else own)[dial] = before
            self._inside.setdefault(threading.get_ident(), []).append(own)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            blocks = self._inside[threading.get_ident()]
            for dial, count in blocks.pop().items():
                dial.swap(count)
            if not blocks:
                del self._inside[threading.get_ident()]
            self._release()

    def _release(self) -> None:
        while self._shared and not self._inside:
            dial, count = self._shared.popitem()
            if (newer := dial.swap(count)) != 1:  # someone else has set it meanwhile
                dial.swap(newer)

    def after_fork(self) -> None:
        """Forget the other threads, which are not there to unlock or to leave."""
        self._lock, me = threading.Lock(), threading.get_ident()
        self._inside = {me: self._inside[me]} if me in self._inside else {}
        self._release()


single_threaded_blas = SingleThreadedBlas()
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=single_threaded_blas.after_fork)
