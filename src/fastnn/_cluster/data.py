"""Validating the Dask collections that are passed to `fit`, on the workers."""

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
from fastnn._cluster.chunks import align_chunks
from fastnn._cluster.indexes import check_indexes, has_index, summarize_index
from fastnn._cluster.shards import Shard, Shards, concatenate
from fastnn._cluster.tasks import apply, fetch
from fastnn._estimators.data import Dataset, FitArguments
from fastnn._estimators.inputs import learn_columns, training_rows, with_contiguous_rows
from fastnn._estimators.labels import check_y, class_numbers, find_classes
from fastnn._estimators.output_encoding import OutputEncoding
from fastnn._train.batch import BATCH_SOLVERS

# Evaluating a shard has an overhead of some hundred rows, so batch solvers merge small shards
# until they reach either of these sizes.
_MIN_ROWS, _MIN_ENTRIES = 1024, 2**21


class _ShardSummary(NamedTuple):
    dtype: np.dtype
    n_features: int
    labels: NDArray[Any]  # the distinct classes, or a single row of zeros if y holds no classes
    counts: NDArray[Any]  # the number of rows with each label
    weights: NDArray[Any]  # the total sample weight of each label
    is_sparse: bool


class ClusterDataset(Dataset):
    """A `Dataset` whose rows stay on the workers.

    `X` is a placeholder with the data's columns and dtype, and is sparse if any shard is. `y`
    lists the distinct labels of each shard.
    """

    def __init__(
        self, client: Client, estimator: Any, call: FitArguments, new: bool, suffix: str = ""
    ) -> None:
        self._client = client
        unfitted = type(estimator)()  # The workers need neither its weights nor its callbacks.
        chunks = align_chunks(client, _named(call, suffix))
        self._futures = apply(client, partial(_check, unfitted), *chunks)
        summarize = partial(_summarize, is_classifier(estimator))
        summaries = fetch(client, apply(client, summarize, self._futures))
        if len({(summary.n_features, summary.labels.shape[1:]) for summary in summaries}) > 1:
            raise ValueError("The chunks of X, and those of y, must all have the same columns.")
        labels = np.concatenate([summary.labels for summary in summaries])
        dtype = np.result_type(*{summary.dtype for summary in summaries})
        columns: Any = np.broadcast_to(dtype.type(0), (len(labels), summaries[0].n_features))
        if hasattr(call.X, "columns"):
            from pandas import DataFrame

            columns = DataFrame(columns, columns=call.X.columns)
        elif any(summary.is_sparse for summary in summaries):
            columns = csr_array(columns.shape, dtype=dtype)
        super().__init__(estimator, FitArguments(columns, labels, None, call.validation), new)
        self.counts = np.concatenate([summary.counts for summary in summaries])
        self.label_weights = np.concatenate([summary.weights for summary in summaries])
        if getattr(estimator, "solver", None) in BATCH_SOLVERS:
            self._merge_small_shards(summaries)

    def _merge_small_shards(self, summaries: list[_ShardSummary]) -> None:
        min_rows = max(min(_MIN_ROWS, _MIN_ENTRIES // summaries[0].n_features), 1)
        sizes = np.array([summary.counts.sum() for summary in summaries])
        group_ids = (sizes.cumsum() - sizes) // min_rows
        groups = np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(group_ids)) + 1)
        parts = ([self._futures[i] for i in group] for group in groups)
        submit = partial(self._client.submit, concatenate, pure=False)
        self._futures = [submit(*part) if part[1:] else part[0] for part in parts]

    def backend(self, encoding: OutputEncoding, dtype: np.dtype, n_threads: int | None) -> Cluster:
        """Check the values on the workers, and return the back end that trains on them there."""
        checked, self._futures = self._futures, []  # This lets the workers free them.
        encoded = apply(self._client, partial(_encode, self.name, encoding, dtype), checked)
        return Cluster(Shards(self._client, encoded))


def in_memory(validation: FitArguments) -> FitArguments:
    """Fetch the targets and weights of an in-memory `X_val`, and check that the indexes match."""
    y, weights = (
        values.compute() if dask.is_dask_collection(values) else values
        for values in (validation.y, validation.weights)
    )
    validation = validation._replace(y=y, weights=weights)
    named = _named(validation, "_val").items()
    indexed = {name: values for name, values in named if has_index(values)}
    # Unequal lengths are left for `Dataset` to report.
    if len(indexed) > 1 and len(set(map(len, indexed.values()))) == 1:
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
            raise ValueError(
                "fastnn.dask.fit supports a sample_weight for each row, but not for each target."
            )
        if weights.any() or weights.shape not in ((), (n_rows,)):
            weights = np.ascontiguousarray(as_sample_weight(weights, n_rows))
        else:
            weights = np.zeros(n_rows)
    return Shard(X, y, weights)


def _summarize(is_classification: bool, shard: Shard) -> _ShardSummary:
    if is_classification and shard.y.ndim == 1:
        labels = find_classes(shard.y)
        numbers = class_numbers(labels, shard.y)
    else:
        labels, numbers = np.zeros((1, *shard.y.shape[1:])), np.zeros(len(shard.y), np.intp)
    counts, weights = np.bincount(numbers), np.bincount(numbers, shard.weights)
    X = shard.X
    return _ShardSummary(X.dtype, X.shape[1], labels, counts, weights, is_sparse(X))


def _encode(name: str, encoding: OutputEncoding, dtype: np.dtype, shard: Shard) -> Shard:
    training_rows(name, shard.X, dtype)  # This raises if a value is not finite.
    return Shard(shard.X, *encoding.encode(shard.y, shard.weights, dtype))
