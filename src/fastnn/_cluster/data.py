"""A call's Dask collections, checked on the workers."""

from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
from distributed import Client
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.base import is_classifier

from fastnn._basics.arrays import as_numbers, as_sample_weight, is_sparse
from fastnn._cluster.backend import Cluster
from fastnn._cluster.chunks import aligned
from fastnn._cluster.indexes import check_indexes, has_index, summarize_index
from fastnn._cluster.shards import Shard, Shards, joined
from fastnn._cluster.tasks import apply, fetch
from fastnn._estimators.data import Dataset, FitArguments
from fastnn._estimators.inputs import learn_columns, training_rows, with_contiguous_rows
from fastnn._estimators.labels import check_y, class_numbers, find_classes
from fastnn._estimators.output_encoding import OutputEncoding
from fastnn._train.batch import BATCH_SOLVERS

# A shard's term of a gradient costs as much as some hundred rows, so batch solvers join small ones.
_LEAST_ROWS, _LEAST_ENTRIES = 1024, 2**21  # either is enough


class _Survey(NamedTuple):
    dtype: np.dtype
    n_features: int
    labels: NDArray[Any]  # one row of y for each class, or else one of zeros
    counts: NDArray[Any]  # of the rows that each stands for
    weights: NDArray[Any]  # of those rows, summed
    is_sparse: bool


class ClusterDataset(Dataset):
    """Its `X` and `y` are a digest: the columns and dtype, and each shard's distinct labels.

    `X` is sparse if any shard is.
    """

    def __init__(
        self, client: Client, estimator: Any, call: FitArguments, new: bool, suffix: str = ""
    ) -> None:
        self._client = client
        blank = type(estimator)()  # what the checks need of it, without its weights or callbacks
        chunks = aligned(client, _named(call, suffix))
        self._futures = apply(client, partial(_check, blank), *chunks)
        surveys = fetch(
            client, apply(client, partial(_survey, is_classifier(estimator)), self._futures)
        )
        if len({(survey.n_features, survey.labels.shape[1:]) for survey in surveys}) > 1:
            raise ValueError("The chunks of X, and those of y, must all have the same columns.")
        labels = np.concatenate([survey.labels for survey in surveys])
        dtype = np.result_type(*{survey.dtype for survey in surveys})
        columns: Any = np.broadcast_to(dtype.type(0), (len(labels), surveys[0].n_features))
        if hasattr(call.X, "columns"):
            from pandas import DataFrame

            columns = DataFrame(columns, columns=call.X.columns)
        elif any(survey.is_sparse for survey in surveys):
            columns = csr_array(columns.shape, dtype=dtype)
        super().__init__(estimator, FitArguments(columns, labels, None, call.validation), new)
        self.counts = np.concatenate([survey.counts for survey in surveys])
        self.label_weights = np.concatenate([survey.weights for survey in surveys])
        if getattr(estimator, "solver", None) in BATCH_SOLVERS:
            self._join_small(surveys)

    def _join_small(self, surveys: list[_Survey]) -> None:
        least = max(min(_LEAST_ROWS, _LEAST_ENTRIES // surveys[0].n_features), 1)
        sizes = np.array([survey.counts.sum() for survey in surveys])
        numbers = (sizes.cumsum() - sizes) // least  # the same for chunks that start close together
        groups = np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(numbers)) + 1)
        parts = ([self._futures[i] for i in group] for group in groups)
        submit = partial(self._client.submit, joined, pure=False)
        self._futures = [submit(*part) if part[1:] else part[0] for part in parts]

    def backend(self, encoding: OutputEncoding, dtype: np.dtype, n_threads: int | None) -> Cluster:
        """Check the values on the workers, and return the back end that trains on them there."""
        checked, self._futures = self._futures, []  # so that the workers can drop them
        encoded = apply(self._client, partial(_encode, self.name, encoding, dtype), checked)
        return Cluster(Shards(self._client, encoded))


def in_memory(validation: FitArguments) -> FitArguments:
    """Bring the targets and weights to an `X_val` that is in this process, and check the rows."""
    y, weights = (
        values.compute() if dask.is_dask_collection(values) else values
        for values in (validation.y, validation.weights)
    )
    validation = validation._replace(y=y, weights=weights)
    named = _named(validation, "_val").items()
    indexed = {name: values for name, values in named if has_index(values)}
    if len(indexed) > 1 and len(set(map(len, indexed.values()))) == 1:  # `Dataset` checks lengths
        check_indexes({name: [summarize_index(values)] for name, values in indexed.items()})
    return validation


def _named(call: FitArguments, suffix: str) -> dict[str, Any]:
    return {f"X{suffix}": call.X, f"y{suffix}": call.y, f"sample_weight{suffix}": call.weights}


def _check(estimator: Any, X: Any, y: Any, weights: Any) -> Shard:
    X = with_contiguous_rows(learn_columns(estimator, X)[0])
    n_rows = X.shape[0]
    y = check_y(estimator, y, n_rows)
    if weights is not None:
        weights = as_numbers(weights, "sample_weight")
        if weights.ndim == 2:
            raise ValueError("fastnn.dask.fit takes a sample_weight for each row, not each target.")
        if weights.any() or weights.shape not in ((), (n_rows,)):
            weights = np.ascontiguousarray(as_sample_weight(weights, n_rows))
        else:
            weights = np.zeros(n_rows)
    return Shard(X, y, weights)


def _survey(classifies: bool, shard: Shard) -> _Survey:
    if classifies and shard.y.ndim == 1:
        labels = find_classes(shard.y)
        numbers = class_numbers(labels, shard.y)
    else:
        labels, numbers = np.zeros((1, *shard.y.shape[1:])), np.zeros(len(shard.y), np.intp)
    counts, weights = np.bincount(numbers), np.bincount(numbers, shard.weights)
    return _Survey(shard.X.dtype, shard.X.shape[1], labels, counts, weights, is_sparse(shard.X))


def _encode(name: str, encoding: OutputEncoding, dtype: np.dtype, shard: Shard) -> Shard:
    training_rows(name, shard.X, dtype)  # refuses values that are not finite
    return Shard(shard.X, *encoding.encode(shard.y, shard.weights, dtype))
