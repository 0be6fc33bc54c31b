"""Surrogates from a few runs of a simulation, trained with and without its derivatives.

The functions are those of surrogates.py. The peer is the same network in JAX, with the same loss
and initial weights, compiled by jax.jit and minimised by SciPy. Times are CPU seconds, and JAX's
are given with and without its compilation. Run this on one core, as with `taskset -c 0`.
"""

import argparse
import time
import warnings
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize
from surrogates import DOMAINS

from fastnn import MLPRegressor, Network

jax.config.update("jax_enable_x64", True)


def gradients(function: Callable, X: np.ndarray) -> np.ndarray:
    """Differentiate by complex steps, which are exact to rounding."""
    steps = 1e-30j * np.eye(X.shape[1])
    return np.column_stack([function(*(X + step).T).imag for step in steps]) / 1e-30


def fit_fastnn(X, y, G, hidden, activation, max_iter, seed):
    model = MLPRegressor(hidden_layer_sizes=hidden, activation=activation, solver="bfgs")
    if G is not None:  # Values alone are too few for the weights, and do better with a penalty.
        model.set_params(alpha=0)
    model.set_params(standardize=True, max_iter=max_iter, n_threads=1, random_state=seed)
    return model.fit(X, y, jacobian=G).predict, 0.0


def fit_jax(X, y, G, hidden, activation, max_iter, seed):
    """Return the prediction function, and the seconds that compiling took."""
    inputs, targets = (X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean()) / y.std()
    slopes = G * X.std(axis=0) / y.std()
    balance = 1 / max(1, np.mean(np.sum(slopes**2, axis=1)))
    start = Network((X.shape[1], *hidden, 1), activation, random_state=seed)
    flat, unravel = ravel_pytree(list(zip(start.coefs, start.intercepts, strict=True)))

    def forward(w, z):
        *layers, (coef, intercept) = unravel(w)
        for W, b in layers:
            z = getattr(jax.nn, activation)(z @ W + b)
        return (z @ coef + intercept)[..., 0]

    def loss(w):
        values, J = jax.vmap(jax.value_and_grad(forward, 1), (None, 0))(w, inputs)
        return jnp.mean((values - targets) ** 2 + balance * jnp.sum((J - slopes) ** 2, axis=1)) / 2

    began = time.process_time()
    compiled = jax.jit(jax.value_and_grad(loss)).lower(flat).compile()
    compiling = time.process_time() - began
    # SciPy's BFGS multiplies whole matrices in each iteration, so it is far slower than this.
    options = {"maxiter": max_iter, "maxfun": 10**9, "ftol": 0, "gtol": 0}
    w = minimize(compiled, flat, jac=True, method="L-BFGS-B", options=options).x

    def predict(new):
        return forward(w, (new - X.mean(axis=0)) / X.std(axis=0)) * y.std() + y.mean()

    return predict, compiling


def main() -> None:
    """Print a Markdown table of the test RMSE over the target's standard deviation."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=64)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--hidden", type=int, nargs="+", default=[24, 24])
    parser.add_argument("--activation", choices=["silu", "tanh"], default="silu")
    parser.add_argument("--max-iter", type=int, default=3000)
    parser.add_argument("--jax-max-iter", type=int, default=5000)
    parser.add_argument("--functions", nargs="+", default=[f.__name__ for f in DOMAINS])
    arguments = parser.parse_args()
    hidden, activation = tuple(arguments.hidden), arguments.activation
    methods = {
        "values": (fit_fastnn, False, arguments.max_iter),
        "values and derivatives": (fit_fastnn, True, arguments.max_iter),
        "the same in JAX": (fit_jax, True, arguments.jax_max_iter),
    }
    print("| function | training | median error | worst error | seconds | without compiling |")
    print("|---|---|--:|--:|--:|--:|")
    for function in (f for f in DOMAINS if f.__name__ in arguments.functions):
        low, high = DOMAINS[function]
        for name, (fit, has_derivatives, max_iter) in methods.items():
            results = []
            for seed in range(arguments.seeds):
                rows = np.random.default_rng(seed).uniform(
                    low, high, (arguments.runs + 5000, len(low))
                )
                X, new = np.split(rows, [arguments.runs])
                y, G = function(*X.T), gradients(function, X) if has_derivatives else None
                began = time.process_time()
                predict, compiling = fit(X, y, G, hidden, activation, max_iter, seed)
                seconds, truth = time.process_time() - began, function(*new.T)
                error = np.sqrt(np.mean((predict(new) - truth) ** 2)) / truth.std()
                results.append((error, seconds, seconds - compiling))
            (error, seconds, running), worst = np.median(results, axis=0), max(results)[0]
            cells = f"{error:.2g} | {worst:.2g} | {seconds:.2f} | {running:.2f}"
            print(f"| {function.__name__} | {name} | {cells} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
