"""A multilayer perceptron as one flat vector of weights."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastnn import _core
from fastnn._basics.arrays import (
    FLOAT32,
    FLOAT64,
    Floats,
    Indices,
    MatrixLike,
    Rows,
    as_numbers,
    as_rows,
    not_finite_error,
    working_dtype,
)
from fastnn._basics.docstrings import shared_docs
from fastnn._basics.threads import thread_count
from fastnn._files.archive import MAX_BYTES, ModelFileError
from fastnn._files.models import opened, restored, save
from fastnn._files.state import State, is_floats, require, stamp, unstamp
from fastnn._files.streams import Source, Target
from fastnn._model.architecture import Architecture, check_choice
from fastnn._model.docs import NETWORK_ENTRIES
from fastnn._model.examples import as_examples
from fastnn._model.layout import Layout, check_depth
from fastnn._model.scaling import Scaling
from fastnn._model.sensitivity import backpropagate, input_jacobian
from fastnn._native.rows import same_items
from fastnn._one_row import RowPredictor


def _scaling_property(side: str, part: str) -> property:
    attribute = f"{side}_scaling"

    def read(network: Network) -> Floats | None:
        return getattr(getattr(network._architecture, attribute), part, None)

    return property(
        read, doc=f"The {part} that standardises the {side}s, or None if there is none."
    )


@shared_docs(NETWORK_ENTRIES)
class Network:
    """Feed-forward neural network, with direct access to its weights, loss and gradient.

    Every fitted MLP has one as its ``network_`` attribute. It depends only on NumPy.

    Parameters
    ----------
    layer_sizes : sequence of int
        Number of inputs, followed by the number of units in each hidden layer and of outputs.
    <activation, output>
    dtype : {"float64", "float32"}, default="float64"
        Data type of the weights.
    random_state : int, numpy.random.RandomState or None, default=None
        Controls the initial weights, which are the same as scikit-learn's for the same seed.

    Attributes
    ----------
    weights : ndarray of shape (n_weights,)
        All the weight matrices, flattened row by row, followed by all the bias vectors.
    coefs : tuple of ndarray of shape (fan_in, fan_out)
        Weight matrix of each layer, as a writable view of `weights`.
    intercepts : tuple of ndarray of shape (fan_out,)
        Bias vector of each layer, as a writable view of `weights`.
    input_shift : ndarray or None
        Value subtracted from each input, in the network of an MLP with ``standardize=True``. The
        first layer receives ``(X - input_shift) / input_scale``.
    input_scale : ndarray or None
        Value by which each input is then divided. It is infinite for an input that was constant in
        training, so that this input has no effect.
    output_shift : ndarray or None
        Value added to each output, in the network of a regressor with ``standardize=True``. The
        prediction is ``output_shift + output_scale * output``.
    output_scale : ndarray or None
        Value by which each output is first multiplied. The weights and the loss are in scaled
        units.

    Examples
    --------
    One step of gradient descent lowers the loss.

    >>> from fastnn import Network
    >>> network = Network([2, 3, 1], activation="tanh", random_state=0)
    >>> X, y = [[0, 1], [1, 0]], [1, -1]
    >>> loss, gradient = network.loss_and_gradient(X, y)
    >>> network.weights -= 0.1 * gradient
    >>> network.loss(X, y) < loss
    True
    """

    __module__ = "fastnn"

    def __init__(
        self,
        layer_sizes: Sequence[int],
        activation: str | Sequence[str] = "relu",
        output: str = "identity",
        *,
        dtype: DTypeLike = "float64",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        check_depth(operator.length_hint(layer_sizes) - 2)
        self._allocate(Architecture(layer_sizes, activation, output), dtype)
        if not isinstance(random_state, np.random.RandomState):
            random_state = np.random.RandomState(random_state)
        # This is Glorot's uniform initialisation. As in scikit-learn, the output layer's range
        # depends on the activation of the last hidden layer.
        last = activation if isinstance(activation, str) else ("identity", *activation)[-1]
        names = (*self.activations, last)
        for coef, intercept, name in zip(self._coefs, self._intercepts, names, strict=True):
            bound = np.sqrt((2 if name == "logistic" else 6) / sum(coef.shape))
            coef[:] = random_state.uniform(-bound, bound, coef.shape)
            intercept[:] = random_state.uniform(-bound, bound, intercept.shape)

    @classmethod
    def from_weights(
        cls,
        coefs: Sequence[ArrayLike],
        intercepts: Sequence[ArrayLike],
        activation: str | Sequence[str] = "relu",
        output: str = "identity",
        *,
        dtype: DTypeLike | None = None,
    ) -> Self:
        """Create a network from a copy of the given weights.

        Parameters
        ----------
        <coefs, intercepts, activation, output>
        dtype : {"float64", "float32"} or None, default=None
            Data type of the weights. None means float32 if all the arrays are float32, and float64
            otherwise.

        Returns
        -------
        Network
        """
        matrices = [as_numbers(coef, "coefs") for coef in coefs]
        vectors = [as_numbers(intercept, "intercepts") for intercept in intercepts]
        given = [array.shape for array in matrices + vectors]
        sizes = [len(m) for m in matrices[:1] if m.ndim] + [v.size for v in vectors]
        if not vectors or given != [*pairwise(sizes), *zip(sizes[1:])]:
            raise ValueError(
                "The weights do not form a network: coefs must have shapes (fan_in, fan_out), "
                "where each fan_in is the previous fan_out, and intercepts must have shapes "
                f"(fan_out,). Got {given[: len(matrices)]} and {given[len(matrices) :]}."
            )
        if dtype is None:
            all_float32 = all(working_dtype(array.dtype) == FLOAT32 for array in matrices + vectors)
            dtype = FLOAT32 if all_float32 else FLOAT64
        network = cls.__new__(cls)
        network._allocate(Architecture(sizes, activation, output), dtype)
        for view, array in zip(network.coefs + network.intercepts, matrices + vectors, strict=True):
            view[:] = array
        return network

    @classmethod
    def load(cls, path: Source, *, max_bytes: float = MAX_BYTES) -> Self:
        """Load a saved network, or the network of a saved MLP, without importing scikit-learn.

        It raises the same errors as `fastnn.load`.

        Parameters
        ----------
        path : str, path-like or binary file object
            The file to read.
        max_bytes : int, default=2**31
            Maximum size of the file and of its uncompressed contents, in bytes.

        Returns
        -------
        Network
        """
        with opened(path, max_bytes) as (name, encoded, decode):
            if name == "Network":
                return restored(cls, decode({"dict": encoded}))
            if name not in ("MLPClassifier", "MLPRegressor"):
                raise ModelFileError(f"holds a {name}, not one network. Use fastnn.load.")
            if "_network" not in encoded:
                raise ModelFileError(f"holds an {name} that is not fitted, so it has no network.")
            return restored(cls, decode(encoded["_network"]))

    def save(self, path: Target, *, training_state: bool = True) -> None:
        """Save the network to a file, which `Network.load` can read. It contains no pickle.

        Parameters
        ----------
        <path>
        training_state : bool, default=True
            Ignored, because a network has no training state. It is accepted for consistency with
            the estimators.
        """
        save(self, self.__getstate__(), path)

    def _allocate(self, architecture: Architecture, dtype: DTypeLike) -> None:
        name, shape = np.dtype(dtype).name, architecture.shape()
        check_choice("dtype", name, ("float32", "float64"))
        self._architecture, self._weights = architecture, shape.new_weights(name)
        self._coefs = architecture.layout.coefs(self._weights)
        self._intercepts = architecture.layout.intercepts(self._weights)
        self._predictor = _core.Predictor(shape, self._weights)

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        """The number of inputs, of units in each hidden layer, and of outputs."""
        return self._architecture.layout.sizes

    @property
    def activations(self) -> tuple[str, ...]:
        """The activation of each hidden layer."""
        return self._architecture.activations

    @property
    def output(self) -> str:
        """The output function."""
        return self._architecture.output

    @property
    def dtype(self) -> np.dtype:
        """The type of the weights."""
        return self._weights.dtype

    @property
    def coefs(self) -> tuple[Floats, ...]:
        """The weight matrices, as views of `weights`."""
        return self._coefs

    @property
    def intercepts(self) -> tuple[Floats, ...]:
        """The bias vectors, as views of `weights`."""
        return self._intercepts

    @property
    def weights(self) -> Floats:
        """The flat vector of weights. Assigning to it copies the values in place."""
        return self._weights

    @weights.setter
    def weights(self, values: ArrayLike) -> None:
        vector = as_numbers(values, "weights")
        if vector.shape != self._weights.shape:
            raise ValueError(
                f"Expected weights of shape {self._weights.shape}, got {vector.shape}."
            )
        self._weights[:] = vector

    input_shift = _scaling_property("input", "shift")
    input_scale = _scaling_property("input", "scale")
    output_shift = _scaling_property("output", "shift")
    output_scale = _scaling_property("output", "scale")

    def folded(self) -> Network:
        """Return an equivalent network whose weights apply directly to unscaled data.

        Returns
        -------
        Network
            A copy with the shifts and scales merged into its first and last layers.
        """
        inputs, outputs = self._architecture.input_scaling, self._architecture.logit_scaling
        unscaled = make_network(self._architecture.scaled(None), self._weights, FLOAT64)
        if inputs is not None:
            unscaled.coefs[0][:] /= inputs.scale[:, np.newaxis]
            unscaled.intercepts[0][:] -= inputs.shift @ unscaled.coefs[0]
        if outputs is not None:
            unscaled.coefs[-1][:] *= outputs.scale
            outputs.inverse_transform(unscaled.intercepts[-1])
        return with_weights(unscaled, unscaled.weights, self.dtype)

    def predict(self, X: MatrixLike) -> Floats:
        """Compute the outputs of the network.

        Parameters
        ----------
        <X>

        Returns
        -------
        ndarray of shape (n_samples, n_outputs)
            The outputs. They are float32 if both the weights and `X` are, and float64 otherwise.
        """
        return self._forward(X, "outputs")

    def logits(self, X: MatrixLike) -> Floats:
        """Compute the logits, which are the outputs before the output function is applied.

        Parameters
        ----------
        <X>

        Returns
        -------
        ndarray of shape (n_samples, n_outputs)
        """
        return self._forward(X, "logits")

    def hidden_activations(self, X: MatrixLike, layer: int = -1) -> Floats:
        """Compute the outputs of a hidden layer.

        Parameters
        ----------
        <X, layer>

        Returns
        -------
        ndarray of shape (n_samples, n_units)
        """
        return self._forward(X, self._architecture.hidden_index(layer))

    def input_jacobian(self, X: MatrixLike) -> Floats:
        """Compute the derivatives of `predict` with respect to the inputs.

        Parameters
        ----------
        <X>

        Returns
        -------
        ndarray of shape (n_samples, n_outputs, n_features)
        """
        return input_jacobian(self._architecture, self._weights, as_rows(X))

    def loss_and_gradient(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        alpha: float = 0.0,
    ) -> tuple[float, Floats]:
        """Compute the loss, and its gradient with respect to the weights by backpropagation.

        The loss is the weighted mean of the rows' losses, plus an L2 penalty. The penalty is
        ``alpha / 2`` times the sum of the squared `coefs`, divided by the sum of the sample
        weights. Both results are computed in the data type of the weights.

        Parameters
        ----------
        <X, y, sample_weight, alpha>

        Returns
        -------
        loss : float
            The loss, including the penalty.
        gradient : ndarray of shape (n_weights,)
            The gradient, in the same order as `weights`. It is NaN if the loss overflows.
        """
        architecture, dtype = self._architecture, self.dtype
        architecture.check_differentiable()
        if not 0 <= alpha < np.inf:
            raise ValueError(f"alpha must be finite and not negative, got {alpha}.")
        examples = as_examples(X, y, sample_weight, self.layer_sizes, self.output, dtype)
        data, gradient = architecture.training_data(examples, alpha), np.empty_like(self._weights)
        n_threads = thread_count(None, 3 * examples.inputs.n_rows * len(gradient))
        with _core.Differentiator(architecture.shape(), dtype, data, n_threads) as differentiator:
            return differentiator.evaluate(self._weights, gradient), gradient

    def loss(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        alpha: float = 0.0,
    ) -> float:
        """Compute the loss, as defined in `Network.loss_and_gradient`.

        Parameters
        ----------
        <X, y, sample_weight, alpha>

        Returns
        -------
        float
        """
        return self.loss_and_gradient(X, y, sample_weight, alpha)[0]

    def gradient(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        alpha: float = 0.0,
    ) -> Floats:
        """Compute the gradient of the loss, as defined in `Network.loss_and_gradient`.

        Parameters
        ----------
        <X, y, sample_weight, alpha>

        Returns
        -------
        ndarray of shape (n_weights,)
        """
        return self.loss_and_gradient(X, y, sample_weight, alpha)[1]

    def backward(self, X: MatrixLike, logit_gradient: ArrayLike) -> Floats:
        """Compute the gradient of a custom loss with respect to the weights, by backpropagation.

        Parameters
        ----------
        <X>
        logit_gradient : array-like of shape (n_samples, n_outputs)
            Gradient of the loss with respect to ``logits(X)``.

        Returns
        -------
        ndarray of shape (n_weights,)
            Gradient with respect to `weights`, summed over the rows. For a mean, divide
            `logit_gradient` by `n_samples`. It is NaN if the logits overflow.
        """
        errors = as_numbers(logit_gradient, "logit_gradient")
        if errors.ndim == 1 and self.layer_sizes[-1] == 1:
            errors = errors[:, np.newaxis]
        return backpropagate(self._architecture, self._weights, as_rows(X), errors)

    def _forward(self, X: MatrixLike, kind: str | int) -> Floats:
        rows = as_rows(X)
        dtype = self.dtype if rows.dtype == FLOAT32 else FLOAT64
        return forward_pass(self, rows, kind, dtype, None)

    def __repr__(self) -> str:
        return (
            f"Network({self.layer_sizes}, activation={self._architecture.activation!r}, "
            f"output={self.output!r}, dtype={self.dtype.name!r})"
        )

    def __getstate__(self) -> State:
        inputs, outputs = self._architecture.input_scaling, self._architecture.output_scaling
        return stamp(
            {
                "layer_sizes": self.layer_sizes,
                "activations": self.activations,
                "output": self.output,
                "weights": self._weights,
                "input_scaling": inputs and (inputs.shift, inputs.scale),
                "output_scaling": outputs and (outputs.shift, outputs.scale),
            }
        )

    def __setstate__(self, versioned: State) -> None:
        state = unstamp(versioned)
        architecture = Architecture(state["layer_sizes"], state["activations"], state["output"])
        scalings = (
            state[key] and Scaling(*np.array(state[key], FLOAT64))
            for key in ("input_scaling", "output_scaling")
        )
        self._allocate(architecture.scaled(*scalings), state["weights"].dtype)
        self.weights = state["weights"]

    @staticmethod
    def _check_stored(state: State) -> None:
        check_stored_network(state)


# The functions below give the rest of fastnn access to a network's private state.


def architecture_of(network: Network) -> Architecture:
    """Return the network's architecture."""
    return network._architecture


def make_network(architecture: Architecture, weights: Floats, dtype: Any = None) -> Network:
    """Make a network from a copy of `weights`. If `dtype` is None, their dtype is kept."""
    network = Network.__new__(Network)
    network._allocate(architecture, weights.dtype if dtype is None else dtype)
    network.weights = weights
    return network


def with_weights(network: Network, weights: Floats, dtype: Any = None) -> Network:
    """Make a network with the same architecture and a copy of `weights`."""
    return make_network(network._architecture, weights, dtype)


def with_scaling(network: Network, inputs: Scaling | None, outputs: Scaling | None) -> Network:
    """Make a copy of a network that has the given input and output scalings."""
    return make_network(network._architecture.scaled(inputs, outputs), network._weights)


def has_views(network: Network, coefs: Any, intercepts: Any) -> bool:
    """Return whether `coefs` and `intercepts` are still the network's own views of its weights."""
    return same_items(coefs, network._coefs) and same_items(intercepts, network._intercepts)


def forward_pass(
    network: Network,
    rows: Rows,
    kind: str | int,
    dtype: np.dtype,
    n_threads: int | None,
    order: Indices | None = None,
) -> Floats:
    """Run the compiled forward pass on all the rows, or on those in `order`.

    `kind` is "logits", "outputs", "both_classes", "decisions", or the index of a hidden layer.
    """
    architecture, n_rows = network._architecture, rows.n_rows if order is None else len(order)
    n_threads = thread_count(n_threads, n_rows * architecture.layout.n_weights)
    inputs = architecture.scale_inputs(rows)
    result = network._predictor.predict(inputs, dtype, kind, n_threads, order)
    if result is None:
        raise not_finite_error("X", dtype)
    if architecture.output_scaling is None or kind not in ("outputs", "logits"):
        return result
    scaling: Any = architecture.output_scaling if kind == "outputs" else architecture.logit_scaling
    return scaling.inverse_transform(result)


def row_predictor(networks: list[Network]) -> RowPredictor:
    """Compile ReLU networks without scalings, to find all their logits for one row at a time."""
    shapes = [network._architecture.shape() for network in networks]
    return RowPredictor(shapes, [network.weights for network in networks])


def restore_network(state: State) -> Network:
    """Make a network from its stored state."""
    network = Network.__new__(Network)
    network.__setstate__(state)
    return network


def check_stored_network(state: State) -> None:
    """Check a stored network's declared sizes against its arrays, before they are allocated."""
    sizes = state["layer_sizes"]
    require(type(sizes) is tuple and len(sizes) > 1, "layer_sizes")
    require(all(type(size) is int and size > 0 for size in sizes), "layer_sizes")
    require(is_floats(state["weights"], Layout(sizes).n_weights), "weights")
    require(type(state["activations"]) is tuple, "activations")
    require(isinstance(state["output"], str), "output")
    for key, size in ("input_scaling", sizes[0]), ("output_scaling", sizes[-1]):
        if state[key] is not None:
            shift, scale = state[key]
            require(is_floats(shift, size) and is_floats(scale, size) and (scale > 0).all(), key)
