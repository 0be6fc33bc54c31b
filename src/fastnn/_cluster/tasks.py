"""Running a function beside each of some futures, and adding up the results."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

import numpy as np
from distributed import Client, Future, KilledWorker
from distributed.protocol.pickle import dumps, loads

# Dask would wait for a worker for ever. This leaves time for one to be restarted.
_SECONDS_WITHOUT_WORKERS = 60.0
_PIECE_BYTES = 8_000_000  # Dask warns of a submission over 10 MB


def apply(client: Client, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Future]:
    """Map a function, which is sent once however large its bound arguments are."""
    sent = _send(client, function)
    name = getattr(function, "func", function).__name__.strip("_")
    keys = [f"fastnn_{name}-{i}-{str(sent.key)[-12:]}" for i in range(len(columns[0]))]
    return client.map(_call, [sent] * len(keys), *columns, key=keys)


def total(client: Client, terms: list[Future]) -> tuple[Any, ...]:
    """Add tuples item by item, in a tree whose shape depends only on how many there are."""
    while len(terms) > 1:
        terms = [
            client.submit(_add, *terms[i : i + 4], pure=False) if i + 1 < len(terms) else terms[i]
            for i in range(0, len(terms), 4)
        ]
    return fetch(client, terms)[0]


def fetch(client: Client, futures: list[Future]) -> list[Any]:
    """Wait for results. A task's own error is raised as it is."""
    try:
        for future in futures:
            _wait(client, future)
        return client.gather(futures)
    except (CancelledError, KilledWorker) as error:
        raise RuntimeError(
            "Training stopped, because the cluster lost some of the data and could not compute "
            "it again. Scattered data dies with its worker: load it by tasks instead. If workers "
            "keep dying, they may need more memory or smaller chunks."
        ) from error


def _send(client: Client, value: Any) -> Future:
    """Send by tasks, which can be run again when a worker dies. Scattered data would be lost."""
    whole = dumps(value)
    first, *rest = (whole[i : i + _PIECE_BYTES] for i in range(0, len(whole), _PIECE_BYTES))
    pieces = [client.submit(partial(bytes, piece), pure=False) for piece in rest]
    return client.submit(partial(_assemble, first), *pieces, pure=False)


def _wait(client: Client, future: Future) -> None:
    deserted = False
    while not future.done():
        try:
            future.exception(timeout=_SECONDS_WITHOUT_WORKERS / 2)
        except TimeoutError:
            was_deserted, deserted = deserted, not client.nthreads()
            if was_deserted and deserted:
                raise RuntimeError("Training stopped: the cluster has no workers.") from None


def _assemble(*pieces: bytes) -> Any:
    return loads(b"".join(pieces))


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    with np.errstate(all="ignore"):  # the solvers notice an overflow for themselves
        return function(*arguments)


def _add(*terms: tuple[Any, ...]) -> tuple[Any, ...]:
    with np.errstate(all="ignore"):
        return tuple(sum(items[1:], items[0]) for items in zip(*terms, strict=True))
