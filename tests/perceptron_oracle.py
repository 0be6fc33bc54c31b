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

    def errors_so_far():
        scores = X @ w.T
        if len(classes) == 1:
            return np.cumsum(importance * ((scores[:, 0] > 0) != (y == classes[0])))
        return np.cumsum(importance * (scores.argmax(axis=1) != y))

    kept, kept_errors, kept_run, run, tried = w.copy(), errors_so_far()[-1], 0, 0, True
    mistakes, losses = [0] * epochs, [0] * epochs
    for epoch in range(epochs):
        credit, passed_over = -len(X) if epoch == 0 else 0, 0  # the first weights were checked
        for i, x in enumerate(X):
            signs = _direction(w @ x, classes, y[i])
            margin = signs @ (w @ x)
            penalty = l2 / 2 * (coef**2).sum() + l1 * abs(coef).sum()
            losses[epoch] += (max(0, -margin) * (importance[i] > 0) + penalty) / len(X)
            coef *= max(0, 1 - eta0 * l2)
            run += 1
            if margin <= 0 and importance[i]:
                w += eta0 * importance[i] * np.outer(signs, x)
                mistakes[epoch] += 1
                run, tried = 0, False
            due += eta0 * l1
            truncated = np.sign(coef) * np.maximum(0, abs(coef) - due - np.sign(coef) * paid)
            change = (truncated - coef) * ((x[:-1] != 0) * (importance[i] > 0) if lazy else 1)
            coef += change
            paid += change
            total += w
            credit += 32
            if credit < 0 and not tried:
                passed_over = max(passed_over, run)
            is_due = run > max(kept_run, passed_over) or i == len(X) - 1 or len(X) <= 32
            if pocket and not tried and is_due:
                errors, tried, passed_over = errors_so_far(), True, 0
                credit -= min(len(X), 1 + (errors < kept_errors).sum())
                if errors[-1] < kept_errors:
                    kept, kept_errors, kept_run = w.copy(), errors[-1], run
    return total / (epochs * len(X)) if average else kept if pocket else w, mistakes, losses
