"""The MLP for real values and for counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, log, tau
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastnn._basics.arrays import FLOAT64, Floats, MatrixLike
from fastnn._estimators import fitted
from fastnn._estimators.adoption import ABSENT, Attributes
from fastnn._estimators.coding import Values
from fastnn._estimators.data import Data
from fastnn._estimators.docs import with_shared_docs
from fastnn._estimators.mlp import BaseMLP, trains_by_steps
from fastnn._estimators.parameters import POSITIVE, Interval, StrOptions
from fastnn._files.state import State
from fastnn._model.functions import LOSSES
from fastnn._model.network import Network, answer, with_weights
from fastnn._model.weightless import with_stand_ins
from fastnn._train.local import Local
from fastnn._train.problem import Backend, Problem

_OUTPUTS = ("identity", "exp")
_OUTPUT_OF_LOSS = {loss: output for output in _OUTPUTS for loss in LOSSES[output]}


@with_shared_docs
class MLPRegressor(RegressorMixin, BaseMLP):
    """A multilayer perceptron for one or several real targets, in place of scikit-learn's.

    Parameters
    ----------
    loss : str, default="squared_error"
        ``"squared_error"`` (halved), ``"absolute_error"``, ``"huber"`` or ``"quantile"`` on
        linear outputs; or ``"poisson"``, half the deviance on exponential ones, which needs
        targets that are not negative. Each is summed over the outputs.
    <shared parameters>
    quantile : float, default=0.5
        The quantile that ``loss="quantile"`` predicts.
    huber_delta : float, default=1.0
        The error at which ``loss="huber"`` turns from a square into a line. With
        `standardize` it is in standard deviations of `y`.

    Attributes
    ----------
    <shared attributes>
    noise_precision_ : float
        One over the weighted mean squared residual of all the targets given to `fit`: the
        most likely precision of Gaussian noise. Only `fit` sets it, under squared error.
    """

    __module__ = "fastnn"

    _parameter_constraints = BaseMLP._parameter_constraints | {
        "loss": [StrOptions(set(_OUTPUT_OF_LOSS))],
        "quantile": [Interval(Real, 0, 1, closed="neither")],
        "huber_delta": [POSITIVE],
    }

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: int | ArrayLike = (100,),
        activation: str | Sequence[str] = "relu",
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
        standardize: bool = False,
        dropout: float = 0.0,
        weight_decay: float = 0.0,
        scoring: str | Callable[..., float] | None = None,
        max_time: float | None = None,
        quantile: float = 0.5,
        huber_delta: float = 1.0,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in LOSSES["exp"]
        return tags

    @classmethod
    def from_weights(
        cls,
        coefs: Sequence[ArrayLike],
        intercepts: Sequence[ArrayLike],
        activation: str | Sequence[str] = "relu",
        **parameters: Any,
    ) -> Self:
        """Make a fitted regressor from a copy of some weights.

        Parameters
        ----------
        coefs, intercepts, activation
            As in `Network.from_weights`.
        **parameters
            As in `from_network`. With ``loss="poisson"`` the outputs are exponential.

        Returns
        -------
        MLPRegressor
        """
        output = _OUTPUT_OF_LOSS.get(str(parameters.get("loss")), "identity")
        network = Network.from_weights(coefs, intercepts, activation, output)
        return cls.from_network(network, **parameters)

    @classmethod
    def from_network(cls, network: Network, **parameters: Any) -> Self:
        """Make a fitted regressor from a copy of a network.

        Parameters
        ----------
        network : Network
            One with identity or exp outputs.
        **parameters
            For the constructor. `warm_start` defaults to True, so that `fit` trains on.

        Returns
        -------
        MLPRegressor
        """
        counts = getattr(network, "output", None) == "exp"
        model = cls._around(network, {"loss": "poisson"} | parameters if counts else parameters)
        if network.output != _OUTPUT_OF_LOSS[model.loss]:
            raise ValueError(f'loss="{model.loss}" does not suit the outputs of {network}.')
        return model

    def _learn_coding(self, data: Data, network: Network | None) -> Values:
        n_outputs = data.y.size // len(data.y) if network is None else network.layer_sizes[-1]
        return Values(_OUTPUT_OF_LOSS[self.loss], n_outputs)

    def _coding(self, network: Network) -> Values:
        if network.output != _OUTPUT_OF_LOSS.get(self.loss):
            raise ValueError(f'The model was not fitted with loss="{self.loss}".')
        return Values(network.output, network.layer_sizes[-1])

    def _findings(self, problem: Problem, weights: Floats | None, backend: Backend) -> Attributes:
        if weights is None or self.loss != "squared_error":
            return {"noise_precision_": ABSENT}
        network = with_weights(problem.network, weights)
        variance = backend.mean(partial(_mean_squared_residual, network, network.dtype))
        return {"noise_precision_": 1 / variance if variance else inf}  # PRML 5.15, 5.17

    @classmethod
    def _check_stored(cls, state: State) -> None:
        super()._check_stored(state)
        fitted.check_stored(state, _OUTPUTS)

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
        problem, rows = self._fitted_problem(X, y, sample_weight)
        if not hasattr(self, "noise_precision_"):
            raise ValueError(
                "log_likelihood needs noise_precision_, which only a finished fit under "
                'loss="squared_error" sets.'
            )
        beta = self.noise_precision_
        variance = _mean_squared_residual(problem.network, FLOAT64, rows)
        if beta == inf:  # the fit was exact, so the density is a spike
            return -inf if variance else inf
        n_values = rows.examples.total_weight() * self.n_outputs_
        return n_values * (log(beta / tau) - beta * variance) / 2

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
        return self._partial_fit(X, y, sample_weight)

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


def _mean_squared_residual(network: Network, dtype: np.dtype, rows: Local) -> float:
    """Average over all the rows, held out or not, in the units of y."""
    _, inputs, targets, weights = rows.examples
    read = with_stand_ins(weights)
    residuals = answer(network, inputs, "outputs", dtype, rows.n_threads, read)
    with np.errstate(over="ignore"):
        residuals -= targets if read is None else targets[read]
        squares = np.einsum("ij,ij->i", residuals, residuals, dtype=FLOAT64)
        return float(np.average(squares, weights=weights)) / targets.shape[1]
