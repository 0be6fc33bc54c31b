"""`torch.compile` on whole steps, ahead of the timing: batch, gradient and update in one graph.

Compiling only the model would leave autograd and the optimiser to run from Python.
"""

from math import gcd

import numpy as np
import torch
from cases import ALPHA, BETA1, BETA2, EPSILON, MOMENTUM, RATE, Case

from contenders import Run
from contenders.common import starting_point, target_matrix
from contenders.with_torch import PLAIN, Tensors, logits, mean_loss

State = tuple[Tensors, Tensors, Tensors, torch.Tensor]  # parameters, two moments, step count


def _step(case: Case, state: State, rows: torch.Tensor, wanted: torch.Tensor) -> State:
    parameters, m, v, k = state
    n = len(parameters) // 2  # the weights come before the biases

    def objective(at: Tensors) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16) if case.bfloat16 else PLAIN:
            return mean_loss(case, logits(case, at[:n], at[n:], rows), wanted)

    grad = torch.func.grad(objective)(parameters)
    grad = [grad[i] + ALPHA / case.batch * parameters[i] for i in range(n)] + grad[n:]
    if case.solver == "sgd":
        m = [MOMENTUM * m - RATE * g for m, g in zip(m, grad, strict=True)]
        steps = [MOMENTUM * m - RATE * g for m, g in zip(m, grad, strict=True)]
    else:
        k = k + 1
        rate = RATE * torch.sqrt(1 - BETA2**k) / (1 - BETA1**k)
        m = [BETA1 * m + (1 - BETA1) * g for m, g in zip(m, grad, strict=True)]
        v = [BETA2 * v + (1 - BETA2) * g * g for v, g in zip(v, grad, strict=True)]
        steps = [-rate * m / (v.sqrt() + EPSILON) for m, v in zip(m, v, strict=True)]
    return [p + step for p, step in zip(parameters, steps, strict=True)], m, v, k


def train(case: Case, X: np.ndarray, y: np.ndarray, threads: int) -> Run:
    """Time the calls of the compiled steps."""
    torch.set_num_threads(threads)
    (weights, biases), orders = starting_point(case)
    softmax = case.units[-1] > 1 and not case.regression
    inputs, targets = torch.tensor(X), torch.tensor(y if softmax else target_matrix(case, y))
    # A call costs more than a small network's step, so such a graph holds several steps.
    unroll = gcd(case.rows // case.batch, 10 if case.flops < 1e5 else 5 if case.flops < 1e7 else 1)

    def steps(state: State, batches: torch.Tensor | None) -> State:
        if batches is None:  # the unshuffled case has a single batch
            return _step(case, state, inputs, targets)
        for i in range(unroll):
            state = _step(case, state, inputs[batches[i]], targets[batches[i]])
        return state

    torch.compiler.reset()
    compiled = torch.compile(steps, fullgraph=True, dynamic=False, options={"cpp_wrapper": True})

    def run() -> tuple[Tensors, Tensors]:
        parameters = [torch.tensor(array) for array in weights + biases]
        m, v = ([torch.zeros_like(p) for p in parameters] for _ in range(2))
        state = parameters, m, v, inputs.new_zeros(())
        for order in orders():
            if order is None:
                state = compiled(state, None)
            else:
                for batches in torch.from_numpy(order).view(-1, unroll, case.batch).unbind():
                    state = compiled(state, batches)
        return state[0][: len(weights)], state[0][len(weights) :]

    run()
    return torch.compiler.set_stance("fail_on_recompile")(run)
