"""The contents of each plot, read back from its artists."""

import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import mlp, problem, run_python

from fastnn import (
    AutoMLPRegressor,
    BayesianMLPRegressor,
    ErrorSurface,
    MLPRegressor,
    Network,
    Perceptron,
    plot,
)
from fastnn.threshold import polygon_network

pytestmark = [
    pytest.mark.no_new_native_code,
    pytest.mark.filterwarnings("error:X does not have valid feature names", "error:Glyph"),
]
X, y = problem("binary", n_features=2)
NAMES = ["_low", r"from $5_ to $\9"]


def axes():
    return Figure().subplots()


@pytest.fixture
def ax():
    return axes()


def shown(ax):
    """Return the strings that a reader sees. Mathematics comes out in pieces."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.BytesIO(), format="svg")
    texts = ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")
    return {(text.text or "").lstrip("\N{ZERO WIDTH SPACE}") for text in texts}


def contours(ax):
    return [each for each in ax.collections if isinstance(each, ContourSet)]


def surface(**options):
    return ErrorSurface(mlp("binary", activation="tanh", **options).fit(X, y), X, y)


def test_regions_and_lines_of_a_diamond(ax):
    diamond = polygon_network([[(1, 0), (0, 1), (-1, 0), (0, -1)]])
    assert plot.decision_regions(diamond, X, abs(X).sum(axis=1) < 1, ax=ax) is ax
    border = contours(ax)[1].get_paths()[0].vertices
    assert np.allclose(abs(border).sum(axis=1), 1, atol=0.03)
    assert len(ax.lines) == 4
    assert not plot.decision_regions(diamond, X, y, lines=False, ax=axes()).lines


@pytest.mark.parametrize(
    ("units", "lines", "drawn"), [(12, None, 12), (13, None, 0), (13, True, 13)]
)
def test_many_lines_are_drawn_only_on_request(ax, rng, units, lines, drawn):
    coefs = [rng.normal(size=(2, units)), np.ones((units, 1))]
    network = Network.from_weights(coefs, [np.zeros(units), [0]], output="logistic")
    assert len(plot.decision_regions(network, X, y, lines=lines, ax=ax).lines) == drawn


def test_legends_are_outside_the_axes_and_inside_the_figure():
    corners, both, many = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1], np.arange(len(X)) % 30
    for ax in (
        plot.decision_regions(Perceptron().fit(corners, both), corners, both),
        plot.decision_regions(Perceptron().fit(X, many), X, many),
        plot.perceptron_updates(corners, both),
        plot.training_curves(Perceptron().fit(X, y)),
        plot.error_contours(surface()),
        plot.hessian_spectrum(surface()),
        plot.error_band(LinearRegression().fit(X[:, :1], y), X[:, 0], y),
    ):
        ax.figure.draw_without_rendering()
        box = ax.get_legend().get_window_extent()
        assert not box.overlaps(ax.bbox)
        assert all(ax.figure.bbox.contains(*corner) for corner in box.corners())
        pyplot.close(ax.figure)


def test_lines_are_in_the_units_of_the_data(ax):
    raw = X * [1000, 0.01] + [5000, -3]
    model = mlp("binary", activation="tanh", standardize=True).fit(raw, y)
    plot.decision_regions(model, raw, y, ax=ax)
    assert len(ax.lines) >= 5
    for line in ax.lines:
        assert abs(model.hidden_activations(line.get_xydata())).max(axis=0).min() < 1e-9


@pytest.mark.parametrize(
    "model",
    [
        Perceptron(),
        mlp("binary", solver="lbfgs", max_iter=50, standardize=True),
        make_pipeline(StandardScaler(), Perceptron()),
    ],
)
def test_frames_and_string_labels_show_as_typed(ax, model):
    frame = pd.DataFrame(X, columns=["_a_b", "$x_1$"])
    labels = pd.Series(np.take(NAMES, y), dtype="category")
    plot.decision_regions(model.fit(frame, labels), frame, labels, ax=ax)
    for region, label in zip(contours(ax), NAMES, strict=True):
        shaded = region.get_paths()[0].contains_points(X)
        assert np.mean(shaded == (model.predict(frame) == label)) > 0.95
    for each in ax, plot.perceptron_updates(frame, labels, 3, ax=axes()):
        assert {*NAMES, *frame.columns} <= shown(each)


def test_a_softmax_network_has_a_region_for_each_class(ax):
    network = Network.from_weights([[[1, -1, 0], [0, 0, 1]]], [[0, 0, 0]], output="softmax")
    assert len(contours(plot.decision_regions(network, X, y, ax=ax))) == 3


@given(st.integers(0, 999), st.integers(1, 4))
def test_the_updates_are_those_of_the_estimator(seed, epochs):
    rng = np.random.default_rng(seed)
    points, labels = rng.normal(size=(8, 2)), [0, 1] * 4
    start = {"coef_init": rng.normal(size=2), "intercept_init": rng.normal(size=1)}
    model = Perceptron(shuffle=False, tol=None, max_iter=epochs).fit(points, labels, **start)
    ax = plot.perceptron_updates(points, labels, model.n_mistakes_, **start, ax=axes())
    assert ax.get_title().startswith(f"After {model.n_mistakes_} update")
    if len(set(model.predict(points))) == 2:  # so the boundary is in the picture
        assert np.allclose(model.decision_function(ax.lines[-1].get_xydata()), 0)
        arrow, normal = np.subtract(ax.texts[-1].xy, ax.texts[-1].xyann), model.coef_[0]
        assert np.allclose(arrow / np.hypot(*arrow), normal / np.hypot(*normal))


def test_the_updates_end_at_convergence(ax):
    count = Perceptron(shuffle=False, until_converged=True).fit(X, y).n_mistakes_
    assert plot.perceptron_updates(X, y, 10**6, ax=ax).get_title() == f"After {count} updates"


def test_training_curves(ax):
    first, second = mlp("binary").fit(X, y), mlp("binary", early_stopping=True).fit(X, y)
    assert plot.training_curves(dict(zip(NAMES, [first, second], strict=True)), ax=ax) is ax
    expected = [first.loss_curve_, second.loss_curve_, second.validation_loss_curve_]
    assert [list(line.get_ydata()) for line in ax.lines] == expected
    ax.legend(loc="lower left")  # the labels survive a legend of the user's own
    assert {*NAMES, f"{NAMES[1]}, validation"} <= shown(ax)

    perceptron = Perceptron().fit(X, y)
    for given_as in perceptron, [perceptron]:
        (line,) = plot.training_curves(given_as, ax=axes()).lines
        assert list(line.get_ydata()) == perceptron.mistake_curve_


@pytest.mark.parametrize("directions", [(0, 1), (2, -1)])
def test_contours_lie_at_their_levels(ax, directions):
    errors = surface(standardize=True)
    assert plot.error_contours(errors, directions, radius=(1, 2), ax=ax) is ax
    plane = errors.eigen(None if -1 in directions else 2)[1][:, directions]
    for drawn, height in zip(contours(ax), [errors.value, errors.quadratic()], strict=True):
        assert sum(len(path) for path in drawn.get_paths()) > 20
        for level, path in zip(drawn.levels, drawn.get_paths(), strict=True):
            heights = [height(errors.weights + plane @ step) for step in path.vertices[::5]]
            assert np.allclose(heights, level, atol=1e-3)


def test_the_spectrum_is_split_by_sign(ax):
    errors = surface()
    assert plot.hessian_spectrum(errors, ax=ax) is ax
    drawn = {line.get_label(): line.get_ydata() for line in ax.lines}
    values = np.linalg.eigvalsh(errors.hessian())[::-1]
    assert np.allclose(np.concatenate([drawn["positive"], -drawn["negative"]]), values)
    assert len(plot.hessian_spectrum(errors, 3, ax=axes()).lines[0].get_ydata()) == 3

    unused_input = ErrorSurface(Network((2, 1)), X * [1, 0], y)
    lines = plot.hessian_spectrum(unused_input, ax=axes()).lines
    assert [len(line.get_ydata()) for line in lines] == [2, 1] and "zero" in lines[1].get_label()


@pytest.mark.parametrize("as_series", [False, True])
@pytest.mark.parametrize(
    "model",
    [BayesianMLPRegressor(2, n_init=1), mlp("regression", standardize=True), AutoMLPRegressor(1)],
)
def test_the_band_is_the_models(ax, model, as_series):
    frame = pd.DataFrame({NAMES[0]: 100 * X[:, 0]})
    target = pd.Series(50 * X.sum(axis=1), name=NAMES[1])
    model.set_params(random_state=0).fit(frame, target)
    inputs = frame[NAMES[0]] if as_series else frame
    assert plot.error_band(model, inputs, target, span=(-500, 500), n_std=3, ax=ax) is ax
    at, edge = ax.collections[1].get_paths()[0].vertices.T
    grid = pd.DataFrame({NAMES[0]: at})
    mean, std = model.predict(grid, return_std=True)
    assert np.allclose(abs(edge - mean), 3 * std) and (at.min(), at.max()) == (-500, 500)
    assert set(NAMES) <= shown(ax)


def test_a_model_that_refuses_return_std_has_no_band(ax):
    model = MLPRegressor(random_state=0).partial_fit(X[:, :1], y)
    assert len(plot.error_band(model, X[:, 0], y, ax=ax).collections) == 1


def test_without_axes_there_is_a_new_figure_and_without_noise_no_band():
    ax = plot.error_band(LinearRegression().fit(X[:, :1], y), X[:, 0], y)
    assert ax is pyplot.gca() and len(ax.collections) == 1
    pyplot.close(ax.figure)


def test_invalid_arguments_open_no_figure():
    classifier, perceptron = mlp("binary").fit(X, y), Perceptron().fit(X, y)
    regressor, errors = mlp("regression").fit(X[:, :1], X), surface()
    figures = pyplot.get_fignums()
    for message, call in {
        "needs 2 feature": lambda: plot.decision_regions(classifier, X[:, :1], y),
        "inconsistent numbers": lambda: plot.decision_regions(classifier, X, y[1:]),
        "NaN": lambda: plot.decision_regions(classifier, X * np.nan, y),
        "labels like": lambda: plot.decision_regions(classifier, X, np.take(NAMES, y)),
        "a classifier": lambda: plot.decision_regions(mlp("regression").fit(X, y), X, y),
        "one label": lambda: plot.decision_regions(Network((2, 1)), X, y),
        "not fitted": lambda: plot.decision_regions(mlp("binary"), X, y),
        "two classes": lambda: plot.perceptron_updates(X, 0 * y),
        "n_updates": lambda: plot.perceptron_updates(X, y, -1),
        "coef_init": lambda: plot.perceptron_updates(X, y, coef_init=[1, 2, 3]),
        "at least one": lambda: plot.training_curves([]),
        "separate axes": lambda: plot.training_curves([classifier, perceptron]),
        "no loss_curve_": lambda: plot.training_curves(LinearRegression().fit(X, y)),
        "Expected an ErrorSurface": lambda: plot.hessian_spectrum(classifier),
        "two different": lambda: plot.error_contours(errors, (0, -29)),
        "of the 29": lambda: plot.error_contours(errors, (0, 29)),
        "radius": lambda: plot.error_contours(errors, radius=0),
        "one output": lambda: plot.error_band(regressor, X[:, 0], y),
        "span": lambda: plot.error_band(regressor, X[:, 0], y, span=(1, 0)),
        "n_std": lambda: plot.error_band(regressor, X[:, 0], y, n_std=0),
    }.items():
        with pytest.raises((ValueError, TypeError, NotFittedError), match=message):
            call()
    assert pyplot.get_fignums() == figures


def test_without_matplotlib_the_error_names_the_extra():
    script = "import sys; sys.modules['matplotlib'] = None; import fastnn; print(1); fastnn.plot"
    result = run_python("-c", script)
    assert result.stdout == "1\n" and "pip install matplotlib" in result.stderr


def test_importances_are_bars_in_order(ax):
    table = pd.DataFrame({"constant": 1, NAMES[0]: X[:, 0], NAMES[1]: X[:, 1]})
    model = AutoMLPRegressor(1, random_state=0).fit(table, X @ [1, 3])
    plot.importances(model, 2, ax=ax)
    assert [bar.get_width() for bar in ax.patches] == list(model.feature_importances_[[2, 1]])
    assert ax.yaxis_inverted() and set(NAMES) <= shown(ax) and "constant" not in shown(ax)
    with pytest.raises(ValueError, match="n_columns"):
        plot.importances(model, 0)
    with pytest.raises(ValueError, match="no feature_importances_"):
        plot.importances(Perceptron().fit(X, y))
