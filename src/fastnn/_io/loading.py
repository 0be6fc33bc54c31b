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
    """Load a model that was written by its `save` method. No code from the file is run.

    Parameters
    ----------
    path : str, path-like or binary file object
        The file to read, which may be a pipe. A file object is read from its current position to
        its end, and is left open. It need not be seekable.
    max_bytes : int, default=2**31
        Maximum size of the file and of its uncompressed contents, in bytes. It stops a malicious
        file from exhausting memory, and is checked before the memory is allocated. Ranges and
        sparse matrices count at the size of the equivalent list or dense array.

    Returns
    -------
    estimator or Network
        The model, which predicts exactly as it did before it was saved. If its training state was
        saved, further training is identical too.

    Raises
    ------
    ValueError
        If the file is truncated, corrupt, too large, not a model file, or from a newer fastnn.

    Examples
    --------
    >>> import io
    >>> import fastnn
    >>> file = io.BytesIO()  # A path works too.
    >>> fastnn.Perceptron().fit([[-1], [1]], ["no", "yes"]).save(file)
    >>> fastnn.load(io.BytesIO(file.getvalue())).predict([[2]]).tolist()
    ['yes']
    """
    with opened(path, max_bytes) as (name, encoded, decode):
        if name not in _CLASSES:
            raise ModelFileError(f"holds an unknown model, {name!r}. It may need a newer fastnn.")
        # The class is imported lazily, so that loading a Network does not import scikit-learn.
        return restored(resolve_name(f"fastnn:{name}"), decode({"dict": encoded}))
