"""A reference perceptron and its variants in plain Python, without any optimisation."""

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
    runner_up = max((c for c in classes if c != label), key=lambda c: scores[c])
    return np.eye(len(classes))[label] - np.eye(len(classes))[runner_up]


def _train_problem(
    X, y, classes, epochs, *, eta0=1, l1=0, l2=0, average=False, pocket=False, fit_intercept=True,
    sample_weight=None, lazy=False,
):  # fmt: skip
    X = np.column_stack([X, np.full(len(X), float(fit_intercept))])
    row_weight = np.ones(len(X)) if sample_weight is None else sample_weight
    w = np.zeros((len(classes), X.shape[1]))
    coef, applied_l1, total_l1, total = w[:, :-1], np.zeros_like(w[:, :-1]), 0, np.zeros_like(w)

    def errors_so_far():
        scores = X @ w.T
        if len(classes) == 1:
            return np.cumsum(row_weight * ((scores[:, 0] > 0) != (y == classes[0])))
        return np.cumsum(row_weight * (scores.argmax(axis=1) != y))

    best, best_errors, best_run, run, is_scored = w.copy(), errors_so_far()[-1], 0, 0, True
    mistakes, losses = [0] * epochs, [0] * epochs
    for epoch in range(epochs):
        budget, longest_skipped_run = (
            -len(X) if epoch == 0 else 0,
            0,
        )  # The initial weights were scored.
        for i, x in enumerate(X):
            signs = _direction(w @ x, classes, y[i])
            margin = signs @ (w @ x)
            penalty = l2 / 2 * (coef**2).sum() + l1 * abs(coef).sum()
            losses[epoch] += (max(0, -margin) * (row_weight[i] > 0) + penalty) / len(X)
            coef *= max(0, 1 - eta0 * l2)
            run += 1
            if margin <= 0 and row_weight[i]:
                w += eta0 * row_weight[i] * np.outer(signs, x)
                mistakes[epoch] += 1
                run, is_scored = 0, False
            total_l1 += eta0 * l1
            truncated = np.sign(coef) * np.maximum(
                0, abs(coef) - total_l1 - np.sign(coef) * applied_l1
            )
            change = (truncated - coef) * ((x[:-1] != 0) * (row_weight[i] > 0) if lazy else 1)
            coef += change
            applied_l1 += change
            total += w
            budget += 32
            if budget < 0 and not is_scored:
                longest_skipped_run = max(longest_skipped_run, run)
            is_due = run > max(best_run, longest_skipped_run) or i == len(X) - 1 or len(X) <= 32
            if pocket and not is_scored and is_due:
                errors, is_scored, longest_skipped_run = errors_so_far(), True, 0
                budget -= min(len(X), 1 + (errors < best_errors).sum())
                if errors[-1] < best_errors:
                    best, best_errors, best_run = w.copy(), errors[-1], run
    return total / (epochs * len(X)) if average else best if pocket else w, mistakes, losses
