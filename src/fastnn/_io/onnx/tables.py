"""An AutoMLP as nodes in a graph: an input for each column, their encoding, and the members."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastnn._auto.classifier import AutoMLPClassifier
from fastnn._auto.encoding import ColumnEncoding, TableEncoder
from fastnn._auto.fitted_ensemble import FittedEnsemble
from fastnn._auto.numeric_features import bin_gain, missing_indicator, scaled_value
from fastnn._auto.regressor import AutoMLPRegressor
from fastnn._auto.targets import TargetScaling
from fastnn._basics.arrays import FLOAT64, Floats
from fastnn._files.state import State
from fastnn._io.onnx.graph import Graph
from fastnn._io.onnx.models import Output, add_logits, labels_of, mean_output, multilabel_outputs

ENSEMBLES = (AutoMLPClassifier, AutoMLPRegressor)
# Converting a column to text turns its missing values and booleans into these.
_USUAL_TEXTS = ("", "?", "N/A", "nan", "None", "<NA>", "null", "True", "False", "true", "false")
_MAX_ROUNDING = 1e-3  # as a fraction of a bin, or of the column's spread


class ColumnInput(NamedTuple):
    """An input of the graph, and the position of its column."""

    name: str
    column: int
    dtype: Any  # None stands for the graph's own dtype.


def inputs_of(model: AutoMLPClassifier | AutoMLPRegressor) -> list[ColumnInput]:
    """Return an input for each column that the model reads."""
    check_is_fitted(model)
    ensemble = model._fitted_state
    encoder = ensemble.encoder
    if encoder.times:
        raise ValueError(
            f"ONNX cannot read the dates or durations in {[encoder.keys[j] for j in encoder.times]}"
            ": convert them to numbers before fit, or ignore them through column_types."
        )
    if ensemble.forecaster is not None:
        time_column = encoder.keys[ensemble.forecaster.timeline.column]
        raise ValueError(
            f"ONNX export does not support forecasts with the time column {time_column!r}: fit "
            "with time_column=None."
        )
    names = encoder.names or [""] * len(encoder.keys)
    inputs = [
        ColumnInput(str(names[j]) or f"x{j}", j, _number_type(encoder.columns[j]))
        for j in encoder.numbers
    ]
    inputs += [
        ColumnInput(str(names[j]) or f"x{j}", j, np.dtype(object)) for j in encoder.categories
    ]
    if not inputs:
        raise ValueError("The model ignores every column, so its graph would have no input.")
    if clashes := [name for name, count in Counter(i.name for i in inputs).items() if count > 1]:
        raise ValueError(
            f"Several columns have the same names when converted to strings, {clashes}: rename "
            "them before fit."
        )
    return sorted(inputs, key=lambda each: each.column)


def _number_type(column: ColumnEncoding) -> np.dtype | None:
    """Ask for float64 if rounding to float32 would blur a column, as it would Unix seconds."""
    (stats,) = column.statistics
    values = 4 * np.append(stats["edges"], stats["median"])
    steps = 4 * np.append(np.diff(stats["edges"]), stats["scale"] or np.inf)
    sizes = np.append(np.maximum(abs(values[:-2]), abs(values[1:-1])), abs(values[-1]))
    loses_precision = (sizes * np.finfo(np.float32).eps > _MAX_ROUNDING * steps).any()
    has_long_codes = column.codes is not None and abs(column.codes).max() > 2**24
    return FLOAT64 if loses_precision or has_long_codes else None


def add_ensemble(
    g: Graph, model: AutoMLPClassifier | AutoMLPRegressor, inputs: list[ColumnInput]
) -> list[Output]:
    """Add a model's predictions for the tensors of its inputs."""
    ensemble = model._fitted_state
    networks, shape = ensemble.networks, ensemble.networks[0].layer_sizes[-1:]
    X = _features(g, ensemble.encoder, {each.column: each.name for each in inputs})
    if ensemble.y_scaling is not None:
        return [Output("prediction", _regress(g, ensemble, ensemble.y_scaling, X), g.dtype, shape)]
    mean = _average(g, [add_logits(g, network, X) for network in networks], ensemble.weights)
    if ensemble.output == "logistic":
        probabilities = g.activate("logistic", g("Div", mean, model.temperature_))
        return multilabel_outputs(g, probabilities, shape)
    labels, winner = labels_of(model), g("ArgMax", mean, axis=1, keepdims=0)
    probabilities = g.activate("softmax", g("Div", mean, model.temperature_))
    return [
        Output("label", g("Gather", g.constant(labels), winner), labels.dtype, ()),
        Output("probabilities", probabilities, g.dtype, shape),
    ]


def _regress(g: Graph, ensemble: FittedEnsemble, y_scaling: TargetScaling, X: str) -> str:
    """Add the members' mean prediction, in the units of y."""
    outputs = [mean_output(g, [network], X) for network in ensemble.networks]
    if (sinh := y_scaling.sinh) is not None:
        outputs = [_sinh(g, g("Add", g("Mul", z, sinh[1]), sinh[0])) for z in outputs]
    mean = _average(g, outputs, ensemble.weights)
    prediction = g("Add", g("Mul", mean, y_scaling.scale), y_scaling.shift)
    return g("Max", prediction, np.where(y_scaling.is_signed, np.finfo(g.dtype.name).min, 0))


def _average(g: Graph, tensors: list[str], weights: Floats) -> str:
    return g("Sum", *(g("Mul", each, w) for each, w in zip(tensors, weights, strict=True)))


def _features(g: Graph, encoder: TableEncoder, tensors: dict[int, str]) -> str:
    """Add nodes that compute the features by formula and by column, and then put them in order."""
    parts, positions = [], []
    codes = {j: _codes(g, encoder.columns[j].reader, tensors[j]) for j in encoder.categories}
    if encoder.numbers:  # Only in float64 are the edges of the bins sure to differ.
        numbers = {j: g.cast(tensors[j], np.float64) for j in encoder.numbers}
        variables = g("Concat", *numbers.values(), axis=1)
        codes |= {
            j: _integer_rows(g, encoder.columns[j], numbers[j]) for j in encoder.integer_codes
        }
        false = g("Less", g("Gather", variables, _indices(g, [0]), axis=1), _double(g, -np.inf))
    else:
        false = g("Less", codes[encoder.categories[0]], _indices(g, 0))
    for formula, sources, own_positions, constants in encoder.formula_groups:
        x = g("Gather", variables, _indices(g, sources), axis=1)
        parts.append(g.cast(_FORMULAS[formula](g, x, *(_double(g, c) for c in constants)), g.dtype))
        positions.append(own_positions)
    for i in encoder.binned:
        x = g("Gather", variables, _indices(g, [i]), axis=1)
        parts.append(g.cast(_bin_features(g, x, encoder.statistics[i]), g.dtype))
        positions.append(encoder.bin_positions(i))
    for j in encoder.one_hot:
        common = np.arange(encoder.columns[j].n_one_hot)
        parts.append(g.cast(g("Equal", codes[j], _indices(g, common)), g.dtype))
        positions.append(encoder.bounds[j] + common)
    for j in codes:
        if (column := encoder.columns[j]).features.size:
            parts.append(g("Gather", column.features, g("Reshape", codes[j], _indices(g, [-1]))))
            positions.append(encoder.target_encoding_positions(j))
    order = np.argsort(np.concatenate([*positions, [encoder.width - 1]]))
    joined = g("Concat", *parts, g.cast(false, g.dtype), axis=1)  # The last feature is always zero.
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


def _integer_rows(g: Graph, column: ColumnEncoding, x: str) -> str:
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
    """Compute sinh from exponentials, since ONNX Runtime has no Sinh for float64."""
    return g("Div", g("Sub", g("Exp", x), g("Exp", g("Neg", x))), 2)


def _indices(g: Graph, values: Any) -> str:
    return g.constant(np.array(values, np.int64))


def _double(g: Graph, values: Any) -> str:
    return g.constant(np.array(values, np.float64))


def _missing_indicator(g: Graph, x: str) -> str:
    return g("Not", g("Equal", x, x))


def _imputed(g: Graph, x: str, median: str) -> str:
    return g("Where", g("Equal", x, x), g("Div", x, _double(g, 4)), median)


def _scaled_value(g: Graph, x: str, median: str, scale: str, limit: str) -> str:
    centred = g("Sub", _imputed(g, x, median), median)
    z = g("Div", g("Min", g("Max", centred, g("Neg", limit)), limit), scale)
    return g("Div", z, g("Sqrt", g("Add", g("Div", g("Mul", z, z), _double(g, 9)), _double(g, 1))))


def _bin_features(g: Graph, x: str, stats: State) -> str:
    low, high = _double(g, stats["edges"][:-1]), _double(g, stats["edges"][1:])
    x = g("Min", g("Max", _imputed(g, x, _double(g, stats["median"])), low), high)
    fractions = g("Div", g("Sub", x, low), g("Sub", high, low))
    centred = g("Sub", fractions, _double(g, stats["ramp_means"]))
    return g("Mul", centred, _double(g, bin_gain(stats)))


_FORMULAS: dict[Any, Any] = {missing_indicator: _missing_indicator, scaled_value: _scaled_value}
