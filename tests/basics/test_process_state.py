"""A call leaves BLAS's thread count and other process-wide state unchanged, from any thread."""

import multiprocessing
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import flat, mlp, problem
from threadpoolctl import threadpool_info, threadpool_limits

from fastnn._basics import blas
from fastnn._basics.blas import single_threaded_blas
from fastnn._basics.threads import thread_count
from fastnn._train.batch import BATCH_SOLVERS
from fastnn._train.second_order import SECOND_ORDER_SOLVERS
from fastnn._train.stopping import Monitor

ENTER, LEAVE = (
    single_threaded_blas.__enter__,
    partial(single_threaded_blas.__exit__, None, None, None),
)


def counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def other():
    """Call a function in a second thread, always the same one."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@pytest.fixture
def two_blas_threads(other):
    """Set the count in both threads, since some libraries have one for each.

    Inside a `with`, threadpoolctl would let no other thread set OpenBLAS's count.
    """

    def set_count(limits):
        threadpool_limits(limits, "blas")
        with threadpool_limits():
            pass

    blas._blas()  # This loads all the BLAS libraries.
    before = threadpool_info()
    set_count(2), other(set_count, 2)
    if counts() == {2}:
        yield
        set_count(before)
    else:
        set_count(before)
        pytest.skip("needs a BLAS whose threads can be set")


def test_any_thread_can_set_the_limit_after_a_fit(other):
    def limited():
        with threadpool_limits(1):
            return counts()

    mlp("binary", solver="lbfgs").fit(*problem("binary"))
    assert other(limited) <= {1}


@pytest.mark.parametrize("solver", SECOND_ORDER_SOLVERS)
def test_a_solver_runs_on_one_blas_thread(solver, two_blas_threads, monkeypatch):
    def spy(run):
        during.update(counts())
        solve(run)

    solve, during = SECOND_ORDER_SOLVERS[solver], set()
    monkeypatch.setitem(SECOND_ORDER_SOLVERS, solver, spy)
    mlp("binary", solver=solver).fit(*problem("binary"))
    assert (during, counts()) == ({1}, {2})


def test_blocks_nest_and_an_error_restores_the_count(two_blas_threads):
    with pytest.raises(ZeroDivisionError), single_threaded_blas:
        with single_threaded_blas:
            assert counts() == {1}
        assert counts() == {1}
        raise ZeroDivisionError
    assert counts() == {2}


@pytest.mark.parametrize("first_in_is_first_out", [True, False])
def test_overlapping_blocks_leave_no_limit_behind(other, two_blas_threads, first_in_is_first_out):
    ENTER()
    other(ENTER)
    during = counts(), other(counts)
    if first_in_is_first_out:
        LEAVE(), other(LEAVE)
    else:
        other(LEAVE), LEAVE()
    assert (during, counts(), other(counts)) == (({1}, {1}), {2}, {2})


def test_racing_blocks_leave_no_limit_behind(other, two_blas_threads):
    def race():
        for _ in range(300):
            with single_threaded_blas:
                pass

    racers = [threading.Thread(target=race) for _ in range(3)]
    for racer in racers:
        racer.start()
    race()
    for racer in racers:
        racer.join()
    assert (counts(), other(counts)) == ({2}, {2})


def test_the_libraries_are_found_once(monkeypatch):
    with single_threaded_blas:
        monkeypatch.setattr(blas, "ThreadpoolController", None)
    with single_threaded_blas:
        assert counts() <= {1}


def test_a_limit_that_ends_during_a_fit_stays_ended(other, two_blas_threads):
    with threadpool_limits(1, "blas"):
        other(ENTER)
    other(LEAVE)
    assert counts() == {2}


def counts_in_a_block():
    with single_threaded_blas:
        return counts()


@pytest.mark.forks
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_does_not_wait_for_its_parents_lock():
    counts_in_a_block()
    with blas._locks[os.getpid()], multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(counts_in_a_block).get(timeout=120) <= {1}


def test_a_seed_gives_the_same_weights_in_any_thread(other, two_blas_threads):
    def weights():
        model = mlp("binary", solver="lbfgs", hidden_layer_sizes=600)
        return flat(model.fit(*problem("binary", n_features=20)))

    assert_array_equal(weights(), other(weights))


def test_overlapping_limits_on_our_threads_leave_nothing_behind(other, eight_cores):
    def available():
        return thread_count(None, 1e12)

    with threadpool_limits(4, "fastnn"):
        with threadpool_limits(1, "fastnn"):
            assert other(available) == 1
            late = other(threadpool_limits, 2, "fastnn")
        assert (available(), other(available)) == (4, 2)
        other(late.restore_original_limits)
        assert available() == 4


@pytest.mark.parametrize("solver", BATCH_SOLVERS)
def test_a_solver_never_touches_the_warning_filters(solver, monkeypatch):
    """Even a temporary change is unsafe, since two threads would restore each other's filters."""

    def spy(monitor, *arguments):
        untouched.append(warnings.filters is filters)
        return record(monitor, *arguments)

    filters, record, untouched = warnings.filters, Monitor.record, []
    monkeypatch.setattr(Monitor, "record", spy)
    mlp("regression", solver=solver, tol=0.0, max_iter=300, hidden_layer_sizes=2, verbose=True).fit(
        *problem("regression", n_rows=20)
    )
    assert np.all(untouched) and len(untouched) > 1
