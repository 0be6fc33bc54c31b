"""The training and the forward pass that both ensembles share."""

from __future__ import annotations

from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from math import inf
from time import monotonic
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastnn._auto.encoding import Encoder, Teaching
from fastnn._auto.ensemble import Ensemble, Member
from fastnn._auto.error_bars import ErrorBars, Residuals
from fastnn._auto.members import Members, Units
from fastnn._auto.names import column_attributes, fitted_table
from fastnn._auto.preparation import VALIDATION, Task, deal, encode_in_time, group_numbers
from fastnn._auto.reading.readers import declared_types
from fastnn._auto.reading.tables import Table, as_table
from fastnn._auto.stored import restore_column, store_column, stored_width
from fastnn._basics.arrays import Floats, MatrixLike, as_sample_weight
from fastnn._estimators.adoption import Attempt, Attributes, twin
from fastnn._estimators.base import Estimator
from fastnn._estimators.callbacks import Callbacks, CallbackSupport, with_callbacks
from fastnn._estimators.caller import warn
from fastnn._estimators.data import Call, validation_call
from fastnn._estimators.labels import check_y
from fastnn._estimators.parameters import COUNT, POSITIVE
from fastnn._estimators.sklearn_private import has_callbacks
from fastnn._files.state import State, is_floats, require, require_with
from fastnn._model.examples import Examples
from fastnn._model.functions import Loss
from fastnn._model.network import check_stored_network, restore_network

_LEAST_FOLDS = 5


class Targets(NamedTuple):
    """How y becomes what the networks learn."""

    output: str
    n_outputs: int
    encode: Callable[[Any], NDArray[Any]]
    columns: Callable[[Any], Floats]  # from encoded targets to what categories' means are taken of
    loss: Loss = Loss()
    units: Any = None
    classes: NDArray[Any] | None = None
    factors: Floats | None = None  # on the weight of each class's rows

    def weigh(self, encoded: NDArray[Any], weights: Floats | None) -> Floats | None:
        """Return the rows' weights in the loss."""
        if self.factors is None:
            return weights
        return self.factors[encoded] * (1 if weights is None else weights)


class _Prepared(NamedTuple):
    """A call's arguments, ready for training."""

    task: Task
    targets: Targets
    weights: Floats | None  # of the task's rows, without the classes' factors
    encoder: Encoder
    attributes: Attributes  # those that describe the columns
    is_whole: bool  # unless there was no time to encode every row


class AutoMLP(CallbackSupport, Estimator, metaclass=ABCMeta):
    """Reads a table, has an `Ensemble` trained on it, and adopts the members."""

    _parameter_constraints = {
        "n_members": [COUNT],
        "column_types": [dict, None],
        "max_time": [POSITIVE, None],
        "n_threads": [COUNT, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }
    _learnt: Members

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @abstractmethod
    def _learn_targets(self, y: NDArray[Any], weights: Floats | None) -> Targets:
        """Find the classes or the scale of y."""

    @abstractmethod
    def _calibrate(self, targets: Targets, votes: Floats, truth: Any, weights: Any) -> Attributes:
        """Learn how far to trust the members, from their answers for rows that they held out."""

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
        X_val, y_val : like `X` and `y`, default=None
            A validation set, on which every member is judged. No rows of `X` are then held out.

        Returns
        -------
        self
        """
        self._check_parameters()
        deadline = inf if self.max_time is None else monotonic() + self.max_time
        call = Call(X, y, sample_weight, validation_call(X_val, y_val))
        progress = Callbacks(self, self.n_members + 1, call) if has_callbacks(self) else None
        with Attempt(self, continuing=False) as attempt:
            prepared = self._prepare(call, groups, attempt.stream, deadline)
            seeds = attempt.stream.randint(2**31 - 1, size=self.n_members + 1)
            ensemble = Ensemble(prepared.task, seeds, deadline, bool(self.verbose))
            trained, reason = self._train(ensemble, prepared, progress)
            attempt.adopt(self._attributes(ensemble, prepared, trained) | {"stop_reason_": reason})
        if progress:
            progress.finish()
        if not trained[0].is_finished:
            warn(
                f"max_time={self.max_time} ended the fit before even the pilot network was "
                "trained, so the predictions will be poor.",
                ConvergenceWarning,
            )
        return self

    def _prepare(self, call: Call, groups: Any, stream: Any, deadline: float) -> _Prepared:
        """Check the arguments, and encode the rows. Those that weigh nothing are left out."""
        table = as_table(call.X)
        declared = declared_types(self.column_types, table.keys)
        y, weights = check_y(self, call.y, table.n_rows), None
        if call.weights is not None:
            weights = as_sample_weight(call.weights, table.n_rows)
            weights = weights / weights.max()
        targets = self._learn_targets(y, weights)
        kept = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
        if len(kept) < 2:
            raise ValueError("Cannot hold rows out of a table of 1 sample.")
        if weights is not None:
            weights = weights[kept] / weights[kept].mean() if np.ptp(weights[kept]) else None
        if groups is not None:
            groups = group_numbers(groups, table.n_rows)[kept]
        truth = targets.encode(y[kept])
        folds = deal(truth, groups, max(self.n_members, _LEAST_FOLDS), stream)

        rows, encoder, features, complaints = encode_in_time(
            table.take(kept),
            declared,
            Teaching(targets.columns(truth), weights, folds),
            deadline - (self.max_time or 0) / 2 + 0.3,  # so that there is time to train too
        )
        truth, folds, weights = truth[rows], folds[rows], None if weights is None else weights[rows]
        attributes = column_attributes(encoder, declared)
        if self.verbose:
            print(f"Column types: {attributes['column_types_']}", flush=True)
        if len(rows) < len(kept):
            warn(
                f"max_time={self.max_time} leaves time to read only {len(rows):,} of the "
                f"{len(kept):,} rows, so the model learns from a sample.",
                ConvergenceWarning,
            )
        if call.validation is not None:
            held_out = fitted_table(twin(self, attributes), encoder, call.validation.X)
            features = features.followed_by(encoder.encode(held_out))
            complaints = held_out.complaints | complaints
            more = targets.encode(check_y(self, call.validation.y, held_out.n_rows))
            truth = np.concatenate([truth, more])
            folds = np.append(folds, np.full(len(more), VALIDATION))
            weights = None if weights is None else np.append(weights, np.ones(len(more)))
        for complaint in complaints.values():
            warn(complaint)
        examples = Examples.of(features.values, truth, targets.weigh(truth, weights))
        head = targets.output, targets.n_outputs, targets.loss
        groups = None if groups is None or call.validation else groups[rows]
        task = Task(features, encoder.bounds, examples, *head, folds, groups)
        return _Prepared(task, targets, weights, encoder, attributes, len(rows) == len(kept))

    def _train(
        self, ensemble: Ensemble, prepared: _Prepared, progress: Any
    ) -> tuple[list[Member], str]:
        """Return the pilot and then the members, and why there are no more."""
        trained: list[Member] = []
        with closing(ensemble.train(self.n_threads)) as members:
            while len(trained) <= self.n_members:
                if progress:
                    progress.begin()
                if member := next(members, None):
                    trained.append(member)
                if progress and progress.end(
                    partial(self._attributes, ensemble, prepared, trained)
                ):
                    return trained, "callback"
                if member is None:
                    return trained, "max_time"
        return trained, "max_iter" if prepared.is_whole else "max_time"

    def _attributes(
        self, ensemble: Ensemble, prepared: _Prepared, trained: list[Member]
    ) -> Attributes:
        """Return the model that the members make or, if there are none, the pilot."""
        members = trained[1:] or trained
        task, targets, weights, encoder, attributes, _ = prepared
        counts = np.bincount(np.concatenate([member.held_out for member in members]))
        rows = np.flatnonzero(counts)
        votes = np.zeros((len(rows), targets.n_outputs))
        for member in members:
            votes[rows.searchsorted(member.held_out)] += member.votes
        votes /= counts[rows, np.newaxis]
        truth, weights = task.examples.targets[rows], None if weights is None else weights[rows]
        networks, importances = [each.network for each in members], ensemble.worth.importances()
        bars = None
        if targets.output in ("identity", "exp"):
            groups = rows if task.groups is None else task.groups[rows]
            residuals = Residuals(task.features, rows, truth - votes, weights, groups)
            deadline = inf if self.max_time is None else monotonic() + self.max_time / 10
            bars = ErrorBars.learn(
                residuals, networks[0], importances, truth.var(axis=0), deadline, self.n_threads
            )
        return {
            **attributes,
            **self._calibrate(targets, votes, truth, weights),
            "_learnt": Members(encoder, networks, targets.units, bars),
            "n_members_": len(members),
            "feature_importances_": importances,
        }

    def _answer(self, X: MatrixLike, finish: Callable[[Floats], Any]) -> Any:
        """Apply a function to the members' votes, a block of rows at a time."""
        return self._joined(X, lambda table: map(finish, self._learnt.votes(table, self.n_threads)))

    def _joined(self, X: MatrixLike, blocks: Callable[[Table], Iterator[Any]]) -> Any:
        if self._learnt is None:
            check_is_fitted(self, "n_members_")
        table = fitted_table(self, self._learnt.encoder, X)
        results = list(blocks(table))
        for complaint in table.complaints.values():
            warn(complaint)
        return np.concatenate(results) if len(results) > 1 else results[0]

    def _store_learnt(self, state: State) -> None:
        if (learnt := self._learnt) is not None:
            state["_names"] = learnt.encoder.names
            state["_columns"] = list(map(store_column, learnt.encoder.columns))
            state["_networks"] = [network.__getstate__() for network in learnt.networks]
            if learnt.units is not None:
                state["_shift"], state["_scale"], state["_signed"] = learnt.units
            if learnt.bars is not None:
                state["_error_bars"] = learnt.bars.stored()

    def _restore_learnt(self, state: State) -> Attributes:
        if "_networks" not in state:
            return {}
        networks = list(map(restore_network, state.pop("_networks")))
        units = bars = None
        if "_shift" in state:  # format 1 has no signs and no error bars
            units = Units(state.pop("_shift"), state.pop("_scale"), state.pop("_signed", True))
        if "_error_bars" in state:
            bars = ErrorBars.restored(state.pop("_error_bars"))
        # Format 1 knew only the names that scikit-learn does, and had no `column_types_`.
        names = state.pop("_names", None) or list(state.get("feature_names_in_", ())) or None
        encoder = Encoder(names, list(map(restore_column, state.pop("_columns"))))
        state.setdefault("column_types_", column_attributes(encoder, {})["column_types_"])
        return {"_learnt": Members(encoder, networks, units, bars)}

    @classmethod
    def _check_stored(cls, state: State) -> None:
        super()._check_stored(state)
        require_with(state, "n_members_", "_networks", "_columns", "n_features_in_")
        if "_networks" not in state:
            return
        require(len(state["_networks"]) == state["n_members_"] > 0, "the list of networks")
        require(len(state["_columns"]) == state["n_features_in_"], "the list of columns")
        if (names := state.get("_names")) is not None:
            require(type(names) is list and len(names) == len(state["_columns"]), "the names")
        classifies = issubclass(cls, ClassifierMixin)
        n_inputs = 1 + sum(map(stored_width, state["_columns"]))
        n_outputs = len(state["classes_" if classifies else "residual_std_"])
        for network in state["_networks"]:
            check_stored_network(network)
            sizes = network["layer_sizes"]
            require((sizes[0], sizes[-1]) == (n_inputs, n_outputs), "a network")
        if classifies:
            require(state["temperature_"] > 0, "temperature_")
            return
        require(all(is_floats(state[key], n_outputs) for key in ("_shift", "_scale")), "the scale")
        require(np.shape(state.get("_signed", True)) in ((), (n_outputs,)), "the signs")
        if "_error_bars" in state:
            ErrorBars.check_stored(
                state["_error_bars"], len(state["_columns"]), n_inputs, n_outputs
            )
