"""The test error of each solver on smooth, noiseless functions, after an equal time.

The functions are standard tests of surrogate models, from Surjanovic and Bingham's Virtual Library
of Simulation Experiments. Every solver but bfgs gets tol=0, so that only the time stops it.
"""

import argparse
import warnings

import numpy as np
from scipy.stats import gmean

from fastnn import MLPRegressor


def borehole(rw, r, tu, hu, tl, hl, length, kw):
    ratio = np.log(r / rw)
    return 2 * np.pi * tu * (hu - hl) / ratio / (1 + 2 * length * tu / ratio / rw**2 / kw + tu / tl)


def ishigami(a, b, c):
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


def friedman(a, b, c, d, e):
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def otl_circuit(rb1, rb2, rf, rc1, rc2, beta):
    gain = beta * (rc2 + 9)
    base = 12 * rb2 / (rb1 + rb2) + 0.74
    return (base * gain + 11.35 * rf + 0.74 * rf * gain / rc1) / (gain + rf)


def piston(mass, area, v0, k, p0, ta, t0):
    force = p0 * area + 19.62 * mass - k * v0 / area
    volume = area / (2 * k) * (np.sqrt(force**2 + 4 * k * p0 * v0 * ta / t0) - force)
    return 2 * np.pi * np.sqrt(mass / (k + area**2 * p0 * v0 * ta / (t0 * volume**2)))


# The lower and the upper limits of each function's inputs.
DOMAINS = {
    borehole: (
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045],
    ),
    ishigami: ([-np.pi] * 3, [np.pi] * 3),
    friedman: ([0] * 5, [1] * 5),
    otl_circuit: ([50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]),
    piston: ([30, 0.005, 0.002, 1000, 90000, 290, 340], [60, 0.02, 0.01, 5000, 110000, 296, 360]),
}


def main() -> None:
    """Print a Markdown table of the test RMSE over the target's standard deviation."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--alpha", type=float, default=0)
    parser.add_argument("--solvers", nargs="+", default=["lm", "lbfgs", "cg", "newton-cg", "adam"])
    arguments = parser.parse_args()
    solvers, gains = ["bfgs", *arguments.solvers], []
    print(f"| function | {' | '.join(solvers)} | next best / bfgs |")
    print("|---" + "|--:" * (len(solvers) + 1) + "|")
    for function, (low, high) in DOMAINS.items():
        X = np.random.default_rng(0).uniform(low, high, (7000, len(low)))
        y, errors = function(*X.T), []
        for solver in solvers:
            model = MLPRegressor(hidden_layer_sizes=(24, 24), activation="tanh", solver=solver)
            model.set_params(alpha=arguments.alpha, standardize=True, n_threads=1, random_state=0)
            model.set_params(max_time=arguments.seconds, max_iter=10**9, max_fun=10**9)
            if solver != "bfgs":
                model.set_params(tol=0, n_iter_no_change=10**9)
            model.fit(X[:2000], y[:2000])
            errors.append(np.sqrt(np.mean((model.predict(X[2000:]) - y[2000:]) ** 2)) / y.std())
        gains.append(min(errors[1:]) / errors[0])
        cells = " | ".join(f"{error:.1e}" for error in errors)
        print(f"| {function.__name__} | {cells} | {gains[-1]:.1f} |", flush=True)
    print(f"| geometric mean {'| ' * len(solvers)}| {gmean(gains):.1f} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
