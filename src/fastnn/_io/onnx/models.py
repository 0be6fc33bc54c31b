"""Each model's predictions, as nodes in a graph."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._estimators.bayesian import BayesianMLPRegressor
from fastnn._estimators.classifier import MLPClassifier
from fastnn._estimators.linear import checked_weights
from fastnn._estimators.output_encoding import is_multilabel
from fastnn._estimators.perceptron import Perceptron
from fastnn._estimators.regressor import MLPRegressor
from fastnn._io.onnx.graph import Graph
from fastnn._model.network import Network, architecture_of

CLASSIFIERS = (MLPClassifier, Perceptron)
REGRESSORS = (MLPRegressor, BayesianMLPRegressor)


class Output(NamedTuple):
    """A result of the graph."""

    role: str
    tensor: str
    dtype: np.dtype
    row_shape: tuple[int, ...]


def networks_of(model: Any) -> list[Network]:
    """Return the networks whose mean is the model's forward pass."""
    if type(model) not in (*CLASSIFIERS, *REGRESSORS, Network):
        raise TypeError(
            f"Cannot export {type(model).__module__}.{type(model).__name__}: only fastnn's own "
            "estimators and Network are supported. For a Pipeline, use skl2onnx.to_onnx."
        )
    if isinstance(model, Network):
        return [model]
    if isinstance(model, BayesianMLPRegressor):
        return model.networks_
    if isinstance(model, Perceptron):
        check_is_fitted(model)
        n_classes, n_features = len(model.classes_), np.shape(model.coef_)[-1]
        coef, intercept = checked_weights(model.coef_, model.intercept_, n_classes, n_features)
        return [Network.from_weights([coef.T], [intercept])]
    return [model._current_network()]


def labels_of(model: Any) -> np.ndarray:
    """Return a classifier's labels in a type that ONNX has."""
    classes = np.asarray(model.classes_)
    if classes.dtype.kind in "biuf":
        return classes.astype(classes.dtype.newbyteorder("="))
    if all(isinstance(label, str) for label in classes):
        return np.array([str.__str__(label) for label in classes], object)
    raise ValueError(
        f"ONNX does not support classes_ of type {classes.dtype}: use numbers or text."
    )


def add_model(g: Graph, model: Any, X: str, labels: np.ndarray | None = None) -> list[Output]:
    """Add a model's predictions for the tensor `X`. `labels`, if given, replace ``classes_``."""
    networks = networks_of(model)
    if isinstance(model, CLASSIFIERS):
        return _classify(g, model, networks[0], X, labels_of(model) if labels is None else labels)
    mean, n_outputs = mean_output(g, networks, X), networks[0].layer_sizes[-1]
    if networks[0].output == "gaussian" and not isinstance(model, Network):
        mean, n_outputs = _columns(g, mean, 0, n_outputs // 2), n_outputs // 2
    return [Output("prediction", mean, g.dtype, (n_outputs,))]


def mean_output(g: Graph, networks: list[Network], X: str) -> str:
    """Add the mean of some networks' outputs."""
    members = [_apply_output(g, network, add_logits(g, network, X)) for network in networks]
    return members[0] if len(members) == 1 else g("Div", g("Sum", *members), len(members))


def multilabel_outputs(g: Graph, probabilities: str, shape: tuple[int, ...]) -> list[Output]:
    """Threshold multilabel probabilities at 0.5, and return the labels and the probabilities."""
    chosen = g.cast(g("Greater", probabilities, 0.5), np.int64)
    return [
        Output("label", chosen, np.dtype(np.int64), shape),
        Output("probabilities", probabilities, g.dtype, shape),
    ]


def add_logits(g: Graph, network: Network, units: str) -> str:
    """Add a network's forward pass, without its output function."""
    coefs = list(network.coefs)
    if (scaling := architecture_of(network).input_scaling) is not None:
        # A graph holds only finite numbers, so weights of zero stand for an infinite scale.
        is_constant = np.isinf(scaling.scale)
        shift, scale = scaling.shift, np.where(is_constant, 1.0, scaling.scale)
        coefs[0] = np.where(is_constant[:, np.newaxis], 0, coefs[0])
        units = g("Sub", units, shift)
        # A mean that is far larger than the deviation needs more digits than one float32 has.
        remainder = shift - shift.astype(g.dtype)
        if remainder.any():
            units = g("Sub", units, remainder)
        units = g("Div", units, scale)
    functions = (*network.activations, "identity")
    for coef, intercept, name in zip(coefs, network.intercepts, functions, strict=True):
        units = g.activate(name, g("Gemm", units, coef, intercept))
    return units


def _apply_output(g: Graph, network: Network, logits: str) -> str:
    n_outputs = network.layer_sizes[-1]
    if network.output == "gaussian":
        deviations = g("Exp", _columns(g, logits, n_outputs // 2, n_outputs))
        outputs = g("Concat", _columns(g, logits, 0, n_outputs // 2), deviations, axis=1)
    elif network.output == "sorted":
        outputs = _sorted(g, logits, n_outputs)
    else:
        outputs = g.activate(network.output, logits)
    if network.output_scale is None:
        return outputs
    return g("Add", g("Mul", outputs, network.output_scale), network.output_shift)


def _columns(g: Graph, matrix: str, first: int, end: int) -> str:
    return g("Gather", matrix, g.constant(np.arange(first, end, dtype=np.int64)), axis=1)


def _sorted(g: Graph, matrix: str, n_columns: int) -> str:
    """Sort each row by odd-even transposition sort."""
    positions = np.arange(n_columns, dtype=np.int64)
    for phase in range(n_columns):
        is_left = positions % 2 == phase % 2
        partners = np.clip(np.where(is_left, positions + 1, positions - 1), 0, n_columns - 1)
        others, signs = g("Gather", matrix, g.constant(partners), axis=1), np.where(is_left, 1, -1)
        matrix = g("Mul", g("Min", g("Mul", matrix, signs), g("Mul", others, signs)), signs)
    return matrix


def _classify(g: Graph, model: Any, network: Network, X: str, labels: np.ndarray) -> list[Output]:
    is_linear, n_outputs = isinstance(model, Perceptron), network.layer_sizes[-1]
    logits = add_logits(g, network, X)
    scores = _apply_output(g, network, logits)
    role = "scores" if is_linear else "probabilities"
    if not is_linear and is_multilabel(network.output, n_outputs):
        return multilabel_outputs(g, scores, (n_outputs,))
    decision = scores
    if n_outputs == 1:
        first = g("Neg", scores) if is_linear else g("Sub", 1, scores)
        decision = g("Concat", first, scores, axis=1)
        # The label comes from 1 - p, as in `predict`, but logistic(-a) is more accurate near 0.
        if network.output == "logistic":
            scores = g("Concat", g.activate("logistic", g("Neg", logits)), scores, axis=1)
        else:
            scores = decision
        labels, n_outputs = labels[[0, -1]], 2  # There may be only one class.
    winner = g("ArgMax", decision, axis=1, keepdims=0)  # A tie goes to the first class.
    return [
        Output("label", g("Gather", g.constant(labels), winner), labels.dtype, ()),
        Output(role, scores, g.dtype, (n_outputs,)),
    ]
