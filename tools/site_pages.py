"""MkDocs hooks that add the API reference, and the pages whose text is outside docs/."""

import pkgutil
import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import fastnn

ROOT = Path(__file__).resolve().parents[1]
MODULES = [module.name for module in pkgutil.iter_modules(fastnn.__path__) if module.name[0] != "_"]
NAMES = [*fastnn.__all__, *MODULES]
# The classes of results, which users receive but never import, follow the name that returns them.
RESULTS = {
    "ErrorSurface": ["_analysis.diagnosis.Diagnosis", "_analysis.surface.Quadratic"],
    "mistake_bound": ["_mistake_bound.MistakeBound"],
}
# These map a path in the repository to its page.
TEXTS = {
    "README.md": "index.md",
    "CHANGELOG.md": "changelog.md",
    "CONTRIBUTING.md": "contributing.md",
    "LICENSE": "licence.md",
}
SCRIPTS = {
    f"examples/{path.name}": f"scripts/{path.stem}.md" for path in ROOT.glob("examples/*.py")
}
PAGES = TEXTS | SCRIPTS


def on_config(config: MkDocsConfig) -> None:
    """List the API pages in the navigation, after the first page of the reference."""
    (section,) = (entry["Reference"] for entry in config.nav if "Reference" in entry)
    titles = {name: f"fastnn.{name}" if name in MODULES else name for name in NAMES}
    section.insert(1, {"API": [{title: f"api/{name}.md"} for name, title in titles.items()]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Add a page for each public name, each text at the top of the repository and each example."""
    pages = {f"api/{name}.md": _api_page(name) for name in NAMES}
    for path, page in PAGES.items():
        text = (ROOT / path).read_text(encoding="utf-8")
        pages[page] = f"# `{path}`\n\n```python\n{text}```\n" if path in SCRIPTS else text
    pages["licence.md"] = f"# Licence\n\n{pages['licence.md']}"
    for page, text in pages.items():
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Turn links that work in the repository into links between the pages of the site."""
    uri = page.file.src_uri
    folder = posixpath.dirname(uri)
    source_folder = "" if uri in TEXTS.values() else posixpath.join("docs", folder)
    if uri in SCRIPTS.values():
        page.meta["search"] = {"exclude": True}
        return markdown

    def relink(match: re.Match[str]) -> str:
        path = posixpath.normpath(posixpath.join(source_folder, match[0]))
        if path not in PAGES and not path.startswith("docs/"):
            return match[0]  # MkDocs reports this link as broken.
        return posixpath.relpath(PAGES.get(path, path.removeprefix("docs/")), folder or ".")

    return re.sub(r"(?<=\]\()(?!https?:)[\w./-]+(?=[#)])", relink, markdown)


def _api_page(name: str) -> str:
    options = "    options: {heading_level: 2, show_root_full_path: false}"
    results = [f"::: fastnn.{path}\n{options}" for path in RESULTS.get(name, [])]
    return "\n\n".join([f"::: fastnn.{name}", *results])
