"""A list of ONNX nodes and constants, and the activations written with them."""

from collections.abc import Callable, Iterable
from functools import cache
from itertools import count
from math import sqrt
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper
from scipy.special import erfcx

_LEAK, _SELU_SCALE, _SELU_ALPHA = 0.01, 1.0507009873554805, 1.6732632423543772


class Graph:
    """A graph under construction, which computes in one float type."""

    def __init__(
        self,
        dtype: DTypeLike,
        unique: Callable[[str], str] | None = None,
        inputs: Iterable[str] = (),
    ) -> None:
        numbers = count()
        self.dtype = np.dtype(dtype)
        self.nodes: list[tuple[str, list[str], str, dict[str, Any]]] = []
        self.constants: dict[str, np.ndarray] = {}
        self._unique = unique or (lambda stem: self.unused_name(f"{stem}_{next(numbers)}"))
        self._inputs = set(inputs)

    def unused_name(self, name: str) -> str:
        """Append underscores to a name until it differs from the name of every input."""
        return self.unused_name(f"{name}_") if name in self._inputs else name

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node, and return its output's name. Inputs are names, or numbers to store."""
        names = [item if isinstance(item, str) else self._floats(item) for item in inputs]
        output = output or self._unique(operator.lower())
        self.nodes.append((operator, names, output, attributes))
        return output

    def constant(self, values: np.ndarray) -> str:
        """Store an array in its own type, and return its name."""
        name = self._unique("constant")
        self.constants[name] = values
        return name

    def cast(self, name: str, dtype: DTypeLike) -> str:
        """Convert a tensor to another type."""
        return self("Cast", name, to=element_type(dtype))

    def activate(self, function: str, a: str) -> str:
        """Apply an activation or an output function."""
        if self.dtype == np.float64 and function in _IN_DOUBLE:
            return _IN_DOUBLE[function](self, a)
        return _FUNCTIONS[function](self, a)

    def _floats(self, values: ArrayLike) -> str:
        with np.errstate(over="ignore"):
            array = np.array(values, self.dtype)
        if not np.isfinite(array).all():
            raise ValueError(
                f"The model has weights or scales that are not finite in {self.dtype}."
            )
        return self.constant(array)


def element_type(dtype: DTypeLike) -> int:
    """Return ONNX's number for a NumPy type. Objects are strings."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _times_logistic(g: Graph, factor: Any, a: str) -> str:
    """Return factor / (1 + exp(-a)). ONNX Runtime's Sigmoid errs by 1e-7, and can be negative."""
    return g("Div", factor, g("Add", g("Exp", g("Neg", a)), 1))


def _softplus(g: Graph, a: str) -> str:
    """ONNX has no log1p, so add back what 1 + exp(-|a|) loses to rounding."""
    small = g("Exp", g("Neg", g("Abs", a)))
    total = g("Add", small, 1)
    lost = g("Div", g("Sub", small, g("Sub", total, 1)), total)
    return g("Add", g("Relu", a), g("Add", g("Log", total), lost))


def _gelu(g: Graph, a: str) -> str:
    return g("Mul", g("Mul", a, g("Add", g("Erf", g("Div", a, sqrt(2))), 1)), 0.5)


def _double_selu(g: Graph, a: str) -> str:
    below = g("Mul", g("Sub", g("Exp", g("Min", a, 0)), 1), _SELU_ALPHA)
    return g("Mul", g("Add", g("Relu", a), below), _SELU_SCALE)


@cache
def _tail_polynomial() -> list[float]:
    """Fit p, where the normal tail beyond x is exp(-x²/2) t p(2t - 1) and t = 4 / (x + 4)."""

    def exact(u: Any) -> Any:
        t = (u + 1) / 2
        return erfcx((4 / t - 4) / sqrt(2)) / (2 * t)

    return chebyshev.cheb2poly(chebyshev.chebinterpolate(exact, 22)).tolist()


def _double_gelu(g: Graph, a: str) -> str:
    """Compute max(a, 0) - |a| times the normal tail beyond |a|."""
    x = g("Abs", a)
    t = g("Div", 4, g("Add", x, 4))
    u = g("Sub", g("Add", t, t), 1)
    *rest, highest = _tail_polynomial()
    p: Any = highest
    for coefficient in reversed(rest):
        p = g("Add", g("Mul", u, p), coefficient)
    gaussian = g("Exp", g("Mul", g("Mul", x, x), -0.5))
    return g("Sub", g("Relu", a), g("Mul", g("Mul", x, gaussian), g("Mul", t, p)))


_FUNCTIONS: dict[str, Callable[[Graph, str], str]] = {
    "identity": lambda g, a: a,
    "logistic": lambda g, a: _times_logistic(g, 1, a),
    "tanh": lambda g, a: g("Tanh", a),
    "relu": lambda g, a: g("Relu", a),
    "leaky_relu": lambda g, a: g("LeakyRelu", a, alpha=_LEAK),
    "selu": lambda g, a: g("Selu", a, alpha=_SELU_ALPHA, gamma=_SELU_SCALE),
    "gelu": _gelu,
    "silu": lambda g, a: _times_logistic(g, a, a),
    "softplus": _softplus,
    "step": lambda g, a: g.cast(g("GreaterOrEqual", a, 0), g.dtype),
    "softmax": lambda g, a: g("Softmax", a, axis=1),
    "exp": lambda g, a: g("Exp", a),
}

# ONNX Runtime has no float64 LeakyRelu, Selu or Erf, and attributes such as alpha are float32.
_IN_DOUBLE: dict[str, Callable[[Graph, str], str]] = {
    "leaky_relu": lambda g, a: g("Max", a, g("Mul", a, _LEAK)),
    "selu": _double_selu,
    "gelu": _double_gelu,
}
