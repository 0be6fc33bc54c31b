"""Whole fits with solver="lbfgs" on scikit-learn's small data sets, beside scikit-learn's own.

The two libraries follow the same path until rounding separates them, and may then stop after
different numbers of iterations. So each figure is a total over several seeds.
"""

import warnings
from time import perf_counter, sleep

import numpy as np
from scipy.stats import gmean
from sklearn import datasets, neural_network
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import fastnn

SEEDS = range(5)


def timed_fit(library, name, X, y, **options):
    """Return the least time of three fits, and the final loss."""
    model = getattr(library, name)(solver="lbfgs", **options)
    seconds = []
    for _ in range(3):
        start = perf_counter()
        model.fit(X, y)
        seconds.append(perf_counter() - start)
    return min(seconds), model.loss_


def main() -> None:
    """Print a Markdown table. scikit-learn gets whichever number of BLAS threads suits it."""
    print("| data | units | scikit-learn, ms | fastnn, ms | speed-up | ratio of the losses |")
    print("|---" + "|--:" * 5 + "|")
    speed_ups = []
    for data in "iris", "wine", "breast_cancer", "diabetes", "digits":
        X, y = getattr(datasets, f"load_{data}")(return_X_y=True)
        name, y = ("MLPRegressor", scale(y)) if data == "diabetes" else ("MLPClassifier", y)
        for units in 100, 16:
            results = []
            for seed in SEEDS:
                options = {"hidden_layer_sizes": units, "random_state": seed}
                theirs = []
                for n_threads in 1, None:
                    with threadpool_limits(n_threads, "blas"):
                        theirs.append(timed_fit(neural_network, name, scale(X), y, **options))
                sleep(0.2)  # BLAS's idle threads spin for a while, and would take a core.
                results.append([*min(theirs), *timed_fit(fastnn, name, scale(X), y, **options)])
            their_time, their_loss, our_time, our_loss = np.mean(results, axis=0)
            speed_ups.append(their_time / our_time)
            print(
                f"| {data} | {units} | {1e3 * their_time:.1f} | {1e3 * our_time:.1f} | "
                f"{speed_ups[-1]:.1f} | {our_loss / their_loss:.2f} |"
            )
    print(f"| geometric mean | | | | {gmean(speed_ups):.1f} | |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
