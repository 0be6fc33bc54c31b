"""Warnings that point at the user's line, however deep in a call they arise."""

import inspect
import warnings

_WRAPPERS = ("fastnn.", "sklearn.callback.")


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning from the nearest frame outside fastnn and the callback wrappers."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_WRAPPERS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
