"""Explanations: why the model expects one patient's diabetes to worsen the most.

The data is scikit-learn's copy of that in Efron, Hastie, Johnstone and Tibshirani (2004), Annals of
Statistics 32, 407-499.
"""

from math import comb

import numpy as np
from common import panels, run
from sklearn.datasets import load_diabetes

from fastnn import MLPRegressor, explain, plot

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
N = X.shape[1]
SUBSETS = (np.arange(2**N)[:, np.newaxis] >> np.arange(N)) % 2 == 1


def shapley_values(network, row, background):
    """Try every subset of the row's columns, with the others taken from each background row."""
    mixed = np.where(SUBSETS[:, np.newaxis], row, background).reshape(-1, N)
    means = network.predict(mixed).reshape(2**N, -1).mean(axis=1)
    values = []
    for j in range(N):
        without = np.flatnonzero(~SUBSETS[:, j])
        weights = [1 / (N * comb(N - 1, size)) for size in SUBSETS[without].sum(axis=1)]
        values.append((means[without + 2**j] - means[without]) @ weights)
    return values


def main():
    model = MLPRegressor(
        hidden_layer_sizes=(32, 32), standardize=True, max_iter=100, random_state=0
    )
    model.fit(X[20:], y[20:])
    patients, background = X[:20], X[20:].sample(50, random_state=0)
    explanation, predictions = explain(model, patients, background), model.predict(patients)
    exact = [shapley_values(model.network_, row, background) for row in patients.to_numpy()]
    correlation = np.corrcoef(explanation.values.ravel(), np.ravel(exact))[0, 1]
    print(f"correlation with the exact Shapley values: {correlation:.3f}")

    left, right = panels(1, 2)
    plot.contributions(explanation, predictions.argmax(), ax=left)
    right.axline((0, 0), slope=1, color="0.7", linewidth=1, zorder=0)
    right.scatter(exact, explanation.values, s=10)
    title = f"20 patients, 10 columns: correlation {correlation:.3f}"
    right.set(title=title, xlabel="exact Shapley value", ylabel="contribution")

    assert np.allclose(explanation.base_values + explanation.values.sum(axis=1), predictions)
    assert correlation > 0.93


if __name__ == "__main__":
    run(main)
