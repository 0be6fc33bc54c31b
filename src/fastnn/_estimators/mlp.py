"""Training an MLP. The classifier and the regressor differ only in their targets."""

from copy import deepcopy
from math import inf, isnan, nan
from time import monotonic
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastnn._arrays import MatrixLike
from fastnn._estimators import advice
from fastnn._estimators.callbacks import Callbacks, CallbackSupport, with_callbacks
from fastnn._estimators.engine import LOCAL, Engine
from fastnn._estimators.holdout import split, validator
from fastnn._estimators.posing import Data, ProblemPoser, check_centring
from fastnn._problem import Problem
from fastnn._solvers.batch import BATCH_SOLVERS, Limits, solve
from fastnn._solvers.schedules import SPANNING_SCHEDULES
from fastnn._solvers.stochastic import STOCHASTIC_SOLVERS, Epochs, Optimizer
from fastnn._solvers.stopping import Monitor, Stop, Validator
from fastnn._storage import State

# These end the whole call, and not just one restart.
_CUT_SHORT = (Stop.INTERRUPTED, Stop.MAX_TIME, Stop.CALLBACK)


class _Call(NamedTuple):
    """What all the restarts of one call share."""

    one_epoch: bool
    stream: np.random.RandomState
    validate: Validator | None
    deadline: float
    callbacks: Callbacks | None
    engine: Engine


class _Run(NamedTuple):
    """The outcome of training one network."""

    problem: Problem
    monitor: Monitor
    stop: Stop
    loss: float
    optimizer: Optimizer | None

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


class BaseMLP(CallbackSupport, ProblemPoser):
    """The training that both MLPs share."""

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
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The labels or target values.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row in the loss and the validation score.
        X_val, y_val, sample_weight_val : like the three above, default=None
            A validation set. It turns early stopping on, and no rows of `X` are held out.

        Returns
        -------
        self
        """
        validation = None
        if X_val is not None and y_val is not None:
            validation = Data(X_val, y_val, sample_weight_val)
        elif X_val is not None or y_val is not None or sample_weight_val is not None:
            raise ValueError("A validation set needs both X_val and y_val.")
        self._check_parameters()
        self._warn_of_unused_options(self.early_stopping or validation is not None, False)

        run, checked = self._train(Data(X, y, sample_weight), validation)
        self._advise(run, checked.X)
        return self

    def _advise(self, run: _Run, X: MatrixLike | None) -> None:
        """Warn of a fit that has gone wrong. Without the rows, only of how it stopped."""
        if self.stop_reason_ not in (stop.value for stop in _CUT_SHORT):
            if run.stop is not Stop.MAX_ITER or not self._schedule_sets_the_length():
                advice.warn_unless_converged(self.solver, run.stop, run.monitor)
            if run.stop is not Stop.DIVERGED and X is not None:
                advice.warn_if_no_better_than_constant(run.problem, X, run.loss, run.stop)

    def _schedule_sets_the_length(self) -> bool:
        return self.learning_rate in SPANNING_SCHEDULES and self.solver in STOCHASTIC_SOLVERS

    def _partial_fit(self, data: Data) -> Self:
        if self._check_parameters():
            self._warn_of_unused_options(False, True)
        if self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        if self.learning_rate in SPANNING_SCHEDULES:
            raise ValueError(
                f'partial_fit does not support learning_rate="{self.learning_rate}", which spans '
                "the max_iter epochs of one fit."
            )
        self._train(data, None)
        return self

    def _train(
        self, data: Data, validation: Data | None, engine: Engine = LOCAL
    ) -> tuple[_Run, Data]:
        """Train, and return the run that was kept and the data as checked arrays."""
        one_epoch = data.partial
        deadline = inf if self.max_time is None else monotonic() + self.max_time
        continuing = "coefs_" in self.__dict__ and (one_epoch or self.warm_start)
        n_starts = 1 if continuing or one_epoch else int(self.n_init)
        callbacks = None
        if not one_epoch and "_skl_callbacks" in self.__dict__:
            callbacks = Callbacks(self, n_starts * int(self.max_iter), *data[:3])
        one_row = getattr(data.X, "shape", ())[:1] == (1,)
        draws = not (continuing and one_epoch and one_row) or bool(self.dropout)

        with self._all_or_nothing(continuing, draws) as stream:
            problem, data = engine.pose(self, data, continuing, stream)
            if not continuing:
                check_centring(problem.network, data.X)
                self._forget_history()
                self.__dict__.pop("_holdout_stream", None)
            validate = None
            if validation is not None:
                validate = validator(self, *self._pose_fitted(validation, problem.network))
            elif self.early_stopping:
                problem, held_out = self._hold_out(problem, stream)
                validate = validator(self, held_out, data)

            call = _Call(one_epoch, stream, validate, deadline, callbacks, engine)
            best = run = self._run(problem, call)
            losses = [run.loss]
            while len(losses) < n_starts and run.stop not in _CUT_SHORT:
                run = self._run(self._restarted(problem, stream), call)
                losses.append(run.loss)
                best = max(best, run, key=_Run.merit)
            self._conclude(best)
            stop = run.stop if run.stop in _CUT_SHORT else best.stop
            self.restart_losses_ = losses
            self.stop_reason_ = (
                "partial_fit" if one_epoch and stop not in _CUT_SHORT else stop.value
            )
            finished = not one_epoch and stop is not Stop.INTERRUPTED
            self._describe_fit(best.problem if finished else None, engine)

        if stop is Stop.INTERRUPTED:
            raise KeyboardInterrupt
        if callbacks is not None:
            callbacks.finish()
        return best, data

    def _hold_out(self, problem: Problem, stream: np.random.RandomState) -> list[Problem]:
        """Split as the first fit did, or a warm one would validate on rows that it has learnt."""
        if "_holdout_stream" in self.__dict__:
            stream = deepcopy(self._holdout_stream)
        else:
            self._holdout_stream: np.random.RandomState = deepcopy(stream)
        return split(problem, self.validation_fraction, stream)

    def _run(self, problem: Problem, call: _Call) -> _Run:
        if call.callbacks is not None:
            call.callbacks.follow(problem.network)
        monitor = Monitor(
            self.tol,
            self.n_iter_no_change,
            bool(self.verbose),
            call.validate,
            call.deadline,
            call.callbacks,
        )
        if self.solver not in BATCH_SOLVERS:
            return self._descend(problem, monitor, call)
        limits = Limits(self.max_iter, self.max_fun, self.tol)
        weights = problem.network.weights
        stop, loss = solve(self.solver, call.engine.objective(problem), weights, limits, monitor)
        return _Run(problem, monitor, stop, loss, None)

    def _descend(self, problem: Problem, monitor: Monitor, call: _Call) -> _Run:
        rule, schedule = self._rule(), self._schedule()
        earlier = self.__dict__.get("_optimizer") if call.one_epoch else None
        if earlier is not None and earlier.fits(problem.network):
            optimizer = earlier.continued(rule, schedule)
            monitor.stalled = self._no_improvement_count
            monitor.best_loss = inf if self.best_loss_ is None else self.best_loss_
        else:
            optimizer = Optimizer(rule, schedule, schedule.initial_rate, self.t_)
        epochs = Epochs(
            1 if call.one_epoch else int(self.max_iter),  # a NumPy integer could overflow later
            self._batch_rows(problem.n_rows),
            call.stream,
            self.shuffle,
            self.weight_decay,
            self.dropout,
        )
        stop = call.engine.descend(problem, optimizer, epochs, monitor)
        loss = monitor.losses[-1] if monitor.losses else nan
        return _Run(problem, monitor, stop, loss, optimizer)

    def _conclude(self, run: _Run) -> None:
        """Make a run's result the fitted model."""
        (network, *_), monitor, stop, self.loss_, optimizer = run
        validated = monitor.validate is not None
        if stop is Stop.DIVERGED and not validated:
            raise advice.divergence_error(monitor)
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
        if validated:
            self.validation_scores_ = (self.validation_scores_ or []) + monitor.scores
            earlier_losses = self.validation_loss_curve_ or []
            self.validation_loss_curve_ = earlier_losses + monitor.validation_losses
        else:
            self.validation_scores_ = self.validation_loss_curve_ = None

    def _describe_fit(self, problem: Problem | None, engine: Engine) -> None:
        """Set what a finished `fit` says about its data, or for None, withdraw it."""

    def _to_plain(self, state: State) -> State:
        if "_optimizer" in state:
            state["_optimizer"] = state["_optimizer"].to_plain()
        return super()._to_plain(state)

    def _from_plain(self, state: State) -> State:
        if "_optimizer" in state:
            state["_optimizer"] = Optimizer.from_plain(state["_optimizer"])
        return super()._from_plain(state)
