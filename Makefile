# Every target sets up what it needs in .venv, and rebuilds fastnn when a source has changed.
#
#   make demo           train on the digits, beside scikit-learn
#   make test           run the tests; PYTEST_ARGS="tests/train" selects some
#   make test-examples  run the examples, which check their own claims
#   make docs           build the manual in build/site; a warning or a broken link fails
#   make docs-serve     serve the manual on localhost, and rebuild it after each change
#   make test-docs      check the built manual, and run the guide that needs MLflow
#   make lint           check style and types
#   make sanitize       test under ASan, UBSan and bounds checks, then under ThreadSanitizer
#   make warnings       build with gcc and clang, with warnings as errors
#   make package        build an sdist and a wheel in dist/, install them and run the README
#   make test-oldest    test what leans on dependencies, on the oldest that pyproject.toml allows
#   make test-middle    the same, on versions in between
#   make test-mkl       test the use of BLAS on MKL, which Anaconda ships (needs micromamba)
#   make test-python    test on another Python, as in OTHER_PYTHON=python3.13
#   make test-platforms test on other systems; tools/platforms.mk has this target and its parts
#   make test-huge      train on more than 2**31 elements (needs 3 GB of memory)
#   make bench          compare speeds; DATA=dir uses public data sets, and BENCH_ARGS goes to
#                       pytest, as in BENCH_ARGS="-k tiny --cores 1 --rounds 5"
#   make bench-report   run the benchmark, and write docs/performance.md and its chart
#   make bench-accuracy compare the times to a fixed validation error, and draw them; needs DATA
#   make peers          add PyTorch, JAX, Numba and the other peers to the benchmarks (large)
#   make clean          remove .venv and all that was built

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
RESULTS := build/benchmark.json
# Kernels that are forced on OpenBLAS could slow the peers down.
BENCH = env -u OPENBLAS_CORETYPE $(BIN)/python -m pytest $(if $(DATA),--data="$(DATA)") $(BENCH_ARGS)
REQUIREMENTS := $(BIN)/python tools/requirements.py
WHEEL := dist/*manylinux*.whl
OTHER = build/$(notdir $(OTHER_PYTHON))
WARNINGS := -Wall -Wextra -Werror

CYTHON_SOURCES := $(shell find src -name '*.pyx' -o -name '*.pxd')
C_SOURCES := $(shell find src -name '*.c' -o -name '*.h')
NATIVE_SOURCES := pyproject.toml setup.py $(CYTHON_SOURCES) $(C_SOURCES)
PACKAGE_SOURCES := $(NATIVE_SOURCES) $(shell find src -name '*.py*' ! -name '*.pyc')
KERNELS := src/fastnn/_native/kernels

# These select by the markers that pyproject.toml declares.
# Sanitizers skip the long suites that reach no further native code, the measures of a process's
# memory, which they distort, and a test that needs its first gradient before a timer fires.
# To save time, AddressSanitizer sees the vector kernels only in float32.
UNDER_ASAN := not (no_new_native_code or measures_process_memory or needs_full_speed) \
	and not (threaded and (float64 or simd_kernels)) and not (float64 and simd_kernels)
# Threads divide the work alike for all kernels, and only the portable ones have no store that
# ThreadSanitizer cannot see.
UNDER_TSAN := threaded and not (forks or simd_kernels or float64 or no_new_native_code)

# Other files import polars, whose allocator crashes under ThreadSanitizer.
THREADED_TESTS = $(shell grep -rl --include='*.py' mark.threaded tests)
# The other tests reach the compiled code only as these do.
ASAN_TESTS := $(addprefix tests/,analysis basics core model native train) \
	tests/explain/test_explain_networks.py tests/estimators/test_monotonic.py \
	$(patsubst %,tests/estimators/test_%.py,one_row perceptron perceptron_variants standardize)
# A short quarantine still catches a use after free, and lets memory be used again.
ASAN_OPTIONS := detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=8:malloc_context_size=2

SIDE_BY_SIDE := --numprocesses=auto --maxprocesses=4 --dist=worksteal

# The tests of what leans on the behaviour of SciPy and scikit-learn.
LEANING_TESTS := -m "not simd_kernels" tests/analysis/test_mistake_bound.py \
	tests/basics/test_data.py tests/io/test_exchange.py tests/io/test_fixtures.py \
	$(patsubst %,tests/train/test_%.py,batch_solvers stopping) \
	$(patsubst %,tests/estimators/test_%.py,agreement missing_targets labels sklearn)

# A build of its own in build/<target>, and pytest on that build.
BUILD_APART = $(BIN)/python setup.py --quiet build --build-base build/$@ --build-lib build/$@/lib
TEST_APART = PYTHONPATH="$(CURDIR)/build/$@/lib" $(BIN)/python -m pytest --quiet
# Python itself has no sanitizer, so the runtime must be loaded before it.
preload = LD_PRELOAD="$$(gcc -print-file-name=lib$(1).so) $$(g++ -print-file-name=libstdc++.so)"

.PHONY: docs docs-serve test-docs
.PHONY: demo test test-examples lint bench bench-report bench-accuracy peers clean
.PHONY: sanitize sanitize-address sanitize-thread warnings warnings-gcc warnings-clang
.PHONY: package test-oldest test-middle test-python test-huge
.NOTPARALLEL:
# Some packages are installed uncompiled, and the tests import them in many processes.
unexport PYTHONDONTWRITEBYTECODE
# OpenBLAS's idle threads would spin on cores that other tests need.
test sanitize-address test-oldest test-middle test-newest: export OPENBLAS_THREAD_TIMEOUT := 4

demo: $(VENV)/built
	$(BIN)/python examples/demo.py

test: $(VENV)/built $(VENV)/extra-test
	$(BIN)/python -m pytest --quiet $(SIDE_BY_SIDE) --ignore tests/test_examples.py \
		-m "not needs_docs_extra" $(PYTEST_ARGS)

test-examples: $(VENV)/built $(VENV)/extra-test
	$(BIN)/python -m pytest --quiet tests/test_examples.py $(PYTEST_ARGS)

# mkdocstrings formats the signatures with ruff, which it looks for on the PATH.
docs docs-serve test-docs: export PATH := $(CURDIR)/$(BIN):$(PATH)
docs docs-serve: export NO_MKDOCS_2_WARNING := 1

docs: $(VENV)/built $(VENV)/extra-docs
	$(BIN)/mkdocs build

docs-serve: $(VENV)/built $(VENV)/extra-docs
	$(BIN)/mkdocs serve

test-docs: $(VENV)/built $(VENV)/extra-docs $(VENV)/extra-test
	$(BIN)/python -m pytest --quiet -m needs_docs_extra tests/test_site.py tests/test_docs.py $(PYTEST_ARGS)

# cython-lint looks for pycodestyle on the PATH.
lint: $(VENV)/built $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint $(CYTHON_SOURCES)

sanitize: sanitize-address sanitize-thread

# A report ends the process, so pytest must leave the real stderr alone. Python never frees some
# of its memory; tests/core/test_resources.py looks for leaks instead.
sanitize-address: $(VENV)/extra-build $(VENV)/extra-test
	CC=gcc FASTNN_SANITIZE=address,undefined $(BUILD_APART)
	$(call preload,asan) ASAN_OPTIONS=$(ASAN_OPTIONS) \
		$(TEST_APART) --capture=sys -m "$(UNDER_ASAN)" $(or $(PYTEST_ARGS),$(ASAN_TESTS))

# ThreadSanitizer needs fixed addresses, and cannot follow OpenBLAS's threads or a fork.
sanitize-thread: $(VENV)/extra-build $(VENV)/extra-test
	CC=gcc FASTNN_SANITIZE=thread $(BUILD_APART)
	setarch --addr-no-randomize env $(call preload,tsan) TSAN_OPTIONS=halt_on_error=1 \
		OPENBLAS_NUM_THREADS=1 $(TEST_APART) --capture=sys -m "$(UNDER_TSAN)" \
		$(or $(PYTEST_ARGS),$(THREADED_TESTS))

warnings: warnings-gcc warnings-clang

warnings-gcc: $(VENV)/extra-build
	CC=gcc CFLAGS="$(WARNINGS)" $(BUILD_APART)

# The other targets on Linux test gcc's code.
warnings-clang: $(VENV)/extra-build $(VENV)/extra-test
	CC=clang CFLAGS="$(WARNINGS)" $(BUILD_APART)
	$(TEST_APART) tests/native/test_kernels.py

package: build/wheel
	tools/try_package.sh $(BIN)/python $(WHEEL)

test-oldest: build/wheel
	$(PYTHON) -m venv --clear build/oldest
	$(REQUIREMENTS) oldest test > build/oldest/requirements.txt
	build/oldest/bin/pip install --quiet --no-compile --requirement build/oldest/requirements.txt $(WHEEL)
	build/oldest/bin/python -m pytest --quiet $(or $(PYTEST_ARGS),$(LEANING_TESTS))

test-middle: build/wheel
	$(PYTHON) -m venv --clear build/middle
	$(REQUIREMENTS) middle > build/middle/requirements.txt
	build/middle/bin/pip install --quiet --no-compile --requirement build/middle/requirements.txt $(WHEEL)
	build/middle/bin/python -m pytest --quiet $(or $(PYTEST_ARGS),$(LEANING_TESTS))

test-python:
	$(or $(OTHER_PYTHON),$(error Set OTHER_PYTHON)) -m venv --clear $(OTHER)
	$(OTHER)/bin/pip install --quiet ".[test]"
	$(OTHER)/bin/python -m pytest --quiet $(PYTEST_ARGS)

test-huge: $(VENV)/built $(VENV)/extra-test
	FASTNN_TEST_HUGE=1 $(BIN)/python -m pytest tests/core/test_huge.py

bench: $(VENV)/built $(VENV)/extra-bench
	$(BENCH) benchmarks/test_speed.py

bench-report: $(VENV)/built $(VENV)/extra-bench
	mkdir -p $(dir $(RESULTS))
	$(BENCH) benchmarks/test_speed.py --benchmark-json=$(RESULTS)
	$(BIN)/python benchmarks/report.py $(RESULTS)

bench-accuracy: $(VENV)/built $(VENV)/extra-bench
	mkdir -p build
	$(BENCH) benchmarks/accuracy --benchmark-json=build/accuracy.json
	$(BIN)/python benchmarks/accuracy/summary.py build/accuracy.json docs/images/time_to_accuracy.png

peers: $(VENV)/extra-peers

include tools/platforms.mk

clean:
	rm -rf $(VENV) build dist src/*.egg-info src/fastnn/*.so src/fastnn/_native/*.so

# `build` makes the wheel from the sdist, so a file that the sdist lacks fails here.
build/wheel: $(PACKAGE_SOURCES) MANIFEST.in README.md $(VENV)/extra-build
	rm -rf dist
	$(BIN)/python -m build --quiet --no-isolation
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --wheel-dir dist dist/*.whl
	rm dist/*-linux_*.whl
	mkdir -p build && touch $@

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	touch $@

# The install is editable, so a change to Python code needs no rebuild.
$(VENV)/built: $(NATIVE_SOURCES) | $(VENV)/created
	@echo "Compiling fastnn, which takes a minute or so."
	$(INSTALL) --editable .
	touch $@

# Asking pip for ".[extra]" would compile everything again, so it gets the extra's own list.
$(VENV)/extra-%: pyproject.toml | $(VENV)/created
	$(REQUIREMENTS) $* > $@.txt
	$(INSTALL) --requirement $@.txt
	touch $@
