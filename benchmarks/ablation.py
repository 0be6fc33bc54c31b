"""What each part of the AutoMLP recipe is worth: the error after a change, over that before.

It reads the tables that raw_tables.py reads, and trains two members to save time.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
from raw_tables import CHOSEN_ON, kind_of, load, score
from scipy.stats import gmean

import fastnn
from fastnn._auto import encoding, ensemble, relevance


def recipe(**changes):
    return patch.object(ensemble, "RECIPE", ensemble.RECIPE._replace(**changes))


CHANGES = {
    "no ramps": patch.object(encoding, "_RAMP_GAIN", 0.0),
    "no scale for each column": patch.object(relevance, "_POWER", 0.0),
    "no label smoothing": recipe(label_smoothing=0.0),
    "dropout 0.1": recipe(dropout=0.1),
    "weight decay 0.05": recipe(weight_decay=0.05),
    "three layers of 128": recipe(hidden=(128, 128, 128)),
    "SELU": recipe(activation="selu"),
}


def errors(folder: Path, n_splits: int) -> np.ndarray:
    """Return each table's mean test error."""
    means = []
    for table in CHOSEN_ON.split():
        model = getattr(fastnn, "AutoMLP" + kind_of(table))(2, random_state=0)
        X, y = load(folder, table)
        means.append(np.mean([score(model, X, y, seed)[0] for seed in range(n_splits)]))
    return np.array(means)


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()

    usual, tables = errors(arguments.folder, arguments.splits), CHOSEN_ON.split()
    print("| change | geometric mean | best | worst |\n|---|--:|---|---|")
    for name, change in CHANGES.items():
        with change:
            ratios = errors(arguments.folder, arguments.splits) / usual
        ends = " | ".join(f"{ratios[i]:.2f} {tables[i]}" for i in ratios.argsort()[[0, -1]])
        print(f"| {name} | {gmean(ratios):.3f} | {ends} |", flush=True)


if __name__ == "__main__":
    main()
