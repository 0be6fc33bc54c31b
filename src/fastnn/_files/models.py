"""Saving a model's stored state to a file, and loading it back."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from fastnn._basics.version import VERSION
from fastnn._files import archive, streams
from fastnn._files.budget import Budget
from fastnn._files.migrations import migrated
from fastnn._files.state import State
from fastnn._files.values import ValueDecoder, ValueEncoder


def save(model: Any, state: State, target: streams.Target) -> None:
    """Write a model's stored state. All checks run before the first byte is written."""
    cls = type(model)
    if cls.__module__ != "fastnn":
        raise TypeError(
            f"Cannot save the subclass {cls.__module__}.{cls.__name__}: a model file holds no "
            "code, so it can only hold fastnn's own classes. Use pickle."
        )
    encode, encoded = ValueEncoder(), {}
    for key, value in state.items():
        try:
            encoded[key] = encode(value)
        except TypeError as error:
            raise ValueError(
                f"Cannot save {key}: a model file cannot hold {error}. Give it a plain value, "
                "or use pickle."
            ) from None
    try:
        cls._check_stored(state)
    except ValueError as error:
        raise ValueError(f"Cannot save this {cls.__name__}: {error}") from None
    header = {"class": cls.__name__, "written_by": VERSION, "state": encoded}
    streams.write(target, partial(archive.write, header, encode.arrays))


@contextmanager
def opened(source: streams.Source, max_bytes: float) -> Iterator[tuple[str, State, ValueDecoder]]:
    """Yield the class's name, its encoded state and a decoder. Errors become a `ValueError`."""
    if not max_bytes > 0:
        raise ValueError(f"max_bytes must be positive, got {max_bytes}.")
    check_size = partial(archive.check_size, max_bytes=max_bytes)
    try:
        with streams.reading(source, check_size) as file, archive.report_corruption():
            header, arrays = archive.read(file, max_bytes)
            yield header["class"], header["state"], ValueDecoder(arrays, Budget(check_size))
    except archive.ModelFileError as error:
        raise ValueError(f"{streams.name_of(source)} {error}") from error.__cause__


def restored(cls: Any, state: State) -> Any:
    """Make a model from stored state, checking it before anything is allocated."""
    state = migrated(state)
    cls._check_stored(state)
    model = object.__new__(cls)
    model.__setstate__(state)
    return model
