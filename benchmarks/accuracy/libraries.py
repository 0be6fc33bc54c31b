"""How each library trains. A function reports its weights to a `Race` until that ends it.

All start from scikit-learn's initial weights, with its L2 penalty. Adam works in float32, and the
batch solvers in float64.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from cases import ALPHA, Case
from contenders.common import target_matrix
from scipy.optimize import minimize
from sklearn import neural_network

import fastnn
from accuracy.tasks import BATCH, Task, error

FOREVER = 10**7


class Setting(NamedTuple):
    solver: str
    rate: float = 0.0  # Adam's


class FinishedError(Exception):
    """The run has reached its target, or its time limit."""


class Race:
    """A clock that stops while the validation error is computed, and the curve of that error."""

    def __init__(self, task: Task, data: tuple[np.ndarray, ...], limit: float) -> None:
        self.task, (self.X, self.y, *self._validation), self.limit = task, data, limit
        self.curve: list[tuple[float, float]] = []
        self.compilation = 0.0
        self.start()

    def start(self) -> None:
        self._origin = perf_counter()

    def report(self, get_layers: Callable[[], Any]) -> None:
        seconds = perf_counter() - self._origin
        self.curve.append((seconds, error(self.task, *get_layers(), *self._validation)))
        if not self.curve[-1][1] > self.task.target or seconds > self.limit:
            raise FinishedError
        self._origin = perf_counter() - seconds

    @property
    def seconds(self) -> float:
        """The time to the target, which is infinite if that was not reached."""
        reached = self.curve and self.curve[-1][1] <= self.task.target
        return self.curve[-1][0] if reached else np.inf


def _estimator(library: Any, race: Race, setting: Setting, seed: int) -> tuple[Any, np.ndarray]:
    task = race.task
    kind = library.MLPClassifier if task.n_classes else library.MLPRegressor
    model = kind(hidden_layer_sizes=task.hidden, activation=task.activation, solver=setting.solver)
    model.set_params(max_iter=FOREVER, n_iter_no_change=FOREVER, tol=0, random_state=seed)
    if setting.solver == "adam":
        return model.set_params(learning_rate_init=setting.rate, batch_size=BATCH), race.X
    return model.set_params(max_fun=FOREVER), race.X.astype(np.float64)


def with_fastnn(race: Race, setting: Setting, seed: int) -> None:
    """Count the iterations with a scorer, and then time a whole `fit` of that many without one."""
    model, X = _estimator(fastnn, race, setting, seed)

    def scorer(model: Any, *_: Any) -> float:
        race.report(lambda: (model.coefs_, model.intercepts_))
        return 0.0

    race.limit *= 2  # The scorer slows the first fit down.
    race.start()
    with suppress(FinishedError):
        model.set_params(scoring=scorer).fit(X, race.y, X_val=X[:2], y_val=race.y[:2])
    if race.seconds < np.inf:
        curve, race.curve = race.curve, []
        model.set_params(scoring=None, max_iter=len(curve))
        race.start()
        model.fit(X, race.y)
        try:
            race.report(lambda: (model.coefs_, model.intercepts_))
        finally:
            ratio = race.curve[0][0] / curve[-1][0]
            race.curve[:0] = [(seconds * ratio, value) for seconds, value in curve[:-1]]


def with_sklearn(race: Race, setting: Setting, seed: int) -> None:
    """scikit-learn calls one of these methods after each epoch, and the other for each loss."""
    model, X = _estimator(neural_network, race, setting, seed)
    name = "_update_no_improvement_count" if setting.solver == "adam" else "_loss_grad_lbfgs"
    method = getattr(model, name)

    def reporting(*arguments: Any) -> Any:
        result = method(*arguments)
        race.report(lambda: (model.coefs_, model.intercepts_))
        return result

    setattr(model, name, reporting)
    race.start()
    model.fit(X, race.y)


def _case_and_layers(race: Race, setting: Setting, seed: int) -> tuple[Case, Any]:
    """Describe the task as the speed benchmark does, so that its tuned code can be used."""
    task, (rows, n_inputs) = race.task, race.X.shape
    sizes = (n_inputs, *task.hidden, task.n_classes or 1)
    case = Case("", sizes, rows, BATCH, activation=task.activation, regression=not task.n_classes)
    if setting.solver == "lbfgs":
        case = replace(case, batch=rows, dtype="float64")
    network = fastnn.Network(sizes, dtype=case.dtype, random_state=seed)
    return case, (list(network.coefs), list(network.intercepts))


def with_torch(race: Race, setting: Setting, seed: int) -> None:
    import torch
    from contenders.with_torch import logits, mean_loss

    torch.set_num_threads(1)
    case, layers = _case_and_layers(race, setting, seed)
    X = torch.tensor(race.X.astype(case.dtype))
    y = torch.tensor(target_matrix(case, race.y) if case.regression else race.y)
    weights, biases = ([torch.tensor(a, requires_grad=True) for a in part] for part in layers)
    layers = [[tensor.detach().numpy() for tensor in part] for part in (weights, biases)]  # views

    if setting.solver == "lbfgs":
        limits = {"max_iter": FOREVER, "tolerance_grad": 0, "tolerance_change": 0}
        lbfgs = torch.optim.LBFGS(
            weights + biases, history_size=10, line_search_fn="strong_wolfe", **limits
        )

        def closure() -> Any:
            lbfgs.zero_grad()
            penalty = ALPHA / (2 * case.batch) * sum(W.square().sum() for W in weights)
            loss = mean_loss(case, logits(case, weights, biases, X), y) + penalty
            loss.backward()
            race.report(lambda: layers)
            return loss

        race.start()
        lbfgs.step(closure)
        return

    groups = [{"params": weights, "weight_decay": ALPHA / BATCH}, {"params": biases}]
    adam = torch.optim.Adam(groups, lr=setting.rate, fused=True)
    rng = np.random.RandomState(seed)
    race.start()
    while True:
        order = torch.from_numpy(rng.permutation(len(y)))
        for rows, targets in zip(X[order].split(BATCH), y[order].split(BATCH), strict=True):
            for parameter in weights + biases:
                parameter.grad = None
            mean_loss(case, logits(case, weights, biases, rows), targets).backward()
            adam.step()
        race.report(lambda: layers)


def with_jax(race: Race, setting: Setting, seed: int) -> None:
    """Adam's epochs are compiled whole. L-BFGS is SciPy's, on a compiled loss and gradient."""
    import jax
    from jax.flatten_util import ravel_pytree

    case, layers = _case_and_layers(race, setting, seed)
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    data = jax.device_put((race.X.astype(case.dtype), target_matrix(case, race.y)))
    rng, start = np.random.RandomState(seed), perf_counter()

    if setting.solver == "lbfgs":
        w, unravel = ravel_pytree(layers)
        loss = jax.jit(jax.value_and_grad(lambda w, data: _jax_loss(case, unravel(w), *data)))
        loss(np.asarray(w), data)[0].block_until_ready()
        race.compilation = perf_counter() - start
        race.start()
        minimize(
            lambda w: tuple(map(np.asarray, loss(w, data))),
            np.asarray(w),
            method="L-BFGS-B",
            jac=True,
            callback=lambda w: race.report(lambda: jax.tree.map(np.asarray, unravel(w))),
            options={"maxiter": FOREVER, "maxfun": FOREVER, "ftol": 0, "gtol": 0},
        )
        return

    zeros = jax.tree.map(np.zeros_like, layers)
    state = jax.tree.map(jax.numpy.array, (layers, zeros, zeros, np.float32(0)))
    epoch = _jax_epoch(replace(case, rate=setting.rate))
    epoch = epoch.lower(state, data, np.arange(case.rows)).compile()
    race.compilation = perf_counter() - start
    race.start()
    while True:
        state = jax.block_until_ready(epoch(state, data, rng.permutation(case.rows)))
        race.report(partial(jax.tree.map, np.array, state[0]))


@cache
def _jax_epoch(case: Case) -> Any:
    import jax
    from contenders.with_jax import _epoch

    return jax.jit(partial(_epoch, case), donate_argnums=0)


def _jax_loss(case: Case, layers: Any, X: Any, targets: Any) -> Any:
    import jax
    from contenders.with_jax import ACTIVATIONS

    weights, biases = layers
    for W, b in zip(weights[:-1], biases, strict=False):
        X = ACTIVATIONS[case.activation][0](X @ W + b)
    z = X @ weights[-1] + biases[-1]
    terms = (z - targets) ** 2 / 2 if case.regression else -targets * jax.nn.log_softmax(z)
    return (terms.sum() + ALPHA / 2 * sum((W * W).sum() for W in weights)) / case.rows


_SHARED = [*(Setting("adam", rate) for rate in (3e-3, 1e-2, 1e-3)), Setting("lbfgs")]
# Each library's package, its function, and the settings that it chooses from.
LIBRARIES = {
    "fastnn": ("fastnn", with_fastnn, [*_SHARED, Setting("bfgs"), Setting("lm")]),
    "JAX": ("jax", with_jax, _SHARED),
    "PyTorch": ("torch", with_torch, _SHARED),
    "scikit-learn": ("sklearn", with_sklearn, _SHARED),
}
