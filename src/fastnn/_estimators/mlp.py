"""Training an MLP. The classifier and the regressor differ only in their targets."""

import warnings
from abc import ABCMeta, abstractmethod
from math import inf, isnan, nan
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning

from fastnn import _core
from fastnn._arrays import FLOAT64, MatrixLike, as_sample_weight, working_dtype
from fastnn._estimators.fitted import NetworkEstimator
from fastnn._estimators.holdout import hold_out
from fastnn._estimators.inputs import check_inputs, training_rows
from fastnn._estimators.parameters import (
    COUNT,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Interval,
    Options,
    StrOptions,
    hidden_sizes,
)
from fastnn._examples import Examples
from fastnn._memory import check_fits
from fastnn._network import Network, count_weights
from fastnn._objective import Objective, check_dense
from fastnn._problem import Problem
from fastnn._solvers.batch import BATCH_SOLVERS, Limits, solve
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

_ADVICE = "Scale the data, with StandardScaler for example, or lower learning_rate_init."


class Targets(NamedTuple):
    """Checked targets, and the output layer that matches them."""

    values: NDArray[Any]
    output: str
    n_outputs: int


class _Run(NamedTuple):
    """The outcome of training one network."""

    network: Network
    monitor: Monitor
    stop: Stop
    loss: float
    optimizer: Optimizer | None

    @property
    def merit(self) -> float:
        """Higher is better: the validation score if there is one, and else minus the loss."""
        if self.monitor.validate is not None:
            return self.monitor.best_score
        return -inf if self.stop is Stop.DIVERGED or isnan(self.loss) else -self.loss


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
        "hidden_layer_sizes": ["array-like", COUNT],
        "activation": [StrOptions(set(_core.ACTIVATIONS))],
        "solver": [StrOptions({*STOCHASTIC_SOLVERS, *BATCH_SOLVERS})],
        "alpha": [NOT_NEGATIVE],
        "batch_size": [StrOptions({"auto"}), COUNT],
        "learning_rate": [StrOptions({"constant", "invscaling", "adaptive"})],
        "learning_rate_init": [POSITIVE],
        "power_t": [NOT_NEGATIVE],
        "max_iter": [COUNT],
        "shuffle": ["boolean"],
        "random_state": ["random_state"],
        "tol": [NOT_NEGATIVE],
        "verbose": ["verbose"],
        "warm_start": ["boolean"],
        "momentum": [Interval(Real, 0, 1, closed="both")],
        "nesterovs_momentum": ["boolean"],
        "early_stopping": ["boolean"],
        "validation_fraction": [FRACTION],
        "beta_1": [FRACTION],
        "beta_2": [FRACTION],
        "epsilon": [POSITIVE],
        "n_iter_no_change": [COUNT, Options(Real, {inf})],
        "max_fun": [COUNT],
        "dtype": [
            StrOptions({"float32", "float64"}),
            Options(type, {np.float32, np.float64}),
            np.dtype,
            None,
        ],
        "n_threads": [COUNT, None],
        "n_init": [COUNT],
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
    n_init: int
    loss_curve_: list[float]
    validation_scores_: list[float] | None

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
            problem = self._pose(X, y, sample_weight, declared, continuing, stream)
            validate = None
            if self.early_stopping:
                problem, validate = hold_out(problem, self.validation_fraction, stream)
            if not continuing:
                self.t_, self.loss_curve_, self.validation_scores_ = 0, [], None

            best = run = self._run(problem, validate, stream, one_epoch)
            losses = [run.loss]
            for _ in range(1, 1 if continuing or one_epoch else self.n_init):
                if run.stop is Stop.INTERRUPTED:
                    break
                first = problem.network
                network = self._new_network(first.layer_sizes, first.output, first.dtype, stream)
                run = self._run(problem._replace(network=network), validate, stream, one_epoch)
                losses.append(run.loss)
                best = run if run.merit > best.merit else best
            self._conclude(best)
            self.restart_losses_ = losses
            finished = not one_epoch and run.stop is not Stop.INTERRUPTED
            self._describe_fit(Problem(best.network, *problem[1:]) if finished else None)

        if run.stop is Stop.INTERRUPTED:
            raise KeyboardInterrupt
        if not one_epoch:
            self._warn_unless_converged(best)
        return self

    def _pose(
        self,
        X: MatrixLike,
        y: Any,
        sample_weight: Any,
        declared: Any,
        continuing: bool,
        stream: np.random.RandomState,
    ) -> Problem:
        """Check the data, and find the network to start from."""
        network = self._current_network() if continuing else None
        X = check_inputs(self, X, reset=not continuing)
        dtype = self._training_dtype(X, network)
        inputs = training_rows(self, X, dtype)
        targets = self._read_targets(y, inputs.n_rows, dtype, continuing, declared)
        if sample_weight is not None:
            sample_weight = as_sample_weight(sample_weight, inputs.n_rows)

        sizes = (inputs.n_columns, *hidden_sizes(self.hidden_layer_sizes), targets.n_outputs)
        if self.solver == "lm":
            check_dense(count_weights(sizes), 'solver="lm"', '"lbfgs" or "newton-cg"')
        if network is None:
            network = self._new_network(sizes, targets.output, dtype, stream)
        else:
            self._check_unchanged(network, sizes, targets.output, dtype)
        examples = Examples(inputs, targets.values, sample_weight)
        return Problem(network, examples, self.alpha, None, self.n_threads)

    def _fitted_problem(self, X: MatrixLike, y: Any, sample_weight: Any) -> Problem:
        """Return the problem that the fitted model poses on some data, and change nothing."""
        network = self._current_network()
        inputs = training_rows(self, check_inputs(self, X, reset=False), FLOAT64)
        targets = self._fitted_targets(y, inputs.n_rows)
        if sample_weight is not None:
            sample_weight = as_sample_weight(sample_weight, inputs.n_rows)
        examples = Examples(inputs, targets, sample_weight)
        return Problem(network, examples, self.alpha, None, self.n_threads)

    @abstractmethod
    def _fitted_targets(self, y: MatrixLike, n_rows: int) -> NDArray[Any]:
        """Check y against the fitted output layer."""

    def _describe_fit(self, problem: Problem | None) -> None:
        """Set what a finished `fit` says about its data, or for None, withdraw it."""

    def _training_dtype(self, X: MatrixLike, network: Network | None) -> np.dtype:
        if self.dtype is None:
            return working_dtype(X.dtype) if network is None else network.dtype
        if np.dtype(self.dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32, float64 or None, got {self.dtype}.")
        return np.dtype(self.dtype)

    def _new_network(
        self, sizes: tuple[int, ...], output: str, dtype: np.dtype, stream: np.random.RandomState
    ) -> Network:
        n_weights = count_weights(sizes)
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

    def _run(
        self, problem: Problem, validate: Any, stream: np.random.RandomState, one_epoch: bool
    ) -> _Run:
        monitor = Monitor(self.tol, self.n_iter_no_change, bool(self.verbose), validate)
        if self.solver not in BATCH_SOLVERS:
            return self._descend(problem, monitor, stream, one_epoch)
        limits = Limits(self.max_iter, self.max_fun, self.tol)
        stop, loss = solve(
            self.solver, Objective(problem), problem.network.weights, limits, monitor
        )
        return _Run(problem.network, monitor, stop, loss, None)

    def _descend(
        self, problem: Problem, monitor: Monitor, stream: np.random.RandomState, one_epoch: bool
    ) -> _Run:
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
        loss = monitor.losses[-1] if monitor.losses else nan
        return _Run(problem.network, monitor, stop, loss, optimizer)

    def _batch_rows(self, n_rows: int) -> int:
        if self.batch_size == "auto":
            return min(200, n_rows)
        if self.batch_size > n_rows:
            warnings.warn(
                "Got `batch_size` less than 1 or larger than sample size. It is going to be "
                "clipped",
                stacklevel=6,
            )
        return min(self.batch_size, n_rows)

    def _conclude(self, run: _Run) -> None:
        """Make a run's result the fitted model."""
        network, monitor, stop, self.loss_, optimizer = run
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
        if optimizer is None:
            self.__dict__.pop("_optimizer", None)
        else:
            self._optimizer, self.t_ = optimizer, optimizer.rows_seen
        self.n_iter_ = len(monitor.losses)
        self.loss_curve_ += monitor.losses
        self._no_improvement_count: int = monitor.stalled
        self.best_loss_: float | None = None if validated else monitor.best_loss
        self.best_validation_score_ = monitor.best_score if validated else None
        earlier_scores = self.__dict__.get("validation_scores_") or []
        self.validation_scores_ = earlier_scores + monitor.scores if validated else None

    def _warn_unless_converged(self, run: _Run) -> None:
        if run.stop is Stop.DIVERGED:
            message = (
                f"Training diverged in iteration {self.n_iter_}, so the best weights before "
                f"that were kept. {_ADVICE}"
            )
        elif run.stop not in (Stop.MAX_ITER, Stop.FAILED):
            return
        elif self.solver in STOCHASTIC_SOLVERS:
            message = (
                f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached and the "
                "optimization hasn't converged yet."
            )
        else:
            message = (
                f"{self.solver} failed to converge after {self.n_iter_} iteration(s): "
                f"{run.monitor.complaint or 'it reached max_iter'}. Scaling the data may help."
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
