"""A network's forward pass, as the text of a C file."""

import re
from collections.abc import Iterator, Sequence
from textwrap import indent

import numpy as np

from fastnn._basics.arrays import FLOAT32, FLOAT64, Floats
from fastnn._basics.memory import check_fits
from fastnn._basics.version import VERSION
from fastnn._io.c.functions import OUTPUT_BODIES, definitions
from fastnn._model.network import Network, architecture_of, with_scaling, with_weights

_NUMBERS_PER_LINE = 5
_BYTES_PER_WEIGHT = 100  # A weight's text is copied a few times while the parts are joined.
_BUFFERS = ("odd", "even")  # The hidden layers alternate between these two buffers.


def source(network: Network, prefix: str, inputs: Sequence[str], outputs: Sequence[str]) -> str:
    """Return the C source. `inputs` and `outputs` hold `quoted` names for its comment, if any."""
    n_weights = len(network.weights)
    check_fits(_BYTES_PER_WEIGHT * n_weights, f"The C source of {n_weights:,} weights")
    constants = _constants(network)
    signature = f"void {prefix}_predict(const float *inputs, float *outputs)"
    body = indent("\n\n".join(_statements(network, prefix)), "    ")
    parts = [
        _comment(network, prefix, sum(c.nbytes for c in constants.values()), inputs, outputs),
        "#include <math.h>",
        f"{signature};",
        *(_array(f"{prefix}_{name}", values) for name, values in constants.items()),
        *definitions(prefix, network.activations, network.output),
        f"{signature}\n{{\n{body}\n}}\n",
    ]
    return "\n\n".join(parts)


def quoted(value: object) -> str:
    """Return a value's text as an ASCII Python literal that is safe inside a C comment."""
    # These would end the comment, begin another, or make a trigraph.
    hazard = r"(?<=\*)/|/(?=\*)|(?<=\?)\?"
    return re.sub(hazard, lambda match: f"\\x{ord(match[0]):x}", ascii(str(value)))


def _constants(network: Network) -> dict[str, Floats]:
    """Return the arrays of the file by name, in float32."""
    if not np.isfinite(network.weights).all():
        raise ValueError("Cannot write C for weights that hold NaN or infinity.")
    architecture, arrays = architecture_of(network), {}
    plain = with_weights(network, network.weights, FLOAT64)
    with np.errstate(all="ignore"):
        if (scaling := architecture.input_scaling) is not None:
            # Folding a mean that is far larger than the deviation into the biases would cause
            # cancellation. So the C subtracts the nearest float, and only the remainder is folded.
            arrays["centres"] = centres = scaling.shift.astype(FLOAT32)
            rest = scaling._replace(shift=scaling.shift - centres)
            plain = with_scaling(plain, rest, None).folded()
        for n, (coef, intercept) in enumerate(zip(plain.coefs, plain.intercepts, strict=True), 1):
            arrays[f"weights_{n}"], arrays[f"biases_{n}"] = coef.T, intercept
        if architecture.output_scaling is not None:
            arrays["shifts"], arrays["scales"] = architecture.output_scaling
        arrays = {name: values.astype(FLOAT32) for name, values in arrays.items()}
    if not all(np.isfinite(values).all() for values in arrays.values()):
        raise ValueError(
            "Cannot write C for this model: its weights or its scaling go beyond 3.4e38, the "
            "range of a float. Train it on data in other units."
        )
    return arrays


def _array(name: str, values: Floats) -> str:
    if values.ndim == 1:
        items = f"    {_numbers(values, '    ')}"
    else:
        items = ",\n".join(f"    {{{_numbers(row, '     ')}}}" for row in values)
    shape = "".join(f"[{length}]" for length in values.shape)
    return f"static const float {name}{shape} = {{\n{items}\n}};"


def _numbers(values: Floats, margin: str) -> str:
    """Format numbers with nine significant digits, which identify any float32 exactly."""
    lines = (values[i : i + _NUMBERS_PER_LINE] for i in range(0, len(values), _NUMBERS_PER_LINE))
    return f",\n{margin}".join(", ".join(f"{x: .8e}f" for x in line.tolist()) for line in lines)


def _buffer_sizes(network: Network) -> dict[str, int]:
    hidden = network.layer_sizes[1:-1]
    return {name: max(hidden[n::2]) for n, name in enumerate(_BUFFERS[: len(hidden)])}


def _statements(network: Network, prefix: str) -> Iterator[str]:
    """Yield the blocks of statements that make up the predict function."""
    sizes, architecture = network.layer_sizes, architecture_of(network)
    if buffers := _buffer_sizes(network):
        yield f"float {', '.join(f'{name}[{size}]' for name, size in buffers.items())};"
    unit = (
        "inputs[i]" if architecture.input_scaling is None else f"(inputs[i] - {prefix}_centres[i])"
    )
    for n, activation in enumerate([*network.activations, None], 1):
        target, value = "outputs", f"sum + {prefix}_biases_{n}[j]"
        if activation is not None:
            target, value = _BUFFERS[(n - 1) % 2], f"{prefix}_{activation}({value})"
        yield (
            f"for (long j = 0; j < {sizes[n]}; j++) {{\n"
            "    float sum = 0.0f;\n"
            f"    for (long i = 0; i < {sizes[n - 1]}; i++)\n"
            f"        sum += {prefix}_weights_{n}[j][i] * {unit};\n"
            f"    {target}[j] = {value};\n"
            "}"
        )
        unit = f"{target}[i]"
    if OUTPUT_BODIES[network.output]:
        yield f"{prefix}_finish(outputs, {sizes[-1]});"
    if architecture.output_scaling is not None:
        yield (
            f"for (long j = 0; j < {sizes[-1]}; j++)\n"
            f"    outputs[j] = {prefix}_shifts[j] + {prefix}_scales[j] * outputs[j];"
        )


def _comment(
    network: Network, prefix: str, n_bytes: int, inputs: Sequence[str], outputs: Sequence[str]
) -> str:
    sizes, stack = network.layer_sizes, FLOAT32.itemsize * sum(_buffer_sizes(network).values())
    lines = [
        f"/* Written by fastnn {VERSION}. This is C99, and needs only the maths library.",
        "",
        f"{prefix}_predict turns one row of inputs into its outputs. The two must not overlap.",
        f"It has {n_bytes:,} bytes of constants, and keeps {stack:,} bytes of units on the stack.",
        "",
        f"inputs: {sizes[0]} float(s), in the units of the data",
        *(f"  [{n}] {text}" for n, text in enumerate(inputs)),
        f"outputs: {sizes[-1]} float(s), from the output function {network.output}",
        *(f"  [{n}] {text}" for n, text in enumerate(outputs)),
    ]
    return "\n *".join([lines[0], *(f" {line}".rstrip() for line in lines[1:]), "/"])
