"""AutoMLP: an ensemble of MLPs for raw tables.

`AutoMLP.fit` in base.py lists the steps of a fit. They use the modules in this order:

1. preparation.py builds a `Task` from cells (reading/), features (encoding.py) and folds.py.
2. ensemble.py measures importances, and trains the members. In member.py, each trains the variants
   of recipe.py in cycles (snapshots.py), and keeps some of their snapshots (selection.py).
3. assembly.py combines them into a `FittedEnsemble`, with error_bars.py for a regressor.
4. forward_validation.py adds a forecast (forecast.py, trend.py) if there is a time column.

fitted_ensemble.py then predicts, with a fast path for one record in serving.py.
"""
