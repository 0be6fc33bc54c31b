"""Copying a fitted scikit-learn model into the fastnn estimator of the same name."""

from copy import deepcopy
from typing import Any

import numpy as np
from sklearn import linear_model, neural_network
from sklearn.utils.validation import check_is_fitted

from fastnn._estimators.classifier import MLPClassifier
from fastnn._estimators.fitted import untrained_attributes
from fastnn._estimators.output_encoding import is_multilabel, sparse_kind
from fastnn._estimators.perceptron import Perceptron
from fastnn._estimators.regressor import MLPRegressor
from fastnn._estimators.sklearn_private import label_binarizer
from fastnn._estimators.to_sklearn import shared_attributes
from fastnn._estimators.transaction import commit
from fastnn._model.network import Network

_FASTNN_CLASSES: dict[type, type] = {
    neural_network.MLPClassifier: MLPClassifier,
    neural_network.MLPRegressor: MLPRegressor,
    linear_model.Perceptron: Perceptron,
}


def from_sklearn(fitted: Any) -> Any:
    """Convert a fitted scikit-learn model to the fastnn estimator of the same name.

    Parameters
    ----------
    fitted : MLPClassifier, MLPRegressor or Perceptron of scikit-learn
        The model to convert. It is copied, and is not changed.

    Returns
    -------
    MLPClassifier, MLPRegressor or Perceptron
        A model with the same parameters and predictions. Further training starts with a new
        optimiser.

    Examples
    --------
    >>> from sklearn.linear_model import Perceptron
    >>> import fastnn
    >>> original = Perceptron().fit([[-1], [1]], ["no", "yes"])
    >>> fastnn.from_sklearn(original).predict([[2]]).tolist()
    ['yes']
    """
    if type(fitted) not in _FASTNN_CLASSES:
        raise TypeError(
            "from_sklearn takes scikit-learn's own MLPClassifier, MLPRegressor or Perceptron, "
            f"not {type(fitted).__module__}.{type(fitted).__name__}."
        )
    model = _FASTNN_CLASSES[type(fitted)](**deepcopy(fitted.get_params()))
    if isinstance(model, Perceptron):
        check_is_fitted(fitted, "coef_")
        history = {"n_mistakes_": 0, "mistake_curve_": [], "t_": 1.0}
        commit(model, history | shared_attributes(fitted))
        return model

    check_is_fitted(fitted, "coefs_")
    output, n_outputs, container = fitted.out_activation_, fitted.n_outputs_, None
    network = Network.from_weights(fitted.coefs_, fitted.intercepts_, fitted.activation, output)
    if isinstance(model, MLPClassifier) and is_multilabel(output, n_outputs):
        container = sparse_kind(label_binarizer(fitted).inverse_transform(np.zeros((1, n_outputs))))
    commit(model, untrained_attributes(network, container) | shared_attributes(fitted))
    return model
