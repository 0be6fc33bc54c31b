"""Permutation importance, and the scaling of the features that is derived from it.

It is measured for groups of features. Most columns are one group. A date has one for the time
itself and one for each cycle, and an integer may have one as a quantity and one as a code.
"""

from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastnn._auto.reading.times import Dates
from fastnn._auto.task import FoldSplit, Task
from fastnn._basics.arrays import FLOAT32, Floats, Indices, Rows, is_sparse
from fastnn._model.network import Network, forward_pass

_FORWARD_ROWS, _BLOCK_ROWS = 50_000, 4096  # Both count a row once for each permuted group.
_MIN_FRACTION, _DROPPED_GAIN = 1e-5, 1e-6


class Importance(NamedTuple):
    """For each group of features, the increase in error when its values are permuted."""

    increases: Floats
    standard_errors: Floats
    widths: Indices  # the number of its features
    columns: Indices  # the column that it belongs to
    is_optional: np.ndarray  # whether it is a part of a date, or an integer as a code

    def of_columns(self) -> Floats:
        """Return fractions that sum to 1. Only a column that has no features gets zero."""
        floored = np.maximum(self.increases, self.standard_errors)
        floored = np.maximum(floored, _MIN_FRACTION * (floored.max() or 1)) * (self.widths > 0)
        totals = np.bincount(self.columns, floored if floored.any() else None)
        return totals / totals.sum()

    def of_features(self) -> Floats:
        """Return the importance of each feature's group."""
        return np.repeat(self.increases, self.widths)

    def pooled(self, other: "Importance", count: int, on_same_rows: bool) -> "Importance":
        """Return the mean of `count` measurements, where this is the mean of all but `other`."""
        join = np.add if on_same_rows else np.hypot
        increases = (other.increases + (count - 1) * self.increases) / count
        errors = join(other.standard_errors, (count - 1) * self.standard_errors) / count
        return self._replace(increases=increases, standard_errors=errors)

    def insignificant_optional(self, significance: float) -> Any:
        """Mark the insignificant optional groups, which would help a network memorise rows."""
        return self.insignificant(significance) & self.is_optional

    def insignificant(self, significance: float) -> Any:
        """Mark the groups within `significance` standard errors of zero, unless all are."""
        is_significant = self.increases > significance * self.standard_errors
        return ~is_significant & (self.widths > 0) & is_significant.any()

    def gains(self, power: float, dropped: Any = False) -> Floats:
        """Return a factor for each feature. Those of one group have the same."""
        # Adding a standard error keeps a group from being scaled down on too little evidence.
        # The appended zero is for the last feature, which is constant.
        bounds = np.append(np.maximum(self.increases, 0) + self.standard_errors, 0)
        gains = np.maximum(bounds / (bounds.max() or 1.0), _MIN_FRACTION) ** power
        gains[:-1] = np.where(dropped, _DROPPED_GAIN, gains[:-1])
        gains = np.repeat(gains, [*self.widths, 1])
        return gains / np.sqrt(np.mean(gains**2))


def permutation_importance(
    network: Network, task: Task, split: FoldSplit, deadline: float, n_threads: int | None
) -> Importance:
    """Measure each group's importance on a sample of the held-out rows, until the deadline.

    Permuting a group only adds a term to the first layer's pre-activations. The first layer is
    therefore computed once, and the cost is linear in the number of groups.
    """
    features, targets = task.features_for(split.training), task.targets
    by_column = [column.group_widths() for column in task.encoder.columns]
    widths, n_groups = np.concatenate(by_column), sum(map(len, by_column))
    owners = np.repeat(np.arange(n_groups), widths)
    # Tables often come sorted, so neither the sample nor the swaps may follow their order.
    rng = np.random.RandomState(0)
    n_changes = n_groups  # about how many groups differ between two rows
    if is_sparse(features.direct):
        n_changes = int(np.clip(2 * features.direct.nnz / features.n_rows, 1, n_groups))
    rows = rng.permutation(split.held_out)[: np.clip(_FORWARD_ROWS // n_changes, 64, 2000)]
    others = np.roll(rows, 1)
    if task.stops_on_validation or task.groups is not None:
        # A column may be constant in the held-out rows, so the replacements come from all rows.
        others = rng.randint(len(task.folds), size=len(rows))

    (first, *coefs), (bias, *intercepts) = network.coefs, network.intercepts
    tail = Network.from_weights(coefs, intercepts, network.activations[1:], network.output)
    table, lookups, y = features.layout.table(first), features.take(rows).lookups(), task.y[rows]
    pre_activations = lookups @ table + (features.constant(first) + bias).astype(FLOAT32)
    all_swaps = features.take(others).lookups() - lookups
    all_swaps.sort_indices()

    def errors(inputs: Floats, which: Any) -> Floats:
        units = Rows(np.maximum(inputs, 0))
        return targets.errors(y[which], forward_pass(tail, units, "outputs", FLOAT32, n_threads))

    baseline, (totals, squares) = errors(pre_activations, slice(None)), np.zeros((2, n_groups))
    weights: Any = targets.loss_weights(y, task.weights_of(rows))
    step = max(1, _BLOCK_ROWS // n_changes)
    for start in range(0, len(rows), step):
        swaps = all_swaps[start : (end := start + step)].tocoo()
        if swaps.nnz:  # A case is one row with one group swapped.
            keys = swaps.row.astype(np.intp) * n_groups + owners[swaps.col]
            bounds = np.flatnonzero(np.diff(keys, prepend=-1, append=-1))
            row, group = np.divmod(keys[bounds[:-1]] + start * n_groups, n_groups)
            changes = sparse.csr_array((swaps.data, swaps.col, bounds), (len(row), len(table)))
            increases = errors(pre_activations[row] + changes @ table, row) - baseline[row]
            totals += np.bincount(group, weights[row] * increases, n_groups)
            squares += np.bincount(group, weights[row] * increases.astype(float) ** 2, n_groups)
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
