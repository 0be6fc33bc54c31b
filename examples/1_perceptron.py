"""The perceptron converges within its bound, cycles on XOR, and needs help on noisy data."""

import numpy as np
from common import panels, run

from fastnn import Perceptron, mistake_bound, plot


def sample(rng, n_rows, min_distance):
    """Return points on two sides of a line, and at least `min_distance` from it."""
    X = rng.uniform(-1, 1, (n_rows, 2))
    distance = X @ [0.6, 0.8] - 0.2
    return X[abs(distance) >= min_distance], (distance > 0).astype(int)[
        abs(distance) >= min_distance
    ]


def separable(rng, from_zero, from_random, against_bound):
    X, y = sample(rng, 60, min_distance=0.1)
    random = {"coef_init": rng.normal(size=2), "intercept_init": rng.normal(size=1)}
    for ax, name, start in (from_zero, "zero", {}), (from_random, "random weights", random):
        model = Perceptron(until_converged=True, shuffle=False).fit(X, y, **start)
        assert model.converged_ and model.score(X, y) == 1
        plot.perceptron_updates(X, y, model.n_mistakes_, **start, ax=ax)
        ax.set_title(f"From {name}: done in {model.n_mistakes_} updates")

    sets = [sample(rng, 300, min_distance) for min_distance in np.geomspace(0.005, 0.4, 40)]
    bounds = np.array([mistake_bound(*data).bound for data in sets])
    model = Perceptron(until_converged=True, max_iter=100_000)
    mistakes = np.array([model.fit(*data).n_mistakes_ for data in sets])
    assert (mistakes <= bounds).all()
    against_bound.loglog(bounds, mistakes, "o", markersize=4, label="a data set")
    against_bound.loglog(np.sort(bounds), np.sort(bounds), "k--", label="Novikoff's bound")
    against_bound.set(xlabel="(radius / margin)²", ylabel="mistakes", title="Never above the bound")
    against_bound.legend()


def xor(curve, regions):
    X, y = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0]
    model = Perceptron(until_converged=True, shuffle=False, max_iter=20).fit(X, y)
    sooner = Perceptron(until_converged=True, shuffle=False, max_iter=19).fit(X, y)
    assert not model.converged_ and (model.coef_ == sooner.coef_).all()
    plot.training_curves({"XOR": model, "AND": sooner.fit(X, [0, 0, 0, 1])}, ax=curve)
    curve.set_title("On XOR the rule cycles for ever")

    X = 2 * X - 1  # or the pocket's line runs through a point
    pocket = Perceptron(pocket=True).fit(X, y)
    assert pocket.score(X, y) == 0.75
    plot.decision_regions(pocket, X, y, ax=regions)
    regions.set(aspect="equal", title="The pocket gets three of the four")


def noisy(rng, ax):
    (X, y), test = sample(rng, 300, min_distance=0), sample(rng, 5000, min_distance=0)
    y = np.where(rng.random(len(y)) < 0.1, 1 - y, y)
    epochs, errors = range(1, 31), {}
    for name in "plain", "average", "pocket":
        options = {} if name == "plain" else {name: True}
        models = (Perceptron(max_iter=n, tol=None, **options).fit(X, y) for n in epochs)
        errors[name] = [100 * (1 - model.score(*test)) for model in models]
        ax.plot(epochs, errors[name], label=name)
        print(f"{name}: {np.mean(errors[name]):.1f}% wrong, on average over the epochs")
    assert max(np.mean(errors["average"]), np.mean(errors["pocket"])) < np.mean(errors["plain"]) / 2
    ax.set(xlabel="epoch", ylabel="error on clean data (%)", title="With 10% of labels flipped")
    ax.legend()


def main():
    rng, (top, bottom) = np.random.default_rng(1), panels(2, 3)
    separable(rng, *top)
    xor(*bottom[:2])
    noisy(rng, bottom[2])


if __name__ == "__main__":
    run(main)
