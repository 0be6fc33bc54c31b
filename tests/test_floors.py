"""Each package imports only from those below it in docs/architecture.md, without cycles."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

pytestmark = pytest.mark.no_new_native_code

SOURCE = Path(__file__).parents[1] / "src/fastnn"
PACKAGES = [
    *("_native", "_core", "_curvature", "_sobolev", "_rescale", "_one_row"),
    *("_line_search", "_minimizers"),
    *("_basics", "_files", "_model", "_train", "_analysis"),
    *("_estimators", "_auto", "_explain", "_io", "_cluster"),
]
FILES = [path for path in SOURCE.rglob("*") if path.suffix in (".py", ".pyi", ".pyx", ".pxd")]


def name_of(path):
    return ".".join(path.relative_to(SOURCE).with_suffix("").parts)


def imports_of(path):
    """Yield every module of fastnn that a file imports, even inside a function."""
    statement = r"^\s*(?:from ([\w.]+) )?c?import (\([^)]*\)|.*)"
    for package, names in re.findall(statement, path.read_text("utf-8"), re.MULTILINE):
        for name in re.findall(r"([\w.]+)(?: as \w+)?", names.partition("#")[0]):
            full = f"{package}.{name}" if package else name
            assert not full.startswith("."), f"{path} has a relative import"
            if full.startswith("fastnn"):
                module = full.removeprefix("fastnn.")
                yield module if module in NAMES else module.rpartition(".")[0] or "__init__"


def level_of(name):
    """Return a module's position in PACKAGES. Modules that are not listed rank above them all."""
    top = name.partition(".")[0]
    return PACKAGES.index(top) if top in PACKAGES else len(PACKAGES)


NAMES = set(map(name_of, FILES))
EDGES = {(name_of(path), target) for path in FILES for target in imports_of(path)}


def test_imports_point_down():
    assert ("_train.local", "_core") in EDGES
    assert not [edge for edge in EDGES if level_of(edge[0]) < level_of(edge[1])]


def test_there_is_no_import_cycle():
    sorter = TopologicalSorter()
    for name, target in EDGES:
        if name != target:
            sorter.add(name, target)
    assert set(sorter.static_order()) <= NAMES


def test_estimators_know_nothing_of_the_compiled_loops():
    users = {name for name, target in EDGES if level_of(target) <= PACKAGES.index("_minimizers")}
    assert not [name for name in users if name.startswith(("_estimators", "_auto", "_io"))]


def test_one_module_uses_private_names_of_scikit_learn():
    private = r"sklearn[\w.]*\._|\._skl_|\._validate_params|\._init_callback|\._label_binarizer"
    users = [name_of(path) for path in FILES if re.search(private, path.read_text("utf-8"))]
    assert users == ["_estimators.sklearn_private"]
