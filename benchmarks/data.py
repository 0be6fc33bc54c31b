"""The data of each case: a public set if there is a folder of them, or else generated."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from cases import SEED, Case
from scipy import sparse

Matrix = Any  # a C-ordered array, or a CSR matrix
SAMPLE = 2_000  # rows that a run is scored on


def load(case: Case, folder: Path | None = None, seed: int = 1) -> tuple[Matrix, np.ndarray]:
    """Return X and y. Classes are integers from 0; a single regression target is a vector."""
    if case.words:
        X, y = load(case.plain(), folder, seed)
        places = np.sort(np.random.default_rng(SEED).choice(case.layers[0], case.words, False))
        return sparse.csr_matrix(
            (X.data, places[X.indices], X.indptr), (case.rows, case.layers[0])
        ), y
    if case.dataset and folder:
        X, y = _read(folder / case.dataset, case.layers[0])
        if X.shape != (case.rows, case.layers[0]):
            raise ValueError(f"{case.dataset} has the unexpected shape {X.shape}")
    else:
        X, y = _generate(case, seed)
    if case.density:
        X = sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape, dtype=case.dtype)
    else:
        X = np.ascontiguousarray(X, dtype=case.dtype)
    return X, y.astype(case.dtype if case.regression else np.int64)


def sample(case: Case, X: Matrix, y: np.ndarray) -> tuple[Matrix, np.ndarray]:
    """Return rows to score a model on: unseen ones where possible, as short runs memorise more."""
    if case.dataset:
        return X[:SAMPLE], y[:SAMPLE]
    return load(replace(case, rows=SAMPLE), seed=2)


def _read(path: Path, n_features: int) -> tuple[Matrix, np.ndarray]:
    """Read a two-class svmlight file as it is, or a regression CSV file, standardised."""
    if ".svmlight" in path.suffixes:
        from sklearn.datasets import load_svmlight_file

        X, y = load_svmlight_file(str(path), n_features=n_features)
        return X, y == y.max()
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    table = (table - table.mean(axis=0)) / table.std(axis=0)
    return table[:, :-1], table[:, -1]


def _generate(case: Case, seed: int) -> tuple[Matrix, np.ndarray]:
    """Make a problem that is quick to learn but noisy, so that the updates never stop."""
    # Separate generators make a short run's rows the first of the full run's.
    truth = np.random.default_rng(SEED)
    inputs, targets = np.random.default_rng(seed).spawn(2)
    n_features, n_outputs = case.layers[0], case.layers[-1]
    if case.density:
        X = sparse.random(case.rows, n_features, case.density, format="csr", random_state=inputs)
        X.data[:] = 1
        signal = X @ truth.standard_normal(n_features)
        return X, signal + targets.normal(0, signal.std() / 2, case.rows) > np.median(signal)

    directions = np.linalg.qr(truth.standard_normal((n_features, n_outputs)))[0].astype(np.float32)
    X = inputs.standard_normal((case.rows, n_features), dtype=np.float32)
    if case.regression:
        y = np.sin(2 * X @ directions) + targets.normal(0, 0.1, (case.rows, n_outputs))
        return X, y.squeeze()
    y = targets.integers(n_outputs, size=case.rows)
    X += (2.5 * directions.T)[y]
    return X, y
