"""Importing models from files and scikit-learn, and exporting them to ONNX and C."""
