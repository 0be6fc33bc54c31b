"""JAX with each epoch compiled whole, ahead of the timing, as one `lax.scan` over its batches.

XLA flushes denormals by itself, and sizes its thread pool from the process's affinity.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from cases import ALPHA, BETA1, BETA2, EPSILON, MOMENTUM, RATE, Case

from contenders import Run
from contenders.common import batches, starting_point, target_matrix
from contenders.with_numpy import fitted_layers

# Each activation, and its slope in terms of its output.
ACTIVATIONS = {
    "relu": (lambda z: jnp.maximum(z, 0), lambda h: h > 0),
    "tanh": (jnp.tanh, lambda h: 1 - h * h),
}

# XLA compiles a loop into a single kernel only if its body touches few bytes. Raising the limit
# makes online training several times faster. The flags are read at the first compilation.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=262144 "
    "--xla_cpu_prefer_vector_width=512 " + os.environ.get("XLA_FLAGS", "")
)

Tree = Any


def _product(case: Case, left: jax.Array, right: jax.Array) -> jax.Array:
    if not case.bfloat16:
        return left @ right
    operands = left.astype(jnp.bfloat16), right.astype(jnp.bfloat16)
    return jnp.matmul(*operands, preferred_element_type=jnp.float32)


def _forward(case: Case, layers: Tree, rows: jax.Array) -> list[jax.Array]:
    (weights, biases), values = layers, [rows]
    for weight, bias in zip(weights[:-1], biases, strict=False):
        values.append(ACTIVATIONS[case.activation][0](_product(case, values[-1], weight) + bias))
    z = values[-1] @ weights[-1] + biases[-1]
    if not case.regression:
        z = jax.nn.sigmoid(z) if case.units[-1] == 1 else jax.nn.softmax(z)
    return [*values, z]


def _gradient(case: Case, layers: Tree, rows: jax.Array, wanted: jax.Array) -> Tree:
    # Written out, because XLA makes faster code of this than of `jax.grad` on small networks.
    *inputs, output = _forward(case, layers, rows)
    error, weight_grads, bias_grads = (output - wanted) / case.batch, [], []
    for h, weight in zip(inputs[::-1], layers[0][::-1], strict=True):
        weight_grads.insert(0, _product(case, h.T, error) + ALPHA / case.batch * weight)
        bias_grads.insert(0, error.sum(axis=0))
        slopes = ACTIVATIONS[case.activation][1](h)
        error = _product(case, error, weight.T) * slopes  # XLA drops the unused last
    return weight_grads, bias_grads


def _step(case: Case, state: Tree, rows: jax.Array, wanted: jax.Array) -> Tree:
    layers, m, v, k = state
    grad = _gradient(case, layers, rows, wanted)
    if case.solver == "sgd":
        m = jax.tree.map(lambda m, g: MOMENTUM * m - RATE * g, m, grad)
        return jax.tree.map(lambda p, m, g: p + MOMENTUM * m - RATE * g, layers, m, grad), m, v, k
    k += 1
    rate = case.rate * jnp.sqrt(1 - BETA2**k) / (1 - BETA1**k)
    m = jax.tree.map(lambda m, g: BETA1 * m + (1 - BETA1) * g, m, grad)
    v = jax.tree.map(lambda v, g: BETA2 * v + (1 - BETA2) * g * g, v, grad)
    layers = jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + EPSILON), layers, m, v)
    return layers, m, v, k


def _epoch(case: Case, state: Tree, data: Tree, order: jax.Array | None) -> Tree:
    def gather(index: jax.Array) -> list[jax.Array]:
        return [array.at[index].get(mode="promise_in_bounds") for array in data]

    def scan(step: Callable[[Tree, Tree], Tree], items: Tree) -> Tree:
        items = jax.tree.map(lambda a: a.reshape(-1, case.batch, *a.shape[1:]), items)
        return jax.lax.scan(lambda state, item: (step(state, item), None), state, items)[0]

    # Long rows are best gathered a batch at a time, into the cache; short ones all at once.
    if order is not None and case.layers[0] > 256:
        return scan(lambda state, index: _step(case, state, *gather(index)), order)
    shuffled = data if order is None else gather(order)
    return scan(lambda state, batch: _step(case, state, *batch), shuffled)


def train(case: Case, X: np.ndarray, y: np.ndarray, threads: int) -> Run:
    """Time the epochs. The orders are drawn by NumPy, which shuffles faster than XLA."""
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    layers, orders = starting_point(case)
    data = jax.device_put((X, target_matrix(case, y)))
    zeros = jax.tree.map(np.zeros_like, layers)
    start = (layers, zeros, zeros, np.zeros((), case.dtype))
    lowered = jax.jit(partial(_epoch, case), donate_argnums=0).lower(start, data, next(orders()))
    epoch = lowered.compile()

    def run() -> Tree:
        state = jax.tree.map(jnp.array, start)
        for order in orders():
            state = epoch(state, data, order)
        return jax.block_until_ready(state)[0]

    return run


def hessian(case: Case, X: np.ndarray, y: np.ndarray, threads: int) -> Run:
    """Time compiled Hessian-vector products: forward mode over the gradient."""
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    layers, *data = jax.device_put((starting_point(case)[0], X, target_matrix(case, y)))

    @jax.jit
    def product(layers: Tree, v: Tree, data: Tree) -> jax.Array:
        rates = jax.jvp(lambda at: _gradient(case, at, *data), (layers,), (v,))[1]
        return jnp.concatenate([rate.ravel() for rate in jax.tree.leaves(rates)])

    product(layers, layers, data).block_until_ready()
    return lambda: [np.asarray(product(layers, layers, data)) for _ in range(case.epochs)]


def predict(case: Case, X: np.ndarray, y: np.ndarray, threads: int) -> Run:
    """Time the compiled forward pass, from a NumPy array to a NumPy array."""
    layers, blocks = fitted_layers(), batches(case, X)
    forward = jax.jit(lambda rows: _forward(case, layers, rows)[-1])
    forward(blocks[0]).block_until_ready()
    return lambda: [np.asarray(forward(block)) for block in blocks]
