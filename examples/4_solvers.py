"""Six solvers against the clock, the cost of more data, and ways out of local minima."""

import numpy as np
from common import best_time, panels, run

from fastnn import ErrorSurface, MLPRegressor

STEPS = {"solver": "sgd", "n_iter_no_change": np.inf}
ONLINE = STEPS | {"batch_size": 1, "momentum": 0, "learning_rate_init": 0.03}
# The options of each solver, and its most epochs or iterations.
SOLVERS = {
    "online": (ONLINE, 256),
    "mini-batch": (STEPS | {"batch_size": 20, "learning_rate_init": 0.05}, 1024),
    "batch descent": ({"solver": "gd"}, 512),
    "conjugate gradients": ({"solver": "cg"}, 512),
    "L-BFGS": ({"solver": "lbfgs"}, 512),
    "Levenberg-Marquardt": ({"solver": "lm"}, 128),
}


def mlp(width=12, **options):
    defaults = {"activation": "tanh", "alpha": 0, "tol": 1e-9, "random_state": 0}
    return MLPRegressor(hidden_layer_sizes=width, **defaults | options)


def compare_solvers(X, y, ax):
    final = {}
    for name, (options, most) in SOLVERS.items():
        # Each point is a whole fit from the same weights, scored on all the rows afterwards.
        models = [mlp(max_iter=most // 4**k, **options) for k in (4, 3, 2, 1, 0) if most >= 4**k]
        milliseconds = [1000 * best_time(model.fit, X, y) for model in models]
        losses = [model.network_.loss(X, y) for model in models]
        ax.loglog(milliseconds, losses, ".-", label=name)
        final[name] = losses[-1]
        print(f"{name:<20} loss {losses[-1]:.1e} after {milliseconds[-1]:.0f} ms")
    assert final["Levenberg-Marquardt"] < final["L-BFGS"] / 5
    assert max(final["L-BFGS"], final["conjugate gradients"]) < final["batch descent"] / 2
    ax.set(xlabel="milliseconds", ylabel="loss", title=f"A 2-12-1 network on {len(X)} rows")
    ax.set_ylim(top=10)
    ax.legend(loc="upper right", ncols=3, columnspacing=1)


def doubling(X, y, ax):
    """Train on the rows, and on each of them twice, which is the same problem."""
    for name, color in ("online", "C0"), ("batch descent", "C2"):
        losses = {}
        for copies, style in (1, ".-"), (2, ".--"):
            data, passes = (np.tile(X, (copies, 1)), np.tile(y, copies)), 2 ** np.arange(9)
            models = [mlp(max_iter=n, **SOLVERS[name][0]).fit(*data) for n in passes]
            losses[copies] = np.array([model.network_.loss(X, y) for model in models])
            label = f"{name}, {len(data[1]):,} rows"
            ax.loglog(passes * len(data[1]), losses[copies], style, color=color, label=label)
        if name == "online":  # half the passes over twice the rows get as far
            assert 0.8 < np.median(losses[2][:-1] / losses[1][1:]) < 1.25
        else:  # the same passes, at twice the cost
            assert np.allclose(losses[2][:6], losses[1][:6], rtol=1e-3)
    ax.set(
        xlabel="rows seen, counting a line search as one pass",
        ylabel="loss",
        title="Doubling the data costs only batch descent",
    )
    ax.legend(loc="lower left")


def local_minima(restarts, escape):
    X = np.linspace(-2, 2, 20)[:, np.newaxis]
    y, alpha = np.sin(2 * X[:, 0]), 0.01
    starts = [mlp(3, solver="lbfgs", alpha=alpha, max_iter=1000, random_state=s) for s in range(20)]
    losses = [model.fit(X, y).loss_ for model in starts]
    best = mlp(3, solver="lbfgs", alpha=alpha, max_iter=1000, n_init=5).fit(X, y)
    assert best.loss_ < 1.01 * min(losses) and max(losses) > 3 * best.loss_
    restarts.plot(losses, "o", label="one start of L-BFGS")
    restarts.axhline(best.loss_, color="C1", zorder=0, label="n_init=5")
    restarts.set(xlabel="random_state", ylabel="final loss", xticks=range(0, 20, 2), ylim=0)
    restarts.set_title("A 1-3-1 network has local minima; restarts find the better")
    restarts.legend(loc="center right")

    # L-BFGS stops a little short of the bottom.
    trap = starts[np.argmax(losses)].set_params(solver="lm", warm_start=True).fit(X, y)
    surface = ErrorSurface(trap, X, y)
    assert surface.diagnose().verdict == "minimum"
    batch = MLPRegressor.from_network(trap.network_, solver="gd", alpha=alpha, tol=0, max_iter=1000)
    assert np.isclose(batch.fit(X, y).loss_, trap.loss_)
    # Each step carries the whole penalty, so a batch of one row needs a fraction of alpha.
    noisy = ONLINE | {"alpha": alpha / len(X), "learning_rate": "cosine", "max_iter": 1000}
    noisy["learning_rate_init"], escaped = 0.2, 0
    for seed in range(10):
        online = MLPRegressor.from_network(trap.network_, random_state=seed, **noisy).fit(X, y)
        escaped += surface.value(online.network_.weights) < trap.loss_ / 2
        smooth = np.reshape(online.loss_curve_, (-1, 10)).mean(axis=1)
        (line,) = escape.semilogy(range(10, 1001, 10), smooth, "C0", alpha=0.5, linewidth=1)
    assert escaped >= 3
    line.set_label("online, with a falling rate")
    escape.axhline(batch.loss_, color="C2", label="batch descent")
    escape.set(xlabel="epoch", ylabel="loss")
    escape.set_title(f"From the worse minimum, {escaped} of 10 online runs escape")
    escape.legend()


def main():
    top, bottom = panels(2, 2)
    X = np.random.default_rng(0).uniform(-2, 2, (500, 2))
    y = np.sin(1.5 * X[:, 0]) * np.cos(X[:, 1])
    compare_solvers(X, y, top[0])
    doubling(X, y, top[1])
    local_minima(*bottom)


if __name__ == "__main__":
    run(main)
