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
        Each column's contribution to each row. The last axis is for classes, labels, targets or
        quantiles, and is absent for one target or for two classes.
    base_values : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        The mean output over the background rows, repeated for each row.
    data : ndarray of shape (n_samples, n_features)
        A copy of the rows. It holds objects unless they are a table of numbers.
    feature_names : list of str
        The names of the columns, or ``"x0"``, ``"x1"`` and so on if they have none.
    output_names : list of str or None
        The classes, or else the outputs' positions. It is None if there is no axis of outputs.
    display_data : ndarray or None
        If `data` holds objects, the same with text for any that are not numbers, such as dates.
        shap's plots use it for their labels.
    """

    __module__ = "fastnn"

    values: Floats
    base_values: Floats
    data: NDArray[Any]
    feature_names: list[str]
    output_names: list[str] | None = None
    display_data: NDArray[Any] | None = None


def explain(model: Any, X: MatrixLike, background: MatrixLike) -> Explanation:
    """Divide each prediction among the columns, by Deep SHAP.

    This is DeepLIFT's rescale rule averaged over the background rows, which approximates Shapley
    values. A row's base value plus its contributions is what ``predict`` returns for a regressor.
    For a classifier it is the logit: the log-odds of the second of two classes or of each label,
    or else scores whose softmax is ``predict_proba``.

    Parameters
    ----------
    model : fitted MLP, AutoMLP, BayesianMLPRegressor or Network
        A `Network` counts as a classifier if its output is logistic, softmax or step.
    X : table of shape (n_samples, n_features)
        The rows to explain, in any form that the model's ``predict`` takes.
    background : table of shape (n_background, n_features)
        The rows to compare them with, such as 100 random training rows. The time is proportional
        to their number.

    Returns
    -------
    Explanation
    """
    graph = _graph_of(model)
    rows = graph.check(X, "X")
    try:
        others = graph.check(background, "background")
    except ValueError as error:
        error.add_note("This is about the argument `background`.")  # The checks call any table X.
        raise
    if rows.names and others.names and rows.names != others.names:
        raise ValueError("X and background must have the same columns, in the same order.")
    n_outputs = len(graph.readout)
    check_fits(8 * rows.n_rows * graph.n_columns * (n_outputs + 1), "The explanation")
    with np.errstate(all="ignore"):
        values, base = graph.contributions(rows, others)
        if not np.isfinite(values.sum() + base.sum()):
            raise ValueError(
                "Cannot explain these rows: the model's output is not finite for some."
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
