"""A Griffe extension, which gives the API reference the docstrings that `help` shows."""

import inspect
import pkgutil

import griffe


class RuntimeDocstrings(griffe.Extension):
    """Read each public class's docstring by importing it, as some are assembled on import."""

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        """Replace the docstrings that were read from the source."""
        for name in pkg.exports:
            if (member := pkg[name]).is_class:
                member.docstring.value = inspect.getdoc(pkgutil.resolve_name(member.path))
