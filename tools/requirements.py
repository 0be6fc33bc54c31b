"""Print lists of requirements from pyproject.toml: any extra, `build`, `oldest` or `middle`."""

import sys
import tomllib
from pathlib import Path

settings = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
to_build, to_run = settings["build-system"]["requires"], settings["project"]["dependencies"]
lists = settings["project"]["optional-dependencies"] | {
    "build": [*to_build, *to_run, "build", "auditwheel", "patchelf"],
    # Dask's tests need pyarrow, whose later releases need NumPy 2 without declaring it.
    "oldest": [*(requirement.replace(">=", "==") for requirement in to_run), "pyarrow<22"],
    "middle": [
        *("numpy==2.2.*", "scipy==1.15.*", "scikit-learn==1.7.*"),
        *("pytest", "hypothesis", "pandas", "polars", "pyarrow"),
    ],
}
for name in sys.argv[1:]:
    print(*lists[name], sep="\n")
