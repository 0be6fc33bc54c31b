"""The perceptron and its variants in plain Python, with nothing lazy and nothing scaled."""

from types import SimpleNamespace

import numpy as np


def train(X, y, epochs, *, multi_class="ovr", **options):
    """Train on classes 0, 1, ... in row order."""
    n_classes = y.max() + 1
    if n_classes == 2:
        problems = [[1]]
    elif multi_class == "joint":
        problems = [list(range(n_classes))]
    else:
        problems = [[label] for label in range(n_classes)]
    runs = [_train_problem(X, y, classes, epochs, **options) for classes in problems]
    weights = np.vstack([run[0] for run in runs])
    return SimpleNamespace(
        coef=weights[:, :-1],
        intercept=weights[:, -1],
        mistakes=np.sum([run[1] for run in runs], axis=0).tolist(),
        losses=np.array([run[2] for run in runs]),
    )


def _direction(scores, classes, label):
    """The signs with which a mistake adds the row to each unit."""
    if len(classes) == 1:
        return np.array([1.0 if label == classes[0] else -1.0])
    rival = max((c for c in classes if c != label), key=lambda c: scores[c])
    return np.eye(len(classes))[label] - np.eye(len(classes))[rival]


def _train_problem(
    X, y, classes, epochs, *, eta0=1, l1=0, l2=0, average=False, pocket=False, fit_intercept=True,
    sample_weight=None, lazy=False,
):  # fmt: skip
    X = np.column_stack([X, np.full(len(X), float(fit_intercept))])
    importance = np.ones(len(X)) if sample_weight is None else sample_weight
    w = np.zeros((len(classes), X.shape[1]))
    coef, paid, due, total = w[:, :-1], np.zeros_like(w[:, :-1]), 0, np.zeros_like(w)

    def errors():
        scores = X @ w.T
        if len(classes) == 1:
            return importance @ ((scores[:, 0] > 0) != (y == classes[0]))
        return importance @ (scores.argmax(axis=1) != y)

    kept, kept_errors, kept_run, run, tried = w.copy(), errors(), 0, 0, True
    mistakes, losses = [0] * epochs, [0] * epochs
    for epoch in range(epochs):
        for i, x in enumerate(X):
            signs = _direction(w @ x, classes, y[i])
            margin = signs @ (w @ x)
            penalty = l2 / 2 * (coef**2).sum() + l1 * abs(coef).sum()
            losses[epoch] += (max(0, -margin) + penalty) / len(X)
            coef *= max(0, 1 - eta0 * l2)
            run += 1
            if margin <= 0 and importance[i]:
                w += eta0 * importance[i] * np.outer(signs, x)
                mistakes[epoch] += 1
                run, tried = 0, False
            due += eta0 * l1
            truncated = np.sign(coef) * np.maximum(0, abs(coef) - due - np.sign(coef) * paid)
            change = (truncated - coef) * (x[:-1] != 0 if lazy else 1)
            coef += change
            paid += change
            total += w
            if pocket and not tried and (run > kept_run or i == len(X) - 1 or len(X) <= 32):
                tried = True
                if errors() < kept_errors:
                    kept, kept_errors, kept_run = w.copy(), errors(), run
    return total / (epochs * len(X)) if average else kept if pocket else w, mistakes, losses
