"""A multilayer perceptron as one flat vector of weights."""

import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastnn import _core
from fastnn._arrays import (
    FLOAT32,
    FLOAT64,
    Floats,
    Indices,
    MatrixLike,
    as_numbers,
    as_rows,
    not_finite,
    working_dtype,
)
from fastnn._examples import as_examples
from fastnn._memory import check_fits
from fastnn._storage import State, stamp, unstamp
from fastnn._threads import thread_count


class Network:
    """A feed-forward network: its layers, its weights, and its loss and gradient.

    It needs only NumPy. Every fitted MLP has one as ``network_``.

    Parameters
    ----------
    layer_sizes : sequence of int
        The number of inputs, of units in each hidden layer, and of outputs.
    activation : str or sequence of str, default="relu"
        ``"identity"``, ``"logistic"``, ``"tanh"`` or ``"relu"``, for all hidden layers or
        for each.
    output : {"identity", "logistic", "softmax", "exp"}, default="identity"
        The output function. It brings its matching loss: sum of squares, cross-entropy for
        each output, cross-entropy over the classes, or Poisson.
    dtype : {"float64", "float32"}, default="float64"
        The type of the weights.
    random_state : int, numpy.random.RandomState or None, default=None
        The source of the initial weights, which are those that scikit-learn would draw.

    Attributes
    ----------
    weights : ndarray of shape (n_weights,)
        Every weight matrix, row by row, and then every bias vector.
    coefs, intercepts : tuple of ndarray
        Writable views of `weights`, of shapes (fan_in, fan_out) and (fan_out,).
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
        self._allocate(layer_sizes, activation, output, dtype)
        if not isinstance(random_state, np.random.RandomState):
            random_state = np.random.RandomState(random_state)
        # Glorot and Bengio's range. The output layer follows the layer before it.
        last = activation if isinstance(activation, str) else ("identity", *activation)[-1]
        names = (*self._activations, last)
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
        """Build a network from a copy of the given weights.

        Parameters
        ----------
        coefs : sequence of array-like of shape (fan_in, fan_out)
            The weight matrices, from the input on.
        intercepts : sequence of array-like of shape (fan_out,)
            The bias vectors.
        activation, output
            As in the constructor.
        dtype : {"float64", "float32"} or None, default=None
            None means float32 if all the arrays are, and otherwise float64.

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
                "The weights do not form a network: coefs must have shapes (fan_in, fan_out) "
                f"that chain, and intercepts shapes (fan_out,), but they have "
                f"{given[: len(matrices)]} and {given[len(matrices) :]}."
            )
        if dtype is None:
            single = all(working_dtype(array.dtype) == FLOAT32 for array in matrices + vectors)
            dtype = FLOAT32 if single else FLOAT64
        network = cls.__new__(cls)
        network._allocate(sizes, activation, output, dtype)
        network.weights = np.concatenate([array.ravel() for array in matrices + vectors])
        return network

    def _allocate(
        self, sizes: Sequence[int], activation: str | Sequence[str], output: str, dtype: Any
    ) -> None:
        sizes = [operator.index(size) for size in sizes]
        if len(sizes) < 2 or min(sizes) < 1:
            raise ValueError(f"layer_sizes must be two or more positive sizes, got {sizes}.")
        names = [activation] if isinstance(activation, str) else list(activation)
        for name in names:
            _check_choice("activation", name, _core.ACTIVATIONS)
        _check_choice("output", output, _core.OUTPUT_LOSSES)
        _check_choice("dtype", np.dtype(dtype).name, ("float32", "float64"))
        if isinstance(activation, str):
            names *= len(sizes) - 2
        elif len(names) != len(sizes) - 2:
            raise ValueError(f"Got {len(names)} activations for {len(sizes) - 2} hidden layers.")
        n_weights = count_weights(sizes)
        check_fits(2 * n_weights * 8, f"A network of {n_weights:,} weights")

        self._activations, self._output = tuple(names), output
        self._shape = _core.Architecture(sizes, names, output)
        self._weights = self._shape.new_weights(np.dtype(dtype).name)
        views, start = [], 0
        for shape in [*pairwise(sizes), *zip(sizes[1:])]:
            size = shape[0] * shape[1] if len(shape) == 2 else shape[0]
            views.append(self._weights[start : start + size].reshape(shape))
            start += size
        self._coefs, self._intercepts = (
            tuple(views[: len(sizes) - 1]),
            tuple(views[len(sizes) - 1 :]),
        )

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        """The number of inputs, of units in each hidden layer, and of outputs."""
        return self._shape.sizes

    @property
    def activations(self) -> tuple[str, ...]:
        """The activation of each hidden layer."""
        return self._activations

    @property
    def output(self) -> str:
        """The output function."""
        return self._output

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
        """The flat vector of weights. Assigning to it copies into it."""
        return self._weights

    @weights.setter
    def weights(self, values: ArrayLike) -> None:
        vector = as_numbers(values, "weights")
        if vector.shape != self._weights.shape:
            raise ValueError(
                f"Expected weights of shape {self._weights.shape}, got {vector.shape}."
            )
        self._weights[:] = vector

    def predict(self, X: MatrixLike) -> Floats:
        """Run the forward pass.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_inputs)
            The inputs.

        Returns
        -------
        ndarray of shape (n_rows, n_outputs)
            The outputs: float32 if both the weights and `X` are, and otherwise float64.
        """
        return self._checked_answer(X, "outputs")

    def logits(self, X: MatrixLike) -> Floats:
        """Run the forward pass without the output function. Otherwise like `predict`."""
        return self._checked_answer(X, "logits")

    def loss_and_gradient(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        alpha: float = 0.0,
    ) -> tuple[float, Floats]:
        """Compute the loss and, by backpropagation, its gradient.

        With sample weights s, the loss is (sum of s * row loss + alpha/2 * sum of squared
        `coefs`) / sum of s. Both are computed in the type of the weights.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_inputs)
            The inputs.
        y : array-like of shape (n_rows, n_outputs) or (n_rows,)
            The targets. A softmax takes class numbers or one-hot rows.
        sample_weight : array-like of shape (n_rows,), optional
            The weight of each row.
        alpha : float, default=0.0
            The strength of the L2 penalty.

        Returns
        -------
        loss : float
        gradient : ndarray of shape (n_weights,)
            In the order of `weights`. It is NaN if the loss overflows.
        """
        if not 0 <= alpha < np.inf:
            raise ValueError(f"alpha must be finite and not negative, got {alpha}.")
        shape, gradient = self._shape, np.empty_like(self._weights)
        examples = as_examples(X, y, sample_weight, shape.sizes, self._output, self.dtype)
        n_threads = thread_count(None, 3 * examples.inputs.n_rows * shape.n_weights)
        with _core.Differentiator(
            shape, self.dtype, *examples.for_loops(alpha), None, n_threads
        ) as differentiator:
            return differentiator.evaluate(self._weights, gradient), gradient

    def loss(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        alpha: float = 0.0,
    ) -> float:
        """Compute the loss alone; see `loss_and_gradient`."""
        return self.loss_and_gradient(X, y, sample_weight, alpha)[0]

    def gradient(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        alpha: float = 0.0,
    ) -> Floats:
        """Compute the gradient alone; see `loss_and_gradient`."""
        return self.loss_and_gradient(X, y, sample_weight, alpha)[1]

    def _checked_answer(self, X: MatrixLike, answer: str) -> Floats:
        rows = as_rows(X)
        dtype = self.dtype if rows.dtype == FLOAT32 else FLOAT64
        result = self._answer(rows, answer, dtype, None)
        if result is None:
            raise not_finite("X", dtype)
        return result

    def _answer(
        self,
        rows: _core.Rows,
        answer: str,
        dtype: np.dtype,
        n_threads: int | None,
        order: Indices | None = None,
    ) -> Floats | None:
        """Run the compiled forward pass. None means that an input was not finite."""
        n_rows = rows.n_rows if order is None else len(order)
        n_threads = thread_count(n_threads, n_rows * self._shape.n_weights)
        return _core.predict(self._shape, self._weights, rows, dtype, answer, n_threads, order)

    def __repr__(self) -> str:
        names = self._activations
        activation = names[0] if len(set(names)) == 1 else names
        return (
            f"Network({self.layer_sizes}, activation={activation!r}, output={self._output!r}, "
            f"dtype={self.dtype.name!r})"
        )

    def __getstate__(self) -> State:
        return stamp(
            {
                "layer_sizes": self.layer_sizes,
                "activations": self._activations,
                "output": self._output,
                "weights": self._weights,
            }
        )

    def __setstate__(self, stamped: State) -> None:
        state = unstamp(stamped)
        weights = state["weights"]
        self._allocate(state["layer_sizes"], state["activations"], state["output"], weights.dtype)
        self.weights = weights


def count_weights(layer_sizes: Sequence[int]) -> int:
    """Count the weights and biases of a network."""
    return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(layer_sizes))


def _check_choice(parameter: str, value: object, choices: Any) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{parameter} must be one of {', '.join(choices)}; got {value!r}.")
