"""What earlier versions wrote still opens, predicts the same, and resumes training the same."""

import pickle

import numpy as np
import pytest
from fixtures.make import answers, findings
from numpy.testing import assert_allclose, assert_array_equal
from support import TESTS

import fastnn
from fastnn._files.state import FORMAT

FILES = sorted((TESTS / "fixtures").glob("format*/*.fastnn"))


def test_every_format_has_fixtures():
    assert {path.parent.name for path in FILES} == {f"format{n + 1}" for n in range(FORMAT)}


@pytest.mark.parametrize("kind", ["file", "pickle"])
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_fixture(path, kind):
    if kind == "file":
        model = fastnn.load(path)
    elif np.__version__.startswith("1."):
        pytest.skip("NumPy 1 cannot unpickle the generators of NumPy 2")
    else:
        model = pickle.loads(path.with_suffix(".pickle").read_bytes())
    with np.load(path.with_suffix(".npz")) as stored:
        expected = dict(stored)
    found = answers(model, expected.pop("X"), expected.pop("y"))
    assert found.keys() == expected.keys()
    is_ensemble = path.stem.startswith("auto")  # these compute in float32
    for name, values in expected.items():
        assert found[name].dtype == values.dtype
        if values.dtype.kind == "f":  # instruction sets differ in the last bits
            tolerance = 1e-5 if values.dtype == np.float32 or is_ensemble else 1e-10
            assert_allclose(found[name], values, rtol=tolerance, atol=tolerance)
        else:
            assert_array_equal(found[name], values)


@pytest.mark.parametrize("path", sorted((TESTS / "fixtures").glob("format*/findings.pickle")))
def test_pickled_analysis_results(path):
    if np.__version__.startswith("1."):
        pytest.skip("NumPy 1 cannot unpickle the arrays of NumPy 2")
    diagnosis, bound = pickle.loads(path.read_bytes())
    expected_diagnosis, expected_bound = findings()
    assert type(diagnosis) is type(expected_diagnosis) and type(bound) is type(expected_bound)
    assert vars(diagnosis) == pytest.approx(vars(expected_diagnosis))
    for found, expected in zip(bound, expected_bound, strict=True):
        assert_allclose(found, expected)
