"""A training loop written by hand for Numba, and compiled for each network ahead of the timing.

The sizes are compile-time constants, and no step allocates. Each matrix product is timed
beforehand as `np.dot` and as plain loops, and the quicker is kept.
"""

import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from math import gcd
from timeit import repeat

import numba
import numpy as np
from cases import ALPHA, BETA1, BETA2, EPSILON, MOMENTUM, RATE, Case
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from contenders import Run
from contenders.common import Layers, starting_point, target_matrix

Kernel = Callable[..., None]

BLOCK = 200  # rows of a full batch that are taken at a time, so that they stay in the cache

jit = numba.njit(fastmath=True, error_model="numpy", nogil=True, forceinline=True, _nrt=False)


@intrinsic
def _flush_denormals(typing_context):
    """Set the calling thread's flush-to-zero and denormals-are-zero flags, on x86."""

    def generate(context, builder, signature, arguments):
        if platform.machine() == "x86_64":
            flags = cgutils.alloca_once_value(builder, ir.IntType(32)(0x9FC0))
            kind = ir.FunctionType(ir.VoidType(), [flags.type])
            load = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse.ldmxcsr")
            builder.call(load, [flags])

    return numba.void(), generate


@numba.njit(_nrt=True)  # np.dot does not compile without reference counts
def _dot(left, right, out, scratch):
    np.dot(left, right, out)


def _zeros(dtype: str, *shape: int) -> np.ndarray:
    """Return an array that starts on a cache line."""
    size = np.prod(shape)
    buffer = np.zeros(size + 16, dtype)
    return buffer[-buffer.ctypes.data % 64 // buffer.itemsize :][:size].reshape(shape)


@cache
def _product(dtype: str, m: int, k: int, n: int, transposed: str = "") -> Kernel:
    """Return the quicker (m, k) by (k, n) product. `transposed` may be "left" or "right"."""
    if m % 4 or k % 4 or n < 16:
        return _dot
    copy_right = transposed == "right"

    @jit
    def loops(left, right, out, scratch):
        if copy_right:
            for p in range(k):
                for j in range(n):
                    scratch.flat[p * n + j] = right[p, j]
            operand = scratch.flat
        else:
            operand = right.flat
        # Blocks of four rows by four terms do sixteen multiplications for eight loads.
        for i in range(0, m, 4):
            for j in range(4 * n):
                out.flat[i * n + j] = 0
            for p in range(0, k, 4):
                a, b = _four(left, i, p), _four(left, i + 1, p)
                c, d = _four(left, i + 2, p), _four(left, i + 3, p)
                for j in range(n):
                    w, x = operand[p * n + j], operand[(p + 1) * n + j]
                    y, z = operand[(p + 2) * n + j], operand[(p + 3) * n + j]
                    out.flat[i * n + j] += a[0] * w + a[1] * x + a[2] * y + a[3] * z
                    out.flat[(i + 1) * n + j] += b[0] * w + b[1] * x + b[2] * y + b[3] * z
                    out.flat[(i + 2) * n + j] += c[0] * w + c[1] * x + c[2] * y + c[3] * z
                    out.flat[(i + 3) * n + j] += d[0] * w + d[1] * x + d[2] * y + d[3] * z

    left = _zeros(dtype, k, m).T if transposed == "left" else _zeros(dtype, m, k)
    right = _zeros(dtype, n, k).T if copy_right else _zeros(dtype, k, n)
    arguments = left, right, _zeros(dtype, m, n), _zeros(dtype, k, n)

    def seconds(kernel: Kernel) -> float:
        return min(repeat(lambda: kernel(*arguments), number=20, repeat=50))

    return min(_dot, loops, key=seconds)


@jit
def _four(matrix, i, j):
    return matrix[i, j], matrix[i, j + 1], matrix[i, j + 2], matrix[i, j + 3]


@jit
def _exp32(x):
    """Return exp(x) = 2**n exp(r) in float32. Unlike a call of libm, this is vectorised."""
    real = np.float32
    x = min(max(x, real(-80)), real(80))
    n = np.rint(x * real(1 / np.log(2)))
    r = x - n * real(np.log(2))
    series = real(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * r + real(coefficient)
    return series * np.int32((np.int32(n) + 127) << 23).view(np.float32)


@jit
def _exp64(x):
    return np.exp(x)


def _output_error(case: Case, rows: int) -> Kernel:
    """Return the function that turns the output's pre-activations into its errors."""
    real, width, regression = np.dtype(case.dtype).type, case.units[-1], case.regression
    exp = _exp32 if real is np.float32 else _exp64

    @jit
    def output_error(z, wanted):
        if regression or width == 1:
            for i in range(rows * width):
                output = z.flat[i] if regression else real(1) / (real(1) + exp(-z.flat[i]))
                z.flat[i] = output - wanted.flat[i]
            return
        for i in range(rows):
            largest = z[i, 0]
            for j in range(width):
                largest = max(largest, z[i, j])
            for j in range(width):
                z[i, j] -= largest
        for i in range(rows * width):
            z.flat[i] = exp(z.flat[i])
        for i in range(rows):
            total = real(0)
            for j in range(width):
                total += z[i, j]
            for j in range(width):
                z[i, j] = z[i, j] * (real(1) / total) - wanted[i, j]

    return output_error


def _backpropagation(case: Case, rows: int, layer: int = 0) -> Kernel:
    """Return the forward and backward pass through `layer` and all that follow it."""
    real, tanh = np.dtype(case.dtype).type, case.activation == "tanh"
    fan_in, fan_out = case.units[layer : layer + 2]
    last = layer == len(case.units) - 2
    rest = _output_error(case, rows) if last else _backpropagation(case, rows, layer + 1)
    exp = _exp32 if real is np.float32 else _exp64
    forward = _product(case.dtype, rows, fan_in, fan_out)
    gradient = _product(case.dtype, fan_in, rows, fan_out, "left")
    backward = _product(case.dtype, rows, fan_out, fan_in, "right") if layer else _dot

    @jit
    def backpropagate(weights, biases, weight_grads, bias_grads, values, errors, wanted):
        weight, bias, h = weights[layer], biases[layer], values[layer]
        weight_grad, bias_grad = weight_grads[layer], bias_grads[layer]
        error = errors[layer + 1]
        z = error if last else values[layer + 1]
        width = len(bias)  # a constant would be unrolled, and then not vectorised

        if rows > 1:
            forward(h, weight, z, weight_grad)
        elif fan_out == 1:
            total = real(0)
            for k in range(len(weight)):
                total += h.flat[k] * weight.flat[k]
            z[0, 0] = total
        else:
            for j in range(width):
                total = real(0)
                for k in range(fan_in):
                    total += h[0, k] * weight[k, j]
                z[0, j] = total
        for i in range(rows):
            for j in range(fan_out if last else width):
                total = z.flat[i * fan_out + j] + bias[j]
                z.flat[i * fan_out + j] = total if last or tanh else max(total, real(0))
        if tanh and not last:
            for i in range(z.size):
                z.flat[i] = real(1) - real(2) / (exp(real(2) * z.flat[i]) + real(1))

        if last:
            rest(z, wanted)
        else:
            rest(weights, biases, weight_grads, bias_grads, values, errors, wanted)

        if layer > 0:
            below = errors[layer]
            if fan_out == 1:
                for i in range(rows):
                    x = error.flat[i]
                    for k in range(len(weight)):
                        below[i, k] = x * weight.flat[k]
            else:
                backward(error, weight.T, below, weight_grad)  # the gradient is not yet there
            for i in range(h.size):
                x, back = h.flat[i], below.flat[i]
                below.flat[i] = back * (real(1) - x * x) if tanh else back if x > 0 else real(0)
        for j in range(width):
            bias_grad[j] = 0
        for i in range(rows):
            for j in range(fan_out if last else width):
                bias_grad[j] += error.flat[i * fan_out + j]
        if rows > 1:
            gradient(h.T, error, weight_grad, weight_grad)
        elif fan_out == 1:
            for k in range(len(weight)):
                weight_grad.flat[k] = h.flat[k] * error[0, 0]
        else:
            for k in range(fan_in):
                x = h[0, k]
                for j in range(width):
                    weight_grad[k, j] = x * error[0, j]

    return backpropagate


def _update(case: Case) -> Kernel:
    """Return the optimiser's step, on flat arrays that hold the weights and then the biases."""
    real, sgd, batch = np.dtype(case.dtype).type, case.solver == "sgd", case.batch
    n_weights = sum(fan_in * fan_out for fan_in, fan_out in pairwise(case.units))
    size = n_weights + sum(case.units[1:])

    @jit
    def update(parameters, grad, m, v, powers):
        powers[0] *= BETA1
        powers[1] *= BETA2
        rate = real(RATE if sgd else RATE * np.sqrt(1 - powers[1]) / (1 - powers[0]))
        for i in range(size):
            p, decay = parameters[i], real(ALPHA if i < n_weights else 0)
            g = (grad[i] + decay * p) * real(1 / batch)
            if sgd:
                m[i] = velocity = real(MOMENTUM) * m[i] - rate * g
                parameters[i] = p + real(MOMENTUM) * velocity - rate * g
            else:
                m[i] = mean = real(BETA1) * m[i] + real(1 - BETA1) * g
                v[i] = square = real(BETA2) * v[i] + real(1 - BETA2) * g * g
                parameters[i] = p - rate * mean / (np.sqrt(square) + real(EPSILON))

    return update


def _gradient(case: Case, rows: int) -> Kernel:
    """Return the function that finds the gradient on the `rows` rows from `order[start]` on."""
    backpropagate = _backpropagation(case, rows)
    n_features, n_outputs = case.units[0], case.units[-1]

    @jit
    def gradient(X, targets, order, start, layers, workspace):
        _, grads, values, errors, wanted = workspace
        inputs = values[0]
        for i in range(rows):
            row = np.uintp(order[start + i])
            for j in range(n_features if n_features < 16 else X.shape[1]):
                inputs[i, j] = X[row, j]
            for j in range(n_outputs):
                wanted[i, j] = targets[row, j]
        backpropagate(layers[0], layers[1], grads[0], grads[1], values, errors, wanted)

    return gradient


def train(case: Case, X: np.ndarray, y: np.ndarray, threads: int) -> Run:
    """Time the epochs. The orders are drawn by NumPy. Only a full batch is worth threads."""
    (weights, biases), orders = starting_point(case)
    arrays, targets, full_batch = weights + biases, target_matrix(case, y), case.batch == case.rows
    rows = gcd(case.batch, BLOCK) if full_batch else case.batch
    initial, ends = np.concatenate(arrays, axis=None), np.cumsum([a.size for a in arrays])
    gradient, update = _gradient(case, rows), _update(case)

    def unflatten(vector: np.ndarray) -> tuple[tuple[np.ndarray, ...], ...]:
        parts = np.split(vector, ends[:-1])
        views = tuple(part.reshape(a.shape) for part, a in zip(parts, arrays, strict=True))
        return views[: len(weights)], views[len(weights) :]

    def allocate() -> tuple:
        grad, wanted = _zeros(case.dtype, initial.size), _zeros(case.dtype, rows, case.units[-1])
        values, errors = (tuple(_zeros(case.dtype, rows, n) for n in case.units) for _ in range(2))
        return grad, unflatten(grad), values, errors, wanted

    @jit
    def epoch(X, targets, order, layers, workspace, parameters, m, v, powers):
        _flush_denormals()
        for start in range(0, len(order), rows):
            gradient(X, targets, order, start, layers, workspace)
            update(parameters, workspace[0], m, v, powers)

    @jit
    def accumulate(X, targets, order, layers, workspace, total):
        _flush_denormals()
        total[:] = 0
        for start in range(0, len(order), rows):
            gradient(X, targets, order, start, layers, workspace)
            for i in range(len(total)):
                total[i] += workspace[0][i]

    parameters, m, v, *totals = (_zeros(case.dtype, initial.size) for _ in range(3 + threads))
    layers, workspaces = unflatten(parameters), [allocate() for _ in range(threads)]
    ranges = [r.ravel() for r in np.array_split(np.arange(case.rows).reshape(-1, rows), threads)]
    jobs = [
        (X, targets, r, layers, w, t) for r, w, t in zip(ranges, workspaces, totals, strict=True)
    ]
    pool = ThreadPoolExecutor(threads)

    def run() -> Layers:
        parameters[:], m[:], v[:], powers = initial, 0, 0, np.ones(2)
        for order in orders():
            if full_batch:
                futures = [pool.submit(accumulate, *job) for job in jobs[1:]]
                accumulate(*jobs[0])
                for future, total in zip(futures, totals[1:], strict=True):
                    future.result()
                    totals[0] += total
                update(parameters, totals[0], m, v, powers)
            else:
                epoch(X, targets, order, layers, workspaces[0], parameters, m, v, powers)
        return list(layers[0]), list(layers[1])

    run()
    return run
