"""Running functions on the workers that hold the data, and summing their results."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

import numpy as np
from distributed import Client, Future, KilledWorker
from distributed.protocol.pickle import dumps, loads

# Dask would wait for a worker for ever. This timeout leaves time for one to restart.
_SECONDS_WITHOUT_WORKERS = 60.0
_PIECE_BYTES = 8_000_000  # Dask warns about a submission of over 10 MB.
_MAX_TERMS = 8  # the most terms that one task, or the client, sums


def apply(client: Client, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Future]:
    """Map a function over futures, sending it and its bound arguments to the cluster only once."""
    sent = _send(client, function)
    name = getattr(function, "func", function).__name__.strip("_")
    keys = [f"fastnn_{name}-{i}-{str(sent.key)[-12:]}" for i in range(len(columns[0]))]
    return client.map(_call, [sent] * len(keys), *columns, key=keys)


def submit_evenly(client: Client, function: Callable[..., Any], groups: list[Any]) -> list[Future]:
    """Call a function on each group of futures, placing the calls evenly over the workers."""
    workers = sorted(client.nthreads())
    options = [{"workers": worker, "allow_other_workers": True} for worker in workers] or [{}]
    return [
        client.submit(function, *group, pure=False, **options[i * len(options) // len(groups)])
        for i, group in enumerate(groups)
    ]


def halves(items: Sequence[Any], depth: int = 1) -> list[Any]:
    """Halve a sequence `depth` times, into at most 2**depth parts, none of them empty."""
    if depth == 0 or len(items) == 1:
        return [items]
    middle = len(items) // 2
    return halves(items[:middle], depth - 1) + halves(items[middle:], depth - 1)


def pairwise_sum(*terms: Any) -> Any:
    """Sum tuples item by item, skipping None. Summing the sums of `halves` gives the same bits."""
    if len(terms) == 1:
        return terms[0]
    first, second = (pairwise_sum(*half) for half in halves(terms))
    if first is None or second is None:
        return first or second
    with np.errstate(all="ignore"):
        return tuple(a + b for a, b in zip(first, second, strict=True))


def total(client: Client, terms: list[Future]) -> Any:
    """Return the `pairwise_sum` of futures. The workers reduce them to a few terms first."""

    def reduced(terms: list[Future]) -> list[Future]:
        parts = halves(terms, _MAX_TERMS.bit_length() - 1) if len(terms) > _MAX_TERMS else []
        return [client.submit(pairwise_sum, *reduced(part), pure=False) for part in parts] or terms

    return pairwise_sum(*fetch(client, reduced(terms)))


def fetch(client: Client, futures: list[Future]) -> list[Any]:
    """Wait for results. An exception from a task is raised unchanged."""
    try:
        for future in futures:
            _wait(client, future)
        return client.gather(futures)
    except (CancelledError, KilledWorker) as error:
        raise RuntimeError(
            "Training stopped, because the cluster lost some of the data and could not compute "
            "it again. Scattered data is lost when its worker dies, so load the data in Dask "
            "tasks instead. If workers keep dying, they may need more memory or smaller chunks."
        ) from error


def _send(client: Client, value: Any) -> Future:
    """Send a value inside tasks, which Dask can rerun. Scattered data dies with its worker."""
    whole = dumps(value)
    first, *rest = (whole[i : i + _PIECE_BYTES] for i in range(0, len(whole), _PIECE_BYTES))
    pieces = [client.submit(partial(bytes, piece), pure=False) for piece in rest]
    return client.submit(partial(_assemble, first), *pieces, pure=False)


def _wait(client: Client, future: Future) -> None:
    no_workers = False
    while not future.done():
        try:
            future.exception(timeout=_SECONDS_WITHOUT_WORKERS / 2)
        except TimeoutError:
            had_no_workers, no_workers = no_workers, not client.nthreads()
            if had_no_workers and no_workers:
                raise RuntimeError("Training stopped: the cluster has no workers.") from None


def _assemble(*pieces: bytes) -> Any:
    return loads(b"".join(pieces))


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    with np.errstate(all="ignore"):  # The solvers check for overflow themselves.
        return function(*arguments)
