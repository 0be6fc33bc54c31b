"""The oracle: a multilayer perceptron in plain float64 NumPy, written for reading."""

from itertools import pairwise

import numpy as np
from scipy.special import expit, log_softmax, ndtr, softmax, xlogy

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

# name: (h(a), h'(a))
ACTIVATIONS = {
    "identity": (lambda a: a, np.ones_like),
    "logistic": (expit, lambda a: expit(a) * expit(-a)),
    "tanh": (np.tanh, lambda a: 1 - np.tanh(a) ** 2),
    "relu": (lambda a: np.maximum(a, 0), lambda a: 1.0 * (a > 0)),
    "leaky_relu": (lambda a: np.maximum(a, a / 100), lambda a: np.where(a > 0, 1, 0.01)),
    "selu": (
        lambda a: SELU_SCALE * np.where(a > 0, a, SELU_ALPHA * np.expm1(np.minimum(a, 0))),
        lambda a: SELU_SCALE * np.where(a > 0, 1, SELU_ALPHA * np.exp(np.minimum(a, 0))),
    ),
    "gelu": (
        lambda a: a * ndtr(a),
        lambda a: ndtr(a) + a * np.exp(-a * a / 2) / np.sqrt(2 * np.pi),
    ),
    "silu": (lambda a: a * expit(a), lambda a: expit(a) * (1 + a * expit(-a))),
    "softplus": (lambda a: np.logaddexp(0, a), expit),
}

# name: (the output y(a), each output's loss given the logits a and the targets t)
OUTPUTS = {
    "identity": (lambda a: a, lambda a, t: (a - t) ** 2 / 2),
    "logistic": (expit, lambda a, t: np.logaddexp(0, a) - t * a),
    "softmax": (lambda a: softmax(a, axis=1), lambda a, t: -t * log_softmax(a, axis=1)),
    "exp": (np.exp, lambda a, t: xlogy(t, t) - t * a - t + np.exp(a)),
}


def _huber(r, delta):
    return np.where(np.abs(r) <= delta, r**2 / 2, delta * (np.abs(r) - delta / 2))


def _gaussian(outputs, t, constant):
    mean, deviation = np.hsplit(outputs, 2)
    return ((mean - t) ** 2 / deviation + deviation) / 2


def _tweedie(y, t, p):
    return t ** (2 - p) / ((1 - p) * (2 - p)) - t * y ** (1 - p) / (1 - p) + y ** (2 - p) / (2 - p)


# The other losses. name: (outputs y, targets t, constant) -> each target's loss
OTHER_LOSSES = {
    "absolute_error": lambda y, t, c: np.abs(y - t),
    "huber": lambda y, t, c: _huber(y - t, c),
    "quantile": lambda y, t, c: np.maximum(c * (t - y), (c - 1) * (t - y)),
    "squared_error": lambda y, t, c: (y - t) ** 2 / 2,
    "gamma": lambda y, t, c: np.log(y / t) + t / y - 1,
    "tweedie": _tweedie,
    "gaussian": _gaussian,
}

# The outputs that those losses see, where `OUTPUTS` has none. Quantiles are trained unsorted.
OTHER_OUTPUTS = {
    "gaussian": lambda a: np.hstack([np.hsplit(a, 2)[0], np.exp(np.hsplit(a, 2)[1])]),
    "sorted": lambda a: a,
}

# name: (random generator, rows, outputs) -> targets that the output can match
TARGETS = {
    "identity": lambda rng, n, k: rng.normal(size=(n, k)),
    "logistic": lambda rng, n, k: rng.integers(2, size=(n, k)),
    "softmax": lambda rng, n, k: rng.integers(k, size=n),
    "exp": lambda rng, n, k: rng.poisson(1.5, size=(n, k)),
}


class Model:
    """A float64 reference implementation of a `fastnn.Network`."""

    def __init__(self, network):
        self.activations, self.output = network.activations, network.output
        self.weights = network.weights.astype(np.float64)
        sizes = network.layer_sizes
        shapes = [*pairwise(sizes), *zip(sizes[1:])]
        parts = np.split(self.weights, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
        views = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
        self.coefs, self.intercepts = views[: len(sizes) - 1], views[len(sizes) - 1 :]

    def forward(self, X):
        """Return the inputs and the pre-activations of every layer."""
        inputs, pre_activations = [np.asarray(X, np.float64)], []
        for i, (coef, intercept) in enumerate(zip(self.coefs, self.intercepts, strict=True)):
            pre_activations.append(inputs[i] @ coef + intercept)
            if i < len(self.activations):
                inputs.append(ACTIVATIONS[self.activations[i]][0](pre_activations[i]))
        return inputs, pre_activations

    def logits(self, X):
        return self.forward(X)[1][-1]

    def predict(self, X):
        return OUTPUTS[self.output][0](self.logits(X))

    def loss_and_gradient(self, X, y, sample_weight=None, alpha=0.0):
        inputs, pre_activations = self.forward(X)
        n, k = pre_activations[-1].shape
        t = np.eye(k)[y] if self.output == "softmax" else np.reshape(y, (n, k)).astype(np.float64)
        s = np.ones(n) if sample_weight is None else sample_weight
        output, loss_of = OUTPUTS[self.output]
        penalty = alpha / 2 * sum((coef**2).sum() for coef in self.coefs)
        loss = s @ loss_of(pre_activations[-1], t).sum(axis=1) + penalty

        errors, coef_grads, intercept_grads = s[:, None] * (output(pre_activations[-1]) - t), [], []
        for i in reversed(range(len(self.coefs))):
            coef_grads.insert(0, (inputs[i].T @ errors + alpha * self.coefs[i]).ravel())
            intercept_grads.insert(0, errors.sum(axis=0))
            if i:
                derivatives = ACTIVATIONS[self.activations[i - 1]][1](pre_activations[i - 1])
                errors = errors @ self.coefs[i].T * derivatives
        return loss / s.sum(), np.concatenate(coef_grads + intercept_grads) / s.sum()


class Descent:
    """Mini-batch descent on a `Model`, by one of RULES."""

    def __init__(self, model, rule, first_decay, second_decay=0.0, epsilon=0.0):
        self.model, self.rule, self.steps = model, rule, 0
        self.first_decay, self.second_decay, self.epsilon = first_decay, second_decay, epsilon
        self.first = self.second = np.zeros_like(model.weights)

    def momentum(self, gradient, rate):
        self.first = self.first_decay * self.first - rate * gradient
        return self.first

    def nesterov(self, gradient, rate):
        return self.first_decay * self.momentum(gradient, rate) - rate * gradient

    def adam(self, gradient, rate):
        self.first = self.first_decay * self.first + (1 - self.first_decay) * gradient
        self.second = self.second_decay * self.second + (1 - self.second_decay) * gradient**2
        rate *= np.sqrt(1 - self.second_decay**self.steps) / (1 - self.first_decay**self.steps)
        return -rate * self.first / (np.sqrt(self.second) + self.epsilon)

    def epoch(self, X, y, sample_weight, alpha, order, batch_size, rate):
        """Return the mean loss of the batches, each taken before its step."""
        total = 0.0
        for first in range(0, len(order), batch_size):
            rows = order[first : first + batch_size]
            s = None if sample_weight is None else sample_weight[rows]
            loss, gradient = self.model.loss_and_gradient(X[rows], y[rows], s, alpha)
            self.steps += 1
            self.model.weights += RULES[self.rule](self, gradient, rate)
            total += loss * len(rows)
        return total / len(order)


RULES = {"momentum": Descent.momentum, "nesterov": Descent.nesterov, "adam": Descent.adam}
