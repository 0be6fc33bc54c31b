"""The names of the columns: what a model shows of them, and how it checks later tables."""

from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from fastnn._auto.encoding import Encoder
from fastnn._auto.reading.readers import TYPES
from fastnn._auto.reading.tables import Records, Table, as_table
from fastnn._basics.arrays import MatrixLike
from fastnn._estimators.adoption import ABSENT, Attributes


def _are_text(names: list[Any] | None) -> bool:
    return names is not None and all(isinstance(name, str) for name in names)


def column_attributes(encoder: Encoder, declared: dict[Any, str]) -> Attributes:
    """Return the attributes that describe the columns."""
    types = [TYPES[type(column.reader)] for column in encoder.columns]
    return {
        "n_features_in_": len(types),
        "feature_names_in_": np.array(encoder.names, object)
        if _are_text(encoder.names)
        else ABSENT,
        "column_types_": dict(zip(encoder.keys, types, strict=True)) | declared,
    }


def fitted_table(estimator: Any, encoder: Encoder, X: MatrixLike) -> Table:
    """Return a table with the columns of `fit`. Those of records are picked by name."""
    table = as_table(X, encoder.keys, encoder.unused)
    ours, theirs = encoder.names, table.names
    if isinstance(table, Records) or (ours == theirs and len(table.keys) == len(encoder.keys)):
        return table
    is_by_position = not (ours and theirs) or (_are_text(ours) and theirs == list(range(len(ours))))
    if is_by_position or (_are_text(ours) and _are_text(theirs)):
        # scikit-learn's errors and warnings are those that programs know.
        given = X if table.native is None else table.native
        validate_data(estimator, given, reset=False, skip_check_array=True)
    if ours and theirs and not is_by_position:
        raise ValueError(f"X has other columns than in fit: {_difference(ours, theirs)}")
    table.keys = encoder.keys  # messages name the columns as they were in fit
    return table


def _difference(ours: list[Any], theirs: list[Any]) -> str:
    missing, unseen = set(ours) - set(theirs), set(theirs) - set(ours)
    if not missing and not unseen:
        return f"they must be in the same order, which begins with {ours[:10]}."
    return f"it lacks {sorted(missing, key=str)[:10]}, and has {sorted(unseen, key=str)[:10]}."
