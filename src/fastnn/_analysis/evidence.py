"""Levenberg-Marquardt with MacKay's re-estimation of the prior and the noise (PRML 5.7).

Every weight and bias has a Gaussian prior of precision alpha, and output k has Gaussian noise
of precision beta[k]. The Gauss-Newton matrix stands in for the Hessian. The data is expected
to be standardised. A row of weight s counts as s rows.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from fastnn._basics.arrays import FLOAT64, Floats, Indices, Rows
from fastnn._files.state import State
from fastnn._model.network import Network, answer, architecture_of, restore_network, with_weights
from fastnn._model.sensitivity import weight_jacobians
from fastnn._train.local import Local
from fastnn._train.marquardt import Marquardt, Point
from fastnn._train.objective import add_to_diagonal
from fastnn._train.problem import Problem
from fastnn._train.stopping import Monitor, Stop, Watch

# A random network explains nothing, so its evidence would call everything noise and shrink
# the weights to zero. The first steps therefore keep a fixed alpha and beta.
_FIXED_STEPS, _BOLD_START, _CAUTIOUS_START = 10, (1.0, 10.0), (10.0, 2.0)
# With more effective parameters than this for each target value, a fit may have learnt the noise.
_SUSPICIOUS_SHARE = 1 / 4
# A target that is constant, or fitted exactly, would drive the precisions to infinity.
_MAX_PRECISION = 1e12


class Posterior(NamedTuple):
    """The Laplace approximation around the most probable weights (PRML 5.167)."""

    network: Network
    covariance: Floats
    prior_precision: float
    noise_precision: Floats
    effective_parameters: float
    log_evidence: float

    def stored(self) -> State:
        """Return the stored form."""
        return dict(zip(_KEYS, self, strict=True)) | {"network": self.network.__getstate__()}

    @classmethod
    def restored(cls, state: State) -> "Posterior":
        """Undo `stored`."""
        return cls(restore_network(state["network"]), *[state[key] for key in _KEYS[1:]])

    def variance(self, inputs: Rows) -> Floats:
        """Return each output's variance from the weights: PRML 5.173 without the noise."""
        architecture, weights = architecture_of(self.network), self.network.weights
        result = np.empty((inputs.n_rows, self.network.layer_sizes[-1]))
        for rows, k, slopes in weight_jacobians(architecture, weights, inputs):
            result[rows, k] = np.einsum("ij,ij->i", slopes @ self.covariance, slopes)
        scale = self.network.output_scale
        return np.maximum(result, 0) * (1 if scale is None else scale**2)

    def root(self) -> Floats:
        """Return the covariance's square root. After a close fit it has no Cholesky factor."""
        values, vectors = np.linalg.eigh(self.covariance)
        return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T

    def changes(self, inputs: Rows, steps: Floats) -> Iterator[tuple[Indices, int, Floats]]:
        """Yield some rows' numbers, an output's, and its linear change for each column of steps."""
        architecture, scale = architecture_of(self.network), self.network.output_scale
        for rows, k, slopes in weight_jacobians(architecture, self.network.weights, inputs):
            yield rows, k, slopes @ steps * (1 if scale is None else scale[k])


_KEYS = (
    *("network", "covariance", "prior_precision", "noise_precision"),
    *("effective_parameters", "log_evidence"),
)


class _Regression:
    """The sums over rows that the evidence needs, for each output."""

    def __init__(self, network: Network, rows: Local) -> None:
        self._network, self._rows, self._targets = network, rows, rows.examples.targets
        self._stand_ins = np.array(self._targets)  # the objective reads these; see `error`
        examples = rows.examples._replace(targets=self._stand_ins)
        self._objective = rows._replace(examples=examples).objective(Problem(network))
        self.count = examples.total_weight()  # PRML's N

    def residuals(self, w: Floats) -> Floats:
        """Set the network's weights, and return its outputs minus the targets."""
        self._network.weights, inputs = w, self._rows.examples.inputs
        outputs = answer(self._network, inputs, "outputs", FLOAT64, self._rows.n_threads)
        return outputs - self._targets

    def squares(self, residuals: Floats) -> Floats:
        """Return each output's weighted sum of squares."""
        weights = self._rows.examples.weights
        return (residuals**2).sum(axis=0) if weights is None else weights @ residuals**2

    def error(self, alpha: float, beta: Floats, w: Floats) -> tuple[float, Floats]:
        """Return minus the log posterior (PRML 5.165), and its gradient."""
        residuals = self.residuals(w)
        # Backpropagate beta times the residuals, by moving the targets until they are that.
        self._stand_ins[:] = self._targets + (1 - beta / beta.max()) * residuals
        gradient = self._objective.value_and_gradient(w)[1] * (self.count * beta.max())
        return float(beta @ self.squares(residuals) + alpha * w @ w) / 2, gradient + alpha * w

    def curvatures(self, w: Floats) -> list[Floats]:
        """Return J'J for each output."""
        n_outputs = self._targets.shape[1]
        return [self.count * self._objective.gauss_newton(w, k) for k in range(n_outputs)]


class Climb(NamedTuple):
    """Where a search for the highest evidence ended."""

    posterior: Posterior
    stop: Stop
    n_iter: int


def maximise_evidence(network: Network, rows: Local, max_iter: int, watch: Watch) -> Climb:
    """Climb from a bold start and, if that may have fitted noise, from a cautious one too."""
    bold = _climb(network, rows, _BOLD_START, max_iter, watch)
    n_values = rows.examples.total_weight() * network.layer_sizes[-1]
    if bold.posterior.effective_parameters <= _SUSPICIOUS_SHARE * n_values:
        return bold
    cautious = _climb(network, rows, _CAUTIOUS_START, max_iter, watch)
    return max(bold, cautious, key=lambda climb: climb.posterior.log_evidence)


def _climb(
    network: Network, rows: Local, start: tuple[float, float], max_iter: int, watch: Watch
) -> Climb:
    """Alternate steps in the weights with new precisions, until the evidence stops rising."""
    network, monitor = with_weights(network, network.weights), Monitor(watch)
    data, marquardt, w = _Regression(network, rows), Marquardt(), network.weights.copy()
    alpha, beta = start[0], np.full(network.layer_sizes[-1], start[1])
    fixed_steps_left = _FIXED_STEPS
    while True:
        curvatures = data.curvatures(w)
        if fixed_steps_left:
            fixed_steps_left -= 1
        else:
            squares = data.squares(data.residuals(w))
            posterior = _approximate(network, alpha, beta, curvatures, squares, data.count)
            stop = monitor.record(-posterior.log_evidence / (data.count * len(beta)), w.copy)
            if stop is not None or len(monitor.losses) == max_iter:
                return Climb(posterior, stop or Stop.MAX_ITER, len(monitor.losses))
            # How many weights each output's data determines; together, PRML's gamma.
            determined = beta * [np.vdot(posterior.covariance, c) for c in curvatures]
            alpha = _precision(determined.sum(), w @ w)  # PRML 5.178
            beta = _precision(data.count - determined, squares)  # PRML 5.180
        error = partial(data.error, alpha, beta)
        lower = marquardt.step(Point(w, *error(w)), _hessian(alpha, beta, curvatures), error)
        w = w if lower is None else lower.weights


def _precision(degrees_of_freedom: Any, squares: Any) -> Any:
    ratio = np.abs(degrees_of_freedom) / np.maximum(squares, 1e-100)
    return np.clip(np.where(squares > 0, ratio, np.inf), 1 / _MAX_PRECISION, _MAX_PRECISION)


def _hessian(alpha: float, beta: Floats, curvatures: list[Floats]) -> Floats:
    """Return the precision matrix of the posterior, A (PRML 5.166)."""
    matrix = beta[0] * curvatures[0]
    for precision, curvature in zip(beta[1:], curvatures[1:], strict=True):
        matrix += precision * curvature
    add_to_diagonal(matrix, alpha)
    return matrix


def _approximate(
    network: Network,
    alpha: float,
    beta: Floats,
    curvatures: list[Floats],
    squares: Floats,
    count: float,
) -> Posterior:
    factor, singular = dpotrf(_hessian(alpha, beta, curvatures).T, lower=True, overwrite_a=True)
    if singular:  # the prior was lost in the rounding of an almost exact fit
        return _approximate(network, 10 * alpha, beta, curvatures, squares, count)
    log_determinant = 2 * np.log(np.diag(factor)).sum()
    triangle = dpotri(factor, lower=True, overwrite_c=True)[0]
    covariance = np.ascontiguousarray(triangle.T + np.tril(triangle, -1))
    w = network.weights
    normalisers = len(w) * np.log(alpha) + count * np.log(beta / (2 * np.pi)).sum()
    log_evidence = (normalisers - beta @ squares - alpha * w @ w - log_determinant) / 2  # 5.175
    effective = len(w) - alpha * np.trace(covariance)  # PRML 5.179
    return Posterior(network, covariance, float(alpha), beta, float(effective), float(log_evidence))
