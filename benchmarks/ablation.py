"""Ablations of the AutoMLP recipe: the loss after each change, divided by the loss before.

It reads some of the tables that raw_tables.py reads, two of them with added columns of noise.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
from raw_tables import load, measure
from scipy.stats import gmean

from fastnn._auto import numeric_features, recipe

TABLES = {
    "Computers": ("Ecdat/Computers/price", 0),
    "mlc_churn": ("modeldata/mlc_churn/churn", 0),
    "car_prices": ("modeldata/car_prices/Price", 0),
    "energy": ("energy", 0),
    "concrete with noise": ("concrete", 20),
    "phoneme with noise": ("phoneme", 20),
}
VARIANTS = recipe.RECIPE.variants


def changed(**changes):
    return patch.object(recipe, "RECIPE", recipe.RECIPE._replace(**changes))


CHANGES = {
    "no lasso": changed(variants=tuple(variant._replace(lasso=0) for variant in VARIANTS)),
    "only the first variant": changed(variants=VARIANTS[:1]),
    "no column is left out": changed(significance=-1e9),
    "one screening fit": changed(n_screening_fits=1),
    "no piecewise-linear encoding": patch.object(numeric_features, "_BIN_GAIN", 0.0),
}


def losses(folder: Path, n_splits: int) -> np.ndarray:
    """Return each table's mean test loss."""
    tables = (load(folder, *table) for table in TABLES.values())
    runs = [[measure("AutoMLP", *table, seed)[0] for seed in range(n_splits)] for table in tables]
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
        print(f"| {name} | {gmean(ratios):.2f} | {ends} |", flush=True)


if __name__ == "__main__":
    main()
