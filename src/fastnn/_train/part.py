"""The part of a network that one call trains: all of it, or only what lazy updates can reach."""

import mmap
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from fastnn._basics.arrays import Floats, Rows, is_sparse, working_dtype
from fastnn._model.architecture import Architecture
from fastnn._model.network import Network, architecture_of, assemble
from fastnn._train.local import Local
from fastnn._train.stochastic import Descent
from fastnn._train.train import Result, Settings

# Built-in calls that change arrays in place, and that Ctrl-C cannot split.
Edits: TypeAlias = list[Callable[[], object]]


class Part:
    """The whole network. `network` is what to train, and `backends` hold the rows for that."""

    def __init__(self, whole: Network, *backends: Any) -> None:
        self.whole, self.network, self.backends = whole, whole, backends

    def narrowed(self, settings: Settings) -> Settings:
        """Turn the settings for the whole network into those for the part."""
        return settings

    def writing(self, part: Floats, whole: Floats) -> Edits:
        """Return what writes a flat vector of the part into one of the whole."""
        return [partial(whole.__setitem__, ..., part)]

    def widened(self, result: Result) -> tuple[Result, Edits]:
        """Return a result with the whole network's optimiser, and the edits that make it true."""
        return result, self.writing(result.weights, self.whole.weights)

    def show(self, weights: Floats, network: Network) -> Network:
        """Write the part's weights into a copy of the whole network, and return that."""
        for edit in self.writing(weights, network.weights):
            edit()
        return network


class Columns(Part):
    """The network without the inputs that are zero in every row. No cost depends on those."""

    def __init__(self, whole: Network, *backends: Local) -> None:
        matrices = [_compressed(backend.examples.X) for backend in backends]
        # A network needs an input, even if no row has any.
        indices = [*(X.indices[: X.indptr[-1]] for X in matrices), np.zeros(1, np.int32)]
        self._columns, numbers = np.unique(np.concatenate(indices), return_inverse=True)
        narrow = []
        for backend, X in zip(backends, matrices, strict=True):
            own, numbers = numbers[: X.indptr[-1]], numbers[X.indptr[-1] :]
            values = X.data[: len(own)].astype(working_dtype(X.dtype))
            X = csr_array((values, own, X.indptr.copy()), (X.shape[0], len(self._columns)))
            X.sum_duplicates()
            X.eliminate_zeros()
            narrow.append(backend._replace(examples=backend.examples._replace(X=X, inputs=Rows(X))))

        super().__init__(whole, *narrow)
        sizes = (len(self._columns), *whole.layer_sizes[1:])
        architecture = Architecture(sizes, whole.activations, whole.output)
        self._wide, self._narrow = architecture_of(whole).layout, architecture.layout
        self.network = assemble(architecture, self._taken(whole.weights))
        self._moments: tuple[Floats, ...] = ()

    def narrowed(self, settings: Settings) -> Settings:
        """Take the part's share of the moments, and of the weights of any restart."""
        descent: Any = settings.solver
        draw: Any = settings.draw_weights
        self._moments = descent.optimizer.moments
        optimizer = replace(descent.optimizer, moments=tuple(map(self._taken, self._moments)))
        return settings._replace(
            solver=Descent(optimizer, descent.epochs._replace(lazy=True)),
            draw_weights=lambda: self._taken(draw()),
        )

    def writing(self, part: Floats, whole: Floats) -> Edits:
        """Return what writes a flat vector of the part into one of the whole."""
        (rows, rest), (first, others) = self._narrow.split(part), self._wide.split(whole)
        return [partial(first.__setitem__, self._columns, rows), *super().writing(rest, others)]

    def widened(self, result: Result) -> tuple[Result, Edits]:
        """Write the moments back in place. New ones stay narrow until a later call needs them."""
        optimizer: Any = result.optimizer
        edits = self.writing(result.weights, self.whole.weights)
        edits += super().writing(result.weights, self.network.weights)
        if not self._moments:
            return result._replace(optimizer=replace(optimizer, spread=self._spread)), edits
        for part, whole in zip(optimizer.moments, self._moments, strict=True):
            edits += self.writing(part, whole)
        return result._replace(optimizer=replace(optimizer, moments=self._moments)), edits

    def _taken(self, whole: Floats) -> Floats:
        first, others = self._wide.split(whole)
        return np.concatenate([first.take(self._columns, axis=0).ravel(), others])

    def _spread(self, part: Floats) -> Floats:
        # NumPy's own zeros come in huge pages, and writing one row would clear megabytes.
        pages = mmap.mmap(-1, self._wide.n_weights * part.itemsize, access=mmap.ACCESS_COPY)
        whole = np.frombuffer(pages, part.dtype)
        for edit in self.writing(part, whole):
            edit()
        return whole


def _compressed(X: Any) -> Any:
    return X if is_sparse(X) else csr_array(X.astype(working_dtype(X.dtype), copy=False))
