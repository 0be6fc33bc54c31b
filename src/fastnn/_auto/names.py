"""The fitted attributes that describe the columns, and checking later tables against them."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from fastnn._auto.encoding import TableEncoder
from fastnn._auto.reading.readers import KINDS, TYPES
from fastnn._auto.reading.tables import Records, Table, as_table
from fastnn._auto.timeline import Timeline
from fastnn._basics.arrays import MatrixLike
from fastnn._estimators.transaction import ABSENT, Attributes


def _are_text(names: list[Any] | None) -> bool:
    return names is not None and all(isinstance(name, str) for name in names)


def column_attributes(
    encoder: TableEncoder, timeline: Timeline | None, declared: dict[Any, str]
) -> Attributes:
    """Return the attributes that describe the columns."""
    types = [TYPES[type(column.reader)] for column in encoder.columns]
    return {
        "n_features_in_": len(types),
        "feature_names_in_": np.array(encoder.names, object)
        if _are_text(encoder.names)
        else ABSENT,
        "column_types_": dict(zip(encoder.keys, types, strict=True))
        | {name: TYPES[KINDS[kind][0]] for name, kind in declared.items()},
        "time_column_": None if timeline is None else encoder.keys[timeline.column],
    }


def checked_table(estimator: BaseEstimator, encoder: TableEncoder, X: MatrixLike) -> Table:
    """Return X as a table with the columns seen in `fit`. Ignored columns may be absent."""
    table = as_table(X, encoder.keys, encoder.unused)
    ours, theirs = encoder.names, table.names
    if isinstance(table, Records) or (ours == theirs and len(table.keys) == len(encoder.keys)):
        return table
    if ours and theirs and theirs == [n for n in ours if n in theirs or n not in encoder.unused]:
        used = [table.column(j) for j, name in enumerate(theirs) if name not in encoder.unused]
        columns = {c.name: c.values if c.indices is None else c.cells() for c in used}
        return Records(ours, [columns.get(name, [None] * table.n_rows) for name in ours])
    # As in scikit-learn, a frame whose columns are merely numbered may stand for one with names.
    if ours and theirs and not (_are_text(ours) and theirs == list(range(len(theirs)))):
        raise ValueError(_difference(ours, theirs))
    # scikit-learn checks the number of columns, and warns if only one side has names.
    validate_data(estimator, X, reset=False, skip_check_array=True)
    table.keys = encoder.keys  # Messages then name the columns as they were in fit.
    return table


def _difference(ours: list[Any], theirs: list[Any]) -> str:
    """Describe how the names differ, with scikit-learn's message."""
    lines = []
    for heading, names in (
        ("unseen at fit time", set(theirs) - set(ours)),
        ("seen at fit time, yet now missing", set(ours) - set(theirs)),
    ):
        if shown := sorted(map(str, names)):
            lines.append(f"Feature names {heading}:")
            lines += [f"- {name}" for name in shown[:5] + ["..."] * (len(shown) > 5)]
    lines = lines or ["Feature names must be in the same order as they were in fit."]
    return "\n".join(
        ["The feature names should match those that were passed during fit.", *lines, ""]
    )
