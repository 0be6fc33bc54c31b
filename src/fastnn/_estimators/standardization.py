"""The scaling of ``standardize=True``, including columns that begin to vary only in a later call.

A column that has never varied has no effect on the model. Its weights are zero, and an input also
has an infinite scale, so that it is standardised to zero. Once it varies, its scale is the root
mean square of its differences from the constant. When a scale changes, the weights are adjusted so
that the network computes the same function.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats, Indices, as_dense, is_sparse
from fastnn._estimators.caller import warn
from fastnn._estimators.data import Dataset
from fastnn._model.functions import SCALABLE_OUTPUTS
from fastnn._model.network import Network, architecture_of, with_scaling
from fastnn._model.scaling import Scaling, check_variance
from fastnn._train import sobolev
from fastnn._train.local import Local
from fastnn._train.problem import Backend

_FINAL_ROWS = 50  # A scale is final once it is estimated from this many rows.
_MAX_MEAN_PER_DEVIATION = 1e5
_MEAN_ROUNDING = 1e-11  # The mean of a constant may differ from it by this fraction.
_BLOCK_ENTRIES = 2**18


class VariationCounts(NamedTuple):
    """For each input and output, how many rows its scale is estimated from, up to a limit."""

    inputs: Indices
    outputs: Indices

    @classmethod
    def of(cls, network: Network) -> "VariationCounts | None":
        """Return the counts that the scaling of a network implies."""
        if network.input_scale is None:
            return None
        outputs = np.full(network.layer_sizes[-1], _FINAL_ROWS)
        return cls(_counts(np.isinf(network.input_scale)), outputs).unless_final()

    def unless_final(self) -> "VariationCounts | None":
        """Return None if no scale can change any more."""
        return None if min(self.inputs.min(), self.outputs.min()) >= _FINAL_ROWS else self

    def unfinished_columns(self) -> tuple[Indices, Indices]:
        """Return the inputs and the outputs whose scales are not final."""
        inputs, outputs = (np.flatnonzero(counts < _FINAL_ROWS) for counts in self)
        return inputs, outputs

    def would_change(self, network: Network, x: Floats, target: Floats) -> bool:
        """Say whether one more row would change a scale."""
        architecture = architecture_of(network)
        sides = (
            (architecture.input_scaling, self.inputs, x),
            (architecture.output_scaling, self.outputs, target),
        )
        return any(
            scaling is not None and (_differs(row, scaling.shift) & (counts < _FINAL_ROWS)).any()
            for scaling, counts, row in sides
        )


def standardized(
    network: Network, loss: str, data: Dataset, backend: Backend
) -> tuple[Network, VariationCounts | None]:
    """Return a new network with the scaling of the first rows that it is trained on."""
    if data.call.one_epoch and 1 < backend.n_rows < _FINAL_ROWS:
        warn(
            "The first call fixes the scaling of standardize=True permanently, and "
            f"{backend.n_rows} rows are too few to estimate it. Give the first partial_fit a few "
            "hundred rows, or scale the data yourself with StandardScaler.partial_fit."
        )
    scaling_of: Callable[[str], Scaling] = backend.scaling
    if data.derivatives is not None:
        scaling_of = sobolev.scalings(cast(Local, backend), *data.derivatives).__getitem__
    inputs, n_outputs = scaling_of("X"), network.layer_sizes[-1]
    _check_centring(inputs, network, data)
    outputs, is_constant = None, np.zeros(n_outputs, bool)
    if loss in ("gamma", "tweedie"):  # These targets must stay positive, so they are not centred.
        means = scaling_of("y").shift
        is_constant = means == 0
        outputs = Scaling(np.zeros(n_outputs), np.where(is_constant, 1.0, means))
    elif network.output in SCALABLE_OUTPUTS:
        shift, scale = scaling_of("y")
        is_constant = np.isinf(scale)
        outputs = Scaling(shift, np.where(is_constant, 1.0, scale))
        if network.output == "gaussian":  # Each deviation has the same scale as its mean.
            shift[n_outputs // 2 :], is_constant[n_outputs // 2 :] = 0, False
    counts = VariationCounts(_counts(np.isinf(inputs.scale)), _counts(is_constant))
    return with_scaling(network, inputs, outputs), counts.unless_final()


def zero_constant_columns(network: Network, counts: VariationCounts) -> None:
    """Set the initial weights of the inputs and outputs that have never varied to zero."""
    if counts.inputs.any():  # A first layer that is zero throughout would learn slowly.
        network.coefs[0][counts.inputs == 0] = 0
    network.coefs[-1][:, counts.outputs == 0] = network.intercepts[-1][counts.outputs == 0] = 0


def rescaled(
    network: Network, counts: VariationCounts, data: Dataset, backend: Backend
) -> tuple[Network, VariationCounts | None]:
    """Update the scales that are not final from the rows of a later call."""
    old = architecture_of(network)
    inputs, input_counts = _updated("X", old.input_scaling, counts.inputs, backend)
    outputs, output_counts = _updated("y", old.output_scaling, counts.outputs, backend)
    if inputs is old.input_scaling and outputs is old.output_scaling:
        return network, counts
    assert inputs is not None
    _check_centring(inputs, network, data)
    if outputs is not old.output_scaling and outputs is not None and network.output == "gaussian":
        outputs = outputs._replace(scale=np.tile(np.split(outputs.scale, 2)[0], 2))
    changed = with_scaling(network, inputs, outputs)
    if input_counts.any() and not counts.inputs.any():
        # No input has varied yet, so the network has learned only a constant, which moves to the
        # output bias.
        unscaled = with_scaling(network, None, None)
        changed.intercepts[-1][:] = unscaled.logits(np.zeros((1, len(input_counts))))
        changed.coefs[-1][:] = changed.coefs[0][input_counts == 0] = 0
    _compensate(changed, network, counts)
    return changed, VariationCounts(input_counts, output_counts).unless_final()


def _compensate(changed: Network, network: Network, counts: VariationCounts) -> None:
    """Adjust the weights of `changed`, so that it computes the same function as `network`."""
    old, new = architecture_of(network), architecture_of(changed)
    assert old.input_scaling is not None and new.input_scaling is not None
    kept = _keeps_function(old.input_scaling, new.input_scaling, counts.inputs)
    changed.coefs[0][kept] *= (new.input_scaling.scale[kept] / old.input_scaling.scale[kept])[
        :, np.newaxis
    ]
    if old.output_scaling and new.output_scaling and old.logit_scaling and new.logit_scaling:
        kept = _keeps_function(old.output_scaling, new.output_scaling, counts.outputs)
        if network.output == "gaussian":
            kept = np.tile(np.split(kept, 2)[0], 2)
        factors = np.where(kept, old.logit_scaling.scale / new.logit_scaling.scale, 1)
        offsets = np.where(
            kept, (old.logit_scaling.shift - new.logit_scaling.shift) / new.logit_scaling.scale, 0
        )
        changed.coefs[-1][:] *= factors
        changed.intercepts[-1][:] = changed.intercepts[-1] * factors + offsets


def _keeps_function(old: Scaling, new: Scaling, counts: Indices) -> np.ndarray:
    """Mark the columns whose earlier scale was reliable enough to keep what they have learned.

    Weights learned from a few tiny values would become too large for training to correct. So a
    scale estimated from k rows counts as unreliable if it grows more than 10ᵏ-fold.
    """
    return (counts > 0) & (new.scale / 10.0**counts <= old.scale)


def _counts(is_constant: np.ndarray) -> Indices:
    return np.where(is_constant, 0, _FINAL_ROWS)


def _updated(
    name: str, scaling: Scaling | None, counts: Indices, backend: Backend
) -> tuple[Scaling | None, Indices]:
    """Return the scaling and the counts of "X" or "y", updated with these rows."""
    columns = np.flatnonzero(counts < _FINAL_ROWS)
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
    counts[columns] = np.minimum(old + new, _FINAL_ROWS)
    return scaling._replace(scale=scale), counts


def _differences(name: str, columns: Indices, constants: Floats, rows: Local) -> Floats:
    """Return the fraction of rows that differ from each constant, and the mean squared distance."""
    X, _, targets, weights, target_weights, _ = rows.examples
    values, sums = X if name == "X" else targets, np.zeros((2, len(columns)))
    step = max(1, _BLOCK_ENTRIES // len(columns))
    for first in range(0, rows.n_rows, step):
        block = slice(first, first + step)
        block_values = as_dense(values[block][:, columns])
        differs = _differs(block_values, constants)
        if weights is not None:
            differs &= weights[block, np.newaxis] > 0
        if target_weights is not None and name == "y":
            differs &= target_weights[block][:, columns] > 0
        with np.errstate(over="ignore"):
            sums += (
                differs.sum(axis=0),
                (np.where(differs, block_values - constants, 0) ** 2).sum(axis=0),
            )
    return sums / rows.n_rows


def _differs(values: np.ndarray, constants: Floats) -> np.ndarray:
    """Mark the values that are not their column's constant, in their own precision."""
    with np.errstate(over="ignore"):
        rounded = constants.astype(values.dtype if values.dtype.kind == "f" else FLOAT64)
        return (values != rounded) & (abs(values - constants) > _MEAN_ROUNDING * abs(constants))


def _check_centring(scaling: Scaling, network: Network, data: Dataset) -> None:
    """Raise ValueError if centring a sparse column in float32 would round away its variation.

    Sparse rows stay sparse, so their means are subtracted after the first layer's product.
    """
    ratios = np.abs(scaling.shift) / scaling.scale
    if network.dtype == FLOAT32 and is_sparse(data.X) and ratios.max() > _MAX_MEAN_PER_DEVIATION:
        raise ValueError(
            f"Column {ratios.argmax()} of X varies too little relative to its mean for float32 to "
            'standardise it while X is sparse. Drop it, or set dtype="float64".'
        )
