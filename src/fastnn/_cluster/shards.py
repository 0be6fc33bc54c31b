"""The checked rows on the workers, and the little that the client knows of them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, Future
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier

from fastnn._arrays import Floats, MatrixLike, as_numbers, as_sample_weight
from fastnn._cluster.chunks import aligned
from fastnn._cluster.tasks import apply, fetch, total
from fastnn._estimators.inputs import check_inputs, with_contiguous_rows
from fastnn._estimators.labels import check_y, class_numbers, find_classes


class Shard(NamedTuple):
    """One chunk, as plain arrays that a worker can spill or pass on."""

    X: MatrixLike
    y: NDArray[Any]
    weights: NDArray[np.float64] | None


class _Survey(NamedTuple):
    dtype: np.dtype
    n_features: int
    labels: NDArray[Any]  # one row of y for each class, or else one of zeros
    counts: NDArray[Any]


class Shards:
    """The training data of one call. Making it checks all that needs no model.

    `X` and `y` are a tiny stand-in with the data's columns, dtype and classes. From it an
    estimator's own checks learn what they would from the whole.
    """

    def __init__(self, client: Client, estimator: Any, X: Any, y: Any, sample_weight: Any) -> None:
        self._client = client
        chunks = aligned(client, X, y, sample_weight)
        self._futures: list[Future] = apply(client, partial(_check, clone(estimator)), *chunks)
        surveys = self.each(partial(_survey, is_classifier(estimator)))
        if len({(survey.n_features, survey.labels.shape[1:]) for survey in surveys}) > 1:
            raise ValueError("The chunks of X, and those of y, must all have the same columns.")
        self.y = np.concatenate([survey.labels for survey in surveys])
        self._counts = np.concatenate([survey.counts for survey in surveys])
        self.n_rows = int(self._counts.sum())
        dtype = np.result_type(*{survey.dtype for survey in surveys})
        self.X = np.broadcast_to(dtype.type(0), (len(self.y), surveys[0].n_features))
        if hasattr(X, "columns"):
            from pandas import DataFrame

            self.X = DataFrame(self.X, columns=X.columns)

    def balanced_weights(self, classes: NDArray[Any]) -> Floats:
        """Return the factors of ``class_weight="balanced"``, from the counts in all the shards."""
        counts = np.bincount(class_numbers(classes, self.y), self._counts)
        return self.n_rows / (len(classes) * counts)

    def encode(self, function: Callable[[Shard], Shard]) -> None:
        """Put the shards in their final form, and drop those that have no weight."""
        futures = self._futures = apply(self._client, function, self._futures)
        sizes, weights = np.array(self.each(_measure)).T
        as_sample_weight(weights, len(weights))  # one shard may weigh nothing, but not all
        self._futures = [future for future, w in zip(futures, weights, strict=True) if w]
        self.sizes = sizes[weights > 0].astype(int)
        self.total_weight = float(weights.sum())
        self.shares = weights[weights > 0] / self.total_weight

    def each(self, function: Callable[[Shard], Any]) -> list[Any]:
        """Return a function's result for every shard."""
        return fetch(self._client, apply(self._client, function, self._futures))

    def total(self, function: Callable[..., tuple[Any, ...]], *columns: Any) -> tuple[Any, ...]:
        """Sum ``function(shard, its share of the weight, its item of each column)``."""
        lists = [column.tolist() for column in (self.shares, *columns)]
        return total(self._client, apply(self._client, function, self._futures, *lists))

    def seeds(self, stream: np.random.RandomState) -> NDArray[Any]:
        """Draw a seed for each shard, so that a task which is run again gives the same result."""
        return stream.randint(2**31 - 1, size=len(self._futures))


def _check(estimator: Any, X: Any, y: Any, weights: Any) -> Shard:
    X = with_contiguous_rows(check_inputs(clone(estimator), X, reset=True))
    n_rows = X.shape[0]
    y = check_y(estimator, y, n_rows, many_columns=hasattr(estimator, "hidden_layer_sizes"))
    if weights is not None:
        weights = as_numbers(weights, "sample_weight")
        if weights.any() or weights.shape not in ((), (n_rows,)):
            weights = np.ascontiguousarray(as_sample_weight(weights, n_rows))
        else:
            weights = np.zeros(n_rows)
    return Shard(X, y, weights)


def _survey(classifies: bool, shard: Shard) -> _Survey:
    if classifies and shard.y.ndim == 1:
        labels = find_classes(shard.y)
        counts = np.bincount(class_numbers(labels, shard.y))
    else:
        labels, counts = np.zeros((1, *shard.y.shape[1:])), np.array([len(shard.y)])
    return _Survey(shard.X.dtype, shard.X.shape[1], labels, counts)


def _measure(shard: Shard) -> tuple[int, float]:
    return len(shard.y), len(shard.y) if shard.weights is None else shard.weights.sum()
