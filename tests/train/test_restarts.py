"""Starts that run side by side give the result of starts that run in turn."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import r2_score
from support import ctrl_c_every, mlp, problem

from fastnn._estimators import problem_setup
from fastnn._train import train

pytestmark = [
    pytest.mark.threaded,
    pytest.mark.usefixtures("eight_cores"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
X, Y = problem("regression", n_rows=600, n_features=10)


def model(**parameters):
    defaults = {"hidden_layer_sizes": 8, "n_init": 5, "max_iter": 8, "n_threads": 3}
    return mlp("regression", **defaults | parameters)


@pytest.fixture
def threads(monkeypatch):
    """Collect the thread of each start."""
    found, train_once = [], train._train_once

    def spy(*arguments):
        found.append(threading.current_thread())
        return train_once(*arguments)

    monkeypatch.setattr(train, "_train_once", spy)
    return found


@pytest.mark.parametrize("early_stopping", [False, True])
@pytest.mark.parametrize(
    "parameters",
    [{"dropout": 0.1}, {"lazy_updates": True}, *({"solver": s} for s in ("lbfgs", "bfgs", "lm"))],
    ids=str,
)
def test_threads_do_not_change_the_result(threads, parameters, early_stopping):
    one, three = (
        model(n_threads=n, early_stopping=early_stopping, **parameters).fit(X, Y) for n in (1, 3)
    )
    assert [thread is threading.main_thread() for thread in threads] == [True] * 5 + [False] * 5
    assert one.restart_losses_ == three.restart_losses_ and len(set(one.restart_losses_)) == 5
    assert one.loss_curve_ == three.loss_curve_
    assert_array_equal(one.predict(X), three.predict(X))


def test_the_first_start_is_the_single_fit_and_the_best_is_kept():
    single, several = model(n_init=1).fit(X, Y), model().fit(X, Y)
    assert several.restart_losses_[0] == single.loss_
    assert several.loss_ == min(several.restart_losses_)


def test_a_scorer_is_called_by_one_thread_at_a_time():
    lock = threading.Lock()

    def scorer(estimator, X, y):
        assert lock.acquire(blocking=False)
        score = r2_score(y, estimator.predict(X))
        lock.release()
        return score

    fits = [model(scoring=scorer, early_stopping=True, n_threads=n).fit(X, Y) for n in (1, 3)]
    assert fits[0].validation_scores_ == fits[1].validation_scores_


def test_an_error_in_one_start_stops_the_others_and_leaves_no_model():
    errors = iter([ZeroDivisionError])

    def scorer(estimator, X, y):
        for error in errors:
            raise error
        return 0.0

    endless = model(scoring=scorer, early_stopping=True, max_iter=10**9, n_iter_no_change=10**9)
    with pytest.raises(ZeroDivisionError):
        endless.fit(X, Y)
    assert not hasattr(endless, "coefs_")


def test_ctrl_c_between_two_starts_keeps_the_finished_ones(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(problem_setup, "_draw_weights", interrupt)
    for n_threads in 1, 3:
        interrupted = model(n_threads=n_threads)
        with pytest.raises(KeyboardInterrupt):
            interrupted.fit(X, Y)
        assert interrupted.stop_reason_ == "interrupted"
        assert interrupted.restart_losses_ == [interrupted.loss_]


def test_max_time_ends_all_the_starts():
    fitted = model(n_init=10**6, max_time=0.05).fit(X, Y)
    assert fitted.stop_reason_ == "max_time" and len(fitted.restart_losses_) < 10**6


@pytest.mark.needs_full_speed
@pytest.mark.parametrize("solver", ["adam", "gd"])
def test_ctrl_c_ends_all_the_starts_and_keeps_the_best_so_far(solver):
    limits = {
        "max_iter": 10**9,
        "tol": 0,
        "max_fun" if solver == "gd" else "n_iter_no_change": 10**9,
    }
    endless, before = model(solver=solver, activation="tanh", **limits), threading.active_count()
    raised = []

    def once(*_):
        if not raised:
            raised.append(True)
            raise KeyboardInterrupt

    with ctrl_c_every(0.3, once), pytest.raises(KeyboardInterrupt):
        endless.fit(X, Y)
    assert endless.stop_reason_ == "interrupted" and threading.active_count() == before
    assert np.isfinite(endless.predict(X)).all() and endless.loss_ == min(endless.restart_losses_)
