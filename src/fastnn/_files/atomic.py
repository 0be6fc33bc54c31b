"""Writing to a path as ``open(path, "wb")`` would, but whole or not at all."""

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
Fill: TypeAlias = Callable[[BinaryIO], None]

# What a system says when no new file may take an old one's folder or owner.
_IRREPLACEABLE = (
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY),
    *(errno.EINVAL, errno.ENOTSUP, errno.ENOSYS),
)
# Windows refuses a rename while a reader or a virus scanner has either file open. Most soon let go.
_PAUSES = (0.01, 0.03, 0.06, 0.1, 0.3, 0.5) if sys.platform == "win32" else ()


def write_whole(path: PathLike, fill: Fill) -> None:
    """Give a path the contents that `fill` writes to a seekable file. It may be called twice."""
    name = os.fsdecode(path)
    try:
        _write(name, fill)
    except OSError as error:
        if error.filename in (None, name):
            raise
        raise OSError(error.errno, error.strerror, name) from None  # not the draft's name


def _write(path: str, fill: Fill) -> None:
    if _is_new(path):
        if not _replace(_followed(path), fill, None):
            _create(_followed(path), _in_memory(fill))
        return
    with _open_intact(path) as file:  # closed again, since Windows replaces no open file
        old = os.fstat(file.fileno())
        if not stat.S_ISREG(old.st_mode):  # a pipe or a device
            _write_all(file, _in_memory(fill))
            return
    if not _is_shared(old) and _replace(_followed(path), fill, old):
        return
    with _open_intact(path) as file:
        _overwrite(path, file, _in_memory(fill))


def _open_intact(path: str) -> io.FileIO:
    """Open for writing without emptying. Whatever `open` refuses is refused, in its words."""
    return open(path, "wb", 0, opener=lambda p, flags: os.open(p, flags & ~os.O_TRUNC, 0o666))


def _in_memory(fill: Fill) -> memoryview:
    contents = io.BytesIO()
    fill(contents)
    return contents.getbuffer()


def _is_new(path: str) -> bool:
    """Say whether a path is free, and has the form of a file's name."""
    try:
        os.stat(path)
    except OSError as error:
        return error.errno == errno.ENOENT and bool(os.path.basename(_followed(path)))
    return False


def _is_shared(old: os.stat_result) -> bool:
    """Say whether another name or an open handle expects the new contents in this very file."""
    if old.st_nlink != 1 or not old.st_size:  # an empty one may be another process's temporary file
        return True
    if sys.platform != "win32":  # which refuses to replace an open file anyway
        for descriptor in (int(os.path.basename(name)) for name in glob("/dev/fd/*")):
            with suppress(OSError):  # it may have been closed since
                access = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
                if access == os.O_RDWR and os.path.samestat(os.fstat(descriptor), old):
                    return True
    return False


def _followed(path: str) -> str:
    """Follow symbolic links. Unlike `realpath`, this never makes a bad path into a good one."""
    while os.path.islink(path):
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    return path


def _replace(target: str, fill: Fill, old: os.stat_result | None) -> bool:
    """Write a draft, and rename it once it is on the disk. Say whether the system allows that."""
    folder, mode = os.path.dirname(target) or os.curdir, 0o666 if old is None else 0o600
    draft = os.path.join(folder, f".fastnn-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda p, flags: os.open(p, flags, mode)) as file:
            if old is not None and sys.platform != "win32":
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
                shutil.copystat(target, draft)  # writing then renews the time
            fill(file)
            file.flush()
            os.fsync(file.fileno())
        try:
            _rename(draft, target)
        except OSError:  # mounts that cannot rename do not agree on an errno
            return False
    except OSError as error:
        if error.errno in _IRREPLACEABLE:
            return False
        raise
    finally:
        with suppress(OSError):
            os.unlink(draft)
    with suppress(OSError):  # some file systems cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    return True


def _rename(draft: str, target: str) -> None:
    for pause in _PAUSES:
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(pause)
    os.replace(draft, target)


def _create(path: str, contents: memoryview) -> None:
    """Write a new file under its own name, and remove it on any error."""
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
    """Write over a file's own bytes, and put them back on any error."""
    size, covered = file.seek(0, os.SEEK_END), b""
    with suppress(PermissionError), open(path, "rb") as reader:
        covered = reader.read(len(contents))
    try:
        _write_all(file, contents[size:])  # first, so that a full disk shows before any loss
        file.seek(0)
        _write_all(file, contents[:size])
        os.fsync(file.fileno())
    except BaseException:
        file.truncate(size)
        file.seek(0)
        _write_all(file, memoryview(covered))
        raise
    file.truncate(len(contents))
    os.fsync(file.fileno())


def _write_all(file: io.FileIO, contents: memoryview) -> None:
    while contents:
        contents = contents[file.write(contents) :]
