"""What the two ensembles share: the steps of a fit, and the way to a prediction."""

from __future__ import annotations

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from math import inf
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
from fastnn._auto.ensemble import Ensemble, Member
from fastnn._auto.folds import group_numbers
from fastnn._auto.forward_validation import ForwardValidation
from fastnn._auto.members import Members
from fastnn._auto.names import column_attributes, fitted_table
from fastnn._auto.preparation import (
    Dataset,
    Options,
    Prepared,
    prepare,
    with_validation_set,
    within_deadline,
)
from fastnn._auto.reading.readers import declared_types
from fastnn._auto.reading.tables import Table, as_table
from fastnn._auto.targets import Targets
from fastnn._auto.task import Task
from fastnn._basics.arrays import Floats, MatrixLike, as_sample_weight
from fastnn._estimators.base import Estimator
from fastnn._estimators.callbacks import Callbacks, CallbackSupport, with_callbacks
from fastnn._estimators.caller import warn
from fastnn._estimators.data import FitArguments, validation_call
from fastnn._estimators.labels import check_y
from fastnn._estimators.parameters import COUNT, POSITIVE
from fastnn._estimators.sklearn_private import has_callbacks
from fastnn._estimators.transaction import Attributes, Transaction, modified_copy
from fastnn._files.state import State, require_with

_LEAST_FOLDS = 5


class AutoMLP(CallbackSupport, Estimator, metaclass=ABCMeta):
    """Reads a table, has an `Ensemble` trained on it, and adopts the members."""

    _parameter_constraints: dict[str, Any] = {
        "n_members": [COUNT],
        "column_types": [dict, None],
        "time_column": "no_validation",  # Any name of a column will do.
        "max_time": [POSITIVE, None],
        "n_threads": [COUNT, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    _fitted_state: Members

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @abstractmethod
    def _learn_targets(self, y: NDArray[Any], weights: Floats | None) -> Targets:
        """Find the classes or the scale of y."""

    @abstractmethod
    def _calibrate(self, targets: Targets, y: Any, predictions: Floats, weights: Any) -> Attributes:
        """Learn how far to trust the members, from their predictions for held-out rows."""

    @abstractmethod
    def _score_encoded(self, targets: Targets, y: Any, predictions: Floats, weights: Any) -> float:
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
        """Train the ensemble.

        Parameters
        ----------
        X : table of shape (n_samples, n_features)
            A pandas, polars or Arrow table, an array, a sparse matrix, a list of rows or of dicts,
            or a dict of columns. It may hold numbers, text, categories, dates, durations and gaps.
        y : array-like of shape (n_samples,)
            The labels or target values. Several columns are several targets, or labels of 0 and 1.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row in the losses, the encodings and the calibration.
        groups : array-like of shape (n_samples,), default=None
            Rows with the same value, such as one person's, are held out together.
        X_val, y_val, sample_weight_val : like `X`, `y` and `sample_weight`, default=None
            A validation set. It chooses each member's best epoch, and no rows of `X` are held out.
            If it is later in time than `X`, it validates the forecast instead.

        Returns
        -------
        self
        """
        self._check_parameters()
        deadline = inf if self.max_time is None else monotonic() + self.max_time
        call = FitArguments(X, y, sample_weight, validation_call(X_val, y_val, sample_weight_val))
        progress = Callbacks(self, self.n_members + 1, call) if has_callbacks(self) else None
        with Transaction(self, continuing=False) as transaction:
            task, columns, is_whole = self._prepare(call, groups, transaction.rng, deadline)
            seeds = transaction.rng.randint(2**31 - 1, size=self.n_members + 1)
            ensemble = Ensemble(task, seeds, self.n_threads, bool(self.verbose))
            attributes = partial(self._attributes, task, ensemble, columns)
            trained, reason = self._train(ensemble.train(deadline), attributes, progress)
            reason = "max_time" if reason == "max_iter" and not is_whole else reason
            transaction.commit(attributes(trained) | {"stop_reason_": reason})
        if progress:
            progress.finish()
        if not trained[0].is_finished:
            warn(
                f"max_time={self.max_time} ended the fit before even the first network was "
                "trained, so the predictions will be poor.",
                ConvergenceWarning,
            )
        return self

    def _prepare(
        self, call: FitArguments, groups: Any, rng: Any, deadline: float
    ) -> tuple[Task, Attributes, bool]:
        """Return the task, the attributes of its columns, and whether it has all the rows."""
        table = as_table(call.X)
        declared = declared_types(self.column_types, table.keys)
        y, weights = self._checked_targets(call, table)
        targets = self._learn_targets(y, weights)
        groups = None if groups is None else group_numbers(groups, table.n_rows)
        data = Dataset(table, y, weights, groups).without_zero_weights()
        if len(data.y) < 2:
            raise ValueError("Cannot hold rows out of a table of 1 sample.")

        options = Options(declared, self.time_column, max(self.n_members, _LEAST_FOLDS))
        max_time = self.max_time or 0
        deadline += 0.3 - max_time / 2  # Half of the time is kept for training.
        prepared, is_whole = self._within_deadline(
            data._replace(y=targets.encode(data.y)),
            partial(prepare, targets=targets, options=options, rng=rng),
            deadline,
            "rows, so the model learns from a sample",
        )
        task = prepared.task
        columns = column_attributes(task.encoder, declared)
        columns["time_column_"] = task.timeline and task.encoder.keys[task.timeline.column]
        if self.verbose:
            print(f"Column types: {columns['column_types_']}", flush=True)
        if call.validation is not None:
            table = fitted_table(modified_copy(self, columns), task.encoder, call.validation.X)
            more = Dataset(table, *self._checked_targets(call.validation, table))
            more = more.without_zero_weights()
            prepared, is_all = self._within_deadline(
                more._replace(y=targets.encode(more.y)),
                partial(with_validation_set, prepared=prepared),
                max(deadline, monotonic() + max_time / 10),
                "rows of X_val, so the model is validated on a sample",
            )
            is_whole &= is_all
        for message in prepared.messages.values():
            warn(message)
        return prepared.task, columns, is_whole

    def _within_deadline(
        self, data: Dataset, step: Callable[[Dataset], Prepared], deadline: float, outcome: str
    ) -> tuple[Prepared, bool]:
        """Prepare as many rows as there is time for, and say whether those are all."""
        prepared, n_rows = within_deadline(data, step, deadline)
        if n_rows < len(data.y):
            warn(
                f"max_time={self.max_time} leaves time to read only {n_rows:,} of the "
                f"{len(data.y):,} {outcome}.",
                ConvergenceWarning,
            )
        return prepared, n_rows == len(data.y)

    def _checked_targets(
        self, call: FitArguments, table: Table
    ) -> tuple[NDArray[Any], Floats | None]:
        """Return y, and any weights as fractions of the largest."""
        y = check_y(self, call.y, table.n_rows)
        if call.weights is None:
            return y, None
        weights = as_sample_weight(call.weights, table.n_rows)
        return y, weights / weights.max()

    def _train(
        self, members: Any, attributes: Callable[[list[Member]], Attributes], progress: Any
    ) -> tuple[list[Member], str]:
        """Return the screening fit and then the members, and why there are no more."""
        trained: list[Member] = []
        with closing(members):
            while len(trained) <= self.n_members:
                if progress:
                    progress.begin()
                if member := next(members, None):
                    trained.append(member)
                if progress and progress.end(partial(attributes, trained)):
                    return trained, "callback"
                if member is None:
                    return trained, "max_time"
        return trained, "max_iter"

    def _attributes(
        self, task: Task, ensemble: Ensemble, columns: Attributes, trained: list[Member]
    ) -> Attributes:
        """Return the model that the members make or, if there are none, the screening fit."""
        members, importance = trained[1:] or trained, ensemble.importance
        model, rows, predictions = assemble(
            task, members, importance.of_columns(), self._spare_time(), self.n_threads
        )
        held_out = task.targets, task.y[rows], predictions, task.weights_of(rows)
        score, forward_score = self._score_encoded(*held_out), None
        if task.timeline is not None:
            train_on = partial(
                ensemble.train_on, variant=members[0].variant, deadline=self._spare_time()
            )
            validation = ForwardValidation(task, model, self.n_threads)
            model.forecaster, tests = validation.learn(train_on, importance.of_features())
            scores = [
                self._score_encoded(task.targets, task.y[rows], predictions, task.weights_of(rows))
                for rows, predictions in tests
            ]
            forward_score = float(np.mean(scores))
            if len(task.validation_rows) and not task.stops_on_validation:
                score = forward_score = scores[-1]
        return {
            **columns,
            **self._calibrate(*held_out),
            "_fitted_state": model,
            "n_members_": len(members),
            "feature_importances_": importance.of_columns(),
            "held_out_score_": score,
            "forward_score_": forward_score,
        }

    def _spare_time(self) -> float:
        """Return the deadline of a step that follows the members, and may overrun `max_time`."""
        return inf if self.max_time is None else monotonic() + self.max_time / 15

    def _means(self, X: MatrixLike, finish: Callable[[Floats], Any]) -> Any:
        """Apply a function to the members' mean predictions, a block of rows at a time."""
        return self._joined(
            X, lambda table: map(finish, self._fitted_state.means(table, self.n_threads))
        )

    def _joined(self, X: MatrixLike, blocks: Callable[[Table], Iterator[Any]]) -> Any:
        if self._fitted_state is None:
            check_is_fitted(self, "n_members_")
        table = fitted_table(self, self._fitted_state.encoder, X)
        results = list(blocks(table))
        for message in table.complaints.values():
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
