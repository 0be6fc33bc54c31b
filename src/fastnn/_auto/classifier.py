"""The ensemble that classifies the rows of a raw table."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_expit, log_softmax
from sklearn.utils import Tags

from fastnn._auto.base import AutoMLP
from fastnn._auto.targets import TargetSpec
from fastnn._basics.arrays import FLOAT32, Floats, MatrixLike, as_sample_weight
from fastnn._basics.memory import check_fits
from fastnn._estimators.labels import Classifier, class_numbers, class_weights, find_classes
from fastnn._estimators.output_encoding import LabelEncoding
from fastnn._estimators.parameters import StrOptions
from fastnn._estimators.transaction import Attributes

_MAX_CLASSES = 10_000
_MAX_ENCODED_CLASSES = 16


class AutoMLPClassifier(Classifier, AutoMLP):
    """An ensemble of MLPs that takes a raw table, and gives calibrated probabilities.

    Parameters
    ----------
    n_members : int, default=6
        The number of members of the ensemble. Each trains a few networks on all but one fold of
        the rows, and uses that fold to choose how long to train them and how to average them.
    column_types : dict or None, default=None
        ``"number"``, ``"category"``, ``"date"`` or ``"ignore"`` for any columns whose type is not
        to be guessed. ``"decimal_point"``, ``"decimal_comma"``, ``"day_first"``, ``"month_first"``
        and ``"year_first"`` also say how text is written. The keys are names, or positions
        if the table has no names.
    time_column : column name, "auto" or None, default="auto"
        The column that orders the rows in time, which may also hold numbers such as years.
        ``"auto"`` takes a column of dates if there is one, and None treats no row as later.
    monotonic_cst : array-like of shape (n_features,), dict or None, default=None
        For each column, 1 if the prediction may only rise with it, -1 if it may only fall, and 0 if
        it is free. A dict gives the constrained columns by name. For a classifier it applies to
        the probability of the second of two classes. Categories cannot be constrained.
    max_time : float or None, default=None
        The maximum number of seconds that `fit` may take. The ensemble then consists of the members
        that are finished. If none is, it has the best networks that were trained in time.
    class_weight : dict, "balanced" or None, default=None
        The weight of each class's rows, in training and in calibration. Not for multiple labels.
    n_threads : int or None, default=None
        The most threads to use, as in `MLPClassifier`.
    random_state : int, numpy.random.RandomState or None, default=None
        The source of the folds, the initial weights and the shuffles.
    verbose : bool or int, default=False
        Whether to print the columns' types, and a line as each member finishes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in order. With multiple labels, the numbers of their columns.
    temperature_ : float
        What the mean logits are divided by. It minimises the log loss on held-out rows.
    column_types_ : dict
        The type that each column was given. Durations count as ``"date"``.
    feature_importances_ : ndarray of shape (n_features_in_,)
        The permutation importance of each column on held-out rows, as a fraction of the total.
    held_out_score_ : float
        What `score` gives for the held-out rows, each predicted by the members that held it out.
    time_column_ : column name or None
        The column that orders the rows in time.
    forward_score_ : float or None
        What `score` gives for later rows after training on earlier ones, if there is such a column.
    n_members_ : int
        The number of members that were kept.
    stop_reason_ : str
        ``"max_time"`` or ``"callback"`` if that cut training short, and otherwise ``"max_iter"``.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of str
        Their names, if they were all strings.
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
            raise ValueError("class_weight does not apply to multiple labels. Use sample_weight.")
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
        """Predict the most probable class.

        Parameters
        ----------
        X : table
            Anything that `fit` takes, with the same columns, or one row as a dict or a pandas
            Series. New categories and missing values are fine.

        Returns
        -------
        ndarray of shape (n_samples,)
            With multiple labels, a column of 0 and 1 for each.
        """
        return self._predict_means(X, self._decisions)

    def predict_proba(self, X: MatrixLike) -> Floats:
        """Predict the probability of each of ``classes_``, for `X` as in `predict`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return np.exp(self._predict_means(X, self._log_probabilities))

    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """Predict the logarithm of `predict_proba`. It stays finite where that underflows."""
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
