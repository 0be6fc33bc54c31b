"""The documentation site has every public name, is self-contained, and fails to build if broken."""

import dataclasses
import html
import importlib
import inspect
import json
import pkgutil
import re
import shutil
import subprocess
import sys

import pytest
from support import TESTS

import fastnn

pytest.importorskip("mkdocs")
pytestmark = [pytest.mark.no_new_native_code, pytest.mark.needs_docs_extra]

ROOT = TESTS.parent
MODULES = [module.name for module in pkgutil.iter_modules(fastnn.__path__) if module.name[0] != "_"]


def build(root, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", str(site)]
    return subprocess.run(command, cwd=root, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    result = build(ROOT, folder)
    assert result.returncode == 0, result.stderr
    return folder


def public_members(thing):
    """Return a module's exports, or the methods and properties that fastnn gives a class."""
    if inspect.ismodule(thing):
        return thing.__all__
    ours = [cls for cls in getattr(thing, "__mro__", ()) if cls.__module__.startswith("fastnn")]
    # scikit-learn adds a set_..._request method to each subclass.
    keys = {key for cls in ours for key in vars(cls) if not re.match(r"_|set_\w+_request", key)}
    return keys - set(getattr(thing, "__dataclass_fields__", ()))  # Fields have no heading.


@pytest.mark.parametrize("name", [*fastnn.__all__, *MODULES])
def test_the_reference_has_every_public_name(site, name):
    thing = importlib.import_module(f"fastnn.{name}") if name in MODULES else getattr(fastnn, name)
    page = (site / "api" / f"{name}.html").read_text(encoding="utf-8")
    expected = {f"fastnn.{name}", *(f"fastnn.{name}.{key}" for key in public_members(thing))}
    assert expected - set(re.findall(r'<h\d id="([\w.]+)"', page)) == set()
    assert f'href="api/{name}.html#fastnn.{name}"' in (site / "reference.html").read_text("utf-8")
    if name not in MODULES:
        described = set(", ".join(re.findall(r"<b><code>(.*?)</code></b>", page)).split(", "))
        if dataclasses.is_dataclass(thing):  # Its parameters are described as attributes.
            described = {re.sub(r"<[^>]+>", "", entry) for entry in described}
        assert set(inspect.signature(thing).parameters) - described == set()


@pytest.mark.parametrize("name", fastnn.__all__)
def test_the_reference_shows_types_and_defaults_as_written(site, name):
    page = (site / "api" / f"{name}.html").read_text(encoding="utf-8")
    shown = re.sub(r"\s", "", html.unescape(re.sub(r"<[^>]+>", "", page)))
    thing = getattr(fastnn, name)
    for member in [thing, *(getattr(thing, key) for key in public_members(thing))]:
        for line in re.findall(r"^(\w[\w, ]*) : (.*default=.*)", inspect.getdoc(member), re.M):
            assert re.sub(r"[\s`]", "", "{}({})".format(*line)) in shown
    assert "default:" not in shown  # This is how a default that was guessed appears.


def test_the_search_index_has_the_guides_and_the_parameters(site):
    entries = json.loads((site / "search" / "search_index.json").read_text("utf-8"))["docs"]
    for word, page in ("exposure", "how-to/claims.html"), ("dropout", "api/MLPRegressor.html"):
        assert any(word in entry["text"] and page in entry["location"] for entry in entries)


def test_nothing_is_loaded_from_another_host(site):
    remote = re.compile(r"""<(?:script|link|img|iframe)\b[^>]*\b(?:src|href)=["'](?:https?:)?//""")
    pages = list(site.rglob("*.html"))
    assert len(pages) > 40
    assert [page.name for page in pages if remote.search(page.read_text("utf-8"))] == []


def test_broken_links_fail_the_build(tmp_path):
    for folder in "docs", "examples", "src", "tools":
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.so"))
    for name in "mkdocs.yml", "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE":
        shutil.copy(ROOT / name, tmp_path)
    with (tmp_path / "docs" / "plot.md").open("a", encoding="utf-8") as page:
        page.write("\n[a](no_page.md) [b](limits.md#no_anchor) [c][fastnn.no_name]\n")
    (tmp_path / "docs" / "no_entry.md").write_text("# A page that the navigation lacks")

    result = build(tmp_path, tmp_path / "site")
    assert result.returncode != 0
    assert "4 warnings in strict mode" in result.stdout + result.stderr
    for cause in "no_page", "no_anchor", "no_name", "no_entry":
        assert cause in result.stderr
