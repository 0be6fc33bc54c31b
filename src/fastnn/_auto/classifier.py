"""The ensemble that classifies the rows of a raw table."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_expit, log_softmax
from sklearn.utils import Tags

from fastnn._auto.base import AutoMLP
from fastnn._auto.docs import with_shared_docs
from fastnn._auto.targets import TargetSpec
from fastnn._basics.arrays import FLOAT32, Floats, MatrixLike, as_sample_weight
from fastnn._basics.memory import check_fits
from fastnn._estimators.labels import Classifier, class_numbers, class_weights, find_classes
from fastnn._estimators.output_encoding import LabelEncoding
from fastnn._estimators.parameters import StrOptions
from fastnn._estimators.transaction import Attributes

_MAX_CLASSES = 10_000
_MAX_ENCODED_CLASSES = 16


@with_shared_docs
class AutoMLPClassifier(Classifier, AutoMLP):
    """Ensemble of MLPs that classifies the rows of a raw table, without preprocessing or tuning.

    The table may contain numbers, categories, text, dates and missing values. The predicted
    probabilities are calibrated on held-out rows.

    Parameters
    ----------
    <n_members, column_types, time_column, monotonic_cst, max_time>
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes, in the form ``{label: weight}``. They apply to both training and
        calibration. ``"balanced"`` gives every class the same total weight. Not supported for
        multilabel data.
    <n_threads, random_state, verbose>

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, in sorted order. For multilabel data, the indices of the columns of `y`.
    temperature_ : float
        Temperature that calibrates the probabilities. The ensemble's mean logits are divided by it,
        and it is chosen to minimise the log loss on held-out rows.
    <column_types_, feature_importances_, held_out_score_, time_column_, forward_score_>
    <n_members_, stop_reason_, n_features_in_, feature_names_in_>

    Examples
    --------
    >>> from fastnn import AutoMLPClassifier
    >>> table = {"age": list(range(20, 80)), "plan": ["basic", "plus", None] * 20}
    >>> y = ["stays" if age > 50 else "leaves" for age in table["age"]]
    >>> model = AutoMLPClassifier(n_members=2, random_state=0).fit(table, y)
    >>> model.column_types_
    {'age': 'number', 'plan': 'category'}
    >>> model.predict({"age": 72, "plan": "plus"}).tolist()
    ['stays']
    """

    __module__ = "fastnn"

    _takes_many_targets = True
    _parameter_constraints = AutoMLP._parameter_constraints | {
        "class_weight": [dict, StrOptions({"balanced"}), None]
    }

    def __init__(
        self,
        n_members: int = 6,
        *,
        column_types: dict[Any, str] | None = None,
        time_column: Any = "auto",
        monotonic_cst: ArrayLike | dict[Any, int] | None = None,
        max_time: float | None = None,
        class_weight: dict[Any, float] | str | None = None,
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.class_weight is None
        return tags

    def _fit_targets(self, y: NDArray[Any], weights: Floats | None) -> TargetSpec:
        if y.ndim == 2:
            return self._multiple_labels(y)
        classes = find_classes(y, _MAX_CLASSES)
        if len(classes) < 2:
            raise ValueError("The number of classes has to be greater than one; got 1 class")
        # Calibration holds a few copies of every row's logits.
        check_fits(32 * len(y) * len(classes), f"Calibrating {len(classes):,} classes")
        numbers, factors = class_numbers(classes, y), None
        if self.class_weight is not None:
            factors = class_weights(self.class_weight, classes, y, weights)
            heaviest = as_sample_weight(factors[numbers], len(y)).max()
            factors = np.maximum(factors, 1e-9 * heaviest)  # No fold's total weight may be zero.
        commonest = np.argsort(-np.bincount(numbers, weights), kind="stable")
        encoded = commonest[1 : _MAX_ENCODED_CLASSES + 1]
        encoding = LabelEncoding("softmax", len(classes), classes)
        return TargetSpec(
            *encoding[:2],
            encode=lambda labels: encoding.encode(labels, None, FLOAT32)[0],
            for_target_encoding=lambda numbers: 1.0 * (numbers[:, np.newaxis] == encoded),
            classes=classes,
            class_weights=factors,
        )

    def _multiple_labels(self, y: NDArray[Any]) -> TargetSpec:
        encoding = LabelEncoding("logistic", y.shape[1], np.arange(y.shape[1]))

        def encode(labels: NDArray[Any]) -> Floats:
            return np.array(encoding.encode(labels, None, FLOAT32)[0], FLOAT32, order="C")

        commonest = np.argsort(-encode(y).sum(axis=0), kind="stable")[:_MAX_ENCODED_CLASSES]
        if self.class_weight is not None:
            raise ValueError(
                "class_weight is not supported for multilabel data. Use sample_weight."
            )
        return TargetSpec(
            *encoding[:2], encode, lambda y: y[:, commonest], classes=encoding.classes
        )

    def _calibrate(
        self, targets: TargetSpec, y: Any, predictions: Floats, weights: Any
    ) -> Attributes:
        smoothing = 1 / (len(y) + 2)  # As in Platt scaling, smoothed targets prevent certainty.

        def loss(temperature: float) -> float:
            if y.ndim == 2:
                signed = predictions / temperature * (2 * y - 1)
                losses = (smoothing * signed - log_expit(signed)).sum(axis=1)
            else:
                logs = log_softmax(predictions / temperature, axis=1)
                true_logs = logs[np.arange(len(y)), y]
                losses = -(1 - smoothing) * true_logs - smoothing * logs.mean(axis=1)
            return np.average(losses, weights=targets.loss_weights(y, weights))

        temperature = float(minimize_scalar(loss, bounds=(0.2, 4)).x)
        return {"classes_": targets.classes, "temperature_": temperature}

    def _score_encoded(
        self, targets: TargetSpec, y: Any, predictions: Floats, weights: Any
    ) -> float:
        if y.ndim == 2:
            return float(np.average(((predictions > 0) == y).all(axis=1), weights=weights))
        return float(np.average(predictions.argmax(axis=1) == y, weights=weights))

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Predict the most probable class of each row.

        Parameters
        ----------
        <X>

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_labels)
            The predicted classes. For multilabel data, a matrix of zeros and ones.
        """
        return self._predict_means(X, self._decisions)

    def predict_proba(self, X: MatrixLike) -> Floats:
        """Predict the calibrated probability of each class or label.

        Parameters
        ----------
        <X>

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, with the columns in the order of ``classes_``.
        """
        return np.exp(self._predict_means(X, self._log_probabilities))

    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """Predict log-probabilities, which stay finite even if a probability underflows to zero.

        Parameters
        ----------
        <X>

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return self._predict_means(X, self._log_probabilities)

    def _decisions(self, logits: Floats) -> NDArray[Any]:
        if self._fitted_state.output == "logistic":
            return (logits > 0).astype(int)
        return self.classes_[logits.argmax(axis=1)]

    def _log_probabilities(self, logits: Floats) -> Floats:
        """Apply the temperature and log-softmax. SciPy's checks cost as much as one row's pass."""
        scores = logits / self.temperature_
        if self._fitted_state.output == "logistic":
            return log_expit(scores)
        scores -= scores.max(axis=1, keepdims=True)
        return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
