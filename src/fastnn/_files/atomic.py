"""Writing to a path as ``open(path, "wb")`` would, but atomically."""

import errno
import io
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from glob import glob
from typing import BinaryIO, TypeAlias

if sys.platform != "win32":
    import fcntl

PathLike: TypeAlias = str | os.PathLike[str]
WriteFunction: TypeAlias = Callable[[BinaryIO], None]

# These errors mean that a new file cannot be made in the old one's folder, or with its owner.
_CANNOT_REPLACE = (
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY),
    *(errno.EINVAL, errno.ENOTSUP, errno.ENOSYS),
)
# Windows refuses a rename while a reader or a virus scanner has either file open, so it is retried.
_RETRY_DELAYS = (0.01, 0.03, 0.06, 0.1, 0.3, 0.5) if sys.platform == "win32" else ()


def write_atomically(path: PathLike, write_to: WriteFunction) -> None:
    """Store at `path` what `write_to` writes to a seekable file. `write_to` may be called twice."""
    name = os.fsdecode(path)
    try:
        _write(name, write_to)
    except OSError as error:
        if error.filename in (None, name):
            raise
        # The message should name the caller's path, and not the temporary file.
        raise OSError(error.errno, error.strerror, name) from None


def _write(path: str, write_to: WriteFunction) -> None:
    if _is_new(path):
        if not _replace(_follow_links(path), write_to, None):
            _create(_follow_links(path), to_buffer(write_to))
        return
    with _open_untruncated(path) as file:  # Windows can replace it only once it is closed.
        old = os.fstat(file.fileno())
        if not stat.S_ISREG(old.st_mode):  # a pipe or a device
            _write_all(file, to_buffer(write_to))
            return
    if not _is_shared(old) and _replace(_follow_links(path), write_to, old):
        return
    with _open_untruncated(path) as file:
        _overwrite(path, file, to_buffer(write_to))


def _open_untruncated(path: str) -> io.FileIO:
    """Open for writing without truncating, and raise the same errors as ``open(path, "wb")``."""
    return open(path, "wb", 0, opener=lambda p, flags: os.open(p, flags & ~os.O_TRUNC, 0o666))


def to_buffer(write_to: WriteFunction) -> memoryview:
    """Return the bytes that `write_to` writes."""
    contents = io.BytesIO()
    write_to(contents)
    return contents.getbuffer()


def _is_new(path: str) -> bool:
    """Say whether nothing exists at a path, and it ends in a file name."""
    try:
        os.stat(path)
    except OSError as error:
        return error.errno == errno.ENOENT and bool(os.path.basename(_follow_links(path)))
    return False


def _is_shared(old: os.stat_result) -> bool:
    """Say whether a hard link or an open handle requires overwriting the file in place."""
    if old.st_nlink != 1 or not old.st_size:  # An empty file may be open in another process.
        return True
    if sys.platform != "win32":  # Windows refuses to replace an open file anyway.
        for descriptor in (int(os.path.basename(name)) for name in glob("/dev/fd/*")):
            with suppress(OSError):  # The descriptor may have been closed since.
                access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
                if access == os.O_RDWR and os.path.samestat(os.fstat(descriptor), old):
                    return True
    return False


def _follow_links(path: str) -> str:
    """Follow symbolic links. Unlike `realpath`, this never makes an invalid path valid."""
    while os.path.islink(path):
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    return path


def _replace(target: str, write_to: WriteFunction, old: os.stat_result | None) -> bool:
    """Write and sync a temporary file, then rename it. Return False if the system forbids that."""
    folder, mode = os.path.dirname(target) or os.curdir, 0o666 if old is None else 0o600
    temporary = os.path.join(folder, f".fastnn-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb", opener=lambda p, flags: os.open(p, flags, mode)) as file:
            if old is not None and sys.platform != "win32":
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
                shutil.copystat(target, temporary)  # The write below updates the copied time.
            write_to(file)
            file.flush()
            os.fsync(file.fileno())
        try:
            _rename(temporary, target)
        except OSError:  # File systems that cannot rename report it with various errnos.
            return False
    except OSError as error:
        if error.errno in _CANNOT_REPLACE:
            return False
        raise
    finally:
        with suppress(OSError):
            os.unlink(temporary)
    with suppress(OSError):  # Some file systems cannot sync a folder.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    return True


def _rename(temporary: str, target: str) -> None:
    for delay in _RETRY_DELAYS:
        with suppress(PermissionError):
            return os.replace(temporary, target)
        time.sleep(delay)
    os.replace(temporary, target)


def _create(path: str, contents: memoryview) -> None:
    """Write a new file directly, and remove it on any error."""
    file = io.FileIO(path, "x")
    try:
        with file:
            _write_all(file, contents)
            os.fsync(file.fileno())
    except BaseException:
        with suppress(OSError):
            os.unlink(path)
        raise


def _overwrite(path: str, file: io.FileIO, contents: memoryview) -> None:
    """Overwrite a file in place, and restore its old bytes on any error."""
    size, backup = file.seek(0, os.SEEK_END), b""
    with suppress(PermissionError), open(path, "rb") as reader:
        backup = reader.read(len(contents))
    try:
        _write_all(file, contents[size:])  # Growing it first finds a full disk before any loss.
        file.seek(0)
        _write_all(file, contents[:size])
        os.fsync(file.fileno())
    except BaseException:
        file.truncate(size)
        file.seek(0)
        _write_all(file, memoryview(backup))
        raise
    file.truncate(len(contents))
    os.fsync(file.fileno())


def _write_all(file: io.FileIO, contents: memoryview) -> None:
    while contents:
        contents = contents[file.write(contents) :]
