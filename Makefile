# Every target sets up what it needs in .venv, and rebuilds fastnn when a source has changed.
#
#   make demo           train on the digits, beside scikit-learn
#   make test           run the tests; PYTEST_ARGS="-k threads" selects some
#   make lint           check style and types
#   make bench          compare speeds; DATA=dir uses public data sets, and BENCH_ARGS goes to
#                       pytest, as in BENCH_ARGS="-k tiny --cores 1 --rounds 5"
#   make bench-report   run the benchmark, and write docs/performance.md and its chart
#   make peers          add PyTorch, JAX and ONNX Runtime to the benchmark (large downloads)
#   make clean          remove .venv and all that was built

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
RESULTS := build/benchmark.json
BENCH = $(BIN)/python -m pytest benchmarks $(if $(DATA),--data="$(DATA)") $(BENCH_ARGS)
LIST_EXTRA := import sys, tomllib; project = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
	print(*project["optional-dependencies"][sys.argv[1]], sep="\n")

CYTHON_SOURCES := $(shell find src -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi')
C_SOURCES := $(shell find src -name '*.c' -o -name '*.h')

.PHONY: demo test lint bench bench-report peers clean
.NOTPARALLEL:

demo: $(VENV)/built
	$(BIN)/python examples/demo.py

test: $(VENV)/built $(VENV)/extra-test
	$(BIN)/python -m pytest $(PYTEST_ARGS)

# cython-lint looks for pycodestyle on the PATH.
lint: $(VENV)/built $(VENV)/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint $(CYTHON_SOURCES)

bench: $(VENV)/built $(VENV)/extra-bench
	$(BENCH)

bench-report: $(VENV)/built $(VENV)/extra-bench
	mkdir -p $(dir $(RESULTS))
	$(BENCH) --benchmark-json=$(RESULTS)
	$(BIN)/python benchmarks/report.py $(RESULTS)

peers: $(VENV)/extra-peers

clean:
	rm -rf $(VENV) build dist src/*.egg-info src/fastnn/*.so

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	touch $@

# The install is editable, so a change to Python code needs no rebuild.
$(VENV)/built: pyproject.toml setup.py $(CYTHON_SOURCES) $(C_SOURCES) | $(VENV)/created
	@echo "Compiling fastnn, which takes a minute or so."
	$(INSTALL) --editable .
	touch $@

# Asking pip for ".[extra]" would compile everything again, so it gets the extra's own list.
$(VENV)/extra-%: pyproject.toml | $(VENV)/created
	$(BIN)/python -c '$(LIST_EXTRA)' $* > $@.txt
	$(INSTALL) --requirement $@.txt
	touch $@
