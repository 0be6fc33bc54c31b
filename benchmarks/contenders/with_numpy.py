"""The pure-NumPy baseline: one flat parameter vector, reused buffers and in-place arithmetic."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from math import sqrt

import numpy as np
from cases import ALPHA, BETA1, BETA2, EPSILON, MOMENTUM, PREDICTOR, RATE, SEED, Case
from data import Matrix, load
from scipy.optimize import minimize

from contenders import Run
from contenders.common import Layers, batches, epoch_orders, starting_point, target_matrix

CHUNK = 256  # rows that the perceptron gathers at once; they stay in the cache
WINDOW = 32  # rows that it scores at once; those after a mistake are wasted


class Network:
    """An MLP whose layers are views of `theta`, weights first, and their gradients of `grad`."""

    def __init__(self, case: Case, layers: Layers) -> None:
        self.case = case
        self.theta = np.concatenate([array.ravel() for part in layers for array in part])
        self.grad, self.scratch = np.empty_like(self.theta), np.empty_like(self.theta)
        self.n_weights = sum(weight.size for weight in layers[0])
        self.weights, self.biases = self._views(self.theta)
        self.weight_grads, self.bias_grads = self._views(self.grad)
        self.outputs = [np.empty((case.batch, n), case.dtype) for n in case.units[1:]]
        self.errors = [np.empty_like(output) for output in self.outputs[:-1]]
        # NumPy sums along short or strided axes far more slowly than BLAS multiplies by ones.
        self.ones = np.ones(max(case.batch, case.units[-1]), case.dtype)

    def _views(self, flat: np.ndarray) -> Layers:
        shapes = list(pairwise(self.case.units))
        sizes = [fan_in * fan_out for fan_in, fan_out in shapes] + list(self.case.units[1:])
        parts = np.split(flat, np.cumsum(sizes)[:-1])
        weights = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]
        return weights, parts[len(shapes) :]

    def forward(self, X: Matrix) -> list[Matrix]:
        """Return X and each layer's output, which the next call overwrites."""
        values, n = [X], X.shape[0]
        for weight, bias, buffer in zip(self.weights, self.biases, self.outputs, strict=True):
            if self.case.density and len(values) == 1:
                z = X @ weight
            else:
                z = np.dot(values[-1], weight, out=buffer[:n])
            z += bias
            values.append(z)
            if buffer is self.outputs[-1]:
                self._link(z)
            elif self.case.activation == "relu":
                np.maximum(z, 0, out=z)
            else:
                np.tanh(z, out=z)
        return values

    def _link(self, z: np.ndarray) -> None:
        if self.case.regression:
            return
        if z.shape[1] == 1:
            np.exp(np.negative(z, out=z), out=z)
            z += 1
            np.reciprocal(z, out=z)
        else:
            z -= np.ascontiguousarray(z.T).max(axis=0)[:, None]
            np.exp(z, out=z)
            z /= z.dot(self.ones[: z.shape[1]])[:, None]

    def gradient(self, X: Matrix, targets: np.ndarray) -> np.ndarray:
        """Fill `grad`, and return the output error divided by the number of rows."""
        *inputs, residual = self.forward(X)
        n = len(targets)
        residual -= targets
        residual *= 1 / n
        error = residual
        for i in reversed(range(len(inputs))):
            h = inputs[i]
            if self.case.density and i == 0:
                self.weight_grads[0][:] = h.T @ error
            else:
                np.dot(h.T, error, out=self.weight_grads[i])
            np.dot(self.ones[:n], error, out=self.bias_grads[i])
            if i:
                error = np.dot(error, self.weights[i].T, out=self.errors[i - 1][:n])
                if self.case.activation == "relu":
                    error *= h > 0
                else:
                    error *= np.subtract(1, np.square(h, out=h), out=h)
        k = self.n_weights
        self.grad[:k] += np.multiply(self.theta[:k], ALPHA / n, out=self.scratch[:k])
        return residual


def _nesterov(theta: np.ndarray, grad: np.ndarray) -> Callable[[], None]:
    velocity = np.zeros_like(theta)  # kept already multiplied by the momentum, to save a pass

    def update() -> None:
        nonlocal theta, grad, velocity
        grad *= RATE
        velocity -= grad
        velocity *= MOMENTUM
        theta += velocity
        theta -= grad

    return update


def _adam(theta: np.ndarray, grad: np.ndarray) -> Callable[[], None]:
    # The moments are kept without their (1 - beta) factors, which go into the scalars instead.
    m, v, k = np.zeros_like(theta), np.zeros_like(theta), 0

    def update() -> None:
        nonlocal theta, grad, m, v, k
        k += 1
        m *= BETA1
        m += grad
        v *= BETA2
        v += np.square(grad, out=grad)
        np.sqrt(v, out=grad)
        grad += EPSILON / sqrt(1 - BETA2)
        np.divide(m, grad, out=grad)
        grad *= RATE * sqrt((1 - BETA2**k) / (1 - BETA2)) * (1 - BETA1) / (1 - BETA1**k)
        theta -= grad

    return update


def train(case: Case, X: Matrix, y: np.ndarray, threads: int) -> Run:
    """Time the training loop."""
    layers, orders = starting_point(case)
    targets = target_matrix(case, y)

    def run() -> Layers:
        net = Network(case, layers)
        update = {"sgd": _nesterov, "adam": _adam}[case.solver](net.theta, net.grad)
        for order in orders():
            rows, wanted = (X, targets) if order is None else (X[order], targets[order])
            for i in range(0, case.rows, case.batch):
                net.gradient(rows[i : i + case.batch], wanted[i : i + case.batch])
                update()
        return net.weights, net.biases

    return run


partial_fit = train


def lbfgs(case: Case, X: Matrix, y: np.ndarray, threads: int) -> Run:
    """Time SciPy's L-BFGS on the squared error."""
    layers, targets = starting_point(case)[0], target_matrix(case, y)

    def run() -> Layers:
        net = Network(case, layers)

        def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
            net.theta[:] = theta
            residual, weights = net.gradient(X, targets).ravel(), theta[: net.n_weights]
            loss = case.rows * residual.dot(residual) + ALPHA / case.rows * weights.dot(weights)
            return loss / 2, net.grad.copy()

        options = {"maxiter": case.epochs, "gtol": 0}
        result = minimize(objective, net.theta.copy(), method="L-BFGS-B", jac=True, options=options)
        assert result.nit == case.epochs, f"stopped after {result.nit} iterations"
        net.theta[:] = result.x
        return net.weights, net.biases

    return run


def perceptron(case: Case, X: Matrix, y: np.ndarray, threads: int) -> Run:
    """Time the sequential rule: score a window of rows, then jump to its first mistake."""
    signs, n_outputs = 2 * target_matrix(case, y) - 1, case.units[-1]
    chunk = 8 * CHUNK if case.density else CHUNK  # sparse indexing costs more per call

    def run() -> Layers:
        weights = np.zeros((n_outputs, case.layers[0] + 1), case.dtype)
        buffer = np.ones((chunk, case.layers[0] + 1), case.dtype)  # the last column is the bias's
        for order in epoch_orders(case, np.random.RandomState(SEED)):
            for start in range(0, case.rows, chunk):
                index = order[start : start + chunk]
                rows = buffer[: len(index)]
                rows[:, :-1] = X[index].toarray() if case.density else X.take(index, axis=0)
                if n_outputs == 1:
                    _binary_pass(weights[0], rows * signs.take(index, axis=0))
                else:
                    _one_vs_rest_pass(weights, rows, signs.take(index, axis=0))
        return [weights[:, :-1].T], [weights[:, -1]]

    return run


def _binary_pass(weights: np.ndarray, signed_rows: np.ndarray) -> None:
    i = 0
    while i < len(signed_rows):
        wrong = signed_rows[i : i + WINDOW].dot(weights) <= 0
        first = int(wrong.argmax())
        if wrong[first]:
            weights += signed_rows[i + first]
            i += first + 1
        else:
            i += WINDOW


def _one_vs_rest_pass(weights: np.ndarray, rows: np.ndarray, signs: np.ndarray) -> None:
    # One product scores every class; a mistake then only spoils the scores of its own class.
    for start in range(0, len(rows), WINDOW):
        block, wanted = rows[start : start + WINDOW], signs[start : start + WINDOW].T
        for weight, scores, sign in zip(weights, weights @ block.T, wanted, strict=True):
            i = 0
            while i < len(block):
                wrong = scores * sign[i:] <= 0
                first = int(wrong.argmax())
                if not wrong[first]:
                    break
                i += first + 1
                (np.add if sign[i - 1] > 0 else np.subtract)(weight, block[i - 1], out=weight)
                scores = block[i:].dot(weight)


@cache
def fitted_layers() -> Layers:
    """Return the prediction cases' model, for the contenders that do not fit their own."""
    return train(PREDICTOR, *load(PREDICTOR), threads=1)()


def predict(case: Case, X: Matrix, y: np.ndarray, threads: int) -> Run:
    """Time the bare forward pass, with no input checks."""
    net, blocks = Network(case, fitted_layers()), batches(case, X)
    return lambda: [net.forward(block)[-1].copy() for block in blocks]


def hessian(case: Case, X: np.ndarray, y: np.ndarray, threads: int) -> Run:
    """Time the R-operator for tanh units and squared error. The direction is the weights."""
    (weights, biases), wanted = starting_point(case)[0], target_matrix(case, y)

    def product() -> np.ndarray:
        units, rates = [X], [np.zeros_like(X)]
        for i, (w, b) in enumerate(zip(weights, biases, strict=True), 1):
            z, rate = units[-1] @ w + b, units[-1] @ w + b + rates[-1] @ w
            if i < len(weights):
                np.tanh(z, out=z)
                rate *= 1 - z * z
            units.append(z)
            rates.append(rate)
        error, error_rate, by_weight, by_bias = units.pop() - wanted, rates.pop(), [], []
        for w, z, rate in zip(weights[::-1], units[::-1], rates[::-1], strict=True):
            by_weight.insert(0, (z.T @ error_rate + rate.T @ error + ALPHA * w).ravel())
            by_bias.insert(0, error_rate.sum(axis=0))
            if z is not X:
                back, slope = error @ w.T, 1 - z * z
                error_rate = (error_rate @ w.T + error @ w.T) * slope - 2 * z * rate * back
                error = back * slope
        return np.concatenate(by_weight + by_bias) / len(X)

    return lambda: [product() for _ in range(case.epochs)]
