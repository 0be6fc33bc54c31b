"""Permutation importance, and the scale of the features that follows from it.

It is measured for groups of features. Most columns are one group. A date has one for the time
itself and one for each cycle, and an integer may have one as a quantity and one as a code.
"""

from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._auto.reading.times import Dates
from fastnn._auto.task import Split, Task
from fastnn._basics.arrays import FLOAT32, Floats, Indices, Rows
from fastnn._model.network import Network, forward_pass

_FORWARD_ROWS, _BLOCK_ROWS = 200_000, 8192  # over all the groups
_LEAST_FRACTION, _MUTED = 1e-5, 1e-6


class Importance(NamedTuple):
    """For each group of features, the rise of the error when its values are permuted."""

    rises: Floats
    errors: Floats  # the standard errors of those
    widths: Indices  # the number of its features
    columns: Indices  # the column that it belongs to
    is_optional: np.ndarray  # whether it is a part of a date, or an integer as a code

    def of_columns(self) -> Floats:
        """Return fractions that sum to 1. Only a column that has no features gets zero."""
        shown = np.maximum(self.rises, self.errors)
        shown = np.maximum(shown, _LEAST_FRACTION * (shown.max() or 1)) * (self.widths > 0)
        totals = np.bincount(self.columns, shown if shown.any() else None)
        return totals / totals.sum()

    def of_features(self) -> Floats:
        """Return the importance of each feature's group."""
        return np.repeat(self.rises, self.widths)

    def pooled(self, other: "Importance", count: int, on_same_rows: bool) -> "Importance":
        """Return the mean of `count` measurements, given this one of all but the other."""
        join = np.add if on_same_rows else np.hypot
        rises = (other.rises + (count - 1) * self.rises) / count
        errors = join(other.errors, (count - 1) * self.errors) / count
        return self._replace(rises=rises, errors=errors)

    def unneeded(self, significance: float) -> Any:
        """Mark the optional groups that are doubtful. They are many, and tell rows apart."""
        return self.doubtful(significance) & self.is_optional

    def doubtful(self, significance: float) -> Any:
        """Mark the groups whose rise is within so many standard errors of zero, unless all are."""
        is_significant = self.rises > significance * self.errors
        return ~is_significant & (self.widths > 0) & is_significant.any()

    def gains(self, power: float, muted: Any = False) -> Floats:
        """Return a factor for each feature. Those of one group have the same."""
        # One standard error more gives the benefit of the doubt where there are few rows.
        bounds = np.append(np.maximum(self.rises, 0) + self.errors, 0)  # The last feature is zero.
        gains = np.maximum(bounds / (bounds.max() or 1.0), _LEAST_FRACTION) ** power
        gains[:-1] = np.where(muted, _MUTED, gains[:-1])
        gains = np.repeat(gains, [*self.widths, 1])
        return gains / np.sqrt(np.mean(gains**2))


def permutation_importance(
    network: Network, task: Task, split: Split, deadline: float, n_threads: int
) -> Importance:
    """Measure every group on some of the held-out rows, and on fewer if time runs out.

    A swap only adds to the first layer's sums, so the cost does not grow as the groups squared.
    """
    features, rows = task.features_for(split.training), split.held_out
    examples, loss = task.examples(features), task.targets.loss
    by_column = [column.group_widths() for column in task.encoder.columns]
    widths, n_groups = np.concatenate(by_column), sum(map(len, by_column))
    owners = np.repeat(np.arange(n_groups), widths)
    # Tables often come sorted, so neither the sample nor the swaps may follow their order.
    rng = np.random.RandomState(0)
    rows = rng.permutation(rows)
    changes = (
        2 * features.values.nnz / features.values.shape[0]
        if features.origin is not None
        else n_groups
    )
    changes = int(np.clip(changes, 1, n_groups))  # in a row, about
    rows = rows[: np.clip(_FORWARD_ROWS // changes, 64, 2000)]
    others = np.roll(rows, 1)
    if (
        task.stops_on_validation or task.groups is not None
    ):  # a column may not vary among those rows
        others = rng.randint(len(task.folds), size=len(rows))

    (first, *coefs), (bias, *intercepts) = network.coefs, network.intercepts
    head = Network.from_weights([first], [bias])
    sums = forward_pass(head, features.rows(), "logits", FLOAT32, n_threads, rows)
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
        outputs = forward_pass(tail, Rows(some_sums), "outputs", FLOAT32, n_threads)
        misses = 1.0 * wanted[which] - outputs
        if loss.name == "quantile":  # squares are blind to a column that sets only the spread
            return np.sum(misses * (np.array(loss.parameter) - (misses < 0)), axis=1)
        return np.sum(misses**2, axis=1)

    usual, (totals, squares) = errors(sums, slice(None)), np.zeros((2, n_groups))
    weights = np.ones(len(rows)) if examples.weights is None else examples.weights[rows]
    step = max(1, _BLOCK_ROWS // changes)
    for start in range(0, len(rows), step):
        block = slice(start, end := start + step)
        swaps = sparse.coo_array(features.values[others[block]] - features.values[rows[block]])
        if swaps.nnz:  # a case is one row with one group swapped
            keys = swaps.row.astype(np.intp) * n_groups + owners[swaps.col]
            cases, numbers = np.unique(keys, return_inverse=True)
            steps = sparse.csr_array((swaps.data, (numbers, swaps.col)), (len(cases), len(first)))
            row, group = start + cases // n_groups, cases % n_groups
            rises = errors(sums[row] + steps @ first, row) - usual[row]
            totals += np.bincount(group, weights[row] * rises, n_groups)
            squares += np.bincount(group, weights[row] * rises**2, n_groups)
        if monotonic() > deadline:
            break
    weights = weights[:end]
    means = totals / weights.sum()
    variances = np.maximum(squares / weights.sum() - means**2, 0)
    standard_errors = np.sqrt(variances * np.sum((weights / weights.sum()) ** 2))
    columns = np.repeat(np.arange(len(by_column)), list(map(len, by_column)))
    is_date = np.array([isinstance(column.reader, Dates) for column in task.encoder.columns])
    is_optional = is_date[columns] | np.append(False, np.diff(columns) == 0)
    return Importance(means, standard_errors, widths, columns, is_optional)
