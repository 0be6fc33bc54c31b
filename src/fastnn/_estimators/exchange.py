"""Copying fitted models from and to scikit-learn."""

from copy import deepcopy
from math import inf
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import linear_model, neural_network
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.validation import check_is_fitted

from fastnn._arrays import FLOAT64
from fastnn._estimators.base import defaults
from fastnn._estimators.classifier import _LABEL_CONTAINERS, MLPClassifier, _is_multilabel
from fastnn._estimators.perceptron import Perceptron
from fastnn._estimators.regressor import MLPRegressor
from fastnn._network import Network

_THEIRS: dict[type, type] = {
    MLPClassifier: neural_network.MLPClassifier,
    MLPRegressor: neural_network.MLPRegressor,
    Perceptron: linear_model.Perceptron,
}
_OURS = {theirs: ours for ours, theirs in _THEIRS.items()}

# These mean the same in both libraries.
_ATTRIBUTES = (
    *("classes_", "n_features_in_", "feature_names_in_", "t_", "n_iter_", "coef_", "intercept_"),
    *("loss_", "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"),
)
_THEIR_ACTIVATIONS = ("identity", "logistic", "tanh", "relu")
_THEIR_CHOICES = {
    "solver": ("adam", "sgd", "lbfgs"),
    "learning_rate": ("constant", "invscaling", "adaptive"),
    "loss": ("squared_error", "poisson"),
}
# The weights carry these, or they matter only under a loss that is refused, or only to speed.
_DROPPED = ("dtype", "standardize", "quantile", "huber_delta", "n_threads")


def from_sklearn(fitted: Any) -> Any:
    """Copy a fitted scikit-learn model into the fastnn estimator of the same name.

    Parameters
    ----------
    fitted : MLPClassifier, MLPRegressor or Perceptron of scikit-learn
        It is not changed, and shares nothing with the result.

    Returns
    -------
    MLPClassifier, MLPRegressor or Perceptron
        With the same parameters and predictions. If it trains on, its optimiser starts afresh.
    """
    if type(fitted) not in _OURS:
        raise TypeError(
            "from_sklearn takes scikit-learn's own MLPClassifier, MLPRegressor or Perceptron, "
            f"not {_full_name(fitted)}."
        )
    is_linear = type(fitted) is linear_model.Perceptron
    check_is_fitted(fitted, "coef_" if is_linear else "coefs_")
    model = _OURS[type(fitted)](**deepcopy(fitted.get_params()))
    if is_linear:
        model._begin_history()
    else:
        layers = fitted.coefs_, fitted.intercepts_, fitted.activation, fitted.out_activation_
        model._adopt(Network.from_weights(*layers))
        model._forget_history()
    _copy_attributes(fitted, model)
    if type(model) is MLPClassifier and _is_multilabel(model.out_activation_, model.n_outputs_):
        labels = fitted._label_binarizer.inverse_transform(np.zeros((1, model.n_outputs_)))
        kind = "matrix" if sparse.isspmatrix(labels) else "array"
        model._sparse_labels = kind if sparse.issparse(labels) else None
    return model


def to_sklearn(model: Any) -> Any:
    """Copy a fitted estimator into scikit-learn's of the same name."""
    if type(model) not in _THEIRS:
        raise TypeError(f"scikit-learn has no counterpart of {_full_name(model)}.")
    if type(model) is Perceptron:
        check_is_fitted(model)
        twin = linear_model.Perceptron(**_their_parameters(model))
        _copy_attributes(model, twin)
        return twin

    network = _their_network(model._current_network())
    layers = {
        "hidden_layer_sizes": network.layer_sizes[1:-1],
        "activation": (*network.activations, "identity")[0],
    }
    parameters = _their_parameters(model)
    if network.output == "exp" and "loss" not in parameters:
        raise ValueError('This version of scikit-learn cannot express loss="poisson".')
    if not network.activations and str(parameters["activation"]) in _THEIR_ACTIVATIONS:
        del layers["activation"]
    twin = _THEIRS[type(model)](**parameters | layers)
    twin.t_, twin.n_iter_, twin.loss_curve_ = 0, 0, []
    _copy_attributes(model, twin)
    twin.coefs_ = [coef.copy() for coef in network.coefs]
    twin.intercepts_ = [intercept.copy() for intercept in network.intercepts]
    twin.n_layers_, twin.n_outputs_ = len(network.layer_sizes), network.layer_sizes[-1]
    twin.out_activation_ = network.output
    _prepare_to_train(twin)
    if type(model) is MLPClassifier:
        twin._label_binarizer = _binarizer(model)
    return twin


def _copy_attributes(source: Any, target: Any) -> None:
    known = vars(source)
    vars(target).update({name: deepcopy(known[name]) for name in _ATTRIBUTES if name in known})
    if "loss_curve_" in known:
        target.loss_curve_ = list(map(float, source.loss_curve_))


def _their_parameters(model: Any) -> dict[str, Any]:
    cls: type = type(model)
    usual, known = defaults(cls), defaults(_THEIRS[cls])
    kept, refused = {}, {}
    for name, value in model.get_params(deep=False).items():
        if name in known and (name not in _THEIR_CHOICES or value in _THEIR_CHOICES[name]):
            kept[name] = deepcopy(value)
        elif name not in _DROPPED and value != usual[name]:
            refused[name] = value
    if refused:
        named = ", ".join(f"{name}={value!r}" for name, value in refused.items())
        resets = ", ".join(f"{name}={usual[name]!r}" for name in refused)
        raise ValueError(
            f"scikit-learn cannot express {named}. To convert the weights and train on without "
            f"that, first call set_params({resets}), which changes no prediction."
        )
    return kept


def _their_network(network: Network) -> Network:
    """Return the same function without scaling, and with one output for two classes."""
    names = network.activations
    if len(set(names)) > 1:
        raise ValueError(f"scikit-learn cannot express activation={names}: it has one for all.")
    if names and names[0] not in _THEIR_ACTIVATIONS:
        raise ValueError(f"scikit-learn cannot express activation={names[0]!r}.")
    if network.output == "step":
        raise ValueError("scikit-learn cannot express output='step'.")
    if network.input_scale is not None or network.output_scale is not None:
        # In float32, a large shift would swamp the bias that it is folded into.
        network = network._with_weights(network.weights, FLOAT64).folded()
    if (network.output, network.layer_sizes[-1]) == ("softmax", 2):
        coefs, intercepts = (
            [*arrays[:-1], np.diff(arrays[-1])] for arrays in (network.coefs, network.intercepts)
        )
        network = Network.from_weights(coefs, intercepts, names, "logistic")
    return network


def _prepare_to_train(twin: Any) -> None:
    """Set what scikit-learn sets on a first fit only, and reads on every later one."""
    twin._best_coefs, twin._best_intercepts = deepcopy((twin.coefs_, twin.intercepts_))
    twin._no_improvement_count = 0
    known = vars(twin).get
    if twin.early_stopping:
        twin.validation_scores_ = known("validation_scores_") or []
        if known("best_validation_score_") is None:
            twin.best_validation_score_ = -inf
    elif known("best_loss_") is None:
        twin.best_loss_ = inf


def _binarizer(model: MLPClassifier) -> LabelBinarizer:
    if not _is_multilabel(model.out_activation_, model.n_outputs_):
        return LabelBinarizer().fit(np.repeat(model.classes_, 2))  # all distinct looks suspect
    container = _LABEL_CONTAINERS.get(vars(model).get("_sparse_labels", ""), np.asarray)
    return LabelBinarizer().fit(container(np.eye(2, model.n_outputs_, dtype=int)))


def _full_name(model: Any) -> str:
    return f"{type(model).__module__}.{type(model).__name__}"
