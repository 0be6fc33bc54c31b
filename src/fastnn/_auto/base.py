"""The base class of the two AutoMLP estimators. `AutoMLP.fit` lists the steps of a fit."""

from __future__ import annotations

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from math import inf
from statistics import mode
from time import monotonic
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastnn._auto import stored
from fastnn._auto.assembly import assemble
from fastnn._auto.ensemble import EnsembleTrainer
from fastnn._auto.fitted_ensemble import FittedEnsemble
from fastnn._auto.folds import group_numbers
from fastnn._auto.forecast import Forecaster
from fastnn._auto.forward_validation import ForwardValidation
from fastnn._auto.member import Member
from fastnn._auto.names import checked_table, column_attributes
from fastnn._auto.preparation import (
    LabeledTable,
    PreparationOptions,
    Prepared,
    prepare,
    with_validation_set,
    within_deadline,
)
from fastnn._auto.reading.readers import declared_types
from fastnn._auto.reading.tables import Table, as_table
from fastnn._auto.targets import TargetSpec
from fastnn._basics.arrays import Floats, MatrixLike, as_sample_weight
from fastnn._estimators.base import Estimator
from fastnn._estimators.callbacks import Callbacks, CallbackSupport, with_callbacks
from fastnn._estimators.caller import warn
from fastnn._estimators.data import FitArguments, validation_call
from fastnn._estimators.labels import check_y
from fastnn._estimators.monotonic import MONOTONIC_CST, monotonic_signs
from fastnn._estimators.parameters import COUNT, POSITIVE
from fastnn._estimators.sklearn_private import has_callbacks
from fastnn._estimators.transaction import Attributes, Transaction, modified_copy
from fastnn._files.state import State, require_with

_MIN_FOLDS, _MAX_FOLDS = 5, 12


class AutoMLP(CallbackSupport, Estimator, metaclass=ABCMeta):
    """Fitting, prediction and storage. A subclass handles its kind of target."""

    _parameter_constraints: dict[str, Any] = {
        "n_members": [COUNT],
        "column_types": [dict, None],
        "time_column": "no_validation",  # A column's name may have any type.
        "monotonic_cst": MONOTONIC_CST,
        "max_time": [POSITIVE, None],
        "n_threads": [COUNT, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    _fitted_state: FittedEnsemble

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @abstractmethod
    def _fit_targets(self, y: NDArray[Any], weights: Floats | None) -> TargetSpec:
        """Find the classes or the scaling of y, and choose the output layer and the loss."""

    @abstractmethod
    def _calibrate(
        self, targets: TargetSpec, y: Any, predictions: Floats, weights: Any
    ) -> Attributes:
        """Return the attributes that are estimated from the out-of-fold predictions."""

    @abstractmethod
    def _score_encoded(
        self, targets: TargetSpec, y: Any, predictions: Floats, weights: Any
    ) -> float:
        """Return what `score` would, for encoded targets and the networks' predictions."""

    @with_callbacks
    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: MatrixLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Fit the ensemble to the table `X` and the targets `y`.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A pandas, polars or Arrow table, an array, a sparse matrix, a list of rows or of dicts,
            or a dict of columns. It may hold numbers, text, categories, dates, durations and
            missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The class labels or target values. It may have several columns, which are separate
            targets for a regressor, and a multilabel matrix of zeros and ones for a classifier.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row. It is used in training, in encoding the columns and in calibration.
        groups : array-like of shape (n_samples,), default=None
            Group label of each row, such as a customer's ID. The rows of a group are kept in the
            same fold.
        X_val : table of shape (n_val_samples, n_features), default=None
            Input data of a validation set. It is used for early stopping, and no rows of `X` are
            held out. If its rows are later in time than those of `X`, it is used to validate the
            forecast instead.
        y_val : array-like of shape (n_val_samples,) or (n_val_samples, n_outputs), default=None
            Class labels or target values of the validation set.
        sample_weight_val : array-like of shape (n_val_samples,), default=None
            Sample weights of the validation set.

        Returns
        -------
        self
        """
        self._check_parameters()
        deadline = inf if self.max_time is None else monotonic() + self.max_time
        # Half of the time is kept for training. The 0.3 s lets a small table be read whole anyway.
        reading_deadline = deadline - (self.max_time or 0) / 2 + 0.3
        validation = validation_call(X_val, y_val, sample_weight_val)
        arguments = FitArguments(X, y, sample_weight, validation)
        callbacks = Callbacks(self, self.n_members + 1, arguments) if has_callbacks(self) else None

        with Transaction(self, continuing=False) as transaction:
            # 1. Read and encode the table, and assign its rows to folds.
            rng = transaction.rng
            prepared, columns = self._prepare_training_set(arguments, groups, rng, reading_deadline)
            if validation is not None:
                prepared = self._add_validation_set(prepared, columns, validation, reading_deadline)
            for message in prepared.warnings.values():
                warn(message)
            prepared = prepared._replace(values=None)  # Training needs only the features.

            # 2. Train the screening fits, and then the members.
            trainer = EnsembleTrainer(
                prepared.task, self.n_members, rng, self.n_threads, bool(self.verbose)
            )
            trained, stop_reason = self._train_members(trainer, deadline, columns, callbacks)
            is_finished = all(member.is_finished for member in trained)
            if stop_reason == "max_iter" and (prepared.is_sample or not is_finished):
                stop_reason = "max_time"

            # 3. Combine and calibrate the members, and make them the fitted model.
            attributes = self._fitted_attributes(trainer, trained, columns)
            transaction.commit(attributes | {"stop_reason_": stop_reason})

        if callbacks:
            callbacks.finish()
        if not trained[0].is_finished:
            warn(
                f"max_time={self.max_time} ended the fit before the first network was fully "
                "trained, so the predictions will be poor. Increase max_time.",
                ConvergenceWarning,
            )
        return self

    def _prepare_training_set(
        self,
        arguments: FitArguments,
        groups: ArrayLike | None,
        rng: np.random.RandomState,
        deadline: float,
    ) -> tuple[Prepared, Attributes]:
        """Check and encode X and y. Return them, and the attributes that describe the columns."""
        table = as_table(arguments.X)
        declared = declared_types(self.column_types, table.keys)
        data = self._labeled(table, arguments)
        targets = self._fit_targets(data.y, data.weights)
        if groups is not None:
            data = data._replace(groups=group_numbers(groups, table.n_rows))
        data = data.without_zero_weights()
        if len(data.y) < 2:
            raise ValueError(
                "Cannot fit on 1 sample: at least 2 are needed, so that some can be held out."
            )

        # As in `column_types`, a dict names the columns by their keys, whatever type those have.
        named = {"n_features_in_": len(table.keys), "feature_names_in_": table.keys}
        signs = monotonic_signs(modified_copy(self, named))
        n_folds = int(np.clip(self.n_members, _MIN_FOLDS, _MAX_FOLDS))
        options = PreparationOptions(declared, self.time_column, n_folds, signs)
        prepared = self._within_deadline(
            data._replace(y=targets.encode(data.y)),
            partial(prepare, targets=targets, options=options, rng=rng),
            deadline,
            "rows, so the model learns from a sample",
        )
        columns = column_attributes(prepared.task.encoder, prepared.task.timeline, declared)
        if self.verbose:
            print(f"Column types: {columns['column_types_']}", flush=True)
        return prepared, columns

    def _add_validation_set(
        self, prepared: Prepared, columns: Attributes, validation: FitArguments, deadline: float
    ) -> Prepared:
        """Check and encode X_val and y_val. They get at least a tenth of `max_time`."""
        task = prepared.task
        table = checked_table(modified_copy(self, columns), task.encoder, validation.X)
        data = self._labeled(table, validation).without_zero_weights()
        return self._within_deadline(
            data._replace(y=task.targets.encode(data.y)),
            partial(with_validation_set, prepared=prepared),
            max(deadline, monotonic() + (self.max_time or 0) / 10),
            "rows of X_val, so the model is validated on a sample",
        )

    def _labeled(self, table: Table, arguments: FitArguments) -> LabeledTable:
        """Check y and the weights against the table, and scale the weights to a maximum of 1."""
        y = check_y(self, arguments.y, table.n_rows)
        if arguments.weights is None:
            return LabeledTable(table, y)
        weights = as_sample_weight(arguments.weights, table.n_rows)
        return LabeledTable(table, y, weights / weights.max())

    def _within_deadline(
        self,
        data: LabeledTable,
        step: Callable[[LabeledTable], Prepared],
        deadline: float,
        consequence: str,
    ) -> Prepared:
        """Apply `step` to as many rows as there is time for, and warn if those are not all."""
        prepared: Prepared
        prepared, n_rows = within_deadline(data, step, deadline)
        if n_rows == len(data.y):
            return prepared
        warn(
            f"max_time={self.max_time} is too short to read all the data. It read only {n_rows:,} "
            f"of the {len(data.y):,} {consequence}.",
            ConvergenceWarning,
        )
        return prepared._replace(is_sample=True)

    def _train_members(
        self,
        trainer: EnsembleTrainer,
        deadline: float,
        columns: Attributes,
        callbacks: Callbacks | None,
    ) -> tuple[list[Member], str]:
        """Return the screening fit followed by the members, and the reason for stopping."""
        trained: list[Member] = []
        model_so_far = partial(self._fitted_attributes, trainer, trained, columns)
        with closing(trainer.train(deadline)) as members:
            while len(trained) <= self.n_members:
                if callbacks:
                    callbacks.begin()
                if member := next(members, None):
                    trained.append(member)
                if callbacks and callbacks.end(model_so_far):
                    return trained, "callback"
                if member is None:
                    return trained, "max_time"
        return trained, "max_iter"

    def _fitted_attributes(
        self, trainer: EnsembleTrainer, trained: list[Member], columns: Attributes
    ) -> Attributes:
        """Build the model from the members or, if none is finished, from the screening fit."""
        task, members = trainer.task, trained[1:] or trained
        importances = trainer.importance.of_columns()
        model, rows, predictions = assemble(
            task, members, importances, self._extra_deadline(), self.n_threads
        )
        held_out = task.targets, task.y[rows], predictions, task.weights_of(rows)
        score, forward_score = self._score_encoded(*held_out), None
        if task.timeline is not None:
            model.forecaster, scores = self._fit_forecaster(trainer, model, members)
            forward_score = float(np.mean(scores))
            if len(task.validation_rows) and not task.stops_on_validation:
                score = forward_score = scores[-1]  # This is the score of a later X_val.
        return {
            **columns,
            **self._calibrate(*held_out),
            "_fitted_state": model,
            "n_members_": len(members),
            "feature_importances_": importances,
            "held_out_score_": score,
            "forward_score_": forward_score,
        }

    def _fit_forecaster(
        self, trainer: EnsembleTrainer, model: FittedEnsemble, members: list[Member]
    ) -> tuple[Forecaster, list[float]]:
        """Return the forecaster, and its score from each origin of the forward validation."""
        task, variant = trainer.task, mode(member.variant for member in members)
        train_on = partial(trainer.train_on, variant=variant, deadline=self._extra_deadline())
        validation = ForwardValidation(task, model, self.n_threads)
        forecaster, tests = validation.fit(train_on, len(members), trainer.importance.of_features())
        return forecaster, [
            self._score_encoded(task.targets, task.y[rows], predictions, task.weights_of(rows))
            for rows, predictions in tests
        ]

    def _extra_deadline(self) -> float:
        """Return the deadline of a step after the members' training, which may pass `max_time`."""
        return inf if self.max_time is None else monotonic() + self.max_time / 15

    def _predict_means(self, X: MatrixLike, finish: Callable[[Floats], Any]) -> Any:
        """Apply a function to the members' mean predictions, a block of rows at a time."""
        return self._predict_blocks(
            X, lambda table: map(finish, self._fitted_state.means(table, self.n_threads))
        )

    def _predict_blocks(self, X: MatrixLike, blocks: Callable[[Table], Iterator[Any]]) -> Any:
        if self._fitted_state is None:
            check_is_fitted(self, "n_members_")
        table = checked_table(self, self._fitted_state.encoder, X)
        results = list(blocks(table))
        for message in table.warnings.values():
            warn(message)
        return np.concatenate(results) if len(results) > 1 else results[0]

    def _store_fitted_state(self, state: State) -> None:
        if self._fitted_state is not None:
            state |= stored.store(self._fitted_state)

    def _restore_fitted_state(self, state: State) -> Attributes:
        return {"_fitted_state": stored.restore(state)} if "_networks" in state else {}

    @classmethod
    def _check_stored(cls, state: State) -> None:
        super()._check_stored(state)
        require_with(state, "n_members_", "_networks", "_columns", "n_features_in_")
        if "_networks" in state:
            stored.check(state, issubclass(cls, ClassifierMixin))
