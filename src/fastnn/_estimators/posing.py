"""From an MLP's parameters and the user's data to a problem for the solvers."""

from abc import ABCMeta, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastnn import _core
from fastnn._arrays import FLOAT32, Floats, MatrixLike, as_sample_weight, is_sparse, working_dtype
from fastnn._estimators.fitted import NetworkEstimator
from fastnn._estimators.inputs import check_inputs, training_rows
from fastnn._estimators.parameters import hidden_sizes
from fastnn._examples import Examples
from fastnn._memory import check_fits
from fastnn._network import Network, count_weights
from fastnn._objective import check_dense
from fastnn._problem import Loss, Problem
from fastnn._scaling import Scaling
from fastnn._solvers.batch import BATCH_SOLVERS

_MOST_MEAN_PER_DEVIATION = 1e5


class Data(NamedTuple):
    """The arguments of a call."""

    X: MatrixLike
    y: Any
    sample_weight: Any
    partial: bool = False  # whether this may be a sample that lacks some classes
    classes: Any = None


class Targets(NamedTuple):
    """Checked targets, and the output layer that matches them."""

    given: NDArray[Any]  # the labels or values, as an array
    encoded: NDArray[Any]
    output: str
    n_outputs: int
    weights: Floats | None = None  # of each row's class


class ProblemPoser(NetworkEstimator, metaclass=ABCMeta):
    """Checks the data against the parameters and the fitted model."""

    @abstractmethod
    def _learn_targets(self, data: Data, n_rows: int, dtype: np.dtype, continuing: bool) -> Targets:
        """Check y for training, and set the attributes that describe it."""

    @abstractmethod
    def _read_targets(self, y: Any, n_rows: int, network: Network) -> Targets:
        """Check y against a network and those attributes."""

    @abstractmethod
    def _loss(self) -> Loss:
        """Return the error function that the parameters ask for."""

    def _pose(
        self, data: Data, continuing: bool, stream: np.random.RandomState
    ) -> tuple[Problem, Data]:
        """Return the problem to train on, and the data as checked arrays."""
        network = self._current_network() if continuing else None
        X = check_inputs(self, data.X, reset=not continuing or self._meets_first_names(data.X))
        if self.dtype is not None:
            dtype = np.dtype(self.dtype)
        else:
            dtype = working_dtype(X.dtype) if network is None else network.dtype
        inputs = training_rows(self, X, dtype)
        targets = self._learn_targets(data, inputs.n_rows, dtype, continuing)
        examples = _examples(inputs, targets, data.sample_weight)

        sizes = (inputs.n_columns, *hidden_sizes(self.hidden_layer_sizes), targets.n_outputs)
        if self.solver == "lm":
            check_dense(count_weights(sizes), 'solver="lm"', '"lbfgs" or "newton-cg"')
        if network is None:
            network = self._new_network(sizes, targets.output, dtype, stream)
            if self.standardize:
                network._inputs = Scaling.of(X, "X", examples.weights)
                if targets.output == "identity":
                    network._outputs = Scaling.of(targets.encoded, "y", examples.weights)
        network._check_differentiable()
        if continuing:
            self._check_unchanged(network, sizes, targets.output, dtype)
        problem = Problem(network, examples, self.alpha, None, self.n_threads, self._loss())
        return problem, Data(X, targets.given, data.sample_weight)

    def _meets_first_names(self, X: MatrixLike) -> bool:
        """Say whether a model that was built from weights is first trained on a data frame."""
        fitted = self.__dict__
        is_blank = fitted.get("n_iter_") == 0 and "feature_names_in_" not in fitted
        return is_blank and hasattr(X, "columns")

    def _pose_fitted(self, data: Data, network: Network) -> tuple[Problem, Data]:
        """Do the same for other data than the network's own, and change nothing."""
        X = check_inputs(self, data.X, reset=False)
        inputs = training_rows(self, X, network.dtype)
        targets = self._read_targets(data.y, inputs.n_rows, network)
        examples = _examples(inputs, targets, data.sample_weight)
        problem = Problem(network, examples, self.alpha, None, self.n_threads, self._loss())
        return problem, Data(X, targets.given, data.sample_weight)

    def _fitted_problem(self, X: MatrixLike, y: Any, sample_weight: Any) -> Problem:
        """Return the problem that the fitted model poses on some data."""
        return self._pose_fitted(Data(X, y, sample_weight), self._current_network())[0]

    def _restarted(self, problem: Problem, stream: np.random.RandomState) -> Problem:
        """Return the same problem from new random weights."""
        old = problem.network
        new = self._new_network(old.layer_sizes, old.output, old.dtype, stream)
        return problem._replace(network=old._with_weights(new.weights))

    def _new_network(
        self, sizes: tuple[int, ...], output: str, dtype: np.dtype, stream: np.random.RandomState
    ) -> Network:
        n_weights = count_weights(sizes)
        # Weights, moments and gradient, flat and padded; or L-BFGS's history, in float64.
        bytes_each = 35 * 8 if self.solver in BATCH_SOLVERS else 8 * dtype.itemsize
        check_fits(n_weights * bytes_each, f"A network of {n_weights:,} weights")
        return Network(sizes, self.activation, output, dtype=dtype, random_state=stream)

    def _check_unchanged(
        self, network: Network, sizes: tuple[int, ...], output: str, dtype: np.dtype
    ) -> None:
        """Refuse to go on training a network that the parameters no longer describe."""
        names = self.activation
        names = (names,) * (len(sizes) - 2) if isinstance(names, str) else tuple(names)
        if sizes != network._shape.sizes:
            change = f"hidden_layer_sizes or the data: {network.layer_sizes} would become {sizes}"
        elif names != network._activations:
            change = "activation"
        elif output != network._output:
            change = "loss"
        elif dtype != network._weights.dtype:
            change = "dtype"
        elif self.standardize != (network._inputs is not None):
            change = "standardize"
        else:
            return
        raise ValueError(
            f"Training cannot go on from the fitted weights after a change of {change}. Undo "
            "it, or call fit with warm_start=False."
        )


def check_centring(network: Network, X: MatrixLike) -> None:
    """Refuse to standardise a sparse column whose spread float32 would lose beside its mean.

    Sparse rows stay sparse, so their means are taken off after the first layer's product.
    """
    if network._inputs is not None and network.dtype == FLOAT32 and is_sparse(X):
        ratios = np.abs(network._inputs.shift) / network._inputs.scale
        if ratios.max() > _MOST_MEAN_PER_DEVIATION:
            raise ValueError(
                f"Column {ratios.argmax()} of X varies too little beside its mean for float32 to "
                'standardise it while X is sparse. Drop it, or set dtype="float64".'
            )


def _examples(inputs: _core.Rows, targets: Targets, sample_weight: Any) -> Examples:
    weights = None if sample_weight is None else as_sample_weight(sample_weight, inputs.n_rows)
    if targets.weights is not None:
        product = targets.weights if weights is None else targets.weights * weights
        weights = as_sample_weight(product, inputs.n_rows)
    return Examples(inputs, targets.encoded, weights)
