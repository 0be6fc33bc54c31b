"""The MLP for classes and for multiple labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy.special import log_expit, log_softmax
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from fastnn._basics.arrays import Floats, MatrixLike, as_dense, refuse_masked
from fastnn._estimators import fitted
from fastnn._estimators.data import Dataset, weighted_targets
from fastnn._estimators.docs import with_shared_docs
from fastnn._estimators.labels import (
    Classifier,
    class_weights,
    declared_classes,
    find_classes,
    refuse_balancing,
)
from fastnn._estimators.mlp import BaseMLP, has_partial_fit
from fastnn._estimators.output_encoding import (
    LABEL_CONTAINERS,
    LabelEncoding,
    indicators,
    is_multilabel,
)
from fastnn._estimators.parameters import FRACTION, StrOptions
from fastnn._estimators.scores import accuracy
from fastnn._files.state import State, is_floats, require
from fastnn._model.functions import LOSSES
from fastnn._model.network import Network

_OUTPUTS = ("logistic", "softmax", "step")
_PLAIN_LABELS = (int, str, bool, float, np.int64, np.str_)


@with_shared_docs
class MLPClassifier(Classifier, BaseMLP):
    """Multilayer perceptron classifier, which can replace scikit-learn's `MLPClassifier`.

    By default it minimises the log loss (cross-entropy). The network has one logistic output for
    binary classification, and softmax outputs for three or more classes. If `y` is a matrix of
    zeros and ones, the problem is multilabel, and each label has its own logistic output.

    Parameters
    ----------
    <shared parameters>
    loss : {"log_loss", "squared_error"}, default="log_loss"
        Loss function: cross-entropy, or half the squared error of the predicted probabilities.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes, in the form ``{label: weight}``. They multiply the sample weights,
        and a class that is not in the dict has weight 1. ``"balanced"`` gives every class the same
        total weight, taking `sample_weight` into account. For multilabel data, only ``"balanced"``
        is supported, and it balances the zeros and ones of each label.
    label_smoothing : float, default=0.0
        Fraction of each row's target probability that is spread evenly over all the classes. It
        makes the model less confident.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels, in sorted order.
    class_weight_ : ndarray of shape (n_classes,) or (n_labels, 2), or None
        Weight of each class, as computed from `class_weight`. For multilabel data, each label has
        one weight for its zeros and one for its ones.
    <shared attributes>

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from fastnn import MLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = MLPClassifier(solver="lbfgs", alpha=1, standardize=True, random_state=0).fit(X, y)
    >>> model.predict([[5.0, 3.4, 1.5, 0.2], [6.9, 3.1, 5.8, 2.2]]).tolist()
    [0, 2]
    >>> model.predict_proba(X).shape
    (150, 3)
    """

    __module__ = "fastnn"

    _parameter_constraints = BaseMLP._parameter_constraints | {
        "loss": [StrOptions(set(LOSSES["softmax"]))],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "label_smoothing": [FRACTION],
    }
    classes_: NDArray[Any]

    def __init__(
        self,
        hidden_layer_sizes: int | ArrayLike = (100,),
        activation: str | Sequence[str] = "relu",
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
        standardize: bool = False,
        dropout: float = 0.0,
        weight_decay: float = 0.0,
        scoring: str | Callable[..., float] | None = None,
        max_time: float | None = None,
        precision: str | None = None,
        lazy_updates: bool = False,
        missing_targets: str = "raise",
        loss: str = "log_loss",
        class_weight: dict[Any, float] | str | None = None,
        label_smoothing: float = 0.0,
        monotonic_cst: ArrayLike | dict[str, int] | None = None,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = not isinstance(self.class_weight, dict)
        return tags

    @classmethod
    def from_weights(
        cls,
        coefs: Sequence[ArrayLike],
        intercepts: Sequence[ArrayLike],
        activation: str | Sequence[str] = "relu",
        *,
        classes: ArrayLike | None = None,
        multilabel: bool = False,
        **parameters: Any,
    ) -> Self:
        """Create a fitted classifier from a copy of the given weights.

        Parameters
        ----------
        <coefs, intercepts, activation>
        classes : array-like of shape (n_classes,), default=None
            The class labels, in sorted order. None means 0, 1, 2 and so on.
        multilabel : bool, default=False
            Whether several outputs are independent logistic units, instead of a softmax. A single
            output is always logistic.
        <**parameters>

        Returns
        -------
        MLPClassifier
        """
        network = Network.from_weights(coefs, intercepts, activation, "logistic")
        if network.layer_sizes[-1] > 1 and not multilabel:
            network = Network.from_weights(coefs, intercepts, activation, "softmax")
        return cls.from_network(network, classes=classes, **parameters)

    @classmethod
    def from_network(
        cls, network: Network, *, classes: ArrayLike | None = None, **parameters: Any
    ) -> Self:
        """Create a fitted classifier from a copy of a network.

        Parameters
        ----------
        network : Network
            A network whose output function is ``"logistic"``, ``"softmax"`` or ``"step"``.
        classes : array-like of shape (n_classes,), default=None
            The class labels, in sorted order. None means 0, 1, 2 and so on.
        <**parameters>

        Returns
        -------
        MLPClassifier
        """
        model = cls._wrap_network(network, parameters)
        n_classes = max(model.n_outputs_, 2)
        is_constant = network.output == "softmax" and model.n_outputs_ == 1
        if network.output not in _OUTPUTS or is_constant:
            raise ValueError(f"The outputs of {network} are not probabilities of classes.")
        model.classes_ = np.arange(n_classes) if classes is None else find_classes(classes)
        if classes is not None and not (
            len(model.classes_) == n_classes and np.array_equal(model.classes_, classes)
        ):
            raise ValueError(f"classes must be {n_classes} distinct labels, in sorted order.")
        return model

    def _fit_encoding(self, data: Dataset, network: Network | None) -> LabelEncoding:
        multilabel = data.y.ndim == 2
        if data.call.one_epoch:  # A batch may lack some classes.
            refuse_balancing(self.class_weight)
            classes = declared_classes(self, data.call.classes)
        else:
            classes = np.arange(data.y.shape[1]) if multilabel else find_classes(data.y)
            if network is not None and not np.array_equal(classes, self.classes_):
                raise ValueError(
                    "warm_start can only be used where `y` has the same classes as in the "
                    f"previous call to fit. Previously got {self.classes_}, `y` has {classes}"
                )
        factors = None
        if self.class_weight is not None and multilabel:
            factors = _balance_labels(self.class_weight, data)
        elif self.class_weight is not None:
            factors = class_weights(self.class_weight, classes, data.y, data.label_weights)

        if network is not None:
            return LabelEncoding(network.output, network.layer_sizes[-1], classes, factors)
        if multilabel:
            return LabelEncoding("logistic", max(len(classes), 2), classes, factors)
        if len(classes) > 2:
            return LabelEncoding("softmax", len(classes), classes, factors)
        return LabelEncoding("logistic", 1, classes, factors)

    def _encoding(self, network: Network) -> LabelEncoding:
        factors = getattr(self, "class_weight_", None)
        return LabelEncoding(network.output, network.layer_sizes[-1], self.classes_, factors)

    def _single_row_target(self, network: Network, y: Any, classes: Any) -> Any:
        labels = y.tolist() if type(y) is np.ndarray else y
        if type(labels) is not list or len(labels) != 1 or type(labels[0]) not in _PLAIN_LABELS:
            return None
        known = self.classes_.tolist()
        if classes is not None and np.asarray(classes).tolist() != known:
            return None
        is_single = network.output == "softmax" or self.n_outputs_ == 1
        is_plain = is_single and self.classes_.dtype.kind not in "mM" and labels[0] in known
        return known.index(labels[0]) if is_plain else None

    @classmethod
    def _check_stored(cls, state: State) -> None:
        super()._check_stored(state)
        fitted.check_stored(state, _OUTPUTS)
        if "_network" in state:
            n_outputs = state["_network"]["layer_sizes"][-1]
            shape = np.shape(state.get("classes_", 0))
            require(shape in ([(n_outputs,)] if n_outputs > 1 else [(1,), (2,)]), "classes_")
            factors = state.get("class_weight_")
            shape += (2,) * is_multilabel(state["_network"]["output"], n_outputs)
            require(factors is None or is_floats(factors, *shape), "class_weight_")
            require(state.get("_sparse_labels") in list(LABEL_CONTAINERS), "_sparse_labels")

    @available_if(has_partial_fit)
    def partial_fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Update the model with a single epoch over the given data.

        Parameters
        ----------
        <X, y, sample_weight, classes>

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: MatrixLike) -> Any:
        """Predict the most probable class of each row.

        Parameters
        ----------
        <X>

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            The predicted classes. For multilabel data, it is a matrix with 1 for each label whose
            probability is above 0.5, and it is sparse if `y` was sparse in `fit`.
        """
        decisions = self._forward(X, "decisions").astype(np.intp)
        if not is_multilabel(self.out_activation_, self.n_outputs_):
            # A model fitted on one class has no class 1.
            return self.classes_.take(decisions[:, 0], mode="clip")
        return LABEL_CONTAINERS[self._fitted_state.sparse_labels](decisions)

    def score(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of the predictions for `X`.

        For multilabel data, a row is correct only if all of its labels are. Labels of weight zero
        are left out, as are missing labels if ``missing_targets="ignore"``.

        Parameters
        ----------
        <X, y, sample_weight>

        Returns
        -------
        float
        """
        if self.missing_targets != "ignore" and np.asarray(sample_weight).ndim < 2:
            refuse_masked(y)
            return super().score(X, y, sample_weight)
        predictions = as_dense(self.predict(X))
        labels, weights = weighted_targets(self, y, sample_weight, len(predictions))
        if labels.ndim == 1:
            from sklearn.metrics import accuracy_score  # slow to import

            return accuracy_score(labels, predictions, sample_weight=weights)
        if labels.shape != predictions.shape:
            raise ValueError(
                f"y has shape {labels.shape}, but the predictions have shape {predictions.shape}."
            )
        weights = None if weights is None else weights.reshape(len(labels), -1)
        return accuracy(indicators(labels, labels.shape[1]), predictions, weights)

    def logits(self, X: MatrixLike) -> Floats:
        """Return the logits, which are the outputs before the logistic function or softmax.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The input data.

        Returns
        -------
        ndarray of shape (n_samples, n_outputs)
            In binary classification there is one column, the log-odds of the positive class.
        """
        return self._forward(X, "logits")

    def predict_proba(self, X: MatrixLike) -> Floats:
        """Predict the probability of each class or label.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The input data.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, with the columns in the order of ``classes_``.
        """
        return self._forward(X, "both_classes")

    def predict_log_proba(self, X: MatrixLike) -> Floats:
        """Predict log-probabilities, which stay finite even if a probability underflows to zero.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The input data.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
        """
        result = self.predict_proba(X)
        underflows = result < np.finfo(result.dtype).tiny
        np.log(result, out=result, where=~underflows)
        if underflows.any():
            rows = underflows.any(axis=1)
            logits = self._forward(X, "logits")[rows]
            if self.out_activation_ == "softmax":
                exact = log_softmax(logits, axis=1)
            else:
                exact = log_expit(logits if self.n_outputs_ > 1 else logits * [-1, 1])
            result[underflows] = exact[underflows[rows]]
        return result


def _balance_labels(class_weight: Any, data: Dataset) -> Floats:
    """Return the factors that give each label's zeros the same total weight as its ones."""
    if class_weight != "balanced":
        raise ValueError(
            'A dict as class_weight is not supported when y is multilabel. Use "balanced", or a '
            "sample_weight of the shape of y."
        )
    if data.counts is not None:
        raise ValueError(
            'class_weight="balanced" is not supported for multilabel data on a cluster.'
        )
    labels = indicators(data.y, data.y.shape[1]).astype(np.intp)
    given = 1.0 if data.weights is None else data.weights.reshape(len(labels), -1)
    factors = np.ones((labels.shape[1], 2))
    for k, weights in enumerate(np.broadcast_to(given, labels.shape).T):
        if weights.any():
            factors[k] = class_weights(class_weight, np.arange(2), labels[:, k], weights)
    return factors
