"""Build the extension modules. Everything else is in pyproject.toml."""

import os
import shlex
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

import numpy
from Cython.Build import cythonize
from Cython.Compiler import Options
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# FASTNN_SANITIZE lists sanitizers as -fsanitize takes them. With any, Cython also checks every
# index into a memoryview.
SANITIZERS = os.environ.get("FASTNN_SANITIZE")
CHECK_BOUNDS = bool(SANITIZERS)
SANITIZING = [f"-fsanitize={SANITIZERS}", "-fno-sanitize-recover=all"] if SANITIZERS else []

NATIVE = "src/fastnn/_native"
# Each folder of C goes into one extension, through which the others reach it.
C_FOLDERS = {"fastnn._native.dispatch": "kernels", "fastnn._native.thread_pool": "pool"}
# Cython's own code for memoryviews, which every extension would otherwise have a copy of.
SHARED_UTILITY = "fastnn._native._cyutility"
# Memoryviews are passed by value. With the least limit that allows 2-D, they take 88 bytes and
# not 208. All the modules must agree, so Cython may not run in other processes that would miss it.
Options.buffer_max_dims = 3

WINDOWS = sys.platform == "win32"
THREADS = [] if WINDOWS else ["-pthread"]
# Before Python 3.12, pyconfig.h defines this for MSVC alone.
SYSTEM_MACROS = [("MS_WIN64", "")] if WINDOWS else []
# zig is clang with MinGW's headers, and links to the UCRT that Python uses. pip installs it for
# the build. Without a target, it would compile for this very CPU.
ZIG = [Path(sys.executable).as_posix(), "-m", "ziglang", "cc", "-target", "x86_64-windows-gnu"]
REMEDIES = {
    "win32": "Unset CC and build with pip, which brings clang in the package ziglang.",
    "darwin": "Install Apple's clang with `xcode-select --install`.",
    "linux": "Install gcc, as with `apt install build-essential` or `dnf install gcc`.",
}


def fit_compiler() -> list[str]:
    """Return the command of the C compiler, or stop before Cython has spent its time."""
    default = shlex.join(ZIG) if WINDOWS else sysconfig.get_config_var("CC")
    command = shlex.split(os.environ.get("CC") or default)
    try:
        trial = [*command, "-E", f"{NATIVE}/pool/system.h"]
        subprocess.run(trial, check=True, stdout=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        remedy = REMEDIES.get(sys.platform, "Install gcc or clang.")
        sys.exit(f"fastnn cannot be compiled with `{shlex.join(command)}`. {remedy}")
    return command


COMPILER = fit_compiler()


class ParallelBuild(build_ext):
    """Compiles the files of all the extensions side by side."""

    def finalize_options(self) -> None:
        """On Windows, drive the compiler with gcc's options and not with MSVC's."""
        if WINDOWS:
            self.compiler, os.environ["CC"] = "mingw32", shlex.join(COMPILER)
        super().finalize_options()

    def build_extensions(self) -> None:
        """Build with a compiler that gives each file a process, and each CPU a file."""
        if WINDOWS:  # Python has no CFLAGS there, and setuptools does not read ours
            options = shlex.split(os.environ.get("CFLAGS", ""))
            self.compiler.set_executables(compiler_so=[*COMPILER, "-DNDEBUG", *options])
        compile_in_turn = self.compiler.compile
        with ThreadPoolExecutor(os.cpu_count()) as pool:

            def compile_at_once(sources: list[str], **options: object) -> list[str]:
                return list(pool.map(lambda file: compile_in_turn([file], **options)[0], sources))

            self.compiler.compile, self.parallel = compile_at_once, len(self.extensions)
            super().build_extensions()


def extension(name: str, sources: list[str]) -> Extension:
    """Describe one extension module."""
    if name in C_FOLDERS:
        sources = sources + sorted(glob(f"{NATIVE}/{C_FOLDERS[name]}/**/*.c", recursive=True))
    return Extension(
        name,
        sources=sources,
        depends=sorted(glob(f"{NATIVE}/**/*.h", recursive=True)),
        include_dirs=[NATIVE, numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION"), *SYSTEM_MACROS],
        extra_compile_args=[
            *(["-O1", "-g1", *SANITIZING] if SANITIZERS else ["-O3", "-g0"]),
            # Only the FMAs that the kernels ask for: one that the compiler adds to some tile
            # shapes and not to others would make results depend on how the rows are divided.
            "-ffp-contract=off",
            "-fno-math-errno",
            "-fno-wrapv",
            "-fvisibility=hidden",
            *THREADS,
            "-Werror=switch",  # a record in kernels/catalogue.h that has no body
        ],
        extra_link_args=[*THREADS, *SANITIZING],
    )


def module_name(file: str) -> str:
    """Turn src/fastnn/_core.pyx into fastnn._core."""
    return os.path.relpath(file, "src").removesuffix(".pyx").replace(os.sep, ".")


files = sorted(glob("src/fastnn/**/*.pyx", recursive=True))
extensions = [extension(module_name(file), [file]) for file in files]
setup(
    cmdclass={"build_ext": ParallelBuild},
    ext_modules=cythonize(
        [*extensions, extension(SHARED_UTILITY, [f"{NATIVE}/_cyutility.c"])],
        shared_utility_qualified_name=SHARED_UTILITY,
        # Cython would not notice that only the directives have changed, or that NumPy is older.
        build_dir=f"build/{'checked' if CHECK_BOUNDS else 'c'}-{numpy.__version__}",
        include_path=["src"],
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECK_BOUNDS,
            "initializedcheck": CHECK_BOUNDS,
            "wraparound": False,
            "cdivision": True,
            "freethreading_compatible": True,
        },
    ),
)
