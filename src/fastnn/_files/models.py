"""Saving and loading models."""

from typing import Any

import fastnn
from fastnn._files import archive
from fastnn._files.archive import MAX_BYTES, RefusalError, blaming
from fastnn._files.atomic import PathLike
from fastnn._files.consistency import check_network, check_state
from fastnn._files.values import Decoder, Encoder
from fastnn._storage import State

_MLPS = ("MLPClassifier", "MLPRegressor")
_CLASSES = (
    *_MLPS,
    "AutoMLPClassifier",
    "AutoMLPRegressor",
    "BayesianMLPRegressor",
    "Perceptron",
    "Network",
)

# What scikit-learn attaches to tie a model to the program around it.
_NOT_SAVED = {
    "_skl_callbacks",
    "_skl_callbacks_to_teardown",
    "_callback_fit_ctx",
    "_parent_callback_ctx",
    "_metadata_request",
}


def save(model: Any, path: PathLike) -> None:
    """Write a model's stored state. Whatever is refused is refused before the disk is touched."""
    name = type(model).__name__
    if name not in _CLASSES or type(model) is not getattr(fastnn, name):
        raise TypeError(
            f"Cannot save the subclass {type(model).__module__}.{name}: a model file holds no "
            f"code, so it can only hold fastnn's {', '.join(_CLASSES)}. Use pickle."
        )
    state = {key: value for key, value in model.__getstate__().items() if key not in _NOT_SAVED}
    encode, encoded = Encoder(), {}
    for key, value in state.items():
        try:
            encoded[key] = encode(value)
        except TypeError as error:
            raise ValueError(
                f"Cannot save {key}: a model file cannot hold {error}. Give it a plain value, "
                "or use pickle."
            ) from None
    try:
        check_state(type(model), state)
    except ValueError as error:
        raise ValueError(f"Cannot save this {name}: {error}") from None
    header = {"class": name, "written_by": fastnn.__version__, "state": encoded}
    archive.write(path, header, encode.arrays)


def load(path: PathLike, *, max_bytes: float = MAX_BYTES) -> Any:
    """Read a model that its `save` method wrote. No code from the file is run.

    Parameters
    ----------
    path : str or path-like
        The file.
    max_bytes : int, default=2**31
        The most data that the file may declare. It is checked before any is read.

    Returns
    -------
    estimator or Network
        It predicts, and trains on, exactly as the saved one would have.

    Raises
    ------
    ValueError
        If the file is truncated, corrupt, too large, not a model file, or from a newer fastnn.
    """
    _check_limit(max_bytes)
    with open(path, "rb") as file, blaming(path):
        header, arrays = archive.read(file, path, max_bytes)
        if header["class"] not in _CLASSES:
            raise RefusalError(
                path, f"holds an unknown model, {header['class']!r}. It may need a newer fastnn."
            )
        cls, state = getattr(fastnn, header["class"]), Decoder(arrays)({"dict": header["state"]})
        check_state(cls, state)
        return _restored(cls, state)


def load_network(cls: type, path: PathLike, max_bytes: float) -> Any:
    """Read a Network, or only the network of an MLP."""
    _check_limit(max_bytes)
    with open(path, "rb") as file, blaming(path):
        header, arrays = archive.read(file, path, max_bytes)
        name, encoded = header["class"], header["state"]
        if name not in (*_MLPS, "Network"):
            raise RefusalError(path, f"holds a {name}, not one network. Use fastnn.load.")
        if name in _MLPS and "_network" not in encoded:
            raise RefusalError(path, f"holds an {name} that is not fitted, so it has no network.")
        state = Decoder(arrays)(encoded["_network"] if name in _MLPS else {"dict": encoded})
        check_network(state)
        return _restored(cls, state)


def _check_limit(max_bytes: float) -> None:
    if not max_bytes > 0:
        raise ValueError(f"max_bytes must be positive, got {max_bytes}.")


def _restored(cls: type, state: State) -> Any:
    model: Any = object.__new__(cls)
    model.__setstate__(state)
    return model
