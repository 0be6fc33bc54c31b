"""Ablations of the AutoMLP recipe: the loss after each change, divided by the loss before.

It reads the business, TabArena and small tables of raw_tables.py, except for the slowest to fit,
and two more tables with added columns of noise.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
from raw_tables import GROUPS, load, measure
from scipy.stats import gmean

from fastnn._auto import encoding, ensemble, numeric_features, recipe

SLOWEST = ("diamonds", "nycflights", "hotel_rates", "digits", "california_messy")
TABLES = {
    name: (table, 0)
    for table in f"{GROUPS['business']} {GROUPS['tabarena']} {GROUPS['small']}".split()
    if (name := table.split("/")[1] if "/" in table else table) not in SLOWEST
} | {f"{table} with noise": (table, 20) for table in ("concrete", "phoneme")}
VARIANTS, STAGES = recipe.RECIPE.variants, recipe.RECIPE.stages


def changed(**changes):
    return patch.object(recipe, "RECIPE", recipe.RECIPE._replace(**changes))


def each_variant(**changes):
    return changed(variants=tuple(variant._replace(**changes) for variant in VARIANTS))


CHANGES = {
    "only the first variant": changed(variants=VARIANTS[:1]),
    "only the best snapshot on each half": changed(n_picks=1),
    "no more than four cycles": changed(stages=(*STAGES[:3], recipe.Stage(0))),
    "no scaling by importance": each_variant(importance_power=0),
    "no column is left out": patch.object(
        ensemble.EnsembleTrainer, "_gains_from_dropping_columns", lambda *_: False
    ),
    "no lasso": each_variant(lasso=0),
    "no linear path": changed(n_linear_units=0),
    "no piecewise-linear encoding": patch.object(numeric_features, "_BIN_GAIN", 0.0),
    "at most 48 one-hot features for a column": patch.object(encoding, "_TOTAL_ONE_HOT", 0),
}


def losses(folder: Path, n_splits: int) -> np.ndarray:
    """Return each table's mean test loss."""
    tables = (load(folder, *table) for table in TABLES.values())
    runs = [[measure("AutoMLP", table, seed)[0] for seed in range(n_splits)] for table in tables]
    return np.mean(runs, axis=1)


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=1)
    arguments = parser.parse_args()

    usual, tables = losses(arguments.folder, arguments.splits), list(TABLES)
    print("| change | geometric mean | best | worst |\n|---|--:|---|---|")
    for name, change in CHANGES.items():
        with change:
            ratios = losses(arguments.folder, arguments.splits) / usual
        ends = " | ".join(f"{ratios[i]:.2f} {tables[i]}" for i in ratios.argsort()[[0, -1]])
        print(f"| {name} | {gmean(ratios):.3f} | {ends} |", flush=True)


if __name__ == "__main__":
    main()
