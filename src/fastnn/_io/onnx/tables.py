"""An AutoMLP as nodes in a graph: an input for each column, their encoding, and the members."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._auto import scales
from fastnn._auto.classifier import AutoMLPClassifier
from fastnn._auto.encoding import Encoder, Encoding
from fastnn._auto.regressor import AutoMLPRegressor
from fastnn._basics.arrays import FLOAT64
from fastnn._io.onnx.graph import Graph
from fastnn._io.onnx.models import Output, add_logits, chosen_labels, labels_of, mean_output

ENSEMBLES = (AutoMLPClassifier, AutoMLPRegressor)
# What converting a column to text makes of its gaps and its booleans.
_USUAL_TEXTS = ("", "?", "N/A", "nan", "None", "<NA>", "null", "True", "False", "true", "false")
_MOST_BLUR = 1e-3  # as a fraction of a bin, or of the column's spread


class Input(NamedTuple):
    """An input of the graph, and the position of its column."""

    name: str
    column: int
    dtype: Any  # None stands for that of the graph's arithmetic


def inputs_of(model: Any) -> list[Input]:
    """Return an input for each column that the model reads."""
    check_is_fitted(model)
    encoder = model._fitted_state.encoder
    if encoder.times:
        raise ValueError(
            f"ONNX cannot read the dates or durations in {[encoder.keys[j] for j in encoder.times]}"
            ": convert them to numbers before fit, or ignore them through column_types."
        )
    if model._fitted_state.forecaster is not None:
        raise ValueError(
            f"ONNX cannot express the forecast along {model.time_column_!r}: fit with "
            "time_column=None."
        )
    names = encoder.names or [""] * len(encoder.keys)
    inputs = [
        Input(str(names[j]) or f"x{j}", j, _number_type(encoder.columns[j]))
        for j in encoder.numbers
    ]
    inputs += [Input(str(names[j]) or f"x{j}", j, np.dtype(object)) for j in encoder.categories]
    if not inputs:
        raise ValueError("The model ignores every column, so its graph would have no input.")
    if clashes := [name for name, count in Counter(i.name for i in inputs).items() if count > 1]:
        raise ValueError(f"As text, several columns are called {clashes}: rename them before fit.")
    return sorted(inputs, key=lambda each: each.column)


def _number_type(column: Encoding) -> np.dtype | None:
    """Ask for float64 if rounding to float32 would blur a column, as it would Unix seconds."""
    (scale,) = column.scales
    values = 4 * np.append(scale["edges"], scale["median"])
    steps = 4 * np.append(np.diff(scale["edges"]), scale["scale"] or np.inf)
    sizes = np.append(np.maximum(abs(values[:-2]), abs(values[1:-1])), abs(values[-1]))
    is_blurred = (sizes * np.finfo(np.float32).eps > _MOST_BLUR * steps).any()
    has_long_codes = column.codes is not None and abs(column.codes).max() > 2**24
    return FLOAT64 if is_blurred or has_long_codes else None


def add_ensemble(g: Graph, model: Any, inputs: list[Input]) -> list[Output]:
    """Add a model's predictions for the tensors of its inputs."""
    networks, units = model._fitted_state.networks, model._fitted_state.units
    X = _features(g, model._fitted_state.encoder, {each.column: each.name for each in inputs})
    shape = networks[0].layer_sizes[-1:]
    if isinstance(model, AutoMLPRegressor):
        outputs = [mean_output(g, [network], X) for network in networks]
        if units.sinh is not None:
            outputs = [
                _sinh(g, g("Add", g("Mul", z, units.sinh[1]), units.sinh[0])) for z in outputs
            ]
        mean = g("Div", g("Sum", *outputs), len(outputs))
        prediction = g("Add", g("Mul", mean, units.scale), units.shift)
        floor = np.where(units.is_signed, np.finfo(g.dtype.name).min, 0)
        return [Output("prediction", g("Max", prediction, floor), g.dtype, shape)]
    mean = g("Div", g("Sum", *(add_logits(g, network, X) for network in networks)), len(networks))
    if networks[0].output == "logistic":
        return chosen_labels(g, g.activate("logistic", g("Div", mean, model.temperature_)), shape)
    labels, winner = labels_of(model), g("ArgMax", mean, axis=1, keepdims=0)
    probabilities = g.activate("softmax", g("Div", mean, model.temperature_))
    return [
        Output("label", g("Gather", g.constant(labels), winner), labels.dtype, ()),
        Output("probabilities", probabilities, g.dtype, shape),
    ]


def _features(g: Graph, encoder: Encoder, tensors: dict[int, str]) -> str:
    """Make the features a formula or a column at a time, and then put them in order."""
    parts, places = [], []
    codes = {j: _codes(g, encoder.columns[j].reader, tensors[j]) for j in encoder.categories}
    if encoder.numbers:  # in float64, in which alone the edges of the ramps are sure to differ
        numbers = {j: g.cast(tensors[j], np.float64) for j in encoder.numbers}
        signals = g("Concat", *numbers.values(), axis=1)
        codes |= {
            j: _integer_rows(g, encoder.columns[j], numbers[j]) for j in encoder.integer_codes
        }
        never = g("Less", g("Gather", signals, _indices(g, [0]), axis=1), _double(g, -np.inf))
    else:
        never = g("Less", codes[encoder.categories[0]], _indices(g, 0))
    for formula, sources, own_places, constants in encoder.curves:
        x = g("Gather", signals, _indices(g, sources), axis=1)
        parts.append(g.cast(_FORMULAS[formula](g, x, *(_double(g, c) for c in constants)), g.dtype))
        places.append(own_places)
    for j in codes:
        if (column := encoder.columns[j]).features.size:
            parts.append(g("Gather", column.features, g("Reshape", codes[j], _indices(g, [-1]))))
            places.append(encoder.table_positions(j))
    order = np.argsort(np.concatenate([*places, [encoder.width - 1]]))
    joined = g("Concat", *parts, g.cast(never, g.dtype), axis=1)  # the last feature is zero
    return g("Gather", joined, _indices(g, order), axis=1)


def _codes(g: Graph, reader: Any, texts: str) -> str:
    """Look categories up under the spellings of `fit`, and those that `str` gives them."""
    known = [text for text in reader.categories if text is not None]
    floats = [f"{text}.0" for text in known if text.lstrip("-").isdigit()]
    keys = list(dict.fromkeys([*known, *reader.aliases, *floats, *_USUAL_TEXTS]))
    return g(
        "LabelEncoder",
        texts,
        domain="ai.onnx.ml",
        keys_strings=keys,
        values_int64s=list(map(reader.code, keys)),
        default_int64=len(reader.categories),
    )


def _integer_rows(g: Graph, column: Encoding, x: str) -> str:
    """Look numbers up among a column's integer codes."""
    is_whole = g("And", g("Equal", g("Floor", x), x), g("Less", g("Abs", x), _double(g, 2.0**63)))
    keys = g.cast(g("Where", is_whole, x, _double(g, -(2.0**63))), np.int64)
    return g(
        "LabelEncoder",
        keys,
        domain="ai.onnx.ml",
        keys_int64s=list(map(int, column.codes)),
        values_int64s=list(range(len(column.codes))),
        default_int64=len(column.codes),
    )


def _sinh(g: Graph, x: str) -> str:
    """ONNX Runtime has no Sinh for float64."""
    return g("Div", g("Sub", g("Exp", x), g("Exp", g("Neg", x))), 2)


def _indices(g: Graph, values: Any) -> str:
    return g.constant(np.array(values, np.int64))


def _double(g: Graph, values: Any) -> str:
    return g.constant(np.array(values, np.float64))


def _flag(g: Graph, x: str) -> str:
    return g("Not", g("Equal", x, x))


def _quarters(g: Graph, x: str, median: str) -> str:
    return g("Where", g("Equal", x, x), g("Div", x, _double(g, 4)), median)


def _squash(g: Graph, x: str, median: str, scale: str, reach: str) -> str:
    centred = g("Sub", _quarters(g, x, median), median)
    z = g("Div", g("Min", g("Max", centred, g("Neg", reach)), reach), scale)
    return g("Div", z, g("Sqrt", g("Add", g("Div", g("Mul", z, z), _double(g, 9)), _double(g, 1))))


def _ramp(g: Graph, x: str, median: str, low: str, high: str, mean: str, gain: str) -> str:
    risen = g("Sub", g("Min", g("Max", _quarters(g, x, median), low), high), low)
    return g("Mul", g("Sub", g("Div", risen, g("Sub", high, low)), mean), gain)


_FORMULAS: dict[Any, Any] = {scales.flag: _flag, scales.squash: _squash, scales.ramp: _ramp}
