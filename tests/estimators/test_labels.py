"""Labels as tables hold them, in every classifier."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from support import small_recipe

from fastnn import AutoMLPClassifier, MLPClassifier, Perceptron
from fastnn._auto import recipe

pytestmark = pytest.mark.no_new_native_code

X = np.random.default_rng(0).normal(size=(40, 2))
Y = (X[:, 0] > X[:, 1] ** 2).astype(int)
WORDS = np.array(["a", "b"])[Y].tolist()


@pytest.fixture(params=[MLPClassifier(3, max_iter=2), Perceptron(), AutoMLPClassifier(1)], ids=str)
def model(request, monkeypatch):
    monkeypatch.setattr(recipe, "RECIPE", small_recipe((4,), 1, n_screening_fits=1))
    return request.param.set_params(random_state=0)


def test_labels_in_an_object_column_are_classes(model):
    expected = model.fit(X, Y).predict(X)
    bins = pd.Series(pd.cut(Y, [-1, 0, 1]))
    pairs = (False, True), (3, 7), (1.0, 2), (Decimal(1), Decimal(2)), (dt.date.min, dt.date.max)
    for y in *(pd.Series(np.array(pair, object)[Y]) for pair in pairs), bins, bins.astype(object):
        classes = np.array(sorted(set(y)), object)
        assert_array_equal(model.fit(X, y).predict(X), classes[expected])
        assert model.score(X, y) == np.mean(expected == Y)
        if hasattr(model, "partial_fit"):
            assert_array_equal(model.partial_fit(X, y, classes=classes).classes_, classes)
    assert model.fit(X, Y.astype(bool).astype(object)).predict(X).dtype == bool
    with pytest.raises(ValueError, match="continuous"):
        model.fit(X, X[:, 0].astype(object))


def test_a_missing_label_is_reported_as_an_error_in_y(model):
    words, numbers = [*WORDS[1:], None], [*Y[1:].tolist(), None]
    for y in (
        *(words, [*WORDS[1:], np.nan], numbers, np.ma.masked_equal(Y, 1)),
        *(pd.Series(words, dtype=kind) for kind in (None, object, "string", "category")),
        *(pd.Series(numbers, dtype=kind) for kind in (None, "Int64", "boolean", "category")),
        *(pl.Series(words), pl.Series(numbers), pd.to_datetime(numbers), pd.cut(Y, [0, 1])),
        pa.chunked_array([pa.array(words).dictionary_encode()]),
    ):
        with pytest.raises(ValueError, match=r"\by (contains|must).*(NaN|missing)"):
            model.fit(X, y)
