"""The C code of each activation and output function.

A body may call any activation as ``$name``, which adds that activation's definition to the file.
"""

from collections.abc import Iterable, Iterator
from string import Template
from textwrap import dedent, indent

# The body of `float f(float a)`.
ACTIVATION_BODIES = {
    "identity": "return a;",
    "logistic": """
        const float decay = expf(-fabsf(a));
        return (a < 0.0f ? decay : 1.0f) / (1.0f + decay);
    """,
    "tanh": "return tanhf(a);",
    "relu": "return a < 0.0f ? 0.0f : a;",
    "leaky_relu": "return a < 0.0f ? 0.01f * a : a;",
    "selu": "return a > 0.0f ? 1.05070099f * a : 1.75809934f * expm1f(a);",
    "gelu": "return 0.5f * a * erfcf(-0.707106781f * a);",
    "silu": "return a * $logistic(a);",
    "softplus": "return (a > 0.0f ? a : 0.0f) + log1pf(expf(-fabsf(a)));",
    "step": "return a >= 0.0f ? 1.0f : 0.0f;",
}

# The body of `void f(float *a, long n)`, which turns the n logits into the outputs, in place.
OUTPUT_BODIES = {
    "identity": "",
    "logistic": """
        for (long k = 0; k < n; k++)
            a[k] = $logistic(a[k]);
    """,
    "softmax": """
        float top = a[0], sum = 0.0f;
        for (long k = 1; k < n; k++)
            top = a[k] > top ? a[k] : top;
        for (long k = 0; k < n; k++) {
            a[k] = expf(a[k] - top);
            sum += a[k];
        }
        for (long k = 0; k < n; k++)
            a[k] /= sum;
    """,
    "exp": """
        for (long k = 0; k < n; k++)
            a[k] = expf(a[k]);
    """,
    "gaussian": """
        for (long k = n / 2; k < n; k++)
            a[k] = expf(a[k]);
    """,
    "sorted": """
        for (long k = 1; k < n; k++)
            for (long j = k; j > 0 && a[j - 1] > a[j]; j--) {
                const float larger = a[j - 1];
                a[j - 1] = a[j];
                a[j] = larger;
            }
    """,
    "step": """
        for (long k = 0; k < n; k++)
            a[k] = $step(a[k]);
    """,
}


def definitions(prefix: str, activations: Iterable[str], output: str) -> Iterator[str]:
    """Yield the functions that a network needs and no others, each after those that it calls."""
    output_body = OUTPUT_BODIES[output]
    for name in dict.fromkeys(_with_callees([*activations, *_callees(output_body)])):
        yield _definition(f"float {prefix}_{name}(float a)", ACTIVATION_BODIES[name], prefix)
    if output_body:
        yield _definition(f"void {prefix}_finish(float *a, long n)", output_body, prefix)


def _callees(body: str) -> list[str]:
    return Template(body).get_identifiers()


def _with_callees(names: Iterable[str]) -> Iterator[str]:
    for name in names:
        yield from _with_callees(_callees(ACTIVATION_BODIES[name]))
        yield name


def _definition(signature: str, body: str, prefix: str) -> str:
    code = Template(body).substitute({name: f"{prefix}_{name}" for name in ACTIVATION_BODIES})
    return f"static {signature}\n{{\n{indent(dedent(code).strip(), '    ')}\n}}"
