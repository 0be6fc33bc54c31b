"""A surrogate from 64 runs of a simulation is far more accurate if it also learns the derivatives.

The simulation is the borehole function, a standard test of surrogates: the flow of water through
a borehole between two aquifers, in cubic metres a year.
"""

import numpy as np
from common import panels, run

from fastnn import MLPRegressor

LOW = [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855]
HIGH = [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045]


def borehole(X):
    rw, r, tu, hu, tl, hl, length, kw = X.T
    ratio = np.log(r / rw)
    return 2 * np.pi * tu * (hu - hl) / ratio / (1 + 2 * length * tu / ratio / rw**2 / kw + tu / tl)


def gradients(X):
    """Differentiate by complex steps, in place of a simulator's adjoint solver."""
    return np.column_stack([borehole(X + step).imag for step in 1e-30j * np.eye(8)]) / 1e-30


def surrogate(alpha):
    options = {"activation": "silu", "solver": "bfgs", "standardize": True, "max_iter": 3000}
    return MLPRegressor(hidden_layer_sizes=(24, 24), alpha=alpha, random_state=0, **options)


def main():
    curves, residuals = panels(1, 2)
    X, new = np.split(np.random.default_rng(0).uniform(LOW, HIGH, (5064, 8)), [64])
    y, G, truth = borehole(X), gradients(X), borehole(new)
    counts, errors = [16, 32, 64], {}
    for name, has_derivatives in ("values", False), ("values and derivatives", True):
        errors[name] = []
        for n in counts:
            # Values alone are too few for the weights, and do better with a penalty.
            model = surrogate(alpha=0 if has_derivatives else 1e-4)
            model.fit(X[:n], y[:n], jacobian=G[:n] if has_derivatives else None)
            misses = (model.predict(new) - truth) / truth.std()
            errors[name].append(np.sqrt(np.mean(misses**2)))
        curves.semilogy(counts, errors[name], "o-", label=name)
        residuals.semilogy(truth[:400], abs(misses[:400]), ".", markersize=3)
        print(f"From 64 runs' {name}, the relative error is {errors[name][-1]:.2g}")
    assert errors["values and derivatives"][-1] < min(0.001, errors["values"][-1] / 20)

    curves.set(xlabel="runs of the simulation", ylabel="RMSE / deviation of the flow")
    curves.set(xticks=counts, title="Each run gives eight derivatives besides its value")
    curves.legend()
    residuals.set(xlabel="true flow", ylabel="error / deviation of the flow")
    residuals.set_title("New inputs, after 64 runs")


if __name__ == "__main__":
    run(main)
