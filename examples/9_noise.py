"""Noise that varies by row: the acceleration of a head in simulated motorcycle crashes.

The data is from B. W. Silverman (1985), Journal of the Royal Statistical Society B 47, 1-52, as
R's package MASS has it.
"""

from pathlib import Path

import numpy as np
from common import panels, run

from fastnn import MLPRegressor

DATA = np.loadtxt(Path(__file__).with_name("mcycle.csv"), delimiter=",", skiprows=1)
X, y = DATA[:, :1], DATA[:, 1]
GRID = np.linspace(X.min(), X.max(), 300)[:, np.newaxis]


def fitted(loss, **options):
    options |= {"solver": "lbfgs", "alpha": 0.03, "max_iter": 500, "standardize": True}
    return MLPRegressor(loss, 10, "tanh", random_state=0, **options).fit(X, y)


def show(ax, title, label, lower, middle, upper):
    ax.fill_between(GRID[:, 0], lower, upper, alpha=0.25, linewidth=0, label=label)
    ax.plot(GRID, middle)
    ax.plot(X, y, "k.", markersize=4)
    ax.set(title=title, xlabel="time (ms)")
    ax.legend(loc="lower right")


def main():
    axes = panels(1, 3, sharey=True)
    axes[0].set_ylabel("acceleration (g)")
    plain, gaussian = fitted("squared_error"), fitted("gaussian")
    for ax, model in zip(axes, (plain, gaussian), strict=False):
        mean, std = model.predict(GRID, return_std=True)
        show(ax, f'loss="{model.loss}"', "±2 deviations", mean - 2 * std, mean, mean + 2 * std)
    early = gaussian.predict(X[X[:, 0] < 12], return_std=True)[1].max()
    late = gaussian.predict([[30]], return_std=True)[1][0]
    print(f"The deviation is at most {early:.1f} before 12 ms, and {late:.0f} at 30 ms")
    assert early < late / 5 and gaussian.score(X, y) > plain.score(X, y) - 0.02

    quantiles = fitted("quantile", quantile=[0.05, 0.5, 0.95]).predict(GRID)
    assert (np.diff(quantiles) >= 0).all()
    show(axes[2], "quantile=[0.05, 0.5, 0.95]", "5% to 95%", *quantiles.T)


if __name__ == "__main__":
    run(main)
