"""The exported C compiles cleanly, and gives the model's answers."""

import ast
import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import reference
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from support import TASKS, mlp, problem, run_python, snapshot

from fastnn import BayesianMLPRegressor, MLPClassifier, MLPRegressor, Network, Perceptron, to_c
from fastnn._basics import memory
from fastnn._basics.arrays import as_dense
from fastnn._io.c.functions import (
    ACTIVATION_BODIES,
    OUTPUT_BODIES,
    OUTPUT_GRADIENT_BODIES,
    SLOPE_BODIES,
)
from fastnn._model.functions import ACTIVATIONS, OUTPUTS
from fastnn._model.network import with_weights

pytestmark = pytest.mark.no_new_native_code

STRICT = [
    *("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"),
    *("-Wconversion", "-Wdouble-promotion", "-Wshadow", "-Wmissing-prototypes", "-Wvla"),
]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
LIBM = [] if sys.platform == "win32" else ["-lm"]  # Windows has the maths in its C library
MATHS = {"erfcf", "expf", "expm1f", "fabsf", "log1pf", "tanhf"}
AWKWARD = ["a*/b/*c", "*??/\n/", "back\\", "*\\\n/", "\r\n#error", "größe 日本\u202e", "'\"$x%s{}"]


def run(program, *arguments, cwd):
    if shutil.which(program) is None:
        pytest.skip(f"needs {program}")
    result = subprocess.run([program, *arguments], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def case(model, X, atol=2e-6):
    """Return a model, rows of floats, the answers in float64, and an absolute tolerance."""
    rows = np.asarray(X, np.float32)
    if isinstance(model, Perceptron):
        expected = model.decision_function(rows.astype(float)).reshape(len(rows), -1)
    elif isinstance(model, MLPRegressor):
        expected = model.predict(rows.astype(float)).reshape(len(rows), -1)
    else:
        expected = getattr(model, "network_", model).predict(rows.astype(float))
    return model, rows, expected, atol * np.abs(expected).max()


def function_cases():
    """Test each function alone, far into its tails, where only a relative error is allowed."""
    sizes = np.array([0, 1e-20, 1e-4, 0.3, 1, 2.5, 6, 30, 80, 200, 1e30])
    a = np.concatenate([sizes, -sizes])[:, np.newaxis]
    for name in ACTIVATIONS:
        network = Network.from_weights([[[1]], [[1]]], [[0], [0]], name)
        _, rows, expected, _ = case(network, a)
        if name in reference.ACTIVATIONS:
            expected = reference.ACTIVATIONS[name][0](rows.astype(float))
        yield f"only_{name}", (network, rows, expected, 1e-36)
    for name in OUTPUTS:
        network = Network.from_weights([[[1, -1, 0.5, 0]]], [np.zeros(4)], output=name)
        yield f"ends_{name}", (*case(network, a[abs(a[:, 0]) <= 80])[:3], 1e-36)
    yield "huge_logits", case(Network.from_weights([[[1, 2]]], [[0, 0]], output="softmax"), a)


def network_cases():
    rng = np.random.default_rng(0)
    smooth = [name for name in ACTIVATIONS if name != "step"]
    for n, output in enumerate(OUTPUTS):
        sizes = [*rng.integers(1, 12, n % 5 + 1), 4]
        names = rng.choice(smooth, len(sizes) - 2).tolist()
        network = Network(sizes, names, output, dtype=("float32", "float64")[n % 2], random_state=n)
        yield f"random_{output}", case(network, rng.normal(size=(6, sizes[0])))
    yield "wide", case(Network((2, 300, 3, 500, 2, 1), random_state=0), rng.normal(size=(6, 2)))
    extremes = [[3.4e38, 1e-45, 1e-60, -0.0]]
    yield "extremes", (*case(Network.from_weights([extremes], [np.zeros(4)]), [[1]])[:3], 1e-44)


def estimator_cases():
    for task in TASKS:
        X, y = problem(task)
        yield task, case(mlp(task, standardize=True).fit(3 * X + 5, y), 3 * X[:6] + 5)
    X, y = problem("multioutput")
    far = X * [1, 1e-12, 1e12, 1, 0] + [1e6 + 0.03, 0, 0, -3e5, 7]
    for name, hidden in ("far_from_zero", (7,)), ("far_and_linear", ()):
        model = mlp("multioutput", hidden_layer_sizes=hidden, standardize=True)
        yield name, case(model.fit(far, y * 1e3 + 50), far[:6])
    for task in "binary", "multiclass":
        X, y = problem(task)
        yield f"perceptron_{task}", case(Perceptron().fit(X, y), X[:6])
    yield "sparsified", case(Perceptron(penalty="l1").fit(X, y).sparsify(), X[:6])
    replaced = mlp(task).fit(X, y)
    replaced.coefs_[0] = -replaced.coefs_[0]
    yield "replaced", case(replaced, X[:6])
    yield "awkward", case(named(AWKWARD, AWKWARD), np.eye(len(AWKWARD)))


def regression_loss_cases():
    """The Gaussian network has more outputs than its regressor predicts."""
    for name, task, options in [
        ("one_target", "regression", {}),
        ("scaled", "multioutput", {"standardize": True}),
        ("linear", "multioutput", {"standardize": True, "hidden_layer_sizes": ()}),
        ("deep", "multioutput", {"hidden_layer_sizes": (4, 3), "activation": ("tanh", "gelu")}),
    ]:
        X, y = problem(task)
        model = mlp(task, loss="gaussian", **options).fit(X + 1, 3 * y + 2)
        yield f"means_{name}", case(model, X[:6])
        yield f"deviations_{name}", case(model.network_, X[:6])
    X, y = problem("regression")
    model = mlp("regression", loss="quantile", quantile=(0.1, 0.5, 0.9), standardize=True)
    yield "quantiles", case(model.fit(X, y), X[:6])


def named(columns, labels):
    X = pd.DataFrame(np.eye(len(labels), len(columns)), columns=pd.Index(columns, dtype=object))
    return MLPClassifier((2,), max_iter=1, random_state=0).fit(X, np.array(labels, object))


@pytest.fixture(scope="module")
def cases():
    return dict([*function_cases(), *network_cases(), *estimator_cases(), *regression_loss_cases()])


def write_program(folder, cases, dtype="float32", jacobian=False):
    """Write models.c, with every model, and main.c, which prints a line of answers for each."""
    real, suffix = ("float", "f") if dtype == "float32" else ("double", "")
    function, sources, calls = "jacobian" if jacobian else "predict", [], []
    for name, (model, rows, expected, _) in cases.items():
        sources.append(to_c(model, name, dtype=dtype, jacobian=jacobian))
        values = ", ".join(f"{x.hex()}{suffix}" for x in rows.ravel().tolist())
        calls.append(
            f"{{ static const REAL x[] = {{\n{values}}};\n"
            f"show({name}_{function}, x, {len(rows)}, {rows.shape[1]}, {expected[0].size}); }}"
        )
    main = MAIN.replace("CALLS", "\n".join(calls)).replace("REAL", real)
    (folder / "models.c").write_text("".join(sources), "ascii")
    (folder / "main.c").write_text(main)


@pytest.fixture
def folder(cases, tmp_path):
    write_program(tmp_path, cases)
    return tmp_path


MAIN = r"""
#include <stdio.h>
#include "models.c"
static void show(void (*predict)(const REAL *, REAL *), const REAL *x, int rows, int n, int m)
{
    for (int row = 0; row < rows; row++) {
        REAL y[64];
        for (int k = 0; k < 64; k++)
            y[k] = (REAL)NAN;
        predict(x + row * n, y);
        for (int k = 0; k < 64; k++)
            if (k < m || y[k] == y[k]) /* shows anything written past the outputs */
                printf("%.17g ", (double)y[k]);
    }
    printf("\n");
}
int main(void) { CALLS return 0; }
"""


def check_outputs(cases, printed):
    for line, (name, (*_, expected, atol)) in zip(printed.splitlines(), cases.items(), strict=True):
        assert_allclose(np.array(line.split(), float), expected.ravel(), 1e-5, atol, err_msg=name)


def test_every_function_has_c_code():
    assert set(ACTIVATION_BODIES) == set(ACTIVATIONS)
    assert set(OUTPUT_BODIES) == set(OUTPUTS)
    assert set(SLOPE_BODIES) == set(ACTIVATIONS) - {"step"}
    assert set(OUTPUT_GRADIENT_BODIES) == set(OUTPUTS) - {"step"}


@pytest.mark.parametrize(("compiler", "level"), [("gcc", "-O2"), ("clang", "-O0")])
def test_the_outputs_match_the_model(cases, folder, compiler, level):
    run(compiler, *STRICT, level, "main.c", "-o", "main.exe", *LIBM, cwd=folder)
    check_outputs(cases, run(str(folder / "main.exe"), cwd=folder))


def in_float64(model):
    """Return the model's network in float64, where its answers have all their digits."""
    if isinstance(model, Perceptron):
        return Network.from_weights([as_dense(model.coef_).T], [model.intercept_])
    network = getattr(model, "network_", model)
    return with_weights(network, network.weights, np.dtype(float))


def run_program(folder, compiler="gcc"):
    run(compiler, *STRICT, "-O1", "main.c", "-o", "main.exe", *LIBM, cwd=folder)
    lines = run(str(folder / "main.exe"), cwd=folder).splitlines()
    return [np.array(line.split(), float) for line in lines]


def test_doubles_match_the_model_to_all_their_digits(cases, tmp_path):
    write_program(tmp_path, cases, "float64")
    assert "float" not in (tmp_path / "models.c").read_text()
    for answers, (name, (model, rows, expected, _)) in zip(
        run_program(tmp_path), cases.items(), strict=True
    ):
        exact = in_float64(model).predict(rows.astype(float))[:, : expected.shape[1]]
        errors = np.abs(answers.reshape(exact.shape) - exact)
        assert (errors <= 1e-13 * np.maximum(1, np.abs(exact).max(axis=1, keepdims=True))).all(), (
            name
        )


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(("dtype", "compiler"), [("float32", "clang"), ("float64", "gcc")])
def test_the_jacobian_matches_input_jacobian(cases, tmp_path, dtype, compiler):
    jacobians = {}
    for name, (model, rows, expected, _) in cases.items():
        network = in_float64(model)
        if "step" not in (*network.activations, network.output) and name != "extremes":
            source = model if hasattr(model, "input_jacobian") else network
            assert source.input_jacobian(rows).shape == (*expected.shape, rows.shape[1])
            exact = network.input_jacobian(rows.astype(float))[:, : expected.shape[1]]
            jacobians[name] = model, rows, exact, None
    write_program(tmp_path, jacobians, dtype, jacobian=True)
    for answers, (name, (*_, exact, _)) in zip(
        run_program(tmp_path, compiler), jacobians.items(), strict=True
    ):
        # Each input has its own units. Only an exponential may be far larger in some rows.
        sizes = np.abs(exact).max(
            axis=1 if name in ("ends_exp", "ends_gaussian") else (0, 1), keepdims=True
        )
        errors = np.abs(answers.reshape(exact.shape) - exact)
        assert (errors <= (1e-5 if dtype == "float32" else 1e-13) * sizes).all(), name


@pytest.mark.parametrize(("dtype", "rounding"), [("float32", 1e-5), ("float64", 1e-13)])
def test_monotonic_constraints_hold_far_from_the_data(tmp_path, rng, dtype, rounding):
    X, signs = rng.normal(size=(100, 3)), [1, -1, 0]
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + X[:, 2]  # This contradicts both constraints.
    steps = np.array([-1e4, -30, *np.linspace(-3, 3, 25), 30, 1e4])
    # Each path moves one input in the direction in which the output must not fall.
    paths = X[:4, None, None] + np.diag(signs)[:2, None] * steps[:, None]
    cases = {}
    for name, hidden in ("linear", ()), ("tied", (22,)), ("deep", (9, 6)):
        model = mlp("regression", hidden_layer_sizes=hidden, activation="relu", standardize=True)
        model.set_params(monotonic_cst=signs, solver="lbfgs", max_iter=30).fit(X, y)
        cases[name] = case(model, paths.reshape(-1, 3))
    cases["free"] = case(clone(model).set_params(monotonic_cst=None).fit(X, y), cases["deep"][1])
    write_program(tmp_path, cases, dtype)
    tolerances = rounding * (1 + np.maximum(abs(steps[1:]), abs(steps[:-1])))
    rises = [np.diff(answers.reshape(-1, len(steps))) for answers in run_program(tmp_path)]
    assert [(each >= -tolerances).all() for each in rises] == [True, True, True, False]


def test_the_comment_describes_the_jacobian():
    source = to_c(Network((3, 5, 4, 2)), "pump", dtype=np.float64, jacobian=True)
    assert "void pump_jacobian(const double *inputs, double *jacobian)\n{" in source
    assert "jacobian[k * 3 + i]" in source
    assert stated_bytes(source) == [8 * 54, 8 * 9, 8 * (9 + 9 + 2 * 2)]
    assert "jacobian" not in to_c(Network((3, 2)))


def test_doubles_hold_what_a_float_cannot():
    assert "1.0000000000000001e+50" in to_c(Network.from_weights([[[1e50]]], [[0]]), dtype=float)


@pytest.mark.parametrize("dtype", [None, "float16", int, "real", 4, np.complex128])
def test_other_types_are_refused(dtype):
    with pytest.raises(ValueError, match="dtype must be"):
        to_c(Network((1, 1)), dtype=dtype)


def test_a_jacobian_that_cannot_be_written_is_refused():
    for network in Network((1, 2, 1), "step"), Network((1, 1), output="step"):
        with pytest.raises(ValueError, match="step units"):
            to_c(network, jacobian=True)
    with pytest.raises(TypeError, match="True or False"):
        to_c(Network((1, 1)), jacobian=np.ones((1, 1, 1)))


def test_clang_builds_for_a_cortex_m_with_no_header_but_math(folder):
    if "thumb" not in run("clang", "--print-targets", cwd=folder):
        pytest.skip("needs a clang with Arm's targets")
    (folder / "math.h").write_text("".join(f"float {name}(float);\n" for name in MATHS))
    target = ["--target=thumbv7em-none-eabihf", *CORTEX_M4, "-nostdinc", "-I."]
    run("clang", *STRICT, *target, "-c", "models.c", cwd=folder)
    assert (folder / "models.o").read_bytes()[18] == 40  # ELF's number for Arm


def test_a_cortex_m_needs_only_maths_and_the_stated_memory(cases, folder):
    if run("arm-none-eabi-gcc", "-print-file-name=libm.a", cwd=folder).strip() == "libm.a":
        pytest.skip("needs newlib")
    run("arm-none-eabi-gcc", *STRICT, *CORTEX_M4, "-fstack-usage", "-c", "models.c", cwd=folder)
    listing = run("arm-none-eabi-nm", "--print-size", "models.o", cwd=folder)
    symbols = [line.split() for line in listing.splitlines()]
    assert {kind for *_, kind, _ in symbols} == set("TtrU")  # nothing writable
    assert {name for *_, kind, name in symbols if kind == "U"} <= MATHS
    assert {name for *_, kind, name in symbols if kind == "T"} == {f"{n}_predict" for n in cases}

    constants, stack = stated_bytes(to_c(cases["wide"][0]))
    sizes = [int(s[1], 16) for s in symbols if s[-2] == "r" and s[-1].startswith("wide_")]
    assert sum(sizes) == constants
    used = re.search(r"wide_predict\t(\d+)\tstatic", (folder / "models.su").read_text())
    assert stack <= int(used[1]) <= stack + 128
    run("arm-none-eabi-gcc", *CORTEX_M4, "--specs=nosys.specs", "main.c", "-lm", cwd=folder)


def stated_bytes(source):
    return [int(n.replace(",", "")) for n in re.findall(r"([\d,]+) bytes", source)]


def test_the_stack_holds_two_layers_at_most():
    assert stated_bytes(to_c(Network((9, 1)))) == [40, 0]
    assert stated_bytes(to_c(Network((90, 2, 30, 5, 7, 3, 80))))[1] == 4 * (5 + 30)


def listed(source):
    return re.findall(r"^ \*   \[\d+\] (.*)", source, re.MULTILINE)


@given(st.lists(st.text("*/?\\\n\r'\"\0 aé\u2028😀"), min_size=3, max_size=5, unique=True))
@example(AWKWARD)
def test_names_and_labels_stay_text(texts):
    model = Perceptron(max_iter=1).fit(np.eye(len(texts)), range(len(texts)))
    bare = to_c(model)
    model.classes_ = model.feature_names_in_ = np.array(texts, object)
    source = to_c(model)
    assert list(map(ast.literal_eval, listed(source))) == texts * 2
    assert source.partition("*/")[2] == bare.partition("*/")[2]
    assert source.isascii() and source.count("/*") == 1
    assert "??" not in source and "\\\n" not in source


def test_the_comment_counts_a_gaussian_models_outputs(cases):
    assert "outputs: 3 float(s)" in to_c(cases["means_scaled"][0])
    assert "outputs: 6 float(s)" in to_c(cases["deviations_scaled"][0])


def test_a_single_output_says_which_class_it_is_for():
    assert listed(to_c(named(["x"], ["yes", "no"]))) == ["'x'", "'yes', as against 'no'"]
    assert listed(to_c(named(["x"], ["no", "no"])))[1] == "any other class, as against 'no'"


@pytest.mark.parametrize(
    "name", ["", "1st", "a b", "a-b", "a\n", "é", "a$", "int", "bool", "_m", "_Bool", None, b"m"]
)
def test_bad_names_are_refused(name):
    with pytest.raises(ValueError, match="name must be a C identifier"):
        to_c(Network((1, 1)), name)


@pytest.mark.parametrize(("value", "why"), [(np.nan, "NaN"), (-np.inf, "NaN"), (4e38, "range")])
@pytest.mark.parametrize("index", [0, -1])
def test_weights_that_overflow_a_float_are_refused(value, why, index):
    network = Network((2, 2, 1))
    network.weights[index] = value
    with pytest.raises(ValueError, match=why):
        to_c(network)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e50, 1), (1, 1e50)])
def test_scaling_that_overflows_a_float_is_refused(x_unit, y_unit):
    X, y = problem("regression")
    with pytest.raises(ValueError, match="range of a float"):
        to_c(mlp("regression", standardize=True).fit(X * x_unit, y * y_unit))


def test_other_models_are_refused():
    for model in MLPClassifier(), Perceptron():
        with pytest.raises(NotFittedError):
            to_c(model)
    for model in BayesianMLPRegressor(), type("Mine", (Network,), {})((1, 1)), "model.fastnn":
        with pytest.raises(TypeError, match="to_c takes"):
            to_c(model)


def test_a_source_too_large_for_memory_is_refused(monkeypatch):
    network = Network((100, 100))
    monkeypatch.setattr(memory, "_PHYSICAL_BYTES", 10 * network.weights.nbytes)
    with pytest.raises(MemoryError, match="C source"):
        to_c(network)


def test_the_model_is_left_as_it_was(cases):
    model = cases["far_from_zero"][0]
    before = snapshot(model)
    assert "void model_predict(const float *inputs, float *outputs)\n{" in to_c(model)
    assert snapshot(model) == before


def test_a_network_exports_without_scikit_learn():
    script = """
import sys, fastnn
fastnn.to_c(fastnn.Network((2, 3, 1)))
print(sorted({"scipy", "sklearn"} & set(sys.modules)))
"""
    result = run_python("-c", script)
    assert result.stdout == "[]\n", result.stderr
