"""Export to ONNX. It needs the extra ``[onnx]``.

Importing this module also registers the estimators with skl2onnx, if that can be imported,
so that `skl2onnx.to_onnx` exports a Pipeline that has one in it.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

try:
    from onnx import ModelProto, helper, numpy_helper
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "fastnn.onnx needs the onnx package: pip install onnx skl2onnx", name=error.name
    ) from error

from fastnn._basics.version import VERSION
from fastnn._io.onnx.graph import Graph, element_type
from fastnn._io.onnx.models import add_model, networks_of

__all__ = ["to_onnx"]

# Old enough for any runtime in use. Left alone, onnx would stamp its own newest versions.
_OPSET, _IR_VERSION = 15, 8


def to_onnx(model: Any, *, dtype: DTypeLike | None = None) -> ModelProto:
    """Express a model's predictions as an ONNX graph of standard operators.

    Parameters
    ----------
    model : fitted estimator or Network
        Of a `BayesianMLPRegressor`, only the mean is exported.
    dtype : {"float32", "float64"} or None, default=None
        The type of the graph's input and arithmetic. None is that of the weights.

    Returns
    -------
    onnx.ModelProto
        Its input is ``X``, of shape (n_rows, n_features). An `MLPClassifier` has the outputs
        ``label`` and ``probabilities``, and a `Perceptron` has ``label`` and ``scores``. The
        others have ``prediction``, of shape (n_rows, n_outputs).
    """
    network = networks_of(model)[0]
    g = Graph(network.dtype if dtype is None else dtype)
    if g.dtype not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32, float64 or None, got {g.dtype}.")
    outputs = add_model(g, model, "X")
    for output in outputs:
        g("Identity", output.tensor, output=output.role)
    graph = helper.make_graph(
        [helper.make_node(kind, ins, [out], out, **rest) for kind, ins, out, rest in g.nodes],
        type(model).__name__,
        [_rows("X", g.dtype, network.layer_sizes[:1])],
        [_rows(output.role, output.dtype, output.row_shape) for output in outputs],
        [numpy_helper.from_array(values, name) for name, values in g.constants.items()],
    )
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="fastnn",
        producer_version=VERSION,
    )


def _rows(name: str, dtype: np.dtype, row_shape: tuple[int, ...]) -> Any:
    return helper.make_tensor_value_info(name, element_type(dtype), ["n_rows", *row_shape])


try:
    import skl2onnx  # noqa: F401
except ImportError:
    pass  # It is missing, or older than this scikit-learn needs. to_onnx works without it.
else:
    from fastnn._io.onnx.converters import register

    register()
