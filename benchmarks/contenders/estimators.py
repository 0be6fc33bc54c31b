"""The tasks for a library with scikit-learn's API, timed as whole public calls."""

from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from cases import ALPHA, PREDICTOR, RATE, SEED, Case
from data import Matrix, load

from contenders import Run
from contenders.common import Layers, batches


class Estimators:
    """The tasks, given the modules that hold the MLPs and the perceptron."""

    def __init__(self, mlps: ModuleType, perceptrons: ModuleType) -> None:
        self.mlps, self.perceptrons = mlps, perceptrons

    def train(self, case: Case, X: Matrix, y: np.ndarray, threads: int) -> Run:
        """Time `fit`."""

        def run() -> Layers:
            model = self._mlp(case).fit(X, y)
            assert model.n_iter_ == case.epochs, f"stopped after {model.n_iter_} iterations"
            return model.coefs_, model.intercepts_

        return run

    lbfgs = train

    def partial_fit(self, case: Case, X: Matrix, y: np.ndarray, threads: int) -> Run:
        """Time one `partial_fit` per batch."""
        first, *rest = zip(batches(case, X), batches(case, y), strict=True)

        def run() -> Layers:
            model = self._mlp(case).partial_fit(*first, classes=np.arange(case.layers[-1]))
            for rows, labels in rest:
                model.partial_fit(rows, labels)
            return model.coefs_, model.intercepts_

        return run

    def resume(self, case: Case, X: Matrix, y: np.ndarray, threads: int) -> Run:
        """Time calls of `partial_fit` on a model that has had a few epochs."""
        is_ours = self.mlps.__name__ == "fastnn"
        model = self._mlp(replace(case, batch=200, lazy=is_ours))  # the quickest way there
        for _ in range(3):
            model.partial_fit(X, y, classes=[0, 1])
        model.set_params(batch_size="auto", **{"lazy_updates": case.lazy} if is_ours else {})
        starts = np.arange(case.epochs) * case.batch % case.rows
        calls = [(X[i : i + case.batch], y[i : i + case.batch]) for i in starts]

        def run() -> Layers:
            for rows, labels in calls:
                model.partial_fit(rows, labels)
            return model.coefs_, model.intercepts_

        return run

    def perceptron(self, case: Case, X: Matrix, y: np.ndarray, threads: int) -> Run:
        """Time the perceptron's `fit`."""
        options = {"average": case.average, "multi_class": "joint" if case.joint else "ovr"}
        if self.perceptrons.__name__ != "fastnn":  # the plain rule's accuracy is the reference
            options = {}

        def run() -> Layers:
            model = self.perceptrons.Perceptron(
                max_iter=case.epochs, tol=None, n_jobs=threads, random_state=SEED, **options
            ).fit(X, y)
            return [model.coef_.T], [model.intercept_]

        return run

    def predict(self, case: Case, X: Matrix, y: np.ndarray, threads: int) -> Run:
        """Time one `predict_proba` per batch."""
        (rows, labels), blocks = load(PREDICTOR), batches(case, X)
        if case.container == "list":
            blocks = [block.tolist() for block in blocks]
        elif case.container == "frame":
            names = [f"x{i}" for i in range(case.layers[0])]
            rows, *blocks = (pd.DataFrame(block, columns=names) for block in (rows, *blocks))
        model = self._mlp(PREDICTOR).fit(rows, labels)
        return lambda: [model.predict_proba(block) for block in blocks]

    def _mlp(self, case: Case) -> Any:
        return (self.mlps.MLPRegressor if case.regression else self.mlps.MLPClassifier)(
            hidden_layer_sizes=case.layers[1:-1],
            activation=case.activation,
            solver=case.solver,
            alpha=ALPHA,
            batch_size=case.batch,
            learning_rate_init=RATE,
            max_iter=case.epochs,
            shuffle=case.shuffle,
            tol=0,
            n_iter_no_change=case.epochs,
            random_state=SEED,
            **({"dropout": case.dropout} if case.dropout else {}),
            **({"lazy_updates": True} if case.lazy else {}),
            **({"precision": "bfloat16"} if case.bfloat16 else {}),
        )
