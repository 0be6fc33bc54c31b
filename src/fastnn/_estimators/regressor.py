"""The MLP for real values and for counts."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, log, tau
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastnn._arrays import FLOAT64, Floats, MatrixLike
from fastnn._estimators.docs import with_shared_docs
from fastnn._estimators.engine import Engine
from fastnn._estimators.labels import check_y
from fastnn._estimators.mlp import BaseMLP, trains_by_steps
from fastnn._estimators.parameters import POSITIVE, Interval, StrOptions
from fastnn._estimators.posing import Data, Targets
from fastnn._examples import as_targets
from fastnn._network import Network
from fastnn._problem import Loss, Problem

_LOSSES = {"squared_error", "poisson", "absolute_error", "huber", "quantile"}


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
        "loss": [StrOptions(_LOSSES)],
        "quantile": [Interval(Real, 0, 1, closed="neither")],
        "huber_delta": [POSITIVE],
    }
    quantile: float
    huber_delta: float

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
        network = Network.from_weights(
            coefs, intercepts, activation, _output(parameters.get("loss"))
        )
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
        if network.output != _output(model.loss):
            raise ValueError(f'loss="{model.loss}" does not suit the outputs of {network}.')
        return model

    def _loss(self) -> Loss:
        if self.loss in ("squared_error", "poisson"):
            return Loss()
        return Loss(
            self.loss, {"huber": self.huber_delta, "quantile": self.quantile}.get(self.loss, 0)
        )

    def _unused_options(self, validated: bool) -> dict[str, str]:
        users = {"quantile": "quantile", "huber_delta": "huber"}
        unused = {name: f'loss="{self.loss}"' for name, user in users.items() if self.loss != user}
        return super()._unused_options(validated) | unused

    def _learn_targets(self, data: Data, n_rows: int, dtype: np.dtype, continuing: bool) -> Targets:
        values, output = check_y(self, data.y, n_rows, many_columns=True), _output(self.loss)
        n_outputs = self.n_outputs_ if continuing else values.size // n_rows
        return Targets(values, as_targets(values, output, n_outputs, dtype), output, n_outputs)

    def _read_targets(self, y: Any, n_rows: int, network: Network) -> Targets:
        values, layer = (
            check_y(self, y, n_rows, many_columns=True),
            (network.output, network.layer_sizes[-1]),
        )
        if network.output != _output(self.loss):
            raise ValueError(f'The model was not fitted with loss="{self.loss}".')
        return Targets(values, as_targets(values, *layer, network.dtype), *layer)

    def _describe_fit(self, problem: Problem | None, engine: Engine) -> None:
        self.__dict__.pop("noise_precision_", None)
        if problem is not None and self.loss == "squared_error":
            measure = partial(_mean_squared_residual, dtype=problem.network.dtype)
            variance = engine.average(measure, problem)  # PRML 5.15, 5.17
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
        beta, variance = self.noise_precision_, _mean_squared_residual(problem, FLOAT64)
        if beta == inf:  # the fit was exact, so the density is a spike
            return -inf if variance else inf
        return problem.total_weight * self.n_outputs_ * (log(beta / tau) - beta * variance) / 2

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
        return self._partial_fit(Data(X, y, sample_weight, True))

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


def _output(loss: str | None) -> str:
    return "exp" if loss == "poisson" else "identity"


def _mean_squared_residual(problem: Problem, dtype: np.dtype) -> float:
    """Average over all the rows, held out or not, in the units of y."""
    inputs, targets, weights = problem.examples
    residuals = problem.network._answer(inputs, "outputs", dtype, problem.n_threads)
    with np.errstate(over="ignore"):
        residuals -= targets
        squares = np.einsum("ij,ij->i", residuals, residuals, dtype=FLOAT64)
        return float(np.average(squares, weights=weights)) / targets.shape[1]
