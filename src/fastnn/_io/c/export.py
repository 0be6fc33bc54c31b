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
    """Export a model as a single C99 source file, which depends only on ``<math.h>``.

    The file defines ``void model_predict(const float *inputs, float *outputs)``. This function
    predicts one row of unscaled data, allocates no memory and keeps no state. Its outputs are those
    of `Network.predict`, or of a perceptron's `decision_function`.

    Parameters
    ----------
    model : Network, or a fitted MLPClassifier, MLPRegressor or Perceptron
        The model to export. A binary classifier has one output, for the positive class. A regressor
        with ``loss="gaussian"`` outputs its means, as its `predict` does. To get the standard
        deviations too, pass its ``network_``.
    name : str, default="model"
        Prefix of all the names that the file defines. It replaces ``model`` in ``model_predict``.
    dtype : {"float32", "float64"}, default="float32"
        Precision of the arguments, the constants and the arithmetic. ``"float32"`` uses ``float``,
        and ``"float64"`` uses ``double``.
    jacobian : bool, default=False
        Whether to define ``void model_jacobian(const float *inputs, float *jacobian)`` too. It
        computes `input_jacobian` for one row. The derivative of output k with respect to input i is
        ``jacobian[k * n_features + i]``.

    Returns
    -------
    str
        The source code, in ASCII. The comment at its top lists the features, the class labels and
        the memory that it needs.

    Raises
    ------
    ValueError
        If `name` is not a C identifier or is reserved, if `dtype` cannot hold the weights, or if
        `jacobian` is True for a network with step units.

    Examples
    --------
    >>> from fastnn import Network, to_c
    >>> source = to_c(Network([3, 8, 1], random_state=0), name="speed", dtype="float64")
    >>> "void speed_predict(const double *inputs, double *outputs)" in source
    True
    """
    is_word = isinstance(name, str) and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)
    if not is_word or _KEYWORD.fullmatch(name):
        raise ValueError(
            "name must be a C identifier that is not reserved. It must start with an ASCII "
            "letter, contain only letters, digits and underscores, and not be a keyword. Got "
            f"{name!r}."
        )
    # NumPy would take None for float64, and a dtype compares equal to any of its spellings.
    if dtype is None or dtype not in list(C_TYPES):
        raise ValueError(f"dtype must be float32 or float64, got {dtype!r}.")
    if not isinstance(jacobian, bool | np.bool_):
        raise TypeError(f"jacobian must be True or False, got {type(jacobian).__name__}.")
    network = model if type(model) is Network else _network_of(model)
    if jacobian and "step" in (*network.activations, network.output):
        raise ValueError(
            "jacobian=True is not supported for step units, which are not differentiable."
        )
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
