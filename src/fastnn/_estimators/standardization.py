"""The scaling of ``standardize=True``, and of columns that begin to vary only in a later call.

A column that has never varied takes no part in the model. Its weights are zero, and an input also
has an infinite scale, so that it reads as zero. Once it varies, its scale is the root mean square
of its differences from the constant. The weights make up for each change of that scale.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats, Indices, as_dense, is_sparse
from fastnn._estimators.caller import warn
from fastnn._estimators.data import Dataset
from fastnn._model.functions import SCALABLE_OUTPUTS
from fastnn._model.network import Network, architecture_of, with_scaling
from fastnn._model.scaling import Scaling, check_variance
from fastnn._train.local import Local
from fastnn._train.problem import Backend

_ENOUGH_ROWS = 50  # A scale is final once it rests on this many rows.
_MOST_MEAN_PER_DEVIATION = 1e5
_MEAN_ROUNDING = 1e-11  # The mean of a constant may differ from it by this fraction.
_BLOCK_ENTRIES = 2**18


class RowsVaried(NamedTuple):
    """For each input and output, the rows that its scale rests on, counted up to a limit."""

    inputs: Indices
    outputs: Indices

    @classmethod
    def of(cls, network: Network) -> "RowsVaried | None":
        """Return the counts that the scaling of a network implies."""
        if network.input_scale is None:
            return None
        outputs = np.full(network.layer_sizes[-1], _ENOUGH_ROWS)
        return cls(_counts(np.isinf(network.input_scale)), outputs).unless_final()

    def unless_final(self) -> "RowsVaried | None":
        """Return None if no scale can change any more."""
        return None if min(self.inputs.min(), self.outputs.min()) >= _ENOUGH_ROWS else self

    def unfinished_columns(self) -> tuple[Indices, Indices]:
        """Return the inputs and the outputs whose scales are not final."""
        inputs, outputs = (np.flatnonzero(counts < _ENOUGH_ROWS) for counts in self)
        return inputs, outputs

    def would_change(self, network: Network, x: Floats, target: Floats) -> bool:
        """Say whether one more row would change a scale."""
        architecture = architecture_of(network)
        sides = (architecture.inputs, self.inputs, x), (architecture.outputs, self.outputs, target)
        return any(
            scaling is not None and (_differs(row, scaling.shift) & (counts < _ENOUGH_ROWS)).any()
            for scaling, counts, row in sides
        )


def standardized(
    network: Network, loss: str, data: Dataset, backend: Backend
) -> tuple[Network, RowsVaried | None]:
    """Give a new network the scaling of its first rows."""
    if data.call.one_epoch and 1 < backend.n_rows < _ENOUGH_ROWS:
        warn(
            f"The first call fixes the scaling of standardize=True for good, and {backend.n_rows} "
            "rows are too few to tell it. Give the first partial_fit some hundreds of rows, or "
            "scale the stream yourself with StandardScaler.partial_fit."
        )
    inputs, n_outputs = backend.scaling("X"), network.layer_sizes[-1]
    _check_centring(inputs, network, data)
    outputs, is_constant = None, np.zeros(n_outputs, bool)
    if loss in ("gamma", "tweedie"):  # Costs are only divided by their mean.
        means = backend.scaling("y").shift
        is_constant = means == 0
        outputs = Scaling(np.zeros(n_outputs), np.where(is_constant, 1.0, means))
    elif network.output in SCALABLE_OUTPUTS:
        shift, scale = backend.scaling("y")
        is_constant = np.isinf(scale)
        outputs = Scaling(shift, np.where(is_constant, 1.0, scale))
        if network.output == "gaussian":  # The deviations share the scale of their means.
            shift[n_outputs // 2 :], is_constant[n_outputs // 2 :] = 0, False
    counts = RowsVaried(_counts(np.isinf(inputs.scale)), _counts(is_constant))
    return with_scaling(network, inputs, outputs), counts.unless_final()


def zero_constant_columns(network: Network, counts: RowsVaried) -> None:
    """Set the initial weights of the inputs and outputs that have never varied to zero."""
    if counts.inputs.any():  # A first layer that is zero throughout would learn slowly.
        network.coefs[0][counts.inputs == 0] = 0
    network.coefs[-1][:, counts.outputs == 0] = network.intercepts[-1][counts.outputs == 0] = 0


def rescaled(
    network: Network, counts: RowsVaried, data: Dataset, backend: Backend
) -> tuple[Network, RowsVaried | None]:
    """Update the scales that are not final from the rows of a later call."""
    old = architecture_of(network)
    inputs, input_counts = _updated("X", old.inputs, counts.inputs, backend)
    outputs, output_counts = _updated("y", old.outputs, counts.outputs, backend)
    if inputs is old.inputs and outputs is old.outputs:
        return network, counts
    assert inputs is not None
    _check_centring(inputs, network, data)
    if outputs is not old.outputs and outputs is not None and network.output == "gaussian":
        outputs = outputs._replace(scale=np.tile(np.split(outputs.scale, 2)[0], 2))
    changed = with_scaling(network, inputs, outputs)
    if input_counts.any() and not counts.inputs.any():
        # The first layer is still random, so the last takes over the constant that was learnt.
        unscaled = with_scaling(network, None, None)
        changed.intercepts[-1][:] = unscaled.logits(np.zeros((1, len(input_counts))))
        changed.coefs[-1][:] = changed.coefs[0][input_counts == 0] = 0
    _compensate(changed, network, counts)
    return changed, RowsVaried(input_counts, output_counts).unless_final()


def _compensate(changed: Network, network: Network, counts: RowsVaried) -> None:
    """Adjust the weights under new scales, so that they compute what `network` does."""
    old, new = architecture_of(network), architecture_of(changed)
    assert old.inputs is not None and new.inputs is not None
    kept = _keeps_function(old.inputs, new.inputs, counts.inputs)
    changed.coefs[0][kept] *= (new.inputs.scale[kept] / old.inputs.scale[kept])[:, np.newaxis]
    if old.outputs and new.outputs and old.logits and new.logits:
        kept = _keeps_function(old.outputs, new.outputs, counts.outputs)
        if network.output == "gaussian":
            kept = np.tile(np.split(kept, 2)[0], 2)
        factors = np.where(kept, old.logits.scale / new.logits.scale, 1)
        offsets = np.where(kept, (old.logits.shift - new.logits.shift) / new.logits.scale, 0)
        changed.coefs[-1][:] *= factors
        changed.intercepts[-1][:] = changed.intercepts[-1] * factors + offsets


def _keeps_function(old: Scaling, new: Scaling, counts: Indices) -> np.ndarray:
    """Mark the columns whose earlier scale meant something.

    What a few tiny values have taught would take weights too extreme for training to bring back.
    So a scale that rests on k rows means nothing if it grows more than 10ᵏ-fold.
    """
    return (counts > 0) & (new.scale / 10.0**counts <= old.scale)


def _counts(is_constant: np.ndarray) -> Indices:
    return np.where(is_constant, 0, _ENOUGH_ROWS)


def _updated(
    name: str, scaling: Scaling | None, counts: Indices, backend: Backend
) -> tuple[Scaling | None, Indices]:
    """Pool the differences in these rows with the earlier ones, for "X" or "y"."""
    columns = np.flatnonzero(counts < _ENOUGH_ROWS)
    if scaling is None or not len(columns):
        return scaling, counts
    fractions, squares = backend.mean(partial(_differences, name, columns, scaling.shift[columns]))
    check_variance(squares, name)
    if not (varies := squares > 0).any():
        return scaling, counts
    columns, fractions, squares = columns[varies], fractions[varies], squares[varies]
    old, new = counts[columns], np.maximum(np.rint(fractions * backend.n_rows), 1).astype(int)
    scale, counts = scaling.scale.copy(), counts.copy()
    old_squares = np.where(old > 0, scale[columns], 0) ** 2
    scale[columns] = np.sqrt((old * old_squares + new * squares / fractions) / (old + new))
    counts[columns] = np.minimum(old + new, _ENOUGH_ROWS)
    return scaling._replace(scale=scale), counts


def _differences(name: str, columns: Indices, constants: Floats, rows: Local) -> Floats:
    """Return the fraction of rows that differ from each constant, and the mean squared gap."""
    X, _, targets, weights, target_weights = rows.examples
    values, sums = X if name == "X" else targets, np.zeros((2, len(columns)))
    step = max(1, _BLOCK_ENTRIES // len(columns))
    for first in range(0, rows.n_rows, step):
        block = slice(first, first + step)
        some = as_dense(values[block][:, columns])
        differs = _differs(some, constants)
        if weights is not None:
            differs &= weights[block, np.newaxis] > 0
        if target_weights is not None and name == "y":
            differs &= target_weights[block][:, columns] > 0
        with np.errstate(over="ignore"):
            sums += differs.sum(axis=0), (np.where(differs, some - constants, 0) ** 2).sum(axis=0)
    return sums / rows.n_rows


def _differs(values: np.ndarray, constants: Floats) -> np.ndarray:
    """Mark the values that are not their column's constant, in their own precision."""
    with np.errstate(over="ignore"):
        rounded = constants.astype(values.dtype if values.dtype.kind == "f" else FLOAT64)
        return (values != rounded) & (abs(values - constants) > _MEAN_ROUNDING * abs(constants))


def _check_centring(scaling: Scaling, network: Network, data: Dataset) -> None:
    """Refuse to standardise a sparse column whose spread float32 would lose beside its mean.

    Sparse rows stay sparse, so their means are taken off after the first layer's product.
    """
    ratios = np.abs(scaling.shift) / scaling.scale
    if network.dtype == FLOAT32 and is_sparse(data.X) and ratios.max() > _MOST_MEAN_PER_DEVIATION:
        raise ValueError(
            f"Column {ratios.argmax()} of X varies too little beside its mean for float32 to "
            'standardise it while X is sparse. Drop it, or set dtype="float64".'
        )
