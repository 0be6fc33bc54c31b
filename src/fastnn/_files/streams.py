"""Reading and writing a model file at a path, or through the caller's binary file object.

A file object needs only `read` or `write`. It is never rewound, flushed or closed.
"""

import errno
import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Protocol, TypeAlias

from fastnn._files.archive import ZIP_MAGIC, ModelFileError
from fastnn._files.atomic import PathLike, WriteFunction, to_buffer, write_atomically

_BLOCK = 2**16


class Reader(Protocol):
    """A file object that is open for reading bytes."""

    def read(self, size: int, /) -> bytes | None:
        """Return at most `size` bytes. An empty result means the end of the file."""


class Writer(Protocol):
    """A file object that is open for writing bytes."""

    def write(self, data: bytes, /) -> int | None:
        """Write some of the bytes, and return how many."""


Source: TypeAlias = PathLike | Reader
Target: TypeAlias = PathLike | Writer


def name_of(source: Any) -> str:
    """Return the name of a source for use in error messages."""
    name = getattr(source, "name", None) if _is_file_object(source, "read") else source
    return repr(os.fsdecode(name)) if isinstance(name, str | bytes | os.PathLike) else "The file"


def write(target: Any, write_to: WriteFunction) -> None:
    """Send to a path or a file object what `write_to` writes to a seekable file."""
    if not _is_file_object(target, "write"):
        write_atomically(target, write_to)
        return
    _check_binary(target, "wb")
    rest = to_buffer(write_to)
    while rest:
        block = bytes(rest[:_BLOCK])
        count = target.write(block)
        if count is None and not isinstance(target, io.RawIOBase):
            count = len(block)  # Many writers write everything and return None.
        if not count:
            raise BlockingIOError(errno.EAGAIN, "The file would block, so the model is incomplete")
        rest = rest[count:]


@contextmanager
def reading(source: Any, check_size: Callable[[int], None]) -> Iterator[BinaryIO]:
    """Yield a seekable file of a source's contents, since an archive is read from its end."""
    if _is_file_object(source, "read"):
        _check_binary(source, "rb")
        if _is_on_disk(source):
            check_size(os.fstat(source.fileno()).st_size - source.tell())
        yield _read_all(source, check_size, " If it has just been written, call seek(0) first.")
    elif isinstance(source, bytes) and source.startswith(ZIP_MAGIC):
        raise TypeError("Expected a path or a file object. Wrap a file's bytes in io.BytesIO.")
    else:
        with open(source, "rb") as file:
            yield file if _is_on_disk(file) else _read_all(file, check_size)


def _is_file_object(value: Any, method: str) -> bool:
    # Some paths have `read` and `write`, and some file objects are also path-like.
    is_path = isinstance(value, os.PathLike) and not isinstance(value, io.IOBase)
    return hasattr(value, method) and not is_path


def _check_binary(file: Any, mode: str) -> None:
    if isinstance(file, io.TextIOBase) or getattr(file, "encoding", None):
        raise TypeError(f'A model file is not text: open it with mode "{mode}", or use io.BytesIO.')


def _is_on_disk(file: Any) -> bool:
    # `fileno` is not enough, because a decompressor returns that of the underlying file.
    raw = getattr(file, "raw", file)
    return isinstance(raw, io.FileIO) and stat.S_ISREG(os.fstat(raw.fileno()).st_mode)


def _read_all(file: Reader, check_size: Callable[[int], None], hint: str = "") -> BinaryIO:
    copy = io.BytesIO()
    while block := file.read(_BLOCK):
        check_size(copy.tell() + len(block))
        copy.write(block)
    if block is None:
        raise BlockingIOError(errno.EAGAIN, "The file is non-blocking and has no data ready")
    if not copy.tell():
        raise ModelFileError(f"is truncated: there is nothing to read.{hint}")
    copy.seek(0)
    return copy
