"""The hyperparameters of an ensemble's networks. docs/auto.md has an ablation study."""

from typing import NamedTuple


class Variant(NamedTuple):
    """The hyperparameters of one network."""

    name: str
    hidden: tuple[int, ...]
    learning_rate: float  # at the peak of each cycle
    # A first-layer weight stays at zero unless its gradient over all the rows is about this many
    # standard errors from zero.
    lasso: float
    init_gain: float = 0.2  # on the first layer's initial weights
    # These scale features, and a network learns sooner from the larger ones.
    bin_gain: float = 1.0
    one_hot_gain: float = 1.0
    importance_power: float = 0.35  # The factor is a column's importance to this power.
    # Columns are left out unless their importance exceeds this many standard errors.
    significance: float | None = None
    max_steps: int = 6400
    max_epochs: int = 24  # A table with so many rows that this takes more steps gets those.


class Recipe(NamedTuple):
    """The variants, and the settings common to all."""

    variants: tuple[Variant, ...] = (
        Variant("detailed", (64, 64), 0.015, 0.15, bin_gain=4, one_hot_gain=3),
        Variant("sparse", (64, 32), 0.006, 0.9, 0.2, 0.5, 1.5, importance_power=0.5),
        Variant("deep", (64, 64, 64), 0.01, 0.3, 0.5, significance=2),
        Variant("wide", (128, 64), 0.006, 0.0, 1.0, 1.5, importance_power=0.25),
    )
    screening: Variant = Variant("screening", (64, 32), 0.008, 0.6, max_steps=750, max_epochs=4)
    error_bars: Variant = Variant("error bars", (), 0.004, 0.5, max_steps=750, max_epochs=4)
    n_screening_fits: int = 3
    n_variants: int = 4
    optional_significance: float = 1.5  # `significance` for date features and integer codes
    n_linear_units: int = 4
    label_smoothing: float = 0.1
    max_skew: float = 1.0  # A non-negative target with more skewness gets the Poisson loss.
    max_batch_size: int = 128
    first_cycle: int = 50  # in steps; each later cycle is twice as long as the one before
    min_cycles: int = 4
    tolerance: float = 0.005
    max_excess: float = 0.2
    n_picks: int = 3  # the steps of greedy selection on each half of the held-out rows

    def variants_for(self, n_members: int) -> tuple[Variant, ...]:
        """Return the variants that each member trains. A larger ensemble has more."""
        return self.variants[: min(n_members + 1, self.n_variants + n_members // 12)]

    def goes_on(self, errors: list[float], least_error: float) -> bool:
        """Say whether a network gets another cycle, given its held-out error after each so far.

        `least_error` is that of the best network of its member.
        """
        if len(errors) < self.min_cycles:
            return True
        has_improved = errors[-1] < (1 - self.tolerance * (len(errors) > 4)) * min(errors[:-1])
        return has_improved and (len(errors) < 6 or errors[-1] < (1 + self.max_excess) * least_error)


RECIPE = Recipe()
