"""Regions built by hand from step units, then learned from samples, which needs smooth units."""

import numpy as np
from common import panels, run

from fastnn import MLPClassifier, plot
from fastnn.threshold import polygon_network, soften


def regular(n_sides, x, y, radius):
    angles = 2 * np.pi * np.arange(n_sides) / n_sides
    return np.column_stack([x + radius * np.sin(angles), y + radius * np.cos(angles)])


def along_one_weight(network, X, y, ax):
    """Move the first edge by its bias, and watch the two measures of error."""
    shifts, counts, losses = np.linspace(-0.6, 0.6, 401), [], []
    bias = network.intercepts[0][0]
    for shift in shifts:
        network.intercepts[0][0] = bias + shift
        counts.append(np.sum(network.predict(X)[:, 0] != y))
        losses.append(len(X) * soften(network, 8).loss(X, y))
    assert np.mean(np.diff(counts) == 0) > 0.9 and (np.diff(losses) != 0).all()
    ax[0].plot(shifts, counts, "C3")
    ax[0].set(
        ylabel=f"errors on {len(X)} points", title="Steps: a staircase, flat almost everywhere"
    )
    ax[1].plot(shifts, losses, "C2")
    ax[1].set(ylabel="cross-entropy of the same points", title="Sigmoids: a slope to follow")
    for each in ax:
        each.set_xlabel("change in the bias of one of the diamond's edges")


def main():
    rng, axes = np.random.default_rng(0), panels(2, 3)
    X, X_test = rng.uniform(-2, 2, (1500, 2)), rng.uniform(-2, 2, (10_000, 2))
    diamond = polygon_network([regular(4, 0, 0, 1.5)])
    pentagons = polygon_network([regular(5, -0.95, 0.7, 0.95), regular(5, 0.95, -0.8, 0.95)])
    shapes = ("A diamond", diamond, (4,)), ("Two pentagons", pentagons, (12, 4))
    for (name, network, sizes), (by_hand, learned, _) in zip(shapes, axes, strict=True):
        y, y_test = (network.predict(rows)[:, 0].astype(int) for rows in (X, X_test))
        model = MLPClassifier(sizes, "tanh", solver="lbfgs", alpha=0.01, max_iter=400)
        accuracy = model.set_params(n_init=2, random_state=0).fit(X, y).score(X_test, y_test)
        assert accuracy > 0.97
        for ax, each in (by_hand, network), (learned, model):
            plot.decision_regions(each, X[:400], y[:400], ax=ax).set_aspect("equal")
        by_hand.set_title(f"{name} by hand: {'-'.join(map(str, network.layer_sizes))}")
        learned.set_title(f"Learnt from {len(X):,} samples: {accuracy:.1%} right")
    along_one_weight(diamond, X[:100], diamond.predict(X[:100])[:, 0], axes[:, 2])


if __name__ == "__main__":
    run(main)
