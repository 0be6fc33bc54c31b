"""The part of a network that one call trains: all of it, or only what lazy updates can reach."""

import mmap
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from scipy.sparse import csr_array

from fastnn._basics.arrays import Floats, Indices, Rows, is_sparse, working_dtype
from fastnn._model.architecture import Architecture
from fastnn._model.layout import Layout
from fastnn._model.network import Network, architecture_of, assemble
from fastnn._train.local import Local
from fastnn._train.stochastic import Optimizer, StochasticSolver
from fastnn._train.train import Result, Settings

# Built-in calls that change arrays in place, and that Ctrl-C cannot split.
Edits: TypeAlias = list[Callable[[], object]]


class Subnetwork:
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


class ActiveColumns(Subnetwork):
    """The network without the inputs that are zero in every row. No cost depends on those."""

    def __init__(self, whole: Network, *backends: Local) -> None:
        matrices = [_compressed(backend.examples.X) for backend in backends]
        # A network needs an input, even if no row has any.
        indices: list[Indices] = [
            *(X.indices[: X.indptr[-1]] for X in matrices),
            np.zeros(1, np.intp),
        ]
        columns, numbers = np.unique(np.concatenate(indices), return_inverse=True)
        narrow = []
        for backend, X in zip(backends, matrices, strict=True):
            own, numbers = numbers[: X.indptr[-1]], numbers[X.indptr[-1] :]
            values = X.data[: len(own)].astype(working_dtype(X.dtype))
            X = csr_array((values, own, X.indptr.copy()), (X.shape[0], len(columns)))
            X.sum_duplicates()
            X.eliminate_zeros()
            narrow.append(backend._replace(examples=backend.examples._replace(X=X, inputs=Rows(X))))

        super().__init__(whole, *narrow)
        sizes = (len(columns), *whole.layer_sizes[1:])
        architecture = Architecture(sizes, whole.activations, whole.output)
        self._places = _Places(columns, architecture.layout, architecture_of(whole).layout)
        self.network = assemble(architecture, self._places.taken(whole.weights))
        self._moments: tuple[Floats, ...] = ()  # the whole ones, once `narrowed` has seen any

    def narrowed(self, settings: Settings) -> Settings:
        """Take the part's share of the moments, and of the weights of any restart."""
        descent, draw = cast(StochasticSolver, settings.solver), settings.draw_weights
        self._moments = descent.optimizer.moments
        optimizer = replace(
            descent.optimizer, moments=tuple(map(self._places.taken, self._moments))
        )
        return settings._replace(
            solver=StochasticSolver(optimizer, descent.epochs._replace(lazy=True)),
            draw_weights=draw and (lambda: self._places.taken(draw())),
        )

    def writing(self, part: Floats, whole: Floats) -> Edits:
        """Return what writes a flat vector of the part into one of the whole."""
        return self._places.writing(part, whole)

    def widened(self, result: Result) -> tuple[Result, Edits]:
        """Write the moments back in place. New ones stay narrow until a later call needs them."""
        optimizer = cast(Optimizer, result.optimizer)
        edits = self.writing(result.weights, self.whole.weights)
        edits += super().writing(result.weights, self.network.weights)
        if not self._moments:
            return result._replace(optimizer=replace(optimizer, spread=self._places.spread)), edits
        for part, whole in zip(optimizer.moments, self._moments, strict=True):
            edits += self.writing(part, whole)
        return result._replace(optimizer=replace(optimizer, moments=self._moments)), edits


class _Places(NamedTuple):
    """Where a narrow network's weights lie among those of the wide one."""

    columns: Indices
    narrow: Layout
    wide: Layout

    def taken(self, whole: Floats) -> Floats:
        first, others = self.wide.split(whole)
        return np.concatenate([first.take(self.columns, axis=0).ravel(), others])

    def writing(self, part: Floats, whole: Floats) -> Edits:
        (rows, rest), (first, others) = self.narrow.split(part), self.wide.split(whole)
        return [
            partial(first.__setitem__, self.columns, rows),
            partial(others.__setitem__, ..., rest),
        ]

    def spread(self, part: Floats) -> Floats:
        # NumPy's own zeros come in huge pages, and writing one row would clear megabytes.
        pages = mmap.mmap(-1, self.wide.n_weights * part.itemsize, access=mmap.ACCESS_COPY)
        whole = np.frombuffer(pages, part.dtype)
        for edit in self.writing(part, whole):
            edit()
        return whole


def _compressed(X: Any) -> Any:
    return X if is_sparse(X) else csr_array(X.astype(working_dtype(X.dtype), copy=False))
