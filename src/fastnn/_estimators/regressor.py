"""The MLP for real values and for counts."""

from math import inf, log, tau
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastnn._arrays import FLOAT64, Floats, MatrixLike
from fastnn._estimators.docs import with_shared_docs
from fastnn._estimators.labels import check_y
from fastnn._estimators.mlp import BaseMLP, Targets, trains_by_steps
from fastnn._estimators.parameters import StrOptions
from fastnn._examples import as_targets
from fastnn._objective import Objective
from fastnn._problem import Problem

_OUTPUTS = {"squared_error": "identity", "poisson": "exp"}


@with_shared_docs
class MLPRegressor(RegressorMixin, BaseMLP):
    """A multilayer perceptron for one or several real targets, in place of scikit-learn's.

    Parameters
    ----------
    loss : {"squared_error", "poisson"}, default="squared_error"
        Half the squared error on linear outputs, or half the Poisson deviance on exponential
        ones, which needs targets that are not negative. Either is summed over the outputs.
    <shared parameters>

    Attributes
    ----------
    <shared attributes>
    noise_precision_ : float
        One over the weighted mean squared residual of all the targets given to `fit`: the
        most likely precision of Gaussian noise. Only `fit` sets it, under squared error.
    """

    __module__ = "fastnn"

    _parameter_constraints = {"loss": [StrOptions(set(_OUTPUTS))], **BaseMLP._parameter_constraints}
    loss: str

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: int | ArrayLike = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dtype: DTypeLike | None = None,
        n_threads: int | None = None,
        n_init: int = 1,
    ) -> None:
        self._store_parameters(locals())

    def _read_targets(
        self, y: MatrixLike, n_rows: int, dtype: np.dtype, continuing: bool, declared: Any
    ) -> Targets:
        values = check_y(self, y, n_rows, many_columns=True)
        output = _OUTPUTS[self.loss]
        n_outputs = self.n_outputs_ if continuing else values.size // n_rows
        return Targets(as_targets(values, output, n_outputs, dtype), output, n_outputs)

    def _fitted_targets(self, y: MatrixLike, n_rows: int) -> NDArray[Any]:
        values = check_y(self, y, n_rows, many_columns=True)
        return as_targets(values, self.out_activation_, self.n_outputs_, FLOAT64)

    def _describe_fit(self, problem: Problem | None) -> None:
        self.__dict__.pop("noise_precision_", None)
        if problem is not None and self.loss == "squared_error":
            network = problem.network
            everything = Objective(problem._replace(alpha=0.0, rows=None), network.dtype)
            variance = 2 * everything.value(network.weights) / self.n_outputs_  # PRML 5.17
            self.noise_precision_ = 1 / variance if variance else inf

    def log_likelihood(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute the log density of targets under Gaussian noise of ``noise_precision_``.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`. A row of weight 2 counts twice.

        Returns
        -------
        float
            The sum over all rows and outputs (PRML 5.13).
        """
        problem = self._fitted_problem(X, y, sample_weight)
        if "noise_precision_" not in self.__dict__:
            raise ValueError(
                "log_likelihood needs noise_precision_, which only a finished fit under "
                'loss="squared_error" sets.'
            )
        beta, error = self.noise_precision_, Objective(problem._replace(alpha=0.0))
        half_squares = error.value(problem.network.weights)
        if beta == inf:  # the fit was exact, so the density is a spike
            return -inf if half_squares else inf
        return problem.total_weight * (self.n_outputs_ / 2 * log(beta / tau) - beta * half_squares)

    @available_if(trains_by_steps)
    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Train for one more epoch, on these rows.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        self
        """
        return self._train(X, y, sample_weight, one_epoch=True)

    def predict(self, X: MatrixLike) -> Floats:
        """Predict the targets.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
        """
        outputs = self._answer(X, "outputs")
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
