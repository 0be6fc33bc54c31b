"""The container of a model file, and the codec of plain values. It knows no model."""
