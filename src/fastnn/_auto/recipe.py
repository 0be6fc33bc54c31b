"""The hyperparameters of an ensemble's networks. docs/auto.md has an ablation study."""

from typing import NamedTuple

import numpy as np

from fastnn._basics.arrays import Floats
from fastnn._model.functions import UpdateRule
from fastnn._train.problem import EpochOptions, Objective
from fastnn._train.schedules import Schedule
from fastnn._train.stochastic import Optimizer, StochasticSolver
from fastnn._train.stopping import Validation


class Variant(NamedTuple):
    """One candidate set of hyperparameters."""

    name: str
    # A first-layer weight stays at zero unless its gradient over all the rows is about this many
    # standard errors from zero.
    lasso: float
    max_learning_rate: float = 0.004
    weight_decay: float = 0.05
    init_gain: float = 1.0  # on the first layer's initial weights
    importance_power: float = 0.35  # Features are scaled by their importance to this power.
    width_factor: int = 1  # on the sizes of the hidden layers
    epoch_factor: float = 1.0  # on the number of epochs
    drops_columns: bool = False  # whether to drop the columns of insignificant importance


class Recipe(NamedTuple):
    """The variants, and the settings common to all. n members try only the first n variants."""

    variants: tuple[Variant, ...] = (
        Variant("sparse", 0.5),
        Variant("wide", 0.0, weight_decay=0.0, importance_power=0.25, width_factor=2),
        Variant("sparsest", 0.9, init_gain=0.3, epoch_factor=0.6),
        Variant("fast", 0.25, max_learning_rate=0.01),
        Variant("fast and sparse", 0.6, max_learning_rate=0.01, init_gain=0.3),
    )
    screening: Variant = Variant("screening", 0.5, epoch_factor=1 / 3)
    n_screening_fits: int = 3
    significance: float = 2.0  # An importance must exceed this many standard errors.
    optional_significance: float = 1.5  # the same for date features and integer codes
    error_bars: Variant = Variant("error bars", 0.5, epoch_factor=1 / 3)
    # A variant is kept if its error is within this many standard errors of the best.
    tie: float = 1.0
    hidden: tuple[int, ...] = (128, 64)
    label_smoothing: float = 0.1
    max_skew: float = 1.0  # A non-negative target with more skewness gets the Poisson loss.
    max_batch_size: int = 128
    min_epochs: int = 16
    min_steps: int = 2500
    max_epochs: int = 150

    def solver(self, variant: Variant, n_rows: int, rng: np.random.RandomState) -> StochasticSolver:
        """Return the solver. Small tables get smaller batches and more epochs, for enough steps."""
        batch = min(int(np.clip(n_rows // 24, 16, self.max_batch_size)), n_rows)
        count = np.clip(self.min_steps * batch // n_rows, self.min_epochs, self.max_epochs)
        # Adam divides the gradient by its deviation among batches, which is sqrt(n_rows / batch)
        # standard errors of the full gradient.
        lasso, rate = variant.lasso * (batch / n_rows) ** 0.5, variant.max_learning_rate
        rule = UpdateRule("adam", 0.9, 0.95, 1e-8, variant.weight_decay, lasso)
        optimizer = Optimizer(rule, Schedule("one_cycle", rate, 0.0), rate)
        n_epochs = int(variant.epoch_factor * count)
        return StochasticSolver(optimizer, EpochOptions(n_epochs, batch, rng))


RECIPE = Recipe()


def loss_validation(held_out: Objective) -> Validation:
    """Return a validation rule that keeps the epoch with the lowest held-out loss."""

    def validate(weights: Floats) -> tuple[float, float]:
        error = held_out.value(weights)
        return -error, error

    return Validation(validate)
