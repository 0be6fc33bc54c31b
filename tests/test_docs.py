"""The Python blocks of each page run, top to bottom, as a reader would paste them."""

import inspect
import re
import textwrap

import pytest
from support import TESTS

import fastnn

pytestmark = pytest.mark.no_new_native_code

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^ *```python[ \t]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
OPTIONAL = re.compile(r"(?:import|from) (onnxruntime|skl2onnx|dask|sklearn\.callback)\b")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        for name in OPTIONAL.findall(block[1]):
            pytest.importorskip(name, exc_type=ImportError)
        # The blank lines make a traceback point to the line of the page.
        source = "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])
        exec(compile(source, str(page), "exec"), namespace)


@pytest.mark.parametrize("name", fastnn.__all__)
def test_the_reference_lists_every_public_name(name):
    listed = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    thing = getattr(fastnn, name)
    ours = [cls for cls in getattr(thing, "__mro__", ()) if cls.__module__.startswith("fastnn")]
    members = {key for cls in ours for key in vars(cls) if not key.startswith(("_", "set_"))}
    assert {name, *members} <= listed
    if ours:
        assert set(inspect.signature(thing).parameters) <= listed


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
