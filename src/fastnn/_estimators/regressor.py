"""The MLP for real values and for counts."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from fastnn._arrays import Floats, MatrixLike
from fastnn._estimators.base import StrOptions
from fastnn._estimators.docs import with_shared_docs
from fastnn._estimators.labels import check_y
from fastnn._estimators.mlp import BaseMLP, Targets, trains_by_steps
from fastnn._examples import as_targets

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
    ) -> None:
        self._store_parameters(locals())

    def _read_targets(
        self, y: MatrixLike, n_rows: int, dtype: np.dtype, continuing: bool, declared: Any
    ) -> Targets:
        values = check_y(self, y, n_rows, many_columns=True)
        output = _OUTPUTS[self.loss]
        n_outputs = self.n_outputs_ if continuing else values.size // n_rows
        return Targets(as_targets(values, output, n_outputs, dtype), output, n_outputs)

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
