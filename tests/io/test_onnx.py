"""Exported graphs are valid, and ONNX Runtime gets the model's predictions from them."""

import json

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import TASKS, mlp, problem, run_python, small_recipe

import fastnn
from fastnn import (
    AutoMLPClassifier,
    AutoMLPRegressor,
    BayesianMLPRegressor,
    MLPClassifier,
    Network,
    Perceptron,
)
from fastnn._auto import recipe
from fastnn._model import functions

pytestmark = pytest.mark.no_new_native_code

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
to_onnx = fastnn.onnx.to_onnx

WORDS = np.array(["ash", "érable", "松"])
MODELS = [*TASKS, "perceptron-binary", "perceptron-multiclass", "bayesian-multioutput"]


@pytest.fixture
def skl2onnx():
    return pytest.importorskip("skl2onnx", exc_type=ImportError)


def run(graph, X):
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        graph.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return session.run(None, X if isinstance(X, dict) else {"X": X})


def assert_close(found, expected, dtype):
    tolerance = 2e-5 if dtype == np.float32 else 1e-12
    assert found.dtype == dtype
    assert_allclose(found, expected.reshape(len(found), -1), rtol=tolerance, atol=tolerance)


def case(name, dtype):
    kind, _, task = name.rpartition("-")
    X, y = problem(task)
    others = {"perceptron": Perceptron(), "bayesian": BayesianMLPRegressor(3, n_init=2, max_iter=2)}
    model = others[kind] if kind else mlp(task, standardize=True)
    return model.set_params(random_state=0), X.astype(dtype), WORDS[y] if task in TASKS[:2] else y


def assert_predicts(outputs, model, X):
    if not hasattr(model, "classes_"):
        return assert_close(*outputs, model.predict(X), X.dtype)
    assert_array_equal(outputs[0], model.predict(X))
    scores = (getattr(model, "predict_proba", None) or model.decision_function)(X)
    assert_close(outputs[1], scores if scores.ndim == 2 else np.c_[-scores, scores], X.dtype)


@pytest.mark.parametrize("output", functions.OUTPUTS)
@pytest.mark.parametrize("activation", functions.ACTIVATIONS)
def test_networks(activation, output, dtype, rng):
    network = Network((4, 6, 5, 4), activation, output, dtype=dtype, random_state=0)
    X = rng.normal(size=(30, 4)).astype(dtype)
    assert_close(*run(to_onnx(network), X), network.predict(X), dtype)


@pytest.mark.parametrize("activation", functions.ACTIVATIONS)
def test_activations_over_their_range(activation, dtype):
    network = Network.from_weights([[[1]], [[1]]], [[0], [0]], activation, dtype=dtype)
    a = np.r_[np.linspace(-12, 12, 999), 0, -1e3, 1e3, -1e30, 1e30].astype(dtype)[:, np.newaxis]
    exact = reference.ACTIVATIONS[activation][0] if activation != "step" else lambda a: a >= 0
    assert_close(*run(to_onnx(network), a), exact(a.astype(float)), dtype)


@pytest.mark.parametrize("name", MODELS)
def test_estimators(name, dtype):
    model, X, y = case(name, dtype)
    assert_predicts(run(to_onnx(model.fit(X, y), dtype=dtype), X), model, X)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "u8", "f4", "f8", "U1"])
def test_labels_keep_their_type(dtype):
    X, y = problem("binary")
    model = Perceptron().fit(X, y.astype(dtype)).sparsify()
    labels = run(to_onnx(model), X)[0]
    assert labels.dtype == (object if dtype == "U1" else dtype)
    assert_array_equal(labels, model.predict(X))


def test_ties_steps_and_a_single_class():
    X, zeros = np.array([[0.0], [1.0], [-1.0]]), ([np.ones((1, 1))], [np.zeros(1)])
    perceptron = Perceptron().fit(X, [0, 1, 0])
    perceptron.coef_[:], perceptron.intercept_[:] = 1, 0
    step = MLPClassifier.from_network(Network.from_weights(*zeros, output="step"))
    for model in (
        perceptron,
        step,
        MLPClassifier.from_weights(*zeros),
        mlp("binary").fit(X, [7] * 3),
    ):
        assert_predicts(run(to_onnx(model), X), model, X)


def tails(dtype):
    """Return logits as far out as probabilities stay normal numbers, and two beyond."""
    end = -np.log(np.finfo(dtype).tiny) - 2
    return np.r_[np.linspace(-end, end, 400), 0, -1e30, 1e30].astype(dtype)[:, np.newaxis]


def assert_relatively_close(found, exact):
    limits = np.finfo(found.dtype)
    assert_allclose(found, exact, rtol=20 * limits.eps, atol=limits.tiny)
    assert_array_equal(found[exact >= 0] >= 0, True)


@pytest.mark.parametrize("through_skl2onnx", [False, True])
@pytest.mark.parametrize(
    ("output", "row"), [("logistic", [1]), ("logistic", [1, -1]), ("softmax", [1, 0, 0])]
)
def test_probabilities_keep_both_tails(output, row, through_skl2onnx, dtype, request):
    network = Network.from_weights([[row]], [np.zeros(len(row))], output=output, dtype=dtype)
    model, a = MLPClassifier.from_network(network), tails(dtype)
    if through_skl2onnx:
        graph = request.getfixturevalue("skl2onnx").to_onnx(model, a, options={"zipmap": False})
    else:
        graph = to_onnx(model)
    labels, found = run(graph, a)
    logits = a.astype(float) * (row if len(row) > 1 else [-1, 1])
    exact = expit(logits) if output == "logistic" else softmax(logits, axis=1)
    assert_relatively_close(found, exact)
    assert_relatively_close(*run(to_onnx(network), a), exact[:, -len(row) :])
    assert_array_equal(labels, model.predict(a))


@pytest.mark.parametrize("activation", ["logistic", "silu", "softplus"])
def test_hidden_units_keep_their_tails(activation, dtype):
    network = Network.from_weights([[[1]], [[1]]], [[0], [0]], activation, dtype=dtype)
    a = tails(dtype).astype(float)
    exact = {"logistic": expit(a), "silu": a * expit(a), "softplus": np.logaddexp(0, a)}
    assert_relatively_close(*run(to_onnx(network), a.astype(dtype)), exact[activation])


def test_a_large_shift_costs_no_accuracy():
    X, y = problem("regression")
    X = (1e5 + X).astype("float32")
    model = mlp("regression", standardize=True).fit(X, y)
    assert_predicts(run(to_onnx(model), X), model, X)


@pytest.mark.parametrize("name", MODELS)
def test_pipelines(name, dtype, skl2onnx):
    model, X, y = case(name, dtype)
    pipeline = make_pipeline(StandardScaler(), model).fit(X, y)
    options = {"zipmap": False} if hasattr(model, "classes_") else None
    assert_predicts(run(skl2onnx.to_onnx(pipeline, X[:1], options=options), X), pipeline, X)


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
def test_activations_through_skl2onnx(activation, dtype, skl2onnx):
    model, X, y = case("regression", dtype)
    model.set_params(activation=activation).fit(X, y)
    assert_predicts(run(skl2onnx.to_onnx(model, X[:1], target_opset=13), X), model, X)


@pytest.mark.parametrize("name", ["binary", "multiclass", "multilabel"])
def test_zipmap(name, skl2onnx):
    model, X, y = case(name, "float32")
    pipeline = make_pipeline(StandardScaler(), model).fit(X, y)
    labels, rows = run(skl2onnx.to_onnx(pipeline, X[:1]), X)
    table = np.array([[row[label] for label in model.classes_] for row in rows], "float32")
    assert_predicts([labels, table], pipeline, X)
    labels, *columns = run(skl2onnx.to_onnx(pipeline, X[:1], options={"zipmap": "columns"}), X)
    assert_predicts([labels, np.column_stack(columns)], pipeline, X)


def test_the_other_options(skl2onnx):
    model, X, y = case("multiclass", "float32")
    model.fit(X, y)
    graph = skl2onnx.to_onnx(model, X[:1], options={"zipmap": False, "nocl": True})
    assert_array_equal(WORDS[run(graph, X)[0]], model.predict(X))
    graph = skl2onnx.to_onnx(model, X[:1], options={"zipmap": False, "output_class_labels": True})
    assert_array_equal(run(graph, X)[2], WORDS)


def test_a_table_with_text_columns(skl2onnx):
    X, y = problem("multiclass")
    table = pd.DataFrame({"size": X[:, 0].astype("float32"), "wood": WORDS[y]})
    table = table.astype({"wood": object})
    columns = make_column_transformer((StandardScaler(), ["size"]), (OneHotEncoder(), ["wood"]))
    pipeline = make_pipeline(columns, mlp("regression")).fit(table, X[:, 1])
    feed = {name: table[[name]].to_numpy() for name in table}
    assert_close(*run(skl2onnx.to_onnx(pipeline, table), feed), pipeline.predict(table), np.float32)


def test_refusals():
    X, y = problem("binary")
    with pytest.raises(NotFittedError):
        to_onnx(MLPClassifier())
    with pytest.raises(TypeError, match="skl2onnx"):
        to_onnx(make_pipeline(Perceptron()))
    with pytest.raises(ValueError, match="datetime64"):
        to_onnx(Perceptron().fit(X, y.astype("M8[D]")))
    with pytest.raises(ValueError, match="dtype"):
        to_onnx(Network((1, 1)), dtype="float16")
    with pytest.raises(ValueError, match="not finite in float32"):
        to_onnx(Network.from_weights([[[1e100]]], [[0]]), dtype="float32")


def test_what_zipmap_cannot_take_is_refused(skl2onnx):
    X, y = problem("binary")
    with pytest.raises(ValueError, match="zipmap"):
        skl2onnx.to_onnx(Perceptron().fit(X, y), X[:1])


def test_to_onnx_works_beside_a_skl2onnx_that_cannot_be_imported(tmp_path):
    (tmp_path / "skl2onnx.py").write_text("from sklearn import something_since_removed")
    code = "import fastnn.onnx; print(fastnn.onnx.to_onnx(fastnn.Network((1, 1))).producer_name)"
    result = run_python("-c", code, cwd=tmp_path)
    assert result.stdout == "fastnn\n", result.stderr


@pytest.mark.parametrize("name", ["binary", "perceptron-binary", "bayesian-multioutput"])
def test_the_graph_records_the_feature_names(name):
    model, X, y = case(name, np.float64)
    assert not to_onnx(model.fit(X, y)).metadata_props
    names = [f'größe, "{i}"' for i in range(X.shape[1])]
    (entry,) = to_onnx(model.fit(pd.DataFrame(X, columns=names), y)).metadata_props
    assert (entry.key, json.loads(entry.value)) == ("feature_names", names)


@pytest.fixture
def table(rng, monkeypatch):
    """Return a table whose names clash with those of a graph's own tensors."""
    monkeypatch.setattr(recipe, "RECIPE", small_recipe((8,), 2))
    x = rng.normal(size=300).astype(np.float32)
    columns = {
        "label": rng.choice(["松", "oak", " Oak", None], 300),
        "concat_1": np.where(x > 1, np.nan, x),
        "prediction": pd.Categorical(rng.choice([*range(70), np.nan], 300)),
        "flag": x > 0,
        "same": 1,
        "one word": "w",
    }
    return pd.DataFrame(columns)


@pytest.mark.parametrize("cls", [AutoMLPClassifier, AutoMLPRegressor])
@pytest.mark.parametrize(
    "ignored", [[], ["concat_1", "flag", "same"], ["label", "prediction", "one word"]]
)
def test_an_ensemble_takes_an_input_for_each_column(table, cls, ignored, dtype, rng):
    y = rng.choice(WORDS, 300) if cls is AutoMLPClassifier else 5 + rng.normal(size=(300, 2))
    model = cls(2, column_types=dict.fromkeys(ignored, "ignore"), random_state=0).fit(table, y)
    table.loc[:1, "label"], table.loc[2, "label"] = "new", None
    table["concat_1"] = np.where(table.index <= 1, -1e30, table["concat_1"]).astype(np.float32)
    feeds = {
        name: np.array([[str(cell)] for cell in table[name]], object)
        if kind == "category"
        else table[[name]].to_numpy(dtype)
        for name, kind in model.column_types_.items()
        if kind != "ignore"
    }
    graph = to_onnx(model, dtype=dtype)
    assert [each.name for each in graph.graph.input] == list(feeds)
    assert json.loads(graph.metadata_props[0].value) == list(table)
    *labels, numbers = run(graph, feeds)
    assert numbers.dtype == dtype
    assert_allclose(numbers, getattr(model, "predict_proba", model.predict)(table), atol=1e-5)
    assert_array_equal(labels, [model.predict(table)] if cls is AutoMLPClassifier else [])


@pytest.mark.parametrize("kind", ["skewed", "clipped", "quantiles", "multilabel"])
def test_an_ensemble_of_other_outputs(table, kind, rng):
    X = rng.normal(size=(300, 1))
    model, y = {
        "skewed": (AutoMLPRegressor(2), np.exp(X[:, 0])),
        "clipped": (AutoMLPRegressor(2), (X[:, 0] > 0) * 1.0),
        "quantiles": (AutoMLPRegressor(2, loss="quantile", quantile=[0.4, 0.5, 0.6]), X[:, 0]),
        "multilabel": (AutoMLPClassifier(2), X > [-1, 0, 1]),
    }[kind]
    model.set_params(random_state=0).fit(X, y)
    *labels, numbers = run(to_onnx(model, dtype=np.float64), {"x0": X})
    assert_allclose(numbers.squeeze(), getattr(model, "predict_proba", model.predict)(X), atol=1e-5)
    assert_array_equal(labels, [model.predict(X)] if kind == "multilabel" else [])


def test_an_ensemble_asks_for_float64_where_float32_would_blur_a_column(table, rng):
    shops, x = rng.integers(40, size=600), rng.normal(size=600)
    X = pd.DataFrame({"at": 1.7e9 + rng.uniform(0, 3600, 600), "code": 31_415_926 + shops, "x": x})
    X["shop"] = shops
    y = np.exp(rng.normal(size=40)[shops] + (X["at"] - 1.7e9) / 1000 + x)
    model = AutoMLPRegressor(2, loss="quantile", random_state=0).fit(X, y)
    assert (
        model._fitted_state.encoder.integer_codes == [1, 3]
        and model._fitted_state.y_scaling.sinh is not None
    )
    X["shop"] = [np.nan, 0.5, 99, *shops[3:]]
    feeds = {name: X[[name]].to_numpy("f8" if name in ("at", "code") else "f4") for name in X}
    assert_allclose(run(to_onnx(model), feeds)[0][:, 0], model.predict(X), rtol=1e-4)
    with pytest.raises(ValueError, match="forecasts with the time column 'at'"):
        to_onnx(model.set_params(time_column="at").fit(X, y))


def test_an_ensemble_names_the_columns_that_onnx_cannot_read(table):
    days = pd.date_range("2020", periods=300)
    with pytest.raises(NotFittedError):
        to_onnx(AutoMLPRegressor())
    model = AutoMLPRegressor(1).fit(table.assign(day=days, age=days - days[0]), table.flag)
    with pytest.raises(ValueError, match=r"\['day', 'age'\]"):
        to_onnx(model)
    graph = to_onnx(model.fit(table.to_numpy()[:, :2], table.flag))
    assert [each.name for each in graph.graph.input] == ["x0", "x1"]


@pytest.mark.parametrize("quantile", [None, [0.5], [0.1, 0.2, 0.5, 0.6, 0.9]], ids=str)
def test_deviations_and_quantiles(dtype, quantile):
    X, y = problem("multioutput" if quantile is None else "regression")
    options = (
        {"loss": "gaussian"} if quantile is None else {"loss": "quantile", "quantile": quantile}
    )
    model = mlp("regression", standardize=True, **options).fit(X := X.astype(dtype), 3 * y + 1)
    for each in model, model.network_:
        assert_close(*run(to_onnx(each), X), each.predict(X), dtype)
