"""The AutoMLP estimators beside default gradient boosting, on 75/25 splits of raw tables.

Each table is FOLDER/NAME.csv.gz, with a header and a column `target`, or one that scikit-learn
bundles. CatBoost is shown as missing unless it is installed.
"""

import argparse
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn import datasets, ensemble
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import fastnn

CHOSEN_ON = "california concrete kin8nm power adult letter phoneme magic spambase"
CONFIRMED_ON = "diabetes breast_cancer digits wine iris energy wine_red sonar california_messy"
REGRESSIONS = "california concrete kin8nm power diabetes energy wine_red california_messy"
NAMES = ("AutoMLP", "CatBoost", "HistGradientBoosting")


def load(folder: Path, name: str) -> tuple[pd.DataFrame, pd.Series]:
    """Read a table as it comes."""
    if bundled := getattr(datasets, f"load_{name}", None):
        return bundled(return_X_y=True, as_frame=True)
    table = pd.read_csv(folder / f"{name}.csv.gz")
    return table, table.pop("target")


def kind_of(table: str) -> str:
    return "Regressor" if table in REGRESSIONS.split() else "Classifier"


def contender(name: str, kind: str, X: pd.DataFrame) -> tuple[Any, pd.DataFrame]:
    """Return a model with its defaults, and the table in the form that it needs."""
    text = list(X.select_dtypes(exclude="number"))
    if name == "AutoMLP":
        return getattr(fastnn, name + kind)(random_state=0), X
    if name == "HistGradientBoosting":
        return getattr(ensemble, name + kind)(random_state=0), X.astype(
            dict.fromkeys(text, "category")
        )
    import catboost

    options = {"cat_features": text, "verbose": False, "allow_writing_files": False}
    return getattr(catboost, name + kind)(**options), X


def measure(name: str, kind: str, X: pd.DataFrame, y: pd.Series, seed: int) -> list[float]:
    if name == "CatBoost" and not find_spec("catboost"):
        return [np.nan] * 3
    return score(*contender(name, kind, X), y, seed)


def score(model: Any, X: pd.DataFrame, y: pd.Series, seed: int) -> list[float]:
    """Return the test error, the log loss if there is one, and the seconds of the fit."""
    X, X_test, y, y_test = train_test_split(X, y, random_state=seed)
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    if not hasattr(model, "predict_proba"):
        return [root_mean_squared_error(y_test, model.predict(X_test)), np.nan, seconds]
    chances = model.predict_proba(X_test)
    error = np.mean(np.asarray(model.classes_)[chances.argmax(axis=1)] != y_test)
    return [error, log_loss(y_test, chances, labels=model.classes_), seconds]


def cell(error: float, loss: float, seconds: float) -> str:
    """Format one contender's result."""
    if np.isnan(error):
        return "missing"
    return f"{error:.3g}" + ("" if np.isnan(loss) else f" ({loss:.3f})")


def main() -> None:
    """Print a Markdown table of the means over the splits."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--confirm", action="store_true", help="use the tables not tuned on")
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()

    print(f"| set | {' | '.join(NAMES)} | AutoMLP / CatBoost |\n|---" + "|--:" * 4 + "|")
    results = []
    for table in (CONFIRMED_ON if arguments.confirm else CHOSEN_ON).split():
        X, y = load(arguments.folder, table)
        kind, seeds = kind_of(table), range(arguments.splits)
        means = np.mean([[measure(name, kind, X, y, s) for name in NAMES] for s in seeds], axis=0)
        cells = " | ".join(cell(*row) for row in means)
        print(f"| {table} | {cells} | {means[0, 0] / means[1, 0]:.2f} |", flush=True)
        results.append(means)
    errors, _, seconds = np.transpose(results)
    ratios = " | ".join(f"{gmean(errors[0] / row):.3f}" for row in errors[1:])
    print(f"| AutoMLP's error over theirs, geometric mean | | {ratios} | |")
    print(f"| seconds to fit them all once | {' | '.join(f'{s:.0f}' for s in seconds.sum(1))} | |")


if __name__ == "__main__":
    main()
