"""The base class of MLPClassifier and MLPRegressor, which differ only in their targets."""

from __future__ import annotations

from abc import ABCMeta, abstractmethod
from functools import partial
from math import inf
from time import monotonic
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from fastnn._basics.arrays import (
    FLOAT32,
    FLOAT64,
    Floats,
    MatrixLike,
    NotFiniteError,
    as_rows,
    plain_rows,
    working_dtype,
)
from fastnn._estimators import derivatives, fitted, options, problem_setup, single_row
from fastnn._estimators.base import Estimator
from fastnn._estimators.callbacks import (
    CallbackObserver,
    Callbacks,
    CallbackSupport,
    routes_metadata,
    with_callbacks,
)
from fastnn._estimators.data import Dataset, FitArguments, validation_call
from fastnn._estimators.docs import with_shared_docs
from fastnn._estimators.fit_warnings import warn_of_poor_fit
from fastnn._estimators.fitted import FinishedCall, History, MLPState
from fastnn._estimators.holdout import Split, split_data
from fastnn._estimators.inputs import check_inputs, plain_inputs, raise_not_finite
from fastnn._estimators.missing_targets import NoTargetsError
from fastnn._estimators.monotonic import monotonic_signs
from fastnn._estimators.options import MLPParameters
from fastnn._estimators.output_encoding import OutputEncoding, sparse_kind
from fastnn._estimators.parameters import defaults
from fastnn._estimators.sklearn_private import has_callbacks
from fastnn._estimators.standardization import rescaled
from fastnn._estimators.to_sklearn import convert_mlp
from fastnn._estimators.transaction import ABSENT, Attributes, Transaction, commit, modified_copy
from fastnn._estimators.validation import build_validation
from fastnn._files.state import State
from fastnn._model.network import (
    Network,
    architecture_of,
    forward_pass,
    has_views,
    with_scaling,
    with_weights,
)
from fastnn._train.local import Local
from fastnn._train.problem import Backend, Problem
from fastnn._train.schedules import SPANNING_SCHEDULES
from fastnn._train.settings import Result
from fastnn._train.sobolev import with_jacobian
from fastnn._train.stochastic import STOCHASTIC_SOLVERS
from fastnn._train.stopping import Stop, StoppingCriteria
from fastnn._train.subnetwork import ActiveColumns, Edits, Subnetwork
from fastnn._train.train import train


def has_partial_fit(mlp: BaseMLP) -> bool:
    """Return True if the solver supports `partial_fit`, and raise AttributeError if not."""
    if mlp.solver not in STOCHASTIC_SOLVERS:
        raise AttributeError(
            f"partial_fit is only available for stochastic optimizers. {mlp.solver} is not "
            "stochastic."
        )
    return True


def _is_single_row_update(data: Dataset, continuing: bool) -> bool:
    return continuing and data.call.one_epoch and len(data.y) == 1


@with_shared_docs
class BaseMLP(CallbackSupport, Estimator, metaclass=ABCMeta):
    """Validates the arguments of a call, runs `train`, and commits the result."""

    _parameter_constraints = options.CONSTRAINTS
    _takes_many_targets = True
    _fitted_state: MLPState = MLPState()
    _params: MLPParameters  # set by `_check_parameters`

    @abstractmethod
    def _fit_encoding(self, data: Dataset, network: Network | None) -> OutputEncoding:
        """Choose the encoding of the targets, for a new network or for the fitted one."""

    @abstractmethod
    def _encoding(self, network: Network) -> OutputEncoding:
        """Return the encoding of the fitted model's targets."""

    @abstractmethod
    def _single_row_target(self, network: Network, y: Any, classes: Any) -> Any:
        """Return one row's encoded target, or None if it needs the general path's checks."""

    def _residual_attributes(self, record: MLPState, finished: FinishedCall | None) -> Attributes:
        """Return the attributes that come from the residuals. Without a result, remove them."""
        return {}

    @with_callbacks
    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: MatrixLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        **metadata: Any,
    ) -> Self:
        """Fit the model to the data `X` and the targets `y`.

        Parameters
        ----------
        <X, y, sample_weight, X_val, y_val, sample_weight_val, **metadata>

        Returns
        -------
        self
        """
        validation = validation_call(X_val, y_val, sample_weight_val)
        return self._fit_call(FitArguments(X, y, sample_weight, validation, metadata=metadata))

    def _fit_call(self, call: FitArguments) -> Self:
        if call.metadata and not routes_metadata(self):
            name = next(iter(call.metadata))
            raise TypeError(f"fit() got an unexpected keyword argument {name!r}")
        self._check_parameters()
        self._warn_of_unused(self.early_stopping or call.validation is not None, one_epoch=False)
        warn_of_poor_fit(self._params, *self._train_on(call))
        return self

    def _partial_fit(self, X: MatrixLike, y: Any, weights: Any, classes: Any = None) -> Self:
        if self._check_parameters():
            self._warn_of_unused(validated=False, one_epoch=True)
        if weights is None and self._fit_single_row(X, y, classes):
            return self
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        if self.learning_rate in SPANNING_SCHEDULES:
            raise ValueError(
                f'partial_fit does not support learning_rate="{self.learning_rate}", because this '
                "schedule is defined over the max_iter epochs of one call to fit."
            )
        try:
            self._train_on(FitArguments(X, y, weights, one_epoch=True, classes=classes))
        except NoTargetsError:  # Once there is a model, a batch without targets is skipped.
            if "coefs_" not in vars(self):
                raise
        return self

    def _fit_single_row(self, X: MatrixLike, y: Any, classes: Any) -> bool:
        """Try the fast path of `partial_fit`. If it does not apply, return False."""
        state = self._fitted_state
        if (trainer := state.single_row_trainer) is None or trainer.params is not self._params:
            return False
        network: Network = trainer.network
        if not (
            state.network is network
            and has_views(network, self.coefs_, self.intercepts_)
            and (X := plain_inputs(self.__dict__, X)) is not None
            and len(X) == 1
            and (target := self._single_row_target(network, y, classes)) is not None
            and (step := trainer.step(X, target, state, self.best_loss_, self.loss_curve_))
        ):
            return False
        commit(self, step[0], *step[1])
        return True

    def _train_on(self, call: FitArguments) -> tuple[Problem, Result, Backend]:
        """Run `fit` or `partial_fit`. If it fails before the commit, the model is unchanged."""
        deadline = inf if self.max_time is None else monotonic() + self.max_time
        continuing = "coefs_" in vars(self) and (call.one_epoch or self.warm_start)
        n_starts = 1 if continuing or call.one_epoch else int(self.n_init)
        callbacks = self._begin_callbacks(call, n_starts)
        if call.jacobian is not None:
            derivatives.check_options(self._params)
        network = self._current_network() if continuing else None
        data = call.read(self, call, not continuing or self._needs_feature_names(call.X))
        draws = bool(self.dropout) or not _is_single_row_update(data, continuing)

        with Transaction(self, continuing, draws) as transaction:
            rng = transaction.rng
            problem, rows, changes = self._build_problem(data, network, rng)
            initial = modified_copy(self, changes) if changes else self  # the model to train
            history, constraints = initial._history(), problem.constraints
            problem, split = initial._split_data(problem, data, rows, rng)
            observer = None
            if callbacks is not None:
                transaction.preview(changes | initial._attributes_while_training())
                observer = CallbackObserver(callbacks, split, self._fitted_state, history)
            criteria = initial._stopping_criteria(problem, split, deadline, observer)
            settings = problem_setup.solver_settings(
                self._params,
                criteria,
                initial._fitted_state,
                history,
                split,
                constraints,
                n_starts,
                rng,
            )
            result = train(problem, settings, split.training)
            outcome, edits = initial._outcome(problem, split, result, history, continuing, rng)
            transaction.commit(changes | outcome, *edits)

        if result.stop is Stop.INTERRUPTED:
            raise KeyboardInterrupt
        if callbacks is not None:
            callbacks.finish()
        return problem, result, split.all_rows

    def _begin_callbacks(self, call: FitArguments, n_starts: int) -> Callbacks | None:
        """Tell any callbacks that `fit` has begun. `partial_fit` does not use them."""
        if call.one_epoch or not has_callbacks(self):
            return None
        callbacks = Callbacks(self, n_starts * int(self.max_iter), call)
        self._check_parameters()  # A callback may have changed them as the fit began.
        return callbacks

    def _needs_feature_names(self, X: MatrixLike) -> bool:
        """Say whether a model built from weights is now given its first data frame to train on."""
        is_untrained = getattr(self, "n_iter_", None) == 0
        return is_untrained and not hasattr(self, "feature_names_in_") and hasattr(X, "columns")

    def _build_problem(
        self, data: Dataset, network: Network | None, rng: np.random.RandomState
    ) -> tuple[Problem, Any, Attributes]:
        """Return the problem, the back end with the encoded rows, and the attributes to change."""
        if (dtype := self._weight_dtype()) is None:
            dtype = working_dtype(data.X.dtype) if network is None else network.dtype
        encoding = self._fit_encoding(data, network)
        backend = data.backend(encoding, dtype, self.n_threads)
        changes = data.columns | encoding.attributes()
        signs = None
        if self.monotonic_cst is not None:
            signs = monotonic_signs(modified_copy(self, data.columns))
        if network is None:
            network, counts, constraints = problem_setup.new_network(
                self._params, data, encoding, dtype, backend, signs, rng
            )
            architecture_of(network).check_differentiable()
            container = sparse_kind(data.call.y) if data.y.ndim == 2 else None
            changes |= fitted.untrained_attributes(network, container, counts)
        else:
            problem_setup.check_unchanged(self._params, data, encoding, dtype, network)
            record = self._fitted_state
            if record.variation_counts is not None:
                network, counts = rescaled(network, record.variation_counts, data, backend)
                record = record._replace(variation_counts=counts)
            constraints = problem_setup.constraints(self._params, architecture_of(network), signs)
            if constraints is not None and not constraints.hold_for(network):
                network = with_weights(network, network.weights)
                constraints.enforce(network)
            if network is not self._fitted_state.network:
                changes |= fitted.network_attributes(network, record)
        return Problem(network, options.loss(self), self.alpha, constraints), backend, changes

    def _split_data(
        self, problem: Problem, data: Dataset, rows: Backend, rng: np.random.RandomState
    ) -> tuple[Problem, Split]:
        """Choose the validation rows and, with lazy updates, drop the columns that are all zero."""
        datasets, backends = [data], [rows]
        if data.call.validation is not None:
            given, held_out = self._read_rows(data.call.validation, problem.network)
            datasets, backends = [data, given], [rows, held_out]
        if self.lazy_updates and self.solver in STOCHASTIC_SOLVERS:
            active = ActiveColumns(problem.network, *cast(list[Local], backends))
            subnetwork: Subnetwork = active
            problem = active.restrict_problem(problem)
        else:
            subnetwork = Subnetwork(problem.network, *backends)
        holdout_rng = self._fitted_state.holdout_rng
        split = split_data(self._params, subnetwork, datasets, holdout_rng, rng)
        if data.derivatives is not None:  # Validation, like `score`, looks at the values alone.
            batch_size, training = self._params.rows_per_batch(rows.n_rows), split.training
            training = with_jacobian(problem, cast(Local, training), *data.derivatives, batch_size)
            split = split._replace(training=training)
            derivatives.warn_of_other_units(cast(Local, rows).examples, data.derivatives.values)
        return problem, split

    def _attributes_while_training(self) -> Attributes:
        """Return the changes that hide the previous call's outcome from callbacks."""
        removed = {"stop_reason_": ABSENT, "restart_losses_": ABSENT}
        return self._residual_attributes(self._fitted_state, None) | removed

    def _stopping_criteria(
        self, problem: Problem, split: Split, deadline: float, observer: CallbackObserver | None
    ) -> StoppingCriteria:
        n_classes = len(vars(self).get("classes_", ()))
        validation = build_validation(
            self._params, problem, split, n_classes, self._copy_for_scorer
        )
        return StoppingCriteria(
            self.tol, self.n_iter_no_change, bool(self.verbose), validation, deadline, observer
        )

    def _copy_for_scorer(self, network: Network) -> Self:
        """Return a copy that holds `network`. It has no feature names, since scorers get arrays."""
        attributes = fitted.network_attributes(network, self._fitted_state)
        return modified_copy(self, attributes | {"feature_names_in_": ABSENT})

    def _outcome(
        self,
        problem: Problem,
        split: Split,
        result: Result,
        history: History,
        was_warm: bool,
        rng: np.random.RandomState,
    ) -> tuple[Attributes, Edits]:
        """Return the attributes that training sets, and the edits that it makes in place.

        The weights are edited because users may hold views of them, and the loss curve because
        copying it would cost more with every call.
        """
        result, edits = split.subnetwork.write_back(result)
        edits.append(partial(self.loss_curve_.extend, result.monitor.losses))
        trainer = None
        if (
            _is_single_row_update(split.datasets[0], was_warm)
            and result.stop is not Stop.INTERRUPTED
            and single_row.supports(self, problem.network)
        ):
            trainer = single_row.SingleRowTrainer(self._params, problem, rng)
        finished = FinishedCall(split, result, was_warm)
        outcome = fitted.trained_attributes(self._fitted_state, history, finished, trainer)
        return outcome | self._residual_attributes(outcome["_fitted_state"], finished), edits

    def _history(self) -> History:
        get = vars(self).get
        scores, losses = get("validation_scores_") or [], get("validation_loss_curve_") or []
        return History(get("t_", 0), get("best_loss_"), self.loss_curve_, scores, losses)

    def _read_rows(self, call: FitArguments, network: Network) -> tuple[Dataset, Local]:
        """Validate and encode further rows, such as a validation set, for the fitted model."""
        data = call.read(self, call, False)
        return data, data.backend(self._encoding(network), network.dtype, self.n_threads)

    def _fitted_problem(self, X: MatrixLike, y: Any, weights: Any) -> tuple[Problem, Local]:
        """Return the fitted model's problem, and a back end with the given rows."""
        network = self._current_network()
        _, rows = self._read_rows(FitArguments(X, y, weights), network)
        return Problem(network, options.loss(self), self.alpha), rows

    def _check_combination(self) -> None:
        """Also keep the record of the parameters, which is rebuilt only when one changes."""
        self._params = MLPParameters.of(self)
        self._params.check_combination()

    def _warn_of_unused(self, validated: bool, one_epoch: bool) -> None:
        cls: type = type(self)
        self._params.warn_of_unused(defaults(cls), validated, one_epoch)

    def _weight_dtype(self) -> np.dtype | None:
        """Return the type that the parameters require of the weights, if they require one."""
        if self.dtype is None:
            return FLOAT32 if self.precision and self.solver in STOCHASTIC_SOLVERS else None
        return np.dtype(self.dtype)

    def _current_network(self) -> Network:
        """Return the network that ``coefs_`` and ``intercepts_`` describe.

        They are normally views of the fitted network's weights. If the user has replaced any of
        them, the result is a new network.
        """
        if "coefs_" not in self.__dict__:
            check_is_fitted(self, "coefs_")
        coefs, intercepts, network = self.coefs_, self.intercepts_, self._fitted_state.network
        if network is None:  # The user has set the attributes by hand.
            return Network.from_weights(coefs, intercepts, self.activation, self.out_activation_)
        if has_views(network, coefs, intercepts):
            return network

        old = architecture_of(network)
        changed = Network.from_weights(
            coefs, intercepts, old.activation or self.activation, old.output, dtype=network.dtype
        )
        sizes = changed.layer_sizes
        if (sizes[0], sizes[-1]) != (self.n_features_in_, self.n_outputs_):
            raise ValueError(
                f"The shapes of coefs_ give {sizes[0]} inputs and {sizes[-1]} outputs, but the "
                f"model has {self.n_features_in_} and {self.n_outputs_}."
            )
        return with_scaling(changed, old.input_scaling, old.output_scaling)

    @property
    def network_(self) -> Network:
        """The fitted network. It shares its weights with ``coefs_`` and ``intercepts_``."""
        network = self._current_network()
        if network is not self._fitted_state.network:
            commit(self, fitted.network_attributes(network, self._fitted_state))
        return network

    def hidden_activations(self, X: MatrixLike, layer: int = -1) -> Floats:
        """Return the outputs of a hidden layer, which are the features that the model has learned.

        Parameters
        ----------
        <X, layer>

        Returns
        -------
        ndarray of shape (n_samples, n_units)
        """
        return self._forward(X, architecture_of(self._current_network()).hidden_index(layer))

    def input_jacobian(self, X: MatrixLike) -> Floats:
        """Compute the derivatives of the outputs with respect to the inputs, in the data's units.

        A classifier's outputs are its probabilities. In binary classification, the only output is
        the probability of the positive class.

        Parameters
        ----------
        <X>

        Returns
        -------
        ndarray of shape (n_samples, n_outputs, n_features)
        """
        return self._current_network().input_jacobian(check_inputs(self, X))

    def _forward(self, X: MatrixLike, kind: str | int) -> Floats:
        """Check X and run the forward pass."""
        network, attributes = self._current_network(), self.__dict__
        rows = plain_rows(X, attributes.get("n_features_in_", -1))
        if rows is None or "feature_names_in_" in attributes:
            rows = as_rows(X := check_inputs(self, X))
        dtype = network.dtype
        if dtype is not rows.dtype and rows.dtype != FLOAT32 and self._weight_dtype() is None:
            dtype = FLOAT64  # This follows NumPy's type promotion.
        try:
            return forward_pass(network, rows, kind, dtype, self.n_threads)
        except NotFiniteError:
            pass
        raise_not_finite(type(self).__name__, X, dtype)

    @classmethod
    def _wrap_network(cls, network: Network, parameters: dict[str, Any]) -> Self:
        """Make a fitted estimator around a copy of a network."""
        if not isinstance(network, Network):
            raise TypeError(f"Expected a Network, got {type(network).__name__}.")
        implied = {
            "hidden_layer_sizes": network.layer_sizes[1:-1],
            "activation": architecture_of(network).activation or "identity",
            "standardize": network.input_scale is not None,
        }
        if clash := implied.keys() & parameters.keys():
            raise ValueError(
                f"Cannot set {' and '.join(sorted(clash))}, which the network already determines."
            )
        mlp = cls(**{"warm_start": True} | parameters | implied)
        mlp._check_parameters()
        own = with_weights(network, network.weights, mlp._weight_dtype())
        commit(mlp, fitted.untrained_attributes(own) | {"n_features_in_": own.layer_sizes[0]})
        return mlp

    def _convert(self, sklearn_class: type) -> BaseEstimator:
        network = self._current_network()
        return convert_mlp(self, sklearn_class, network, self._fitted_state.sparse_labels)

    def _store_fitted_state(self, state: State) -> None:
        if "coefs_" in state:
            fitted.store(self._current_network(), self._fitted_state, state)

    def _restore_fitted_state(self, state: State) -> Attributes:
        return fitted.restore(state)

    def _drop_training_state(self, state: State) -> None:
        fitted.drop_training_state(state)
