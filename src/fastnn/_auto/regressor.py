"""The ensemble for regression on a raw table."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastnn._auto import recipe
from fastnn._auto.base import AutoMLP
from fastnn._auto.docs import with_shared_docs
from fastnn._auto.encoding import weighted_resample
from fastnn._auto.targets import TargetScaling, TargetSpec
from fastnn._basics.arrays import FLOAT64, Floats, MatrixLike
from fastnn._estimators import options
from fastnn._estimators.output_encoding import TargetTransform
from fastnn._estimators.parameters import StrOptions
from fastnn._estimators.regressor import MLPRegressor, target_transform
from fastnn._estimators.scores import pinball_score
from fastnn._estimators.transaction import Attributes
from fastnn._model.functions import LOSSES, Loss
from fastnn._model.scaling import Scaling

_MIN_VARIATION = 0.3  # Below this coefficient of variation, exp is nearly linear.
_HEAVY_TAILS = 1.5  # Tails are heavy if the standard deviation exceeds this times IQR / 1.35.
_LINEAR_DEVIATIONS = 5  # With a scale of this many standard deviations, asinh is nearly linear.


@with_shared_docs
class AutoMLPRegressor(RegressorMixin, AutoMLP):
    """Ensemble of MLPs for regression on a raw table, without preprocessing or tuning.

    The table may contain numbers, categories, text, dates and missing values. The model also gives
    a standard deviation and a prediction interval for each row.

    Parameters
    ----------
    <n_members>
    loss : str, default="squared_error"
        Loss function. ``"squared_error"``, ``"poisson"``, ``"gamma"`` and ``"tweedie"`` all predict
        the mean, and ``"quantile"`` predicts the quantiles given by `quantile`. With
        ``"squared_error"``, the networks are trained with the Poisson loss if the targets are
        non-negative and strongly skewed.
    quantile : float or sequence of float, default=0.5
        Quantile to predict when ``loss="quantile"``. If there is one target, it may be an
        increasing sequence, and `predict` then returns a column for each quantile.
    tweedie_power : float, default=1.5
        Power of the Tweedie distribution when ``loss="tweedie"``. It must be at least 1. If it is 2
        or more, all targets must be strictly positive.
    <column_types, time_column, monotonic_cst, max_time, n_threads, random_state, verbose>

    Attributes
    ----------
    residual_std_ : ndarray of shape (n_outputs,)
        Root mean squared error of the out-of-fold predictions for each target.
    <column_types_, feature_importances_, held_out_score_, time_column_, forward_score_>
    <n_members_, stop_reason_, n_features_in_, feature_names_in_>

    Examples
    --------
    >>> import numpy as np
    >>> from fastnn import AutoMLPRegressor
    >>> rng = np.random.RandomState(0)
    >>> table = {"area": rng.uniform(30, 120, 200), "town": rng.choice(["Ayr", "Ely"], 200)}
    >>> price = 3 * table["area"] + 50 * (table["town"] == "Ely") + rng.normal(0, 10, 200)
    >>> model = AutoMLPRegressor(n_members=2, random_state=0).fit(table, price)
    >>> flat = {"area": 50, "town": "Ely"}
    >>> model.predict(flat).round(-2)
    array([200.])
    >>> low, high = model.predict_interval(flat)[0]
    >>> print(low < 200 < high)
    True
    """

    __module__ = "fastnn"

    _takes_many_targets = True
    _parameter_constraints = AutoMLP._parameter_constraints | {
        "loss": [StrOptions({"squared_error", "quantile", *LOSSES["exp"]})],
        **{key: MLPRegressor._parameter_constraints[key] for key in ("quantile", "tweedie_power")},
    }

    def __init__(
        self,
        n_members: int = 6,
        *,
        loss: str = "squared_error",
        quantile: float | Sequence[float] = 0.5,
        tweedie_power: float = 1.5,
        column_types: dict[Any, str] | None = None,
        time_column: Any = "auto",
        monotonic_cst: ArrayLike | dict[Any, int] | None = None,
        max_time: float | None = None,
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in LOSSES["exp"]
        return tags

    def _fit_targets(self, y: NDArray[Any], weights: Floats | None) -> TargetSpec:
        encoding, loss = target_transform(self, y.size // len(y)), options.loss(self)
        values = _checked(encoding, y)
        mean, deviation = Scaling.fit(values, "y", weights)
        if weights is not None:
            values, weights = values[weights > 0], weights[weights > 0]
        varies, is_signed = np.ptp(values, axis=0) > 0, values.min(axis=0) < 0
        output = encoding.output
        if self.loss == "squared_error" and not is_signed.any():
            skew = np.average(((values - mean) / deviation) ** 3, axis=0, weights=weights)
            if np.all((skew > recipe.RECIPE.max_skew) & (deviation > _MIN_VARIATION * mean)):
                output, loss = "exp", Loss("poisson")
        shift, scale = (0 * mean, np.where(mean, mean, 1)) if output == "exp" else (mean, deviation)
        sinh = None
        if self.loss == "quantile":
            sample = values if weights is None else values[weighted_resample(weights)]
            if (found := _asinh_transform(sample, mean, deviation)) is not None:
                shift, scale, sinh = found
                deviation = scale  # The transformed targets are standardised already.

        def encode(y: NDArray[Any]) -> Floats:
            targets = np.subtract(_checked(encoding, y), shift, order="C") / scale
            # y_val may have negative values.
            return targets.clip(0) if output == "exp" else targets

        def standard(targets: Floats) -> Floats:
            return (targets * (scale / deviation))[:, : 1 if output == "sorted" else None]

        y_scaling = TargetScaling(
            np.where(varies, shift, mean), np.where(varies, scale, 0.0), is_signed, sinh
        )
        spec = TargetSpec(output, encoding.n_outputs, encode, standard, loss, y_scaling)
        return spec if self.loss == "squared_error" else spec._replace(validation_loss=loss)

    def _calibrate(
        self, targets: TargetSpec, y: Any, predictions: Floats, weights: Any
    ) -> Attributes:
        errors = _clipped(targets.y_scaling, y, predictions) - y
        variance = np.average(errors**2, axis=0, weights=weights)
        return {"residual_std_": np.sqrt(variance) * targets.y_scaling.scale}

    def _score_encoded(
        self, targets: TargetSpec, y: Any, predictions: Floats, weights: Any
    ) -> float:
        predictions = _clipped(targets.y_scaling, y, predictions)
        y = y[:, 0] if targets.output == "sorted" else y
        return self._score(targets.output, y, predictions, weights) if len(y) > 1 else np.nan

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the coefficient of determination, R², averaged over the targets.

        A model of several quantiles returns the mean of their D² pinball scores instead.

        Parameters
        ----------
        <X>
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true target values.
        <sample_weight>

        Returns
        -------
        float
        """
        predictions = self.predict(X)
        return self._score(self._fitted_state.output, y, predictions, sample_weight)

    def _score(self, output: str, y: Any, predictions: Floats, weights: Any) -> float:
        if output == "sorted":
            return pinball_score(y, predictions, weights, options.quantiles(self.quantile))
        return float(r2_score(y, predictions, sample_weight=weights))

    def predict(self, X: MatrixLike, return_std: bool = False) -> Any:
        """Predict the targets and, optionally, the standard deviation of their errors.

        Parameters
        ----------
        <X>
        return_std : bool, default=False
            Whether to also return the standard deviations. Not supported for several quantiles.

        Returns
        -------
        y : ndarray of shape (n_samples,), (n_samples, n_outputs) or (n_samples, n_quantiles)
            The predictions. If a target had no negative values in `fit`, its predictions are never
            negative.
        std : ndarray of the same shape as `y`
            Estimated root mean squared error of each prediction, which is larger far from the
            training data. Only returned if `return_std` is True.
        """
        if return_std:
            return tuple(map(self._shaped, self._mean_and_deviation(X)))
        outputs = self._predict_means(X, np.asarray)
        # Each quantile has its own trend, so they could cross.
        if self._fitted_state.output == "sorted":
            outputs.sort()
        return self._shaped(self._y_scaling.undo(outputs))

    def predict_interval(self, X: MatrixLike, confidence_level: float = 0.9) -> Floats:
        """Compute a prediction interval for each target, calibrated on held-out rows.

        Parameters
        ----------
        <X>
        confidence_level : float, default=0.9
            Fraction of the true values that should fall inside their intervals. The rest should
            fall equally often below and above.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_outputs, 2)
            The lower and upper bounds.
        """
        if not (isinstance(confidence_level, Real) and 0 < confidence_level < 1):
            raise ValueError(f"confidence_level must be between 0 and 1, got {confidence_level!r}.")
        mean, deviation = self._mean_and_deviation(X)
        error_bars, tail = self._fitted_state.error_bars, (1 - float(confidence_level)) / 2
        assert error_bars is not None
        floor = np.where(self._y_scaling.is_signed, -np.inf, 0)
        ends = [
            np.maximum(mean + factor * deviation, floor) for factor in error_bars.factors(tail).T
        ]
        ends[0][error_bars.may_be_zero(mean, deviation, tail)] = 0
        return self._shaped(np.stack(ends, axis=-1))

    def _mean_and_deviation(self, X: MatrixLike) -> tuple[Floats, Floats]:
        check_is_fitted(self)
        if self._fitted_state.error_bars is None:
            raise ValueError(
                "A model of several quantiles has no error bars. Use the predicted quantiles as "
                "the interval."
            )
        both = self._predict_blocks(
            X, lambda table: self._fitted_state.moments(table, self.n_threads)
        )
        return self._y_scaling.undo(both[:, 0]), np.sqrt(both[:, 1]) * self._y_scaling.scale

    @property
    def _y_scaling(self) -> TargetScaling:
        assert self._fitted_state.y_scaling is not None
        return self._fitted_state.y_scaling

    def _shaped(self, values: Floats) -> Floats:
        is_vector = values.shape[1] == 1 and self._fitted_state.output != "sorted"
        return values[:, 0] if is_vector else values


def _clipped(y_scaling: TargetScaling, y: Floats, predictions: Floats) -> Floats:
    """Clip scaled predictions as `predict` does. They stay scaled, so that no square overflows."""
    floor = np.where(y_scaling.is_signed, -np.inf, y_scaling.zero())
    # A constant target is predicted exactly.
    return np.where(y_scaling.scale > 0, np.fmax(predictions, floor), y)


def _asinh_transform(
    values: Floats, mean: Floats, deviation: Floats
) -> tuple[Floats, Floats, Floats] | None:
    """Return the shift, the scale, and the mean and deviation of asinh((y - shift) / scale).

    For a target with heavy tails, that is a logarithm for large values of either sign. It is
    monotone, so it keeps quantiles. Return None if no target has heavy tails.
    """
    low, high = np.quantile(values, [0.25, 0.75], axis=0)
    is_heavy = (values.std(axis=0) > _HEAVY_TAILS * (high - low) / 1.35) & (np.ptp(values, 0) > 0)
    if not is_heavy.any():
        return None
    shift, scale = np.where(is_heavy, 0, mean), _LINEAR_DEVIATIONS * deviation
    for j in np.flatnonzero(is_heavy):
        y = values[:, j]
        scale[j] = np.quantile(abs(y[y != 0]), 0.25 if y.min() < 0 else 0.02)
    transformed = np.arcsinh((values - shift) / scale)
    return shift, scale, np.array(Scaling.fit(transformed, "y", None))


def _checked(encoding: TargetTransform, y: NDArray[Any]) -> Floats:
    return encoding.encode(y, None, FLOAT64)[0].astype(FLOAT64)
