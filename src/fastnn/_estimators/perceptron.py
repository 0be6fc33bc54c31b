"""Training the perceptron."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from fastnn import _core
from fastnn._arrays import (
    FLOAT64,
    Floats,
    Indices,
    MatrixLike,
    as_sample_weight,
    not_finite,
    working_dtype,
)
from fastnn._estimators.caller import warn
from fastnn._estimators.inputs import check_inputs, training_rows
from fastnn._estimators.labels import (
    check_y,
    class_numbers,
    class_weights,
    declared_classes,
    find_classes,
    refuse_balancing,
)
from fastnn._estimators.linear import LinearClassifier, linear_scores
from fastnn._estimators.parameters import COUNT, NOT_NEGATIVE, Interval, StrOptions
from fastnn._estimators.strata import stratified_rows
from fastnn._memory import check_fits
from fastnn._solvers.perceptron import Course, Rule, row_orders
from fastnn._solvers.stopping import Stop
from fastnn._threads import thread_count

_SEEDS = 2**31 - 1
_POCKET_PATIENCE = 2000  # rows: the pocket searches at random, and tiny epochs give few chances


class Perceptron(LinearClassifier):
    """Rosenblatt's perceptron, in place of scikit-learn's.

    With labels of +1 and -1, each row that the weights get wrong, or leave on the boundary,
    adds ``eta0 * y * x`` to them.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet"} or None, default=None
        What shrinks the weights after every row. The intercept is never penalised.
    alpha : float, default=0.0001
        The strength of the penalty.
    l1_ratio : float, default=0.15
        The share of L1 in ``"elasticnet"``.
    fit_intercept : bool, default=True
        Whether to learn a bias.
    max_iter : int, default=1000
        The most epochs in a call to `fit`.
    tol : float or None, default=0.001
        The least improvement that counts as progress. None trains for `max_iter` epochs.
    shuffle : bool, default=True
        Whether to reorder the rows before each epoch.
    verbose : int, default=0
        Whether to print each epoch's progress.
    eta0 : float, default=1.0
        The size of a step.
    n_jobs : int, default=None
        How many threads share the one-vs-rest problems: None is one, and -1 is all the cores.
        The result does not depend on it.
    random_state : int, RandomState or None, default=0
        The seed of the shuffle and of the validation split.
    early_stopping : bool, default=False
        Whether to judge progress by accuracy on held-out rows, rather than by the loss.
    validation_fraction : float, default=0.1
        The share of each class that early stopping holds out.
    n_iter_no_change : int, default=5
        How many epochs in a row without progress stop a problem.
    class_weight : dict, "balanced" or None, default=None
        A factor on each class's steps. ``"balanced"`` is inversely proportional to its size.
    warm_start : bool, default=False
        Whether `fit` starts from the fitted weights.
    until_converged : bool, default=False
        Whether to ignore `tol`, and train until an epoch has no mistakes, or for `max_iter`.
    average : bool, default=False
        Whether to predict with the mean of the weights after every row.
    pocket : bool, default=False
        Whether to predict with the weights that made the fewest training errors, among those
        that Gallant's pocket algorithm with ratchet tries. It excludes `average`.
    multi_class : {"ovr", "joint"}, default="ovr"
        With three or more classes, ``"ovr"`` trains each against the rest. ``"joint"`` raises
        the right class and lowers the best of the others, whenever that one scores no less.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in order.
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        The weights: float32 if the inputs were, and otherwise float64.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        The biases.
    n_iter_ : int
        The epochs in the last call, for the problem that took the most.
    mistake_curve_ : list of int
        The updates in each epoch since `fit` began, summed over the one-vs-rest problems.
    n_mistakes_ : int
        Their total.
    converged_ : bool
        Whether every problem's last epoch was free of mistakes.
    stop_reason_ : {"converged", "no_improvement", "max_iter", "interrupted", "partial_fit"}
        What ended the last call. Only `until_converged` stops for ``"converged"``.
    t_ : float
        One more than the rows seen since `fit` began, held-out ones included.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if the inputs had any.
    """

    __module__ = "fastnn"

    _parameter_constraints = {
        "penalty": [StrOptions({"l2", "l1", "elasticnet"}), None],
        "alpha": [NOT_NEGATIVE],
        "l1_ratio": [Interval(Real, 0, 1, closed="both")],
        "fit_intercept": ["boolean"],
        "max_iter": [COUNT],
        "tol": [NOT_NEGATIVE, None],
        "shuffle": ["boolean"],
        "verbose": ["verbose"],
        "eta0": [Interval(Real, 0, None, closed="neither")],
        "n_jobs": [Integral, None],
        "random_state": ["random_state"],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [COUNT],
        "class_weight": [StrOptions({"balanced"}), dict, None],
        "warm_start": ["boolean"],
        "until_converged": ["boolean"],
        "average": ["boolean"],
        "pocket": ["boolean"],
        "multi_class": [StrOptions({"ovr", "joint"})],
    }

    # The rule's own weights and biases, and how many rows each unit's mean covers.
    _averaging: tuple[Floats, Floats, Indices] | None

    def __init__(
        self,
        *,
        penalty: str | None = None,
        alpha: float = 0.0001,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: bool | int = 0,
        eta0: float = 1.0,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: dict[Any, float] | str | None = None,
        warm_start: bool = False,
        until_converged: bool = False,
        average: bool = False,
        pocket: bool = False,
        multi_class: str = "ovr",
    ) -> None:
        self.penalty, self.alpha, self.l1_ratio = penalty, alpha, l1_ratio
        self.fit_intercept, self.eta0, self.class_weight = fit_intercept, eta0, class_weight
        self.max_iter, self.tol, self.n_iter_no_change = max_iter, tol, n_iter_no_change
        self.early_stopping, self.validation_fraction = early_stopping, validation_fraction
        self.shuffle, self.random_state, self.warm_start = shuffle, random_state, warm_start
        self.verbose, self.n_jobs, self.until_converged = verbose, n_jobs, until_converged
        self.average, self.pocket, self.multi_class = average, pocket, multi_class

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs. They are not standardised.
        y : array-like of shape (n_samples,)
            The labels.
        coef_init, intercept_init : array-like, default=None
            Where to start, shaped like ``coef_`` and ``intercept_``. The default is zero, or
            the fitted weights under `warm_start`.
        sample_weight : array-like of shape (n_samples,), default=None
            A factor on each row's steps, and its weight in the validation score.

        Returns
        -------
        self
        """
        self._check_parameters()
        warm = self.warm_start and self.__sklearn_is_fitted__()
        if warm:
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        with self._all_or_nothing(warm) as stream:
            X = check_inputs(self, X, reset=True)
            y = check_y(self, y, X.shape[0], many_columns=False)
            self.classes_ = find_classes(y)
            self._begin_history()
            start = self._start(coef_init, intercept_init, working_dtype(X.dtype), "_init")
            stop = self._train(X, y, sample_weight, start, stream, self.max_iter)
        self._report(stop)
        return self

    def _report(self, stop: Stop) -> None:
        """Tell the caller of `fit` what cut it short."""
        if stop is Stop.INTERRUPTED:
            raise KeyboardInterrupt
        if self.until_converged and not self.converged_:
            warn(
                f"The perceptron still made mistakes in epoch max_iter={self.max_iter}. The "
                "classes may not be separable: mistake_bound tells, and pocket=True copes.",
                ConvergenceWarning,
            )
        elif not self.until_converged and self.tol is not None and self.n_iter_ == self.max_iter:
            warn(
                "Maximum number of iteration reached before convergence. Raise max_iter, or "
                "scale the data.",
                ConvergenceWarning,
            )

    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Train for one more epoch, on these rows.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`. `y` need not hold every class.
        classes : array-like of shape (n_classes,), default=None
            All the classes. The first call needs them.

        Returns
        -------
        self
        """
        self._check_parameters()
        fitted = self.__sklearn_is_fitted__()
        if not fitted and self.early_stopping:
            raise ValueError("early_stopping should be False with partial_fit")
        if not fitted:
            refuse_balancing(self.class_weight)
        with self._all_or_nothing(fitted) as stream:
            X = check_inputs(self, X, reset=not fitted)
            y = check_y(self, y, X.shape[0], many_columns=False)
            self.classes_ = declared_classes(self, classes)
            if "mistake_curve_" not in self.__dict__:
                self._begin_history()
            if not self.average:
                self._averaging = None
            if fitted:
                start = self._start(self.coef_, self.intercept_)
            else:
                start = self._start(None, None, working_dtype(X.dtype))
            stop = self._train(X, y, sample_weight, start, stream, 1)
        if stop is Stop.INTERRUPTED:
            raise KeyboardInterrupt
        self.stop_reason_ = "partial_fit"
        return self

    def _begin_history(self) -> None:
        self.t_, self.n_mistakes_ = 1.0, 0
        self.mistake_curve_: list[int] = []
        self._averaging = None

    def _start(
        self, coef: Any, intercept: Any, dtype: np.dtype | None = None, suffix: str = "_"
    ) -> tuple[Floats, Floats]:
        """Check the weights to train from. Without a `dtype`, they keep their own."""
        n_classes = len(self.classes_)
        if n_classes < 2:
            raise ValueError("The number of classes has to be greater than one; got 1 class")
        check_fits(16 * n_classes * self.n_features_in_, "The perceptron")
        coef, intercept = self._checked_weights(coef, intercept, self.n_features_in_, suffix)
        dtype = working_dtype(coef.dtype) if dtype is None else dtype
        for name, values in ("coef", coef), ("intercept", intercept):
            if not _core.Rows(values).is_finite(dtype):
                raise not_finite(name + suffix, dtype)
        return coef.astype(dtype, copy=False), np.ascontiguousarray(intercept, FLOAT64)

    def _train(
        self,
        X: MatrixLike,
        y: Any,
        sample_weight: Any,
        start: tuple[Floats, Floats],
        stream: np.random.RandomState,
        max_epochs: int,
    ) -> Stop:
        """Run the rule from `start`, and make its result the fitted model."""
        dtype = start[0].dtype
        rows, labels = training_rows(self, X, dtype), class_numbers(self.classes_, y)
        if sample_weight is not None:
            sample_weight = np.array(as_sample_weight(sample_weight, len(y)))  # contiguous
        work = 2 * rows.n_entries * len(start[0]) * min(max_epochs, 10)
        n_threads = thread_count(effective_n_jobs(self.n_jobs), work)
        coef, intercept, _ = self._averaging or (*start, 0)
        rule, factors = self._rule(), class_weights(self.class_weight or {}, self.classes_, labels)
        trainer = _core.PerceptronTrainer(
            rows, labels, sample_weight, factors, coef, intercept, rule, n_threads
        )
        patience = max(self.n_iter_no_change, _POCKET_PATIENCE // len(y) if rule.pocket else 0)
        course = Course(max_epochs, self.tol, patience, self.until_converged, bool(self.verbose))

        if len(self.classes_) == 2:
            stream.randint(1, _SEEDS)  # unused, but scikit-learn draws it
        held_out = None
        if self.early_stopping:
            held_out = self._hold_out(labels)
            course.validate = self._validator(rows, labels, sample_weight, held_out)
        seed = stream.randint(_SEEDS)
        orders = row_orders(len(y), seed if self.shuffle else None, held_out, afresh=rule.pocket)
        return self._conclude(trainer, course, course.run(trainer, orders), start, len(y))

    def _conclude(
        self, trainer: Any, course: Course, stop: Stop, start: tuple[Floats, Floats], n_rows: int
    ) -> Stop:
        """Make the result of a trainer, compiled or with the same methods, the fitted model."""
        self.n_iter_ = len(course.mistakes)
        if stop is Stop.DIVERGED:
            raise ValueError(
                f"Floating-point under-/overflow occurred at epoch #{self.n_iter_}: training "
                "diverged. Scale the data, with StandardScaler for example, or lower eta0."
            )
        coef, intercept = trainer.result()
        if self.average:
            n_averaged = self._averaging[2] if self._averaging else 0
            counts = n_averaged + trainer.rows_seen()
            self._averaging = (*trainer.current(), counts)
            earlier = n_averaged / counts.clip(1)  # the share of earlier calls in each mean
            coef += earlier[:, np.newaxis] * (start[0] - coef)
            intercept += earlier * (start[1] - intercept)
        self.coef_, self.intercept_ = coef, intercept.astype(start[0].dtype)
        self.t_ += self.n_iter_ * n_rows
        self.n_mistakes_ += sum(course.mistakes)
        self.mistake_curve_ += course.mistakes
        self.converged_ = stop is not Stop.INTERRUPTED and all(course.clean.values())
        self.stop_reason_ = stop.value
        return stop

    def _rule(self) -> Rule:
        if self.average and self.pocket:
            raise ValueError("average and pocket exclude each other: set only one of them.")
        alpha = 0.0 if self.penalty is None else self.alpha
        share = self.l1_ratio if self.penalty == "elasticnet" else float(self.penalty == "l1")
        return Rule(
            rate=self.eta0,
            fit_intercept=bool(self.fit_intercept),
            l1=share * alpha,
            l2=(1 - share) * alpha,
            joint=self.multi_class == "joint" and len(self.classes_) > 2,
            average=self.average,
            pocket=self.pocket,
        )

    def _hold_out(self, labels: Indices) -> Indices:
        if drawn := stratified_rows(labels, self.validation_fraction, self.random_state):
            return drawn[1]
        from sklearn.model_selection import StratifiedShuffleSplit  # slow to import

        splitter = StratifiedShuffleSplit(
            1, test_size=self.validation_fraction, random_state=self.random_state
        )
        return next(splitter.split(labels, self.classes_[labels]))[1]

    def _validator(
        self, rows: _core.Rows, labels: Indices, sample_weight: Floats | None, held_out: Indices
    ) -> Callable[[Floats, Floats], Floats]:
        """Return a function from weights to each problem's accuracy on the held-out rows."""
        truth, n_classes = labels[held_out, np.newaxis], len(self.classes_)
        positives = np.arange(n_classes) if n_classes > 2 else 1
        joint = self._rule().joint
        weights = None if sample_weight is None else sample_weight[held_out]
        if weights is not None and not weights.any():
            raise ValueError(
                "The sample weights for validation set are all zero. Try another random_state."
            )

        def accuracies(coef: Floats, intercept: Floats) -> Floats:
            scores: Any = linear_scores(rows, coef, intercept, held_out)
            if joint:
                right = scores.argmax(axis=1, keepdims=True) == truth
            else:
                right = (scores > 0) == (truth == positives)
            return np.average(right, axis=0, weights=weights)

        return accuracies
