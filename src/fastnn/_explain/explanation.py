"""The function `explain`, and its result."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from fastnn._auto.base import AutoMLP
from fastnn._basics.arrays import Floats, MatrixLike
from fastnn._basics.memory import check_fits
from fastnn._estimators.bayesian import BayesianMLPRegressor
from fastnn._estimators.caller import warn
from fastnn._estimators.mlp import BaseMLP
from fastnn._explain.auto import AutoGraph
from fastnn._explain.graph import Graph
from fastnn._explain.mlp import MLPGraph
from fastnn._model.network import Network

_as_label = np.frompyfunc(lambda cell: cell if isinstance(cell, Real) else str(cell), 1, 1)


@dataclass(eq=False)
class Explanation:
    """The result of `explain`. ``shap.Explanation(**vars(explanation))`` converts it for shap.

    Attributes
    ----------
    values : ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_outputs)
        Contribution of each feature to each prediction. The third axis runs over the classes,
        labels, targets or quantiles. It is absent for a single target and for binary
        classification.
    base_values : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        The mean output over the background rows, repeated for each row.
    data : ndarray of shape (n_samples, n_features)
        A copy of the rows that were explained. Its dtype is object unless all columns are numeric.
    feature_names : list of str
        The names of the columns, or ``"x0"``, ``"x1"`` and so on if they have none.
    output_names : list of str or None
        Class labels of a classifier, or indices of the outputs of a regressor. It is None if
        `values` has only two axes.
    display_data : ndarray or None
        A copy of `data` in which non-numeric values, such as dates, are strings. shap's plots use
        it for their labels. It is None if `data` is numeric.
    """

    __module__ = "fastnn"

    values: Floats
    base_values: Floats
    data: NDArray[Any]
    feature_names: list[str]
    output_names: list[str] | None = None
    display_data: NDArray[Any] | None = None


def explain(model: Any, X: MatrixLike, background: MatrixLike) -> Explanation:
    """Compute the contribution of each feature to each prediction, with Deep SHAP.

    The contributions approximate Shapley values, by averaging DeepLIFT's rescale rule over the
    background rows. For a regressor, a row's base value and contributions add up to its prediction.
    For a classifier, they add up to its logits. These are the log-odds of the positive class or of
    each label or, with three or more classes, scores whose softmax is ``predict_proba``.

    Parameters
    ----------
    model : fitted MLP, AutoMLP, BayesianMLPRegressor or Network
        The model to explain. A `Network` is treated as a classifier if its output is logistic,
        softmax or step.
    X : table of shape (n_samples, n_features)
        The rows to explain, in any form that the model's ``predict`` takes.
    background : table of shape (n_background, n_features)
        Reference rows with which `X` is compared, such as 100 random training rows. The running
        time is proportional to their number.

    Returns
    -------
    Explanation

    Examples
    --------
    >>> from fastnn import MLPRegressor, explain
    >>> model = MLPRegressor.from_weights([[[2.0], [-1.0]]], [[5.0]])  # y = 2 x0 - x1 + 5
    >>> explanation = explain(model, [[3, 1]], background=[[0, 0]])
    >>> explanation.base_values, explanation.values
    (array([5.]), array([[ 6., -1.]]))
    """
    graph = _graph_of(model)
    rows = graph.check(X, "X")
    try:
        others = graph.check(background, "background")
    except ValueError as error:
        error.add_note(
            "This error refers to the argument `background`."
        )  # The checks call any table X.
        raise
    if rows.names and others.names and rows.names != others.names:
        raise ValueError("X and background must have the same columns, in the same order.")
    n_outputs = len(graph.readout)
    check_fits(8 * rows.n_rows * graph.n_columns * (n_outputs + 1), "The explanation")
    with np.errstate(all="ignore"):
        values, base = graph.contributions(rows, others)
        if not np.isfinite(values.sum() + base.sum()):
            raise ValueError(
                "Cannot explain these rows: the model's output is not finite for some of them."
            )
    for message in getattr(graph, "warnings", {}).values():
        warn(message)

    data, base_values = graph.cells(rows), np.tile(base, (rows.n_rows, 1))
    names = [str(name) for name in rows.names or (f"x{j}" for j in range(graph.n_columns))]
    shown = _as_label(data) if data.dtype == object else None
    # As in `predict`, a list of quantiles keeps its axis even if it has only one.
    if n_outputs == 1 and not graph.has_quantiles:
        return Explanation(values[:, :, 0], base_values[:, 0], data, names, None, shown)
    outputs = getattr(model, "classes_", range(n_outputs))
    return Explanation(values, base_values, data, names, list(map(str, outputs)), shown)


def _graph_of(model: Any) -> Graph:
    if isinstance(model, Network):
        return MLPGraph(model, [model])
    if not isinstance(model, BaseMLP | BayesianMLPRegressor | AutoMLP):
        raise TypeError(
            "explain takes fastnn's MLP and AutoMLP estimators or a Network, but got a "
            f"{type(model).__name__}. For a pipeline or a search, pass the estimator inside it, "
            "with the rows as that estimator receives them."
        )
    check_is_fitted(model)
    if isinstance(model, AutoMLP):
        return AutoGraph(model)
    if isinstance(model, BaseMLP):
        return MLPGraph(model, [model.network_])
    return MLPGraph(model, [posterior.network for posterior in model._fitted_state.posteriors])
