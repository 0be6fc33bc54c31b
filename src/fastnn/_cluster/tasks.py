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
_MOST_TERMS = 8  # that one process adds


def apply(client: Client, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Future]:
    """Map a function, which is sent once however large its bound arguments are."""
    sent = _send(client, function)
    name = getattr(function, "func", function).__name__.strip("_")
    keys = [f"fastnn_{name}-{i}-{str(sent.key)[-12:]}" for i in range(len(columns[0]))]
    return client.map(_call, [sent] * len(keys), *columns, key=keys)


def spread(client: Client, function: Callable[..., Any], groups: list[Any]) -> list[Future]:
    """Call a function on each group of futures, on one worker after another while those live."""
    workers = sorted(client.nthreads())
    places = [{"workers": worker, "allow_other_workers": True} for worker in workers] or [{}]
    return [
        client.submit(function, *group, pure=False, **places[i * len(places) // len(groups)])
        for i, group in enumerate(groups)
    ]


def halves(items: Sequence[Any], depth: int = 1) -> list[Any]:
    """Cut a sequence in the middle, and then its parts, into 2**depth parts or single items."""
    if depth == 0 or len(items) == 1:
        return [items]
    middle = len(items) // 2
    return halves(items[:middle], depth - 1) + halves(items[middle:], depth - 1)


def add(*terms: Any) -> Any:
    """Add tuples item by item, passing over None. Adding the sums of `halves` rounds alike."""
    if len(terms) == 1:
        return terms[0]
    first, second = (add(*half) for half in halves(terms))
    if first is None or second is None:
        return first or second
    with np.errstate(all="ignore"):
        return tuple(a + b for a, b in zip(first, second, strict=True))


def total(client: Client, terms: list[Future]) -> Any:
    """Return what `add` would. The workers do all but the last of it."""

    def few(terms: list[Future]) -> list[Future]:
        parts = halves(terms, _MOST_TERMS.bit_length() - 1) if len(terms) > _MOST_TERMS else []
        return [client.submit(add, *few(part), pure=False) for part in parts] or terms

    return add(*fetch(client, few(terms)))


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
