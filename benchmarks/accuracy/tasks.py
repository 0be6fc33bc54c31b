"""The tasks: data, a network, and the validation error that counts as good enough."""

import gzip
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.datasets import load_digits
from sklearn.preprocessing import scale
from surrogates import DOMAINS, borehole

BATCH = 128
IMAGES = Path("/usr/share/datasets/fashion-mnist")  # from Debian's dataset-fashion-mnist


@dataclass(frozen=True)
class Task:
    """The error is the RMSE of a standardised target, or the log loss."""

    name: str
    hidden: tuple[int, ...]
    target: float
    n_classes: int = 0  # 0 for regression
    activation: str = "relu"


# Each target is a little above the best error of tuned Adam on its worst seed, so that every
# library can reach it. The smooth function's is within reach of L-BFGS.
TASKS = [
    Task("concrete", (64, 64), 0.32),
    Task("digits", (100,), 0.09, 10),
    Task("kin8nm", (64, 64), 0.28),
    Task("california", (64, 64), 0.44),
    Task("letter", (64, 64), 0.18, 26),
    Task("borehole", (24, 24), 0.005, activation="tanh"),
    Task("fashion-mnist", (256, 128), 0.35, 10),
]


@cache
def load(task: Task, folder: Path | None) -> tuple[np.ndarray, ...]:
    """Return the training X and y, in whole batches, and the validation X and y."""
    if task.name == "digits":
        X, y = load_digits(return_X_y=True)
    elif task.name == "borehole":
        X = np.random.default_rng(0).uniform(*DOMAINS[borehole], (2560, 8))
        y = borehole(*X.T)
    elif task.name == "fashion-mnist":
        X = _read_idx("images-idx3", 16).reshape(-1, 784) / np.float32(255)
        y = _read_idx("labels-idx1", 8)
    else:
        table = pd.read_csv((folder or Path()) / f"{task.name}.csv.gz")
        X, y = table.iloc[:, :-1].to_numpy(float), table.iloc[:, -1].to_numpy()
    X = X if task.name == "fashion-mnist" else scale(X)
    y = np.unique(y, return_inverse=True)[1] if task.n_classes else scale(y).astype(np.float32)
    order = np.random.RandomState(0).permutation(len(y))
    training, validation = np.split(order, [int(0.8 * len(y)) // BATCH * BATCH])
    X = X.astype(np.float32)
    return X[training], y[training], X[validation], y[validation]


def _read_idx(name: str, header_bytes: int) -> np.ndarray:
    content = gzip.decompress((IMAGES / f"train-{name}-ubyte.gz").read_bytes())
    return np.frombuffer(content, np.uint8, offset=header_bytes)


def error(task: Task, weights: list, biases: list, X: np.ndarray, y: np.ndarray) -> float:
    """Score any library's network with the same NumPy code."""
    for W, b in zip(weights[:-1], biases, strict=False):
        X = X @ W + b
        X = np.tanh(X) if task.activation == "tanh" else np.maximum(X, 0)
    logits = X @ weights[-1] + biases[-1]
    if task.n_classes:
        return float(-log_softmax(logits, axis=1)[np.arange(len(y)), y].mean())
    return float(np.sqrt(np.mean((logits[:, 0] - y) ** 2)))
