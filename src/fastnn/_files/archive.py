"""The container: a ZIP archive of a JSON header, numbered arrays, and their SHA-256."""

import errno
import hashlib
import io
import json
import math
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from fastnn._files.state import FORMAT

MAX_BYTES = 2**31
ZIP_MAGIC = b"PK\x03\x04"
# These dtypes mean the same on every machine, and hold no pointers.
PLAIN_DTYPE = re.compile(r"[<>|](b1|[iu][1248]|f[248]|[SU][1-9]\d*|[Mm]8(\[\w+\])?)")

_HEADER, _DIGEST = "fastnn.json", "sha256.txt"
_JSON_EXPANSION = 32  # Parsed JSON can take this many times the memory of its text.
_FIRST_NAME_OFFSET = 30
# NumPy parses an array's header as Python, which is costly on long or nested text.
_ARRAY_HEADER = re.compile(rb"(?s).{10}\{[^(){}]{,128}\([\d, ]{,512}\)[^(){}]{,128}\} *\n")


class ModelFileError(ValueError):
    """A file cannot be loaded. The message is a predicate that follows the file's name."""


@contextmanager
def report_corruption() -> Iterator[None]:
    """Report any error in parsing a file as corruption.

    Bad bytes make zipfile, json and NumPy raise a dozen kinds of error, so this lists the few
    kinds that come from the system instead, and lets them through.
    """
    try:
        yield
    except (ModelFileError, MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # EINVAL comes from seeking to an invalid offset, so it means corruption.
        detail = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
        raise ModelFileError(f"is corrupt: {detail}") from error


def write(header: dict[str, Any], arrays: list[np.ndarray], file: BinaryIO) -> None:
    """Write an archive to an empty, seekable file."""
    text = json.dumps({"format": FORMAT, **header}, allow_nan=False).encode()
    digest = hashlib.sha256(text)
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal models give equal files.
        archive.writestr(zipfile.ZipInfo(_HEADER), text)
        for number, array in enumerate(arrays):
            member = io.BytesIO()
            npy.write_array(member, array, version=(1, 0), allow_pickle=False)
            digest.update(member.getbuffer())
            archive.writestr(zipfile.ZipInfo(f"{number}.npy"), member.getbuffer())
        archive.writestr(zipfile.ZipInfo(_DIGEST), digest.hexdigest())


def read(file: BinaryIO, max_bytes: float) -> tuple[Any, list[np.ndarray]]:
    """Return an archive's header and arrays. Call it inside `report_corruption`."""
    with _open(file, max_bytes) as archive:
        members = archive.infolist()
        check_size(sum(member.file_size for member in members), max_bytes)
        check_size(sum(member.compress_size for member in members), max_bytes)
        check_size(archive.getinfo(_HEADER).file_size * _JSON_EXPANSION, max_bytes)

        text = _contents(archive, _HEADER)
        header = json.loads(text)
        version = header["format"]
        if type(version) is not int or version < 1:
            raise ValueError("its format number is not a positive integer.")
        if version > FORMAT:  # This comes first, since a newer format may change all the rest.
            raise ModelFileError(
                f"was saved in format {version} by a newer fastnn. This one reads formats up to "
                f"{FORMAT}: upgrade fastnn to open it."
            )

        contents = [_contents(archive, f"{number}.npy") for number in range(len(members) - 2)]
        digest = hashlib.sha256(text)
        for content in contents:
            digest.update(content)
        if _contents(archive, _DIGEST) != digest.hexdigest().encode():
            raise ValueError("its contents do not match their checksum.")
    return header, [_array(contents.pop(0)) for _ in range(len(contents))]


def _open(file: BinaryIO, max_bytes: float) -> zipfile.ZipFile:
    start = file.read(_FIRST_NAME_OFFSET + len(_HEADER))
    magic, name = start[: len(ZIP_MAGIC)], start[_FIRST_NAME_OFFSET:]
    has_signature = ZIP_MAGIC.startswith(magic) and _HEADER.encode().startswith(name)
    if zipfile.is_zipfile(file):
        check_size(file.seek(0, os.SEEK_END), max_bytes)
        archive = zipfile.ZipFile(file)
        if has_signature and min(member.header_offset for member in archive.infolist()) > 0:
            # zipfile would silently read only the last archive.
            raise ValueError("more than one archive is in it. Give each model a file of its own.")
        if has_signature or _HEADER in archive.namelist():
            return archive
    elif has_signature:
        raise ModelFileError("is truncated: the end of the archive is missing.")
    hint = " It looks like a pickle, which only pickle or joblib opens."
    raise ModelFileError("is not a fastnn model file." + hint * start.startswith(b"\x80"))


def check_size(n_bytes: int, max_bytes: float) -> None:
    """Reject a file that would need more than `max_bytes` of memory."""
    if n_bytes > max_bytes:
        raise ModelFileError(
            f"is too large: it declares at least {min(n_bytes, 2**80):,} bytes, over the limit "
            f"of max_bytes={max_bytes:,}. Increase max_bytes if you trust the file."
        )


def _contents(archive: zipfile.ZipFile, name: str) -> bytes:
    member = archive.getinfo(name)
    # `read(size)` bounds the memory for deflate, but not for the other compression methods.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is neither stored nor deflated.")
    with archive.open(member) as stream:
        return stream.read(member.file_size)


def _array(content: bytes) -> np.ndarray:
    stream = io.BytesIO(content)
    header_end = 10 + int.from_bytes(content[8:10], "little")
    if npy.read_magic(stream) != (1, 0) or not _ARRAY_HEADER.fullmatch(content, 0, header_end):
        raise ValueError("an array is not in version 1.0 of NumPy's format.")
    shape, _, dtype = npy.read_array_header_1_0(stream)
    if not PLAIN_DTYPE.fullmatch(dtype.str):
        raise ValueError(f"an array has the type {dtype}.")
    if math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise ValueError(f"an array declares the shape {shape}, which its data does not fill.")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)
