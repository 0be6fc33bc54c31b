"""Ensembles of MLPs for raw tables, with nothing to tune."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from fastnn._auto.base import AutoMLP, Targets
from fastnn._basics.arrays import FLOAT64, Floats, MatrixLike, as_sample_weight
from fastnn._basics.memory import check_fits
from fastnn._estimators.adoption import Attributes
from fastnn._estimators.labels import Classifier, class_numbers, class_weights, find_classes
from fastnn._estimators.parameters import StrOptions
from fastnn._model.examples import as_targets
from fastnn._model.scaling import Scaling

_MAX_CLASSES = 10_000
_MOST_ENCODED_CLASSES = 16


class AutoMLPClassifier(Classifier, AutoMLP):
    """An ensemble of MLPs that takes a raw table, and gives calibrated probabilities.

    Parameters
    ----------
    n_members : int, default=6
        The number of networks. Each holds out a different fold, to find its best epoch.
    column_types : dict or None, default=None
        ``"number"``, ``"category"``, ``"date"`` or ``"ignore"`` for any columns whose type is not
        to be guessed. The keys are names, or positions if the table has no names.
    max_time : float or None, default=None
        The seconds that `fit` may take. Unfinished members are dropped; if all are, the short
        pilot network that is trained first stands in.
    class_weight : dict, "balanced" or None, default=None
        The weight of each class's rows, in training and in calibration.
    n_threads : int or None, default=None
        The most threads to use, as in `MLPClassifier`.
    random_state : int, numpy.random.RandomState or None, default=None
        The source of the folds, the initial weights and the shuffles.
    verbose : bool or int, default=False
        Whether to print the columns' types, and a line as each member finishes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in order.
    temperature_ : float
        What the mean logits are divided by. It minimises the log loss on held-out rows.
    column_types_ : dict
        The type that each column was given. Durations count as ``"date"``.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's share of the rise in the pilot's held-out error when columns are shuffled.
    held_out_score_ : float
        What `score` gives for the held-out rows, each predicted by the members that held it out.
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

    _parameter_constraints = AutoMLP._parameter_constraints | {
        "class_weight": [dict, StrOptions({"balanced"}), None]
    }

    def __init__(
        self,
        n_members: int = 6,
        *,
        column_types: dict[Any, str] | None = None,
        max_time: float | None = None,
        class_weight: dict[Any, float] | str | None = None,
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store_parameters(locals())

    def _learn_targets(self, y: NDArray[Any], weights: Floats | None) -> Targets:
        classes = find_classes(y, _MAX_CLASSES)
        if len(classes) < 2:
            raise ValueError("The number of classes has to be greater than one; got 1 class")
        # Calibration holds a few copies of every row's logits.
        check_fits(32 * len(y) * len(classes), f"Calibrating {len(classes):,} classes")
        numbers, factors = class_numbers(classes, y), None
        if self.class_weight is not None:
            factors = class_weights(self.class_weight, classes, y, weights)
            heaviest = as_sample_weight(factors[numbers], len(y)).max()
            factors = np.maximum(factors, 1e-9 * heaviest)  # no fold may weigh nothing
        commonest = np.argsort(-np.bincount(numbers, weights), kind="stable")
        encoded = commonest[1 : _MOST_ENCODED_CLASSES + 1]
        return Targets(
            "softmax",
            len(classes),
            encode=lambda labels: class_numbers(classes, labels),
            columns=lambda numbers: 1.0 * (numbers[:, np.newaxis] == encoded),
            classes=classes,
            factors=factors,
        )

    def _calibrate(self, targets: Targets, logits: Floats, truth: Any, weights: Any) -> Attributes:
        places, loss_weights = (np.arange(len(truth)), truth), targets.weigh(truth, weights)

        def loss(temperature: float) -> float:
            losses = -log_softmax(logits / temperature, axis=1)[places]
            return np.average(losses, weights=loss_weights)

        return {
            "classes_": targets.classes,
            "temperature_": float(minimize_scalar(loss, bounds=(0.2, 4)).x),
            "held_out_score_": float(np.average(logits.argmax(axis=1) == truth, weights=weights)),
        }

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
        """
        winners = self._answer(X, lambda logits: logits.sum(axis=0).argmax(axis=1))
        return self.classes_[winners]

    def predict_proba(self, X: MatrixLike) -> Floats:
        """Predict the probability of each of ``classes_``, for `X` as in `predict`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return np.exp(self._answer(X, self._log_chances))

    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """Predict the logarithm of `predict_proba`. It stays finite where that underflows."""
        return self._answer(X, self._log_chances)

    def _log_chances(self, logits: Floats) -> Floats:
        """Do what `log_softmax` does, whose checks take as long as a network on one row."""
        scores = logits.sum(axis=0) / (len(logits) * self.temperature_)
        scores -= scores.max(axis=1, keepdims=True)
        return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


class AutoMLPRegressor(RegressorMixin, AutoMLP):
    """An ensemble of MLPs that takes a raw table, and gives error bars.

    Parameters
    ----------
    n_members, column_types, max_time, n_threads, random_state, verbose
        As in `AutoMLPClassifier`.

    Attributes
    ----------
    residual_std_ : ndarray of shape (n_outputs,)
        The root mean squared error of the members on the rows that they held out.
    column_types_, feature_importances_, held_out_score_
        As in `AutoMLPClassifier`.
    n_members_, stop_reason_, n_features_in_, feature_names_in_
        As in `AutoMLPClassifier`.
    """

    __module__ = "fastnn"

    _takes_many_targets = True

    def __init__(
        self,
        n_members: int = 6,
        *,
        column_types: dict[Any, str] | None = None,
        max_time: float | None = None,
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store_parameters(locals())

    def _learn_targets(self, y: NDArray[Any], weights: Floats | None) -> Targets:
        n_outputs = y.size // len(y)
        values = as_targets(y, "identity", n_outputs, FLOAT64).astype(FLOAT64)
        shift, scale = Scaling.of(values, "y", weights)
        varies = np.ptp(values if weights is None else values[weights > 0], axis=0) > 0

        def encode(y: NDArray[Any]) -> Floats:
            values = as_targets(y, "identity", n_outputs, FLOAT64)
            return np.subtract(values, shift, order="C") / scale

        scaling = Scaling(shift, np.where(varies, scale, 0.0))
        return Targets("identity", n_outputs, encode, lambda standard: standard, scaling)

    def _calibrate(self, targets: Targets, logits: Floats, truth: Any, weights: Any) -> Attributes:
        scale = targets.scaling.scale
        variance = np.average((logits - truth) ** 2, axis=0, weights=weights)
        predictions = np.where(scale > 0, logits, truth)  # a constant is predicted exactly
        score = r2_score(truth, predictions, sample_weight=weights) if len(truth) > 1 else np.nan
        return {"residual_std_": np.sqrt(variance) * scale, "held_out_score_": float(score)}

    def predict(self, X: MatrixLike, return_std: bool = False) -> Any:
        """Predict the targets and, if asked, how far off they may be.

        Parameters
        ----------
        X : table
            Anything that `fit` takes, with the same columns, or one row as a dict or a pandas
            Series. New categories and missing values are fine.
        return_std : bool, default=False
            Whether to return the deviations too.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        std : ndarray of the same shape
            From ``residual_std_`` and the members' disagreement about each row.
        """
        both = self._answer(X, _mean_and_variance if return_std else _mean)
        shift, scale = self._learnt.scaling
        columns = 0 if len(shift) == 1 else slice(None)
        mean = (both[:, 0] * scale + shift)[:, columns]
        if not return_std:
            return mean
        return mean, np.hypot(self.residual_std_, np.sqrt(both[:, 1]) * scale)[:, columns]


def _mean(logits: Floats) -> Floats:
    return logits.sum(axis=0)[:, np.newaxis] / len(logits)


def _mean_and_variance(logits: Floats) -> Floats:
    return np.hstack([_mean(logits), logits.var(axis=0)[:, np.newaxis]])
