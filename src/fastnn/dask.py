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
    from dask import is_dask_collection
    from distributed import Client, get_client
except ImportError as error:
    raise ImportError("fastnn.dask needs Dask: pip install 'dask[complete]'") from error

from fastnn._auto.base import AutoMLP
from fastnn._basics.arrays import as_dense
from fastnn._cluster.chunks import check_dask_matrix
from fastnn._cluster.data import ClusterDataset, in_memory
from fastnn._estimators.base import Estimator
from fastnn._estimators.callbacks import with_callbacks
from fastnn._estimators.data import FitArguments, validation_call
from fastnn._estimators.mlp import BaseMLP
from fastnn._estimators.perceptron import Perceptron

__all__ = ["fit", "predict", "predict_proba"]

_Model = TypeVar("_Model", bound=BaseMLP | Perceptron)

_UNSUPPORTED = {
    "pocket": "It must score all the rows in the middle of an epoch. Try average=True.",
    "lazy_updates": "Averaging the workers' networks updates every weight anyway.",
}


def fit(
    estimator: _Model,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    client: Client | None = None,
    *,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
) -> _Model:
    """Fit an estimator to data that is distributed over a Dask cluster.

    The batch solvers take the same steps as on one machine, up to rounding. Adam and SGD
    repartition the rows among replicas of the network, which are averaged periodically. The
    perceptron runs each epoch on every chunk separately, and then averages the weights.

    Parameters
    ----------
    estimator : MLPClassifier, MLPRegressor or Perceptron
        The estimator to fit. `pocket`, `lazy_updates` and ``missing_targets="ignore"`` are not
        supported.
    X : Dask array or DataFrame of shape (n_samples, n_features)
        The input data. Its chunks may differ in size, be empty, have unknown lengths, or be SciPy
        sparse matrices.
    y : Dask collection or array-like of shape (n_samples,) or (n_samples, n_outputs)
        The labels or target values, matched to the rows of `X` by position.
    sample_weight : Dask collection or array-like of shape (n_samples,), default=None
        The weight of each row.
    client : distributed.Client, default=None
        Client of the cluster. None means the current client.
    X_val : Dask collection or array-like, default=None
        Input data of a validation set, for an MLP. Passing one turns on early stopping, and no rows
        of `X` are set aside. Unless `scoring` is None or ``"loss"``, it must be in local memory.
    y_val : Dask collection or array-like, default=None
        Class labels or target values of the validation set.
    sample_weight_val : Dask collection or array-like, default=None
        Sample weights of the validation set.

    Returns
    -------
    estimator
        The same object, fitted. It does not need the cluster afterwards.

    Raises
    ------
    ValueError
        If the pandas indexes of `X`, `y` and `sample_weight`, or those of the validation set,
        show that their rows do not match by position.
    RuntimeError
        If the cluster loses data that it cannot compute again, or all its workers.
    """
    if not isinstance(estimator, BaseMLP | Perceptron):
        raise TypeError(
            "fastnn.dask.fit takes fastnn's MLPClassifier, MLPRegressor or Perceptron, got "
            f"{type(estimator).__module__}.{type(estimator).__name__}."
        )
    estimator._check_parameters()
    for name, advice in _UNSUPPORTED.items():
        if getattr(estimator, name, False):
            raise ValueError(f"fastnn.dask.fit does not support {name}=True. {advice}")
    if getattr(estimator, "missing_targets", None) == "ignore":
        raise ValueError('fastnn.dask.fit does not support missing_targets="ignore".')
    read = partial(ClusterDataset, client or get_client())
    validation = validation_call(X_val, y_val, sample_weight_val)
    call = FitArguments(
        X, y, sample_weight, _route_validation(estimator, validation, read), read=read
    )
    if isinstance(estimator, Perceptron):
        estimator._fit_call(call)
    else:
        with_callbacks(BaseMLP._fit_call)(estimator, call)
    return estimator


def _route_validation(
    estimator: Any, validation: FitArguments | None, read: Any
) -> FitArguments | None:
    """Arrange for the validation set to be scored where it is: on the workers or in memory."""
    if isinstance(estimator, Perceptron):
        if validation is not None:
            raise ValueError("A Perceptron takes no X_val. Try early_stopping=True.")
        return None
    on_workers = is_dask_collection(validation.X) if validation else estimator.early_stopping
    if on_workers and estimator.scoring not in (None, "loss"):
        raise ValueError(
            f"scoring={estimator.scoring!r} needs all the validation rows in one place. Pass "
            'X_val and y_val as local arrays, or use None or "loss".'
        )
    if validation is None:
        return None
    if on_workers:
        return validation._replace(read=partial(read, suffix="_val"))
    return in_memory(validation)


def predict(estimator: Any, X: Any) -> da.Array:
    """Predict for a Dask collection. The result is computed lazily, one chunk at a time.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator or pipeline. Changing it later does not change the result.
    X : Dask array or DataFrame of shape (n_samples, n_features)
        The input data.

    Returns
    -------
    dask.array.Array
        The predictions, as a dense array with the rows in the order of ``X.compute()``. It has one
        chunk for each chunk of `X`, unless Dask fuses or drops partitions of a DataFrame.
    """
    return _predict_lazily("predict", estimator, X)


def predict_proba(estimator: Any, X: Any) -> da.Array:
    """Predict probabilities for a Dask collection, lazily and one chunk at a time.

    Parameters
    ----------
    estimator : classifier
        A fitted estimator or pipeline. Changing it later does not change the result.
    X : Dask array or DataFrame of shape (n_samples, n_features)
        The input data.

    Returns
    -------
    dask.array.Array of shape (n_samples, n_classes)
        The probabilities, with the same row order and chunks as `predict` returns.
    """
    return _predict_lazily("predict_proba", estimator, X)


def _predict_lazily(method: str, estimator: Any, X: Any) -> da.Array:
    check_is_fitted(estimator)
    X, model = check_dask_matrix(X), deepcopy(estimator)
    # Dask runs a task on each of its own threads.
    model.set_params(**{k: 1 for k in model.get_params() if k.split("__")[-1] == "n_threads"})
    if isinstance(model, BaseMLP):
        # The optimiser's state is large, and prediction does not need it.
        model._fitted_state = model._fitted_state._replace(optimizer=None)

    # Dask's optimiser may fuse or drop partitions, so there need not be `X.npartitions` blocks.
    blocks = np.ravel(X.to_delayed())
    lengths = X.chunks[0] if isinstance(X, da.Array) else (np.nan,) * len(blocks)
    # Predicting one row validates the columns now, and gives the shape and dtype of the result.
    empty = as_dense(getattr(model, method)(_example_row(model, X, blocks)))[:0]
    # As a task of its own, the model is sent to the cluster only once.
    shared = dask.delayed(model, name=f"model-{uuid4().hex}", traverse=False)
    task = dask.delayed(partial(_predict_block, method, empty), name=method)
    chunks = [
        da.from_delayed(task(shared, block), (length, *empty.shape[1:]), meta=empty)
        for block, length in zip(blocks, lengths, strict=True)
    ]
    return da.concatenate(chunks)


def _example_row(model: Any, X: Any, blocks: Any) -> Any:
    """Return a dummy row for a fastnn model, or a real one for others, whose input is unknown."""
    if not isinstance(model, Estimator):
        for block in blocks:
            if (row := block[:1].compute()).shape[0]:
                break
        return row
    is_auto = isinstance(model, AutoMLP)  # It accepts a missing value in any column.
    n_features = len(X.columns) if hasattr(X, "columns") else X.shape[1]
    row = np.full((1, n_features), np.nan if is_auto else 0)
    if isinstance(X, da.Array):
        return row if is_auto else row.astype(X.dtype)
    from pandas import DataFrame

    numeric = {name: t for name, t in X.dtypes.items() if t.kind in "biuf" and not is_auto}
    return DataFrame(row, columns=X.columns, dtype=float).astype(numeric)


def _predict_block(method: str, empty: Any, model: Any, block: Any) -> Any:
    return as_dense(getattr(model, method)(block)) if block.shape[0] else empty
