"""How long each solver takes to reach the loss of scikit-learn's 1,000 L-BFGS iterations.

Usage: python benchmarks/solvers.py FOLDER

FOLDER holds concrete.csv.gz, kin8nm.csv.gz and phoneme.csv.gz, each with a header and the target
last. The networks have 20 tanh units. Every figure is the median over three seeds.
"""

import sys
import time
import warnings
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from sklearn import neural_network
from sklearn.preprocessing import scale

import fastnn

PROBLEMS = {"concrete": "MLPRegressor", "kin8nm": "MLPRegressor", "phoneme": "MLPClassifier"}
SOLVERS = ["bfgs", "lm", "lbfgs", "newton-cg", "cg", "gd", "adam"]
SEEDS = range(3)


def timed(model: Any, X: np.ndarray, y: np.ndarray) -> float:
    """Return the seconds that a fit takes."""
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def time_to_reach(model: Any, X: np.ndarray, y: np.ndarray, loss: float, budget: float) -> float:
    """Time a whole fit of just enough iterations, or return infinity past `budget` seconds."""
    iterations = 1
    while True:
        seconds = timed(model.set_params(max_iter=iterations), X, y)
        reached = np.flatnonzero(np.array(model.loss_curve_) <= loss)
        if len(reached):
            model.set_params(max_iter=reached[0] + 1)
            return min(timed(model, X, y) for _ in range(3 if seconds < 0.5 else 1))
        if seconds > budget or model.n_iter_ < iterations:
            return np.inf
        iterations = int(iterations * min(8, 1.2 * budget / seconds)) + 1


def main(folder: Path) -> None:
    """Print a Markdown table of how many times sooner than scikit-learn each solver gets there."""
    warnings.simplefilter("ignore")
    print(f"| set | weights | scikit-learn | {' | '.join(SOLVERS)} |")
    print("|---" + "|--:" * (2 + len(SOLVERS)) + "|")
    for name, estimator in PROBLEMS.items():
        table = np.loadtxt(folder / f"{name}.csv.gz", str, delimiter=",", skiprows=1)
        X, y = scale(table[:, :-1].astype(float)), table[:, -1]
        y = scale(y.astype(float)) if estimator == "MLPRegressor" else y
        budgets, speedups = [], {solver: [] for solver in SOLVERS}
        for seed in SEEDS:
            common = {"hidden_layer_sizes": (20,), "activation": "tanh", "random_state": seed}
            common |= {"tol": 0, "n_iter_no_change": np.inf, "max_fun": 10**6}
            peer = getattr(neural_network, estimator)(solver="lbfgs", max_iter=1000, **common)
            budgets.append(timed(peer, X, y))
            for solver in SOLVERS:
                model = getattr(fastnn, estimator)(solver=solver, **common)
                seconds = time_to_reach(model, X, y, peer.loss_, budgets[-1] / 2)
                speedups[solver].append(budgets[-1] / seconds)
        cells = [f"{median(s):.1f}x" if median(s) >= 2 else "under 2x" for s in speedups.values()]
        n_weights = len(model.network_.weights)
        print(
            f"| {name} | {n_weights:,} | {median(budgets):.2f} s | {' | '.join(cells)} |",
            flush=True,
        )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
