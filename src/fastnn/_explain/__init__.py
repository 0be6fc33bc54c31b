"""Deep SHAP: each column's contribution to each prediction.

`explain` in explanation.py describes a model as a `Graph` (graph.py) of networks and of the
functions that follow them (steps.py, forecast.py). mlp.py and auto.py do that for each kind of
model. The pass through the networks themselves is in _rescale.pyx.
"""
