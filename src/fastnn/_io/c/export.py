"""Exporting a model to C: finding its network, column names and labels."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastnn._io.c.source import C_TYPES, quoted, source
from fastnn._model.network import Network, architecture_of, with_scaling
from fastnn._model.scaling import Scaling

# These are the keywords of C99 to C23, except those that begin with an underscore.
_KEYWORD = re.compile(
    "alignas|alignof|auto|bool|break|case|char|const|constexpr|continue|default|do|double|else|"
    "enum|extern|false|float|for|goto|if|inline|int|long|nullptr|register|restrict|return|short|"
    "signed|sizeof|static|static_assert|struct|switch|thread_local|true|typedef|typeof|"
    "typeof_unqual|union|unsigned|void|volatile|while"
)


def to_c(
    model: Any, name: str = "model", *, dtype: DTypeLike = "float32", jacobian: bool = False
) -> str:
    """Write a model's forward pass as one C99 source file, which needs only ``<math.h>``.

    The file defines ``void model_predict(const float *inputs, float *outputs)``. That takes one
    row of raw data, allocates nothing, and keeps no state. Its outputs are those of
    `Network.predict`, or of a perceptron's `decision_function`.

    Parameters
    ----------
    model : Network, or a fitted MLPClassifier, MLPRegressor or Perceptron
        A classifier of two classes has one output, which is for the second class. A regressor
        with ``loss="gaussian"`` outputs its means, as its `predict` does. To get the standard
        deviations too, pass its ``network_``.
    name : str, default="model"
        The prefix of ``_predict``, and of every other name that the file defines.
    dtype : {"float32", "float64"}, default="float32"
        The type of the arguments, the constants and the arithmetic: ``float`` or ``double``.
    jacobian : bool, default=False
        Whether to define ``void model_jacobian(const float *inputs, float *jacobian)`` too. It
        writes one row's `input_jacobian`: the derivative of output k by input i is
        ``jacobian[k * n_features + i]``.

    Returns
    -------
    str
        The source, in ASCII. Its first comment lists the columns and the labels, and says how
        much memory it needs.

    Raises
    ------
    ValueError
        If `name` is not a C identifier or is reserved, if `dtype` cannot hold the weights, or if
        `jacobian` is asked of step units.
    """
    is_word = isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)
    if not is_word or _KEYWORD.fullmatch(name):
        raise ValueError(
            "name must be a C identifier that is not reserved: an ASCII letter and then any "
            f"letters, digits and underscores, and no keyword; got {name!r}."
        )
    # NumPy would take None for float64, and a dtype compares equal to any of its spellings.
    if dtype is None or dtype not in list(C_TYPES):
        raise ValueError(f"dtype must be float32 or float64, got {dtype!r}.")
    if not isinstance(jacobian, bool | np.bool_):
        raise TypeError(f"jacobian must be True or False, got {type(jacobian).__name__}.")
    network = model if type(model) is Network else _network_of(model)
    if jacobian and "step" in (*network.activations, network.output):
        raise ValueError("jacobian=True needs derivatives, and step units have none to give.")
    columns = list(map(quoted, getattr(model, "feature_names_in_", ())))
    labels = list(map(quoted, getattr(model, "classes_", ())))
    if labels and network.layer_sizes[-1] == 1:
        second = labels[1] if len(labels) > 1 else "any other class"
        labels = [f"{second}, as against {labels[0]}"]
    return source(network, name, columns, labels, np.dtype(dtype), jacobian)


def _network_of(model: Any) -> Network:
    # A Network must export without scikit-learn.
    from sklearn.utils.validation import check_is_fitted

    from fastnn._estimators.classifier import MLPClassifier
    from fastnn._estimators.linear import checked_weights
    from fastnn._estimators.perceptron import Perceptron
    from fastnn._estimators.regressor import MLPRegressor

    if type(model) in (MLPClassifier, MLPRegressor):
        network = model._current_network()
        return _means_of(network) if network.output == "gaussian" else network
    if type(model) is not Perceptron:  # A subclass may override `predict`.
        raise TypeError(
            "to_c takes fastnn's own Network, MLPClassifier, MLPRegressor or Perceptron, not "
            f"{type(model).__module__}.{type(model).__name__}."
        )
    check_is_fitted(model)
    n_classes, n_features = len(model.classes_), np.shape(model.coef_)[-1]
    coef, intercept = checked_weights(model.coef_, model.intercept_, n_classes, n_features)
    return Network.from_weights([coef.T], [intercept])


def _means_of(network: Network) -> Network:
    """Return a Gaussian network without the second half of its outputs, the deviations."""
    n_targets, architecture = network.layer_sizes[-1] // 2, architecture_of(network)
    coefs, intercepts = list(network.coefs), list(network.intercepts)
    coefs[-1], intercepts[-1] = coefs[-1][:, :n_targets], intercepts[-1][:n_targets]
    means = Network.from_weights(coefs, intercepts, network.activations)
    if (outputs := architecture.output_scaling) is not None:
        outputs = Scaling(outputs.shift[:n_targets], outputs.scale[:n_targets])
    return with_scaling(means, architecture.input_scaling, outputs)
