"""Where a model file goes to and comes from: a path, or the caller's binary file object.

Of a file object, only `read` or `write` is needed. It is never moved back, flushed or closed.
"""

import errno
import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Protocol, TypeAlias

from fastnn._files.archive import ZIP_MAGIC, RefusalError
from fastnn._files.atomic import Fill, PathLike, write_whole

_BLOCK = 2**16


class Reader(Protocol):
    """A file object that is open for reading bytes."""

    def read(self, size: int, /) -> bytes | None:
        """Return at most so many bytes, and none only at the end."""


class Writer(Protocol):
    """A file object that is open for writing bytes."""

    def write(self, data: bytes, /) -> int | None:
        """Take some bytes, and say how many."""


Source: TypeAlias = PathLike | Reader
Target: TypeAlias = PathLike | Writer


def name_of(source: Any) -> str:
    """Return what a message calls a source."""
    name = getattr(source, "name", None) if _is_file_object(source, "read") else source
    return repr(os.fsdecode(name)) if isinstance(name, str | bytes | os.PathLike) else "The file"


def write(target: Any, fill: Fill) -> None:
    """Give a target the contents that `fill` writes to a seekable file."""
    if not _is_file_object(target, "write"):
        write_whole(target, fill)
        return
    _check_binary(target, "wb")
    draft = io.BytesIO()
    fill(draft)
    rest = draft.getbuffer()
    while rest:
        block = bytes(rest[:_BLOCK])
        count = target.write(block)
        if count is None and not isinstance(target, io.RawIOBase):
            count = len(block)  # many writers take all and report nothing
        if not count:
            raise BlockingIOError(errno.EAGAIN, "The file takes no more, so the model is cut short")
        rest = rest[count:]


@contextmanager
def reading(source: Any, check_size: Callable[[int], None]) -> Iterator[BinaryIO]:
    """Yield a seekable file of a source's contents, since an archive is read from its end."""
    if _is_file_object(source, "read"):
        _check_binary(source, "rb")
        if _is_on_disk(source):
            check_size(os.fstat(source.fileno()).st_size - source.tell())
        yield _drained(source, check_size, " If it has just been written, call seek(0) first.")
    elif isinstance(source, bytes) and source.startswith(ZIP_MAGIC):
        raise TypeError("Expected a path or a file object. Wrap a file's bytes in io.BytesIO.")
    else:
        with open(source, "rb") as file:
            yield file if _is_on_disk(file) else _drained(file, check_size)


def _is_file_object(value: Any, method: str) -> bool:
    # Some paths have `read` and `write`, and some file objects can stand for their path.
    is_path = isinstance(value, os.PathLike) and not isinstance(value, io.IOBase)
    return hasattr(value, method) and not is_path


def _check_binary(file: Any, mode: str) -> None:
    if isinstance(file, io.TextIOBase) or getattr(file, "encoding", None):
        raise TypeError(f'A model file is not text: open it with mode "{mode}", or use io.BytesIO.')


def _is_on_disk(file: Any) -> bool:
    # `fileno` alone would not tell, as a decompressor gives that of the file beneath it.
    raw = getattr(file, "raw", file)
    return isinstance(raw, io.FileIO) and stat.S_ISREG(os.fstat(raw.fileno()).st_mode)


def _drained(file: Reader, check_size: Callable[[int], None], hint: str = "") -> BinaryIO:
    copy = io.BytesIO()
    while block := file.read(_BLOCK):
        check_size(copy.tell() + len(block))
        copy.write(block)
    if block is None:
        raise BlockingIOError(errno.EAGAIN, "The file has no more bytes yet, and does not wait")
    if not copy.tell():
        raise RefusalError(f"is truncated: there is nothing to read.{hint}")
    copy.seek(0)
    return copy
