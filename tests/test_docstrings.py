"""The public docstrings are complete, and their examples print what they show."""

import doctest
import inspect
import re
from pkgutil import resolve_name

import pytest

import fastnn

pytestmark = pytest.mark.no_new_native_code

WITH_EXAMPLES = [name for name in fastnn.__all__ if name != "Explanation"]
CLASSES = [name for name in fastnn.__all__ if inspect.isclass(getattr(fastnn, name))]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", [*WITH_EXAMPLES, "threshold.bits", "onnx.to_onnx"])
def test_the_examples_print_what_they_show(name):
    if name.startswith("onnx"):
        pytest.importorskip("onnx", exc_type=ImportError)
    text = inspect.getdoc(resolve_name(f"fastnn.{name}"))
    examples = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted > 0
    assert failed == 0


@pytest.mark.parametrize("name", CLASSES)
def test_every_parameter_has_an_entry_of_its_own(name):
    cls = getattr(fastnn, name)
    ours = [base for base in cls.__mro__ if base.__module__.startswith("fastnn")]
    # scikit-learn adds a set_..._request method to each subclass.
    keys = {key for base in ours for key in vars(base) if not re.match(r"_|set_\w+_request", key)}
    for documented in cls, *filter(callable, (getattr(cls, key) for key in keys)):
        text = inspect.getdoc(documented)
        entries = set(re.findall(r"^\**(\w+)(?: : .*)?\n    \S", text, re.MULTILINE))
        assert set(inspect.signature(documented).parameters) - {"self"} <= entries, documented
        assert not re.search(r"^<.*>$", text, re.MULTILINE), documented
