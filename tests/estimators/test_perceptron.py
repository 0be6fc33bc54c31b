"""The perceptron as a replacement for scikit-learn's."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from support import ctrl_c_every, run_python

from fastnn import Perceptron, _core
from fastnn._native.rows import Rows

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def noisy(n_classes=3, n_rows=150, n_features=11):
    rng = np.random.default_rng(0)
    y = rng.permutation(n_rows) % n_classes
    return rng.normal(size=(n_rows, n_features)) + rng.normal(size=(n_classes, n_features))[
        y
    ] / 2, y


def assert_same(ours, theirs, tolerance=0):
    assert_allclose(ours.coef_, theirs.coef_, rtol=0, atol=tolerance)
    assert_allclose(ours.intercept_, theirs.intercept_, rtol=0, atol=tolerance)
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"eta0": 0.3, "fit_intercept": False, "random_state": 7, "n_iter_no_change": 2},
        {"class_weight": "balanced"},
        {"class_weight": {0: 3.0, 1: 0.5}},
        {"early_stopping": True, "validation_fraction": 0.3},
        {"penalty": "l2", "alpha": 0.05, "tol": None, "max_iter": 8},
        {"penalty": "l1", "alpha": 0.01, "tol": None, "max_iter": 8},
        {"penalty": "elasticnet", "alpha": 0.02, "tol": None, "max_iter": 8},
    ],
    ids=str,
)
def test_agrees_with_scikit_learn(n_classes, options):
    X, y = noisy(n_classes, 151)
    options = {"shuffle": n_classes == 2, **options}
    for weights in None, np.random.default_rng(1).uniform(0, 2, len(y)):
        ours = Perceptron(**options).fit(X, y, sample_weight=weights)
        theirs = linear_model.Perceptron(**options).fit(X, y, sample_weight=weights)
        assert_same(ours, theirs, 1e-8)
        assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-8)
        assert_array_equal(ours.predict(X), theirs.predict(X))


def test_shares_a_generator_as_scikit_learn_does():
    ours, theirs = (
        kind(early_stopping=True, random_state=np.random.RandomState(3)).fit(*noisy(2))
        for kind in (Perceptron, linear_model.Perceptron)
    )
    assert_same(ours, theirs, 1e-8)
    assert ours.random_state.rand() == theirs.random_state.rand()


def test_has_scikit_learns_defaults():
    assert linear_model.Perceptron().get_params().items() <= Perceptron().get_params().items()


@pytest.mark.no_new_native_code
def test_passes_scikit_learns_own_tests(tmp_path):
    run = run_python(
        *("-m", "pytest", "-p", "substitute", "-W", "error::RuntimeWarning"),
        *("--pyargs", "sklearn.linear_model.tests.test_perceptron"),
        cwd=tmp_path,  # away from our settings, which would refuse scikit-learn's markers
    )
    assert run.returncode == 0, run.stdout + run.stderr


def scrambled(X, index_type):
    """Each entry as two halves, with the columns in reverse."""
    n_rows, n_columns = X.shape
    matrix = sparse.csr_array(X.shape)
    matrix.data = np.tile(X[:, ::-1] / 2, 2).ravel()
    matrix.indices = np.tile(np.arange(n_columns, dtype=index_type)[::-1], 2 * n_rows)
    matrix.indptr = np.arange(n_rows + 1, dtype=index_type) * 2 * n_columns
    return matrix


LAYOUTS = {
    **{name: lambda X, name=name: X.astype(name) for name in ("u1", "i8", "f2", "f4", ">f8", "O")},
    "fortran": np.asfortranarray,
    "reversed": lambda X: X[::-1].copy()[::-1],
    "among NaN": lambda X: np.hstack([X, X * np.nan])[:, : X.shape[1]],
    "read-only": lambda X: np.broadcast_to(X, X.shape),
    "unaligned": lambda X: np.frombuffer(b"." + X.tobytes(), offset=1).reshape(X.shape),
    "list": np.ndarray.tolist,
    "csr": sparse.csr_matrix,
    "integer coo": lambda X: sparse.coo_array(X.astype(int)),
    "scrambled int32": lambda X: scrambled(X, np.int32),
    "scrambled int64": lambda X: scrambled(X, np.int64),
}


def test_weights_may_lie_at_any_address():
    X, y = noisy()
    weights = np.linspace(1, 2, len(X))
    model = Perceptron().fit(X, y, sample_weight=LAYOUTS["unaligned"](weights))
    expected = Perceptron().fit(X, y, sample_weight=weights)
    model.intercept_ = LAYOUTS["unaligned"](model.intercept_)
    assert_same(model.partial_fit(X, y), expected.partial_fit(X, y))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_change_the_model(layout):
    X, y = noisy()
    X = abs(X * 2).round()
    model, expected = Perceptron().fit(LAYOUTS[layout](X), y), Perceptron().fit(X, y)
    assert_same(model, expected)
    assert_array_equal(model.predict(LAYOUTS[layout](X)), expected.predict(X))
    assert model.coef_.dtype == model.intercept_.dtype == ("f4" if layout == "f4" else "f8")


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_does_not_copy_the_inputs(dtype):
    X, y = np.ones((2000, 2000), dtype), np.arange(2000) % 2
    Perceptron(max_iter=1).fit(X, y)  # the first large job imports modules
    tracemalloc.start()
    Perceptron(max_iter=1).fit(X, y).predict(X[:10])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.threaded
def test_threads_do_not_change_a_bit():
    X, y = noisy(7, 2000, 70)
    for options in {}, {"penalty": "elasticnet", "max_iter": 10}:
        assert_same(*(Perceptron(n_jobs=n, **options).fit(X, y) for n in (1, 3)))


def test_partial_fits_add_up_to_a_fit():
    X, y = noisy()
    model = Perceptron(shuffle=False)
    for _ in range(3):
        model.partial_fit(X, y, classes=[0, 1, 2]).sparsify()
    assert_array_equal(model.predict(X), copy.copy(model).densify().predict(X))
    whole = Perceptron(shuffle=False, max_iter=3).fit(X, y)
    assert_array_equal(model.coef_.toarray(), whole.coef_)
    assert model.t_ == whole.t_
    assert model.partial_fit(X.astype("f4"), y).coef_.dtype == "f8"


def test_warm_fits_continue_with_the_weights_and_the_random_generator():
    X, y = noisy()
    warm, stepped = Perceptron(max_iter=1, warm_start=True).fit(X, y), Perceptron(max_iter=1)
    coef = stepped.fit(X, y).coef_.copy()
    reseeded = Perceptron(max_iter=1).fit(X, y, coef, stepped.intercept_)
    assert_array_equal(coef, stepped.coef_)
    assert_array_equal(warm.fit(X, y).coef_, stepped.partial_fit(X, y).coef_)
    assert not np.array_equal(warm.coef_, reseeded.coef_)


def test_a_reloaded_model_continues_like_the_original():
    X, y = noisy()
    model = Perceptron().fit(X, y)
    stored = pickle.dumps(model)
    assert b"fastnn._" not in stored
    assert_same(pickle.loads(stored).partial_fit(X, y), model.partial_fit(X, y))


def test_class_weights_may_be_keyed_by_digits():
    X, y = noisy(2)
    as_text = Perceptron(class_weight={"0": 2, "1": 1}).fit(X, y.astype(str))
    assert_same(as_text, Perceptron(class_weight={0: 2}).fit(X, y))


def test_warns_and_prints(capsys):
    with pytest.warns(ConvergenceWarning):
        Perceptron(max_iter=2, verbose=1).fit(*noisy())
    assert "-- Epoch 2" in capsys.readouterr().out


X, y = noisy()
BROKEN = sparse.csr_matrix(X)
BROKEN.indices[5] = 11


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"X": X * np.nan}, "NaN"),
        ({}, {"X": sparse.csr_matrix(X + np.inf)}, "infinity"),
        ({}, {"X": X[:0], "y": y[:0]}, "0 sample"),
        ({}, {"X": BROKEN}, "malformed"),
        ({}, {"X": X * 1e200}, "diverged"),
        ({}, {"y": y[1:]}, "inconsistent"),
        ({}, {"y": y * 0}, "greater than one"),
        ({}, {"y": X[:, 0]}, "Unknown label type"),
        ({}, {"sample_weight": -X[:, 0]}, "Negative"),
        ({}, {"sample_weight": 0}, "non-zero"),
        ({}, {"coef_init": np.zeros((3, 4))}, "coef_init does not match"),
        ({}, {"intercept_init": [np.nan] * 3}, "intercept_init contains NaN"),
        ({"eta0": 0}, {}, "eta0"),
        ({"class_weight": {0: -1}}, {}, "not negative"),
        ({"class_weight": {9: 1}}, {}, "not in class_weight"),
        ({"early_stopping": True}, {"sample_weight": np.arange(150) == 2}, "validation set"),
    ],
)
def test_a_refused_fit_leaves_the_model_as_it_was(options, arguments, message):
    model = Perceptron().fit(X[:, :5], y + 1).set_params(**options)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": y, **arguments})
    assert pickle.dumps(model) == before


def test_partial_fit_refuses():
    for options in {"early_stopping": True}, {"class_weight": "balanced"}:
        with pytest.raises(ValueError, match="partial_fit"):
            Perceptron(**options).partial_fit(X, y, classes=[0, 1, 2])
    model = Perceptron()
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, y)
    with pytest.raises(ValueError, match="classes not in"):
        model.partial_fit(X, y, classes=[0, 1])
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("name", ["coef_", "intercept_"])
@pytest.mark.parametrize("value", [np.zeros((3, 2)), np.zeros(0), "text", BROKEN])
def test_overwritten_weights_are_checked(name, value):
    model = Perceptron().fit(X, y)
    setattr(model, name, value)
    for call in lambda: model.predict(X), lambda: model.partial_fit(X, y):
        with pytest.raises(ValueError, match=r"does not match|real numbers|malformed"):
            call()


def test_the_compiled_trainer_checks_its_arguments():
    rule = Perceptron().fit(X, y)._rule(3)
    rest = None, np.ones(3), np.zeros((3, 11)), np.zeros(3), rule, 1
    for labels in y + 1, y[1:]:
        with pytest.raises(ValueError, match=r"outside|do not match"):
            _core.PerceptronTrainer(Rows(X), labels, *rest)
    trainer = _core.PerceptronTrainer(Rows(X), y, *rest)
    for order, active in (y + 150, [0]), (y, []), (y, [3]), (y, [0, 0]):
        with pytest.raises(ValueError, match=r"outside|must exist"):
            trainer.epoch(order, active)


def test_ctrl_c_propagates_and_leaves_usable_weights():
    X, y = noisy(3, 3000)
    model = Perceptron(max_iter=10**9, tol=None, n_jobs=2)
    with ctrl_c_every(0.3), pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.score(X, y) > 0.5
