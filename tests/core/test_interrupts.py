"""Ctrl-C reaches into the compiled loops, and leaves a usable model."""

import sys
from contextlib import contextmanager
from copy import deepcopy
from itertools import count

import numpy as np
import pytest
from support import ctrl_c_every, flat, keeps_denormals, mlp, problem, snapshot

from fastnn import Network, Perceptron

# Without interruption, a pass over these rows would take minutes. They are views of a single row.
X = np.broadcast_to(np.linspace(-1, 1, 4), (3_000_000, 4))
Y = np.broadcast_to(1.0, len(X))
HIDDEN = (1000, 1000)


@contextmanager
def ctrl_c(function):
    """Expect the block to end by an interrupt, raised when `function` is the running frame."""
    modes = []

    def handler(number, frame):
        if frame.f_code.co_name == function:
            modes.append(keeps_denormals())
            if len(modes) == 2:  # By the second signal, the compiled loop must be running.
                raise KeyboardInterrupt

    with ctrl_c_every(0.05, handler), pytest.raises(KeyboardInterrupt):
        yield
    assert all(modes) and keeps_denormals()


@pytest.mark.parametrize("n_threads", [1, 2])
@pytest.mark.parametrize("batch_size", [32, len(X)], ids=["long epoch", "long batch"])
@pytest.mark.no_new_native_code
def test_training(batch_size, n_threads):
    parameters = {"hidden_layer_sizes": HIDDEN, "n_threads": n_threads, "shuffle": False}
    model = mlp("regression", batch_size=batch_size, **parameters)
    with ctrl_c("_run_epochs"):
        model.fit(X, Y)
    assert model.n_iter_ == 0
    assert np.isfinite(model.predict(X[:2])).all()
    initial = Network((4, *HIDDEN, 1), random_state=0).weights
    assert np.array_equal(flat(model), initial) == (batch_size == len(X))
    assert model.set_params(batch_size=2).partial_fit(X[:2], Y[:2]).n_iter_ == 1


@pytest.mark.needs_full_speed
@pytest.mark.parametrize("solver", ["lbfgs", "bfgs"])
def test_a_compiled_solver(rng, solver):
    model = mlp("regression", hidden_layer_sizes=(50, 50), solver=solver, max_iter=9999, tol=0)
    X, y = rng.normal(size=(5000, 4)), rng.normal(size=5000)
    with ctrl_c("run"):
        model.fit(X, y)
    assert model.network_.loss(X, y, alpha=model.alpha) == pytest.approx(model.loss_)
    assert model.loss_curve_[-1] == model.loss_ and len(model.loss_curve_) == model.n_iter_


def test_prediction():
    with ctrl_c("forward_pass"):
        Network((4, *HIDDEN, 1)).predict(X)


@pytest.mark.no_new_native_code
def test_gradient():
    with ctrl_c("loss_and_gradient"):
        Network((4, *HIDDEN, 1)).gradient(X, Y)


@pytest.mark.no_new_native_code
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (mlp("regression", warm_start=True, max_iter=2), "fit"),
        (mlp("binary", warm_start=True, max_iter=2, early_stopping=True), "fit"),
        (mlp("regression"), "partial_fit"),
        (Perceptron(average=True, max_iter=2), "partial_fit"),
    ],
    ids=["warm", "validated", "partial", "perceptron"],
)
def test_at_any_line_the_model_is_the_old_one_or_a_whole_new_one(model, method):
    """Raise KeyboardInterrupt before each line of the estimators' code in turn."""
    X, y = problem("binary")
    old = snapshot(model.fit(X, y))
    new = snapshot(getattr(deepcopy(model), method)(X, y))

    def trace(frame, event, argument):
        nonlocal lines_left
        if event == "call" and "_estimators" not in frame.f_code.co_filename:
            return None
        lines_left -= event == "line"
        if lines_left < 0:
            raise KeyboardInterrupt
        return trace

    outcomes = set()
    for n_lines in count():
        trial, lines_left, before = deepcopy(model), n_lines, sys.gettrace()
        sys.settrace(trace)
        try:
            getattr(trial, method)(X, y)
            break
        except KeyboardInterrupt:
            state = snapshot(trial)
            kind = "old" if state == old else "new" if state == new else trial.stop_reason_
            outcomes.add(kind)
        finally:
            sys.settrace(before)
    assert outcomes - {"interrupted"} == {"old", "new"}
