"""Build the one extension module. Everything else is in pyproject.toml."""

import os
from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

# FASTNN_BOUNDSCHECK=1 makes Cython check every index into a memoryview.
CHECK_BOUNDS = os.environ.get("FASTNN_BOUNDSCHECK") == "1"

core = Extension(
    "fastnn._core",
    sources=["src/fastnn/_core.pyx", *sorted(glob("src/fastnn/_*/**/*.c", recursive=True))],
    depends=sorted(glob("src/fastnn/**/*.h", recursive=True)),
    include_dirs=["src/fastnn", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    # Only the FMAs that the kernels ask for: one that the compiler adds to some tile shapes
    # and not to others would make results depend on how the rows are divided.
    extra_compile_args=[
        "-O3",
        "-g0",
        "-ffp-contract=off",
        "-fno-math-errno",
        "-fno-wrapv",
        "-fvisibility=hidden",
        "-pthread",
    ],
    extra_link_args=["-pthread"],
)

setup(
    ext_modules=cythonize(
        [core],
        build_dir="build",
        include_path=["src"],
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECK_BOUNDS,
            "initializedcheck": CHECK_BOUNDS,
            "wraparound": False,
            "cdivision": True,
        },
    )
)
