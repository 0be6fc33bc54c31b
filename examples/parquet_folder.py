"""Train on a folder of Parquet files, on a Dask cluster.

    python examples/parquet_folder.py [FOLDER] [--target COLUMN] [--scheduler ADDRESS]

Without a folder it writes scikit-learn's digits, with a file for each digit: the worst order for
training on parts. Without a scheduler it starts two workers here. It needs dask[complete].
"""

import argparse
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.dataframe as dd
from distributed import Client, LocalCluster
from sklearn.datasets import load_digits

import fastnn.dask
from fastnn import MLPClassifier


def write_digits(folder):
    for digit, rows in load_digits(as_frame=True).frame.groupby("target"):
        rows.to_parquet(Path(folder) / f"{digit}.parquet")
    return folder


def train(folder, target="target"):
    """Return the accuracy on a fifth of the rows, which training does not see."""
    training, test = dd.read_parquet(folder).random_split([0.8, 0.2], random_state=0)
    model = MLPClassifier(
        standardize=True,
        early_stopping=True,
        n_iter_no_change=3,
        batch_size=32,
        learning_rate_init=0.01,
        random_state=0,
    )
    fastnn.dask.fit(model, training.drop(columns=target), training[target])
    print(f"Stopped after {model.n_iter_} epochs, at {model.best_validation_score_:.1%} held out")

    predicted = fastnn.dask.predict(model, test.drop(columns=target))
    return (predicted == test[target].to_dask_array()).mean().compute()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="its files have numeric columns and the target")
    parser.add_argument("--target", default="target")
    parser.add_argument("--scheduler")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = arguments.folder or write_digits(stack.enter_context(TemporaryDirectory()))
        cluster = arguments.scheduler or stack.enter_context(
            LocalCluster(n_workers=2, host="127.0.0.1", dashboard_address=None)
        )
        stack.enter_context(Client(cluster))
        print(f"Test accuracy: {train(folder, arguments.target):.1%}")


if __name__ == "__main__":
    main()
