"""Bayesian optimisation by Thompson sampling: measure where a drawn function is highest."""

import numpy as np
from common import panels, run

from fastnn import BayesianMLPRegressor

CANDIDATES = np.linspace(-3, 3, 601)[:, np.newaxis]
N_FIRST, N_ROUNDS, BATCH, NOISE = 20, 6, 6, 0.15


def truth(X):
    """Return what is costly to measure. Of its two peaks, the right one is a little higher."""
    return -np.cos(1.6 * X[:, 0]) + 0.04 * X[:, 0]


def search(rng):
    """Yield each round's measurements, model, drawn functions and next points."""
    X = np.linspace([-3], [3], N_FIRST)
    y = rng.normal(truth(X), NOISE)
    for seed in range(N_ROUNDS):  # each round needs draws of its own
        model = BayesianMLPRegressor(8, n_init=3, max_iter=30, random_state=0).fit(X, y)
        draws = model.sample_y(CANDIDATES, BATCH, random_state=seed, include_noise=False)
        chosen = CANDIDATES[draws.argmax(axis=0)]
        yield X, y, model, draws, chosen
        X, y = np.r_[X, chosen], np.r_[y, rng.normal(truth(chosen), NOISE)]


def show_round(ax, X, y, model, draws, chosen):
    x = CANDIDATES[:, 0]
    mean, std = model.predict(CANDIDATES, return_std=True, include_noise=False)
    ax.fill_between(x, mean - 2 * std, mean + 2 * std, alpha=0.2, label="±2 deviations")
    ax.plot(x, draws, "C0", linewidth=0.8)[0].set_label("draws")
    ax.plot(x, truth(CANDIDATES), "k--", linewidth=1, label="truth")
    ax.plot(X, y, "k.", label="measured")
    ax.plot(chosen, draws.max(axis=0), "C1v", label="measure next")
    ax.set(xlabel="x", ylabel="y", ylim=(-2.2, 1.5))


def main():
    first, last, progress = panels(1, 3)
    rounds = list(search(np.random.default_rng(0)))
    show_round(first, *rounds[0])
    first.set_title("At first either peak may be the higher")
    first.legend(loc="lower right", ncols=2)
    show_round(last, *rounds[-1])
    last.set_title("Five rounds later the draws agree")

    values = truth(CANDIDATES)
    shortfalls = np.array([values.max() - truth(chosen) for *_, chosen in rounds])
    at_random = values.max() - values.mean()
    print(f"The last points fall {shortfalls[-1].mean():.3f} short; random ones {at_random:.2f}")
    assert np.median(shortfalls[-1]) < NOISE / 3 and shortfalls.mean() < at_random / 5
    numbers = np.arange(1, N_ROUNDS + 1)
    progress.plot(numbers, shortfalls, "C1v")[0].set_label("Thompson sampling")
    progress.axhline(at_random, color="k", linestyle=":", label="a random point, on average")
    progress.set(xlabel="round", ylabel="shortfall from the maximum")
    progress.set_title("Measurements go where they pay")
    progress.legend(loc="center right")


if __name__ == "__main__":
    run(main)
