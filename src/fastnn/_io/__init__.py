"""Models coming in and going out: from files, from scikit-learn, and to ONNX."""
