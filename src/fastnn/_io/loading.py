"""Reading a model file of any class."""

from __future__ import annotations

from pkgutil import resolve_name
from typing import Any

from fastnn._files.archive import MAX_BYTES, ModelFileError
from fastnn._files.models import opened, restored
from fastnn._files.streams import Source

_CLASSES = (
    "AutoMLPClassifier",
    "AutoMLPRegressor",
    "BayesianMLPRegressor",
    "MLPClassifier",
    "MLPRegressor",
    "Network",
    "Perceptron",
)


def load(path: Source, *, max_bytes: float = MAX_BYTES) -> Any:
    """Read a model that its `save` method wrote. No code from the file is run.

    Parameters
    ----------
    path : str, path-like or binary file object
        The file, which may be a pipe. A file object is read from its position to its end, and
        stays open. It need not be able to seek.
    max_bytes : int, default=2**31
        The most data that the file may declare, counting ranges and sparse matrices as if
        written out in full. It is checked before the memory is taken.

    Returns
    -------
    estimator or Network
        It predicts exactly as the saved one did. If its training state was saved, further
        training is identical too.

    Raises
    ------
    ValueError
        If the file is truncated, corrupt, too large, not a model file, or from a newer fastnn.
    """
    with opened(path, max_bytes) as (name, encoded, decode):
        if name not in _CLASSES:
            raise ModelFileError(f"holds an unknown model, {name!r}. It may need a newer fastnn.")
        # The class is imported lazily, so that loading a Network does not import scikit-learn.
        return restored(resolve_name(f"fastnn:{name}"), decode({"dict": encoded}))
