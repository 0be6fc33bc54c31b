"""The MLP for real values and for counts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastnn._basics.arrays import FLOAT64, Floats, MatrixLike, as_numbers, refuse_masked
from fastnn._estimators import fitted, noise, options, prediction_error
from fastnn._estimators.callbacks import with_callbacks
from fastnn._estimators.data import Dataset, FitArguments, validation_call, weighted_targets
from fastnn._estimators.docs import with_shared_docs
from fastnn._estimators.fitted import FinishedCall, MLPState
from fastnn._estimators.mlp import BaseMLP, has_partial_fit
from fastnn._estimators.monotonic import monotonic_signs
from fastnn._estimators.output_encoding import TargetTransform
from fastnn._estimators.parameters import POSITIVE, Interval, StrOptions
from fastnn._estimators.scores import pinball_score, r_squared
from fastnn._estimators.transaction import Attributes, modified_copy
from fastnn._files.state import State, is_floats, require
from fastnn._model.functions import LOSSES, outputs_per_target
from fastnn._model.network import Network

_OUTPUT_OF_LOSS = {loss: out for out in ("identity", "exp", "gaussian") for loss in LOSSES[out]}
_OUTPUTS = {*_OUTPUT_OF_LOSS.values(), "sorted"}


@with_shared_docs
class MLPRegressor(RegressorMixin, BaseMLP):
    """Multilayer perceptron regressor, which can replace scikit-learn's `MLPRegressor`.

    It supports one or several targets.

    Parameters
    ----------
    loss : str, default="squared_error"
        Loss function. With several targets, their losses are summed.

        - ``"squared_error"`` predicts the mean. The loss is half the squared error.
        - ``"absolute_error"`` predicts the median, and is robust to outliers.
        - ``"huber"`` is quadratic for small errors and linear for large ones.
        - ``"quantile"`` predicts the quantiles given by `quantile`.
        - ``"poisson"``, ``"gamma"`` and ``"tweedie"`` predict the mean of a non-negative target,
          such as a count or a cost. The loss is half the deviance, with a log link.
        - ``"gaussian"`` predicts both a mean and a standard deviation for each row.
    <shared parameters>
    quantile : float or sequence of float, default=0.5
        Quantile to predict when ``loss="quantile"``. If there is one target, it may be an
        increasing sequence. `predict` then returns a column for each quantile, and the quantiles
        never cross.
    huber_delta : float, default=1.0
        Size of the error at which ``loss="huber"`` changes from quadratic to linear. With
        ``standardize=True``, it is measured in standard deviations of `y`.
    tweedie_power : float, default=1.5
        Power of the Tweedie distribution when ``loss="tweedie"``: the variance is proportional to
        ``mean ** tweedie_power``. It must be at least 1. If it is 2 or more, all targets must be
        strictly positive, as for ``loss="gamma"``.

    Attributes
    ----------
    <shared attributes>
    noise_precision_ : float
        Maximum likelihood estimate of the precision (inverse variance) of the noise. It is the
        inverse of the weighted mean squared residual over all the targets passed to `fit`. Only set
        by `fit`, and only when ``loss="squared_error"``.
    residual_std_ : ndarray of shape (n_outputs,)
        Root mean squared residual of each target on the data passed to `fit`. Only set together
        with ``noise_precision_``. The error on new data is usually larger, so use
        ``predict(X, return_std=True)`` to estimate that.

    Examples
    --------
    >>> import numpy as np
    >>> from fastnn import MLPRegressor
    >>> X = np.linspace(-3, 3, 200).reshape(-1, 1)
    >>> model = MLPRegressor(hidden_layer_sizes=10, activation="tanh", solver="lm", random_state=0)
    >>> model.fit(X, np.sin(X[:, 0])).predict([[-1.0], [0.5]]).round(1)
    array([-0.8,  0.5])
    """

    __module__ = "fastnn"

    _parameter_constraints = BaseMLP._parameter_constraints | {
        "loss": [StrOptions(set(_OUTPUT_OF_LOSS))],
        "quantile": [Interval(Real, 0, 1, closed="neither"), "array-like"],
        "huber_delta": [POSITIVE],
        "tweedie_power": [Interval(Real, 1, None, closed="left")],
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
        precision: str | None = None,
        lazy_updates: bool = False,
        missing_targets: str = "raise",
        quantile: float | Sequence[float] = 0.5,
        huber_delta: float = 1.0,
        tweedie_power: float = 1.5,
        monotonic_cst: ArrayLike | dict[str, int] | None = None,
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
        """Create a fitted regressor from a copy of the given weights.

        The output function is the one that belongs to the `loss` in `parameters`.

        Parameters
        ----------
        <coefs, intercepts, activation, **parameters>

        Returns
        -------
        MLPRegressor
        """
        output = _output(parameters.get("loss"), parameters.get("quantile", 0.5))
        network = Network.from_weights(coefs, intercepts, activation, output)
        return cls.from_network(network, **parameters)

    @classmethod
    def from_network(cls, network: Network, **parameters: Any) -> Self:
        """Create a fitted regressor from a copy of a network.

        Parameters
        ----------
        network : Network
            A network whose output function is ``"identity"``, ``"exp"``, ``"gaussian"`` or
            ``"sorted"``. For ``"sorted"``, also pass the level of each output as `quantile`.
        <**parameters>

        Returns
        -------
        MLPRegressor
        """
        output = getattr(network, "output", None)
        matching = {"loss": LOSSES[output][0]} if output in _OUTPUTS else {}
        model = cls._wrap_network(network, matching | parameters)
        model._check_output_matches_loss(network)
        return model

    @with_callbacks
    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        jacobian: ArrayLike | None = None,
        X_val: MatrixLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        **metadata: Any,
    ) -> Self:
        """Fit the model to the data `X` and the targets `y`.

        Parameters
        ----------
        <X>
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The target values.
        <sample_weight>
        jacobian : array-like of shape (n_samples, n_targets, n_features), default=None
            Derivatives of `y` with respect to `X`, for the model to learn along with the values
            (Sobolev training). Use NaN for a derivative that is unknown. With one target, it may
            have the shape of `X`. Their squared error is added to the loss, scaled so that the
            derivatives count about as much as the values. It needs a smooth activation, such as
            ``"tanh"``. A pipeline does not transform `jacobian`, so use ``standardize=True``
            instead of a scaler.
        <X_val, y_val, sample_weight_val, **metadata>

        Returns
        -------
        self
        """
        validation = validation_call(X_val, y_val, sample_weight_val)
        return self._fit_call(
            FitArguments(X, y, sample_weight, validation, metadata=metadata, jacobian=jacobian)
        )

    def _fit_encoding(self, data: Dataset, network: Network | None) -> TargetTransform:
        encoding = target_transform(self, data.y.size // len(data.y))
        if network is not None and network.output == encoding.output != "sorted":
            return encoding._replace(n_outputs=network.layer_sizes[-1])
        return encoding

    def _encoding(self, network: Network) -> TargetTransform:
        self._check_output_matches_loss(network)
        return TargetTransform(
            network.output, network.layer_sizes[-1], _needs_positive_targets(self)
        )

    def _check_output_matches_loss(self, network: Network) -> None:
        n_outputs = network.layer_sizes[-1]
        if network.output == "sorted" and np.shape(self.quantile) != (n_outputs,):
            raise ValueError(f"quantile must list the network's {n_outputs} quantiles.")
        if network.output != _output(self.loss, self.quantile):
            raise ValueError(
                f'The model was not fitted with loss="{self.loss}". This loss is incompatible '
                f"with the output function of {network}."
            )

    def _single_row_target(self, network: Network, y: Any, classes: Any) -> Any:
        if type(y) not in (np.ndarray, list):
            return None
        try:
            refuse_masked(y)
            values, n_outputs = np.asarray(y), network.layer_sizes[-1]
            # The general path warns of a column vector.
            if values.dtype.kind not in "fiu" or values.shape == (1, 1) or len(values) != 1:
                return None
            encoding = TargetTransform(network.output, n_outputs, _needs_positive_targets(self))
            return encoding.encode(values, None, network.dtype)[0]
        except (ValueError, TypeError):
            return None

    def _residual_attributes(self, record: MLPState, finished: FinishedCall | None) -> Attributes:
        attributes, estimate, checksum = noise.NO_NOISE, None, None
        if finished is not None and self.loss in ("squared_error", "gaussian"):
            # The held-out rows of a warm fit are unseen only if all earlier fits held them out.
            checksum = prediction_error.split_checksum(finished.split.held_out)
            if finished.was_warm and checksum != record.split_checksum:
                checksum = None
            has_x_val = len(finished.split.datasets) > 1
            is_unseen = not finished.was_warm or checksum is not None or has_x_val
            attributes, estimate = noise.after_training(finished, is_unseen, self._cross_validation)
        record = record._replace(error_estimate=estimate, split_checksum=checksum)
        return attributes | {"_fitted_state": record}

    def _cross_validation(self, finished: FinishedCall) -> prediction_error.ErrorEstimate:
        parameters = {name: getattr(self, name) for name in self._parameter_constraints}
        parameters["monotonic_cst"] = monotonic_signs(self)  # The folds have no column names.
        return noise.prepare_cross_validation(self._refit, parameters, finished)

    @classmethod
    def _refit(
        cls, parameters: dict[str, Any], validation: list[FitArguments], call: FitArguments
    ) -> Network:
        """Train a new model on the training rows of one fold, and return its network."""
        model = object.__new__(cls)  # A subclass may have a constructor of its own.
        model.__dict__.update(parameters)
        if model.batch_size != "auto":  # A batch larger than the fold would cause a warning.
            n_rows = int((1 - model.validation_fraction) * len(call.y)) or 1
            model.batch_size = min(model.batch_size, n_rows)
        model._params = options.MLPParameters.of(model)
        model._train_on(call._replace(validation=validation[0] if validation else None))
        return model.network_

    def __copy__(self) -> Self:
        return self._copy(dict, {})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._copy(partial(deepcopy, memo=memo), memo)

    def _copy(self, copy_state: Callable[[State], State], memo: dict[int, Any]) -> Self:
        """Copy through the stored state, except the error estimate, which storing would compute."""
        other = memo[id(self)] = object.__new__(type(self))
        state = self._fitted_state._replace(error_estimate=None)
        other.__setstate__(copy_state(modified_copy(self, {"_fitted_state": state}).__getstate__()))
        if (estimate := self._fitted_state.error_estimate) is not None:
            other._fitted_state = other._fitted_state._replace(error_estimate=estimate)
        return other

    @classmethod
    def _check_stored(cls, state: State) -> None:
        super()._check_stored(state)
        fitted.check_stored(state, _OUTPUTS)
        if "residual_std_" in state:
            n_outputs = state["_network"]["layer_sizes"][-1]
            require(is_floats(state["residual_std_"], n_outputs), "residual_std_")
        if "_error_estimate" in state:
            output, n_outputs = state["_network"]["output"], state["_network"]["layer_sizes"][-1]
            n_targets = n_outputs // outputs_per_target(output, n_outputs)
            prediction_error.check_stored(state["_error_estimate"], n_targets)

    def log_likelihood(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute the log-likelihood of the targets `y`, assuming Gaussian noise.

        With squared error, the variance of the noise is ``1 / noise_precision_``. With
        ``loss="gaussian"``, the standard deviations are those of ``predict(X, return_std=True)``,
        and this method raises an error whenever that call would.

        Parameters
        ----------
        <X, y, sample_weight>

        Returns
        -------
        float
            The log-likelihood, summed over all rows and targets. A row of weight 2 counts twice.
        """
        problem, rows = self._fitted_problem(X, y, sample_weight)
        if problem.network.output == "gaussian":
            return noise.predicted_log_density(
                problem.network, rows, self._fitted_state.error_estimate
            )
        if not hasattr(self, "noise_precision_"):
            raise ValueError(
                "log_likelihood needs noise_precision_, which is only set by a completed call to "
                'fit with loss="squared_error".'
            )
        return noise.log_density(problem.network, rows, self.noise_precision_)

    @available_if(has_partial_fit)
    def partial_fit(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Update the model with a single epoch over the given data.

        Parameters
        ----------
        <X, y, sample_weight>

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: MatrixLike, return_std: bool = False) -> Any:
        """Predict the targets and, optionally, the standard deviation of their errors.

        Parameters
        ----------
        <X>
        return_std : bool, default=False
            Whether to also return the standard deviation of the error on new data. With
            ``loss="gaussian"`` it differs from row to row, and with squared error it is the same
            for all rows. The first such call cross-validates the model, which takes between one and
            five extra fits. This is skipped if `fit` had at least 100 validation rows, or at least
            ten training rows for each weight.

        Returns
        -------
        y : ndarray of shape (n_samples,), (n_samples, n_targets) or (n_samples, n_quantiles)
            The predictions.
        std : ndarray of the same shape as `y`
            The standard deviations. Only returned if `return_std` is True.
        """
        y, std = self._forward(X, "outputs"), None
        if self.out_activation_ == "gaussian":
            y, std = map(np.ascontiguousarray, np.hsplit(y, 2))
        if return_std:
            std = np.broadcast_to(self._error_std(std), y.shape).astype(y.dtype)
        if y.shape[1] == 1 and self.out_activation_ != "sorted":
            y, std = y[:, 0], None if std is None else std[:, 0]
        return (y, std) if return_std else y

    def _error_std(self, predicted_std: Floats | None) -> Floats:
        """Return the deviation of the error on new rows, given any that the network predicts."""
        if self._fitted_state.error_estimate is None:
            # The user supplied the weights, so there is no correction.
            if predicted_std is not None:
                return predicted_std
            raise ValueError(
                'return_std needs a completed call to fit with loss="squared_error" or "gaussian".'
            )
        return prediction_error.resolved(self._fitted_state.error_estimate).std(predicted_std)

    def input_jacobian(self, X: MatrixLike) -> Floats:
        """Compute the derivatives of `predict` with respect to the inputs, in the data's units.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The input data.

        Returns
        -------
        ndarray of shape (n_samples, n_targets or n_quantiles, n_features)
        """
        jacobian = super().input_jacobian(X)
        return np.hsplit(jacobian, 2)[0] if self.out_activation_ == "gaussian" else jacobian

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination, R², averaged over the targets.

        A model of several quantiles returns the mean of their D² pinball scores instead. Targets of
        weight zero are left out, as are missing targets if ``missing_targets="ignore"``.

        Parameters
        ----------
        <X, y, sample_weight>

        Returns
        -------
        float
        """
        from sklearn.metrics import r2_score  # slow to import

        predictions, weights = self.predict(X), sample_weight
        if self.missing_targets == "ignore" or np.asarray(weights).ndim == 2:
            y, weights = weighted_targets(self, y, weights, len(predictions))
        refuse_masked(y)
        if self.out_activation_ == "sorted":
            self._check_output_matches_loss(self._current_network())
            return pinball_score(y, predictions, weights, options.quantiles(self.quantile))
        if np.asarray(weights).ndim < 2:
            return r2_score(y, predictions, sample_weight=weights)
        targets = as_numbers(y, "y").astype(FLOAT64)
        if targets.shape != predictions.shape:
            raise ValueError(
                f"y has shape {targets.shape}, but the predictions have shape {predictions.shape}."
            )
        return r_squared(targets, predictions, np.asarray(weights))


def target_transform(regressor: BaseEstimator, n_targets: int) -> TargetTransform:
    """Return the encoding that a regressor's loss needs for `n_targets` targets."""
    output = _output(regressor.loss, regressor.quantile)
    if output != "sorted":
        n_outputs = n_targets * outputs_per_target(output, n_targets)
        return TargetTransform(output, n_outputs, _needs_positive_targets(regressor))
    if n_targets > 1:
        raise ValueError(
            f"A list of quantiles is supported for only one target, but y has {n_targets}."
        )
    return TargetTransform(output, len(options.quantiles(regressor.quantile)))


def _needs_positive_targets(regressor: BaseEstimator) -> bool:
    return regressor.loss == "gamma" or (
        regressor.loss == "tweedie" and regressor.tweedie_power >= 2
    )


def _output(loss: Any, quantile: Any) -> str:
    """Return the output function that the parameters call for."""
    if loss == "quantile" and not isinstance(quantile, Real):
        return "sorted"
    return _OUTPUT_OF_LOSS.get(str(loss), "identity")
