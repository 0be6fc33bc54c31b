"""Export to ONNX. It needs the extra ``[onnx]``.

Importing this module also registers the estimators with skl2onnx, if that can be imported,
so that `skl2onnx.to_onnx` can export a Pipeline that contains one.
"""

from __future__ import annotations

import json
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
from fastnn._io.onnx.tables import ENSEMBLES, add_ensemble, inputs_of

__all__ = ["to_onnx"]

# These versions are old enough for any runtime in use. By default, onnx declares its newest.
_OPSETS, _IR_VERSION = {"": 15, "ai.onnx.ml": 2}, 8


def to_onnx(model: Any, *, dtype: DTypeLike | None = None) -> ModelProto:
    """Export a model as an ONNX graph that uses only standard operators.

    Parameters
    ----------
    model : fitted estimator or Network
        The model to export. Error bars are not exported. An AutoMLP estimator with dates, durations
        or a time column is not supported.
    dtype : {"float32", "float64"} or None, default=None
        Data type of the graph's input and arithmetic. None means the dtype of the weights.

    Returns
    -------
    onnx.ModelProto
        Its input is ``X``, of shape (n_rows, n_features). An AutoMLP instead has an input of
        shape (n_rows, 1) for each column that it reads: text for categories, and float64 for
        numbers that need more precision than float32. A classifier has the outputs ``label`` and
        ``probabilities`` (``scores`` for a `Perceptron`). Other models have ``prediction``, of
        shape (n_rows, n_outputs). The metadata ``feature_names`` holds any ``feature_names_in_``,
        as a JSON list.

    Examples
    --------
    >>> from fastnn import Perceptron
    >>> from fastnn.onnx import to_onnx
    >>> exported = to_onnx(Perceptron().fit([[-1], [1]], [0, 1]))
    >>> [output.name for output in exported.graph.output]
    ['label', 'scores']
    """
    if type(model) in ENSEMBLES:
        columns = inputs_of(model)
        g = _graph(np.float32 if dtype is None else dtype, [column.name for column in columns])
        inputs = [_declare(c.name, g.dtype if c.dtype is None else c.dtype, (1,)) for c in columns]
        outputs = add_ensemble(g, model, columns)
    else:
        network = networks_of(model)[0]
        g = _graph(network.dtype if dtype is None else dtype, ["X"])
        inputs = [_declare("X", g.dtype, network.layer_sizes[:1])]
        outputs = add_model(g, model, "X")
    results = [
        _declare(g("Identity", o.tensor, output=g.unused_name(o.role)), o.dtype, o.row_shape)
        for o in outputs
    ]
    nodes = [helper.make_node(kind, ins, [out], out, **rest) for kind, ins, out, rest in g.nodes]
    constants = [numpy_helper.from_array(values, name) for name, values in g.constants.items()]
    domains = sorted({node.domain for node in nodes})
    exported = helper.make_model(
        helper.make_graph(nodes, type(model).__name__, inputs, results, constants),
        opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
        ir_version=_IR_VERSION,
        producer_name="fastnn",
        producer_version=VERSION,
    )
    if hasattr(model, "feature_names_in_"):
        names = json.dumps(list(model.feature_names_in_), ensure_ascii=False)
        helper.set_model_props(exported, {"feature_names": names})
    return exported


def _graph(dtype: DTypeLike, inputs: list[str]) -> Graph:
    g = Graph(dtype, inputs=inputs)
    if g.dtype not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32, float64 or None, got {g.dtype}.")
    return g


def _declare(name: str, dtype: np.dtype, row_shape: tuple[int, ...]) -> Any:
    return helper.make_tensor_value_info(name, element_type(dtype), ["n_rows", *row_shape])


try:
    import skl2onnx  # noqa: F401
except ImportError:
    pass  # It is missing, or older than this scikit-learn needs. to_onnx works without it.
else:
    from fastnn._io.onnx.converters import register

    register()
