"""A model as networks and the functions after them, and the backward pass through it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnn._basics.arrays import Floats, Indices, MatrixLike
from fastnn._basics.threads import thread_count
from fastnn._explain.steps import Step
from fastnn._rescale import PackedNetwork, Rescale

# These bound the memory of a block, and the time until Ctrl-C is noticed.
_BLOCK_ROWS, _BLOCK_BACKGROUND, _BLOCK_ENTRIES, _BLOCK_WORK = 256, 128, 2**21, 2**33


class Inputs(NamedTuple):
    """A checked table, in the form that its graph reads."""

    table: Any
    n_rows: int
    names: list[Any] | None


class Graph(ABC):
    """The outputs are ``readout @ steps(the weighted sum of member_steps(a network's logits))``."""

    networks: list[PackedNetwork]
    weights: Floats
    member_steps: Sequence[Step] = ()
    readout: Floats
    columns: Indices  # the column that each of the networks' features comes from
    n_columns: int
    n_weights: int  # of one network
    n_threads: int | None = None
    has_quantiles = False
    n_pair_values = 0  # how many numbers `steps` needs for each output of a pair of rows

    @abstractmethod
    def check(self, X: MatrixLike, name: str) -> Inputs:
        """Check a table as `predict` does."""

    @abstractmethod
    def cells(self, inputs: Inputs) -> NDArray[Any]:
        """Return a copy of a table as an array."""

    @abstractmethod
    def read(self, inputs: Inputs, rows: Indices) -> Any:
        """Read some consecutive rows."""

    @abstractmethod
    def encode(self, rows: Any, background: Any, out: Floats) -> tuple[Any, Sequence[Step]]:
        """Return one CSR matrix of features for two results of `read`, and the final steps.

        A step that reads a column directly adds that contribution to `out`.
        """

    def contributions(self, X: Inputs, background: Inputs) -> tuple[Floats, Floats]:
        """Return contributions of shape (n_rows, n_columns, n_outputs), and the base values."""
        n_outputs, n_logits = self.readout.shape
        values, total = np.zeros((X.n_rows, self.n_columns, n_outputs)), np.zeros(n_outputs)
        n_pairs = min(
            _BLOCK_ENTRIES // (n_outputs * (n_logits + self.n_pair_values)),
            _BLOCK_WORK // (n_outputs * min(self.n_weights, 2**18)),
        )
        n_background = max(1, min(n_pairs, background.n_rows, _BLOCK_BACKGROUND))
        n_rows = max(1, min(n_pairs // n_background, _BLOCK_ROWS))
        for others in _blocks(background.n_rows, n_background):
            other_rows = self.read(background, others)
            for rows in _blocks(X.n_rows, n_rows):
                out = values[rows[0] : rows[-1] + 1]
                outputs = self._add_block(*self.encode(self.read(X, rows), other_rows, out), out)
            total += outputs[-len(others) :].sum(axis=0)
        values /= background.n_rows
        return values, total / background.n_rows

    def _add_block(self, features: Any, steps: Sequence[Step], out: Floats) -> Floats:
        """Add the contributions of all pairs to `out`, and return the outputs of all the rows."""
        n, n_background = len(out), features.shape[0] - len(out)
        work = n * n_background * len(self.readout) * self.n_weights * len(self.networks)
        multipliers = self.readout[np.newaxis, np.newaxis]
        members = list(zip(self.networks, self.weights, strict=True))
        with Rescale(features, n, self.columns, thread_count(self.n_threads, work)) as job:
            if not (steps or self.member_steps):  # The multipliers then need no forward pass.
                logits = (
                    w * job.add_contributions(net, w * multipliers, out) for net, w in members
                )
                return sum(logits) @ self.readout.T
            traces = [_forward(self.member_steps, job.logits(net)) for net in self.networks]
            mean: Any = sum(w * trace[-1] for w, trace in zip(self.weights, traces, strict=True))
            final = _forward(steps, mean)
            multipliers = _backward(steps, final, multipliers, n)
            for (net, w), trace in zip(members, traces, strict=True):
                job.add_contributions(
                    net, _backward(self.member_steps, trace, w * multipliers, n), out
                )
        return final[-1] @ self.readout.T


def classifier_readout(output: str, n_logits: int) -> Floats:
    """Return the matrix that gives the log-odds for two classes, and otherwise all the logits."""
    return np.array([[-1.0, 1.0]]) if (output, n_logits) == ("softmax", 2) else np.eye(n_logits)


def _blocks(n_rows: int, step: int) -> Any:
    return (np.arange(first, min(first + step, n_rows)) for first in range(0, n_rows, step))


def _forward(steps: Sequence[Step], values: Floats) -> list[Floats]:
    """Return the argument of each step, and the result of the last."""
    trace = [values]
    for step in steps:
        trace.append(step.forward(trace[-1]))
    return trace


def _backward(steps: Sequence[Step], trace: list[Floats], multipliers: Floats, n: int) -> Floats:
    for step, values in zip(steps[::-1], trace[-2::-1], strict=True):
        multipliers = step.backward(multipliers, values, n)
    return multipliers
