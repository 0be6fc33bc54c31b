"""Regression with error bars, and with no penalty to tune."""

import warnings
from functools import partial
from statistics import fmean
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fastnn import _core
from fastnn._arrays import FLOAT64, Floats, MatrixLike
from fastnn._estimators.base import Estimator
from fastnn._estimators.inputs import check_inputs, training_rows
from fastnn._estimators.labels import check_y
from fastnn._estimators.parameters import COUNT, NOT_NEGATIVE, StrOptions, hidden_sizes
from fastnn._examples import Examples, as_dense, as_targets
from fastnn._memory import check_fits
from fastnn._network import Network, count_weights
from fastnn._objective import check_dense
from fastnn._problem import Problem
from fastnn._scaling import Scaling
from fastnn._solvers.evidence import Posterior, maximise_evidence
from fastnn._solvers.stopping import Monitor, Stop
from fastnn._storage import State
from fastnn._threads import single_threaded_blas


class BayesianMLPRegressor(RegressorMixin, Estimator):
    """An MLP that sets its own regularisation and knows its error bars.

    Levenberg-Marquardt finds the most probable weights while MacKay's evidence framework
    (PRML 5.7) re-estimates the prior and the noise. Inputs and targets are standardised
    inside, and several restarts are averaged. It suits up to some tens of thousands of rows,
    and takes at most 10,000 weights.

    Parameters
    ----------
    hidden_layer_sizes : int or array-like of int, default=(10, 10)
        The number of units in each hidden layer. ``()`` gives Bayesian linear regression.
    activation : str, default="tanh"
        The activation of the hidden units; any that `MLPRegressor` takes.
    n_init : int, default=4
        The number of restarts to average.
    max_iter : int, default=100
        The most re-estimations in each.
    tol : float, default=0.001
        The least gain in log evidence, for each target value, that counts as progress.
    n_iter_no_change : int, default=10
        A restart ends after more than this many iterations in a row without progress.
    random_state : int, numpy.random.RandomState or None, default=None
        The source of the initial weights.
    verbose : bool or int, default=False
        Whether to print each iteration's loss: minus the log evidence for each target value.
    n_threads : int or None, default=None
        The most threads to use, as in `MLPRegressor`.

    Attributes
    ----------
    networks_ : list of Network
        The network of each restart, with its most probable weights.
    noise_precision_ : ndarray of shape (n_outputs,)
        One over the noise variance of each output, in the units of `y`. That is the restarts'
        mean, less the share of their residuals that averaging them removes.
    prior_precision_ : float
        The precision of the prior on every weight and bias, for the standardised data.
    effective_parameters_ : float
        How many weights the data determines.
    log_evidence_ : float
        The log marginal likelihood of `y`, in its own units. Like the two before it, this is
        the mean over the restarts.
    stop_reason_ : str
        ``"max_iter"`` if any restart reached that, and otherwise ``"no_improvement"``.
    n_iter_ : int
        The most re-estimations that a restart took.
    n_features_in_, n_outputs_ : int
        The number of inputs and of outputs.
    feature_names_in_ : ndarray of str
        The column names, if they were all strings.
    """

    __module__ = "fastnn"

    _parameter_constraints = {
        "hidden_layer_sizes": ["array-like", COUNT],
        "activation": [StrOptions(set(_core.ACTIVATIONS)), "array-like"],
        "n_init": [COUNT],
        "max_iter": [COUNT],
        "tol": [NOT_NEGATIVE],
        "n_iter_no_change": [COUNT],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
        "n_threads": [COUNT, None],
    }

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
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.n_iter_no_change = n_iter_no_change
        self.random_state = random_state
        self.verbose = verbose
        self.n_threads = n_threads

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Train the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs. Sparse ones are made dense.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.

        Returns
        -------
        self
        """
        self._check_parameters()
        with self._all_or_nothing(continuing=False) as stream:
            X = check_inputs(self, X, reset=True)
            y = check_y(self, y, X.shape[0], many_columns=True)
            self.n_outputs_ = y.size // len(y)
            sizes = (X.shape[1], *hidden_sizes(self.hidden_layer_sizes), self.n_outputs_)
            self._check_size(count_weights(sizes))
            X = self._dense(X)
            y = as_targets(y, "identity", self.n_outputs_, FLOAT64)
            scalings = Scaling.of(X, "X"), Scaling.of(y, "y")
            standard_y = np.subtract(y, scalings[1].shift, order="C") / scalings[1].scale
            examples = Examples(_core.Rows(X), standard_y, None)

            monitor = partial(Monitor, self.tol, self.n_iter_no_change, bool(self.verbose))
            climbs = []
            for _ in range(self.n_init):
                network = Network(sizes, self.activation, random_state=stream)
                network._check_differentiable()
                network._inputs = scalings[0]
                problem = Problem(network, examples, 0.0, None, self.n_threads)
                with single_threaded_blas:
                    climbs.append(maximise_evidence(problem, self.max_iter, monitor))
                climbs[-1].posterior.network._outputs = scalings[1]
            self._posteriors = [climb.posterior for climb in climbs]
            self.n_iter_ = max(climb.n_iter for climb in climbs)
            stops = [climb.stop for climb in climbs]
            self._summarise(examples.inputs, y, scalings[1].scale)
            self.stop_reason_ = (Stop.MAX_ITER if Stop.MAX_ITER in stops else stops[-1]).value
        if Stop.MAX_ITER in stops:
            warnings.warn(
                f"The evidence was still rising after max_iter={self.max_iter} iterations, as it "
                "does on data with almost no noise. Raise max_iter for a closer fit.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def predict(self, X: MatrixLike, return_std: bool = False) -> Any:
        """Predict the targets and, if asked, how far off they may be.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.
        return_std : bool, default=False
            Whether to return the deviations too.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The mean of the restarts' predictions.
        std : ndarray of the same shape
            The standard deviation of a new measurement. It holds the noise, each restart's
            uncertainty about its weights, and their disagreement.
        """
        check_is_fitted(self)
        rows = _core.Rows(self._dense(check_inputs(self, X, reset=False)))
        means = self._answers(rows)
        columns = 0 if self.n_outputs_ == 1 else slice(None)
        mean = np.mean(means, axis=0)[:, columns]
        if not return_std:
            return mean
        variance = np.mean([posterior.variance(rows) for posterior in self._posteriors], axis=0)
        if (count := len(means)) > 1:  # how far one more restart would lie from their mean
            unusual = np.maximum(np.var(means, axis=0) - self._usual_spread, 0)
            variance += unusual * (count + 1) / (count - 1)
        return mean, np.sqrt(variance + 1 / self.noise_precision_)[:, columns]

    @property
    def networks_(self) -> list[Network]:
        """The network of each restart."""
        check_is_fitted(self)
        return [posterior.network for posterior in self._posteriors]

    def _dense(self, X: MatrixLike) -> Floats:
        training_rows(self, X, FLOAT64)  # refuses what is not finite
        return np.ascontiguousarray(as_dense(X))

    def _check_size(self, n_weights: int) -> None:
        check_dense(n_weights, "BayesianMLPRegressor", 'MLPRegressor(solver="lbfgs")')
        n_matrices = self.n_init + self.n_outputs_ + 4
        check_fits(8 * n_matrices * n_weights**2, f"A posterior over {n_weights:,} weights")

    def _answers(self, rows: _core.Rows) -> list[Floats]:
        return [net._answer(rows, "outputs", FLOAT64, self.n_threads) for net in self.networks_]

    def _summarise(self, rows: _core.Rows, y: Floats, scale: Floats) -> None:
        members, errors = self._posteriors, (self._answers(rows) - y) / scale
        # A restart takes its own misfit for noise. On the training rows the restarts' spread is
        # just the part of that which their mean is rid of, so it must count in neither term.
        spread, left = errors.var(axis=0).mean(axis=0), (errors.mean(axis=0) ** 2).mean(axis=0)
        share = np.divide(left, left + spread, out=np.ones_like(left), where=left > 0)
        self._usual_spread = spread * scale * scale
        noise_variance = share * np.mean([1 / p.noise_precision for p in members], axis=0)
        self.noise_precision_ = 1 / noise_variance / scale / scale
        self.prior_precision_ = fmean(p.prior_precision for p in members)
        self.effective_parameters_ = fmean(p.effective_parameters for p in members)
        stretch = len(y) * float(np.log(scale).sum())
        self.log_evidence_ = fmean(p.log_evidence for p in members) - stretch

    def _to_plain(self, state: State) -> State:
        if "_posteriors" in state:
            state["_posteriors"] = [posterior.to_plain() for posterior in self._posteriors]
        return state

    def _from_plain(self, state: State) -> State:
        if "_posteriors" in state:
            state["_posteriors"] = [Posterior.from_plain(fields) for fields in state["_posteriors"]]
        return state
