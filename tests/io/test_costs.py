"""No header makes loading use more memory than a few times `max_bytes`."""

import hashlib
import io
import json
import random
import sys
import tracemalloc
import warnings
import zipfile
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
from support import TESTS, mlp, problem, run_python

import fastnn
from fastnn._io.loading import _CLASSES

pytestmark = pytest.mark.no_new_native_code

FIXTURES = TESTS / "fixtures" / "format1"
FUZZED = "network named_adam scaled bayesian auto_classifier auto_regressor averaged sparsified"
MAX_BYTES = 10**6


class EditableFile:
    """A model file to edit, following only the documented format."""

    def __init__(self, name):
        with zipfile.ZipFile(FIXTURES / f"{name}.fastnn") as archive:
            self.header = json.loads(archive.read("fastnn.json"))
            self.arrays = [archive.read(f"{n}.npy") for n in range(len(archive.namelist()) - 2)]
        self.state = self.header["state"]

    def array(self, values):
        stream = io.BytesIO()
        np.save(stream, values)
        self.arrays.append(stream.getvalue())
        return {"array": len(self.arrays) - 1}

    def empty(self, descr, *shape):
        stream, header = io.BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)
        self.arrays.append(stream.getvalue())
        return {"array": len(self.arrays) - 1}

    def sparse(self, *shape):
        parts = np.zeros(0), np.zeros(0, int), np.zeros(2, int)
        return {"csr_matrix": [shape, *map(self.array, parts)]}

    def write(self, path):
        text = json.dumps(self.header, separators=",:").encode()
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("fastnn.json", text)
            for n, content in enumerate(self.arrays):
                archive.writestr(f"{n}.npy", content)
            digest = hashlib.sha256(b"".join([text, *self.arrays]))
            archive.writestr("sha256.txt", digest.hexdigest())
        return path


def nested(depth, wrap):
    return wrap(nested(depth - 1, wrap)) if depth else 0


TOO_LARGE = {
    "range": lambda d: {"range": [0, 10**6, 1]},
    "falling range": lambda d: {"range": [10**30, 0, -1]},
    "range of huge integers": lambda d: {"range": [10**4000, 10**4000 + 10**4, 1]},
    "many ranges": lambda d: [{"range": [0, 10**4, 1]}] * 100,
    "one wide text": lambda d: ["w" * 4000, *[""] * 1000],
    "one wide bytes": lambda d: {"tuple": [{"bytes": "77" * 4000}, *[""] * 1000]},
    "text beside a range": lambda d: [{"range": [0, 1000, 1]}, ["w" * 4000, *[0] * 999]],
    "text beside an array": lambda d: [d.array(np.array("w" * 4000)), *[0] * 1000],
    "many empty rows": lambda d: d.empty("<f8", 10**9, 0),
    "no wide rows": lambda d: d.empty("<f8", 0, 10**9),
    "no wide texts": lambda d: d.empty("<U100000000", 0),
    "no objects": lambda d: {"objects": [[10**9, 0], []]},
    "wide dtype": lambda d: {"dtype": "<U100000000"},
    "wide sparse": lambda d: d.sparse(1, 10**8),
    "tall sparse": lambda d: d.sparse(10**8, 1),
    "packed list": lambda d: {"list": d.array(np.arange(200_000, dtype="f4"))},
    "equal hashes": lambda d: {"pairs": [[n * sys.hash_info.modulus, 0] for n in range(500)]},
}
ODD = [
    *(0, -1, 2**31, 2**63, 10**4000, 1e308, None, True, "", "w" * 9000, [], {"float": "nan"}),
    *({"range": [0, 20_000, 1]}, {"tuple": [10**4, 10**4, 1]}, {"tuple": [10**4000] * 3}),
    *({"scalar": ["<f8", {"range": [0, 10**7, 1]}]}, {"scalar": ["<U100000000", 1]}),
    *({"csr_array": [[10**8, 1], [1], [[0], [0]]]}, {"tuple": []}, {"dict": {}}),
    *(nested(100, lambda x: [x]), nested(100, lambda x: {"tuple": [x]}), [[[]]] * 2000),
]
VALUE_FACTORIES = [
    *TOO_LARGE.values(),
    *(lambda d, value=value: value for value in ODD),
    lambda d: d.array(np.zeros((4000, 1), "u1")),
    lambda d: d.array(np.zeros(4000, "u1")),
    lambda d: d.sparse(1, 10**5),
]


def peak_memory(path):
    """Return the most memory that loading takes, whether or not the file is refused."""
    tracemalloc.start()
    try:
        fastnn.load(path, max_bytes=MAX_BYTES)
    except ValueError as error:
        assert " is corrupt" in str(error) or " is too large" in str(error), error
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak


def entries(value):
    """Yield every container and key in some JSON."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from entries(value[key])


def fuzz(path, n_trials):
    """Put odd values in random places. It caps memory, so it needs a process of its own."""
    import resource  # not on Windows

    originals = {name: EditableFile(name) for name in FUZZED.split()}
    loaded = {type(fastnn.load(file.write(path))).__name__ for file in originals.values()}
    assert loaded == set(_CLASSES)
    warnings.simplefilter("ignore")
    cap = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 2**28
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    rng = random.Random(0)
    for name, original in originals.items():
        for trial in range(n_trials):
            file = deepcopy(original)
            everywhere = list(entries(file.state))
            fitted = [(at, key) for at, key in everywhere if str(key).endswith("_")]
            choices = fitted if fitted and trial % 2 else everywhere
            for at, key in rng.sample(choices, rng.randint(1, 2)):
                at[key] = rng.choice(VALUE_FACTORIES)(file)
            peak = peak_memory(file.write(path))
            assert peak < 4 * MAX_BYTES, (name, trial, key, peak)


@pytest.mark.measures_process_memory
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc and RLIMIT_AS")
def test_fuzzed_values_under_a_cap_on_memory(tmp_path):
    script = f"import runpy; runpy.run_path({__file__!r})['fuzz']({str(tmp_path / 'model')!r}, 10)"
    result = run_python("-c", script)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("kind", TOO_LARGE)
def test_a_value_counts_at_its_expanded_size(tmp_path, kind):
    file = EditableFile("averaged")
    file.state["alpha"] = TOO_LARGE[kind](file)
    with pytest.raises(ValueError, match=r"is too large.*max_bytes=1,000,000"):
        fastnn.load(file.write(tmp_path / "model"), max_bytes=MAX_BYTES)


def test_a_deep_network(tmp_path):
    file, depth = EditableFile("network"), 3000
    file.state["layer_sizes"] = {"tuple": [1] * (depth + 1)}
    file.state["activations"] = {"tuple": ["relu"] * (depth - 1)}
    file.state["weights"] = file.array(np.zeros(2 * depth, "f4"))
    assert peak_memory(file.write(tmp_path / "model")) < 4 * MAX_BYTES


def test_two_values_are_not_broadcast_together(tmp_path):
    file = EditableFile("scaled")
    fastnn.load(file.write(tmp_path / "model"))  # This keeps imports out of the measurement.
    file.state["out_activation_"] = file.array(np.zeros((4000, 1), "u1"))
    file.state["_network"]["dict"]["output"] = file.array(np.zeros(4000, "u1"))
    assert peak_memory(file.write(tmp_path / "model")) < 4 * MAX_BYTES


@pytest.mark.parametrize("text", ["-" * 9000 + "1", "[" * 199, "[" + "0," * 4900 + "]"], ids=len)
def test_the_header_of_an_array(tmp_path, text):
    file = EditableFile("network")
    file.arrays[0] = b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode()
    assert peak_memory(file.write(tmp_path / "model")) < MAX_BYTES


def test_ordinary_ranges(tmp_path):
    X, y = problem("binary")
    model = mlp("binary", hidden_layer_sizes=range(5, 2, -1)).fit(X, y)
    model.notes = [range(0), range(10**9, 0), range(0, 10**30, 10**29)]
    model.save(tmp_path / "model")
    modified_copy = fastnn.load(tmp_path / "model", max_bytes=MAX_BYTES)
    assert (
        modified_copy.hidden_layer_sizes == range(5, 2, -1) and modified_copy.notes == model.notes
    )
    assert (modified_copy.predict_proba(X) == model.predict_proba(X)).all()


def test_one_long_category_among_many(tmp_path):
    file = EditableFile("auto_classifier")
    column = file.state["_columns"][0]["dict"]
    width = np.load(io.BytesIO(file.arrays[column["features"]["array"]])).shape[1]
    column["categories"] = ["w" * 4000, *map(str, range(999))]
    column["features"] = file.array(np.zeros((1001, width), "f4"))
    assert fastnn.load(file.write(tmp_path / "model"), max_bytes=MAX_BYTES).n_features_in_ == 3
