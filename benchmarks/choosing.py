"""The test errors behind docs/choosing.md: by number of rows, kind of noise and kind of target.

Usage: python benchmarks/choosing.py FOLDER

FOLDER holds the sets in REGRESSION and CLASSIFICATION as gzipped CSV files, each with a header and
the target last. Nothing is tuned. Every figure is a mean over three seeds, on one thread.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from fastnn import (
    AutoMLPClassifier,
    AutoMLPRegressor,
    BayesianMLPRegressor,
    MLPClassifier,
    MLPRegressor,
)

SEEDS = range(3)
REGRESSION = {"kin8nm": (50, 500, 5000), "power": (50, 500, 5000), "california": (50, 500, 5000)}
CLASSIFICATION = {"phoneme": (300, 3000), "magic": (300, 3000), "letter": (300, 3000)}
ADAM = {"hidden_layer_sizes": (64, 64), "learning_rate_init": 0.003, "standardize": True}
ADAM |= {"early_stopping": True, "scoring": "loss"}
LBFGS = {"hidden_layer_sizes": 32, "solver": "lbfgs", "alpha": 1, "standardize": True}


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")


def seeded(model, seed):
    return clone(model).set_params(random_state=seed)


def relative_rmse(model, X, y):
    return root_mean_squared_error(y, model.predict(X)) / y.std()


def cross_entropy(model, X, y):
    return log_loss(y, model.predict_proba(X), labels=model.classes_)


def by_rows(folder, sets, models, error):
    """Print each model's error on 2,000 test rows, and its mean time on the most rows."""
    print_header("set", "rows", *models)
    seconds = dict.fromkeys(models, 0.0)
    for name, sizes in sets.items():
        table = pd.read_csv(folder / f"{name}.csv.gz")
        X, y = table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy()
        strata = y if error is cross_entropy else None
        for size in sizes:
            errors = dict.fromkeys(models, 0.0)
            for seed in SEEDS:
                X_train, X_test, y_train, y_test = train_test_split(
                    X, y, train_size=size, test_size=2000, stratify=strata, random_state=seed
                )
                for title, model in models.items():
                    start = time.process_time()
                    fitted = seeded(model, seed).fit(X_train, y_train)
                    if size == max(sizes):
                        seconds[title] += (time.process_time() - start) / len(SEEDS) / len(sets)
                    errors[title] += error(fitted, X_test, y_test) / len(SEEDS)
            print_row(name, f"{size:,}", *(f"{value:.3f}" for value in errors.values()))
    print_row("seconds per fit", f"{max(sizes):,}", *(f"{s:.2f}" for s in seconds.values()))


def interval(model, X):
    """Return the ends of a 90% prediction interval."""
    if hasattr(model, "predict_interval"):
        return model.predict_interval(X, confidence_level=0.9).T
    if getattr(model, "loss", None) == "quantile":
        return model.predict(X).T
    mean, std = model.predict(X, return_std=True)
    return mean + norm.ppf([[0.05], [0.95]]) * std


def by_noise():
    """Print the coverage of 90% intervals, where the noise grows tenfold along one feature."""
    models = {
        "Adam, squared error": MLPRegressor(**ADAM),
        "Adam, Gaussian loss": MLPRegressor("gaussian", **ADAM),
        "Adam, quantile loss": MLPRegressor("quantile", quantile=[0.05, 0.95], **ADAM),
        "Bayesian": BayesianMLPRegressor(),
        "AutoMLP": AutoMLPRegressor(),
    }
    print_header("model", "all rows", "least noisy fifth", "noisiest fifth", "mean width")
    for title, model in models.items():
        results = []
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            X = rng.uniform(size=(12_000, 4))
            y = np.sin(4 * X[:, 1]) + X[:, 2] * X[:, 3] + rng.normal(0, 0.05 + 0.45 * X[:, 0])
            low, high = interval(seeded(model, seed).fit(X[:2000], y[:2000]), X[2000:])
            inside, level = (low <= y[2000:]) & (y[2000:] <= high), X[2000:, 0]
            parts = inside, inside[level < 0.2], inside[level > 0.8], high - low
            results.append([part.mean() for part in parts])
        *coverages, width = np.mean(results, axis=0)
        print_row(title, *(f"{coverage:.0%}" for coverage in coverages), f"{width:.2f}")


def by_target():
    """Print the error against the true mean of counts and costs, and the negative predictions."""
    print_header("target and model", "relative RMSE", "negative predictions")
    for target, loss in ("counts", "poisson"), ("costs", "gamma"):
        models = {
            "Adam, squared error": MLPRegressor(**ADAM),
            f'Adam, `loss="{loss}"`': MLPRegressor(loss, **ADAM),
            f'boosting, `loss="{loss}"`': HistGradientBoostingRegressor(loss, early_stopping=True),
        }
        for title, model in models.items():
            results = []
            for seed in SEEDS:
                rng = np.random.default_rng(seed)
                X = rng.uniform(-1, 1, (20_000, 6))
                mean = np.exp(-2 + 2 * X[:, 0] + X[:, 1] ** 2 + X[:, 2] * X[:, 3])
                y = rng.poisson(mean) if loss == "poisson" else rng.gamma(1, mean)
                predicted = seeded(model, seed).fit(X[:10_000], y[:10_000]).predict(X[10_000:])
                error = root_mean_squared_error(mean[10_000:], predicted) / mean.mean()
                results.append([error, np.mean(predicted < 0)])
            error, negative = np.mean(results, axis=0)
            print_row(f"{target}: {title}", f"{error:.2f}", f"{negative:.1%}")


def main(folder):
    """Print the four Markdown tables."""
    regressors = {
        "Bayesian": BayesianMLPRegressor(),
        "L-BFGS": MLPRegressor(**LBFGS),
        "Adam": MLPRegressor(**ADAM),
        "AutoMLP": AutoMLPRegressor(),
        "boosting": HistGradientBoostingRegressor(),
    }
    classifiers = {
        "L-BFGS": MLPClassifier(**LBFGS),
        "Adam": MLPClassifier(**ADAM),
        "AutoMLP": AutoMLPClassifier(),
        "boosting": HistGradientBoostingClassifier(early_stopping=True),
    }
    by_rows(folder, REGRESSION, regressors, relative_rmse)
    by_rows(folder, CLASSIFICATION, classifiers, cross_entropy)
    by_noise()
    by_target()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main(Path(sys.argv[1]))
