"""How many times faster eight starts of a small network train on two threads than on one."""

import warnings
from time import perf_counter

import numpy as np
from sklearn.datasets import make_friedman1

from fastnn import MLPRegressor


def main() -> None:
    """Print each solver's median ratio over nine pairs of fits."""
    X, y = make_friedman1(2000, noise=1, random_state=0)
    for solver, max_iter in ("adam", 100), ("lbfgs", 200), ("bfgs", 200), ("lm", 15):
        model = MLPRegressor(hidden_layer_sizes=20, solver=solver, max_iter=max_iter, n_init=8)
        seconds = []
        for n_threads in [1, 2] * 9:
            start = perf_counter()
            model.set_params(standardize=True, random_state=0, n_threads=n_threads).fit(X, y)
            seconds.append(perf_counter() - start)
        print(f"{solver}: {np.median(np.divide(seconds[::2], seconds[1::2])):.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
