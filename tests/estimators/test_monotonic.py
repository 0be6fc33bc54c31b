"""`monotonic_cst` holds however a model was trained, and the constrained network still learns."""

import copy
import io
import pickle

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import lsq_linear
from sklearn.ensemble import HistGradientBoostingRegressor
from support import assert_monotonic, flat, mlp, snapshot

import fastnn
from fastnn import MLPClassifier, MLPRegressor, Network, _core
from fastnn._model.examples import Examples
from fastnn._model.functions import UpdateRule
from fastnn._model.monotonic import MonotonicConstraints, initialize
from fastnn._model.network import architecture_of
from fastnn._native import dispatch
from fastnn._native.records import Bounds

SIGNS, NAMES = [1, -1, 0, 1], ["a", "b", "c", "d"]
ACTIVATIONS = ["identity", "logistic", "tanh", "relu", "leaky_relu", "selu", "softplus"]
LAYERS = [(), (1,), (22,), (9, 6)]

# The targets contradict the constraints on three columns, so that a lost constraint shows.
X = np.random.default_rng(0).normal(size=(120, 4))
y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + X[:, 1] + X[:, 2] * X[:, 3] - X[:, 3]


def regressor(hidden_layer_sizes=(22,), **parameters):
    defaults = {"monotonic_cst": SIGNS, "max_iter": 8, "random_state": 0}
    if parameters.get("solver") != "lbfgs":
        defaults |= {"learning_rate_init": 0.02, "batch_size": 20}
    return MLPRegressor(hidden_layer_sizes=hidden_layer_sizes, **defaults | parameters)


def check(model, signs=SIGNS):
    assert_monotonic(model.predict, signs)


@pytest.mark.parametrize("hidden", [(), (22,), (9, 6)])
def test_the_check_fails_without_the_constraints(hidden):
    with pytest.raises(AssertionError):
        check(regressor(hidden, monotonic_cst=None).fit(X, y))


@given(
    signs=st.lists(st.sampled_from([-1, 0, 1]), min_size=4, max_size=4),
    layers=st.lists(st.tuples(st.integers(1, 20), st.sampled_from(ACTIVATIONS)), max_size=4),
    solver=st.sampled_from(["adam", "sgd", "lbfgs"]),
    standardize=st.booleans(),
    seed=st.integers(0, 100),
)
def test_any_network_is_monotonic(signs, layers, solver, standardize, seed):
    options = {"solver": solver, "standardize": standardize, "random_state": seed}
    sizes, names = [size for size, _ in layers], [name for _, name in layers]
    if solver == "sgd":
        options["learning_rate_init"] = 0.002
    check(regressor(sizes, activation=names, monotonic_cst=signs, **options).fit(X, y), signs)


@pytest.mark.parametrize("hidden", LAYERS, ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1, "max_iter": 2},
        {"dropout": 0.3, "weight_decay": 0.1},
        {"dropout": 0.3, "batch_size": 1, "max_iter": 2},
        {"early_stopping": True, "n_init": 3},
        {"solver": "lbfgs", "n_init": 3, "early_stopping": True},
        {"solver": "lbfgs", "tol": 1e9},  # It takes no step.
        {"activation": "softplus", "standardize": True},
        {"activation": "leaky_relu", "learning_rate": "cosine"},
    ],
    ids=str,
)
def test_options(hidden, options):
    check(regressor(hidden, **options).fit(X, y, sample_weight=np.arange(120) % 3))


@pytest.mark.parametrize("hidden", LAYERS, ids=str)
@pytest.mark.parametrize("lazy", [False, True])
def test_sparse_rows_with_empty_columns(hidden, lazy):
    wide = sparse.csr_array(np.hstack([0 * X[:, :2], X * (abs(X) > 0.5), 0 * X[:, :1]]))
    signs = [-1, 0, *SIGNS, 1]
    model = regressor(hidden, monotonic_cst=signs, lazy_updates=lazy, n_init=2).fit(wide, y)
    check(model, signs)
    check(model.set_params(n_init=1).partial_fit(wide[:, ::-1], y), signs)


@pytest.mark.parametrize(
    "options",
    [
        *({"loss": loss} for loss in ("absolute_error", "huber", "poisson", "gamma", "tweedie")),
        {"loss": "quantile", "quantile": [0.1, 0.5, 0.9]},
        {"loss": "gaussian"},
    ],
    ids=str,
)
@pytest.mark.parametrize("hidden", [(22,), (9, 6)], ids=str)
def test_losses(options, hidden):
    model = regressor(hidden, standardize=True, **options).fit(X, np.exp(y / 4))
    assert_monotonic(
        model.network_.logits if model.out_activation_ == "exp" else model.predict, SIGNS
    )


@pytest.mark.parametrize("hidden", LAYERS, ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 1, "max_iter": 2},
        {"solver": "sgd", "standardize": True},
        {"solver": "lbfgs"},
        {"activation": "tanh"},
    ],
    ids=str,
)
def test_derivatives_cannot_overrule_the_constraints(hidden, options):
    a, b, c, d = X.T
    G = np.column_stack([2 * np.cos(2 * a), 2 * b + 1, d, c - 1])
    model = regressor(hidden, **{"activation": "softplus"} | options)
    check(model.fit(X, np.column_stack([y, -y]), jacobian=np.stack([G, -G], axis=1)))
    constraints = MonotonicConstraints.of(architecture_of(model.network_), np.array(SIGNS, np.int8))
    assert constraints.hold_for(model.network_)


def test_a_gaussian_deviation_is_free_to_fall(rng):
    x = rng.uniform(-1, 1, (1000, 1))
    target = x[:, 0] + np.exp(-x[:, 0]) * rng.normal(size=1000) / 4
    model = regressor(loss="gaussian", monotonic_cst=[1], solver="lbfgs", max_iter=50).fit(
        x, target
    )
    assert_allclose(model.predict([[-0.8], [0.8]], return_std=True)[1], [0.56, 0.11], rtol=0.3)


def test_every_target_and_label_is_bound():
    targets = np.column_stack([y, -y, 0 * y])
    check(regressor(standardize=True).fit(X, targets))
    for labels in np.where(y > 1, "yes", "no"), (targets[:, :2] > 0).astype(int):
        model = mlp("binary", monotonic_cst=SIGNS, learning_rate_init=0.1).fit(X, labels)
        assert_monotonic(model.logits, SIGNS)
    model.fit(X, np.where(X[:, 0] > 0, "yes", "no"))
    assert np.diff(model.predict_proba([[-2, 0, 0, 0], [2, 0, 0, 0]])[:, 1]) > 0.2


@pytest.mark.parametrize("hidden", LAYERS, ids=str)
@pytest.mark.parametrize("standardize", [False, True])
def test_one_row_at_a_time_equals_the_general_path(hidden, standardize):
    rows = X[:70] * (np.arange(70)[:, np.newaxis] > [0, 5, 0, 12])  # Two columns vary late.
    fast, general = (
        regressor(hidden, batch_size="auto", standardize=standardize, monotonic_cst=SIGNS.copy())
        for _ in range(2)
    )
    for i in range(70):
        for model in fast, general:
            if i == 60:
                model.coefs_[0][0] -= np.arange(model.coefs_[0].shape[1]) + 5
            if i == 65:
                model.monotonic_cst[0] = -1
        general._fitted_state = general._fitted_state._replace(single_row_trainer=None)
        for model in fast, general:
            model.partial_fit(rows[i : i + 1], y[i : i + 1])
        assert_array_equal(flat(fast), flat(general))
        if i % 5 == 0:
            check(fast, fast.monotonic_cst)
    trainer = fast._fitted_state.single_row_trainer
    assert fast.partial_fit(X[:1], y[:1])._fitted_state.single_row_trainer is trainer is not None


@pytest.mark.parametrize("hidden", LAYERS, ids=str)
@pytest.mark.parametrize(
    ("solver", "method"), [("adam", "fit"), ("adam", "partial_fit"), ("lbfgs", "fit")]
)
def test_training_on_enforces_the_present_constraints(hidden, solver, method, rng):
    model = regressor(hidden, solver=solver, monotonic_cst=None, warm_start=True).fit(X, y)
    for signs in SIGNS, [-1, 1, 1, -1], [0, 0, 0, 1]:
        check(getattr(model.set_params(monotonic_cst=signs), method)(X, y), signs)
    model.coefs_ = [rng.normal(size=coef.shape) for coef in model.coefs_]
    check(getattr(model, method)(X, y), signs)


def test_moments_from_unconstrained_training_do_not_untie_the_pairs():
    donor, model = regressor().fit(X, y), regressor(monotonic_cst=None).fit(X, y)
    model.coefs_, model.intercepts_ = donor.coefs_, donor.intercepts_
    check(model.set_params(monotonic_cst=SIGNS).partial_fit(X, y))


def test_interim_models_are_monotonic():
    seen = []

    def score(model, X, y):
        seen.append(model)
        return model.score(X, y)

    class Watcher(pytest.importorskip("sklearn.callback").FitCallback):
        setup = teardown = on_fit_task_begin = lambda self, estimator, context: None

        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            seen.append(fitted_estimator)

    model = regressor(monotonic_cst=None, warm_start=True, max_iter=3).fit(X, y)
    model.set_params(monotonic_cst=SIGNS, early_stopping=True, scoring=score)
    model.set_callbacks(Watcher()).fit(X, y)
    assert len(seen) >= 7
    for interim in seen:
        check(interim)


@pytest.mark.parametrize("hidden", [(22,), (9, 6)], ids=str)
def test_copies_and_exports(hidden):
    model, file = regressor(hidden, standardize=True).fit(3 * X + 5, y), io.BytesIO()
    check(model.to_sklearn())
    model.save(file)
    file.seek(0)
    copies = fastnn.load(file), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)
    model.partial_fit(X, y)
    for other in copies:
        assert_array_equal(flat(other.partial_fit(X, y)), flat(model))


@pytest.mark.no_new_native_code
@pytest.mark.parametrize("hidden", [(22,), (9, 6)], ids=str)
def test_onnx(hidden):
    runtime = pytest.importorskip("onnxruntime")
    graph = pytest.importorskip("fastnn.onnx").to_onnx(
        regressor(hidden, standardize=True).fit(X, y)
    )
    session = runtime.InferenceSession(graph.SerializeToString())
    (name,) = (entry.name for entry in session.get_inputs())
    assert_monotonic(lambda X: session.run(None, {name: X})[0], SIGNS)


@pytest.mark.parametrize("path", dispatch.available_bfloat16())
def test_bfloat16(path, rng):
    signs, wide = [*SIGNS, *[0] * 124], np.hstack([X, rng.normal(size=(120, 124))])
    dispatch.use_bfloat16(path)
    try:
        for hidden in (256,), (256, 128):
            options = {"precision": "bfloat16", "batch_size": 64, "max_iter": 3}
            model = regressor(hidden, monotonic_cst=signs, **options).fit(wide, y)
            assert_monotonic(lambda X, m=model: m.network_.predict(X), signs)
    finally:
        dispatch.use_bfloat16(None)


@pytest.mark.threaded
@pytest.mark.usefixtures("eight_cores")
@pytest.mark.parametrize("hidden", [(22,), (300, 200)], ids=str)
def test_threads_change_no_bit(hidden):
    rows, targets = np.tile(X, (8, 1)), np.tile(y, 8)
    one, three = (
        regressor(hidden, n_threads=n, batch_size=480, max_iter=2).fit(rows, targets)
        for n in (1, 3)
    )
    assert_array_equal(flat(one), flat(three))
    check(three)


# What is learned


@pytest.mark.parametrize(
    "options",
    [
        {"hidden_layer_sizes": (100,), "learning_rate_init": 0.01, "max_iter": 60},
        {"hidden_layer_sizes": (16, 16, 16, 16), "learning_rate_init": 0.003, "max_iter": 60},
        {"hidden_layer_sizes": (16,), "solver": "lbfgs", "max_iter": 200, "n_init": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("function", "signs"),
    [
        (lambda a, b: np.exp(a) - np.log(b + 2.2), [1, -1]),
        (lambda a, b: np.tanh(3 * a) - np.tanh(2 * b - 1), [1, -1]),
        (lambda a, b: a * (2.5 + b) - b**2, [1, 0]),
    ],
    ids=["convex and concave", "S-shaped", "interaction"],
)
def test_shapes_are_learned(function, signs, options, rng):
    rows, new = rng.uniform(-2, 2, (2, 400, 2))
    model = regressor(monotonic_cst=signs, standardize=True, **options).fit(rows, function(*rows.T))
    assert model.score(new, function(*new.T)) > 0.99


@given(seed=st.integers(0, 1000))
def test_lbfgs_solves_bounded_least_squares(seed):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(40, 12)) @ rng.normal(0.3, 1, (12, 8)), rng.normal(size=40)
    signs = np.r_[1, rng.integers(-1, 2, 7)]
    bounds = np.where(np.r_[signs, 0] > 0, 0, -np.inf), np.where(np.r_[signs, 0] < 0, 0, np.inf)
    expected = lsq_linear(np.c_[A, np.ones(40)], b, bounds, method="bvls").x
    model = regressor((), solver="lbfgs", alpha=0, tol=1e-9, max_iter=500, monotonic_cst=signs)
    assert_allclose(flat(model.fit(A, b)), expected, atol=1e-6)


# The compiled steps, against NumPy


def train(network, rows, batch_size, rule, **options):
    architecture, examples = architecture_of(network), Examples.from_arrays(rows, y[:, np.newaxis])
    trainer = _core.Trainer(
        architecture.shape(),
        network.dtype,
        architecture.training_data(examples, 0.1),
        UpdateRule(rule, 0.9, 0.99, 1e-3),
        batch_size=batch_size,
        dropout=0,
        n_threads=1,
        **options,
    )
    trainer.load(network.weights)
    with trainer:
        trainer.epoch(np.arange(24), 0.003)
    trainer.store(weights := np.empty_like(network.weights))
    return weights


@pytest.mark.parametrize("rule", reference.RULES)
@pytest.mark.parametrize("sizes", [(4, 1), (4, 19, 1), (4, 5, 18, 1)], ids=str)
@pytest.mark.parametrize("path", ["dense", "online", "sparse", "lazy"])
def test_each_update_is_clipped(path, sizes, rule, isa, dtype, rng):
    network, batch_size = Network(sizes, dtype=dtype, random_state=0), 1 if path == "online" else 6
    below, above = rng.choice([0, 0.002, np.inf], (2, len(network.weights))).astype(dtype)
    bounds = Bounds(network.weights - below, network.weights + above)
    descent = reference.Descent(model := reference.Model(network), rule, 0.9, 0.99, 1e-3)
    for batch in np.arange(24).reshape(-1, batch_size):
        descent.epoch(X, y, None, 0.1, batch, batch_size, 0.003)
        model.weights[:] = model.weights.clip(*bounds)
    rows = sparse.csr_array(X) if path in ("sparse", "lazy") else X
    weights = train(network, rows, batch_size, rule, bounds=bounds, lazy=path == "lazy")
    assert_allclose(weights, model.weights, atol=1e-5 if dtype == np.float32 else 1e-12)
    assert_array_equal(weights, weights.clip(*bounds))


@pytest.mark.parametrize("width", [4, 22, 70])
@pytest.mark.parametrize("batch_size", [1, 6])
def test_tied_pairs_follow_the_projected_gradient(width, batch_size, isa, dtype):
    network = Network((4, width, 1), dtype=dtype, random_state=0)
    constraints = MonotonicConstraints.of(architecture_of(network), np.array(SIGNS, np.int8))
    initialize(network, constraints, np.random.RandomState(0))
    bounds, model = constraints.bounds(dtype), reference.Model(network)
    descent = reference.Descent(model, "momentum", 0.9)
    for batch in np.arange(24).reshape(-1, batch_size):
        gradient = constraints.tie_gradient(
            model.loss_and_gradient(X[batch], y[batch], None, 0.1)[1]
        )
        model.weights[:] = (model.weights + descent.momentum(gradient, 0.003)).clip(*bounds)
    options = {"bounds": bounds, "n_tied_pairs": constraints.n_tied_pairs}
    network.weights = train(network, X, batch_size, "momentum", **options)
    assert_allclose(network.weights, model.weights, atol=1e-5 if dtype == np.float32 else 1e-12)
    assert constraints.n_tied_pairs and constraints.hold_for(network)


def test_clipping_does_not_hide_divergence():
    with pytest.raises(ValueError, match="non-finite"):
        regressor(solver="sgd", learning_rate_init=10, max_iter=50).fit(1e3 * X, 1e3 * y)


# The parameter


@pytest.mark.parametrize("zeros", [[0] * 4, np.zeros(4), {}, {"a": 0}], ids=str)
@pytest.mark.parametrize("options", [{}, {"solver": "lm", "activation": "gelu"}], ids=str)
def test_no_constraint_changes_no_bit(zeros, options):
    frame, labels = pd.DataFrame(X, columns=NAMES), np.arange(120) % 3
    plain = mlp("multiclass", **options).fit(frame, labels)
    same = mlp("multiclass", monotonic_cst=zeros, **options).fit(frame, labels)
    assert_array_equal(flat(same), flat(plain))


@pytest.mark.parametrize(
    "given",
    [
        {"d": 1, "a": 1, "b": -1},
        tuple(SIGNS),
        np.array(SIGNS, float),
        np.array(SIGNS, object),
        pd.Series(SIGNS, NAMES),
    ],
    ids=lambda given: type(given).__name__,
)
def test_every_spelling_gives_the_same_model(given):
    frame = pd.DataFrame(X, columns=NAMES)
    model, expected = regressor(monotonic_cst=given).fit(frame, y), regressor().fit(X, y)
    # The error bar comes from cross-validation, whose folds have no column names.
    assert_array_equal(model.predict(frame, return_std=True), expected.predict(X, return_std=True))
    model.set_params(batch_size="auto"), expected.set_params(batch_size="auto")
    for i in range(3):
        model.partial_fit(frame[i : i + 1], y[i : i + 1])
        expected.partial_fit(X[i : i + 1], y[i : i + 1])
    assert_array_equal(flat(model), flat(expected))


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ([1, 0], False),
        ([1, 0, 2, 0], False),
        ([0.5, 0, np.nan, 0], False),
        ({"a": 1}, False),
        ({"e": 1}, True),
        ({"a": 2}, True),
        ("up", False),
        (1, False),
    ],
    ids=str,
)
def test_errors_are_those_of_gradient_boosting(given, named):
    rows, messages = pd.DataFrame(X, columns=NAMES) if named else X, []
    for cls in HistGradientBoostingRegressor, MLPRegressor:
        with pytest.raises(ValueError, match="monotonic_cst") as error:
            cls(monotonic_cst=given).fit(rows, y)
        messages.append(str(error.value).replace(cls.__name__, ""))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"solver": s}, f'solver="{s}"') for s in ("bfgs", "gd", "cg", "newton-cg", "lm")),
        ({"activation": "gelu"}, "gelu"),
        ({"activation": ("relu", "silu"), "hidden_layer_sizes": (3, 3)}, "silu"),
        ({"monotonic_cst": [[1], [0], [0], [0]]}, "one entry for each"),
        ({"monotonic_cst": ["1", "0", "0", "0"]}, "one entry for each"),
        ({"monotonic_cst": [1, None, 0, 0]}, "one entry for each"),
    ],
    ids=str,
)
@pytest.mark.parametrize("warm_start", [False, True])
def test_refusals_lose_nothing(options, message, warm_start):
    model = mlp("regression", **options | {"monotonic_cst": None}, warm_start=warm_start).fit(X, y)
    before = snapshot(model.set_params(**{"monotonic_cst": SIGNS} | options))
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert snapshot(model) == before


def test_more_than_two_classes_are_refused():
    model = MLPClassifier(monotonic_cst=SIGNS)
    with pytest.raises(ValueError, match=r"multiclass.*3 classes"):
        model.fit(X, np.arange(120) % 3)
    with pytest.raises(ValueError, match=r"multiclass.*3 classes"):
        model.partial_fit(X, y > 0, classes=[0, 1, 2])
