"""The Perceptron estimator."""

from __future__ import annotations

from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning

from fastnn._basics.arrays import (
    FLOAT64,
    Floats,
    Indices,
    MatrixLike,
    Rows,
    check_finite,
    working_dtype,
)
from fastnn._basics.memory import check_fits
from fastnn._estimators.caller import warn
from fastnn._estimators.data import Dataset, FitArguments
from fastnn._estimators.docs import with_shared_docs
from fastnn._estimators.labels import (
    class_weights,
    declared_classes,
    find_classes,
    refuse_balancing,
)
from fastnn._estimators.linear import LinearClassifier, checked_weights
from fastnn._estimators.output_encoding import LabelEncoding
from fastnn._estimators.parameters import COUNT, NOT_NEGATIVE, Interval, StrOptions
from fastnn._estimators.strata import stratified_rows
from fastnn._estimators.transaction import Attributes, Transaction
from fastnn._files.state import State, is_floats, require, require_count, require_with
from fastnn._train.perceptron import (
    Averaging,
    HoldOut,
    PerceptronOptions,
    PerceptronProblem,
    PerceptronRule,
    train_perceptron,
)
from fastnn._train.stopping import Stop


@with_shared_docs
class Perceptron(LinearClassifier):
    """Linear perceptron classifier, which can replace scikit-learn's `Perceptron`.

    It learns by Rosenblatt's rule. With the labels coded as +1 and -1, each row that is
    misclassified, or lies exactly on the decision boundary, adds ``eta0 * y * x`` to the weights.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet"} or None, default=None
        Regularisation term, which shrinks the weights after each row. The intercept is not
        penalised.
    alpha : float, default=0.0001
        Strength of the penalty.
    l1_ratio : float, default=0.15
        Mixing parameter of ``penalty="elasticnet"``. 0 gives the L2 penalty, and 1 gives L1.
    fit_intercept : bool, default=True
        Whether to learn an intercept (bias).
    max_iter : int, default=1000
        Maximum number of epochs in a call to `fit`.
    tol : float or None, default=0.001
        Minimum change in the loss or the validation score that counts as an improvement. None
        trains for `max_iter` epochs.
    <shuffle>
    verbose : int, default=0
        Whether to print the progress after each epoch.
    eta0 : float, default=1.0
        Learning rate, by which the updates are multiplied.
    n_jobs : int, default=None
        Number of threads that train the one-vs-rest classifiers. None means 1, and -1 means all
        cores. The result does not depend on it.
    random_state : int, numpy.random.RandomState or None, default=0
        Controls the shuffling and the validation split.
    early_stopping : bool, default=False
        Whether to set aside a validation set, and stop when its accuracy stops improving.
        Otherwise, training stops when the training loss stops improving.
    validation_fraction : float, default=0.1
        Fraction of the rows of each class to set aside for early stopping.
    n_iter_no_change : int, default=5
        Number of consecutive epochs without an improvement after which training stops. Each
        one-vs-rest classifier stops separately.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes, in the form ``{label: weight}``. They multiply the updates.
        ``"balanced"`` uses weights that are inversely proportional to the class frequencies. As in
        scikit-learn's perceptron, those frequencies ignore `sample_weight`.
    <warm_start>
    until_converged : bool, default=False
        Whether to ignore `tol`, and train until an epoch has no mistakes or `max_iter` is reached.
    average : bool, default=False
        Whether to predict with the average of the weights over all training steps (the averaged
        perceptron).
    pocket : bool, default=False
        Whether to keep the weights with the fewest training errors that were found, instead of the
        last ones. This is Gallant's pocket algorithm with ratchet, and it helps when the classes
        are not linearly separable. It cannot be combined with `average`.
    multi_class : {"ovr", "joint"}, default="ovr"
        Strategy for three or more classes. ``"ovr"`` trains a one-vs-rest classifier for each
        class. ``"joint"`` trains one multiclass perceptron. Whenever a wrong class scores at least
        as high as the true class, it adds the row to the weights of the true class, and subtracts
        it from those of the highest-scoring wrong class.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, in sorted order.
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        Weights of the features. They are float32 if `X` was float32, and float64 otherwise.
    intercept_ : ndarray of shape (n_classes,), or (1,) for two classes
        Constants in the decision function.
    n_iter_ : int
        Number of epochs in the last call. With one-vs-rest classifiers, it is their maximum.
    mistake_curve_ : list of int
        Number of mistakes, and so of updates, in each epoch. It is summed over the one-vs-rest
        classifiers. `fit` starts a new list, and `partial_fit` extends it.
    n_mistakes_ : int
        Total number of mistakes in those epochs.
    converged_ : bool
        Whether the last epoch had no mistakes, for every one-vs-rest classifier.
    stop_reason_ : {"converged", "no_improvement", "max_iter", "interrupted", "partial_fit"}
        Why the last call stopped. ``"converged"`` occurs only with ``until_converged=True``.
    t_ : float
        Step counter, which starts at 1 as in scikit-learn. After `fit`, it equals
        ``n_iter_ * n_samples + 1``, where `n_samples` includes any validation rows.
    <n_features_in_, feature_names_in_>

    Examples
    --------
    >>> from fastnn import Perceptron
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
    >>> model = Perceptron(until_converged=True).fit(X, y)
    >>> model.predict(X).tolist()
    [0, 0, 0, 1]
    >>> model.stop_reason_
    'converged'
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

    _fitted_state: Averaging | None = None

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
        self._store_parameters(locals())

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit the model to the data `X` and the labels `y`.

        Parameters
        ----------
        <X>
        y : array-like of shape (n_samples,)
            The class labels.
        coef_init : array-like of the shape of ``coef_``, default=None
            Initial weights. None means zeros, or the fitted weights if ``warm_start=True``.
        intercept_init : array-like of the shape of ``intercept_``, default=None
            Initial intercepts. None means zeros, or the fitted intercepts if ``warm_start=True``.
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row, which multiplies its updates and weights the validation score.

        Returns
        -------
        self
        """
        return self._fit_call(FitArguments(X, y, sample_weight), coef_init, intercept_init)

    def _fit_call(self, call: FitArguments, coef: Any = None, intercept: Any = None) -> Self:
        self._check_parameters()
        if warm := self.warm_start and self.__sklearn_is_fitted__():
            coef = self.coef_ if coef is None else coef
            intercept = self.intercept_ if intercept is None else intercept
        data = call.read(self, call, True)
        classes = find_classes(data.y)
        start = _initial_weights(
            coef, intercept, classes, data, working_dtype(data.X.dtype), "_init"
        )
        self._train_on(data, classes, start, continuing=warm)
        if self.until_converged and not self.converged_:
            warn(
                f"The perceptron still made mistakes after max_iter={self.max_iter} epochs. The "
                "classes may not be separable: check with mistake_bound, or set pocket=True.",
                ConvergenceWarning,
            )
        elif not self.until_converged and self.tol is not None and self.n_iter_ == self.max_iter:
            warn(
                "Maximum number of iteration reached before convergence. Raise max_iter, or "
                "scale the data.",
                ConvergenceWarning,
            )
        return self

    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Update the model with a single epoch over the given data.

        Parameters
        ----------
        <X>
        y : array-like of shape (n_samples,)
            The class labels.
        <classes>
        sample_weight : array-like of shape (n_samples,), default=None
            Weight of each row, which multiplies its updates.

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
        data = Dataset(self, FitArguments(X, y, sample_weight, one_epoch=True), new=not fitted)
        known = declared_classes(self, classes)
        if fitted:
            start = _initial_weights(self.coef_, self.intercept_, known, data)
        else:
            start = _initial_weights(None, None, known, data, working_dtype(data.X.dtype))
        self._train_on(data, known, start, continuing=fitted)
        return self

    def _train_on(
        self, data: Dataset, classes: NDArray[Any], start: tuple[Floats, Floats], continuing: bool
    ) -> None:
        """Train from the weights `start`, and commit. `partial_fit` extends the history."""
        one_epoch = data.call.one_epoch
        extends_history = one_epoch and hasattr(self, "mistake_curve_")
        t, n_mistakes, curve = (
            (self.t_, self.n_mistakes_, self.mistake_curve_) if extends_history else (1.0, 0, [])
        )
        encoding = LabelEncoding("softmax", len(classes), classes)
        backend = data.backend(encoding, start[0].dtype, effective_n_jobs(self.n_jobs))
        factors: Floats = np.ones(len(classes))
        if self.class_weight:
            factors = class_weights(self.class_weight, classes, data.y, data.counts)
        problem = PerceptronProblem(
            self._rule(len(classes)),
            factors,
            *start,
            self._fitted_state if extends_history and self.average else None,
        )
        hold_out = HoldOut(self.validation_fraction, partial(self._hold_out, classes))
        with Transaction(self, continuing) as transaction:
            options = PerceptronOptions(
                max_epochs=1 if one_epoch else self.max_iter,
                tol=self.tol,
                patience=self.n_iter_no_change,
                until_converged=self.until_converged,
                verbose=bool(self.verbose),
                shuffle=self.shuffle,
                rng=transaction.rng,
                hold_out=hold_out if self.early_stopping else None,
            )
            result = train_perceptron(problem, options, backend)
            is_interrupted = result.stop is Stop.INTERRUPTED
            reason = "partial_fit" if one_epoch and not is_interrupted else result.stop.value
            fitted = {
                "_fitted_state": result.averaging,
                "classes_": classes,
                "coef_": result.coef,
                "intercept_": result.intercept,
                "n_iter_": len(result.mistakes),
                "t_": t + len(result.mistakes) * backend.n_rows,
                "n_mistakes_": n_mistakes + sum(result.mistakes),
                "mistake_curve_": curve,
                "converged_": result.converged,
                "stop_reason_": reason,
            }
            transaction.commit(data.columns | fitted, partial(curve.extend, result.mistakes))
        if is_interrupted:
            raise KeyboardInterrupt

    def _check_combination(self) -> None:
        if self.average and self.pocket:
            raise ValueError("average and pocket cannot both be True. Set only one of them.")

    def _rule(self, n_classes: int) -> PerceptronRule:
        alpha = 0.0 if self.penalty is None else self.alpha
        l1_ratio = self.l1_ratio if self.penalty == "elasticnet" else float(self.penalty == "l1")
        return PerceptronRule(
            rate=self.eta0,
            fit_intercept=bool(self.fit_intercept),
            l1=l1_ratio * alpha,
            l2=(1 - l1_ratio) * alpha,
            joint=self.multi_class == "joint" and n_classes > 2,
            average=self.average,
            pocket=self.pocket,
        )

    def _hold_out(self, classes: NDArray[Any], labels: Indices) -> Indices:
        if drawn := stratified_rows(labels, self.validation_fraction, self.random_state):
            return drawn[1]
        from sklearn.model_selection import StratifiedShuffleSplit  # slow to import

        splitter = StratifiedShuffleSplit(
            1, test_size=self.validation_fraction, random_state=self.random_state
        )
        return next(splitter.split(labels, classes[labels]))[1]

    def _store_fitted_state(self, state: State) -> None:
        if "mistake_curve_" in state:
            averaging = self._fitted_state
            state["_averaging"] = averaging and (
                averaging.coef,
                averaging.intercept,
                averaging.counts,
            )

    def _restore_fitted_state(self, state: State) -> Attributes:
        averaging = state.pop("_averaging", None)
        return {"_fitted_state": Averaging(*averaging)} if averaging else {}

    def _drop_training_state(self, state: State) -> None:
        if "mistake_curve_" in state:
            state.update(mistake_curve_=[], _averaging=None)

    @classmethod
    def _check_stored(cls, state: State) -> None:
        super()._check_stored(state)
        require_with(
            state, "mistake_curve_", "coef_", "n_features_in_", "t_", "n_mistakes_", "_averaging"
        )
        require(isinstance(state.get("mistake_curve_", []), list), "mistake_curve_")
        require_count(state, "n_mistakes_")
        if "coef_" not in state:
            return
        require(np.ndim(state.get("classes_", 0)) == 1, "classes_")
        n_classes, shape = len(state["classes_"]), np.shape(state["coef_"])
        n_units = n_classes if n_classes > 2 else 1
        n_features: Any = state.get("n_features_in_", shape[-1] if shape else 0)
        # As in `predict`, the weights of a single unit may lack their first axis.
        require((n_units, n_features) in (shape, (1, *shape)), "coef_")
        intercept = np.asarray(state.get("intercept_", ()))
        require(intercept.dtype.kind in "biuf", "intercept_")
        require((n_units,) in (intercept.shape, (1, *intercept.shape)), "intercept_")
        if state.get("_averaging") is not None:
            coef, intercept, counts = state["_averaging"]
            require(
                is_floats(coef, n_units, n_features)
                and is_floats(intercept, n_units)
                and isinstance(counts, np.ndarray)
                and counts.shape in ((n_units,), (1,)),
                "the state of averaging",
            )


def _initial_weights(
    coef: Any,
    intercept: Any,
    classes: NDArray[Any],
    data: Dataset,
    dtype: Any = None,
    suffix: str = "_",
) -> tuple[Floats, Floats]:
    """Validate the initial weights. Without a `dtype`, they keep their own."""
    n_classes, n_features = len(classes), data.X.shape[1]
    if n_classes < 2:
        raise ValueError("The number of classes has to be greater than one; got 1 class")
    check_fits(16 * n_classes * n_features, "The perceptron")
    coef, intercept = checked_weights(coef, intercept, n_classes, n_features, suffix)
    dtype = working_dtype(coef.dtype) if dtype is None else dtype
    for name, values in ("coef", coef), ("intercept", intercept):
        check_finite(Rows(values), name + suffix, dtype)
    return coef.astype(dtype, copy=False), np.ascontiguousarray(intercept, FLOAT64)
