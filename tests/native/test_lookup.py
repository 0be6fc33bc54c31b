"""The lookup layer, against the dense layer and plain NumPy on the expanded features."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import Descent, Model
from scipy import sparse

from fastnn import Network
from fastnn._basics.arrays import FLOAT32, FLOAT64, SEGMENT_KINDS, Rows
from fastnn._model.examples import Examples
from fastnn._model.functions import UpdateRule
from fastnn._model.network import forward_pass, row_predictor
from fastnn._train.local import Local
from fastnn._train.problem import EpochOptions, Problem

SEGMENTS = [("category", 3), ("direct", 2), ("bins", 5), ("bins", 1), ("direct", 1)]
SEGMENTS += [("lazy_category", 9), ("bins", 12)]
ADAM = ("adam", 0.9, 0.95, 1e-8)


def table(rng, n_rows, segments=SEGMENTS, is_sparse=False):
    """Return rows for a lookup layer, and the same features as a dense matrix."""
    direct, bins, categories, fractions, parts, shifts = [], [], [], [], [], []
    for kind, count in segments:
        shifts.append(rng.normal(size=count) * (kind != "lazy_category"))
        if kind == "direct":
            direct.append(rng.normal(size=(n_rows, count)) * (rng.random((n_rows, count)) < 0.6))
            parts.append(direct[-1])
        elif kind == "bins":
            bins.append(rng.integers(count, size=(n_rows, 1)))
            fractions.append(rng.uniform(-0.2, 1.2, (n_rows, 1)).clip(0, 1).astype(np.float32))
            parts.append((bins[-1] - np.arange(count) + fractions[-1]).clip(0, 1))
        else:  # The last index is that of a category without a feature.
            categories.append(rng.integers(count + 1, size=(n_rows, 1)))
            parts.append(categories[-1] == np.arange(count))
    none, shift = [np.zeros((n_rows, 0))], np.concatenate(shifts)
    factor = rng.uniform(0.2, 1, len(shift))
    rows = Rows((sparse.csr_array if is_sparse else np.array)(np.hstack(direct))).with_lookups(
        np.array([SEGMENT_KINDS[kind] for kind, _ in segments], np.intp),
        np.array([count for _, count in segments], np.intp),
        np.hstack(none + bins + categories).astype(np.uint16),
        np.hstack(none + fractions).astype(np.float32),
    )
    return rows.scaled(shift, factor), (np.hstack(parts) - shift) * factor


def trained(network, rows, y, rule, batches, n_threads=1):
    backend = Local(Examples(None, rows, y, None), n_threads)
    epochs = EpochOptions(1, len(batches[0]), None, shuffle=False)
    trainer, weights = backend.trainer(Problem(network), rule, epochs)[0], network.weights.copy()
    trainer.load(weights)
    with trainer:
        trainer.epoch(np.concatenate(batches), 0.02)
    trainer.store(weights)
    return weights


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("n_units", [1, 20, 64, 250])
def test_outputs_and_gradients_are_those_of_the_dense_layer(isa, rng, n_units, is_sparse):
    rows, X = table(rng, 700, is_sparse=is_sparse)  # These are two micro-batches.
    y, weights = rng.normal(size=(700, 2)), rng.random(700) * (rng.random(700) < 0.9)
    network = Network((X.shape[1], n_units, 5, 2), "tanh", random_state=0)
    expected = Model(network).loss_and_gradient(X, y, weights, 0.3)
    for dtype, tolerance in (FLOAT64, 1e-12), (FLOAT32, 2e-5):
        logits = forward_pass(network, rows, "logits", dtype, 1)
        assert_allclose(logits, network.logits(X), atol=tolerance)
        problem, start = Problem(network, alpha=0.3), network.weights.astype(dtype)
        objective = Local(Examples(None, rows, y, weights), 1).objective(problem, dtype)
        # An evaluation that overflows must leave nothing behind in the table's gradient.
        assert not np.isfinite(objective.value_and_gradient(np.nan * start)[0])
        for _ in range(2):
            loss, gradient = objective.value_and_gradient(start)
            assert loss == pytest.approx(expected[0], rel=tolerance)
            assert_allclose(gradient, expected[1], atol=tolerance)


@given(
    st.lists(st.tuples(st.sampled_from(list(SEGMENT_KINDS)), st.integers(1, 7)), max_size=6),
    st.integers(1, 40),
    st.integers(0, 99),
)
def test_any_segments_give_the_dense_gradient(segments, n_rows, seed):
    rng = np.random.default_rng(seed)
    (rows, X), y = table(rng, n_rows, [*segments, ("direct", 1)]), rng.normal(size=(n_rows, 1))
    network = Network((X.shape[1], 9, 1), "relu", random_state=seed)
    objective = Local(Examples(None, rows, y, None), 1).objective(Problem(network))
    expected = Model(network).loss_and_gradient(X, y, None, 0)[1]
    assert_allclose(objective.value_and_gradient(network.weights)[1], expected, atol=1e-12)


@pytest.mark.parametrize("batch_size", [1, 10])
def test_adam_and_the_lasso_act_on_the_weights_of_the_bins(isa, rng, batch_size):
    segments = [(kind.removeprefix("lazy_"), count) for kind, count in SEGMENTS]
    (rows, X), y = table(rng, 20, segments), rng.normal(size=(20, 1))
    network = Network((X.shape[1], 40, 6, 1), "tanh", random_state=0)
    batches = 3 * np.split(np.arange(20), 20 // batch_size)
    found = trained(network, rows, y, UpdateRule(*ADAM, lasso=0.5), batches)

    reference = Model(network)
    descent, first = Descent(reference, *ADAM), reference.coefs[0]
    for batch in batches:
        descent.epoch(X, y, None, 0, batch, batch_size, 0.02)
        first[:] = np.sign(first) * np.maximum(np.abs(first) - 0.01, 0)
    assert (first == 0).any()
    assert_allclose(found, reference.weights, atol=1e-10)


def test_a_large_category_updates_only_the_weights_that_a_batch_touches(isa, rng):
    (rows, X), y = table(rng, 24, [("direct", 2), ("lazy_category", 30)]), rng.normal(size=(24, 1))
    network, batches = Network((32, 7, 1), "tanh", random_state=0), 2 * np.split(np.arange(24), 4)
    found = trained(network, rows, y, UpdateRule(*ADAM), batches)

    reference, coef_of = Model(network), np.arange(32 * 7).reshape(32, 7)
    descent = Descent(reference, *ADAM)
    for batch in batches:
        idle = coef_of[2:][~X[batch, 2:].any(axis=0)]
        before = [each[idle] for each in (reference.weights, descent.first, descent.second)]
        descent.epoch(X, y, None, 0, batch, 6, 0.02)
        reference.weights[idle], descent.first[idle], descent.second[idle] = before
    assert_allclose(found, reference.weights, atol=1e-10)


@pytest.mark.threaded
def test_the_thread_count_changes_no_bit(eight_cores, rng):
    (rows, X), y = table(rng, 512), rng.normal(size=(512, 1))
    network = Network((X.shape[1], 256, 200, 1), "relu", dtype=FLOAT32, random_state=0)
    rule, batches = UpdateRule(*ADAM, lasso=0.1), 3 * np.split(np.arange(512), 2)
    assert_array_equal(*(trained(network, rows, y, rule, batches, n) for n in (1, 3)))
    assert_array_equal(*(forward_pass(network, rows, "logits", FLOAT32, n) for n in (1, 3)))


@pytest.mark.parametrize(
    ("kinds", "counts", "indices", "n_fractions"),
    [
        (["direct", "bins"], [2, 3], [[3]], 1),
        (["direct", "category"], [2, 3], [[4]], 0),
        (["direct", "bins"], [2, 3], [[0]], 0),
        (["direct", "bins"], [2, 3], [[0], [0]], 1),
        (["direct", "bins"], [1, 3], [[0]], 1),
        (["direct", "bins"], [2, 0], [[0]], 1),
        (["direct", "bins"], [2], [[0]], 1),
    ],
)
def test_lookups_that_do_not_fit_are_refused(kinds, counts, indices, n_fractions):
    kinds, counts = np.array([SEGMENT_KINDS[k] for k in kinds], np.intp), np.array(counts, np.intp)
    lookups = np.array(indices, np.uint16), np.zeros((1, n_fractions), np.float32)
    with pytest.raises(ValueError, match="segment"):
        Rows(np.zeros((1, 2))).with_lookups(kinds, counts, *lookups)


def test_a_lookup_layer_must_be_hidden(rng):
    rows, X = table(rng, 3)
    with pytest.raises(ValueError, match="hidden layer"):
        forward_pass(Network((X.shape[1], 1)), rows, "logits", FLOAT64, 1)


def test_one_row_through_many_networks(isa, rng):
    shapes = [(37, 3), (37, 1, 3), (37, 64, 32, 3), (37, 130, 17, 70, 3)]
    networks = [Network(sizes, "relu", random_state=0) for sizes in shapes]
    predictor = row_predictor(networks)
    for density in 0, 0.2, 1:
        x = (rng.normal(size=37) * (rng.random(37) < density)).astype(np.float32)
        expected = [network.logits(x[np.newaxis].astype(float))[0] for network in networks]
        assert_allclose(predictor.logits(x), expected, atol=1e-5)
    with pytest.raises(ValueError, match="37 inputs"):
        predictor.logits(x[1:])
