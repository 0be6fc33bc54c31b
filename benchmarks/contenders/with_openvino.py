"""OpenVINO's runtime on the graph that ONNX Runtime gets, in float32 and with the latency hint."""

import sys

import numpy as np
from cases import Case

from contenders import Run
from contenders.common import batches
from contenders.with_numpy import fitted_layers

# OpenVINO imports its model converter if it can, and that import sends telemetry.
sys.modules["openvino.tools.ovc"] = None

import openvino  # noqa: E402
from openvino import opset13 as ops  # noqa: E402


def _model(case: Case) -> openvino.Model:
    weights, biases = fitted_layers()
    h = rows = ops.parameter([case.batch, case.units[0]], np.float32)
    for i, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        z = ops.add(ops.matmul(h, weight, False, False), bias[None])
        h = ops.softmax(z, 1) if i == len(weights) - 1 else ops.relu(z)
    return openvino.Model([h], [rows])


def predict(case: Case, X: np.ndarray, y: np.ndarray, threads: int) -> Run:
    """Time one synchronous inference per batch, from a NumPy array to a NumPy array."""
    options = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "CPU_DENORMALS_OPTIMIZATION": "YES",
    }
    request = openvino.Core().compile_model(_model(case), "CPU", options).create_infer_request()
    rows, output = request.get_input_tensor().data, request.get_output_tensor().data
    blocks = batches(case, X)
    # The base class's method skips the Python wrapper, which costs more than a row's inference.
    infer = super(openvino.InferRequest, request).infer

    def forward(block: np.ndarray) -> np.ndarray:
        if case.batch == 1:  # copying one row is quicker than wrapping it in a tensor
            rows[:] = block
            infer({}, True, False)
        else:
            infer(openvino.Tensor(block, shared_memory=True), True, False)
        return output.copy()

    forward(blocks[0])
    return lambda: [forward(block) for block in blocks]
