"""A Griffe extension, which prepares the docstrings for the API reference."""

import inspect
import re
from collections.abc import Iterator

import griffe

import fastnn

PUBLIC_NAME = re.compile(rf"(?<!`)`((?:fastnn\.)?((?:{'|'.join(fastnn.__all__)})(?:\.\w+)?))`")


class RuntimeDocstrings(griffe.Extension):
    """Use the docstrings that `help` shows, since some are only assembled on import."""

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        """Replace the docstrings of all public names and their members."""
        for name in fastnn.__all__:
            documented, value = pkg[name].final_target, getattr(fastnn, name)
            _set_docstring(documented, value)
            for key, member in documented.all_members.items():
                # A dataclass's field with a default of None has no docstring of its own.
                if not key.startswith("_") and getattr(value, key, None) is not None:
                    target = member.final_target if member.is_alias else member
                    _set_docstring(target, getattr(value, key))
        for module in pkg.modules.values():
            if module.is_public:
                for name in module.exports:
                    _tidy(module[name].docstring)


def _set_docstring(documented: griffe.Object, value: object) -> None:
    text = PUBLIC_NAME.sub(r"[`\1`][fastnn.\2]", inspect.getdoc(value))
    documented.docstring = griffe.Docstring(text, parent=documented, parser="numpy")
    _tidy(documented.docstring)
    if isinstance(value, property):  # Some are made by a function, which Griffe would show.
        documented.labels, documented.value = {"property"}, None


def _tidy(docstring: griffe.Docstring) -> None:
    """Correct the sections that mkdocstrings would show wrongly or badly."""
    for i, section in enumerate(docstring.parsed):
        if isinstance(section, griffe.DocstringSectionParameters):
            section.value = list(_as_written(docstring.value, section.value))
        elif isinstance(section, griffe.DocstringSectionReturns):
            first, *others = section.value
            if not (others or first.description):
                text = f"**Returns:** `{first.annotation or first.name}`"
                docstring.parsed[i] = griffe.DocstringSectionText(text)


def _as_written(
    text: str, parameters: list[griffe.DocstringParameter]
) -> Iterator[griffe.DocstringParameter]:
    """Yield the parameters with the names, type and default that their line of the text has.

    Griffe would take the first of several choices as the default, and give all the parameters on
    one line the default of the first.
    """
    section = text.partition("Parameters\n----------\n")[2]
    for parameter in parameters:
        line = rf"^({re.escape(parameter.name)}(?:, [\w*]+)*)(?: : (.*))?$"
        if match := re.search(line, section, re.MULTILINE):
            kind = match[2] and match[2].replace("`", "")
            yield griffe.DocstringParameter(
                match[1], annotation=kind, description=parameter.description
            )
