"""Ensembles of MLPs for raw tables, with nothing to tune."""

from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from functools import partial
from math import inf
from time import monotonic
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fastnn._auto.columns import as_table
from fastnn._auto.encoding import encode, fit_columns, stored_width
from fastnn._auto.ensemble import Ensemble
from fastnn._basics.arrays import FLOAT64, Floats, Indices, MatrixLike, Rows, as_sample_weight
from fastnn._basics.memory import check_fits
from fastnn._estimators.adoption import Attempt, Attributes
from fastnn._estimators.base import Estimator
from fastnn._estimators.caller import warn
from fastnn._estimators.inputs import learn_columns
from fastnn._estimators.labels import check_y, class_numbers, class_weights, find_classes
from fastnn._estimators.parameters import COUNT, POSITIVE, StrOptions
from fastnn._files.state import State, is_floats, require, require_with
from fastnn._model.examples import Examples, as_targets
from fastnn._model.network import Network, answer, check_stored_network, restore_network
from fastnn._model.scaling import Scaling

_LEAST_FOLDS = 5
_BLOCK_ROWS, _BLOCK_LOGITS = 16_384, 2**18  # the most at a time in a prediction
_MAX_CLASSES = 10_000
_MOST_ENCODED_CLASSES = 16


class _Targets(NamedTuple):
    encoded: NDArray[Any]
    output: str
    n_outputs: int
    columns: Floats  # what the categories' means are taken of
    weights: NDArray[np.float64] | None = None
    classes: NDArray[Any] | None = None
    scaling: Any = None


class _Members(NamedTuple):
    """What a fit leaves, besides the public attributes."""

    columns: list[State]
    networks: list[Network]
    scaling: Any  # of a regressor's targets; a constant one has a scale of zero


class _AutoMLP(Estimator, metaclass=ABCMeta):
    """The training and the forward pass that both ensembles share."""

    _parameter_constraints = {
        "n_members": [COUNT],
        "max_time": [POSITIVE, None],
        "n_threads": [COUNT, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    _learnt: _Members

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @abstractmethod
    def _learn_targets(self, y: Any, n_rows: int) -> _Targets:
        """Check y."""

    @abstractmethod
    def _calibrate(self, logits: Floats, targets: _Targets, rows: Indices) -> Attributes:
        """Learn how far to trust the members, from their answers for rows that they held out."""

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Train the ensemble.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            Numbers, booleans, strings and categories, with or without missing values.
        y : array-like of shape (n_samples,)
            The labels or target values. A regressor also takes several columns.

        Returns
        -------
        self
        """
        self._check_parameters()
        deadline = inf if self.max_time is None else monotonic() + self.max_time
        table, fitted = learn_columns(
            self, as_table(X), partial(validate_data, skip_check_array=True)
        )
        targets = self._learn_targets(y, len(table))
        if len(table) < 2:
            raise ValueError("Cannot hold rows out of a table of 1 sample.")
        with Attempt(self, continuing=False) as attempt:
            folds = _deal(targets.encoded, max(self.n_members, _LEAST_FOLDS), attempt.stream)
            columns, features = fit_columns(table, targets.columns, folds)
            examples = Examples.of(features.values, targets.encoded, targets.weights)
            ensemble = Ensemble(
                examples, targets.output, targets.n_outputs, folds, bool(self.verbose)
            )
            seeds = attempt.stream.randint(2**31 - 1, size=self.n_members + 1)
            members = ensemble.train(features, seeds, deadline, self.n_threads)

            fitted |= {
                "_learnt": _Members(
                    columns, [member.network for member in members], targets.scaling
                ),
                "n_members_": len(members),
                "stop_reason_": "max_time" if monotonic() > deadline else "max_iter",
            }
            logits = [network.logits(features.values[rows]) for network, rows, _ in members]
            rows = np.concatenate([member.held_out for member in members])
            attempt.adopt(fitted | self._calibrate(np.vstack(logits, dtype=FLOAT64), targets, rows))
        if not members[0].is_finished:
            warn(
                f"max_time={self.max_time} ended the fit before even the pilot network was "
                "trained, so the predictions will be poor.",
                ConvergenceWarning,
            )
        return self

    def _answer(self, X: MatrixLike, finish: Callable[[Floats], Any]) -> Any:
        """Apply a function to the members' logits, a block of rows at a time."""
        check_is_fitted(self)
        table = validate_data(self, as_table(X), reset=False, skip_check_array=True)
        columns, networks, _ = self._learnt
        step, results = max(1, min(_BLOCK_ROWS, _BLOCK_LOGITS // networks[0].layer_sizes[-1])), []
        for first in range(0, len(table), step):
            rows = Rows(encode(getattr(table, "iloc", table)[first : first + step], columns))
            logits = [answer(net, rows, "logits", FLOAT64, self.n_threads) for net in networks]
            results.append(finish(np.array(logits)))
        return np.concatenate(results)

    def _store_learnt(self, state: State) -> None:
        if self._learnt is not None:
            state["_columns"] = self._learnt.columns
            state["_networks"] = [network.__getstate__() for network in self._learnt.networks]
            if self._learnt.scaling is not None:
                state["_shift"], state["_scale"] = self._learnt.scaling

    def _restore_learnt(self, state: State) -> Attributes:
        if "_networks" not in state:
            return {}
        networks = list(map(restore_network, state.pop("_networks")))
        scaling = Scaling(state.pop("_shift"), state.pop("_scale")) if "_shift" in state else None
        return {"_learnt": _Members(state.pop("_columns"), networks, scaling)}

    @classmethod
    def _check_stored(cls, state: State) -> None:
        super()._check_stored(state)
        require_with(state, "n_members_", "_networks", "_columns", "n_features_in_")
        if "_networks" not in state:
            return
        require(len(state["_networks"]) == state["n_members_"] > 0, "the list of networks")
        require(len(state["_columns"]) == state["n_features_in_"], "the list of columns")
        classifies = issubclass(cls, ClassifierMixin)
        n_inputs = 1 + sum(map(stored_width, state["_columns"]))
        n_outputs = len(state["classes_" if classifies else "residual_std_"])
        for network in state["_networks"]:
            check_stored_network(network)
            sizes = network["layer_sizes"]
            require((sizes[0], sizes[-1]) == (n_inputs, n_outputs), "a network")
        if classifies:
            require(state["temperature_"] > 0, "temperature_")
        else:
            require(
                all(is_floats(state[key], n_outputs) for key in ("_shift", "_scale")), "the scale"
            )


def _deal(targets: NDArray[Any], n_folds: int, stream: np.random.RandomState) -> Indices:
    """Deal the rows out in order of their target, so that every fold gets some of each kind."""
    order = stream.permutation(len(targets))
    order = order[np.argsort(targets.reshape(len(targets), -1)[order, 0], kind="stable")]
    return np.argsort(order) % n_folds


class AutoMLPClassifier(ClassifierMixin, _AutoMLP):
    """An ensemble of MLPs that takes a raw table, and gives calibrated probabilities.

    Parameters
    ----------
    n_members : int, default=6
        The number of networks. Each holds out a different fold, to find its best epoch.
    max_time : float or None, default=None
        The seconds after which training stops. Unfinished members are dropped; if all are, the
        short pilot network that is trained first stands in.
    class_weight : dict, "balanced" or None, default=None
        The weight of each class's rows, in training and in calibration.
    n_threads : int or None, default=None
        The most threads to use, as in `MLPClassifier`.
    random_state : int, numpy.random.RandomState or None, default=None
        The source of the folds, the initial weights and the shuffles.
    verbose : bool or int, default=False
        Whether to print a line as each member finishes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in order.
    temperature_ : float
        What the mean logits are divided by. It minimises the log loss on held-out rows.
    n_members_ : int
        The number of members that were kept.
    stop_reason_ : str
        ``"max_time"`` if that cut training short, and otherwise ``"max_iter"``.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of str
        Their names, if they were all strings.
    """

    __module__ = "fastnn"

    _parameter_constraints = _AutoMLP._parameter_constraints | {
        "class_weight": [dict, StrOptions({"balanced"}), None]
    }

    def __init__(
        self,
        n_members: int = 6,
        *,
        max_time: float | None = None,
        class_weight: dict[Any, float] | str | None = None,
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store_parameters(locals())

    def _learn_targets(self, y: Any, n_rows: int) -> _Targets:
        labels = check_y(self, y, n_rows)
        classes = find_classes(labels, _MAX_CLASSES)
        if len(classes) < 2:
            raise ValueError("The number of classes has to be greater than one; got 1 class")
        # Calibration holds a few copies of every row's logits.
        check_fits(32 * n_rows * len(classes), f"Calibrating {len(classes):,} classes")
        numbers, weights = class_numbers(classes, labels), None
        if self.class_weight is not None:
            factors = class_weights(self.class_weight, classes, labels)
            weights = as_sample_weight(factors[numbers], n_rows)
            weights = np.maximum(weights, 1e-9 * weights.max())  # no fold may weigh nothing
        commonest = np.argsort(-np.bincount(numbers), kind="stable")
        indicators = 1.0 * (numbers[:, np.newaxis] == commonest[1 : _MOST_ENCODED_CLASSES + 1])
        return _Targets(numbers, "softmax", len(classes), indicators, weights, classes)

    def _calibrate(self, logits: Floats, targets: _Targets, rows: Indices) -> Attributes:
        truth = np.arange(len(rows)), targets.encoded[rows]
        weights = None if targets.weights is None else targets.weights[rows]

        def loss(temperature: float) -> float:
            return -np.average(log_softmax(logits / temperature, axis=1)[truth], weights=weights)

        temperature = float(minimize_scalar(loss, bounds=(0.2, 4)).x)
        return {"classes_": targets.classes, "temperature_": temperature}

    def predict(self, X: MatrixLike) -> NDArray[Any]:
        """Predict the most probable class.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            With the columns of `fit`. New categories and missing values are fine.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        winners = self._answer(X, lambda logits: self._chances(softmax, logits).argmax(axis=1))
        return self.classes_[winners]

    def predict_proba(self, X: MatrixLike) -> Floats:
        """Predict the probability of each of ``classes_``, for `X` as in `predict`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        return self._answer(X, partial(self._chances, softmax))

    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """Predict the logarithm of `predict_proba`. It stays finite where that underflows."""
        return self._answer(X, partial(self._chances, log_softmax))

    def _chances(self, function: Any, logits: Floats) -> Floats:
        return function(logits.mean(axis=0) / self.temperature_, axis=1)


class AutoMLPRegressor(RegressorMixin, _AutoMLP):
    """An ensemble of MLPs that takes a raw table, and gives error bars.

    Parameters
    ----------
    n_members, max_time, n_threads, random_state, verbose
        As in `AutoMLPClassifier`.

    Attributes
    ----------
    residual_std_ : ndarray of shape (n_outputs,)
        The root mean squared error of single members on the rows that they held out.
    n_members_, stop_reason_, n_features_in_, feature_names_in_
        As in `AutoMLPClassifier`.
    """

    __module__ = "fastnn"

    _takes_many_targets = True

    def __init__(
        self,
        n_members: int = 6,
        *,
        max_time: float | None = None,
        n_threads: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._store_parameters(locals())

    def _learn_targets(self, y: Any, n_rows: int) -> _Targets:
        values = check_y(self, y, n_rows)
        values = as_targets(values, "identity", values.size // n_rows, FLOAT64)
        shift, scale = Scaling.of(values, "y")
        standard = np.subtract(values, shift, order="C") / scale
        scaling = Scaling(shift, np.where(np.ptp(values, axis=0) > 0, scale, 0.0))
        return _Targets(standard, "identity", standard.shape[1], standard, scaling=scaling)

    def _calibrate(self, logits: Floats, targets: _Targets, rows: Indices) -> Attributes:
        errors = logits - targets.encoded[rows]
        return {"residual_std_": np.sqrt(np.mean(errors**2, axis=0)) * targets.scaling.scale}

    def predict(self, X: MatrixLike, return_std: bool = False) -> Any:
        """Predict the targets and, if asked, how far off they may be.

        Parameters
        ----------
        X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
            With the columns of `fit`. New categories and missing values are fine.
        return_std : bool, default=False
            Whether to return the deviations too.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        std : ndarray of the same shape
            From ``residual_std_`` and the members' disagreement about each row.
        """
        both = self._answer(X, lambda logits: np.stack([logits.mean(0), logits.var(0)], axis=1))
        mean, variance = both[:, 0], both[:, 1]
        shift, scale = self._learnt.scaling
        columns = 0 if mean.shape[1] == 1 else slice(None)
        mean = (mean * scale + shift)[:, columns]
        if not return_std:
            return mean
        return mean, np.hypot(self.residual_std_, np.sqrt(variance) * scale)[:, columns]
