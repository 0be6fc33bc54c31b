"""Width lowers the training error. Only samples bring the true error down with it."""

import numpy as np
from common import panels, run

from fastnn import MLPRegressor

NOISE = 0.1
GRID = np.linspace(-1, 1, 500)[:, np.newaxis]


def truth(X):
    return np.sin(8 * X[:, 0]) * (1 + X[:, 0]) / 2


def fit(width, n_rows, seed):
    rng = np.random.default_rng(seed)
    # One sample falls in each of n_rows equal stretches, so that no large gap is left to chance.
    X = (2 * (np.arange(n_rows) + rng.random(n_rows)) / n_rows - 1)[:, np.newaxis]
    y = truth(X) + rng.normal(0, NOISE, n_rows)
    model = MLPRegressor(hidden_layer_sizes=width, activation="tanh", solver="lm", alpha=1e-6)
    model.set_params(standardize=True, tol=1e-7, max_iter=100, random_state=seed)
    return model.fit(X, y), X, y


def errors(width, n_rows):
    """Return the median RMS error on the samples, and that to expect on new ones."""
    squares = [
        (np.mean((model.predict(X) - y) ** 2), np.mean((model.predict(GRID) - truth(GRID)) ** 2))
        for model, X, y in (fit(width, n_rows, seed) for seed in range(9))
    ]
    return np.sqrt(np.median(squares, axis=0) + np.array([0, NOISE**2]))


def curves(ax, values, results):
    training, true = np.transpose(results)
    ax.semilogx(values, training, "o-", label="training error")
    ax.semilogx(values, true, "s-", label="true error")
    ax.axhline(NOISE, color="0.4", linestyle=":", label="noise")
    ax.set_xticks(values, map(str, values))
    ax.minorticks_off()
    ax.set(ylabel="RMS error", ylim=0)
    ax.legend()
    return training, true


def main():
    fits, by_width, by_samples = panels(1, 3)
    for width, color in (2, "C2"), (5, "C4"), (20, "C3"):
        model, X, y = fit(width, 30, seed=0)
        fits.plot(GRID, model.predict(GRID), color, linewidth=1.2, label=f"{width} units")
    fits.plot(GRID, truth(GRID), "k:", label="the function")
    fits.plot(X, y, "k.")
    fits.set(xlabel="x", ylabel="y", ylim=(-1.1, 1.3), title="Fits to 30 noisy samples")
    fits.legend(loc="upper left", ncols=2)

    widths = [1, 2, 3, 5, 8, 12, 20]
    training, true = curves(by_width, widths, [errors(width, 30) for width in widths])
    by_width.set(xlabel="hidden units", title="More units, on 30 samples")
    assert training[-1] < NOISE < true.min() < min(true[0] / 2, true[-1])

    counts = [20, 40, 80, 160, 320, 640]
    training, true = curves(by_samples, counts, [errors(12, count) for count in counts])
    by_samples.set(xlabel="samples", title="More samples, for 12 units")
    assert true[0] > 2 * training[0]
    assert np.allclose([training[-1], true[-1]], NOISE, rtol=0.1)


if __name__ == "__main__":
    run(main)
