"""Levenberg-Marquardt with MacKay's re-estimation of the prior and the noise (PRML 5.7).

Every weight and bias has a Gaussian prior of precision alpha, and output k has Gaussian noise
of precision beta[k]. The Gauss-Newton matrix stands in for the Hessian. The data is expected
to be standardised. A row of weight s counts as s rows.

The prior's mean is random in the hidden layers, as in anchored ensembles (Pearce, Leibfried and
Brintrup, 2020), and zero in the output layer. With a mean of zero throughout, a curved function
would be improbable, and the units that the data does not need would vanish, together with their
variance away from the data.
"""

from collections.abc import Iterator
from functools import partial
from heapq import nlargest
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from fastnn._basics.arrays import FLOAT64, Floats, Indices, Rows
from fastnn._files.state import State
from fastnn._model.layout import Layout
from fastnn._model.network import (
    Network,
    architecture_of,
    forward_pass,
    restore_network,
    with_weights,
)
from fastnn._model.sensitivity import weight_jacobians
from fastnn._train.local import Local
from fastnn._train.marquardt import Marquardt, Point
from fastnn._train.objective import add_to_diagonal
from fastnn._train.problem import Problem
from fastnn._train.stopping import Monitor, Stop, StoppingCriteria

# An untrained network explains nothing, so re-estimation would attribute all of y to noise. The
# first steps therefore keep alpha and beta fixed.
_FIXED_STEPS, _INITIAL_BETA = 10, 10.0
# Each start has a scale for the prior's mean and an initial alpha. The first suits a rapidly
# varying function, and the second a smooth one.
_STARTS = ((1.0, 1.0), (0.4, 10.0))
# A linear start has output weights of about this norm, so that its units need only small inputs,
# and this initial alpha.
_LINEAR_GAIN, _LINEAR_ALPHA = 10.0, 3000.0
# The hidden units are centred within this many standard deviations of the inputs' mean. Those
# outside the data make the error bars widen there.
_CENTRE_RANGE = 2.3
# With this many target values for each effective parameter, the second start is skipped.
_WELL_DETERMINED = 4
# With this few target values, a random prior mean loses about as much evidence as fitting a curve
# gains. More means are then tried, and the constant model must win by a margin in log evidence.
_FEW_VALUES, _MARGIN = 40, 2.0
# Residuals with fewer degrees of freedom than this cannot show that the noise is small.
_MIN_DEGREES_OF_FREEDOM = 2
# `_widened` multiplies the prior variance of the hidden layers by at most this factor.
_MAX_WIDENING = 10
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
        """Return the state that is written to model files and pickles."""
        return dict(zip(_KEYS, self, strict=True)) | {"network": self.network.__getstate__()}

    @classmethod
    def restored(cls, state: State) -> "Posterior":
        """Rebuild a posterior from the result of `stored`."""
        return cls(restore_network(state["network"]), *[state[key] for key in _KEYS[1:]])

    def variance(self, inputs: Rows) -> Floats:
        """Return each output's variance from the weights: PRML 5.173 without the noise."""
        architecture, weights = architecture_of(self.network), self.network.weights
        result = np.empty((inputs.n_rows, self.network.layer_sizes[-1]))
        for rows, k, jacobian in weight_jacobians(architecture, weights, inputs):
            result[rows, k] = np.einsum("ij,ij->i", jacobian @ self.covariance, jacobian)
        scale = self.network.output_scale
        return np.maximum(result, 0) * (1 if scale is None else scale**2)

    def covariance_sqrt(self) -> Floats:
        """Return the covariance's symmetric square root. Cholesky would fail after a close fit."""
        values, vectors = np.linalg.eigh(self.covariance)
        return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T

    def output_deltas(self, inputs: Rows, deltas: Floats) -> Iterator[tuple[Indices, int, Floats]]:
        """Yield row indices, an output k, and its Jacobian times the weight changes `deltas`."""
        architecture, scale = architecture_of(self.network), self.network.output_scale
        for rows, k, jacobian in weight_jacobians(architecture, self.network.weights, inputs):
            yield rows, k, jacobian @ deltas * (1 if scale is None else scale[k])


_KEYS = (
    *("network", "covariance", "prior_precision", "noise_precision"),
    *("effective_parameters", "log_evidence"),
)


class _SumOfSquares:
    """The sums over rows that the evidence needs, for each output."""

    def __init__(self, network: Network, rows: Local) -> None:
        self._network, self._rows, self._targets = network, rows, rows.examples.targets
        self._shifted_targets = np.array(self._targets)  # `error` overwrites these.
        examples = rows.examples._replace(targets=self._shifted_targets)
        self._objective = rows._replace(examples=examples).objective(Problem(network))
        self.n_rows = examples.total_weight()  # PRML's N
        self.varying = np.ptp(self._targets, axis=0) > 0  # The evidence omits constant targets.

    def residuals(self, w: Floats) -> Floats:
        """Set the network's weights, and return its outputs minus the targets."""
        self._network.weights, inputs = w, self._rows.examples.inputs
        outputs = forward_pass(self._network, inputs, "outputs", FLOAT64, self._rows.n_threads)
        return outputs - self._targets

    def squares(self, residuals: Floats) -> Floats:
        """Return each output's weighted sum of squares."""
        weights = self._rows.examples.weights
        return (residuals**2).sum(axis=0) if weights is None else weights @ residuals**2

    def error(self, mean: Floats, alpha: float, beta: Floats, w: Floats) -> tuple[float, Floats]:
        """Return minus the log posterior (PRML 5.165), and its gradient."""
        residuals = self.residuals(w)
        # The objective has no weight for each output. Shifting its targets makes its residuals
        # beta / max(beta) times the true ones, which gives the same gradient.
        self._shifted_targets[:] = self._targets + (1 - beta / beta.max()) * residuals
        gradient = self._objective.value_and_gradient(w)[1] * (self.n_rows * beta.max())
        offset = w - mean
        value = float(beta @ self.squares(residuals) + alpha * offset @ offset) / 2
        return value, gradient + alpha * offset

    def curvatures(self, w: Floats) -> list[Floats]:
        """Return the Gauss-Newton matrix J'J of each output."""
        n_outputs = self._targets.shape[1]
        return [self.n_rows * self._objective.gauss_newton(w, k) for k in range(n_outputs)]


class EvidenceFit(NamedTuple):
    """The result of maximising the evidence from one start."""

    posterior: Posterior
    stop: Stop
    n_iter: int


def maximise_evidence(
    network: Network,
    rows: Local,
    varying_inputs: Floats,
    n_init: int,
    max_iter: int,
    criteria: StoppingCriteria,
    rng: np.random.RandomState,
) -> list[EvidenceFit]:
    """Return the `n_init` fits of highest evidence, among networks and the constant model.

    `network` gives the architecture. `varying_inputs` is 0 for a constant column, else 1.
    """
    layout, data = Layout(network.layer_sizes), _SumOfSquares(network, rows)
    constant = EvidenceFit(_constant_posterior(network, rows), Stop.NO_IMPROVEMENT, 1)
    best, n_values = [constant] * n_init, data.n_rows * data.varying.sum()
    if not n_values:
        return best
    few = n_values <= _FEW_VALUES
    # With several inputs a network easily fits a few rows of noise, so it gets no advantage.
    margin = _MARGIN if few and varying_inputs.sum() == 1 else 0

    def rank(fit: EvidenceFit) -> float:
        return fit.posterior.log_evidence - (margin if fit is constant else 0)

    for restart in range(2 * n_init if few else n_init):
        if restart >= n_init and best[-1] is not constant:
            break
        for scale, alpha in _STARTS:
            mean = _prior_mean(layout, varying_inputs, scale, rng)
            fit = _fit_from_start(with_weights(network, mean), rows, alpha, max_iter, criteria)
            effective = fit.posterior.effective_parameters
            if effective < 1:  # The constant model is the same, and also has a standard error.
                continue
            best = nlargest(n_init, [*best, fit], key=rank)
            if _WELL_DETERMINED * effective <= n_values:
                break
    # Random units span few of the directions of many inputs, so on few rows they can lose to the
    # constant model although a linear function would beat it.
    if len(layout.sizes) > 2 and varying_inputs.sum() > 1:
        for _ in range(sum(fit is constant for fit in best)):
            start = _linear_prior_mean(network, rng)
            fit = _fit_from_start(start, rows, _LINEAR_ALPHA, max_iter, criteria)
            if fit.posterior.effective_parameters >= 1:
                best = nlargest(n_init, [*best, fit], key=rank)
    return best


def _linear_prior_mean(network: Network, rng: np.random.RandomState) -> Network:
    """Return a network that outputs zero, and is about linear in the weights of its first layer."""
    network = with_weights(network, np.zeros_like(network.weights))
    for coefs in network.coefs[1:]:
        coefs[:] = rng.standard_normal(coefs.shape) / np.sqrt(len(coefs))
    network.coefs[-1][:] *= _LINEAR_GAIN
    network.intercepts[-1][:] -= network.logits(np.zeros((1, network.layer_sizes[0])))[0]
    return network


def _prior_mean(
    layout: Layout, varying_inputs: Floats, scale: float, rng: np.random.RandomState
) -> Floats:
    """Draw hidden units whose centres are spread over the data (Nguyen and Widrow, 1990)."""
    mean = np.zeros(layout.n_weights)
    if len(layout.sizes) == 2 or not varying_inputs.any():
        return mean
    first, *middle, _ = layout.coefs(mean)
    n_units = layout.sizes[1]
    # The more units there are along each input, the narrower is the part that each must cover.
    slope = scale * (1 + n_units ** (1 / varying_inputs.sum()) / 2)
    first[:] = rng.standard_normal(first.shape) * varying_inputs[:, np.newaxis]
    first *= slope / np.sqrt(varying_inputs.sum())
    centres = _CENTRE_RANGE * (2 * (np.arange(n_units) + rng.uniform(size=n_units)) / n_units - 1)
    signed_norms = np.linalg.norm(first, axis=0) * np.sign(first.sum(axis=0))
    layout.intercepts(mean)[0][:] = -centres * signed_norms
    for coefs in middle:
        coefs[:] = rng.standard_normal(coefs.shape) / np.sqrt(len(coefs))
    return mean


def _constant_posterior(network: Network, rows: Local) -> Posterior:
    """Return the limit of a large alpha, in which the targets are noise about their mean."""
    layout, data = Layout(network.layer_sizes), _SumOfSquares(network, rows)
    n_rows, squares = data.n_rows, data.squares(rows.examples.targets)
    log_evidence = _log_likelihood(_precision(n_rows, squares) * data.varying, squares, n_rows)
    # The mean was estimated too, so it takes a degree of freedom and has a standard error.
    beta = _precision(max(n_rows - 1, n_rows / 2), squares)
    variances = np.zeros(layout.n_weights)
    layout.intercepts(variances)[-1][:] = 1 / (n_rows * beta)
    network = with_weights(network, np.zeros(layout.n_weights))
    return Posterior(network, np.diag(variances), _MAX_PRECISION, beta, 0.0, log_evidence)


def _fit_from_start(
    network: Network, rows: Local, alpha: float, max_iter: int, criteria: StoppingCriteria
) -> EvidenceFit:
    """Alternate steps in the weights with new precisions, until the evidence stops rising.

    The network's weights are the prior's mean, and become the most probable weights.
    """
    mean, monitor = network.weights.copy(), Monitor(criteria)
    data, marquardt, w = _SumOfSquares(network, rows), Marquardt(), mean
    beta = _INITIAL_BETA * data.varying
    n_values, fixed_steps_left = data.n_rows * data.varying.sum(), _FIXED_STEPS
    while True:
        curvatures = data.curvatures(w)
        if fixed_steps_left:
            fixed_steps_left -= 1
        else:
            squares, distance = data.squares(data.residuals(w)), float((w - mean) @ (w - mean))
            likelihood = _log_likelihood(beta, squares, data.n_rows)
            posterior = _laplace(network, alpha, beta, curvatures, likelihood, distance)
            stop = monitor.record(-posterior.log_evidence / n_values, w.copy)
            if stop is not None or len(monitor.losses) == max_iter:
                posterior = _widened(posterior, curvatures, n_values)
                return EvidenceFit(posterior, stop or Stop.MAX_ITER, len(monitor.losses))
            # These are the effective numbers of parameters by output. Their sum is PRML's gamma.
            gamma = beta * [np.vdot(posterior.covariance, c) for c in curvatures]
            alpha = _precision(gamma.sum(), distance)  # PRML 5.178
            dof = data.n_rows - gamma
            estimate = _precision(dof, squares) * data.varying  # PRML 5.180
            beta = np.where(dof < _MIN_DEGREES_OF_FREEDOM, np.minimum(beta, estimate), estimate)
        error = partial(data.error, mean, alpha, beta)
        lower = marquardt.step(Point(w, *error(w)), _hessian(alpha, beta, curvatures), error)
        w = w if lower is None else lower.weights


def _widened(posterior: Posterior, curvatures: list[Floats], n_values: float) -> Posterior:
    """Return a posterior for error bars, with a wider prior on the hidden layers.

    The Laplace approximation ignores other modes that fit as well but differ away from the data.
    The prior variance is multiplied by the number of target values for each effective parameter,
    which adds little variance near the data.
    """
    layout = Layout(posterior.network.layer_sizes)
    factor = np.clip(n_values / max(posterior.effective_parameters, 1), 1, _MAX_WIDENING)
    alpha = np.full(layout.n_weights, posterior.prior_precision / factor)
    layout.coefs(alpha)[-1][:] = layout.intercepts(alpha)[-1][:] = posterior.prior_precision
    beta = np.where(posterior.noise_precision > 0, posterior.noise_precision, _MAX_PRECISION)
    return posterior._replace(covariance=_invert(alpha, beta, curvatures)[1], noise_precision=beta)


def _precision(degrees_of_freedom: Any, squares: Any) -> Any:
    ratio = np.abs(degrees_of_freedom) / np.maximum(squares, 1e-100)
    return np.clip(np.where(squares > 0, ratio, np.inf), 1 / _MAX_PRECISION, _MAX_PRECISION)


def _log_likelihood(beta: Floats, squares: Floats, n_rows: float) -> float:
    """Return the log of PRML 5.163, without the outputs whose beta is zero."""
    return float(n_rows * np.log(beta[beta > 0] / (2 * np.pi)).sum() - beta @ squares) / 2


def _hessian(alpha: Floats | float, beta: Floats, curvatures: list[Floats]) -> Floats:
    """Return the precision matrix of the posterior, A (PRML 5.166)."""
    matrix = beta[0] * curvatures[0]
    for precision, curvature in zip(beta[1:], curvatures[1:], strict=True):
        matrix += precision * curvature
    add_to_diagonal(matrix, alpha)
    return matrix


def _invert(alpha: Any, beta: Floats, curvatures: list[Floats]) -> tuple[Any, Floats, float]:
    """Return an alpha that makes A invertible, A's inverse, and the log of its determinant."""
    factor, singular = dpotrf(_hessian(alpha, beta, curvatures).T, lower=True, overwrite_a=True)
    if singular:  # After an almost exact fit, beta is so large that alpha is lost in rounding.
        return _invert(10 * alpha, beta, curvatures)
    log_determinant = 2 * np.log(np.diag(factor)).sum()
    triangle = dpotri(factor, lower=True, overwrite_c=True)[0]
    return alpha, np.ascontiguousarray(triangle.T + np.tril(triangle, -1)), log_determinant


def _laplace(
    network: Network,
    alpha: float,
    beta: Floats,
    curvatures: list[Floats],
    log_likelihood: float,
    distance: float,
) -> Posterior:
    """Return the posterior around weights at a squared distance from the prior's mean."""
    alpha, covariance, log_determinant = _invert(alpha, beta, curvatures)
    log_occam_factor = (len(covariance) * np.log(alpha) - alpha * distance - log_determinant) / 2
    log_evidence = log_likelihood + log_occam_factor  # PRML 5.175
    effective = len(covariance) - alpha * np.trace(covariance)  # PRML 5.179
    return Posterior(network, covariance, float(alpha), beta, float(effective), float(log_evidence))
