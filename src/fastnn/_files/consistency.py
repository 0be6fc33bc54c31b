"""Checking that the parts of stored state fit together, before a model is built from them.

The checksum catches accidents. This catches a file that another program wrote wrongly, and, on
saving, a model whose attributes were overwritten with values that contradict each other.
Parameters are left to `fit`, as they are in any estimator.
"""

from collections.abc import Callable
from inspect import getattr_static
from itertools import pairwise
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastnn._storage import State

_OUTPUTS = {"MLPClassifier": ("logistic", "softmax", "step"), "MLPRegressor": ("identity", "exp")}

# Whatever has the attribute on the left also needs those on the right.
_NEEDS = {
    "_optimizer": ("_network", "t_", "loss_curve_", "best_loss_", "_no_improvement_count"),
    "log_evidence_": ("_posteriors",),
    "n_members_": ("_networks", "_columns", "n_features_in_"),
    "mistake_curve_": ("coef_", "n_features_in_", "t_", "n_mistakes_", "_averaging"),
}


def check_state(cls: type, state: State) -> None:
    """Raise ValueError unless this can be the state of a `cls`."""
    if cls.__name__ == "Network":
        check_network(state)
        return
    for key in state:
        hides_a_method = hasattr(getattr_static(cls, key, None), "__get__")
        _require(not hides_a_method and key not in ("_valid_parameters", "coefs_"), key)
        for needed in _NEEDS.get(key, ()):
            _require(needed in state, f"the lack of {needed}")
    _require(isinstance(state.get("best_loss_"), Real | None), "best_loss_")
    if "_stream" in state:
        _require(isinstance(state["_stream"][1], np.random.RandomState), "the random stream")
    if "_holdout_stream" in state:
        _require(isinstance(state["_holdout_stream"], np.random.RandomState), "the held-out rows")
    for key in "loss_curve_", "mistake_curve_":
        _require(isinstance(state.get(key, []), list), key)
    for key in "t_", "n_mistakes_", "_no_improvement_count":
        _require(isinstance(state.get(key, 0), Real) and state.get(key, 0) >= 0, key)
    if "feature_names_in_" in state and "n_features_in_" in state:
        shape = np.shape(state["feature_names_in_"])
        _require(shape == (state["n_features_in_"],), "feature_names_in_")
    key, check = _CHECKS[cls.__name__]
    if key in state:
        check(cls.__name__, state)


def check_network(state: State) -> None:
    """Check a network's declared sizes against its arrays, before they are allocated."""
    sizes = state["layer_sizes"]
    _require(type(sizes) is tuple and len(sizes) > 1, "layer_sizes")
    _require(all(type(size) is int and size > 0 for size in sizes), "layer_sizes")
    n_weights = sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))
    _require(_is_floats(state["weights"], n_weights), "weights")
    _require(type(state["activations"]) is tuple, "activations")
    for key, size in ("input_scaling", sizes[0]), ("output_scaling", sizes[-1]):
        if state[key] is not None:
            shift, scale = state[key]
            _require(_is_floats(shift, size) and _is_floats(scale, size) and (scale > 0).all(), key)


def _check_layers(state: State, network: State) -> None:
    check_network(network)
    sizes = network["layer_sizes"]
    implied = {
        "n_features_in_": sizes[0],
        "n_outputs_": sizes[-1],
        "out_activation_": network["output"],
    }
    for key, value in implied.items():
        _require(state.get(key, value) == value, key)


def _check_mlp(name: str, state: State) -> None:
    network = state["_network"]
    _check_layers(state, network)
    _require(network["output"] in _OUTPUTS[name], "out_activation_")
    if name == "MLPClassifier":
        n_outputs, shape = network["layer_sizes"][-1], np.shape(state.get("classes_", 0))
        _require(shape in ([(n_outputs,)] if n_outputs > 1 else [(1,), (2,)]), "classes_")
        factors = state.get("class_weight_")
        _require(factors is None or _is_floats(factors, *shape), "class_weight_")
        _require(state.get("_sparse_labels") in (None, "matrix", "array"), "_sparse_labels")
    if "_optimizer" in state:
        optimizer = state["_optimizer"]
        moments, rule = optimizer["moments"], optimizer["rule"]["name"]
        _require(
            len(moments) in (0, {"momentum": 1, "nesterov": 1, "adam": 2}[rule])
            and all(_is_floats(moment, len(moments[0])) for moment in moments)
            and isinstance(optimizer["learning_rate"], Real)
            and all(_is_count(optimizer[key]) for key in ("steps", "rows_seen")),
            "the optimiser's state",
        )


def _check_bayesian(name: str, state: State) -> None:
    _require(len(state["_posteriors"]) > 0, "the list of networks")
    for key in "noise_precision_", "_usual_spread":
        _require(_is_floats(state.get(key), state["n_outputs_"]), key)
    for posterior in state["_posteriors"]:
        network = posterior["network"]
        _check_layers(state, network)
        n_weights = len(network["weights"])
        _require(network["output"] == "identity" and network["weights"].itemsize == 8, "a network")
        _require(_is_floats(posterior["covariance"], n_weights, n_weights), "a covariance")
        _require(_is_floats(posterior["noise_precision"], state["n_outputs_"]), "the noise")


def _check_ensemble(name: str, state: State) -> None:
    _require(len(state["_networks"]) == state["n_members_"] > 0, "the list of networks")
    _require(len(state["_columns"]) == state["n_features_in_"], "the list of columns")
    n_inputs = 1 + sum(map(_column_width, state["_columns"]))
    classifies = name == "AutoMLPClassifier"
    n_outputs = len(state["classes_" if classifies else "residual_std_"])
    for network in state["_networks"]:
        check_network(network)
        sizes = network["layer_sizes"]
        _require((sizes[0], sizes[-1]) == (n_inputs, n_outputs), "a network")
    if classifies:
        _require(state["temperature_"] > 0, "temperature_")
    else:
        _require(
            all(_is_floats(state[key], n_outputs) for key in ("_shift", "_scale")), "the scale"
        )


def _column_width(column: State) -> int:
    if "categories" in column:
        width = np.shape(column["features"])[-1]
        _require(_is_floats(column["features"], len(column["categories"]) + 1, width), "a column")
        return width
    n_edges = len(column["edges"])
    n_ramps = n_edges - 1 if n_edges > 2 else 0
    _require(_is_floats(column["edges"], n_edges), "a column")
    _require(isinstance(column["words_are_gaps"], bool), "a column")
    if n_edges:
        _require(column["scale"] > 0 and isinstance(column["median"], Real), "a column")
        _require(_is_floats(column["ramp_means"], n_ramps), "a column")
    return bool(column["has_gaps"]) + bool(n_edges) + n_ramps


def _check_perceptron(name: str, state: State) -> None:
    _require(np.ndim(state.get("classes_", 0)) == 1, "classes_")
    n_classes, shape = len(state["classes_"]), np.shape(state["coef_"])
    n_units = n_classes if n_classes > 2 else 1
    n_features: Any = state.get("n_features_in_", shape[-1] if shape else 0)
    # As in predicting, a single unit may come without its axis.
    _require((n_units, n_features) in (shape, (1, *shape)), "coef_")
    intercept = np.asarray(state.get("intercept_", ()))
    _require(intercept.dtype.kind in "biuf", "intercept_")
    _require((n_units,) in (intercept.shape, (1, *intercept.shape)), "intercept_")
    if state.get("_averaging") is not None:
        coef, intercept, counts = state["_averaging"]
        _require(
            _is_floats(coef, n_units, n_features)
            and _is_floats(intercept, n_units)
            and isinstance(counts, np.ndarray)
            and counts.shape in ((n_units,), (1,)),
            "the state of averaging",
        )


# The attribute that marks each estimator as fitted, and what to check if it is.
_CHECKS: dict[str, tuple[str, Callable[[str, State], None]]] = {
    "MLPClassifier": ("_network", _check_mlp),
    "MLPRegressor": ("_network", _check_mlp),
    "BayesianMLPRegressor": ("_posteriors", _check_bayesian),
    "AutoMLPClassifier": ("_networks", _check_ensemble),
    "AutoMLPRegressor": ("_networks", _check_ensemble),
    "Perceptron": ("coef_", _check_perceptron),
}


def _is_floats(value: Any, *shape: int) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.shape == shape


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and 0 <= int(value) < 2**63


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} does not fit the rest of the model.")
