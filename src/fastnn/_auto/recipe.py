"""The settings of an ensemble's networks. docs/auto.md says what each is worth."""

from typing import NamedTuple

import numpy as np

from fastnn._basics.arrays import Floats
from fastnn._model.functions import UpdateRule
from fastnn._train.problem import EpochOptions, Objective
from fastnn._train.schedules import Schedule
from fastnn._train.stochastic import Optimizer, StochasticSolver
from fastnn._train.stopping import Validation


class Variant(NamedTuple):
    """One way to train a network."""

    name: str
    # A first-layer weight stays at zero unless its gradient over all the rows is this many
    # standard errors from zero, about.
    lasso: float
    peak_rate: float = 0.004
    weight_decay: float = 0.05
    first_gain: float = 1.0  # on the first layer's initial weights
    focus: float = 0.35  # the power of a column's importance by which its features are scaled
    width: int = 1  # times the recipe's
    length: float = 1.0  # the same
    is_selective: bool = False  # whether it leaves out the columns that are not significant


class Recipe(NamedTuple):
    """The variants to choose from, of which a small ensemble tries the first few, and the rest."""

    variants: tuple[Variant, ...] = (
        Variant("sparse", 0.5),
        Variant("wide", 0.0, weight_decay=0.0, focus=0.25, width=2),
        Variant("sparsest", 0.9, first_gain=0.3, length=0.6),
        Variant("fast", 0.25, peak_rate=0.01),
        Variant("fast and sparse", 0.6, peak_rate=0.01, first_gain=0.3),
    )
    screening: Variant = Variant("screening", 0.5, length=1 / 3)
    n_screening_fits: int = 3
    significance: float = 2.0  # the standard errors by which an importance must pass zero
    optional_significance: float = 1.5  # the same for a part of a date, or an integer as a code
    error_bars: Variant = Variant("error bars", 0.5, length=1 / 3)
    tie: float = 1.0  # a variant goes on if it is within so many standard errors of the best
    hidden: tuple[int, ...] = (128, 64)
    label_smoothing: float = 0.1
    most_skew: float = 1.0  # of a target that is never negative, and gets linear outputs
    largest_batch: int = 128
    least_epochs: int = 16
    least_steps: int = 2500
    most_epochs: int = 150

    def descent(
        self, variant: Variant, n_rows: int, rng: np.random.RandomState
    ) -> StochasticSolver:
        """Give a small table small batches and more epochs, so that it gets enough steps."""
        batch = min(int(np.clip(n_rows // 24, 16, self.largest_batch)), n_rows)
        count = np.clip(self.least_steps * batch // n_rows, self.least_epochs, self.most_epochs)
        # Adam's step is about the rate times the gradient over its deviation among batches.
        lasso, rate = variant.lasso * (batch / n_rows) ** 0.5, variant.peak_rate
        rule = UpdateRule("adam", 0.9, 0.95, 1e-8, variant.weight_decay, lasso)
        optimizer = Optimizer(rule, Schedule("one_cycle", rate, 0.0), rate)
        return StochasticSolver(optimizer, EpochOptions(int(variant.length * count), batch, rng))


RECIPE = Recipe()


def by_lowest_loss(held_out: Objective) -> Validation:
    """Return what makes a network keep the epoch with the least loss on some rows."""

    def validate(weights: Floats) -> tuple[float, float]:
        error = held_out.value(weights)
        return -error, error

    return Validation(validate)
