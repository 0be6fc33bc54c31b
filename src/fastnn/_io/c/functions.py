"""The C code of each activation and output function, and of their derivatives.

The code is written for doubles, and `in_type` converts it. A body may call any activation as
``$name``, which adds that activation's definition to the file.
"""

import re
from collections.abc import Iterable, Iterator
from string import Template
from textwrap import dedent, indent

# The body of `double f(double a)`.
ACTIVATION_BODIES = {
    "identity": "return a;",
    "logistic": """
        const double decay = exp(-fabs(a));
        return (a < 0.0 ? decay : 1.0) / (1.0 + decay);
    """,
    "tanh": "return tanh(a);",
    "relu": "return a < 0.0 ? 0.0 : a;",
    "leaky_relu": "return a < 0.0 ? 0.01 * a : a;",
    "selu": "return a > 0.0 ? 1.0507009873554805 * a : 1.7580993408473766 * expm1(a);",
    "gelu": "return 0.5 * a * erfc(-0.7071067811865476 * a);",
    "silu": "return a * $logistic(a);",
    "softplus": "return (a > 0.0 ? a : 0.0) + log1p(exp(-fabs(a)));",
    "step": "return a >= 0.0 ? 1.0 : 0.0;",
}

# The same for the derivative. At a kink it is that of the left side, as in `input_jacobian`.
SLOPE_BODIES = {
    "identity": "(void)a;\nreturn 1.0;",
    "logistic": "return $logistic(a) * $logistic(-a);",
    "tanh": "return 4.0 * $logistic(2.0 * a) * $logistic(-2.0 * a);",
    "relu": "return a > 0.0 ? 1.0 : 0.0;",
    "leaky_relu": "return a > 0.0 ? 1.0 : 0.01;",
    "selu": "return a > 0.0 ? 1.0507009873554805 : 1.7580993408473766 * exp(a);",
    "gelu": """
        const double density = 0.3989422804014327 * exp(-0.5 * a * a);
        return 0.5 * erfc(-0.7071067811865476 * a) + a * density;
    """,
    "silu": "return $logistic(a) * (1.0 + a * $logistic(-a));",
    "softplus": "return $logistic(a);",
}

# The body of `void f(double *a, long n)`, which turns the n logits into the outputs, in place.
OUTPUT_BODIES = {
    "identity": "",
    "logistic": """
        for (long k = 0; k < n; k++)
            a[k] = $logistic(a[k]);
    """,
    "softmax": """
        double top = a[0], sum = 0.0;
        for (long k = 1; k < n; k++)
            top = a[k] > top ? a[k] : top;
        for (long k = 0; k < n; k++) {
            a[k] = exp(a[k] - top);
            sum += a[k];
        }
        for (long k = 0; k < n; k++)
            a[k] /= sum;
    """,
    "exp": """
        for (long k = 0; k < n; k++)
            a[k] = exp(a[k]);
    """,
    "gaussian": """
        for (long k = n / 2; k < n; k++)
            a[k] = exp(a[k]);
    """,
    "sorted": """
        for (long k = 1; k < n; k++)
            for (long j = k; j > 0 && a[j - 1] > a[j]; j--) {
                const double larger = a[j - 1];
                a[j - 1] = a[j];
                a[j] = larger;
            }
    """,
    "step": """
        for (long k = 0; k < n; k++)
            a[k] = $step(a[k]);
    """,
}

# The body of `void f(const double *a, long n, long k, double *errors)`, which writes the
# derivatives of output k by the n logits.
OUTPUT_GRADIENT_BODIES = {
    "identity": """
        (void)a;
        for (long j = 0; j < n; j++)
            errors[j] = j == k ? 1.0 : 0.0;
    """,
    "logistic": """
        for (long j = 0; j < n; j++)
            errors[j] = j == k ? $logistic(a[k]) * $logistic(-a[k]) : 0.0;
    """,
    # The other probabilities are added up, since 1 - y would cancel where y is nearly 1.
    "softmax": """
        double top = a[0], others = 0.0;
        for (long j = 1; j < n; j++)
            top = a[j] > top ? a[j] : top;
        for (long j = 0; j < n; j++) {
            errors[j] = exp(a[j] - top);
            others += j == k ? 0.0 : errors[j];
        }
        const double sum = others + errors[k], y = errors[k] / sum;
        for (long j = 0; j < n; j++)
            errors[j] = y * (j == k ? others : -errors[j]) / sum;
    """,
    "exp": """
        for (long j = 0; j < n; j++)
            errors[j] = j == k ? exp(a[k]) : 0.0;
    """,
    "gaussian": """
        for (long j = 0; j < n; j++)
            errors[j] = j != k ? 0.0 : k < n / 2 ? 1.0 : exp(a[k]);
    """,
    "sorted": """
        for (long j = 0; j < n; j++) {
            long rank = 0;
            for (long i = 0; i < n; i++)
                rank += i < j ? a[i] <= a[j] : a[i] < a[j];
            errors[j] = rank == k ? 1.0 : 0.0;
        }
    """,
}


def definitions(
    prefix: str, activations: Iterable[str], output: str, real: str, jacobian: bool
) -> Iterator[str]:
    """Yield the functions that a network needs and no others, each after those that it calls."""
    bodies = {"void ${prefix}_finish(double *a, long n)": OUTPUT_BODIES[output]}
    if jacobian:
        for name in activations:
            bodies[f"double ${{prefix}}_{name}_slope(double a)"] = SLOPE_BODIES[name]
        signature = (
            "void ${prefix}_output_gradient(const double *a, long n, long k, double *errors)"
        )
        bodies[signature] = OUTPUT_GRADIENT_BODIES[output]
    for name in dict.fromkeys(_with_callees([*activations, *_callees("".join(bodies.values()))])):
        signature = f"double ${{prefix}}_{name}(double a)"
        yield _definition(signature, ACTIVATION_BODIES[name], prefix, real)
    for signature, body in bodies.items():
        if body:
            yield _definition(signature, body, prefix, real)


def in_type(code: str, real: str) -> str:
    """Convert the types, literals and maths functions of code for doubles to the type `real`."""
    if real == "double":
        return code
    code = re.sub(r"\b(\d+\.\d+|(?:erfc|exp|expm1|fabs|log1p|tanh)(?=\())", r"\1f", code)
    return re.sub(r"\bdouble\b", real, code)


def _callees(body: str) -> list[str]:
    return Template(body).get_identifiers()


def _with_callees(names: Iterable[str]) -> Iterator[str]:
    for name in names:
        yield from _with_callees(_callees(ACTIVATION_BODIES[name]))
        yield name


def _definition(signature: str, body: str, prefix: str, real: str) -> str:
    code = in_type(f"static {signature}\n{{\n{indent(dedent(body).strip(), '    ')}\n}}", real)
    names = {name: f"{prefix}_{name}" for name in ACTIVATION_BODIES}
    return Template(code).substitute(names, prefix=prefix)
