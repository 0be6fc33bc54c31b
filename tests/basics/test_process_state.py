"""A call leaves the process as it found it, whichever threads are at work."""

import multiprocessing
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import flat, mlp, problem
from threadpoolctl import threadpool_info, threadpool_limits

from fastnn._basics import blas
from fastnn._basics.blas import single_threaded_blas
from fastnn._basics.threads import thread_count
from fastnn._train.batch import BATCH_SOLVERS
from fastnn._train.objective import LocalObjective

ENTER, LEAVE = single_threaded_blas.__enter__, single_threaded_blas.__exit__


def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def other():
    """Call a function in a second thread, always the same one."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@pytest.fixture
def two_blas_threads():
    with threadpool_limits(2, "blas"):
        if counts() != {2}:
            pytest.skip("needs a BLAS whose threads can be set")
        yield


def test_a_fit_leaves_the_limit_to_any_thread(other):
    def limited():
        with threadpool_limits(1):
            return counts()

    mlp("binary", solver="lbfgs").fit(*problem("binary"))
    assert other(limited) <= {1}


def test_overlapping_blocks_hold_blas_until_the_last_has_left(other, two_blas_threads):
    before = other(counts)
    ENTER()
    other(ENTER)
    LEAVE()
    during = other(counts)
    other(LEAVE)
    assert (during, counts(), other(counts)) == ({1}, {2}, before)


def test_a_limit_that_ends_during_a_fit_stays_ended(other, two_blas_threads):
    with threadpool_limits(1, "blas"):
        other(ENTER)
    other(LEAVE)
    assert counts() == {2}


def test_a_count_for_each_thread_is_restored_in_each(other, monkeypatch):
    state = threading.local()

    def swap(count):
        before, state.count = getattr(state, "count", 0), count
        return before

    native = SimpleNamespace(MKL_Set_Num_Threads_Local=swap)
    mkl = SimpleNamespace(internal_api="mkl", dynlib=native, get_num_threads=0, set_num_threads=0)
    monkeypatch.setattr(blas, "_dials", lambda: [blas._dial(mkl)])
    with single_threaded_blas, single_threaded_blas:
        other(ENTER)
    during = state.count, other(lambda: state.count)
    other(LEAVE)
    assert (during, other(lambda: state.count)) == ((0, 1), 0)


@pytest.mark.forks
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_is_not_held_by_its_parents_fit(other, two_blas_threads):
    other(ENTER)
    try:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(counts).get(timeout=120) == {2}
    finally:
        other(LEAVE)


def test_a_seed_gives_the_same_weights_in_any_thread(other, two_blas_threads):
    def weights():
        model = mlp("binary", solver="lbfgs", hidden_layer_sizes=600)
        return flat(model.fit(*problem("binary", n_features=20)))

    assert_array_equal(weights(), other(weights))


def test_overlapping_limits_on_our_threads_leave_nothing_behind(other, eight_cores):
    def offered():
        return thread_count(None, 1e12)

    with threadpool_limits(4, "fastnn"):
        with threadpool_limits(1, "fastnn"):
            assert other(offered) == 1
            late = other(threadpool_limits, 2, "fastnn")
        assert (offered(), other(offered)) == (4, 2)
        other(late.restore_original_limits)
        assert offered() == 4


@pytest.mark.parametrize("solver", BATCH_SOLVERS)
def test_a_solver_never_touches_the_warning_filters(solver, monkeypatch):
    """Even for a moment: two threads would put back each other's."""

    def spy(objective, w):
        untouched.append(warnings.filters is filters)
        return evaluate(objective, w)

    filters, evaluate, untouched = warnings.filters, LocalObjective.value_and_gradient, []
    monkeypatch.setattr(LocalObjective, "value_and_gradient", spy)
    mlp("regression", solver=solver, tol=0.0, max_iter=300, hidden_layer_sizes=2).fit(
        *problem("regression", n_rows=20)
    )
    assert np.all(untouched) and len(untouched) > 1
