"""What the two MLPs share. The classifier and the regressor differ only in their targets."""

from __future__ import annotations

from abc import ABCMeta, abstractmethod
from functools import partial
from math import inf
from time import monotonic
from typing import Any, Self

from numpy.typing import ArrayLike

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
from fastnn._estimators import advice, fitted, holdout, options, problem_setup
from fastnn._estimators.base import Estimator
from fastnn._estimators.callbacks import (
    Callbacks,
    CallbackSupport,
    Reporter,
    routes_metadata,
    with_callbacks,
)
from fastnn._estimators.data import Dataset, FitArguments, validation_call
from fastnn._estimators.fitted import FinishedCall, MLPState, current_network
from fastnn._estimators.inputs import check_inputs, refuse_values
from fastnn._estimators.missing_targets import NoTargetsError
from fastnn._estimators.output_encoding import OutputEncoding, sparse_kind
from fastnn._estimators.sklearn_private import has_callbacks
from fastnn._estimators.standardization import rescaled
from fastnn._estimators.stepper import Stepper
from fastnn._estimators.transaction import Attributes, Transaction, commit, modified_copy
from fastnn._files.state import State
from fastnn._model.network import Network, architecture_of, forward_pass, with_weights
from fastnn._train.local import Local
from fastnn._train.problem import Backend, Problem
from fastnn._train.schedules import SPANNING_SCHEDULES
from fastnn._train.stochastic import STOCHASTIC_SOLVERS
from fastnn._train.stopping import Stop, StoppingCriteria
from fastnn._train.subnetwork import ActiveColumns, Subnetwork
from fastnn._train.train import Result, train


def trains_by_steps(mlp: BaseMLP) -> bool:
    """Say whether an MLP has `partial_fit`."""
    if mlp.solver not in STOCHASTIC_SOLVERS:
        raise AttributeError(
            f"partial_fit is only available for stochastic optimizers. {mlp.solver} is not "
            "stochastic."
        )
    return True


class BaseMLP(CallbackSupport, Estimator, metaclass=ABCMeta):
    """Validates a call, hands it to `train`, and adopts the result."""

    _parameter_constraints = options.CONSTRAINTS
    _takes_many_targets = True
    _fitted_state: MLPState = MLPState()

    @abstractmethod
    def _fit_encoding(self, data: Dataset, network: Network | None) -> OutputEncoding:
        """Return the coding for a new or a fitted network."""

    @abstractmethod
    def _encoding(self, network: Network) -> OutputEncoding:
        """Return the coding of the fitted model."""

    @abstractmethod
    def _one_target(self, network: Network, y: Any, classes: Any) -> Any:
        """Return the encoded target of a call on one row, if it is plainly good, or else None."""

    def _findings(self, record: MLPState, finished: FinishedCall | None) -> Attributes:
        """Return what a call says about its data, or before it has finished, withdraw that."""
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
        """Train the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The labels or target values.
        sample_weight : array-like of shape (n_samples,) or like `y`, default=None
            The weight of each row, or of each target, in the loss and the validation score.
        X_val, y_val, sample_weight_val : like the three above, default=None
            A validation set. It turns early stopping on, and no rows of `X` are held out.
        **metadata
            What callbacks have asked for, under the metadata routing of scikit-learn 1.10.

        Returns
        -------
        self
        """
        if metadata and not routes_metadata(self):
            raise TypeError(f"fit() got an unexpected keyword argument {next(iter(metadata))!r}")
        validation = validation_call(X_val, y_val, sample_weight_val)
        return self._fit_call(FitArguments(X, y, sample_weight, validation, metadata=metadata))

    def _fit_call(self, call: FitArguments) -> Self:
        self._check_parameters()
        options.warn_of_unused(self, self.early_stopping or call.validation is not None, False)
        advice.advise(self, *self._train_on(call))
        return self

    def _partial_fit(self, X: MatrixLike, y: Any, weights: Any, classes: Any = None) -> Self:
        if self._check_parameters():
            options.warn_of_unused(self, False, True)
        stepper = self._fitted_state.stepper
        if stepper is not None and weights is None and stepper.step(self, X, y, classes):
            return self
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        if self.learning_rate in SPANNING_SCHEDULES:
            raise ValueError(
                f'partial_fit does not support learning_rate="{self.learning_rate}", which spans '
                "the max_iter epochs of one fit."
            )
        try:
            self._train_on(FitArguments(X, y, weights, one_epoch=True, classes=classes))
        except NoTargetsError:  # a stream may have rows that teach nothing
            if "coefs_" not in vars(self):
                raise
        return self

    def _train_on(self, call: FitArguments) -> tuple[Problem, Result, Backend]:
        """Do the work of `fit` or `partial_fit`. Until the last step, the model is as it was."""
        deadline = inf if self.max_time is None else monotonic() + self.max_time
        continuing = "coefs_" in vars(self) and (call.one_epoch or self.warm_start)
        n_starts = 1 if continuing or call.one_epoch else int(self.n_init)
        is_watched = not call.one_epoch and has_callbacks(self)
        callbacks = Callbacks(self, n_starts * int(self.max_iter), call) if is_watched else None
        network = current_network(self) if continuing else None
        data = call.read(self, call, not continuing or self._meets_first_names(call.X))
        is_step = continuing and call.one_epoch and len(data.y) == 1

        with Transaction(self, continuing, draws=not is_step or bool(self.dropout)) as transaction:
            rng = transaction.rng
            problem, rows, changes = self._pose(data, network, rng)
            start = (
                modified_copy(self, changes) if changes else self
            )  # the model as training begins
            part, sets = start._part(problem.network, data, rows)
            if part.network is not problem.network:
                problem, rows = problem._replace(network=part.network), part.backends[0]
            if callbacks is not None:
                transaction.show(
                    changes | self._findings(start._fitted_state, None) | fitted.NO_OUTCOME
                )
            training, held_out, holdout_rng = holdout.split(start, problem, part, sets, rng)
            validation = None
            if held_out is not None:
                validation = holdout.validation(start, problem, part, sets[-1], held_out)
            verbose = bool(self.verbose)
            reporter = None if callbacks is None else Reporter(callbacks, self, part)
            criteria = StoppingCriteria(
                self.tol, self.n_iter_no_change, verbose, validation, deadline, reporter
            )
            settings = problem_setup.settings(
                start, part.whole, training, rng, criteria, n_starts, call.one_epoch
            )

            result = train(problem, part.narrowed(settings), training)

            # Users may hold views of the weights, and copying the curve would cost ever more.
            result, edits = part.widened(result)
            edits.append(partial(start.loss_curve_.extend, result.monitor.losses))
            is_whole = result.stop is not Stop.INTERRUPTED
            stepper = Stepper.after(self, problem) if is_step and is_whole else None
            changes |= fitted.trained_attributes(
                start, result, holdout_rng, stepper, call.one_epoch
            )
            finished = FinishedCall(
                problem.network, result, sets, rows, training, held_out, continuing
            )
            changes |= self._findings(changes["_fitted_state"], finished)
            transaction.commit(changes, *edits)

        if result.stop is Stop.INTERRUPTED:
            raise KeyboardInterrupt
        if callbacks is not None:
            callbacks.finish()
        return problem, result, rows

    def _meets_first_names(self, X: MatrixLike) -> bool:
        """Say whether a model that was built from weights is first trained on a data frame."""
        is_blank = getattr(self, "n_iter_", None) == 0 and not hasattr(self, "feature_names_in_")
        return is_blank and hasattr(X, "columns")

    def _pose(
        self, data: Dataset, network: Network | None, rng: Any
    ) -> tuple[Problem, Any, Attributes]:
        """Return the problem, the back end with its rows, and the attributes that describe them."""
        if (dtype := options.dtype(self)) is None:
            dtype = working_dtype(data.X.dtype) if network is None else network.dtype
        encoding = self._fit_encoding(data, network)
        backend = data.backend(encoding, dtype, self.n_threads)
        changes = data.columns | encoding.attributes()
        if network is None:
            network, counts = problem_setup.new_network(self, data, encoding, dtype, backend, rng)
            architecture_of(network).check_differentiable()
            container = sparse_kind(data.call.y) if data.y.ndim == 2 else None
            changes |= fitted.untrained_attributes(network, container, counts)
        else:
            problem_setup.check_unchanged(self, data, encoding, dtype, network)
            record = self._fitted_state
            if record.rows_varied is not None:
                network, counts = rescaled(network, record.rows_varied, data, backend)
                record = record._replace(rows_varied=counts)
            if network is not self._fitted_state.network:
                changes |= fitted.network_attributes(network, record)
        return Problem(network, options.loss(self), self.alpha), backend, changes

    def _part(self, network: Network, data: Dataset, rows: Any) -> tuple[Subnetwork, list[Dataset]]:
        """Return what to train, with the training set and any validation set."""
        sets, backends = [data], [rows]
        if data.call.validation is not None:
            given, held_out = self._read_rows(data.call.validation, network)
            sets, backends = [data, given], [rows, held_out]
        is_lazy = self.lazy_updates and self.solver in STOCHASTIC_SOLVERS
        return (ActiveColumns if is_lazy else Subnetwork)(network, *backends), sets

    def _read_rows(self, call: FitArguments, network: Network) -> tuple[Dataset, Local]:
        """Check other rows than the training rows against the fitted model."""
        data = call.read(self, call, False)
        return data, data.backend(self._encoding(network), network.dtype, self.n_threads)

    def _fitted_problem(self, X: MatrixLike, y: Any, weights: Any) -> tuple[Problem, Local]:
        """Return the problem that the fitted model poses, and the back end of some data."""
        network = current_network(self)
        _, rows = self._read_rows(FitArguments(X, y, weights), network)
        return Problem(network, options.loss(self), self.alpha), rows

    def _check_combination(self) -> None:
        options.check_combination(self)

    @property
    def network_(self) -> Network:
        """The fitted network. It shares its weights with ``coefs_`` and ``intercepts_``."""
        network = current_network(self)
        if network is not self._fitted_state.network:
            commit(self, fitted.network_attributes(network, self._fitted_state))
        return network

    def hidden_activations(self, X: MatrixLike, layer: int = -1) -> Floats:
        """Return the outputs of a hidden layer: the features that the network has learnt.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.
        layer : int, default=-1
            0 is the first hidden layer, and -1 the last.

        Returns
        -------
        ndarray of shape (n_samples, n_units)
        """
        return self._forward(X, architecture_of(current_network(self)).hidden_index(layer))

    def input_jacobian(self, X: MatrixLike) -> Floats:
        """Return the derivatives of the outputs by the inputs, in the units of the data.

        A classifier's outputs are probabilities; with two classes, only that of the second.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples, n_outputs, n_features)
        """
        return current_network(self).input_jacobian(check_inputs(self, X))

    def _forward(self, X: MatrixLike, kind: str | int) -> Floats:
        """Check X and run the forward pass."""
        network, attributes = current_network(self), self.__dict__
        rows = plain_rows(X, attributes.get("n_features_in_", -1))
        if rows is None or "feature_names_in_" in attributes:
            rows = as_rows(X := check_inputs(self, X))
        dtype = network.dtype
        if dtype is not rows.dtype and rows.dtype != FLOAT32 and options.dtype(self) is None:
            dtype = FLOAT64  # as NumPy would promote
        try:
            return forward_pass(network, rows, kind, dtype, self.n_threads)
        except NotFiniteError:
            pass
        refuse_values(type(self).__name__, X, dtype)

    @classmethod
    def _around(cls, network: Network, parameters: dict[str, Any]) -> Self:
        """Make a fitted estimator around a copy of a network."""
        if not isinstance(network, Network):
            raise TypeError(f"Expected a Network, got {type(network).__name__}.")
        implied = {
            "hidden_layer_sizes": network.layer_sizes[1:-1],
            "activation": architecture_of(network).activation or "identity",
            "standardize": network.input_scale is not None,
        }
        if clash := implied.keys() & parameters.keys():
            raise ValueError(f"The network already decides {' and '.join(sorted(clash))}.")
        mlp = cls(**{"warm_start": True} | parameters | implied)
        mlp._check_parameters()
        own = with_weights(network, network.weights, options.dtype(mlp))
        commit(mlp, fitted.untrained_attributes(own) | {"n_features_in_": own.layer_sizes[0]})
        return mlp

    def _store_fitted_state(self, state: State) -> None:
        fitted.store(self, state)

    def _restore_fitted_state(self, state: State) -> Attributes:
        return fitted.restore(state)

    def _drop_training_state(self, state: State) -> None:
        fitted.drop_training_state(state)
