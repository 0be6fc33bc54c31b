"""Regression with error bars, and with no penalty to tune."""

from __future__ import annotations

from numbers import Integral
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from fastnn._analysis.evidence import Posterior, maximise_evidence
from fastnn._analysis.mixture import Mixture
from fastnn._basics.arrays import FLOAT64, Floats, MatrixLike, Rows, as_dense
from fastnn._basics.blas import single_threaded_blas
from fastnn._basics.memory import check_fits
from fastnn._estimators.base import Estimator
from fastnn._estimators.caller import warn
from fastnn._estimators.data import Dataset, FitArguments
from fastnn._estimators.docs import with_shared_docs
from fastnn._estimators.fitted import check_stored_layers
from fastnn._estimators.inputs import check_inputs, training_rows
from fastnn._estimators.parameters import (
    ACTIVATION,
    COUNT,
    NOT_NEGATIVE,
    check_activations,
    hidden_sizes,
)
from fastnn._estimators.transaction import Attributes, Transaction
from fastnn._files.state import State, is_floats, require, require_with
from fastnn._model.examples import Examples, as_targets
from fastnn._model.layout import Layout
from fastnn._model.network import Network, architecture_of, forward_pass, with_scaling
from fastnn._model.scaling import Scaling
from fastnn._train.local import Local
from fastnn._train.objective import check_dense
from fastnn._train.stopping import Stop, StoppingCriteria

# Above this total, adding one row no longer changes a float64 count.
_MAX_COUNT = 2.0**53


@with_shared_docs
class BayesianMLPRegressor(RegressorMixin, Estimator):
    """Bayesian MLP regressor, which tunes its own regularisation and gives error bars.

    It is meant for small data sets, of up to a few thousand rows, and supports at most 10,000
    weights. The inputs and targets are standardised internally. The Levenberg-Marquardt algorithm
    finds the most probable weights, while the strength of the prior and the noise level are chosen
    to maximise the evidence (the marginal likelihood). Predictions are averaged over several
    restarts. See Bishop, *Pattern Recognition and Machine Learning* (2006), section 5.7.

    Parameters
    ----------
    hidden_layer_sizes : int or array-like of int, default=(10, 10)
        Number of units in each hidden layer. ``()`` gives Bayesian linear regression.
    activation : str, default="tanh"
        Activation function of the hidden layers. It may be any that `MLPRegressor` accepts.
    n_init : int, default=4
        Number of restarts to average. On very small data sets, more restarts are run, and those
        with the highest evidence are kept.
    max_iter : int, default=100
        Maximum number of iterations in each restart. Each iteration updates the weights, and
        re-estimates the prior and the noise.
    tol : float, default=0.001
        Minimum increase in the log evidence, per target value, that counts as an improvement.
    n_iter_no_change : int, default=10
        Maximum number of consecutive iterations without an improvement. A restart stops when this
        number is exceeded.
    random_state : int, numpy.random.RandomState or None, default=None
        Controls the initial weights of each restart, which are also the mean of its prior. Pass an
        int for reproducible results.
    verbose : bool or int, default=False
        Whether to print the loss of each iteration. It is the negative log evidence per target
        value.
    <n_threads>

    Attributes
    ----------
    networks_ : list of Network
        Network of each restart, with its most probable weights.
    noise_precision_ : ndarray of shape (n_outputs,)
        Estimated precision (inverse variance) of the noise in each target, in the units of `y`. The
        variance is the mean of the restarts' estimates, reduced by the fraction of their squared
        residuals that disappears when their predictions are averaged.
    prior_precision_ : float
        Precision of the Gaussian prior on the weights and biases, for the standardised data,
        averaged over the restarts. It is very large if a restart found no signal in `y`.
    effective_parameters_ : float
        Effective number of weights that the data determines, averaged over the restarts.
    log_evidence_ : float
        Log marginal likelihood of `y` in its original units, averaged over the restarts. Constant
        targets are left out.
    stop_reason_ : str
        ``"max_iter"`` if any restart reached `max_iter`, and ``"no_improvement"`` otherwise.
    n_iter_ : int
        Number of iterations of the longest restart.
    <n_outputs_, n_features_in_, feature_names_in_>

    Examples
    --------
    The error bars are wider far from the training data.

    >>> import numpy as np
    >>> from fastnn import BayesianMLPRegressor
    >>> X = np.linspace(-3, 3, 60).reshape(-1, 1)
    >>> y = np.sin(X[:, 0]) + np.random.RandomState(0).normal(0, 0.1, 60)
    >>> model = BayesianMLPRegressor(hidden_layer_sizes=5, random_state=0).fit(X, y)
    >>> mean, std = model.predict([[0.0], [10.0]], return_std=True)
    >>> print(std[0].round(1), std[1] > std[0])
    0.1 True
    """

    __module__ = "fastnn"

    _parameter_constraints = {
        "hidden_layer_sizes": ["array-like", COUNT],
        "activation": ACTIVATION,
        "n_init": [COUNT],
        "max_iter": [COUNT],
        "tol": [NOT_NEGATIVE],
        "n_iter_no_change": [COUNT],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
        "n_threads": [COUNT, None],
    }
    _takes_many_targets = True
    _fitted_state: Mixture
    n_outputs_: int
    noise_precision_: Floats
    effective_parameters_: float

    def __init__(
        self,
        hidden_layer_sizes: int | ArrayLike = (10, 10),
        activation: str = "tanh",
        *,
        n_init: int = 4,
        max_iter: int = 100,
        tol: float = 1e-3,
        n_iter_no_change: int = 10,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | int = False,
        n_threads: int | None = None,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model to the data `X` and the targets `y`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The input data. A sparse matrix is converted to a dense one.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Number of observations that each row represents. The scale of the weights matters:
            doubling them all is the same as repeating the data twice, and narrows the error bars.

        Returns
        -------
        self
        """
        self._check_parameters()
        data = Dataset(self, FitArguments(X, y, sample_weight), new=True)
        n_outputs = data.y.size // len(data.y)
        sizes = (data.X.shape[1], *hidden_sizes(self.hidden_layer_sizes), n_outputs)
        self._check_size(Layout(sizes).n_weights, n_outputs)
        X, y = self._dense(data.X), as_targets(data.y, "identity", n_outputs, FLOAT64)
        if (weights := data.weights) is not None:
            X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
            _check_counts(weights)
        inputs, outputs = Scaling.fit(X, "X", weights), Scaling.fit(y, "y", weights)
        standard_y = np.subtract(y, outputs.shift, order="C") / outputs.scale
        rows = Local(Examples.from_arrays(X, standard_y, weights), self.n_threads)
        criteria = StoppingCriteria(self.tol, self.n_iter_no_change, bool(self.verbose))
        varying = (X[0] != X).any(axis=0).astype(FLOAT64)

        with Transaction(self, continuing=False) as transaction, single_threaded_blas:
            network = Network(sizes, self.activation, random_state=transaction.rng)
            architecture_of(network).check_differentiable()
            network = with_scaling(network, inputs, None)
            runs = maximise_evidence(
                network, rows, varying, self.n_init, self.max_iter, criteria, transaction.rng
            )
            posteriors = [
                posterior._replace(network=with_scaling(posterior.network, inputs, outputs))
                for posterior, _, _ in runs
            ]
            stops = [run.stop for run in runs]
            fitted = {
                "n_outputs_": n_outputs,
                "n_iter_": max(run.n_iter for run in runs),
                "stop_reason_": (Stop.MAX_ITER if Stop.MAX_ITER in stops else stops[-1]).value,
            }
            summary = self._summary(posteriors, rows.examples, y, outputs.scale)
            transaction.commit(data.columns | fitted | summary)
        if Stop.MAX_ITER in stops:
            warn(
                "The fit has not converged: the evidence (marginal likelihood) was still rising "
                f"after max_iter={self.max_iter} iterations. This is common on data with almost "
                "no noise. Raise max_iter for a closer fit.",
                ConvergenceWarning,
            )
        return self

    def predict(
        self,
        X: MatrixLike,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        include_noise: bool = True,
    ) -> Any:
        """Predict the targets and, optionally, their uncertainty.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The input data.
        return_std : bool, default=False
            Whether to also return the standard deviation of each prediction.
        return_cov : bool, default=False
            Whether to also return the covariance of the predictions. It cannot be combined with
            `return_std`.
        include_noise : bool, default=True
            Whether the standard deviation or covariance includes the noise of a new observation of
            weight 1. If False, it is only the uncertainty about the underlying function.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The mean of the restarts' predictions.
        std : ndarray of the same shape
            Only returned if `return_std` is True. It combines each restart's uncertainty about its
            weights, the disagreement between the restarts and, if included, the noise.
        cov : ndarray of shape (n_samples, n_samples) or (n_samples, n_samples, n_outputs)
            Only returned if `return_cov` is True. Its diagonal is the square of `std`.
        """
        if return_std and return_cov:
            raise RuntimeError("At most one of return_std or return_cov can be requested.")
        check_is_fitted(self)
        X, mixture = check_inputs(self, X), self._fitted_state
        if return_cov:
            mixture.check_covariance_fits(X.shape[0])
        rows = Rows(self._dense(X))
        predictions = self._predict_each(mixture.posteriors, rows)
        mean = predictions.mean(axis=0)[:, self._output_index]
        if not (return_std or return_cov):
            return mean
        noise = self._noise(include_noise)
        if return_std:
            return mean, np.sqrt(mixture.variance(rows, predictions) + noise)[:, self._output_index]
        with single_threaded_blas:
            covariance = mixture.covariance(rows, predictions)
        covariance[np.diag_indices(rows.n_rows)] += noise
        return mean, covariance[:, :, self._output_index]

    def sample_y(
        self,
        X: MatrixLike,
        n_samples: int = 1,
        random_state: int | np.random.RandomState | None = 0,
        *,
        include_noise: bool = True,
    ) -> Floats:
        """Draw samples from the joint predictive distribution of the targets at `X`.

        The samples have the mean and covariance that `predict` returns. Each one chooses a restart
        at random, and draws weights from its posterior. The covariance matrix is never formed, so
        `X` may have many rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The input data.
        n_samples : int, default=1
            Number of samples to draw.
        random_state : int, numpy.random.RandomState or None, default=0
            Controls the random samples. With an int, such as the default, every call returns the
            same samples.
        include_noise : bool, default=True
            Whether to add independent noise to each value, as in new observations. If False, each
            sample is a function, and the same seed and `n_samples` give the same functions for any
            `X`.

        Returns
        -------
        ndarray of shape (n_rows, n_samples) or (n_rows, n_outputs, n_samples)
        """
        check_is_fitted(self)
        n_samples = int(check_scalar(n_samples, "n_samples", Integral, min_val=0))
        X, mixture = check_inputs(self, X), self._fitted_state
        rng = check_random_state(random_state)
        mixture.check_draws_fit(X.shape[0], n_samples)
        rows = Rows(self._dense(X))
        with single_threaded_blas:
            draws = mixture.draw(rows, self._predict_each(mixture.posteriors, rows), n_samples, rng)
        if (noise := self._noise(include_noise)).any():
            draws += rng.normal(0, np.sqrt(noise)[:, np.newaxis], draws.shape)
        return draws[:, self._output_index]

    def input_jacobian(self, X: MatrixLike) -> Floats:
        """Compute the derivatives of `predict` with respect to the inputs, in the data's units.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The input data.

        Returns
        -------
        ndarray of shape (n_samples, n_outputs, n_features)
        """
        first, *others = self.networks_
        X = check_inputs(self, X)
        # The running sum and one term are held at once.
        check_fits(16 * X.shape[0] * self.n_outputs_ * X.shape[1], "The Jacobian")
        X = self._dense(X)
        result = first.input_jacobian(X)
        for network in others:
            result += network.input_jacobian(X)
        result /= 1 + len(others)
        return result

    @property
    def networks_(self) -> list[Network]:
        """The network of each restart."""
        check_is_fitted(self)
        return [posterior.network for posterior in self._fitted_state.posteriors]

    @property
    def _output_index(self) -> int | slice:
        """The index that drops the axis of outputs if there is only one."""
        return 0 if self.n_outputs_ == 1 else slice(None)

    def _noise(self, include: bool) -> Floats:
        """Return the noise variance to add to each output, which is zero unless it is included."""
        if include:
            return 1 / self.noise_precision_
        if self.effective_parameters_ < 1:
            warn(
                "The fit found no pattern and treats all of y as noise, so the uncertainty with "
                "include_noise=False is far too small. Fit the model on more rows."
            )
        return np.zeros(self.n_outputs_)

    def _check_combination(self) -> None:
        check_activations(self.activation)

    def _dense(self, X: MatrixLike) -> Floats:
        training_rows(type(self).__name__, X, FLOAT64)  # This rejects NaN and infinity.
        return np.ascontiguousarray(as_dense(X))

    def _check_size(self, n_weights: int, n_outputs: int) -> None:
        check_dense(n_weights, "BayesianMLPRegressor", 'MLPRegressor(solver="lbfgs")')
        n_matrices = self.n_init + n_outputs + 6
        check_fits(8 * n_matrices * n_weights**2, f"A posterior over {n_weights:,} weights")

    def _predict_each(self, posteriors: list[Posterior], rows: Rows) -> Floats:
        threads = self.n_threads
        return np.array(
            [forward_pass(p.network, rows, "outputs", FLOAT64, threads) for p in posteriors]
        )

    def _summary(
        self, posteriors: list[Posterior], examples: Examples, y: Floats, scale: Floats
    ) -> Attributes:
        errors = (self._predict_each(posteriors, examples.inputs) - y) / scale
        # A restart counts its own misfit as noise. On the training rows, the variance between the
        # restarts is the part of that misfit which averaging removes. So it is subtracted from both
        # the noise and the model's uncertainty.
        spread = np.average(errors.var(axis=0), axis=0, weights=examples.weights)
        remaining = np.average(errors.mean(axis=0) ** 2, axis=0, weights=examples.weights)
        fraction = np.divide(
            remaining, remaining + spread, out=np.ones_like(remaining), where=remaining > 0
        )
        noise_variance = fraction * np.mean([1 / p.noise_precision for p in posteriors], axis=0)
        log_jacobian = examples.total_weight() * float(np.log(scale).sum())
        return {
            "_fitted_state": Mixture(posteriors, spread * scale * scale),
            "noise_precision_": 1 / noise_variance / scale / scale,
            "prior_precision_": fmean(p.prior_precision for p in posteriors),
            "effective_parameters_": fmean(p.effective_parameters for p in posteriors),
            "log_evidence_": fmean(p.log_evidence for p in posteriors) - log_jacobian,
        }

    def _store_fitted_state(self, state: State) -> None:
        if self._fitted_state is not None:
            state["_posteriors"] = [
                posterior.stored() for posterior in self._fitted_state.posteriors
            ]
            state["_usual_spread"] = self._fitted_state.usual_spread

    def _restore_fitted_state(self, state: State) -> Attributes:
        if "_posteriors" not in state:
            return {}
        posteriors = list(map(Posterior.restored, state.pop("_posteriors")))
        return {"_fitted_state": Mixture(posteriors, state.pop("_usual_spread"))}

    @classmethod
    def _check_stored(cls, state: State) -> None:
        super()._check_stored(state)
        require_with(state, "log_evidence_", "_posteriors")
        if "_posteriors" not in state:
            return
        require(len(state["_posteriors"]) > 0, "the list of networks")
        for key in "noise_precision_", "_usual_spread":
            require(is_floats(state.get(key), state["n_outputs_"]), key)
        for posterior in state["_posteriors"]:
            network = posterior["network"]
            check_stored_layers(state, network)
            n_weights = len(network["weights"])
            require(
                network["output"] == "identity" and network["weights"].itemsize == 8, "a network"
            )
            require(is_floats(posterior["covariance"], n_weights, n_weights), "a covariance")
            require(is_floats(posterior["noise_precision"], state["n_outputs_"]), "the noise")


def _check_counts(weights: Floats) -> None:
    """Check that the sample weights can be row counts, and are not, say, normalised to sum to 1."""
    with np.errstate(over="ignore"):
        total = weights.sum()
    advice = "Each weight counts as that many rows, so scale them, for example to a mean of 1."
    if not 1 / _MAX_COUNT <= total <= _MAX_COUNT:
        problem = "too large" if total > 1 else "too little"
        raise ValueError(f"sample_weight sums to {total:.3g}, which is {problem}. {advice}")
    if total < 2 <= len(weights):
        warn(f"sample_weight sums to {total:.3g}, which is too little to learn from. {advice}")
