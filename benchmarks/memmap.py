"""Peak anonymous memory of training and predicting on a file of 4 million x 256 float32 values.

    python benchmarks/memmap.py [rows]

It needs Linux, and 4.1 GB in the temporary folder. Each case runs in a new process, so its
figure includes the interpreter, the libraries and the labels.
"""

import re
import sys
import tempfile
import time
import warnings
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import fastnn

N_COLUMNS, N_CLASSES, BLOCK = 256, 10, 50_000
CASES = [
    ("MLPClassifier", {}),
    ("MLPClassifier", {"standardize": True, "early_stopping": True, "scoring": "f1_macro"}),
    ("MLPRegressor", {"solver": "lbfgs", "hidden_layer_sizes": 8}),
    ("Perceptron", {"early_stopping": True}),
]


def write(folder, n_rows):
    rng = np.random.default_rng(0)
    teacher = rng.standard_normal((N_COLUMNS, N_CLASSES), np.float32)
    with open(folder / "X", "wb") as X, open(folder / "y", "wb") as y:
        for first in range(0, n_rows, BLOCK):
            rows = rng.random((min(BLOCK, n_rows - first), N_COLUMNS), np.float32) - 0.5
            rows.tofile(X)
            (rows @ teacher).argmax(axis=1).astype(np.int64).tofile(y)


def run(folder, name, parameters):
    warnings.simplefilter("ignore")  # one epoch does not converge
    X = np.memmap(folder / "X", np.float32, "r").reshape(-1, N_COLUMNS)
    y = np.fromfile(folder / "y", np.int64)
    getattr(fastnn, name)(max_iter=1, random_state=0, **parameters).fit(X, y).predict(X)


def peak_megabytes(*arguments):
    """Measure from outside: the kernel's own high-water mark counts the file's pages too."""
    process, peak = get_context("spawn").Process(target=run, args=arguments), 0
    process.start()
    status = Path(f"/proc/{process.pid}/status")
    while found := re.search(r"RssAnon:\s+(\d+)", status.read_text()):
        peak = max(peak, int(found[1]))
        time.sleep(0.002)
    process.join()
    if process.exitcode:
        raise SystemExit(f"{arguments[1]} failed.")
    return peak * 1024 / 1e6


def main(n_rows=4_000_000):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), n_rows)
        print(f"`fit` and `predict` on a file of {4 * n_rows * N_COLUMNS / 1e9:.1f} GB\n")
        print("| Estimator | Peak anonymous memory |\n|---|--:|")
        for name, parameters in CASES:
            peak = peak_megabytes(Path(folder), name, parameters)
            options = ", ".join(f"{key}={value!r}" for key, value in parameters.items())
            print(f"| `{name}({options})` | {peak:.0f} MB |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
