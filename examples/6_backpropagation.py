"""Finite differences take two passes for each weight. Backpropagation takes a few for all."""

import numpy as np
from common import best_time, panels, run

from fastnn import ErrorSurface, Network


def finite_differences(surface, step=1e-5):
    w, gradient = surface.weights.copy(), np.empty_like(surface.weights)
    for i, middle in enumerate(surface.weights):
        w[i] = middle + step
        above = surface.value(w)
        w[i] = middle - step
        gradient[i] = (above - surface.value(w)) / (2 * step)
        w[i] = middle
    return gradient


def seconds_per_call(method):
    return best_time(lambda: [method() for _ in range(50)]) / 50


def main():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 8)), rng.normal(size=200)
    results = []
    for width in 2, 4, 8, 16, 32:
        surface = ErrorSurface(Network((8, width, width, 1), "tanh", random_state=0), X, y)
        assert np.allclose(finite_differences(surface), surface.gradient(), rtol=0, atol=1e-8)
        forward, backward = seconds_per_call(surface.value), seconds_per_call(surface.gradient)
        differences = best_time(finite_differences, surface)
        results.append((len(surface.weights), forward, backward, differences))
        print(f"{len(surface.weights):5} weights: {differences / backward:5.0f} times as fast")

    n_weights, forward, backward, differences = np.transpose(results)
    absolute, relative = panels(1, 2)
    for name, seconds in ("finite differences", differences), ("backpropagation", backward):
        absolute.loglog(n_weights, 1000 * seconds, "o-", label=name)
        relative.loglog(n_weights, seconds / forward, "o-", label=name)
    relative.loglog(n_weights, 2 * n_weights, "k:", label="two for each weight")
    absolute.set(xlabel="weights", ylabel="milliseconds", title="One gradient, on 200 rows")
    relative.set(xlabel="weights", ylabel="forward passes", title="The same, in forward passes")
    absolute.legend()
    relative.legend()


if __name__ == "__main__":
    run(main)
