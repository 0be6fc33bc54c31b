"""Training and predicting on a Dask cluster. Rows stay on the workers."""

from copy import deepcopy
from functools import partial
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
from sklearn.utils.validation import check_is_fitted

try:
    import dask
    import dask.array as da
    from distributed import Client, get_client
except ImportError as error:
    raise ImportError("fastnn.dask needs Dask: pip install 'dask[complete]'") from error

from fastnn._basics.arrays import as_dense
from fastnn._cluster.chunks import by_rows
from fastnn._cluster.data import ClusterData
from fastnn._estimators.data import Call
from fastnn._estimators.mlp import BaseMLP
from fastnn._estimators.perceptron import Perceptron
from fastnn._estimators.sklearn_private import has_callbacks

__all__ = ["fit", "predict", "predict_proba"]

_Model = TypeVar("_Model", bound=BaseMLP | Perceptron)

_REFUSED = {
    "early_stopping": "Score held-out data between fits with warm_start=True instead.",
    "pocket": "It counts errors on all the rows in the middle of an epoch. Try average=True.",
    "lazy_updates": "Averaging the workers' weights would touch them all.",
}


def fit(
    estimator: _Model, X: Any, y: Any, sample_weight: Any = None, client: Client | None = None
) -> _Model:
    """Train an estimator on data that is spread over a cluster.

    The batch solvers take the steps that they would on one machine, up to rounding. Adam, SGD
    and the perceptron run each epoch on every chunk apart, and then average the results.

    Parameters
    ----------
    estimator : MLPClassifier, MLPRegressor or Perceptron
        It may not have `early_stopping`, `pocket` or callbacks.
    X : Dask array or DataFrame of shape (n_samples, n_features)
        The inputs. Chunks may be uneven, empty, of unknown length, or SciPy sparse.
    y : Dask collection or array-like of shape (n_samples,) or (n_samples, n_outputs)
        The labels or target values, matched to the rows of `X` by position.
    sample_weight : Dask collection or array-like of shape (n_samples,), default=None
        The weight of each row.
    client : distributed.Client, default=None
        None means the current one.

    Returns
    -------
    estimator
        The same object, fitted. It keeps no link to the cluster.

    Raises
    ------
    RuntimeError
        If the cluster loses data that it cannot compute again, or all its workers.
    """
    _check_kind(estimator)
    estimator._check_parameters()
    for name, advice in _REFUSED.items():
        if getattr(estimator, name, False):
            raise ValueError(f"fastnn.dask.fit does not support {name}=True. {advice}")
    if getattr(estimator, "missing_targets", None) == "ignore":
        raise ValueError('fastnn.dask.fit does not support missing_targets="ignore".')
    if has_callbacks(estimator):
        raise ValueError("fastnn.dask.fit does not support callbacks. Try verbose=True.")
    estimator._fit_call(
        Call(X, y, sample_weight, read=partial(ClusterData, client or get_client()))
    )
    return estimator


def predict(estimator: BaseMLP | Perceptron, X: Any) -> da.Array:
    """Predict lazily, a chunk at a time.

    Parameters
    ----------
    estimator : MLPClassifier, MLPRegressor or Perceptron
        A fitted one. Changing it later does not change the result.
    X : Dask array or DataFrame of shape (n_samples, n_features)
        The inputs.

    Returns
    -------
    dask.array.Array
        What the estimator's `predict` gives, always dense, with the rows chunked as in `X`.
    """
    return _lazily("predict", estimator, X)


def predict_proba(estimator: BaseMLP, X: Any) -> da.Array:
    """Predict probabilities lazily, a chunk at a time.

    Parameters
    ----------
    estimator : MLPClassifier
        A fitted one. Changing it later does not change the result.
    X : Dask array or DataFrame of shape (n_samples, n_features)
        The inputs.

    Returns
    -------
    dask.array.Array of shape (n_samples, n_classes)
        With the rows chunked as in `X`.
    """
    return _lazily("predict_proba", estimator, X)


def _check_kind(estimator: Any) -> None:
    if not isinstance(estimator, BaseMLP | Perceptron):
        raise TypeError(
            "fastnn.dask takes fastnn's MLPClassifier, MLPRegressor or Perceptron, got "
            f"{type(estimator).__module__}.{type(estimator).__name__}."
        )


def _lazily(method: str, estimator: Any, X: Any) -> da.Array:
    _check_kind(estimator)
    check_is_fitted(estimator)
    X, model = by_rows(X), deepcopy(estimator)
    if isinstance(model, BaseMLP):
        model.n_threads = 1  # Dask runs a task on each of its own threads
        model._learnt = model._learnt._replace(optimizer=None)  # large, and of no use there

    # One row of zeros checks the columns now, and shows the shape and type of the answer.
    if isinstance(X, da.Array):
        row, lengths = np.zeros((1, X.shape[1]), X.dtype), X.chunks[0]
    else:
        from pandas import DataFrame

        row = DataFrame(np.zeros((1, len(X.columns))), columns=X.columns)
        row = row.astype({name: t for name, t in X.dtypes.items() if t.kind in "biuf"})
        lengths = (np.nan,) * X.npartitions
    empty = as_dense(getattr(model, method)(row))[:0]

    shared = dask.delayed(model, name=f"model-{uuid4().hex}", traverse=False)  # sent only once
    answer = dask.delayed(partial(_answer, method, empty), name=method)
    return da.concatenate(
        [
            da.from_delayed(answer(shared, block), (length, *empty.shape[1:]), meta=empty)
            for block, length in zip(np.ravel(X.to_delayed()), lengths, strict=True)
        ]
    )


def _answer(method: str, empty: Any, model: Any, block: Any) -> Any:
    return as_dense(getattr(model, method)(block)) if block.shape[0] else empty
