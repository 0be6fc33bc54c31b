"""Frames, arrays, sparse matrices and records, behind one interface."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.exceptions import DuplicateError
from sklearn.utils import check_array

from fastnn._auto.reading.columns import Column, as_text
from fastnn._basics.arrays import Indices, MatrixLike, as_dense, as_rows, is_sparse

_MAX_COPIED_ROWS = 50_000  # A longer frame is read column by column, which saves a copy.
_MIN_FACTORIZED_ROWS = 30  # For fewer, pandas takes longer to factorize a column than to list it.


class Table(ABC):
    """Rows and columns. A column is converted only when it is asked for."""

    matrix: Any = None  # all the values, if they are a dense or sparse matrix of numbers

    def __init__(self, shape: tuple[int, int], names: list[Any] | None) -> None:
        if 0 in shape:
            raise ValueError(f"X must have rows and columns, but has shape {shape}.")
        self.n_rows, self.names = shape[0], names
        self.keys = list(range(shape[1])) if names is None else names
        self.warnings: dict[Any, str] = {}

    @abstractmethod
    def column(self, j: int) -> Column:
        """Return the column at a position."""

    def take(self, rows: Indices) -> "Table":
        """Return a table of some rows, given in ascending order."""
        part = self if len(rows) == self.n_rows else self._take(rows)
        part.keys = self.keys
        return part

    def _column(self, j: int, values: Any) -> Column:
        values, is_categorical = _converted(values)
        return Column(self.keys[j], values, self.warnings, is_categorical)

    @abstractmethod
    def _take(self, rows: Indices) -> "Table": ...


class _Matrix(Table):
    def __init__(self, array: Any) -> None:
        super().__init__(array.shape, None)
        self._array, self.matrix = array, array if array.dtype.kind in "biuf" else None

    def column(self, j: int) -> Column:
        return self._column(j, as_dense(self._array[:, j : j + 1])[:, 0])

    def _take(self, rows: Indices) -> Table:
        return _Matrix(self._array[rows])


class _Frame(Table):
    """A frame or, if it is long, some of its rows. Those are selected from one column at a time."""

    def __init__(self, frame: Any, rows: Indices | None = None) -> None:
        labels, n_rows = frame.columns, len(frame if rows is None else rows)
        super().__init__((n_rows, len(labels)), list(map(plain_name, labels)))
        self._frame, self._labels, self._rows = frame, labels, rows
        self._factorized: dict[int, Column] = {}
        self._pandas = frame.to_native() if frame.implementation.is_pandas() else None
        # On a wide table, fetching and wrapping each series would take most of a short fit.
        is_by_column = self._pandas is None or n_rows > _MAX_COPIED_ROWS
        types = [None] if is_by_column else set(frame.to_native().dtypes)
        if all(isinstance(each, np.dtype) and each.kind in "iuf" for each in types):
            self.matrix = frame.to_native().to_numpy()

    def column(self, j: int) -> Column:
        column = self._factorized.get(j) or self._fetch(j)
        if type(column.values) is list:
            column = self._factorized[j] = column.factorized()
        return column

    def _fetch(self, j: int) -> Column:
        series: Any = None if self._pandas is None else self._pandas[self._labels[j]]
        dtype = getattr(series, "dtype", None)
        if isinstance(dtype, np.dtype):
            return self._column(j, self._selected(series.to_numpy()))
        # pandas factorizes these without making a Python object for each row.
        name, storage = getattr(dtype, "name", None), getattr(dtype, "storage", None)
        if name == "category" or (name in ("str", "string") and storage == "pyarrow"):
            cells, indices = self._selected(series.array), None
            if len(cells) >= _MIN_FACTORIZED_ROWS:
                indices, cells = cells.factorize(use_na_sentinel=False)
            return Column(self.keys[j], cells.tolist(), self.warnings, name == "category", indices)
        return self._column(j, self._selected(self._frame.get_column(self._labels[j])))

    def _selected(self, values: Any) -> Any:
        return values if self._rows is None else values[self._rows]

    def _take(self, rows: Indices) -> Table:
        rows = rows if self._rows is None else self._rows[rows]
        is_long = len(rows) > _MAX_COPIED_ROWS
        return _Frame(self._frame, rows) if is_long else _Frame(self._frame[rows])


class Records(Table):
    """Columns that were picked by name, each a list, an array or a series."""

    def __init__(self, names: list[Any], columns: list[Any]) -> None:
        super().__init__((len(columns[0]) if columns else 0, len(names)), names)
        self.columns = columns

    def column(self, j: int) -> Column:
        """Return the column at a position."""
        return self._column(j, self.columns[j])

    def _take(self, rows: Indices) -> Table:
        parts = [[c[i] for i in rows] if type(c) is list else c[rows] for c in self.columns]
        return Records(self.keys, parts)


def _converted(values: Any) -> tuple[Any, bool]:
    """Return an array if that loses nothing, or else a list, and whether they are categorical."""
    if type(values) is list:
        return values, False
    if isinstance(values, np.ndarray):
        is_typed = values.dtype.kind in "biufmM" and values.ndim == 1
        return values if is_typed and not np.ma.isMaskedArray(values) else values.tolist(), False
    dtype = values.dtype
    is_whole = dtype == nw.Boolean or (dtype.is_integer() and "128" not in str(dtype))
    is_time = dtype == nw.Duration or (dtype == nw.Datetime and not dtype.time_zone)
    if dtype.is_float() or is_time or (is_whole and not values.null_count()):
        return _converted(values.to_numpy())
    return values.to_list(), dtype in (nw.Categorical, nw.Enum)


def plain_name(name: Any) -> Any:
    """Return a column's name in a form that a model file can hold."""
    if isinstance(name, tuple):
        return tuple(map(plain_name, name))
    if isinstance(name, np.number | np.bool_):
        name = name.item()
    name = as_text(name) if isinstance(name, str) else name
    return name if type(name) in (str, int, bool, float, type(None)) and name == name else str(name)


def as_table(X: MatrixLike, names: list[Any] | None = None, unused: Collection[Any] = ()) -> Table:
    """Wrap any table. From dicts and Series it selects `names`, of which `unused` may be absent."""
    if type(X) is not dict and is_sparse(X):  # SciPy's DOK format is a subclass of dict.
        as_rows(X)  # This validates the indices.
        return _Matrix(X.tocsr())
    if isinstance(X, (dict, Mapping)):
        return _from_dict(X, names, unused)
    if isinstance(X, list | tuple):
        if X and all(isinstance(row, Mapping) for row in X):
            return _from_rows(X, names, unused)
        X = np.array(X, dtype=object)  # Otherwise one string would turn all numbers into text.
    elif isinstance(X, np.ndarray):
        if X.dtype.names:
            return _from_dict({name: X[name] for name in X.dtype.names}, names, unused)
        if np.ma.isMaskedArray(X):
            X = np.where(np.ma.getmaskarray(X), np.array(None), np.ma.getdata(X))
    elif names is not None and _is_row(X, names):
        _check_unique_names(X.index)
        return _from_rows([dict(X.items())], names, unused)
    elif (frame := _as_frame(X)) is not None:
        return _Frame(frame)
    return _Matrix(check_array(X, dtype=None, ensure_all_finite=False, input_name="X"))


def _is_row(X: Any, names: list[Any]) -> bool:
    """Say whether X is a series that stands for a row. If names are numbers, it may be a column."""
    is_series = nw.dependencies.is_pandas_like_series(X)
    return is_series and (len(X) == len(names) or not all(type(name) is int for name in names))


def _as_frame(X: Any) -> Any:
    try:
        frame = nw.from_native(X, pass_through=True)
    except DuplicateError:
        _check_unique_names(getattr(X, "column_names", None) or X.columns)
        raise
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Call its collect or compute method first.")
    if isinstance(frame, nw.DataFrame):
        return frame
    is_batch = hasattr(X, "__arrow_c_stream__") and hasattr(X, "column_names")
    return nw.from_arrow(X, backend="pyarrow") if is_batch else None


def _check_unique_names(names: Any) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has duplicate column names: {repeated}. Rename or drop the repeats.")


def _from_dict(X: Mapping[Any, Any], names: list[Any] | None, unused: Collection[Any]) -> Table:
    """Read a dict as columns if all its values are sequences, and otherwise as one row."""
    if not X or not all(map(_is_column, X.values())):
        return _from_rows([X], names, unused)
    if len(lengths := {len(values): name for name, values in X.items()}) > 1:
        sizes = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise ValueError(f"The columns of X differ in length: {sizes}.")
    X = {plain_name(name): values for name, values in X.items()}
    names = list(X) if names is None else names
    _check_columns_present(X, names, unused, "X")
    series = [name for name in names if nw.dependencies.is_pandas_like_series(X.get(name))]
    if unaligned := [name for name in series if not X[name].index.equals(X[series[0]].index)]:
        raise ValueError(
            f"Column {unaligned[0]!r} has a different index from {series[0]!r}, so the order of "
            "the rows is unclear. Pass pandas.DataFrame(X) to align the columns, and put y in "
            "the same order."
        )
    return Records(names, [_as_column(X.get(name, [None] * min(lengths))) for name in names])


def _is_column(values: Any) -> bool:
    is_sequence = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
    return is_sequence and not isinstance(values, str | bytes | Mapping)


def _as_column(values: Any) -> Any:
    """Return a series, an array or a list."""
    values = nw.from_native(values, pass_through=True, series_only=True)
    if isinstance(values, nw.Series | np.ndarray):
        return values
    if hasattr(values, "__arrow_c_array__") and hasattr(values, "to_pylist"):
        return nw.new_series("", values, backend="pyarrow")
    # This is an Index, or an array such as `pandas.cut` returns.
    if type(values).__module__.startswith("pandas"):
        return nw.new_series("", values, backend="pandas")
    return list(values)


def _from_rows(rows: Sequence[Any], names: list[Any] | None, unused: Collection[Any]) -> Table:
    if names is None:
        names = list(map(plain_name, dict.fromkeys(name for row in rows for name in row)))
    cells = []
    for i, row in enumerate(rows):
        if not all(map(row.__contains__, names)):
            row = {plain_name(name): cell for name, cell in row.items()}
            _check_columns_present(row, names, unused, f"Row {i} of X")
        cells.append(map(row.get, names))
    return Records(names, list(map(list, zip(*cells, strict=True))))


def _check_columns_present(
    given: Any, names: list[Any], unused: Collection[Any], what: str
) -> None:
    if absent := [name for name in names if name not in given and name not in unused]:
        others = list(given.keys() - set(names))[:20]
        raise ValueError(
            f"{what} lacks the columns {absent[:20]}{f', and has {others}' * bool(others)}. "
            "Include every column under the name that it had in fit, and use None for a missing "
            "value."
        )
