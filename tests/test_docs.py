"""The Python blocks of each page run, top to bottom, as a reader would paste them."""

import re
import shutil
import subprocess
import sys
import textwrap

import pytest
from support import TESTS

pytestmark = pytest.mark.no_new_native_code

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^ *```python[ \t]*\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
OPTIONAL = re.compile(r"(?:import|from) (onnxruntime|skl2onnx|dask|mlflow|sklearn\.callback)\b")


def run(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        for name in OPTIONAL.findall(block[1]):
            pytest.importorskip(name, exc_type=ImportError)
        # The blank lines make a traceback point to the line of the page.
        source = "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])
        exec(compile(source, str(page), "exec"), namespace)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.needs_docs_extra] * (page.name == "mlflow.md"))
        for page in PAGES
    ],
    ids=lambda page: page.name,
)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(page)


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("cc"), reason="needs cc and sh")
def test_the_surrogate_guide_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(page := ROOT / "docs" / "how-to" / "surrogate.md")
    text = page.read_text(encoding="utf-8")
    (tmp_path / "main.c").write_text(re.search(r"```c .*?\n(.*?)```", text, re.DOTALL)[1])
    command, output = re.search(r"```console\n\$ (.*?)\n(.*?)```", text, re.DOTALL).groups()
    assert subprocess.check_output(command, shell=True, text=True) == output


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
