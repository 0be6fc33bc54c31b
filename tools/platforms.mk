# The Makefile's targets for other systems and other Pythons. Programs come from Debian and, through
# micromamba, from conda-forge. They stay in build/ until it is deleted.

CONDA := micromamba create --quiet --yes --override-channels --channel conda-forge
FETCH := $(INSTALL) --upgrade --no-compile --only-binary=:all:
ZIG := build/zig/ziglang/zig
WINE_PYTHON := tools/wine.sh python.exe
ARM_PYTHON := qemu-aarch64 -L /usr/aarch64-linux-gnu build/arm/python/bin/python
ARM_PACKAGES := qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross

# Emulation is slow, so these are few: against scikit-learn, on threads, and the models that x86-64
# saved.
ARM_TESTS := tests/io/test_fixtures.py tests/estimators/test_agreement.py -k "not online" \
	$(addprefix tests/native/test_threads.py::test_,the_floating_point_mode_is_unchanged \
		workers_flush_denormals_like_the_calling_thread concurrent_fits_match_sequential_ones)
THREAD_TESTS := tests/native/test_threads.py tests/basics/test_process_state.py
BLAS_TESTS := tests/basics/test_process_state.py tests/train/test_batch_solvers.py

.PHONY: test-platforms test-windows bench-windows test-arm test-neon test-cpus compile-mac
.PHONY: test-newest test-free-threaded test-mkl lint-workflow

test-platforms: test-middle compile-mac warnings-clang test-free-threaded test-arm test-windows
	$(MAKE) test-oldest test-newest PYTEST_ARGS='$(SIDE_BY_SIDE) $(PYTEST_ARGS)'

# A list keeps its time unless it changes, and so what was installed from it stays.
build/needs-%.txt: pyproject.toml tools/requirements.py | $(VENV)/created
	mkdir -p build && $(REQUIREMENTS) $* > $@.new
	cmp --silent $@.new $@ && rm $@.new || mv $@.new $@

# Other Pythons

test-newest: build/newest/ready
	build/newest/bin/python -m pip install --quiet --no-deps .
	build/newest/bin/python -m pytest --quiet $(or $(PYTEST_ARGS),$(LEANING_TESTS))

test-free-threaded: build/free-threaded/ready
	build/free-threaded/bin/python -m pip install --quiet --no-deps .
	build/free-threaded/bin/python -m pytest --quiet $(or $(PYTEST_ARGS),$(THREAD_TESTS))

build/newest/ready: CONDA_PYTHON := python
build/free-threaded/ready: CONDA_PYTHON := python=*=*_cp3*t
build/newest/ready build/free-threaded/ready: build/%/ready: build/needs-%.txt
	rm -rf $(@D)
	$(CONDA) --prefix "$(CURDIR)/$(@D)" "$(CONDA_PYTHON)" pip
	$(@D)/bin/python -m pip install --quiet --no-compile --only-binary=:all: --requirement $<
	touch $@

# MKL

test-mkl: build/mkl/ready build/wheel
	build/mkl/bin/python -m pip install --quiet --no-deps --force-reinstall $(WHEEL)
	build/mkl/bin/python -c 'import numpy, threadpoolctl; \
		assert threadpoolctl.ThreadpoolController().select(internal_api="mkl").info()'
	build/mkl/bin/python -m pytest --quiet $(or $(PYTEST_ARGS),$(BLAS_TESTS))

# The wheel fits only the version of Python that built it.
build/mkl/ready: | $(VENV)/created
	rm -rf $(@D)
	$(CONDA) --prefix "$(CURDIR)/$(@D)" "libblas=*=*mkl" numpy scipy scikit-learn narwhals \
		python=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())') \
		pip pytest hypothesis
	touch $@

# Windows

test-windows: build/windows/installed
	$(WINE_PYTHON) -m pytest --quiet $(PYTEST_ARGS)

bench-windows: build/windows/installed $(VENV)/built
	$(BIN)/python benchmarks/systems.py $(WINE_PYTHON)

# The wheel may need no DLL but Python's, the kernel's and the UCRT's.
build/windows/installed: $(PACKAGE_SOURCES) build/windows/ready $(ZIG)
	rm -rf build/lib.win-amd64-* build/windows/*.whl
	PYTHONPATH=tools/wine CFLAGS="$(WARNINGS)" $(WINE_PYTHON) -m pip wheel --quiet --no-index \
		--no-deps --no-build-isolation --wheel-dir build/windows .
	objdump --private-headers $$(find build/lib.win-amd64-* -name '*.pyd') > build/windows/headers
	! grep "DLL Name" build/windows/headers | grep -Eiv ": (python311|kernel32|api-ms-win-crt-.*).dll"
	$(WINE_PYTHON) -m pip install --quiet --no-index --no-deps --force-reinstall build/windows/*.whl
	touch $@

# Later Pythons crash in Wine 8's WMI.
build/windows/ready: build/needs-windows.txt | $(ZIG)
	tools/need_debian.sh wine wine64 binutils
	rm -rf $(@D)
	$(CONDA) --platform win-64 --prefix "$(CURDIR)/$(@D)/python" python=3.11 ucrt
	$(FETCH) --platform win_amd64 --python-version 3.11 --requirement $< \
		--target $(@D)/python/Lib/site-packages
	cp tools/wine/sitecustomize.py $(@D)/python/Lib/site-packages
	tools/wine.sh winecfg -v win10
	$(ZIG) cc -target x86_64-windows-gnu -shared tools/wine/bcryptprimitives.c \
		-o $(@D)/drive/drive_c/windows/system32/bcryptprimitives.dll
	touch $@

$(ZIG): build/needs-zig.txt
	$(FETCH) --target build/zig --requirement $<
	touch $@

# Arm

test-arm: build/arm/ready $(VENV)/extra-build
	CC=aarch64-linux-gnu-gcc LDSHARED="aarch64-linux-gnu-gcc -shared" SETUPTOOLS_EXT_SUFFIX=.so \
		CFLAGS="-DNDEBUG $(WARNINGS) -I build/arm/python/include/python3.11" $(BUILD_APART)
	PYTHONPATH=build/$@/lib $(ARM_PYTHON) -m pytest --quiet $(or $(PYTEST_ARGS),$(ARM_TESTS))

build/arm/ready: build/needs-arm.txt
	tools/need_debian.sh $(ARM_PACKAGES)
	rm -rf $(@D)
	$(CONDA) --platform linux-aarch64 --prefix "$(CURDIR)/$(@D)/python" python=3.11 libstdcxx
	$(FETCH) --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --compile \
		--python-version 3.11 --requirement $< --target $(@D)/python/lib/python3.11/site-packages
	touch $@

test-neon: build/compare-kernels
	qemu-aarch64 $< neon

# The options that shape the arithmetic are those of setup.py.
build/compare-kernels: tools/compare_kernels.c $(C_SOURCES)
	mkdir -p build
	aarch64-linux-gnu-gcc -O3 -ffp-contract=off -fno-math-errno $(WARNINGS) -static -I $(KERNELS) \
		$< $(KERNELS)/dispatch.c $(KERNELS)/targets/*.c $(KERNELS)/../pool/pool.c -lm -pthread -o $@

# macOS

compile-mac: compile-mac-x86_64 compile-mac-aarch64

compile-mac-%: build/mac-%/ready $(ZIG) $(VENV)/extra-build
	export CC="$(ZIG) cc -target $*-macos.11.0" \
		CFLAGS="$(WARNINGS) -I $(<D)/include/python3.14 -I $(<D)/numpy/_core/include"; \
		LDSHARED="$$CC -shared -undefined dynamic_lookup" $(BUILD_APART)

# A Mac's Python and NumPy, for their headers.
build/mac-x86_64/ready: NAMES := osx-64 macosx_11_0_x86_64
build/mac-aarch64/ready: NAMES := osx-arm64 macosx_11_0_arm64
build/mac-x86_64/ready build/mac-aarch64/ready: | $(VENV)/created
	rm -rf $(@D)
	CONDA_OVERRIDE_OSX=11.0 $(CONDA) --platform $(firstword $(NAMES)) --prefix "$(CURDIR)/$(@D)" \
		--no-deps "python=3.14=*_cp314"
	$(FETCH) --platform $(lastword $(NAMES)) --python-version 3.14 --target $(@D) numpy
	touch $@

# Older x86-64

# OpenBLAS must choose its kernels by the emulated CPU.
on_cpu = env -u OPENBLAS_CORETYPE PYTHONPATH=build/$@:tests \
	qemu-x86_64 -cpu $(1) $(BIN)/python -W ignore tools/try_cpu.py

test-cpus: build/wheel $(VENV)/extra-test
	$(INSTALL) --upgrade --no-deps --target build/$@ $(WHEEL)
	$(call on_cpu,Nehalem) portable
	$(call on_cpu,Haswell) avx2

# GitHub's machines

lint-workflow: build/actionlint
	$</bin/actionlint .github/workflows/*.yml

build/actionlint:
	$(CONDA) --prefix "$(CURDIR)/$@" actionlint
