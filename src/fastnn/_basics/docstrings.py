"""Sharing the entries for parameters and attributes among docstrings."""

import re
from collections.abc import Callable
from textwrap import indent
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)
_PLACEHOLDER = re.compile(r"^( *)<([\w*, ]+)>$", re.MULTILINE)


def by_name(entries: str) -> dict[str, str]:
    """Split unindented entries in NumPy's style, and return each under its name."""
    return {entry.split()[0]: entry for entry in re.split(r"\n(?=\S)", entries)}


def shared_docs(texts: dict[str, str]) -> Callable[[_Class], _Class]:
    """Make a class decorator that replaces a line such as ``<X, y>`` with the texts of those names.

    It applies to the docstring of the class, and to those of the public methods that it defines.
    """

    def expand(match: re.Match[str]) -> str:
        return "\n".join(indent(texts[name].rstrip(), match[1]) for name in match[2].split(", "))

    def fill(documented: Any) -> None:
        if isinstance(text := documented.__doc__, str) and _PLACEHOLDER.search(text):
            documented.__doc__ = _PLACEHOLDER.sub(expand, text)
            # Descriptors such as `classmethod` show the docstring of the function inside them.
            fill(getattr(documented, "__wrapped__", None))

    def decorate(cls: _Class) -> _Class:
        for documented in cls, *(value for key, value in vars(cls).items() if key[0] != "_"):
            fill(documented)
        return cls

    return decorate
