"""Models as ONNX graphs. Only `fastnn.onnx` imports this."""
