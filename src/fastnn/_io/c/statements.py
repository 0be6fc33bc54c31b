"""The bodies of the functions that a C file exports: the forward pass, and the input Jacobian."""

from collections.abc import Iterator

from fastnn._io.c.functions import OUTPUT_BODIES, in_type
from fastnn._model.network import Network, architecture_of

_BUFFERS = ("odd", "even")  # The hidden layers alternate between these two buffers.


def predict_arrays(network: Network) -> dict[str, int]:
    """Return the lengths of the arrays that the predict function keeps on the stack."""
    hidden = network.layer_sizes[1:-1]
    return {name: max(hidden[n::2]) for n, name in enumerate(_BUFFERS[: len(hidden)])}


def jacobian_arrays(network: Network) -> dict[str, int]:
    """Return the same for the Jacobian, whose backward passes reuse the buffers for errors."""
    _, *hidden, n_outputs = network.layer_sizes
    slopes = {f"slopes_{n}": size for n, size in enumerate(hidden, 1)}
    return predict_arrays(network) | slopes | {"logits": n_outputs, "errors": n_outputs}


def predict_statements(network: Network, prefix: str, real: str) -> Iterator[str]:
    """Yield the blocks of statements that make up the predict function."""
    n_outputs = network.layer_sizes[-1]
    yield from _declarations(predict_arrays(network), real)
    yield from _forward(network, prefix, real, "outputs", keeps_slopes=False)
    if OUTPUT_BODIES[network.output]:
        yield f"{prefix}_finish(outputs, {n_outputs});"
    if architecture_of(network).output_scaling is not None:
        yield (
            f"for (long j = 0; j < {n_outputs}; j++)\n"
            f"    outputs[j] = {prefix}_shifts[j] + {prefix}_scales[j] * outputs[j];"
        )


def jacobian_statements(network: Network, prefix: str, real: str) -> Iterator[str]:
    """Yield the Jacobian's: a forward pass, and a backward one for each output (PRML 5.74)."""
    sizes = network.layer_sizes
    yield from _declarations(jacobian_arrays(network), real)
    yield from _forward(network, prefix, real, "logits", keeps_slopes=True)
    lines, above = [f"{prefix}_output_gradient(logits, {sizes[-1]}, k, errors);"], "errors"
    for n in range(len(sizes) - 1, 0, -1):
        below = _BUFFERS[n % 2]
        result = f"{below}[i] = slopes_{n - 1}[i] * sum"
        if n == 1:
            is_scaled = architecture_of(network).output_scaling is not None
            result = f"jacobian[k * {sizes[0]} + i] = {f'{prefix}_scales[k] * ' * is_scaled}sum"
        lines += [
            f"for (long i = 0; i < {sizes[n - 1]}; i++) {{",
            in_type("    double sum = 0.0;", real),
            f"    for (long j = 0; j < {sizes[n]}; j++)",
            f"        sum += {prefix}_weights_{n}[j][i] * {above}[j];",
            f"    {result};",
            "}",
        ]
        above = below
    yield "\n    ".join([f"for (long k = 0; k < {sizes[-1]}; k++) {{", *lines]) + "\n}"


def _declarations(arrays: dict[str, int], real: str) -> Iterator[str]:
    if arrays:
        yield f"{real} {', '.join(f'{name}[{size}]' for name, size in arrays.items())};"


def _forward(
    network: Network, prefix: str, real: str, logits: str, keeps_slopes: bool
) -> Iterator[str]:
    """Yield a loop for each layer. The last writes to the array named `logits`."""
    sizes, is_scaled = network.layer_sizes, architecture_of(network).input_scaling is not None
    unit = f"(inputs[i] - {prefix}_centres[i])" if is_scaled else "inputs[i]"
    for n, activation in enumerate([*network.activations, None], 1):
        target, value, slope = logits, f"sum + {prefix}_biases_{n}[j]", ""
        if activation is not None:
            if keeps_slopes:
                slope = f"    slopes_{n}[j] = {prefix}_{activation}_slope({value});\n"
            target, value = _BUFFERS[(n - 1) % 2], f"{prefix}_{activation}({value})"
        yield (
            f"for (long j = 0; j < {sizes[n]}; j++) {{\n"
            f"    {in_type('double sum = 0.0;', real)}\n"
            f"    for (long i = 0; i < {sizes[n - 1]}; i++)\n"
            f"        sum += {prefix}_weights_{n}[j][i] * {unit};\n"
            f"    {target}[j] = {value};\n"
            f"{slope}}}"
        )
        unit = f"{target}[i]"
