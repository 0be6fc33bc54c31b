"""Greedy ensemble selection (Caruana et al., 2004) among a member's snapshots.

Selection on the held-out rows would make the errors on those rows look too small. So it is done on
each half of them, and each half is then predicted by the snapshots that the other half chose.
"""

from typing import Any

import numpy as np

from fastnn._auto import recipe
from fastnn._auto.features import Features
from fastnn._auto.task import Task
from fastnn._basics.arrays import FLOAT32, Floats, Indices
from fastnn._model.network import Network, forward_pass

_MAX_ROWS, _MAX_OUTPUTS = 20_000, 2**19  # Snapshots are compared on a sample of at most this size.
# A row that all snapshots get wrong counts for at most this many times the mean error.
_MAX_INFLUENCE = 20


class Selection:
    """Candidate networks, and their outputs for some held-out rows."""

    def __init__(
        self, task: Task, features: Features, held_out: Indices, n_threads: int | None
    ) -> None:
        units = held_out if task.groups is None else task.groups[held_out]
        self.halves = np.unique(units, return_inverse=True)[1] % 2  # of each held-out row
        size = min(_MAX_ROWS, max(_MAX_OUTPUTS // task.targets.n_outputs, 100))
        sample = np.sort(np.random.default_rng(0).permutation(len(held_out))[:size])
        rows, targets = held_out[sample], task.targets
        self._inputs, self._halves = features.take(rows).rows(), self.halves[sample]
        self._targets, self._y, self._n_threads = targets, task.y[rows], n_threads
        weights = targets.loss_weights(self._y, task.weights_of(rows))
        self._weights: Any = weights
        self.networks: list[Network] = []
        self._outputs: list[Floats] = []
        self.least_error = np.inf

    def add(self, network: Network) -> float | None:
        """Add a candidate and return its mean error, or return None if that is not finite."""
        outputs = forward_pass(network, self._inputs, "outputs", FLOAT32, self._n_threads)
        error = np.average(self._targets.errors(self._y, outputs), weights=self._weights)
        if not np.isfinite(error):
            return None
        self.networks.append(network)
        self._outputs.append(outputs)
        self.least_error = min(self.least_error, float(error))
        return float(error)

    def weights(self) -> Floats:
        """Return for each half the candidates' weights, which the other half has chosen."""
        outputs = np.array(self._outputs)
        typical = np.median(self._targets.errors(self._y, outputs), axis=0)
        limit = _MAX_INFLUENCE * np.average(typical, weights=self._weights)
        weights = self._weights * (limit / np.maximum(typical, limit) if limit > 0 else 1)
        # A single row or group has to serve as both halves.
        others = [(self._halves != half) | (np.ptp(self._halves) == 0) for half in (0, 1)]
        return np.array([self._select(outputs[:, r], self._y[r], weights[r]) for r in others])

    def _select(self, outputs: Floats, y: Any, row_weights: Floats) -> Floats:
        """Keep adding the candidate that improves the average most. One may be added again."""
        counts, total = np.zeros(len(outputs)), 0 * outputs[0]
        for n in range(1, recipe.RECIPE.n_picks + 1):
            best = np.argmin(self._targets.errors(y, (total + outputs) / n) @ row_weights)
            counts[best] += 1
            total += outputs[best]
        return counts / counts.sum()
