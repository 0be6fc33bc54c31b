"""A read-only memory map is never copied whole, and gives the model that an array would."""

import numpy as np
import pytest
from allocations import BUDGET, N_COLUMNS, N_ROWS, peak
from sklearn.model_selection import train_test_split
from support import flat, mlp

from fastnn import Perceptron
from fastnn._estimators.strata import stratified_rows

LABELS = np.arange(N_ROWS) % 3


def mapped(folder, values):
    np.save(folder / "X.npy", values)
    return np.load(folder / "X.npy", mmap_mode="r")


@pytest.fixture(params=[("float32", "C"), ("float16", "F"), ("uint8", "F")], ids=str)
def X(request, tmp_path, rng):
    stored, order = request.param
    return mapped(tmp_path, rng.uniform(0, 3, (N_ROWS, N_COLUMNS)).astype(stored, order=order))


def test_an_mlp_reads_the_file_in_place(X, monkeypatch):
    # A block must be much smaller than the file, as it is for real data.
    monkeypatch.setattr("fastnn._model.scaling._BLOCK_ENTRIES", 2**16)
    options = {"early_stopping": True, "validation_fraction": 0.6, "scoring": "neg_log_loss"}
    model, in_memory = (
        mlp("multiclass", max_iter=1, standardize=True, **options) for _ in range(2)
    )
    assert peak(model.fit, X, LABELS) < BUDGET
    assert peak(model.predict, X) < BUDGET
    in_memory.fit(np.array(X), LABELS)
    assert np.array_equal(flat(model), flat(in_memory))
    assert model.validation_scores_ == pytest.approx(in_memory.validation_scores_)


def test_the_perceptron_reads_the_file_in_place(X):
    model, in_memory = (Perceptron(max_iter=2, early_stopping=True) for _ in range(2))
    assert peak(model.fit, X, LABELS) < BUDGET
    assert peak(model.predict, X) < BUDGET
    assert np.array_equal(model.coef_, in_memory.fit(np.array(X), LABELS).coef_)


@pytest.mark.no_new_native_code
def test_the_perceptron_does_not_hold_every_score(tmp_path, rng):
    X, n_classes = mapped(tmp_path, rng.integers(9, size=(200_000, 4), dtype=np.uint8)), 40
    model = Perceptron(max_iter=1).fit(X[:999], np.arange(999) % n_classes)
    assert peak(model.predict, X) < 2 * len(X) * n_classes
    assert np.array_equal(model.predict(X), (X @ model.coef_.T + model.intercept_).argmax(axis=1))


def test_the_stratified_split_matches_scikit_learn(rng):
    for seed in range(200):
        labels = rng.permutation(np.repeat(np.arange(5), rng.choice([4, 4, 7, 49], 5)))
        fraction, ours, theirs = rng.uniform(0.25, 0.75), *map(np.random.RandomState, [seed] * 2)
        expected = train_test_split(
            np.arange(len(labels)), test_size=fraction, random_state=theirs, stratify=labels
        )
        assert all(map(np.array_equal, stratified_rows(labels, fraction, ours), expected))
        assert ours.rand() == theirs.rand()
