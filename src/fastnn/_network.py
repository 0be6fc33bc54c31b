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
from fastnn._examples import Examples, as_examples
from fastnn._files.archive import MAX_BYTES
from fastnn._files.atomic import PathLike
from fastnn._files.models import load_network, save
from fastnn._memory import check_fits
from fastnn._scaling import Scaling
from fastnn._sensitivity import input_jacobian
from fastnn._storage import State, stamp, unstamp
from fastnn._threads import thread_count


def _scaling_part(side: str, part: str) -> property:
    def read(network: "Network") -> Floats | None:
        return getattr(getattr(network, side), part, None)

    return property(read, doc=f"The {part} of the {side[1:]}, or None.")


class Network:
    """A feed-forward network: its layers, its weights, and its loss and gradient.

    It needs only NumPy. Every fitted MLP has one as ``network_``.

    Parameters
    ----------
    layer_sizes : sequence of int
        The number of inputs, of units in each hidden layer, and of outputs.
    activation : str or sequence of str, default="relu"
        For all hidden layers or for each: any that the MLPs take, or ``"step"``, which is 1
        from zero up and 0 below. Step units cannot be trained.
    output : {"identity", "logistic", "softmax", "exp", "step"}, default="identity"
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
    input_shift, input_scale, output_shift, output_scale : ndarray or None
        In the network of an MLP with ``standardize=True``, the layers see
        (X - input_shift) / input_scale, and a regressor's prediction is
        output_shift + output_scale * their output. The weights and the loss are in scaled units.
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

    @classmethod
    def load(cls, path: PathLike, *, max_bytes: float = MAX_BYTES) -> Self:
        """Read a saved network, or the network of a saved MLP, with only NumPy imported.

        Parameters
        ----------
        path, max_bytes
            As in `fastnn.load`, whose errors this shares.

        Returns
        -------
        Network
        """
        return load_network(cls, path, max_bytes)

    def save(self, path: PathLike) -> None:
        """Write the network to a file that holds no pickle, for `Network.load`.

        Parameters
        ----------
        path : str or path-like
            Used as given, with no suffix added. A file there is replaced whole or not at all.
        """
        save(self, path)

    def _allocate(
        self, sizes: Sequence[int], activation: str | Sequence[str], output: str, dtype: Any
    ) -> None:
        sizes = [operator.index(size) for size in sizes]
        if len(sizes) < 2 or min(sizes) < 1:
            raise ValueError(f"layer_sizes must be two or more positive sizes, got {sizes}.")
        names = [activation] if isinstance(activation, str) else list(activation)
        for name in names:
            _check_choice("activation", name, _core.ACTIVATIONS)
        _check_choice("output", output, _core.OUTPUT_FUNCTIONS)
        _check_choice("dtype", np.dtype(dtype).name, ("float32", "float64"))
        if isinstance(activation, str):
            names *= len(sizes) - 2
        elif len(names) != len(sizes) - 2:
            raise ValueError(f"Got {len(names)} activations for {len(sizes) - 2} hidden layers.")
        n_weights = count_weights(sizes)
        check_fits(2 * n_weights * 8, f"A network of {n_weights:,} weights")

        self._activations, self._output = tuple(names), output
        self._inputs: Scaling | None = None
        self._outputs: Scaling | None = None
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

    input_shift = _scaling_part("_inputs", "shift")
    input_scale = _scaling_part("_inputs", "scale")
    output_shift = _scaling_part("_outputs", "shift")
    output_scale = _scaling_part("_outputs", "scale")

    def folded(self) -> "Network":
        """Return a network with the same predictions, whose weights work on raw data.

        Returns
        -------
        Network
            With the shifts and scales merged into its first and last layers.
        """
        plain = self._with_weights(self._weights, FLOAT64)
        if self._inputs is not None:
            plain.coefs[0][:] /= self._inputs.scale[:, np.newaxis]
            plain.intercepts[0][:] -= self._inputs.shift @ plain.coefs[0]
        if self._outputs is not None:
            plain.coefs[-1][:] *= self._outputs.scale
            self._outputs.undo(plain.intercepts[-1])
        plain._inputs = plain._outputs = None
        return plain._with_weights(plain.weights, self.dtype)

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

    def hidden_activations(self, X: MatrixLike, layer: int = -1) -> Floats:
        """Run the forward pass as far as a hidden layer: 0 is the first, and -1 the last."""
        return self._checked_answer(X, self._hidden_index(layer))

    def input_jacobian(self, X: MatrixLike) -> Floats:
        """Differentiate `predict` by its inputs.

        Returns
        -------
        ndarray of shape (n_rows, n_outputs, n_inputs)
        """
        return input_jacobian(self, as_rows(X))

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
        self._check_differentiable()
        if not 0 <= alpha < np.inf:
            raise ValueError(f"alpha must be finite and not negative, got {alpha}.")
        shape, gradient = self._shape, np.empty_like(self._weights)
        examples = as_examples(X, y, sample_weight, shape.sizes, self._output, self.dtype)
        n_threads = thread_count(None, 3 * examples.inputs.n_rows * shape.n_weights)
        with _core.Differentiator(
            shape, self.dtype, *self._for_loops(examples, alpha), None, n_threads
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

    def _with_weights(self, weights: Floats, dtype: DTypeLike | None = None) -> "Network":
        """Return a network like this one, with a copy of the given weights."""
        twin = Network.__new__(Network)
        dtype = self.dtype if dtype is None else dtype
        twin._allocate(self.layer_sizes, self._activations, self._output, dtype)
        twin.weights, twin._inputs, twin._outputs = weights, self._inputs, self._outputs
        return twin

    def _check_differentiable(self) -> None:
        if self._output == "step" or "step" in self._activations:
            raise ValueError(
                "Step units cannot be trained by gradients: their derivative is zero wherever "
                "it exists, so the loss gives no direction. fastnn.threshold.soften replaces "
                "them with sigmoids."
            )

    def _hidden_index(self, layer: int) -> int:
        count = len(self._activations)
        if not -count <= operator.index(layer) < count:
            raise ValueError(f"There is no layer {layer} among the {count} hidden layer(s).")
        return operator.index(layer) % count

    def _reading(self, rows: _core.Rows) -> _core.Rows:
        """Return the rows as the first layer sees them."""
        return rows if self._inputs is None else self._inputs.reading(rows)

    def _for_loops(
        self, examples: Examples, alpha: float
    ) -> tuple[_core.Rows, _core.Rows, _core.Rows | None, float]:
        """Return the inputs, targets, row weights and penalty that the loops take."""
        inputs, targets, weights, alpha = examples.for_loops(alpha)
        if self._outputs is not None:
            targets = self._outputs.reading(targets)
        return self._reading(inputs), targets, weights, alpha

    def _checked_answer(self, X: MatrixLike, answer: str | int) -> Floats:
        rows = as_rows(X)
        return self._answer(rows, answer, self.dtype if rows.dtype == FLOAT32 else FLOAT64, None)

    def _answer(
        self,
        rows: _core.Rows,
        answer: str | int,
        dtype: np.dtype,
        n_threads: int | None,
        order: Indices | None = None,
    ) -> Floats:
        """Run the compiled forward pass, for a kind of answer or as far as a hidden layer."""
        shape, n_rows = self._shape, rows.n_rows if order is None else len(order)
        n_threads = thread_count(n_threads, n_rows * shape.n_weights)
        inputs = self._reading(rows)
        result = _core.predict(shape, self._weights, inputs, dtype, answer, n_threads, order)
        if result is None:
            raise not_finite("X", dtype)
        if self._outputs is not None and answer in ("outputs", "logits"):
            self._outputs.undo(result)
        return result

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
                "input_scaling": self._inputs and tuple(self._inputs),
                "output_scaling": self._outputs and tuple(self._outputs),
            }
        )

    @classmethod
    def _from_state(cls, stamped: State) -> Self:
        network = cls.__new__(cls)
        network.__setstate__(stamped)
        return network

    def __setstate__(self, stamped: State) -> None:
        state = unstamp(stamped)
        weights = state["weights"]
        self._allocate(state["layer_sizes"], state["activations"], state["output"], weights.dtype)
        self.weights = weights
        self._inputs, self._outputs = (
            state[name] and Scaling(*np.array(state[name], FLOAT64))
            for name in ("input_scaling", "output_scaling")
        )


def count_weights(layer_sizes: Sequence[int]) -> int:
    """Count the weights and biases of a network."""
    return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(layer_sizes))


def _check_choice(parameter: str, value: object, choices: Any) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{parameter} must be one of {', '.join(choices)}; got {value!r}.")
