"""Build the one extension module. Everything else is in pyproject.toml."""

import os
from concurrent.futures import ThreadPoolExecutor
from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# FASTNN_SANITIZE lists sanitizers as -fsanitize takes them. With any, Cython also checks every
# index into a memoryview.
SANITIZERS = os.environ.get("FASTNN_SANITIZE")
CHECK_BOUNDS = bool(SANITIZERS)
SANITIZING = [f"-fsanitize={SANITIZERS}", "-fno-sanitize-recover=all"] if SANITIZERS else []


class ParallelBuild(build_ext):
    """Compiles the files of an extension side by side, where setuptools takes them in turn."""

    def build_extension(self, extension: Extension) -> None:
        """Build with a compiler that gives each file a process."""
        compile_in_turn = self.compiler.compile

        def compile_at_once(sources: list[str], **options: object) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda file: compile_in_turn([file], **options)[0], sources))

        self.compiler.compile = compile_at_once
        super().build_extension(extension)


core = Extension(
    "fastnn._core",
    sources=["src/fastnn/_core.pyx", *sorted(glob("src/fastnn/_*/**/*.c", recursive=True))],
    depends=sorted(glob("src/fastnn/**/*.h", recursive=True)),
    include_dirs=["src/fastnn", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    # Only the FMAs that the kernels ask for: one that the compiler adds to some tile shapes
    # and not to others would make results depend on how the rows are divided.
    extra_compile_args=[
        *(["-O1", "-g1", *SANITIZING] if SANITIZERS else ["-O3", "-g0"]),
        "-ffp-contract=off",
        "-fno-math-errno",
        "-fno-wrapv",
        "-fvisibility=hidden",
        "-pthread",
    ],
    extra_link_args=["-pthread", *SANITIZING],
)

setup(
    cmdclass={"build_ext": ParallelBuild},
    ext_modules=cythonize(
        [core],
        # Cython would not notice that only the directives have changed.
        build_dir="build/checked" if CHECK_BOUNDS else "build",
        include_path=["src"],
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECK_BOUNDS,
            "initializedcheck": CHECK_BOUNDS,
            "wraparound": False,
            "cdivision": True,
        },
    ),
)
