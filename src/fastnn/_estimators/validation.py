"""Scores weights on the validation set, for early stopping."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from math import inf, isfinite, isnan, nan, sqrt
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from fastnn._basics.arrays import FLOAT64, Floats, Indices
from fastnn._basics.mapped import take_rows
from fastnn._estimators.holdout import Split
from fastnn._estimators.options import MLPParameters
from fastnn._estimators.output_encoding import CLASSIFIER_OUTPUTS
from fastnn._estimators.scores import accuracy, r_squared_from_variances
from fastnn._model.examples import split_weights
from fastnn._model.network import Network, forward_pass, with_weights
from fastnn._model.zero_weights import replace_zero_weight_rows, weighted_mean
from fastnn._train.constant import best_constant_logits
from fastnn._train.local import Local
from fastnn._train.problem import Backend, Problem
from fastnn._train.stopping import Validation

# A class is rare if its weight is less than this fraction of the most frequent class's.
_RARE_FRACTION = 0.1


def build_validation(
    params: MLPParameters,
    problem: Problem,
    split: Split,
    n_classes: int,
    estimator_with: Callable[[Network], BaseEstimator],
) -> Validation | None:
    """Return the function that scores weights by `scoring`, and the rules for comparing scores.

    `n_classes` is 0 for a regressor. `estimator_with` wraps a network for a user's scorer.
    """
    if (held_out := split.held_out) is None:
        return None
    candidate = with_weights(problem.network, problem.network.weights)
    objective = held_out.objective(problem._replace(alpha=0.0), candidate.dtype)
    score: Callable[[], float] | None = None
    # R² measures squared error, so under another loss it would select the wrong epoch.
    if params.scoring is None and params.loss in ("log_loss", "squared_error"):
        score = _default_score(candidate, held_out)
    elif params.scoring not in (None, "loss"):
        score = _custom_score(params, candidate, split, estimator_with)

    def validate(weights: Floats) -> tuple[float, float]:
        candidate.weights = weights
        loss = objective.value(candidate.weights)
        if not isfinite(loss):
            return nan, nan
        result = -loss if score is None else float(score())
        if isnan(result) and params.scoring is not None:
            raise ValueError(f"scoring={params.scoring!r} gave NaN on the validation set.")
        return (nan, nan) if isnan(result) else (result, loss)

    if score is not None and not n_classes and not _is_error_metric(params.scoring):
        return Validation(validate)
    # An error has the units of y, so `tol` is made relative to the best constant's, as in R².
    constant = _constant_weights(problem, held_out)
    constant_loss = objective.value(constant)
    result = Validation(validate, loss_unit=_unit(constant_loss))
    if score is None or _is_error_metric(params.scoring):
        return result._replace(score_unit=_unit(validate(constant)[0]))
    if n_classes < 2:
        return result
    if params.scoring not in (None, "accuracy"):
        is_rare = _has_rare_class(candidate, split.all_rows)
        return result._replace(uninformative_loss=constant_loss if is_rare else None)
    # Accuracy can level off on the frequent classes long before a rare class is learned.
    if (
        params.scoring is None
        and candidate.layer_sizes[-1] > 1
        and _has_rare_class(candidate, split.all_rows)
    ):
        return result._replace(uninformative_score=inf)
    return result._replace(uninformative_score=_uninformative_accuracy(candidate, held_out))


def _is_error_metric(scoring: Any) -> bool:
    return isinstance(scoring, str) and scoring.startswith("neg_")


def _unit(error: float) -> float:
    """Return the scale for `tol`: the size of an error, or 1 if that is zero or not finite."""
    return abs(error) if 0 < abs(error) < inf else 1.0


def _constant_weights(problem: Problem, rows: Backend) -> Floats:
    """Return weights that make the best constant prediction."""
    constant = with_weights(problem.network, np.zeros_like(problem.network.weights))
    if (logits := rows.on_sample(partial(best_constant_logits, problem))) is not None:
        constant.intercepts[-1][:] = np.nan_to_num(logits, neginf=-30)
    return constant.weights


def _has_rare_class(network: Network, rows: Backend) -> bool:
    """Say whether any class is present but rare. A binary label counts as two classes."""
    frequencies = rows.mean(partial(_label_frequencies, network))
    if network.output != "softmax":
        frequencies = np.array([frequencies, 1 - frequencies])
    return bool(
        ((frequencies > 1e-12) & (frequencies < _RARE_FRACTION * frequencies.max(axis=0))).any()
    )


def _uninformative_accuracy(network: Network, held_out: Backend) -> float:
    """Return the highest accuracy that does not clearly beat always predicting the majority.

    The rarer the other classes, the more the accuracy depends on a few rows. So the margin grows
    with the imbalance, up to two standard errors.
    """
    frequencies = held_out.mean(partial(_label_frequencies, network))
    majority = frequencies.argmax() if network.output == "softmax" else frequencies > 0.5
    baseline = held_out.mean(partial(_constant_accuracy, majority))
    standard_error = sqrt(baseline * max(1 - baseline, 0) / held_out.n_rows)
    return baseline + 2 * standard_error * max(2 * baseline - 1, 0) + 1e-9


def _label_frequencies(network: Network, rows: Local) -> Floats:
    """Return the weighted fraction of the rows that have each class or label."""
    if network.output != "softmax":
        return _weighted_mean(_targets(rows), rows)
    weights = _select(rows.examples.weights, rows.rows)
    totals = np.bincount(_targets(rows)[:, 0], weights, network.layer_sizes[-1])
    return totals / totals.sum()


def _constant_accuracy(prediction: Any, rows: Local) -> float:
    return accuracy(_targets(rows), prediction, rows.examples.combined_weights(rows.rows))


def _default_score(candidate: Network, held_out: Backend) -> Callable[[], float]:
    """Return a function that computes accuracy or R² from means, which also works on a cluster."""
    if candidate.output in ("logistic", "softmax"):
        return partial(held_out.mean, partial(_accuracy, candidate))
    mean = held_out.mean(lambda rows: _weighted_mean(_targets(rows), rows))
    variance = held_out.mean(partial(_mean_square, mean))
    residual = partial(_mean_square, candidate)
    return lambda: r_squared_from_variances(held_out.mean(residual), variance)


def _targets(rows: Local) -> NDArray[Any]:
    targets = rows.examples.targets
    return _select(targets.reshape(len(targets), -1), rows.rows)


def _predictions(candidate: Network, kind: str, rows: Local) -> Floats:
    examples, n_threads, chosen = rows
    read = replace_zero_weight_rows(_select(examples.weights, chosen), chosen)
    return forward_pass(candidate, examples.inputs, kind, candidate.dtype, n_threads, read)


def _accuracy(candidate: Network, rows: Local) -> float:
    weights = rows.examples.combined_weights(rows.rows)
    return accuracy(_targets(rows), _predictions(candidate, "decisions", rows), weights)


def _mean_square(predictor: Network | Floats, rows: Local) -> Floats:
    values = (
        _predictions(predictor, "outputs", rows) if isinstance(predictor, Network) else predictor
    )
    with np.errstate(all="ignore"):
        return _weighted_mean((_targets(rows).astype(FLOAT64) - values) ** 2, rows)


def _weighted_mean(values: Floats, rows: Local) -> Floats:
    with np.errstate(all="ignore"):
        return weighted_mean(values, rows.examples.combined_weights(rows.rows))


def _custom_score(
    params: MLPParameters,
    candidate: Network,
    split: Split,
    estimator_with: Callable[[Network], BaseEstimator],
) -> Callable[[], float]:
    """Return a function that applies the user's scorer to the current weights of `candidate`."""
    from sklearn.metrics import get_scorer  # slow to import

    subnetwork, data, rows = split.subnetwork, split.datasets[-1], cast(Local, split.held_out).rows
    weights = _select(data.weights, rows)
    _check_scorer(params, candidate.output, weights)
    # The scorer needs the whole network, of which `candidate` may be only a part.
    whole_network = with_weights(subnetwork.whole, subnetwork.whole.weights)
    estimator = estimator_with(whole_network)
    read = replace_zero_weight_rows(split_weights(weights)[0], rows)
    # Zero-weight rows keep their labels, which cannot overflow: some scorers need every class.
    y_rows = rows if candidate.output in CLASSIFIER_OUTPUTS else read
    X, y = _select(data.X, read), _select(data.y, y_rows)
    scorer = get_scorer(params.scoring)
    weighting = {} if weights is None else {"sample_weight": weights}

    def score() -> float:
        subnetwork.copy_into(candidate.weights, whole_network)
        return scorer(estimator, X, y, **weighting)

    return score


def _check_scorer(params: MLPParameters, output: str, weights: Floats | None) -> None:
    """Raise ValueError if the scorer cannot handle the outputs or the weights."""
    scoring: Any = params.scoring
    is_sklearn_scorer = isinstance(scoring, str) or type(scoring).__module__.startswith("sklearn")
    if is_sklearn_scorer and output == "sorted":
        raise ValueError(f'scoring={scoring!r} cannot score several quantiles. Use None or "loss".')
    if weights is None or (weights.ndim == 1 and params.missing_targets == "raise"):
        return
    accepted = [] if is_sklearn_scorer else signature(scoring).parameters.values()
    takes_weights = any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in accepted)
    if not (weights.ndim == 1 if is_sklearn_scorer else takes_weights):
        raise ValueError(
            f"scoring={scoring!r} cannot weight or leave out single targets, such as missing ones. "
            'Use None, "loss", or a function whose sample_weight may have the shape of y.'
        )


def _select(values: Any, rows: Indices | None) -> Any:
    return values if values is None or rows is None else take_rows(values, rows)
