"""Monotonic constraints: a higher body mass index must not lower the predicted course of diabetes.

The data is scikit-learn's copy of that in Efron, Hastie, Johnstone and Tibshirani (2004), Annals of
Statistics 32, 407-499.
"""

import numpy as np
from common import panels, run
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold, cross_val_score

from fastnn import MLPRegressor

X, y = load_diabetes(return_X_y=True, scaled=False)
BMI, CONSTRAINTS = 2, [0, 0, 1, 1, 0, 0, 0, 0, 1, 1]  # also blood pressure, s5 and blood sugar
GRID = np.linspace(15, 45, 61)


def curves(model):
    """Return each patient's prediction at every body mass index of the grid."""
    rows = np.repeat(X, len(GRID), axis=0)
    rows[:, BMI] = np.tile(GRID, len(X))
    return model.predict(rows).reshape(len(X), -1)


def main():
    axes, results = panels(1, 2, sharey=True), []
    axes[0].set_ylabel("progression after a year")
    for ax, constraints in zip(axes, (None, CONSTRAINTS), strict=True):
        model = MLPRegressor(
            hidden_layer_sizes=(64, 64), standardize=True, monotonic_cst=constraints, random_state=0
        )
        folds = KFold(5, shuffle=True, random_state=0)
        error = -cross_val_score(
            model, X, y, cv=folds, scoring="neg_root_mean_squared_error"
        ).mean()
        predictions = curves(model.fit(X, y))
        falls = np.mean((np.diff(predictions) < 0).any(axis=1))
        name = "constrained" if constraints else "unconstrained"
        print(
            f"{name}: RMSE {error:.1f}; the prediction falls somewhere for {falls:.0%} of patients"
        )
        ax.plot(GRID, predictions[:30].T, color="C0", alpha=0.5, linewidth=1)
        ax.set(title=f"{name}: RMSE {error:.1f}", xlabel="body mass index")
        results.append((error, falls))

    (free_error, free_falls), (error, falls) = results
    assert free_falls > 0.5 and falls == 0 and error <= 1.02 * free_error


if __name__ == "__main__":
    run(main)
