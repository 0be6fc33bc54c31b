"""Python and NumPy values as strict JSON and a list of arrays.

None, booleans, integers, finite floats, text and lists stand for themselves. Anything else is
an object with one key, which names its kind. docs/file-format.md lists the kinds.
"""

import math
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np

from fastnn._basics.arrays import check_sparse_structure, is_sparse
from fastnn._files.archive import PLAIN_DTYPE
from fastnn._files.budget import Budget

_LONG_LIST = 64  # Lists of this many numbers, such as loss curves, are stored as arrays.
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_SPARSE_TYPES = ("csr_matrix", "csr_array")
_FLOAT_TYPES = {"float32": np.float32, "float64": np.float64}
# A column's categories are never converted to an array, so they are exempt from that size check.
_RAGGED_KEY = "categories"


class ValueEncoder:
    """Turns values into JSON, and collects the arrays that it refers to by number."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._generators: list[np.random.RandomState] = []

    def __call__(self, value: Any) -> Any:
        """Encode a value, or raise TypeError."""
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind is list:
            return self._list(value)
        if kind is tuple:
            return {"tuple": [self(item) for item in value]}
        if isinstance(value, dict):
            if all(type(key) is str for key in value):
                return {"dict": {key: self(item) for key, item in value.items()}}
            return {"pairs": [[self(key), self(item)] for key, item in value.items()]}
        if kind is range:
            return {"range": [value.start, value.stop, value.step]}
        if kind is bytes:
            return {"bytes": value.hex()}
        if kind is date or (kind is datetime and value.tzinfo is None):
            return {kind.__name__: value.isoformat()}
        if kind is timedelta:
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        return self._numpy(value)

    def _list(self, items: list[Any]) -> Any:
        if len(items) >= _LONG_LIST and set(map(type, items)) in ({float}, {int}):
            packed = np.array(items)
            if packed.dtype.kind == ("f" if type(items[0]) is float else "i"):
                return {"list": self(packed)}
        return [self(item) for item in items]

    def _numpy(self, value: Any) -> Any:
        kind = type(value)
        if kind in (np.ndarray, np.memmap):
            if value.dtype == object:
                return {"objects": [value.shape, [self(item) for item in value.flat]]}
            _plain_dtype(value.dtype.str)
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        if kind in (np.str_, np.bytes_):
            return {"text": self(value.item())}
        if isinstance(value, np.generic):
            dtype = _plain_dtype(value.dtype.str)
            number = value.astype(np.int64) if dtype.kind in "Mm" else value
            return {"scalar": [dtype.str, self(number.item())]}
        if isinstance(value, np.dtype):
            return {"dtype": _plain_dtype(value.str).str}
        if value is np.float32 or value is np.float64:
            return {"type": value.__name__}
        if kind is np.random.RandomState:
            return self._generator(value)
        if is_sparse(value) and kind.__name__ in _SPARSE_TYPES:
            check_sparse_structure(value)
            parts = [self(part) for part in (value.data, value.indices, value.indptr)]
            return {kind.__name__: [list(map(int, value.shape)), *parts]}
        raise TypeError(f"an object of type {kind.__name__}")

    def _generator(self, generator: np.random.RandomState) -> Any:
        if generator in self._generators:  # References to one generator must stay shared.
            return {"same_generator": self._generators.index(generator)}
        state = generator.get_state(legacy=False)
        if state["bit_generator"] not in _BIT_GENERATORS:
            raise TypeError(f"the bit generator {state['bit_generator']}")
        self._generators.append(generator)
        return {"generator": self(state)}


class ValueDecoder:
    """Undoes `ValueEncoder`. It builds only the types named here, whatever the JSON says."""

    def __init__(self, arrays: list[np.ndarray], budget: Budget) -> None:
        self._arrays, self._budget = dict(enumerate(arrays)), budget
        self._generators: list[np.random.RandomState] = []

    def __call__(self, value: Any) -> Any:
        """Decode a value."""
        if isinstance(value, list):
            return [self(item) for item in value]
        if not isinstance(value, dict):
            return value
        match next(iter(value.items())) if len(value) == 1 else None:
            case "float", str(text):
                return float(text)
            case "list", {"array": int(number)} if _is_numbers(self._arrays[number]):
                self._budget.charge_numbers(len(self._arrays[number]))
                return self._array(number).tolist()
            case "tuple", list(items):
                return tuple(self(items))
            case "dict", dict(items):
                return self._checked({key: self(item) for key, item in items.items()})
            case "pairs", list(pairs):
                decoded = self(pairs)
                self._budget.charge_keys(key for key, _ in decoded)
                return self._checked(dict(decoded))
            case "range", [int(start), int(stop), int(step)]:
                self._budget.charge_range(range(start, stop, step))
                return range(start, stop, step)
            case "bytes", str(text):
                return bytes.fromhex(text)
            case "date", str(text):
                return date.fromisoformat(text)
            case "datetime", str(text):
                return datetime.fromisoformat(text)
            case "timedelta", [int(days), int(seconds), int(microseconds)]:
                return timedelta(days, seconds, microseconds)
            case "objects", [list(shape), list(items)]:
                return self._charged(np.fromiter(self(items), object, len(items)).reshape(shape))
            case "array", int(number):
                return self._array(number)
            case "text", str(text):
                return np.str_(text)
            case "text", {"bytes": str(text)}:
                return np.bytes_(bytes.fromhex(text))
            case "scalar", [str(name), (int() | float() | {"float": _}) as number]:
                if _plain_dtype(name).kind not in "SU":
                    return np.array(self(number), name)[()]
            case "dtype", str(name):
                self._budget.charge(_plain_dtype(name).itemsize)
                return _plain_dtype(name)
            case "type", str(name):
                return _FLOAT_TYPES[name]
            case "generator", state:
                self._generators.append(_generator(self(state)))
                return self._generators[-1]
            case "same_generator", int(number):
                return self._generators[number]
            case str(name), [[int(n_rows), int(n_columns)], *parts] if name in _SPARSE_TYPES:
                return self._sparse(name, (n_rows, n_columns), parts)
        raise ValueError(f"it holds a value of an unknown kind, {list(value)[:3]}.")

    def _array(self, number: int) -> np.ndarray:
        # Each array can be used only once, so a header cannot multiply its size.
        return self._charged(self._arrays.pop(number))

    def _charged(self, array: np.ndarray) -> np.ndarray:
        if not array.size:  # The file's size does not bound the shape or dtype of an empty array.
            self._budget.charge_shape(array.shape, array.itemsize)
        return array

    def _checked(self, entries: dict[Any, Any]) -> dict[Any, Any]:
        for key, value in entries.items():
            if isinstance(value, list | tuple) and not (type(key) is str and key == _RAGGED_KEY):
                self._budget.check_as_array(value)
        return entries

    def _sparse(self, name: str, shape: tuple[int, int], parts: list[Any]) -> Any:
        from scipy import sparse  # A Network must load without SciPy.

        data, indices, indptr = (self._array(part["array"]) for part in parts)
        self._budget.charge_shape(shape, data.itemsize)
        matrix = getattr(sparse, name)((data, indices, indptr), shape=shape)
        check_sparse_structure(matrix)
        return matrix


def _plain_dtype(name: str) -> np.dtype:
    if not PLAIN_DTYPE.fullmatch(name):
        raise TypeError(f"the NumPy type {name}")
    return np.dtype(name)


def _is_numbers(array: np.ndarray) -> bool:
    return array.ndim == 1 and array.dtype.kind in "if" and array.itemsize >= 4


def _generator(state: Any) -> np.random.RandomState:
    name = state["bit_generator"]
    # NumPy uses these positions as indices without checking their bounds.
    in_bounds = 0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4
    if name not in _BIT_GENERATORS or not in_bounds:
        raise ValueError("the state of a random generator is invalid.")
    generator = np.random.RandomState(getattr(np.random, name)(0))
    generator.set_state(state)
    return generator
