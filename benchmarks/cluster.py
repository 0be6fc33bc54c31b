"""Scaling, the cost of a round trip and the accuracy of `fastnn.dask`, as Markdown.

    python benchmarks/cluster.py [FASHION_MNIST_FOLDER]

It starts two one-thread workers on this machine, and needs two idle cores.
"""

import argparse
import runpy
import warnings
from functools import partial
from pathlib import Path
from timeit import timeit
from unittest.mock import patch

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import fastnn.dask
from fastnn import MLPClassifier, MLPRegressor
from fastnn._cluster import data
from fastnn._estimators.data import FitArguments

N_FEATURES, HIDDEN, EPOCHS = 256, (256, 256), 15


def evaluation(client, n_rows, n_chunks):
    """Put data on the workers, and return a function that computes one loss and gradient."""
    rng = da.random.default_rng(0)
    X = rng.random((n_rows, N_FEATURES), np.float32, chunks=(-(-n_rows // n_chunks), -1))
    X, model = client.persist(X), MLPRegressor(hidden_layer_sizes=HIDDEN, solver="lbfgs")
    wait(X)
    client.rebalance()
    rows = data.ClusterDataset(client, model, FitArguments(X, X[:, 0], None), True)
    model._check_parameters()
    problem, backend, _ = model._build_problem(rows, None, np.random.RandomState(0))
    return partial(backend.objective(problem).value_and_gradient, problem.network.weights)


def median_seconds(*functions):
    """Time the functions by turns, so that the machine's drift affects them alike."""
    return np.median([[timeit(f, number=1) for f in functions] for _ in range(9)], axis=0)


def report_accuracy(folder):
    load = runpy.run_path(str(Path(__file__).parents[1] / "examples/fashion_mnist.py"))["load"]
    (X, y), test = load(folder, "train"), load(folder, "t10k")
    print(f"\n| Adam on Fashion-MNIST, 784-100-10, {EPOCHS} epochs | Test accuracy | Range |")
    print("|---|--:|--:|")
    models = [MLPClassifier(max_iter=EPOCHS, random_state=seed) for seed in range(3)]
    report_scores("one machine", [model.fit(X, y).score(*test) for model in models])
    for n_chunks, is_sorted in (8, False), (64, False), (2, True), (20, True):
        rows = np.argsort(y) if is_sorted else slice(None)
        spread = da.from_array(X[rows], chunks=(-(-len(X) // n_chunks), -1))
        scores = [fastnn.dask.fit(model, spread, y[rows]).score(*test) for model in models]
        report_scores(f"{n_chunks} chunks" + is_sorted * ", sorted by class", scores)


def report_scores(name, scores):
    print(
        f"| {name} | {np.mean(scores):.2%} | {min(scores):.2%} to {max(scores):.2%} |", flush=True
    )


def report_estimate(round_trips, row_seconds):
    print("\n| Workers | Round trip | Faster than one core from | Half of the ideal speed from |")
    print("|--:|--:|--:|--:|")
    for workers, seconds in round_trips.items():
        sizes = seconds / row_seconds * np.array([1 / (1 - 1 / workers), workers])
        rounded = [float(f"{rows:.2g}") for rows in sizes]
        cells = [f"{rows:,.0f} rows ({4 * rows * N_FEATURES / 1e9:.2g} GB)" for rows in rounded]
        print(f"| {workers} | {1000 * seconds:,.0f} ms | {' | '.join(cells)} |")


def simulated_round_trip(client, n_workers):
    """Time a round trip with one task for each of `n_workers`, all run by the two real workers."""
    threads = dict.fromkeys(client.nthreads(), n_workers // 2)
    with patch.object(client, "nthreads", lambda: threads), patch.object(data, "_MIN_ROWS", 1):
        return median_seconds(evaluation(client, n_workers, n_workers))[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fashion_mnist", nargs="?", type=Path, help="the folder of its IDX files")
    parser.add_argument("--rows", type=int, default=200_000, help="in the test of scaling")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # of too few epochs, and of data sent from the client
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    )
    with cluster, Client(cluster) as client:
        if arguments.fashion_mnist:
            report_accuracy(arguments.fashion_mnist)
        round_trips = {n: simulated_round_trip(client, n) for n in (2, 10, 100)}
        small = median_seconds(evaluation(client, 100, 100))[0]
        # A single chunk keeps a single worker busy.
        one, two, many = median_seconds(
            *(evaluation(client, arguments.rows, n) for n in (1, 2, 100))
        )

    shape = "-".join(map(str, (N_FEATURES, *HIDDEN, 1)))
    print(f"\n| One loss and gradient of a {shape} network | Time |\n|---|--:|")
    print(f"| {arguments.rows:,} rows, one worker | {one:.2f} s |")
    print(f"| {arguments.rows:,} rows, two workers | {two:.2f} s ({one / two:.2f} times as fast) |")
    print(f"| the same in 100 chunks | {many:.2f} s ({one / many:.2f} times as fast) |")
    print(f"| a round trip alone: 100 chunks of one row | {1000 * small:.0f} ms |")
    report_estimate(round_trips, (one - round_trips[2]) / arguments.rows)


if __name__ == "__main__":
    main()
