"""The quadratic model around a minimum, and the error bars that come from it."""

import numpy as np
from common import panels, run

from fastnn import BayesianMLPRegressor, ErrorSurface, MLPRegressor, plot


def main():
    contours, spectrum, band = panels(1, 3)
    rng = np.random.default_rng(0)
    X = np.concatenate([rng.uniform(-3, -1, 25), rng.uniform(1, 3, 25)])[:, np.newaxis]
    y = np.sin(1.5 * X[:, 0]) + rng.normal(0, 0.1, len(X))

    model = MLPRegressor(hidden_layer_sizes=3, activation="tanh", solver="lm", alpha=0.01)
    model.set_params(tol=1e-8, max_iter=2000, n_init=3, random_state=0).fit(X, y)
    surface = ErrorSurface(model, X, y)
    print(surface.diagnose())
    values, vectors = surface.eigen()
    assert values[-1] > 0 and values[0] > 1000 * values[-1]
    # What the quadratic model leaves out is cubic: a tenth of the step, a thousandth of the error.
    quadratic = surface.quadratic()
    points = [surface.weights + step * vectors[:, 0] for step in (0.01, 0.001)]
    far, near = (abs(surface.value(w) - quadratic(w)) for w in points)
    assert near < far / 500
    plot.error_contours(surface, (0, 2), radius=(0.7, 2.0), ax=contours)
    contours.set_title("Ellipses fit close to the minimum")
    plot.hessian_spectrum(surface, ax=spectrum).set_title("Some directions are far flatter")

    bayesian = BayesianMLPRegressor(hidden_layer_sizes=8, random_state=0).fit(X, y)
    among, between, beyond = bayesian.predict([[2], [0], [5]], return_std=True)[1]
    print(f"Error bars: {among:.2f} among the data, {between:.2f} in the gap, {beyond:.2f} beyond")
    assert 0.07 < among < 0.14 and min(between, beyond) > 2 * among
    plot.error_band(bayesian, X, y, span=(-5, 5), ax=band)
    band.set(xlabel="x", ylabel="y", title="Error bars widen away from the data")


if __name__ == "__main__":
    run(main)
