"""Migrating stored state from earlier formats. No other module knows those formats.

Each step takes the state of one format, as plain values, and changes it into that of the next.
Parameters that a format lacks need no step, since they take their defaults.
"""

import numpy as np

from fastnn._files.state import FORMAT, State, stamp, unstamp


def migrated(stamped: State) -> State:
    """Return the stored state of any model in the current format."""
    state = unstamp(stamped)
    for version in range(stamped["fastnn_format"], FORMAT):
        _STEPS[version](state)
    return stamp(state)


def _from_format_1(state: State) -> None:
    if "_columns" not in state:  # Only the AutoMLPs changed.
        return
    columns = state["_columns"] = list(map(_column_from_format_1, state["_columns"]))
    state["_names"] = list(state.get("feature_names_in_", ())) or None  # Names were all text.
    types = ["category" if column["holds"] == "categories" else "number" for column in columns]
    state["column_types_"] = dict(zip(state["_names"] or range(len(types)), types, strict=True))
    if "_shift" in state:
        state["_signed"] = True


def _normal_error_bars(state: State) -> State:
    """Return format 1's error bars, whose variance is the residuals' plus the ensemble members'.

    The residuals' constant deviation is expressed as a network without hidden layers.
    """
    first, scale = state["_networks"][0], state["_scale"]
    n_inputs, n_targets = first["layer_sizes"][0], len(scale)
    deviations = np.divide(state["residual_std_"], scale, out=np.ones(n_targets), where=scale > 0)
    weights = np.append(np.zeros(n_inputs * n_targets), np.log(deviations.clip(1e-150)))
    layers = {"layer_sizes": (n_inputs, n_targets), "activations": (), "output": "exp"}
    return {
        "network": first | layers | {"weights": weights},
        "scores": np.zeros((1, n_targets)),
        "reach": np.zeros((len(state["_columns"]), n_targets)),
        "adds_spread": True,
    }


def _column_from_format_1(column: State) -> State:
    """Upgrade an AutoMLP's column, which held categories, or numbers with a decimal point."""
    if "categories" in column:
        # The counts were not kept. With many categories, assume that unseen ones are common.
        novelty = 1.0 * (len(column["categories"]) > 48)
        return column | {"holds": "categories", "aliases": {}, "novelty": novelty}
    edges = column["edges"]
    scale = {"has_gaps": column["has_gaps"], "median": 0.0, "scale": 0.0, "ramp_means": edges}
    if len(edges):
        scale |= {key: column[key] for key in ("median", "scale", "ramp_means")}
    scale["edges"] = edges if len(edges) > 2 else edges[:0]
    reader = {"holds": "numbers", "decimal": ".", "unit": "", "is_boolean": False}
    return reader | {"scales": [scale], "cycles": []}


def _from_format_2(state: State) -> None:
    # An MLPRegressor keeps the deviation of its training residuals as its error bar. One that
    # came from format 1 has only the noise precision of all its outputs together.
    if "_network" in state and "noise_precision_" in state and state["n_outputs_"] == 1:
        state.setdefault("residual_std_", np.array([state["noise_precision_"] ** -0.5]))
    if "_network" in state and "residual_std_" in state:
        variances = state["residual_std_"] ** 2
        state["_error_estimate"] = {"factor": np.zeros_like(variances), "constant": variances}
    if "_columns" in state:
        state["_columns"] = list(map(_column_from_format_2, state["_columns"]))
        state |= {"time_column_": None, "forward_score_": None}
    if "_shift" in state:
        state["_sinh"] = None
    if "_error_bars" in state:
        state["_error_bars"] = state["_error_bars"] | {"adds_spread": False}
    elif "_shift" in state and state["_networks"][0]["output"] != "sorted":
        state["_error_bars"] = _normal_error_bars(state)


def _column_from_format_2(column: State) -> State:
    """Upgrade an AutoMLP's column, so that it accepts the same text formats as before."""
    if "scales" in column:  # A column from format 1 has no range.
        scales = [{"low": np.nan, "high": np.nan} | scale for scale in column["scales"]]
        column = column | {"scales": scales}
    if column["holds"] == "numbers":  # Format 2 kept neither the currency nor the unit's case.
        return column | {"currency": None, "largest": np.inf}
    if column["holds"] == "dates":  # A scale stores its values divided by 4.
        ends = {end: 4.0 * column["scales"][0][end] for end in ("low", "high")}
        zone = {"zone": column["zone"] or 0, "has_dst": None}  # No zone meant UTC.
        formats = {"skips_numbers": True, "day_before_name": column["order"] == "ymd"}
        return column | ends | zone | formats
    return column | {"has_minutes": None} if column["holds"] == "durations" else column


def _from_format_3(state: State) -> None:
    if "_networks" not in state:  # Only the AutoMLPs changed.
        return
    state["_columns"] = list(map(_column_from_format_3, state["_columns"]))
    state["_network_weights"] = np.ones(len(state["_networks"])) / len(state["_networks"])
    if "_error_bars" in state:
        state["_error_bars"] = state["_error_bars"] | {"zero_fractions": 0.0}
    if "_error_bars" in state and not (network := state["_error_bars"]["network"])["activations"]:
        # Format 1's constant deviation gets the hidden layer that a lookup layer must be.
        n_inputs, n_targets = network["layer_sizes"]
        weights = np.append(np.zeros(n_inputs + n_targets + 1), network["weights"][-n_targets:])
        layers = {"layer_sizes": (n_inputs, 1, n_targets), "activations": ("relu",)}
        network = network | layers | {"weights": weights}
        state["_error_bars"] = state["_error_bars"] | {"network": network}


def _column_from_format_3(column: State) -> State:
    """Count a category's one-hot features, which were the first columns of its table."""
    if column["holds"] != "categories":
        return column
    table = column["features"]
    is_one_hot = (table == np.eye(*table.shape)).all(axis=0)[: len(table)]
    count = int(np.append(is_one_hot, False).argmin())
    return column | {"features": table[:, count:].copy(), "n_one_hot": count}


_STEPS = {1: _from_format_1, 2: _from_format_2, 3: _from_format_3}
