"""PyTorch with a fused optimiser, denormals flushed, and no DataLoader or Module overhead."""

from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from cases import ALPHA, BETA1, BETA2, EPSILON, MOMENTUM, RATE, Case
from torch.nn import functional

from contenders import Run
from contenders.common import batches, starting_point, target_matrix
from contenders.with_numpy import fitted_layers

ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_, "logistic": torch.sigmoid_}
OPTIMISERS = {
    "sgd": partial(torch.optim.SGD, momentum=MOMENTUM, nesterov=True),
    "adam": partial(torch.optim.Adam, betas=(BETA1, BETA2), eps=EPSILON),
}

PLAIN = nullcontext()

Tensors = list[torch.Tensor]

# Before the first parallel operation, so that the threads it starts inherit the mode.
torch.set_flush_denormal(True)


def logits(case: Case, weights: Tensors, biases: Tensors, h: torch.Tensor) -> torch.Tensor:
    """Return the output layer's pre-activations."""
    for weight, bias in zip(weights[:-1], biases, strict=False):
        h = ACTIVATIONS[case.activation](torch.addmm(bias, h, weight))
    return torch.addmm(biases[-1], h, weights[-1])


def mean_loss(case: Case, z: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Return the batch's loss, without the L2 penalty."""
    if case.regression:
        return functional.mse_loss(z, wanted) * (case.units[-1] / 2)
    if case.units[-1] == 1:
        return functional.binary_cross_entropy_with_logits(z, wanted)
    return functional.cross_entropy(z, wanted)


def train(case: Case, X: np.ndarray, y: np.ndarray, threads: int) -> Run:
    """Time the training loop."""
    torch.set_num_threads(threads)
    layers, orders = starting_point(case)
    softmax = case.units[-1] > 1 and not case.regression
    inputs, targets = torch.tensor(X), torch.tensor(y if softmax else target_matrix(case, y))
    OPTIMISERS[case.solver]([torch.zeros(1)]).step()  # the first optimiser imports for seconds

    def run() -> tuple[Tensors, Tensors]:
        weights, biases = ([torch.tensor(a, requires_grad=True) for a in part] for part in layers)
        groups = [{"params": weights, "weight_decay": ALPHA / case.batch}, {"params": biases}]
        optimiser = OPTIMISERS[case.solver](groups, lr=RATE, fused=True)
        for order in orders():
            data = [inputs, targets]
            if order is not None:
                data = [tensor.index_select(0, torch.from_numpy(order)) for tensor in data]
            for rows, wanted in zip(*(tensor.split(case.batch) for tensor in data), strict=True):
                for parameter in weights + biases:
                    parameter.grad = None  # what zero_grad does, without its overhead
                with torch.autocast("cpu", torch.bfloat16) if case.bfloat16 else PLAIN:
                    loss = mean_loss(case, logits(case, weights, biases, rows), wanted)
                loss.backward()
                optimiser.step()
        return [weight.detach() for weight in weights], [bias.detach() for bias in biases]

    return run


def predict(case: Case, X: np.ndarray, y: np.ndarray, threads: int) -> Run:
    """Time the forward pass, from a NumPy array to a NumPy array."""
    torch.set_num_threads(threads)
    weights, biases = ([torch.tensor(array) for array in part] for part in fitted_layers())
    blocks = batches(case, X)

    @torch.inference_mode()
    def run() -> list[np.ndarray]:
        tensors = map(torch.from_numpy, blocks)
        return [logits(case, weights, biases, rows).softmax(1).numpy() for rows in tensors]

    return run
