"""Cross-entropy against squared error, for a classifier."""

import copy

import numpy as np
from common import panels, run
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from fastnn import ErrorSurface, MLPClassifier

LOSSES = {"log_loss": "cross-entropy", "squared_error": "squared error"}
EPOCHS = np.arange(1, 21)


def pull(loss, logit):
    """Return how hard a row of class 1 pulls on the bias of an output with this sum."""
    unit = MLPClassifier.from_weights([[[0.0]]], [[logit]], loss=loss)
    return -ErrorSurface(unit, [[0.0]], [1]).gradient()[-1]


def error_curve(model, X, X_test, y, y_test):
    """Continue training, and return the percentage wrong after each epoch."""
    epochs = (model.partial_fit(X, y, classes=range(10)) for _ in EPOCHS)
    return [100 * np.mean(trained.predict(X_test) != y_test) for trained in epochs]


def compare(ax, starts, data):
    """Return each loss's median curve, at its best rate, as their gradients differ in size."""
    best = {}
    for loss, name in LOSSES.items():
        curves = {}
        for rate in 0.01, 0.03, 0.1, 0.3, 1.0:
            models = [
                copy.deepcopy(m).set_params(loss=loss, learning_rate_init=rate) for m in starts
            ]
            curves[rate] = np.median([error_curve(model, *data) for model in models], axis=0)
        rate = min(curves, key=lambda rate: curves[rate].mean())
        best[loss] = curves[rate]
        ax.semilogy(EPOCHS, best[loss], label=f"{name}, rate {rate}")
        print(f"{ax.get_title()}, {name}: {best[loss][-1]:.1f}% wrong at the end")
    ax.set(xlabel="epoch", ylabel="test error (%)")
    ax.set_yticks(ticks := [1, 2, 5, 10, 20, 50], map(str, ticks))
    ax.minorticks_off()
    ax.legend()
    return best


def main():
    gradients, fresh, misled = panels(1, 3)
    logits = np.linspace(-8, 8, 65)
    for loss, name in LOSSES.items():
        gradients.plot(logits, [pull(loss, logit) for logit in logits], label=name)
    assert pull("log_loss", -8.0) > 0.99 and pull("squared_error", -8.0) < 0.001
    gradients.set(xlabel="logit of the right class", ylabel="size of the gradient")
    gradients.set_title("Squared error ignores confident mistakes")
    gradients.legend()

    X, y = load_digits(return_X_y=True)
    data = train_test_split(X / 16, y, stratify=y, random_state=0)
    options = {"solver": "sgd", "batch_size": 32}
    untrained = [MLPClassifier(32, random_state=seed, **options) for seed in range(3)]
    fresh.set_title("Digits, from random weights")
    errors = compare(fresh, untrained, data)
    assert abs(errors["squared_error"][-1] - errors["log_loss"][-1]) < 1.5

    swapped = np.array([1, 0, *range(2, 10)])[data[2]]
    teachers = [clone(m).set_params(learning_rate_init=0.1, max_iter=30) for m in untrained]
    networks = [teacher.fit(data[0], swapped).network_ for teacher in teachers]
    misled.set_title("After learning 0 and 1 swapped")
    starts = [MLPClassifier.from_network(n, random_state=0, **options) for n in networks]
    errors = compare(misled, starts, data)
    assert errors["squared_error"].mean() > 1.5 * errors["log_loss"].mean()


if __name__ == "__main__":
    run(main)
