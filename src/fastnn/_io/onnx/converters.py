"""The converters with which skl2onnx exports the estimators as steps of a Pipeline."""

from typing import Any

import numpy as np
from skl2onnx import update_registered_converter
from skl2onnx.common import data_types

from fastnn._io.onnx.graph import Graph, element_type
from fastnn._io.onnx.models import (
    CLASSIFIERS,
    REGRESSORS,
    Output,
    add_model,
    labels_of,
    networks_of,
)

# Declaring the first two options selects skl2onnx's classifier parser, which implements them.
_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "output_class_labels": [False, True],
    "nocl": [True, False],
}
_TENSOR_TYPES = {
    "float32": data_types.FloatTensorType,
    "float64": data_types.DoubleTensorType,
    "int64": data_types.Int64TensorType,
    "object": data_types.StringTensorType,
}


def register() -> None:
    """Register every estimator's converter with skl2onnx."""
    for cls in (*CLASSIFIERS, *REGRESSORS):
        options = _CLASSIFIER_OPTIONS if cls in CLASSIFIERS else None
        update_registered_converter(
            cls, f"Fastnn{cls.__name__}", _set_shapes, _convert, options=options
        )


def _set_shapes(operator: Any) -> None:
    n_rows = operator.inputs[0].get_first_dimension()
    for variable, output in zip(operator.outputs, _build(operator, None)[1], strict=True):
        variable.set_type(_TENSOR_TYPES[output.dtype.name]([n_rows, *output.row_shape]))


def _convert(scope: Any, operator: Any, container: Any) -> None:
    g, outputs = _build(operator, scope.get_unique_variable_name)
    for variable, output in zip(operator.outputs, outputs, strict=True):
        g("Identity", output.tensor, output=variable.full_name)
    for name, values in g.constants.items():
        items = [text.encode() for text in values] if values.dtype == object else values.ravel()
        container.add_initializer(name, element_type(values.dtype), list(values.shape), items)
    for kind, inputs, result, attributes in g.nodes:
        name = scope.get_unique_operator_name(kind)
        container.add_node(kind, inputs, [result], name=name, **attributes)


def _build(operator: Any, unique: Any) -> tuple[Graph, list[Output]]:
    """Build the graph in the dtype of its input, as is skl2onnx's convention."""
    model, inputs = operator.raw_operator, operator.inputs
    n_features = networks_of(model)[0].layer_sizes[0]
    widths = [(variable.type.shape or [None])[-1] for variable in inputs]
    if all(isinstance(width, int) for width in widths) and sum(widths) != n_features:
        raise ValueError(f"The model takes {n_features} features, but its input has {sum(widths)}.")
    is_double = isinstance(inputs[0].type, data_types.DoubleTensorType)
    g = Graph(np.float64 if is_double else np.float32, unique)
    columns = [
        variable.full_name
        if isinstance(variable.type, _TENSOR_TYPES[g.dtype.name])
        else g.cast(variable.full_name, g.dtype)
        for variable in inputs
    ]
    X = columns[0] if len(columns) == 1 else g("Concat", *columns, axis=1)
    if not isinstance(model, CLASSIFIERS):
        return g, add_model(g, model, X)

    options = operator.scope_inst.get_options(model, {"zipmap": True, "nocl": False})
    labels = np.arange(len(model.classes_)) if options["nocl"] else labels_of(model)
    outputs = add_model(g, model, X, labels if labels.dtype == object else _as_int64(labels))
    if options["zipmap"] is True and is_double:
        _refuse_zipmap("float64 inputs")
    if options["zipmap"] and len(labels) == 1:
        _refuse_zipmap("a single class")
    return g, outputs


def _as_int64(labels: np.ndarray) -> np.ndarray:
    if not all(-(2**63) <= label < 2**63 and label % 1 == 0 for label in labels.tolist()):
        raise ValueError(
            "skl2onnx does not support these classes_, because it stores numeric labels as int64."
        )
    return labels.astype(np.int64)


def _refuse_zipmap(what: str) -> None:
    raise ValueError(f'ZipMap does not support {what}: pass options={{"zipmap": False}}.')
