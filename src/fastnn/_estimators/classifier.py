"""The MLP for classes and for multiple labels."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy import sparse
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastnn._arrays import FLOAT64, Floats, MatrixLike, as_numbers, is_sparse
from fastnn._estimators.docs import with_shared_docs
from fastnn._estimators.labels import check_y, class_numbers, declared_classes, find_classes
from fastnn._estimators.mlp import BaseMLP, Targets, trains_by_steps

_LABEL_CONTAINERS = {"matrix": sparse.csr_matrix, "array": sparse.csr_array}


class _Declared(NamedTuple):
    """The `classes` argument of `partial_fit`, where even None differs from a call to `fit`."""

    classes: ArrayLike | None


@with_shared_docs
class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multilayer perceptron that minimises cross-entropy, in place of scikit-learn's.

    Two classes get one logistic output, and more get a softmax. A matrix of zeros and ones as
    `y` means multiple labels, with a logistic output for each.

    Parameters
    ----------
    <shared parameters>

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in order.
    <shared attributes>
    """

    __module__ = "fastnn"

    loss = "log_loss"
    classes_: NDArray[Any]

    def __init__(
        self,
        hidden_layer_sizes: int | ArrayLike = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        dtype: DTypeLike | None = None,
        n_threads: int | None = None,
        n_init: int = 1,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _read_targets(
        self, y: MatrixLike, n_rows: int, dtype: np.dtype, continuing: bool, declared: Any
    ) -> Targets:
        labels = check_y(self, y, n_rows, many_columns=True)
        multilabel = labels.ndim == 2
        if continuing and multilabel != self._is_multilabel():
            raise ValueError("y must be multilabel if, and only if, it was so in the first call.")
        if declared is not None:
            classes = declared_classes(self, declared.classes)
        else:
            classes = np.arange(labels.shape[1]) if multilabel else find_classes(labels)
            if continuing and not np.array_equal(classes, self.classes_):
                raise ValueError(
                    "warm_start can only be used where `y` has the same classes as in the "
                    f"previous call to fit. Previously got {self.classes_}, `y` has {classes}"
                )
        self.classes_ = classes

        if multilabel:
            if not continuing:
                kind = "matrix" if sparse.isspmatrix(y) else "array"
                self._sparse_labels = kind if is_sparse(y) else None
            return Targets(_indicators(labels, len(classes)), "logistic", len(classes))
        numbers = class_numbers(classes, labels)
        if len(classes) > 2:
            return Targets(numbers, "softmax", len(classes))
        return Targets(numbers[:, np.newaxis], "logistic", 1)

    def _fitted_targets(self, y: MatrixLike, n_rows: int) -> NDArray[Any]:
        return self._read_targets(y, n_rows, FLOAT64, True, _Declared(None)).values

    def _is_multilabel(self) -> bool:
        return self.out_activation_ == "logistic" and self.n_outputs_ > 1

    @available_if(trains_by_steps)
    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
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
        return self._train(X, y, sample_weight, one_epoch=True, declared=_Declared(classes))

    def predict(self, X: MatrixLike) -> Any:
        """Predict the most probable class, or every label more probable than not.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            Multiple labels come as zeros and ones, in a sparse matrix if `y` was one.
        """
        decisions = self._answer(X, "decisions").astype(np.intp)
        if not self._is_multilabel():
            return self.classes_.take(decisions[:, 0], mode="clip")  # there may be one class
        kind = self.__dict__.get("_sparse_labels")
        return decisions if kind is None else _LABEL_CONTAINERS[kind](decisions)

    def predict_proba(self, X: MatrixLike) -> Floats:
        """Predict the probability of each class or label.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return self._answer(X, "both_classes")

    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """Predict the logarithm of `predict_proba`. It stays finite where that underflows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        result = self.predict_proba(X)
        lost = result < np.finfo(result.dtype).tiny
        np.log(result, out=result, where=~lost)
        if lost.any():
            rows = lost.any(axis=1)
            logits = self._answer(X, "logits")[rows]
            if self.out_activation_ == "softmax":
                exact = log_softmax(logits, axis=1)
            else:
                exact = log_expit(logits if self.n_outputs_ > 1 else logits * [-1, 1])
            result[lost] = exact[lost[rows]]
        return result


def _indicators(labels: NDArray[Any], n_classes: int) -> NDArray[Any]:
    if labels.dtype.kind in "US" or not ((labels == 0) | (labels == 1)).all():
        raise ValueError(
            "Multioutput target data is not supported with label binarization: a y of several "
            "columns must be a multilabel indicator, which holds only 0 and 1."
        )
    if labels.shape[1] != n_classes:
        raise ValueError(f"y has {labels.shape[1]} columns, but there are {n_classes} classes.")
    return as_numbers(labels, "y")
