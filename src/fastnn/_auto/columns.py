"""Reading a table column by column, as numbers or as categories."""

from collections.abc import Iterator
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing, check_array

from fastnn._basics.arrays import FLOAT64, Floats, MatrixLike, as_dense, is_sparse
from fastnn._basics.memory import check_fits

_NUMBERS = (Real, Decimal, np.bool_)
_TRUTH = {"false": "0", "true": "1"}
_MISSING = ("NoneType", "NAType", "NaTType")  # by name, so that pandas need not be there
# Text is taken for numbers if more than a few of its distinct values, and most of them, are such.
_FEW_CODES, _MOST = 32, 0.9


class ColumnError(ValueError, TypeError):
    """A column that cannot be used. scikit-learn's checks expect either base, by the case."""


class Column(NamedTuple):
    """One column's values, as the table holds them."""

    name: str
    values: NDArray[Any]
    declared_categorical: bool

    def holds_numbers(self) -> bool:
        """Say whether the values are amounts rather than categories."""
        if self.declared_categorical or self.values.dtype.kind in "biuf":
            return not self.declared_categorical
        if not self.holds_text():
            return True
        distinct = set(self.categories()) - {None}
        n_numbers = np.isfinite([as_number(text) for text in distinct]).sum()
        return bool(n_numbers > _FEW_CODES and n_numbers >= _MOST * len(distinct))

    def holds_text(self) -> bool:
        """Say whether any value is a string."""
        is_numeric = self.values.dtype.kind in "biuf"
        return not is_numeric and any(isinstance(value, str | bytes) for value in self.values)

    def numbers(self, words_are_gaps: bool) -> Floats:
        """Return the values in float64, with NaN for those that are missing."""
        values: Any = self.values
        if values.dtype.kind not in "biuf":
            texts = self.categories()
            values = [as_number(t) if words_are_gaps or t is None else t for t in texts]
        try:
            numbers = np.asarray(values, FLOAT64)
        except ValueError as error:
            raise ColumnError(f"Column {self.name} held numbers when fitted: {error}.") from None
        if np.isinf(numbers).any():
            raise ColumnError(f"Column {self.name} contains infinity. Use NaN for a missing value.")
        return numbers

    def categories(self) -> list[str | None]:
        """Return the values as text, with None for those that are missing."""
        if self.values.ndim != 1 or self.values.dtype.kind in "cmMV":
            raise _unusable(self.name, f"{self.values.dtype} in {self.values.ndim}D")
        return [
            value if type(value) is str else self._text(value) for value in self.values.tolist()
        ]

    def _text(self, value: Any) -> str | None:
        if isinstance(value, str | bytes):
            return str(value) if isinstance(value, str) else value.decode("latin-1")
        if isinstance(value, _NUMBERS) and not isinstance(value, np.timedelta64):
            number = float(value)  # a column of 1 and 2 turns into 1.0 and 2.0 beside a NaN
            if number != number:
                return None
            return str(int(value)) if number.is_integer() else repr(number)  # type: ignore[arg-type]
        if type(value).__name__ in _MISSING:
            return None
        if self.declared_categorical:  # such as the intervals of `pandas.cut`
            return str(value)
        raise _unusable(self.name, type(value).__name__)


def _unusable(name: str, kind: str) -> ColumnError:
    return ColumnError(
        f"Column {name} holds {kind}, but an argument must be a string, a boolean or a number. "
        "Convert it, to a year and a weekday for example, or drop it."
    )


def as_number(text: str | None) -> float:
    """Return the number or the truth value that some text spells, or else NaN."""
    try:
        return float(_TRUTH.get(text.lower(), text)) if text else np.nan
    except ValueError:
        return np.nan


def as_table(X: MatrixLike) -> Any:
    """Return a data frame as it is, and anything else as a 2D array."""
    if hasattr(X, "collect_schema") and not hasattr(X, "shape"):
        raise TypeError("X is a lazy frame. Call its collect method first.")
    if hasattr(X, "columns") and hasattr(X, "dtypes"):
        if 0 in X.shape:
            raise ValueError(f"X must have rows and columns, but has shape {X.shape}.")
        return X
    if is_sparse(X):
        check_fits(8 * X.shape[0] * X.shape[-1], "X, once dense,")
    elif isinstance(X, list | tuple):
        X = np.array(X, dtype=object)  # or one string would turn the numbers into text
    elif isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.array(None), X.data)
    return check_array(as_dense(X), dtype=None, ensure_all_finite=False, input_name="X")


def columns_of(table: Any) -> Iterator[Column]:
    """Yield the columns of what `as_table` returned."""
    names = getattr(table, "columns", range(table.shape[1]))
    for position, name in enumerate(names):
        column = _safe_indexing(table, position, axis=1)
        kind = str(column.dtype).lower()
        if kind.startswith(("struct", "array", "int128", "uint128")):  # NumPy has no such column
            raise _unusable(repr(name), str(column.dtype))
        yield Column(repr(name), np.asarray(column), kind.startswith(("categor", "enum")))
