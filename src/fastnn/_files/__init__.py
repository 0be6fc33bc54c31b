"""The model file format: its container and its serialisation of values. It imports no model."""
