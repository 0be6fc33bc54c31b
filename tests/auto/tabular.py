"""Helpers for the tests of raw tables."""

import numpy as np
import pandas as pd
import pytest
from support import small_recipe

from fastnn._auto import recipe
from fastnn._auto.encoding import ColumnValues, fit_encoder
from fastnn._auto.reading.readers import choose_readers
from fastnn._auto.reading.tables import as_table


@pytest.fixture(autouse=True)
def small_members(monkeypatch, request):
    if "as_shipped" not in request.node.name:
        monkeypatch.setattr(recipe, "RECIPE", small_recipe((24,), 4, n_screening_fits=1))


def dense(features):
    """Return all the features as a matrix."""
    return features.columns(np.arange(len(features.layout.shift)))


def encoded(X, targets=None, weights=None, declared=None):
    """Return the encoder of a table, its rows as dense features, and the warnings about it."""
    table = as_table(X)
    targets = np.zeros(table.n_rows) if targets is None else targets
    readers = choose_readers(table, declared or {})
    values, targets = ColumnValues.read(table, readers), targets.reshape(table.n_rows, -1)
    encoder = fit_encoder(table.names, readers, values, targets, weights)[0]
    return encoder, dense(encoder.encode(values)), list(table.warnings.values())


def flats(n=200):
    """Return a table of words, floats with NaNs, integers and booleans, and its target."""
    rng = np.random.default_rng(0)
    town, area = rng.integers(3, size=n), rng.uniform(30, 150, n).round(1)
    rooms, lift = rng.integers(1, 6, n), rng.random(n) < 0.5
    X = pd.DataFrame({"town": np.array(["Ash", "Elm", "Oak"])[town], "area": area})
    X = X.assign(area=X.area.mask(X.index % 50 == 7), rooms=rooms, lift=lift)
    return X, 10 * town + area / 10 + rooms + 5 * lift
