"""Check every contender's results by the same rule, so that none wins by not learning."""

from typing import Any

import numpy as np
from cases import Case
from data import SAMPLE, Matrix, sample
from scipy.special import expit, log_softmax, ndtr

ACTIVATIONS = {
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "logistic": expit,
    "gelu": lambda z: z * ndtr(z),
    "silu": lambda z: z * expit(z),
}

Score = float | np.ndarray


def score(case: Case, X: Matrix, y: np.ndarray, outcome: Any) -> Score:
    """Reduce a run's outcome to a loss, an accuracy, or a sample of its predictions."""
    if case.task == "predict":
        return np.concatenate([np.asarray(block)[:SAMPLE] for block in outcome[:SAMPLE]])[:SAMPLE]
    if case.task == "hessian":
        return np.asarray(outcome[-1])
    weights, biases = ([np.asarray(array) for array in arrays] for arrays in outcome)
    X, y = sample(case, X, y)
    z = X @ weights[0] + biases[0]
    for weight, bias in zip(weights[1:], biases[1:], strict=True):
        z = ACTIVATIONS[case.activation](z) @ weight + bias
    return _accuracy(z, y) if case.task in ("perceptron", "resume") else _loss(case, z, y)


def check(case: Case, found: Score, expected: Score, *, longer: bool) -> None:
    """Compare a score with scikit-learn's on the short run, which a `longer` run may beat."""
    if case.task == "predict":
        np.testing.assert_allclose(found, expected, atol=0.01)
    elif case.task == "hessian":
        np.testing.assert_allclose(found, expected, atol=1e-10)
    elif case.task in ("perceptron", "resume"):
        slack = 0.05 if case.task == "perceptron" else 0.02
        assert found >= expected - slack, f"accuracy {found:.3f}, scikit-learn's {expected:.3f}"
    else:
        excess = found - expected if longer else abs(found - expected)
        assert excess <= 0.1 * expected + 0.002, f"loss {found:.4f}, scikit-learn's {expected:.4f}"


def _loss(case: Case, z: np.ndarray, y: np.ndarray) -> float:
    if case.regression:
        return float(np.mean((z - y.reshape(z.shape)) ** 2) / 2)
    if z.shape[1] == 1:
        return float(np.mean(np.logaddexp(0, z[:, 0]) - y * z[:, 0]))
    return float(-np.mean(log_softmax(z, axis=1)[np.arange(len(y)), y]))


def _accuracy(z: np.ndarray, y: np.ndarray) -> float:
    if z.shape[1] > 1:
        return float(np.mean(z.argmax(axis=1) == y))
    # On noisy data a perceptron's threshold swings with its last few mistakes, so cut where the
    # classes get their true proportions. Splitting ties keeps a constant from scoring the majority.
    ranks = z[:, 0].argsort().argsort()
    return float(np.mean((ranks >= np.sum(y == 0)) == y))
