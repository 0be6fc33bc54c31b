"""The hyperparameters of an ensemble's networks. docs/auto-recipe.md has an ablation study."""

from typing import NamedTuple


class Variant(NamedTuple):
    """The hyperparameters of one network."""

    name: str
    hidden: tuple[int, ...]
    learning_rate: float  # at the peak of each cycle
    # A first-layer weight stays at zero unless its gradient over all the rows is about this many
    # standard errors from zero.
    lasso: float
    init_gain: float  # on the first layer's initial weights
    # The next three scale the features, and a network learns sooner from the larger ones.
    bin_gain: float = 1.0
    one_hot_gain: float = 1.0
    importance_power: float = 0.35  # The factor is a column's importance to this power.
    drops_columns: bool = False  # whether it leaves out those of insignificant importance
    # Training ends after this many cycles, or on a large table as many as `max_epochs` take.
    max_cycles: int = 9
    max_epochs: int = 24


class Stage(NamedTuple):
    """What a network must achieve in one cycle to get the next, as in successive halving."""

    max_networks: int | None = None  # how many of a member's best networks go on
    min_gain: float | None = None  # the fraction by which its held-out error must have fallen


class Recipe(NamedTuple):
    """The variants, and the settings common to all."""

    variants: tuple[Variant, ...] = (
        Variant("detailed", (64, 64), 0.015, 0.15, 0.2, bin_gain=4, one_hot_gain=3),
        Variant("sparse", (64, 32), 0.006, 0.9, 0.2, 0.5, 1.5, importance_power=0.5),
        Variant("deep", (64, 64, 64), 0.01, 0.4, 0.5, bin_gain=1.5, one_hot_gain=1.5),
        Variant("wide", (128, 64), 0.009, 0.0, 1.0, bin_gain=1.5, importance_power=0.25),
    )
    # The last stage also applies to any later cycles.
    stages: tuple[Stage, ...] = (
        *(Stage(), Stage(), Stage(3)),
        *(Stage(2, 0.01), Stage(2, 0.015), Stage(2, 0.025), Stage(1, 0.03)),
    )
    screening: Variant = Variant("screening", (64, 32), 0.008, 0.6, 0.2, max_cycles=4, max_epochs=4)
    error_bars: Variant = Variant("error bars", (), 0.004, 0.5, 1.0, max_cycles=4, max_epochs=4)
    n_screening_fits: int = 3
    significance: float = 2.0  # An importance must exceed this many standard errors.
    optional_significance: float = 1.5  # the same for date features and integer codes
    n_linear_units: int = 4
    label_smoothing: float = 0.1
    max_skew: float = 1.0  # A non-negative target with more skewness gets the Poisson loss.
    max_batch_size: int = 128
    first_cycle: int = 50  # in steps; each later cycle is twice as long as the one before
    n_picks: int = 3  # the steps of greedy selection on each half of the held-out rows

    def variants_for(self, n_members: int) -> tuple[Variant, ...]:
        """Return the variants that each member trains. The smallest ensembles have fewer."""
        return self.variants[: n_members + 1]

    def survivors(self, errors: dict[Variant, list[float]]) -> list[Variant]:
        """Return the networks that get another cycle, given their held-out errors after each."""
        n_cycles = len(next(iter(errors.values())))
        stage = self.stages[min(n_cycles, len(self.stages)) - 1]
        improved = [
            variant
            for variant, (*earlier, last) in errors.items()
            if stage.min_gain is None or last < (1 - stage.min_gain) * min(earlier)
        ]
        return sorted(improved, key=lambda variant: errors[variant][-1])[: stage.max_networks]


RECIPE = Recipe()
