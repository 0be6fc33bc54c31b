"""`MLPRegressor.fit` learns from `jacobian`, or says why it cannot."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import flat, snapshot

from fastnn import AutoMLPRegressor, BayesianMLPRegressor, ErrorSurface, MLPClassifier, MLPRegressor
from fastnn._basics import memory

pytestmark = pytest.mark.filterwarnings("error:jacobian seems")


def runs(n_rows=20, seed=0):
    """Return inputs, two positive targets, and their Jacobian."""
    X = np.random.default_rng(seed).uniform(-1, 1, (n_rows, 3))
    a, b, c = X.T
    y = np.column_stack([3 + np.sin(2 * a) * b + c**2, np.exp(a - b * c)])
    first = [2 * np.cos(2 * a) * b, np.sin(2 * a), 2 * c]
    return X, y, np.array([first, y[:, 1] * [np.ones_like(a), -c, -b]]).transpose(2, 0, 1)


X, Y, G = runs()
X_NEW, Y_NEW, _ = runs(300, seed=1)


def model(**options):
    defaults = {"hidden_layer_sizes": 12, "activation": "tanh", "solver": "bfgs", "alpha": 0}
    defaults |= {"standardize": True, "max_iter": 15, "random_state": 0}
    return MLPRegressor(**defaults | options)


def error(fitted):
    return np.mean(np.abs(fitted.predict(X_NEW) - Y_NEW) / Y_NEW.std(axis=0))


STEPS = {"max_iter": 1000, "tol": 0, "n_iter_no_change": np.inf, "learning_rate": "cosine"}


@pytest.mark.parametrize(
    "options",
    [
        *({"solver": solver} for solver in ("lbfgs", "cg")),
        {"solver": "gd", "max_iter": 3000},
        {"solver": "adam", "learning_rate_init": 0.03, **STEPS},
        {"solver": "adam", "learning_rate_init": 0.01, "batch_size": 1, **STEPS},
        {"solver": "sgd", "learning_rate_init": 0.1, "dtype": "float32", **STEPS},
        *({"loss": loss} for loss in ("huber", "absolute_error", "poisson", "gamma", "tweedie")),
        {"standardize": False},
        {"dtype": "float32"},
        {"n_init": 3},
        {"early_stopping": True, "n_iter_no_change": 100, "tol": 1e-8},
    ],
    ids=str,
)
def test_derivatives_lower_the_error(options):
    options = {"hidden_layer_sizes": (12, 12), "activation": "silu", "max_iter": 400} | options
    without, fitted = (model(**options).fit(X, Y, jacobian=given) for given in (None, G))
    assert error(fitted) < error(without) / 2
    assert np.std(fitted.input_jacobian(X) - G) < 0.15 * G.std()


def test_the_loss_is_the_documented_one(rng):
    weights, known = rng.uniform(0, 5, Y.shape), rng.uniform(size=G.shape) < 0.7
    fitted = model().fit(X, Y, weights, jacobian=np.where(known, G, np.nan))
    x_variances = np.diag(np.cov(X.T, aweights=weights.mean(axis=1), ddof=0))
    total = 0
    for k, (y, w) in enumerate(zip(Y.T, weights.T, strict=True)):
        variance, each = np.cov(y, aweights=w, ddof=0), known[:, k] * w[:, np.newaxis]
        change = max(variance, x_variances @ np.average(G[:, k] ** 2, axis=0, weights=each))
        total += w @ (fitted.predict(X)[:, k] - y) ** 2 / variance
        total += (each * (fitted.input_jacobian(X) - G)[:, k] ** 2 * x_variances).sum() / change
    assert fitted.loss_ == pytest.approx(total / 2 / weights.mean(axis=1).sum(), 1e-9)


@given(st.lists(st.integers(-60, 60), min_size=5, max_size=5), st.sampled_from(["huber", "gamma"]))
def test_units_do_not_matter(powers, loss):
    x_units, y_units = np.split(3.0 ** np.array(powers), [3])
    other = model(loss=loss, alpha=1e-3)
    other.fit((X + 7) * x_units, Y * y_units, jacobian=G * y_units[:, np.newaxis] / x_units)
    assert_allclose(flat(other), flat(model(loss=loss, alpha=1e-3).fit(X, Y, jacobian=G)), 0, 1e-7)


@pytest.mark.parametrize(
    ("loss", "degree"), [("squared_error", 2), ("quantile", 1), ("poisson", 1)]
)
def test_units_do_not_matter_to_the_balance_without_standardize(loss, degree):
    """The same function in other units has the same loss, but for the units of the loss itself."""
    start, x_units = model(loss=loss, standardize=False).fit(X, Y), np.array([1e3, 1, 1e-2])
    (W, V), (b, c) = start.coefs_, start.intercepts_
    V, c = (V, c + np.log(50)) if loss == "poisson" else (50 * V, 50 * c)
    options = {"loss": loss, "solver": "sgd", "alpha": 0, "max_iter": 1, "activation": "tanh"}
    plain = MLPRegressor.from_weights(start.coefs_, start.intercepts_, **options)
    other = MLPRegressor.from_weights([W / x_units[:, np.newaxis], V], [b, c], **options)
    other.fit(X * x_units, 50 * Y, jacobian=50 * G / x_units)
    assert other.loss_ == pytest.approx(50**degree * plain.fit(X, Y, jacobian=G).loss_)


def test_a_weight_counts_as_repeats():
    counts = np.arange(len(X)) % 3
    rows, wild = np.repeat(np.arange(len(X)), counts), np.where(counts == 0, 1e200, 1)
    weighted = model().fit(X, Y, 1e30 * counts, jacobian=G * wild[:, np.newaxis, np.newaxis])
    assert_allclose(flat(weighted), flat(model().fit(X[rows], Y[rows], jacobian=G[rows])), 0, 1e-8)


def test_data_as_people_hold_it():
    y, whole = 4 * Y[:, 0], (4 * G[:, 0]).round()
    read_only = np.asfortranarray(whole)
    read_only.flags.writeable = False
    expected = flat(model().fit(X, y, jacobian=whole[:, np.newaxis]))
    for form in (
        *(whole.tolist(), whole.astype("int8"), whole.astype(">f4"), whole.astype(object)),
        *(read_only, whole.repeat(2, axis=1)[:, ::2], pd.DataFrame(whole), sparse.coo_array(whole)),
    ):
        assert_array_equal(flat(model().fit(X, y, jacobian=form)), expected)
    assert_allclose(flat(model().fit(sparse.csr_array(X), y, jacobian=whole)), expected, 0, 1e-8)
    vector, full = (model().fit(X[:, :1], y, jacobian=g) for g in (G[:, 0, 0], G[:, :1, :1]))
    assert_array_equal(flat(vector), flat(full))


def test_the_ways_to_say_unknown():
    y, unknown = Y[:, 0], G[:, 0] > 0.5
    with_nan = np.where(unknown, np.nan, G[:, 0])
    expected = flat(model().fit(X, y, jacobian=with_nan))
    assert_array_equal(np.isnan(with_nan), unknown)
    for form in (
        np.ma.array(G[:, 0], mask=unknown),
        np.where(unknown, None, G[:, 0]).tolist(),
        pd.DataFrame(with_nan).convert_dtypes(),
    ):
        assert_array_equal(flat(model().fit(X, y, jacobian=form)), expected)
    assert_array_equal(flat(model().fit(X, Y, jacobian=G * np.nan)), flat(model().fit(X, Y)))


@pytest.mark.parametrize("n_targets", [1, 2])
def test_rows_with_only_derivatives_are_learnt(n_targets):
    y, known = Y[:, :n_targets].copy(), G[:, :n_targets]
    y[4:] = np.nan
    fitted = model(missing_targets="ignore", max_iter=400).fit(X, y.squeeze(), jacobian=known)
    dropped = model(max_iter=400).fit(X[:4], y[:4].squeeze(), jacobian=known[:4])
    errors = [np.std(m.predict(X) - Y[:, :n_targets].squeeze()) for m in (fitted, dropped)]
    assert errors[0] < errors[1] / 5


@pytest.mark.parametrize("standardize", [False, True])
def test_constant_columns_learn_their_derivatives(standardize):
    for rows, inputs in (slice(None), X * [1, 0, 1]), (slice(1), X):
        fitted = model(standardize=standardize, max_iter=300)
        y = np.column_stack([inputs @ [1, 2, 0], np.full(len(X), 5)])[rows]
        known = np.broadcast_to([[1, 2, 0], [0, 0, 0]], G.shape)[rows]
        fitted.fit(inputs[rows], y, jacobian=known)
        assert_allclose(fitted.input_jacobian(inputs[rows]), known, 0, 0.01)


def test_a_warm_start_continues():
    fitted = model(max_iter=100, warm_start=True).fit(X, Y)
    before = error(fitted)
    middle = fitted.fit(X, Y, jacobian=G).loss_
    assert fitted.fit(X, Y, jacobian=G).loss_curve_[-fitted.n_iter_] <= middle
    assert error(fitted) < before / 2
    blind = model(warm_start=True).fit(X * [1, 0, 1], Y)
    with pytest.raises(ValueError, match="Column 1 of X has never varied"):
        blind.fit(X * [1, 0, 1], Y, jacobian=G)


def test_validation_scores_the_values():
    fitted = model(max_iter=100, tol=1e-8).fit(X, Y, jacobian=G, X_val=X_NEW, y_val=Y_NEW)
    assert fitted.best_validation_score_ == pytest.approx(fitted.score(X_NEW, Y_NEW))
    loss = fitted.validation_loss_curve_[np.argmax(fitted.validation_scores_)]
    assert loss == pytest.approx(ErrorSurface(fitted, X_NEW, Y_NEW).value())
    assert fitted.best_validation_score_ > 0.98


def test_error_bars_come_from_fits_on_derivatives():
    given = G.copy()
    without, fitted = (model(max_iter=300).fit(X, Y, jacobian=g) for g in (None, given))
    given[:] = 0
    stds = [
        m.predict(X, return_std=True)[1][0] for m in (without, pickle.loads(pickle.dumps(fitted)))
    ]
    assert (stds[1] < stds[0] / 2).all()
    gaps = model(missing_targets="ignore").fit(X, np.where(Y > 3.5, np.nan, Y), jacobian=G)
    with pytest.raises(ValueError, match="jacobian of missing targets"):
        gaps.predict(X, return_std=True)


@pytest.mark.parametrize("routing", [False, True])
def test_cross_validation_slices_the_jacobian(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(model().set_fit_request(jacobian=True) if routing else model())
        params = {"jacobian" if routing else "mlpregressor__jacobian": G}
        results = cross_validate(pipeline, X, Y, cv=KFold(2), params=params, return_estimator=True)
        if routing:
            with pytest.raises(ValueError, match="jacobian"):
                make_pipeline(model()).fit(X, Y, jacobian=G)
    expected = model().fit(X[10:], Y[10:], jacobian=G[10:])
    assert_array_equal(flat(results["estimator"][0][-1]), flat(expected))


@pytest.mark.parametrize(("x_units", "y_unit"), [([100, 1, 0.01], 1), (1, 1e4), (1, 1e-3)])
def test_scaling_in_a_pipeline_is_noticed(x_units, y_unit):
    inputs, y, known = runs(80)
    data, known = (inputs * x_units, y * y_unit), known * y_unit / x_units
    model().fit(*data, jacobian=known)
    with pytest.warns(UserWarning, match="jacobian seems to be in different units"):
        if y_unit == 1:
            make_pipeline(StandardScaler(), model()).fit(*data, mlpregressor__jacobian=known)
        else:
            TransformedTargetRegressor(model(), transformer=StandardScaler()).fit(
                *data, jacobian=known
            )


@given(st.integers(1, 12), st.integers(20, 300), st.floats(0.1, 8), st.integers(0, 99))
def test_true_derivatives_cause_no_warning(n_features, n_rows, steepness, seed):
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-1, 1, (n_rows, n_features))
    a = steepness * inputs
    noisy = a + rng.normal(size=a.shape)
    for y, known in (np.sin(a), np.cos(a)), (np.exp(a), np.exp(a)), (a**3, 3 * a**2), (noisy, a**0):
        model(max_iter=1).fit(inputs, y.sum(axis=1), jacobian=steepness * known)


@pytest.mark.threaded
@pytest.mark.parametrize("options", [{"n_init": 3}, {"solver": "adam", "max_iter": 2}], ids=str)
def test_threads_change_no_bit(options, eight_cores):
    inputs, y, known = runs(400)
    alone, shared = (model(hidden_layer_sizes=(24, 24), n_threads=n, **options) for n in (1, 3))
    assert_array_equal(*(flat(m.fit(inputs, y, jacobian=known)) for m in (alone, shared)))


@pytest.mark.parametrize(
    "options",
    [
        *({"activation": name} for name in ("relu", "leaky_relu", "selu")),
        {"activation": ("tanh", "relu"), "hidden_layer_sizes": (3, 3)},
        *({"solver": name} for name in ("lm", "newton-cg")),
        {"loss": "gaussian"},
        {"quantile": [0.1, 0.9], "loss": "quantile"},
        {"dropout": 0.1, "solver": "adam"},
        {"precision": "bfloat16", "solver": "adam"},
        {"lazy_updates": True, "solver": "adam", "standardize": False},
    ],
    ids=str,
)
def test_options_that_cannot_use_it_are_refused_by_name(options):
    fitted = model(**options).fit(X, Y[:, 0])
    before = snapshot(fitted)
    with pytest.raises(ValueError, match=f"(?=.*jacobian).*{next(iter(options))}"):
        fitted.fit(X, Y[:, 0], jacobian=G[:, 0])
    assert snapshot(fitted) == before


def test_without_hidden_layers_the_activation_does_not_matter():
    slopes = np.broadcast_to([1.0, -2, 3], (2, 3))
    fitted = model(hidden_layer_sizes=(), activation="relu", max_iter=100)
    fitted.fit(X[:2], X[:2] @ slopes[0], jacobian=slopes)
    assert_allclose(fitted.predict(X), X @ slopes[0], 0, 1e-5)


def test_calls_that_cannot_use_it_are_refused_by_name():
    for call in (
        *(model(solver="adam").partial_fit, MLPClassifier().fit),
        *(BayesianMLPRegressor().fit, AutoMLPRegressor().fit),
    ):
        with pytest.raises(TypeError, match="jacobian"):
            call(X, Y[:, 0] > 3, jacobian=G[:, 0])


@pytest.mark.parametrize(
    "bad",
    [
        *(G[1:], G[:, 0], G.transpose(0, 2, 1), G.reshape(20, 6), G[:, :1], 1.0, True),
        *(np.where(G > 1, np.inf, G), G * 1j, np.full(G.shape, "a"), [[1], [1, 2]]),
    ],
)
def test_a_bad_jacobian_is_refused(bad):
    with pytest.raises(ValueError, match="jacobian"):
        model().fit(X, Y, jacobian=bad)


def test_columns_in_another_order_are_refused():
    frame, known = (pd.DataFrame(values, columns=list("abc")) for values in (X, G[:, 0]))
    model().fit(frame, Y[:, 0], jacobian=known)
    with pytest.raises(ValueError, match="same order"):
        model().fit(frame, Y[:, 0], jacobian=known[list("cab")])


def test_too_many_outputs_for_memory_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "_PHYSICAL_BYTES", 10**7)
    with pytest.raises(MemoryError, match="jacobian"):
        model(solver="lbfgs").fit(X, np.tile(Y, 100), jacobian=np.tile(G, (1, 100, 1)))
