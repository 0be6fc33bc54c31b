"""How much a trained network needs each column, and the scale that follows from it."""

from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._auto.preparation import Task
from fastnn._basics.arrays import FLOAT32, Floats, Indices, Rows
from fastnn._model.network import Network, answer

_FORWARD_ROWS, _BLOCK_ROWS = 200_000, 8192  # over all the columns
_LEAST_SHARE, _MUTED = 1e-5, 1e-6


class Worth(NamedTuple):
    """For each column, the rise of the error when its values change places."""

    rises: Floats
    errors: Floats  # the standard errors of those
    widths: Indices  # the number of its features

    def importances(self) -> Floats:
        """Return shares that sum to 1. If no column has shown any worth, they all count alike."""
        choices = np.maximum(self.rises, 0), 1.0 * (self.widths > 0), np.ones(len(self.widths))
        shares = next(choice for choice in choices if choice.any())
        return shares / shares.sum()

    def pooled(self, other: "Worth", count: int, on_same_rows: bool) -> "Worth":
        """Return the mean of `count` measurements, given this one of all but the other."""
        join = np.add if on_same_rows else np.hypot
        rises = (other.rises + (count - 1) * self.rises) / count
        return Worth(rises, join(other.errors, (count - 1) * self.errors) / count, self.widths)

    def doubtful(self, proof: float) -> Any:
        """Mark the columns whose rise is within so many standard errors, unless all are."""
        is_proved = self.rises > proof * self.errors
        return ~is_proved & (self.widths > 0) & is_proved.any()

    def gains(self, power: float, muted: Any = False) -> Floats:
        """Return a factor for each feature. Those of one column share theirs."""
        # One standard error more gives the benefit of the doubt where there are few rows.
        worths = np.append(np.maximum(self.rises, 0) + self.errors, 0)  # the last feature is zero
        shares = np.maximum(worths / (worths.max() or 1.0), _LEAST_SHARE)
        gains = shares**power
        gains[:-1] = np.where(muted, _MUTED, gains[:-1])
        gains = np.repeat(gains, [*self.widths, 1])
        return gains / np.sqrt(np.mean(gains**2))


def measure_worth(
    network: Network, task: Task, rows: Indices, deadline: float, n_threads: int
) -> Worth:
    """Measure every column on some of `rows`, and on fewer if time runs out.

    A swap only adds to the first layer's sums, so the cost does not grow as the columns squared.
    """
    features, examples, widths = task.features, task.examples, np.diff(task.bounds)
    owners, n_columns = np.repeat(np.arange(len(widths)), widths), len(widths)
    # Tables often come sorted, so neither the sample nor the swaps may follow their order.
    stream = np.random.RandomState(0)
    rows = stream.permutation(rows)
    changes = (
        2 * features.values.nnz / features.values.shape[0]
        if features.origin is not None
        else n_columns
    )
    changes = int(np.clip(changes, 1, n_columns))  # in a row, about
    rows = rows[: np.clip(_FORWARD_ROWS // changes, 64, 2000)]
    others = np.roll(rows, 1)
    if task.has_validation or task.groups is not None:  # a column may not vary among those rows
        others = stream.randint(len(task.folds), size=len(rows))

    (first, *coefs), (bias, *intercepts) = network.coefs, network.intercepts
    head = Network.from_weights([first], [bias])
    sums = answer(head, features.rows(), "logits", FLOAT32, n_threads, rows)
    tail = Network.from_weights(
        [np.eye(len(bias), dtype=FLOAT32), *coefs],
        [0 * bias, *intercepts],
        network.activations,
        network.output,
    )
    wanted = examples.targets[rows]
    if network.output == "softmax":
        wanted = wanted[:, np.newaxis] == np.arange(network.layer_sizes[-1])

    def errors(some_sums: Floats, which: Any) -> Floats:
        outputs = answer(tail, Rows(some_sums), "outputs", FLOAT32, n_threads)
        misses = 1.0 * wanted[which] - outputs
        if task.loss.name == "quantile":  # squares are blind to a column that sets only the spread
            return np.sum(misses * (np.array(task.loss.parameter) - (misses < 0)), axis=1)
        return np.sum(misses**2, axis=1)

    usual, (totals, squares) = errors(sums, slice(None)), np.zeros((2, n_columns))
    weights = np.ones(len(rows)) if examples.weights is None else examples.weights[rows]
    step = max(1, _BLOCK_ROWS // changes)
    for start in range(0, len(rows), step):
        block = slice(start, end := start + step)
        swaps = sparse.coo_array(features.values[others[block]] - features.values[rows[block]])
        if swaps.nnz:  # a case is one row with one column swapped
            keys = swaps.row.astype(np.intp) * n_columns + owners[swaps.col]
            cases, numbers = np.unique(keys, return_inverse=True)
            steps = sparse.csr_array((swaps.data, (numbers, swaps.col)), (len(cases), len(first)))
            row, column = start + cases // n_columns, cases % n_columns
            rises = errors(sums[row] + steps @ first, row) - usual[row]
            totals += np.bincount(column, weights[row] * rises, n_columns)
            squares += np.bincount(column, weights[row] * rises**2, n_columns)
        if monotonic() > deadline:
            break
    weights = weights[:end]
    means = totals / weights.sum()
    variances = np.maximum(squares / weights.sum() - means**2, 0)
    return Worth(means, np.sqrt(variances * np.sum((weights / weights.sum()) ** 2)), widths)
