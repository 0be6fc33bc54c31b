"""Training an MLP. The classifier and the regressor differ only in their targets."""

import warnings
from abc import ABCMeta, abstractmethod
from math import inf, nan
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning

from fastnn import _core
from fastnn._arrays import MatrixLike, as_sample_weight, working_dtype
from fastnn._estimators.base import Interval, Options, StrOptions
from fastnn._estimators.fitted import NetworkEstimator
from fastnn._estimators.holdout import split_rows, validator
from fastnn._estimators.inputs import check_inputs, training_rows
from fastnn._examples import Examples
from fastnn._memory import check_fits
from fastnn._network import Network, count_weights
from fastnn._solvers.batch import BATCH_SOLVERS, Limits, solve
from fastnn._solvers.problem import Problem
from fastnn._solvers.stochastic import (
    STOCHASTIC_SOLVERS,
    Epochs,
    Optimizer,
    Rule,
    Schedule,
    descend,
)
from fastnn._solvers.stopping import Monitor, Stop
from fastnn._storage import State

_COUNT = Interval(Integral, 1, None, closed="left")
_POSITIVE = Interval(Real, 0, None, closed="neither")
_NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
_FRACTION = Interval(Real, 0, 1, closed="left")

_ADVICE = "Scale the data, with StandardScaler for example, or lower learning_rate_init."


class Targets(NamedTuple):
    """Checked targets, and the output layer that matches them."""

    values: NDArray[Any]
    output: str
    n_outputs: int


def trains_by_steps(mlp: "BaseMLP") -> bool:
    """Say whether an MLP has `partial_fit`."""
    if mlp.solver not in STOCHASTIC_SOLVERS:
        raise AttributeError(
            f"partial_fit is only available for stochastic optimizers. {mlp.solver} is not "
            "stochastic."
        )
    return True


class BaseMLP(NetworkEstimator, metaclass=ABCMeta):
    """The training that both MLPs share."""

    _parameter_constraints = {
        "hidden_layer_sizes": ["array-like", _COUNT],
        "activation": [StrOptions(set(_core.ACTIVATIONS))],
        "solver": [StrOptions({*STOCHASTIC_SOLVERS, *BATCH_SOLVERS})],
        "alpha": [_NOT_NEGATIVE],
        "batch_size": [StrOptions({"auto"}), _COUNT],
        "learning_rate": [StrOptions({"constant", "invscaling", "adaptive"})],
        "learning_rate_init": [_POSITIVE],
        "power_t": [_NOT_NEGATIVE],
        "max_iter": [_COUNT],
        "shuffle": ["boolean"],
        "random_state": ["random_state"],
        "tol": [_NOT_NEGATIVE],
        "verbose": ["verbose"],
        "warm_start": ["boolean"],
        "momentum": [Interval(Real, 0, 1, closed="both")],
        "nesterovs_momentum": ["boolean"],
        "early_stopping": ["boolean"],
        "validation_fraction": [_FRACTION],
        "beta_1": [_FRACTION],
        "beta_2": [_FRACTION],
        "epsilon": [_POSITIVE],
        "n_iter_no_change": [_COUNT, Options(Real, {inf})],
        "max_fun": [_COUNT],
        "dtype": [
            StrOptions({"float32", "float64"}),
            Options(type, {np.float32, np.float64}),
            np.dtype,
            None,
        ],
        "n_threads": [_COUNT, None],
    }

    hidden_layer_sizes: Any
    solver: str
    alpha: float
    batch_size: Any
    learning_rate: str
    learning_rate_init: float
    power_t: float
    max_iter: int
    shuffle: bool
    tol: float
    verbose: int
    warm_start: bool
    momentum: float
    nesterovs_momentum: bool
    early_stopping: bool
    validation_fraction: float
    beta_1: float
    beta_2: float
    epsilon: float
    n_iter_no_change: float
    max_fun: int
    loss_curve_: list[float]
    validation_scores_: list[float] | None

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Do a constructor's work, given its `locals()`."""
        for name in self._parameter_constraints.keys() & arguments.keys():
            setattr(self, name, arguments[name])

    @abstractmethod
    def _read_targets(
        self, y: MatrixLike, n_rows: int, dtype: np.dtype, continuing: bool, declared: Any
    ) -> Targets:
        """Check y, and set the attributes that describe it.

        `declared` is whatever the subclass's `partial_fit` gave to `_train`.
        """

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs. They are not standardised.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The labels or target values.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row in the loss and the validation score.

        Returns
        -------
        self
        """
        return self._train(X, y, sample_weight, one_epoch=False)

    def _train(
        self, X: MatrixLike, y: Any, sample_weight: Any, *, one_epoch: bool, declared: Any = None
    ) -> Self:
        self._check_parameters()
        if one_epoch and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        continuing = "coefs_" in self.__dict__ and (one_epoch or self.warm_start)
        one_row = getattr(X, "shape", ())[:1] == (1,)
        draws = not continuing or self.early_stopping or (self.shuffle and not one_row)

        with self._all_or_nothing(continuing, draws) as stream:
            network = self._current_network() if continuing else None
            X = check_inputs(self, X, reset=not continuing)
            dtype = self._training_dtype(X, network)
            inputs = training_rows(self, X, dtype)
            targets = self._read_targets(y, inputs.n_rows, dtype, continuing, declared)
            if sample_weight is not None:
                sample_weight = as_sample_weight(sample_weight, inputs.n_rows)
            examples = Examples(inputs, targets.values, sample_weight)

            sizes = (inputs.n_columns, *self._hidden_sizes(), targets.n_outputs)
            if network is None:
                network = self._new_network(sizes, targets.output, dtype, stream)
            else:
                self._check_unchanged(network, sizes, targets.output, dtype)
            problem = Problem(network, examples, self.alpha, None, self.n_threads)
            monitor = Monitor(self.tol, self.n_iter_no_change, bool(self.verbose))
            if self.early_stopping:
                rows, held_out = split_rows(examples, network, self.validation_fraction, stream)
                problem = problem._replace(rows=rows)
                monitor.validate = validator(examples, network, held_out, self.n_threads)
            if not continuing:
                self.t_, self.loss_curve_, self.validation_scores_ = 0, [], None

            if self.solver in BATCH_SOLVERS:
                stop = self._solve(problem, monitor)
            else:
                stop = self._descend(problem, monitor, stream, one_epoch)
            self._conclude(network, monitor, stop)
        if stop is Stop.INTERRUPTED:
            raise KeyboardInterrupt
        if not one_epoch:
            self._warn_unless_converged(stop, monitor)
        return self

    def _training_dtype(self, X: MatrixLike, network: Network | None) -> np.dtype:
        if self.dtype is None:
            return working_dtype(X.dtype) if network is None else network.dtype
        if np.dtype(self.dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32, float64 or None, got {self.dtype}.")
        return np.dtype(self.dtype)

    def _hidden_sizes(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        try:
            sizes = list(sizes)
        except TypeError:
            sizes = [sizes]
        for size in sizes:
            if not isinstance(size, int | np.integer) or size < 1:
                raise ValueError(f"hidden_layer_sizes must be > 0 and whole, got {sizes}.")
        return sizes

    def _new_network(
        self, sizes: tuple[int, ...], output: str, dtype: np.dtype, stream: np.random.RandomState
    ) -> Network:
        n_weights = count_weights([int(size) for size in sizes])
        # Weights, moments and gradient, flat and padded; or L-BFGS's history, in float64.
        bytes_each = 35 * 8 if self.solver in BATCH_SOLVERS else 8 * dtype.itemsize
        check_fits(n_weights * bytes_each, f"A network of {n_weights:,} weights")
        return Network(sizes, self.activation, output, dtype=dtype, random_state=stream)

    def _check_unchanged(
        self, network: Network, sizes: tuple[int, ...], output: str, dtype: np.dtype
    ) -> None:
        """Refuse to go on training a network that the parameters no longer describe."""
        if sizes != network.layer_sizes:
            change = f"hidden_layer_sizes or the data: {network.layer_sizes} would become {sizes}"
        elif network.activations.count(self.activation) != len(sizes) - 2:
            change = "activation"
        elif output != network.output:
            change = "loss"
        elif dtype != network.dtype:
            change = "dtype"
        else:
            return
        raise ValueError(
            f"Training cannot go on from the fitted weights after a change of {change}. Undo "
            "it, or call fit with warm_start=False."
        )

    def _solve(self, problem: Problem, monitor: Monitor) -> Stop:
        stop, self.loss_ = solve(problem, Limits(self.max_iter, self.max_fun, self.tol), monitor)
        self.__dict__.pop("_optimizer", None)
        return stop

    def _descend(
        self, problem: Problem, monitor: Monitor, stream: np.random.RandomState, one_epoch: bool
    ) -> Stop:
        if self.solver == "adam":
            rule = Rule("adam", self.beta_1, self.beta_2, self.epsilon)
            schedule = Schedule("constant", self.learning_rate_init, 0.0)
        else:
            rule = Rule("nesterov" if self.nesterovs_momentum else "momentum", self.momentum)
            schedule = Schedule(self.learning_rate, self.learning_rate_init, self.power_t)

        earlier = self.__dict__.get("_optimizer") if one_epoch else None
        if earlier is not None and earlier.fits(problem.network):
            optimizer = earlier.continued(rule, schedule)
            monitor.stalled = self._no_improvement_count
            monitor.best_loss = inf if self.best_loss_ is None else self.best_loss_
        else:
            optimizer = Optimizer(rule, schedule, schedule.initial_rate, self.t_)

        epochs = Epochs(
            1 if one_epoch else int(self.max_iter),  # a NumPy integer could overflow later
            self._batch_rows(problem.n_rows),
            stream if self.shuffle else None,
        )
        stop = descend(problem, optimizer, epochs, monitor)
        self._optimizer, self.t_ = optimizer, optimizer.rows_seen
        self.loss_ = monitor.losses[-1] if monitor.losses else nan
        return stop

    def _batch_rows(self, n_rows: int) -> int:
        if self.batch_size == "auto":
            return min(200, n_rows)
        if self.batch_size > n_rows:
            warnings.warn(
                "Got `batch_size` less than 1 or larger than sample size. It is going to be "
                "clipped",
                stacklevel=5,
            )
        return min(self.batch_size, n_rows)

    def _conclude(self, network: Network, monitor: Monitor, stop: Stop) -> None:
        """Make the run's result the fitted model."""
        validated = monitor.validate is not None
        if stop is Stop.DIVERGED and not validated:
            raise ValueError(
                "Solver produced non-finite parameter weights. The input data may contain large "
                "values and need to be preprocessed. Training diverged in iteration "
                f"{len(monitor.losses)}. {_ADVICE}"
            )
        if monitor.best_weights is not None:
            network.weights = monitor.best_weights
        if network is not self.__dict__.get("_network"):
            self._adopt(network)
        self.n_iter_ = len(monitor.losses)
        self.loss_curve_ += monitor.losses
        self._no_improvement_count: int = monitor.stalled
        self.best_loss_: float | None = None if validated else monitor.best_loss
        self.best_validation_score_ = monitor.best_score if validated else None
        earlier_scores = self.__dict__.get("validation_scores_") or []
        self.validation_scores_ = earlier_scores + monitor.scores if validated else None

    def _warn_unless_converged(self, stop: Stop, monitor: Monitor) -> None:
        if stop is Stop.DIVERGED:
            message = (
                f"Training diverged in iteration {self.n_iter_}, so the best weights before "
                f"that were kept. {_ADVICE}"
            )
        elif stop not in (Stop.MAX_ITER, Stop.FAILED):
            return
        elif self.solver in STOCHASTIC_SOLVERS:
            message = (
                f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached and the "
                "optimization hasn't converged yet."
            )
        else:
            message = (
                f"{self.solver} failed to converge after {self.n_iter_} iteration(s): "
                f"{monitor.complaint}. Raise max_iter or max_fun, or scale the data."
            )
        warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _to_plain(self, state: State) -> State:
        if "_optimizer" in state:
            state["_optimizer"] = state["_optimizer"].to_plain()
        return super()._to_plain(state)

    def _from_plain(self, state: State) -> State:
        if "_optimizer" in state:
            state["_optimizer"] = Optimizer.from_plain(state["_optimizer"])
        return super()._from_plain(state)
