"""ONNX Runtime on the leanest graph: no ZipMap, casts or label output, as a converter adds."""

import numpy as np
import onnxruntime
from cases import Case
from onnx import TensorProto, helper, numpy_helper

from contenders import Run
from contenders.common import batches
from contenders.with_numpy import fitted_layers


def _model(case: Case) -> bytes:
    weights, biases = fitted_layers()
    nodes, constants = [], []
    for i, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        constants.append(numpy_helper.from_array(weight, f"w{i}"))
        constants.append(numpy_helper.from_array(bias, f"b{i}"))
        activation = "Softmax" if i == len(weights) - 1 else "Relu"
        nodes.append(helper.make_node("Gemm", [f"h{i}", f"w{i}", f"b{i}"], [f"z{i}"]))
        nodes.append(helper.make_node(activation, [f"z{i}"], [f"h{i + 1}"]))
    first, last = (
        helper.make_tensor_value_info(f"h{i}", TensorProto.FLOAT, [case.batch, case.units[i]])
        for i in (0, len(weights))
    )
    graph = helper.make_graph(nodes, "mlp", [first], [last], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString()


def predict(case: Case, X: np.ndarray, y: np.ndarray, threads: int) -> Run:
    """Time one `run` per batch."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    runtime = onnxruntime.InferenceSession(_model(case), options, ["CPUExecutionProvider"])
    names, blocks = [runtime.get_outputs()[0].name], batches(case, X)
    return lambda: [runtime.run(names, {"h0": block})[0] for block in blocks]
