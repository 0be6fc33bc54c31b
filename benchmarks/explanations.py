"""How close `explain` comes to exact Shapley values, and how long it takes.

Usage: python benchmarks/explanations.py FOLDER

FOLDER holds public tables as SET.csv.gz, with a header and the target last.
"""

import sys
import warnings
from math import comb
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fastnn import AutoMLPClassifier, AutoMLPRegressor, MLPRegressor, explain

EIGHT_COLUMNS = "california", "concrete", "energy", "kin8nm"
N_ROWS, N_BACKGROUND, MAX_TRAINING_ROWS = 30, 100, 4000


def shapley_values(model: Any, row: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Try every subset of the row's columns, with the others taken from each background row."""
    n = len(row)
    subsets = (np.arange(2**n)[:, np.newaxis] >> np.arange(n)) % 2 == 1
    mixed = np.where(subsets[:, np.newaxis], row, background).reshape(-1, n)
    means = model.predict(mixed).reshape(2**n, -1).mean(axis=1)
    values = np.empty(n)
    for j in range(n):
        without = np.flatnonzero(~subsets[:, j])
        weights = [1 / (n * comb(n - 1, size)) for size in subsets[without].sum(axis=1)]
        values[j] = (means[without + 2**j] - means[without]) @ weights
    return values


def accuracy(folder: Path) -> None:
    """Print the correlation over all the rows and columns, for rows held out of training."""
    for name in EIGHT_COLUMNS:
        table = pd.read_csv(folder / f"{name}.csv.gz").dropna().sample(frac=1, random_state=0)
        rows, training = np.split(table.to_numpy(float)[: N_ROWS + MAX_TRAINING_ROWS], [N_ROWS])
        rows, X, y = rows[:, :-1], training[:, :-1], training[:, -1]
        for model in (
            MLPRegressor(hidden_layer_sizes=(64, 64), standardize=True),
            AutoMLPRegressor(),
        ):
            model.set_params(random_state=0).fit(X, y)
            exact = [shapley_values(model, row, X[:N_BACKGROUND]) for row in rows]
            found = explain(model, rows, X[:N_BACKGROUND]).values
            correlation = np.corrcoef(found.ravel(), np.ravel(exact))[0, 1]
            print(f"{name}, {type(model).__name__}: correlation {correlation:.3f}", flush=True)


def speed(folder: Path) -> None:
    """Print the median time of a call, for the default AutoMLP on a data frame."""
    table = pd.read_csv(folder / "adult.csv.gz")
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    model = AutoMLPClassifier(random_state=0).fit(X, y)
    background = X.sample(N_BACKGROUND, random_state=0)
    for n_rows in 1, 5, 10, 100, 1000:
        rows, times = X[:n_rows], []
        for _ in range(3 if n_rows > 10 else 21):
            start = process_time()
            explain(model, rows, background)
            times.append(process_time() - start)
        print(f"adult, {n_rows} rows: {1000 * np.median(times) / n_rows:.2f} ms a row", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        speed(Path(sys.argv[1]))
        accuracy(Path(sys.argv[1]))
