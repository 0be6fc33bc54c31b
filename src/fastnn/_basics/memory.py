"""Checking that a computation fits in memory, before anything is allocated."""

from fastnn._native.thread_pool import physical_bytes

_PHYSICAL_BYTES = physical_bytes()


def check_fits(n_bytes: int, what: str) -> None:
    """Raise MemoryError if `n_bytes` exceeds physical memory, before the OS kills the process."""
    if n_bytes > _PHYSICAL_BYTES:
        raise MemoryError(
            f"{what} is too large: it needs {n_bytes / 2**30:,.1f} GiB of memory, and this "
            f"machine has {_PHYSICAL_BYTES / 2**30:,.1f} GiB."
        )
