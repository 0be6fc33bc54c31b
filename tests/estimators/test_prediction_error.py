"""`MLPRegressor.predict(return_std=True)` is the error on new rows, or is refused."""

import copy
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


def test_duplicate_rows_stay_in_one_fold():
    X, y = noisy(100)
    model = regressor(solver="lbfgs").fit(sparse.csr_array(np.tile(X, (3, 1))), np.tile(y, 3))
    assert 0.8 < coverage(model) < 0.97


def test_zero_weight_rows_and_missing_targets_do_not_count():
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

    monkeypatch.setattr(prediction_error, "_MAX_WORK_TO_STORE", 0)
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
def test_without_an_unbiased_estimate_it_is_refused(loss, train, reason):
    X, y = noisy(60)
    with pytest.raises(ValueError, match=f"{reason}.*early_stopping=True"):
        train(regressor(loss, max_iter=2), X, y).predict(X, return_std=True)


@pytest.mark.parametrize(
    "earlier",
    [
        lambda model, X, y: model.set_params(early_stopping=False).fit(X, y),
        lambda model, X, y: model.fit(X, y).set_params(early_stopping=False).fit(X, y),
        lambda model, X, y: model.fit(X, y).set_params(early_stopping=False).partial_fit(X, y),
        lambda model, X, y: model.fit(X, y).fit(X[::-1], y[::-1]),
        lambda model, X, y: model.set_params(validation_fraction=0.05).fit(X, y),
    ],
)
def test_a_warm_fit_does_not_trust_rows_that_it_has_learned(earlier):
    X, y = noisy(1100)
    model = earlier(regressor(max_iter=2, warm_start=True, early_stopping=True), X, y)
    model.set_params(early_stopping=True, validation_fraction=0.1)
    for _ in range(2):
        with pytest.raises(ValueError, match="warm_start=False"):
            model.fit(X, y).predict(X, return_std=True)
    assert 0.8 < coverage(model.set_params(warm_start=False).fit(X, y)) < 0.97


def test_a_warm_fit_trusts_rows_that_were_always_held_out():
    X, y = noisy(1100)
    model = regressor(solver="lbfgs", warm_start=True, early_stopping=True).fit(X, y)
    assert 0.8 < coverage(pickle.loads(pickle.dumps(model)).fit(X, y).fit(X, y)) < 0.97


@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("options", [{"hidden": 10}, {"early_stopping": True}], ids=str)
def test_duplicate_rows_count_once(rng, container, options):
    (X, y), rows = noisy(100), rng.integers(100, size=1300)
    model = regressor(solver="lbfgs", **options).fit(container(X[rows]), y[rows])
    X, y = noisy(3000, seed=1)
    mean, std = model.predict(X, return_std=True)
    # Cross-validation trains on fewer rows, so it errs on the wide side.
    assert 0.8 < std[0] / np.sqrt(np.mean((mean - y) ** 2)) < 2


@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("lazy_updates", [False, True])
def test_validation_rows_with_a_duplicate_in_training_are_left_out(container, lazy_updates):
    X, y = noisy(400)
    X[:, 3] = 0
    model = regressor(max_iter=3, standardize=False, lazy_updates=lazy_updates)
    model.fit(sparse.csr_array(X[:200]), y[:200], X_val=container(X[100:]), y_val=y[100:])
    mean, std = model.predict(X[200:], return_std=True)
    assert_allclose(std, np.sqrt(np.mean((mean - y[200:]) ** 2)))


def test_the_log_likelihood_survives_pickling_or_is_refused(monkeypatch):
    X, y = noisy(60)
    model = regressor("gaussian", max_iter=5).fit(X, y)
    assert pickle.loads(pickle.dumps(model)).log_likelihood(X, y) == model.log_likelihood(X, y)
    monkeypatch.setattr(prediction_error, "_MAX_WORK_TO_STORE", 0)
    with pytest.raises(ValueError, match="before its first predict"):
        pickle.loads(pickle.dumps(model.fit(X, y))).log_likelihood(X, y)


def test_copying_fits_nothing_and_pickling_fits_once(monkeypatch):
    def scorer(model, X, y):
        scored.append(model)
        return model.score(X, y)

    def train_on(model, call):
        fitted.append(model)
        return train(model, call)

    (X, y), scored, fitted, train = noisy(600), [], [], MLPRegressor._train_on
    model = regressor(max_iter=3, early_stopping=True, scoring=scorer).fit(X, y)
    monkeypatch.setattr(MLPRegressor, "_train_on", train_on)
    copies = [copy.copy(model), copy.deepcopy(model)]
    assert not fitted and not np.shares_memory(copies[1].coefs_[0], model.coefs_[0])
    copies.append(pickle.loads(pickle.dumps(model.set_params(scoring=None))))
    for other in copies:
        assert_array_equal(other.predict(X, return_std=True), model.predict(X, return_std=True))
    assert (len(fitted), len(scored)) == (1, 3)
