"""The numbered examples run, which checks their claims, and each has its picture in the docs."""

import runpy
import sys

import matplotlib
import pytest
from matplotlib import pyplot
from support import TESTS

pytestmark = pytest.mark.no_new_native_code

ROOT = TESTS.parent
EXAMPLES = sorted((ROOT / "examples").glob("[0-9]*_*.py"))


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)
def test_example(script, tmp_path, monkeypatch):
    picture = tmp_path / "picture.png"
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [str(script), str(picture)])
    try:
        with matplotlib.rc_context():
            runpy.run_path(str(script), run_name="__main__")
        assert all(ax.has_data() and ax.get_title() for ax in pyplot.gcf().axes)
    finally:
        pyplot.close("all")
    assert 5_000 < picture.stat().st_size < 120_000


def test_the_page_shows_every_example():
    page = (ROOT / "docs" / "examples.md").read_text(encoding="utf-8")
    assert EXAMPLES
    for script in EXAMPLES:
        assert f"(../examples/{script.name})" in page and f"(images/{script.stem}.png)" in page
        assert (ROOT / "docs" / "images" / f"{script.stem}.png").stat().st_size < 120_000
