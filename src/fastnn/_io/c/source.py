"""A network, as the text of a C file."""

import re
from collections.abc import Sequence
from textwrap import indent
from typing import NamedTuple

import numpy as np

from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats
from fastnn._basics.memory import check_fits
from fastnn._basics.version import VERSION
from fastnn._io.c import statements
from fastnn._io.c.functions import definitions
from fastnn._model.network import Network, architecture_of, with_scaling, with_weights


class CType(NamedTuple):
    """How a floating-point type and its constants are written."""

    name: str
    literal: str  # a format with enough digits to identify any value exactly
    per_line: int


C_TYPES = {FLOAT32: CType("float", "{: .8e}f", 5), FLOAT64: CType("double", "{: .16e}", 3)}
_TEXT_PER_BYTE = 25  # A weight's text is copied a few times while the parts are joined.


def source(
    network: Network,
    prefix: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    dtype: np.dtype,
    jacobian: bool,
) -> str:
    """Return the C source. `inputs` and `outputs` hold `quoted` names for its comment, if any."""
    n_weights, real = len(network.weights), C_TYPES[dtype].name
    n_bytes = _TEXT_PER_BYTE * dtype.itemsize * n_weights
    check_fits(n_bytes, f"The C source of {n_weights:,} weights")
    constants = _constants(network, dtype)
    signature = f"void {prefix}_predict(const {real} *inputs, {real} *outputs)"
    functions = {signature: statements.predict_statements(network, prefix, real)}
    if jacobian:
        signature = f"void {prefix}_jacobian(const {real} *inputs, {real} *jacobian)"
        functions[signature] = statements.jacobian_statements(network, prefix, real)
    bodies = (indent("\n\n".join(blocks), "    ") for blocks in functions.values())
    n_bytes = sum(values.nbytes for values in constants.values())
    parts = [
        _comment(network, prefix, n_bytes, inputs, outputs, dtype, jacobian),
        "#include <math.h>",
        "\n".join(f"{signature};" for signature in functions),
        *(_array(f"{prefix}_{name}", values) for name, values in constants.items()),
        *definitions(prefix, network.activations, network.output, real, jacobian),
        *(f"{head}\n{{\n{body}\n}}" for head, body in zip(functions, bodies, strict=True)),
    ]
    return "\n\n".join(parts) + "\n"


def quoted(value: object) -> str:
    """Return a value's text as an ASCII Python literal that is safe inside a C comment."""
    # These would end the comment, begin another, or make a trigraph.
    hazard = r"(?<=\*)/|/(?=\*)|(?<=\?)\?"
    return re.sub(hazard, lambda match: f"\\x{ord(match[0]):x}", ascii(str(value)))


def _constants(network: Network, dtype: np.dtype) -> dict[str, Floats]:
    """Return the arrays of the file by name."""
    if not np.isfinite(network.weights).all():
        raise ValueError("Cannot write C for weights that hold NaN or infinity.")
    architecture, arrays = architecture_of(network), {}
    plain = with_weights(network, network.weights, FLOAT64)
    with np.errstate(all="ignore"):
        if (scaling := architecture.input_scaling) is not None:
            # Folding a mean that is far larger than the deviation into the biases would cause
            # cancellation. So the C subtracts the nearest float, and only the remainder is folded.
            arrays["centres"] = centres = scaling.shift.astype(dtype)
            rest = scaling._replace(shift=scaling.shift - centres)
            plain = with_scaling(plain, rest, None).folded()
        for n, (coef, intercept) in enumerate(zip(plain.coefs, plain.intercepts, strict=True), 1):
            arrays[f"weights_{n}"], arrays[f"biases_{n}"] = coef.T, intercept
        if architecture.output_scaling is not None:
            arrays["shifts"], arrays["scales"] = architecture.output_scaling
        arrays = {name: values.astype(dtype) for name, values in arrays.items()}
    if not all(np.isfinite(values).all() for values in arrays.values()):
        raise ValueError(
            "Cannot write C for this model: its weights or its scaling go beyond "
            f"{np.finfo(dtype).max:.2g}, the range of a {C_TYPES[dtype].name}. Train it on data in "
            "other units."
        )
    return arrays


def _array(name: str, values: Floats) -> str:
    if values.ndim == 1:
        items = f"    {_numbers(values, '    ')}"
    else:
        items = ",\n".join(f"    {{{_numbers(row, '     ')}}}" for row in values)
    shape = "".join(f"[{length}]" for length in values.shape)
    return f"static const {C_TYPES[values.dtype].name} {name}{shape} = {{\n{items}\n}};"


def _numbers(values: Floats, margin: str) -> str:
    _, literal, count = C_TYPES[values.dtype]
    lines = (values[i : i + count].tolist() for i in range(0, len(values), count))
    return f",\n{margin}".join(", ".join(map(literal.format, line)) for line in lines)


def _comment(
    network: Network,
    prefix: str,
    n_bytes: int,
    inputs: Sequence[str],
    outputs: Sequence[str],
    dtype: np.dtype,
    jacobian: bool,
) -> str:
    sizes, real = network.layer_sizes, C_TYPES[dtype].name
    stack = dtype.itemsize * sum(statements.predict_arrays(network).values())
    lines = [
        f"/* Written by fastnn {VERSION}. This is C99, and needs only the maths library.",
        "",
        f"{prefix}_predict turns one row of inputs into its outputs. The two must not overlap.",
        f"It has {n_bytes:,} bytes of constants, and keeps {stack:,} bytes of units on the stack.",
        "",
        f"inputs: {sizes[0]} {real}(s), in the units of the data",
        *(f"  [{n}] {text}" for n, text in enumerate(inputs)),
        f"outputs: {sizes[-1]} {real}(s), from the output function {network.output}",
        *(f"  [{n}] {text}" for n, text in enumerate(outputs)),
    ]
    if jacobian:
        stack = dtype.itemsize * sum(statements.jacobian_arrays(network).values())
        lines += [
            "",
            f"{prefix}_jacobian turns one row of inputs into {sizes[-1] * sizes[0]} {real}(s).",
            f"jacobian[k * {sizes[0]} + i] is the derivative of outputs[k] by inputs[i].",
            f"It uses the same constants, and keeps {stack:,} bytes on the stack.",
        ]
    return "\n *".join([lines[0], *(f" {line}".rstrip() for line in lines[1:]), "/"])
