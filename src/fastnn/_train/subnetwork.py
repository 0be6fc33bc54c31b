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
from fastnn._model.network import Network, architecture_of, make_network
from fastnn._train.local import Local
from fastnn._train.problem import Problem
from fastnn._train.settings import Result, Settings
from fastnn._train.stochastic import Optimizer, StochasticSolver

# Calls that change arrays in place. They are built-in methods, so Ctrl-C cannot interrupt them.
Edits: TypeAlias = list[Callable[[], object]]


class Subnetwork:
    """The `network` to train, and the `backends` with its rows. Here it is the whole network."""

    def __init__(self, whole: Network, *backends: Any) -> None:
        self.whole, self.network, self.backends = whole, whole, backends

    def restrict(self, settings: Settings) -> Settings:
        """Turn the settings for the whole network into those for the part."""
        return settings

    def copy_edits(self, part: Floats, whole: Floats) -> Edits:
        """Return edits that copy a vector of the subnetwork into one of the whole network."""
        return [partial(whole.__setitem__, ..., part)]

    def write_back(self, result: Result) -> tuple[Result, Edits]:
        """Return a result with the whole network's optimiser, and edits that store the weights."""
        return result, self.copy_edits(result.weights, self.whole.weights)

    def copy_into(self, weights: Floats, network: Network) -> Network:
        """Write the part's weights into a copy of the whole network, and return that."""
        for edit in self.copy_edits(weights, network.weights):
            edit()
        return network


class ActiveColumns(Subnetwork):
    """The network without the inputs that are zero in every row, so that those cost no time."""

    def __init__(self, whole: Network, *backends: Local) -> None:
        matrices = [_compressed(backend.examples.X) for backend in backends]
        # A network needs an input, even if no row has any.
        indices: list[Indices] = [
            *(X.indices[: X.indptr[-1]] for X in matrices),
            np.zeros(1, np.intp),
        ]
        columns, new_indices = np.unique(np.concatenate(indices), return_inverse=True)
        narrow = []
        for backend, X in zip(backends, matrices, strict=True):
            own_indices, new_indices = new_indices[: X.indptr[-1]], new_indices[X.indptr[-1] :]
            values = X.data[: len(own_indices)].astype(working_dtype(X.dtype))
            X = csr_array((values, own_indices, X.indptr.copy()), (X.shape[0], len(columns)))
            X.sum_duplicates()
            X.eliminate_zeros()
            narrow.append(backend._replace(examples=backend.examples._replace(X=X, inputs=Rows(X))))

        super().__init__(whole, *narrow)
        sizes = (len(columns), *whole.layer_sizes[1:])
        architecture = Architecture(sizes, whole.activations, whole.output)
        self._weight_map = _WeightMap(columns, architecture.layout, architecture_of(whole).layout)
        self.network = make_network(architecture, self._weight_map.select(whole.weights))
        self._moments: tuple[Floats, ...] = ()  # those of the whole network

    def restrict_problem(self, problem: Problem) -> Problem:
        """Turn the problem of the whole network into that of the part."""
        constraints, columns = problem.constraints, self._weight_map.columns
        return problem._replace(
            network=self.network, constraints=constraints and constraints.select_inputs(columns)
        )

    def restrict(self, settings: Settings) -> Settings:
        """Select the active columns of the moments, and of the initial weights of any restart."""
        solver, draw = cast(StochasticSolver, settings.solver), settings.draw_weights
        self._moments = solver.optimizer.moments
        optimizer = replace(
            solver.optimizer, moments=tuple(map(self._weight_map.select, self._moments))
        )
        return settings._replace(
            solver=StochasticSolver(optimizer, solver.epochs._replace(lazy=True)),
            draw_weights=draw and (lambda rng: self._weight_map.select(draw(rng))),
        )

    def copy_edits(self, part: Floats, whole: Floats) -> Edits:
        """Return edits that copy a vector of the subnetwork into one of the whole network."""
        return self._weight_map.copy_edits(part, whole)

    def write_back(self, result: Result) -> tuple[Result, Edits]:
        """Write the moments back in place. New ones stay narrow until a later call needs them."""
        optimizer = cast(Optimizer, result.optimizer)
        edits = self.copy_edits(result.weights, self.whole.weights)
        edits += super().copy_edits(result.weights, self.network.weights)
        if not self._moments:
            return result._replace(
                optimizer=replace(optimizer, expand=self._weight_map.expand)
            ), edits
        for part, whole in zip(optimizer.moments, self._moments, strict=True):
            edits += self.copy_edits(part, whole)
        return result._replace(optimizer=replace(optimizer, moments=self._moments)), edits


class _WeightMap(NamedTuple):
    """Maps between the flat vectors of the subnetwork and of the whole network."""

    columns: Indices
    narrow: Layout
    wide: Layout

    def select(self, whole: Floats) -> Floats:
        first, others = self.wide.split(whole)
        return np.concatenate([first.take(self.columns, axis=0).ravel(), others])

    def copy_edits(self, part: Floats, whole: Floats) -> Edits:
        (rows, rest), (first, others) = self.narrow.split(part), self.wide.split(whole)
        return [
            partial(first.__setitem__, self.columns, rows),
            partial(others.__setitem__, ..., rest),
        ]

    def expand(self, part: Floats) -> Floats:
        # NumPy's zeros use huge pages, where writing one row makes the OS clear megabytes.
        pages = mmap.mmap(-1, self.wide.n_weights * part.itemsize, access=mmap.ACCESS_COPY)
        whole = np.frombuffer(pages, part.dtype)
        for edit in self.copy_edits(part, whole):
            edit()
        return whole


def _compressed(X: Any) -> Any:
    return X if is_sparse(X) else csr_array(X.astype(working_dtype(X.dtype), copy=False))
