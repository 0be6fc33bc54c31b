"""`MLPRegressor.predict(return_std=True)` is the error on new rows, or is refused."""

import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastnn
from fastnn import MLPRegressor
from fastnn._estimators import prediction_error

pytestmark = pytest.mark.no_new_native_code


def noisy(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 8))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(size=n_rows)


def regressor(loss="squared_error", hidden=40, **options):
    return MLPRegressor(loss, hidden, **{"standardize": True, "random_state": 0} | options)


def coverage(model):
    X, y = noisy(3000, seed=1)
    mean, std = model.predict(X, return_std=True)
    return np.mean(abs(mean - y) < 1.645 * std)


@pytest.mark.parametrize("loss", ["squared_error", "gaussian"])
@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate_init": 0.01},
        {"solver": "sgd", "batch_size": 150},
        {"solver": "lbfgs"},
        {"solver": "cg", "early_stopping": True},
        {"solver": "lm", "hidden": 8, "max_iter": 20},
    ],
    ids=str,
)
def test_a_band_of_90_percent_covers_new_rows(loss, options):
    assert 0.8 < coverage(regressor(loss, **options).fit(*noisy(150))) < 0.97


def test_copies_of_a_row_stay_in_one_fold():
    X, y = noisy(100)
    model = regressor(solver="lbfgs").fit(sparse.csr_array(np.tile(X, (3, 1))), np.tile(y, 3))
    assert 0.8 < coverage(model) < 0.97


def test_rows_of_no_weight_and_missing_targets_do_not_count():
    (X, y), weights = noisy(300), np.arange(300) % 2
    Y = np.c_[np.where(weights, y, 1e3), np.where(np.arange(300) % 3, 10 * y, np.nan)]
    model = regressor(missing_targets="ignore").fit(X, Y, weights)
    assert_allclose(model.predict(X[:1], return_std=True)[1], [[1.3, 13]], rtol=0.3)


def test_a_validation_set_gives_its_own_error():
    (X, y), (X_val, y_val) = noisy(100), noisy(200, seed=2)
    model = regressor().fit(X, y, X_val=X_val, y_val=y_val)
    mean, std = model.predict(X_val, return_std=True)
    assert_allclose(std, np.sqrt(np.mean((mean - y_val) ** 2)))


def test_many_rows_for_each_weight_give_the_final_prediction_error():
    X, y = noisy(200)
    model = regressor(hidden=(), solver="lbfgs", warm_start=True).fit(X, y).fit(X, y)
    expected = model.residual_std_[0] * np.sqrt((200 + 9) / (200 - 9))
    assert_allclose(model.predict(X, return_std=True)[1], expected)


def test_asking_changes_neither_the_model_nor_any_random_state():
    (X, y), rng = noisy(60), np.random.RandomState(0)
    model = regressor(max_iter=5, random_state=rng).fit(X, y)
    before = model.predict(X), pickle.dumps(rng), model.noise_precision_
    std = model.predict(X, return_std=True)[1]
    assert_array_equal(model.predict(X), before[0])
    assert (pickle.dumps(rng), model.noise_precision_) == before[1:]
    assert_array_equal(model.set_params(alpha=99).predict(X, return_std=True)[1], std)


def test_a_stored_model_has_the_estimate_and_not_the_rows(monkeypatch):
    (X, y), file = noisy(60), io.BytesIO()
    model = regressor("gaussian", max_iter=5).fit(X, y)
    model.save(file)
    assert X[7].tobytes() not in file.getvalue() + pickle.dumps(model)
    loaded = fastnn.load(io.BytesIO(file.getvalue()))
    assert_array_equal(loaded.predict(X, return_std=True), model.predict(X, return_std=True))

    monkeypatch.setattr(prediction_error, "_MOST_WORK_TO_STORE", 0)
    with pytest.raises(ValueError, match=r"before its first predict.*early_stopping=True"):
        pickle.loads(pickle.dumps(model.fit(X, y))).predict(X, return_std=True)
    std = model.predict(X, return_std=True)[1]
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X, return_std=True)[1], std)


def test_overwritten_rows_never_give_a_wrong_estimate():
    small, large = noisy(100), noisy(3000)
    expected = regressor(max_iter=2).fit(*small).predict(small[0][:1], return_std=True)[1]
    models = [regressor(max_iter=2).fit(*small), regressor(max_iter=2).fit(*large)]
    small[0][:] = small[1][:] = large[0][:] = 0
    assert models[0].predict(small[0][:1], return_std=True)[1] == expected
    with pytest.raises(ValueError, match="has since changed"):
        models[1].predict(small[0], return_std=True)


@pytest.mark.parametrize("loss", ["squared_error", "gaussian"])
@pytest.mark.parametrize(
    ("train", "reason"),
    [
        (lambda model, X, y: model.partial_fit(X, y), "partial_fit"),
        (lambda model, X, y: model.set_params(warm_start=True).fit(X, y).fit(X, y), "warm start"),
        (lambda model, X, y: model.fit(X[:9], y[:9]), "fewer than 10"),
    ],
)
def test_without_an_honest_estimate_it_is_refused(loss, train, reason):
    X, y = noisy(60)
    with pytest.raises(ValueError, match=f"{reason}.*early_stopping=True"):
        train(regressor(loss, max_iter=2), X, y).predict(X, return_std=True)
