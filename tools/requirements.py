"""Print lists of requirements: the extras of pyproject.toml, and those named below."""

import sys
import tomllib
from pathlib import Path

settings = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
to_build, to_run = settings["build-system"]["requires"], settings["project"]["dependencies"]
extras = settings["project"]["optional-dependencies"]
to_test = ["pytest", "hypothesis", "pandas"]  # enough for most of the suite
lists = extras | {
    "build": [*to_build, *to_run, "build", "auditwheel", "patchelf"],
    # Dask's tests need pyarrow, whose later releases need NumPy 2 without declaring it.
    "oldest": [*(requirement.replace(">=", "==") for requirement in to_run), "pyarrow<22"],
    "middle": [
        *("numpy==2.2.*", "scipy==1.15.*", "scikit-learn==1.7.*"),
        *to_test,
        "polars",
        "pyarrow",
    ],
    # ONNX Runtime is slow to follow a new Python.
    "newest": [*to_run, *(name for name in extras["test"] if "onnx" not in name)],
    "free-threaded": [*to_run, *to_test],
    "arm": [*to_run, *to_test],
    # pip on Linux leaves out what is marked as for Windows alone: zig, and the last two here.
    "windows": [*to_build, *to_run, *extras["test"], "pip", "colorama", "tzdata"],
    "zig": [name.partition(";")[0] for name in to_build if name.startswith("ziglang")],
}
for name in sys.argv[1:]:
    print(*lists[name], sep="\n")
