"""Copying a fitted model into scikit-learn's estimator of the same name."""

from copy import deepcopy
from math import inf
from pkgutil import resolve_name
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._basics.arrays import FLOAT64
from fastnn._estimators.fitted import current_network
from fastnn._estimators.output_encoding import LABEL_CONTAINERS, is_multilabel
from fastnn._estimators.parameters import defaults
from fastnn._estimators.sklearn_private import equip
from fastnn._estimators.transaction import Attributes
from fastnn._model.network import Network, with_weights

# By where they are imported from, as that is slow.
COUNTERPARTS = {
    "MLPClassifier": "sklearn.neural_network:MLPClassifier",
    "MLPRegressor": "sklearn.neural_network:MLPRegressor",
    "Perceptron": "sklearn.linear_model:Perceptron",
}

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
_DROPPED = (
    *("dtype", "standardize", "n_threads", "precision"),
    *("quantile", "huber_delta", "tweedie_power"),
)


def to_sklearn(model: Any) -> Any:
    """Copy a fitted estimator into scikit-learn's of the same name."""
    name = type(model).__name__
    if type(model).__module__ != "fastnn" or name not in COUNTERPARTS:
        raise TypeError(f"scikit-learn has no counterpart of {type(model).__module__}.{name}.")
    theirs = resolve_name(COUNTERPARTS[name])
    if name == "Perceptron":
        check_is_fitted(model)
        modified_copy = theirs(**_their_parameters(model, theirs))
        vars(modified_copy).update(shared_attributes(model))
        return modified_copy

    network = _their_network(current_network(model))
    layers = {
        "hidden_layer_sizes": network.layer_sizes[1:-1],
        "activation": (*network.activations, "identity")[0],
    }
    parameters = _their_parameters(model, theirs)
    if network.output == "exp" and "loss" not in parameters:
        raise ValueError('This version of scikit-learn cannot express loss="poisson".')
    if not network.activations and str(parameters["activation"]) in _THEIR_ACTIVATIONS:
        del layers["activation"]
    modified_copy = theirs(**parameters | layers)
    modified_copy.t_, modified_copy.n_iter_, modified_copy.loss_curve_ = 0, 0, []
    vars(modified_copy).update(shared_attributes(model))
    modified_copy.coefs_ = [coef.copy() for coef in network.coefs]
    modified_copy.intercepts_ = [intercept.copy() for intercept in network.intercepts]
    modified_copy.n_layers_, modified_copy.n_outputs_ = (
        len(network.layer_sizes),
        network.layer_sizes[-1],
    )
    modified_copy.out_activation_ = network.output
    _prepare_to_train(modified_copy)
    equip(modified_copy, _binarizer(model) if name == "MLPClassifier" else None)
    return modified_copy


def shared_attributes(source: Any) -> Attributes:
    """Copy the attributes that mean the same in both libraries."""
    shared = {
        name: deepcopy(getattr(source, name)) for name in _ATTRIBUTES if hasattr(source, name)
    }
    if "loss_curve_" in shared:
        shared["loss_curve_"] = list(map(float, source.loss_curve_))
    return shared


def _their_parameters(model: Any, theirs: Any) -> dict[str, Any]:
    cls: type = type(model)
    usual, known = defaults(cls), defaults(theirs)
    if getattr(model, "out_activation_", None) == "exp":
        usual = usual | {"loss": "poisson"}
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
    if network.output in ("step", "gaussian", "sorted"):
        raise ValueError(f"scikit-learn cannot express output={network.output!r}.")
    if network.input_scale is not None or network.output_scale is not None:
        # In float32, a large shift would swamp the bias that it is folded into.
        network = with_weights(network, network.weights, FLOAT64).folded()
    if (network.output, network.layer_sizes[-1]) == ("softmax", 2):
        coefs, intercepts = (
            [*arrays[:-1], np.diff(arrays[-1])] for arrays in (network.coefs, network.intercepts)
        )
        network = Network.from_weights(coefs, intercepts, names, "logistic")
    return network


def _prepare_to_train(modified_copy: Any) -> None:
    """Set what scikit-learn sets on a first fit only, and reads on every later one."""
    known = vars(modified_copy).get
    if modified_copy.early_stopping:
        modified_copy.validation_scores_ = known("validation_scores_") or []
        if known("best_validation_score_") is None:
            modified_copy.best_validation_score_ = -inf
    elif known("best_loss_") is None:
        modified_copy.best_loss_ = inf


def _binarizer(model: Any) -> Any:
    from sklearn.preprocessing import LabelBinarizer

    if not is_multilabel(model.out_activation_, model.n_outputs_):
        return LabelBinarizer().fit(np.repeat(model.classes_, 2))  # all distinct looks suspect
    container = LABEL_CONTAINERS[model._fitted_state.sparse_labels]
    return LabelBinarizer().fit(container(np.eye(2, model.n_outputs_, dtype=int)))
