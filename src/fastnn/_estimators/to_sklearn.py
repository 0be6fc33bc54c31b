"""Copying a fitted model into scikit-learn's estimator of the same name."""

from copy import deepcopy
from math import inf
from pkgutil import resolve_name
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from fastnn._basics.arrays import FLOAT64
from fastnn._estimators.output_encoding import LABEL_CONTAINERS, is_multilabel
from fastnn._estimators.parameters import defaults
from fastnn._estimators.sklearn_private import set_training_state
from fastnn._estimators.transaction import Attributes
from fastnn._model.network import Network, with_weights

# The classes are given by name, because importing them is slow.
COUNTERPARTS = {
    "MLPClassifier": "sklearn.neural_network:MLPClassifier",
    "MLPRegressor": "sklearn.neural_network:MLPRegressor",
    "Perceptron": "sklearn.linear_model:Perceptron",
}

_ATTRIBUTES = (
    *("classes_", "n_features_in_", "feature_names_in_", "t_", "n_iter_", "coef_", "intercept_"),
    *("loss_", "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"),
)
_SKLEARN_ACTIVATIONS = ("identity", "logistic", "tanh", "relu")
_SKLEARN_CHOICES = {
    "solver": ("adam", "sgd", "lbfgs"),
    "learning_rate": ("constant", "invscaling", "adaptive"),
    "loss": ("squared_error", "poisson"),
}
# These can be left out: they are in the weights, or affect only speed or an unsupported loss.
_DROPPED = (
    *("dtype", "standardize", "n_threads", "precision", "monotonic_cst"),
    *("quantile", "huber_delta", "tweedie_power"),
)


def counterpart(cls: type) -> type:
    """Return scikit-learn's class of the same name, or raise TypeError if there is none."""
    if cls.__module__ != "fastnn" or cls.__name__ not in COUNTERPARTS:
        raise TypeError(f"scikit-learn has no counterpart of {cls.__module__}.{cls.__name__}.")
    return resolve_name(COUNTERPARTS[cls.__name__])


def convert_linear(model: BaseEstimator, sklearn_class: type) -> BaseEstimator:
    """Copy a fitted linear model into an instance of scikit-learn's class."""
    check_is_fitted(model)
    converted = sklearn_class(**_sklearn_parameters(model, sklearn_class))
    vars(converted).update(shared_attributes(model))
    return converted


def convert_mlp(
    model: BaseEstimator, sklearn_class: type, network: Network, sparse_labels: str | None
) -> BaseEstimator:
    """Copy a fitted MLP into an instance of scikit-learn's class."""
    network = _sklearn_network(network)
    layers = {
        "hidden_layer_sizes": network.layer_sizes[1:-1],
        "activation": (*network.activations, "identity")[0],
    }
    parameters = _sklearn_parameters(model, sklearn_class)
    if network.output == "exp" and "loss" not in parameters:
        raise ValueError('This version of scikit-learn does not support loss="poisson".')
    if not network.activations and str(parameters["activation"]) in _SKLEARN_ACTIVATIONS:
        del layers["activation"]
    converted = sklearn_class(**parameters | layers)
    converted.t_, converted.n_iter_, converted.loss_curve_ = 0, 0, []
    vars(converted).update(shared_attributes(model))
    converted.coefs_ = [coef.copy() for coef in network.coefs]
    converted.intercepts_ = [intercept.copy() for intercept in network.intercepts]
    converted.n_layers_, converted.n_outputs_ = len(network.layer_sizes), network.layer_sizes[-1]
    converted.out_activation_ = network.output
    _prepare_to_train(converted)
    set_training_state(
        converted, _binarizer(model, sparse_labels) if is_classifier(model) else None
    )
    return converted


def shared_attributes(source: BaseEstimator) -> Attributes:
    """Copy the attributes that mean the same in both libraries."""
    shared = {
        name: deepcopy(getattr(source, name)) for name in _ATTRIBUTES if hasattr(source, name)
    }
    if "loss_curve_" in shared:
        shared["loss_curve_"] = list(map(float, source.loss_curve_))
    return shared


def _sklearn_parameters(model: BaseEstimator, sklearn_class: type) -> dict[str, Any]:
    cls: type = type(model)
    own_defaults, known = defaults(cls), defaults(sklearn_class)
    if getattr(model, "out_activation_", None) == "exp":
        own_defaults = own_defaults | {"loss": "poisson"}
    kept, refused = {}, {}
    for name, value in model.get_params(deep=False).items():
        if name in known and (name not in _SKLEARN_CHOICES or value in _SKLEARN_CHOICES[name]):
            kept[name] = deepcopy(value)
        elif name not in _DROPPED and value != own_defaults[name]:
            refused[name] = value
    if refused:
        named = ", ".join(f"{name}={value!r}" for name, value in refused.items())
        resets = ", ".join(f"{name}={own_defaults[name]!r}" for name in refused)
        raise ValueError(
            f"scikit-learn does not support {named}. To convert the weights and continue training "
            f"without these options, first call set_params({resets}), which changes no prediction."
        )
    return kept


def _sklearn_network(network: Network) -> Network:
    """Return the same function without scaling, and with one output for two classes."""
    names = network.activations
    if len(set(names)) > 1:
        raise ValueError(
            f"scikit-learn does not support activation={names}, because it uses the same "
            "activation for all hidden layers."
        )
    if names and names[0] not in _SKLEARN_ACTIVATIONS:
        raise ValueError(f"scikit-learn does not support activation={names[0]!r}.")
    if network.output in ("step", "gaussian", "sorted"):
        raise ValueError(f"scikit-learn does not support output={network.output!r}.")
    if network.input_scale is not None or network.output_scale is not None:
        # In float32, a large shift would swamp the bias that it is folded into.
        network = with_weights(network, network.weights, FLOAT64).folded()
    if (network.output, network.layer_sizes[-1]) == ("softmax", 2):
        coefs, intercepts = (
            [*arrays[:-1], np.diff(arrays[-1])] for arrays in (network.coefs, network.intercepts)
        )
        network = Network.from_weights(coefs, intercepts, names, "logistic")
    return network


def _prepare_to_train(converted: BaseEstimator) -> None:
    """Set what scikit-learn sets on a first fit only, and reads on every later one."""
    known = vars(converted).get
    if converted.early_stopping:
        converted.validation_scores_ = known("validation_scores_") or []
        if known("best_validation_score_") is None:
            converted.best_validation_score_ = -inf
    elif known("best_loss_") is None:
        converted.best_loss_ = inf


def _binarizer(model: BaseEstimator, sparse_labels: str | None) -> Any:
    from sklearn.preprocessing import LabelBinarizer

    if not is_multilabel(model.out_activation_, model.n_outputs_):
        # Each class is repeated, since scikit-learn warns if all the labels are distinct.
        return LabelBinarizer().fit(np.repeat(model.classes_, 2))
    container = LABEL_CONTAINERS[sparse_labels]
    return LabelBinarizer().fit(container(np.eye(2, model.n_outputs_, dtype=int)))
